package ir

import "github.com/cqct/cqct/internal/ctype"

// Int returns a constant.
func Int(n int64) *Expr { return &Expr{N: n} }

// Bits returns a constant that is given unsigned.
func Bits(n uint64) *Expr { return Int(int64(n)) }

// Truth returns the constant 1 or 0.
func Truth(b bool) *Expr {
	if b {
		return Int(1)
	}
	return Int(0)
}

// Text returns a constant string.
func Text(s string) *Expr { return &Expr{String: true, Text: s} }

// Reg returns a register.
func Reg(n int) *Expr { return &Expr{Op: Register, N: int64(n)} }

// Refuse returns an expression that has no value: the debugger must be asked.
func Refuse() *Expr { return &Expr{Op: Fail, N: int64(Unknown), Args: []*Expr{Int(0)}} }

// Sequence returns the expressions that are not nil, in turn.
func Sequence(all ...*Expr) *Expr {
	e := &Expr{Op: Seq}
	for _, x := range all {
		if x != nil {
			e.Args, e.String = append(e.Args, x), x.String
		}
	}
	switch len(e.Args) {
	case 0:
		return Int(0)
	case 1:
		return e.Args[0]
	}
	return e
}

// If returns a ? b : c.
func If(a, b, c *Expr) *Expr {
	switch {
	case !a.IsInt():
		return &Expr{Op: Cond, String: b.String, Args: []*Expr{a, b, c}}
	case a.N != 0:
		return b
	}
	return c
}

// When returns a statement that runs b if a is true.
func When(a, b *Expr) *Expr { return If(a, Sequence(b, Int(0)), Int(0)) }

// And returns e ? then : 0.
func (e *Expr) And(then *Expr) *Expr { return If(e, then, Int(0)) }

// Calc returns a op b, worked out if both are constants.
func Calc(op ctype.Op, signed bool, a, b *Expr) *Expr {
	if a.IsInt() && b.IsInt() {
		if n, ok := Apply(op, signed, a.N, b.N); ok {
			return Int(n)
		}
	}
	if b.IsInt() && (b.N == 0 && (op == ctype.Add || op.Shifts()) || b.N == 1 && op == ctype.Mul) {
		return a
	}
	return &Expr{Op: Binary, N: int64(op), Signed: signed, Args: []*Expr{a, b}}
}

// Apply defines Binary. It fails on a division by zero.
func Apply(op ctype.Op, signed bool, a, b int64) (n int64, ok bool) {
	rep := ctype.IntRep(8, signed, false)
	plan := ctype.Plan{Op: op, Left: rep, Right: rep, Rep: rep, ScaleLeft: 1, ScaleRight: 1}
	bits, err := plan.Apply(uint64(a), uint64(b))
	return int64(bits), err == nil
}

// By returns e op n, taking both as unsigned.
func (e *Expr) By(op ctype.Op, n int64) *Expr { return Calc(op, false, e, Int(n)) }

// Is returns e == n.
func (e *Expr) Is(n uint64) *Expr { return e.By(ctype.Eq, int64(n)) }

// Plus returns e + n.
func (e *Expr) Plus(n int64) *Expr {
	base, offset := e.Split()
	return base.By(ctype.Add, offset+n)
}

// Split returns e as the sum of an expression and a constant, which may be 0.
func (e *Expr) Split() (base *Expr, offset int64) {
	if e.Op == Binary && ctype.Op(e.N) == ctype.Add && e.Args[1].IsInt() {
		return e.Args[0], e.Args[1].N
	}
	return e, 0
}

// Extend defines Wrap.
func Extend(n, size int64, signed bool) int64 {
	return int64(ctype.IntRep(int(size), signed, false).Wrap(uint64(n)))
}

// Wrapped returns e, extended from size bytes.
func Wrapped(e *Expr, size int64, signed bool) *Expr {
	switch {
	case size >= 8:
		return e
	case e.IsInt():
		return Int(Extend(e.N, size, signed))
	}
	return &Expr{Op: Wrap, N: size, Signed: signed, Args: []*Expr{e}}
}

// Field returns width bits of e, from bit number first up, extended to 64.
func (e *Expr) Field(first, width int64, signed bool) *Expr {
	if width == 8 || width == 16 || width == 32 {
		return Wrapped(e.By(ctype.Shr, first), width/8, signed)
	}
	return Calc(ctype.Shr, signed, e.By(ctype.Shl, 64-first-width), Int(64-width))
}

// At returns the unsigned integer of 1 to 8 bytes at address e. It reads no more than those.
func (e *Expr) At(size int64) *Expr {
	for _, first := range []int64{4, 2} {
		if first < size && size < 2*first {
			rest := e.Plus(first).At(size - first)
			return Calc(ctype.Or, false, e.At(first), rest.By(ctype.Shl, 8*first))
		}
	}
	return &Expr{Op: Peek, N: size, Args: []*Expr{e}}
}

// Get returns the variable's value.
func (v *Local) Get() *Expr { return &Expr{Op: Get, Ref: v} }

// Set returns a statement that changes the variable.
func (v *Local) Set(e *Expr) *Expr { return &Expr{Op: Set, Ref: v, Args: []*Expr{e}} }

// Let returns body, in which the variable starts with a value.
func (v *Local) Let(value, body *Expr) *Expr {
	return &Expr{Op: Let, Ref: v, Args: []*Expr{value, body}}
}

// With applies a function to a value, which is evaluated once however often the function uses it.
func With(value *Expr, function func(*Expr) *Expr) *Expr {
	if value.IsInt() {
		return function(value)
	}
	v := new(Local)
	return v.Let(value, function(v.Get()))
}
