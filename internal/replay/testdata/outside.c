/* Each part lets the world into memory in other ways, and asserts that it saw what it would have unrecorded. */
#define _GNU_SOURCE
#include <assert.h>
#include <cpuid.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/select.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>
#include <x86intrin.h>

volatile unsigned long seen[256], count, turns;
static char *page;

static void see(unsigned long v) { seen[count++ % 256] = v; }
static void note(int sig, siginfo_t *info, void *context) { see(turns + info->si_pid + sig); }
static void unprotect(int sig, siginfo_t *info, void *context) { see((long)info->si_addr), mprotect(page, 4096, PROT_READ | PROT_WRITE); }
static void on(int sig, void *handler, int flags) { sigaction(sig, &(struct sigaction){.sa_sigaction = handler, .sa_flags = SA_SIGINFO | flags}, NULL); }
static void every(int us) { setitimer(ITIMER_REAL, &(struct itimerval){{0, us}, {0, us}}, NULL); }

static void clocks(void)
{
	on(SIGALRM, note, 0), every(1000);
	for (int i = 0; i < 100000; i++) {
		struct timespec t;
		struct timeval v;
		static long last;
		clock_gettime(CLOCK_MONOTONIC, &t);
		assert(t.tv_sec * 1000000000 + t.tv_nsec >= last);
		last = t.tv_sec * 1000000000 + t.tv_nsec;
		gettimeofday(&v, NULL);
		assert(labs(v.tv_sec - time(NULL)) < 100);
		see(last + v.tv_usec);
	}
	every(0);
	unsigned a, b, c, d;
	unsigned long r;
	__cpuid(1, a, b, c, d);
	see(b), see(__rdtsc()), see(__rdtscp(&a)), see(sched_getcpu()), see(clock());
	if (c & bit_RDRND)
		see(({ asm volatile("rdrand %0" : "=r"(r)); r; }));
	getrandom(&r, sizeof r, 0), see(r);
}

/* No system call comes between the signals, and only memory tells one turn from the next. */
static void spin(void)
{
	on(SIGALRM, note, 0), every(1000);
	while (count < 8)
		turns++;
	every(0);
}

static void busy(void)
{
	on(SIGALRM, note, SA_RESTART), every(200);
	while (count < 200)
		for (int i = getppid() & 1; i < 5000; i++)
			turns++;
	every(0);
}

static void sleeps(void)
{
	struct timespec left;
	int ends[2];
	sigset_t none = {0};
	on(SIGALRM, note, 0), every(3000);
	assert(nanosleep(&(struct timespec){5}, &left) == -1 && errno == EINTR), see(left.tv_nsec);
	assert(sigsuspend(&none) == -1);
	on(SIGALRM, note, SA_RESTART), pipe(ends);
	if (!fork())
		usleep(30000), write(ends[1], "x", 1), _exit(0);
	assert(read(ends[0], (char *)&seen[200], 1) == 1);
	every(0), wait(NULL);
}

static void nested(void)
{
	static char stack[1 << 16];
	sigset_t all, old;
	sigaltstack(&(stack_t){stack, 0, sizeof stack}, NULL);
	on(SIGUSR1, note, SA_ONSTACK), on(SIGUSR2, note, 0), on(SIGRTMIN, note, 0);
	sigfillset(&all), sigprocmask(SIG_BLOCK, &all, &old);
	raise(SIGUSR1), raise(SIGUSR2), raise(SIGRTMIN), raise(SIGRTMIN), raise(SIGWINCH);
	sigprocmask(SIG_SETMASK, &old, NULL);
	assert(count == 4);
}

static void fault(void)
{
	on(SIGSEGV, unprotect, 0), on(SIGTRAP, note, 0);
	page = mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	for (int i = 0; i < 5; i++)
		((volatile char *)page)[i] = i, mprotect(page, 4096, PROT_READ);
	asm volatile("int3");
	assert(count == 6);
}

static void children(void)
{
	int status;
	on(SIGCHLD, note, SA_RESTART);
	assert(system("exit 3") == 3 << 8);
	if (!fork())
		_exit(time(NULL) > 0 ? 4 : 5);
	see(wait(&status)), assert(status == 4 << 8);
	if (!vfork())
		turns = getpid(), _exit(0);
	assert(wait(NULL) == turns);
}

/* A replay that wrote to the file again would leave the real process with another count. */
static void shared(void)
{
	int fd = open("shared", O_RDWR | O_CREAT | O_TRUNC, 0600);
	write(fd, "some text", 9);
	page = mmap(NULL, 8192, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	page[0]++, see(page[0]);
}

static void memory(void)
{
	char *p = NULL;
	for (int size = 1000; size < 1 << 25; size *= 3)
		p = realloc(p, size), p[size - 1] = getpid(), see((long)malloc(size / 2));
	madvise((void *)((long)p + 4095 & ~4095), 1 << 20, MADV_DONTNEED);
	free(p), see((long)sbrk(12345));
}

static void sockets(void)
{
	int ends[2];
	char control[64];
	fd_set set;
	struct iovec parts[] = {{(void *)&seen[100], 3}, {(void *)&seen[110], 8}};
	socketpair(AF_UNIX, SOCK_DGRAM, 0, ends), setsockopt(ends[1], SOL_SOCKET, SO_PASSCRED, &(int){1}, sizeof(int));
	send(ends[0], "first one", 9, 0), send(ends[0], "second one", 10, 0);
	FD_ZERO(&set);
	FD_SET(ends[0], &set), FD_SET(ends[1], &set);
	assert(select(ends[1] + 1, &set, NULL, NULL, NULL) == 1), see(FD_ISSET(ends[0], &set));
	struct pollfd p = {ends[1], POLLIN};
	poll(&p, 1, 0), see(p.revents);
	assert(recvmsg(ends[1], &(struct msghdr){.msg_iov = parts, .msg_iovlen = 2, .msg_control = control, .msg_controllen = sizeof control}, 0) == 9);
	see(control[16]), see(seen[110]);
	assert(readv(ends[1], parts, 2) == 10);
}

int main(int argc, char **argv)
{
	struct { char *name; void (*run)(void); } parts[] = {{"clocks", clocks}, {"spin", spin}, {"busy", busy}, {"sleep", sleeps}, {"nested", nested},
		{"fault", fault}, {"children", children}, {"shared", shared}, {"memory", memory}, {"sockets", sockets}};
	for (int i = 0; i < sizeof parts / sizeof *parts; i++)
		if (!strcmp(argv[1], parts[i].name))
			parts[i].run(), puts("done");
	return 0;
}
