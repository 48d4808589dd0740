package check

import (
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/target"
)

// What a search for a schedule needs of a check.

// tellReads says what the invariant reads, if this is a program's first hit and someone has asked.
func (s *search) tellReads(f *control.Frame, n int) error {
	if s.Read == nil || n != s.since {
		return nil
	}
	read, _, err := s.observe(f, false)
	if err != nil {
		return err
	}
	var all []target.Range
	for _, part := range read.spans {
		all = append(all, target.Range{Addr: part.low, Size: part.high - part.low})
	}
	s.Read(s.t, all)
	return nil
}

// Failed reports whether the invariant broke, or a process died of a fault.
func (r *Report) Failed() bool { return r.Holds == Broke || len(r.faults) > 0 }

// SuggestTries adds to the report of a program with threads, if that has found no line to blame because it broke at its first hit.
func (r *Report) SuggestTries() {
	if r.Holds == Broke && r.first {
		r.note("the program has threads; if it fails only now and then, --tries 20 looks for a race and names its lines")
	}
}

// Deadlocked changes the report of a run that was given up because of that.
func (r *Report) Deadlocked(how string) {
	r.Holds, r.Remedy = Unknown, ""
	r.Message = "no break was found, but the program is in a deadlock: " + how
}
