//go:build linux && amd64

package ptrace

import (
	"math"
	"time"

	"golang.org/x/sys/unix"
)

// A stop of ours wakes a thread from its system call as a signal would, and so does a signal that the program
// ignores, which an untraced one never gets. The kernel makes most such calls again. This file has it make
// the rest again too, and keeps their time limits; transfer.go finishes those that had moved some bytes.

// The results with which the kernel marks a system call that it will restart. The last is by restart_syscall.
const restartFirst, restartUnlessHandled, restartWithState = 512, 514, 516

// A timedWait is a call that starts its time afresh whenever it is made again.
type timedWait struct {
	number   int
	args     [6]uint64
	deadline time.Time // reckoned from when we first saw the call, which may be later than its start
	expired  int64     // its result then
}

// noteSleep finds out whether we woke the thread from a system call. One that fails with EINTR
// and would not be restarted, such as epoll_wait, is marked for restarting too.
func (t *thread) noteSleep() {
	errno, inCall := -t.result(), t.callNumber() >= 0
	afresh := errno == int64(unix.EINTR) || errno == restartWithState && !t.mayCallRestart()
	if inCall && afresh {
		t.setResult(-restartUnlessHandled)
		t.keepDeadline()
		errno = -t.result()
	}
	t.sleeping = inCall && errno >= restartFirst && errno <= restartWithState
	if !t.sleeping {
		t.wait = nil
	}
	t.sleeping = t.sleeping || t.rest != nil
}

// wouldMissRestart reports whether the kernel might not look for signals on the thread's way out of a call, and so not restart it.
// sigtimedwait forgets having been woken if another thread has taken the signal.
func (t *thread) wouldMissRestart() bool {
	return t.where == atExit && t.sleeping && !t.roused && t.result() == -restartUnlessHandled && t.isCall(unix.SYS_RT_SIGTIMEDWAIT, false)
}

// keepDeadline ends the call that is about to be made afresh, if its time is up.
func (t *thread) keepDeadline() {
	if !t.inSameWait() {
		t.wait = t.timedWait()
	}
	if t.wait != nil && time.Now().After(t.wait.deadline) {
		t.setResult(t.wait.expired)
	}
}

func (t *thread) inSameWait() bool {
	return t.wait != nil && t.wait.number == t.callNumber() && t.wait.args == t.arguments()
}

// withTimeLeft returns the arguments with which the call that is starting waits no longer than it was to, if that is a matter of a register.
func (t *thread) withTimeLeft(args [6]uint64) [6]uint64 {
	if !t.inSameWait() {
		return args
	}
	if i, ok := millisecondsAt[t.wait.number]; ok {
		args[i] = uint64((max(time.Until(t.wait.deadline), 0) + time.Millisecond - 1) / time.Millisecond)
	}
	return args
}

// millisecondsAt says which argument of some calls is their time limit.
var millisecondsAt = map[int]int{unix.SYS_EPOLL_WAIT: 3, unix.SYS_EPOLL_PWAIT: 3, unix.SYS_POLL: 2}

// timedWait describes the call that the thread is in, or returns nil if it has no time limit that we know of.
func (t *thread) timedWait() *timedWait {
	const futexOperation, absolute = 0x7f, 1
	if !t.inNativeCall() {
		return nil
	}
	p, number, args := t.process, t.callNumber(), t.arguments()
	limit, errno := time.Duration(0), unix.Errno(0)
	switch number {
	case unix.SYS_EPOLL_WAIT, unix.SYS_EPOLL_PWAIT, unix.SYS_POLL:
		limit = time.Duration(int32(args[millisecondsAt[number]])) * time.Millisecond
	case unix.SYS_EPOLL_PWAIT2:
		limit = p.timespec(args[3])
	case unix.SYS_IO_GETEVENTS:
		limit = p.timespec(args[4])
	case unix.SYS_RT_SIGTIMEDWAIT:
		limit, errno = p.timespec(args[2]), unix.EAGAIN
	case unix.SYS_SEMTIMEDOP:
		limit, errno = p.timespec(args[3]), unix.EAGAIN
	case unix.SYS_NANOSLEEP:
		limit = p.timespec(args[0])
	case unix.SYS_CLOCK_NANOSLEEP:
		if args[1]&absolute == 0 {
			limit = p.timespec(args[2])
		}
	case unix.SYS_FUTEX:
		if args[1]&futexOperation == 0 { // the other operations take a time of day
			limit, errno = p.timespec(args[3]), unix.ETIMEDOUT
		}
	case unix.SYS_READ, unix.SYS_READV, unix.SYS_PREADV2, unix.SYS_RECVFROM, unix.SYS_RECVMSG, unix.SYS_RECVMMSG, unix.SYS_ACCEPT, unix.SYS_ACCEPT4:
		limit, errno = p.socketTimeout(args[0], unix.SO_RCVTIMEO), unix.EAGAIN
	case unix.SYS_WRITE, unix.SYS_WRITEV, unix.SYS_PWRITEV2, unix.SYS_SENDTO, unix.SYS_SENDMSG, unix.SYS_SENDMMSG, unix.SYS_SENDFILE:
		limit, errno = p.socketTimeout(args[0], unix.SO_SNDTIMEO), unix.EAGAIN
	case unix.SYS_SPLICE:
		limit, errno = max(p.socketTimeout(args[0], unix.SO_RCVTIMEO), p.socketTimeout(args[2], unix.SO_SNDTIMEO)), unix.EAGAIN
	case unix.SYS_CONNECT:
		limit, errno = p.socketTimeout(args[0], unix.SO_SNDTIMEO), unix.EINPROGRESS
		if family, _ := p.word(args[1]); uint16(family) == unix.AF_UNIX { // the kernel has read it
			errno = unix.EAGAIN
		}
	}
	if limit <= 0 {
		return nil
	}
	return &timedWait{number, args, time.Now().Add(limit), -int64(errno)}
}

// timespec reads one, and gives 0 for a null pointer and for a time that will never pass.
func (p *process) timespec(addr uint64) time.Duration {
	seconds, err := p.word(addr)
	if err != nil || seconds > math.MaxInt32 {
		return 0
	}
	nanoseconds, _ := p.word(addr + 8) // the kernel has read it
	return time.Duration(seconds)*time.Second + time.Duration(nanoseconds)
}

// socketTimeout returns a time limit of the process's socket, or 0.
func (p *process) socketTimeout(fd uint64, option int) (limit time.Duration) {
	p.withFile(fd, func(socket int) {
		if value, err := unix.GetsockoptTimeval(socket, unix.SOL_SOCKET, option); err == nil {
			limit = time.Duration(value.Nano())
		}
	})
	return limit
}

// withFile calls use with a descriptor of ours for one of the process's, if that can be had.
func (p *process) withFile(fd uint64, use func(own int)) {
	handle, err := unix.PidfdOpen(p.pid, 0)
	if err != nil {
		return
	}
	defer func() { _ = unix.Close(handle) }()
	own, err := unix.PidfdGetfd(handle, int(int32(fd)), 0)
	if err != nil {
		return
	}
	defer func() { _ = unix.Close(own) }()
	use(own)
}
