// Its shelf is written as that of tricky.c, but leads to another node.
#include <pthread.h>
#include <stdio.h>
#include <sys/stat.h>
struct node { char before[24]; int key; };
struct shelf { struct node *top; } second_shelf;
struct guarded { char a; pthread_mutex_t lock; FILE *file; struct stat status; } guarded;
static char count;
int other(void) { return count++; }
#define LIMIT 13
#define ONLY_HERE 5
#define NODE_SIZE sizeof(struct node)
