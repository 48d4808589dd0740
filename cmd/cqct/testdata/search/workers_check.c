/* The invariant of workers.c, as workers.cqct has it. The balances are at the start of the ledger. */
#include <cqct/check.h>

extern struct ledger *ledger;

void check(void)
{
	long sum = 0;
	for (int i = 0; i < 32; i++)
		sum += ((long *)ledger)[i];
	if (sum != 0)
		cqct_fail("the books are off by %ld", sum);
}
