// work KIND N BAD: N operations of one kind. The one numbered BAD leaves debits and credits unequal.
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

long debits, credits, count, bad;

__attribute__((noinline)) void operate(void)
{
	if (debits++ == bad)
		debits += 7;
	credits++;
}

static unsigned long next_random(void)
{
	static unsigned long state = 88172645463325252;
	state ^= state << 13;
	state ^= state >> 7;
	return state ^= state << 17;
}

static void calls(void)
{
	char data[64];
	int in = open("/dev/zero", O_RDONLY), out = open("/dev/null", O_WRONLY);
	for (long i = 0; i < count; i++) {
		operate();
		if (read(in, data, sizeof data) != write(out, data, sizeof data))
			abort();
	}
}

static void *contend(void *lock)
{
	for (long i = 0; i < count / 4; i++) {
		pthread_mutex_lock(lock);
		operate();
		pthread_mutex_unlock(lock);
	}
	return 0;
}

static void mutex(void)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	pthread_t threads[4];
	for (int i = 0; i < 4; i++)
		pthread_create(&threads[i], 0, contend, &lock);
	for (int i = 0; i < 4; i++)
		pthread_join(threads[i], 0);
}

static void allocate(void)
{
	static char *blocks[100000];
	for (long i = 0; i < count; i++) {
		char **block = &blocks[next_random() % 100000];
		operate();
		free(*block);
		*block = malloc(16 + next_random() % 500);
		**block = 1;
	}
}

static void scatter(void)
{
	const size_t size = 1 << 30;
	volatile char *heap = memset(malloc(size), 1, size);
	for (long i = 0; i < count; i++) {
		operate();
		heap[next_random() % size]++;
	}
}

int main(int argc, char **argv)
{
	count = atol(argv[2]);
	bad = atol(argv[3]);
	(!strcmp(argv[1], "calls") ? calls : !strcmp(argv[1], "mutex") ? mutex : !strcmp(argv[1], "malloc") ? allocate : scatter)();
	puts("finished");
}
