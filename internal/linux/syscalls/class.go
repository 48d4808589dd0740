package syscalls

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/cqct/cqct/internal/suggest"
)

// classes is the sets of calls that strace names with a percent sign.
var classes = map[string]string{
	"file": `execve execveat getcwd access faccessat faccessat2 stat lstat stat64 lstat64 newfstatat fstatat64 statx statfs statfs64 open openat openat2 creat
		chdir chroot truncate truncate64 rename renameat renameat2 mkdir mkdirat rmdir link linkat unlink unlinkat symlink symlinkat readlink readlinkat
		chmod fchmodat fchmodat2 chown lchown chown32 lchown32 fchownat utime utimes futimesat utimensat mknod mknodat mount umount umount2 pivot_root acct
		swapon swapoff quotactl uselib setxattr lsetxattr getxattr lgetxattr listxattr llistxattr removexattr lremovexattr inotify_add_watch fanotify_mark
		name_to_handle_at open_tree move_mount fsconfig fspick mount_setattr`,
	"desc": `read write pread64 pwrite64 readv writev preadv pwritev preadv2 pwritev2 open openat openat2 creat close fstat fstat64 newfstatat fstatat64 statx
		fstatfs fstatfs64 lseek _llseek mmap mmap2 ioctl pipe pipe2 dup dup2 dup3 fcntl fcntl64 flock fsync fdatasync syncfs sync_file_range ftruncate
		ftruncate64 fallocate fadvise64 readahead getdents getdents64 fchdir fchmod fchmodat fchmodat2 fchown fchown32 fchownat faccessat faccessat2 mkdirat mknodat
		unlinkat renameat renameat2 linkat symlinkat readlinkat futimesat utimensat execveat fsetxattr fgetxattr flistxattr fremovexattr poll ppoll select
		_newselect pselect6 epoll_create epoll_create1 epoll_ctl epoll_wait epoll_pwait epoll_pwait2 eventfd eventfd2 signalfd signalfd4 timerfd_create
		timerfd_settime timerfd_gettime inotify_init inotify_init1 inotify_add_watch inotify_rm_watch fanotify_init fanotify_mark sendfile sendfile64 splice tee
		vmsplice copy_file_range memfd_create memfd_secret userfaultfd perf_event_open bpf setns finit_module name_to_handle_at open_by_handle_at
		mq_open mq_timedsend mq_timedreceive mq_notify mq_getsetattr pidfd_open pidfd_getfd pidfd_send_signal process_madvise io_uring_setup io_uring_enter
		io_uring_register open_tree move_mount fsopen fsconfig fsmount fspick mount_setattr`,
	"network": `socket socketpair socketcall bind listen accept accept4 connect shutdown getsockname getpeername getsockopt setsockopt
		sendto recvfrom sendmsg recvmsg sendmmsg recvmmsg sendfile sendfile64`,
	"process": "fork vfork clone clone3 execve execveat exit exit_group wait4 waitid waitpid kill tkill tgkill rt_sigqueueinfo rt_tgsigqueueinfo pidfd_send_signal",
	"signal": `rt_sigaction rt_sigprocmask rt_sigreturn rt_sigpending rt_sigtimedwait rt_sigqueueinfo rt_tgsigqueueinfo rt_sigsuspend sigaltstack pause kill tkill
		tgkill signalfd signalfd4 pidfd_send_signal signal sigaction sigprocmask sigreturn sigpending sigsuspend io_uring_enter`,
	"ipc": "ipc shmget shmat shmdt shmctl semget semop semtimedop semctl msgget msgsnd msgrcv msgctl",
	"memory": `brk mmap mmap2 munmap mremap mprotect pkey_mprotect msync mincore madvise mlock mlock2 munlock mlockall munlockall shmat shmdt remap_file_pages
		mbind set_mempolicy get_mempolicy migrate_pages move_pages io_setup io_destroy io_uring_register map_shadow_stack mseal`,
	"creds": `getuid geteuid getgid getegid setuid setgid setreuid setregid setresuid getresuid setresgid getresgid setfsuid setfsgid getgroups setgroups
		capget capset prctl getuid32 geteuid32 getgid32 getegid32 setuid32 setgid32`,
	"clock":  "time gettimeofday settimeofday adjtimex clock_gettime clock_settime clock_getres clock_adjtime",
	"stat":   "stat stat64",
	"lstat":  "lstat lstat64",
	"fstat":  "fstat fstat64 newfstatat fstatat64 statx",
	"%stat":  "stat stat64 lstat lstat64 fstat fstat64 newfstatat fstatat64 statx",
	"statfs": "statfs statfs64",
}

// Classes lists the names of those.
func Classes() (names []string) {
	for name := range maps.Keys(classes) {
		names = append(names, "%"+name)
	}
	slices.Sort(names)
	return names
}

// Select returns the calls that a list names, as strace's -e trace= takes it. Its items are names, classes such as %file, and regular
// expressions after a slash. One that starts with a question mark may name nothing. A list that starts with ! names all the others.
func Select(list string) (map[string]bool, error) {
	list, others := strings.CutPrefix(strings.TrimPrefix(strings.TrimSpace(list), "trace="), "!")
	chosen := map[string]bool{}
	for item := range strings.SplitSeq(list, ",") {
		item, optional := strings.CutPrefix(strings.TrimSpace(item), "?")
		names, err := named(item)
		if err != nil && !optional {
			return nil, err
		}
		for _, name := range names {
			chosen[name] = true
		}
	}
	selected := map[string]bool{}
	for _, name := range Names() {
		if chosen[name] != others {
			selected[name] = true
		}
	}
	return selected, nil
}

func named(item string) ([]string, error) {
	if pattern, ok := strings.CutPrefix(item, "/"); ok {
		re, err := regexp.CompilePOSIX(pattern)
		if err != nil {
			return nil, err
		}
		names := slices.DeleteFunc(slices.Clone(Names()), func(name string) bool { return !re.MatchString(name) })
		if len(names) == 0 {
			return nil, fmt.Errorf("no system call matches %s", item)
		}
		return names, nil
	}
	item = strings.ToLower(item)
	class := strings.TrimPrefix(item, "%")
	if class == "net" {
		class = "network"
	}
	switch {
	case slices.Contains(Names(), item):
		return []string{item}, nil
	case item == "all":
		return Names(), nil
	case item == "none":
		return nil, nil
	case classes[class] != "":
		return strings.Fields(classes[class]), nil
	}
	return nil, suggest.Name(fmt.Errorf("there is no system call or class %q", item), item, slices.Values(slices.Concat(Names(), Classes())))
}
