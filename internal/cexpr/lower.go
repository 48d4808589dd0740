package cexpr

import (
	"errors"
	"math"

	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/target"
	"github.com/cqct/cqct/internal/term"
)

// Lower returns a term for a scalar expression of a little-endian 64-bit
// program, given where its variables are. The term has the bits that Value
// would give, or else faults or refuses. The error says why there is none.
func (e *Expr) Lower(locate func(name string) (term.Location, error)) (t *term.Term, err error) {
	defer catch(&err)
	return lowering(locate).value(e), nil
}

type lowering func(name string) (term.Location, error)

var (
	refuse        = &term.Term{Kind: term.Refuse}
	errSideEffect = errors.New("it changes the program")
)

func (l lowering) object(e *Expr) term.Location {
	switch e.Op {
	case Var:
		return must(l(e.Name))
	case String:
		return term.Location{Address: &term.Term{Kind: term.Literal, Text: e.Name}}
	case Deref:
		return term.Location{Address: l.value(e.A)}
	case Member:
		o := l.object(e.A)
		if e.Field.NoOff || o.Value != nil && e.Field.Off >= 8 {
			fail("%s has no fixed place", e.Field.Name)
		}
		if o.Value != nil {
			return term.Location{Value: o.Value.Unsigned(ctype.Shr, term.Of(8*uint64(e.Field.Off)))}
		}
		return term.Location{Address: o.Address.Plus(uint64(e.Field.Off))}
	case Element:
		return term.Location{Address: l.address(e.A).Unsigned(ctype.Add, l.value(e.B).Times(e.Bits))}
	}
	panic(failure{errors.New("it names an object that only the debugger can find")})
}

func (l lowering) address(e *Expr) *term.Term {
	o := l.object(e)
	if o.Address == nil {
		fail("it needs the address of something that is not in memory")
	}
	return o.Address
}

func (l lowering) load(e *Expr) *term.Term {
	o, t := l.object(e), e.Type.Strip()
	read := func(offset int, rep ctype.Rep) *term.Term {
		if o.Address != nil {
			return o.Address.Plus(uint64(offset)).At(rep)
		}
		return o.Value.Unsigned(ctype.Shr, term.Of(8*uint64(offset))).As(rep)
	}
	switch stored := target.StoredAs(t); {
	case stored.BigEndian():
		fail("it reads a big-endian field")
	case t.Kind == ctype.Bitfield:
		size, end := 1, t.Pos%8+t.Width
		for size*8 < end {
			size *= 2
		}
		if size > 8 {
			fail("it reads a bit-field that spans nine bytes")
		}
		top := read(t.Pos/8, ctype.IntRep(size, false, false)).Unsigned(ctype.Shl, term.Of(uint64(64-end)))
		return apply(top, ctype.Shr, term.Of(uint64(64-t.Width)), stored.Rep)
	case t.Rep == ctype.F32:
		return widen(read(0, ctype.U32LE))
	case t.Rep == ctype.F64:
		return read(0, ctype.U64LE)
	}
	return read(0, t.Rep)
}

func apply(x *term.Term, op ctype.Op, y *term.Term, rep ctype.Rep) *term.Term {
	if rep.Signed() {
		return x.Signed(op, y)
	}
	return x.Unsigned(op, y)
}

// Floating-point values are the bits of doubles. They are compared as integers,
// which spares borrowing one of the program's vector registers.
const signBit, infinity = 1 << 63, 0x7ff << 52

// widen turns the bits of a float that is zero or normal into those of a double.
func widen(x *term.Term) *term.Term {
	size := x.Unsigned(ctype.And, term.Of(1<<31-1))
	normal := size.Plus(1<<64-1<<23).Unsigned(ctype.Lt, term.Of(254<<23))
	wide := term.If(normal, size.Unsigned(ctype.Shl, term.Of(29)).Plus((1023-127)<<52), term.If(size, refuse, term.Of(0)))
	return wide.Unsigned(ctype.Or, x.Unsigned(ctype.Shr, term.Of(31)).Unsigned(ctype.Shl, term.Of(63)))
}

// ordinal maps doubles to signed integers in the same order.
func ordinal(x *term.Term) *term.Term {
	size := x.Unsigned(ctype.And, term.Of(signBit-1))
	signed := term.If(x.Signed(ctype.Lt, term.Of(0)), term.Of(0).Signed(ctype.Sub, size), size)
	return term.If(size.Unsigned(ctype.Gt, term.Of(infinity)), refuse, signed)
}

func convert(x *term.Term, from, to ctype.Rep) *term.Term {
	switch {
	case x.Kind == term.Const:
		return term.Of(ctype.Convert(x.N, from, &ctype.Type{Rep: to}))
	case from.IsInt() && to.IsInt():
		return x.As(to)
	case from.IsInt():
		if !from.Signed() && from.Size() == 8 {
			x = term.If(x.Signed(ctype.Lt, term.Of(0)), refuse, x)
		}
		return &term.Term{Kind: term.FromInt, A: x, Rep: to}
	case to.IsInt():
		x = &term.Term{Kind: term.Truncate, A: x}
		return term.If(x.Is(signBit), refuse, x).As(to)
	case from == ctype.F64 && to == ctype.F32:
		return &term.Term{Kind: term.Single, A: x}
	}
	return x
}

// test returns a term that is 0 if e is false.
func (l lowering) test(e *Expr) *term.Term {
	if e.rep().IsFloat() {
		return l.value(e).Unsigned(ctype.And, term.Of(signBit-1))
	}
	return l.value(e)
}

func (l lowering) truth(e *Expr) *term.Term { return l.test(e).Unsigned(ctype.Ne, term.Of(0)) }

func (l lowering) value(e *Expr) *term.Term {
	switch e.Op {
	case Const:
		return term.Of(e.Bits)
	case Load:
		return l.load(e.A)
	case Address:
		return l.address(e.A)
	case Convert:
		return l.conversion(e)
	case Negate:
		return l.negation(e)
	case Complement:
		return l.value(e.A).Unsigned(ctype.Xor, term.Of(math.MaxUint64)).As(e.rep())
	case Not:
		return l.test(e.A).Is(0)
	case And:
		return l.test(e.A).And(l.truth(e.B))
	case Or:
		return term.If(l.test(e.A), term.Of(1), l.truth(e.B))
	case Cond:
		return term.If(l.test(e.A), l.value(e.B), l.value(e.C))
	case Comma: // the left side may fault
		return l.value(e.A).Times(0).Unsigned(ctype.Add, l.value(e.B))
	case Binary:
		return binary(&e.Plan, l.value(e.A), l.value(e.B))
	case Call:
		return l.call(e)
	}
	panic(failure{errSideEffect})
}

func (l lowering) conversion(e *Expr) *term.Term {
	if e.A.IsObject() {
		fail("it reads a value wider than 64 bits")
	}
	if e.Type.Strip().Base == ctype.Bool {
		return l.truth(e.A)
	}
	return convert(l.value(e.A), e.A.rep(), e.rep())
}

func (l lowering) negation(e *Expr) *term.Term {
	switch x := l.value(e.A); {
	case x.Kind == term.Const:
		return term.Of(ctype.Negate(x.N, e.rep()))
	case e.rep().IsFloat():
		return x.Unsigned(ctype.Xor, term.Of(signBit))
	default:
		return term.Of(0).Signed(ctype.Sub, x).As(e.rep())
	}
}

func binary(p *ctype.Plan, x, y *term.Term) *term.Term {
	if x.Kind == term.Const && y.Kind == term.Const {
		return term.Of(must(p.Apply(x.N, y.N)))
	}
	if x = convert(x, p.Left, p.Rep); !p.Op.Shifts() {
		y = convert(y, p.Right, p.Rep)
	}
	switch {
	case p.Rep.IsFloat() && !p.Op.Compares():
		return convert(&term.Term{Kind: term.Float, Op: p.Op, A: x, B: y}, ctype.F64, p.Rep)
	case p.Rep.IsFloat():
		return ordinal(x).Signed(p.Op, ordinal(y))
	case p.Op.Compares():
		return apply(x, p.Op, y, p.Rep)
	case p.Op == ctype.Add:
		x, y = x.Times(uint64(p.ScaleLeft)), y.Times(uint64(p.ScaleRight))
	case p.Op == ctype.Sub && p.Stride != 0:
		return x.Signed(ctype.Sub, y).Signed(ctype.Div, term.Of(uint64(p.Stride)))
	case p.Op == ctype.Sub:
		y = y.Times(uint64(p.ScaleRight))
	}
	return apply(x, p.Op, y, p.Rep).As(p.Rep)
}

func (l lowering) call(e *Expr) *term.Term {
	text := func(e *Expr) *term.Term {
		if e.Op == String {
			return l.address(e)
		}
		return l.value(e)
	}
	if e.B == nil {
		return &term.Term{Kind: term.Length, A: text(e.A)}
	}
	limit := term.Of(maxString)
	if e.C != nil {
		limit = l.value(e.C)
	}
	return &term.Term{Kind: term.Compare, A: text(e.A), B: text(e.B), C: limit}
}
