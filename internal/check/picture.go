package check

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/graph"
	"github.com/cqct/cqct/internal/target"
)

// drawUnchanged is draw for the first hit, which has nothing to be compared with.
func (s *search) drawUnchanged(f *control.Frame) error {
	if !s.Draw {
		return nil
	}
	read, _, err := s.observe(f, s.report.Message == string(Endless))
	if err == nil {
		s.draw(f, read, nil, nil)
	}
	return err
}

// draw pictures the neighbourhood of the damage, as it is at the bad hit f. At the last good hit the check read goodRead, from good.
func (s *search) draw(f *control.Frame, read *reads, good target.Memory, goodRead []span) {
	r := s.report
	g := &graph.Graph{Mem: s.t, Names: s.t.Program, Title: fmt.Sprintf("%s, hit %d: %s", r.where, r.Hit, r.Message)}
	mark := func(c Change, by string, guilty bool) {
		if addr, err := strconv.ParseUint(c.Address, 0, 64); err == nil {
			g.Marks = append(g.Marks, graph.Mark{Addr: addr, Note: c.Old + " → " + c.New + by, Guilty: guilty})
		}
	}
	for i, store := range r.Stores {
		mark(store.Change, fmt.Sprintf(" by %s, %s:%d", store.Function, filepath.Base(store.File), store.Line), store.Guilty && i == 0)
	}
	for _, c := range r.Changes {
		mark(c, "", false)
	}
	if g.Marks == nil && read.last.high > read.last.low {
		last := read.last
		if s.t.Read(last.low, make([]byte, 1)) != nil && read.led != (span{}) { // a wild pointer says more than where it points
			last = read.led
		}
		g.Marks = []graph.Mark{{Addr: last.low, Note: "the check read this last", Read: true}}
	}
	g.Before = func(o target.Object) target.Memory {
		if i := firstAbove(goodRead, o.Addr); i < len(goodRead) && goodRead[i].low < o.Addr+sizeOf(o.Type) {
			return good
		}
		return nil // the object may not have existed
	}
	near := pointees([]*control.Frame{f})
	known := slices.AppendSeq(slices.Clone(near), maps.Keys(read.objects))
	for _, m := range g.Marks {
		if global := globalAt(s.t, m.Addr); global != nil {
			known = append(known, global.Object)
		}
	}
	g.Around(known, near)
	r.Picture = g
}
