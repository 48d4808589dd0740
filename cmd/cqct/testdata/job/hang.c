/* One rank has a stale epoch, and waits outside the barrier until someone gives it the right one. */
#include <mpi.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <unistd.h>

volatile int epoch = 100;
int me;
struct halo { double edge[2]; const char *state; } halo = {{0.5, 1.5}, "fresh"};

static void dawdle(void)
{
	while (epoch != 100)
		for (volatile int i = 0; i < 1000000; i++) {}
}

/* A barrier that does not spin, since there are more ranks than processors. */
static void meet(void)
{
	MPI_Request request;
	MPI_Ibarrier(MPI_COMM_WORLD, &request);
	/* One line, as a call of MPI_Barrier would be. */
	for (int done = 0; MPI_Test(&request, &done, MPI_STATUS_IGNORE), !done;) usleep(50000);
}

void step(int n) { halo.edge[0] += n; }

int main(int argc, char **argv)
{
	prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &me);
	if (argc > 1) {
		for (int n = 0; n < 5; n++)
			step(me == 1 && n == 2 ? -100 : n);
	} else if (me == 7) {
		epoch = 99;
	}
	meet();
	if (me == 7) {
		puts("hung"), fflush(stdout);
		dawdle();
	}
	meet();
	if (me == 0)
		puts("finished");
	return MPI_Finalize();
}
