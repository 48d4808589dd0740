// The rules of signals: masks, queues, stacks, contexts, restarts and faults.
#include "calls.h"
#include <cpuid.h>
#include <ucontext.h>
#include <xmmintrin.h>

#define REGISTERS(context) (((ucontext_t *)(context))->uc_mcontext.gregs)
#define SS_AUTODISARM (int)(1U << 31)

static sigset_t set;
static siginfo_t info;
static struct sigaction old;
static stack_t stack;
static char trail[16];
static volatile long spins;

static void mark(char c) { trail[strlen(trail)] = c; }

static void raise_again_once(int sig, siginfo_t *info, void *context) {
	mark('(');
	if (caught[sig]++ == 0)
		raise(sig);
	mark(')');
}

static void raise_the_other(int sig, siginfo_t *info, void *context) {
	raise(SIGUSR2);
	mark('0' + caught[SIGUSR2]);
}

static void mark_value(int sig, siginfo_t *info, void *context) { mark(info->si_value.sival_int); }
static void look_at_stack(int sig, siginfo_t *info, void *context) { OK(sigaltstack(0, &stack)); }
static void feed_pipe(int sig, siginfo_t *info, void *context) { put(ends[1], "fed"); }
static void block_on_return(int sig, siginfo_t *info, void *context) { sigaddset(&((ucontext_t *)context)->uc_sigmask, SIGUSR2); }
static void change_result(int sig, siginfo_t *info, void *context) { REGISTERS(context)[REG_RAX] = 77; }
static void step_over_ud2(int sig, siginfo_t *info, void *context) { REGISTERS(context)[REG_RIP] += 2; }
static void spoil_vectors(int sig, siginfo_t *info, void *context) { __asm__ volatile("pxor %%xmm7, %%xmm7" ::: "xmm7"); }
static void change_vector(int sig, siginfo_t *info, void *context) { ((ucontext_t *)context)->uc_mcontext.fpregs->_xmm[7].element[0] = 9; }

static void keep_context(int sig, siginfo_t *info, void *context) {
	memcpy(buf, REGISTERS(context), sizeof(gregset_t));
	memcpy(buf + PAGE, ((ucontext_t *)context)->uc_mcontext.fpregs, 416);
	caught[sig]++;
}

static void step_three_times(int sig, siginfo_t *info, void *context) {
	keep(REGISTERS(context)[REG_RIP]);
	if (++caught[sig] == 3)
		REGISTERS(context)[REG_EFL] &= ~0x100;
}

static long xmm7_across_a_trap(long value) {
	__asm__ volatile("movq %0, %%xmm7; int3; movq %%xmm7, %0" : "+r"(value) : : "xmm7", "memory");
	return value;
}

static int is_blocked(int sig) {
	OK(sigprocmask(SIG_BLOCK, 0, &set));
	return sigismember(&set, sig);
}

static int is_pending(int sig) {
	OK(sigpending(&set));
	return sigismember(&set, sig);
}

static void ring_once(void) { OK(setitimer(ITIMER_REAL, &(struct itimerval){.it_value = {0, 2000}}, 0)); }

CASE(kill) {
	count_signal(SIGUSR1);
	OK(kill(getpid(), SIGUSR1));
	EQ(last_info.si_code, SI_USER);
	EQ(last_info.si_pid, getpid());
}
CASE(kill_only_asks) { EQ(kill(getpid(), 0), 0); }
CASE(kill_a_group) {
	count_signal(SIGUSR1);
	EXITS(CHILD(OK(setpgid(0, 0)); OK(kill(0, SIGUSR1)); EQ(caught[SIGUSR1], 1)), 0);
}
CASE(tkill_and_tgkill) {
	count_signal(SIGUSR1);
	OK(syscall(SYS_tkill, gettid(), SIGUSR1));
	OK(tgkill(getpid(), gettid(), SIGUSR1));
	EQ(caught[SIGUSR1], 2);
	EQ(last_info.si_code, SI_TKILL);
}
CASE(every_signal) {
	for (int sig = 1; sig <= SIGRTMAX; sig++) {
		if (sig == SIGKILL || sig == SIGSTOP || (sig > SIGSYS && sig < SIGRTMIN))
			continue;
		count_signal(sig);
		OK(raise(sig));
		EQ(caught[sig], 1);
	}
}
CASE(many_times) {
	count_signal(SIGUSR1);
	for (int i = 0; i < 200; i++)
		OK(raise(SIGUSR1));
	EQ(caught[SIGUSR1], 200);
}
CASE(sigqueue) {
	count_signal(SIGRTMIN);
	OK(sigqueue(getpid(), SIGRTMIN, (union sigval){42}));
	EQ(last_info.si_value.sival_int, 42);
}
CASE(forged_fault) {
	siginfo_t forged = {.si_signo = SIGSEGV, .si_code = SEGV_MAPERR};
	forged.si_addr = buf;
	count_signal(SIGSEGV);
	OK(syscall(SYS_rt_tgsigqueueinfo, getpid(), gettid(), SIGSEGV, &forged));
	EQ(last_info.si_addr, buf);
}
CASE(ordinary_signals_merge) {
	count_signal(SIGUSR1);
	block(SIGUSR1);
	OK(raise(SIGUSR1));
	OK(raise(SIGUSR1));
	CHECK(is_pending(SIGUSR1));
	unblock(SIGUSR1);
	EQ(caught[SIGUSR1], 1);
}
CASE(realtime_signals_queue) {
	handle(SIGRTMIN, mark_value, 0);
	block(SIGRTMIN);
	for (int c = 'a'; c <= 'c'; c++)
		OK(sigqueue(getpid(), SIGRTMIN, (union sigval){c}));
	unblock(SIGRTMIN);
	SAME(trail, "abc");
}
CASE(two_at_once_nest) { // the second frame is built before the first handler has run an instruction
	for (int i = 0; i < 2; i++) {
		handle(SIGRTMIN + i, mark_value, 0);
		block(SIGRTMIN + i);
		OK(sigqueue(getpid(), SIGRTMIN + i, (union sigval){'a' + i}));
	}
	OK(sigprocmask(SIG_SETMASK, only(0), 0));
	SAME(trail, "ba");
}
CASE(ignored) {
	signal(SIGUSR1, SIG_IGN);
	EQ(raise(SIGUSR1), 0);
	EQ(raise(SIGURG), 0);
}
CASE(ignoring_discards_what_is_pending) {
	block(SIGUSR1);
	OK(raise(SIGUSR1));
	signal(SIGUSR1, SIG_IGN);
	CHECK(!is_pending(SIGUSR1));
}
CASE(sigaction_gives_the_old) {
	handle(SIGUSR1, note_signal, SA_RESTART);
	OK(sigaction(SIGUSR1, 0, &old));
	EQ(old.sa_sigaction, note_signal);
	CHECK(old.sa_flags & SA_RESTART);
}
CASE(sigaction_refuses_kill) { FAILS(sigaction(SIGKILL, &old, 0), EINVAL); }
CASE(sigaction_takes_effect_though_it_faults) {
	unsigned long ignore[4] = {(unsigned long)SIG_IGN};
	FAILS(syscall(SYS_rt_sigaction, SIGUSR1, ignore, 8, 8), EFAULT);
	EQ(raise(SIGUSR1), 0);
}
CASE(sigprocmask_in_place) {
	static uint64_t mask = 1 << (SIGUSR1 - 1);
	OK(syscall(SYS_rt_sigprocmask, SIG_SETMASK, &mask, &mask, 8));
	EQ(mask, 0);
	CHECK(is_blocked(SIGUSR1));
}
CASE(all_blocked) {
	sigfillset(&set);
	OK(sigprocmask(SIG_SETMASK, &set, 0));
	CHECK(is_blocked(SIGTRAP) && is_blocked(SIGSEGV) && !is_blocked(SIGKILL));
}
CASE(trap_stays_ignored) {
	signal(SIGTRAP, SIG_IGN);
	OK(raise(SIGTRAP));
	OK(sigaction(SIGTRAP, 0, &old));
	EQ(old.sa_handler, SIG_IGN);
}
CASE(handler_defers_its_signal) {
	handle(SIGUSR1, raise_again_once, 0);
	OK(raise(SIGUSR1));
	SAME(trail, "()()");
}
CASE(handler_nodefer) {
	handle(SIGUSR1, raise_again_once, SA_NODEFER);
	OK(raise(SIGUSR1));
	SAME(trail, "(())");
}
CASE(handler_resethand) {
	handle(SIGUSR1, note_signal, SA_RESETHAND);
	OK(raise(SIGUSR1));
	OK(sigaction(SIGUSR1, 0, &old));
	EQ(old.sa_handler, SIG_DFL);
}
CASE(handler_mask) {
	struct sigaction action = {.sa_sigaction = raise_the_other, .sa_mask = *only(SIGUSR2), .sa_flags = SA_SIGINFO};
	count_signal(SIGUSR2);
	OK(sigaction(SIGUSR1, &action, 0));
	OK(raise(SIGUSR1));
	SAME(trail, "0");
	EQ(caught[SIGUSR2], 1);
}
CASE(handler_jumps_out) {
	RAISES(SIGUSR1, raise(SIGUSR1));
	CHECK(!is_blocked(SIGUSR1));
}
CASE(handler_jumps_out_of_a_call) {
	OK(pipe(ends));
	RAISES(SIGALRM, ring_once(); read(ends[0], buf, 1));
}
CASE(context_changes_the_mask) {
	handle(SIGUSR1, block_on_return, 0);
	OK(raise(SIGUSR1));
	CHECK(is_blocked(SIGUSR2));
}
CASE(context_changes_a_result) {
	handle(SIGUSR1, change_result, 0);
	EQ(syscall(SYS_kill, getpid(), SIGUSR1), 77);
}
CASE(context_skips_an_instruction) {
	handle(SIGILL, step_over_ud2, 0);
	__asm__ volatile("ud2");
	CHECK(!is_blocked(SIGILL));
}
CASE(context_restores_vectors) {
	handle(SIGTRAP, spoil_vectors, 0);
	EQ(xmm7_across_a_trap(5), 5);
}
CASE(context_changes_vectors) {
	handle(SIGTRAP, change_vector, 0);
	EQ(xmm7_across_a_trap(5), 9);
}
CASE(context_of_a_fault) {
	static long pair[2];
	handle(SIGTRAP, keep_context, 0);
	xmm7_across_a_trap(5);
	memcpy(pair, buf + REG_ERR * 8, sizeof pair);
	EQ(pair[1], 3); // the number of the trap
}
CASE(swapcontext) {
	static ucontext_t main_context, other;
	OK(getcontext(&other));
	other.uc_stack = (stack_t){private_pages(16), 0, 16 * PAGE};
	other.uc_link = &main_context;
	makecontext(&other, (void (*)(void))raise, 1, SIGUSR1);
	count_signal(SIGUSR1);
	OK(swapcontext(&main_context, &other));
	EQ(caught[SIGUSR1], 1);
}
CASE(alternate_stack) {
	use_alternate_stack(0);
	handle(SIGUSR1, look_at_stack, SA_ONSTACK);
	OK(raise(SIGUSR1));
	EQ(stack.ss_flags, SS_ONSTACK);
}
CASE(alternate_stack_disarms) {
	use_alternate_stack(SS_AUTODISARM);
	handle(SIGUSR1, look_at_stack, SA_ONSTACK);
	OK(raise(SIGUSR1));
	EQ(stack.ss_flags, SS_DISABLE);
}
CASE(alternate_stack_is_unusable) {
	stack = (stack_t){map(16, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1), 0, 16 * PAGE};
	OK(sigaltstack(&stack, 0));
	handle(SIGUSR1, note_signal, SA_ONSTACK);
	count_signal(SIGSEGV);
	OK(raise(SIGUSR1));
	EQ(caught[SIGUSR1], 0);
	EQ(caught[SIGSEGV], 1);
}
CASE(sigsuspend) {
	count_signal(SIGALRM);
	block(SIGALRM);
	ring_once();
	FAILS(sigsuspend(only(0)), EINTR);
	CHECK(caught[SIGALRM] == 1 && is_blocked(SIGALRM));
}
CASE(pause) { INTERRUPTED(pause()); }
CASE(sigwaitinfo) {
	block(SIGALRM);
	ring_once();
	EQ(sigwaitinfo(only(SIGALRM), &info), SIGALRM);
	EQ(info.si_code, SI_KERNEL);
}
CASE(sigtimedwait_times_out) { FAILS(sigtimedwait(only(SIGUSR1), &info, &(struct timespec){0, MS}), EAGAIN); }
CASE(sigtimedwait_is_interrupted) { INTERRUPTED(sigtimedwait(only(SIGUSR1), &info, &(struct timespec){100})); }
CASE(read_is_interrupted) {
	OK(pipe(ends));
	INTERRUPTED(read(ends[0], buf, 1));
}
CASE(read_restarts) {
	OK(pipe(ends));
	handle(SIGUSR1, feed_pipe, SA_RESTART);
	pid_t child = ONCE_ASLEEP(OK(kill(getppid(), SIGUSR1)));
	TAKE(ends[0], "fed");
	EXITS(child, 0);
}
CASE(read_restarts_after_a_timer) {
	OK(pipe(ends));
	handle(SIGALRM, feed_pipe, SA_RESTART);
	ring_once();
	TAKE(ends[0], "fed");
}
CASE(read_outlasts_an_ignored_signal) {
	OK(pipe(ends));
	pid_t child = ONCE_ASLEEP(OK(kill(getppid(), SIGWINCH)); usleep(2000); put(ends[1], "x"));
	TAKE(ends[0], "x");
	EXITS(child, 0);
}
CASE(write_is_cut_short) {
	OK(pipe(ends));
	OK(fcntl(ends[1], F_SETPIPE_SZ, PAGE));
	tick();
	EQ(write(ends[1], buf, 2 * PAGE), PAGE);
	stop_ticking();
}
CASE(broken_pipe) {
	count_signal(SIGPIPE);
	OK(pipe(ends));
	OK(close(ends[0]));
	FAILS(write(ends[1], "x", 1), EPIPE);
	EQ(caught[SIGPIPE], 1);
}
CASE(arrives_in_a_counting_loop) {
	count_signal(SIGALRM);
	ring_once();
	while (!caught[SIGALRM])
		spins++;
	EQ(last_info.si_code, SI_KERNEL);
}
CASE(arrives_in_an_empty_loop) {
	handle(SIGALRM, keep_context, 0);
	ring_once();
	while (!caught[SIGALRM])
		;
	CHECK(((greg_t *)buf)[REG_RIP]);
}
CASE(arrives_in_a_string_instruction) {
	char *p = private_pages(256);
	handle(SIGALRM, keep_context, 0);
	ring_once();
	do {
		char *to = p;
		long count = 256 * PAGE;
		__asm__ volatile("rep stosb" : "+D"(to), "+c"(count) : "a"(++spins) : "memory");
	} while (!caught[SIGALRM]);
	EQ(p[256 * PAGE - 1], (char)spins);
}
CASE(arrives_among_system_calls) {
	tick();
	while (caught[SIGALRM] < 3)
		spins += getppid() > 0;
	stop_ticking();
	EQ(last_info.si_signo, SIGALRM);
}
CASE(arrives_from_another_process) {
	count_signal(SIGUSR1);
	pid_t child = CHILD(OK(kill(getppid(), SIGUSR1)));
	while (!caught[SIGUSR1])
		spins++;
	EQ(last_info.si_pid, child);
	EXITS(child, 0);
}
CASE(null_pointer) {
	RAISES(SIGSEGV, peek((char *)8));
	EQ(last_info.si_addr, 8);
}
CASE(address_out_of_range) {
	RAISES(SIGSEGV, peek((char *)(1UL << 63)));
	EQ(last_info.si_code, SI_KERNEL);
}
CASE(jump_to_nowhere) {
	RAISES(SIGSEGV, ((void (*)(void))16)());
	EQ(last_info.si_addr, 16);
}
CASE(privileged_instruction) { RAISES(SIGSEGV, __asm__ volatile("hlt")); }
CASE(illegal_instruction) { RAISES(SIGILL, __asm__ volatile("ud2")); }
CASE(breakpoint_instruction) { RAISES(SIGTRAP, __asm__ volatile("int3")); }
CASE(long_breakpoint_instruction) { RAISES(SIGTRAP, __asm__ volatile(".byte 0xcd, 3")); }
// need_real_processor skips a case under QEMU's emulation, which names itself in the hypervisor's leaf of cpuid.
static void need_real_processor(const char *lack) {
	unsigned last, name[3];
	__cpuid(0x40000000, last, name[0], name[1], name[2]);
	if (!memcmp(name, "TCGTCGTCGTCG", sizeof name))
		skip(lack);
}
CASE(debug_instruction) {
	need_real_processor("QEMU does not emulate int1");
	RAISES(SIGTRAP, __asm__ volatile(".byte 0xf1"));
}
CASE(trap_flag) {
	handle(SIGTRAP, step_three_times, 0);
	__asm__ volatile("pushf; orl $0x100, (%%rsp); popf; nop; nop; nop; nop" ::: "memory", "cc");
	EQ(caught[SIGTRAP], 3);
}
CASE(division_by_zero) {
	RAISES(SIGFPE, spins = 7 / spins);
	EQ(last_info.si_code, FPE_INTDIV);
}
CASE(floating_point_trap) {
	static volatile double zero;
	need_real_processor("QEMU does not emulate SSE's exceptions");
	RAISES(SIGFPE, _mm_setcsr(_mm_getcsr() & ~_MM_MASK_DIV_ZERO); zero = 1 / zero);
	EQ(last_info.si_code, FPE_FLTDIV);
}
CASE(abort_is_caught) { RAISES(SIGABRT, abort()); }
CASE(abort_kills) { DIES(CHILD(abort()), SIGABRT); }
CASE(fault_kills_though_blocked) { DIES(CHILD(count_signal(SIGSEGV); block(SIGSEGV); peek(0)), SIGSEGV); }
CASE(fault_kills_though_ignored) { DIES(CHILD(signal(SIGILL, SIG_IGN); __asm__ volatile("ud2")), SIGILL); }
CASE(bad_sigreturn_kills) { DIES(CHILD(__asm__ volatile("xor %%esp, %%esp; syscall" : : "a"(SYS_rt_sigreturn))), SIGSEGV); }
CASE(continue_discards_a_stop) {
	block(SIGTSTP);
	OK(raise(SIGTSTP));
	OK(raise(SIGCONT));
	CHECK(!is_pending(SIGTSTP));
}
