/* Small, with most of what debug info can describe. */
#define LIMIT(n) ((n) * 4)
typedef unsigned long number;
struct node {
	struct node *kid[2];
	enum { RED, BLACK = -3 } flag : 3;
	const volatile number n;
	int (*visit)(struct node *, ...);
	char rest[];
} *root;
struct pair { long a; double b; };
union { struct { short s; }; unsigned u; } any;
float table[3][2];
__thread int own;
#ifdef __cplusplus
namespace ns {
struct Base { virtual int f() { return count; } static int count; };
int Base::count;
template <class T> struct Box : virtual Base { T &ref; int Base::*member; Box(T &t) : ref(t) {} };
Base *make() { static Box<unsigned> box(any.u); return &box; }
}
#endif
static inline int twice(int x) { own += x; return 2 * x; }
__attribute__((noinline)) long walk(struct pair p, int n)
{
	volatile char room[n];
	for (int i = 0; i < n; i++)
		room[i] = twice(root->visit(root, i)) + p.b;
	return room[0] + p.a;
}
long start(int n) { struct pair p = {n, 1.5}; return n > 9 ? 0 : walk(p, LIMIT(n)); }
