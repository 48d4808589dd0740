// Package term is 64-bit expressions over a thread's registers and
// memory. Conditions and DWARF locations are reduced to them, to be compiled
// into code that runs inside a target.
package term

import "github.com/cqct/cqct/internal/ctype"

// A Term is a node of an expression. Terms are never changed, so they may be shared.
type Term struct {
	Kind    Kind
	A, B, C *Term
	N       uint64
	Op      ctype.Op
	Rep     ctype.Rep
	Text    string
}

// A Kind says what a Term computes.
type Kind uint8

// The kinds of Term.
const (
	Const    Kind = iota // N
	Register             // the low 64 bits of the register with DWARF number N
	Load                 // the Rep at address A
	Wrap                 // A, cut to Rep and extended again
	Binary               // A Op B, with the signedness of Rep
	Cond                 // A ? B : C
	Literal              // the address of Text, followed by a NUL
	Length               // strlen(A)
	Compare              // the sign of strncmp(A, B, C)
	Float                // A Op B, on the bits of doubles
	FromInt              // the double that signed A is, if first rounded to Rep
	Single               // double A, rounded to a float and widened again
	Truncate             // double A as a signed integer, or 1<<63 if that is out of range
	Refuse               // no value: the debugger must be asked
)

// Of returns a constant.
func Of(n uint64) *Term { return &Term{N: n} }

// Reg returns a register.
func Reg(n int) *Term { return &Term{Kind: Register, N: uint64(n)} }

// If returns test ? then : otherwise.
func If(test, then, otherwise *Term) *Term {
	return &Term{Kind: Cond, A: test, B: then, C: otherwise}
}

// At returns the integer at address t.
func (t *Term) At(rep ctype.Rep) *Term { return &Term{Kind: Load, A: t, Rep: rep} }

// As returns t cut to an integer representation.
func (t *Term) As(rep ctype.Rep) *Term {
	switch {
	case t.Kind == Const:
		return Of(rep.Wrap(t.N))
	case rep.Size() == 8, t.Rep == rep && (t.Kind == Load || t.Kind == Wrap):
		return t
	}
	return &Term{Kind: Wrap, A: t, Rep: rep}
}

// Signed returns t op u, taking both as signed.
func (t *Term) Signed(op ctype.Op, u *Term) *Term {
	return &Term{Kind: Binary, Op: op, A: t, B: u, Rep: ctype.S64LE}
}

// Unsigned returns t op u, taking both as unsigned.
func (t *Term) Unsigned(op ctype.Op, u *Term) *Term {
	return &Term{Kind: Binary, Op: op, A: t, B: u, Rep: ctype.U64LE}
}

// Plus returns t + n.
func (t *Term) Plus(n uint64) *Term {
	switch {
	case n == 0:
		return t
	case t.Kind == Const:
		return Of(t.N + n)
	case t.Kind == Binary && t.Op == ctype.Add && t.B.Kind == Const:
		return t.A.Plus(t.B.N + n)
	}
	return t.Unsigned(ctype.Add, Of(n))
}

// Times returns t * n.
func (t *Term) Times(n uint64) *Term {
	if n == 1 {
		return t
	}
	return t.Unsigned(ctype.Mul, Of(n))
}

// Is returns t == n.
func (t *Term) Is(n uint64) *Term { return t.Unsigned(ctype.Eq, Of(n)) }

// And returns t ? u : 0.
func (t *Term) And(u *Term) *Term { return If(t, u, Of(0)) }

// A Location is where an object is: at an address, or else with its bits in a value.
type Location struct {
	Address, Value *Term
}
