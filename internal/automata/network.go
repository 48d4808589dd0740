// Package automata defines networks of states, counters and gates, the reference stepper that gives
// them their meaning, and the tables that lead from them back to source.
package automata

import (
	"fmt"
	"slices"
)

// ChipStates is how many states Micron's Automata Processor holds. Nothing here is limited by it.
const ChipStates = 49152

// A Network is a graph of elements. It is homogeneous: a byte set belongs to a state, not to an edge.
type Network struct {
	Name     string
	Elements []Element
	// Logic lists the counters and gates, each after those that feed it. Check sets it.
	Logic []int32
}

// An Element is a state (STE), a counter or a gate.
type Element struct {
	ID   string
	Kind Kind
	Out  []Edge

	Set   Set   // of a state
	Start Start // of a state
	Latch bool  // a state that stays high

	Target int64 // of a counter
	Mode   Mode  // of a counter

	OnlyLast   bool // it is low in every cycle but that of the last byte
	Report     bool
	ReportLast bool // it reports only in the cycle of the last byte
	Code       string
}

// An Edge leads to an element, or to the reset port of a counter.
type Edge struct {
	To    int32
	Reset bool
}

// A Kind is what an element is.
type Kind uint8

// The kinds.
const (
	STE Kind = iota
	Counter
	And
	Or
	Nand
	Nor
	Not
)

func (k Kind) String() string {
	return [...]string{"state", "counter", "and", "or", "nand", "nor", "inverter"}[k]
}

// Gate returns the output of a gate of which high of the inputs are high.
func (k Kind) Gate(high, inputs int32) bool {
	switch k {
	case And:
		return high > 0 && high == inputs
	case Nand:
		return high == 0 || high != inputs
	case Or:
		return high > 0
	}
	return high == 0
}

// A Start says when a state is enabled without a predecessor.
type Start uint8

// The kinds of start.
const (
	Never Start = iota
	FirstByte
	EveryByte
	LastByte
)

// A Mode says what a counter does after it has reached its target.
type Mode uint8

// The modes.
const (
	Pulse Mode = iota // low until reset
	Latch             // high until reset
	Roll              // counts again from 0
)

// Tick runs one cycle of a counter, and returns its output. It is done when its value is its target.
func (e *Element) Tick(value *int64, count, reset bool) bool {
	switch {
	case reset:
		*value = 0
		return false
	case *value == e.Target:
		return e.Mode == Latch
	case !count:
		return false
	}
	if *value++; *value != e.Target {
		return false
	}
	if e.Mode == Roll {
		*value = 0
	}
	return true
}

// Add appends an element and returns its index.
func (n *Network) Add(e Element) int32 {
	n.Elements = append(n.Elements, e)
	return int32(len(n.Elements) - 1)
}

// Connect adds an edge.
func (n *Network) Connect(from int32, to Edge) {
	n.Elements[from].Out = append(n.Elements[from].Out, to)
}

// Find returns the index of the element with an id, or -1.
func (n *Network) Find(id string) int32 {
	return int32(slices.IndexFunc(n.Elements, func(e Element) bool { return e.ID == id }))
}

// Clone returns a copy that can be changed.
func (n *Network) Clone() *Network {
	c := &Network{n.Name, slices.Clone(n.Elements), slices.Clone(n.Logic)}
	for i := range c.Elements {
		c.Elements[i].Out = slices.Clone(c.Elements[i].Out)
	}
	return c
}

// Census counts the elements by kind.
func (n *Network) Census() (states, counters, gates int) {
	for i := range n.Elements {
		switch n.Elements[i].Kind {
		case STE:
			states++
		case Counter:
			counters++
		default:
			gates++
		}
	}
	return states, counters, gates
}

// Reporting lists the elements that report.
func (n *Network) Reporting() (all []int32) {
	for i := range n.Elements {
		if n.Elements[i].Report {
			all = append(all, int32(i))
		}
	}
	return all
}

// CanReport reports whether some input may make the network report. It takes any gate or counter to be high when one of its inputs is.
func (n *Network) CanReport() bool {
	var sources []int32
	for i := range n.Elements {
		if e := &n.Elements[i]; e.Start != Never || e.Kind >= Nand {
			sources = append(sources, int32(i))
		}
	}
	return n.LeadsToReport(sources)
}

// LeadsToReport reports whether one of some elements, by being high, can help to make a report.
func (n *Network) LeadsToReport(from []int32) bool {
	seen := NewBits(len(n.Elements))
	for queue := slices.Clone(from); len(queue) > 0; queue = queue[1:] {
		if n.Elements[queue[0]].Report {
			return true
		}
		for _, e := range n.Elements[queue[0]].Out {
			if !e.Reset && n.Elements[e.To].Kind < Nand && !seen.Has(e.To) {
				seen.Add(e.To)
				queue = append(queue, e.To)
			}
		}
	}
	return false
}

// Inputs returns the edges into each element, reversed.
func (n *Network) Inputs() [][]Edge {
	in := make([][]Edge, len(n.Elements))
	for i := range n.Elements {
		for _, e := range n.Elements[i].Out {
			in[e.To] = append(in[e.To], Edge{int32(i), e.Reset})
		}
	}
	return in
}

// Check refuses a network that has no meaning, and orders its logic. It must be called before a network runs.
func (n *Network) Check() error {
	in := n.Inputs()
	const visiting, visited = 1, 2
	mark := make([]uint8, len(n.Elements))
	n.Logic = nil
	var visit func(int32) error
	visit = func(i int32) error {
		e := &n.Elements[i]
		switch {
		case e.Kind == STE || mark[i] == visited:
			return nil
		case mark[i] == visiting:
			return fmt.Errorf("%s %q is in a loop of gates and counters with no state in it", e.Kind, e.ID)
		case e.Kind == Not && len(in[i]) > 1:
			return fmt.Errorf("inverter %q has %d inputs; it takes one", e.ID, len(in[i]))
		case e.Kind == Counter && e.Target < 1:
			return fmt.Errorf("counter %q has target %d; it must be at least 1", e.ID, e.Target)
		}
		mark[i] = visiting
		for _, from := range in[i] {
			if err := visit(from.To); err != nil {
				return err
			}
		}
		mark[i] = visited
		n.Logic = append(n.Logic, i)
		return nil
	}
	for i := range n.Elements {
		if err := visit(int32(i)); err != nil {
			return err
		}
	}
	return nil
}
