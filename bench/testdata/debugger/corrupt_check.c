// The invariant of corrupt.c in C, for: cqct check --at apply corrupt_check.c -- ./corrupt
#include <cqct/check.h>
#include <cqct/program.h>

static long audit(Account *t)
{
	if (!t)
		return 0;
	if (t->sum != t->balance + audit(t->kid[0]) + audit(t->kid[1]))
		cqct_fail("the sum at %p is off", (void *)t);
	return t->sum;
}

void check(void) { audit(root); }
