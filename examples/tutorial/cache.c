/* A cache that drops the entry used longest ago, under a made-up load. See docs/tutorial.md. */
#include <stdio.h>
#include <stdlib.h>

enum { CAPACITY = 900, KEYS = 1000, REQUESTS = 100000 };

typedef struct Entry Entry;
struct Entry {
	int key;
	Entry *newer, *older;
};

typedef struct Cache {
	int count, hits;
	Entry *newest, *oldest;
} Cache;

Cache cache;
Entry *entries[KEYS];

void push(Cache *c, Entry *e)
{
	e->newer = NULL;
	e->older = c->newest;
	if (c->newest)
		c->newest->newer = e;
	else
		c->oldest = e;
	c->newest = e;
	c->count++;
}

void take(Cache *c, Entry *e)
{
	if (e->newer)
		e->newer->older = e->older;
	else
		c->newest = e->older;
	if (e->older)
		e->older->newer = e->newer;
	else
		c->oldest = e->older;
	c->count--;
}

void evict(Cache *c)
{
	Entry *e = c->oldest;
	entries[e->key] = NULL;
	c->oldest = e->newer;
	c->oldest->older = NULL;
	c->count--;
	free(e);
}

void invalidate(Cache *c, int key)
{
	Entry *e = entries[key];
	if (!e)
		return;
	take(c, e);
	entries[key] = NULL;
	c->count--;
	free(e);
}

void request(Cache *c, int key)
{
	Entry *e = entries[key];
	if (e) {
		c->hits++;
		take(c, e);
	} else {
		if (c->count == CAPACITY)
			evict(c);
		e = entries[key] = malloc(sizeof *e);
		e->key = key;
	}
	push(c, e);
}

int main(void)
{
	unsigned seed = 1;

	for (int i = 1; i <= REQUESTS; i++) {
		seed = seed * 1103515245 + 12345;
		int key = (seed >> 16) % KEYS;
		request(&cache, key);
		if (i % 20000 == 7777)
			invalidate(&cache, key);
	}
	printf("%d hits, %d entries\n", cache.hits, cache.count);
	return 0;
}
