// Files that change while they are mapped, and objects that are mapped twice.
#include "mappings.h"
#include <sys/sendfile.h>

// ON_EVERY_VIEW gives a case a file of two pages of 'f', and a mapping of four that has been read but not written.
#define ON_EVERY_VIEW(name) \
	static void name(int fd, char *p); \
	CASE(name##_shared) { view(name, file_with(""), RW, MAP_SHARED); } \
	CASE(name##_private) { view(name, file_with(""), PROT_READ, MAP_PRIVATE); } \
	CASE(name##_memfd) { view(name, NEED(memfd_create("file", 0)), PROT_READ, MAP_SHARED); } \
	static void name(int fd, char *p)

static void view(void (*run)(int, char *), int fd, int prot, int flags) {
	char *p = map(4, prot, flags, fill(fd, 2));
	EQ(p[0], 'f');
	run(fd, p);
}

static char *path_of(int fd) {
	snprintf(buf, sizeof buf, "/proc/self/fd/%d", fd);
	return buf;
}

ON_EVERY_VIEW(written) {
	put(fd, "one");
	EQ(p[0], 'o');
	EQ(pwrite(fd, "two", 3, 0), 3);
	EQ(p[0], 't');
}
ON_EVERY_VIEW(written_by_another_descriptor) {
	EQ(writev(OK(open(path_of(fd), O_WRONLY)), &(struct iovec){"new", 3}, 1), 3);
	SAME(p, "newf");
}
ON_EVERY_VIEW(written_by_a_child) {
	EXITS(CHILD(put(fd, "new")), 0);
	SAME(p, "newf");
}
static void *write_new(void *fd) {
	put((long)fd, "new");
	return 0;
}
ON_EVERY_VIEW(written_by_a_thread) {
	pthread_t thread = spawn(write_new, (void *)(long)fd);
	for (int i = 0; *(volatile char *)p != 'n'; i++)
		usleep(i % 100);
	join(thread);
	SAME(p, "newf");
}
ON_EVERY_VIEW(written_by_splice) {
	OK(pipe(ends));
	put(ends[1], "new");
	EQ(splice(ends[0], 0, fd, 0, 3, 0), 3);
	SAME(p, "newf");
}
ON_EVERY_VIEW(written_by_sendfile) {
	EQ(sendfile(fd, OK(open(SELF, O_RDONLY)), 0, 4), 4);
	SAME(p, "\177ELFf");
}
ON_EVERY_VIEW(written_through_another_mapping) {
	char *second_page = (char *)OK(mmap(0, PAGE, RW, MAP_SHARED, fd, PAGE));
	for (char c = 'a'; c < 'd'; c++) {
		second_page[0] = c;
		EQ(peek(p + PAGE), c);
	}
}
ON_EVERY_VIEW(appended) {
	RAISES(SIGBUS, peek(p + 2 * PAGE));
	put(OK(open(path_of(fd), O_WRONLY | O_APPEND)), "more");
	SAME(p + 2 * PAGE, "more\0");
}
ON_EVERY_VIEW(grown) {
	OK(ftruncate(fd, 3 * PAGE));
	EQ(p[2 * PAGE], 0);
	RAISES(SIGBUS, peek(p + 3 * PAGE));
}
ON_EVERY_VIEW(cut) {
	OK(ftruncate(fd, 2));
	SAME(p, "ff\0");
	RAISES(SIGBUS, peek(p + PAGE));
	EQ(last_info.si_addr, p + PAGE);
}
ON_EVERY_VIEW(cut_by_name) {
	OK(truncate(path_of(fd), 2));
	SAME(p, "ff\0");
}
ON_EVERY_VIEW(cut_by_opening) {
	int again = OK(open(path_of(fd), O_WRONLY | O_TRUNC));
	RAISES(SIGBUS, peek(p));
	put(again, "new");
	SAME(p, "new\0");
}
ON_EVERY_VIEW(punched) {
	NEED(fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 1, PAGE));
	SAME(p, "f\0");
	SAME(p + PAGE, "\0f");
}
CASE(store_reaches_the_file_once) {
	int fd = file_with("0");
	char *p = map(1, RW, MAP_SHARED, fd);
	p[0]++;
	OK(msync(p, PAGE, MS_SYNC));
	OK(munmap(p, PAGE));
	TAKE(fd, "1");
}
CASE(private_store_hides_later_writes) {
	int fd = fill(file_with(""), 2);
	char *p = map(2, RW, MAP_PRIVATE, fd);
	p[0] = 'w';
	EQ(pwrite(fd, "ab", 2, PAGE - 1), 2);
	SAME(p + PAGE - 1, "fb");
}
CASE(cut_discards_private_stores) {
	char *p = written_pages(PRIVATE_FILE);
	OK(truncate("file", 0));
	OK(truncate("file", PAGE));
	EQ(p[0], 0);
}
CASE(deleted_and_replaced) {
	int fd = file_with("old");
	char *p = map(1, PROT_READ, MAP_PRIVATE, fd);
	OK(close(fd));
	OK(unlink("file"));
	file_with("new");
	SAME(p, "old");
}
CASE(unreadable_at_first) {
	char *p = map(1, PROT_NONE, MAP_PRIVATE, file_with("abc"));
	OK(mprotect(p, PAGE, PROT_READ));
	SAME(p, "abc");
}
CASE(cannot_become_writable) {
	file_with("abc");
	char *p = map(1, PROT_READ, MAP_SHARED, OK(open("file", O_RDONLY)));
	FAILS(mprotect(p, PAGE, RW), EACCES);
	RAISES(SIGSEGV, p[0] = 'x');
}
CASE(large_and_sparse) {
	int fd = file_with("");
	EQ(NEED(pwrite(fd, "end", 3, 4L << 30)), 3);
	char *p = map((4L << 30) / PAGE + 1, RW, MAP_SHARED, fd);
	EQ(++p[2L << 30], 1);
	SAME(p + (4L << 30), "end");
}
CASE(read_into_its_own_mapping) {
	int fd = file_with("abcdef");
	char *p = map(1, RW, MAP_SHARED, fd);
	char *twin = map(1, PROT_READ, MAP_SHARED, fd);
	EQ(pread(fd, p + 3, 3, 0), 3);
	SAME(twin, "abcabc");
}
CASE(ring_buffer) {
	int fd = fill(NEED(memfd_create("ring", 0)), 1);
	char *p = private_pages(2);
	OK(mmap(p, PAGE, RW, MAP_SHARED | MAP_FIXED, fd, 0));
	OK(mmap(p + PAGE, PAGE, RW, MAP_SHARED | MAP_FIXED, fd, 0));
	memcpy(p + PAGE - 2, "wrap", 4);
	SAME(p, "apf");
}
CASE(remap_file_pages) {
	char *p = written_pages(MEMFD);
	NEED(remap_file_pages(p, PAGE, 0, 1, 0));
	p[PAGE] = 'x';
	EQ(peek(p), 'x');
}
CASE(sealed) {
	int fd = fill(NEED(memfd_create("sealed", MFD_ALLOW_SEALING)), 1);
	char *p = map(1, RW, MAP_SHARED, fd);
	FAILS(fcntl(fd, F_ADD_SEALS, F_SEAL_WRITE), EBUSY);
	OK(munmap(p, PAGE));
	OK(fcntl(fd, F_ADD_SEALS, F_SEAL_WRITE)); // no copy of the process may still have it mapped
	FAILS(write(fd, "x", 1), EPERM);
}
CASE(fault_is_repaired_by_growing) {
	int fd = file_with("");
	char *p = map(1, RW, MAP_SHARED, fd);
	RAISES(SIGBUS, p[0] = 'x');
	NEED(fallocate(fd, 0, 0, 1));
	p[0] = 'y';
	TAKE(fd, "y");
}
