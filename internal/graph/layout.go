package graph

import "slices"

// A picture of more than maxColumns is wrapped: a chain goes on in a new line after lineColumns boxes.
const maxColumns, lineColumns = 12, 8

// columns returns the column of each box, by its depth.
func columns(depth []int) []int {
	column := slices.Clone(depth)
	if slices.ContainsFunc(depth, func(d int) bool { return d >= maxColumns }) {
		for i := range column {
			column[i] %= lineColumns
		}
	}
	return column
}

// A link is the pointer in a row of one box, to another or to nothing that is drawn.
type link struct{ from, row, to int }

const undrawn = -1

func (g *Graph) links() (all []link) {
	for i, n := range g.nodes {
		for j, r := range n.rows {
			if r.to != nil {
				all = append(all, link{i, j, slices.Index(g.nodes, g.holder(*r.to))})
			}
		}
	}
	return all
}

// depths returns for each box the longest way to it, without the links that close cycles.
func depths(boxes int, links []link) []int {
	out := make([][]int, boxes)
	for _, l := range links {
		if l.to != undrawn {
			out[l.from] = append(out[l.from], l.to)
		}
	}
	var finished []int
	seen := make([]bool, boxes)
	var visit func(int)
	visit = func(i int) {
		if seen[i] {
			return
		}
		seen[i] = true
		for _, to := range out[i] {
			visit(to)
		}
		finished = append(finished, i)
	}
	for i := range boxes {
		visit(i)
	}
	depth, placed := make([]int, boxes), make([]bool, boxes)
	for _, i := range slices.Backward(finished) {
		placed[i] = true
		for _, to := range out[i] {
			if !placed[to] {
				depth[to] = max(depth[to], depth[i]+1)
			}
		}
	}
	return depth
}
