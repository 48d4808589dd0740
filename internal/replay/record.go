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

	held      bool   // a signal is waiting for a point that can be found again
	point     *event // the thread is at one, and a signal will come before its next instruction
	due       bool   // the signal at hand is to be delivered there
	signalled time.Time
	waiting   *control.Timer
	errand    *errand
	stepping  bool // for the errand
	ticker    *control.Timer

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
	case target.Exiting:
		r.latest = r.readings()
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
		r.call, r.before = callAt(stop.ID, regs), *regs
		r.before.Set(rax, uint64(stop.ID))
		r.before.Set(rip, r.call.pc-2)
		r.before.Set(arch.OrigAX, 1<<64-1)
	}
	if r.Bare(r.call.pc) { // no handler must ever return to code of ours
		return false, nil
	}
	if err := r.release(nil); err != nil {
		return false, err
	}
	if why := r.call.obstacle(r.live); why != "" {
		return false, r.cutOn(errors.New(why))
	}
	if r.call.exits() {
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
		r.notePending()
	case "rseq":
		err = r.live.Record()
	default:
		err = r.drain(e)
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
	if r.AfterCall != nil {
		if err := r.AfterCall(); err != nil {
			return err
		}
	}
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

// goOn does what is left to do before the real process runs.
func (r *Recording) goOn() error {
	if len(r.live.Queued()) > 0 { // it will not run yet
		return nil
	}
	if r.ending != nil && r.ending.Kind == target.Signalled {
		r.ending = nil
	}
	if err := r.trim(); err != nil || !r.due {
		return r.cutOn(err)
	}
	return r.deliver()
}
