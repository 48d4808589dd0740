//go:build linux && amd64

package ptrace

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// A stopNote is what we know of a stopped thread and the kernel does not. It goes to the mirror at each stop, and
// again before the thread's registers are written or it is resumed. But for the fields that say otherwise, it holds
// only while the thread stays in a stop that we have waited for.
type stopNote struct {
	unread unix.WaitStatus // the stop, until we have worked out what it means

	regs      registers
	hasRegs   bool // they are the program's, and the kernel's may not be
	borrowed  bool // that is so even if it has run since, for us
	entering  bool // it is at the start of a system call
	suspended bool // by job control

	signal  unix.Signal // the one that it is to take
	kept    unix.Signal // or that we have set aside, even if it has run since
	info    signalInfo
	blocked uint64

	rest transferState // if total is not 0; it too holds while the thread runs
}

// A signalInfo is as much of a siginfo as the kernel keeps.
type signalInfo [6]uint64

func (t *thread) noteEntry() *change {
	return &change{kind: stopState, place: place{tid: t.tid}, after: bytesOf(&t.noted)}
}

func (t *thread) publishNote() {
	j := &t.process.journal
	j.mirror.add(j.pid, entered, t.noteEntry())
	j.mirror.commit()
}

func (t *thread) takesNotes() bool {
	return t.process.journal.mirror != nil && !t.noted.borrowed && t.state != dead
}

// noteUnread is called as soon as the kernel has reported a stop, which it will not tell anyone of again.
func (t *thread) noteUnread(status unix.WaitStatus) {
	if t.takesNotes() {
		t.noted.unread, t.noted.hasRegs, t.noted.signal = status, false, 0
		t.publishNote()
	}
}

// note brings the thread's note up to date.
func (t *thread) note() {
	if t.takesNotes() {
		t.fillNote()
		t.publishNote()
	}
}

func (t *thread) fillNote() {
	n := &t.noted
	n.unread, n.signal, n.blocked, n.regs = 0, t.signal, t.blocked, t.raw
	n.entering, n.suspended = t.where == atEntry, t.suspended || t.where == atGroupStop
	n.hasRegs = t.fetched && t.where != atEntry && t.where != atEvent // inside a call, the kernel has yet to set the result
	n.rest = transferState{}
	if t.rest != nil {
		n.rest = t.rest.transferState
	}
}

// noteSignalInfo is called at a signal of the program's.
func (t *thread) noteSignalInfo() {
	var info unix.Siginfo
	if t.process.journal.mirror != nil && ptraceAt(unix.PTRACE_GETSIGINFO, t.tid, 0, unsafe.Pointer(&info)) == nil {
		copy(bytesOf(&t.noted.info), bytesOf(&info))
	}
}

// borrow says that the thread is to go back to its present registers, whatever it runs until the function that is returned is called.
func (t *thread) borrow() func() {
	if !t.takesNotes() {
		return func() {}
	}
	t.fillNote()
	t.noted.hasRegs, t.noted.borrowed = true, true
	t.publishNote()
	return func() {
		t.noted.borrowed = false
		t.note()
	}
}

// wait is wait4. With a mirror the kernel writes its report there, so that we cannot die as the only one to know it.
func (tr *Tracer) wait(which, options int) (tid int, status unix.WaitStatus, err error) {
	if tr.mirror == nil {
		tid, err = unix.Wait4(which, &status, options, nil)
		return tid, status, err
	}
	heard, kind := &tr.mirror.head.heard, unix.P_PID
	if which < 0 {
		kind, which = unix.P_ALL, 0
	}
	if err := unix.Waitid(kind, which, (*unix.Siginfo)(unsafe.Pointer(heard)), unix.WEXITED|options, nil); err != nil {
		return -1, 0, err
	}
	tid, status = int(heard.pid), heard.waitStatus()
	if t := tr.threads[tid]; t != nil && status.Stopped() {
		t.noteUnread(status)
	}
	heard.pid = 0
	return tid, status, nil
}

func (c *childInfo) waitStatus() unix.WaitStatus {
	const exited, killed, dumped = 1, 2, 3
	switch status := unix.WaitStatus(c.status); c.code {
	case exited:
		return status << 8
	case killed:
		return status
	case dumped:
		return status | 0x80
	}
	return stopStatus(int(c.status))
}

// stopStatus returns what wait4 says of a stop that has some code.
func stopStatus(code int) unix.WaitStatus { return unix.WaitStatus(code<<8 | 0x7f) }
