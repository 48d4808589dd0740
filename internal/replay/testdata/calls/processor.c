// Instructions whose results are not a function of memory, other ways into the kernel, and segment registers.
#include "calls.h"
#include <asm/ldt.h>
#include <asm/prctl.h>
#include <cpuid.h>
#include <sys/auxv.h>
#include <sys/random.h>
#include <x86intrin.h>

static unsigned leaf[4], cpu = -1, node = -1;
static unsigned long base, cell = 42;
static struct user_desc segment = {.entry_number = -1, .limit = 0xfffff, .seg_32bit = 1, .limit_in_pages = 1, .useable = 1};

enum { EAX, EBX, ECX, EDX };

static void need_feature(unsigned number, int reg, unsigned bit, const char *lack) {
	if (!__get_cpuid_count(number, 0, &leaf[EAX], &leaf[EBX], &leaf[ECX], &leaf[EDX]) || !(leaf[reg] & bit))
		skip(lack);
}

static void need_rdtscp(void) { need_feature(0x80000001, EDX, 1 << 27, "no rdtscp"); }
static void need_rdrand(void) { need_feature(1, ECX, bit_RDRND, "no rdrand"); }
static void need_rdseed(void) { need_feature(7, EBX, bit_RDSEED, "no rdseed"); }
static void need_rdpid(void) { need_feature(7, ECX, bit_RDPID, "no rdpid"); }

typedef unsigned long (*function)(void);

// GENERATED makes a function of machine code while the program runs.
#define GENERATED(code) generate(code, sizeof(code))

static function generate(const char *code, size_t size) {
	char *p = memcpy(private_pages(1), code, size);
	NEED(mprotect(p, PAGE, PROT_READ | PROT_EXEC));
	return (function)p;
}

#define RDTSC "\x0f\x31\x48\xc1\xe2\x20\x48\x09\xd0\xc3" // rdtsc; shl $32, %rdx; or %rdx, %rax; ret
#define RDRAND "\x48\x0f\xc7\xf0\x73\xfa\xc3"            // 1: rdrand %rax; jnc 1b; ret

static void expect_to_differ(function f) { CHECK(keep(f()) != keep(f())); }

static unsigned long time_stamp(void) { return __rdtsc(); }

static unsigned long random_word(void) {
	unsigned long r;
	__asm__ volatile("1: rdrand %0; jnc 1b" : "=r"(r) : : "cc");
	return r;
}

static unsigned long seed_word(void) {
	unsigned long r;
	__asm__ volatile("1: rdseed %0; jnc 1b" : "=r"(r) : : "cc");
	return r;
}

static void *differ_in_a_thread(void *f) {
	expect_to_differ(f);
	return 0;
}

// Numbers of i386.
enum { EXIT32 = 1, READ32 = 3, WRITE32 = 4, GETPID32 = 20, PIPE32 = 42, GETTIMEOFDAY32 = 78, MUNMAP32 = 91, UNAME32 = 122, READV32 = 145,
       SET_THREAD_AREA32 = 243, GET_THREAD_AREA32 = 244 };

static int int80(long number, long a, long b, long c) {
	__asm__ volatile("int $0x80" : "+a"(number) : "b"(a), "c"(b), "d"(c) : "r8", "r9", "r10", "r11", "memory");
	return number;
}

// low_page returns memory that a 32-bit call can name, or skips the case if the kernel takes no such calls.
static char *low_page(void) {
	handle(SIGSEGV, jump_back, 0);
	if (sigsetjmp(recovery, 1))
		skip("the kernel takes no 32-bit calls");
	int80(GETPID32, 0, 0, 0);
	signal(SIGSEGV, SIG_DFL);
	return map(1, RW, MAP_PRIVATE | MAP_ANONYMOUS | MAP_32BIT, -1);
}

static unsigned long through_gs(void) {
	unsigned long value;
	__asm__ volatile("mov %%gs:0, %0" : "=r"(value) : : "memory");
	return value;
}

CASE(rdtsc) { expect_to_differ(time_stamp); }
CASE(rdtsc_in_a_loop) {
	for (int i = 0; i < 500; i++)
		CHECK(keep(__rdtsc()));
}
CASE(rdtsc_in_a_thread) { join(spawn(differ_in_a_thread, time_stamp)); }
CASE(rdtsc_in_a_child) {
	unsigned long *stamp = (unsigned long *)shared_pages(1);
	EXITS(CHILD(*stamp = __rdtsc()), 0);
	CHECK(*stamp);
}
CASE(rdtsc_while_faults_are_blocked) {
	static sigset_t mask;
	static struct sigaction action;
	count_signal(SIGSEGV);
	block(SIGSEGV);
	expect_to_differ(time_stamp);
	OK(sigprocmask(SIG_BLOCK, 0, &mask));
	OK(sigaction(SIGSEGV, 0, &action));
	CHECK(sigismember(&mask, SIGSEGV) && action.sa_sigaction == note_signal);
}
CASE(rdtsc_is_said_to_be_allowed) {
	static int mode;
	OK(prctl(PR_GET_TSC, &mode));
	EQ(mode, PR_TSC_ENABLE);
}
CASE(rdtsc_is_forbidden) {
	NEED(prctl(PR_SET_TSC, PR_TSC_SIGSEGV));
	RAISES(SIGSEGV, time_stamp());
	OK(prctl(PR_SET_TSC, PR_TSC_ENABLE));
	expect_to_differ(time_stamp);
}
CASE(rdtscp) {
	need_rdtscp();
	CHECK(keep(__rdtscp(&cpu)));
	CHECK(cpu != -1U);
}
CASE(cpuid) { // leaves 1 and 11 say which processor this is
	static unsigned all[12][4];
	for (int i = 0; i < 12; i++)
		__cpuid_count(i, 0, all[i][EAX], all[i][EBX], all[i][ECX], all[i][EDX]);
	CHECK(all[1][EDX] & bit_SSE2);
}
CASE(cpuid_on_each_processor) {
	static cpu_set_t allowed, one;
	OK(sched_getaffinity(0, sizeof allowed, &allowed));
	for (int i = 0; i < 8; i++) {
		if (!CPU_ISSET(i, &allowed))
			continue;
		CPU_ZERO(&one);
		CPU_SET(i, &one);
		OK(sched_setaffinity(0, sizeof one, &one));
		__cpuid(1, leaf[EAX], leaf[EBX], leaf[ECX], leaf[EDX]);
		keep(leaf[EBX]);
		EQ(sched_getcpu(), i);
	}
}
CASE(cpuid_is_forbidden) {
	EQ(NEED(syscall(SYS_arch_prctl, ARCH_GET_CPUID, 0)), 1);
	NEED(syscall(SYS_arch_prctl, ARCH_SET_CPUID, 0));
	RAISES(SIGSEGV, __asm__ volatile("cpuid" ::: "rax", "rbx", "rcx", "rdx"));
	OK(syscall(SYS_arch_prctl, ARCH_SET_CPUID, 1));
}
CASE(rdrand) {
	need_rdrand();
	expect_to_differ(random_word);
}
CASE(rdrand_in_a_thread) {
	need_rdrand();
	join(spawn(differ_in_a_thread, random_word));
}
CASE(rdseed) {
	need_rdseed();
	expect_to_differ(seed_word);
}
CASE(rdpid) {
	need_rdpid();
	__asm__ volatile("rdpid %0" : "=r"(base));
	CHECK((base & 0xfff) < CPU_SETSIZE);
}
CASE(lsl_names_the_processor) {
	__asm__ volatile("lsl %1, %0" : "+r"(cpu) : "r"(0x7b) : "cc");
	CHECK((cpu & 0xfff) < CPU_SETSIZE);
}
CASE(xgetbv) {
	need_feature(1, ECX, bit_OSXSAVE, "no xgetbv");
	__asm__ volatile("xgetbv" : "=a"(leaf[EAX]), "=d"(leaf[EDX]) : "c"(0));
	EQ(leaf[EAX] & 3, 3);
}
CASE(generated_rdtsc) { expect_to_differ(GENERATED(RDTSC)); }
CASE(generated_rdtscp) {
	need_rdtscp();
	expect_to_differ(GENERATED("\x0f\x01\xf9\xc3"));
}
CASE(generated_cpuid) { // push %rbx; mov $1, %eax; cpuid; xchg %eax, %ebx; pop %rbx; ret
	CHECK(keep(GENERATED("\x53\xb8\1\0\0\0\x0f\xa2\x93\x5b\xc3")()) & 0xff00);
}
CASE(generated_rdrand) {
	need_rdrand();
	expect_to_differ(GENERATED(RDRAND));
}
CASE(generated_rdpid) {
	need_rdpid();
	CHECK((keep(GENERATED("\xf3\x0f\xc7\xf8\xc3")()) & 0xfff) < CPU_SETSIZE);
}
CASE(generated_system_call) { EQ(GENERATED("\xb8\x27\0\0\0\x0f\x05\xc3")(), getpid()); }
CASE(code_is_rewritten) {
	char *p = (char *)NEED(mmap(0, PAGE, RW | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
	memcpy(p, "\xb8\1\0\0\0\xc3", 6);
	EQ(((function)p)(), 1);
	p[1] = 2;
	EQ(((function)p)(), 2);
	memcpy(p, RDTSC, sizeof RDTSC);
	expect_to_differ((function)p);
}
CASE(code_is_written_through_another_mapping) {
	int fd = NEED(memfd_create("code", 0));
	OK(ftruncate(fd, PAGE));
	function f = (function)NEED(mmap(0, PAGE, PROT_READ | PROT_EXEC, MAP_SHARED, fd, 0));
	memcpy(map(1, RW, MAP_SHARED, fd), RDTSC, sizeof RDTSC);
	expect_to_differ(f);
}
CASE(code_reads_itself) { // and sees no trap put in place of an instruction
	need_rdrand();
	function f = GENERATED(RDRAND);
	expect_to_differ(f);
	SAME((char *)f, RDRAND);
}
CASE(getcpu) {
	OK(getcpu(&cpu, &node));
	CHECK(cpu < CPU_SETSIZE && node != -1U);
	OK(syscall(SYS_getcpu, &cpu, &node, 0));
}
CASE(getrandom) {
	EQ(getrandom(buf, 300, 0), 300);
	EQ(getrandom(buf + 300, 300, GRND_NONBLOCK), 300);
	CHECK(memcmp(buf, buf + 300, 300) != 0);
}
CASE(vsyscall_page) {
	static struct timeval now;
	handle(SIGSEGV, jump_back, 0);
	if (sigsetjmp(recovery, 1))
		skip("the kernel has no vsyscall page");
	EQ(((long (*)(struct timeval *, void *))0xffffffffff600000)(&now, 0), 0);
	CHECK(now.tv_sec > 0);
}
CASE(unknown_system_call) {
	FAILS(syscall(1000), ENOSYS);
	FAILS(syscall(-1), ENOSYS);
	FAILS(syscall(SYS_tuxcall), ENOSYS);
}
CASE(system_call_keeps_registers) {
	register long flags __asm__("r11");
	long result = SYS_getpid, first = 1, second = 2, third = 3, after;
	__asm__ volatile("syscall" : "+a"(result), "+D"(first), "+S"(second), "+d"(third), "=c"(after), "=r"(flags) : : "memory");
	long saved_flags = flags;
	CHECK(first == 1 && second == 2 && third == 3);
	SAME((char *)keep(after) - 2, "\x0f\x05");
	EQ(keep(saved_flags) & 0x100, 0);
}
CASE(flags_show_no_single_step) { EQ(keep(__readeflags()) & 0x100, 0); }
CASE(int80_getpid) {
	low_page();
	EQ(int80(GETPID32, 0, 0, 0), getpid());
}
CASE(int80_read) {
	char *p = low_page();
	EQ(int80(READ32, file_with("abc"), (long)p | 1L << 40, 9), 3);
	SAME(p, "abc");
}
CASE(int80_readv) {
	char *p = low_page();
	memcpy(p + 100, (uint32_t[]){(uintptr_t)p, 1, (uintptr_t)p + 2, 9}, 16);
	EQ(int80(READV32, file_with("abc"), (long)p + 100, 2), 3);
	SAME(p, "a\0bc");
}
CASE(int80_pipe_and_write) {
	int *pair = (int *)low_page();
	EQ(int80(PIPE32, (long)pair, 0, 0), 0);
	EQ(int80(WRITE32, pair[1], (long)strcpy((char *)(pair + 2), "abc"), 3), 3);
	TAKE(pair[0], "abc");
}
CASE(int80_structures) {
	char *p = low_page();
	EQ(int80(UNAME32, (long)p, 0, 0), 0);
	EQ(int80(GETTIMEOFDAY32, (long)p + 1000, 0, 0), 0);
	SAME(p, "Linux");
	CHECK(*(uint32_t *)(p + 1000));
}
CASE(int80_munmap) {
	char *p = low_page();
	EQ(int80(MUNMAP32, (long)p, PAGE, 0), 0);
	RAISES(SIGSEGV, peek(p));
}
CASE(int80_is_interrupted) {
	char *p = low_page();
	OK(pipe(ends));
	tick();
	EQ(int80(READ32, ends[0], (long)p, 1), -EINTR);
	stop_ticking();
}
CASE(int80_exit) {
	low_page();
	EXITS(CHILD(int80(EXIT32, 5, 0, 0)), 5);
}
CASE(thread_area) {
	struct user_desc *area = (struct user_desc *)low_page();
	*area = segment;
	area->base_addr = (uintptr_t)memcpy(area + 8, &cell, sizeof cell);
	EQ(int80(SET_THREAD_AREA32, (long)area, 0, 0), 0);
	area[1].entry_number = area->entry_number;
	EQ(int80(GET_THREAD_AREA32, (long)(area + 1), 0, 0), 0);
	EQ(area[1].base_addr, area->base_addr);
	__asm__ volatile("mov %0, %%gs" : : "r"(area->entry_number << 3 | 3));
	OK(usleep(100));
	EQ(through_gs(), 42);
}
CASE(local_descriptor_table) {
	segment.entry_number = 0;
	segment.base_addr = (uintptr_t)memcpy(map(1, RW, MAP_PRIVATE | MAP_ANONYMOUS | MAP_32BIT, -1), &cell, sizeof cell);
	if ((int)syscall(SYS_modify_ldt, 1, &segment, sizeof segment))
		skip("the kernel has no modify_ldt");
	EQ(syscall(SYS_modify_ldt, 0, buf, 8), 8);
	__asm__ volatile("mov %0, %%gs" : : "r"(7));
	EQ(through_gs(), 42);
}
CASE(fs_base) {
	OK(syscall(SYS_arch_prctl, ARCH_GET_FS, &base));
	EQ(base, __builtin_thread_pointer());
}
CASE(gs_base) {
	OK(syscall(SYS_arch_prctl, ARCH_SET_GS, &cell));
	EQ(through_gs(), 42);
	OK(syscall(SYS_arch_prctl, ARCH_GET_GS, &base));
	EQ(base, &cell);
}
CASE(wrgsbase) {
	if (!(getauxval(AT_HWCAP2) & 2))
		skip("no wrgsbase");
	__asm__ volatile("wrgsbase %0" : : "r"(&cell));
	OK(usleep(100));
	EQ(through_gs(), 42);
}
CASE(rounding_mode_outlasts_a_call) {
	_MM_SET_ROUNDING_MODE(_MM_ROUND_UP);
	OK(usleep(100));
	EQ(_MM_GET_ROUNDING_MODE(), _MM_ROUND_UP);
}
