/* Each line that ends in a number in a comment adds one to that counter whenever it runs. The optimiser copies them. */
#include <stdio.h>

volatile long ran[16];
volatile long sink;
int flags[64];

__attribute__((noinline)) void note(int n) { ran[n]++; }
__attribute__((noinline)) void work(long n) { sink += n; }

static inline void step(int i)
{
	ran[0]++; /* 0 step */
	if (i & 4)
		sink = i;
}

static inline void pause_here(void) { sink = 1; }

#define BOTH(n) do { ran[n]++; pause_here(); sink = 2; } while (0)

__attribute__((noinline)) void peeled(int n)
{
	for (int i = 0; i < n; i++) {
		if (i == 0)
			work(100);
		ran[1]++; /* 1 */
		if (i == 0)
			work(200);
	}
}

__attribute__((noinline)) void threaded(int a)
{
	int big = 0;
	if (a > 10) {
		work(a);
		big = 1;
	}
	note(2); /* 2 */
	if (big)
		work(-a);
}

__attribute__((noinline)) void unrolled(void)
{
	for (int i = 0; i < 3; i++)
		ran[3]++; /* 3 */
	for (int i = 0; i < 4; i++) {
		note(4); /* 4 */
		work(i);
	}
}

__attribute__((noinline)) void unswitched(int n, int mode)
{
	for (int i = 0; i < n; i++) {
		ran[5]++; /* 5 */
		if (mode)
			work(i);
		else
			sink = i;
	}
}

__attribute__((noinline)) void inlined(int n)
{
	int first = 1;
	for (int i = 0; i < n; i++) {
		if (first)
			work(7);
		step(i);
		if (first)
			work(8);
		first = 0;
	}
}

__attribute__((noinline)) void several(int n)
{
	for (int i = 0; i < n; i++) {
		BOTH(6); /* 6 */
		ran[7]++; work(i); sink = i; /* 7 */
		if (ran[8]++, flags[i & 63]) work(1); else sink = 3; /* 8 */
		ran[9]++; for (int j = 0; j < i % 5; j++) work(j); /* 9 */
	}
}

__attribute__((noinline)) void machine(int n)
{
	for (int state = 0; n > 0; n--) {
		ran[10]++; /* 10 */
		switch (state) {
		case 0: work(1); state = 2; break;
		case 1: sink = 5; state = 3; break;
		case 2: work(n); state = n & 1 ? 1 : 4; break;
		case 3: sink = n; state = 5; break;
		case 4: work(9); sink = 9; state = 0; break;
		default:
			note(11); /* 11 */
			state = 0;
		}
	}
}

__attribute__((noinline)) void remainder_loop(int n)
{
	for (int i = 0; i < n; i++)
		ran[12]++; /* 12 */
}

__attribute__((noinline)) int tail(int a)
{
	if (a & 1)
		work(a);
	else
		sink = a;
	ran[13]++; /* 13 */
	return a;
}

static inline void looping(int n)
{
	ran[14]++; /* 14 looping */
	for (int j = 0; j < n; j++)
		sink = j;
}

__attribute__((noinline)) void nested(int n)
{
	for (int i = 0; i < 3; i++) {
		looping(n);
		work(i);
	}
}

int main(int argc, char **argv)
{
	for (int i = 0; i < 64; i += 3)
		flags[i] = argc;
	for (int i = 0; i < 20 * argc; i++) {
		peeled(i);
		threaded(i);
		unrolled();
		unswitched(i, i & 1);
		inlined(i);
		several(i);
		machine(i);
		remainder_loop(i);
		nested(i);
		sink = tail(i);
	}
	for (int i = 0; i < 16; i++)
		printf("ran %d %ld\n", i, ran[i]);
	return 0;
}
