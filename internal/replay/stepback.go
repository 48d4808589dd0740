package replay

import (
	"errors"
	"slices"

	"github.com/cqct/cqct/internal/control"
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

// statements returns where the statements of a frame's function start.
func statements(f *control.Frame) (addrs []uint64) {
	function := f.Function()
	for _, r := range function.Ranges() {
		for _, row := range function.Unit.Lines().From(r.Low) {
			if row.Addr >= r.High {
				break
			}
			if row.Stmt && !row.End && row.Line != 0 {
				addrs = append(addrs, row.Addr+f.Module.Bias)
			}
		}
	}
	return addrs
}

// StepBack runs backwards to the start of the last line that ran in this call, or else
// in its caller, going over any calls. From the middle of a line, that is the line itself.
func (r *Recording) StepBack() (control.Event, error) {
	if r.t.Ended() != nil && r.last != nil {
		r.trail = slices.Clone(r.marks)
		if err := r.Restore(r.last); err != nil {
			return control.Event{}, err
		}
	}
	f, err := r.t.Top(nil)
	if err != nil {
		return control.Event{}, err
	}
	// The innermost call that has lines, and the next that has, by their frame addresses.
	q, calls := &quarry{}, map[uint64]bool{}
	for ; f != nil && len(calls) < 2; f, _ = f.Caller() { // as far as it can be unwound
		if cfa, err := f.CFA(); err == nil && f.Function().Valid() && !calls[cfa] && f.Describe().Line != 0 {
			q.addrs, calls[cfa] = append(q.addrs, statements(f)...), true
		}
	}
	if slices.Sort(q.addrs); q.addrs == nil {
		return control.Event{}, errors.New("cannot step back: no function on the stack has line information")
	}
	q.addrs = slices.Compact(q.addrs)
	q.judge = func(f *control.Frame) (line, bool) {
		l, err := lineOf(f)
		if entry := f.Module.SiteAtEntry; f.AtEntry() && entry(f.PC()).PC != f.PC() { // a prologue is no line to stop at
			return l, false
		}
		return l, err == nil && calls[l.cfa]
	}
	var first *sight // of a run of hits in one line
	return r.rewind(q, func(s *sight) *sight {
		if s == nil || first != nil && s.line != first.line {
			return first
		}
		first = s
		return nil
	})
}
