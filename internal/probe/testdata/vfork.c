// Calls step before a vfork, in the child, in the child's new program, and when that has ended.
#include <sys/wait.h>
#include <unistd.h>

volatile long total;

void step(long n) { total += n; }

int main(int argc, char **argv) {
	if (argc > 1) {
		step(3);
		return 0;
	}
	step(1);
	if (vfork() == 0) {
		step(2);
		execl(argv[0], argv[0], "again", NULL);
		_exit(1);
	}
	wait(NULL);
	step(4);
	return 0;
}
