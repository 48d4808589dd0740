package debugger

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/cqct/cqct/internal/automata"
)

// A Death is a thread that read its last byte at the offset before this one, and wanted another than it got.
type Death struct {
	Thread // the one that would have read it
	Offset int64
	Got    byte
	Wanted automata.Set
	Left   int // the fewest bytes from here to a report, this one included
}

// A Miss explains why there is no report at an offset.
type Miss struct {
	Offset int64
	Deaths []Death
	Notes  []string
}

// distances returns, for each element, the fewest further bytes after which a report can follow it, or -1.
func (s *Session) distances() []int {
	inputs, left := s.net.Inputs(), slices.Repeat([]int{-1}, len(s.net.Elements))
	for d, level := 0, s.net.Reporting(); len(level) > 0; d++ {
		var next []int32
		for k := 0; k < len(level); k++ {
			if i := level[k]; left[i] < 0 {
				left[i] = d
				for _, from := range inputs[i] {
					if s.net.Elements[i].Kind == automata.STE {
						next = append(next, from.To)
					} else if !from.Reset {
						level = append(level, from.To)
					}
				}
			}
		}
		level = next
	}
	return left
}

// WhyNot finds the threads that came nearest to reporting at an offset: those that would have got there, and had the least left to do.
func (s *Session) WhyNot(ctx context.Context, offset int64) (miss Miss, err error) {
	const most = 5
	miss.Offset = offset
	if err := s.checkOffset(offset, 0); err != nil {
		return miss, err
	}
	h, err := s.replay(ctx, offset)
	if err != nil {
		return miss, err
	}
	in, err := s.Bytes(h[0].Offset+1, int64(len(h)-1))
	if err != nil {
		return miss, err
	}
	left := s.distances()
	for k, c := range in {
		for _, i := range s.failures(h[k], h[k+1], left) {
			miss.Deaths = append(miss.Deaths, Death{s.threadOf(i), h[k+1].Offset, c, s.net.Elements[i].Set, left[i] + 1})
		}
	}
	cost := func(d Death) int64 {
		late := d.Offset + int64(d.Left) - 1 - offset
		return 2*max(late, -late) + int64(d.Left)
	}
	slices.SortStableFunc(miss.Deaths, func(a, b Death) int { return cmp.Or(cmp.Compare(cost(a), cost(b)), cmp.Compare(b.Offset, a.Offset)) })
	starts := 0 // a record fails to start at nearly every byte, and once is enough to say so
	miss.Deaths = slices.DeleteFunc(miss.Deaths, func(d Death) bool {
		if d.Role() == automata.Armed {
			starts++
		}
		return d.Role() == automata.Armed && starts > 1
	})
	miss.Deaths = miss.Deaths[:min(len(miss.Deaths), most)]
	miss.Notes, err = s.notes(h, in[len(in)-1], left)
	return miss, err
}

// failures returns, for each thread that ended between two states, the successor that was nearest to a report.
func (s *Session) failures(before, after *automata.State, left []int) (all []int32) {
	nearer := func(a, b int32) bool { return left[a] >= 0 && (b < 0 || left[a] < left[b]) }
	for i := range before.High.All() {
		best := int32(-1)
		for _, e := range s.net.Elements[i].Out {
			if s.net.Elements[e.To].Kind != automata.STE {
				continue
			}
			if after.High.Has(e.To) && e.To != i {
				best = -1
				break
			} else if !after.High.Has(e.To) && nearer(e.To, best) {
				best = e.To
			}
		}
		if best >= 0 && !slices.Contains(all, best) {
			all = append(all, best)
		}
	}
	// A start state that fails is a thread that never began. It counts for less, as it has the furthest to go.
	best := int32(-1)
	for i := range int32(len(s.net.Elements)) {
		if start := s.net.Elements[i].Start; (start == automata.EveryByte || start == automata.FirstByte && before.Offset < 0) && !after.High.Has(i) && nearer(i, best) {
			best = i
		}
	}
	if best >= 0 && !slices.Contains(all, best) {
		all = append(all, best)
	}
	return all
}

// notes points out what the deaths alone do not show.
func (s *Session) notes(h history, last byte, left []int) (notes []string, err error) {
	now := h[len(h)-1]
	reports := func(state *automata.State) bool {
		return slices.ContainsFunc(s.net.Reporting(), func(i int32) bool { return state.High.Has(i) && s.reportsAt(i, now.Offset) })
	}
	if reports(now) {
		return []string{fmt.Sprintf("there is a report at offset %d; why gives its path", now.Offset)}, nil
	}
	if k := slices.IndexFunc(s.net.Reporting(), now.High.Has); k >= 0 {
		notes = append(notes, s.Place(s.threadOf(s.net.Reporting()[k]))+" has matched, but reports only at the end of the input")
	}
	nearest := int32(-1)
	for i := range now.High.All() {
		if left[i] > 0 && s.net.Elements[i].Kind == automata.STE && s.net.Elements[i].Start != automata.EveryByte && s.threadOf(i).Role() != automata.Armed && (nearest < 0 || left[i] < left[nearest]) {
			nearest = i
		}
	}
	if nearest >= 0 {
		notes = append(notes, fmt.Sprintf("a thread is still alive at %s, at least %d bytes from a report", s.Place(s.threadOf(nearest)), left[nearest]))
	}
	notes = append(notes, s.counterNotes(h[len(h)-2], now, last, left)...)
	if s.Program.Source == nil || s.Program.Rules || now.Offset >= MaxPath {
		return notes, nil
	}
	in, err := s.Bytes(0, now.Offset+1)
	state := s.net.NewState()
	for _, c := range append([]byte{0xff}, in...) {
		s.stepper.Step(state, c, state.Offset < 0, false)
	}
	if reports(state) {
		notes = append([]string{"this would be a report if the input began with 0xFF: a whenever's guard reads a byte before its body starts, " +
			"and a program with no such guard starts only after 0xFF, so no pattern is found at offset 0"}, notes...)
	}
	return notes, err
}

// TellMiss puts a miss into words.
func (s *Session) TellMiss(m Miss) (all []Sentence) {
	for _, note := range m.Notes {
		all = append(all, Sentence{-1, 0, note})
	}
	for _, d := range m.Deaths {
		all = append(all, s.sentence(d.Offset, d.Thread, fmt.Sprintf("%d: %s wanted %v but got %v, with %d to go", d.Offset, s.Place(d.Thread), d.Wanted, automata.Char(d.Got), d.Left)))
	}
	if all == nil {
		all = []Sentence{{-1, 0, fmt.Sprintf("no thread that could report died in the %d bytes up to offset %d", window, m.Offset)}}
	}
	return all
}
