package control

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/cqct/cqct/internal/target"
)

// An Event is why a run ended.
type Event struct {
	Kind   EventKind
	Target *Target
	Thread target.Thread // nil if the target has ended
	Status int           // of Exited
	Signal int           // of Killed and Signalled
}

// An EventKind says what happened.
type EventKind uint8

// The kinds of Event.
const (
	Stopped   EventKind = iota // by a breakpoint with no handler, or by Stop
	Signalled                  // a signal is about to kill the program
	Exited
	Killed
	Detached // by a handler
)

// SignalName returns a name such as SIGSEGV.
func SignalName(signal int) string {
	return cmp.Or(unix.SignalName(syscall.Signal(signal)), fmt.Sprint("signal ", signal))
}

// String completes the sentence "The program ...".
func (e Event) String() string {
	switch e.Kind {
	case Signalled:
		return "received " + SignalName(e.Signal)
	case Exited:
		return fmt.Sprint("exited with status ", e.Status)
	case Killed:
		return "was killed by " + SignalName(e.Signal)
	case Detached:
		return "was detached"
	}
	return "stopped"
}

// Ended returns how the target ended, or nil if it has not.
func (t *Target) Ended() *Event { return t.ended }

// Stop makes the run end once the present handler has returned.
func (t *Target) Stop() { t.stopping = true }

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
	if err := t.watchLinker(); err != nil {
		return err
	}
	t.invalidate()
	t.state = driven
	return t.Process.(target.Runner).Resume()
}

// Run runs the targets, and their handlers, until something stops one of
// them. It returns with all of them stopped. Those that have ended are left out.
func Run(targets ...*Target) (event Event, err error) {
	var live []*Target
	var runners []target.Runner
	for _, t := range targets {
		r, err := t.Runner()
		switch {
		case err != nil:
			return event, err
		case t.handling > 0:
			return event, errors.New("cannot run a target from inside one of its handlers")
		case t.ended == nil && !slices.Contains(live, t):
			t.stopping, live, runners = false, append(live, t), append(runners, r)
		}
	}
	if live == nil {
		return event, fmt.Errorf("cannot run %s: it %s", targets[0].Name(), targets[0].ended)
	}
	defer func() {
		for _, t := range live {
			err = cmp.Or(err, t.halt())
		}
	}()
	for {
		for _, t := range live {
			if err := t.resume(); err != nil {
				return event, err
			}
		}
		stop, err := runners[0].Waiter().Wait(runners)
		if err != nil {
			return event, err
		}
		t := live[slices.Index(runners, stop.Process)]
		t.state, t.current = halted, stop.Thread
		event, done, err := t.handle(stop)
		if err != nil || done {
			return event, err
		}
		for _, o := range live {
			if o.ended != nil {
				return *o.ended, nil
			}
			if o.stopping {
				return Event{Kind: Stopped, Target: o, Thread: o.current}, nil
			}
		}
	}
}

// handle deals with one stop, and reports whether it ends the run.
func (t *Target) handle(stop target.Stop) (event Event, done bool, err error) {
	event = Event{Target: t, Thread: stop.Thread, Status: stop.Status, Signal: stop.Signal}
	switch stop.Kind {
	case target.Trap:
		done, err = t.hit(stop.Thread, stop.Addr)
		return event, done && t.ended == nil, err
	case target.Execed:
		return event, false, t.execed()
	case target.Signalled:
		event.Kind = Signalled
		return event, true, nil
	case target.Exited:
		event.Kind = Exited
	default:
		event.Kind = Killed
	}
	t.ended = new(event)
	return event, true, nil
}
