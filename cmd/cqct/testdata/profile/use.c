/* Uses known amounts: argv[1] MiB of memory, 0.3 s of CPU, 12345 bytes of output, and a thread that naps 50 times. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

static void *nap(void *unused)
{
	prctl(PR_SET_NAME, "napper");
	for (int i = 0; i < 50; i++)
		usleep(2000);
	return unused;
}

int main(int argc, char **argv)
{
	size_t size = atol(argv[1]) << 20;
	char *p = mmap(0, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	pthread_t napper;
	madvise(p, size, MADV_NOHUGEPAGE);
	for (size_t i = 0; i < size; i += 4096)
		p[i] = 1;
	pthread_create(&napper, 0, nap, 0);
	pthread_join(napper, 0);
	while (clock() < 0.35 * CLOCKS_PER_SEC)
		for (volatile int i = 0; i < 100000; i++)
			;
	return write(open("/dev/null", O_WRONLY), p, 12345) != 12345;
}
