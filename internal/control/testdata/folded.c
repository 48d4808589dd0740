/* Variables that an optimiser keeps in pieces, or describes by how to compute them. */
struct point { double x; float y; short tag; signed char bits : 3; };
struct span { const char *start; unsigned length; };
volatile long sink;
__thread int calls;

static inline int clamp(int v, int low, int high) { int least = v < high ? v : high, most = least > low ? least : low; sink = v; return most; }
static inline long last(const struct span *s) { const char *end = s->start + s->length; sink++; return end[-1]; }

__attribute__((noinline)) long mix(struct point p, struct span s, int n, unsigned long u, float f)
{
	double sum = p.x + f, ratio = p.x / n, widened = u;
	float scaled = f * 3, rounded = p.x, counted = n;
	int whole = p.x, magnitude = n < 0 ? -n : n, rest = n % 7, shifted = n >> (u & 7), below = p.x < f;
	unsigned part = (unsigned)u / 10, rotated = (unsigned)u << 5 | (unsigned)u >> 27;
	unsigned char low = u;
	_Bool odd = n & 1;
	long pair[2] = {n, u};
	sink = ++calls;
	for (int i = 0; i < 3; i++) {
		long index = 3L * i + n;
		p.tag += clamp(n + i, -5, 5);
		sink = last(&s) + pair[0];
	}
	sink = p.y + p.x + f;
	return p.tag + p.bits + u + n;
}

__attribute__((noinline)) int punned(const double *d, const float *f, long bits, double entered, _Bool flag)
{
	union { long l; double d; } in = {bits};
	union { float f; int i; } out = {*f * 2};
	double twice = *d * 2, same = in.d + 1, half = entered / 2;
	int encoded = out.i, widened = flag, negated = -flag;
	return flag ? 3 : 7 + (bits > 0);
}

int main(void)
{
	static double d = 2.5;
	static float f = -1e-40f;
	sink = punned(&d, &f, sink + 0x4009000000000000, sink + 1.5, !sink);
	for (int n = -9; n < 20; n += 14)
		sink = mix((struct point){n * 1.7, n / 3.f, n, n}, (struct span){"text", 3 + (n & 1)}, n, n * 0x9e3779b97f4a7c15 >> 1, n + .25f);
	return 0;
}
