package syscalls

// signatures is the table of system calls. A line has names of calls, their parameters, after = the kind of the result,
// and after ; their traits.
//
// A parameter is name:kind, with > marking output that is shown. One with no kind is an int; the kinds are in format.go.
// What the kernel may write through a pointer follows its kind, in the sizes of x86-64:
//
//	[144]      that many bytes, whatever the result
//	[n*8]      as many items of 8 bytes as parameter n says; [n] counts bytes
//	[*n]       as many bytes as the 32-bit length at which parameter n points
//	{n*8}      room for n items, of which the result says how many were written
//
// The traits are:
//
//	blocks        it may wait for another thread or process, or for long
//	blocks=t      unless the timeout t is zero, or points at a time that is
//	blocks=f&BIT  unless parameter f has one of these bits: MSG_DONTWAIT, WNOHANG and their like
//	file=fd       it may change the contents of that descriptor's file
//	truncates     it may cut a file that it names by a path
//	sends=buf     it sends out the bytes at buf, and the next parameter counts them
//	registers=6   it takes more arguments than are shown
//	opaque        it changes the process in a way that no list of buffers describes
//
// Where the effects depend on a command, or on pointers in memory, a function in refinements adds to the line.
const signatures = `
read: fd buf:>data{count} count:size ; blocks
write: fd buf:data count:size ; blocks file=fd sends=buf
pread64: fd buf:>data{count} count:size offset:long ; blocks
pwrite64: fd buf:data count:size offset:long ; blocks file=fd sends=buf
readv: fd vector:>iov count ; blocks
writev: fd vector:iov count ; blocks file=fd
preadv: fd vector:>iov count offset:long ; blocks
pwritev: fd vector:iov count offset:long ; blocks file=fd
open: filename:path flags:open mode:creat ; blocks
openat: dfd:at filename:path flags:open mode:creat ; blocks
openat2: dfd:at filename:path how:ptr size:size ; blocks
mkdir chmod: pathname:path mode:oct
creat: pathname:path mode:oct ; blocks truncates
mkdirat fchmodat: dirfd:at pathname:path mode:oct
fchmod: fd mode:oct
close fchdir dup: fd
fsync fdatasync syncfs: fd ; blocks
close_range: first last:uint flags:hex
dup2: oldfd newfd
dup3: oldfd newfd flags:cloexec
stat lstat: filename:path buf:>stat[144]
fstat: fd buf:>stat[144]
newfstatat: dfd:at filename:path buf:>stat[144] flags:atflags
statx: dfd:at filename:path flags:atflags mask:hex buf:ptr[256]
stat64 lstat64 utime utimes: path:path buf:ptr
statfs: path:path buf:ptr[120]
fstat64: fd buf:ptr
fstatfs: fd buf:ptr[120]
lseek: fd offset:long whence:whence
mmap mmap2: start:ptr length:size prot:prot flags:map fd offset:hex = ptr
mprotect: addr:ptr len:size prot:prot
munmap mlock munlock: start:ptr length:size
mremap: old_address:ptr old_size:size new_size:size flags:hex = ptr
madvise: start:ptr length:size advice:advice
msync: start:ptr length:size flags:hex
brk: brk:ptr = ptr
rt_sigaction: sig:signal act:action oact:>action[32] sigsetsize:size
rt_sigprocmask: how:how set:sigset oldset:>sigset[8] sigsetsize:size
rt_sigsuspend: set:sigset sigsetsize:size ; blocks
rt_sigtimedwait: set:sigset info:ptr[128] timeout:time sigsetsize:size ; blocks=timeout
sigaltstack: uss:ptr uoss:ptr[24]
ioctl: fd request:ioctl argp:ptr
fcntl fcntl64: fd cmd:fcntl arg:hex
listen shutdown: fd operation
flock: fd operation ; blocks=operation&0xc
access: pathname:path mode:access
faccessat: dirfd:at pathname:path mode:access
faccessat2: dirfd:at pathname:path mode:access flags:eaccess
pipe: fildes:>pair[8]
pipe2: fildes:>pair[8] flags:cloexec
poll: ufds:polls[nfds*8] nfds:size timeout ; blocks=timeout
ppoll: ufds:polls[nfds*8] nfds:size timeout:time[16] sigmask:sigset sigsetsize:size ; blocks=timeout
select: n readfds:ptr writefds:ptr exceptfds:ptr timeout:ptr[16] ; blocks=timeout
pselect6: n readfds:ptr writefds:ptr exceptfds:ptr timeout:ptr[16] ; blocks=timeout registers=6
epoll_create1 inotify_init1: flags:cloexec
epoll_ctl: epfd op fd event:ptr
epoll_wait: epfd events:ptr{maxevents*12} maxevents timeout ; blocks=timeout
epoll_pwait: epfd events:ptr{maxevents*12} maxevents timeout ; blocks=timeout registers=6
eventfd2: initval:uint flags:cloexec
nanosleep: req:time rem:ptr[16] ; blocks
clock_nanosleep: which_clock:clock flags:hex req:time rem:ptr[16] ; blocks
clock_gettime clock_getres: clk_id:clock tp:>time[16]
gettimeofday: tv:ptr[16] tz:ptr[8]
getpid getppid gettid getuid geteuid getgid getegid getpgrp setsid sched_yield fork munlockall vhangup inotify_init rt_sigreturn:
pause vfork sync restart_syscall: ; blocks
getpgid getsid: pid
setpgid: pid pgid
setuid setgid: id
alarm: seconds:uint
umask: mask:oct = oct
sendfile: out_fd in_fd offset:ptr[8] count:size ; blocks file=out_fd
copy_file_range splice: fd_in off_in:ptr[8] fd_out off_out:ptr[8] len:size flags:hex ; blocks file=fd_out
socket: family:family type:socket protocol
socketpair: family:family type:socket protocol sv:>pair[8]
bind: sockfd addr:sockaddr addrlen
connect: sockfd addr:sockaddr addrlen ; blocks
accept: sockfd addr:>sockaddr[*addrlen] addrlen:ptr[4] ; blocks
getsockname getpeername: sockfd addr:>sockaddr[*addrlen] addrlen:ptr[4]
accept4: sockfd addr:>sockaddr[*addrlen] addrlen:ptr[4] flags:sockflags ; blocks
sendto: s buf:data len:size flags:msg to:sockaddr tolen ; blocks=flags&0x40 sends=buf
recvfrom: s buf:>data{len} len:size flags:msg addr:>sockaddr[*addrlen] addrlen:ptr[4] ; blocks=flags&0x40
sendmsg recvmsg: s msg:ptr flags:msg ; blocks=flags&0x40
setsockopt: fd level optname optval:ptr optlen
getsockopt: fd level optname optval:ptr[*optlen] optlen:ptr[4]
clone: flags:clone stack:ptr parent_tid:ptr child_tid:ptr tls:ptr
clone3 set_robust_list: head:ptr size:size
execve: filename:path args:argv env:envp
execveat: fd:at filename:path args:argv env:envp flags:atflags
exit exit_group: status
wait4: pid status:>status[4] options:wait rusage:ptr[144] ; blocks=options&1
waitid: which pid info:ptr[128] options:wait rusage:ptr[144] ; blocks=options&1
kill tkill: pid sig:signal
tgkill: tgid pid sig:signal
set_tid_address: buf:ptr
uname: buf:ptr[390]
sysinfo: buf:ptr[112]
times: buf:ptr[32]
time: buf:ptr[8]
truncate: path:path length:long ; blocks truncates
ftruncate: fd length:long ; file=fd
fallocate: fd mode offset:long len:long ; file=fd
fadvise64: fd offset:long len:long advice
getdents getdents64: fd dirp:ptr{count} count:size
getcwd: buf:>text{size} size:size
chdir rmdir unlink chroot: pathname:path
unlinkat: dfd:at pathname:path flag:atflags
rename link symlink: oldpath:path newpath:path
renameat: olddfd:at oldname:path newdfd:at newname:path
renameat2 linkat: olddfd:at oldname:path newdfd:at newname:path flags:hex
symlinkat: oldname:path newdfd:at newname:path
readlink: path:path buf:>data{bufsiz} bufsiz:size
readlinkat: dfd:at path:path buf:>data{bufsiz} bufsiz:size
chown lchown: path:path owner group
fchown: fd owner group
fchownat: dirfd:at pathname:path owner group flags:atflags
utimensat: dfd:at filename:path utimes:ptr flags:atflags
mknodat: dirfd:at pathname:path mode:oct dev:hex
getxattr lgetxattr: path:path name:path value:>data{size} size:size
inotify_add_watch: fd path:path mask:hex
mount: source:path target:path filesystemtype:path mountflags:hex data:ptr
umount2 memfd_create: target:path flags:hex
getrlimit: resource:rlimit rlim:>limits[16]
setrlimit: resource:rlimit rlim:limits
prlimit64: pid resource:rlimit new_rlim:limits old_rlim:>limits[16]
getrusage: who usage:ptr[144]
prctl: option arg2:hex arg3:hex arg4:hex arg5:hex
arch_prctl: code:arch addr:ptr
futex: uaddr:ptr op:futex val timeout:ptr
sched_setaffinity: pid len:size mask:ptr
sched_getaffinity: pid len:size mask:ptr{len}
getrandom: buf:>data{count} count:size flags:random
rseq: rseq:ptr len:hex flags:hex sig:hex
pidfd_open: pid flags:hex
bpf: cmd attr:ptr size:size ; opaque
mincore: start:ptr length:size vec:ptr
shmget: key:hex size:size shmflg:oct
shmat: shmid shmaddr:ptr shmflg:hex = ptr ; opaque
shmdt: shmaddr:ptr ; opaque
shmctl msgctl: id cmd buf:ptr
semget: key:hex nsems semflg:oct
semop: semid sops:ptr nsops:size ; blocks
semtimedop: semid sops:ptr nsops:size timeout:time ; blocks=timeout
semctl: semid semnum cmd arg:hex
msgget: key:hex msgflg:oct
msgsnd: msqid msgp:ptr msgsz:size msgflg:hex ; blocks=msgflg&0x800
msgrcv: msqid msgp:ptr msgsz:size msgtyp:long msgflg:hex ; blocks=msgflg&0x800
getitimer: which value:ptr[32]
setitimer: which value:ptr ovalue:ptr[32]
ptrace: request:long pid addr:ptr data:ptr ; opaque
syslog: type buf:ptr len
setreuid setregid: real effective
setresuid setresgid: real effective saved
getresuid getresgid: real:ptr[4] effective:ptr[4] saved:ptr[4]
setfsuid setfsgid: id
setgroups: size list:ptr
getgroups: size list:ptr{size*4}
capget capset: header:ptr[4] data:ptr
rt_sigpending: set:>sigset[sigsetsize] sigsetsize:size
rt_sigqueueinfo: pid sig:signal info:ptr
rt_tgsigqueueinfo: tgid pid sig:signal info:ptr
pidfd_send_signal: pidfd sig:signal info:ptr flags:hex
pidfd_getfd: pidfd fd flags:hex
mknod: pathname:path mode:oct dev:hex
personality mlockall unshare memfd_secret: flags:hex
userfaultfd: flags:hex ; opaque
getpriority ioprio_get: which who
setpriority ioprio_set: which who prio
sched_setparam: pid param:ptr
sched_getparam: pid param:ptr[4]
sched_setscheduler: pid policy param:ptr
sched_getscheduler: pid
sched_get_priority_max sched_get_priority_min: policy
sched_rr_get_interval: pid tp:>time[16]
sched_setattr: pid attr:ptr[4] flags:hex
sched_getattr: pid attr:ptr[size] size:uint flags:hex
pivot_root: new_root:path put_old:path
adjtimex: buf:ptr[208]
acct swapoff mq_unlink: pathname:path
swapon delete_module fsopen: name:path flags:hex
settimeofday: tv:ptr tz:ptr
sethostname setdomainname: hostname:data len:size
readahead: fd offset:long count:size
setxattr lsetxattr: path:path name:path value:data size:size flags:hex
fsetxattr: fd name:path value:data size:size flags:hex
fgetxattr: fd name:path value:>data{size} size:size
listxattr llistxattr: path:path list:>data{size} size:size
flistxattr: fd list:>data{size} size:size
removexattr lremovexattr: path:path name:path
fremovexattr: fd name:path
io_setup io_uring_setup: entries:uint params:ptr ; opaque
io_destroy: ctx:hex ; opaque blocks
io_submit: ctx:hex nr:long iocbs:ptr ; opaque blocks
io_getevents: ctx:hex min_nr:long nr:long events:ptr timeout:time ; opaque blocks=timeout
io_uring_enter: fd to_submit:uint min_complete:uint flags:hex arg:ptr size:size ; opaque blocks
io_uring_register: fd opcode:uint arg:ptr nr_args:uint ; opaque
epoll_create: size
epoll_pwait2: epfd events:ptr{maxevents*12} maxevents timeout:time sigmask:sigset sigsetsize:size ; blocks=timeout
eventfd: initval:uint
timer_create: which_clock:clock event:ptr id:ptr[4]
timer_settime timerfd_settime: id flags:hex value:ptr ovalue:ptr[32]
timer_gettime timerfd_gettime: id value:ptr[32]
timer_getoverrun timer_delete: id
timerfd_create: which_clock:clock flags:cloexec
clock_settime: clk_id:clock tp:time
clock_adjtime: clk_id:clock buf:ptr[208]
mbind: start:ptr length:size mode nodemask:ptr maxnode:size flags:hex
set_mempolicy: mode nodemask:ptr maxnode:size
get_mempolicy: mode:ptr[4] nodemask:ptr maxnode:size addr:ptr flags:hex
mq_open: name:path flags:open mode:creat attr:ptr
mq_timedsend: mqdes msg:data len:size prio:uint timeout:time ; blocks=timeout sends=msg
mq_timedreceive: mqdes msg:>data{len} len:size prio:ptr[4] timeout:time ; blocks=timeout
keyctl: option arg2:hex arg3:hex arg4:hex arg5:hex
inotify_rm_watch: fd wd
futimesat: dirfd:at pathname:path times:ptr
get_robust_list: pid head:ptr[8] len:ptr[8]
tee: fd_in fd_out len:size flags:hex ; blocks=flags&2
sync_file_range: fd offset:long nbytes:long flags:hex ; blocks
vmsplice: fd vector:iov count flags:hex ; blocks=flags&2
signalfd: fd mask:sigset sigsetsize:size
signalfd4: fd mask:sigset sigsetsize:size flags:cloexec
perf_event_open: attr:ptr[8] pid cpu group_fd flags:hex
sendmmsg: s msgs:ptr vlen:uint flags:msg ; blocks=flags&0x40
recvmmsg: s msgs:ptr vlen:uint flags:msg timeout:time[16] ; blocks=flags&0x40
name_to_handle_at: dirfd:at pathname:path handle:ptr mount_id:ptr flags:atflags
open_by_handle_at: mount_fd handle:ptr flags:open ; blocks
setns: fd nstype:hex
getcpu: cpu:ptr[4] node:ptr[4] cache:ptr
process_vm_readv: pid local:ptr nlocal:size remote:ptr nremote:size flags:hex
process_vm_writev: pid local:ptr nlocal:size remote:ptr nremote:size flags:hex ; opaque
kcmp: pid1 pid2 type idx1:long idx2:long
finit_module: fd params:path flags:hex
seccomp: op:uint flags:hex args:ptr
membarrier: cmd flags:hex cpu
mlock2: start:ptr length:size flags:hex
preadv2: fd vector:>iov count offset:long high:long flags:hex ; blocks=flags&8
pwritev2: fd vector:iov count offset:long high:long flags:hex ; blocks=flags&8 file=fd
pkey_mprotect: addr:ptr len:size prot:prot pkey ; opaque
pkey_alloc: flags:hex rights:hex ; opaque
pkey_free: pkey ; opaque
futex_waitv: waiters:ptr count:uint flags:hex timeout:time which_clock:clock ; blocks=timeout
uselib: library:path ; opaque
ustat: dev:hex buf:ptr[32]
sysfs: option arg1:hex arg2:hex
modify_ldt: func ptr:ptr bytecount:size ; opaque
set_thread_area get_thread_area: u_info:ptr ; opaque
remap_file_pages: start:ptr size:size prot:prot pgoff:size flags:hex ; opaque
iopl: level ; opaque
ioperm: from:hex num:size turn_on ; opaque
reboot: magic:hex magic2:hex cmd:hex arg:ptr
init_module: image:ptr len:size params:path
kexec_load: entry:hex nr_segments:size segments:ptr flags:hex
kexec_file_load: kernel_fd initrd_fd cmdline_len:size cmdline:ptr flags:hex
quotactl: cmd:hex special:path id addr:ptr ; opaque
quotactl_fd: fd cmd:hex id addr:ptr ; opaque
lookup_dcookie: cookie:hex buf:>data{len} len:size
io_cancel: ctx:hex iocb:ptr result:ptr ; opaque
io_pgetevents: ctx:hex min_nr:long nr:long events:ptr timeout:time sigmask:ptr ; opaque blocks=timeout
mq_notify: mqdes notification:ptr
mq_getsetattr: mqdes attr:ptr oattr:ptr[64]
add_key: type:path description:path payload:data plen:size ringid
request_key: type:path description:path callout_info:path ringid ; blocks
migrate_pages: pid maxnode:size old_nodes:ptr new_nodes:ptr
move_pages: pid count:size pages:ptr nodes:ptr status:ptr[count*4] flags:hex
set_mempolicy_home_node: start:ptr length:size home_node:size flags:hex
fanotify_init: flags:hex event_flags:open
fanotify_mark: fd flags:hex mask:hex dirfd:at pathname:path
open_tree fspick: dfd:at filename:path flags:hex
move_mount: from_dfd:at from_path:path to_dfd:at to_path:path flags:hex
fsconfig: fd cmd:uint key:path value:ptr aux
fsmount: fd flags:hex attr_flags:hex
mount_setattr open_tree_attr: dfd:at path:path flags:hex attr:ptr size:size
statmount: req:ptr buf:ptr[bufsize] bufsize:size flags:hex
listmount listns: req:ptr ids:ptr{count*8} count:size flags:hex
process_madvise: pidfd vector:ptr count:size advice:advice flags:hex ; opaque
process_mrelease: pidfd flags:hex
landlock_create_ruleset: attr:ptr size:size flags:hex
landlock_add_rule: fd rule_type rule_attr:ptr flags:hex
landlock_restrict_self: fd flags:hex
cachestat: fd range:ptr cstat:ptr[40] flags:hex
fchmodat2: dirfd:at pathname:path mode:oct flags:atflags
map_shadow_stack: addr:ptr size:size flags:hex = ptr ; opaque
mseal: start:ptr length:size flags:hex ; opaque
futex_wake: uaddr:ptr mask:hex nr flags:hex
futex_wait: uaddr:ptr val:size mask:hex flags:hex timeout:time which_clock:clock ; blocks=timeout
futex_requeue: waiters:ptr flags:hex nr_wake nr_requeue
lsm_get_self_attr: attr:uint ctx:ptr[*size] size:ptr[4] flags:hex
lsm_set_self_attr: attr:uint ctx:ptr size:uint flags:hex
lsm_list_modules: ids:ptr[*size] size:ptr[4] flags:hex
setxattrat getxattrat: dfd:at path:path flags:atflags name:path args:ptr size:size
listxattrat: dfd:at path:path flags:atflags list:>data{size} size:size
removexattrat: dfd:at path:path flags:atflags name:path
file_getattr: dfd:at path:path attr:ptr[size] size:size flags:atflags
file_setattr: dfd:at path:path attr:ptr size:size flags:atflags
uretprobe uprobe rseq_slice_yield: ; opaque
_sysctl create_module get_kernel_syms query_module nfsservctl getpmsg putpmsg afs_syscall tuxcall security vserver epoll_ctl_old epoll_wait_old:`
