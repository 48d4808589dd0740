//go:build linux && amd64

package ptrace

import (
	"errors"
	"time"

	"golang.org/x/sys/unix"
)

// A system call of ours is usually one step, which ends in a SIGTRAP. This file has the slower ways that raise no signal,
// for when a signal would reset the program's handler, or would kill it if we died.

// callQuietly runs the system call that has been loaded, and stops the thread after it.
func (t *thread) callQuietly() (unix.WaitStatus, error) {
	p := t.process
	if p.journal.mirror == nil || !p.halted || !t.confined() {
		return t.runBriefly(unix.PTRACE_SYSCALL)
	}
	// Were we to die while it was stopped at the start of the call, its filter would see that. So it runs through, into an endless loop.
	loop := change{kind: stepTrap, place: place{addr: t.pc() + syscallSize}, before: make([]byte, len(endlessLoop)), after: []byte(endlessLoop)}
	if err := p.readRaw(loop.addr, loop.before); err != nil {
		return 0, err
	}
	p.journal.enter(loop)
	var status unix.WaitStatus
	err := p.writeRaw(loop.addr, loop.after)
	if err == nil {
		status, err = t.runInto(loop.addr)
	}
	if t.clone != 0 && t.cloning { // it has a copy of the loop, or shares it
		_ = writeMemory(t.clone, loop.addr, loop.before) // it may have been killed
	}
	return status, errors.Join(err, p.undo(&loop))
}

// runInto runs the thread until it is out of its system call, in the loop at an address.
func (t *thread) runInto(loop uint64) (unix.WaitStatus, error) {
	unmask, err := t.maskBriefly(func(own uint64) uint64 { return own | ^uint64(faults) })
	if err != nil {
		return 0, err
	}
	defer unmask()
	for pause := 20 * time.Microsecond; ; pause = min(2*pause, time.Millisecond) {
		if err := t.proceed(unix.PTRACE_CONT, 0); err != nil {
			return 0, err
		}
		_ = unix.Nanosleep(&unix.Timespec{Nsec: int64(pause)}, nil) // a signal only makes it early
		_ = ptrace(unix.PTRACE_INTERRUPT, t.tid, 0, 0)              // if it is dying, that is what it will report
		status, err := t.await()
		t.fetched, t.where = false, atInterrupt
		switch {
		case err != nil:
			return 0, err
		case t.noteClone(status):
			continue
		case !status.Stopped() || status>>16 != unix.PTRACE_EVENT_STOP:
			return status, nil
		}
		t.suspended = t.suspended || status.StopSignal() != unix.SIGTRAP
		if err := t.fetch(); err != nil {
			return 0, err
		}
		if errno := -t.result(); t.pc() == loop && (errno < restartFirst || errno > restartWithState) {
			return 0, nil
		}
	}
}

// stopFor brings the thread to the stop for a signal that is pending, or with 0 for an interrupt. It runs no instruction
// on the way. If something else stops it, stopFor returns that status for the caller to report.
func (t *thread) stopFor(sig unix.Signal) (unix.WaitStatus, error) {
	if sig != 0 {
		unmask, err := t.maskBriefly(func(uint64) uint64 { return ^bit(sig) })
		if err != nil {
			return 0, err
		}
		defer unmask()
	}
	for {
		if err := t.proceed(unix.PTRACE_CONT, 0); err != nil {
			return 0, err
		}
		status, err := t.await()
		paused := status.Stopped() && status>>16 == unix.PTRACE_EVENT_STOP
		t.suspended = t.suspended || paused && status.StopSignal() != unix.SIGTRAP
		switch {
		case err != nil:
			return 0, err
		case paused && sig == 0:
			t.where = atInterrupt
			return 0, nil
		case paused:
		case sig != 0 && deliveredSignal(status) == sig:
			t.where = atSignal
			return 0, nil
		default:
			return status, nil
		}
	}
}

// stopAgain takes a thread from the end of a system call of ours to a stop at which the kernel can still
// restart the program's own call, and deliver the signal that has been set aside.
func (t *thread) stopAgain() (unix.WaitStatus, error) {
	sig := t.noted.kept
	var err error
	if sig != 0 {
		err = tkill(t.tid, sig)
	} else {
		err = ptrace(unix.PTRACE_INTERRUPT, t.tid, 0, 0)
	}
	if err != nil {
		return 0, err
	}
	return t.stopFor(sig)
}
