/* Works until its input ends, and then says whether every result was right. With an argument it has threads. */
#define _GNU_SOURCE
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/time.h>
#include <time.h>

struct account { unsigned long calls, sum; } mine;
volatile long wrong, ticks, rounds, large[1024];

__attribute__((noipa)) unsigned long work(struct account *a, unsigned long n)
{
	a->calls++;
	a->sum += n;
	return 3 * n + 1;
}

static void tick(int sig) { ticks++; }

static void *loop(void *arg)
{
	struct account own = {0}, *a = arg ? arg : &own;
	struct timespec now, then = {0};
	unsigned long n = 0;
	while (poll(&(struct pollfd){0, POLLIN}, 1, 1) <= 0) {
		for (int i = 0; i < 50; i++, n++)
			if (work(a, n) != 3 * n + 1)
				wrong++;
		if (clock_gettime(CLOCK_MONOTONIC, &now) || now.tv_sec < then.tv_sec)
			wrong++;
		then = now, large[rounds++ % 1024]++;
	}
	if (a->calls != n || a->sum != n * (n - 1) / 2)
		wrong++;
	return NULL;
}

int main(int argc, char **argv)
{
	pthread_t threads[2];
	int n = argc > 1 ? 2 : 0;
	prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
	signal(SIGALRM, tick);
	for (int i = 0; i < n; i++)
		pthread_create(&threads[i], NULL, loop, NULL);
	puts("ready"), fflush(stdout);
	setitimer(ITIMER_REAL, &(struct itimerval){{0, 7000}, {0, 7000}}, NULL);
	loop(&mine);
	for (int i = 0; i < n; i++)
		pthread_join(threads[i], NULL);
	sigset_t blocked;
	sigprocmask(SIG_BLOCK, NULL, &blocked);
	puts(wrong || !sigisemptyset(&blocked) ? "wrong" : "right");
}
