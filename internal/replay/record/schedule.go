package record

import (
	"bytes"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/replay/log"
	"github.com/cqct/cqct/internal/target"
)

// Under a Schedule the order of the tasks is to follow from its choices alone, so that it can be had again. Time is kept out of it:
//
//   - A task keeps the baton in a call that may block until it is seen to sleep, and through a short sleep.
//   - Before the next is chosen, every task that has been woken is waited for.
//   - A turn runs out only after much CPU time, and there is no agent to pass the baton on by itself.

// A Schedule decides which task runs. Processes that are recorded side by side may share one.
type Schedule interface {
	// Begin hears of a new task, and of the one that has made it or 0.
	Begin(task, parent int)
	// Rank says how much a task is preferred. Of those that can run, the highest does.
	Rank(task int) int
	// Yield hears that a task has asked for others to run, or has had a short sleep.
	Yield(task int)
	// Sleep hears that a task is starting a longer one.
	Sleep(task int, length time.Duration)
	// Overrun hears that a task has kept others waiting for long.
	Overrun(task int)
	// Starving reports whether a task is being kept back for as long as any other has work, or will soon wake.
	Starving(task int) bool
	// Tend is called when a task that is not alone is about to go on from an event. Only then can switch points be planted.
	Tend(r *Recorder, task int) error
}

// A turn under a schedule lasts for this much CPU time. A sleep is short up to shortNap, and a starving task waits for one of up to longNap.
const (
	scheduledTurn     = 60 * time.Millisecond
	shortNap, longNap = 10 * time.Millisecond, 200 * time.Millisecond
)

// A Ring hears that a task has been stopped just before a numbered arrival at a switch point, and may change the ranks.
// It returns the next arrival to stop before, or 0 for no more.
//
// If it also returns some memory, the instruction is taken to have read that already: whatever other tasks store there
// meanwhile is overwritten, as it would be by an instruction without a lock prefix on another processor.
type Ring func(task, arrival int) (next int, read target.Range)

// A switchPoint is a counter of a schedule's.
type switchPoint struct {
	counter
	earlier int // arrivals before its breakpoint was last planted
	next    int
	ring    Ring
}

// Target returns the one that is being recorded.
func (r *Recorder) Target() *control.Target { return r.t }

// CountsQuickly reports whether a switch point at an instruction would let arrivals pass with no stop.
func (r *Recorder) CountsQuickly(pc uint64) bool {
	in, _ := instructionAt(r.t.Process, pc)
	return r.quality(pc, in) == 3
}

// PlantSwitch plants a switch point, which is quick only if CountsQuickly has said so. It reports whether the instruction can have one.
func (r *Recorder) PlantSwitch(pc uint64, quick bool, first int, ring Ring) (bool, error) {
	p := &r.preemption
	if slices.ContainsFunc(p.allCounters(), func(c *counter) bool { return c.pc == pc }) || r.Traps(pc) {
		return false, nil
	}
	s := &switchPoint{counter: counter{site: site{pc: pc, gated: quick}}, next: first, ring: ring}
	if err := r.plantSwitch(s); err != nil {
		return false, err
	}
	p.switches = append(p.switches, s)
	return true, nil
}

func (r *Recorder) plantSwitch(s *switchPoint) (err error) {
	if s.breakpoint, err = r.t.CountAt(s.pc, !s.gated); err != nil {
		return err
	}
	s.base = -s.passed
	return r.armSwitch(s)
}

func (r *Recorder) armSwitch(s *switchPoint) error {
	return s.breakpoint.Alarm(s.next-s.earlier, func() error {
		t, b := r.holder(), s.breakpoint
		arrival := s.earlier + b.Hits + 1
		if err := r.ring(log.Point{Kind: log.AtCount, Count: b.Hits - s.base, Trap: !s.gated}); err != nil || r.holder() != t {
			return err
		}
		next, read := s.ring(t.ID(), arrival)
		t.early = target.Bytes{Base: read.Addr, Data: make([]byte, read.Size)}
		t.early.Data = t.early.Data[:r.live.Peek(read.Addr, t.early.Data)]
		if next == 0 {
			r.preemption.switches = slices.DeleteFunc(r.preemption.switches, func(o *switchPoint) bool { return o == s })
			return b.Remove()
		}
		s.next = max(next, arrival+1)
		return r.armSwitch(s)
	})
}

// allCounters returns those of the switch points too.
func (p *preemption) allCounters() []*counter {
	if len(p.switches) == 0 {
		return p.counters
	}
	all := slices.Clone(p.counters)
	for _, s := range p.switches {
		all = append(all, &s.counter)
	}
	return all
}

func (r *Recorder) liftSwitches() (err error) {
	for _, s := range r.preemption.switches {
		if b := s.breakpoint; b != nil {
			s.earlier, s.passed, s.breakpoint = s.earlier+b.Hits, b.Hits-s.base, nil
			err = errors.Join(err, b.Remove())
		}
	}
	return err
}

func (r *Recorder) replantSwitches() {
	p := &r.preemption
	p.switches = slices.DeleteFunc(p.switches, func(s *switchPoint) bool {
		return r.dying || r.plantSwitch(s) != nil // its library has gone
	})
}

// overwrite gives a task that has the baton again what its next instruction is taken to have read, and puts that in its event.
func (r *Recorder) overwrite(t *task, e *log.Event) {
	early := t.early
	t.early = target.Bytes{}
	now := make([]byte, len(early.Data))
	if r.live.Peek(early.Base, now) < len(now) || bytes.Equal(now, early.Data) {
		return
	}
	if r.live.Write(early.Base, early.Data) == nil {
		e.Writes = []target.Bytes{early}
		r.shared.noteOwn(e.Writes)
		r.t.Cache.Drop()
	}
}

// noteSleep finds out how long a call that may block is going to sleep, if that is all it does.
func (r *Recorder) noteSleep(t *task) {
	const absolute, longest = 1, 1 << 20 // seconds
	c := t.call
	var timespec uint64
	switch {
	case r.Schedule == nil || c.Compat:
		return
	case c.name == "nanosleep":
		timespec = c.Args[0]
	case c.name == "clock_nanosleep" && c.Args[1]&absolute == 0:
		timespec = c.Args[2]
	default:
		return
	}
	c.sleep = time.Duration(min(r.word(timespec), longest))*time.Second + max(time.Duration(r.word(timespec+8)), 1)
	if !c.naps() {
		r.Schedule.Sleep(t.ID(), c.sleep)
	}
}

// naps reports whether the call is a sleep through which its task keeps the baton.
func (c *call) naps() bool { return c.sleep != 0 && c.sleep <= shortNap }

// awaitSleeper has a starving holder wait for another task to wake, if one soon will.
func (r *Recorder) awaitSleeper(t *task) error {
	soon := func(o *task) bool { return !o.waiting && o.call != nil && o.call.sleep != 0 && o.call.sleep <= longNap }
	b := r.baton
	if !r.Schedule.Starving(t.ID()) || b.wanted() && !r.Schedule.Starving(b.queue[b.next()].ID()) {
		return nil
	}
	for _, id := range slices.Sorted(maps.Keys(r.tasks)) {
		if sleeper := r.tasks[id]; soon(sleeper) {
			return r.live.Await(func() bool { return sleeper.waiting }, 2*longNap)
		}
	}
	return nil
}

// settle waits until each task in a system call has come out of it or is asleep.
func (r *Recorder) settle() error {
	const patience = 2 * time.Second
	b := r.baton
	if r.Schedule == nil || !b.stirred {
		return nil
	}
	b.stirred = false
	return r.live.Await(func() bool {
		for _, member := range b.members {
			for _, t := range member.tasks {
				if t != b.holder && !t.waiting && t.call != nil && t.InFlight() {
					return false
				}
			}
		}
		return true
	}, patience)
}

// abandonScheduled is abandon under a schedule.
func (r *Recorder) abandonScheduled(t *task) (keeps bool, err error) {
	if t.call.naps() || t.InFlight() {
		t.call.started = time.Now()
		return true, nil
	}
	r.baton.stirred = true
	err = r.settle()
	return len(r.live.Queued()) > 0, err
}

// reschedule gives the baton to a task that ranks above the holder, which is at an event.
func (r *Recorder) reschedule(t *task, yields bool) error {
	b := r.baton
	if err := r.settle(); err != nil || len(r.live.Queued()) > 0 {
		return err
	}
	switch {
	case yields && b.contended():
		r.Schedule.Yield(t.ID())
	case passed(b.expiry()):
		r.Schedule.Overrun(t.ID())
		b.since = time.Time{}
	}
	if err := r.awaitSleeper(t); err != nil || len(r.live.Queued()) > 0 {
		return err
	}
	if b.wanted() && r.Schedule.Rank(b.queue[b.next()].ID()) > r.Schedule.Rank(t.ID()) {
		b.yield()
	} else if t.heldSince.IsZero() {
		r.disarm()
	}
	return nil
}

func (r *Recorder) tend(t *task) error {
	if r.Schedule == nil || !t.still() || t.call != nil || !r.baton.contended() {
		return nil
	}
	return r.Schedule.Tend(r, t.ID())
}

// scheduledExpiry is the expiry of a turn that has begun. It is put off while the process has not had its CPU time.
func (b *baton) scheduledExpiry() time.Time {
	if passed(b.since.Add(scheduledTurn)) && !b.overdue {
		used := b.holder.recorder.cpuTime() - b.usedBefore
		b.overdue = used >= scheduledTurn
		if !b.overdue {
			b.since = time.Now().Add(-used)
		}
	}
	return b.since.Add(scheduledTurn)
}

func (r *Recorder) cpuTime() time.Duration { return r.live.(target.Timed).CPUTime() }
