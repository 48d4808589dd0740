package control

import (
	"errors"
	"fmt"

	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/target"
)

// A Hook hears of one kind of event. One for Signalled hears of every signal,
// and one for Exited of any end, while memory can still be read.
type Hook struct {
	target  *Target
	kind    EventKind
	handler func(Event) error
	clones  []*Hook // in followed children
}

var reported = map[EventKind]target.StopKind{Signalled: target.Signal, Exited: target.Exiting, SyscallEntered: target.SyscallEntry,
	SyscallReturned: target.SyscallExit, ThreadStarted: target.ThreadStart, Forked: target.Forked, Vforked: target.Vforked}

// hooks is all that a target has of them.
type hooks struct {
	all       []*Hook
	toldOfEnd bool // they have heard that it is exiting
	yields    bool // some of them have it detached for a leak check
}

// stops returns what the back end must report for the hooks to hear of their events.
func (hs *hooks) stops() (kinds []target.StopKind) {
	for _, h := range hs.all {
		if k, ok := reported[h.kind]; ok {
			kinds = append(kinds, k)
		}
	}
	return kinds
}

// hears reports whether a hook is one for a kind of event.
func (h *Hook) hears(kind EventKind) bool {
	return h.kind == kind || h.kind == Exited && kind == Killed
}

// On calls handler at each event of a kind.
func (t *Target) On(kind EventKind, handler func(Event) error) (*Hook, error) {
	if _, ok := t.Process.(target.Reporter); !ok {
		return nil, fmt.Errorf("%s does not report events: %w", t.Name(), errors.ErrUnsupported)
	}
	h := &Hook{target: t, kind: kind, handler: handler}
	t.hooks.all = append(t.hooks.all, h)
	return h, t.subscribe()
}

// Remove takes the hook away.
func (h *Hook) Remove() error {
	t := h.target
	t.hooks.all = without(t.hooks.all, h)
	return errors.Join(t.subscribe(), removeAll(h.clones))
}

func (t *Target) subscribe() error {
	kinds := t.hooks.stops()
	if len(t.breaks.counters) > 0 {
		kinds = append(kinds, target.Exiting)
	}
	if t.watches.wantSyscalls() {
		kinds = append(kinds, target.SyscallExit)
	}
	t.Process.(target.Reporter).Report(kinds, t.family.following)
	return t.still()
}

// notify calls the hooks of an event, if wanted is set.
func (t *Target) notify(e Event, wanted bool) error {
	for _, h := range t.hooks.all {
		if wanted && !t.playback.audience.Away && h.hears(e.Kind) {
			if err := h.handler(e); err != nil {
				return err
			}
		}
	}
	return nil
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
	case target.Vforked:
		e.Kind, e.Pid = Vforked, stop.ID
	case target.Forked:
		e.Kind, e.Pid = Forked, stop.ID
		if stop.Child != nil {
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
