// Code of many shapes, whose results depend on flags, the red zone and vector registers being left alone.
#include <stdio.h>
#include <string.h>

#define KEEP __attribute__((noinline))

KEEP static int tiny(int n) { return n; }
KEEP void nothing(void) { __asm__ volatile(""); }

KEEP long choose(int n, long x)
{
	switch (n % 9) {
	case 0: x += 3; /* falls through */
	case 1: x *= 5; break;
	case 2: return tiny(x);
	case 3: x ^= 77; /* falls through */
	case 4: x--; /* falls through */
	case 5: nothing(); break;
	case 6: return -x;
	case 7: x <<= 2;
	}
	return x & 0xffff;
}

KEEP long threaded(int n)
{
	static void *const labels[] = {&&add, &&twice, &&end};
	long x = n;
	goto *labels[n & 1];
add:
	x += 7;
twice:
	x *= 2;
	goto *labels[x > 40 ? 2 : n & 1];
end:
	return x;
}

KEEP unsigned long carries(unsigned long a, unsigned long b)
{
	unsigned __int128 sum = ((unsigned __int128)a << 64 | b) * 3 + ~0UL;
	long product;
	return (sum >> 64) + __builtin_mul_overflow((long)a, (long)b, &product) + (a < b);
}

KEEP double blend(double x, int n)
{
	volatile double kept[4] = {x, x / 3, n};
	for (; n > 0; n -= 3)
		x = x < kept[2] ? x * 1.5 + kept[1] : x / 2;
	return x;
}

KEEP int walk(const char *s) { return *s ? walk(s + 1) * 3 % 101 + *s : 0; }

int main(void)
{
	unsigned long sum = 0;
	for (int i = 1; i < 12; i++)
		sum = sum * 31 + choose(i, sum) + threaded(i) + carries(sum << 40, ~sum) + (long)blend(i, i) + walk("probe" + i % 5);
	char text[32];
	return snprintf(text, sizeof text, "%lx", sum) < 0;
}
