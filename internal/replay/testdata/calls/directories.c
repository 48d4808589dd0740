// Names of files, and what is known about them.
#include "calls.h"
#include <dirent.h>
#include <sys/statfs.h>
#include <sys/xattr.h>
#include <utime.h>

static struct stat st;
static struct statfs fs;

static struct stat *stat_of(const char *path) {
	OK(lstat(path, &st));
	return &st;
}

static int file_with_attribute(void) {
	int fd = file_with("");
	NEED(fsetxattr(fd, "user.colour", "green", 5, 0));
	return fd;
}

CASE(stat_old_calls) {
	static struct stat all[3];
	OK(syscall(SYS_fstat, file_with("abc"), &all[0]));
	OK(syscall(SYS_stat, "file", &all[1]));
	OK(syscall(SYS_lstat, "file", &all[2]));
	EQ(all[0].st_size + all[1].st_size + all[2].st_size, 9);
}
CASE(stat_missing) { FAILS(stat("missing", &st), ENOENT); }
CASE(stat_faults_part_way) { FAILS(syscall(SYS_stat, ".", before_guard(64)), EFAULT); }
CASE(fstatat_empty_path) {
	OK(fstatat(file_with("abc"), "", &st, AT_EMPTY_PATH));
	EQ(st.st_size, 3);
}
CASE(statx) {
	static struct statx x;
	file_with("abc");
	OK(statx(AT_FDCWD, "file", 0, STATX_ALL, &x));
	EQ(x.stx_size, 3);
}
CASE(statfs) {
	OK(statfs(".", &fs));
	CHECK(fs.f_bsize > 0);
}
CASE(fstatfs) {
	OK(pipe(ends));
	OK(fstatfs(ends[0], &fs));
	EQ(fs.f_type, 0x50495045);
}
CASE(ustat) {
	memset(buf, '#', 33);
	NEED(syscall(SYS_ustat, stat_of("/proc")->st_dev, buf));
	SAME(buf + 31, "\0#");
}
CASE(sysfs) {
	NEED(syscall(SYS_sysfs, 2, 0, buf));
	EQ(syscall(SYS_sysfs, 1, buf), 0);
}
CASE(access) {
	file_with("");
	OK(access("file", R_OK | W_OK));
	FAILS(faccessat(AT_FDCWD, "file", X_OK, AT_EACCESS), EACCES);
}
CASE(mkdir_and_rmdir) {
	OK(mkdir("a", 0700));
	OK(mkdirat(AT_FDCWD, "a/b", 0700));
	FAILS(rmdir("a"), ENOTEMPTY);
	OK(unlinkat(AT_FDCWD, "a/b", AT_REMOVEDIR));
	OK(rmdir("a"));
}
CASE(chdir_and_getcwd) {
	int here = OK(open(".", O_RDONLY));
	OK(mkdir("below", 0700));
	OK(chdir("below"));
	CHECK(strstr(getcwd(buf, sizeof buf), "/below"));
	OK(fchdir(here));
	OK(rmdir("below"));
}
CASE(getcwd_without_room) { FAILS(syscall(SYS_getcwd, buf, 2), ERANGE); }
CASE(getdents) {
	file_with("");
	long size = OK(syscall(SYS_getdents, OK(open(".", O_RDONLY)), buf, sizeof buf));
	CHECK(memmem(buf, size, "file", 5));
}
CASE(getdents64_in_pieces) {
	int entries = 0;
	file_with("");
	int fd = OK(open(".", O_RDONLY));
	while (OK(getdents64(fd, buf + 32 * entries, 32)) > 0)
		entries++;
	EQ(entries, 3);
}
CASE(scandir) {
	static struct dirent **names;
	file_with("");
	EQ(scandir(".", &names, 0, alphasort), 3);
	SAME(names[2]->d_name, "file");
}
CASE(link_and_unlink) {
	file_with("abc");
	OK(link("file", "second"));
	OK(linkat(AT_FDCWD, "file", AT_FDCWD, "third", 0));
	OK(unlink("file"));
	EQ(stat_of("third")->st_nlink, 2);
}
CASE(unlinked_file_stays_open) {
	int fd = file_with("abc");
	OK(unlink("file"));
	TAKE(fd, "abc");
}
CASE(readlink) {
	OK(symlink("target", "link"));
	EQ(readlink("link", buf, sizeof buf), 6);
	SAME(buf, "target");
}
CASE(readlinkat_cut_short) {
	OK(symlinkat("target", AT_FDCWD, "link"));
	EQ(readlinkat(AT_FDCWD, "link", buf, 3), 3);
	SAME(buf, "tar\0");
}
CASE(symlink_loop) {
	OK(symlink("link", "link"));
	FAILS(open("link", O_RDONLY), ELOOP);
}
CASE(rename) {
	file_with("abc");
	OK(rename("file", "second"));
	OK(renameat(AT_FDCWD, "second", AT_FDCWD, "third"));
	SAME(slurp("third"), "abc");
}
CASE(rename_exchange) {
	file_with("abc");
	OK(mkdir("other", 0700));
	NEED(renameat2(AT_FDCWD, "file", AT_FDCWD, "other", RENAME_EXCHANGE));
	CHECK(S_ISDIR(stat_of("file")->st_mode));
}
CASE(chmod) {
	OK(fchmod(file_with(""), 0400));
	OK(chmod("file", 0440));
	OK(fchmodat(AT_FDCWD, "file", 0640, 0));
	EQ(stat_of("file")->st_mode & 0777, 0640);
}
CASE(chown) {
	OK(fchown(file_with(""), geteuid(), -1));
	OK(chown("file", -1, getegid()));
	OK(lchown("file", -1, -1));
	OK(fchownat(AT_FDCWD, "file", -1, -1, 0));
	EQ(stat_of("file")->st_gid, getegid());
}
CASE(umask) {
	EQ(umask(077), 022);
	OK(syscall(SYS_mknod, "fifo", S_IFIFO | 0666, 0));
	EQ(stat_of("fifo")->st_mode, S_IFIFO | 0600);
}
CASE(utime) {
	file_with("");
	OK(syscall(SYS_utime, "file", &(struct utimbuf){1, 2}));
	EQ(stat_of("file")->st_mtime, 2);
	OK(syscall(SYS_utimes, "file", (struct timeval[]){{3}, {4}}));
	EQ(stat_of("file")->st_mtime, 4);
}
CASE(utimensat) {
	OK(futimens(file_with(""), (struct timespec[]){{0, UTIME_OMIT}, {5}}));
	EQ(stat_of("file")->st_mtime, 5);
}
CASE(name_to_handle) {
	static int mount;
	struct file_handle *handle = (struct file_handle *)private_pages(1);
	handle->handle_bytes = MAX_HANDLE_SZ;
	NEED(name_to_handle_at(AT_FDCWD, ".", handle, &mount, 0));
	int size = handle->handle_bytes;
	handle->handle_bytes = 0;
	FAILS(name_to_handle_at(AT_FDCWD, ".", handle, &mount, 0), EOVERFLOW);
	EQ(handle->handle_bytes, size);
}
CASE(getxattr) {
	EQ(fgetxattr(file_with_attribute(), "user.colour", buf, 99), 5);
	EQ(getxattr("file", "user.colour", buf + 5, 99), 5);
	EQ(lgetxattr("file", "user.colour", buf + 10, 99), 5);
	SAME(buf, "greengreengreen");
}
CASE(getxattr_asks_the_size) {
	EQ(fgetxattr(file_with_attribute(), "user.colour", buf, 0), 5);
	FAILS(getxattr("file", "user.colour", buf, 2), ERANGE);
	EQ(buf[0], 0);
}
CASE(getxattrat) {
	struct { char *value; uint32_t size, flags; } args = {buf, 99};
	file_with_attribute();
	EQ(NEED(syscall(464, AT_FDCWD, "file", 0, "user.colour", &args, sizeof args)), 5);
	SAME(buf, "green");
}
CASE(listxattr) {
	long size = OK(flistxattr(file_with_attribute(), buf, PAGE));
	EQ(listxattr("file", buf + PAGE, PAGE), size);
	CHECK(memmem(buf + PAGE, size, "user.colour", 12));
}
CASE(removexattr) {
	OK(fremovexattr(file_with_attribute(), "user.colour"));
	FAILS(getxattr("file", "user.colour", buf, 99), ENODATA);
}
CASE(listmount_and_statmount) {
	static uint64_t ids[4], request[3] = {24, -1};
	CHECK(NEED(syscall(458, request, ids, COUNT(ids), 0)) > 0);
	request[1] = ids[0];
	request[2] = 0x3f;
	NEED(syscall(457, request, buf, sizeof buf, 0));
	CHECK(*(uint32_t *)buf >= 512);
}
CASE(proc_stat) { EQ(atoi(slurp("/proc/self/stat")), getpid()); }
CASE(proc_maps) { CHECK(strstr(slurp("/proc/self/maps"), "r-xp")); }
CASE(proc_cmdline) { CHECK(strcmp(strchr(slurp("/proc/self/cmdline"), 0) + 1, case_name) == 0); }
CASE(proc_descriptor_opened_again) {
	snprintf(buf, sizeof buf, "/proc/self/fd/%d", file_with("abc"));
	TAKE(OK(open(buf, O_RDONLY)), "abc");
}
