package replay

import (
	"errors"
	"slices"

	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/replay/play"
)

// A line is one call's being at a line of source.
type line struct {
	file   string
	number int
	cfa    uint64
}

func lineOf(f *control.Frame) (l line, err error) {
	l.file, l.number = f.Line()
	l.cfa, err = f.CFA()
	return l, err
}

// StepBack runs backwards to the start of the last line that ran in this call, or else
// in its caller, going over any calls. From the middle of a line, that is the line itself.
func (r *Recording) StepBack() (control.Event, error) { return r.stepBack(nil, new(bool)) }

// stepBack is StepBack, but ends at any of some call instructions that the line ran, and then sets atCall.
func (r *Recording) stepBack(entries []uint64, atCall *bool) (control.Event, error) {
	if last := r.history.last; r.t.Ended() != nil && last != nil {
		r.passStarts()
		r.past.trail = slices.Clone(r.history.marks)
		if err := r.restoreEnd(last); err != nil {
			return control.Event{}, err
		}
	}
	f, err := r.t.Top(nil)
	if err != nil {
		return control.Event{}, err
	}
	thread := f.Thread.ID()
	innermost, _ := f.CFA() // without one there are no entries
	// The innermost call that has lines, and the next that has, by their frame addresses.
	q, calls := &search{program: r.t.Execs()}, map[uint64]bool{}
	for ; f != nil && len(calls) < 2; f, _ = f.Caller() { // as far as it can be unwound
		if cfa, err := f.CFA(); err == nil && f.Function().Valid() && !calls[cfa] && f.Describe().Line != 0 {
			q.addrs, calls[cfa] = append(q.addrs, f.Statements()...), true
		}
	}
	if q.addrs == nil {
		return control.Event{}, errors.New("cannot step back: no function on the stack has line information")
	}
	listed := len(q.addrs)
	slices.Sort(q.addrs)
	statements := slices.Compact(q.addrs)
	recursive := len(statements) < listed
	q.addrs = slices.Compact(slices.Sorted(slices.Values(slices.Concat(statements, entries))))
	q.judge = func(f *control.Frame) (line, bool) {
		l, err := lineOf(f)
		if entry := f.Module.SiteAtEntry; f.AtEntry() && entry(f.PC()).PC != f.PC() { // a prologue is no line to stop at
			return l, false
		}
		_, starts := slices.BinarySearch(statements, f.PC())
		return l, err == nil && calls[l.cfa] && (starts || l.cfa == innermost) && f.Thread.ID() == thread
	}
	const many = 1000
	var first *sight // of a run of hits in one line
	var run []uint64 // their addresses
	event, err := r.rewind(q, func(s *sight) *sight {
		if s == nil || first != nil && s.line != first.line {
			return first
		}
		if s.cfa == innermost && slices.Contains(entries, s.pc) {
			*atCall = true
			return s
		}
		first, run = s, append(run, s.pc)
		if len(run) == many && !recursive {
			return s
		}
		return nil
	})
	if err != nil || len(run) != many || recursive || *atCall {
		return event, err
	}
	return r.leaveLoop(q, first.line, run)
}

// leaveLoop goes to the start of a line that is a long loop through some addresses. It goes back to the line
// before without stopping at those, and then forwards.
func (r *Recording) leaveLoop(q *search, looping line, addrs []uint64) (control.Event, error) {
	outside := *q
	outside.addrs = slices.DeleteFunc(slices.Clone(q.addrs), func(addr uint64) bool { return slices.Contains(addrs, addr) })
	event, err := r.rewind(&outside, func(s *sight) *sight {
		if s != nil && s.line == looping {
			return nil
		}
		return s
	})
	if err != nil {
		return event, err
	}
	from, err := r.Fork()
	if err != nil {
		return event, err
	}
	r.past.trail = append(r.past.trail, from)
	done := false
	err = r.watch(from, q, &done, func(f *control.Frame, _ func() error) error {
		l, counts := q.judge(f)
		done = counts && l == looping
		return nil
	})
	if err != nil {
		return event, err
	}
	return r.handBack(control.Stopped)
}

// restoreEnd makes the target a replay of its last moment.
func (r *Recording) restoreEnd(last *Checkpoint) error {
	if last.Image != nil {
		return r.Restore(last)
	}
	done := false
	return r.watch(r.past.trail[len(r.past.trail)-1], nil, &done, nil, &play.Goal{Checkpoint: last.Checkpoint})
}
