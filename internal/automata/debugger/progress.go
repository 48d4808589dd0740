package debugger

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/cqct/cqct/internal/automata"
	"github.com/cqct/cqct/internal/automata/engine"
)

// progress returns, for each element, how many bytes a thread has matched once it is high: the most on any path that goes round no cycle.
// A state that accepts most bytes, as a wait or a mismatch does, shows nothing and does not count.
func (s *Session) progress() []int {
	elements := s.net.Elements
	type visit struct {
		element int32
		edge    int
	}
	var finished []int32
	seen := automata.NewBits(len(elements))
	for root := range int32(len(elements)) {
		if elements[root].Start == automata.Never || seen.Has(root) {
			continue
		}
		seen.Add(root)
		for stack := []visit{{root, 0}}; len(stack) > 0; {
			top := &stack[len(stack)-1]
			if top.edge == len(elements[top.element].Out) {
				finished = append(finished, top.element)
				stack = stack[:len(stack)-1]
				continue
			}
			e := elements[top.element].Out[top.edge]
			top.edge++
			if !e.Reset && !seen.Has(e.To) {
				seen.Add(e.To)
				stack = append(stack, visit{e.To, 0})
			}
		}
	}
	matched, done := make([]int, len(elements)), automata.NewBits(len(elements))
	for _, i := range slices.Backward(finished) {
		done.Add(i)
		if elements[i].Kind == automata.STE && elements[i].Set.Len() <= 128 && s.threadOf(i).Role() != automata.Armed {
			matched[i]++
		}
		for _, e := range elements[i].Out {
			if !e.Reset && !done.Has(e.To) {
				matched[e.To] = max(matched[e.To], matched[i])
			}
		}
	}
	return matched
}

// A coverage is what a whole input does to a program.
type coverage struct {
	reports bool
	first   []int64 // if it does not report: the offset at which each element is first high, or -1
}

// cover runs the input as far as its first report. If there is none it runs it again, and watches every element until that has been high.
func (s *Session) cover(ctx context.Context) (*coverage, error) {
	if s.coverage != nil {
		return s.coverage, nil
	}
	for from := int64(0); from < s.Size; from += maxStride {
		reports, err := s.Reports(ctx, from, from+maxStride-1)
		if err != nil {
			return nil, err
		}
		if len(reports) > 0 {
			s.coverage = &coverage{reports: true}
			return s.coverage, nil
		}
	}
	// Making a machine costs about as much as a hundred events for each element.
	tolerated := 100 * len(s.net.Elements)
	first := slices.Repeat([]int64{-1}, len(s.net.Elements))
	for state := s.net.NewState(); state.Offset < s.Size-1; {
		var unseen []int32
		for i, offset := range first {
			if offset < 0 {
				unseen = append(unseen, int32(i))
			}
		}
		m, err := engine.New(s.net, unseen, engine.Options{})
		if err != nil {
			return nil, err
		}
		m.Restore(state)
		for events := 0; events <= tolerated && m.Offset() < s.Size-1; {
			const piece = 1 << 14
			err := s.run(ctx, m, min(m.Offset()+piece, s.Size-1), func(offset int64, i int32) {
				events++
				if first[i] < 0 {
					first[i] = offset
				}
			})
			if err != nil {
				return nil, err
			}
		}
		state = m.State()
	}
	s.coverage = &coverage{first: first}
	return s.coverage, nil
}

// furthest returns the offsets just after those at which threads first got furthest.
func (c *coverage) furthest(g gauge, size int64) (offsets []int64) {
	const most = 16
	var reached []int
	for i, offset := range c.first {
		if offset >= 0 && g.left[i] >= 0 && g.matched[i] > 0 {
			reached = append(reached, i)
		}
	}
	slices.SortStableFunc(reached, func(a, b int) int { return cmp.Compare(g.matched[b], g.matched[a]) })
	for _, i := range reached {
		// The furthest element of a thread comes first, and its window has the others.
		after := min(c.first[i]+1, size-1)
		covered := slices.ContainsFunc(offsets, func(end int64) bool { return end-window < after && after <= end })
		if !covered && len(offsets) < most {
			offsets = append(offsets, after)
		}
	}
	return offsets
}

// unmetCounts tells of the tests that a report waits for, and whose Counter is counted but never gets that far.
func (s *Session) unmetCounts(c *coverage) (all []Sentence) {
	for _, t := range s.Program.Tallies {
		counted := slices.ContainsFunc(t.Counts, func(i int32) bool { return c.first[i] >= 0 })
		for k, i := range t.Hardware {
			if counted && c.first[i] < 0 && len(all) < maxDeaths && s.net.LeadsToReport([]int32{i}) {
				text := fmt.Sprintf("%s waits for %s to reach %d, which it never does", s.Program.Place(t.Tests[k]), s.counterName(t), s.net.Elements[i].Target)
				all = append(all, Sentence{-1, t.Tests[k], text})
			}
		}
	}
	return all
}
