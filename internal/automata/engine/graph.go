package engine

import (
	"encoding/binary"
	"slices"

	"github.com/cqct/cqct/internal/automata"
)

// A graph is some components of a network as the tuned engines see them: in the cycles between
// the first and the last, and with states that are always high together merged into one node.
type graph struct {
	nodes []node // each after its inputs, as far as cycles allow
	logic []int32
	index map[int32]int32 // from element to node
}

type node struct {
	*automata.Element
	set      automata.Set
	inputs   []automata.Edge // distinct, from nodes, and without the node itself
	out      []automata.Edge
	loop     bool    // it enables itself
	value    int32   // a counter's place in State.Values
	elements []int32 // those that it stands for
	watched  []int32
}

// A survey is what is known of a whole network before it is divided.
type survey struct {
	net        *automata.Network
	inputs     [][]automata.Edge
	watched    automata.Bits
	place      map[int32]int32 // in Network.Logic
	components []component
	ends       bool // some element treats the last byte specially
}

// A component is a connected part of a network.
type component struct {
	elements []int32 // each after its inputs, as far as cycles allow
	cyclic   bool    // it has a cycle through more than one element
	logic    bool
	edges    bool // it treats the first or the last byte specially
}

func newSurvey(n *automata.Network, watch []int32) *survey {
	s := &survey{net: n, inputs: n.Inputs(), watched: automata.NewBits(len(n.Elements)), place: map[int32]int32{}}
	for _, i := range watch {
		s.watched.Add(i)
	}
	for k, i := range n.Logic {
		s.place[i] = int32(k)
	}
	seen, waiting := automata.NewBits(len(n.Elements)), make([]int32, len(n.Elements))
	for root := range int32(len(n.Elements)) {
		if seen.Has(root) {
			continue
		}
		seen.Add(root)
		members := []int32{root}
		for k := 0; k < len(members); k++ {
			for _, edges := range [][]automata.Edge{n.Elements[members[k]].Out, s.inputs[members[k]]} {
				for _, e := range edges {
					if !seen.Has(e.To) {
						seen.Add(e.To)
						members = append(members, e.To)
					}
				}
			}
		}
		s.components = append(s.components, s.order(members, waiting))
	}
	return s
}

// order sorts a component topologically. What is in or after a cycle comes last.
func (s *survey) order(members, waiting []int32) (c component) {
	for _, i := range members {
		e := &s.net.Elements[i]
		c.logic = c.logic || e.Kind != automata.STE
		ends := e.OnlyLast || e.ReportLast || e.Start == automata.LastByte
		s.ends = s.ends || ends
		c.edges = c.edges || ends || e.Start == automata.FirstByte
		for _, from := range s.inputs[i] {
			if from.To != i {
				waiting[i]++
			}
		}
		if waiting[i] == 0 {
			c.elements = append(c.elements, i)
		}
	}
	for k := 0; k < len(c.elements); k++ {
		for _, e := range s.net.Elements[c.elements[k]].Out {
			if e.To != c.elements[k] {
				if waiting[e.To]--; waiting[e.To] == 0 {
					c.elements = append(c.elements, e.To)
				}
			}
		}
	}
	for _, i := range members {
		if waiting[i] > 0 {
			c.cyclic, c.elements = true, append(c.elements, i)
		}
	}
	return c
}

func compareEdges(a, b automata.Edge) int { return int(edgeKey(a)) - int(edgeKey(b)) }

func edgeKey(e automata.Edge) uint32 {
	if e.Reset {
		return uint32(e.To)<<1 | 1
	}
	return uint32(e.To) << 1
}

// edgesKey spells a list of edges, as a key for a map.
func edgesKey(edges []automata.Edge) string {
	var key []byte
	for _, e := range edges {
		key = binary.LittleEndian.AppendUint32(key, edgeKey(e))
	}
	return string(key)
}

// graph merges common prefixes. Suffixes are never merged, which would lose which of them was high.
func (s *survey) graph(components []component) *graph {
	type likeness struct {
		set                   automata.Set
		start                 automata.Start
		loop, latch, onlyLast bool
		inputs                string
	}
	most := size(components)
	g, like := &graph{nodes: make([]node, 0, most), index: make(map[int32]int32, most)}, make(map[likeness]int32, most)
	// inputs returns the nodes that feed an element, and whether all of them exist yet.
	inputs := func(i int32) (in []automata.Edge, complete bool) {
		if s.net.Elements[i].Start == automata.EveryByte {
			return nil, true
		}
		for _, e := range s.inputs[i] {
			if from, ok := g.index[e.To]; e.To != i && !ok {
				return nil, false
			} else if e.To != i {
				in = append(in, automata.Edge{To: from, Reset: e.Reset})
			}
		}
		slices.SortFunc(in, compareEdges)
		return slices.Compact(in), true
	}
	var unfinished []int32
	for _, c := range components {
		for _, i := range c.elements {
			e := &s.net.Elements[i]
			n := node{Element: e, set: e.Set, value: s.place[i], loop: e.Start != automata.EveryByte && slices.Contains(e.Out, automata.Edge{To: i})}
			if e.OnlyLast {
				n.set = automata.Set{}
			}
			var complete bool
			n.inputs, complete = inputs(i)
			key := likeness{e.Set, e.Start, n.loop, e.Latch, e.OnlyLast, edgesKey(n.inputs)}
			k, ok := like[key]
			if mergeable := complete && e.Kind == automata.STE; !ok || !mergeable {
				if k, g.nodes = int32(len(g.nodes)), append(g.nodes, n); mergeable {
					like[key] = k
				} else if !complete {
					unfinished = append(unfinished, i)
				}
			}
			g.index[i], g.nodes[k].elements = k, append(g.nodes[k].elements, i)
			if s.watched.Has(i) && !e.ReportLast {
				g.nodes[k].watched = append(g.nodes[k].watched, i)
			}
		}
	}
	for _, i := range unfinished {
		g.nodes[g.index[i]].inputs, _ = inputs(i)
	}
	for k := range int32(len(g.nodes)) {
		for _, from := range g.nodes[k].inputs {
			g.nodes[from.To].out = append(g.nodes[from.To].out, automata.Edge{To: k, Reset: from.Reset})
		}
		if g.nodes[k].Kind != automata.STE {
			g.logic = append(g.logic, k)
		}
	}
	slices.SortFunc(g.logic, func(a, b int32) int { return int(g.nodes[a].value - g.nodes[b].value) })
	return g
}

func size(components []component) (n int) {
	for _, c := range components {
		n += len(c.elements)
	}
	return n
}

// A memory is the state of a graph between cycles. Every tuned engine keeps one.
type memory struct {
	*graph
	high   []int32
	values []int64 // by node
}

func newMemory(g *graph) memory { return memory{graph: g, values: make([]int64, len(g.nodes))} }

func (m *memory) load(s *automata.State) {
	m.high = m.high[:0]
	for i := range s.High.All() {
		if k, ok := m.index[i]; ok && m.nodes[k].elements[0] == i {
			m.high = append(m.high, k)
		}
	}
	for _, k := range m.logic {
		m.values[k] = s.Values[m.nodes[k].value]
	}
}

func (m *memory) store(s *automata.State) {
	for _, k := range m.high {
		for _, i := range m.nodes[k].elements {
			s.High.Add(i)
		}
	}
	for _, k := range m.logic {
		s.Values[m.nodes[k].value] = m.values[k]
	}
}

// inverts reports whether a node is high when its inputs are quiet.
func (n *node) inverts() bool { return n.Kind >= automata.And && n.Kind.Gate(0, 1) }

// emit appends the events of a node that is high at a place in the chunk.
func (n *node) emit(events []event, at int) []event {
	for _, i := range n.watched {
		events = append(events, newEvent(at, i))
	}
	return events
}

// byteClasses numbers the bytes so that two which no state tells apart are equal. It returns an example of each class.
func (g *graph) byteClasses() (class [256]uint8, examples []byte) {
	seen := map[automata.Set]bool{}
	for k := range g.nodes {
		if set := &g.nodes[k].set; !seen[*set] {
			seen[*set] = true
			var renamed [256][2]int
			examples = examples[:0]
			for c := range class {
				slot := &renamed[class[c]][set[c>>6]>>(c&63)&1]
				if *slot == 0 {
					examples = append(examples, byte(c))
					*slot = len(examples)
				}
				class[c] = uint8(*slot - 1)
			}
		}
	}
	return class, examples
}
