/* Workers that share a ledger, one of which damages it at one operation.
 *
 *   workers MANNER THREADS OPERATIONS WHEN
 *
 * Each operation is one hit of operate, and prints its number. The worker that does the damage writes its
 * process and thread ids to the file "culprit". */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { ACCOUNTS = 32, MOST = 8 };

struct ledger {
	long balance[ACCOUNTS]; /* they sum to 0 */
	long done;
	atomic_int turn, spinning;
	pthread_mutex_t lock;
	pthread_cond_t changed;
} *ledger;

static const char *manner;
static long threads, operations, when;

static int is(const char *name) { return !strcmp(manner, name); }

__attribute__((noinline)) void own_up(void)
{
	FILE *f = fopen("culprit", "w");
	fprintf(f, "%d %d\n", getpid(), gettid());
	fclose(f);
}

__attribute__((noinline)) void skim(volatile long *balance)
{
	*balance += 3; /* damage */
}

__attribute__((noinline)) void operate(long n)
{
	volatile long *balance = ledger->balance;
	long amount = 1 + random() % 1000;
	balance[n % ACCOUNTS] -= amount;
	for (volatile int i = 0; i < 2000; i++)
		;
	balance[n * 7 % ACCOUNTS] += amount;
	if (n == when) {
		own_up();
		skim(&balance[5]);
	}
	dprintf(1, "%ld\n", n);
}

/* step makes one operation, if there is one left. The caller holds the lock. */
static int step(void)
{
	if (ledger->done == operations)
		return 0;
	operate(ledger->done++);
	return 1;
}

static void *work(void *arg)
{
	for (int more = 1; more;) {
		if (is("spinning")) {
			while (ledger->turn % threads != (long)arg)
				;
			more = step();
			ledger->turn++;
			continue;
		}
		pthread_mutex_lock(&ledger->lock);
		while ((is("condition") || is("shared")) && ledger->turn % threads != (long)arg)
			pthread_cond_wait(&ledger->changed, &ledger->lock);
		more = step();
		ledger->turn++;
		pthread_cond_broadcast(&ledger->changed);
		pthread_mutex_unlock(&ledger->lock);
	}
	return NULL;
}

/* The program's own checker. It works in floating point, so that a call of it changes the vector registers. */
int balanced(void)
{
	double sum = 0;
	for (int i = 0; i < ACCOUNTS; i++)
		sum += ledger->balance[i];
	return sum == 0;
}

static void *idle(void *arg)
{
	for (;;)
		(long)arg % 2 ? usleep(500) : pause();
	return arg;
}

static void in_threads(void)
{
	pthread_t all[MOST];
	for (long i = 1; i < threads; i++)
		pthread_create(&all[i], NULL, is("idle") ? idle : work, (void *)i);
	work(NULL);
	for (long i = 1; i < threads && !is("idle"); i++)
		pthread_join(all[i], NULL);
}

int main(int argc, char **argv)
{
	pthread_mutexattr_t lock;
	pthread_condattr_t changed;
	if (argc != 5)
		return 2;
	manner = argv[1], threads = atol(argv[2]), operations = atol(argv[3]), when = atol(argv[4]);
	ledger = mmap(NULL, sizeof *ledger, PROT_READ | PROT_WRITE, MAP_ANONYMOUS | (is("shared") ? MAP_SHARED : MAP_PRIVATE), -1, 0);
	pthread_mutexattr_init(&lock);
	pthread_condattr_init(&changed);
	pthread_mutexattr_setpshared(&lock, is("shared"));
	pthread_condattr_setpshared(&changed, is("shared"));
	pthread_mutex_init(&ledger->lock, &lock);
	pthread_cond_init(&ledger->changed, &changed);
	if (is("openmp")) {
#pragma omp parallel for num_threads(threads) schedule(static, 1) ordered
		for (long i = 0; i < operations; i++)
#pragma omp ordered
			step();
	} else if (is("shared")) {
		for (long i = 0; i < threads; i++)
			if (fork() == 0)
				_exit(work((void *)i) != NULL);
	} else if (!is("forked") || fork() == 0) {
		in_threads();
	}
	while (wait(NULL) > 0)
		;
}
