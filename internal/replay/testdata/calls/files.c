// Reading, writing, copying and locking files and pipes.
#include "calls.h"
#include <linux/fiemap.h>
#include <linux/fs.h>
#include <linux/openat2.h>
#include <sys/file.h>
#include <sys/sendfile.h>

static struct stat st;
static char first[3], second[32];
static struct iovec pieces[] = {{first, sizeof first}, {buf, 0}, {second, sizeof second}};
static struct iovec words[] = {{"", 0}, {"one ", 4}, {"two", 3}};
static struct flock lock = {.l_type = F_WRLCK, .l_start = 1, .l_len = 2};
static off_t from = 1, to = 2;

static off_t size_of(int fd) {
	OK(fstat(fd, &st));
	return st.st_size;
}

CASE(read_to_the_end) {
	int fd = file_with("hello");
	TAKE(fd, "hello");
	EQ(read(fd, buf, 1), 0);
}
CASE(read_short_leaves_the_rest) {
	memset(buf, '#', 16);
	EQ(read(file_with("abc"), buf, 16), 3);
	SAME(buf, "abc##");
}
CASE(read_nothing) { EQ(read(file_with("abc"), buf, 0), 0); }
CASE(read_bad_descriptor) { FAILS(read(-1, buf, 1), EBADF); }
CASE(read_into_null) { FAILS(syscall(SYS_read, file_with("abc"), 0, 3), EFAULT); }
CASE(read_into_constant) { FAILS(syscall(SYS_read, file_with("abc"), "constant", 3), EFAULT); }
CASE(read_up_to_a_guard) {
	char *p = before_guard(4);
	EQ(read(file_with("0123456789"), p, 10), 4);
	SAME(p, "0123");
}
CASE(read_pipe_faults_part_way) {
	OK(pipe(ends));
	EQ(write(ends[1], memset(buf, 'x', 1000), 1000), 1000);
	FAILS(read(ends[0], before_guard(500), 1000), EFAULT);
}
CASE(read_pipe_is_cut_short_by_a_fault) {
	char *p = private_pages(3);
	OK(mprotect(p + 2 * PAGE, PAGE, PROT_NONE));
	OK(pipe(ends));
	EQ(write(ends[1], memset(buf, 'x', 2 * PAGE), 2 * PAGE), 2 * PAGE);
	CHECK(OK(read(ends[0], p + PAGE / 2, 2 * PAGE)) >= PAGE); // it may copy more than it counts
}
CASE(read_claims_a_huge_buffer) {
	OK(pipe(ends));
	put(ends[1], "abc");
	EQ(syscall(SYS_read, ends[0], buf, 1L << 32), 3);
}
CASE(read_megabytes) {
	char *p = private_pages(1024);
	EQ(read(OK(open("/dev/urandom", O_RDONLY)), p, 1024 * PAGE), 1024 * PAGE);
	CHECK(memcmp(p + 1023 * PAGE, buf, PAGE) != 0);
}
CASE(read_zeros) {
	memset(buf, 1, 100);
	EQ(read(OK(open("/dev/zero", O_RDONLY)), buf, 99), 99);
	SAME(buf + 98, "\0\1");
}
CASE(read_direct_past_the_end) {
	char *p = memset(private_pages(1), '#', PAGE);
	OK(fsync(file_with("abc")));
	EQ(NEED(read(NEED(open("file", O_RDONLY | O_DIRECT)), p, PAGE)), 3); // the device fills a whole block
	SAME(p, "abc");
}
CASE(read_with_garbage_in_upper_bits) { EQ(syscall(SYS_read, file_with("abc") | 0xdeadL << 32, buf, 9), 3); }
CASE(pread) {
	EQ(pread(file_with("hello"), buf, 3, 1), 3);
	SAME(buf, "ell");
}
CASE(readv) {
	EQ(readv(file_with("hello"), pieces, 3), 5);
	SAME(first, "hel");
	SAME(second, "lo");
}
CASE(readv_over_its_own_vector) {
	static struct iovec self[2] = {{&self[1], sizeof *self}, {second, 4}};
	EQ(readv(file_with("0123456789abcdefWXYZ"), self, 2), 20);
	SAME(second, "WXYZ");
}
CASE(readv_overlapping) {
	struct iovec twice[] = {{buf, 3}, {buf + 1, 3}};
	OK(pipe(ends));
	put(ends[1], "abcdef");
	EQ(readv(ends[0], twice, 2), 6);
	SAME(buf, "adef");
}
CASE(readv_of_most_pieces) {
	static struct iovec many[1025];
	for (int i = 0; i < 1025; i++)
		many[i] = (struct iovec){buf + 2 * i, 1};
	int fd = OK(open("/dev/urandom", O_RDONLY));
	EQ(readv(fd, many, 1024), 1024);
	FAILS(readv(fd, many, 1025), EINVAL);
}
CASE(readv_bad_vector) { FAILS(syscall(SYS_readv, file_with("abc"), 8, 2), EFAULT); }
CASE(preadv) {
	EQ(preadv(file_with("hello"), pieces, 3, 1), 4);
	SAME(second, "o");
}
CASE(preadv2_at_the_position) {
	EQ(NEED(preadv2(file_with("hello"), pieces, 3, -1, 0)), 5);
	SAME(second, "lo");
}
CASE(writev) {
	OK(pipe(ends));
	EQ(writev(ends[1], words, 3), 7);
	TAKE(ends[0], "one two");
}
CASE(pwritev) {
	int fd = file_with("abc");
	EQ(pwritev(fd, words, 3, 1), 7);
	TAKE(fd, "aone two");
}
CASE(pwritev2_append) {
	int fd = file_with("abc");
	EQ(NEED(pwritev2(fd, words, 3, 0, RWF_APPEND)), 7);
	TAKE(fd, "abcone two");
}
CASE(write_appends_once) {
	file_with("a");
	put(OK(open("file", O_WRONLY | O_APPEND)), "b");
	SAME(slurp("file"), "ab\0");
}
CASE(write_from_bad_memory) { FAILS(syscall(SYS_write, file_with(""), 8, 4), EFAULT); }
CASE(write_to_a_full_device) { FAILS(write(NEED(open("/dev/full", O_WRONLY)), "x", 1), ENOSPC); }
CASE(stdio) {
	static int n;
	FILE *f = fopen("file", "w+");
	EQ(fprintf(f, "%d\n", 42), 3);
	rewind(f);
	EQ(fscanf(f, "%d", &n), 1);
	EQ(n, 42);
}
CASE(open_exclusive) {
	OK(syscall(SYS_creat, "file", 0600));
	FAILS(syscall(SYS_open, "file", O_CREAT | O_EXCL, 0600), EEXIST);
}
CASE(open_truncates) {
	file_with("abc");
	EQ(size_of(OK(open("file", O_WRONLY | O_TRUNC))), 0);
}
CASE(open_temporary) {
	int fd = NEED(open(".", O_TMPFILE | O_RDWR, 0600));
	put(fd, "abc");
	EQ(size_of(fd), 3);
	EQ(st.st_nlink, 0);
}
CASE(open_path_only) {
	file_with("abc");
	FAILS(read(OK(open("file", O_PATH)), buf, 1), EBADF);
}
CASE(openat2_beneath) {
	struct open_how how = {.resolve = RESOLVE_BENEATH};
	NEED(syscall(SYS_openat2, AT_FDCWD, ".", &how, sizeof how));
	FAILS(syscall(SYS_openat2, AT_FDCWD, "..", &how, sizeof how), EXDEV);
}
CASE(open_fifo_waits_for_a_writer) {
	OK(mkfifo("fifo", 0600));
	pid_t child = ONCE_ASLEEP(put(OK(open("fifo", O_WRONLY)), "hi"));
	TAKE(OK(open("fifo", O_RDONLY)), "hi");
	EXITS(child, 0);
}
CASE(lseek) {
	int fd = file_with("hello");
	EQ(lseek(fd, -2, SEEK_END), 3);
	TAKE(fd, "lo");
	EQ(lseek(fd, 0, SEEK_HOLE), 5);
	EQ(lseek(fd, 1L << 33, SEEK_SET), 1L << 33);
}
CASE(dup_shares_the_position) {
	int fd = file_with("hello");
	EQ(read(OK(dup(fd)), buf, 2), 2);
	TAKE(fd, "llo");
}
CASE(dup2_and_dup3) {
	EQ(dup2(file_with("abc"), 100), 100);
	EQ(dup3(100, 101, O_CLOEXEC), 101);
	EQ(fcntl(101, F_GETFD), FD_CLOEXEC);
}
CASE(dup2_over_standard_output) {
	int saved = OK(dup(1));
	OK(dup2(file_with(""), 1));
	put(1, "hidden");
	OK(dup2(saved, 1));
	SAME(slurp("file"), "hidden");
}
CASE(close_every_descriptor) {
	int fd = file_with("");
	for (int i = 3; i < 300; i++)
		close(i);
	FAILS(close(fd), EBADF);
}
CASE(close_range) {
	int fd = file_with("");
	NEED(syscall(SYS_close_range, 3, ~0U, 0));
	FAILS(close(fd), EBADF);
}
CASE(truncate) {
	int fd = file_with("hello");
	OK(truncate("file", 2));
	OK(ftruncate(fd, 3));
	TAKE(fd, "he\0");
}
CASE(fallocate) {
	int fd = file_with("");
	NEED(fallocate(fd, 0, 0, 10000));
	EQ(size_of(fd), 10000);
}
CASE(flush_and_advise) {
	int fd = file_with("abc");
	OK(sync_file_range(fd, 0, 0, SYNC_FILE_RANGE_WRITE));
	OK(fdatasync(fd));
	EQ(posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED), 0);
	OK(readahead(fd, 0, 3));
	TAKE(fd, "abc");
}
CASE(cachestat) {
	static uint64_t range[2], counts[5];
	NEED(syscall(451, file_with("abc"), range, counts, 0));
	CHECK(counts[0] <= 1);
}
CASE(sendfile) {
	OK(pipe(ends));
	EQ(sendfile(ends[1], file_with("hello"), &from, 3), 3);
	EQ(from, 4);
	TAKE(ends[0], "ell");
}
CASE(copy_file_range) {
	int out = OK(open("copy", O_RDWR | O_CREAT, 0600));
	EQ(NEED(copy_file_range(file_with("hello"), &from, out, &to, 3, 0)), 3);
	EQ(from + to, 9);
	TAKE(out, "\0\0ell");
}
CASE(splice_both_ways) {
	int fd = file_with("hello");
	int out = OK(open("copy", O_RDWR | O_CREAT, 0600));
	OK(pipe(ends));
	EQ(splice(fd, &from, ends[1], 0, 3, 0), 3);
	EQ(splice(ends[0], 0, out, &to, 3, 0), 3);
	EQ(from + to, 9);
}
CASE(tee) {
	static int other[2];
	OK(pipe(ends));
	OK(pipe(other));
	put(ends[1], "abc");
	EQ(tee(ends[0], other[1], 10, 0), 3);
	TAKE(other[0], "abc");
	TAKE(ends[0], "abc");
}
CASE(vmsplice_both_ways) {
	OK(pipe(ends));
	EQ(vmsplice(ends[1], words, 3, 0), 7);
	EQ(vmsplice(ends[0], pieces, 3, 0), 7);
	SAME(second, " two");
}
CASE(pipe_old_call) {
	OK(syscall(SYS_pipe, ends));
	OK(close(ends[1]));
	EQ(read(ends[0], buf, 1), 0);
}
CASE(pipe_nonblocking) {
	OK(pipe2(ends, O_NONBLOCK));
	FAILS(read(ends[0], buf, 1), EAGAIN);
}
CASE(pipe_of_packets) {
	OK(pipe2(ends, O_DIRECT));
	put(ends[1], "one");
	put(ends[1], "two");
	TAKE(ends[0], "one");
}
CASE(pipe_fills_up) {
	OK(pipe2(ends, O_NONBLOCK));
	EQ(fcntl(ends[1], F_SETPIPE_SZ, PAGE), PAGE);
	EQ(write(ends[1], buf, 2 * PAGE), PAGE);
	FAILS(write(ends[1], buf, 1), EAGAIN);
}
CASE(fcntl_flags) {
	int fd = file_with("");
	OK(fcntl(fd, F_SETFL, O_APPEND));
	CHECK(OK(fcntl(fd, F_GETFL)) & O_APPEND);
	CHECK(OK(fcntl(fd, F_DUPFD_CLOEXEC, 50)) >= 50);
}
CASE(fcntl_owner) {
	static struct f_owner_ex owner;
	int fd = file_with("");
	OK(fcntl(fd, F_SETOWN, getpid()));
	OK(fcntl(fd, F_GETOWN_EX, &owner));
	EQ(owner.pid, getpid());
}
CASE(fcntl_lease) {
	OK(close(file_with("")));
	int fd = OK(open("file", O_RDONLY));
	NEED(fcntl(fd, F_SETLEASE, F_WRLCK));
	EQ(fcntl(fd, F_GETLEASE), F_WRLCK);
}
CASE(fcntl_unknown) { FAILS(fcntl(file_with(""), 9999, buf), EINVAL); }
CASE(lock_is_reported) {
	static struct flock found = {.l_type = F_RDLCK};
	OK(fcntl(file_with("hello"), F_SETLK, &lock));
	OK(fcntl(OK(open("file", O_RDWR)), F_OFD_GETLK, &found));
	EQ(found.l_pid, getpid());
	EQ(found.l_len, 2);
}
CASE(lock_is_reported_to_a_child) {
	int fd = file_with("hello");
	OK(fcntl(fd, F_SETLK, &lock));
	EXITS(CHILD(OK(fcntl(fd, F_GETLK, &lock)); EQ(lock.l_pid, getppid())), 0);
}
CASE(lock_wait_is_interrupted) {
	OK(fcntl(file_with("hello"), F_OFD_SETLK, &lock));
	INTERRUPTED(fcntl(OK(open("file", O_RDWR)), F_OFD_SETLKW, &lock));
}
CASE(lock_ends_with_its_descriptor) { // no copy of the process may hold the file open
	int fd = file_with("");
	OK(flock(fd, LOCK_EX));
	int other = OK(open("file", O_RDWR));
	FAILS(flock(other, LOCK_EX | LOCK_NB), EWOULDBLOCK);
	OK(close(fd));
	OK(flock(other, LOCK_EX | LOCK_NB));
}
CASE(flock_waits) {
	int fd = file_with("");
	OK(flock(fd, LOCK_EX));
	pid_t child = ONCE_ASLEEP(OK(flock(fd, LOCK_UN)));
	OK(flock(OK(open("file", O_RDWR)), LOCK_EX));
	EXITS(child, 0);
}
CASE(ioctl_bytes_to_read) {
	static int n;
	OK(ioctl(file_with("hello"), FIONREAD, &n));
	EQ(n, 5);
}
CASE(ioctl_writes_only_its_int) {
	int *n = (int *)before_guard(sizeof *n);
	OK(ioctl(file_with("hello"), FIONREAD, n));
	EQ(*n, 5);
}
CASE(ioctl_close_on_exec) {
	int fd = file_with("");
	OK(ioctl(fd, FIOCLEX));
	EQ(fcntl(fd, F_GETFD), FD_CLOEXEC);
}
CASE(ioctl_attributes) {
	static int flags = -1;
	NEED(ioctl(file_with(""), FS_IOC_GETFLAGS, &flags));
	EQ(flags & FS_IMMUTABLE_FL, 0);
}
CASE(ioctl_extents) {
	struct fiemap *extents = (struct fiemap *)private_pages(1);
	*extents = (struct fiemap){.fm_length = PAGE, .fm_extent_count = 4};
	NEED(ioctl(file_with("hello"), FS_IOC_FIEMAP, extents));
	EQ(extents->fm_mapped_extents, 1);
}
CASE(ioctl_unknown) { FAILS(ioctl(file_with(""), _IOR(0xee, 0xee, int), buf), ENOTTY); }
