// Clocks, sleeps and timers.
#include "calls.h"
#include <sys/timerfd.h>
#include <sys/times.h>
#include <sys/timex.h>

static struct timespec now, later, left;
static struct timeval day;
static struct itimerval interval;
static struct itimerspec setting, soon = {.it_value = {0, 2 * MS}}, distant = {.it_value = {100}};
static timer_t timer;
static uint64_t expiries;
static volatile long spins;

static long nanoseconds(struct timespec t) { return t.tv_sec * 1000 * MS + t.tv_nsec; }

static void start_timer(clockid_t clock, struct sigevent *event, struct itimerspec *when) {
	OK(timer_create(clock, event, &timer));
	OK(timer_settime(timer, 0, when, 0));
}

static void spin_until(int sig) {
	while (!caught[sig])
		spins++;
	EQ(last_info.si_signo, sig);
}

static void notify(union sigval value) { put(ends[1], value.sival_ptr); }

CASE(every_clock) {
	static struct timespec times[8], steps[8];
	for (clockid_t clock = CLOCK_REALTIME; clock <= CLOCK_BOOTTIME; clock++) {
		OK(clock_gettime(clock, &times[clock]));
		OK(clock_getres(clock, &steps[clock]));
		CHECK(nanoseconds(times[clock]) > 0 && nanoseconds(steps[clock]) > 0);
	}
}
CASE(clock_by_system_call) {
	OK(syscall(SYS_clock_gettime, CLOCK_MONOTONIC, &now));
	OK(clock_gettime(CLOCK_MONOTONIC, &later));
	CHECK(nanoseconds(now) <= nanoseconds(later));
}
CASE(clock_is_unknown) { FAILS(clock_gettime(99, &now), EINVAL); }
CASE(clock_is_watched_in_a_loop) {
	OK(clock_gettime(CLOCK_MONOTONIC, &now));
	for (; nanoseconds(later) < nanoseconds(now) + MS; spins++)
		OK(clock_gettime(CLOCK_MONOTONIC, &later));
	CHECK(spins > 0);
}
CASE(gettimeofday) {
	static struct timezone zone = {-9999};
	OK(gettimeofday(&day, &zone));
	CHECK(day.tv_sec > 0 && zone.tz_minuteswest != -9999);
}
CASE(gettimeofday_by_system_call) {
	OK(syscall(SYS_gettimeofday, &day, 0));
	CHECK(day.tv_sec > 0);
}
CASE(time) {
	static time_t stored[2];
	EQ(time(&stored[0]), stored[0]);
	EQ(syscall(SYS_time, &stored[1]), stored[1]);
}
CASE(times) {
	static struct tms used = {-1, -1, -1, -1};
	OK(times(&used));
	CHECK(used.tms_utime >= 0 && used.tms_cstime == 0);
}
CASE(adjtimex_only_reads) {
	static struct timex state, again;
	NEED(syscall(SYS_adjtimex, &state));
	NEED(clock_adjtime(CLOCK_REALTIME, &again));
	CHECK(state.tick > 0 && again.tick > 0);
}
CASE(nanosleep) {
	OK(clock_gettime(CLOCK_MONOTONIC, &now));
	OK(syscall(SYS_nanosleep, &soon.it_value, &left));
	OK(clock_gettime(CLOCK_MONOTONIC, &later));
	CHECK(nanoseconds(later) - nanoseconds(now) >= 2 * MS);
}
CASE(nanosleep_is_refused) { FAILS(nanosleep(&(struct timespec){0, -1}, 0), EINVAL); }
CASE(nanosleep_writes_what_is_left) {
	INTERRUPTED(syscall(SYS_nanosleep, &distant.it_value, &left));
	CHECK(left.tv_sec > 0);
}
CASE(nanosleep_writes_over_its_request) {
	left.tv_sec = 100;
	INTERRUPTED(nanosleep(&left, &left));
	CHECK(left.tv_sec < 100);
}
CASE(nanosleep_outlasts_an_ignored_signal) { // under a tracer it goes on by restart_syscall
	signal(SIGALRM, SIG_IGN);
	OK(setitimer(ITIMER_REAL, &(struct itimerval){.it_value = {0, 3000}}, 0));
	EQ(nanosleep(&(struct timespec){0, 10 * MS}, &left), 0);
}
CASE(nanosleep_is_restarted_then_interrupted) {
	count_signal(SIGUSR1);
	pid_t child = ONCE_ASLEEP(OK(kill(getppid(), SIGWINCH)); usleep(2000); await_state(getppid(), 'S'); OK(kill(getppid(), SIGUSR1)));
	FAILS(nanosleep(&distant.it_value, &left), EINTR);
	CHECK(left.tv_sec > 0);
	EXITS(child, 0);
}
CASE(sleep_until_a_deadline) {
	OK(clock_gettime(CLOCK_MONOTONIC, &now));
	EQ(clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &now, 0), 0);
	now.tv_sec += 100;
	INTERRUPTED(syscall(SYS_clock_nanosleep, CLOCK_MONOTONIC, TIMER_ABSTIME, &now, &left));
	EQ(nanoseconds(left), 0);
}
CASE(alarm) {
	EQ(alarm(100), 0);
	CHECK(keep(alarm(0)) > 0);
}
CASE(getitimer) {
	static struct itimerval old;
	OK(setitimer(ITIMER_REAL, &(struct itimerval){{7}, {100}}, 0));
	OK(getitimer(ITIMER_REAL, &interval));
	OK(setitimer(ITIMER_REAL, &(struct itimerval){0}, &old));
	EQ(interval.it_interval.tv_sec + old.it_interval.tv_sec, 14);
}
CASE(virtual_timer) {
	count_signal(SIGVTALRM);
	OK(setitimer(ITIMER_VIRTUAL, &(struct itimerval){.it_value = {0, 1000}}, 0));
	spin_until(SIGVTALRM);
}
CASE(profiling_timer) {
	count_signal(SIGPROF);
	OK(setitimer(ITIMER_PROF, &(struct itimerval){.it_value = {0, 1000}}, 0));
	spin_until(SIGPROF);
}
CASE(timer_carries_a_value) {
	count_signal(SIGRTMIN);
	start_timer(CLOCK_MONOTONIC, &(struct sigevent){{42}, SIGRTMIN, SIGEV_SIGNAL}, &soon);
	spin_until(SIGRTMIN);
	EQ(last_info.si_code, SI_TIMER);
	EQ(last_info.si_value.sival_int, 42);
}
CASE(timer_of_processor_time) {
	count_signal(SIGALRM);
	start_timer(CLOCK_THREAD_CPUTIME_ID, 0, &soon);
	spin_until(SIGALRM);
}
CASE(timer_gettime) {
	static struct itimerspec old;
	start_timer(CLOCK_REALTIME, &(struct sigevent){.sigev_notify = SIGEV_NONE}, &distant);
	OK(timer_gettime(timer, &setting));
	OK(timer_settime(timer, 0, &soon, &old));
	CHECK(setting.it_value.tv_sec > 0 && old.it_value.tv_sec > 0);
	OK(timer_delete(timer));
}
CASE(timer_overruns) {
	block(SIGALRM);
	start_timer(CLOCK_MONOTONIC, 0, &(struct itimerspec){{0, MS}, {0, MS}});
	OK(usleep(5000));
	EQ(sigwaitinfo(only(SIGALRM), &last_info), SIGALRM);
	CHECK(OK(timer_getoverrun(timer)) > 0);
	OK(timer_delete(timer));
}
CASE(timer_starts_a_thread) {
	struct sigevent event = {.sigev_value.sival_ptr = "rang", .sigev_notify = SIGEV_THREAD};
	event.sigev_notify_function = notify;
	OK(pipe(ends));
	start_timer(CLOCK_MONOTONIC, &event, &soon);
	TAKE(ends[0], "rang");
}
CASE(timerfd_expires) {
	int fd = OK(timerfd_create(CLOCK_MONOTONIC, 0));
	OK(timerfd_settime(fd, 0, &soon, 0));
	EQ(read(fd, &expiries, sizeof expiries), sizeof expiries);
	EQ(expiries, 1);
}
CASE(timerfd_gettime) {
	static struct itimerspec old;
	int fd = OK(timerfd_create(CLOCK_REALTIME, TFD_NONBLOCK));
	OK(timerfd_settime(fd, 0, &distant, 0));
	FAILS(read(fd, &expiries, sizeof expiries), EAGAIN);
	OK(timerfd_gettime(fd, &setting));
	OK(timerfd_settime(fd, 0, &soon, &old));
	CHECK(setting.it_value.tv_sec > 0 && old.it_value.tv_sec > 0);
}
CASE(exit_under_a_fast_timer) {
	struct itimerval every = {{0, 300}, {0, 300}};
	handle(SIGALRM, note_signal, SA_RESTART);
	OK(setitimer(ITIMER_REAL, &every, 0));
	while (caught[SIGALRM] < 3)
		;
}
