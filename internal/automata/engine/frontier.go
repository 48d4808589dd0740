package engine

import (
	"math"
	"math/bits"

	"github.com/cqct/cqct/internal/automata"
)

// A frontier keeps a list of the high nodes, so its cost is their number. It runs any graph.
//
// A cycle gathers the successors that match, and then drops the duplicates. Neither pass has a branch
// that depends on whether a byte matches, since those cannot be predicted.
type frontier struct {
	memory
	class    [256]uint8
	examples []byte
	hot      []frontierNode
	matches  [][]uint8 // by class and then by set: 1 or 0
	bounds   []int32   // pairs of neighbours delimit a run of lists
	lists    []int32
	starts   int32 // the table of the states that are always enabled
	gathered []int32
	marks    []mark
	cycle    uint32

	ports [][2]int32    // of each counter and gate: how many inputs are high, by port
	due   automata.Bits // the counters and gates to evaluate, by place in logic
	eager automata.Bits // those that invert
	rank  []int32       // each node's place in logic
}

// A frontierNode has up to two successors and the numbers of their sets. With more, to[0] is the complement of
// a table, and those that match a byte of class c are in lists, from bounds[table+c] to bounds[table+c+1].
type frontierNode struct{ to, set [2]int32 }

type mark struct {
	cycle uint32 // in which the node was last listed
	loud  uint32 // 1 if it is watched, or feeds logic
}

// A quad is how much of a list is copied at once. What lies beyond its end is overwritten later.
type quad = [4]int32

func newFrontier(g *graph) *frontier {
	n := len(g.nodes)
	f := &frontier{memory: newMemory(g), hot: make([]frontierNode, n), marks: make([]mark, n),
		ports: make([][2]int32, n), due: automata.NewBits(len(g.logic)), eager: automata.NewBits(len(g.logic)), rank: make([]int32, n)}
	f.high = make([]int32, 0, n+1)
	f.class, f.examples = g.byteClasses()
	sets := map[automata.Set]int32{{}: 0}
	var starts []int32
	room := len(quad{})
	for k := range int32(n) {
		node := &g.nodes[k]
		var next []int32
		for _, e := range node.out {
			if g.nodes[e.To].Kind == automata.STE {
				next = append(next, e.To)
			}
		}
		if node.watched != nil || len(next) < len(node.out) {
			f.marks[k].loud = 1
		}
		if node.loop || node.Latch {
			next = append(next, k)
		}
		if room += len(next); len(next) > 2 || node.Latch {
			f.hot[k].to[0], next = ^f.tabulate(next, k), nil
		}
		for i, to := range next {
			if _, ok := sets[g.nodes[to].set]; !ok {
				sets[g.nodes[to].set] = int32(len(sets))
			}
			f.hot[k].to[i], f.hot[k].set[i] = to, sets[g.nodes[to].set]
		}
		if node.Start == automata.EveryByte {
			starts = append(starts, k)
		}
	}
	f.starts, f.gathered = f.tabulate(starts, -1), make([]int32, room+len(starts))
	f.lists = append(f.lists, make([]int32, len(quad{}))...)
	for _, c := range f.examples {
		row := make([]uint8, len(sets))
		for set, i := range sets {
			row[i] = uint8(set[c>>6] >> (c & 63) & 1)
		}
		f.matches = append(f.matches, row)
	}
	for r, k := range g.logic {
		if f.rank[k] = int32(r); g.nodes[k].inverts() {
			f.eager.Add(int32(r))
		}
	}
	return f
}

func (f *frontier) tabulate(next []int32, from int32) int32 {
	table := int32(len(f.bounds))
	for _, c := range f.examples {
		f.bounds = append(f.bounds, int32(len(f.lists)))
		for _, k := range next {
			if n := &f.nodes[k]; n.set.Has(c) || k == from && n.Latch && !n.OnlyLast {
				f.lists = append(f.lists, k)
			}
		}
	}
	f.bounds = append(f.bounds, int32(len(f.lists)))
	return table
}

// advance reads a byte into the states, and reports whether any that is now high is loud.
func (f *frontier) advance(c byte) bool {
	if f.cycle++; f.cycle == 0 {
		for k := range f.marks {
			f.marks[k].cycle = 0
		}
		f.cycle++
	}
	gathered := f.gather(f.class[c])
	marks, cycle, high, n, loud := f.marks, f.cycle, f.high[:cap(f.high)], 0, uint32(0)
	for _, k := range gathered {
		m := &marks[k]
		high[n] = k
		n += int((uint64(m.cycle^cycle) + math.MaxUint32) >> 32) // 1 if they differ
		m.cycle, loud = cycle, loud|m.loud
	}
	f.high = high[:n]
	return loud != 0
}

func (f *frontier) gather(class uint8) []int32 {
	hot, matches, out := f.hot, f.matches[class], f.gathered
	bounds := f.bounds[class:]
	n := copy(out, f.lists[bounds[f.starts]:bounds[f.starts+1]])
	for _, k := range f.high {
		h := &hot[k]
		if table := ^h.to[0]; table >= 0 {
			from, to := int(bounds[table]), int(bounds[table+1])
			if to-from <= len(quad{}) {
				*(*quad)(out[n:]) = quad(f.lists[from:])
			} else {
				copy(out[n:], f.lists[from:to])
			}
			n += to - from
			continue
		}
		out[n] = h.to[0]
		n += int(matches[h.set[0]])
		out[n] = h.to[1]
		n += int(matches[h.set[1]])
	}
	return out[:n]
}

func (f *frontier) load(s *automata.State) {
	f.memory.load(s)
	for r := range f.logic {
		f.due.Add(int32(r))
	}
}

func (f *frontier) run(in []byte, events []event) []event {
	for at, c := range in {
		if f.advance(c) {
			for _, k := range f.high {
				if f.marks[k].loud != 0 {
					events = f.raise(k, events, at)
				}
			}
		}
		if len(f.logic) > 0 {
			events = f.settle(events, at)
		}
	}
	return events
}

// raise passes a high node's signal to the logic that it feeds, and to the watcher.
func (f *frontier) raise(k int32, events []event, at int) []event {
	for _, e := range f.nodes[k].out {
		if f.nodes[e.To].Kind != automata.STE {
			f.ports[e.To][edgeKey(e)&1]++
			f.due.Add(f.rank[e.To])
		}
	}
	return f.nodes[k].emit(events, at)
}

// settle evaluates the counters and gates that have a high input, that invert, or that have latched.
func (f *frontier) settle(events []event, at int) []event {
	for w := range f.due {
		again := f.eager[w]
		for f.due[w] |= again; f.due[w] != 0; {
			bit := bits.TrailingZeros64(f.due[w])
			f.due[w] &^= 1 << bit
			k := f.logic[w<<6+bit]
			n, ports, high := &f.nodes[k], f.ports[k], false
			if f.ports[k] = [2]int32{}; n.Kind != automata.Counter {
				high = n.Kind.Gate(ports[0], int32(len(n.inputs)))
			} else if high = n.Tick(&f.values[k], ports[0] > 0, ports[1] > 0); high {
				again |= 1 << bit
			}
			if high && !n.OnlyLast {
				f.high, events = append(f.high, k), f.raise(k, events, at)
			}
		}
		f.due[w] = again
	}
	return events
}
