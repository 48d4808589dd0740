package syscalls

import (
	"strconv"
	"strings"
)

// constants names the values of a kind of argument. Each has a prefix; a mask, with the names of the values
// under it, in order unless they say their number; and after a bar the flags, which go up by bits in the same way.
var constants = map[string]string{
	"open": "O_ 3 RDONLY WRONLY RDWR | 0x40=CREAT EXCL NOCTTY TRUNC APPEND NONBLOCK 0x101000=SYNC 0x1000=DSYNC ASYNC DIRECT LARGEFILE " +
		"0x20000=NOFOLLOW NOATIME CLOEXEC 0x200000=PATH 0x410000=TMPFILE 0x10000=DIRECTORY",
	"cloexec":   "O_ 0 | 0x800=NONBLOCK 0x4000=DIRECT 0x80000=CLOEXEC",
	"atflags":   "AT_ 0 | 0x100=SYMLINK_NOFOLLOW REMOVEDIR SYMLINK_FOLLOW NO_AUTOMOUNT EMPTY_PATH",
	"eaccess":   "AT_ 0 | 0x100=SYMLINK_NOFOLLOW EACCESS 0x1000=EMPTY_PATH",
	"whence":    "SEEK_ -1 SET CUR END DATA HOLE",
	"prot":      "PROT_ 0 NONE | 1=READ WRITE EXEC",
	"map":       "MAP_ 0xf 1=SHARED PRIVATE SHARED_VALIDATE | 0x10=FIXED ANONYMOUS 32BIT 0x100=GROWSDOWN 0x800=DENYWRITE EXECUTABLE LOCKED NORESERVE POPULATE NONBLOCK STACK HUGETLB SYNC FIXED_NOREPLACE",
	"advice":    "MADV_ -1 NORMAL RANDOM SEQUENTIAL WILLNEED DONTNEED 8=FREE REMOVE DONTFORK DOFORK MERGEABLE UNMERGEABLE HUGEPAGE NOHUGEPAGE DONTDUMP DODUMP",
	"how":       "SIG_ -1 BLOCK UNBLOCK SETMASK",
	"ioctl":     " -1 0x5401=TCGETS TCSETS TCSETSW TCSETSF 0x540f=TIOCGPGRP TIOCSPGRP 0x5413=TIOCGWINSZ TIOCSWINSZ 0x541b=FIONREAD 0x5421=FIONBIO 0x5450=FIONCLEX FIOCLEX",
	"fcntl":     "F_ -1 DUPFD GETFD SETFD GETFL SETFL GETLK SETLK SETLKW SETOWN GETOWN 1030=DUPFD_CLOEXEC SETPIPE_SZ GETPIPE_SZ ADD_SEALS GET_SEALS",
	"access":    " 0 F_OK | 4=R_OK 2=W_OK 1=X_OK",
	"poll":      "POLL 0 | 1=IN PRI OUT ERR HUP NVAL RDNORM RDBAND WRNORM WRBAND",
	"clock":     "CLOCK_ -1 REALTIME MONOTONIC PROCESS_CPUTIME_ID THREAD_CPUTIME_ID MONOTONIC_RAW REALTIME_COARSE MONOTONIC_COARSE BOOTTIME",
	"family":    "AF_ -1 UNSPEC UNIX INET 10=INET6 16=NETLINK PACKET 40=VSOCK",
	"socket":    "SOCK_ 0xf 1=STREAM DGRAM RAW RDM SEQPACKET | 0x80000=CLOEXEC 0x800=NONBLOCK",
	"sockflags": "SOCK_ 0 | 0x80000=CLOEXEC 0x800=NONBLOCK",
	"msg":       "MSG_ 0 | 1=OOB PEEK DONTROUTE CTRUNC 0x20=TRUNC DONTWAIT EOR WAITALL 0x4000=NOSIGNAL MORE 0x40000000=CMSG_CLOEXEC",
	"clone": " 0xff 17=SIGCHLD | 0x100=CLONE_VM CLONE_FS CLONE_FILES CLONE_SIGHAND CLONE_PIDFD CLONE_PTRACE CLONE_VFORK CLONE_PARENT CLONE_THREAD CLONE_NEWNS " +
		"CLONE_SYSVSEM CLONE_SETTLS CLONE_PARENT_SETTID CLONE_CHILD_CLEARTID CLONE_DETACHED CLONE_UNTRACED CLONE_CHILD_SETTID",
	"wait":   " 0 | 1=WNOHANG WSTOPPED WEXITED WCONTINUED 0x1000000=WNOWAIT 0x40000000=__WALL __WCLONE",
	"rlimit": "RLIMIT_ -1 CPU FSIZE DATA STACK CORE RSS NPROC NOFILE MEMLOCK AS LOCKS SIGPENDING MSGQUEUE NICE RTPRIO RTTIME",
	"arch":   "ARCH_ -1 0x1001=SET_GS SET_FS GET_FS GET_GS",
	"futex": "FUTEX_ 0xff WAIT WAKE FD REQUEUE CMP_REQUEUE WAKE_OP LOCK_PI UNLOCK_PI TRYLOCK_PI WAIT_BITSET WAKE_BITSET " +
		"128=WAIT_PRIVATE WAKE_PRIVATE 131=REQUEUE_PRIVATE CMP_REQUEUE_PRIVATE WAKE_OP_PRIVATE 137=WAIT_BITSET_PRIVATE WAKE_BITSET_PRIVATE | 256=CLOCK_REALTIME",
	"sa":     "SA_ 0 | 0x4000000=RESTORER ONSTACK RESTART 0x40000000=NODEFER RESETHAND 1=NOCLDSTOP NOCLDWAIT SIGINFO",
	"random": "GRND_ 0 | 1=NONBLOCK RANDOM INSECURE",
	"file":   "S_IF -1 0x1000=IFO 0x2000=CHR 0x4000=DIR 0x6000=BLK 0x8000=REG 0xa000=LNK 0xc000=SOCK",
}

// spell writes a value by the names of its kind. What has no name is left in hexadecimal.
func spell(kind string, v uint64) string {
	words := strings.Split(kind, " ")
	mask, _ := strconv.ParseInt(words[1], 0, 64)
	var names []string
	left, flags, n := v, false, uint64(0)
	for _, word := range words[2:] {
		if number, name, ok := strings.Cut(word, "="); ok {
			n, _ = strconv.ParseUint(number, 0, 64)
			word = name
		}
		switch {
		case word == "|":
			flags = true
		case flags && left&n == n:
			names, left = append(names, words[0]+word), left&^n
		case !flags && (mask != 0 && v&uint64(mask) == n || v == n):
			names, left = append(names, words[0]+word), left&^n
		}
		if n++; flags {
			n = 2 * (n - 1)
		}
	}
	if left != 0 || names == nil {
		names = append(names, hex(left))
	}
	return strings.Join(names, "|")
}
