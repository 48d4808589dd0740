/* Code that gives an optimiser much to do: inlining, clones, split structs, tail calls, a callback from libc. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct point { int x, y; };
struct box { struct point low, high; double weight; unsigned kind : 3, flag : 1; };
enum shape { DOT, LINE, AREA };
static volatile long sink;

static inline int clamp(int v, int low, int high) { return v < low ? low : v > high ? high : v; }

static inline struct point move(struct point p, const struct point *by)
{
	struct point q = { clamp(p.x + by->x, -50, 50), clamp(p.y + by->y, -50, 50) };
	sink = q.x;
	return q;
}

static __attribute__((noinline)) enum shape classify(struct box b, int unused, float scale)
{
	int width = b.high.x - b.low.x, height = b.high.y - b.low.y;
	double area = width * height * scale;
	if (area < -1e9)
		abort();
	sink = area + b.kind;
	return width && height ? AREA : width || height ? LINE : DOT;
}

static int compare(const void *a, const void *b)
{
	const struct box *p = a, *q = b;
	long difference = p->weight - q->weight;
	return clamp(difference, -1, 1);
}

__attribute__((noinline)) long gcd(long a, long b) { return b ? gcd(b, a % b) : a; }
__attribute__((noinline)) void note(long n, char tag) { sink = n; snprintf(NULL, 0, "%c", tag); sink = 0; }
__attribute__((noinline)) void pass(long n) { note(n + 1, 'p'); }

__attribute__((noinline)) unsigned long hash(const char *s, int rounds)
{
	unsigned long h = 5381;
	char copy[rounds + 8];
	strncpy(copy, s, sizeof copy);
	for (int r = 0; r < rounds; r++)
		for (const char *p = copy; *p; p++) {
			unsigned char c = *p;
			h = h * 33 + c + r;
		}
	note(h, 'h');
	return h;
}

int main(int argc, char **argv)
{
	static struct box boxes[12];
	const int count = sizeof boxes / sizeof *boxes;
	struct point at = { argc, -argc }, step = { 7, 3 };
	for (int i = 0; i < count; i++) {
		struct point next = move(at, &step);
		boxes[i] = (struct box){ at, next, (i * 37) % 11 + 0.5, i, i & 1 };
		sink = classify(boxes[i], i, 1.5f) + gcd(84 * argc, i + 30);
		at = next;
	}
	qsort(boxes, count, sizeof *boxes, compare);
	pass(at.x);
	return hash("cinque", argc + 2) == 0;
}
