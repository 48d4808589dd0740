// Parts that make plain system calls so often that a recording leaves them to its agent. Each checks its own results.
#define _GNU_SOURCE
#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/timerfd.h>
#include <sys/uio.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

enum { ROUNDS = 10000 };

long latest, total, taken;

__attribute__((noinline)) void take(int fd)
{
	assert(read(fd, &latest, sizeof latest) == sizeof latest);
	total += latest;
	taken++;
}

static void draw(int rounds)
{
	int fd = open("/dev/urandom", O_RDONLY);
	for (int i = 0; i < rounds; i++)
		take(fd);
	close(fd);
}

static void alone(void) { draw(ROUNDS); }

// The records fill their buffer many times.
static void bulk(void)
{
	static char data[100000];
	int fd = open("/dev/urandom", O_RDONLY);
	for (int i = 0; i < 200; i++) {
		assert(read(fd, data, sizeof data - i) == sizeof data - i);
		total += data[i];
	}
}

// A ring of threads passes a count on. Each keeps a vector register, a flag and a thread-local across its calls.
static int pipes[100][2], members, laps = ROUNDS;
static __thread long own;

static void *member(void *arg)
{
	long self = (long)arg, count, result;
	double kept = self + 0.5;
	for (own = self; own < laps; own += members) {
		char carry;
		register double vector asm("xmm9") = kept;
		asm volatile("stc; mov $0, %%eax; syscall; setc %1"
			     : "=a"(result), "=r"(carry), "+x"(vector)
			     : "D"(pipes[self][0]), "S"(&count), "d"(8)
			     : "rcx", "r11", "memory");
		assert(result == 8 && count == own && carry && vector == kept);
		count++;
		assert(write(pipes[(self + 1) % members][1], &count, 8) == 8);
	}
	return 0;
}

static void ring_of(int n)
{
	pthread_t threads[100];
	members = n;
	for (int i = 0; i < n; i++)
		assert(!pipe(pipes[i]));
	for (long i = 0; i < n; i++)
		pthread_create(&threads[i], 0, member, (void *)i);
	assert(write(pipes[0][1], &(long){0}, 8) == 8);
	for (int i = 0; i < n; i++)
		pthread_join(threads[i], 0);
}

static void ring(void) { ring_of(4); }
static void crowd(void) { laps = 2000, ring_of(100); } // more than the agent has room for

static volatile long ticks;

static void tick(int sig)
{
	int saved = errno;
	ticks += getppid() > 0;
	errno = saved;
}

static void signals(void)
{
	signal(SIGALRM, tick);
	setitimer(ITIMER_REAL, &(struct itimerval){{0, 900}, {0, 900}}, 0);
	ring_of(3);
	while (ticks < 50)
		draw(100);
	setitimer(ITIMER_REAL, &(struct itimerval){0}, 0);
}

// A call on a bad buffer fails as it would have, and takes no data.
static void faults(void)
{
	char *page = mmap(0, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), byte;
	int ends[2];
	assert(!pipe(ends));
	for (int i = 0; i < 200; i++) {
		assert(write(ends[1], page, 1) == -1 && errno == EFAULT);
		assert(write(ends[1], &i, 1) == 1);
		assert(read(ends[0], page, 1) == -1 && errno == EFAULT);
		assert(read(ends[0], &byte, 1) == 1 && byte == (char)i);
	}
}

// A child has neither the jumps nor the memory of its parent's agent.
static void children(void)
{
	for (int i = 0, status; i < 5; i++) {
		draw(100);
		if (!fork())
			draw(100), _exit(7);
		assert(wait(&status) > 0 && status == 7 << 8);
	}
}

// A filter that comes later kills for what the agent would call.
static void confined(void)
{
	struct sock_filter code[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_getpid, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	draw(100);
	assert(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
	assert(!prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, code}));
	bulk();
}

// SIGSYS keeps its handler and stays blocked, though the kernel raises it for the calls that the agent does not make.
static void masked(void)
{
	sigset_t set;
	signal(SIGSYS, tick);
	sigfillset(&set);
	sigprocmask(SIG_BLOCK, &set, 0);
	for (int i = 0; i < 20; i++) {
		draw(50);
		assert(!sigprocmask(SIG_BLOCK, 0, &set) && sigismember(&set, SIGSYS));
		if (i == 10)
			kill(getpid(), SIGSYS);
	}
	assert(!ticks && !sigprocmask(SIG_UNBLOCK, &set, 0) && ticks == 1);
}

// SIGSYS stays ignored: for the program, its children and the program that it becomes. The kernel forgets that at each call that the agent does not make.
static int ignores(void)
{
	struct sigaction action;
	return !sigaction(SIGSYS, 0, &action) && action.sa_handler == SIG_IGN;
}

static void dispatch(void) { draw(50), umask(022); }

static void ignoring(void)
{
	char *again[] = {"agent", "still_ignoring", 0};
	int status;
	pid_t child;
	dispatch();
	sigaction(SIGSYS, &(struct sigaction){.sa_handler = SIG_IGN, .sa_flags = SA_NODEFER}, 0);
	ring_of(2);
	assert(!kill(getpid(), SIGSYS) && !raise(SIGSYS));
	dispatch();
	if (!fork())
		_exit(ignores());
	assert(wait(&status) > 0 && status == 1 << 8);
	dispatch();
	assert(!posix_spawn(&child, "/bin/sh", 0, 0, (char *[]){"sh", "-c", "kill -SYS $$", 0}, 0) && wait(&status) == child && !status);
	dispatch();
	struct sigaction own;
	assert(!sigaction(SIGSYS, &(struct sigaction){.sa_handler = tick}, &own) && own.sa_handler == SIG_IGN && own.sa_flags & SA_NODEFER);
	dispatch();
	assert(!raise(SIGSYS) && ticks == 1 && signal(SIGSYS, SIG_DFL) == tick);
	dispatch();
	assert(signal(SIGSYS, SIG_IGN) == SIG_DFL);
	dispatch();
	execv("/proc/self/exe", again);
	abort();
}

static void still_ignoring(void)
{
	dispatch();
	assert(ignores());
}

// A write changes memory by way of a file that is mapped later.
static void mapped(void)
{
	int fd = open("file", O_RDWR | O_CREAT, 0600);
	volatile long *word = 0;
	for (long i = 0; i < 100; i++) {
		assert(pwrite(fd, &i, 8, 0) == 8);
		if (i == 60)
			word = mmap(0, 1 << 20, PROT_READ, MAP_SHARED, fd, 0);
		assert(!word || *word == i);
		draw(2);
	}
}

// A thread serves a file to each connection that another makes.
static struct sockaddr_un address = {AF_UNIX, "socket"};

static void *answer(void *listener)
{
	for (int i = 0; i < 500; i++) {
		struct sockaddr_un peer = {0};
		socklen_t size = sizeof peer;
		int named = i % 4, on = 1;
		off_t offset = 0;
		int client = accept4((long)listener, named ? (void *)&peer : 0, named ? &size : 0, SOCK_CLOEXEC), file = open("page", O_RDONLY);
		assert(fcntl(client, F_GETFD) == FD_CLOEXEC && (!named || size == sizeof peer.sun_family && peer.sun_family == AF_UNIX));
		assert(!setsockopt(client, SOL_SOCKET, SO_KEEPALIVE, &on, sizeof on));
		assert(sendfile(client, file, named ? &offset : 0, 4) == 4 && offset == (named ? 4 : 0));
		assert(!shutdown(client, SHUT_WR) && !close(file) && !close(client));
	}
	return 0;
}

static void connections(void)
{
	long listener = socket(AF_UNIX, SOCK_STREAM, 0);
	int page = open("page", O_WRONLY | O_CREAT, 0600), timer = timerfd_create(CLOCK_MONOTONIC, 0);
	pthread_t server;
	assert(write(page, "text", 4) == 4 && !symlink("page", "link"));
	assert(!bind(listener, (void *)&address, sizeof address) && !listen(listener, 1) && !pthread_create(&server, 0, answer, (void *)listener));
	for (int i = 0; i < 500; i++) {
		char text[8] = "";
		int fd = socket(AF_UNIX, SOCK_STREAM, 0), twin = dup(fd);
		assert(!connect(fd, (void *)&address, sizeof address) && read(twin, text, 8) == 4 && !strcmp(text, "text"));
		assert(readlink("link", text, 7) == 4 && !strcmp(text, "page") && getrandom(&latest, 8, 0) == 8);
		assert(!timerfd_settime(timer, 0, &(struct itimerspec){.it_value.tv_sec = 100}, 0) && fdatasync(fd) < 0 && !close(fd) && !close(twin));
		total += latest;
	}
	pthread_join(server, 0);
	assert(!unlink("socket") && !unlink("link"));
}

// Two threads pass datagrams to and fro, by calls that write to several buffers.
static struct sockaddr_un sides[3] = {{AF_UNIX, "left"}, {AF_UNIX, "right"}, {AF_UNIX, "idle"}};

static int bound(int side)
{
	int fd = socket(AF_UNIX, SOCK_DGRAM, 0), on = 1;
	assert(!bind(fd, (void *)&sides[side], sizeof *sides) && !setsockopt(fd, SOL_SOCKET, SO_PASSCRED, &on, sizeof on));
	return fd;
}

static void *echo(void *own)
{
	int fd = (long)own, idle = bound(2), waiting;
	for (long i = 0; i < 1000; i++) {
		struct sockaddr_un peer = {0};
		socklen_t size = sizeof peer;
		struct timeval patience = {1000};
		char data[32];
		fd_set ready;
		FD_ZERO(&ready);
		FD_SET(fd, &ready);
		FD_SET(idle, &ready);
		if (i % 2) {
			assert(select(idle + 1, &ready, 0, 0, &patience) == 1 && FD_ISSET(fd, &ready) && !FD_ISSET(idle, &ready) && patience.tv_sec < 1000);
			assert(!ioctl(fd, FIONREAD, &waiting) && waiting == 16);
		}
		assert(recvfrom(fd, data, sizeof data, 0, (void *)&peer, &size) == 16 && size == 7 && !strcmp(peer.sun_path, "left"));
		assert(sendto(fd, data, 16, 0, (void *)&peer, size) == 16);
	}
	return 0;
}

static void messages(void)
{
	long near = bound(0), far = bound(1);
	pthread_t other;
	pthread_create(&other, 0, echo, (void *)far);
	for (long i = 0; i < 1000; i++) {
		long sent[2] = {i, ~i}, got[3] = {7, 7, 7};
		int cut = i % 3 == 0;
		struct sockaddr_un peer = {0};
		union { struct cmsghdr header; char bytes[64]; } control;
		struct iovec pieces[3] = {{&got[1], 8}, {0, 0}, {&got[0], cut ? 4 : 8}};
		struct msghdr message = {&peer, sizeof peer, pieces, 3, &control, sizeof control};
		assert(recvmsg(near, &message, MSG_DONTWAIT) == -1 && errno == EAGAIN && message.msg_namelen == sizeof peer);
		assert(sendto(near, sent, 16, 0, (void *)&sides[1], sizeof *sides) == 16);
		if (i % 2) {
			assert(readv(near, pieces, 3) == (cut ? 12 : 16));
		} else {
			assert(recvmsg(near, &message, 0) == (cut ? 12 : 16) && message.msg_flags == (cut ? MSG_TRUNC : 0) && message.msg_iov == pieces);
			assert(message.msg_namelen == 8 && !strcmp(peer.sun_path, "right") && message.msg_controllen == CMSG_SPACE(sizeof(struct ucred)));
			assert(((struct ucred *)CMSG_DATA(&control.header))->pid == getpid());
		}
		assert(got[1] == i && got[0] == (cut ? (unsigned)~i : ~i) && got[2] == 7);
	}
	pthread_join(other, 0);
	assert(!unlink("left") && !unlink("right") && !unlink("idle"));
}

// Processes that share memory make many calls each, and race for a count between them. In the end they pass a token by calls that block.
static void workers(void)
{
	enum { WORKERS = 3 };
	volatile long *shared = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	int self = 0, status, null = open("/dev/null", O_WRONLY);
	for (int i = 0; i < WORKERS; i++)
		assert(!pipe(pipes[i]));
	for (int i = 1; i < WORKERS && !self; i++)
		self = fork() ? 0 : i;
	for (int i = 0; i < ROUNDS / 10; i++) {
		long seen = shared[0];
		draw(2);
		assert(write(null, &seen, 8) == 8);
		shared[0] = seen + 1;
		total = 3 * total + seen;
		if (i % 200 == 0)
			usleep(100);
	}
	for (long lap = 0; lap < 50; lap++) {
		if (self || lap)
			take(pipes[self][0]);
		assert(shared[1]++ == lap * WORKERS + self && write(pipes[(self + 1) % WORKERS][1], &lap, 8) == 8);
	}
	if (self)
		_exit(0);
	while (wait(&status) > 0)
		assert(!status);
	assert(shared[0] >= 2 && shared[1] == 50 * WORKERS);
}

// The process writes to its own memory by way of a file, which it opens from a place that the agent has taken over.
static void through_proc(void)
{
	for (int i = 0; i < 100; i++)
		close(open("file", O_WRONLY | O_CREAT | O_TRUNC, 0600));
	int fd = open("/proc/self/mem", O_WRONLY);
	for (long i = 0; i < 30; i++)
		assert(pwrite(fd, &i, 8, (long)&latest) == 8 && *(volatile long *)&latest == i);
}

int main(int argc, char **argv)
{
#define PART(name) if (!strcmp(argv[1], #name)) name()
	PART(alone); PART(bulk); PART(ring); PART(crowd); PART(signals); PART(faults); PART(children); PART(confined); PART(masked); PART(mapped);
	PART(connections); PART(messages); PART(through_proc); PART(workers); PART(ignoring); PART(still_ignoring);
	puts("done");
}
