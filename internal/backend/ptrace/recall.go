//go:build linux && amd64

package ptrace

import (
	"math"

	"golang.org/x/sys/unix"

	"github.com/cqct/cqct/internal/agent"
	"github.com/cqct/cqct/internal/target"
)

// A thread that stops is never left in the agent. It is taken back to the program's syscall instruction if its call has not
// begun, and otherwise on to the end of that. A call that is in no record is then reported as though we had traced it.

// A stopCause is what a stop in the agent or of a free thread is about.
type stopCause uint8

const (
	forOthers  stopCause = iota // it is to be dealt with as any other
	dispatched                  // a system call of a free thread
	faulted                     // the agent has touched memory that it cannot, or that is watched
	unblocked                   // a SIGSYS from outside, which the program has blocked
)

func (t *thread) causeOf(status unix.WaitStatus, inCore bool) stopCause {
	const byDispatch = 2
	sig := status.StopSignal()
	own := t.process.journal.ofThread(dispatch, t.tid)
	switch {
	case status>>16 != 0 || sig&0x80 != 0:
	case sig == unix.SIGSYS && own != nil && t.signalCode() == byDispatch:
		return dispatched
	case sig == unix.SIGSYS && own != nil && own.words[0]&bit(sig) != 0:
		return unblocked
	case inCore && t.raised(sig):
		return faulted
	}
	return forOthers
}

// meetLive takes a stopped thread of a recorded process out of the agent. It reports whether the stop is about nothing else.
func (t *thread) meetLive(status unix.WaitStatus) (absorbed bool, err error) {
	p, a := t.process, t.process.agent
	phase := a.code.PhaseAt(t.pc())
	cause := t.causeOf(status, phase != agent.Outside)
	free, holds := t.free, !t.free || t.slot.Holds()
	inCall := phase == agent.Calling || phase == agent.Returned || !holds
	t.free = false
	if err := p.undo(p.journal.ofThread(dispatch, t.tid)); err != nil {
		return true, err
	}
	if free && holds {
		t.calling = inCall
		h := target.Handback{Holder: t, Running: !inCall}
		if inCall {
			h.Entered = a.entered()
		}
		a.memory.Reclaim()
		p.takeBack(h)
	}
	switch {
	case phase == agent.Outside:
		t.leaveStub(a)
	case !free && phase == agent.Calling:
		t.offer = new(t.raw)
		t.loadSlot(*t.slot)
	case inCall:
		t.giveCallBack(phase, status>>16 != unix.PTRACE_EVENT_EXIT)
	case phase == agent.Done:
		t.leaveWithResult(*t.slot)
	default:
		t.backOut(a, phase, *t.slot)
	}
	if cause != forOthers {
		t.where = atSignal
	}
	switch {
	case cause == dispatched && phase == agent.Outside:
		return true, t.enterAgain()
	case cause == faulted:
		return true, t.mendSignal(status.StopSignal())
	case cause == unblocked: // the kernel queues it again, and the agent would keep meeting it
		t.signal, a.stopped = unix.SIGSYS, true
	}
	return cause != forOthers, nil
}

// endSlotCall puts the thread at the end of the call that the agent was making. One that had not begun is to be restarted.
func (t *thread) endSlotCall(phase agent.Phase, slot agent.Slot) {
	const restartAlways = 513
	result := int64(slot.Result())
	switch phase {
	case agent.Saved:
		result = -restartAlways
	case agent.Calling:
		result = t.result()
	}
	t.loadSlot(slot)
	t.setResult(result)
}

// giveCallBack makes the call that the agent was making one that we have traced, and that has just ended.
func (t *thread) giveCallBack(phase agent.Phase, reports bool) {
	t.endSlotCall(phase, *t.slot)
	t.Lend(t.slot.Filled(t.result()))
	t.call, t.roused = t.callNumber(), phase != agent.Returned // by then the call had ended of itself
	if lent := t.slot.Lent(); lent != t.arguments() {
		t.redirect = &lent
	}
	if !reports || phase != agent.Saved && t.transferGoesOn() {
		return
	}
	t.roused = true
	t.noteSleep()
	t.recordSyscall(target.Stop{Kind: target.SyscallExit, Thread: t, ID: t.call, Repeat: t.sleeping})
}

// enterAgain has a thread whose system call was dispatched make that once more, up to its start.
func (t *thread) enterAgain() error {
	t.rewindSyscall(t.callNumber())
	unmask, err := t.maskBriefly(func(uint64) uint64 { return math.MaxUint64 })
	if err != nil {
		return err
	}
	status, err := t.awaitEntry()
	unmask()
	if err != nil {
		return err
	}
	if status.Stopped() && status.StopSignal() == unix.SIGTRAP|0x80 {
		t.fetched = false
		return t.inSyscall(atSignal)
	}
	return t.report(status)
}

func (t *thread) awaitEntry() (unix.WaitStatus, error) {
	for {
		if err := t.proceed(unix.PTRACE_SYSCALL, 0); err != nil {
			return 0, err
		}
		status, err := t.await()
		if err != nil || !status.Stopped() || status>>16 != unix.PTRACE_EVENT_STOP {
			return status, err
		}
		t.suspended = t.suspended || status.StopSignal() != unix.SIGTRAP
	}
}

// meetAgent is the first thing that is done at a stop of a process that has an agent. It returns
// the thread that has stopped, which in a copy may be another, and whether the stop is about nothing else.
func (t *thread) meetAgent(status unix.WaitStatus) (_ *thread, absorbed bool, err error) {
	p := t.process
	t.offer = nil
	if err := t.fetch(); err != nil {
		return t, true, err
	}
	if p.standsIn != 0 {
		return t.meetReplay(status)
	}
	if !t.free && !t.inAgent() {
		return t, false, nil
	}
	if status>>16 == unix.PTRACE_EVENT_STOP && t.trapPending() { // that must be taken while its cause is known
		t.suspended = t.suspended || status.StopSignal() != unix.SIGTRAP
		return t, true, t.goOnToNextStop()
	}
	absorbed, err = t.meetLive(status)
	return t, absorbed, err
}

// goOnToNextStop resumes a thread that will stop again at once.
func (t *thread) goOnToNextStop() error {
	request := unix.PTRACE_CONT
	if t.process.standsIn != 0 {
		request = unix.PTRACE_SYSEMU
	}
	t.state, t.interrupted, t.fetched = running, true, false
	return ptrace(request, t.tid, 0, 0)
}
