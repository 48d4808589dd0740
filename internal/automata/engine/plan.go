package engine

import (
	"slices"

	"github.com/cqct/cqct/internal/automata"
)

// A plan is a graph compiled for the stream engine.
//
// States with the same inputs form a group, which has one vector in which those inputs gather. A group
// empties its vector when it is visited, and another may then use it, so the vectors in use stay in the first-level cache.
type plan struct {
	groups      []group // in the order of visiting; the first is the states that are always enabled
	feeds       [][]port
	enables     [][]int32 // for each node, the groups of states that it enables
	keeps       []int32   // for each node that can stay high by itself, its group
	eager       automata.Bits
	sets        map[automata.Set]int32 // their vectors
	choices     []choice
	vectorCount int

	// The kernel's program. A group's entry is its place in code, or -1 if it is special. Vectors are byte offsets:
	//	group:  vector, number of members, member...
	//	member: vector of its set, node, number of feeds, (vector, group)...
	entries []int32
	code    []uint32
}

// A group is plain states with the same inputs, or one special node: a counter, a gate, a state with a loop, or the watch on a node.
type group struct {
	members []int32
	slots   []int32 // a vector for each port
	special bool
	watch   bool
}

type port struct{ group, port int32 }

// A choice computes a vector bit by bit: one where the plane is set, and another where it is not. All are byte offsets.
type choice struct{ to, plane, set, unset uint32 }

func newPlan(g *graph) plan {
	p := plan{feeds: make([][]port, len(g.nodes)), enables: make([][]int32, len(g.nodes)), keeps: make([]int32, len(g.nodes)),
		sets: map[automata.Set]int32{{}: zeros, automata.Any(): valid}, vectorCount: fixedCount}
	p.gather(g)
	p.schedule()
	for k := range g.nodes {
		p.setVector(g.nodes[k].set, 0)
	}
	p.allocate()
	p.eager = automata.NewBits(len(p.groups))
	p.eager.Add(0)
	for i := range int32(len(p.groups)) {
		if group := &p.groups[i]; !group.special {
			p.encode(g, group)
		} else if p.entries = append(p.entries, -1); !group.watch {
			n := &g.nodes[group.members[0]]
			if n.Kind <= automata.Counter {
				p.keeps[group.members[0]] = i
			}
			if n.inverts() || n.Start == automata.EveryByte {
				p.eager.Add(i)
			}
		}
	}
	for k, feeds := range p.feeds {
		for _, f := range feeds {
			if to := &p.groups[f.group]; !to.watch && g.nodes[to.members[0]].Kind == automata.STE {
				p.enables[k] = append(p.enables[k], f.group)
			}
		}
	}
	return p
}

// gather forms the groups.
func (p *plan) gather(g *graph) {
	p.groups = []group{{slots: make([]int32, 1)}}
	byInputs := map[string]int32{}
	add := func(gr group, ports int) int32 {
		gr.slots = make([]int32, ports)
		p.groups = append(p.groups, gr)
		return int32(len(p.groups) - 1)
	}
	for k := range int32(len(g.nodes)) {
		n := &g.nodes[k]
		if n.watched != nil {
			p.feeds[k] = append(p.feeds[k], port{add(group{members: []int32{k}, special: true, watch: true}, 1), 0})
		}
		plain, key := n.Kind == automata.STE && !n.loop && !n.Latch, edgesKey(n.inputs)
		if i, ok := byInputs[key]; plain && n.Start == automata.EveryByte {
			p.groups[0].members = append(p.groups[0].members, k)
			continue
		} else if plain && ok {
			p.groups[i].members = append(p.groups[i].members, k)
			continue
		}
		ports, separate := 1, n.Kind == automata.And || n.Kind == automata.Nand
		if separate {
			ports = max(1, len(n.inputs))
		} else if n.Kind == automata.Counter {
			ports = 2
		}
		i := add(group{members: []int32{k}, special: !plain}, ports)
		if plain {
			byInputs[key] = i
		}
		for j, from := range n.inputs {
			to := port{i, int32(edgeKey(from) & 1)}
			if separate {
				to.port = int32(j)
			}
			p.feeds[from.To] = append(p.feeds[from.To], to)
		}
	}
}

// schedule puts each group after those that feed it, going deep first so that few vectors are in use at once.
func (p *plan) schedule() {
	waiting := make([]int32, len(p.groups))
	for _, feeds := range p.feeds {
		for _, f := range feeds {
			waiting[f.group]++
		}
	}
	var ready []int32
	for i := range slices.Backward(p.groups) {
		if waiting[i] == 0 {
			ready = append(ready, int32(i))
		}
	}
	ordered, renamed := make([]group, 0, len(p.groups)), make([]int32, len(p.groups))
	for len(ready) > 0 {
		i := ready[len(ready)-1]
		ready, renamed[i], ordered = ready[:len(ready)-1], int32(len(ordered)), append(ordered, p.groups[i])
		for _, k := range slices.Backward(p.groups[i].members) {
			for _, f := range slices.Backward(p.feeds[k]) {
				if p.groups[i].watch {
					break
				}
				if waiting[f.group]--; waiting[f.group] == 0 {
					ready = append(ready, f.group)
				}
			}
		}
	}
	p.groups = ordered
	for _, feeds := range p.feeds {
		for j := range feeds {
			feeds[j].group = renamed[feeds[j].group]
		}
	}
}

// allocate gives each port a vector, from when it is first fed until its group is visited.
func (p *plan) allocate() {
	var free []int32
	take := func(slot *int32) {
		switch {
		case *slot != 0:
		case len(free) > 0:
			*slot, free = free[len(free)-1], free[:len(free)-1]
		default:
			*slot = int32(p.vectorCount)
			p.vectorCount++
		}
	}
	for _, g := range p.groups {
		for j := range g.slots {
			take(&g.slots[j])
		}
		free = append(free, g.slots...)
		for _, k := range g.members {
			for _, f := range p.feeds[k] {
				take(&p.groups[f.group].slots[f.port])
			}
		}
	}
}

// setVector returns the vector of a byte set that does not depend on the bits below the given one.
// The sets share one decision diagram.
func (p *plan) setVector(set automata.Set, bit int) int32 {
	if v, ok := p.sets[set]; ok {
		return v
	}
	if set.Len() == 1 {
		return p.byteVector(set)
	}
	var halves [2]automata.Set
	for c := range 256 {
		for half := range halves {
			if set.Has(byte(c&^(1<<bit) | half<<bit)) {
				halves[half][c>>6] |= 1 << (c & 63)
			}
		}
	}
	if halves[0] == halves[1] {
		return p.setVector(set, bit+1)
	}
	unset, ifSet := p.setVector(halves[0], bit+1), p.setVector(halves[1], bit+1)
	return p.addChoice(set, int32(planes+bit), ifSet, unset)
}

// byteVector makes the vector of a single byte from those of its two halves, which other bytes share. It then costs one choice.
func (p *plan) byteVector(set automata.Set) int32 {
	var low, high automata.Set
	for c := range automata.Bits(set[:]).All() {
		for other := range int32(16) {
			automata.Bits(low[:]).Add(other<<4 | c&0x0f)
			automata.Bits(high[:]).Add(c&0xf0 | other)
		}
	}
	return p.addChoice(set, p.setVector(low, 0), p.setVector(high, 0), zeros)
}

func (p *plan) addChoice(set automata.Set, plane, ifSet, unset int32) int32 {
	v := int32(p.vectorCount)
	p.vectorCount++
	p.sets[set] = v
	p.choices = append(p.choices, choice{offset(v), offset(plane), offset(ifSet), offset(unset)})
	return v
}

func offset(v int32) uint32 { return uint32(v) * vectorBytes }

func (p *plan) encode(g *graph, group *group) {
	p.entries = append(p.entries, int32(len(p.code)))
	p.code = append(p.code, offset(group.slots[0]), uint32(len(group.members)))
	for _, k := range group.members {
		p.code = append(p.code, offset(p.sets[g.nodes[k].set]), uint32(k), uint32(len(p.feeds[k])))
		for _, f := range p.feeds[k] {
			p.code = append(p.code, offset(p.groups[f.group].slots[f.port]), uint32(f.group))
		}
	}
}
