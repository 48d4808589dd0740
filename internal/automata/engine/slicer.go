package engine

import (
	"slices"
	"sync/atomic"

	"github.com/cqct/cqct/internal/automata"
)

// A slicer divides the input among threads, for a graph whose state depends only on the last few bytes. A stream that
// starts that many bytes early, with nothing high, is then right from its slice on. Dividing the components
// instead makes each thread compute the byte sets again, and loses the prefixes that they share.
type slicer struct {
	*stream // has the state between runs
	streams []*stream
	events  [][]event
	overlap int
}

const (
	sliceBytes = 8 * blockBytes
	maxOverlap = sliceBytes / 16
)

// horizon returns after how many bytes a graph with no long cycle has forgotten its state, unless it can remember for ever.
func (g *graph) horizon() (bytes int, forgets bool) {
	depths := make([]int, len(g.nodes))
	for k := range g.nodes {
		n := &g.nodes[k]
		if n.loop || n.Latch || n.Kind == automata.Counter {
			return 0, false
		}
		for _, from := range n.inputs {
			depths[k] = max(depths[k], depths[from.To])
		}
		depths[k]++
		bytes = max(bytes, depths[k])
	}
	return bytes, true
}

// newSlicer returns nil for a network that must be divided by its components.
func newSlicer(s *survey, k kernel, threads int) *slicer {
	if len(s.components) == 0 || slices.ContainsFunc(s.components, func(c component) bool { return c.cyclic }) {
		return nil
	}
	g := s.graph(s.components)
	overlap, forgets := g.horizon()
	if !forgets || overlap > maxOverlap {
		return nil
	}
	streams, p := make([]*stream, min(threads, maxChunk/sliceBytes)), newPlan(g)
	for i := range streams {
		streams[i] = newStream(g, p, k)
	}
	return &slicer{streams[0], streams, make([][]event, len(streams)), overlap}
}

// run has each thread take the next slice when it is free, so that one on a slower core takes fewer.
func (s *slicer) run(in []byte, events []event) []event {
	if len(in) <= sliceBytes {
		return s.stream.run(in, events)
	}
	stride := sliceBytes - s.overlap
	count := (len(in) - s.overlap + stride - 1) / stride
	before, after := slices.Clone(s.high), []int32(nil)
	var taken atomic.Int64
	inParallel(min(len(s.streams), count), func(thread int) {
		own, found := s.streams[thread], s.events[thread]
		for i := int(taken.Add(1) - 1); i < count; i = int(taken.Add(1) - 1) {
			from, known, unsure := i*stride, len(found), s.overlap
			if own.high = own.high[:0]; i == 0 {
				own.high, unsure = append(own.high, before...), 0
			}
			found = own.run(in[from:min(from+sliceBytes, len(in))], found)
			sure := slices.DeleteFunc(found[known:], func(e event) bool { return e < newEvent(unsure, 0) })
			delay(sure, from)
			if found = found[:known+len(sure)]; i == count-1 {
				after = slices.Clone(own.high)
			}
		}
		s.events[thread] = found
	})
	s.high = after
	for thread, found := range s.events {
		events, s.events[thread] = append(events, found...), found[:0]
	}
	return events
}
