// Making processes, running programs in them, and waiting for them.
#include "calls.h"
#include <dlfcn.h>
#include <linux/kcmp.h>
#include <linux/sched.h>
#include <spawn.h>
#include <sys/auxv.h>

static siginfo_t info;
static struct rusage usage;
static volatile int value;
static pid_t tid, child_tid;
static int pidfd = -1;

static int store_seven(void *arg) { return value = 7; }
static int close_pipe(void *arg) { return close(ends[0]); }
static int change_umask(void *arg) { return umask(077) != 022; }
static int check_tid(void *arg) { return child_tid != syscall(SYS_gettid); }

static pid_t cloned(int (*run)(void *), int flags, pid_t *for_parent) {
	return OK(clone(run, private_pages(16) + 16 * PAGE, flags, 0, for_parent, 0, &child_tid));
}

static void *exec_self(void *arg) { return (void *)OK(execv(SELF, resume_arguments())); }

static void *sleep_for_ever(void *arg) {
	while (pause())
		;
	return 0;
}

static void set_value(void) { value = 1; }

CASE(fork_copies_memory) {
	value = 1;
	EXITS(CHILD(_exit(++value)), 2);
	EQ(value, 1);
}
CASE(fork_old_call) {
	pid_t child = OK(syscall(SYS_fork));
	if (!child)
		syscall(SYS_exit, 3);
	EXITS(child, 3);
}
CASE(fork_shares_a_position) {
	int fd = file_with("abcdef");
	EXITS(CHILD(EQ(read(fd, buf, 3), 3)), 0);
	TAKE(fd, "def");
}
CASE(fork_many) {
	static pid_t children[16];
	for (int i = 0; i < 16; i++)
		children[i] = CHILD(_exit(i));
	for (int i = 0; i < 16; i++)
		EXITS(children[i], i);
}
CASE(fork_twice_over) { EXITS(CHILD(EXITS(CHILD(_exit(5)), 5); _exit(6)), 6); }
CASE(fork_drops_pending_signals) {
	block(SIGUSR1);
	OK(raise(SIGUSR1));
	EXITS(CHILD(unblock(SIGUSR1)), 0);
}
CASE(fork_runs_its_handlers) {
	EQ(pthread_atfork(0, 0, set_value), 0);
	EXITS(CHILD(_exit(value)), 1);
}
CASE(fork_beside_a_thread) {
	spawn(sleep_for_ever, 0);
	EXITS(CHILD(EQ(gettid(), getpid())), 0);
}
CASE(ping_pong) {
	OK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
	pid_t child = CHILD(for (int i = 0; i < 50; i++) { TAKE(ends[1], "ping"); put(ends[1], "pong"); });
	for (int i = 0; i < 50; i++) {
		put(ends[0], "ping");
		TAKE(ends[0], "pong");
	}
	EXITS(child, 0);
}
CASE(spin_on_shared_memory) {
	volatile char *turn = shared_pages(1);
	pid_t child = CHILD(while (*turn != 1); *turn = 2);
	*turn = 1;
	while (*turn != 2)
		;
	EXITS(child, 0);
}
CASE(race_on_shared_memory) {
	long *total = (long *)shared_pages(1);
	pid_t child = CHILD(for (int i = 0; i < 10000; i++) __atomic_fetch_add(total, 1, __ATOMIC_RELAXED));
	for (int i = 0; i < 10000; i++)
		keep(__atomic_fetch_add(total, 1, __ATOMIC_RELAXED));
	EXITS(child, 0);
	EQ(*total, 20000);
}
CASE(vfork_shares_memory) {
	pid_t child = vfork();
	if (!child) {
		value = getpid();
		_exit(3);
	}
	EQ(value, child);
	EXITS(child, 3);
}
CASE(vfork_and_exec) {
	pid_t child = vfork();
	if (!child) {
		execl("/missing", "missing", (char *)0);
		value = errno;
		execl("/bin/sh", "sh", "-c", "exit 4", (char *)0);
		_exit(1);
	}
	EQ(value, ENOENT);
	EXITS(child, 4);
}
CASE(vfork_child_is_killed) {
	pid_t child = vfork();
	if (!child)
		kill(getpid(), SIGKILL);
	DIES(child, SIGKILL);
}
CASE(vfork_child_maps_memory) {
	static char *volatile p;
	pid_t child = vfork();
	if (!child) {
		p = strcpy(private_pages(1), "made");
		_exit(0);
	}
	SAME(p, "made");
	EXITS(child, 0);
}
CASE(clone_shares_memory) {
	EXITS(cloned(store_seven, CLONE_VM | SIGCHLD, 0), 7);
	EQ(value, 7);
}
int ask_the_processor(void *unused) {
	unsigned a = 0, b, c = 0, d;
	asm volatile("cpuid" : "+a"(a), "=b"(b), "+c"(c), "=d"(d));
	return 5;
}

CASE(clone_untraced_meets_no_trap) { EXITS(cloned(ask_the_processor, CLONE_UNTRACED | SIGCHLD, 0), 5); }
CASE(clone_shares_descriptors) {
	OK(pipe(ends));
	EXITS(cloned(close_pipe, CLONE_FILES | SIGCHLD, 0), 0);
	FAILS(close(ends[0]), EBADF);
}
CASE(clone_shares_the_umask) {
	EXITS(cloned(change_umask, CLONE_FS | SIGCHLD, 0), 0);
	EQ(umask(0), 077);
}
CASE(clone_with_no_signal) {
	pid_t child = cloned(store_seven, 0, 0);
	FAILS(waitpid(child, 0, 0), ECHILD);
	EXITS(child, 7);
}
CASE(clone_with_another_signal) {
	count_signal(SIGUSR1);
	EXITS(cloned(store_seven, SIGUSR1, 0), 7);
	EQ(caught[SIGUSR1], 1);
}
CASE(clone_stores_ids) {
	pid_t child = cloned(check_tid, CLONE_PARENT_SETTID | CLONE_CHILD_SETTID | SIGCHLD, &tid);
	EXITS(child, 0);
	CHECK(tid == child && child_tid == 0);
}
CASE(clone_clears_an_id) {
	EXITS(cloned(check_tid, CLONE_VM | CLONE_CHILD_SETTID | CLONE_CHILD_CLEARTID | SIGCHLD, 0), 0);
	EQ(child_tid, 0);
}
CASE(clone_gives_a_pidfd) {
	cloned(store_seven, CLONE_PIDFD | SIGCHLD, &pidfd);
	NEED(waitid(P_PIDFD, pidfd, &info, WEXITED));
	EQ(info.si_status, 7);
}
CASE(clone_untraced) { EXITS(cloned(store_seven, CLONE_UNTRACED | SIGCHLD, 0), 7); }
CASE(clone_a_sibling) {
	EXITS(CHILD(cloned(store_seven, CLONE_PARENT | SIGCHLD, 0)), 0);
	OK(wait(&status));
	EQ(WEXITSTATUS(status), 7);
}
CASE(clone_is_refused) { FAILS(syscall(SYS_clone, CLONE_THREAD, 0, 0, 0, 0), EINVAL); }
CASE(clone3) {
	struct clone_args args = {CLONE_PIDFD | CLONE_PARENT_SETTID, (uintptr_t)&pidfd, 0, (uintptr_t)&tid, SIGCHLD};
	pid_t child = NEED(syscall(SYS_clone3, &args, sizeof args));
	if (!child)
		_exit(3);
	CHECK(tid == child && pidfd >= 0);
	EXITS(child, 3);
}
CASE(clone3_clears_handlers) {
	struct clone_args args = {.flags = CLONE_CLEAR_SIGHAND, .exit_signal = SIGCHLD};
	count_signal(SIGUSR1);
	pid_t child = NEED(syscall(SYS_clone3, &args, sizeof args));
	if (!child)
		_exit(kill(getpid(), SIGUSR1));
	DIES(child, SIGUSR1);
}
CASE(exec) {
	if (!resumed) {
		value = 1;
		OK(execve(SELF, resume_arguments(), (char *[]){"WORD=kept", 0}));
	}
	EQ(value, 0);
	SAME(getenv("WORD"), "kept");
	memcpy(buf, (void *)getauxval(AT_RANDOM), 16);
}
CASE(exec_closes_descriptors) {
	if (!resumed) {
		OK(dup2(file_with("abc"), 50));
		OK(dup3(50, 51, O_CLOEXEC));
		exec_self(0);
	}
	TAKE(50, "abc");
	FAILS(close(51), EBADF);
}
CASE(exec_keeps_pending_signals) {
	if (!resumed) {
		block(SIGUSR1);
		OK(raise(SIGUSR1));
		exec_self(0);
	}
	count_signal(SIGUSR1);
	unblock(SIGUSR1);
	EQ(caught[SIGUSR1], 1);
}
CASE(exec_a_descriptor) {
	if (!resumed)
		NEED(syscall(SYS_execveat, OK(open(SELF, O_PATH)), "", resume_arguments(), environ, AT_EMPTY_PATH));
	CHECK(resumed);
}
CASE(exec_ends_other_threads) {
	if (!resumed) {
		spawn(sleep_for_ever, 0);
		exec_self(0);
	}
	CHECK(strstr(slurp("/proc/self/status"), "Threads:\t1\n"));
}
CASE(exec_from_a_thread) {
	if (!resumed)
		join(spawn(exec_self, 0));
	EQ(gettid(), getpid());
}
CASE(exec_fails) {
	int fd = file_with("no program");
	FAILS(execv("missing", resume_arguments()), ENOENT);
	FAILS(execv("file", resume_arguments()), EACCES);
	FAILS(syscall(SYS_execve, SELF, 8, 0), EFAULT);
	TAKE(fd, "no program");
}
CASE(exec_a_script) {
	EXITS(CHILD(OK(close(file_with("#!/bin/sh\nexit $1\n"))); OK(chmod("file", 0700)); execl("file", "file", "9", (char *)0)), 9);
}
CASE(posix_spawn) {
	EQ(posix_spawn(&tid, "/bin/sh", 0, 0, (char *[]){"sh", "-c", "exit 3", 0}, environ), 0);
	EXITS(tid, 3);
}
CASE(posix_spawn_fails) { EQ(posix_spawn(&tid, "missing", 0, 0, resume_arguments(), environ), ENOENT); }
CASE(system) {
	EQ(system("echo once >> file"), 0);
	SAME(slurp("file"), "once\n\0");
}
CASE(popen) {
	FILE *f = popen("echo hello | cat", "r");
	CHECK(fgets(buf, sizeof buf, f));
	SAME(buf, "hello\n");
	EQ(pclose(f), 0);
}
CASE(dlopen) {
	void *library = dlopen("libm.so.6", RTLD_NOW);
	CHECK(library);
	double (*root)(double) = dlsym(library, "sqrt");
	EQ(root(49), 7);
	EQ(dlclose(library), 0);
}
CASE(wait_finds_no_child) { // not even a copy that a debugger has made
	FAILS(waitpid(-1, &status, __WALL | WNOHANG), ECHILD);
}
CASE(wait4_usage) {
	pid_t child = CHILD(_exit(1));
	EQ(wait4(-1, &status, 0, &usage), child);
	CHECK(usage.ru_maxrss > 0);
}
CASE(wait_without_waiting) {
	pid_t child = CHILD(pause());
	EQ(waitpid(child, &status, WNOHANG), 0);
	info.si_pid = 1;
	OK(waitid(P_ALL, 0, &info, WEXITED | WNOHANG));
	EQ(info.si_pid, 0);
	OK(kill(child, SIGTERM));
	DIES(child, SIGTERM);
}
CASE(wait_is_interrupted) {
	pid_t child = CHILD(pause());
	INTERRUPTED(wait(&status));
	OK(kill(child, SIGKILL));
	DIES(child, SIGKILL);
}
CASE(waitid_leaves_the_child) {
	pid_t child = CHILD(_exit(8));
	OK(syscall(SYS_waitid, P_PID, child, &info, WEXITED | WNOWAIT, &usage));
	CHECK(info.si_status == 8 && usage.ru_maxrss > 0);
	EXITS(child, 8);
}
CASE(stop_and_continue) {
	OK(pipe(ends));
	pid_t child = CHILD(OK(raise(SIGSTOP)); TAKE(ends[0], "go"));
	EQ(waitpid(child, &status, WUNTRACED), child);
	EQ(WSTOPSIG(status), SIGSTOP);
	OK(kill(child, SIGCONT));
	EQ(waitpid(child, &status, WCONTINUED), child);
	CHECK(WIFCONTINUED(status));
	put(ends[1], "go");
	EXITS(child, 0);
}
CASE(killed_while_stopped) {
	pid_t child = CHILD(raise(SIGSTOP));
	OK(waitid(P_PID, child, &info, WSTOPPED));
	OK(kill(child, SIGKILL));
	DIES(child, SIGKILL);
}
CASE(killed_while_spinning) {
	OK(pipe(ends));
	pid_t child = CHILD(put(ends[1], "up"); for (;;) value++);
	TAKE(ends[0], "up");
	OK(kill(child, SIGKILL));
	DIES(child, SIGKILL);
}
CASE(sigchld) {
	count_signal(SIGCHLD);
	pid_t child = CHILD(_exit(2));
	EXITS(child, 2);
	CHECK(caught[SIGCHLD] == 1 && last_info.si_pid == child && last_info.si_status == 2);
}
CASE(sigchld_ignored) {
	signal(SIGCHLD, SIG_IGN);
	CHILD(_exit(2));
	FAILS(wait(&status), ECHILD);
}
CASE(orphan_is_adopted) {
	OK(prctl(PR_SET_CHILD_SUBREAPER, 1));
	EXITS(CHILD(CHILD(_exit(9))), 0);
	OK(wait(&status));
	EQ(WEXITSTATUS(status), 9);
}
CASE(orphan_gets_a_signal) {
	OK(prctl(PR_SET_CHILD_SUBREAPER, 1));
	OK(pipe(ends));
	EXITS(CHILD(CHILD(OK(prctl(PR_SET_PDEATHSIG, SIGTERM)); put(ends[1], "up"); pause()); TAKE(ends[0], "up")), 0);
	OK(wait(&status));
	EQ(WTERMSIG(status), SIGTERM);
}
CASE(new_session) { EXITS(CHILD(EQ(setsid(), getpid()); EQ(getsid(0), getpid()); EQ(getpgrp(), getpid())), 0); }
CASE(pidfd_signals_and_polls) {
	pid_t child = CHILD(alarm(10); pause());
	pidfd = NEED(syscall(SYS_pidfd_open, child, 0));
	OK(syscall(SYS_pidfd_send_signal, pidfd, SIGTERM, 0, 0));
	EQ(poll(&(struct pollfd){pidfd, POLLIN}, 1, -1), 1);
	DIES(child, SIGTERM);
}
CASE(pidfd_getfd) {
	int fd = file_with("abc");
	int copy = NEED(syscall(SYS_pidfd_getfd, NEED(syscall(SYS_pidfd_open, getpid(), 0)), fd, 0));
	EQ(NEED(syscall(SYS_kcmp, getpid(), getpid(), KCMP_FILE, fd, copy)), 0);
	TAKE(copy, "abc");
}
