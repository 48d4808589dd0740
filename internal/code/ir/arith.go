package ir

import "github.com/cqct/cqct/internal/ctype"

// This file lowers C's arithmetic, as package ctype defines it. Each result has
// the bits that ctype would give, or else faults or refuses.

// Doubles are compared as integers, and most floats are widened so, which spares borrowing one of the program's vector registers.
const signBit, magnitude, infinity = -1 << 63, 1<<63 - 1, 0x7ff << 52

// As returns the value of a representation that has the low bits of e as its encoding.
func (e *Expr) As(rep ctype.Rep) *Expr {
	if rep == ctype.F32 {
		return widen(e)
	}
	return Wrapped(e, int64(rep.Size()), rep.Signed())
}

// Encoded undoes As.
func (e *Expr) Encoded(rep ctype.Rep) *Expr {
	if rep == ctype.F32 {
		return &Expr{Op: Narrow, Args: []*Expr{e}}
	}
	return e
}

func widen(bits *Expr) *Expr {
	const smallest, exponents, rebias = 1 << 23, 254 << 23, (1023 - 127) << 52
	return With(bits, func(x *Expr) *Expr {
		size := x.By(ctype.And, 1<<31-1)
		sign := x.By(ctype.Shr, 31).By(ctype.Shl, 63)
		normal := size.Plus(-smallest).By(ctype.Lt, exponents)
		moved := Calc(ctype.Or, false, size.By(ctype.Shl, 29).Plus(rebias), sign)
		return If(normal, moved, If(size, &Expr{Op: Widen, Args: []*Expr{x}}, sign))
	})
}

// Convert is ctype.Convert, for any type but bool.
func Convert(x *Expr, from, to ctype.Rep) *Expr {
	switch {
	case x.IsInt():
		return Bits(ctype.Convert(uint64(x.N), from, &ctype.Type{Rep: to}))
	case from == to, from == ctype.F32 && to == ctype.F64:
		return x
	case from.IsInt() && to.IsInt():
		return x.As(to)
	case from.IsInt():
		if !from.Signed() && from.Size() == 8 {
			x = With(x, func(x *Expr) *Expr { return If(x.negative(), Refuse(), x) })
		}
		return (&Expr{Op: FromInt, N: int64(to.Size()), Args: []*Expr{x}}).As(to)
	case to.IsInt():
		whole := &Expr{Op: Truncate, Args: []*Expr{x}}
		return With(whole, func(x *Expr) *Expr { return If(x.By(ctype.Eq, signBit), Refuse(), x) }).As(to)
	}
	return x.Encoded(to).As(to)
}

func (e *Expr) negative() *Expr { return Calc(ctype.Lt, true, e, Int(0)) }

// Test returns an integer that is 0 just if scalar x is false.
func Test(x *Expr, rep ctype.Rep) *Expr {
	if rep.IsFloat() {
		return x.By(ctype.Shl, 1)
	}
	return x
}

// Negate is ctype.Negate.
func Negate(x *Expr, rep ctype.Rep) *Expr {
	if rep.IsFloat() {
		return x.By(ctype.Xor, signBit)
	}
	return Calc(ctype.Sub, false, Int(0), x).As(rep)
}

// Abs returns the absolute value of a signed integer or a floating-point number.
func Abs(x *Expr, rep ctype.Rep) *Expr {
	if rep.IsFloat() {
		return x.By(ctype.And, magnitude)
	}
	return If(x.negative(), Negate(x, rep), x)
}

// Operate is Plan.Apply.
func Operate(p *ctype.Plan, x, y *Expr) *Expr {
	if x.IsInt() && y.IsInt() {
		if bits, err := p.Apply(uint64(x.N), uint64(y.N)); err == nil {
			return Bits(bits)
		}
	}
	x = Convert(x, p.Left, p.Rep)
	if !p.Op.Shifts() {
		y = Convert(y, p.Right, p.Rep)
	}
	switch {
	case p.Rep.IsFloat() && p.Op.Compares():
		return compareDoubles(p.Op, x, y)
	case p.Rep.IsFloat():
		return Convert(&Expr{Op: Float, N: int64(p.Op), Args: []*Expr{x, y}}, ctype.F64, p.Rep)
	case p.Op.Compares():
		return Calc(p.Op, p.Rep.Signed(), x, y)
	case p.Op == ctype.Add:
		x, y = x.By(ctype.Mul, p.ScaleLeft), y.By(ctype.Mul, p.ScaleRight)
	case p.Op == ctype.Sub && p.Stride != 0:
		return Calc(ctype.Div, true, Calc(ctype.Sub, true, x, y).As(p.Rep), Int(p.Stride))
	case p.Op == ctype.Sub:
		y = y.By(ctype.Mul, p.ScaleRight)
	}
	return Calc(p.Op, p.Rep.Signed(), x, y).As(p.Rep)
}

func compareDoubles(op ctype.Op, x, y *Expr) *Expr {
	isNaN := func(x *Expr) *Expr { return x.By(ctype.And, magnitude).By(ctype.Gt, infinity) }
	// ordinal maps the other doubles to signed integers in the same order.
	ordinal := func(x *Expr) *Expr { return If(x.negative(), Calc(ctype.Sub, false, Int(signBit), x), x) }
	return With(x, func(x *Expr) *Expr {
		return With(y, func(y *Expr) *Expr {
			unordered := If(isNaN(x), Int(1), isNaN(y))
			return If(unordered, Truth(op == ctype.Ne), Calc(op, true, ordinal(x), ordinal(y)))
		})
	})
}
