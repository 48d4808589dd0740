/* Calls of every shape: recursive, mutual, indirect, of functions too short for a jump, and of those that start with a loop. */
#define KEEP __attribute__((noipa))

struct node { struct node *next; };
static volatile long sink;

KEEP int zero(void) { return 0; }
KEEP void nothing(void) {}
KEEP long fib(int n) { return n < 2 ? n + zero() : fib(n - 1) + fib(n - 2); }
KEEP int odd(int n);
KEEP int even(int n) { return n == 0 || odd(n - 1); }
KEEP int odd(int n) { return n != 0 && even(n - 1); }
KEEP void spin(volatile int *n) { while (--*n > 0) ; }

KEEP struct node *last(struct node *p)
{
	struct node *q;
	do
		q = p, p = p->next;
	while (p);
	return q;
}

KEEP long twice(long x) { nothing(); return 2 * x; }
KEEP long square(long x) { return x * x + zero(); }
KEEP long apply(long (*f)(long), long x) { return f(x) + 1; }

int main(void)
{
	struct node c = {0}, b = {&c}, a = {&b};
	for (int i = 0; i < 30000; i++) {
		int n = 50;
		spin(&n);
		sink += apply(i % 3 ? twice : square, i) + (last(&a) == &c);
	}
	sink += fib(20) + even(1001);
	return 0;
}
