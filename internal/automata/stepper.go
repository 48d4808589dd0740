package automata

import "slices"

// A State is all that a network remembers between cycles.
type State struct {
	Offset int64 // of the last byte read, or -1
	High   Bits
	Values []int64 // of the counters, by their place in Network.Logic
}

// NewState returns the state before the first byte.
func (n *Network) NewState() *State {
	return &State{-1, NewBits(len(n.Elements)), make([]int64, len(n.Logic))}
}

// Clone returns a copy.
func (s *State) Clone() *State { return &State{s.Offset, slices.Clone(s.High), slices.Clone(s.Values)} }

// Equal reports whether two states are the same.
func (s *State) Equal(t *State) bool {
	return s.Offset == t.Offset && slices.Equal(s.High, t.High) && slices.Equal(s.Values, t.Values)
}

// A Stepper runs a network one cycle at a time, as plainly as possible. It defines what the engines must do.
type Stepper struct {
	// Enabled holds the states that were enabled in the last cycle, whether or not they matched.
	Enabled Bits

	net             *Network
	starts          []int32
	inputs          []int32 // how many edges lead to each element
	counted, resets []int32 // how many of them are high in this cycle, by port
}

// NewStepper returns a stepper for a checked network.
func NewStepper(n *Network) *Stepper {
	size := len(n.Elements)
	s := &Stepper{Enabled: NewBits(size), net: n, inputs: make([]int32, size), counted: make([]int32, size), resets: make([]int32, size)}
	for i := range n.Elements {
		if n.Elements[i].Start != Never {
			s.starts = append(s.starts, int32(i))
		}
		for _, e := range n.Elements[i].Out {
			s.inputs[e.To]++
		}
	}
	return s
}

// Step reads one byte, which may be the first of the data, the last, or both.
func (s *Stepper) Step(state *State, c byte, first, last bool) {
	elements := s.net.Elements
	var latched []int32
	clear(s.Enabled)
	for _, i := range s.starts {
		if start := elements[i].Start; start == EveryByte || start == FirstByte && first || start == LastByte && last {
			s.Enabled.Add(i)
		}
	}
	for i := range state.High.All() {
		if elements[i].Latch {
			latched = append(latched, i)
		}
		for _, e := range elements[i].Out {
			if elements[e.To].Kind == STE {
				s.Enabled.Add(e.To)
			}
		}
	}

	clear(state.High)
	raise := func(i int32) {
		if state.High.Has(i) || elements[i].OnlyLast && !last {
			return
		}
		state.High.Add(i)
		for _, e := range elements[i].Out {
			if e.Reset {
				s.resets[e.To]++
			} else if elements[e.To].Kind != STE {
				s.counted[e.To]++
			}
		}
	}
	for i := range s.Enabled.All() {
		if elements[i].Set.Has(c) {
			raise(i)
		}
	}
	for _, i := range latched {
		raise(i)
	}
	for k, i := range s.net.Logic {
		e := &elements[i]
		if e.Kind == Counter && e.Tick(&state.Values[k], s.counted[i] > 0, s.resets[i] > 0) || e.Kind != Counter && e.Kind.Gate(s.counted[i], s.inputs[i]) {
			raise(i)
		}
		s.counted[i], s.resets[i] = 0, 0
	}
	state.Offset++
}
