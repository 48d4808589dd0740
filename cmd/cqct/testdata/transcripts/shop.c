#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum Size { SMALL, MEDIUM = 5, LARGE };
enum Flags { FRESH = 1, FROZEN = 2, LOCAL = 4 };

typedef struct Item {
	struct Item *next;
	const char *name;
	int price;
	unsigned stock : 5, sold : 3;
	enum Size size;
	union {
		int code;
		unsigned char bytes[4];
	};
} Item;

struct Shop {
	char title[24];
	Item *items;
	int count;
	double tax;
	float weights[3];
	bool open;
	int (*compare)(const void *, const void *);
};

struct Point { int x, y; };

int primes[8] = {2, 3, 5, 7, 11, 13, 17, 19};
int grid[2][3] = {{1, 2, 3}, {4, 5, 6}};
long zeros[40];
uint64_t words[8] = {1, 0xdeadbeef, 3, 4, 5, 6, 7, UINT64_MAX};
enum Flags flags = FRESH | LOCAL;
int total;

static int ascending(const void *a, const void *b)
{
	return *(const int *)a - *(const int *)b;
}

struct Shop shop = {"corner shop", NULL, 0, 0.2, {1.5f, 0.1f, -3}, true, ascending};

int factorial(int n)
{
	if (n <= 1)
		return 1;
	int rest = factorial(n - 1);
	return n * rest;
}

struct Point midpoint(struct Point a, struct Point b)
{
	struct Point m = {(a.x + b.x) / 2, (a.y + b.y) / 2};
	return m;
}

Item *stock(struct Shop *s, const char *name, int price)
{
	Item *item = calloc(1, sizeof *item);
	item->name = name;
	item->price = price;
	item->stock = price % 32;
	item->size = price > 20 ? LARGE : SMALL;
	item->code = 0x41424300 + s->count;
	item->next = s->items;
	s->items = item;
	s->count++;
	return item;
}

int takings(struct Shop *s)
{
	int sum = 0;
	for (Item *p = s->items; p; p = p->next) {
		sum += p->price;
		total = sum;
	}
	return sum;
}

int cheapest(Item *p, int least)
{
	if (p->price < least)
		least = p->price;
	return cheapest(p->next, least); // the list's end is forgotten
}

int main(int argc, char **argv)
{
	const char *names[] = {"bread", "milk", "cheese", "tea"};
	int n = 4, c = 0;
	for (int i = 0; i < n; i++)
		stock(&shop, names[i], 10 * i + 3);
	c = takings(&shop);
	c += factorial(5);
	struct Point p = midpoint((struct Point){0, 0}, (struct Point){4, 10});
	if (argc > 1 && strcmp(argv[1], "crash") == 0)
		c = cheapest(shop.items, 100);
	return c + p.x == 194 ? 0 : argc + 2;
}
