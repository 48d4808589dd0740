package rapid

import (
	"slices"

	"github.com/cqct/cqct/internal/automata"
)

const (
	separator = 0xff // starts a record; no != accepts it
	trigger   = 0xfe // sets off the counter tests of if
)

// A match compares input() with c, or combines a and b.
type match struct {
	Pos
	op   string
	c    automata.Char
	a, b *match
}

// An alternative is one sequence of byte sets that a match accepts. One with an empty set accepts nothing, but still gives the match its length.
type alternative []symbol

type symbol struct {
	Pos
	set automata.Set
}

// alternatives returns those of a match, or of its negation.
func (ev *evaluator) alternatives(m *match, holds bool) []alternative {
	switch m.op {
	case "!":
		return ev.alternatives(m.a, !holds)
	case "==", "!=":
		set := automata.Any()
		if m.c != automata.AllInput {
			set = automata.Byte(byte(m.c))
		}
		if holds != (m.op == "==") {
			set = set.Or(automata.Byte(separator)).Not()
		}
		return []alternative{{{m.Pos, set}}}
	}
	a, b := ev.alternatives(m.a, holds), ev.alternatives(m.b, holds)
	switch {
	case m.op == "&&" && holds:
		return ev.concatenate(m.Pos, a, b)
	case m.op == "&&":
		return append(ev.concatenate(m.Pos, a, shapes(ev.alternatives(m.b, true))), ev.concatenate(m.Pos, ev.alternatives(m.a, true), b)...)
	case holds == (m.op == "||"):
		return unite(a, b)
	}
	var both []alternative
	for _, x := range a {
		for _, y := range b {
			if ev.spend(m.Pos, len(x)); len(x) != len(y) && holds {
				ev.warn(m.Pos, "the sides of & differ in length; only alternatives of equal length can both hold")
			} else if len(x) != len(y) {
				ev.warn(m.Pos, "negating alternatives of unequal length: only failures of equal length count as a mismatch")
			} else {
				z := slices.Clone(x)
				for i := range z {
					z[i].set = z[i].set.And(y[i].set)
				}
				both = append(both, z)
			}
		}
	}
	return thin(both)
}

// thin drops alternatives that accept nothing, but for one of each length.
func thin(all []alternative) []alternative {
	lengths := map[int]bool{}
	return slices.DeleteFunc(all, func(x alternative) bool {
		redundant := x.empty() && lengths[len(x)]
		lengths[len(x)] = true
		return redundant
	})
}

func (x alternative) empty() bool {
	return slices.ContainsFunc(x, func(s symbol) bool { return s.set == automata.Set{} })
}

func (ev *evaluator) concatenate(at Pos, a, b []alternative) (all []alternative) {
	for _, x := range a {
		for i, y := range b {
			if i == len(b)-1 { // the last may have x itself, so that a long chain is not copied at each link
				ev.spend(at, len(y))
				all = append(all, append(x, y...))
			} else {
				ev.spend(at, len(x)+len(y))
				all = append(all, slices.Concat(x, y))
			}
		}
	}
	return all
}

// unite joins single bytes from the same line into one set, which keeps a sequence of choices from multiplying.
func unite(a, b []alternative) []alternative {
	for _, y := range b {
		if i := slices.IndexFunc(a, func(x alternative) bool { return len(x) == 1 && len(y) == 1 && x[0].Line == y[0].Line }); i >= 0 {
			a[i][0].set = a[i][0].set.Or(y[0].set)
		} else {
			a = append(a, y)
		}
	}
	return a
}

// shapes returns one alternative of each length, which accepts anything.
func shapes(all []alternative) (wide []alternative) {
	for _, x := range all {
		if !slices.ContainsFunc(wide, func(y alternative) bool { return len(y) == len(x) }) {
			for i := range x {
				x[i].set = automata.Any()
			}
			wide = append(wide, x)
		}
	}
	return wide
}
