package replay

import (
	"cmp"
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
func (r *Recording) StepBack() (control.Event, error) { return r.StepBackUntil(Breaks{}) }

// Breaks are breakpoints at which a step backwards ends early, in any thread.
type Breaks struct {
	Addrs []uint64
	// Stops says whether an arrival at one of them counts. It must have no effect, since it is also asked of those that the step does not reach.
	Stops func(*control.Frame) bool
}

func (b Breaks) hit(f *control.Frame) bool { return slices.Contains(b.Addrs, f.PC()) && b.Stops(f) }

// StepBackUntil is StepBack, but ends at a hit on the way.
func (r *Recording) StepBackUntil(breaks Breaks) (control.Event, error) {
	return r.stepBack(breaks, nil, new(bool))
}

// stepBack is StepBackUntil, but ends at any of some call instructions that the line ran, and then sets atCall.
func (r *Recording) stepBack(breaks Breaks, entries []uint64, atCall *bool) (control.Event, error) {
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
	q, calls := &search{program: r.t.Execs(), breaks: breaks}, map[uint64]bool{}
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
	q.addrs = slices.Compact(slices.Sorted(slices.Values(slices.Concat(statements, entries, breaks.Addrs))))
	q.judge = func(f *control.Frame) (line, bool) {
		l, err := lineOf(f)
		if entry := f.Module.SiteAtEntry; f.AtEntry() && entry(f.PC()).PC != f.PC() { // a prologue is no line to stop at
			return l, false
		}
		_, starts := slices.BinarySearch(statements, f.PC())
		return l, err == nil && calls[l.cfa] && (starts || l.cfa == innermost && slices.Contains(entries, f.PC())) && f.Thread.ID() == thread
	}
	const many = 1000
	var first *sight // of a run of hits in one line
	var run []uint64 // their addresses
	var hit *sight   // of a breakpoint, before those. Only the line before it tells whether the step gets that far
	event, err := r.rewind(q, func(s *sight) *sight {
		switch {
		case s != nil && s.onlyBreaks && first == nil && entries == nil:
			return s
		case s != nil && s.onlyBreaks:
			hit = cmp.Or(hit, s)
			return nil
		case s == nil || first != nil && s.line != first.line:
			return cmp.Or(first, hit)
		case s.cfa == innermost && slices.Contains(entries, s.pc):
			*atCall = true
			return s
		case hit != nil || s.breaks:
			return cmp.Or(hit, s)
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
// before without stopping at those, and then forwards. It stays at a breakpoint that is hit in the loop.
func (r *Recording) leaveLoop(q *search, looping line, addrs []uint64) (control.Event, error) {
	outside := *q
	outside.addrs = slices.DeleteFunc(slices.Clone(q.addrs), func(addr uint64) bool {
		return slices.Contains(addrs, addr) && !slices.Contains(q.breaks.Addrs, addr)
	})
	atBreak := false
	event, err := r.rewind(&outside, func(s *sight) *sight {
		if s != nil && s.line == looping && !s.breaks {
			return nil
		}
		atBreak = s != nil && s.breaks
		return s
	})
	if err != nil || atBreak && r.isRunning(looping) {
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

// isRunning reports whether any thread has a call at a line.
func (r *Recording) isRunning(l line) bool {
	threads, _ := r.t.Threads() // the replay has just stopped
	for _, thread := range threads {
		for f, _ := r.t.Top(thread); f != nil; f, _ = f.Caller() { // as far as it can be unwound
			if at, err := lineOf(f); err == nil && at == l {
				return true
			}
		}
	}
	return false
}

// restoreEnd makes the target a replay of its last moment.
func (r *Recording) restoreEnd(last *Checkpoint) error {
	if last.Image != nil {
		return r.Restore(last)
	}
	done := false
	return r.watch(r.past.trail[len(r.past.trail)-1], nil, &done, nil, &play.Goal{Checkpoint: last.Checkpoint})
}
