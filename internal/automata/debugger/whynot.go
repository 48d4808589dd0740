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
	Thread  // the one that would have read it
	Offset  int64
	Got     byte
	Wanted  automata.Set
	Left    int // the fewest bytes from here to a report, this one included
	Matched int // the thread's progress
}

// A Miss explains why there is no report at an offset.
type Miss struct {
	Offset int64
	Deaths []Death
	Notes  []Sentence // what matters more than the deaths
	Asides []Sentence // and what matters less
	Whole  bool       // nothing in the input reports, so the deaths are the nearest of all of it
}

const maxDeaths = 5

// A gauge says of each element how far a thread has come when it is high, and how far it has to go.
type gauge struct{ matched, left []int }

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

// WhyNot explains why there is no report at an offset, by the threads that got furthest just before it.
// If nothing in the input reports, it takes those that got furthest anywhere.
func (s *Session) WhyNot(ctx context.Context, offset int64) (Miss, error) {
	if offset == -1 && s.Offset() == -1 { // no byte has been read yet
		offset = s.Size - 1
	}
	miss := Miss{Offset: offset}
	if err := s.checkOffset(offset, 0); err != nil {
		return miss, err
	}
	c, err := s.cover(ctx)
	if err != nil {
		return miss, err
	}
	g := gauge{s.progress(), s.distances()}
	ends := []int64{offset}
	miss.Whole = !c.reports
	if miss.Whole {
		ends = append(c.furthest(g, s.Size), offset)
	}
	var h history
	for _, end := range ends {
		if h, err = s.replay(ctx, end); err != nil {
			return miss, err
		}
		deaths, err := s.deaths(h, g)
		if err != nil {
			return miss, err
		}
		miss.Deaths = nearest(append(miss.Deaths, deaths...), offset)
	}
	if err := s.annotate(&miss, h, g, c); err != nil || !miss.Whole || slices.ContainsFunc(s.Program.Flaws, isFatal) {
		return miss, err
	}
	return miss, s.annotateEnd(ctx, &miss, g)
}

func isFatal(f automata.Flaw) bool {
	return f.Fatal
}

// deaths returns those of a history.
func (s *Session) deaths(h history, g gauge) (all []Death, err error) {
	in, err := s.Bytes(h[0].Offset+1, int64(len(h)-1))
	if err != nil {
		return nil, err
	}
	for k, c := range in {
		for i, matched := range s.failures(h[k], h[k+1], g) {
			all = append(all, Death{s.threadOf(i), h[k+1].Offset, c, s.net.Elements[i].Set, g.left[i] + 1, matched})
		}
	}
	return all, nil
}

// nearest keeps the deaths with the most progress, and among equals those that would have reported nearest to an offset.
// It keeps one at each element, and one of the threads that matched nothing, which die at nearly every byte.
func nearest(all []Death, offset int64) (best []Death) {
	cost := func(d Death) int64 {
		late := d.Offset + int64(d.Left) - 1 - offset
		return 2*max(late, -late) + int64(d.Left)
	}
	slices.SortFunc(all, func(a, b Death) int {
		return cmp.Or(cmp.Compare(b.Matched, a.Matched), cmp.Compare(cost(a), cost(b)), cmp.Compare(b.Offset, a.Offset), cmp.Compare(a.Element, b.Element))
	})
	for _, d := range all {
		if len(best) < maxDeaths && !slices.ContainsFunc(best, func(b Death) bool { return b.Element == d.Element || b.Matched == 0 }) {
			best = append(best, d)
		}
	}
	return best
}

// failures returns, for each thread that ended between two states, the successor that was nearest to a report, with the thread's progress.
func (s *Session) failures(before, after *automata.State, g gauge) map[int32]int {
	all, left := map[int32]int{}, g.left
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
		if best >= 0 {
			all[best] = max(all[best], g.matched[i])
		}
	}
	// A start state that fails is a thread that never began.
	best := int32(-1)
	for i := range int32(len(s.net.Elements)) {
		if start := s.net.Elements[i].Start; (start == automata.EveryByte || start == automata.FirstByte && before.Offset < 0) && !after.High.Has(i) && nearer(i, best) {
			best = i
		}
	}
	if _, known := all[best]; best >= 0 && !known {
		all[best] = 0
	}
	return all
}

// TellMiss puts a miss into words.
func (s *Session) TellMiss(m Miss) []Sentence {
	all := slices.Clone(m.Notes)
	if m.Whole && m.Deaths != nil {
		all = append(all, Sentence{-1, 0, "nothing in the input reports; these threads got furthest"})
	}
	for _, d := range m.Deaths {
		text := fmt.Sprintf("%d: %s wanted %v but got %v, with %d to go", d.Offset, s.Place(d.Thread), d.Wanted, automata.Char(d.Got), d.Left)
		all = append(all, s.sentence(d.Offset, d.Thread, text))
	}
	all = append(all, m.Asides...)
	if all == nil {
		all = []Sentence{{-1, 0, fmt.Sprintf("no thread that could report died in the %d bytes up to offset %d", window, m.Offset)}}
	}
	return all
}
