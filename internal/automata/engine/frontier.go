package engine

import (
	"math/bits"
	"slices"

	"github.com/cqct/cqct/internal/automata"
)

// A frontier keeps a list of the high nodes, so its cost is their number. It runs any graph.
type frontier struct {
	memory
	class    [256]uint8
	examples []byte
	hot      []frontierNode
	bounds   []int32 // pairs of neighbours delimit a run of lists
	lists    []int32
	starts   int32 // where the bounds of the states that are always enabled begin
	next     []int32
	stamps   []uint32 // the cycle in which each node was last listed
	cycle    uint32

	ports [][2]int32    // of each counter and gate: how many inputs are high, by port
	due   automata.Bits // the counters and gates to evaluate, by place in logic
	eager automata.Bits // those that invert
	rank  []int32       // each node's place in logic
}

// A frontierNode is what the inner loop needs of a node. Its successors that match a byte of class c
// are in lists, from bounds[table+c] to bounds[table+c+1]. A chain link has only one successor, and tests its set.
type frontierNode struct {
	table  int32 // or -1 for a chain link
	single int32
	set    *automata.Set
	loud   bool // it is watched, or feeds logic
}

func newFrontier(g *graph) *frontier {
	n := len(g.nodes)
	f := &frontier{memory: newMemory(g), hot: make([]frontierNode, n), stamps: make([]uint32, n), next: make([]int32, 0, n+1),
		ports: make([][2]int32, n), due: automata.NewBits(len(g.logic)), eager: automata.NewBits(len(g.logic)), rank: make([]int32, n)}
	f.high = make([]int32, 0, n+1)
	f.class, f.examples = g.byteClasses()
	sets := map[automata.Set]*automata.Set{{}: {}}
	var starts []int32
	for k := range int32(n) {
		node := &g.nodes[k]
		h := frontierNode{table: -1, set: sets[automata.Set{}], loud: node.watched != nil}
		var next []int32
		for _, e := range node.out {
			if g.nodes[e.To].Kind == automata.STE {
				next = append(next, e.To)
			} else {
				h.loud = true
			}
		}
		if node.loop || node.Latch {
			next = append(next, k)
		}
		if len(next) > 1 || node.Latch {
			h.table = f.tabulate(next, k)
		} else if len(next) == 1 {
			set := &g.nodes[next[0]].set
			if sets[*set] == nil {
				sets[*set] = new(*set)
			}
			h.single, h.set = next[0], sets[*set]
		}
		if f.hot[k] = h; node.Start == automata.EveryByte {
			starts = append(starts, k)
		}
	}
	f.starts = f.tabulate(starts, -1)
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
func (f *frontier) advance(c byte) (loud bool) {
	if f.cycle++; f.cycle == 0 {
		clear(f.stamps)
		f.cycle++
	}
	hot, bounds, lists, stamps, cycle := f.hot, f.bounds[f.class[c]:], f.lists, f.stamps, f.cycle
	next := f.next[:cap(f.next)]
	// The start states have no inputs, so they need no stamp unless they latch.
	n := 0
	for _, to := range lists[bounds[f.starts]:bounds[f.starts+1]] {
		next[n], stamps[to] = to, cycle
		n++
	}
	for _, k := range f.high {
		h := &hot[k]
		if h.table < 0 {
			if h.set.Has(c) && stamps[h.single] != cycle {
				next[n], stamps[h.single] = h.single, cycle
				n++
			}
			continue
		}
		for _, to := range lists[bounds[h.table]:bounds[h.table+1]] {
			if next[n] = to; stamps[to] != cycle { // compiled without a branch
				n++
			}
			stamps[to] = cycle
		}
	}
	f.high, f.next = next[:n], f.high
	return slices.ContainsFunc(f.high, func(k int32) bool { return hot[k].loud })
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
				if f.hot[k].loud {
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
