package system

import (
	"cmp"
	"errors"

	"github.com/cqct/cqct/internal/lang/interp"
	"github.com/cqct/cqct/internal/lang/value"
)

// A generator is additive lagged Fibonacci. Programs rely on its exact sequence.
type generator struct {
	words  [607]int64
	i, j   int
	seeded bool
}

const modulus = 1<<31 - 1

func (g *generator) seed(x int64) {
	x = cmp.Or((x%modulus+modulus)%modulus, 89482311)
	for k := -20; k < len(g.words); k++ {
		if x = 48271 * x % modulus; k >= 0 {
			g.words[k] = x
		}
	}
	g.i, g.j, g.seeded = 0, 334, true
}

func (g *generator) draw() int64 {
	if !g.seeded {
		g.seed(1)
	}
	const n = len(g.words)
	g.i, g.j = (g.i+n-1)%n, (g.j+n-1)%n
	g.words[g.j] = (g.words[g.i] + g.words[g.j]) & modulus
	return g.words[g.j]
}

// wide returns a number below n, which is more than one draw can cover.
func (g *generator) wide(n uint64) uint64 {
	for {
		if x := uint64(g.draw())<<62 | uint64(g.draw())<<31 | uint64(g.draw()); x >= -n%n {
			return x % n
		}
	}
}

var random = []*interp.Builtin{
	interp.Def("randseed(n: int)", "Restarts the random numbers from a seed. The first seed is 1.", "randseed(2718); rand(1000000) => 460426", func(c *interp.Call) (value.Value, error) {
		seed := c.Args[0]
		if !seed.IsNegative() {
			seed.N %= modulus
		}
		interp.State[generator](c.Interp).seed(int64(seed.N))
		return value.Nil, nil
	}).Counted(),
	interp.Def("rand(n) -> int", "Returns a pseudo-random number from 0 to n-1, an unsigned long if n is too big for an int. The sequence is the same on every run.", "rand(1000) => 474", func(c *interp.Call) (value.Value, error) {
		n := c.Args[0]
		if !n.IsInt() || n.IsNegative() || n.N == 0 {
			return value.Nil, errors.New("argument 1 must be a positive integer")
		}
		if n.N > modulus {
			return c.ULong(interp.State[generator](c.Interp).wide(n.N)), nil
		}
		for g := interp.State[generator](c.Interp); ; {
			if x := uint64(g.draw()); x > modulus%n.N {
				return c.Int(int(x % n.N)), nil
			}
		}
	}).Counted(),
}
