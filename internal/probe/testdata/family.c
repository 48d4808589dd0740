// A parent and two children call step. Each then says whether it maps memory of the tracer's that the parent does too.
#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

volatile long total;

void step(long n) { total += n; }

// probe_memory returns the inode of that memory, or 0.
static long probe_memory(void) {
	char line[512];
	long inode = 0;
	FILE *maps = fopen("/proc/self/maps", "r");
	while (fgets(line, sizeof line, maps))
		if (strstr(line, "cqct-probes"))
			sscanf(line, "%*s %*s %*s %*s %ld", &inode);
	fclose(maps);
	return inode;
}

// report is for a probe to read.
void report(long generation, long same, long own) { total += generation + same + own; }

static void work(long generation, long parents) {
	for (long n = 1; n <= 10; n++)
		step(n);
	long own = probe_memory();
	report(generation, own && own == parents, own != 0);
}

int main(int argc, char **argv) {
	if (argc > 1) {
		work(2, atol(argv[1]));
		return 0;
	}
	work(0, 0);
	long parents = probe_memory();
	for (int generation = 1; generation <= 2; generation++) {
		if (fork() == 0) {
			char inode[32];
			sprintf(inode, "%ld", parents);
			if (generation == 2)
				execl(argv[0], argv[0], inode, NULL);
			work(1, parents);
			return 0;
		}
		wait(NULL);
	}
	work(3, 0);
	return 0;
}
