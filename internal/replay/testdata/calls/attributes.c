// A process's identity, limits and scheduling.
#include "calls.h"
#include <linux/capability.h>
#include <sys/fsuid.h>
#include <sys/personality.h>
#include <sys/sysinfo.h>
#include <sys/utsname.h>

static struct rlimit limit;
static int value = -1;

static void lower(int resource, rlim_t to) {
	OK(getrlimit(resource, &limit));
	OK(setrlimit(resource, &(struct rlimit){to, limit.rlim_max}));
}

static void restore(int resource) { OK(setrlimit(resource, &limit)); }

CASE(process_ids) {
	EQ(gettid(), getpid());
	EQ(getpgid(0), getpgrp());
	CHECK(keep(getppid()) != getpid());
	OK(getsid(0));
}
CASE(user_ids) {
	static uid_t users[3] = {-1, -1, -1};
	static gid_t groups[3] = {-1, -1, -1};
	OK(getresuid(&users[0], &users[1], &users[2]));
	OK(getresgid(&groups[0], &groups[1], &groups[2]));
	CHECK(users[0] == getuid() && users[1] == geteuid() && groups[0] == getgid() && groups[1] == getegid());
}
CASE(ids_are_set_to_themselves) {
	OK(setresuid(-1, geteuid(), -1));
	OK(setregid(-1, getegid()));
	EQ(setfsuid(-1), geteuid());
}
CASE(root_is_given_up) {
	if (geteuid() != 0)
		skip("not root");
	OK(chmod(".", 0777));
	NEED(setresuid(65534, 65534, 65534));
	TAKE(file_with("abc"), "abc");
	FAILS(setuid(0), EPERM);
}
CASE(getgroups) {
	static gid_t groups[1024];
	EQ(getgroups(COUNT(groups), groups), getgroups(0, 0));
}
CASE(capabilities) {
	static struct __user_cap_header_struct header;
	static struct __user_cap_data_struct sets[2];
	OK(syscall(SYS_capget, &header, 0));
	EQ(header.version, _LINUX_CAPABILITY_VERSION_3);
	OK(syscall(SYS_capget, &header, sets));
	OK(syscall(SYS_capset, &header, sets));
}
CASE(uname) {
	static struct utsname names;
	OK(uname(&names));
	SAME(names.machine, "x86_64");
}
CASE(sysinfo) {
	static struct sysinfo info;
	OK(sysinfo(&info));
	CHECK(info.totalram > 0);
}
CASE(getrusage) {
	static struct rusage process, thread;
	OK(getrusage(RUSAGE_SELF, &process));
	OK(getrusage(RUSAGE_THREAD, &thread));
	CHECK(process.ru_minflt > 0 && thread.ru_minflt > 0);
}
CASE(personality) {
	int old = OK(personality(0xffffffff));
	EQ(NEED(personality(old | UNAME26)), old);
	EQ(personality(old), old | UNAME26);
}
CASE(readable_implies_executable) {
	NEED(personality(READ_IMPLIES_EXEC));
	char *p = memcpy(private_pages(1), "\xb8\7\0\0\0\xc3", 6);
	EQ(((int (*)(void))p)(), 7);
}
CASE(limits_old_calls) {
	static struct rlimit again;
	OK(syscall(SYS_getrlimit, RLIMIT_NOFILE, &limit));
	limit.rlim_cur--;
	OK(syscall(SYS_setrlimit, RLIMIT_NOFILE, &limit));
	OK(prlimit(0, RLIMIT_NOFILE, &limit, &again));
	EQ(again.rlim_cur, limit.rlim_cur);
}
CASE(limit_of_descriptors) {
	int fd = file_with("abc");
	lower(RLIMIT_NOFILE, 0);
	FAILS(dup(fd), EMFILE);
	SAME(map(1, RW, MAP_SHARED, fd), "abc");
	restore(RLIMIT_NOFILE);
}
CASE(limit_of_file_size) {
	int fd = file_with("");
	count_signal(SIGXFSZ);
	lower(RLIMIT_FSIZE, 2);
	EQ(write(fd, "abc", 3), 2);
	FAILS(write(fd, "c", 1), EFBIG);
	restore(RLIMIT_FSIZE);
	EQ(caught[SIGXFSZ], 1);
}
CASE(limit_of_address_space) {
	OK(pipe(ends));
	put(ends[1], "abc");
	lower(RLIMIT_AS, PAGE);
	FAILS(mmap(0, PAGE, RW, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), ENOMEM);
	TAKE(ends[0], "abc");
	restore(RLIMIT_AS);
}
CASE(limit_of_data) {
	lower(RLIMIT_DATA, PAGE);
	FAILS(sbrk(1 << 20), ENOMEM);
	restore(RLIMIT_DATA);
}
CASE(limit_of_processes) {
	if (geteuid() == 0)
		skip("root has no such limit");
	lower(RLIMIT_NPROC, 0);
	FAILS(fork(), EAGAIN);
	restore(RLIMIT_NPROC);
}
CASE(limit_of_queued_signals) {
	block(SIGRTMIN);
	lower(RLIMIT_SIGPENDING, 0);
	FAILS(sigqueue(getpid(), SIGRTMIN, (union sigval){0}), EAGAIN);
	restore(RLIMIT_SIGPENDING);
}
CASE(priority) {
	OK(setpriority(PRIO_PROCESS, 0, 19));
	EQ(getpriority(PRIO_PROCESS, 0), 19);
}
CASE(io_priority) {
	const int process = 1, lowest_best_effort = 2 << 13 | 7;
	NEED(syscall(SYS_ioprio_set, process, 0, lowest_best_effort));
	EQ(syscall(SYS_ioprio_get, process, 0), lowest_best_effort);
}
CASE(scheduler) {
	static struct sched_param parameters = {-1};
	static struct timespec slice = {-1};
	NEED(sched_setscheduler(0, SCHED_BATCH, &(struct sched_param){0}));
	EQ(sched_getscheduler(0), SCHED_BATCH);
	OK(sched_getparam(0, &parameters));
	OK(sched_rr_get_interval(0, &slice));
	CHECK(parameters.sched_priority == 0 && slice.tv_sec == 0);
	EQ(sched_get_priority_max(SCHED_FIFO), 99);
}
CASE(scheduler_attributes) {
	static uint32_t attributes[14], too_small[14] = {1};
	NEED(syscall(SYS_sched_getattr, 0, attributes, sizeof attributes, 0));
	FAILS(syscall(SYS_sched_setattr, 0, too_small, 0), E2BIG);
	CHECK(attributes[0] >= 48 && too_small[0] >= 48);
}
CASE(affinity) {
	static cpu_set_t before, after;
	OK(sched_getaffinity(0, sizeof before, &before));
	OK(sched_setaffinity(0, sizeof before, &before));
	OK(sched_getaffinity(0, sizeof after, &after));
	CHECK(CPU_COUNT(&after) > 0 && CPU_EQUAL(&before, &after));
}
CASE(prctl_name) {
	OK(prctl(PR_SET_NAME, "a) very long name indeed"));
	OK(prctl(PR_GET_NAME, buf));
	SAME(buf, "a) very long na\0");
}
CASE(prctl_death_signal) {
	OK(prctl(PR_SET_PDEATHSIG, SIGKILL));
	OK(prctl(PR_GET_PDEATHSIG, &value));
	EQ(value, SIGKILL);
}
CASE(prctl_not_dumpable) { // a tracer without privileges can then no longer open its memory
	int fd = file_with("abc");
	OK(prctl(PR_SET_DUMPABLE, 0));
	EQ(prctl(PR_GET_DUMPABLE), 0);
	TAKE(fd, "abc");
	SAME(map(1, PROT_READ, MAP_PRIVATE, fd), "abc");
}
CASE(prctl_subreaper) {
	OK(prctl(PR_GET_CHILD_SUBREAPER, &value));
	EQ(value, 0);
}
CASE(prctl_timer_slack) {
	OK(prctl(PR_SET_TIMERSLACK, 1234));
	EQ(prctl(PR_GET_TIMERSLACK), 1234);
}
CASE(prctl_tid_address) {
	static int *address;
	NEED(prctl(PR_GET_TID_ADDRESS, &address));
	EQ(*address, gettid());
}
CASE(prctl_auxiliary_vector) {
	CHECK(NEED(prctl(0x41555856, buf, 64, 0, 0)) > 64);
	CHECK(buf[0] && !buf[64]);
}
CASE(prctl_names_memory) {
	NEED(prctl(PR_SET_VMA, PR_SET_VMA_ANON_NAME, private_pages(1), PAGE, "named"));
	CHECK(strstr(slurp("/proc/self/maps"), "[anon:named]"));
}
CASE(prctl_denies_new_code) {
	char *p = private_pages(1);
	NEED(prctl(65, 1, 0, 0, 0)); // PR_SET_MDWE
	FAILS(mprotect(p, PAGE, PROT_READ | PROT_EXEC), EACCES);
}
CASE(prctl_unknown) { FAILS(prctl(9999, buf, 0, 0, 0), EINVAL); }
