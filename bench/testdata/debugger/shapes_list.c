#include <assert.h>

#include "shapes.h"

void check(void)
{
	long n = 0;
	for (struct node *p = list.head; p; p = p->kid[0])
		n++;
	assert(n == list.length);
}
