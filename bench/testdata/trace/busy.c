/* Function-probe workload with threads.  usage: busy THREADS N
 * Each thread calls work() N times.  Prints the CPU time of all per call. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static long n;

__attribute__((noinline, noipa)) long work(long size) { return size * 3 + 1; }

static void *run(void *unused)
{
	long sum = 0;
	for (long i = 0; i < n; i++)
		sum += work(i & 1023);
	return (void *)sum;
}

int main(int argc, char **argv)
{
	pthread_t threads[64];
	int count = argc == 3 ? atoi(argv[1]) : 0;
	if (count < 1 || count > 64) {
		fprintf(stderr, "usage: busy THREADS N\n");
		return 2;
	}
	n = atol(argv[2]);
	for (int i = 0; i < count; i++)
		pthread_create(&threads[i], 0, run, 0);
	for (int i = 0; i < count; i++)
		pthread_join(threads[i], 0);
	fprintf(stderr, "calls=%ld cpu_ns=%.1f\n", count * n, clock() * 1e9 / CLOCKS_PER_SEC / (count * n));
	return 0;
}
