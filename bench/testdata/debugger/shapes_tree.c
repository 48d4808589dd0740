#include <assert.h>

#include "shapes.h"

static long count(struct node *t)
{
	if (!t)
		return 0;
	assert(t->size == 1 + count(t->kid[0]) + count(t->kid[1]));
	return t->size;
}

void check(void) { count(root); }
