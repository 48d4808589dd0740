//go:build linux && amd64

package ptrace

import (
	"errors"
	"math"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/cqct/cqct/internal/agent"
	"github.com/cqct/cqct/internal/target"
)

// A thread whose call is entrusted to the agent is free: it is not stopped at system calls, and syscall user dispatch
// turns any but the agent's into a signal. It can get back to the program's code only with the baton, which is the agent's
// only while it is lent. Any stop of a free thread ends its freedom, and leaves it as though it had been traced all along.
// A thread that wants a turn from us, and any halt, bring the baton back.

// lending is the state of the agent's baton.
type lending struct {
	lender  target.Lender
	lent    bool
	woken   []target.Task     // that want a turn when it is back
	ready   func(target.Task) // the recording's, which is to hear of them then
	permit  target.Permit
	stopped bool // for good
}

// A dispatchConfig is the kernel's struct ptrace_sud_config.
type dispatchConfig struct{ mode, selector, offset, size uint64 }

const setDispatch, getDispatch = 0x4210, 0x4211

func (t *thread) dispatchRequest(request int, c *dispatchConfig) error {
	return ptraceAt(request, t.tid, unsafe.Sizeof(*c), unsafe.Pointer(c))
}

// suspendDispatch turns off any syscall user dispatch of the program's own, until the function that it returns is called.
func (t *thread) suspendDispatch() func() {
	var own dispatchConfig
	if t.process.isClone || t.dispatchRequest(getDispatch, &own) != nil || own.mode == 0 {
		return func() {}
	}
	_ = t.dispatchRequest(setDispatch, &dispatchConfig{}) // if that fails, so does the call
	return func() { _ = t.dispatchRequest(setDispatch, &own) }
}

// StartAgent implements target.Recorder, as do the exported methods of a process below.
func (p *process) StartAgent(lender target.Lender) error {
	t, err := p.helper()
	if err != nil {
		return err
	}
	var now dispatchConfig
	switch err := t.dispatchRequest(getDispatch, &now); {
	case errors.Is(err, unix.EIO):
		return errors.New("the kernel does not let a tracer use syscall user dispatch, which takes Linux 6.4")
	case err != nil:
		return err
	case now.mode != 0:
		return target.ErrDispatches
	case slices.ContainsFunc(p.threads, (*thread).confined):
		return target.ErrFiltered
	case signalSet(statusText(t.tid), "SigIgn")&bit(unix.SIGSYS) != 0:
		return target.ErrIgnoresSIGSYS
	}
	if err := p.hostAgent(); err != nil {
		return err
	}
	p.agent.lender, p.agent.permit = lender, target.AllCalls
	return nil
}

func (p *process) StopAgent() error {
	if p.agent == nil {
		return nil
	}
	p.agent.stopped = true
	p.agent.memory.SetOpen(false)
	return errors.Join(p.recallAll(), p.undoAll(agentSite))
}

func (p *process) Lent() bool { return p.agent != nil && p.agent.lent }

func (p *process) Packed() []byte {
	if p.agent == nil {
		return nil
	}
	return p.agent.memory.Records()
}

func (p *process) ClearPacked() {
	if p.agent != nil {
		p.agent.memory.Clear()
	}
}

// recallAll ends the freedom of all threads.
func (p *process) recallAll() error {
	return p.stopWhere(func(t *thread) bool { return t.free })
}

// Offered implements target.LiveTask, as do Entrust and Entrusted.
func (t *thread) Offered() bool { return t.offer != nil && t.state == stopped && t.where == atEntry }

func (t *thread) Entrusted() target.AgentCall { return slotCall(*t.slot) }

func (t *thread) Entrust() (bool, error) {
	p := t.process
	if !t.Offered() || t.rest != nil || t.suspended || t.pc() != t.Entrusted().PC || !p.mayLend() {
		return false, nil
	}
	var own dispatchConfig
	if err := t.dispatchRequest(getDispatch, &own); err != nil || own.mode != 0 {
		return false, ignoreGone(err)
	}
	if err := t.loadDebugRegs(); err != nil {
		return false, ignoreGone(err)
	}
	if err := t.startDispatch(); err != nil {
		return false, ignoreGone(err)
	}
	t.pinAtOnce()
	t.raw, t.dirty, t.offer, t.wait = *t.offer, true, nil, nil
	t.free, t.inSlot, t.sleeping = true, true, false
	err := t.proceed(unix.PTRACE_CONT, 0)
	t.state, t.fetched, t.passed, p.mapped = parked, false, 0, nil
	return true, ignoreGone(err)
}

// startDispatch has the thread's own system calls raise SIGSYS. If that were blocked, the kernel would reset the program's handler.
func (t *thread) startDispatch() error {
	const on = 1
	a := t.process.agent
	mask, err := t.mask()
	if err != nil {
		return err
	}
	t.process.journal.enter(change{kind: dispatch, place: place{tid: t.tid}, words: []uint64{mask}})
	if mask&bit(unix.SIGSYS) != 0 {
		if err := t.setMask(mask &^ bit(unix.SIGSYS)); err != nil {
			return err
		}
	}
	return t.dispatchRequest(setDispatch, &dispatchConfig{on, 0, a.code.Exempt.Addr, a.code.Exempt.Size})
}

// stopDispatch undoes that, given the thread's own mask.
func (t *thread) stopDispatch(mask uint64) error {
	if err := t.dispatchRequest(setDispatch, &dispatchConfig{}); err != nil || mask&bit(unix.SIGSYS) == 0 {
		return err
	}
	return t.setMask(mask)
}

// mayLend reports whether the agent may make any calls now, and tells it which.
func (p *process) mayLend() bool {
	a := p.agent
	if !p.agentMayRun() {
		return false
	}
	if permit := a.lender.Permits(); permit != a.permit {
		a.permit = permit
		a.memory.Serve(a.code, permit == target.AllCalls)
	}
	return a.permit != target.NoCalls
}

// lend gives the agent the baton, if nobody else wants that and it has threads in its care.
func (p *process) lend() {
	a := p.agent
	if a == nil || a.lent || !p.recorded || p.holder != nil || !slices.ContainsFunc(p.threads, func(t *thread) bool { return t.free }) {
		return
	}
	lending := p.mayLend()
	a.memory.SetOpen(lending)
	if !lending {
		a.wakeAll()
		return
	}
	a.lent, a.ready = true, p.ready
	p.ready = func(t target.Task) { a.woken = append(a.woken, t) }
	if a.memory.Lend() {
		a.wakeAll()
	}
}

// wakeAll wakes the threads that wait for the baton.
func (a *hosted) wakeAll() {
	const wake = 1
	_, _, _ = unix.RawSyscall(unix.SYS_FUTEX, uintptr(unsafe.Pointer(a.memory.Baton())), wake, agent.Slots) // they also wake by themselves
}

// pursueBaton takes the baton back if it is free, and otherwise asks its holder to stop.
func (p *process) pursueBaton() {
	a := p.agent
	slot, free := a.memory.TryReclaim()
	holder := a.owners[slot.Number]
	switch {
	case free:
		p.takeBack(target.Handback{Entered: a.entered()})
	case holder == nil || !holder.free || holder.state == dead: // it has been killed, or the program has overwritten the word
		a.memory.Reclaim()
		p.takeBack(target.Handback{})
	default:
		p.interruptWhere(func(t *thread) bool { return t == holder })
	}
}

// tendBaton is called after each report.
func (p *process) tendBaton() {
	if p.Lent() && (len(p.agent.woken) > 0 || len(p.stops) > 0) {
		p.pursueBaton()
	}
}

// reclaimBaton waits until it is back.
func (p *process) reclaimBaton() error {
	for p.Lent() {
		if p.pursueBaton(); !p.Lent() {
			break
		}
		if err := p.tracer.next(); err != nil {
			return err
		}
	}
	return nil
}

// entered returns the thread whose entry into a call is in no record, or nil.
func (a *hosted) entered() target.Task {
	if slot, ok := a.memory.Entered(); ok && a.owners[slot.Number] != nil {
		return a.owners[slot.Number]
	}
	return nil
}

// takeBack tells the recording that the baton is ours again.
func (p *process) takeBack(h target.Handback) {
	a := p.agent
	woken := a.woken
	a.lent, a.woken, p.ready = false, nil, a.ready
	p.holder, _ = h.Holder.(*thread)
	a.lender.Returned(h)
	for _, t := range woken {
		p.ready(t)
	}
}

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
	if loan := t.slot.Loan(uint64(t.result())); loan.Size != 0 {
		t.Lend([]target.Loan{loan})
	}
	t.call, t.roused = t.callNumber(), true
	if lent := t.slot.Lent(); lent != t.arguments() {
		t.redirect = &lent
	}
	if !reports || phase == agent.Calling && t.transferGoesOn() {
		return
	}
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
