// Waiting for descriptors, and the descriptors that exist to be waited for.
#include "calls.h"
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/fanotify.h>
#include <sys/inotify.h>
#include <sys/signalfd.h>

static struct pollfd polled[3];
static fd_set readable, writable, exceptional;
static struct epoll_event events[4];
static struct timespec long_time = {100};
static struct timeval long_timeval = {100};
static uint64_t counter;
static struct signalfd_siginfo signals[2];

// watch_pipe makes an empty pipe, and returns an epoll descriptor for it. It sets up poll and select too.
static int watch_pipe(int flags) {
	OK(pipe(ends));
	polled[0] = (struct pollfd){ends[0], POLLIN, -1};
	FD_SET(ends[0], &readable);
	int fd = OK(epoll_create1(0));
	OK(epoll_ctl(fd, EPOLL_CTL_ADD, ends[0], &(struct epoll_event){EPOLLIN | flags, {.u64 = 0x1122334455667788}}));
	return fd;
}

static void hold_a_signal(void) {
	count_signal(SIGUSR1);
	block(SIGUSR1);
	OK(raise(SIGUSR1));
}

static void expect_signal_came_and_is_blocked(void) {
	EQ(caught[SIGUSR1], 1);
	OK(raise(SIGUSR1));
	EQ(caught[SIGUSR1], 1);
}

CASE(poll_ready) {
	watch_pipe(0);
	polled[1] = (struct pollfd){ends[1], POLLOUT};
	polled[2] = (struct pollfd){999, POLLIN};
	EQ(poll(polled, 3, 0), 2);
	EQ(polled[0].revents, 0);
	EQ(polled[1].revents, POLLOUT);
	EQ(polled[2].revents, POLLNVAL);
}
CASE(poll_times_out) {
	watch_pipe(0);
	EQ(poll(polled, 1, 1), 0);
	EQ(polled[0].revents, 0);
}
CASE(poll_nothing) { EQ(poll(0, 0, 1), 0); }
CASE(poll_hangup) { // no copy of the process may hold the pipe open
	watch_pipe(0);
	OK(close(ends[1]));
	EQ(poll(polled, 1, -1), 1);
	EQ(polled[0].revents, POLLHUP);
}
CASE(poll_waits) {
	watch_pipe(0);
	pid_t child = ONCE_ASLEEP(put(ends[1], "x"));
	EQ(poll(polled, 1, -1), 1);
	EQ(polled[0].revents, POLLIN);
	EXITS(child, 0);
}
CASE(poll_writes_when_interrupted) {
	watch_pipe(0);
	INTERRUPTED(poll(polled, 1, -1));
	EQ(polled[0].revents, 0);
}
CASE(poll_restarts_after_a_stop) {
	watch_pipe(0);
	pid_t child = CHILD(EQ(poll(polled, 1, 100000), 1); EQ(polled[0].revents, POLLIN));
	await_state(child, 'S');
	OK(kill(child, SIGSTOP));
	EQ(waitpid(child, &status, WUNTRACED), child);
	OK(kill(child, SIGCONT));
	await_state(child, 'S');
	put(ends[1], "x");
	EXITS(child, 0);
}
CASE(ppoll_writes_the_time_left) {
	watch_pipe(0);
	put(ends[1], "x");
	EQ(syscall(SYS_ppoll, polled, 1, &long_time, 0, 8), 1);
	CHECK(long_time.tv_sec < 100);
}
CASE(ppoll_with_a_constant_timeout) {
	static const struct timespec brief = {0, MS};
	EQ(syscall(SYS_ppoll, 0, 0, &brief, 0, 8), 0);
}
CASE(ppoll_unblocks_a_signal) {
	hold_a_signal();
	FAILS(ppoll(0, 0, 0, only(0)), EINTR);
	expect_signal_came_and_is_blocked();
}
CASE(select_ready) {
	watch_pipe(0);
	FD_SET(ends[1], &writable);
	FD_SET(ends[1], &exceptional);
	EQ(syscall(SYS_select, ends[1] + 1, &readable, &writable, &exceptional, 0), 1);
	CHECK(!FD_ISSET(ends[0], &readable) && FD_ISSET(ends[1], &writable) && !FD_ISSET(ends[1], &exceptional));
}
CASE(select_times_out) {
	static struct timeval brief = {0, 1000};
	watch_pipe(0);
	EQ(syscall(SYS_select, FD_SETSIZE, &readable, 0, 0, &brief), 0);
	CHECK(!FD_ISSET(ends[0], &readable) && brief.tv_usec == 0);
}
CASE(select_writes_when_interrupted) {
	INTERRUPTED(syscall(SYS_select, 0, 0, 0, 0, &long_timeval));
	CHECK(long_timeval.tv_sec < 100);
}
CASE(select_claims_more_than_its_set) {
	fd_set *set = (fd_set *)before_guard(PAGE);
	watch_pipe(0);
	put(ends[1], "x");
	FD_SET(ends[0], set);
	EQ(select(1 << 20, set, 0, 0, 0), 1);
}
CASE(select_bad_descriptor) {
	watch_pipe(0);
	OK(close(ends[0]));
	FAILS(select(ends[0] + 1, &readable, 0, 0, &long_timeval), EBADF);
}
CASE(pselect_unblocks_a_signal) {
	hold_a_signal();
	FAILS(pselect(0, 0, 0, 0, &long_time, only(0)), EINTR);
	expect_signal_came_and_is_blocked();
}
CASE(epoll_ready) {
	int fd = watch_pipe(0);
	put(ends[1], "x");
	EQ(epoll_wait(fd, events, 4, 0), 1);
	EQ(events[0].data.u64, 0x1122334455667788);
}
CASE(epoll_times_out) { EQ(epoll_wait(OK(syscall(SYS_epoll_create, 1)), events, 4, 1), 0); }
CASE(epoll_waits) {
	int fd = watch_pipe(0);
	pid_t child = ONCE_ASLEEP(put(ends[1], "x"));
	EQ(epoll_wait(fd, events, 4, -1), 1);
	EQ(events[0].events, EPOLLIN);
	EXITS(child, 0);
}
CASE(epoll_edge) {
	int fd = watch_pipe(EPOLLET);
	put(ends[1], "x");
	EQ(epoll_wait(fd, events, 4, 0), 1);
	EQ(epoll_wait(fd, events, 4, 0), 0);
}
CASE(epoll_one_shot) {
	int fd = watch_pipe(EPOLLONESHOT);
	put(ends[1], "x");
	EQ(epoll_wait(fd, events, 4, 0), 1);
	EQ(epoll_wait(fd, events, 4, 0), 0);
	OK(epoll_ctl(fd, EPOLL_CTL_MOD, ends[0], &events[0]));
	EQ(epoll_wait(fd, events + 1, 3, 0), 1);
}
CASE(epoll_forgets_a_closed_file) {
	int fd = watch_pipe(0);
	put(ends[1], "x");
	OK(close(ends[0]));
	EQ(epoll_wait(fd, events, 4, 0), 0);
}
CASE(epoll_is_interrupted) { INTERRUPTED(epoll_wait(watch_pipe(0), events, 4, -1)); }
CASE(epoll_outlasts_an_ignored_signal) { // which the kernel queues only for a process that is traced
	int fd = watch_pipe(0);
	pid_t child = ONCE_ASLEEP(OK(kill(getppid(), SIGWINCH)); usleep(2000); put(ends[1], "x"));
	EQ(epoll_wait(fd, events, 4, -1), 1);
	EXITS(child, 0);
}
CASE(epoll_pwait_unblocks_a_signal) {
	hold_a_signal();
	FAILS(epoll_pwait(watch_pipe(0), events, 4, -1, only(0)), EINTR);
	expect_signal_came_and_is_blocked();
}
CASE(epoll_pwait2) {
	int fd = watch_pipe(0);
	put(ends[1], "x");
	EQ(NEED(syscall(SYS_epoll_pwait2, fd, events, 4, &long_time, 0, 8)), 1);
	EQ(events[0].events, EPOLLIN);
}
CASE(eventfd_adds) {
	int fd = OK(syscall(SYS_eventfd, 3));
	OK(eventfd_write(fd, 4));
	OK(eventfd_read(fd, &counter));
	EQ(counter, 7);
}
CASE(eventfd_semaphore) {
	int fd = OK(eventfd(2, EFD_SEMAPHORE | EFD_NONBLOCK));
	OK(eventfd_read(fd, &counter));
	OK(eventfd_read(fd, &counter));
	EQ(counter, 1);
	FAILS(eventfd_read(fd, &counter), EAGAIN);
}
CASE(signalfd_reads_two) {
	sigset_t both = *only(SIGUSR1);
	sigaddset(&both, SIGUSR2);
	OK(sigprocmask(SIG_BLOCK, &both, 0));
	OK(kill(getpid(), SIGUSR2));
	OK(kill(getpid(), SIGUSR1));
	EQ(read(OK(signalfd(-1, &both, 0)), signals, sizeof signals), sizeof signals);
	EQ(signals[1].ssi_signo, SIGUSR2);
}
CASE(signalfd_waits_for_a_child) {
	block(SIGCHLD);
	int fd = OK(signalfd(-1, only(SIGCHLD), 0));
	pid_t child = ONCE_ASLEEP(_exit(4));
	EQ(read(fd, signals, sizeof signals), sizeof *signals);
	EQ(signals[0].ssi_status, 4);
	EXITS(child, 4);
}
CASE(inotify) {
	int fd = NEED(inotify_init1(IN_NONBLOCK));
	int watch = NEED(inotify_add_watch(fd, ".", IN_CREATE));
	file_with("");
	CHECK(OK(read(fd, buf, sizeof buf)) > (long)sizeof(struct inotify_event));
	SAME(((struct inotify_event *)buf)->name, "file");
	OK(inotify_rm_watch(fd, watch));
}
CASE(inotify_sees_the_last_close) {
	int file = file_with("");
	int fd = NEED(inotify_init());
	NEED(inotify_add_watch(fd, "file", IN_CLOSE_WRITE));
	OK(close(file));
	EQ(read(fd, buf, sizeof buf), sizeof(struct inotify_event));
}
CASE(fanotify) {
	int file = file_with("");
	int fd = NEED(fanotify_init(FAN_REPORT_FID, O_RDONLY));
	NEED(fanotify_mark(fd, FAN_MARK_ADD, FAN_MODIFY, AT_FDCWD, "file"));
	put(file, "x");
	OK(read(fd, buf, sizeof buf));
	EQ(((struct fanotify_event_metadata *)buf)->mask, FAN_MODIFY);
}
CASE(directory_notifies_by_signal) {
	count_signal(SIGIO);
	NEED(fcntl(OK(open(".", O_RDONLY)), F_NOTIFY, DN_CREATE));
	file_with("");
	EQ(caught[SIGIO], 1);
}
CASE(pipe_notifies_by_signal) {
	count_signal(SIGRTMIN);
	OK(pipe(ends));
	OK(fcntl(ends[0], F_SETOWN, getpid()));
	OK(fcntl(ends[0], F_SETSIG, SIGRTMIN));
	OK(fcntl(ends[0], F_SETFL, O_ASYNC));
	put(ends[1], "x");
	EQ(caught[SIGRTMIN], 1);
	EQ(last_info.si_fd, ends[0]);
}
