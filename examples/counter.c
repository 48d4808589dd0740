// Two threads count their work. One path lacks the lock, so now and then an update is lost.
#include <pthread.h>
#include <stdio.h>

pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
long total;

void count(int urgent)
{
	if (urgent) {
		total++;
		return;
	}
	pthread_mutex_lock(&lock);
	total++;
	pthread_mutex_unlock(&lock);
}

void *work(void *unused)
{
	for (int i = 0; i < 50; i++)
		count(i % 10 == 0);
	return unused;
}

void report(void) { fprintf(stderr, "%ld\n", total); }

int main(void)
{
	pthread_t threads[2];
	for (int i = 0; i < 2; i++)
		pthread_create(&threads[i], NULL, work, NULL);
	for (int i = 0; i < 2; i++)
		pthread_join(threads[i], NULL);
	report();
	return total != 100;
}
