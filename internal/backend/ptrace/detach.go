//go:build linux && amd64

package ptrace

import (
	"errors"
	"slices"

	"golang.org/x/sys/unix"
)

func (p *process) Detach() error {
	if !p.usable() {
		return nil
	}
	if p.guise != nil { // it must never run by itself
		return p.Kill()
	}
	p.halted = true
	// A parent in vfork can stop only once its child is out of the way.
	err := p.stopWhere(func(t *thread) bool { return !t.vforking })
	err = errors.Join(err, p.leaveCalls(), p.undivertAll(), p.undoAll(breakCode, spliceJump))
	clear(p.breaks)
	err = errors.Join(err, p.Unrecord(), p.undoAll(pageGuard))
	p.watching = watching{}
	for _, t := range slices.Clone(p.guests) {
		err = errors.Join(err, t.detach())
	}
	err = errors.Join(err, p.stopWhere(func(*thread) bool { return true }), p.leaveCalls())
	for _, t := range p.all() {
		t.leaveRest()
	}
	err = errors.Join(err, p.undoJournal())
	for _, t := range p.all() {
		err = errors.Join(err, t.detach())
	}
	if p.gone == nil {
		p.reapExiting()
		p.end("has been detached")
		p.stray = p.launched && !p.foreign
	}
	p.stops = nil
	return err
}

// Finish implements target.Finisher.
func (p *process) Finish() error {
	if !p.launched || p.foreign || !p.usable() {
		return nil
	}
	if err := p.Detach(); err != nil || !p.stray {
		return err
	}
	status, err := waitFor(p.pid, 0)
	if err != nil {
		return err
	}
	p.stray = false
	p.reportExit(status)
	return nil
}

// leaveCalls gets each thread away from the start of a system call. Detaching wakes a thread as a signal would,
// so one that went on into its call would have that fail with EINTR, and we would not be there to mend it.
func (p *process) leaveCalls() (err error) {
	for _, t := range p.all() {
		if t.state != stopped {
			continue
		}
		t.exposing = false
		if t.redo != nil {
			t.rewindSyscall(*t.redo)
			t.redo = nil
		}
		if t.where == atEntry && errors.Is(t.ready(), errConfined) {
			err = errors.Join(err, ignoreGone(t.finishCall()))
		}
	}
	return err
}

// finishCall lets the system call that is starting go ahead, but not sleep.
func (t *thread) finishCall() error {
	if err := t.resume(); err != nil {
		return err
	}
	return t.process.stopWhere(func(o *thread) bool { return o == t && !t.vforking })
}

// reapExiting waits for the threads that were exiting, and would stay zombies of ours. A leader ends only with the rest.
func (p *process) reapExiting() {
	for tid, t := range p.tracer.threads {
		if t.process != p {
			continue
		}
		delete(p.tracer.threads, tid)
		if tid != p.pid {
			_, _ = waitFor(tid, 0)
		}
	}
}

// detach lets one thread go, with what the journal has of it undone.
func (t *thread) detach() error {
	p := t.process
	p.unpin()
	t.unseat()
	err := errors.Join(p.undo(p.journal.ofThread(debugging, t.tid)), t.flush())
	t.forget()
	delete(p.tracer.threads, t.tid)
	return ignoreGone(errors.Join(err, ptrace(unix.PTRACE_DETACH, t.tid, 0, uintptr(t.signal))))
}

// reapWhenOver keeps a child from staying a zombie. A plain wait would take the stops that a later attach of ours is owed.
func reapWhenOver(pid int) {
	handle, err := unix.PidfdOpen(pid, 0)
	if err != nil { // it has been waited for
		return
	}
	defer func() { _ = unix.Close(handle) }()
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		_, err = unix.Poll([]unix.PollFd{{Fd: int32(handle), Events: unix.POLLIN}}, -1)
	}
	_ = unix.Waitid(unix.P_PIDFD, handle, nil, unix.WEXITED|unix.WNOHANG, nil) // its user may have been first
}
