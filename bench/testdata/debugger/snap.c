/* Holds 100 MB of touched memory at ready(). */
#include <stdlib.h>
#include <string.h>
char *volatile block;
__attribute__((noinline)) void ready(void) { block[0]++; }
int main(void) {
	block = memset(malloc(100 << 20), 1, 100 << 20);
	ready();
}
