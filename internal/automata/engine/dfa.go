package engine

import (
	"slices"
	"unsafe"
)

// A dfa determinises a graph of states as the input asks for it. Each of its states is a set of nodes,
// so nothing is lost to the debugger. The frontier builds them.
type dfa struct {
	*frontier
	table  []int32 // a row a state; an entry is the next row, its complement if that state is watched, or unknown
	states []dfaState
	rows   map[string]int32
	bytes  int // of memory in use
	budget int
	// wasted says that the states have outgrown the budget, or are mostly used once.
	wasted       bool
	read, misses int
	trial        int // how many bytes are read between judgements
}

type dfaState struct{ nodes, watched []int32 }

// unknown is a transition that has not been built. Row 0 is not used.
const unknown = 0

func newDFA(g *graph, budget int) *dfa {
	d := &dfa{frontier: newFrontier(g), budget: budget, trial: 8 * blockBytes}
	d.forget()
	return d
}

func (d *dfa) forget() {
	d.table, d.states, d.rows = append(d.table[:0], make([]int32, len(d.examples))...), make([]dfaState, 1), map[string]int32{}
	d.bytes = 0
}

// entry returns the table entry for the frontier's present set of nodes.
func (d *dfa) entry() int32 {
	slices.Sort(d.high)
	key := func(nodes []int32) string {
		return unsafe.String((*byte)(unsafe.Pointer(unsafe.SliceData(nodes))), 4*len(nodes))
	}
	row, ok := d.rows[key(d.high)]
	if !ok {
		s := dfaState{nodes: slices.Clone(d.high)}
		for _, k := range s.nodes {
			s.watched = append(s.watched, d.nodes[k].watched...)
		}
		if row = int32(len(d.table)); s.watched != nil {
			row = ^row
		}
		d.table, d.states, d.rows[key(s.nodes)] = append(d.table, make([]int32, len(d.examples))...), append(d.states, s), row
		d.bytes += 4*(len(d.examples)+len(s.nodes)+len(s.watched)) + 96
	}
	return row
}

func (d *dfa) state(row int32) *dfaState { return &d.states[int(row)/len(d.examples)] }

// build makes the transition from a row on a byte.
func (d *dfa) build(row int32, c byte) int32 {
	d.misses++
	d.high = append(d.high[:0], d.state(row).nodes...)
	if d.advance(c); d.bytes > d.budget {
		d.forget()
		d.wasted = true
		return d.entry()
	}
	next := d.entry()
	d.table[row+int32(d.class[c])] = next
	return next
}

func (d *dfa) run(in []byte, events []event) []event {
	row := d.entry()
	row ^= row >> 31
	table, class := d.table, &d.class
	for at, c := range in {
		next := table[row+int32(class[c])]
		if next <= unknown {
			if next == unknown {
				next, table = d.build(row, c), d.table
			}
			if next < 0 {
				next = ^next
				for _, i := range d.state(next).watched {
					events = append(events, newEvent(at, i))
				}
			}
		}
		row = next
	}
	d.high = append(d.high[:0], d.state(row).nodes...)
	if d.read += len(in); d.read >= d.trial {
		d.wasted, d.read, d.misses = d.wasted || d.misses > d.read/2, 0, 0
	}
	return events
}

// A splitter runs components as one DFA for as long as that pays. Then it halves them, and in the end leaves them to the frontier.
type splitter struct {
	survey     *survey
	components []component
	depth      int
	dfa        *dfa
	parts
}

const (
	dfaBudget = 16 << 20 // bytes for the first DFA; each of a pair of halves gets two thirds as much
	maxSplits = 7
)

func newSplitter(s *survey, components []component, depth int) *splitter {
	budget := dfaBudget
	for range depth {
		budget = budget * 2 / 3
	}
	d := newDFA(s.graph(components), budget)
	if len(components) > 1 && depth < maxSplits {
		d.trial = blockBytes // halving loses little, unlike giving up
	}
	return &splitter{s, components, depth, d, parts{d}}
}

func (s *splitter) run(in []byte, events []event) []event {
	// While the DFA is on trial it runs a block at a time, so that it can be given up soon.
	for at, n := 0, 0; at < len(in); at += n {
		if s.dfa != nil && s.dfa.wasted {
			s.split()
		}
		if n = len(in) - at; s.dfa != nil {
			n = min(n, blockBytes)
		}
		known := len(events)
		events = s.parts.run(in[at:at+n], events)
		delay(events[known:], at)
	}
	return events
}

func (s *splitter) split() {
	state := s.survey.net.NewState()
	s.store(state)
	if half := len(s.components) / 2; half == 0 || s.depth == maxSplits {
		s.parts = parts{s.dfa.frontier}
	} else {
		s.parts = parts{newSplitter(s.survey, s.components[:half], s.depth+1), newSplitter(s.survey, s.components[half:], s.depth+1)}
	}
	s.dfa = nil
	s.load(state)
}
