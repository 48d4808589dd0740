// Package replay keeps the history of an x86-64 process, and moves through it.
//
// A history is checkpoints, which are copy-on-write copies of the process, and a log of all that has come
// from outside it. Package record makes the log, and package play runs it again in the real process's place.
package replay

import (
	"errors"
	"fmt"
	"time"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/linux/syscalls"
	"github.com/cqct/cqct/internal/replay/log"
	"github.com/cqct/cqct/internal/replay/play"
	"github.com/cqct/cqct/internal/replay/record"
	"github.com/cqct/cqct/internal/target"
)

// Options say what a recording is for.
type Options struct {
	// Clock is a counting breakpoint. Signals and other threads wait for its next hit, which is cheap to find again.
	Clock *control.Breakpoint

	// Travel takes checkpoints as time passes and when the program ends, for Back and StepBack.
	Travel bool

	// Every is how long to run between checkpoints. By default it follows from what one costs.
	Every time.Duration

	// Cut is called when the program does what cannot be recorded. It must close
	// the recording or stop the run. By default there is a warning, and it is closed.
	Cut func(why error) error

	// Filled, if set, hears what part of its room the history takes, each time that the program goes on.
	Filled func(part float64)

	// Ending, if set, is called when the program is about to exit, to die of a signal or to exec.
	Ending func()

	// Sharing, if set, is called when the program has mapped memory that it may share with another process.
	Sharing func()

	companion bool // it is of a child that is recorded only so that it takes turns with its parent
}

// A Divergence says that a replay has left the path that was recorded.
type Divergence = play.Divergence

// A Recording is a target's past. It is the target's control.Tape.
type Recording struct {
	Options

	// Wrote, if set, runs in a replay once a system call or another process has changed memory, before the watches hear of it.
	Wrote func() error

	t         *control.Target
	live      target.Recorder
	log       *log.Log
	recorder  *record.Recorder
	player    *play.Player
	outside   outside
	generated generated

	history    history
	past       past
	companions []*Recording

	ending  *target.Stop // that the process is at, or has ended with
	foreign *log.Event   // whose writes the watches are hearing of, if those are another process's
}

// Of returns a target's recording, or nil.
func Of(t *control.Target) *Recording {
	r, _ := t.Tape().(*Recording)
	return r
}

// Start begins to record a stopped target.
func Start(t *control.Target, opts Options) (*Recording, error) {
	r := &Recording{Options: opts, t: t, log: &log.Log{}, outside: outside{t: t}}
	if err := r.start(); err != nil {
		return nil, fmt.Errorf("cannot record %s: %w", t.Name(), err)
	}
	return r, nil
}

func (r *Recording) start() (err error) {
	live, ok := r.t.Process.(target.Recorder)
	if !ok {
		return errors.New("it is not a live process of this machine")
	}
	r.live, r.generated = live, generated{t: r.t, live: live, stale: true}
	traps := func(pc uint64) bool { return r.outside.has(pc) || r.generated.has(pc) }
	r.player = play.New(r.t, r.log, play.Options{Clock: r.Clock, Traps: r.outside.has, Wrote: r.tellWatches, Minds: func() bool { return r.Wrote != nil }})
	if r.recorder, err = record.New(r.t, live, r.log, record.Options{Clock: r.Clock, Traps: traps, Fail: r.cutOn}); err != nil {
		return err
	}
	err = r.t.SetTape(r)
	if err == nil && !r.companion {
		_, err = r.Mark()
	}
	if err != nil {
		return errors.Join(err, r.Close())
	}
	if r.Travel {
		r.markLater()
	}
	return nil
}

// Close implements control.Tape.
func (r *Recording) Close() error {
	if r.t.Tape() != r {
		return nil
	}
	err := r.Present()
	err = errors.Join(err, r.dismissCompanions(), r.outside.release(), r.generated.release(), r.recorder.Close(), r.forgetAll())
	r.t.Cache.Drop()
	return errors.Join(err, r.t.SetTape(nil))
}

// Change implements control.Tape.
func (r *Recording) Change() error {
	if r.InPast() {
		return errors.New("the past cannot be changed: run forwards to the present first")
	}
	r.history.stale = true
	return nil
}

// Bare implements control.Tape.
func (r *Recording) Bare(pc uint64) bool { return r.recorder.Bare(pc) }

// process returns the one that the target has now.
func (r *Recording) process() target.Original { return r.t.Process.(target.Original) }

// Resuming implements control.Tape.
func (r *Recording) Resuming() error {
	if r.past.arrived {
		if err := r.rejoin(true); err != nil {
			return err
		}
	}
	p := r.process()
	if len(p.Threads()) == 0 {
		return nil
	}
	err := r.prepare(p)
	// What is queued may come to nothing, and the process must not then run unprepared.
	if queued := p.Queued(); r.t.Tape() == r && (r.t.Stopping() || len(queued) > 0) {
		if len(queued) == 0 || queued[len(queued)-1].Kind != target.Scheduled {
			p.Requeue(target.Stop{Kind: target.Scheduled})
		}
	}
	return err
}

func (r *Recording) prepare(p target.Original) error {
	if len(p.Queued()) > 0 {
		return nil
	}
	if err := r.outside.trap(); err != nil {
		return err
	}
	if r.InPast() {
		return r.player.Resuming()
	}
	if r.ending != nil && r.ending.Kind == target.Signalled {
		r.ending = nil
	}
	if r.recorder.Execed() {
		return r.cutOn(r.markProgram())
	}
	if err := r.generated.survey(); err != nil {
		return r.cutOn(err)
	}
	if err := r.trim(); err != nil || len(p.Queued()) > 0 {
		return r.cutOn(err)
	}
	return r.cutOn(r.recorder.Resuming())
}

// Intercept implements control.Tape.
func (r *Recording) Intercept(stop target.Stop) (bool, error) {
	if r.InPast() {
		return r.player.Intercept(stop)
	}
	first := r.log.End()
	taken, err := r.recorder.Observe(stop)
	if err != nil {
		return taken, r.cutOn(err)
	}
	switch stop.Kind {
	case target.SyscallEntry:
		err = r.generated.entering(stop)
		if err == nil && r.recorder.Ending() {
			err = r.markEnd()
		}
	case target.Execed:
		r.generated = generated{t: r.t, live: r.live}
	case target.SyscallExit:
		r.generated.returned()
		if r.Sharing != nil && r.recorder.NewlyShared() {
			r.Sharing()
		}
	case target.Signalled:
		r.ending = &stop
		err = r.markEnd()
	case target.Exiting:
		err = r.noteKill(stop)
	case target.Exited, target.Killed:
		r.ending = &stop
		err = r.dismissCompanions()
	}
	for pos := first; err == nil && pos < r.log.End() && r.t.Tape() == r; pos++ {
		if e := r.log.At(pos); e.Stores() {
			err = r.tellWatches(e)
		}
	}
	return taken, err
}

// tellWatches reports an event's writes, which no debug register sees.
func (r *Recording) tellWatches(e *log.Event) error {
	if e.Kind == log.Foreign {
		r.foreign = e
		defer func() { r.foreign = nil }()
	}
	if r.Wrote != nil {
		if err := r.Wrote(); err != nil {
			return err
		}
	}
	if e.Bridge != 0 {
		return r.t.Touched(0, 1<<64-1)
	}
	if m := e.Remap; m != nil && e.Call.Name() != "mprotect" && e.Call.Name() != "brk" {
		changed := target.Range{Addr: m.Args[0], Size: m.Args[1]}
		if e.Call.Name() == "mremap" {
			changed = target.Range{Addr: m.Result, Size: m.Args[2]}
		}
		if err := r.t.Touched(changed.Addr, changed.Size); err != nil {
			return err
		}
	}
	for _, w := range e.Writes {
		if err := r.t.Touched(w.Base, uint64(len(w.Data))); err != nil {
			return err
		}
	}
	return nil
}

// Foreign reports, while a watch's handler runs, whether another process has made the change, and in which of their turns if that is known.
func (r *Recording) Foreign() ([]log.Turn, bool) {
	if r.foreign == nil {
		return nil, false
	}
	return r.foreign.Turns, true
}

// cutOn ends the recording if there is a reason to.
func (r *Recording) cutOn(why error) error {
	switch {
	case why == nil || r.recorder.Killed(why):
		return nil
	case r.Cut != nil:
		return r.Cut(why)
	case r.t.Warn != nil && !r.companion:
		r.t.Warn(fmt.Sprintf("the recording of %s has ended: %v", r.t.Name(), why))
	}
	return r.Close()
}

// ExitStatus returns that with which the process is about to exit, if it is.
func (r *Recording) ExitStatus() (int, bool) { return r.recorder.ExitStatus() }

// Execing reports whether the process is about to become another program, if its present system call succeeds.
func (r *Recording) Execing() bool { return r.recorder.Execing() }

// BusyThreads returns how many threads of a stopped target were running, and not asleep. A recording has them take turns.
func BusyThreads(t *control.Target) (busy int) {
	if _, ok := t.Process.(target.Recorder); !ok {
		return 0
	}
	for _, thread := range t.Process.Threads() {
		regs, err := thread.Regs()
		if err != nil {
			continue
		}
		if int64(regs.Values[arch.OrigAX]) < 0 || !syscalls.Restarts(int64(regs.Values[log.RAX])) {
			busy++
		}
	}
	return busy
}
