/* Calls fire as often as its argument says, with values that the tests know. */
#include <stdlib.h>
struct point { int x; unsigned flag : 3; int tilt : 5; char name[8]; struct point *next; long big[2]; };
struct point points[2] = {{-7, 5, -3, "first", points + 1, {1L << 40, -1}}, {9, 1, 2, "second"}};
char buffer[16] = "unchanged";
volatile long sink;
__attribute__((noinline)) long fire(long n, const char *text, struct point *p, char *out) {
	sink += n + *text + p->x + *out;
	return 3 * n;
}
int main(int argc, char **argv) {
	for (long n = 0, count = atol(argv[1]); n < count; n++)
		sink += fire(n * n - 5, n % 2 ? "odd/one" : "hello, world", points + n % 2, buffer);
	return 0;
}
