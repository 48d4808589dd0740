package engine

import (
	"bytes"
	"slices"

	"github.com/cqct/cqct/internal/automata"
)

// A sieve is the engine for sparse rules. It searches the input for a few literal bytes of each segment, and looks at
// a segment only where they are found, so a rule that is quiet costs nothing. A loop is kept as the spans in which it is high.
//
// The search finds only segments that lie wholly in one run. The threads that were alive before it are walked on
// state by state, and so are all that start near enough to its end to be alive there. So the state is exact after every run.
//
// On an input that is full of keys a stream is faster, and the sieve hands the run to one.
type sieve struct {
	memory
	alphabet
	kernel   kernel
	segments []segment
	checks   []segmentCheck
	words    []wordCheck
	tables   []*keyTable
	short    *shortTable  // or nil
	starts   [256][]int32 // the states that are always enabled, by the bytes that they match
	reach    int          // the most bytes that a thread from one of those reads before a loop
	loops    []loop
	loopOf   []int32 // by node
	stays    []stay

	in       []byte
	padded   [len(window{}) + 4]byte // the last block
	sampled  sampling
	shuffled shortSampling
	places   [blockBytes / 4]uint16
	budget   int      // of work, before the search gives up
	arrivals []uint64 // a place in the run, and a segment that ends there or else a loop with direct set
	entered  []int32  // the loops that have spans
	next     []int32
	events   []event
	nextByte [256]int // where each byte next occurs in the run, as far as that has been asked

	stream *stream // made when it is first needed
	rest   int     // how many more bytes go to it
}

// A loop is a state that enables itself.
type loop struct {
	node  int32
	stay  int32
	reach int    // as the sieve's
	spans []span // of this run, in order
}

// A span is the places from one up to another, which is left out. The byte before a run is at -1.
type span struct{ from, to int }

// A stay is a byte set that some loops share.
type stay struct {
	set   automata.Set
	stops []byte // the bytes that it lacks, if they are few
	few   bool
	end   int // the last answer of stayEnd
}

const (
	direct    = 1 << 31
	restBytes = 1 << 20 // what the stream takes before the sieve tries again
)

func newSieve(g *graph) *sieve {
	s := &sieve{memory: newMemory(g), kernel: kernels()[0], loopOf: make([]int32, len(g.nodes))}
	s.segments, _ = g.segments(&s.alphabet) // each component has passed, and merging prefixes adds no path
	s.tables = newKeyTables(&s.alphabet, s.segments)
	s.short = newShortTable(&s.alphabet, s.segments)
	s.compileChecks()
	depths, stays := make([]int, len(g.nodes)), map[automata.Set]int32{}
	for k := int32(len(g.nodes)) - 1; k >= 0; k-- {
		n := &g.nodes[k]
		below := 0
		for _, e := range n.out {
			below = max(below, depths[e.To])
		}
		if n.loop {
			s.addLoop(k, below, stays)
			continue
		}
		depths[k] = below + 1
		if n.Start == automata.EveryByte {
			s.reach = max(s.reach, depths[k])
			for c := range automata.Bits(n.set[:]).All() {
				s.starts[c] = append(s.starts[c], k)
			}
		}
	}
	return s
}

func (s *sieve) addLoop(k int32, reach int, stays map[automata.Set]int32) {
	set := s.nodes[k].set
	if _, ok := stays[set]; !ok {
		const few = 4
		stays[set] = int32(len(s.stays))
		st, lacks := stay{set: set, few: set.Len() >= 256-few}, set.Not()
		for c := range automata.Bits(lacks[:]).All() {
			st.stops = append(st.stops, byte(c))
		}
		s.stays = append(s.stays, st)
	}
	s.loopOf[k] = int32(len(s.loops))
	s.loops = append(s.loops, loop{node: k, stay: stays[set], reach: reach})
}

func (s *sieve) run(in []byte, events []event) []event {
	s.in, s.events, s.arrivals, s.next = in, s.events[:0], s.arrivals[:0], s.next[:0]
	if s.rest <= 0 && !s.search() {
		s.rest = restBytes
	}
	if s.rest > 0 {
		return s.handOver(events)
	}
	s.resume()
	s.arrive()
	s.finish()
	slices.Sort(s.next)
	s.high, s.next = slices.Compact(s.next), s.high
	slices.Sort(s.events)
	return append(events, slices.Compact(s.events)...)
}

func (s *sieve) handOver(events []event) []event {
	if s.stream == nil {
		s.stream = newStream(s.graph, newPlan(s.graph), s.kernel)
	}
	s.rest -= len(s.in)
	s.stream.high = append(s.stream.high[:0], s.high...)
	events = s.stream.run(s.in, events)
	s.high = append(s.high[:0], s.stream.high...)
	return events
}

// resume carries on the threads that were alive before the run.
func (s *sieve) resume() {
	for i := range s.stays {
		s.stays[i].end = -1
	}
	for c := range s.nextByte {
		s.nextByte[c] = -1
	}
	for _, k := range s.high {
		if s.nodes[k].loop {
			s.enter(k, -1)
		} else {
			s.walk(k, -1, true)
		}
	}
}

// walk follows a thread from a node that is high at a place, as far as the next loop, and keeps what is high at the end of the run.
// What an unseen thread does on the way is noted too; the search has found that of the others.
func (s *sieve) walk(k int32, at int, unseen bool) {
	at++
	if at == len(s.in) {
		s.next = append(s.next, k)
		return
	}
	for _, e := range s.nodes[k].out {
		switch n := &s.nodes[e.To]; {
		case !n.set.Has(s.in[at]):
		case !n.loop:
			if unseen {
				s.events = n.emit(s.events, at)
			}
			s.walk(e.To, at, unseen)
		case unseen:
			s.arrivals = append(s.arrivals, uint64(at)<<32|direct|uint64(e.To))
		}
	}
}

// arrive takes the segments that were found in order, so that each knows whether its source was high.
func (s *sieve) arrive() {
	slices.Sort(s.arrivals)
	for _, a := range s.arrivals {
		at, i := int(a>>32), int32(a&(direct-1))
		if a&direct != 0 {
			s.enter(i, at)
			continue
		}
		seg := &s.segments[i]
		switch n := &s.nodes[seg.target]; {
		case seg.source >= 0 && !s.loops[s.loopOf[seg.source]].highAt(at-len(seg.sets)):
		case n.loop:
			s.enter(seg.target, at)
		default:
			s.events = n.emit(s.events, at)
		}
	}
}

func (l *loop) highAt(at int) bool {
	for _, sp := range slices.Backward(l.spans) {
		if sp.from <= at {
			return at < sp.to
		}
	}
	return false
}

// enter makes a loop high from a place on. The places of successive calls never go back.
func (s *sieve) enter(k int32, at int) {
	l := &s.loops[s.loopOf[k]]
	if len(l.spans) == 0 {
		s.entered = append(s.entered, s.loopOf[k])
	} else if at < l.spans[len(l.spans)-1].to {
		return
	}
	l.spans = append(l.spans, span{at, s.stayEnd(&s.stays[l.stay], at+1)})
}

// stayEnd returns the first place from one on whose byte is not in a set, or the length of the run.
func (s *sieve) stayEnd(st *stay, from int) int {
	switch {
	case from <= st.end:
	case st.few:
		st.end = len(s.in)
		for _, c := range st.stops {
			st.end = min(st.end, s.find(c, from))
		}
	default:
		st.end = from
		for st.end < len(s.in) && st.set.Has(s.in[st.end]) {
			st.end++
		}
	}
	return st.end
}

func (s *sieve) find(c byte, from int) int {
	if s.nextByte[c] < from {
		s.nextByte[c] = len(s.in)
		if i := bytes.IndexByte(s.in[from:], c); i >= 0 {
			s.nextByte[c] = from + i
		}
	}
	return s.nextByte[c]
}

// finish finds the threads that began in the run and are alive at its end.
func (s *sieve) finish() {
	end := len(s.in)
	for at := max(0, end-s.reach); at < end; at++ {
		for _, k := range s.starts[s.in[at]] {
			s.walk(k, at, false)
		}
	}
	for _, i := range s.entered {
		l := &s.loops[i]
		for _, sp := range l.spans {
			for at := max(sp.from, end-1-l.reach); at < sp.to; at++ {
				s.walk(l.node, at, false)
			}
		}
		l.spans = l.spans[:0]
	}
	s.entered = s.entered[:0]
}
