/* Writes to a connection that it has freed, and dies later, inside malloc. */
#include <stdlib.h>

typedef struct Conn {
	long sent;
	int id;
} Conn;

Conn *conns[4], *last;

void serve(int id)
{
	Conn **slot = &conns[id % 4];
	if (*slot) {
		free(*slot);
		*slot = NULL;
	} else {
		last = *slot = malloc(sizeof(Conn));
		**slot = (Conn){.id = id};
	}
}

int main(void)
{
	for (int id = 0; id < 100000; id++) {
		serve(id);
		if (id == 54319)
			last->sent++;
	}
	return 0;
}
