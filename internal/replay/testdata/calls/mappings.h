// The kinds of mapping, for cases that are tried on each.
#include "calls.h"

enum kind { PRIVATE, SHARED, PRIVATE_FILE, SHARED_FILE, MEMFD };

#define ON_EVERY_KIND(name) \
	static void name(enum kind kind); \
	CASE(name##_private) { name(PRIVATE); } \
	CASE(name##_shared) { name(SHARED); } \
	CASE(name##_private_file) { name(PRIVATE_FILE); } \
	CASE(name##_shared_file) { name(SHARED_FILE); } \
	CASE(name##_memfd) { name(MEMFD); } \
	static void name(enum kind kind)

int is_shared(enum kind kind) { return kind != PRIVATE && kind != PRIVATE_FILE; }

// fill writes pages of 'f' to a file.
int fill(int fd, long pages) {
	char page[PAGE];
	memset(page, 'f', PAGE);
	for (long i = 0; i < pages; i++)
		EQ(pwrite(fd, page, PAGE, i * PAGE), PAGE);
	return fd;
}

// written_pages maps four pages, from a file of eight if it needs one, and stores 'w' all over them.
char *written_pages(enum kind kind) {
	int flags = is_shared(kind) ? MAP_SHARED : MAP_PRIVATE;
	int fd = -1;
	if (kind == MEMFD)
		fd = fill(NEED(memfd_create("pages", 0)), 8);
	else if (kind == PRIVATE_FILE || kind == SHARED_FILE)
		fd = fill(file_with(""), 8);
	else
		flags |= MAP_ANONYMOUS;
	return memset(map(4, RW, flags, fd), 'w', 4 * PAGE);
}

// after_discard returns what written pages hold once the process's own copy of them is gone.
char after_discard(enum kind kind) { return kind == PRIVATE ? 0 : kind == PRIVATE_FILE ? 'f' : 'w'; }
