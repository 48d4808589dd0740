// Package replay records a single-threaded x86-64 process, and runs its past again.
//
// A recording is checkpoints, which are copy-on-write copies of the process,
// and a log of all that has come from outside. To go back, a copy of a
// checkpoint (the player) takes the real process's place in the control.Target.
// It makes no system calls: it is given their results from the log.
package replay

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/target"
)

// Limits on a recording. Past one, the oldest history is dropped.
const (
	MaxLog    = 1 << 30 // bytes
	maxPinned = 256     // copies that the log itself needs

	// Checkpoints are thinned to this many, or to as many as would fit in this much memory if they shared none.
	maxMarks, markRoom = 24, 2 << 30
)

// Options say what a recording is for.
type Options struct {
	// Clock is a counting breakpoint. Signals are put off until its next hit, which is cheap to find again.
	Clock *control.Breakpoint

	// Travel takes checkpoints as time passes and when the program ends, for Back and StepBack.
	Travel bool

	// Every is how long to run between checkpoints. By default it follows from what one costs.
	Every time.Duration

	// Cut is called when the program is about to do what cannot be recorded. It must close
	// the recording or stop the run. By default there is a warning, and it is closed.
	Cut func(why error) error

	// Filled, if set, hears what part of its room the history takes, each time that the program goes on.
	Filled func(part float64)
}

// A Recording is a target's past. It is the target's control.Tape.
type Recording struct {
	Options

	// Altered says that the player's memory has been changed on purpose, so that it need only roughly follow the log.
	Altered bool

	// AfterCall, if set, runs once each system call has had its effects.
	AfterCall func() error

	t    *control.Target
	live target.Recorder

	log    []*event
	first  int // the number of log[0]
	size   int // of the log, in bytes
	pinned int
	marks  []*Checkpoint
	serial int
	cost   time.Duration // of the last checkpoint
	stale  bool          // the user has changed the process since the last one

	recorder
	player
	outside
	clocks
	search
}

// A Checkpoint is a moment of the program's run, with a copy of the process as it was then.
type Checkpoint struct {
	// Hits is the clock's count.
	Hits int

	process target.Recorder
	context *target.Context
	pos     int  // how many events had happened
	inCall  bool // the next had begun
	serial  int  // its place among the marks, or 0
	splits  int  // how often the interval after it has been split
}

// Close releases the copy. It may be nil, or closed already.
func (c *Checkpoint) Close() error {
	if c == nil || c.process == nil {
		return nil
	}
	p := c.process
	c.process = nil
	return p.Close()
}

// Of returns a target's recording, or nil.
func Of(t *control.Target) *Recording {
	r, _ := t.Tape().(*Recording)
	return r
}

// Start begins to record a stopped target.
func Start(t *control.Target, opts Options) (r *Recording, err error) {
	defer func() {
		if err != nil {
			r, err = nil, fmt.Errorf("cannot record %s: %w", t.Name(), err)
		}
	}()
	live, ok := t.Process.(target.Recorder)
	if !ok {
		return nil, errors.New("it is not a live process of this machine")
	}
	if _, err := t.Threads(); err != nil {
		return nil, err
	}
	r = &Recording{Options: opts, t: t, live: live}
	if err := r.leaveVDSO(); err != nil {
		return nil, err
	}
	if err := live.Record(); err != nil {
		return nil, err
	}
	if err = errors.Join(t.SetTape(r), r.overlayVDSO()); err == nil {
		_, err = r.Mark()
	}
	if err != nil {
		return nil, errors.Join(err, r.Close())
	}
	if r.Travel {
		r.markLater()
	}
	return r, nil
}

// Close implements control.Tape.
func (r *Recording) Close() error {
	if r.t.Tape() != r {
		return nil
	}
	err := r.Present()
	r.ticker.Cancel()
	r.cancelErrand()
	err = errors.Join(err, r.release(nil), r.releaseOutside(), r.forgetAll(), r.last.Close())
	if r.t.Ended() == nil {
		err = errors.Join(err, r.live.Unrecord())
		r.t.Cache.Drop()
	}
	return errors.Join(err, r.t.SetTape(nil))
}

// Change implements control.Tape.
func (r *Recording) Change() error {
	if r.InPast() {
		return errors.New("the past cannot be changed: run forwards to the present first")
	}
	r.stale = true
	return nil
}

// Resuming implements control.Tape.
func (r *Recording) Resuming() error {
	if r.arrived {
		if err := r.rejoin(true); err != nil {
			return err
		}
	}
	if len(r.process().Threads()) == 0 {
		return nil
	}
	if err := r.trapOutside(); err != nil {
		return err
	}
	prepare := r.goOn
	if r.InPast() {
		prepare = r.signalHere
	}
	if err := prepare(); err != nil || r.t.Tape() != r {
		return err
	}
	return r.runOutside()
}

// Intercept implements control.Tape.
func (r *Recording) Intercept(stop target.Stop) (bool, error) {
	switch {
	case stop.Kind == target.Stepped:
		return r.errandStepped()
	case r.InPast():
		return r.replay(stop)
	}
	return r.record(stop)
}

// process returns the one that the target has now.
func (r *Recording) process() target.Recorder { return r.t.Process.(target.Recorder) }

// end returns the number that the next event will have.
func (r *Recording) end() int { return r.first + len(r.log) }

func (r *Recording) add(e *event) {
	r.log, r.size, r.call = append(r.log, e), r.size+e.size(), nil
	if e.copy != nil {
		r.pinned++
	}
}

// moment describes the present moment of the target, real or replayed. It refers to the process itself.
func (r *Recording) moment() (_ *Checkpoint, err error) {
	c := &Checkpoint{process: r.process(), pos: r.pos}
	if r.Clock != nil {
		c.Hits = r.Clock.Hits
	}
	if c.context, err = c.process.Context(); err == nil && !r.InPast() {
		if c.pos, c.inCall = r.end(), r.call != nil; c.inCall {
			c.context.Regs, c.context.Passed = r.before, true
		}
	}
	return c, err
}

// Fork returns a checkpoint of the stopped target as it is now, which the caller must close.
func (r *Recording) Fork() (*Checkpoint, error) {
	start := time.Now()
	c, err := r.moment()
	if err != nil {
		return nil, err
	}
	if c.process, err = c.process.Fork(); err != nil {
		return nil, err
	}
	r.cost = time.Since(start)
	return c, nil
}

// Mark adds a checkpoint of the present to the history.
func (r *Recording) Mark() (*Checkpoint, error) {
	c, err := r.Fork()
	if err != nil {
		return nil, err
	}
	r.serial++
	c.serial, r.marks = r.serial, append(r.marks, c)
	if r.stale {
		r.stale, err = false, r.Forget(c)
	}
	return c, errors.Join(err, r.thin())
}

// First returns the start of the history.
func (r *Recording) First() *Checkpoint { return r.marks[0] }

// Has reports whether the history still goes from a checkpoint to the present.
func (r *Recording) Has(c *Checkpoint) bool { return c.process != nil && !r.stale }

// Interval returns how long to run between checkpoints, for them to cost little.
// Most of that cost comes later, as the program copies the pages that it writes to.
func (r *Recording) Interval() time.Duration {
	return cmp.Or(r.Every, max(50*time.Millisecond, 100*r.cost))
}

func (r *Recording) markLater() {
	r.ticker = r.t.After(r.Interval(), func() error {
		if r.markLater(); r.InPast() || r.errand != nil || r.held || r.point != nil {
			return nil
		}
		return r.whereFindable(func() error {
			if last := r.marks[len(r.marks)-1]; r.ending != nil || r.call != nil && (r.call.exits() || r.call.forks() || last.inCall && last.pos == r.end()) {
				return nil
			}
			_, err := r.Mark()
			return r.cutOn(err)
		})
	})
}

// thin drops the checkpoints whose loss leaves the smallest gap for its age.
func (r *Recording) thin() (err error) {
	for len(r.marks) > 3 && len(r.marks) > int(min(maxMarks, markRoom/(r.live.Resident()+1))) {
		worth := func(i int) float64 {
			return float64(r.marks[i+1].serial-r.marks[i-1].serial) / float64(r.serial-r.marks[i+1].serial+1)
		}
		least := 1
		for i := 2; i < len(r.marks)-1; i++ {
			if worth(i) < worth(least) {
				least = i
			}
		}
		err = errors.Join(err, r.marks[least].Close())
		r.marks = slices.Delete(r.marks, least, least+1)
	}
	return err
}

// Forget drops the history before a mark.
func (r *Recording) Forget(from *Checkpoint) (err error) {
	for ; r.marks[0] != from; r.marks = r.marks[1:] {
		err = errors.Join(err, r.marks[0].Close())
	}
	return errors.Join(err, r.forgetEvents(from.pos))
}

func (r *Recording) forgetEvents(before int) (err error) {
	n := before - r.first
	for _, e := range r.log[:n] {
		if r.size -= e.size(); e.copy != nil {
			r.pinned--
			err = errors.Join(err, e.copy.Close())
		}
	}
	r.log, r.first = slices.Delete(r.log, 0, n), before
	return err
}

func (r *Recording) forgetAll() (err error) {
	for _, c := range r.marks {
		err = errors.Join(err, c.Close())
	}
	r.marks = nil
	return errors.Join(err, r.forgetEvents(r.end()))
}

// trim keeps the history within its limits, and starts it afresh after a change.
func (r *Recording) trim() error {
	if r.Filled != nil {
		r.Filled(max(float64(r.size)/MaxLog, float64(r.pinned)/maxPinned))
	}
	for r.stale || r.size > MaxLog || r.pinned > maxPinned {
		if r.stale || len(r.marks) == 1 {
			if _, err := r.Mark(); err != nil {
				return err
			}
		}
		if err := r.Forget(r.marks[min(1, len(r.marks)-1)]); err != nil {
			return err
		}
	}
	return nil
}

// cutOn ends the recording if there is a reason to.
func (r *Recording) cutOn(why error) error {
	switch {
	case why == nil:
		return nil
	case r.Cut != nil:
		return r.Cut(why)
	}
	r.warn("the recording of %s has ended: %v", r.t.Name(), why)
	return r.Close()
}

func (r *Recording) warn(format string, args ...any) {
	if r.t.Warn != nil {
		r.t.Warn(fmt.Sprintf(format, args...))
	}
}
