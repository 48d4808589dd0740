/* A queue of jobs that keeps count of its length, and gets it wrong.
 *
 *   queue [COUNT]
 *
 * Nothing shows until the audit at the end, long after the damage.
 */
#include <stdio.h>
#include <stdlib.h>

typedef struct Item Item;
struct Item {
	Item *next;
	int id;
	int deadline;
};

typedef struct Queue {
	Item *head, *tail;
	int length;
} Queue;

static Queue jobs;

void enqueue(Queue *q, Item *item)
{
	item->next = NULL;
	if (q->tail)
		q->tail->next = item;
	else
		q->head = item;
	q->tail = item;
	q->length++;
}

Item *dequeue(Queue *q)
{
	Item *item = q->head;
	if (item) {
		q->head = item->next;
		if (!q->head)
			q->tail = NULL;
		q->length--;
	}
	return item;
}

/* Drops the first job if its time has passed. */
void expire(Queue *q, int now)
{
	if (q->head && q->head->deadline < now) {
		free(dequeue(q));
		q->length--;
	}
}

int main(int argc, char **argv)
{
	int count = argc > 1 ? atoi(argv[1]) : 1000;

	for (int now = 1; now <= count; now++) {
		Item *item = malloc(sizeof *item);
		item->id = now;
		item->deadline = now + 270;
		enqueue(&jobs, item);
		if (now % 3)
			free(dequeue(&jobs));
		expire(&jobs, now);
	}
	while (jobs.head)
		free(dequeue(&jobs));
	if (jobs.length != 0) {
		printf("audit: the queue is empty, but its length is %d\n", jobs.length);
		return 1;
	}
	return 0;
}
