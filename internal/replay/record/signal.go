package record

import (
	"encoding/binary"
	"time"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/replay/log"
	"github.com/cqct/cqct/internal/target"
)

// A signal from outside may come at any instruction, and there is no counter to find that again by. So it
// is held until the task's next event. It is logged as the state in which its handler starts.

// signals is what a task has to do with them.
type signals struct {
	left          [log.General]uint64 // its registers when it was let go after its last event
	expectsSignal bool                // with those registers, a signal has come before any instruction
	handled       bool                // that event was the start or the end of a handler

	heldSince time.Time  // zero unless a signal is waiting for a point
	fault     uint64     // the pc at which it has just faulted
	point     *log.Point // at which the signal at hand has come
	due       bool       // that signal is to be delivered

	yields bool // it has asked for others to run, or seems to be waiting for them
}

// signal decides about the signal at hand, and reports whether that is put off.
func (r *Recorder) signal(t *task) (held bool, err error) {
	regs, err := t.Regs()
	if err != nil {
		return false, err
	}
	if t.call != nil { // we had taken it back to before the call
		r.endLoan(t)
		t.call, t.restarting = nil, true
	}
	facts := t.Signal()
	if t.point == nil {
		t.point = r.pointOf(t, regs, facts)
	}
	switch {
	case t.point == nil:
	case t.point.Kind == log.Immediately:
		t.unmoved = true
	case t.point.Kind == log.AtFault:
		t.fault = t.point.PC
	}
	switch {
	case !facts.Caught: // it leaves no trace, or no process
		return false, nil
	case t.point == nil:
		if t.heldSince.IsZero() {
			t.heldSince = time.Now()
		}
		return true, t.Hold()
	}
	t.due = true
	return false, r.release(t)
}

// pointOf returns the point at which a signal has come, or nil if that cannot be found again.
func (r *Recorder) pointOf(t *task, regs *arch.Regs, facts target.SignalFacts) *log.Point {
	pc, inCall := regs.Values[log.RIP], int64(regs.Values[arch.OrigAX]) >= 0
	unmoved := t.still() || t.expectsSignal && general(regs) == t.left && !facts.AfterHit
	switch {
	case facts.Fault && !inCall:
		return &log.Point{Kind: log.AtFault, PC: pc}
	case facts.Fault && !unmoved: // syscall user dispatch has turned a call into a signal
		return &log.Point{Kind: log.AtCall, PC: pc}
	case facts.Fault:
		return &log.Point{}
	case !unmoved || r.Bare(pc):
		return nil
	case facts.Timer && t.handled && !t.restarting: // or a fast timer would leave the program no time
		return nil
	}
	return &log.Point{}
}

// release lets any held signal come, now that the task is at a point.
func (r *Recorder) release(t *task) error {
	if t.heldSince.IsZero() {
		return nil
	}
	t.heldSince = time.Time{}
	r.disarm()
	if t.point == nil && t.Signal().Caught { // the task has not run since, so the kernel has not taken the signal back
		t.point, t.due = &log.Point{}, true
	}
	return t.Unhold()
}

// deliver enters the handler of a signal that is due, and logs the registers and the frame that the kernel has made.
func (r *Recorder) deliver(t *task) error {
	const vectorsPointer, extendedSize, legacySize = 232, 468, 512
	if !t.due {
		return nil
	}
	t.due = false
	entered, err := t.Deliver()
	r.t.Cache.Drop()
	if err != nil || !entered {
		return err
	}
	e := &log.Event{Kind: log.Signal, Task: t.ID(), At: *t.point}
	if e.Context, err = t.Context(); err != nil {
		return err
	}
	sp := e.Context.Values[log.RSP]
	vectors := r.word(sp + vectorsPointer)
	end := vectors + max(r.word(vectors+extendedSize)&0xffff, legacySize)
	r.keep(e, target.Range{Addr: sp, Size: min(end-sp, 1<<16)})
	pc := InterruptedAt(r.live, e.Context)
	r.preemption.noteSignal(pc)
	t.point, t.fault, t.restarting, t.handled = nil, 0, false, true
	r.append(e)
	return r.varySignals(pc)
}

// InterruptedAt returns the pc to which a signal's handler will return, given the registers with which that starts.
func InterruptedAt(m target.Memory, handler *target.Context) uint64 {
	const inFrame = 176
	var word [8]byte
	_ = m.Read(handler.Values[log.RSP]+inFrame, word[:]) // the kernel has just written it
	return binary.LittleEndian.Uint64(word[:])
}
