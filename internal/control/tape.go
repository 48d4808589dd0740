package control

import (
	"errors"
	"maps"
	"slices"

	"github.com/cqct/cqct/internal/target"
)

// A Tape records a target, and puts other processes in its place to replay it.
type Tape interface {
	// Resuming is called before the stopped target runs on.
	Resuming() error
	// Intercept sees each stop first, and reports whether that is the end of it.
	Intercept(target.Stop) (bool, error)
	// Change is called before the user changes the target, and may refuse.
	Change() error
	// Bare reports whether the code at pc is the tape's own, and has not touched the stack.
	Bare(pc uint64) bool
	// InPast reports whether another process has the real one's place.
	InPast() bool
	// Saved reports whether there is no real process, but only a file.
	Saved() bool
	// Waiting reports whether the target is not to run until its children have ended.
	Waiting() bool
	// Born is called for each child that is becoming a target, before anyone else hears of it.
	Born(child *Target, execed bool) error
	// Adopted is called for each child that has become a target, followed or not.
	Adopted(child *Target) error
	// Close goes back to the real process, and ends the recording.
	Close() error
}

// A playback is what a tape has made of a target.
type playback struct {
	tape      Tape
	audience  Audience
	switching bool // a process is taking another's place, and nothing is planted until it has
	switches  int  // counts the processes that have stood in

	// programs has what the target knew of each program that the process has run while it was recorded, but the present one.
	programs map[int]*program
}

// Tape returns what SetTape set.
func (t *Target) Tape() Tape { return t.playback.tape }

// SetTape starts or, with nil, ends the use of a tape on a stopped target.
func (t *Target) SetTape(tape Tape) error {
	t.playback.tape, t.playback.programs, t.gates.private = tape, map[int]*program{}, tape != nil
	for addr := range t.gates.at {
		t.gates.touch(addr)
	}
	if t.ended != nil {
		return nil
	}
	return t.gates.tend()
}

// change asks leave to change the target.
func (t *Target) change() error {
	if t.ReadOnly != nil {
		return t.ReadOnly
	}
	if t.playback.tape == nil {
		return nil
	}
	return t.playback.tape.Change()
}

// An Audience says what becomes of the user's breakpoints and watches. Those that are Own are not affected.
type Audience struct {
	// Away keeps their handlers, and the hooks, from running.
	Away bool
	// Tell, if it is set too, hears of each hit in their place.
	Tell Teller
}

// A Teller hears of a hit. It may call handle to have the handler run after all.
type Teller func(f *Frame, handle func() error) error

// plants reports whether a breakpoint should be in the process now.
func (t *Target) plants(b *Breakpoint) bool {
	return !t.playback.audience.Away || b.internal || b.Own || t.playback.audience.Tell != nil && b.counter == nil && !b.spec.calls
}

func (t *Target) plantsWatch(w *Watch) bool {
	return !t.playback.audience.Away || w.Own || t.playback.audience.Tell != nil
}

// tell runs a handler, or leaves it to the audience.
func (t *Target) tell(own bool, f *Frame, handle func() error) error {
	if own || !t.playback.audience.Away {
		return handle()
	}
	return t.playback.audience.Tell(f, handle)
}

// SkipHit, in a handler, keeps the other breakpoints at the address from seeing this arrival.
func (t *Target) SkipHit() { t.breaks.skipHit = true }

// Switch puts a stopped process in the place of the present one, which may be the same, and moves the
// breakpoints and watches there. Its program is the one that the target had after so many execs.
func (t *Target) Switch(p target.Runner, execs int, audience Audience) error {
	if err := t.halt(); err != nil {
		return err
	}
	place, current, same := t.place, t.current, p == t.Process
	if err := t.unplant(); err != nil {
		return err
	}
	t.invalidate()
	t.Process, t.ended = p, nil
	if !same {
		t.playback.switches++
		place, current = nil, nil
	}
	t.playback.audience, t.playback.switching, t.linker.busy = Audience{Away: true}, true, true
	err := t.returnTo(execs)
	if err == nil && !t.gone() {
		err = t.linker.refresh()
	}
	t.playback.audience, t.playback.switching, t.linker.busy = audience, false, false
	if err != nil || t.gone() {
		return err
	}
	t.current, t.place = current, place
	if t.steps.single && !same {
		t.Process.(target.Stepper).StepNext(t.threadByID(t.steps.thread))
	}
	return errors.Join(t.plant(), t.subscribe())
}

// SetEnded says how the process that has just been put back in its place had ended.
func (t *Target) SetEnded(e *Event) { t.ended = e }

// gone reports whether the process has ended and a tape keeps its past, for which breakpoints and watches can still be set.
func (t *Target) gone() bool { return t.playback.tape != nil && t.Process.Read(0, nil) != nil }

// threadByID returns nil if there is no such thread.
func (t *Target) threadByID(id int) target.Thread {
	for _, thread := range t.Process.Threads() {
		if thread.ID() == id {
			return thread
		}
	}
	return nil
}

// unplant takes all that is ours out of the process.
func (t *Target) unplant() (err error) {
	r, w := t.Process.(target.Runner), t.Process.(target.Watcher)
	alive := len(r.Threads()) > 0
	for addr := range t.breaks.sites {
		t.gates.touch(addr)
		if alive {
			err = errors.Join(err, t.gates.drop(r.(target.Detourer), addr), r.Unbreak(addr))
		}
	}
	clear(t.gates.at)
	t.gates.made = 0
	for _, b := range t.breaks.counters {
		b.forgetCell()
	}
	for _, watch := range t.watches {
		if watch.id != 0 && alive {
			err = errors.Join(err, w.Unwatch(watch.id))
		}
		watch.id = 0
	}
	return err
}

func (t *Target) plant() (err error) {
	for _, addr := range slices.Sorted(maps.Keys(t.breaks.sites)) {
		for _, s := range t.breaks.sites[addr] {
			clear(s.looping)
			if t.plants(s.breakpoint) {
				// One of our own may be at a bare address, in a library that is not there now.
				if failed := s.breakpoint.plant(addr); !s.breakpoint.internal {
					err = errors.Join(err, failed)
				}
			}
		}
	}
	for _, w := range t.watches {
		if t.plantsWatch(w) {
			err = errors.Join(err, w.plant())
		}
	}
	return err
}

// Touched tells the watches that the kernel, or a tape in its name, may have written to a range.
func (t *Target) Touched(addr, size uint64) error {
	t.Cache.Drop()
	for _, w := range slices.Clone(t.watches) {
		if w.id != 0 && w.overlaps(addr, size) {
			if err := t.watched(target.Stop{Thread: t.current, ID: w.id, Unsure: true}); err != nil {
				return err
			}
		}
	}
	return nil
}

// Remapping calls change, which changes the map of memory, with the watches out of the way.
func (t *Target) Remapping(change func() error) (err error) {
	planted := t.watches.planted()
	for _, w := range planted {
		err = errors.Join(err, t.Process.(target.Watcher).Unwatch(w.id))
	}
	err = errors.Join(err, change())
	for _, w := range planted {
		err = errors.Join(err, w.plant())
	}
	return err
}
