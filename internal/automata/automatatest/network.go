// Package automatatest makes seeded random networks, programs and inputs for tests.
package automatatest

import (
	"fmt"
	"math/rand/v2"

	"github.com/cqct/cqct/internal/automata"
)

const alphabet = "abc\n\xfe\xff"

// Input returns n bytes of a small alphabet, with long runs now and then.
func Input(r *rand.Rand, n int) []byte {
	in := make([]byte, 0, n)
	for len(in) < n {
		c, run := alphabet[r.IntN(3+3*r.IntN(2))], 1
		if r.IntN(200) == 0 {
			run = r.IntN(n/2 + 1)
		}
		for range min(run, n-len(in)) {
			in = append(in, c)
		}
	}
	return in
}

// Network returns a checked network of a few components, with every kind of element. Half of them have no cycles but self-loops.
func Network(r *rand.Rand) *automata.Network {
	n := &automata.Network{Name: "random"}
	for range 1 + r.IntN(5) {
		base, size, cyclic, logic := len(n.Elements), 1+r.IntN(14), r.IntN(2) == 0, r.IntN(2) == 0
		for i := range size {
			n.Add(element(r, len(n.Elements), i == 0, logic))
		}
		for to := base; to < base+size; to++ {
			e := &n.Elements[to]
			inputs := r.IntN(3) + min(1, r.IntN(8))
			if e.Kind == automata.Not {
				inputs = min(inputs, 1)
			}
			for range inputs {
				from := base + r.IntN(to-base+1)
				if cyclic && r.IntN(4) == 0 {
					from = base + r.IntN(size)
				}
				if from < to || e.Kind == automata.STE || n.Elements[from].Kind == automata.STE {
					n.Connect(int32(from), automata.Edge{To: int32(to), Reset: e.Kind == automata.Counter && r.IntN(3) == 0})
				}
			}
		}
	}
	if err := n.Check(); err != nil {
		panic(err)
	}
	return n
}

func element(r *rand.Rand, index int, first, logic bool) automata.Element {
	e := automata.Element{ID: fmt.Sprint("e", index), Report: r.IntN(3) == 0, OnlyLast: r.IntN(25) == 0}
	e.ReportLast = e.Report && r.IntN(10) == 0
	if logic && !first && r.IntN(3) == 0 {
		if e.Kind = automata.Kind(max(1, r.IntN(9)-2)); e.Kind == automata.Counter {
			e.Target, e.Mode = 1+r.Int64N(5), automata.Mode(r.IntN(3))
		}
		return e
	}
	for range 1 + r.IntN(2) {
		e.Set = e.Set.Or(automata.Byte(alphabet[r.IntN(len(alphabet))]))
	}
	switch r.IntN(8) {
	case 0:
		e.Set = automata.Any()
	case 1, 2:
		e.Set = e.Set.Not()
	}
	if e.Latch = r.IntN(20) == 0; first || r.IntN(6) == 0 {
		e.Start = min(automata.Start(1+r.IntN(4)), automata.EveryByte)
	}
	return e
}
