// Threads, their locks, and the futexes beneath them.
#include "calls.h"
#include <linux/futex.h>
#include <linux/membarrier.h>
#include <semaphore.h>
#include <sys/rseq.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t condition = PTHREAD_COND_INITIALIZER;
static pthread_rwlock_t rwlock = PTHREAD_RWLOCK_INITIALIZER;
static pthread_barrier_t barrier;
static pthread_spinlock_t spinlock;
static sem_t semaphore;
static volatile long total, flag;
static volatile pid_t sleeper;
static uint32_t word, second_word;
static __thread long own = 5;
static struct timespec brief = {0, MS};

static long futex(uint32_t *at, int op, int value, const void *timeout, uint32_t *second, int third) {
	return syscall(SYS_futex, at, op, value, timeout, second, third);
}

static void *(*sleeper_body)(void *);

static void *announce(void *arg) {
	sleeper = gettid();
	return sleeper_body(arg);
}

// asleep_in starts a thread, and returns once that waits in a system call.
static pthread_t asleep_in(void *(*body)(void *)) {
	sleeper = 0;
	sleeper_body = body;
	pthread_t thread = spawn(announce, 0);
	while (!sleeper)
		usleep(200);
	await_state(sleeper, 'S');
	return thread;
}

static void together(int count, void *(*body)(void *)) {
	pthread_t all[count];
	for (long i = 0; i < count; i++)
		all[i] = spawn(body, (void *)i);
	for (int i = 0; i < count; i++)
		join(all[i]);
}

static void make_mutex(pthread_mutex_t *m, int protocol, int robustness, int sharing) {
	pthread_mutexattr_t attributes;
	pthread_mutexattr_init(&attributes);
	pthread_mutexattr_setprotocol(&attributes, protocol);
	pthread_mutexattr_setrobust(&attributes, robustness);
	pthread_mutexattr_setpshared(&attributes, sharing);
	errno = pthread_mutex_init(m, &attributes);
	if (errno)
		skip_for_errno("pthread_mutex_init");
}

static void *echo(void *arg) { return arg; }
static void *wait_on_word(void *arg) { return (void *)futex(&word, FUTEX_WAIT_PRIVATE, 0, 0, 0, 0); }
static void *read_pipe(void *arg) { return (void *)read(ends[0], buf, sizeof buf); }
static void *take_mutex(void *arg) { return (void *)(long)pthread_mutex_lock(&mutex); }

static void *add_under_mutex(void *arg) {
	for (int i = 0; i < 100; i++) {
		EQ(pthread_mutex_lock(&mutex), 0);
		buf[total++] = (long)arg;
		EQ(pthread_mutex_unlock(&mutex), 0);
	}
	return 0;
}

static void *spin_until_flag(void *arg) {
	while (!flag)
		total++;
	return 0;
}

static void await_spinning(void) {
	while (!total)
		usleep(200);
}

CASE(create_and_join) { EQ(join(spawn(echo, buf)), buf); }
CASE(one_after_another) { // each reuses the last one's stack
	for (long i = 0; i < 20; i++)
		EQ(join(spawn(echo, (void *)i)), i);
}

static void *meet(void *arg) {
	if (pthread_barrier_wait(&barrier) == PTHREAD_BARRIER_SERIAL_THREAD)
		total += 1 + (long)arg;
	return 0;
}
CASE(many_at_a_barrier) {
	pthread_barrier_init(&barrier, 0, 64);
	together(64, meet);
	CHECK(total >= 1 && total <= 64);
}

static void *start_another(void *arg) { return join(spawn(echo, arg)); }
CASE(started_by_a_thread) { EQ(join(spawn(start_another, buf)), buf); }

static void *post(void *arg) { return (void *)OK(sem_post(&semaphore)); }
CASE(detached) {
	OK(sem_init(&semaphore, 0, 0));
	EQ(pthread_detach(spawn(post, 0)), 0);
	OK(sem_wait(&semaphore));
}

static void *bump_own(void *arg) { return (void *)++own; }
CASE(local_storage) {
	own = 100;
	EQ(join(spawn(bump_own, 0)), 6);
	EQ(own, 100);
}

static void *allocate(void *arg) {
	for (int i = 0; i < 50; i++)
		CHECK(keep((long)malloc(100 * i + 1)));
	return 0;
}
CASE(allocation) { together(4, allocate); }
CASE(mutex) {
	together(4, add_under_mutex);
	EQ(total, 400);
}
CASE(mutex_is_contended) {
	EQ(pthread_mutex_lock(&mutex), 0);
	pthread_t thread = asleep_in(add_under_mutex);
	EQ(pthread_mutex_unlock(&mutex), 0);
	join(thread);
	EQ(total, 100);
}
CASE(mutex_inherits_priority) { // the kernel writes the new owner into the word
	make_mutex(&mutex, PTHREAD_PRIO_INHERIT, PTHREAD_MUTEX_STALLED, PTHREAD_PROCESS_PRIVATE);
	EQ(pthread_mutex_lock(&mutex), 0);
	pthread_t thread = asleep_in(add_under_mutex);
	CHECK(keep(mutex.__data.__lock) & FUTEX_WAITERS);
	EQ(pthread_mutex_unlock(&mutex), 0);
	join(thread);
	EQ(total, 100);
}
CASE(robust_mutex_outlives_a_thread) { // the kernel marks the word as the thread exits
	make_mutex(&mutex, PTHREAD_PRIO_NONE, PTHREAD_MUTEX_ROBUST, PTHREAD_PROCESS_PRIVATE);
	EQ(join(spawn(take_mutex, 0)), 0);
	EQ(pthread_mutex_lock(&mutex), EOWNERDEAD);
}

static void *hold_until_fed(void *arg) {
	take_mutex(0);
	return read_pipe(0);
}
CASE(robust_mutex_wakes_a_waiter) {
	make_mutex(&mutex, PTHREAD_PRIO_INHERIT, PTHREAD_MUTEX_ROBUST, PTHREAD_PROCESS_PRIVATE);
	OK(pipe(ends));
	pthread_t owner = asleep_in(hold_until_fed);
	pthread_t waiter = asleep_in(take_mutex);
	put(ends[1], "x");
	EQ(join(waiter), EOWNERDEAD);
	EQ(join(owner), 1);
}
CASE(robust_mutex_outlives_a_process) {
	pthread_mutex_t *m = (pthread_mutex_t *)shared_pages(1);
	make_mutex(m, PTHREAD_PRIO_NONE, PTHREAD_MUTEX_ROBUST, PTHREAD_PROCESS_SHARED);
	DIES(CHILD(pthread_mutex_lock(m); raise(SIGKILL)), SIGKILL);
	EQ(pthread_mutex_lock(m), EOWNERDEAD);
}
CASE(robust_list) {
	static void *head;
	static size_t size;
	NEED(syscall(SYS_get_robust_list, 0, &head, &size));
	EQ(size, sizeof(struct robust_list_head));
}

static void *take_turns(void *arg) {
	pthread_mutex_lock(&mutex);
	for (int i = 0; i < 10; i++) {
		while (total % 3 != (long)arg)
			pthread_cond_wait(&condition, &mutex);
		buf[total++] = 'a' + (long)arg;
		pthread_cond_broadcast(&condition);
	}
	pthread_mutex_unlock(&mutex);
	return 0;
}
CASE(condition) {
	together(3, take_turns);
	SAME(buf + 24, "abcabc");
}
CASE(condition_times_out) {
	static struct timespec now;
	OK(clock_gettime(CLOCK_REALTIME, &now));
	take_mutex(0);
	EQ(pthread_cond_timedwait(&condition, &mutex, &now), ETIMEDOUT);
}

static void *read_total(void *arg) {
	EQ(pthread_rwlock_rdlock(&rwlock), 0);
	return (void *)total;
}
CASE(rwlock) {
	EQ(pthread_rwlock_wrlock(&rwlock), 0);
	pthread_t reader = asleep_in(read_total);
	total = 3;
	EQ(pthread_rwlock_unlock(&rwlock), 0);
	EQ(join(reader), 3);
}

static void *add_under_spinlock(void *arg) {
	for (int i = 0; i < 1000; i++) {
		pthread_spin_lock(&spinlock);
		buf[total++] = (long)arg;
		pthread_spin_unlock(&spinlock);
	}
	return 0;
}
CASE(spinlock) {
	pthread_spin_init(&spinlock, 0);
	together(3, add_under_spinlock);
	EQ(total, 3000);
}

static void *race(void *arg) {
	for (int i = 0; i < 200000; i++)
		total++;
	return 0;
}
CASE(data_race) {
	together(2, race);
	CHECK(total >= 2 && total <= 400000);
}
CASE(both_spin) {
	pthread_t thread = spawn(spin_until_flag, 0);
	while (!total)
		;
	flag = 1;
	EQ(join(thread), 0);
}
CASE(yielding) {
	pthread_t thread = spawn(spin_until_flag, 0);
	while (!total)
		OK(sched_yield());
	flag = 1;
	EQ(join(thread), 0);
}
CASE(read_while_another_runs) {
	OK(pipe(ends));
	pthread_t reader = asleep_in(read_pipe);
	buf[100] = 'k'; // inside the buffer of the call that is waiting
	put(ends[1], "abc");
	EQ(join(reader), 3);
	SAME(buf, "abc");
	EQ(buf[100], 'k');
}
CASE(read_is_watched_for) {
	OK(pipe(ends));
	pthread_t reader = asleep_in(read_pipe);
	put(ends[1], "abc");
	while (!peek(buf))
		total++;
	EQ(join(reader), 3);
}

static char *doomed;
static void *read_into_doomed(void *arg) { return (void *)FAILS(read(ends[0], doomed, 9), EFAULT); }
CASE(buffer_is_protected_while_waiting) {
	doomed = private_pages(1);
	OK(pipe(ends));
	pthread_t reader = asleep_in(read_into_doomed);
	OK(mprotect(doomed, PAGE, PROT_READ));
	put(ends[1], "abc");
	join(reader);
	EQ(doomed[0], 0);
}
CASE(futex_value_differs) { FAILS(futex(&word, FUTEX_WAIT, 1, 0, 0, 0), EAGAIN); }
CASE(futex_times_out) { FAILS(futex(&word, FUTEX_WAIT, 0, &brief, 0, 0), ETIMEDOUT); }
CASE(futex_is_interrupted) { INTERRUPTED(wait_on_word(0)); }
CASE(futex_wake) {
	pthread_t thread = asleep_in(wait_on_word);
	EQ(futex(&word, FUTEX_WAKE_PRIVATE, 9, 0, 0, 0), 1);
	EQ(join(thread), 0);
}

static void *wait_on_bit(void *arg) { return (void *)futex(&word, FUTEX_WAIT_BITSET, 0, 0, 0, 2); }
CASE(futex_bitset) {
	pthread_t thread = asleep_in(wait_on_bit);
	EQ(futex(&word, FUTEX_WAKE_BITSET, 9, 0, 0, 1), 0);
	EQ(futex(&word, FUTEX_WAKE_BITSET, 9, 0, 0, 2), 1);
	EQ(join(thread), 0);
}
CASE(futex_requeue) {
	pthread_t thread = asleep_in(wait_on_word);
	EQ(futex(&word, FUTEX_CMP_REQUEUE_PRIVATE, 0, (void *)1, &second_word, 0), 1);
	EQ(futex(&second_word, FUTEX_WAKE_PRIVATE, 1, 0, 0, 0), 1);
	EQ(join(thread), 0);
}
CASE(futex_wake_op) {
	static const int after[] = {[FUTEX_OP_SET] = 6, [FUTEX_OP_ADD] = 9, [FUTEX_OP_OR] = 7, [FUTEX_OP_ANDN] = 1, [FUTEX_OP_XOR] = 5};
	for (int op = 0; op < 5; op++) {
		second_word = 3;
		EQ(futex(&word, FUTEX_WAKE_OP, 1, (void *)1, &second_word, FUTEX_OP(op, 6, FUTEX_OP_CMP_EQ, 0)), 0);
		EQ(second_word, after[op]);
	}
}
CASE(futex_wake_op_wakes) {
	pthread_t thread = asleep_in(wait_on_word);
	EQ(futex(&second_word, FUTEX_WAKE_OP_PRIVATE, 1, (void *)1, &word, FUTEX_OP(FUTEX_OP_SET, 4, FUTEX_OP_CMP_EQ, 0)), 1);
	EQ(join(thread), 0);
	EQ(word, 4);
}
CASE(futex_lock_pi) {
	NEED(futex(&word, FUTEX_LOCK_PI, 0, 0, 0, 0));
	EQ(word, gettid());
	FAILS(futex(&word, FUTEX_TRYLOCK_PI, 0, 0, 0, 0), EDEADLK);
	OK(futex(&word, FUTEX_UNLOCK_PI, 0, 0, 0, 0));
	EQ(word, 0);
}

static void *time_out_on_pi(void *arg) { return (void *)FAILS(futex(&word, FUTEX_LOCK_PI, 0, &brief, 0, 0), ETIMEDOUT); }
CASE(futex_lock_pi_writes_though_it_fails) {
	NEED(futex(&word, FUTEX_TRYLOCK_PI, 0, 0, 0, 0));
	join(spawn(time_out_on_pi, 0));
	EQ(word, gettid() | FUTEX_WAITERS);
}

static void *wait_to_be_requeued(void *arg) {
	OK(futex(&word, FUTEX_WAIT_REQUEUE_PI, 0, 0, &second_word, 0));
	return (void *)EQ(second_word & FUTEX_TID_MASK, gettid());
}
CASE(futex_requeue_pi) {
	NEED(futex(&word, FUTEX_CMP_REQUEUE_PI, 1, 0, &second_word, 0));
	pthread_t thread = asleep_in(wait_to_be_requeued);
	EQ(futex(&word, FUTEX_CMP_REQUEUE_PI, 1, 0, &second_word, 0), 1);
	join(thread);
}
CASE(futex_between_processes) {
	uint32_t *common = (uint32_t *)shared_pages(1);
	pid_t child = ONCE_ASLEEP(*common = 1; EQ(futex(common, FUTEX_WAKE, 1, 0, 0, 0), 1));
	EQ(futex(common, FUTEX_WAIT, 0, 0, 0, 0), 0);
	EQ(*common, 1);
	EXITS(child, 0);
}

static void *wait_on_both(void *arg) {
	struct futex_waitv both[] = {{0, (uintptr_t)&word, FUTEX_32}, {0, (uintptr_t)&second_word, FUTEX_32}};
	return (void *)syscall(SYS_futex_waitv, both, 2, 0, 0, 0);
}
CASE(futex_waitv) {
	if (syscall(SYS_futex_waitv, 0, 0, 0, 0, 0) && errno != EINVAL)
		skip_for_errno("futex_waitv");
	pthread_t thread = asleep_in(wait_on_both);
	EQ(futex(&second_word, FUTEX_WAKE, 1, 0, 0, 0), 1);
	EQ(join(thread), 1);
}

static void *exit_clearing_word(void *arg) {
	OK(syscall(SYS_set_tid_address, &word));
	return (void *)syscall(SYS_exit, 0);
}
CASE(set_tid_address) {
	word = 7;
	spawn(exit_clearing_word, 0);
	while (__atomic_load_n(&word, __ATOMIC_ACQUIRE))
		futex(&word, FUTEX_WAIT, 7, 0, 0, 0);
	EQ(word, 0);
}

static void set_flag(void *arg) { flag = 1; }
static void *read_with_cleanup(void *arg) {
	pthread_cleanup_push(set_flag, 0);
	read_pipe(0);
	pthread_cleanup_pop(0);
	return 0;
}
CASE(cancelled_in_a_call) {
	OK(pipe(ends));
	pthread_t thread = asleep_in(read_with_cleanup);
	EQ(pthread_cancel(thread), 0);
	EQ(join(thread), PTHREAD_CANCELED);
	EQ(flag, 1);
}

static void *spin_cancellably(void *arg) {
	pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, 0);
	return spin_until_flag(0);
}
CASE(cancelled_while_spinning) {
	pthread_t thread = spawn(spin_cancellably, 0);
	await_spinning();
	EQ(pthread_cancel(thread), 0);
	EQ(join(thread), PTHREAD_CANCELED);
}

static void *outlive(void *main_thread) {
	EQ(join((pthread_t)main_thread), buf);
	SAME(strcpy(private_pages(1), "alive"), "alive");
	TAKE(file_with("abc"), "abc");
	pass();
}
CASE(main_thread_exits_first) {
	spawn(outlive, (void *)pthread_self());
	pthread_exit(buf);
}
CASE(still_asleep_at_the_end) {
	asleep_in(wait_on_word);
	EQ(word, 0);
}
CASE(still_spinning_at_the_end) {
	spawn(spin_until_flag, 0);
	await_spinning();
	EQ(flag, 0);
}

static void *exit_all(void *arg) { _exit(6); }
static void *crash(void *arg) { return (void *)(long)peek(0); }
CASE(thread_ends_its_process) { EXITS(CHILD(spawn(exit_all, 0); pause()), 6); }
CASE(thread_crashes_its_process) { DIES(CHILD(spawn(crash, 0); spin_until_flag(0)), SIGSEGV); }

static void *fork_and_wait(void *arg) { return (void *)EXITS(CHILD(_exit(3)), 3); }
CASE(thread_forks) { join(spawn(fork_and_wait, 0)); }

static void note_thread(int sig, siginfo_t *info, void *context) { flag = gettid(); }
CASE(signal_to_a_sleeping_thread) {
	handle(SIGUSR1, note_thread, 0);
	pthread_t thread = asleep_in(wait_on_word);
	EQ(pthread_kill(thread, SIGUSR1), 0);
	EQ(join(thread), -1);
	EQ(flag, sleeper);
}
CASE(signal_to_a_spinning_thread) {
	handle(SIGUSR1, note_thread, 0);
	pthread_t thread = spawn(spin_until_flag, 0);
	await_spinning();
	EQ(pthread_kill(thread, SIGUSR1), 0);
	join(thread);
	CHECK(flag != gettid());
}
CASE(signal_finds_the_thread_that_allows_it) {
	handle(SIGUSR1, note_thread, 0);
	pthread_t thread = asleep_in(wait_on_word);
	block(SIGUSR1);
	OK(kill(getpid(), SIGUSR1));
	join(thread);
	EQ(flag, sleeper);
}

static void *wait_for_signal(void *arg) { return (void *)(long)sigwaitinfo(only(SIGUSR1), &last_info); }
CASE(thread_waits_for_signals) {
	block(SIGUSR1);
	pthread_t thread = asleep_in(wait_for_signal);
	OK(sigqueue(getpid(), SIGUSR1, (union sigval){8}));
	EQ(join(thread), SIGUSR1);
	EQ(last_info.si_value.sival_int, 8);
}

static void *fault_and_recover(void *arg) {
	use_alternate_stack(0);
	RAISES(SIGSEGV, peek((char *)24));
	return last_info.si_addr;
}
CASE(thread_handles_a_fault) { EQ(join(spawn(fault_and_recover, 0)), 24); }
CASE(setuid_reaches_every_thread) { // glibc signals each thread to make the call
	OK(pipe(ends));
	pthread_t thread = asleep_in(read_pipe);
	OK(setuid(getuid()));
	put(ends[1], "x");
	EQ(join(thread), 1);
}
CASE(thread_is_named) {
	pthread_t thread = asleep_in(wait_on_word);
	EQ(pthread_setname_np(thread, "helper"), 0);
	EQ(pthread_getname_np(thread, buf, 16), 0);
	SAME(buf, "helper");
}
CASE(membarrier) {
	spawn(spin_until_flag, 0);
	NEED(syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0, 0));
	EQ(syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0, 0), 0);
	flag = 1;
}
CASE(rseq_area) { // the kernel writes it whenever it likes
	if (!__rseq_size)
		skip("glibc has registered no rseq area");
	volatile struct rseq *area = (struct rseq *)((char *)__builtin_thread_pointer() + __rseq_offset);
	for (int i = 0; i < 5; i++) {
		CHECK(keep(area->cpu_id_start) < CPU_SETSIZE);
		OK(usleep(100));
	}
}
