/* Threads that get in each other's way, in one of several manners: threads PART */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static volatile long racy;
static atomic_int turn, done;
static long shares[1000];
static pthread_spinlock_t spinlock;
static pthread_barrier_t barrier;

/* No system call, and updates that get lost. Each waits for all to have begun, so one that starved would hang the rest. */
static void *race(void *arg)
{
	turn++;
	while (turn < 4)
		racy++;
	for (long i = 0; i < 3000000; i++)
		racy += (long)arg;
	return NULL;
}

/* They go in turn, and wait by spinning. */
static void *relay(void *arg)
{
	for (int round = 0; round < 50; round++) {
		while (turn % 4 != (long)arg)
			;
		racy = racy * 31 + (long)arg;
		turn++;
	}
	return NULL;
}

static void *spinlocks(void *arg)
{
	for (int i = 0; i < 300000; i++) {
		pthread_spin_lock(&spinlock);
		racy = racy * 31 + (long)arg;
		pthread_spin_unlock(&spinlock);
	}
	return NULL;
}

/* One waits for the time to pass, and the others for it. */
static void *clocks(void *arg)
{
	struct timespec start, now;
	clock_gettime(CLOCK_MONOTONIC, &start);
	do {
		clock_gettime(CLOCK_MONOTONIC, &now);
		shares[(long)arg] += now.tv_nsec;
	} while ((now.tv_sec - start.tv_sec) * 1000 + (now.tv_nsec - start.tv_nsec) / 1000000 < 60);
	return NULL;
}

/* Thread 0 has the lock nearly all the time, and goes on until the others have had it too. */
static void *hog(void *arg)
{
	static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
	while (arg && !racy)
		;
	for (int over = 0; !over;) {
		pthread_mutex_lock(&mutex);
		for (int i = 0; i < 20000; i++)
			racy++;
		over = arg ? ++done : done == 2;
		pthread_mutex_unlock(&mutex);
	}
	return NULL;
}

static void *crowd(void *arg)
{
	pthread_barrier_wait(&barrier);
	shares[(long)arg] = ++done;
	return NULL;
}

static void regions(void)
{
	for (int round = 0; round < 100; round++) {
#pragma omp parallel for num_threads(4) schedule(dynamic)
		for (int i = 0; i < 64; i++)
			shares[i] += ++done;
	}
}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		void *(*run)(void *);
		long count;
	} parts[] = {{"race", race, 4}, {"relay", relay, 4}, {"spinlocks", spinlocks, 4}, {"clocks", clocks, 3}, {"hog", hog, 3}, {"crowd", crowd, 1000}};
	static pthread_t threads[1000];
	pthread_spin_init(&spinlock, 0);
	pthread_barrier_init(&barrier, NULL, 1000);
	if (!strcmp(argv[argc - 1], "openmp"))
		regions();
	for (size_t p = 0; p < sizeof parts / sizeof *parts; p++) {
		if (strcmp(argv[argc - 1], parts[p].name))
			continue;
		for (long i = 0; i < parts[p].count; i++)
			if (pthread_create(&threads[i], NULL, parts[p].run, (void *)i))
				abort();
		for (long i = 0; i < parts[p].count; i++)
			pthread_join(threads[i], NULL);
	}
	puts("done");
}
