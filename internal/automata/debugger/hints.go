package debugger

import (
	"context"
	"fmt"
	"slices"

	"github.com/cqct/cqct/internal/automata"
)

// annotate points out what the deaths of a miss do not show. The history ends at its offset.
func (s *Session) annotate(m *Miss, h history, g gauge, c *coverage) error {
	now, reporting := h[len(h)-1], s.net.Reporting()
	if slices.ContainsFunc(reporting, func(i int32) bool { return now.High.Has(i) && s.reportsAt(i, now.Offset) }) {
		m.Notes = []Sentence{{-1, 0, fmt.Sprintf("there is a report at offset %d; why gives its path", now.Offset)}}
		return nil
	}
	for _, f := range s.Program.Flaws {
		flaw := Sentence{-1, f.Line, s.Program.Place(f.Line) + ": " + f.Text}
		if m.Whole {
			m.Notes = append(m.Notes, flaw)
		} else {
			m.Asides = append(m.Asides, flaw)
		}
		if f.Fatal {
			return nil
		}
	}
	if err := s.hintAtStart(m, reporting, g); err != nil {
		return err
	}
	if k := slices.IndexFunc(reporting, now.High.Has); k >= 0 {
		t := s.threadOf(reporting[k])
		m.Notes = append(m.Notes, Sentence{-1, t.Line(), s.Place(t) + " has matched, but reports only at the end of the input"})
	}
	last, err := s.Bytes(now.Offset, 1)
	if err != nil {
		return err
	}
	m.Notes = append(m.Notes, s.counterNotes(h[len(h)-2], now, last[0], g.left)...)
	if m.Whole {
		m.Notes = append(m.Notes, s.unmetCounts(c)...)
	}
	s.hintAtLiving(m, now, g, "is still alive")
	return nil
}

// annotateEnd points out, of an input in which nothing reports, what its last bytes show.
func (s *Session) annotateEnd(ctx context.Context, m *Miss, g gauge) error {
	h, err := s.replay(ctx, s.Size-1)
	if err != nil {
		return err
	}
	failed, err := s.lastFailedTests(h, g.left)
	if err != nil {
		return err
	}
	if m.Offset != s.Size-1 {
		last, err := s.Bytes(s.Size-1, 1)
		if err != nil {
			return err
		}
		failed = append(failed, s.failedTests(h[len(h)-2], h[len(h)-1], last[0], g.left)...)
		s.hintAtLiving(m, h[len(h)-1], g, "is cut off by the end of the input")
	}
	m.Notes = append(m.Notes, slices.DeleteFunc(failed, func(n Sentence) bool { return n.Offset == m.Offset })...)
	return nil
}

// hintAtLiving tells of the furthest thread that is still alive: before the deaths if it is ahead of them, and otherwise after.
func (s *Session) hintAtLiving(m *Miss, now *automata.State, g gauge, fate string) {
	best := int32(-1)
	for i := range now.High.All() {
		begun := s.net.Elements[i].Kind == automata.STE && g.matched[i] > 0 && s.threadOf(i).Role() != automata.Armed
		if begun && g.left[i] > 0 && (best < 0 || g.matched[i] > g.matched[best]) {
			best = i
		}
	}
	if best < 0 {
		return
	}
	t := s.threadOf(best)
	alive := Sentence{-1, t.Line(), fmt.Sprintf("a thread %s at %s, at least %s from a report", fate, s.Place(t), automata.Quantity(g.left[best], "byte"))}
	if m.Deaths == nil || g.matched[best] > m.Deaths[0].Matched {
		m.Notes = append(m.Notes, alive)
	} else {
		m.Asides = append(m.Asides, alive)
	}
}

// hintAtStart says if a RAPID program misses a match, or its nearest miss, only because that begins at offset 0.
func (s *Session) hintAtStart(m *Miss, reporting []int32, g gauge) error {
	const cause = "a whenever's guard reads a byte before its body starts, and a program with no such guard starts only after 0xFF, so no pattern is found at offset 0"
	if s.Program.Source == nil || s.Program.Rules {
		return nil
	}
	var size int64
	if m.Offset < MaxPath {
		size = m.Offset + 1
	}
	if m.Whole {
		size = max(size, window)
	}
	in, err := s.Bytes(0, size)
	if err != nil {
		return err
	}
	state := s.net.NewState()
	s.stepper.Step(state, 0xff, true, false)
	furthest := int32(-1)
	for at, c := range in {
		s.stepper.Step(state, c, false, false)
		if (m.Whole || int64(at) == m.Offset) && slices.ContainsFunc(reporting, state.High.Has) {
			m.Notes = append(m.Notes, Sentence{-1, 0, fmt.Sprintf("offset %d would be a report if the input began with 0xFF: %s", at, cause)})
			return nil
		}
		for i := range state.High.All() {
			if g.left[i] > 0 && g.matched[i] == at+1 && (furthest < 0 || g.matched[i] > g.matched[furthest]) {
				furthest = i
			}
		}
	}
	if m.Whole && furthest >= 0 && (m.Deaths == nil || g.matched[furthest] > m.Deaths[0].Matched) {
		t, matched := s.threadOf(furthest), automata.Quantity(g.matched[furthest], "byte")
		m.Notes = append(m.Notes, Sentence{-1, t.Line(), fmt.Sprintf("%s would have matched the first %s if the input began with 0xFF: %s", s.Place(t), matched, cause)})
	}
	return nil
}
