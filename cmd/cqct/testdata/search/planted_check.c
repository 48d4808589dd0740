/* The invariant of planted.c, as planted.cqct has it. */
#include <assert.h>

struct record {
	char name[16];
	long key, twice;
	struct record *next;
};

extern struct table {
	struct record *head;
	int count;
} table;

void check(void)
{
	int n = 0;
	for (struct record *r = table.head; r; r = r->next, n++)
		assert(r->twice == 2 * r->key);
	assert(n == table.count);
}
