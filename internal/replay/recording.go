// Package replay keeps the history of an x86-64 process, and moves through it.
//
// A history is checkpoints, which are copy-on-write copies of the process, and a log of all that has come
// from outside it. Package record makes the log, and package play runs it again in the real process's place.
package replay

import (
	"errors"
	"fmt"
	"slices"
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

	// Quiet puts those checkpoints outside the innermost loop, for an analysis that will replay from each to the next.
	Quiet bool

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

	// Linger keeps a saved run at its last moment: running on from there only stops.
	Linger bool

	t         *control.Target
	log       *log.Log
	source    source
	player    *play.Player
	outside   outside
	generated generated

	// The source is these for a live process, and otherwise rerun.
	live     target.Recorder
	recorder *record.Recorder
	rerun    *rerun

	// A saved run's recording and a keeper's have options of their own, and are lent to an analysis.
	own    *Options
	lent   bool
	keeper *Keeper
	saving *saving
	cut    error // why it cannot go on

	modules    modules
	requests   requests
	history    history
	past       past
	companions []*Recording
	unsharing  *unsharing

	ending  *target.Stop    // that the process is at, or has ended with
	fatal   *target.Siginfo // the signal of the last Signalled
	foreign *log.Event      // whose writes the watches are hearing of, if those are another process's
}

// Of returns a target's recording, or nil.
func Of(t *control.Target) *Recording {
	own, _ := t.Tape().(tape)
	return own.Recording
}

// Start begins to record a stopped target. That may be a saved run, or have a Keeper, and is then used in just the same way.
func Start(t *control.Target, opts Options) (_ *Recording, err error) {
	r := Of(t)
	if r != nil && r.own != nil {
		err = r.lend(opts)
	} else {
		r = newRecording(t, opts)
		err = r.start()
	}
	if err != nil {
		return nil, fmt.Errorf("cannot record %s: %w", t.Name(), err)
	}
	return r, nil
}

func newRecording(t *control.Target, opts Options) *Recording {
	return &Recording{Options: opts, t: t, log: &log.Log{}, outside: outside{t: t}}
}

// open reports whether it has yet to end.
func (r *Recording) open() bool { return Of(r.t) == r }

func (r *Recording) playOptions() play.Options {
	return play.Options{Clock: r.Clock, Traps: r.outside.has, Wrote: r.tellWatches, Minds: func() bool { return r.Wrote != nil }}
}

func (r *Recording) start() (err error) {
	live, ok := r.t.Process.(target.Recorder)
	if !ok {
		return errors.New("it is not a live process of this machine")
	}
	r.live, r.generated = live, generated{t: r.t, live: live, stale: true}
	traps := func(pc uint64) bool { return r.outside.has(pc) || r.generated.has(pc) }
	r.player = play.New(r.t, r.log, r.playOptions())
	opts := record.Options{Clock: r.Clock, Traps: traps, Fail: r.cutOn}
	if r.keeper != nil {
		opts.Unclocked, opts.Schedule = true, r.keeper.schedule
	}
	if r.recorder, err = record.New(r.t, live, r.log, opts); err != nil {
		return err
	}
	r.source = liveSource{r.recorder, live}
	err = r.t.SetTape(tape{r})
	if err == nil && r.keepsPast() {
		_, err = r.Mark()
	}
	if err != nil {
		return errors.Join(err, r.end())
	}
	if r.Travel {
		r.markLater()
	}
	return nil
}

// Close goes to the present, and ends the recording or gives it back.
func (r *Recording) Close() error {
	if r.own == nil || r.cut != nil && r.rerun == nil {
		return r.end()
	}
	if !r.open() {
		return nil
	}
	err := r.Present()
	r.lent = false
	return errors.Join(err, r.reset(*r.own))
}

func (r *Recording) end() error {
	if !r.open() {
		return nil
	}
	err := r.Present()
	if r.cut != nil {
		r.stopSaving(r.cut.Error())
	} else {
		r.stopSaving("the recording was ended")
	}
	err = errors.Join(err, r.dismissCompanions(), r.outside.release(), r.generated.release(), r.source.Close(), r.forgetAll())
	r.t.Cache.Drop()
	return errors.Join(err, r.t.SetTape(nil))
}

// Change implements control.Tape.
func (r *Recording) Change() error {
	if r.rerun != nil {
		return errors.New("a saved run cannot be changed")
	}
	if r.saving != nil {
		return errors.New("the program cannot be changed while its run is being saved")
	}
	if r.InPast() {
		return errors.New("the past cannot be changed: run forwards to the present first")
	}
	r.history.stale = true
	return nil
}

// Bare implements control.Tape.
func (r *Recording) Bare(pc uint64) bool { return r.source.Bare(pc) }

// process returns the one that the target has now.
func (r *Recording) process() target.Original { return r.t.Process.(target.Original) }

// Resuming implements control.Tape.
func (r *Recording) Resuming() error {
	if r.past.arrived && !slices.ContainsFunc(r.process().Queued(), isStepEnd) {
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
	if queued := p.Queued(); r.open() && (r.t.Stopping() || len(queued) > 0) {
		if len(queued) == 0 || queued[len(queued)-1].Kind != target.Scheduled {
			p.Requeue(target.Stop{Kind: target.Scheduled})
		}
	}
	return err
}

// isStepEnd reports whether a stop ends a step. If that has come to the present, the replay must report it first.
func isStepEnd(s target.Stop) bool { return s.Kind == target.Stepped }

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
	r.noteModules()
	if r.source.Execed() {
		return r.cutOn(r.markProgram())
	}
	if r.rerun != nil {
		return r.rerun.Resuming()
	}
	if err := r.generated.survey(); err != nil {
		return r.cutOn(err)
	}
	if err := r.trim(); err != nil || len(p.Queued()) > 0 {
		return r.cutOn(err)
	}
	return r.cutOn(r.source.Resuming())
}

// Intercept implements control.Tape.
func (r *Recording) Intercept(stop target.Stop) (bool, error) {
	switch {
	case r.rerun != nil:
		return r.interceptSaved(stop)
	case r.InPast():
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
		r.ending, r.fatal = &stop, target.SignalOf(stop.Thread)
		err = r.markEnd()
	case target.Exiting:
		err = r.noteKill(stop)
	case target.Exited, target.Killed:
		r.ending = &stop
		r.stopSaving("")
		err = r.dismissCompanions()
	}
	for pos := first; err == nil && pos < r.log.End() && r.open(); pos++ {
		if e := r.log.At(pos); e.Stores() {
			err = r.tellWatches(e)
		}
	}
	return taken, err
}

func (r *Recording) interceptSaved(stop target.Stop) (taken bool, err error) {
	if r.InPast() {
		taken, err = r.player.Intercept(stop)
		return taken, r.rerun.explain(stop, err)
	}
	taken, err = r.rerun.Observe(stop)
	if err == nil && stop.Kind == target.Signalled {
		r.ending = &stop
		err = r.markEnd()
	}
	return taken, r.rerun.explain(stop, err)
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
	if why == nil || r.source.Killed(why) {
		return nil
	}
	r.cut = why
	switch {
	case r.rerun != nil:
		return why
	case r.Cut != nil:
		return r.Cut(why)
	case r.t.Warn != nil && !r.companion:
		r.t.Warn(fmt.Sprintf("the recording of %s has ended: %v", r.t.Name(), why))
	}
	return r.end()
}

// ExitStatus returns that with which the process is about to exit, if it is.
func (r *Recording) ExitStatus() (int, bool) { return r.source.ExitStatus() }

// Execing reports whether the process is about to become another program, if its present system call succeeds.
func (r *Recording) Execing() bool { return r.source.Execing() }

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
