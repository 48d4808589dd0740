// Programs that confine themselves: name spaces, seccomp, Landlock, and dispatching their own system calls.
#include "calls.h"
#include <linux/filter.h>
#include <linux/landlock.h>
#include <linux/seccomp.h>
#include <net/if.h>
#include <sys/mount.h>
#include <sys/shm.h>
#include <ucontext.h>

static void write_file(const char *path, const char *text) {
	int fd = NEED(open(path, O_WRONLY));
	NEED(write(fd, text, strlen(text)));
	OK(close(fd));
}

// become_root enters a new user name space, and other new ones that this owns.
static void become_root(int others) {
	char users[32], groups[32];
	snprintf(users, sizeof users, "0 %d 1", geteuid());
	snprintf(groups, sizeof groups, "0 %d 1", getegid());
	NEED(unshare(CLONE_NEWUSER | others));
	write_file("/proc/self/setgroups", "deny");
	write_file("/proc/self/uid_map", users);
	write_file("/proc/self/gid_map", groups);
}

static long install(struct sock_filter *code, int count, int flags) {
	OK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
	return NEED(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &(struct sock_fprog){count, code}));
}

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define ON(value, action) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, 0, 1), BPF_STMT(BPF_RET | BPF_K, action)
#define ALLOW BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)

// filter gives one system call an action.
static long filter(int number, unsigned action, int flags) {
	struct sock_filter code[] = {LOAD(nr), ON(number, action), ALLOW};
	return install(code, COUNT(code), flags);
}

static void need_seccomp(void) { filter(SYS_tuxcall, SECCOMP_RET_ALLOW, 0); }

static volatile char selector;

static void emulate(int sig, siginfo_t *info, void *context) {
	selector = SYSCALL_DISPATCH_FILTER_ALLOW;
	last_info = *info;
	((ucontext_t *)context)->uc_mcontext.gregs[REG_RAX] = 4242;
}

static void *ask_for_parent(void *arg) { return (void *)syscall(SYS_getppid); }

static void *ask_when_told(void *arg) {
	TAKE(ends[0], "go");
	return ask_for_parent(0);
}

static void *get_tid(void *arg) { return (void *)(long)gettid(); }

CASE(user_name_space) {
	become_root(0);
	EQ(getuid(), 0);
	TAKE(file_with("abc"), "abc");
}
CASE(host_name_space) {
	become_root(CLONE_NEWUTS);
	NEED(sethostname("inside", 6));
	OK(gethostname(buf, 64));
	SAME(buf, "inside\0");
}
CASE(mount_name_space) {
	become_root(CLONE_NEWNS);
	OK(mkdir("mounted", 0700));
	NEED(mount("none", "mounted", "tmpfs", 0, 0));
	OK(chdir("mounted"));
	SAME(map(1, RW, MAP_SHARED, file_with("abc")), "abc");
	OK(chdir(".."));
	OK(umount2("mounted", MNT_DETACH));
	FAILS(access("mounted/file", F_OK), ENOENT);
}
CASE(new_root_has_no_proc) {
	become_root(CLONE_NEWNS);
	int root = OK(open("/", O_PATH));
	NEED(chroot("."));
	FAILS(access("/proc/self", F_OK), ENOENT);
	SAME(map(1, RW, MAP_SHARED, file_with("abc")), "abc");
	OK(fchdir(root));
	OK(chroot("."));
}
CASE(network_name_space) {
	static struct ifreq loopback = {.ifr_name = "lo"};
	become_root(CLONE_NEWNET);
	OK(ioctl(OK(socket(AF_INET, SOCK_DGRAM, 0)), SIOCGIFFLAGS, &loopback));
	EQ(loopback.ifr_flags & IFF_UP, 0);
}
CASE(ipc_name_space) {
	become_root(CLONE_NEWIPC);
	EQ(NEED(shmget(1, PAGE, IPC_CREAT | IPC_EXCL | 0600)), 0);
	EQ(++*(char *)OK(shmat(0, 0, 0)), 1);
}
CASE(pid_name_space) { // the next child is its init, so a debugger must make no copy first
	become_root(CLONE_NEWPID);
	EXITS(CHILD(EQ(getpid(), 1); EQ(getppid(), 0)), 0);
	FAILS(fork(), ENOMEM);
}
CASE(pid_name_space_with_threads) {
	become_root(CLONE_NEWPID);
	EXITS(CHILD(CHECK((long)join(spawn(get_tid, 0)) > 1); EXITS(CHILD(EQ(getppid(), 1)), 0)), 0);
}
CASE(pid_name_space_ends_with_its_init) {
	become_root(CLONE_NEWPID);
	OK(pipe(ends));
	EXITS(CHILD(CHILD(pause())), 0);
	OK(close(ends[1]));
	EQ(read(ends[0], buf, 1), 0);
}
CASE(clone_into_name_spaces) {
	pid_t child = NEED(syscall(SYS_clone, CLONE_NEWUSER | CLONE_NEWPID | CLONE_NEWNS | SIGCHLD, 0, 0, 0, 0));
	if (!child)
		_exit(getpid());
	EXITS(child, 1);
}
CASE(time_name_space) {
	static struct timespec now;
	become_root(CLONE_NEWTIME);
	write_file("/proc/self/timens_offsets", "monotonic 1000000000 0");
	NEED(setns(OK(open("/proc/self/ns/time_for_children", O_RDONLY)), CLONE_NEWTIME));
	OK(clock_gettime(CLOCK_MONOTONIC, &now));
	CHECK(now.tv_sec >= 1000000000);
}
CASE(setns_goes_back) {
	become_root(CLONE_NEWUTS);
	NEED(sethostname("first", 5));
	int first = OK(open("/proc/self/ns/uts", O_RDONLY));
	OK(unshare(CLONE_NEWUTS));
	OK(sethostname("second", 6));
	OK(setns(first, CLONE_NEWUTS));
	OK(gethostname(buf, 64));
	SAME(buf, "first\0");
}
CASE(unshare_descriptors) {
	int fd = file_with("abc");
	NEED(unshare(CLONE_FILES | CLONE_FS | CLONE_SYSVSEM));
	TAKE(fd, "abc");
}
CASE(seccomp_gives_an_error) {
	filter(SYS_getppid, SECCOMP_RET_ERRNO | EDOM, 0);
	FAILS(ask_for_parent(0), EDOM);
	EQ(prctl(PR_GET_SECCOMP), SECCOMP_MODE_FILTER);
}
CASE(seccomp_feigns_success) {
	char *p = strcpy(private_pages(1), "kept");
	filter(SYS_munmap, SECCOMP_RET_ERRNO, 0);
	OK(munmap(p, PAGE));
	SAME(p, "kept");
}
CASE(seccomp_traps) {
	handle(SIGSYS, emulate, 0);
	filter(SYS_getppid, SECCOMP_RET_TRAP | 7, 0);
	EQ(ask_for_parent(0), 4242);
	CHECK(last_info.si_syscall == SYS_getppid && last_info.si_errno == 7);
}
CASE(seccomp_has_no_tracer_to_ask) {
	filter(SYS_getppid, SECCOMP_RET_TRACE, 0);
	FAILS(ask_for_parent(0), ENOSYS);
}
CASE(seccomp_kills_a_child) {
	filter(SYS_getppid, SECCOMP_RET_KILL_PROCESS, 0);
	DIES(CHILD(ask_for_parent(0)), SIGSYS);
}
CASE(seccomp_kills_a_thread) {
	filter(SYS_getppid, SECCOMP_RET_KILL_THREAD, 0);
	EQ(join(spawn(ask_for_parent, 0)), 0);
}
CASE(seccomp_forbids_what_a_debugger_would_call) {
	const unsigned die = SECCOMP_RET_KILL_PROCESS;
	struct sock_filter code[] = {LOAD(nr), ON(SYS_clone, die), ON(SYS_clone3, die), ON(SYS_fork, die), ON(SYS_mmap, die),
	                             ON(SYS_mprotect, die), ON(SYS_memfd_create, die), ON(SYS_prctl, die), ON(-1, die), ALLOW};
	OK(pipe(ends));
	install(code, COUNT(code), 0);
	put(ends[1], "abc");
	TAKE(ends[0], "abc");
}
CASE(seccomp_looks_at_a_pointer) {
	struct sock_filter code[] = {LOAD(nr), BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_read, 0, 3), LOAD(args[1]),
	                             ON((uintptr_t)buf, SECCOMP_RET_ERRNO | EDOM), ALLOW};
	int fd = file_with("abc");
	install(code, COUNT(code), 0);
	FAILS(read(fd, buf, 3), EDOM);
	EQ(read(fd, buf + 1, 3), 3);
}
CASE(seccomp_reaches_every_thread) {
	OK(pipe(ends));
	pthread_t thread = spawn(ask_when_told, 0);
	filter(SYS_getppid, SECCOMP_RET_ERRNO | EDOM, SECCOMP_FILTER_FLAG_TSYNC);
	put(ends[1], "go");
	EQ(join(thread), -1);
}
CASE(seccomp_outlasts_exec) {
	if (!resumed) {
		filter(SYS_getppid, SECCOMP_RET_ERRNO | EDOM, 0);
		OK(execv(SELF, resume_arguments()));
	}
	FAILS(ask_for_parent(0), EDOM);
}
CASE(seccomp_asks_a_supervisor) {
	static struct seccomp_notif request;
	static struct seccomp_notif_sizes sizes;
	NEED(syscall(SYS_seccomp, SECCOMP_GET_NOTIF_SIZES, 0, &sizes));
	int listener = filter(SYS_getppid, SECCOMP_RET_USER_NOTIF, SECCOMP_FILTER_FLAG_NEW_LISTENER);
	pthread_t thread = spawn(ask_for_parent, 0);
	OK(ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &request));
	EQ(request.data.nr, SYS_getppid);
	OK(ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &(struct seccomp_notif_resp){request.id, 4242}));
	EQ(join(thread), 4242);
}
CASE(seccomp_strict) {
	if (NEED(prctl(PR_GET_SECCOMP)))
		skip("a filter is in force already");
	OK(pipe(ends));
	DIES(CHILD(OK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT)); put(ends[1], "abc"); ask_for_parent(0)), SIGKILL);
	TAKE(ends[0], "abc");
}
CASE(seccomp_refuses_a_bad_filter) {
	struct sock_filter no_return[] = {LOAD(nr)};
	need_seccomp();
	FAILS(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){1, no_return}), EINVAL);
}
CASE(landlock) {
	struct landlock_ruleset_attr rules = {LANDLOCK_ACCESS_FS_READ_FILE};
	file_with("abc");
	int ruleset = NEED(syscall(SYS_landlock_create_ruleset, &rules, sizeof rules, 0));
	OK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
	OK(syscall(SYS_landlock_restrict_self, ruleset, 0));
	FAILS(open("file", O_RDONLY), EACCES);
}
CASE(user_dispatch) {
	handle(SIGSYS, emulate, 0);
	NEED(prctl(PR_SET_SYSCALL_USER_DISPATCH, PR_SYS_DISPATCH_ON, 0, 0, &selector));
	selector = SYSCALL_DISPATCH_FILTER_BLOCK;
	EQ(ask_for_parent(0), 4242);
	OK(prctl(PR_SET_SYSCALL_USER_DISPATCH, PR_SYS_DISPATCH_OFF, 0, 0, 0));
}
