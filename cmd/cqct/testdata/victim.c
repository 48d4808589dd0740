/* Works until its input ends, and then says whether every result was right. Its arguments choose its traits:
   threads    two more threads work too
   waiting    a thread is blocked in each kind of system call
   talking    two threads pass a count back and forth, as fast as they can
   masked SIGTRAP and SIGSEGV have handlers, and are blocked
   ignoring   SIGTRAP and SIGSYS are ignored
   confined   a seccomp filter kills it for the calls that a debugger likes to make
   fibers     the work is done on another stack
   relaying   two threads pass numbers to and fro, by several kinds of call
   spawning   a thread keeps making children, by fork and by vfork; the former work too
   guests     so do the latter
   exec       a second thread runs it afresh every millisecond or so */
#define _GNU_SOURCE
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>

struct account { unsigned long calls, sum; } mine;
volatile long ticks, rounds, large[1024];
static const char *volatile wrong;
static char **arguments;

#define EXPECT(test) ((test) ? 0 : (wrong = #test))

static int has(const char *trait)
{
	for (char **a = arguments + 1; *a; a++)
		if (!strcmp(*a, trait))
			return 1;
	return 0;
}

__attribute__((noipa)) unsigned long work(struct account *a, unsigned long n)
{
	a->calls++;
	a->sum += n;
	return 3 * n + 1;
}

static void tick(int sig) { ticks++; }

static int ended(void) { return poll(&(struct pollfd){0, POLLIN}, 1, 1) > 0; }

static ucontext_t boss, fiber;
static _Atomic int started; /* threads, which have made their own first system calls by then */

static void *loop(void *arg)
{
	struct account own = {0}, *a = arg ? arg : &own;
	struct timespec now, then = {0};
	unsigned long n = 0;
	started++;
	while (!ended()) {
		for (int i = 0; i < 50; i++, n++)
			EXPECT(work(a, n) == 3 * n + 1);
		EXPECT(!clock_gettime(CLOCK_MONOTONIC, &now) && now.tv_sec >= then.tv_sec);
		then = now, large[rounds++ % 1024]++;
		if (arg && fiber.uc_link)
			swapcontext(&fiber, &boss);
	}
	EXPECT(a->calls == n && a->sum == n * (n - 1) / 2);
	return NULL;
}

static int finished;

static void fiber_loop(void)
{
	loop(&mine);
	finished = 1;
}

static void run_fiber(void)
{
	static char stack[1 << 17];
	getcontext(&fiber);
	fiber.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack};
	fiber.uc_link = &boss;
	makecontext(&fiber, fiber_loop, 0);
	while (!finished)
		swapcontext(&boss, &fiber);
}

/* Each waiter has a pair of descriptors, and waits until the main thread serves the second. */
enum { WRITE, WRITEV, SEND, SENDMSG, RECV, RECVMSG, TIMED_RECV, READ, EPOLL, SIGWAIT, WAITERS };
enum { SIZE = 1 << 19 };
static char text[SIZE], got[WAITERS][SIZE];
static int pairs[WAITERS][2], epoll;
static pthread_t waiters[WAITERS];

static void *waiter(void *arg)
{
	long kind = (long)arg;
	int fd = pairs[kind][0];
	char *data = kind < RECV ? text : got[kind];
	struct iovec parts[] = {{data, 3}, {data + 3, 0}, {data + 3, SIZE - 10}, {data + SIZE - 7, 7}};
	struct msghdr message = {.msg_iov = parts, .msg_iovlen = 4};
	sigset_t set;
	sigemptyset(&set), sigaddset(&set, SIGUSR2);
	started++;
	switch (kind) {
	case WRITE: EXPECT(write(fd, data, SIZE) == SIZE); break;
	case WRITEV: EXPECT(writev(fd, parts, 4) == SIZE); break;
	case SEND: EXPECT(send(fd, data, SIZE, 0) == SIZE); break;
	case SENDMSG: EXPECT(sendmsg(fd, &message, 0) == SIZE); break;
	case RECV: EXPECT(recv(fd, data, SIZE, MSG_WAITALL) == SIZE); break;
	case RECVMSG: EXPECT(recvmsg(fd, &message, MSG_WAITALL) == SIZE); break;
	case TIMED_RECV: EXPECT(recv(fd, data, 1, 0) == 1); break;
	case READ: EXPECT(read(fd, data, 1) == 1); break;
	case EPOLL: EXPECT(epoll_wait(epoll, &(struct epoll_event){0}, 1, 1000000) == 1); break;
	case SIGWAIT: EXPECT(sigtimedwait(&set, NULL, &(struct timespec){1000}) == SIGUSR2); break;
	}
	shutdown(fd, SHUT_RDWR);
	close(fd);
	return NULL;
}

static void start_waiters(void)
{
	sigset_t set, old;
	sigemptyset(&set), sigaddset(&set, SIGALRM), sigaddset(&set, SIGUSR2), sigaddset(&set, SIGPIPE);
	pthread_sigmask(SIG_BLOCK, &set, &old);
	for (int i = 0; i < SIZE; i++)
		text[i] = i % 251;
	epoll = epoll_create1(0);
	for (long kind = 0; kind < WAITERS; kind++) {
		int *pair = pairs[kind], ends[2];
		if (kind <= WRITEV)
			EXPECT(!pipe(ends)), pair[0] = ends[1], pair[1] = ends[0];
		else
			EXPECT(!socketpair(AF_UNIX, SOCK_STREAM, 0, pair));
		if (kind == RECV || kind == RECVMSG)
			EXPECT(write(pair[1], text, 5) == 5);
		if (kind == TIMED_RECV)
			setsockopt(pair[0], SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){1000}, sizeof(struct timeval));
		if (kind == EPOLL)
			epoll_ctl(epoll, EPOLL_CTL_ADD, pair[0], &(struct epoll_event){EPOLLIN});
		pthread_create(&waiters[kind], NULL, waiter, (void *)kind);
	}
	pthread_sigmask(SIG_SETMASK, &old, NULL);
}

static void serve_waiters(void)
{
	for (int kind = 0; kind < WAITERS; kind++) {
		int fd = pairs[kind][1];
		long at = 0, n;
		if (kind < RECV)
			while ((n = read(fd, got[kind] + at % SIZE, SIZE - at % SIZE)) > 0)
				at += n;
		else if (kind <= RECVMSG)
			at = 5 + send(fd, text + 5, SIZE - 5, MSG_NOSIGNAL);
		else if (kind == SIGWAIT)
			pthread_kill(waiters[kind], SIGUSR2);
		else
			send(fd, "", 1, MSG_NOSIGNAL);
		pthread_join(waiters[kind], NULL);
		if (kind <= RECVMSG && !wrong)
			EXPECT(at == SIZE && !memcmp(got[kind], text, SIZE));
	}
}

/* Each side adds one to the number that it gets. The first side ends the game. */
static int relay_ends[2];

static void *relay(void *second)
{
	int fd = relay_ends[second != NULL];
	sigset_t set;
	sigemptyset(&set), sigaddset(&set, SIGALRM), pthread_sigmask(SIG_BLOCK, &set, NULL);
	started++;
	for (long n = second != NULL; second || !ended(); n += 2) {
		long got = -1, next = second ? n : n + 2, size;
		struct iovec parts[] = {{&got, 3}, {(char *)&got + 3, sizeof got - 3}};
		struct msghdr message = {.msg_iov = parts, .msg_iovlen = 2};
		if (!second)
			EXPECT(write(fd, &n, sizeof n) == sizeof n);
		size = n % 3 == 0 ? read(fd, &got, sizeof got) : n % 3 == 1 ? readv(fd, parts, 2) : recvmsg(fd, &message, 0);
		if (second && size == 0)
			break;
		EXPECT(size == sizeof got && got == next - 1 && message.msg_iov == parts);
		if (second)
			EXPECT(write(fd, &n, sizeof n) == sizeof n);
	}
	shutdown(fd, SHUT_RDWR);
	return NULL;
}

static void *spawn(void *arg)
{
	sigset_t set;
	sigemptyset(&set), sigaddset(&set, SIGALRM), pthread_sigmask(SIG_BLOCK, &set, NULL);
	started++;
	for (volatile int n = 0; !ended(); n++) {
		int status, pid = n % 2 ? fork() : vfork();
		if (pid == 0)
			_exit(n % 2 || has("guests") ? work(&(struct account){0}, 0) + 6 : 7);
		EXPECT(waitpid(pid, &status, 0) == pid && status == 7 << 8);
	}
	return NULL;
}

static void confine(void)
{
#define KILL(test, number) BPF_JUMP(BPF_JMP | test | BPF_K, number, 0, 1), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS)
	struct sock_filter code[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), KILL(BPF_JGE, 1000), KILL(BPF_JEQ, SYS_mmap), KILL(BPF_JEQ, SYS_mprotect),
		KILL(BPF_JEQ, SYS_clone), KILL(BPF_JEQ, SYS_wait4), KILL(BPF_JEQ, SYS_rseq), KILL(BPF_JEQ, SYS_prctl),
		KILL(BPF_JEQ, SYS_close_range), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
	EXPECT(!syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, &(struct sock_fprog){sizeof code / sizeof *code, code}));
}

/* hear reads a count in one of three ways. Two of them fill several buffers. */
static void hear(int fd, long *count, int way)
{
	struct iovec halves[2] = {{count, 3}, {(char *)count + 3, 5}};
	struct msghdr message = {.msg_iov = halves, .msg_iovlen = 2, .msg_flags = -1};
	*count = 0x7777777777777777;
	if (way == 0)
		EXPECT(read(fd, count, 8) == 8);
	else if (way == 1)
		EXPECT(readv(fd, halves, 2) == 8);
	else
		EXPECT(recvmsg(fd, &message, 0) == 8 && message.msg_flags == 0 && message.msg_iov == halves && halves[0].iov_base == count);
}

/* Each talker reads from one line and writes to the other, with all signals blocked. Now and then it makes a call that is not plain. */
static int lines[2][2];
static volatile int hush;

static void *talker(void *arg)
{
	long side = (long)arg, count = 0;
	sigset_t all, now;
	sigfillset(&all);
	pthread_sigmask(SIG_BLOCK, &all, NULL);
	started++;
	if (side)
		EXPECT(write(lines[0][1], &count, 8) == 8);
	for (long expected = side; count >= 0; expected += 2) {
		hear(lines[side][0], &count, expected / 2 % 3);
		EXPECT(count == expected || count < 0);
		if (expected / 2 % 100 == 0)
			EXPECT(!pthread_sigmask(SIG_BLOCK, NULL, &now) && sigismember(&now, SIGSYS));
		count = hush || wrong ? -1 : count + 1;
		EXPECT(write(lines[!side][1], &count, 8) == 8);
	}
	return NULL;
}

static void *again(void *arg)
{
	for (int i = 0; i < 50; i++)
		EXPECT(work(&mine, i) == 3 * i + 1);
	if (ended() || wrong)
		puts(wrong ? wrong : "right"), exit(0);
	execv(arguments[0], (char *[]){arguments[0], "exec", "quiet", NULL});
	abort();
}

int main(int argc, char **argv)
{
	pthread_t threads[5], talkers[2];
	sigset_t own, blocked;
	arguments = argv;
	prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
	setvbuf(stdout, NULL, _IONBF, 0);
	if (has("exec")) {
		if (!has("quiet"))
			puts("ready");
		pthread_create(&threads[0], NULL, loop, NULL);
		pthread_create(&threads[1], NULL, again, NULL);
		for (;;)
			pause();
	}
	void (*on_segv)(int) = has("masked") ? tick : SIG_DFL, (*on_trap)(int) = has("ignoring") ? SIG_IGN : on_segv;
	signal(SIGALRM, tick), signal(SIGSEGV, on_segv), signal(SIGTRAP, on_trap), signal(SIGSYS, has("ignoring") ? SIG_IGN : SIG_DFL);
	sigemptyset(&own), sigemptyset(&blocked);
	if (has("masked"))
		sigaddset(&own, SIGTRAP), sigaddset(&own, SIGSEGV);
	sigprocmask(SIG_SETMASK, &own, NULL);
	int n = has("threads") ? 2 : 0;
	for (int i = 0; i < n; i++)
		pthread_create(&threads[i], NULL, loop, NULL);
	if (has("relaying")) {
		EXPECT(!socketpair(AF_UNIX, SOCK_STREAM, 0, relay_ends));
		pthread_create(&threads[n++], NULL, relay, NULL);
		pthread_create(&threads[n++], NULL, relay, "second");
	}
	if (has("spawning"))
		pthread_create(&threads[n++], NULL, spawn, NULL);
	if (has("waiting"))
		start_waiters();
	int talking = has("talking") && !socketpair(AF_UNIX, SOCK_STREAM, 0, lines[0]) && !socketpair(AF_UNIX, SOCK_STREAM, 0, lines[1]) ? 2 : 0;
	for (long i = 0; i < talking; i++)
		pthread_create(&talkers[i], NULL, talker, (void *)i);
	while (started < n + talking + WAITERS * has("waiting"))
		usleep(100);
	if (has("confined"))
		confine();
	puts("ready");
	setitimer(ITIMER_REAL, &(struct itimerval){{0, 7000}, {0, 7000}}, NULL);
	if (has("fibers"))
		run_fiber();
	else
		loop(&mine);
	setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
	for (int i = 0; i < n; i++)
		pthread_join(threads[i], NULL);
	hush = 1;
	for (int i = 0; i < talking; i++)
		pthread_join(talkers[i], NULL);
	if (has("waiting"))
		serve_waiters();
	sigprocmask(SIG_BLOCK, NULL, &blocked);
	EXPECT(!memcmp(&blocked, &own, 8));
	EXPECT(signal(SIGTRAP, SIG_DFL) == on_trap);
	EXPECT(signal(SIGSEGV, SIG_DFL) == on_segv);
	EXPECT(signal(SIGSYS, SIG_DFL) == (has("ignoring") ? SIG_IGN : SIG_DFL));
	puts(wrong ? wrong : "right");
}
