package debugger

import (
	"context"
	"fmt"
	"slices"

	"github.com/cqct/cqct/internal/automata"
	"github.com/cqct/cqct/internal/automata/engine"
)

// A search finds the offsets at which breakpoints may hold. It has a machine of its own, which watches their elements.
type search struct {
	made  int
	scout *engine.Machine
	found stretch
}

// A stretch is the candidates from one offset up to another, in order.
type stretch struct {
	from, to int64
	offsets  []int64
}

// survey returns the stretch that holds an offset, and goes on from it in a direction.
func (s *Session) survey(ctx context.Context, m *engine.Machine, offset, direction int64) (stretch, error) {
	found := stretch{from: offset, to: min(offset+s.stride, s.Size)}
	if direction < 0 {
		found = stretch{from: s.before(offset-1).offset + 1, to: offset + 1}
	}
	if err := s.position(ctx, m, found.from-1); err != nil {
		return found, err
	}
	err := s.run(ctx, m, found.to-1, func(offset int64, _ int32) {
		if n := len(found.offsets); n == 0 || found.offsets[n-1] != offset {
			found.offsets = append(found.offsets, offset)
		}
	})
	return found, err
}

// candidates fills found with the stretch of an offset.
func (s *Session) candidates(ctx context.Context, offset, direction int64) (err error) {
	if s.found.from <= offset && offset < s.found.to {
		return nil
	}
	if s.scout == nil {
		var watch []int32
		for _, b := range s.Breakpoints {
			watch = slices.AppendSeq(watch, b.elements.All())
		}
		// A breakpoint sees an element whenever it is high, even one that reports only at the end.
		net := s.net.Clone()
		for i := range net.Elements {
			net.Elements[i].ReportLast = false
		}
		if s.scout, err = engine.New(net, watch, engine.Options{}); err != nil {
			return err
		}
	}
	found, err := s.survey(ctx, s.scout, offset, direction)
	if err != nil {
		return err
	}
	for _, b := range s.Breakpoints {
		lo, _ := slices.BinarySearch(b.Offsets, found.from)
		hi, _ := slices.BinarySearch(b.Offsets, found.to)
		found.offsets = append(found.offsets, b.Offsets[lo:hi]...)
	}
	slices.Sort(found.offsets)
	s.found = found
	return nil
}

// nearest returns the first offset of a stretch at or beyond one, or else the first outside it.
func (r *stretch) nearest(offset, direction int64) (at int64, ok bool) {
	switch i, exact := slices.BinarySearch(r.offsets, offset); {
	case exact || direction > 0 && i < len(r.offsets):
		return r.offsets[i], true
	case direction > 0:
		return r.to, false
	case i > 0:
		return r.offsets[i-1], true
	}
	return r.from - 1, false
}

// Continue runs to the next breakpoint in a direction, 1 or -1, or to that end of the input.
func (s *Session) Continue(ctx context.Context, direction int64) (stop Stop, err error) {
	defer func(state *automata.State, hits []Hit) {
		if err != nil {
			s.state, s.hits = state, hits
		}
	}(s.state, s.hits)
	for offset, ok := s.Offset()+direction, false; len(s.Breakpoints) > 0 && 0 <= offset && offset < s.Size; {
		if err := s.candidates(ctx, offset, direction); err != nil {
			return 0, err
		}
		if offset, ok = s.found.nearest(offset, direction); !ok {
			continue
		}
		if err := s.Seek(ctx, offset); err != nil {
			return 0, err
		}
		if err := s.test(); err != nil || s.hits != nil {
			return AtBreakpoint, err
		}
		offset += direction
	}
	return s.Step(ctx, direction*(s.Size+2))
}

// NextReport runs to the next report in a direction, past any breakpoints, or to that end of the input.
func (s *Session) NextReport(ctx context.Context, direction int64) (Stop, error) {
	for offset, ok := s.Offset()+direction, false; 0 <= offset && offset < s.Size; {
		found, err := s.survey(ctx, s.machine, offset, direction)
		if err != nil {
			return 0, err
		}
		if offset, ok = found.nearest(offset, direction); ok {
			return Stepped, s.Seek(ctx, offset)
		}
	}
	return s.Step(ctx, direction*(s.Size+2))
}

// test finds the breakpoints that hold now.
func (s *Session) test() error {
	threads := s.lift(true)
	for _, b := range s.Breakpoints {
		hit := Hit{Breakpoint: b}
		_, holds := slices.BinarySearch(b.Offsets, s.Offset())
		for _, t := range threads {
			counted, chosen := b.instances[t.Instance]
			if b.instances == nil {
				chosen = b.elements != nil && b.elements.Has(t.Element) && t.Role() != automata.Pass
			}
			if counted {
				var err error
				if chosen, err = b.holds(t.Instance, s.Count); err != nil {
					return fmt.Errorf("in the condition of breakpoint %d, at offset %d: %w", b.ID, s.Offset(), err)
				}
			}
			if chosen {
				hit.Threads = append(hit.Threads, t)
			}
		}
		if b.instances == nil {
			for i := range b.elements.All() {
				holds = holds || s.High(i) && (b.Where != "report" || s.reports(i))
			}
			if b.Where == "report" {
				hit.Threads = slices.DeleteFunc(hit.Threads, func(t Thread) bool { return t.Instance != nil && t.Role() != automata.Report })
			}
		} else {
			holds = hit.Threads != nil
		}
		if holds {
			b.Hits++
			s.hits = append(s.hits, hit)
		}
	}
	return nil
}

// reports tells whether a high element reports now.
func (s *Session) reports(i int32) bool { return s.reportsAt(i, s.Offset()) }

func (s *Session) reportsAt(i int32, offset int64) bool {
	e := &s.net.Elements[i]
	return e.Report && (!e.ReportLast || offset == s.Size-1)
}
