package play

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"syscall"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/linux/syscalls"
	"github.com/cqct/cqct/internal/replay/log"
	"github.com/cqct/cqct/internal/target"
)

// apply does to the replay what the next event did.
func (p *Player) apply(e *log.Event) error {
	if e.Err != nil {
		return e.Err
	}
	if p.hasRecords() {
		return p.diverged("come to its next event")
	}
	if err := p.disarm(); err != nil {
		return err
	}
	if err := p.change(e); err != nil {
		return err
	}
	p.unmoved, p.fault, p.prepared = true, 0, false
	p.t.Cache.Drop()
	if i := slices.IndexFunc(p.goals, func(g *Goal) bool { return g.Pos < p.pos && !g.Reached }); i >= 0 && !p.Altered {
		return p.missed(p.goals[i])
	}
	if p.t.Stepping() && p.immediate() == nil {
		if err := p.prepare(); err != nil { // the step may end at a counter
			return err
		}
	}
	return p.tell(e)
}

// tell has everyone hear of an event or a record that has been applied.
func (p *Player) tell(e *log.Event) error {
	p.endStep(e)
	if e.Stores() {
		if err := p.Wrote(e); err != nil {
			return err
		}
	}
	if p.Applied == nil {
		return nil
	}
	return p.Applied(e)
}

// endStep tells a task that is being stepped that it has made its step, if the event stood for one.
func (p *Player) endStep(e *log.Event) {
	t := p.tasks[e.Task]
	returned := e.Kind == log.Return && !syscalls.Restarts(int64(e.Result))
	if t != nil && (returned || e.Kind == log.Instruction || e.Kind == log.Signal) {
		p.replica.EndStep(t.Task, e.Kind == log.Signal)
	}
}

// change makes the replay's tasks and memory as they were after an event.
func (p *Player) change(e *log.Event) error {
	if e.Bridge != 0 {
		return p.cross(e)
	}
	if err := p.changeTask(e); err != nil {
		return err
	}
	if e.Remap != nil {
		if err := p.remap(e.Remap); err != nil {
			return fmt.Errorf("cannot replay %s: %w", e.Call.Name(), err)
		}
	}
	mayBeOwn := e.Kind == log.Enter || e.Kind == log.Pause
	if !mayBeOwn || !p.Altered {
		if err := p.write(e.Writes); err != nil {
			return err
		}
	}
	p.pos++
	p.arrivals = nil
	p.feed(0)
	if e.Readings != nil {
		return p.refill()
	}
	return nil
}

// cross goes on from the checkpoint after an event.
func (p *Player) cross(e *log.Event) error {
	if p.Altered {
		did := "did what cannot be replayed,"
		if e.Call != nil {
			did = "called " + e.Call.Name() + ", which cannot be replayed,"
		}
		return &Divergence{Did: did, Expected: "not been changed"}
	}
	return p.load(p.log.Checkpoint(e.Bridge))
}

func (p *Player) changeTask(e *log.Event) error {
	switch e.Kind {
	case log.Foreign:
		return nil
	case log.Birth:
		added, err := p.replica.AddTask(e.Task, e.Context)
		p.tasks[e.Task] = &task{Task: added}
		return err
	}
	t := p.tasks[e.Task]
	if t == nil {
		return fmt.Errorf("the log has an event of thread %d, which the replay lacks", e.Task)
	}
	p.current = e.Task
	if e.Kind == log.Exit {
		p.replica.RemoveTask(t.Task)
		delete(p.tasks, e.Task)
		return nil
	}
	if err := p.replica.Mount(t.Task); err != nil {
		return err
	}
	p.t.Select(t.Task)
	switch e.Kind {
	case log.Resume:
		return nil
	case log.Enter:
		t.calling = true
		return nil
	}
	if e.Kind == log.Signal {
		if err := p.uncover(t); err != nil {
			return err
		}
	}
	t.calling, t.unsettled = false, nil
	after := contextAfter(e)
	if pc := after.Values[log.RIP]; e.Kind == log.Return && after.Passed { // a step may be waiting for the handler to return
		p.replica.Requeue(target.Stop{Kind: target.Trap, Thread: t.Task, Addr: pc, Repeat: true})
	}
	return t.SetContext(after)
}

// contextAfter returns the registers that an event sets.
func contextAfter(e *log.Event) *target.Context {
	var c target.Context
	switch {
	case e.Context != nil:
		c = *e.Context
		c.Passed = c.Passed && (e.Kind == log.Pause || e.Kind == log.Return)
	case e.Kind == log.Return:
		c.Set(log.RAX, e.Result)
		c.Set(log.RCX, e.RCX)
		c.Set(log.R11, e.R11)
		c.Set(log.RIP, e.Call.PC)
	}
	c.Set(arch.OrigAX, math.MaxUint64)
	return &c
}

func (p *Player) write(writes []target.Bytes) error {
	for _, w := range writes {
		if p.replica.Write(w.Base, w.Data) != nil {
			return p.diverged(fmt.Sprintf("had no memory at %#x", w.Base))
		}
	}
	return nil
}

func (p *Player) remap(m *log.Remap) error {
	var result uint64
	err := p.t.Remapping(func() (err error) {
		result, err = p.replica.Syscall(m.Number, m.Args[:]...)
		if errno, ok := errors.AsType[syscall.Errno](err); ok && -uint64(errno) == m.Result {
			result, err = m.Result, nil
		}
		return err
	})
	if err == nil && result != m.Result {
		return fmt.Errorf("it gave %#x, not %#x", result, m.Result)
	}
	return err
}

// prepare sets the traps and alarms for the next event, and for the goals that come before it.
func (p *Player) prepare() error {
	if p.prepared {
		return nil
	}
	p.prepared = true
	if err := p.dropTrap(p.next()); err != nil {
		return err
	}
	if e := p.next(); e != nil {
		if err := p.await(e); err != nil {
			return err
		}
	}
	return p.arm()
}

// await has an event applied when the program comes to its point.
func (p *Player) await(e *log.Event) error {
	arrive := func() error { return p.arrive(e) }
	switch e.At.Kind {
	case log.AtInstruction:
		if p.t.Program.ModuleAt(e.At.PC) != nil || p.generated != nil {
			return nil
		}
		trap, err := p.t.WhenHard(e.At.PC, func(*control.Frame) error { return nil })
		if err == nil {
			p.generated = trap
		}
		return err
	case log.AtHit:
		return p.Clock.Alarm(e.At.Count+1, arrive)
	case log.AtCount:
		counter, err := p.counter(e.At)
		if err != nil {
			return err
		}
		if err := counter.SetHits(p.arrivals[e.At.PC]); err != nil {
			return err
		}
		return counter.Alarm(e.At.Count+1, arrive)
	case log.AtState:
		p.goals = slices.Insert(p.goals, 0, &Goal{Checkpoint: p.log.Checkpoint(e.At.State), Found: arrive, event: true})
	}
	return nil
}

// counter returns one at an address. They stay in place, since the next events are likely to need the same.
func (p *Player) counter(at log.Point) (*control.Breakpoint, error) {
	pc := at.PC
	if b := p.counters[pc]; b != nil && len(b.Addresses()) > 0 {
		return b, nil
	}
	if err := p.makeRoom(pc); err != nil {
		return nil, err
	}
	b, err := p.t.CountAt(pc, at.Trap)
	if err == nil {
		p.counters[pc] = b
	}
	if err == nil && at.Trap {
		p.trapping = pc
	}
	return b, err
}

// dropTrap removes a counter that stops at every arrival, unless an event needs it.
func (p *Player) dropTrap(e *log.Event) error {
	b := p.counters[p.trapping]
	if b == nil || e != nil && e.At.Kind == log.AtCount && e.At.PC == p.trapping {
		return nil
	}
	delete(p.counters, p.trapping)
	p.trapping = 0
	return b.Remove()
}

// makeRoom removes the idle counters that would keep a gate from an address.
func (p *Player) makeRoom(pc uint64) (err error) {
	const reach = 32
	e := p.next()
	for at, b := range p.counters {
		needed := e != nil && e.At.Kind == log.AtCount && e.At.PC == at
		if at-pc+reach < 2*reach && !needed {
			delete(p.counters, at)
			err = errors.Join(err, b.Remove())
		}
	}
	return err
}

// uncover removes any counter that displaces the instruction at which a task is taking a signal. The real process no longer had it.
func (p *Player) uncover(t *task) error {
	const jumpLen = 5
	regs, err := t.Regs()
	if err != nil {
		return err
	}
	for pc, b := range p.counters {
		if regs.Values[log.RIP]-pc-1 < jumpLen-1 {
			delete(p.counters, pc)
			err = errors.Join(err, b.Remove())
		}
	}
	return err
}

func (p *Player) dropCounters() (err error) {
	for _, b := range p.counters {
		err = errors.Join(err, b.Remove())
	}
	clear(p.counters)
	return err
}
