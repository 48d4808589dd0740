package replay

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/target"
)

// A player is the state of a replay.
type player struct {
	playing  target.Recorder
	audience control.Audience
	pos      int         // the number of the next event
	head     *Checkpoint // where the real process waits; nil if it has ended without a trace
	arrived  bool        // the player has got there
	seeks    []*seek
}

// A Divergence says that a replay has left the path that was recorded.
type Divergence struct{ Did, Expected string }

func (d *Divergence) Error() string {
	return fmt.Sprintf("the replay diverged from the recording: the program %s where it had %s", d.Did, d.Expected)
}

// ErrForgotten is the error for a checkpoint that has been dropped.
var ErrForgotten = fmt.Errorf("that part of the history has been dropped: a recording keeps %d MB of input, and %d signals and calls that need a checkpoint of their own",
	MaxLog>>20, maxPinned)

// InPast reports whether the target is a replay.
func (r *Recording) InPast() bool { return r.playing != nil }

// Restore makes the target a replay from a checkpoint, for Own breakpoints and watches alone.
func (r *Recording) Restore(c *Checkpoint) error { return r.restore(c, control.Audience{Away: true}) }

func (r *Recording) restore(c *Checkpoint, audience control.Audience, goals ...*seek) error {
	if c.process == nil || c.pos < r.first {
		return ErrForgotten
	}
	if err := r.depart(); err != nil {
		return err
	}
	if err := r.dropSeeks(); err != nil {
		return err
	}
	r.audience, r.arrived, r.Altered, r.seeks = audience, false, false, goals
	if err := r.play(c); err != nil {
		return err
	}
	r.t.RefreshWatches()
	return r.advance()
}

// depart notes where the real process is, before it is left.
func (r *Recording) depart() (err error) {
	switch {
	case r.InPast():
	case len(r.live.Threads()) == 0:
		r.head = r.last
	default:
		if r.cancelErrand(); r.held { // its errand must be run again
			r.waiting.Cancel()
			r.waiting = r.t.After(0, r.releaseSoon)
		}
		if err = r.catchUp(); err == nil {
			r.latest = r.readings()
			r.head, err = r.moment()
		}
	}
	return err
}

// play puts a new copy of a checkpoint in the target's place.
func (r *Recording) play(c *Checkpoint) error {
	p, err := c.process.Fork()
	if err != nil {
		return err
	}
	if r.playing != nil {
		err = r.playing.Close()
	}
	r.playing, r.pos = p, c.pos
	err = cmp.Or(err, r.refill(), p.SetContext(&target.Context{Regs: c.context.Regs, Passed: c.context.Passed}))
	return cmp.Or(err, r.become(p, r.audience, c))
}

func (r *Recording) become(p target.Recorder, audience control.Audience, c *Checkpoint) error {
	if err := r.t.Switch(p, audience); err != nil {
		return err
	}
	if r.t.Stepping() && len(p.Threads()) > 0 {
		p.StepNext(p.Threads()[0])
	}
	if r.Clock == nil || c == nil {
		return nil
	}
	return errors.Join(r.Clock.SetHits(c.Hits), r.Clock.Alarm(control.Never, nil))
}

// Present makes the target the real process again.
func (r *Recording) Present() error { return r.rejoin(false) }

// rejoin is Present. If caughtUp is set, the player has been where the real process is.
func (r *Recording) rejoin(caughtUp bool) error {
	if !r.InPast() {
		return nil
	}
	err := errors.Join(r.dropSeeks(), r.playing.Close(), r.dropTrail())
	r.playing, r.arrived, r.Altered = nil, false, false
	err = errors.Join(err, r.become(r.live, control.Audience{}, r.head))
	alive := len(r.live.Threads()) > 0
	if r.t.RefreshWatches(); alive && caughtUp && !r.head.inCall {
		err = errors.Join(err, r.live.SetContext(&target.Context{Passed: true}))
	}
	if r.ending != nil && (caughtUp || !alive) {
		r.live.Requeue(*r.ending)
	}
	return err
}

// next returns the event that is to come, or nil.
func (r *Recording) next() *event {
	if r.pos < r.end() {
		return r.log[r.pos-r.first]
	}
	return nil
}

func (r *Recording) diverged(did string) error {
	d := &Divergence{did, "done no more"}
	switch e := r.next(); {
	case e == nil:
	case e.kind <= bridged:
		d.Expected = fmt.Sprintf("called %s at %#x", e.name(), e.pc)
	case e.kind == instruction:
		d.Expected = fmt.Sprintf("read the processor's clock or state at %#x", e.pc)
	default:
		d.Expected = "taken a signal"
	}
	return d
}

func (r *Recording) replay(stop target.Stop) (taken bool, err error) {
	switch stop.Kind {
	case target.SyscallEntry:
		return true, r.replayCall(stop)
	case target.Signal:
		regs, err := stop.Thread.Regs()
		if err != nil {
			return true, err
		}
		if e := r.next(); e != nil && e.kind == signalAtFault && e.pc == regs.Values[rip] {
			return true, r.apply(e)
		}
		return true, r.diverged(fmt.Sprintf("received %s at %#x", arch.SignalName(stop.Signal), regs.Values[rip]))
	case target.Exited, target.Killed:
		return true, errors.New("the process that replays the past has been killed")
	}
	return false, nil
}

func (r *Recording) replayCall(stop target.Stop) error {
	for _, s := range r.seeks {
		if s.goal.inCall && s.goal.pos == r.pos {
			return s.found()
		}
	}
	regs, err := stop.Thread.Regs()
	if err != nil {
		return err
	}
	e, now := r.next(), callAt(stop.ID, regs)
	did := fmt.Sprintf("called %s at %#x", now.name(), now.pc)
	if e == nil || e.kind > bridged || e.number != now.number {
		return r.diverged(did)
	}
	n, s := signatures()[e.number].args, signatures()[e.number]
	if loose := r.Altered && len(e.writes) == 0 && (s.sends || s.name == "writev"); !loose {
		if [6]uint64(append(now.args[:n:n], e.args[n:]...)) != e.args || !r.Altered && (now.pc != e.pc || now.sp != e.sp) {
			return r.diverged(did + " with other arguments")
		}
		if e.kind == call && e.checksum(r.playing) != e.sent {
			return r.diverged(did + " with other data")
		}
	}
	if e.kind == bridged {
		return r.cross(e)
	}
	if e.kind == call && !e.failed() {
		if err := r.remap(e); err != nil {
			return fmt.Errorf("cannot replay %s: %w", e.name(), err)
		}
	}
	return r.apply(e)
}

// cross goes on from the checkpoint after a call.
func (r *Recording) cross(e *event) error {
	if r.Altered {
		return &Divergence{"called " + e.name() + ", which cannot be replayed,", "not been changed"}
	}
	if err := cmp.Or(r.disarm(), r.play(e.copy), r.tellWatches(e)); err != nil {
		return err
	}
	return r.advance()
}

// remap repeats a call's changes to the map of memory. Files become copies of their contents.
func (r *Recording) remap(e *event) (err error) {
	const private, fixed, anonymous, growsDown, noReserve, noReplace = 2, 0x10, 0x20, 0x100, 0x4000, 0x100000
	const mayMove, toAddress, dontNeed, remove = 1, 2, 4, 9
	a, result := e.args, uint64(0)
	switch e.name() {
	case "mmap":
		how := a[3]&(fixed|growsDown|noReserve) | private | anonymous
		if how&fixed == 0 {
			how |= noReplace
		}
		a = [6]uint64{e.result, a[1], a[2], how, math.MaxUint64, 0}
	case "mremap":
		if a[3] &^= mayMove | toAddress; e.result != a[0] {
			a[3], a[4] = a[3]|mayMove|toAddress, e.result
		}
	case "madvise":
		if a[2] != dontNeed && a[2] != remove {
			return nil
		}
		a[2] = dontNeed
	case "munmap", "mprotect", "brk":
	default:
		return nil
	}
	err = r.t.Remapping(func() (err error) {
		result, err = r.playing.Syscall(uint64(e.number), a[:]...)
		return err
	})
	if err == nil && result != e.result {
		err = fmt.Errorf("it gave %#x, not %#x", result, e.result)
	}
	return err
}

// apply does to the player what an event did.
func (r *Recording) apply(e *event) error {
	after := e.after
	if after == nil {
		after = new(target.Context)
		after.Set(rax, e.result)
		after.Set(rcx, e.rcx)
		after.Set(r11, e.r11)
	}
	for _, w := range e.writes {
		if err := r.playing.Write(w.Base, w.Data); err != nil {
			return r.diverged(fmt.Sprintf("had no memory at %#x", w.Base))
		}
	}
	set := *after
	set.Set(arch.OrigAX, math.MaxUint64)
	set.Passed = false
	r.t.Cache.Drop()
	if err := cmp.Or(r.playing.SetContext(&set), r.disarm()); err != nil {
		return err
	}
	if r.pos++; e.readings != nil {
		if err := r.refill(); err != nil {
			return err
		}
	}
	if e.kind == call {
		if err := r.tellWatches(e); err != nil {
			return err
		}
	}
	return r.advance()
}

// advance prepares for the next event, and for the moments that come before it.
func (r *Recording) advance() (err error) {
	e := r.next()
	switch {
	case slices.ContainsFunc(r.seeks, func(s *seek) bool { return s.goal.pos < r.pos }):
		return &Divergence{"went on", "stopped"}
	case e == nil:
	case e.kind == signalAtOnce:
		for _, s := range r.seeks {
			if s.goal.pos == r.pos && !s.goal.inCall { // no other moment lies between the two events
				return s.found()
			}
		}
		return r.apply(e)
	case e.kind == signalAtHit:
		err = r.Clock.Alarm(e.hit, func() error { return r.apply(e) })
	case e.kind == signalAtMoment:
		r.seeks = append([]*seek{{goal: e.copy, once: true, found: func() error { return r.apply(e) }}}, r.seeks...)
	}
	return cmp.Or(err, r.arm())
}
