package record

import (
	"errors"
	"slices"
	"time"

	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/replay/log"
	"github.com/cqct/cqct/internal/target"
)

// When the holder's turn is over, or a signal is held, the holder is stopped at the first of these:
//
//  1. its next event, such as the end of a system call;
//  2. its next arrival at the clock, or at a counter;
//  3. failing those for a while, wherever it is. That moment is kept as a checkpoint, which a replay finds
//     by its state. A counter is then planted there, so that this loop takes rule 2 from now on.
//
// A counter cannot name the moment at which it is planted: it must have been counting since a logged event.

const (
	signalsApart = 2 * time.Millisecond // at least, if they have to be held
	retryAfter   = 200 * time.Microsecond
)

// preemption is the state of getting the holder to a point.
type preemption struct {
	timer *control.Timer
	due   time.Time // of the timer

	armed     time.Time // when the alarms were set; zero if they are not
	spinArmed bool
	clockRang int // the clock's hits when its alarm last rang, plus 1
	signalled time.Time

	request func() error // to be called at the next moment that can be found again
	prefers uint64       // an address at which that moment is to be, if the holder is there
	tries   int          // to come to such a moment
	sought  []uint64     // where those were since the last event. A replay may need a gate at each at once

	counters    []*counter
	switches    []*switchPoint
	lastRing    time.Time
	interrupted map[uint64]bool // where signals have been taken, and so where their handlers may return

	fairness
}

func (p *preemption) noteSignal(pc uint64) {
	if p.interrupted == nil {
		p.interrupted = map[uint64]bool{}
	}
	p.interrupted[pc], p.signalled = true, time.Now()
}

// forgetProgram is called after an exec.
func (p *preemption) forgetProgram() {
	for _, c := range p.allCounters() {
		_ = c.breakpoint.Remove() // its code has gone
	}
	p.counters, p.switches, p.interrupted = nil, nil, nil
}

func (r *Recorder) stopPreempting() error {
	p := &r.preemption
	p.timer.Cancel()
	p.timer, p.request = nil, nil
	r.disarm()
	err := errors.Join(r.liftCounters(), r.liftSwitches())
	p.counters, p.switches = nil, nil
	return err
}

// wantedAt returns when the holder is to be stopped, or zero if there is no need.
func (r *Recorder) wantedAt(t *task) (at time.Time) {
	at = r.baton.expiry()
	if t.heldSince.IsZero() {
		return at
	}
	return earlier(at, later(t.heldSince, r.preemption.signalled.Add(signalsApart)))
}

// earlier returns the earlier of two times, of which zero means never.
func earlier(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

func passed(t time.Time) bool { return !t.IsZero() && !time.Now().Before(t) }

// desperateAt returns when to give up waiting for an alarm, or zero if none is set.
func (r *Recorder) desperateAt() time.Time {
	armed, patience := r.preemption.armed, slice
	if armed.IsZero() {
		return armed
	}
	if r.usesClock() || len(r.preemption.counters) > 0 {
		patience = 20 * time.Millisecond
	}
	return armed.Add(max(patience, 20*r.cost))
}

// hurry is called when a task starts to wait for the holder, which is running.
func (r *Recorder) hurry() {
	if !r.away {
		_ = r.plan() // only a process that has been killed cannot have its alarms set
	}
}

// plan sets the alarms that are due, and the timer for the next thing to do. It does not stop the process.
func (r *Recorder) plan() error {
	p, t := &r.preemption, r.holder()
	if t == nil || r.dying || r.broken {
		return nil
	}
	if t.call != nil {
		if r.baton.wanted() {
			r.wakeAt(t.call.overdue())
		}
		return nil
	}
	if r.baton.wanted() && !p.spinArmed {
		if err := r.armSpins(); err != nil {
			return err
		}
	}
	next := r.wantedAt(t)
	if p.armed.IsZero() && passed(next) {
		if err := r.arm(); err != nil {
			return err
		}
	}
	if !p.armed.IsZero() {
		next = r.desperateAt()
	}
	if p.request != nil || passed(next) {
		next = time.Now().Add(retryAfter << min(p.tries/8, 10))
	}
	r.wakeAt(earlier(next, p.idleAt()))
	return nil
}

// wakeAt has wake called by some time. A timer that is due sooner is left alone, since setting one costs.
func (r *Recorder) wakeAt(at time.Time) {
	p := &r.preemption
	if at.IsZero() || p.timer != nil && !p.due.After(at) {
		return
	}
	p.timer.Cancel()
	p.due = at
	p.timer = r.t.After(max(time.Until(at), retryAfter), func() error {
		p.timer = nil
		return r.fail(r.wake())
	})
}

func (r *Recorder) fail(err error) error {
	if r.noteFailure(err) == nil {
		return nil
	}
	return r.Fail(err)
}

// wake does what can be done with the process running, or else stops it, so that Resuming is called.
func (r *Recorder) wake() error {
	r.endGrace()
	p, t := &r.preemption, r.holder()
	switch {
	case r.live.Lent() && (p.request != nil || passed(p.idleAt())):
		_, _ = r.t.Threads()
		return nil
	case r.live.Lent():
		r.wakeAt(p.idleAt())
		return nil
	case t == nil || r.away || r.dying || r.broken:
		return nil
	case t.call != nil:
		if r.baton.wanted() && passed(t.call.overdue()) && len(r.live.Queued()) == 0 {
			if err := r.abandon(t); err != nil {
				return err
			}
		}
	case p.request != nil || passed(r.desperateAt()) || passed(p.idleAt()):
		_, _ = r.t.Threads() // if it has ended, that is yet to be reported
		return nil
	}
	return r.plan()
}

func (r *Recorder) usesClock() bool { return r.Clock != nil && !r.Unclocked }

// arm sets the alarms of the clock and the counters.
func (r *Recorder) arm() error {
	p := &r.preemption
	p.armed = time.Now()
	for _, c := range p.counters {
		if err := r.armCounter(c, 1); err != nil {
			return err
		}
	}
	if !r.usesClock() || p.skipsClock {
		return nil
	}
	// A task that was stopped just before a hit must get past it in its next turn.
	return r.Clock.Alarm(max(r.Clock.Hits, p.clockRang)+1, func() error {
		p.clockRang = r.Clock.Hits + 1
		return r.ring(log.Point{Kind: log.AtHit, Count: r.Clock.Hits})
	})
}

// disarm takes the alarms back. Only a process that has been killed can refuse.
func (r *Recorder) disarm() {
	p := &r.preemption
	if r.usesClock() && !p.armed.IsZero() && !r.away {
		_ = r.Clock.Alarm(control.Never, nil)
	}
	for _, c := range p.counters {
		if c.armed && c.breakpoint != nil {
			_ = c.breakpoint.Alarm(control.Never, nil)
		}
		c.armed = false
	}
	p.armed, p.spinArmed = time.Time{}, false
}

// ring stops the holder just before an arrival at a breakpoint.
func (r *Recorder) ring(at log.Point) error {
	t := r.holder()
	regs, err := t.Regs()
	if err != nil {
		return r.fail(err)
	}
	at.PC = regs.Values[log.RIP]
	return r.fail(r.pause(t, at))
}

// pause logs that the holder has been stopped at a point.
func (r *Recorder) pause(t *task, at log.Point) error {
	if err := t.SetContext(&target.Context{}); err != nil { // it has not passed any breakpoint there
		return err
	}
	r.append(&log.Event{Kind: log.Pause, Task: t.ID(), At: at, Writes: r.ownSharedWrites()})
	t.handled = false
	if !t.yields {
		r.preemption.skipsClock = false
	}
	r.disarm()
	return r.release(t)
}

// pauseHere is pause at a moment that is kept by its state.
func (r *Recorder) pauseHere(t *task) error {
	c, err := r.Checkpoint()
	if err != nil {
		return err
	}
	c.Context().Passed = false
	if err := r.pause(t, log.Point{Kind: log.AtState, PC: c.At.PC, State: r.log.Keep(c)}); err != nil {
		return errors.Join(err, c.Close())
	}
	return nil
}

// pauseAnywhere makes sure that a stopped holder is at a point, so that it can lose the baton.
func (r *Recorder) pauseAnywhere(t *task) error {
	if err := r.CatchUp(); err != nil || t.still() {
		return err
	}
	if _, err := r.approach(t, false); err != nil {
		return err
	}
	c, err := r.Checkpoint()
	if err != nil {
		return err
	}
	r.append(&log.Event{Kind: log.Pause, Task: t.ID(), At: log.Point{Kind: log.AtState, PC: c.At.PC, State: r.log.Keep(c)}, Context: c.Context()})
	r.disarm()
	return r.release(t)
}

// preempt takes the baton from the holder, or lets its signals come, if it is time to and it can be brought to a point.
func (r *Recorder) preempt(t *task) error {
	if t.call != nil || t.fault != 0 {
		return nil
	}
	if passed(r.preemption.idleAt()) {
		if err := r.dropCounters(); err != nil {
			return err
		}
	}
	if !t.still() && passed(r.desperateAt()) {
		if err := r.pauseInLoop(t); err != nil {
			return err
		}
	}
	yields := t.yields
	t.yields = false
	// A task that yielded after each handler could spend all its turns on signals.
	if !t.still() || t.handled || !r.baton.wanted() && r.Schedule == nil || t.point != nil || len(r.live.Queued()) > 0 {
		return nil
	}
	regs, err := t.Regs()
	if err != nil {
		return err
	}
	switch {
	case !t.heldSince.IsZero() || r.Bare(regs.Values[log.RIP]):
		return nil
	case r.Schedule != nil:
		return r.reschedule(t, yields)
	case !yields && !passed(r.baton.expiry()):
		return nil
	}
	t.outrun = !yields
	r.baton.yield()
	if yields {
		return r.varyTurns()
	}
	t.preemptions++
	r.baton.expired++
	return nil
}

// pauseInLoop is rule 3.
func (r *Recorder) pauseInLoop(t *task) error {
	site, err := r.approach(t, true)
	if err != nil || site == nil {
		return err
	}
	if err := r.pauseHere(t); err != nil {
		return err
	}
	t.yields = site.spins
	return r.plantCounter(site)
}

// WhenFindable calls do at the next moment that a replay can find again, with the process stopped. It does not wake a process that sleeps.
func (r *Recorder) WhenFindable(do func() error) {
	r.preemption.request = do
	r.wakeAt(time.Now())
}

// Asleep reports whether none of the process's tasks is running its code, or about to.
// To find that out it stops a process whose agent has the baton.
func (r *Recorder) Asleep() bool {
	if r.live.Lent() {
		_, _ = r.t.Threads() // if it has ended, that is yet to be reported
	}
	t := r.holder()
	return t == nil || t.call != nil && !t.call.started.IsZero()
}

func (r *Recorder) serveRequest(t *task) error {
	p := &r.preemption
	if p.request == nil || t.fault != 0 || t.point != nil || r.Asleep() || r.Ending() {
		return nil
	}
	if !t.still() {
		site, err := r.approach(t, false)
		if err != nil || site == nil {
			return err
		}
		if !slices.Contains(p.sought, site.pc) {
			p.sought = append(p.sought, site.pc)
		}
	}
	do := p.request
	p.request = nil
	return do()
}

// Prefer says that an address, at which a gate can go, will do for the next moment that is asked for.
func (r *Recorder) Prefer(pc uint64) { r.preemption.prefers = pc }
