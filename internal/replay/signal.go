package replay

import (
	"errors"
	"fmt"
	"syscall"
	"time"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/target"
)

// A signal from outside may come at any instruction, and there is no counter to find that again by. So
// it is held until the next system call or hit of the clock, or failing those a moment with a checkpoint of its own.

func (r *Recording) signal(stop target.Stop) (taken bool, err error) {
	regs, err := stop.Thread.Regs()
	if err != nil {
		return false, err
	}
	facts, fault := r.live.Signal(), &event{kind: signalAtFault, pc: regs.Values[rip]}
	switch {
	case !facts.Caught: // it leaves no trace, or no process
		if r.point != nil && !r.live.Pending() {
			err = r.release(nil)
		}
		return false, err
	case r.held && facts.Fault && stop.Signal != int(syscall.SIGTRAP):
		return true, r.release(fault)
	case r.held:
		return false, r.cutOn(fmt.Errorf("it received %s while another signal waited", arch.SignalName(stop.Signal)))
	case facts.Fault:
		r.point = fault
	case r.call != nil:
		e := r.call
		e.kind, e.result = cutShort, 1<<64-1
		e.keepOutputs(r.live) // such as the time left to sleep
		r.add(e)
		fallthrough
	case int64(regs.Values[arch.OrigAX]) >= 0 && !r.Bare(regs.Values[rip]):
		r.point = &event{kind: signalAtOnce}
	case r.point == nil || r.point.kind == signalAtOnce && facts.Timer: // or a fast timer would leave the program no time
		return true, r.hold()
	}
	r.due = true
	return false, nil
}

// notePending is called after an event that may have let a signal through.
func (r *Recording) notePending() {
	if r.point = nil; r.live.Pending() {
		r.point = &event{kind: signalAtOnce}
	}
}

func (r *Recording) hold() error {
	const apart, forHit = 2 * time.Millisecond, 20 * time.Millisecond
	r.cancelErrand()
	r.held, r.point = true, nil
	if r.Clock == nil {
		r.waiting = r.t.After(max(apart, 20*r.cost), r.releaseSoon)
		return r.live.Hold()
	}
	r.waiting = r.t.After(apart-time.Since(r.signalled), func() error {
		if r.waiting = r.t.After(max(forHit, 20*r.cost), r.releaseSoon); r.InPast() {
			return nil
		}
		if _, err := r.t.Threads(); err != nil { // which stops it, so that the count is right
			return nil //nolint:nilerr // its end is yet to be reported
		}
		hit := r.Clock.Hits + 1
		return r.Clock.Alarm(hit, func() error { return r.release(&event{kind: signalAtHit, hit: hit}) })
	})
	return r.live.Hold()
}

func (r *Recording) releaseSoon() error {
	if r.InPast() {
		r.waiting = r.t.After(r.Interval(), r.releaseSoon)
		return nil
	}
	return r.whereFindable(func() error {
		moment, err := r.Fork()
		if err != nil {
			return r.cutOn(err)
		}
		moment.context.Passed = false
		return r.release(&event{kind: signalAtMoment, copy: moment})
	})
}

// release lets any held signal come: at a point, or with nil in the system call that is starting.
func (r *Recording) release(point *event) (err error) {
	if r.point != nil {
		err = r.point.copy.Close()
	}
	if r.point = point; !r.held {
		return err
	}
	r.waiting.Cancel()
	r.cancelErrand()
	if r.held = false; r.Clock != nil {
		err = errors.Join(err, r.Clock.Alarm(control.Never, nil))
	}
	if len(r.live.Threads()) == 0 {
		return err
	}
	return errors.Join(err, r.live.Unhold())
}

// deliver enters a signal's handler, and logs the registers and the frame that the kernel has made.
func (r *Recording) deliver() (err error) {
	const vectorsPointer, extendedSize, legacySize = 232, 468, 512
	e := r.point
	if r.due, r.signalled, err = false, time.Now(), r.live.Deliver(); err == nil {
		e.after, err = r.live.Context()
	}
	if r.t.Cache.Drop(); err != nil {
		return r.cutOn(err)
	}
	sp := e.after.Values[rsp]
	vectors := word(r.live, sp+vectorsPointer)
	e.keep(r.live, sp, vectors+max(word(r.live, vectors+extendedSize)&0xffff, legacySize)-sp)
	r.add(e)
	r.notePending()
	return nil
}
