//go:build linux && amd64

package ptrace

import (
	"golang.org/x/sys/unix"

	"github.com/cqct/cqct/internal/agent"
	"github.com/cqct/cqct/internal/target"
)

// In a copy the agent replays records, and swaps threads on the one kernel thread. At each stop we follow:
// the tasks that it has left in their slots get those registers, and the one that it has come to is the holder.

// feeding is the records of a copy. Its agent is made only when a site is delegated.
type feeding struct {
	packed       []byte
	taken, limit int
}

func (p *process) startReplayAgent() error {
	if err := p.hostAgent(); err != nil {
		return err
	}
	p.agent.memory.Load(p.packed)
	p.agent.memory.Seek(p.taken, p.limit)
	return nil
}

// Feed implements target.Replica, as do Seek and Taken.
func (p *process) Feed(packed []byte) {
	p.packed = packed
	p.Seek(0, 0)
	if p.agent != nil {
		p.agent.memory.Load(packed)
	}
}

func (p *process) Seek(taken, limit int) {
	p.taken, p.limit = taken, limit
	if p.agent != nil {
		p.agent.memory.Seek(taken, limit)
	}
}

func (p *process) Taken() (int, target.Task) { return p.taken, p.holder }

// vacateSlot keeps a copy's agent from going on with the registers that it has of the thread.
func (t *thread) vacateSlot() {
	if t.slot != nil && t.process.standsIn != 0 {
		t.slot.Vacate()
		t.inSlot = false
	}
}

// meetReplay is meetAgent for a copy.
func (t *thread) meetReplay(status unix.WaitStatus) (_ *thread, absorbed bool, err error) {
	a := t.process.agent
	phase := a.code.PhaseAt(t.pc())
	cause := t.causeOf(status, phase != agent.Outside)
	interrupted := status>>16 == unix.PTRACE_EVENT_STOP
	switch {
	case interrupted && t.inAgent() && t.trapPending():
		return t, true, t.goOnToNextStop()
	case phase == agent.Applying && cause != faulted && status>>16 != unix.PTRACE_EVENT_EXIT:
		a.memory.SetRing(true)
		return t, true, t.goOnToNextStop()
	}
	a.memory.SetRing(false)
	t = t.followAgent()
	rung := phase == agent.Done && status.StopSignal() == unix.SIGTRAP|0x80
	switch phase {
	case agent.Outside:
		t.leaveStub(a)
	case agent.Done:
		t.leaveWithResult(a.memory.Current())
	default:
		t.backOut(a, phase, a.memory.Current())
	}
	if cause == faulted {
		t.where = atSignal
	}
	return t, rung || cause == faulted, nil
}

// followAgent returns the holder, given the thread that was when the copy was last resumed.
func (t *thread) followAgent() *thread {
	p, a := t.process, t.process.agent
	if a.memory.Taken() == p.taken {
		return t
	}
	p.taken = a.memory.Taken()
	holder, raw := a.owners[a.memory.Current().Number], t.raw
	for _, o := range a.owners {
		if o == nil || o.slot == nil || !o.slot.TakeFresh() || o == holder {
			continue
		}
		o.loadParked()
		o.inSlot, o.cached = true, true
	}
	if holder == t {
		return t
	}
	holder.takeOver(t)
	holder.raw, holder.fetched, holder.dirty, holder.inSlot, holder.passed = raw, true, false, false, 0
	holder.state, holder.interrupted = stopped, false
	return holder
}
