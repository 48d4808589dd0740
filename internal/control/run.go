package control

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/cqct/cqct/internal/debuginfo"
	"github.com/cqct/cqct/internal/target"
)

// An execution is whether a target runs, and where it last stopped.
type execution struct {
	state state
	epoch int // counts the times that the target has run
	execs int
	ended *Event

	current target.Thread    // the thread of the last stop
	place   *debuginfo.Place // how that thread's breakpoint sees its pc

	handling int  // handlers now running
	stopping bool // one of them has asked for the run to end
	paused   bool // by Interrupt, which Wait has yet to report
}

type state uint8

const (
	halted state = iota
	driven       // running under Run, which halts it if someone looks
	free         // running on the user's own request
)

// Ended returns how the target ended, or nil if it has not.
func (t *Target) Ended() *Event { return t.ended }

// Stop makes the run end once the present handler has returned.
func (t *Target) Stop() { t.stopping = true }

// Stopping reports whether Stop has been called.
func (t *Target) Stopping() bool { return t.stopping }

// Wake makes a Run of t end with target.ErrWoken. Any goroutine may call it.
func (t *Target) Wake() {
	if r, ok := t.Process.(target.Runner); ok {
		r.Waiter().Wake()
	}
}

func (t *Target) resume() error {
	if t.state != halted {
		t.state = driven
		return nil
	}
	if t.playback.tape != nil {
		if err := t.playback.tape.Resuming(); err != nil {
			return err
		}
	}
	if err := t.linker.listen(); err != nil {
		return err
	}
	if err := t.gates.tend(); err != nil {
		return err
	}
	t.invalidate()
	t.state = driven
	return t.Process.(target.Runner).Resume()
}

// Resume lets the target run, and returns at once. It gets no further than its
// first breakpoint, signal or new thread until Wait or Run takes that.
func (t *Target) Resume() error {
	if _, err := t.Runner(); err != nil || t.ended != nil || t.handling > 0 {
		return cmp.Or(err, t.cannotRun())
	}
	err := t.resume()
	t.state, t.paused = free, false
	return err
}

// Interrupt pauses a target that was resumed.
func (t *Target) Interrupt() error {
	t.paused = t.state == free
	return t.halt()
}

// Wait runs handlers until the next stop, which Interrupt may have made already.
func (t *Target) Wait() (Event, error) {
	if thread, err := t.Thread(); t.paused && err == nil {
		t.paused = false
		return Event{Kind: Stopped, Target: t, Thread: thread}, nil
	}
	return Run(t)
}

func (t *Target) cannotRun() error {
	if t.handling > 0 {
		return errors.New("cannot run a target from inside one of its handlers")
	}
	return fmt.Errorf("cannot run %s: it %s", t.Name(), t.ended)
}

// Stepping reports whether a thread is being run by the instruction.
func (t *Target) Stepping() bool { return t.steps.single }

// Run runs the targets, their followed children and their handlers until
// something stops one of them, or one of the targets ends. It returns with all
// of them stopped. Those that have ended already are left out.
func Run(targets ...*Target) (event Event, err error) {
	var live []*Target
	var runners []target.Runner
	gather := func() {
		live, runners = live[:0], runners[:0]
		for _, t := range targets {
			live = t.appendRunning(live)
		}
	}
	for _, t := range targets {
		if _, err := t.Runner(); err != nil || t.handling > 0 {
			return event, cmp.Or(err, t.cannotRun())
		}
	}
	gather()
	for _, t := range live {
		t.stopping, t.steps.arrived, t.paused = false, false, false
	}
	defer func() {
		for _, t := range live {
			err = cmp.Or(err, t.halt())
		}
	}()
	for turn := 0; len(live) > 0; gather() {
		for _, t := range live {
			if err := t.resume(); err != nil {
				return event, err
			}
			runners = append(runners, t.Process.(target.Runner))
		}
		var t *Target
		stop, err := wait(runners, &turn)
		if err == nil {
			t = live[slices.Index(runners, stop.Process)]
			event, err = t.handle(stop)
		}
		if err != nil && (t != nil || !errors.Is(err, target.ErrNudged)) {
			return event, err
		}
		for _, o := range live {
			if !o.stopping && !o.steps.arrived {
				if err := o.ring(); err != nil {
					return event, err
				}
			}
			if o.ended != nil && slices.Contains(targets, o) {
				return *o.ended, nil
			}
			if o.stopping && o == t && stop.Kind == target.Signalled {
				return event, nil
			}
			if (o.stopping || o.steps.arrived) && o.ended == nil {
				return Event{Kind: Stopped, Target: o, Thread: o.current}, nil
			}
		}
	}
	if event.Target == nil {
		return event, targets[0].cannotRun()
	}
	return event, nil
}

// handle deals with one stop. If that should end the run, it sets stopping or ended.
func (t *Target) handle(stop target.Stop) (event Event, err error) {
	t.state = halted
	if stop.Kind < target.Scheduled || stop.Kind == target.Scheduled && stop.Thread != nil {
		t.current = stop.Thread
	}
	t.handling++
	defer func() { t.handling-- }()
	event = Event{Target: t, Thread: stop.Thread, Status: stop.Status, Signal: stop.Signal}
	t.ReadCounts()
	if t.playback.tape != nil {
		if taken, err := t.playback.tape.Intercept(stop); taken || err != nil {
			return event, err
		}
	}
	switch stop.Kind {
	case target.Trap:
		err = t.hit(stop)
	case target.Stepped:
		t.steps.made, t.steps.arrived = &stop, true
	case target.Began:
		t.steps.began, t.stopping = true, true
	case target.Watched:
		err = t.watched(stop)
	case target.Execed:
		if err = t.execed(); err == nil {
			event.Kind, event.Path = Execed, t.Program.Modules()[0].Path
			err = t.notify(event, true)
		}
	case target.Signalled:
		event.Kind, t.stopping = Signalled, t.stopping || !t.family.hidden
	case target.Exited, target.Killed:
		if event.Kind = Exited; stop.Kind == target.Killed {
			event.Kind = Killed
		}
		t.ended = new(event)
		err = t.notify(event, !t.hooks.toldOfEnd)
	case target.Scheduled, target.Suspended, target.TaskEnded: // the recording that they were for has just ended
	default:
		t.hooks.toldOfEnd = t.hooks.toldOfEnd || stop.Kind == target.Exiting
		event, err = t.overhear(stop, event)
	}
	return event, err
}

// overhear deals with a stop that only hooks and watches hear of.
func (t *Target) overhear(stop target.Stop, event Event) (Event, error) {
	event, err := t.hookEvent(stop, event)
	if err != nil {
		return event, err
	}
	if err := t.writtenByKernel(stop, event); err != nil {
		return event, err
	}
	if stop.Repeat && event.Child != nil {
		parted := event
		parted.Kind = Parted
		return event, t.notify(parted, true)
	}
	return event, t.notify(event, !stop.Repeat && (!stop.Guest || t.family.following))
}

// runTo runs until a thread reaches pc with its stack pointer at sp or above, and reports whether it did.
func (t *Target) runTo(thread target.Thread, pc, sp uint64) (event Event, reached bool, err error) {
	return t.runToAny(thread, []uint64{pc}, sp)
}

// runToAny is runTo for the first of several addresses.
func (t *Target) runToAny(thread target.Thread, pcs []uint64, sp uint64) (event Event, reached bool, err error) {
	arrive := func(f *Frame) error {
		t.steps.arrived = f.Thread.ID() == thread.ID() && f.regs.Values[t.Program.Arch.SP] >= sp
		return nil
	}
	var traps []*Breakpoint
	for _, pc := range pcs {
		b, err := t.trap(pc, arrive)
		b.goal = true
		traps = append(traps, b)
		if err != nil {
			return event, false, errors.Join(err, removeAll(traps))
		}
	}
	event, err = Run(t)
	return event, t.steps.arrived && !t.stopping, cmp.Or(err, removeAll(traps))
}

// CanRun fails inside one of the target's handlers.
func (t *Target) CanRun() error {
	if t.handling > 0 {
		return t.cannotRun()
	}
	return t.still()
}
