package graph

import (
	"cmp"
	"slices"

	"github.com/cqct/cqct/internal/target"
)

// The size of a neighbourhood, in boxes: those with marks, with those that lead to them, and in all.
const marked, leading, neighbours = 8, 12, 16

// Around adds the smallest known objects that hold the marks, those that lead to them, and what they point at.
// If none holds a mark it starts from the fallback, and then from what is known, by size and address.
func (g *Graph) Around(known, fallback []target.Object) {
	slices.SortFunc(known, func(a, b target.Object) int {
		return cmp.Or(cmp.Compare(sizeOf(a.Type), sizeOf(b.Type)), cmp.Compare(a.Addr, b.Addr), cmp.Compare(a.Type.String(), b.Type.String()))
	})
	var seeds []target.Object
	add := func(o target.Object, limit int) {
		if g.holder(o) == nil && len(g.nodes) < limit {
			g.Reach(len(g.nodes)+1, o)
		}
	}
	for _, m := range g.Marks {
		if i := slices.IndexFunc(known, func(o target.Object) bool { return m.Addr-o.Addr < sizeOf(o.Type) }); i >= 0 {
			seeds = append(seeds, known[i])
			add(known[i], marked)
		}
	}
	if seeds == nil {
		g.Reach(neighbours, slices.Concat(fallback, known)...)
		return
	}
	for _, n := range slices.Clone(g.nodes) {
		seeds = append(seeds, n.pointees()...)
	}
	referrers := g.referrers(known)
	for range 2 {
		for _, n := range slices.Clone(g.nodes) {
			for _, o := range referrers[n.Addr] {
				add(o, leading)
			}
		}
	}
	for _, o := range seeds {
		add(o, neighbours)
	}
}

// referrers indexes objects by the addresses that they point at.
func (g *Graph) referrers(known []target.Object) map[uint64][]target.Object {
	const searched = 1 << 18
	index := map[uint64][]target.Object{}
	for _, o := range known[:min(len(known), searched)] {
		for _, to := range g.describe(o).pointees() {
			index[to.Addr] = append(index[to.Addr], o)
		}
	}
	return index
}
