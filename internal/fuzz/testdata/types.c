/* One type of each kind that BTF has. */
typedef enum { RED, BLUE = -1 } colour;
struct node {
	struct node *next;
	struct absent *other;
	const volatile char name[4];
	unsigned low : 3;
	union { _Bool flag; float ratio; __int128 wide; };
	colour shade;
	int (*visit)(struct node *restrict, ...);
	long tail[];
} all;
