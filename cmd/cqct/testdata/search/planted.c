/* A store of records driven by its standard input, with one of several bugs at one operation.
 *
 *   planted BUG WHEN
 *
 * It reads the clock, takes random bytes, runs under a timer signal, and logs each operation to a file and to stdout. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>
#include <x86intrin.h>

enum { SLOTS = 300 };

struct record {
	char name[16];
	long key, twice; /* twice == 2 * key */
	struct record *next;
};

struct table {
	struct record *head;
	int count;
} table;

static struct record *slots[SLOTS];
static const char *bug;
static long when, now;
static volatile long ticks;
unsigned long noise;

static void tick(int sig) { ticks += sig; }
static int strikes(const char *name) { return now == when && !strcmp(bug, name); }

__attribute__((noinline)) void add(int slot)
{
	struct record *r = malloc(sizeof *r);
	r->key = (noise & 0xffffffff) | 0x101010101;
	r->twice = 2 * r->key;
	r->next = table.head;
	table.head = slots[slot] = r;
	if (!strikes("missed"))
		table.count++;
}

__attribute__((noinline)) void drop(int slot)
{
	struct record **at = &table.head;
	while (*at != slots[slot])
		at = &(*at)->next;
	*at = (*at)->next;
	table.count--;
	free(slots[slot]);
	slots[slot] = NULL;
}

__attribute__((noinline)) void rename_to(struct record *r, const char *text, size_t n)
{
	volatile char *name = r->name;
	for (size_t i = 0; i < n; i++)
		name[i] = text[i]; /* overflow */
}

__attribute__((noinline)) void copy_name(struct record *r, const char *text, size_t n)
{
	memcpy(r, text, n); /* memcpy */
	noise++;
}

__attribute__((noinline)) void load_name(struct record *r, int fd)
{
	if (read(fd, strikes("read") ? (char *)&r->key : r->name, 8) != 8) /* read */
		abort();
}

__attribute__((noinline)) void scrub(struct record *volatile r)
{
	r->twice = 7; /* freed */
	noise++;
}

__attribute__((noinline)) void operate(int slot)
{
	static const char text[] = "a name that is much too long for any record";
	static int zeros;
	struct timespec t;
	clock_gettime(CLOCK_MONOTONIC, &t);
	if (getrandom(&noise, sizeof noise, 0) < 0)
		abort();
	noise += t.tv_nsec + time(NULL) + __rdtsc() + ticks;
	zeros = zeros ? zeros : open("/dev/zero", O_RDONLY);
	struct record *stale = slots[slot];
	drop(slot);
	add(slot); /* which is given the same chunk */
	if (strikes("freed"))
		scrub(stale);
	rename_to(slots[slot], text, strikes("overflow") ? 22 : 16);
	copy_name(slots[slot], text, strikes("memcpy") ? 27 : 16);
	load_name(slots[slot], zeros);
}

int main(int argc, char **argv)
{
	FILE *log = fopen("log", "a");
	int slot;
	bug = argv[1], when = atol(argv[argc - 1]);
	setvbuf(log, NULL, _IOLBF, 0);
	setvbuf(stdout, NULL, _IOLBF, 0);
	signal(SIGALRM, tick);
	setitimer(ITIMER_REAL, &(struct itimerval){{0, 1000}, {0, 1000}}, NULL);
	for (int i = 0; i < SLOTS; i++)
		now = -1, add(i);
	for (now = 0; scanf("%d", &slot) == 1; now++) {
		operate(slot % SLOTS);
		fprintf(log, "%ld\n", now);
		printf("%ld\n", now);
	}
	return 0;
}
