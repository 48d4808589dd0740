package replay

import (
	"cmp"
	"errors"
	"slices"

	"github.com/cqct/cqct/internal/control"
)

// StepBackInto is StepBackUntil, but goes into a call that the line made, to the last line that ran there.
// To see where a call leads it runs that forwards, with any handlers of the breakpoints in it.
func (r *Recording) StepBackInto(breaks Breaks) (control.Event, error) {
	f, err := r.t.Top(nil)
	if err != nil {
		return r.StepBackUntil(breaks) // which can start from the program's end
	}
	entries, _ := f.Calls() // if they cannot be found, calls are passed over
	outer, _ := f.CFA()
	for {
		atCall := false
		event, err := r.stepBack(breaks, entries, &atCall)
		if err != nil || !atCall {
			return event, err
		}
		call, err := r.t.Top(nil)
		if err != nil {
			return event, err
		}
		if event, err = r.t.EnterCall(); err != nil || event.Kind != control.Stopped {
			return event, err
		}
		callee, err := r.t.Top(nil)
		if err != nil {
			return event, err
		}
		if cfa, err := callee.CFA(); err == nil && cfa < outer {
			return r.toLastLine(callee, cfa, breaks)
		}
		entries = slices.DeleteFunc(entries, func(pc uint64) bool { return pc == call.PC() })
	}
}

// toLastLine goes from the start of a call to the last statement that it runs, or to a hit after that.
func (r *Recording) toLastLine(f *control.Frame, cfa uint64, breaks Breaks) (control.Event, error) {
	statements, thread := f.Statements(), f.Thread.ID()
	if event, err := r.t.Finish(); err != nil || event.Kind != control.Stopped {
		return event, err
	}
	return r.backToOrBreak(statements, thread, cfa, breaks)
}

// BackToCall runs backwards to the instruction that called a frame.
func (r *Recording) BackToCall(f *control.Frame) (control.Event, error) {
	caller, err := f.Caller()
	if caller == nil {
		return control.Event{}, cmp.Or(err, errors.New("the outermost frame has no caller to go back to"))
	}
	cfa, err := caller.CFA()
	if err != nil {
		return control.Event{}, err
	}
	if f.Inlined() {
		return r.backTo(slices.DeleteFunc(f.Statements(), func(pc uint64) bool {
			return slices.Contains(f.Program.PlaceAt(pc).Path, f.Scope())
		}), f.Thread.ID(), cfa)
	}
	call, err := caller.PreviousInstruction()
	if err != nil {
		return control.Event{}, err
	}
	return r.backTo([]uint64{call}, f.Thread.ID(), cfa)
}

// BackToAccess goes from just after an access that a watch has reported to just before it. Where its instruction cannot be found, it stays.
func (r *Recording) BackToAccess() error {
	f, err := r.t.Top(nil)
	if err != nil {
		return err
	}
	pc, unknown := f.PreviousInstruction()
	cfa, noFrame := f.CFA()
	if unknown != nil || noFrame != nil {
		return nil //nolint:nilerr // it stays
	}
	_, err = r.backTo([]uint64{pc}, f.Thread.ID(), cfa)
	return err
}

// backTo runs backwards to the last time that one call was at any of some addresses.
func (r *Recording) backTo(addrs []uint64, thread int, cfa uint64) (control.Event, error) {
	return r.backToOrBreak(addrs, thread, cfa, Breaks{})
}

func (r *Recording) backToOrBreak(addrs []uint64, thread int, cfa uint64, breaks Breaks) (control.Event, error) {
	if len(addrs) == 0 {
		return control.Event{}, errors.New("cannot go back: the function has no lines there")
	}
	all := slices.Compact(slices.Sorted(slices.Values(slices.Concat(addrs, breaks.Addrs))))
	q := &search{addrs: all, breaks: breaks, program: r.t.Execs(), judge: func(f *control.Frame) (line, bool) {
		l, err := lineOf(f)
		return l, err == nil && l.cfa == cfa && f.Thread.ID() == thread && slices.Contains(addrs, f.PC())
	}}
	return r.rewind(q, func(s *sight) *sight { return s })
}
