package control

import (
	"errors"
	"fmt"
	"slices"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/target"
)

// An Event is why a run ended, or what a Hook is told.
type Event struct {
	Kind   EventKind
	Target *Target
	Thread target.Thread // nil if the target has ended
	Status int           // of Exited
	Signal int           // of Killed and Signalled

	Syscall int      // its number
	Args    []uint64 // of a system call, on entry
	Result  int64    // of a system call
	Pid     int      // of a child
	Child   *Target  // if it is followed
	Path    string   // of a library or a new program

	// Value is what a function returned, after Finish, if that is known.
	Value *target.Object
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
	Began    // running backwards has reached the start of the recording

	// These go only to hooks.
	SyscallEntered
	SyscallReturned
	ThreadStarted
	Forked
	Execed
	Loaded
)

// String completes the sentence "The program ...".
func (e Event) String() string {
	switch e.Kind {
	case Signalled:
		return "received " + arch.SignalName(e.Signal)
	case Exited:
		return fmt.Sprint("exited with status ", e.Status)
	case Killed:
		return "was killed by " + arch.SignalName(e.Signal)
	case Detached:
		return "was detached"
	}
	return "stopped"
}

// A Hook hears of one kind of event. One for Signalled hears of every signal,
// and one for Exited of any end, while memory can still be read.
type Hook struct {
	target  *Target
	kind    EventKind
	handler func(Event) error
	clones  []*Hook // in followed children
}

var reported = map[EventKind]target.StopKind{Signalled: target.Signal, Exited: target.Exiting, SyscallEntered: target.SyscallEntry,
	SyscallReturned: target.SyscallExit, ThreadStarted: target.ThreadStart, Forked: target.Forked}

// On calls handler at each event of a kind.
func (t *Target) On(kind EventKind, handler func(Event) error) (*Hook, error) {
	if _, ok := t.Process.(target.Reporter); !ok {
		return nil, fmt.Errorf("%s does not report events: %w", t.Name(), errors.ErrUnsupported)
	}
	h := &Hook{target: t, kind: kind, handler: handler}
	t.hooks = append(t.hooks, h)
	return h, t.subscribe()
}

// Remove takes the hook away.
func (h *Hook) Remove() error {
	t := h.target
	t.hooks = slices.DeleteFunc(slices.Clone(t.hooks), func(o *Hook) bool { return o == h })
	return errors.Join(t.subscribe(), removeAll(h.clones))
}

func (t *Target) subscribe() error {
	var kinds []target.StopKind
	if len(t.counters) > 0 {
		kinds = append(kinds, target.Exiting)
	}
	for _, h := range t.hooks {
		if k, ok := reported[h.kind]; ok {
			kinds = append(kinds, k)
		}
	}
	t.Process.(target.Reporter).Report(kinds, t.following)
	return t.still()
}

// notify calls the hooks of an event, if wanted is set.
func (t *Target) notify(e Event, wanted bool) error {
	for _, h := range t.hooks {
		if wanted && !t.audience.Away && (h.kind == e.Kind || h.kind == Exited && e.Kind == Killed) {
			if err := h.handler(e); err != nil {
				return err
			}
		}
	}
	return nil
}

// Follow says whether children become targets too, with copies of t's breakpoints and hooks. They run whenever t does.
func (t *Target) Follow(on bool) error {
	if _, ok := t.Process.(target.Reporter); !ok {
		return fmt.Errorf("%s cannot follow children: %w", t.Name(), errors.ErrUnsupported)
	}
	t.following = on
	return t.subscribe()
}

// adopt makes a child a target. It inherits no breakpoint at an address if it has become another program, or the library there has gone.
func (t *Target) adopt(p target.Runner, execed bool) (*Target, error) {
	opts := t.options
	opts.Exe = ""
	c, err := New(p, opts)
	if err != nil {
		return nil, err
	}
	c.parent, c.following = t, true
	t.children = append(slices.DeleteFunc(t.children, func(o *Target) bool { return o.family(nil) == nil }), c)
	for _, h := range t.hooks {
		clone, _ := c.On(h.kind, h.handler) // it is the same back end
		h.clones = append(h.clones, clone)
	}
	for _, b := range t.breakpoints {
		if b.inherit != nil && (b.spec.byName() || !execed && len(b.sites) > 0) {
			clone, err := b.inherit(c)
			if err != nil {
				return nil, err
			}
			b.helpers = append(b.helpers, clone)
		}
	}
	return c, c.subscribe()
}

// family appends t and its followed descendants, leaving out those that have ended.
func (t *Target) family(all []*Target) []*Target {
	if t.ended == nil && !slices.Contains(all, t) {
		all = append(all, t)
	}
	for _, c := range t.children {
		all = c.family(all)
	}
	return all
}

// hookEvent returns a stop that only hooks hear of as an event.
func (t *Target) hookEvent(stop target.Stop, e Event) (_ Event, err error) {
	switch stop.Kind {
	case target.Signal:
		e.Kind = Signalled
	case target.Exiting:
		if e.Kind = Exited; stop.Signal != 0 {
			e.Kind = Killed
		}
	case target.ThreadStart:
		e.Kind = ThreadStarted
	case target.Forked:
		if e.Kind, e.Pid = Forked, stop.ID; stop.Child != nil {
			e.Child, err = t.adopt(stop.Child, stop.Thread == nil)
		}
	default:
		regs, err := stop.Thread.Regs()
		if err != nil {
			return e, err
		}
		a := t.Program.Arch
		for _, n := range a.SyscallArgs {
			e.Args = append(e.Args, regs.Values[n])
		}
		if e.Kind, e.Syscall = SyscallEntered, stop.ID; stop.Kind == target.SyscallExit {
			e.Kind, e.Result = SyscallReturned, int64(ctype.IntRep(a.ABI.Ptr, true, false).Wrap(regs.Values[t.resultRegister()]))
		}
	}
	return e, err
}
