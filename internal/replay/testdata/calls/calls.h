// Each file beside this one is a program of small cases, each for one system call, flag or rule of signals.
//
//   ./prog        lists its cases
//   ./prog NAME   runs one in a new directory, between calls of case_begins and case_ends
//   ./prog NAME hot   first makes the plain calls so often that a recording leaves them to its agent
//
// A case prints "ok" or "skip: why" and exits with 0. What the kernel gives it stays in static memory, and the result of
// every checked call in `results`, so that a replay which has lost anything differs at case_ends.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <setjmp.h>
#include <signal.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define PAGE 4096L
#define MS 1000000L // in nanoseconds
#define RW (PROT_READ | PROT_WRITE)
#define COUNT(array) (sizeof(array) / sizeof *(array))

// The cases and their verdicts.

struct test_case {
	const char *name;
	void (*run)(void);
} cases[256];
size_t case_count;

#define CASE(name) \
	static void case_of_##name(void); \
	__attribute__((constructor)) static void list_##name(void) { cases[case_count++] = (struct test_case){#name, case_of_##name}; } \
	static void case_of_##name(void)

volatile int phase;
__attribute__((noinline)) void case_begins(void) { phase = 1; }
__attribute__((noinline)) void case_ends(void) { phase = 2; }

char *case_name;
char directory[PAGE];
int resumed; // the case has run its own program again, with resume_arguments
long results[1024];
unsigned result_count;
char buf[2 * PAGE];

int remove_entry(const char *path, const struct stat *st, int type, struct FTW *at) { return remove(path); }

_Noreturn void conclude(const char *verdict, const char *why) {
	case_ends();
	nftw(directory, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
	dprintf(1, "%s%s\n", verdict, why);
	_exit(0);
}

// pass ends a case from wherever it is. Returning from the case does the same.
_Noreturn void pass(void) { conclude("ok", ""); }
_Noreturn void skip(const char *why) { conclude("skip: ", why); }

long keep(long result) {
	results[__atomic_fetch_add(&result_count, 1, __ATOMIC_RELAXED) % COUNT(results)] = result;
	return result;
}

long expect(int holds, long result, const char *text, int line) {
	if (!holds) {
		dprintf(2, "%s, line %d: %s gave %ld (errno: %m)\n", case_name, line, text, result);
		_exit(99);
	}
	return keep(result);
}

#define CHECK(condition) expect(!!(condition), 0, #condition, __LINE__)
#define EQ(call, want) ({ long got_ = (long)(call); expect(got_ == (long)(want), got_, #call, __LINE__); })
#define OK(call) ({ long got_ = (long)(call); expect(got_ != -1, got_, #call, __LINE__); })
#define FAILS(call, error) ({ long got_ = (long)(call); expect(got_ == -1 && errno == (error), got_, #call, __LINE__); })
#define SAME(bytes, text) CHECK(memcmp(bytes, text, sizeof(text) - 1) == 0)

// NEED is OK for a call that the kernel, the file system or the user's rights may not allow.
#define NEED(call) ({ long got_ = (long)(call); if (got_ == -1) skip_for_errno(#call); keep(got_); })

_Noreturn void skip_for_errno(const char *call) {
	static char why[512];
	snprintf(why, sizeof why, "%s: %m", call);
	skip(why);
}

// Files and memory.

int file_with(const char *text) {
	int fd = OK(open("file", O_RDWR | O_CREAT | O_TRUNC, 0600));
	EQ(pwrite(fd, text, strlen(text), 0), strlen(text));
	return fd;
}

// put writes all of a string.
void put(int fd, const char *text) { EQ(write(fd, text, strlen(text)), strlen(text)); }

// TAKE reads into buf, and expects exactly the text.
#define TAKE(fd, text) (EQ(read(fd, buf, sizeof buf), sizeof(text) - 1), SAME(buf, text))

// slurp reads the start of a file into buf, as a string.
char *slurp(const char *path) {
	int fd = OK(open(path, O_RDONLY));
	buf[OK(read(fd, buf, sizeof buf - 1))] = 0;
	OK(close(fd));
	return buf;
}

int ends[2]; // of a pipe or a pair of sockets

char *map(long pages, int prot, int flags, int fd) { return (char *)OK(mmap(0, pages * PAGE, prot, flags, fd, 0)); }
char *private_pages(long pages) { return map(pages, RW, MAP_PRIVATE | MAP_ANONYMOUS, -1); }
char *shared_pages(long pages) { return map(pages, RW, MAP_SHARED | MAP_ANONYMOUS, -1); }

// before_guard returns the last bytes of a page that is followed by one that cannot be touched.
char *before_guard(long size) {
	char *p = private_pages(2);
	OK(mprotect(p + PAGE, PAGE, PROT_NONE));
	return p + PAGE - size;
}

// Signals.

volatile sig_atomic_t caught[NSIG];
siginfo_t last_info;

void note_signal(int sig, siginfo_t *info, void *context) {
	last_info = *info;
	caught[sig]++;
}

void handle(int sig, void (*handler)(int, siginfo_t *, void *), int flags) {
	struct sigaction action = {.sa_sigaction = handler, .sa_flags = SA_SIGINFO | flags};
	OK(sigaction(sig, &action, 0));
}

void count_signal(int sig) { handle(sig, note_signal, 0); }

sigset_t *only(int sig) {
	static __thread sigset_t set;
	sigemptyset(&set);
	if (sig)
		sigaddset(&set, sig);
	return &set;
}

void block(int sig) { OK(sigprocmask(SIG_BLOCK, only(sig), 0)); }
void unblock(int sig) { OK(sigprocmask(SIG_UNBLOCK, only(sig), 0)); }

sigjmp_buf recovery;

void jump_back(int sig, siginfo_t *info, void *context) {
	note_signal(sig, info, context);
	siglongjmp(recovery, 1);
}

// RAISES runs a statement that must end in a signal.
#define RAISES(sig, ...) \
	do { \
		handle(sig, jump_back, SA_ONSTACK); \
		if (!sigsetjmp(recovery, 1)) { \
			__VA_ARGS__; \
			CHECK(!"a signal came"); \
		} \
		EQ(last_info.si_signo, sig); \
	} while (0)

char peek(const void *p) { return *(volatile const char *)p; }

char alternate_stack[1 << 16];

void use_alternate_stack(int flags) {
	stack_t stack = {alternate_stack, flags, sizeof alternate_stack};
	OK(sigaltstack(&stack, 0));
}

// tick sends SIGALRM every few milliseconds, so that a call which waits is interrupted however late it starts.
void tick(void) {
	struct itimerval every = {{0, 5000}, {0, 5000}};
	count_signal(SIGALRM);
	OK(setitimer(ITIMER_REAL, &every, 0));
}

void stop_ticking(void) { OK(setitimer(ITIMER_REAL, &(struct itimerval){0}, 0)); }

#define INTERRUPTED(call) (tick(), FAILS(call, EINTR), stop_ticking())

// Processes and threads.

// CHILD runs statements in a forked child, which then exits with 0.
#define CHILD(...) ({ pid_t child_ = OK(fork()); if (!child_) { __VA_ARGS__; _exit(0); } child_; })

int status;

int reap(pid_t pid) {
	EQ(TEMP_FAILURE_RETRY(waitpid(pid, &status, __WALL)), pid);
	return status;
}

#define EXITS(pid, code) EQ(reap(pid), W_EXITCODE(code, 0))
#define DIES(pid, sig) EQ(reap(pid) & 0x7f, sig)

// await_state returns once a thread has a state of proc_pid_stat(5).
void await_state(pid_t tid, char state) {
	char path[64], text[128];
	snprintf(path, sizeof path, "/proc/%d/stat", tid);
	for (;; usleep(500)) {
		int fd = OK(open(path, O_RDONLY));
		text[OK(read(fd, text, sizeof text - 1))] = 0;
		OK(close(fd));
		if (strrchr(text, ')')[2] == state)
			return;
	}
}

// ONCE_ASLEEP runs statements in a child as soon as its parent waits in a system call.
#define ONCE_ASLEEP(...) CHILD(await_state(getppid(), 'S'); __VA_ARGS__)

int hot;

// heat makes calls that do nothing. The C library has other code for them once there has been a second thread.
void heat(void) {
	int saved = errno, word = 0;
	struct stat st;
	struct timespec never = {0, -1};
	for (int i = 0; hot && i < 24; i++)
		getpid();
	for (int i = 0; hot && i < 4; i++) {
		(void)!(read(-1, 0, 0) + write(-1, 0, 0) + pread(-1, 0, 0, 0) + pwrite(-1, 0, 0, 0) + writev(-1, 0, 0));
		send(-1, 0, 0, 0), sendto(-1, 0, 0, 0, 0, 0), sendmsg(-1, 0, 0), recv(-1, 0, 0, 0), recvfrom(-1, 0, 0, 0, 0, 0);
		epoll_wait(-1, (void *)&st, 1, 0), epoll_pwait(-1, (void *)&st, 1, 0, 0), epoll_ctl(-1, 0, 0, 0), poll(0, 0, 0);
		syscall(SYS_futex, &word, 1, 1), nanosleep(&never, 0), close(-1), lseek(-1, 0, 0), fstatat(-1, "", &st, 0);
		(void)!(readv(-1, 0, 0) + preadv(-1, 0, 0, 0) + pwritev(-1, 0, 0, 0) + ftruncate(-1, 0) + pipe2((int *)&st, -1) + sendfile(-1, -1, 0, 0));
		recvmsg(-1, &(struct msghdr){0}, 0), accept(-1, 0, 0), accept4(-1, 0, 0, 0), getsockname(-1, 0, 0), getpeername(-1, 0, 0);
		getsockopt(-1, SOL_SOCKET, SO_TYPE, 0, 0), ioctl(-1, FIONREAD, &word), fcntl(-1, F_GETFD), dup2(-1, -1), open("", O_RDONLY);
		select(0, 0, 0, 0, &(struct timeval){0}), ppoll(0, 0, &never, 0), splice(-1, 0, -1, 0, 0, 0), unlink(""), socketpair(-1, 0, 0, (int *)&st);
	}
	errno = saved;
}

void *do_nothing(void *arg) { return arg; }

pthread_t spawn(void *(*run)(void *), void *arg) {
	static int threaded;
	pthread_t thread;
	if (hot && !threaded++ && !pthread_create(&thread, 0, do_nothing, 0) && !pthread_join(thread, 0))
		heat();
	EQ(pthread_create(&thread, 0, run, arg), 0);
	return thread;
}

void *join(pthread_t thread) {
	void *result;
	EQ(pthread_join(thread, &result), 0);
	return result;
}

#define SELF "/proc/self/exe"

char **resume_arguments(void) {
	static char *argv[] = {"resumed", 0, "resumed", 0};
	argv[1] = case_name;
	return argv;
}

// start_clean undoes what a program may inherit from whoever runs it.
void start_clean(void) {
	char name[] = "case-XXXXXX";
	CHECK(mkdtemp(name));
	OK(chdir(name));
	umask(022);
	OK(setrlimit(RLIMIT_CORE, &(struct rlimit){0}));
	OK(sigprocmask(SIG_SETMASK, only(0), 0));
	for (int sig = 1; sig < 32; sig++)
		signal(sig, SIG_DFL);
}

int main(int argc, char **argv) {
	for (size_t i = 0; i < case_count; i++) {
		if (argc == 1) {
			puts(cases[i].name);
		} else if (strcmp(cases[i].name, argv[1]) == 0) {
			case_name = argv[1];
			resumed = argc > 2 && strcmp(argv[2], "resumed") == 0;
			if (!resumed)
				start_clean();
			CHECK(getcwd(directory, sizeof directory));
			CHECK(strstr(strrchr(directory, '/'), "/case-")); // it will be removed
			if (!resumed)
				case_begins();
			hot = argc > 2 && strcmp(argv[2], "hot") == 0;
			heat();
			cases[i].run();
			pass();
		}
	}
	if (argc > 1)
		fprintf(stderr, "there is no case %s\n", argv[1]);
	return argc > 1;
}
