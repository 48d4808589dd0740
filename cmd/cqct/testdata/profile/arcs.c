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

/* The loop at its start is left, and entered again in the middle. */
KEEP int reenter(int n)
{
	__asm__ volatile("1: dec %0; jle 3f; test $1, %0; jz 3f; 2: jmp 1b; 3: test %0, %0; jg 2b" : "+r"(n));
	return n;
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
		sink += reenter(9);
		sink += apply(i % 3 ? twice : square, i) + (last(&a) == &c);
	}
	sink += fib(20) + even(1001);
	return 0;
}
