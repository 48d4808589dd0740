/* Each function fails in its own way. The comment on the guilty line gives the cause, and what the report must say. */
#include <assert.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define CASE __attribute__((noinline)) void
struct peer { long id; int port; char *name; void (*done)(int); char large[1 << 20]; int last; };
struct session { struct session *next; struct peer *peer; int count; } *current;
struct account { long balance; pthread_mutex_t lock; } accounts[2];
pthread_mutex_t alpha, beta, idle;
pthread_rwlock_t table;
pthread_barrier_t both;
volatile long sink;
char *volatile text;
int *volatile numbers;

CASE null(struct session *s)
{
	sink = s->count + s->peer->port; // null-dereference: `s->peer` is NULL
	sink = (long)s;
}
CASE far(struct session *s)
{
	sink = s->peer->last; // null-dereference: s->peer
}
CASE library(struct session *s)
{
	sink = strlen(text); // null-dereference: `text` is NULL
}
static void *in_thread(void *s) { null(s); return 0; }
CASE poison(struct session *s)
{
	*(struct peer *volatile *)&s->peer = (void *)0xdeadbeefdeadbeef;
	asm("" ::: "memory");
	sink = s->peer->port; // poisoned-pointer: 0xdeadbeef
}
CASE ascii(struct session *s)
{
	strcpy((char *)s, getenv("TEXT"));
	sink = s->peer->id; // wild-pointer: the ASCII text "ijkl
}
CASE wild(struct session *s)
{
	numbers = (int *)0x12340000;
	*numbers = 1; // wild-pointer: `numbers` is 0x12340000
}
CASE beyond(struct session *s)
{
	volatile int i = 1024;
	int *page = mmap(0, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	munmap(page + i, 4096), numbers = page;
	numbers[i] = 1; // wild-pointer: i is 1024
}
CASE freed(struct session *s)
{
	free(s);
	sink = current->peer->id; // wild-pointer|null-dereference: read from memory that had been freed
}
CASE literal(struct session *s)
{
	text = "constant";
	text[1] = 'x'; // write-to-read-only: `text` points at read-only memory
}
CASE call(struct session *s)
{
	s->peer = calloc(1, sizeof *s->peer);
	asm("" ::: "memory");
	current->peer->done(1); // bad-jump: `current->peer->done`, which is NULL
	sink = 1;
}
CASE data(struct session *s)
{
	((void (*)(void))s)(); // bad-jump: heap chunk
	sink = 1;
}
CASE smash(struct session *s)
{
	char buffer[8];
	text = buffer, memset(text, 'A', 64 + s->count);
} // bad-jump|wild-pointer: AAAA
CASE divide(struct session *s)
{
	sink = 100 / current->count; // divide-by-zero: `current->count` is 0
}
CASE quotient(struct session *s)
{
	volatile int low = INT_MIN, minus = -1;
	sink = low / minus; // divide-by-zero: overflowed
}
CASE trap(struct session *s)
{
	__builtin_trap(); // illegal-instruction: trap
}
CASE recurse(struct session *s) { volatile char room[200]; room[0] = 1; recurse(s); sink = room[0]; } // stack-overflow: recursion of recurse
static void *deep_thread(void *s) { recurse(s); return 0; }
CASE huge(struct session *s) { volatile char room[64 << 20]; room[s->count] = 1; sink = room[1]; getpid(); } // stack-overflow: takes 671
CASE claim(struct session *s)
{
	assert(s->count > 0); // assertion: s->count > 0
}
CASE quit(struct session *s)
{
	abort(); // abort: called abort
}
CASE twice(struct session *s)
{
	text = malloc(24), free(text);
	free(text); // heap-corruption: double free
	sink = 1;
}
CASE overrun(struct session *s)
{
	char *volatile first = malloc(2000), *volatile second = malloc(2000);
	text = malloc(8), text = first, memset(text, 'x', 2016 + s->count);
	free(second); // heap-corruption: overflow of the 20
	sink = 1;
}
static void again(int sig) { signal(sig, SIG_DFL), raise(sig); }
CASE handled(struct session *s)
{
	sigaction(SIGSEGV, &(struct sigaction){ .sa_handler = again, .sa_flags = SA_NODEFER }, 0);
	sink = current->peer->port; // null-dereference: inside its own handler
}
CASE reraised(struct session *s)
{
	sigaction(SIGSEGV, &(struct sigaction){ .sa_handler = again }, 0);
	sink = current->peer->port; // null-dereference: `current->peer` is NULL
}
CASE raised(struct session *s)
{
	raise(SIGSEGV); // abort: SIGSEGV was sent
	sink = 1;
}
CASE wrapped(struct session *s)
{
	sink = current->peer
		->port; // null-dereference: `current->peer` is NULL
}
CASE upgrade(struct session *s)
{
	pthread_rwlock_rdlock(&table);
	pthread_rwlock_wrlock(&table); // deadlock: read-write lock `table`.*every thread
	sink = 1;
}
static void *backwards(void *arg)
{
	pthread_mutex_lock(&beta), pthread_barrier_wait(&both), pthread_mutex_lock(&alpha);
	return arg;
}
CASE cycle(struct session *s)
{
	pthread_t t;
	pthread_mutex_lock(&idle), pthread_mutex_lock(&alpha), pthread_create(&t, 0, backwards, 0), pthread_barrier_wait(&both);
	pthread_mutex_lock(&beta); // deadlock: mutex `beta`, which thread .* mutex `alpha`.*holds mutex `idle`
	sink = 1;
}
CASE self(struct session *s)
{
	struct account *volatile mine = calloc(1, sizeof *mine);
	pthread_mutex_lock(&mine->lock);
	pthread_mutex_lock(&mine->lock); // deadlock: mutex `mine->lock` .* holds itself
	sink = (long)mine;
}
static void *locker(void *lock) { pthread_mutex_lock(lock); return (void *)sink; }
CASE orphan(struct session *s)
{
	pthread_t t;
	pthread_create(&t, 0, locker, &accounts[1].lock), pthread_join(t, 0);
	pthread_mutex_lock(&accounts[1].lock); // deadlock: `accounts\[1\].lock`, held by thread .* exited
	sink = 1;
}
CASE joined(struct session *s)
{
	pthread_t t;
	pthread_mutex_lock(&alpha), pthread_create(&t, 0, locker, &alpha);
	pthread_join(t, 0); // deadlock: to end; thread .* mutex `alpha`
	sink = 1;
}
static void *writer(void *arg) { pthread_rwlock_wrlock(&table), pthread_barrier_wait(&both); return locker(arg); }
CASE readers(struct session *s)
{
	pthread_t t;
	pthread_mutex_lock(&alpha), pthread_create(&t, 0, writer, &alpha), pthread_barrier_wait(&both);
	pthread_rwlock_rdlock(&table); // deadlock: read-write lock `table`
	sink = 1;
}
CASE healthy(struct session *s)
{
	pthread_t t;
	pthread_mutex_lock(&alpha), pthread_create(&t, 0, locker, &alpha);
	for (;;) pause();
}

#define TRY(name) if (!strcmp(argv[1], #name)) name(current)
int main(int argc, char **argv)
{
	pthread_t t;
	current = calloc(1, sizeof *current);
	pthread_barrier_init(&both, 0, 2);
	if (argc > 2)
		pthread_create(&t, 0, *argv[1] == 'n' ? in_thread : deep_thread, current), pthread_join(t, 0);
	TRY(null); TRY(far); TRY(library); TRY(poison); TRY(ascii); TRY(wild); TRY(beyond); TRY(freed); TRY(literal); TRY(call); TRY(data);
	TRY(smash); TRY(divide); TRY(quotient); TRY(trap); TRY(recurse); TRY(huge); TRY(claim); TRY(quit); TRY(twice); TRY(overrun);
	TRY(handled); TRY(cycle); TRY(self); TRY(orphan); TRY(joined); TRY(readers); TRY(healthy);
	TRY(reraised); TRY(raised); TRY(wrapped); TRY(upgrade);
	return 3;
}
