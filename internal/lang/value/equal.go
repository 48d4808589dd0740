package value

import (
	"bytes"
	"fmt"
	"hash/maphash"
	"math"
	"unsafe"

	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/lang/syntax"
)

// A Rule is a way to compare values.
type Rule uint8

// The rules, from loosest to strictest.
const (
	Equal Rule = iota
	Eqv
	Eq
)

// MaxNesting bounds how deep comparing and printing go into containers.
const MaxNesting = 10000

var errNesting = fmt.Errorf("data is cyclic or nests deeper than %d levels", MaxNesting)

const f32 = ctype.F32

// bits returns the 64 bits by which a cvalue is compared inside containers.
func (v Value) bits() uint64 {
	if v.Shape().Rep == f32 {
		return uint64(math.Float32bits(float32(v.Float())))
	}
	return v.N
}

// Same reports whether two values are the same under r.
func (r Rule) Same(a, b Value) (bool, error) {
	var c comparison
	return c.same(r, a, b, 0)
}

// A comparison that grows long remembers the containers that it found equal,
// so that heavily shared data does not take exponential time.
type comparison struct {
	containers int
	equal      map[[2]*Header]bool
}

const longComparison = 1 << 20

func (c *comparison) contents(a, b Value, depth int) (same bool, err error) {
	if c.equal[[2]*Header{a.P, b.P}] {
		return true, nil
	}
	if c.containers++; c.containers == longComparison {
		c.equal = map[[2]*Header]bool{}
	}
	before := c.containers
	if a.Kind() == KList || a.Kind() == KVector {
		same, err = c.sameItems(a.List().Items, b.List().Items, depth)
	} else {
		same, err = c.sameChain(a, b, depth)
	}
	if same && c.equal != nil && c.containers-before > 64 {
		c.equal[[2]*Header{a.P, b.P}] = true
	}
	return same, err
}

func (c *comparison) same(r Rule, a, b Value, depth int) (bool, error) {
	switch {
	case a == b:
		return true, nil
	case a.IsWide() || b.IsWide():
		return r.sameWide(a, b), nil
	case a.Kind() != b.Kind():
		return false, nil
	case depth > MaxNesting:
		return false, errNesting
	}
	switch a.Kind() {
	case KCvalue:
		return a.bits() == b.bits() && (r == Equal || ctype.Equal(a.Shape().Type, b.Shape().Type)), nil
	case KAggregate:
		x, y := a.Shape(), b.Shape()
		return a.N == b.N && x.Dom == y.Dom && x.Held == y.Held && ctype.Equal(x.Bare, y.Bare), nil
	case KCtype:
		return a.Type() == b.Type() || r != Eq && ctype.Equal(a.Type(), b.Type()), nil
	case KSyntax:
		if r == Eq {
			return a.Syntax() == b.Syntax(), nil
		}
		return c.sameSyntax(a.Syntax(), b.Syntax(), depth+1)
	}
	if r == Eq {
		return false, nil
	}
	switch a.Kind() {
	case KString:
		return bytes.Equal(a.Str().Bytes, b.Str().Bytes), nil
	case KList, KVector, KPair, KRange:
		return c.contents(a, b, depth+1)
	}
	return false, nil
}

// sameWide compares a wide number by its value. Under Equal, integers may be of two types.
func (r Rule) sameWide(a, b Value) bool {
	if !a.IsNumber() || !b.IsNumber() {
		return false
	}
	x, y := a.Shape().Bare, b.Shape().Bare
	integers := (x.IsWideInt() || a.IsInt()) && (y.IsWideInt() || b.IsInt())
	return (r == Equal && integers || ctype.Equal(x, y)) && a.Number().Same(b.Number())
}

func (c *comparison) sameItems(a, b []Value, depth int) (bool, error) {
	if len(a) != len(b) {
		return false, nil
	}
	for i := range a {
		if same, err := c.same(Equal, a[i], b[i], depth); !same {
			return false, err
		}
	}
	return true, nil
}

// sameChain follows cdrs in a loop, watching for a cycle as Brent does.
func (c *comparison) sameChain(a, b Value, depth int) (bool, error) {
	var markA, markB Value
	for n, kind := 1, a.Kind(); a.Kind() == kind && b.Kind() == kind && a != b; n++ {
		if a == markA && b == markB {
			return false, errNesting
		}
		if n&(n-1) == 0 {
			markA, markB = a, b
		}
		if same, err := c.same(Equal, a.Pair().Car, b.Pair().Car, depth); !same {
			return false, err
		}
		a, b = a.Pair().Cdr, b.Pair().Cdr
	}
	return c.same(Equal, a, b, depth)
}

func (c *comparison) sameSyntax(a, b *syntax.Node, depth int) (bool, error) {
	for ; a.Is(syntax.Elist) && b.Is(syntax.Elist); a, b = a.Kid[1], b.Kid[1] {
		if same, err := c.sameSyntax(a.Kid[0], b.Kid[0], depth+1); !same {
			return false, err
		}
	}
	switch {
	case a == nil || b == nil || a.Kind != b.Kind:
		return a == b, nil
	case depth > 10*MaxNesting:
		return false, errNesting
	case a.Kind == syntax.Val:
		return c.samePayload(a.Val, b.Val, depth)
	case a.Val != b.Val:
		return false, nil
	}
	for i := range a.Kid {
		if same, err := c.sameSyntax(a.Kid[i], b.Kid[i], depth+1); !same {
			return false, err
		}
	}
	return true, nil
}

// samePayload compares literals, each of which may be the parser's or a program's.
func (c *comparison) samePayload(a, b any, depth int) (bool, error) {
	x, y := plain(a), plain(b)
	if v, ok := x.(Value); ok {
		if u, ok := y.(Value); ok {
			return c.same(Equal, v, u, depth)
		}
	}
	return x == y, nil
}

func plain(payload any) any {
	switch p := payload.(type) {
	case syntax.Number:
		return p.Bits
	case Value:
		switch p.Kind() {
		case KCvalue:
			return p.bits()
		case KString:
			return syntax.String(p.Str().Bytes)
		case KCid:
			return syntax.Cid(p.Cid().Name)
		}
	}
	return payload
}

var seed = maphash.MakeSeed()

func mix(n uint64) uint32 { return uint32((n ^ n>>32) * 0x9e3779b97f4a7c15 >> 32) }

// Hash returns a number that values which are the Same share.
func (r Rule) Hash(v Value) uint32 { return r.hash(v, 3) }

// hash looks only so deep, which keeps it finite on cyclic data.
func (r Rule) hash(v Value, depth int) uint32 {
	switch kind := v.Kind(); {
	case kind == KCvalue:
		return mix(v.bits())
	case v.IsWide():
		return mix(v.Number().Hash())
	case kind == KAggregate:
		return mix(v.N)
	case kind == KCtype:
		return mix(ctype.Hash(v.Type()))
	case kind == KSyntax:
		return hashSyntax(v.Syntax(), depth)
	case r == Eq:
	case kind == KString:
		return uint32(maphash.Bytes(seed, v.Str().Bytes))
	case kind == KList || kind == KVector:
		return hashItems(v.List().Items, depth)
	case kind == KPair || kind == KRange:
		return hashItems([]Value{v.Pair().Car, v.Pair().Cdr}, depth)
	}
	return mix(uint64(uintptr(unsafe.Pointer(v.P))))
}

func hashItems(items []Value, depth int) uint32 {
	h := uint32(len(items))
	for i := 0; depth > 0 && i < min(len(items), 64); i++ {
		h = mix(uint64(h)<<20 + uint64(Equal.hash(items[i], depth-1)))
	}
	return h
}

func hashSyntax(n *syntax.Node, depth int) uint32 {
	if n == nil || depth < 0 {
		return 0
	}
	h := uint64(n.Kind) + maphash.String(seed, n.Name())
	return mix(h + uint64(hashSyntax(n.Kid[0], depth-1))<<8 + uint64(hashSyntax(n.Kid[1], depth-1)))
}
