// Every advice of madvise, on every kind of mapping.
#include "mappings.h"

#define MADV_COLLAPSE 25
#define MADV_GUARD_INSTALL 102
#define MADV_GUARD_REMOVE 103
#define MAP_DROPPABLE 8

ON_EVERY_KIND(dontneed) {
	char *p = written_pages(kind);
	OK(madvise(p + PAGE, PAGE + 1, MADV_DONTNEED));
	EQ(p[0], 'w');
	EQ(p[3 * PAGE - 1], after_discard(kind));
	EQ(p[3 * PAGE], 'w');
}
ON_EVERY_KIND(dontneed_across_a_hole) { // it fails, having done all the rest
	char *p = written_pages(kind);
	OK(munmap(p + PAGE, PAGE));
	FAILS(madvise(p, 4 * PAGE, MADV_DONTNEED), ENOMEM);
	EQ(p[0], after_discard(kind));
	EQ(p[3 * PAGE], after_discard(kind));
}
ON_EVERY_KIND(dontneed_up_to_a_lock) { // it fails, having done only what comes before
	char *p = written_pages(kind);
	NEED(mlock(p + PAGE, PAGE));
	FAILS(madvise(p, 4 * PAGE, MADV_DONTNEED), EINVAL);
	EQ(p[0], after_discard(kind));
	EQ(p[3 * PAGE], 'w');
}
ON_EVERY_KIND(dontneed_locked) {
	char *p = written_pages(kind);
	NEED(mlock(p, PAGE));
	NEED(madvise(p, PAGE, MADV_DONTNEED_LOCKED));
	EQ(p[0], after_discard(kind));
}
ON_EVERY_KIND(lazy_free) {
	char *p = written_pages(kind);
	if (kind != PRIVATE) {
		FAILS(madvise(p, 4 * PAGE, MADV_FREE), EINVAL);
		return;
	}
	OK(madvise(p, 4 * PAGE, MADV_FREE));
	p[0] = 'x';
	NEED(madvise(p, 4 * PAGE, MADV_PAGEOUT));
	EQ(p[0], 'x');
	char freed = keep(p[PAGE]);
	CHECK(freed == 0 || freed == 'w');
}
ON_EVERY_KIND(remove_pages) {
	char *p = written_pages(kind);
	if (is_shared(kind))
		NEED(madvise(p + PAGE, PAGE, MADV_REMOVE));
	else
		EQ(madvise(p + PAGE, PAGE, MADV_REMOVE), -1);
	EQ(p[0], 'w');
	EQ(p[PAGE], is_shared(kind) ? 0 : 'w');
}
ON_EVERY_KIND(dontfork) {
	char *p = written_pages(kind);
	OK(madvise(p, 2 * PAGE, MADV_DONTFORK));
	OK(madvise(p + PAGE, PAGE, MADV_DOFORK));
	p[0] = 'x';
	EXITS(CHILD(EQ(p[PAGE], 'w'); FAILS(msync(p, PAGE, MS_ASYNC), ENOMEM)), 0);
	EQ(p[0], 'x');
}
ON_EVERY_KIND(wipeonfork) {
	char *p = written_pages(kind);
	if (kind != PRIVATE) {
		FAILS(madvise(p, PAGE, MADV_WIPEONFORK), EINVAL);
		return;
	}
	NEED(madvise(p, 2 * PAGE, MADV_WIPEONFORK));
	OK(madvise(p + PAGE, PAGE, MADV_KEEPONFORK));
	EXITS(CHILD(EQ(p[0], 0); EQ(p[PAGE], 'w')), 0);
	EQ(p[0], 'w');
}
ON_EVERY_KIND(guard) {
	char *p = written_pages(kind);
	NEED(madvise(p + PAGE, PAGE, MADV_GUARD_INSTALL));
	RAISES(SIGSEGV, peek(p + PAGE));
	OK(madvise(p + PAGE, PAGE, MADV_GUARD_REMOVE));
	EQ(p[PAGE], after_discard(kind));
}
ON_EVERY_KIND(hints) {
	static const int always[] = {MADV_RANDOM, MADV_SEQUENTIAL, MADV_NORMAL, MADV_WILLNEED, MADV_DONTDUMP, MADV_DODUMP};
	static const int optional[] = {MADV_MERGEABLE, MADV_UNMERGEABLE, MADV_HUGEPAGE, MADV_NOHUGEPAGE, MADV_COLD, MADV_PAGEOUT,
	                               MADV_POPULATE_READ, MADV_POPULATE_WRITE, MADV_COLLAPSE};
	char *p = written_pages(kind);
	for (size_t i = 0; i < COUNT(always); i++)
		OK(madvise(p, 2 * PAGE, always[i]));
	for (size_t i = 0; i < COUNT(optional); i++)
		keep(madvise(p, 2 * PAGE, optional[i]));
	CHECK(memcmp(p, p + 2 * PAGE, 2 * PAGE) == 0);
}
CASE(bad_advice) {
	char *p = written_pages(PRIVATE);
	FAILS(madvise(p, PAGE, 9999), EINVAL);
	FAILS(madvise(p + 1, PAGE, MADV_DONTNEED), EINVAL);
	EQ(p[1], 'w');
}
CASE(dontneed_while_protected) {
	char *p = written_pages(PRIVATE_FILE);
	OK(mprotect(p, PAGE, PROT_NONE));
	OK(madvise(p, PAGE, MADV_DONTNEED));
	OK(mprotect(p, PAGE, PROT_READ));
	EQ(p[0], 'f');
}
CASE(dontneed_restores_initial_data) {
	static _Alignas(PAGE) volatile char data[PAGE] = "initial";
	data[0] = 'x';
	OK(madvise((void *)data, PAGE, MADV_DONTNEED));
	EQ(data[0], 'i');
}
CASE(dontneed_shows_a_newer_file) {
	char *p = written_pages(PRIVATE_FILE);
	put(OK(open("file", O_WRONLY)), "new");
	OK(madvise(p, PAGE, MADV_DONTNEED));
	SAME(p, "newf");
}
CASE(dontneed_on_code) { // the page loses any breakpoint that a debugger has put in it
	OK(madvise((void *)((uintptr_t)case_ends & -PAGE), PAGE, MADV_DONTNEED));
	EQ(phase, 1);
}
CASE(remove_shows_in_another_mapping) {
	char *p = written_pages(SHARED_FILE);
	char *view = map(1, PROT_READ, MAP_PRIVATE, OK(open("file", O_RDONLY)));
	EQ(view[0], 'w');
	NEED(madvise(p, PAGE, MADV_REMOVE));
	EQ(view[0], 0);
}
CASE(populate_past_the_end) {
	char *p = map(2, RW, MAP_PRIVATE, file_with("abc"));
	NEED(madvise(p, PAGE, MADV_POPULATE_WRITE));
	FAILS(madvise(p, 2 * PAGE, MADV_POPULATE_READ), EFAULT);
}
CASE(droppable) {
	char *p = (char *)NEED(mmap(0, PAGE, RW, MAP_DROPPABLE | MAP_ANONYMOUS, -1, 0));
	p[0] = 'w';
	EXITS(CHILD(EQ(p[0], 0)), 0);
	char kept = keep(p[0]);
	CHECK(kept == 'w' || kept == 0);
}
CASE(process_madvise) {
	char *p = written_pages(PRIVATE);
	int self = NEED(syscall(SYS_pidfd_open, getpid(), 0));
	EQ(NEED(syscall(SYS_process_madvise, self, &(struct iovec){p, PAGE}, 1, MADV_DONTNEED, 0)), PAGE);
	EQ(p[0], 0);
}
