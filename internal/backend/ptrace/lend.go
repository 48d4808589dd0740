//go:build linux && amd64

package ptrace

import (
	"errors"
	"fmt"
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
	wanted  bool              // by another process
	stopped bool              // for good

	knowsSIGSYS bool // the journal says whether the program ignores that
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
		return target.ErrOldKernel
	case err != nil:
		return fmt.Errorf("cannot ask for syscall user dispatch: %w", err)
	case now.mode != 0:
		return target.ErrDispatches
	case slices.ContainsFunc(p.threads, (*thread).confined):
		return target.ErrFiltered
	}
	if err := p.hostAgent(); err != nil {
		return fmt.Errorf("cannot put the agent in it: %w", err)
	}
	p.agent.lender = lender
	return nil
}

func (p *process) StopAgent() error {
	if p.agent == nil {
		return nil
	}
	p.agent.stopped = true
	p.agent.memory.SetOpen(false)
	return errors.Join(p.recallAll(), p.undoAll(agentSite, ignoredDispatch))
}

func (p *process) Lent() bool { return p.agent != nil && p.agent.lent }

func (p *process) Hasten() bool {
	a := p.agent
	a.memory.SetWaits(false)
	last := a.owners[a.memory.Current().Number]
	return last != nil && last.free && !inState(last.tid, "S")
}

func (p *process) Reclaim() {
	p.agent.wanted = true
	p.tendBaton()
}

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

// mayLend reports whether the agent may make any calls now, and tells it which.
func (p *process) mayLend() bool {
	a := p.agent
	if !p.agentMayRun() {
		return false
	}
	permit := a.lender.Permits()
	a.memory.SetChangesFiles(permit.Writes)
	a.memory.SetWaits(permit.Waits)
	return permit.Calls
}

// lend gives the agent the baton, if nobody else wants that and it has threads in its care.
func (p *process) lend() {
	a := p.agent
	if a == nil || a.lent || !p.recorded || p.holder != nil || !slices.ContainsFunc(p.threads, func(t *thread) bool { return t.free }) {
		return
	}
	if !p.mayLend() {
		a.close()
		return
	}
	a.memory.SetOpen(true)
	a.lent, a.ready = true, p.ready
	p.ready = func(t target.Task) { a.woken = append(a.woken, t) }
	if a.memory.Lend() {
		a.wakeAll()
	}
}

// close has the threads that want the baton come to us.
func (a *hosted) close() {
	a.memory.SetOpen(false)
	a.wakeAll()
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
	if p.Lent() && !p.runsAlone() {
		p.pursueBaton()
	}
}

// runsAlone reports whether the process is in its agent's care, and may make no stop for a long time.
func (p *process) runsAlone() bool {
	return p.Lent() && len(p.agent.woken) == 0 && !p.agent.wanted && len(p.stops) == 0
}

// reclaimBaton waits until it is back.
func (p *process) reclaimBaton() error {
	for p.Lent() {
		p.pursueBaton()
		if !p.Lent() {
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
	if a.wanted { // the process may not be resumed before its threads come for the baton
		a.close()
	}
	a.memory.SetWaits(true)
	woken := a.woken
	a.lent, a.wanted, a.woken, p.ready = false, false, nil, a.ready
	p.holder, _ = h.Holder.(*thread)
	a.lender.Returned(h)
	for _, t := range woken {
		p.ready(t)
	}
}
