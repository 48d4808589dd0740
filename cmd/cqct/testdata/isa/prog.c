/* One program for every instruction set. Its argument picks a way to go wrong. */
#include <assert.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
struct node { int id; char tag; short low : 5; long long big; double weight; struct node *next; } *list;
int length, calls;
static const char *how = "";
long scale(long n, double by)
{
	long scaled = n * by;
	return scaled + 1;
}
void push(int id)
{
	struct node *n = malloc(sizeof *n);
	*n = (struct node){id, 'a' + id, -id, 1LL << 40 | id, id / 4.0, list};
	list = n;
	length += scale(id, 0.0) + (id == 7 && !strcmp(how, "miscount"));
}
static int compare(const void *a, const void *b)
{
	struct node *p = ++calls == 5 ? NULL : list;
	if (!strcmp(how, "assert"))
		assert(p);
	if (!strcmp(how, "jump") && !p)
		((void (*)(void))p)();
	return *(int *)a - *(int *)b + p->next->id;
}
void handler(int sig) { compare(&sig, &sig); }
int main(int argc, char **argv)
{
	int keys[] = {5, 3, 8, 1, 9, 2, 7, 4};
	how = argc > 1 ? argv[1] : "";
	for (int i = 0; i < 10; i++)
		push(i);
	if (!strcmp(how, "signal"))
		calls = 4, signal(SIGUSR1, handler), raise(SIGUSR1);
	if (argc > 1 && strcmp(how, "miscount"))
		qsort(keys, 8, sizeof *keys, compare);
	puts("finished");
	return 3;
}
