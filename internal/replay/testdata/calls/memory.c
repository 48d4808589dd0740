// Making, moving and protecting mappings; the heap and the stack.
#include "mappings.h"
#include <linux/mempolicy.h>

static unsigned char resident[4];
static volatile long depth;

static int is_mapped(void *p) { return msync(p, PAGE, MS_ASYNC) == 0; }

static void open_the_page(int sig, siginfo_t *info, void *context) {
	caught[sig]++;
	OK(mprotect((void *)((uintptr_t)info->si_addr & -PAGE), PAGE, RW));
}

static void map_the_page(int sig, siginfo_t *info, void *context) {
	caught[sig]++;
	OK(mmap((void *)((uintptr_t)info->si_addr & -PAGE), PAGE, RW, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0));
}

static void descend(long frames) {
	volatile char frame[1000];
	frame[0] = depth++;
	if (frames > 1)
		descend(frames - 1);
	frame[1] = frame[0];
}

static void limit_stack(rlim_t size) {
	struct rlimit limit;
	OK(getrlimit(RLIMIT_STACK, &limit));
	limit.rlim_cur = size;
	NEED(setrlimit(RLIMIT_STACK, &limit));
}

ON_EVERY_KIND(mremap_shrinks) {
	char *p = written_pages(kind);
	EQ(mremap(p, 4 * PAGE, PAGE, 0), p);
	CHECK(p[0] == 'w' && !is_mapped(p + PAGE));
}
ON_EVERY_KIND(mremap_grows_in_place) {
	char *p = written_pages(kind);
	OK(munmap(p + PAGE, 3 * PAGE));
	EQ(mremap(p, PAGE, 4 * PAGE, 0), p);
	EQ(p[3 * PAGE], after_discard(kind));
}
ON_EVERY_KIND(mremap_moves) {
	char *p = written_pages(kind);
	FAILS(mremap(p, PAGE, 2 * PAGE, 0), ENOMEM);
	char *moved = (char *)OK(mremap(p, PAGE, 2 * PAGE, MREMAP_MAYMOVE));
	EQ(moved[0], 'w');
	EQ(moved[PAGE], after_discard(kind));
	CHECK(!is_mapped(p));
}
ON_EVERY_KIND(mremap_over_another) {
	char *p = written_pages(kind);
	char *to = memset(private_pages(4), 'o', 4 * PAGE);
	EQ(mremap(p, 2 * PAGE, 2 * PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, to + PAGE), to + PAGE);
	CHECK(to[0] == 'o' && to[PAGE] == 'w' && to[3 * PAGE] == 'o');
}
ON_EVERY_KIND(mremap_dontunmap) {
	char *p = written_pages(kind);
	char *moved = (char *)NEED(syscall(SYS_mremap, p, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_DONTUNMAP, 0));
	EQ(moved[0], 'w');
	EQ(p[0], after_discard(kind));
}
ON_EVERY_KIND(mremap_duplicates) {
	char *p = written_pages(kind);
	if (!is_shared(kind)) {
		FAILS(mremap(p, 0, PAGE, MREMAP_MAYMOVE), EINVAL);
		return;
	}
	char *twin = (char *)OK(mremap(p, 0, PAGE, MREMAP_MAYMOVE));
	p[0] = 'x';
	EQ(peek(twin), 'x');
}
ON_EVERY_KIND(mprotect_keeps_contents) {
	char *p = written_pages(kind);
	OK(mprotect(p + PAGE, PAGE, PROT_NONE));
	RAISES(SIGSEGV, peek(p + PAGE));
	EQ(last_info.si_code, SEGV_ACCERR);
	OK(mprotect(p + PAGE, PAGE, PROT_READ));
	EQ(p[PAGE], 'w');
}
ON_EVERY_KIND(mprotect_up_to_a_hole) { // it fails, having done what comes before
	char *p = written_pages(kind);
	OK(munmap(p + PAGE, PAGE));
	FAILS(mprotect(p, 4 * PAGE, PROT_READ), ENOMEM);
	p[2 * PAGE] = 'x';
	RAISES(SIGSEGV, p[0] = 'x');
}
ON_EVERY_KIND(munmap_the_middle) {
	char *p = written_pages(kind);
	OK(munmap(p + PAGE, 1));
	RAISES(SIGSEGV, peek(p + PAGE));
	EQ(last_info.si_code, SEGV_MAPERR);
	EQ(p[2 * PAGE], 'w');
}
ON_EVERY_KIND(written_by_a_child) {
	char *p = written_pages(kind);
	EXITS(CHILD(p[0] = 'c'), 0);
	EQ(p[0], is_shared(kind) ? 'c' : 'w');
}
ON_EVERY_KIND(read_into) {
	char *p = written_pages(kind);
	OK(pipe(ends));
	put(ends[1], "abc");
	EQ(read(ends[0], p + PAGE - 1, 9), 3);
	SAME(p + PAGE - 2, "wabcw");
}
CASE(mremap_fails_having_unmapped_the_target) {
	char *to = written_pages(PRIVATE);
	char *p = private_pages(2);
	OK(mprotect(p, PAGE, PROT_READ));
	FAILS(mremap(p, 2 * PAGE, 3 * PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, to), EFAULT);
	keep(is_mapped(to)); // which differs between kernels
}
CASE(mmap_fixed_replaces) {
	char *p = written_pages(SHARED);
	EQ(mmap(p + PAGE, PAGE, RW, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0), p + PAGE);
	SAME(p + PAGE - 1, "w\0");
}
CASE(mmap_noreplace) {
	char *p = written_pages(PRIVATE);
	FAILS(mmap(p, PAGE, RW, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0), EEXIST);
	EQ(p[0], 'w');
}
CASE(mmap_takes_a_hint) { EQ(mmap((void *)0x123400000000, PAGE, RW, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 0x123400000000); }
CASE(mmap_low) { CHECK((uintptr_t)map(1, RW, MAP_PRIVATE | MAP_ANONYMOUS | MAP_32BIT, -1) < 1UL << 31); }
CASE(mmap_populated) {
	OK(mincore(map(4, RW, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1), 3 * PAGE + 1, resident));
	EQ(resident[3] & 1, 1);
}
CASE(mmap_is_refused) {
	FAILS(mmap(0, 0, RW, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), EINVAL);
	FAILS(mmap(0, 1L << 60, RW, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), ENOMEM);
	FAILS(mmap(0, PAGE, RW, MAP_PRIVATE, -1, 0), EBADF);
}
CASE(mmap_reserves_a_terabyte) {
	char *p = (char *)NEED(mmap(0, 1L << 40, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0)) + (1L << 39);
	OK(mprotect(p, PAGE, RW));
	EQ(++p[0], 1);
}
CASE(mmap_large_sparse_shared) {
	char *p = (char *)NEED(mmap(0, 16L << 30, RW, MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
	for (long i = 0; i < 16; i++)
		EQ(++p[i << 30], 1);
}
CASE(mmap_many) {
	char *p = private_pages(1000);
	for (long i = 0; i < 1000; i += 2) {
		p[i * PAGE] = 1;
		OK(mprotect(p + i * PAGE, PAGE, PROT_READ));
	}
	EQ(p[998 * PAGE], 1);
}
CASE(mmap_device_of_zeros) {
	int fd = OK(open("/dev/zero", O_RDWR));
	char *own = map(1, RW, MAP_PRIVATE, fd);
	char *common = map(1, RW, MAP_SHARED, fd);
	EXITS(CHILD(own[0] = common[0] = 1), 0);
	CHECK(own[0] == 0 && common[0] == 1);
}
CASE(mmap_write_only) {
	char *p = map(1, PROT_WRITE, MAP_PRIVATE, file_with("abc"));
	p[0] = 'x';
	SAME(p, "xbc");
}
CASE(mlock) {
	char *p = private_pages(2);
	NEED(mlock(p, PAGE));
	NEED(mlock2(p + PAGE, PAGE, MLOCK_ONFAULT));
	OK(mincore(p, 2 * PAGE, resident));
	EQ(resident[0] & 1, 1);
	OK(munlock(p, 2 * PAGE));
}
CASE(mlockall) {
	NEED(mlockall(MCL_FUTURE));
	char *p = written_pages(PRIVATE);
	FAILS(madvise(p, PAGE, MADV_DONTNEED), EINVAL);
	OK(munlockall());
	EQ(p[0], 'w');
}
CASE(mincore_up_to_a_hole) {
	char *p = written_pages(PRIVATE);
	OK(munmap(p + PAGE, PAGE));
	FAILS(mincore(p, 4 * PAGE, resident), ENOMEM);
}
CASE(mseal) {
	char *p = written_pages(PRIVATE);
	NEED(syscall(462, p, PAGE, 0));
	FAILS(munmap(p, PAGE), EPERM);
	FAILS(mprotect(p, PAGE, PROT_NONE), EPERM);
	EQ(p[0], 'w');
}
CASE(protection_key) {
	char *p = written_pages(PRIVATE);
	int key = NEED(pkey_alloc(0, PKEY_DISABLE_WRITE));
	OK(pkey_mprotect(p, PAGE, RW, key));
	RAISES(SIGSEGV, p[0] = 'x');
	EQ(last_info.si_code, SEGV_PKUERR);
}
CASE(memory_policy) {
	static int mode = -1, node = -1;
	static unsigned long nodes[16];
	void *p = written_pages(PRIVATE);
	NEED(syscall(SYS_mbind, p, PAGE, MPOL_LOCAL, 0, 0, 0));
	OK(syscall(SYS_get_mempolicy, &mode, nodes, 1024, 0, MPOL_F_MEMS_ALLOWED));
	NEED(syscall(SYS_move_pages, 0, 1, &p, 0, &node, 0));
	CHECK(mode == 0 && node != -1);
}
CASE(brk_grows_and_shrinks) {
	char *start = (char *)OK(sbrk(4 * PAGE));
	memset(start, 'w', 4 * PAGE);
	OK(brk(start));
	EQ(sbrk(4 * PAGE), start);
	EQ(start[2 * PAGE], 0);
}
CASE(brk_is_refused) {
	long end = syscall(SYS_brk, 0);
	EQ(syscall(SYS_brk, 1L << 47), end);
}
CASE(brk_meets_a_mapping) {
	long end = syscall(SYS_brk, 0);
	OK(mmap((void *)((end & -PAGE) + 4 * PAGE), PAGE, RW, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0));
	EQ(syscall(SYS_brk, end + 8 * PAGE), end);
}
CASE(realloc_large) {
	static char *p;
	p = strcpy(malloc(1 << 20), "kept");
	p = realloc(p, 8 << 20);
	SAME(p, "kept");
}
CASE(fault_is_repaired) {
	char *p = map(4, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1);
	handle(SIGSEGV, open_the_page, 0);
	for (int i = 0; i < 4; i++)
		p[i * PAGE] = i;
	EQ(caught[SIGSEGV], 4);
}
CASE(fault_is_repaired_by_mapping) {
	char *p = private_pages(3) + PAGE;
	OK(munmap(p, PAGE));
	handle(SIGSEGV, map_the_page, 0);
	p[0] = 1;
	EQ(caught[SIGSEGV], 1);
}
CASE(fault_inside_a_string_instruction) {
	char *p = before_guard(100), *to = p;
	long count = 200;
	handle(SIGSEGV, open_the_page, 0);
	__asm__ volatile("rep stosb" : "+D"(to), "+c"(count) : "a"('s') : "memory");
	CHECK(caught[SIGSEGV] == 1 && p[199] == 's');
}
CASE(data_cannot_run) {
	char *p = memset(private_pages(1), 0xc3, 1);
	RAISES(SIGSEGV, ((void (*)(void))p)());
	EQ(last_info.si_addr, p);
}
CASE(stack_grows) {
	descend(2000);
	EQ(depth, 2000);
}
CASE(stack_grows_for_the_kernel) {
	char *far_below = (char *)__builtin_frame_address(0) - (1 << 20);
	EQ(read(file_with("abc"), far_below, 3), 3);
	SAME(far_below, "abc");
}
CASE(stack_grows_for_a_signal) {
	count_signal(SIGTRAP);
	__asm__ volatile("sub $0x100000, %%rsp; int3; add $0x100000, %%rsp" ::: "memory", "cc");
	EQ(caught[SIGTRAP], 1);
}
CASE(stack_overflows_a_lowered_limit) {
	limit_stack(1 << 20);
	use_alternate_stack(0);
	RAISES(SIGSEGV, descend(1 << 20));
	CHECK(depth > 500 && depth < 1100);
}
CASE(stack_passes_its_first_limit) {
	limit_stack(16 << 20);
	descend(10000);
	EQ(depth, 10000);
}
CASE(stack_overflow_kills) { DIES(CHILD(limit_stack(1 << 20); descend(1 << 20)), SIGSEGV); }
CASE(mapping_grows_down) {
	char *top = (char *)0x123400000000;
	EQ(mmap(top, PAGE, RW, MAP_PRIVATE | MAP_ANONYMOUS | MAP_GROWSDOWN | MAP_FIXED_NOREPLACE, -1, 0), top);
	top[-3 * PAGE] = 1;
	OK(mprotect(top, PAGE, PROT_READ | PROT_GROWSDOWN));
	RAISES(SIGSEGV, top[-2 * PAGE] = 1);
}
CASE(process_vm_readv) {
	EQ(NEED(process_vm_readv(getpid(), &(struct iovec){buf, 9}, 1, &(struct iovec){"abc", 3}, 1, 0)), 3);
	SAME(buf, "abc");
}
CASE(process_vm_writev) {
	EQ(NEED(process_vm_writev(getpid(), &(struct iovec){"abc", 3}, 1, &(struct iovec){buf, 9}, 1, 0)), 3);
	SAME(buf, "abc");
}
CASE(written_through_proc) {
	EQ(NEED(pwrite(NEED(open("/proc/self/mem", O_RDWR)), "abc", 3, (off_t)buf)), 3);
	SAME(buf, "abc");
}
