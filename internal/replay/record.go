package replay

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/target"
)

// A recorder is the state of the real process that the log does not have yet.
type recorder struct {
	call   *event    // a system call that has begun
	before arch.Regs // as they were at its instruction

	due     kind // the signal at hand is to be delivered and logged so, or 0
	held    bool // a signal is waiting for a point that can be found again
	pending bool // one will come before the next instruction
	waiting *control.Timer
	ticker  *control.Timer

	seen   int          // queued stops that have been logged ahead of their turn
	ending *target.Stop // that the process is at, or has ended with
	last   *Checkpoint  // of just before it ended
	warned []string
}

// logged is the kinds of stop that make events.
var logged = []target.StopKind{target.SyscallEntry, target.SyscallExit, target.Signal}

func (r *Recording) record(stop target.Stop) (taken bool, err error) {
	if r.seen > 0 && slices.Contains(logged, stop.Kind) {
		r.seen--
		return false, nil
	}
	switch stop.Kind {
	case target.SyscallEntry:
		return r.enter(stop)
	case target.SyscallExit:
		err = r.leave(stop)
	case target.Signal:
		return r.signal(stop)
	case target.Signalled:
		r.ending, err = &stop, r.markEnd()
	case target.Exited, target.Killed:
		r.ending = &stop
	}
	return false, err
}

// catchUp logs what has happened to the stopped process and is yet to be reported.
func (r *Recording) catchUp() error {
	if _, err := r.t.Threads(); err != nil || r.InPast() {
		return err
	}
	skip, count := r.seen, 0
	r.seen = 0
	for _, stop := range r.live.Queued() {
		if !slices.Contains(logged, stop.Kind) {
			continue
		}
		if count++; count > skip {
			if _, err := r.record(stop); err != nil {
				return err
			}
		}
	}
	r.seen = count
	return nil
}

func (r *Recording) markEnd() (err error) {
	if r.Travel {
		if err = r.last.Close(); err == nil {
			r.last, err = r.Fork()
		}
	}
	return r.cutOn(err)
}

func (r *Recording) enter(stop target.Stop) (taken bool, err error) {
	if r.call == nil { // otherwise it is being restarted
		regs, err := stop.Thread.Regs()
		if err != nil {
			return false, err
		}
		r.call, r.before, r.pending = callAt(stop.ID, regs), *regs, false
		r.before.Set(rax, uint64(stop.ID))
		r.before.Set(rip, r.call.pc-2)
		r.before.Set(arch.OrigAX, 1<<64-1)
	}
	if r.held {
		r.call.kind = cutShort
		r.add(r.call)
		return true, r.deliver(&event{kind: signalAtOnce})
	}
	if why := r.call.obstacle(r.live); why != "" {
		return false, r.cutOn(errors.New(why))
	}
	if name := r.call.name(); name == "exit" || name == "exit_group" {
		err = r.markEnd()
	}
	return false, err
}

func callAt(number int, regs *arch.Regs) *event {
	e := &event{number: number, pc: regs.Values[rip], sp: regs.Values[rsp]}
	for i, n := range arch.AMD64.SyscallArgs {
		e.args[i] = regs.Values[n]
	}
	return e
}

func (r *Recording) leave(stop target.Stop) error {
	e := r.call
	regs, err := stop.Thread.Regs()
	if err != nil || e == nil { // the recording began inside the call
		return cmp.Or(err, r.Change())
	}
	e.result, e.rcx, e.r11 = regs.Values[rax], regs.Values[rcx], regs.Values[r11]
	known := e.keepOutputs(r.live)
	switch e.sent = e.checksum(r.live); e.name() {
	case "rt_sigreturn", "arch_prctl":
		e.after, err = r.live.Context()
		r.pending = r.live.Pending()
	case "rseq":
		err = r.live.Record()
	}
	if r.add(e); !known && err == nil {
		err = r.bridge(e)
	}
	if err != nil {
		return r.cutOn(err)
	}
	return r.tellWatches(e)
}

// bridge makes the checkpoint from which a replay goes on after a call.
func (r *Recording) bridge(e *event) (err error) {
	name := e.name()
	if name == "ioctl" {
		name = fmt.Sprintf("ioctl %#x", uint32(e.args[1]))
	}
	if ordinary := []string{"vfork", "clone", "clone3", "mmap", "rseq"}; !slices.Contains(r.warned, name) && !slices.Contains(ordinary, name) {
		r.warned = append(r.warned, name)
		r.warn("%s cannot be replayed; a checkpoint after each call stands in for it", name)
	}
	e.kind, e.writes = bridged, nil
	if e.copy, err = r.Fork(); err != nil {
		return fmt.Errorf("it calls %s: %w", name, err)
	}
	r.pinned++
	return nil
}

// tellWatches reports a call's writes, which no debug register sees.
func (r *Recording) tellWatches(e *event) error {
	if e.kind == bridged {
		return r.t.Touched(0, 1<<64-1)
	}
	for _, w := range e.writes {
		if err := r.t.Touched(w.Base, uint64(len(w.Data))); err != nil {
			return err
		}
	}
	return nil
}

func (r *Recording) signal(stop target.Stop) (taken bool, err error) {
	regs, err := stop.Thread.Regs()
	if err != nil {
		return false, err
	}
	switch caught, fault := r.live.Signal(); {
	case !caught: // it leaves no trace, or no process
	case r.held && fault: // the fault will come again
		return true, r.deliver(&event{kind: signalAtFault, pc: regs.Values[rip]})
	case r.held:
		return false, r.cutOn(fmt.Errorf("it was sent %s while another signal waited", control.SignalName(stop.Signal)))
	case fault:
		r.due = signalAtFault
	case r.call != nil:
		e := r.call
		e.kind, e.result = cutShort, 1<<64-1
		e.keepOutputs(r.live) // such as the time left to sleep
		r.add(e)
		fallthrough
	case r.pending || int64(regs.Values[arch.OrigAX]) >= 0:
		r.due = signalAtOnce
	default:
		return false, r.hold()
	}
	return false, nil
}

// hold keeps a signal for the next system call or hit of the clock, or failing those for a moment with a checkpoint of its own.
func (r *Recording) hold() error {
	patience := max(2*time.Millisecond, 20*r.cost)
	if r.held = true; r.Clock != nil {
		patience += 20 * time.Millisecond
		hit := r.Clock.Hits + 1
		if err := r.Clock.Alarm(hit, func() error { return r.deliver(&event{kind: signalAtHit, hit: hit}) }); err != nil {
			return err
		}
	}
	r.cancelErrand()
	r.waiting = r.t.After(patience, r.deliverSoon)
	return r.live.Hold()
}

func (r *Recording) deliverSoon() error {
	if r.InPast() {
		r.waiting = r.t.After(r.Interval(), r.deliverSoon)
		return nil
	}
	return r.whereFindable(func() error {
		moment, err := r.Fork()
		if err != nil {
			return r.cutOn(err)
		}
		moment.context.Passed = false
		return r.deliver(&event{kind: signalAtMoment, copy: moment})
	})
}

func (r *Recording) stopHolding() error {
	r.waiting.Cancel()
	if r.cancelErrand(); r.held && r.Clock != nil {
		r.held = false
		return r.Clock.Alarm(control.Never, nil)
	}
	r.held = false
	return nil
}

// deliver enters a signal's handler, and logs the registers and the frame that the kernel has made.
func (r *Recording) deliver(e *event) (err error) {
	const vectorsPointer, extendedSize, legacySize = 232, 468, 512
	r.due = 0
	if err = cmp.Or(r.stopHolding(), r.live.Deliver()); err == nil {
		e.after, err = r.live.Context()
	}
	if r.t.Cache.Drop(); err != nil {
		return r.cutOn(err)
	}
	sp := e.after.Values[rsp]
	vectors := word(r.live, sp+vectorsPointer)
	e.keep(r.live, sp, vectors+max(word(r.live, vectors+extendedSize)&0xffff, legacySize)-sp)
	r.add(e)
	r.pending = r.live.Pending()
	return nil
}

// goOn does what is left to do before the real process runs.
func (r *Recording) goOn() error {
	if len(r.live.Queued()) > 0 { // it will not run yet
		return nil
	}
	if r.ending != nil && r.ending.Kind == target.Signalled {
		r.ending = nil
	}
	if err := r.trim(); err != nil {
		return r.cutOn(err)
	}
	if r.due == 0 {
		return nil
	}
	regs, err := r.live.Threads()[0].Regs()
	if err != nil {
		return err
	}
	return r.deliver(&event{kind: r.due, pc: regs.Values[rip]})
}
