package replay

import (
	"encoding/binary"
	"strconv"
	"strings"
	"sync"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/target"
)

// known lists the system calls whose effects on the process are known: the
// name, the number of arguments, and what each may write, as POINTER:SIZE.
// POINTER is an argument's number. SIZE is a number of bytes, r (the result) or
// aN (an argument), and may be followed by *FACTOR.
const known = `
read 3 1:r; pread64 4 1:r; write 3; pwrite64 4; writev 3; pwritev 4; pwritev2 4; readv 3; preadv 4; preadv2 4
open 2; openat 3; openat2 4; creat 2; close 1; close_range 3; lseek 3; dup 1; dup2 2; dup3 3; pipe 1 0:8; pipe2 2 0:8
stat 2 1:144; fstat 2 1:144; lstat 2 1:144; newfstatat 4 2:144; statx 5 4:256; statfs 2 1:120; fstatfs 2 1:120
access 2; faccessat 3; faccessat2 4; readlink 3 1:r; readlinkat 4 2:r; getdents 3 1:r; getdents64 3 1:r; getcwd 2 0:r
chdir 1; fchdir 1; chroot 1; rename 2; renameat 4; renameat2 5; mkdir 2; mkdirat 3; rmdir 1; link 2; linkat 5; unlink 1; unlinkat 3
symlink 2; symlinkat 3; chmod 2; fchmod 2; fchmodat 3; chown 3; fchown 3; lchown 3; fchownat 5; umask 1; mknod 3; mknodat 4
utime 2; utimes 2; utimensat 4; futimesat 3; truncate 2; ftruncate 2; fallocate 4; fadvise64 4; readahead 3; flock 2
fsync 1; fdatasync 1; sync 0; syncfs 1; sync_file_range 4; memfd_create 2; fcntl 2; ioctl 2
sendfile 4 2:8; splice 6 1:8 3:8; tee 4; copy_file_range 6 1:8 3:8
getxattr 4 2:r; lgetxattr 4 2:r; fgetxattr 4 2:r; listxattr 3 1:r; llistxattr 3 1:r; flistxattr 3 1:r
setxattr 5; lsetxattr 5; fsetxattr 5; removexattr 2; lremovexattr 2; fremovexattr 2
poll 3 0:a1*8; ppoll 4 0:a1*8 2:16; select 5 4:16; pselect6 6 4:16
epoll_create 1; epoll_create1 1; epoll_ctl 4; epoll_wait 4 1:r*12; epoll_pwait 5 1:r*12; epoll_pwait2 5 1:r*12
eventfd 1; eventfd2 2; signalfd 3; signalfd4 4; inotify_init 0; inotify_init1 1; inotify_add_watch 3; inotify_rm_watch 2
socket 3; socketpair 4 3:8; connect 3; bind 3; listen 2; shutdown 2; accept 3 1:128 2:4; accept4 4 1:128 2:4
getsockname 3 1:128 2:4; getpeername 3 1:128 2:4; setsockopt 5; getsockopt 5 4:4
sendto 4; sendmsg 3; sendmmsg 4 1:a2*64; recvfrom 4 1:r 4:128 5:4; recvmsg 3 1:56
mmap 6; munmap 2; mprotect 3; mremap 4; brk 1; madvise 3; msync 3; mlock 2; munlock 2; mlockall 1; munlockall 0; membarrier 2
rt_sigaction 4 2:32; rt_sigprocmask 4 2:8; rt_sigpending 2 0:8; rt_sigtimedwait 4 1:128; rt_sigsuspend 2; rt_sigreturn 0
rt_sigqueueinfo 3; rt_tgsigqueueinfo 4; sigaltstack 2 1:24; kill 2; tkill 2; tgkill 3; pause 0; pidfd_open 2; pidfd_send_signal 4
nanosleep 2 1:16; clock_nanosleep 4 3:16; alarm 1; getitimer 2 1:32; setitimer 3 2:32; times 1 0:32
time 1 0:8; gettimeofday 2 0:16 1:8; clock_gettime 2 1:16; clock_getres 2 1:16; getcpu 2 0:4 1:4; getrandom 3 0:r
timer_create 3 2:4; timer_settime 4 3:32; timer_gettime 2 1:32; timer_getoverrun 1; timer_delete 1
timerfd_create 2; timerfd_settime 4 3:32; timerfd_gettime 2 1:32
fork 0; clone 2; wait4 4 1:4 3:144; waitid 5 2:128 4:144; exit 1; exit_group 1; futex 2 0:4; set_tid_address 1; set_robust_list 2
getpid 0; getppid 0; gettid 0; getuid 0; geteuid 0; getgid 0; getegid 0; getpgrp 0; getpgid 1; getsid 1; setsid 0; setpgid 2
setuid 1; setgid 1; setreuid 2; setregid 2; setresuid 3; setresgid 3; setgroups 2; getgroups 2 1:r*4
getresuid 3 0:4 1:4 2:4; getresgid 3 0:4 1:4 2:4; capget 2 0:8 1:24; prctl 1; arch_prctl 2 1:8
uname 1 0:390; sysinfo 1 0:112; getrlimit 2 1:16; setrlimit 2; prlimit64 4 3:16; getrusage 2 1:144; getpriority 2; setpriority 3
sched_yield 0; sched_getaffinity 3 2:r; sched_setaffinity 3; sched_getparam 2 1:4; sched_setparam 2; sched_getscheduler 1
sched_setscheduler 3; sched_get_priority_max 1; sched_get_priority_min 1
semget 3; semop 3; semtimedop 4; msgget 2; msgsnd 4; shmget 3; mq_open 2; mq_unlink 1; mq_timedsend 5; mq_timedreceive 5 1:r 3:4`

// A signature is an entry of that list.
type signature struct {
	name    string
	known   bool
	args    int
	outputs []output
	sends   bool // the bytes at its second argument
}

type output struct {
	pointer int
	count   string // "", "r" or an argument
	factor  uint64
}

var signatures = sync.OnceValue(func() map[int]signature {
	const numbers = 512
	byName, all := map[string]signature{}, map[int]signature{}
	for entry := range strings.FieldsFuncSeq(known, func(r rune) bool { return r == ';' || r == '\n' }) {
		words := strings.Fields(entry)
		s := signature{known: true, args: int(words[1][0] - '0'), sends: words[0] == "write" || words[0] == "pwrite64" || words[0] == "sendto"}
		for _, word := range words[2:] {
			o, size := output{pointer: int(word[0] - '0')}, word[2:]
			if size[0] > '9' {
				o.count, size, _ = strings.Cut(size, "*")
			}
			o.factor, _ = strconv.ParseUint(size, 10, 64)
			o.factor = max(o.factor, 1)
			s.outputs = append(s.outputs, o)
		}
		byName[words[0]] = s
	}
	for n := range numbers {
		s := byName[arch.AMD64.SyscallName(n)]
		s.name = arch.AMD64.SyscallName(n)
		all[n] = s
	}
	return all
})

func (e *event) name() string {
	if name := signatures()[e.number].name; name != "" {
		return name
	}
	return "system call " + strconv.Itoa(e.number)
}

// word reads one, or gives 0 where the kernel could not have read it either.
func word(m target.Memory, addr uint64) uint64 {
	var p [8]byte
	copy(p[:], readSome(m, addr, 8))
	return binary.LittleEndian.Uint64(p[:])
}

// keepOutputs logs what a call may have written, and reports whether that is known.
func (e *event) keepOutputs(m target.Memory) bool {
	s, done := signatures()[e.number], e.result
	if e.failed() {
		done = 0
	}
	for _, o := range s.outputs {
		count := uint64(1)
		if o.count == "r" {
			count = done
		} else if o.count != "" {
			count = min(e.args[o.count[1]-'0']&(1<<32-1), 1<<20)
		}
		e.keep(m, e.args[o.pointer], count*o.factor)
	}
	switch a := e.args; s.name {
	case "readv", "preadv", "preadv2":
		e.keepVector(m, a[1], a[2], done)
	case "recvmsg":
		e.keep(m, word(m, a[1]), 128)
		e.keepVector(m, word(m, a[1]+16), word(m, a[1]+24), done)
		e.keep(m, word(m, a[1]+32), min(word(m, a[1]+40), 1<<20))
	case "select", "pselect6":
		for _, set := range a[1:4] {
			e.keep(m, set, (min(a[0]&(1<<32-1), 1<<24)+63)/64*8)
		}
	case "getsockopt":
		e.keep(m, a[3], min(word(m, a[4])&(1<<32-1), 1<<20))
	case "clone":
		const cloneVM = 0x100
		e.keep(m, a[2], 4)
		return a[0]&cloneVM == 0
	case "mmap":
		return e.failed() || e.keepMapping(m)
	case "fcntl", "ioctl", "prctl":
		return e.keepCommand(m, s.name) || e.failed()
	}
	return s.known
}

func (e *event) keepVector(m target.Memory, vector, count, total uint64) {
	for i := uint64(0); i < count&(1<<32-1) && total > 0; i++ {
		size := min(word(m, vector+16*i+8), total)
		e.keep(m, word(m, vector+16*i), size)
		total -= size
	}
}

// keepMapping logs the contents of a file that has been mapped. For a large one a checkpoint is cheaper.
func (e *event) keepMapping(m target.Memory) bool {
	const readable, anonymous, large = 1, 0x20, 32 << 20
	if e.args[3]&anonymous != 0 {
		return true
	}
	if e.args[1] > large || e.args[2]&readable == 0 {
		return false
	}
	e.keep(m, e.result, (e.args[1]+target.PageSize-1)&^(target.PageSize-1))
	return true
}

// keepCommand handles the calls that do many things. For the commands that
// it knows, any result is a small structure at the argument after the command.
func (e *event) keepCommand(m target.Memory, name string) bool {
	const enough = 64
	command, pointer, ok := uint32(e.args[1]), e.args[2], false
	switch name {
	case "fcntl":
		ok = command <= 38 || command >= 1024 && command <= 1038
	case "ioctl":
		ok = command>>8&0xff == 'T' && command>>16&0x3fff <= enough // terminals, FIONREAD and the like
	default:
		const setName, getName, capabilities, nameMemory = 15, 16, 23, 0x53564d41
		command, pointer = uint32(e.args[0]), e.args[1]
		ok = command <= 8 || command == setName || command == getName || command == capabilities || command == nameMemory
	}
	e.keep(m, pointer, enough)
	return ok
}

// obstacle says why the recording cannot go on past a call that is about to be made, if it cannot.
func (e *event) obstacle(m target.Memory) string {
	const cloneVM, cloneVfork = 0x100, 0x4000
	switch name, flags := e.name(), e.args[0]; name {
	case "execve", "execveat":
		return "it runs another program (" + name + ")"
	case "io_setup", "io_uring_setup", "io_uring_enter", "io_submit", "userfaultfd":
		return "it calls " + name + ", with which the kernel writes to memory at any time"
	case "clone3", "clone":
		if name == "clone3" {
			flags = word(m, flags)
		}
		if flags&(cloneVM|cloneVfork) == cloneVM {
			return "it starts a thread (" + name + ")"
		}
	}
	return ""
}
