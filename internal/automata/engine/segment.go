package engine

import (
	"slices"

	"github.com/cqct/cqct/internal/automata"
)

// A segment is a path of states that has no loop inside it. It leads from a start, or from a state with a loop,
// to a state that is watched or has a loop. Nothing else that a network does can be seen from outside a run.
type segment struct {
	source int32 // the loop that must be high before its first byte, or -1
	target int32
	sets   []uint32 // for each byte, its place in an alphabet
}

// The bounds of a component that is cut into segments.
const (
	maxSegmentBytes = 1024
	pathsPerState   = 16 // alternatives multiply, and each path is searched for alone
)

// An alphabet numbers the distinct byte sets of some segments.
type alphabet struct {
	index  map[automata.Set]uint32
	sets   []automata.Set
	exact  spelling
	folded spelling // with the bit for letter case cleared
}

const caseBit = 0x20

func (a *alphabet) number(set automata.Set) uint32 {
	if i, ok := a.index[set]; ok {
		return i
	}
	if a.index == nil {
		a.index = map[automata.Set]uint32{}
	}
	var exact, folded []byte
	for c := range 256 {
		if set.Has(byte(c)) {
			exact = append(exact, byte(c))
		}
		if c&caseBit == 0 && (set.Has(byte(c)) || set.Has(byte(c|caseBit))) {
			folded = append(folded, byte(c))
		}
	}
	a.index[set] = uint32(len(a.sets))
	a.sets = append(a.sets, set)
	a.exact = append(a.exact, exact)
	a.folded = append(a.folded, folded)
	return a.index[set]
}

// segments lists those of a graph of states whose only cycles are loops. It fails if they are too many or too long,
// or if a state latches, or reports throughout its loop.
func (g *graph) segments(a *alphabet) (all []segment, ok bool) {
	numbers := make([]uint32, len(g.nodes))
	for k := range g.nodes {
		n := &g.nodes[k]
		if n.Latch || n.loop && n.watched != nil {
			return nil, false
		}
		numbers[k] = a.number(n.set)
	}
	steps := pathsPerState * len(g.index)
	var path []uint32
	var follow func(source, k int32, live bool) bool
	follow = func(source, k int32, live bool) bool {
		n := &g.nodes[k]
		steps--
		if steps < 0 || len(path) == maxSegmentBytes {
			return false
		}
		path = append(path, numbers[k])
		live = live && n.set != automata.Set{}
		if live && (n.loop || n.watched != nil) {
			all = append(all, segment{source, k, slices.Clone(path)})
		}
		for _, e := range n.out {
			if !n.loop && !follow(source, e.To, live) {
				return false
			}
		}
		path = path[:len(path)-1]
		return true
	}
	for k := range int32(len(g.nodes)) {
		n := &g.nodes[k]
		// The paths from a state that only the first byte enables are not searched for, but they are walked.
		if len(n.inputs) == 0 && !follow(-1, k, n.Start == automata.EveryByte) {
			return nil, false
		}
		for _, e := range n.out {
			if n.loop && !follow(k, e.To, true) {
				return nil, false
			}
		}
	}
	return all, true
}

// searchable reports whether the sieve can find each segment of a component, and how many of them have no keys.
func (s *survey) searchable(c component, a *alphabet) (short int, ok bool) {
	if c.cyclic || c.logic {
		return 0, false
	}
	segments, ok := s.graph([]component{c}).segments(a)
	for _, seg := range segments {
		if !a.hasKeys(seg.sets, leastShape) {
			_, odds := a.rarest(seg.sets)
			ok = ok && odds <= maxShortOdds
			short++
		}
	}
	return short, ok
}

// fewStates is the size up to which bit streams are faster than a search for literals.
const fewStates = 256

// sparse returns the components that go to the sieve, in their order.
func (s *survey) sparse(components []component, engine string) []component {
	if engine != "" && engine != "literal" {
		return nil
	}
	var a alphabet
	var all, keyed []component
	shorts := 0
	for _, c := range components {
		short, ok := s.searchable(c, &a)
		if !ok {
			continue
		}
		shorts += short
		all = append(all, c)
		if short == 0 {
			keyed = append(keyed, c)
		}
	}
	if shorts > maxShort {
		all = keyed
	}
	if engine == "" && size(all) <= fewStates {
		return nil
	}
	return all
}
