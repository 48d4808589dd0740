// work KIND N BAD [MB]: N operations of one kind, for scatter over a heap of so many megabytes.
// The one numbered BAD leaves debits and credits unequal.
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

long debits, credits, count, bad, megabytes = 1024;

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

static void *take_turns(void *side)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
	pthread_mutex_lock(&lock);
	for (long i = 0; i < count / 2; i++) {
		while (credits % 2 != (long)side)
			pthread_cond_wait(&changed, &lock);
		operate();
		pthread_cond_signal(&changed);
	}
	pthread_mutex_unlock(&lock);
	return 0;
}

static void handoff(void)
{
	pthread_t other;
	pthread_create(&other, 0, take_turns, (void *)1);
	take_turns(0);
	pthread_join(other, 0);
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
	const size_t size = megabytes << 20;
	volatile char *heap = memset(malloc(size), 1, size);
	for (long i = 0; i < count; i++) {
		operate();
		heap[(unsigned __int128)next_random() * size >> 64]++;
	}
}

int main(int argc, char **argv)
{
	count = atol(argv[2]);
	bad = atol(argv[3]);
	if (argc > 4)
		megabytes = atol(argv[4]);
	const struct { const char *name; void (*run)(void); } kinds[] = {
		{"calls", calls}, {"mutex", mutex}, {"handoff", handoff}, {"malloc", allocate}, {"scatter", scatter}};
	for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++)
		if (!strcmp(argv[1], kinds[i].name))
			kinds[i].run();
	puts("finished");
}
