#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

struct point { int x, y; unsigned flag : 3; struct point *next; } origin = {1, 2, 5, &origin};
int total, table[300];
volatile long ticks;

int add(struct point *p, int n)
{
	total += n; /* ADD */
	table[n] = total;
	return total + p->x;
}

void *spin(void *arg)
{
	for (;;)
		ticks++; /* SPIN */
}

int main(int argc, char **argv)
{
	pthread_t thread;
	if (argc > 1 && !strcmp(argv[1], "crash"))
		add(NULL, 1);
	if (argc > 1 && !strcmp(argv[1], "spin")) {
		pthread_create(&thread, NULL, spin, NULL);
		write(1, "ready\n", 6);
		for (;;)
			usleep(1000);
	}
	for (int i = 1; i <= 10; i++)
		add(&origin, i); /* CALL */
	printf("total %d\n", total);
	return 3;
}
