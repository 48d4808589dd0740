/* Leaves a core of as many megabytes as its argument says, with something in each of them. */
#include <stdlib.h>
#include <sys/mman.h>

int *last;

int main(int argc, char **argv)
{
	size_t size = atol(argv[1]) << 20;
	char *memory = mmap(0, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	madvise(memory, size, MADV_NOHUGEPAGE);
	for (size_t at = 0; at < size; at += 1 << 20)
		*(volatile int *)(last = (int *)(memory + at)) = 42;
	abort();
}
