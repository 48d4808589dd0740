/* A list of 100 nodes and a tree, which each operation leaves sound.
 *
 *   shapes OPERATIONS TREE_NODES
 *
 * With -DCHECK='"FILE"' it has that invariant compiled in. */
#include <stdlib.h>

#include "shapes.h"
#ifdef CHECK
#include CHECK
#endif

struct list list;
struct node *root;

static struct node *grow(long n)
{
	if (n == 0)
		return NULL;
	struct node *t = calloc(1, sizeof *t);
	t->kid[0] = grow((n - 1) / 2);
	t->kid[1] = grow(n - 1 - (n - 1) / 2);
	t->size = n;
	return t;
}

__attribute__((noinline)) void operate(long i)
{
#ifdef CHECK
	check();
#endif
	list.head->value += i;
	root->value += i;
}

int main(int argc, char **argv)
{
	for (; list.length < 100; list.length++) {
		struct node *n = calloc(1, sizeof *n);
		n->kid[0] = list.head;
		list.head = n;
	}
	root = grow(atol(argv[2]));
	for (long i = 0, operations = atol(argv[1]); i < operations; i++)
		operate(i);
	return 0;
}
