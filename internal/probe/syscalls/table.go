// Package syscalls knows the arguments of Linux's system calls, and writes a call as strace does.
package syscalls

import (
	"slices"
	"strings"
	"sync"

	"github.com/cqct/cqct/internal/arch"
)

// A Signature is what a system call takes and gives.
type Signature struct {
	Name   string
	Args   []Arg // nil if they are not known
	Result string
}

// An Arg is a parameter under the name that SystemTap gives it.
type Arg struct {
	Name, Kind string
	Out        bool // the kernel fills in what it points at
}

// Each line has names of calls, their parameters as name:kind with > marking output, and after = the result's kind.
// A parameter with no kind is an int. The kinds are in format.go.
const signatures = `
read: fd buf:>data count:size
write: fd buf:data count:size
pread64: fd buf:>data count:size offset:long
pwrite64: fd buf:data count:size offset:long
readv: fd vector:>iov count
writev: fd vector:iov count
preadv: fd vector:>iov count offset:long
pwritev: fd vector:iov count offset:long
open: filename:path flags:open mode:creat
openat: dfd:at filename:path flags:open mode:creat
openat2: dfd:at filename:path how:ptr size:size
creat mkdir chmod: pathname:path mode:oct
mkdirat fchmodat: dirfd:at pathname:path mode:oct
fchmod: fd mode:oct
close fsync fdatasync fchdir dup syncfs: fd
close_range: first last:uint flags:hex
dup2: oldfd newfd
dup3: oldfd newfd flags:cloexec
stat lstat: filename:path buf:>stat
fstat: fd buf:>stat
newfstatat: dfd:at filename:path buf:>stat flags:atflags
statx: dfd:at filename:path flags:atflags mask:hex buf:ptr
statfs stat64 lstat64 utime utimes: path:path buf:ptr
fstatfs fstat64: fd buf:ptr
lseek: fd offset:long whence:whence
mmap mmap2: start:ptr length:size prot:prot flags:map fd offset:hex = ptr
mprotect: addr:ptr len:size prot:prot
munmap mlock munlock: start:ptr length:size
mremap: old_address:ptr old_size:size new_size:size flags:hex = ptr
madvise: start:ptr length:size advice:advice
msync: start:ptr length:size flags:hex
brk: brk:ptr = ptr
rt_sigaction: sig:signal act:action oact:>action sigsetsize:size
rt_sigprocmask: how:how set:sigset oldset:>sigset sigsetsize:size
rt_sigsuspend: set:sigset sigsetsize:size
rt_sigtimedwait: set:sigset info:ptr timeout:time sigsetsize:size
sigaltstack: uss:ptr uoss:ptr
ioctl: fd request:ioctl argp:ptr
fcntl fcntl64: fd cmd:fcntl arg:hex
flock listen shutdown: fd operation
access: pathname:path mode:access
faccessat: dirfd:at pathname:path mode:access
faccessat2: dirfd:at pathname:path mode:access flags:eaccess
pipe: fildes:>pair
pipe2: fildes:>pair flags:cloexec
poll: ufds:polls nfds:size timeout
ppoll: ufds:polls nfds:size timeout:time sigmask:sigset sigsetsize:size
select pselect6: n readfds:ptr writefds:ptr exceptfds:ptr timeout:ptr
epoll_create1 inotify_init1: flags:cloexec
epoll_ctl: epfd op fd event:ptr
epoll_wait epoll_pwait: epfd events:ptr maxevents timeout
eventfd2: initval:uint flags:cloexec
nanosleep: req:time rem:ptr
clock_nanosleep: which_clock:clock flags:hex req:time rem:ptr
clock_gettime clock_getres: clk_id:clock tp:>time
gettimeofday: tv:ptr tz:ptr
getpid getppid gettid getuid geteuid getgid getegid getpgrp setsid sched_yield pause fork vfork sync munlockall vhangup inotify_init rt_sigreturn restart_syscall:
getpgid getsid: pid
setpgid: pid pgid
setuid setgid: id
alarm: seconds:uint
umask: mask:oct = oct
sendfile: out_fd in_fd offset:ptr count:size
copy_file_range splice: fd_in off_in:ptr fd_out off_out:ptr len:size flags:hex
socket: family:family type:socket protocol
socketpair: family:family type:socket protocol sv:>pair
connect bind: sockfd addr:sockaddr addrlen
accept getsockname getpeername: sockfd addr:>sockaddr addrlen:ptr
accept4: sockfd addr:>sockaddr addrlen:ptr flags:sockflags
sendto: s buf:data len:size flags:msg to:sockaddr tolen
recvfrom: s buf:>data len:size flags:msg addr:>sockaddr addrlen:ptr
sendmsg recvmsg: s msg:ptr flags:msg
setsockopt: fd level optname optval:ptr optlen
getsockopt: fd level optname optval:ptr optlen:ptr
clone: flags:clone stack:ptr parent_tid:ptr child_tid:ptr tls:ptr
clone3 set_robust_list: head:ptr size:size
execve: filename:path args:argv env:envp
execveat: fd:at filename:path args:argv env:envp flags:atflags
exit exit_group: status
wait4: pid status:>status options:wait rusage:ptr
waitid: which pid info:ptr options:wait rusage:ptr
kill tkill: pid sig:signal
tgkill: tgid pid sig:signal
uname sysinfo times set_tid_address time: buf:ptr
truncate: path:path length:long
ftruncate: fd length:long
fallocate: fd mode offset:long len:long
fadvise64: fd offset:long len:long advice
getdents getdents64: fd dirp:ptr count:size
getcwd: buf:>text size:size
chdir rmdir unlink chroot: pathname:path
unlinkat: dfd:at pathname:path flag:atflags
rename link symlink: oldpath:path newpath:path
renameat: olddfd:at oldname:path newdfd:at newname:path
renameat2 linkat: olddfd:at oldname:path newdfd:at newname:path flags:hex
symlinkat: oldname:path newdfd:at newname:path
readlink: path:path buf:>data bufsiz:size
readlinkat: dfd:at path:path buf:>data bufsiz:size
chown lchown: path:path owner group
fchown: fd owner group
fchownat: dirfd:at pathname:path owner group flags:atflags
utimensat: dfd:at filename:path utimes:ptr flags:atflags
mknodat: dirfd:at pathname:path mode:oct dev:hex
getxattr lgetxattr: path:path name:path value:>data size:size
inotify_add_watch: fd path:path mask:hex
mount: source:path target:path filesystemtype:path mountflags:hex data:ptr
umount2 memfd_create: target:path flags:hex
getrlimit: resource:rlimit rlim:>limits
setrlimit: resource:rlimit rlim:limits
prlimit64: pid resource:rlimit new_rlim:limits old_rlim:>limits
getrusage: who usage:ptr
prctl: option arg2:hex arg3:hex arg4:hex arg5:hex
arch_prctl: code:arch addr:ptr
futex: uaddr:ptr op:futex val timeout:ptr
sched_getaffinity sched_setaffinity: pid len:size mask:ptr
getrandom: buf:>data count:size flags:random
rseq: rseq:ptr len:hex flags:hex sig:hex
pidfd_open: pid flags:hex
bpf: cmd attr:ptr size:size
mincore: start:ptr length:size vec:ptr
shmget: key:hex size:size shmflg:oct
shmat: shmid shmaddr:ptr shmflg:hex = ptr
shmdt: shmaddr:ptr
shmctl msgctl: id cmd buf:ptr
semget: key:hex nsems semflg:oct
semop: semid sops:ptr nsops:size
semtimedop: semid sops:ptr nsops:size timeout:time
semctl: semid semnum cmd arg:hex
msgget: key:hex msgflg:oct
msgsnd: msqid msgp:ptr msgsz:size msgflg:hex
msgrcv: msqid msgp:ptr msgsz:size msgtyp:long msgflg:hex
getitimer: which value:ptr
setitimer: which value:ptr ovalue:ptr
ptrace: request:long pid addr:ptr data:ptr
syslog: type buf:ptr len
setreuid setregid: real effective
setresuid setresgid: real effective saved
getresuid getresgid: real:ptr effective:ptr saved:ptr
setfsuid setfsgid: id
getgroups setgroups: size list:ptr
capget capset: header:ptr data:ptr
rt_sigpending: set:>sigset sigsetsize:size
rt_sigqueueinfo: pid sig:signal info:ptr
rt_tgsigqueueinfo: tgid pid sig:signal info:ptr
pidfd_send_signal: pidfd sig:signal info:ptr flags:hex
pidfd_getfd: pidfd fd flags:hex
mknod: pathname:path mode:oct dev:hex
personality mlockall unshare userfaultfd memfd_secret: flags:hex
getpriority ioprio_get: which who
setpriority ioprio_set: which who prio
sched_setparam sched_getparam: pid param:ptr
sched_setscheduler: pid policy param:ptr
sched_getscheduler: pid
sched_get_priority_max sched_get_priority_min: policy
sched_rr_get_interval: pid tp:>time
sched_setattr: pid attr:ptr flags:hex
sched_getattr: pid attr:ptr size:uint flags:hex
pivot_root: new_root:path put_old:path
adjtimex: buf:ptr
acct swapoff mq_unlink: pathname:path
swapon delete_module fsopen: name:path flags:hex
settimeofday: tv:ptr tz:ptr
sethostname setdomainname: hostname:data len:size
readahead: fd offset:long count:size
setxattr lsetxattr: path:path name:path value:data size:size flags:hex
fsetxattr: fd name:path value:data size:size flags:hex
fgetxattr: fd name:path value:>data size:size
listxattr llistxattr: path:path list:>data size:size
flistxattr: fd list:>data size:size
removexattr lremovexattr: path:path name:path
fremovexattr: fd name:path
io_setup io_uring_setup: entries:uint params:ptr
io_destroy: ctx:hex
io_submit: ctx:hex nr:long iocbs:ptr
io_getevents: ctx:hex min_nr:long nr:long events:ptr timeout:time
io_uring_enter: fd to_submit:uint min_complete:uint flags:hex arg:ptr size:size
io_uring_register: fd opcode:uint arg:ptr nr_args:uint
epoll_create: size
epoll_pwait2: epfd events:ptr maxevents timeout:time sigmask:sigset sigsetsize:size
eventfd: initval:uint
timer_create: which_clock:clock event:ptr id:ptr
timer_settime timerfd_settime: id flags:hex value:ptr ovalue:ptr
timer_gettime timerfd_gettime: id value:ptr
timer_getoverrun timer_delete: id
timerfd_create: which_clock:clock flags:cloexec
clock_settime: clk_id:clock tp:time
clock_adjtime: clk_id:clock buf:ptr
mbind: start:ptr length:size mode nodemask:ptr maxnode:size flags:hex
set_mempolicy: mode nodemask:ptr maxnode:size
get_mempolicy: mode:ptr nodemask:ptr maxnode:size addr:ptr flags:hex
mq_open: name:path flags:open mode:creat attr:ptr
mq_timedsend: mqdes msg:data len:size prio:uint timeout:time
mq_timedreceive: mqdes msg:>data len:size prio:ptr timeout:time
keyctl: option arg2:hex arg3:hex arg4:hex arg5:hex
inotify_rm_watch: fd wd
futimesat: dirfd:at pathname:path times:ptr
get_robust_list: pid head:ptr len:ptr
tee: fd_in fd_out len:size flags:hex
sync_file_range: fd offset:long nbytes:long flags:hex
vmsplice: fd vector:iov count flags:hex
signalfd: fd mask:sigset sigsetsize:size
signalfd4: fd mask:sigset sigsetsize:size flags:cloexec
perf_event_open: attr:ptr pid cpu group_fd flags:hex
sendmmsg: s msgs:ptr vlen:uint flags:msg
recvmmsg: s msgs:ptr vlen:uint flags:msg timeout:time
name_to_handle_at: dirfd:at pathname:path handle:ptr mount_id:ptr flags:atflags
open_by_handle_at: mount_fd handle:ptr flags:open
setns: fd nstype:hex
getcpu: cpu:ptr node:ptr cache:ptr
process_vm_readv process_vm_writev: pid local:ptr nlocal:size remote:ptr nremote:size flags:hex
kcmp: pid1 pid2 type idx1:long idx2:long
finit_module: fd params:path flags:hex
seccomp: op:uint flags:hex args:ptr
membarrier: cmd flags:hex cpu
mlock2: start:ptr length:size flags:hex
preadv2: fd vector:>iov count offset:long high:long flags:hex
pwritev2: fd vector:iov count offset:long high:long flags:hex
pkey_mprotect: addr:ptr len:size prot:prot pkey
pkey_alloc: flags:hex rights:hex
pkey_free: pkey
futex_waitv: waiters:ptr count:uint flags:hex timeout:time which_clock:clock`

var table = sync.OnceValue(func() map[string]Signature {
	all := map[string]Signature{}
	for line := range strings.Lines(signatures) {
		names, rest, _ := strings.Cut(line, ":")
		params, result, _ := strings.Cut(rest, "=")
		args := []Arg{}
		for param := range strings.FieldsSeq(params) {
			name, kind, _ := strings.Cut(param, ":")
			kind, out := strings.CutPrefix(kind, ">")
			args = append(args, Arg{name, kind, out})
		}
		for name := range strings.FieldsSeq(names) {
			all[name] = Signature{name, args, strings.TrimSpace(result)}
		}
	}
	return all
})

// Describe returns the signature of a call.
func Describe(name string) Signature {
	if s, ok := table()[name]; ok {
		return s
	}
	return Signature{Name: name}
}

// Numbers bounds the numbers of system calls.
const Numbers = 512

// ByNumber lists the calls of x86-64, and then those of i386.
var ByNumber = sync.OnceValue(func() []string {
	all := make([]string, 2*Numbers)
	copy(all, arch.AMD64.Syscalls())
	copy(all[Numbers:], arch.I386.Syscalls())
	return all
})

// Names returns the name of every call, those of x86-64 first.
var Names = sync.OnceValue(func() (names []string) {
	seen := map[string]bool{"": true}
	for _, name := range ByNumber() {
		if !seen[name] {
			seen[name], names = true, append(names, name)
		}
	}
	return slices.Clip(names)
})
