// Package play runs a program's past again, from a checkpoint and a log.
//
// A copy of the checkpoint takes the real process's place in the control.Target. It makes no system
// calls: it is given their results from the log. All of its tasks run on one kernel thread, in the log's order.
package play

import (
	"errors"
	"fmt"
	"slices"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/arch/x86"
	"github.com/cqct/cqct/internal/code/patch"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/replay/hot"
	"github.com/cqct/cqct/internal/replay/log"
	"github.com/cqct/cqct/internal/target"
)

// Options say what a Player has to work with.
type Options struct {
	// Clock and Traps are those with which the log was made.
	Clock *control.Breakpoint
	Traps func(pc uint64) bool

	// Wrote is called after each event that may have changed memory.
	Wrote func(*log.Event) error
	// Minds reports whether Wrote must hear of records too, though no watch has been touched.
	Minds func() bool

	// Calling, if set, hears of each system call that the replay stops at, and Applied of each event and record afterwards.
	Calling func(target.Stop) error
	Applied func(*log.Event) error
}

// A Player replays a log.
type Player struct {
	Options

	// Altered says that its memory has been changed on purpose, so that it need only roughly follow the log.
	Altered bool

	t        *control.Target
	log      *log.Log
	replica  target.Replica
	audience control.Audience

	pos     int    // the number of the next event
	packed  []byte // the records before it
	taken   int    // how many bytes of those have been replayed
	sites   hot.Sites
	tasks   map[int]*task
	current int
	unmoved bool   // no instruction has run since the last event
	fault   uint64 // the pc at which the current task has just faulted

	program   int
	clockData uint64

	prepared  bool // for the next event, and the goals before it
	goals     []*Goal
	counters  map[uint64]*control.Breakpoint
	trapping  uint64              // the address of the counter that is only a trap, if there is one
	generated *control.Breakpoint // at the next event, if that is an instruction in generated code
	arrivals  map[uint64]int      // since the last event, at the checkpoint from which it started
}

type task struct {
	target.Task
	calling   bool
	call      *log.Call // the latest, under a Driver
	unsettled []target.Range
}

// New returns a Player that is not playing.
func New(t *control.Target, l *log.Log, opts Options) *Player {
	return &Player{Options: opts, t: t, log: l, counters: map[uint64]*control.Breakpoint{}}
}

// Playing reports whether a replay has the real process's place.
func (p *Player) Playing() bool { return p.replica != nil }

// Pos returns the number of the next event, and how many bytes of the records before that have been replayed.
func (p *Player) Pos() (pos, taken int) {
	p.follow()
	return p.pos, p.taken
}

// Start makes the target a replay that is at a checkpoint, and is to look out for some goals.
func (p *Player) Start(c *log.Checkpoint, audience control.Audience, goals ...*Goal) error {
	if err := p.DropGoals(); err != nil {
		return err
	}
	p.audience, p.Altered, p.goals = audience, false, goals
	if err := p.load(c); err != nil {
		return err
	}
	p.t.RefreshWatches()
	return nil
}

// load puts a new copy of a checkpoint in the target's place.
func (p *Player) load(c *log.Checkpoint) error {
	if err := p.dropCounters(); err != nil {
		return err
	}
	if c.Taken > len(p.log.PackedBefore(c.Pos)) {
		return errors.New("the log lacks the system calls that led to a checkpoint")
	}
	replica, err := c.Image.Fork()
	if err != nil {
		return err
	}
	last := p.replica
	p.replica, p.tasks = replica, map[int]*task{}
	p.pos, p.program, p.clockData, p.arrivals = c.Pos, c.Program, c.ClockData, c.Arrivals
	p.unmoved, p.fault, p.prepared = c.At.Kind == log.Immediately, 0, false
	p.sites = hot.Sites{}
	p.feed(c.Taken)
	if last != nil {
		err = last.Close()
	}
	return errors.Join(err, p.populate(c))
}

func (p *Player) populate(c *log.Checkpoint) error {
	for _, t := range c.Tasks {
		added, err := p.replica.AddTask(t.ID, t.Context)
		if err != nil {
			return err
		}
		p.tasks[t.ID] = &task{Task: added, calling: t.Calling, unsettled: t.Unsettled}
	}
	first := p.tasks[c.Current]
	if first == nil {
		first = p.tasks[c.Tasks[0].ID]
	}
	if err := p.replica.Mount(first.Task); err != nil {
		return err
	}
	if err := p.refill(); err != nil {
		return err
	}
	if err := p.t.Switch(p.replica, p.program, p.audience); err != nil {
		return err
	}
	p.current = c.Current
	p.t.Select(first.Task)
	if c.Hits == log.Uncounted && p.Clock != nil { // it goes on from where it was
		return SetClock(p.Clock, p.Clock.Hits)
	}
	return SetClock(p.Clock, c.Hits)
}

// SetClock gives a clock, which may be nil, the count that it had at some moment, and no alarm.
func SetClock(clock *control.Breakpoint, hits int) error {
	if clock == nil {
		return nil
	}
	if err := clock.SetHits(hits); err != nil {
		return err
	}
	return clock.Alarm(control.Never, nil)
}

// SetAudience changes who hears of hits.
func (p *Player) SetAudience(audience control.Audience) error {
	p.audience = audience
	return p.t.Switch(p.replica, p.program, audience)
}

// Stop ends the replay. The caller must put another process in the target's place.
func (p *Player) Stop() error {
	replica := p.replica
	err := errors.Join(p.DropGoals(), p.dropCounters())
	p.replica, p.Altered = nil, false
	return errors.Join(err, replica.Close())
}

// Suspend takes the replay's traps and goals away, so that another can have the target for a while.
func (p *Player) Suspend() error {
	p.arrivals = p.Outline().Arrivals
	err := errors.Join(p.DropGoals(), p.dropCounters())
	p.prepared = false
	return err
}

// Replica returns the process that is playing.
func (p *Player) Replica() target.Replica { return p.replica }

// Unmoved reports whether no instruction has run since the last event or record.
func (p *Player) Unmoved() bool {
	p.follow()
	return p.unmoved
}

// Outline is Moment without tasks, memory or pc.
func (p *Player) Outline() *log.Checkpoint {
	p.follow()
	c := &log.Checkpoint{Moment: log.Moment{Pos: p.pos, Taken: p.taken, Current: p.current, Arrivals: p.arrivals, Program: p.program, ClockData: p.clockData}}
	if p.Clock != nil {
		c.Hits = p.Clock.Hits
	}
	if e := p.next(); p.prepared && e != nil && e.At.Kind == log.AtCount && p.counters[e.At.PC] != nil {
		c.Arrivals = map[uint64]int{e.At.PC: p.counters[e.At.PC].Hits}
	}
	switch {
	case p.unmoved:
	case p.fault != 0:
		c.At = log.Point{Kind: log.AtFault, PC: p.fault}
	default:
		c.At.Kind = log.AtState
	}
	return c
}

// Moment describes where the replay is. The image is borrowed.
func (p *Player) Moment() (*log.Checkpoint, error) {
	c := p.Outline()
	c.Image, c.Borrowed = p.replica, true
	for _, t := range p.replica.Tasks() {
		context, err := t.Context()
		if err != nil {
			return nil, err
		}
		known := p.tasks[t.ID()]
		c.Tasks = append(c.Tasks, log.Task{ID: t.ID(), Context: context, Calling: known.calling, Unsettled: known.unsettled})
	}
	if c.At.Kind == log.AtState && c.Context() != nil {
		c.At.PC = c.Context().Values[log.RIP]
	}
	if c.At.Kind == log.AtState && c.Context() != nil && c.At.PC == 0 { // a jump there has faulted
		c.At.Kind = log.AtFault
	}
	return c, nil
}

// next returns the event that is to come, or nil.
func (p *Player) next() *log.Event { return p.log.At(p.pos) }

// immediate returns that event if it comes with no instruction run, and otherwise nil.
func (p *Player) immediate() *log.Event {
	if e := p.next(); e != nil && e.At.Kind == log.Immediately && !p.hasRecords() {
		return e
	}
	return nil
}

// Resuming does what is left to do before the replay runs. Nothing must be queued.
func (p *Player) Resuming() error {
	p.follow()
	if !p.prepared || p.immediate() != nil || p.awaitsRecord() {
		p.replica.Requeue(target.Stop{Kind: target.Scheduled}) // what is next may run handlers, or end the run
		return nil
	}
	t := p.tasks[p.current]
	if t == nil || t.calling {
		return &Divergence{Did: "went on", Expected: "done no more"}
	}
	met, err := p.meetLeaving()
	if err != nil || met {
		p.replica.Requeue(target.Stop{Kind: target.Scheduled})
		return err
	}
	p.unmoved, p.fault = false, 0
	p.replica.Seek(p.taken, p.limit())
	return p.skipTrapped(t)
}

// skipTrapped gives the task the outcome of the instruction whose breakpoint it is about to pass, if that reads the processor's clock or state.
func (p *Player) skipTrapped(t *task) error {
	regs, err := t.Regs()
	if err != nil || !p.trapped(regs.Values[log.RIP]) {
		return err
	}
	now, err := t.Context()
	if err != nil || !now.Passed {
		return err
	}
	pc, e := now.Values[log.RIP], p.next()
	if e == nil || e.At.PC != pc || e.At.Kind != log.AtInstruction && e.At.Kind != log.AtFault {
		if _, saves := x86.SavesState(x86.Fetch(p.replica, pc)); saves { // a function that the user calls may be bound for the first time
			return nil
		}
		return p.diverged(fmt.Sprintf("read the processor's clock or state at %#x", pc))
	}
	p.replica.Requeue(target.Stop{Kind: target.Scheduled})
	return p.apply(e)
}

// trapped reports whether there is such an instruction at an address, with a breakpoint. Generated code may have had another there before.
func (p *Player) trapped(pc uint64) bool {
	if p.generated == nil || !slices.Contains(p.generated.Addresses(), pc) {
		return p.Traps(pc)
	}
	return x86.ReadsProcessor(x86.Fetch(p.replica, pc))
}

// Intercept is that of a control.Tape.
func (p *Player) Intercept(stop target.Stop) (taken bool, err error) {
	p.follow()
	switch stop.Kind {
	case target.Scheduled:
		return true, p.proceed()
	case target.SyscallEntry:
		return true, p.called(stop)
	case target.Signal:
		return true, p.faulted(stop)
	case target.Exited, target.Killed:
		return true, errors.New("the process that replays the past has been killed")
	}
	return false, nil
}

// proceed applies events until one needs the program to run, or someone wants to look.
func (p *Player) proceed() error {
	for {
		met, err := p.meetImmediate()
		if err != nil {
			return err
		}
		e := p.immediate()
		if e == nil {
			if err := p.prepare(); err != nil || !p.awaitsRecord() {
				return err
			}
		}
		switch {
		case met || p.t.Stopping() || slices.ContainsFunc(p.replica.Queued(), isNews):
			return nil
		case e == nil:
			err = p.unpack(nil)
		default:
			err = p.apply(e)
		}
		if err != nil {
			return err
		}
	}
}

func isNews(s target.Stop) bool { return s.Kind != target.Scheduled }

// arrive applies the event that the program has come to, and those that follow at once.
func (p *Player) arrive(e *log.Event) error {
	if err := p.apply(e); err != nil {
		return err
	}
	return p.proceed()
}

func (p *Player) called(stop target.Stop) error {
	regs, err := stop.Thread.Regs()
	if err != nil {
		return err
	}
	now := log.CallOf(stop, regs)
	if p.Calling != nil {
		if err := p.Calling(stop); err != nil {
			return err
		}
	}
	if p.hasRecords() {
		if err := p.unpack(now); err != nil {
			return err
		}
		return p.proceed()
	}
	if err := p.matchEvent(now); err != nil {
		return err
	}
	return p.arrive(p.next())
}

// matchEvent fails unless the next event is at a call.
func (p *Player) matchEvent(now *log.Call) error {
	e, how := p.next(), ""
	switch {
	case e == nil || e.At.Kind != log.AtCall || e.Call != nil && (e.Call.Number != now.Number || e.Call.Compat != now.Compat):
	case e.Call == nil || p.Altered && e.Call.Sends.Size != 0: // what a trial prints does not matter
		return nil
	case !slices.Equal(now.Args[:e.Call.Used], e.Call.Args[:e.Call.Used]) || !p.Altered && (now.PC != e.Call.PC || now.SP != e.Call.SP):
		how = " with other arguments"
	case e.Call.Checksum(p.replica) != e.Call.Sent:
		how = " with other data"
	default:
		return nil
	}
	return p.diverged(fmt.Sprintf("called %s at %#x%s", now.Name(), now.PC, how))
}

func (p *Player) faulted(stop target.Stop) error {
	regs, err := stop.Thread.Regs()
	if err != nil {
		return err
	}
	p.fault = regs.Values[log.RIP]
	if met, err := p.meetFault(); met || err != nil {
		return err
	}
	if e := p.next(); e != nil && e.At.Kind == log.AtFault && e.At.PC == p.fault {
		return p.arrive(e)
	}
	return p.diverged(fmt.Sprintf("received %s at %#x", arch.SignalName(stop.Signal), p.fault))
}

// refill gives the replay the readings of the clocks that come next.
func (p *Player) refill() error {
	if p.clockData == 0 {
		return nil
	}
	if err := p.replica.Write(p.clockData+patch.ClockReplaying, []byte{1}); err != nil {
		return err
	}
	return p.replica.Write(p.clockData+patch.ClockReadings, p.log.ReadingsFrom(p.pos))
}
