/* Frees nearly all that it allocated, and yet its heap does not shrink. */
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>

enum { N = 1000 };

void *bodies[N], *labels[N];

int main(void)
{
	setbuf(stdout, NULL);	/* so that stdio takes nothing from the heap */
	for (int i = 0; i < N; i++) {
		bodies[i] = malloc(20000);
		labels[i] = malloc(24);
	}
	for (int i = 0; i < N; i++) {
		free(bodies[i]);
		if (i % 100 != 99)
			free(labels[i]);
	}
	struct mallinfo2 m = mallinfo2();
	printf("mallinfo2: %zu bytes, of which %zu are free and %zu could be trimmed\n", m.arena, m.fordblks, m.keepcost);
	return 0;
}
