// Each thread spins where a test can find it, so that two debuggers see the same.
#include <pthread.h>
#include <stddef.h>

struct Account { int id; long balance; } accounts[2] = {{1, 100}, {2, 200}};
volatile int turn;
__thread int mine;

long deposit(struct Account *a, long amount)
{
	long before = a->balance;
	a->balance += amount;
	return before;
}

// The loops are of one instruction, so that a stop finds each thread at one place.
#define PASS_AND_REST() __asm__ volatile("lock incl turn(%rip)\n1: jmp 1b")

void *teller(void *arg)
{
	struct Account *a = arg;
	mine = a->id * 11;
	deposit(a, 5 * a->id);
	deposit(a, 1);
	PASS_AND_REST();
	return NULL;
}

void audit(struct Account *a)
{
	long sum = accounts[0].balance + accounts[1].balance;
	a->balance = sum;
}

int main(int argc, char **argv)
{
	pthread_t threads[2];
	mine = 7;
	for (int i = 0; i < 2; i++) {
		pthread_create(&threads[i], NULL, teller, &accounts[i]);
		while (turn == i);
	}
	audit(argc > 1 ? NULL : &accounts[0]);
	return 0;
}
