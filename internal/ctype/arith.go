package ctype

import (
	"errors"
	"fmt"
	"math"
)

// An Op is one of C's binary operators on scalars.
type Op uint8

// The operators. Those from Lt on are the comparisons.
const (
	Add Op = iota
	Sub
	Mul
	Div
	Mod
	And
	Or
	Xor
	Shl
	Shr
	Lt
	Le
	Gt
	Ge
	Eq
	Ne
)

func (op Op) String() string {
	return [...]string{"+", "-", "*", "/", "%", "&", "|", "^", "<<", ">>", "<", "<=", ">", ">=", "==", "!="}[op]
}

// Compares reports whether op is a comparison.
func (op Op) Compares() bool { return op >= Lt }

// Shifts reports whether op is << or >>.
func (op Op) Shifts() bool { return op == Shl || op == Shr }

// Holds reports whether comparison op accepts operands whose order is the sign of c.
func (op Op) Holds(c int) bool {
	switch op {
	case Lt:
		return c < 0
	case Le:
		return c <= 0
	case Gt:
		return c > 0
	case Ge:
		return c >= 0
	case Eq:
		return c == 0
	}
	return c != 0
}

// ErrDivide is the error of an integer division by zero.
var ErrDivide = errors.New("divide by zero")

// Convert converts a value from one representation to stripped scalar type to.
func Convert(bits uint64, from Rep, to *Type) uint64 {
	if to.Base == Bool {
		if IsZero(bits, from) {
			return 0
		}
		return 1
	}
	return convert(bits, from, to.Rep)
}

func convert(bits uint64, from, to Rep) uint64 {
	f := math.Float64frombits(bits)
	switch {
	case !from.IsFloat() && !to.IsFloat():
		return to.Wrap(bits)
	case to == F32 && from.Signed():
		f = float64(float32(int64(bits)))
	case to == F32 && from.IsInt():
		f = float64(float32(bits))
	case to == F32:
		f = float64(float32(f))
	case from.Signed():
		f = float64(int64(bits))
	case from.IsInt():
		f = float64(bits)
	case to == F64:
	case f >= 1<<63 && !to.Signed():
		return to.Wrap(uint64(f))
	default:
		return to.Wrap(uint64(int64(f)))
	}
	return math.Float64bits(f)
}

// IsZero reports whether a scalar is false.
func IsZero(bits uint64, rep Rep) bool { return bits == 0 || rep.IsFloat() && bits == 1<<63 }

// Promote applies the integer promotions. A type that they leave alone keeps its name.
func (m *Model) Promote(t *Type) *Type {
	if s := t.Strip(); s.Kind == Basic && s.Base != NoBase && s.Base.rank() < Int {
		return m.Bases[Int]
	}
	return t
}

// Usual applies the usual arithmetic conversions to two promoted types. The
// result keeps a typedef's or an enum's name where both operands, or the left
// one, account for it.
func (m *Model) Usual(a, b *Type) *Type {
	sa, sb := a.Strip(), b.Strip()
	if sa.Base == sb.Base {
		if a.Kind != Typedef && b.Kind != Typedef {
			return a
		}
		for x := a; x != sa; x = x.Sub {
			for y := b; y != sb; y = y.Sub {
				if Equal(x, y) {
					return x
				}
			}
		}
		return sa
	}
	high, low := sa, sb
	if sb.Base.rank() > sa.Base.rank() || sb.Base.rank() == sa.Base.rank() && sa.Rep.Signed() {
		high, low = sb, sa
	}
	base := high.Base
	if high.Rep.Signed() && !low.Rep.Signed() && high.Rep.Size() <= low.Rep.Size() {
		base = base.Unsigned()
	}
	if base == sa.Base {
		return a
	}
	return m.Bases[base]
}

// A Plan is a binary operator resolved against the types of its operands:
// convert both to Rep, scale the one that offsets a pointer, and apply Op.
type Plan struct {
	Op          Op
	Left, Right Rep // of the operands
	Rep         Rep // in which the work is done

	// Result is nil for a comparison and for a difference of pointers, whose
	// types depend on the language at hand.
	Result *Type

	// ScaleLeft and ScaleRight multiply the operands; Stride, if it is not 0,
	// divides a difference of pointers.
	ScaleLeft, ScaleRight, Stride int64
}

// Plan resolves a op b for scalar types a and b.
func (m *Model) Plan(op Op, a, b *Type) (Plan, error) {
	sa, sb := a.Strip(), b.Strip()
	p := Plan{Op: op, Left: sa.Rep, Right: sb.Rep, ScaleLeft: 1, ScaleRight: 1}
	pointers, floats := sa.Kind == Ptr || sb.Kind == Ptr, sa.Rep.IsFloat() || sb.Rep.IsFloat()
	switch {
	case op.Shifts() && pointers:
		return p, errors.New("invalid pointer operand to shift operator")
	case op.Shifts() && floats:
		return p, errors.New("invalid floating point operand to shift operator")
	case op.Shifts():
		p.Result = m.Promote(a)
	case pointers:
		return p, p.withPointer(a, b)
	case floats && op >= Mod && op <= Xor:
		return p, fmt.Errorf("attempt to perform %s on floating point values", op)
	default:
		p.Result = m.Usual(m.Promote(a), m.Promote(b))
	}
	if p.Rep = p.Result.Strip().Rep; op.Compares() {
		p.Result = nil
	}
	return p, nil
}

func (p *Plan) withPointer(a, b *Type) (err error) {
	left, right := a.Strip().Kind == Ptr, b.Strip().Kind == Ptr
	if p.Rep = p.Left; !left || right && p.Right.Size() > p.Left.Size() {
		p.Rep = p.Right
	}
	switch {
	case !p.Op.Compares() && p.Op != Add && p.Op != Sub:
		return fmt.Errorf("attempt to apply %s to pointer operand", p.Op)
	case p.Left.IsFloat() || p.Right.IsFloat():
		return fmt.Errorf("attempt to apply %s to a pointer and a floating point value", p.Op)
	case p.Op.Compares():
	case left && right && p.Op == Add:
		return errors.New("attempt to apply + to pointer operands")
	case left && right:
		return p.difference(a, b)
	case left:
		p.Result = a
		p.ScaleRight, err = a.Stride()
	case p.Op == Sub:
		return errors.New("invalid right-hand pointer operand to -")
	default:
		p.Result = b
		p.ScaleLeft, err = b.Stride()
	}
	return err
}

func (p *Plan) difference(a, b *Type) (err error) {
	if p.Stride, err = a.Stride(); err != nil {
		return err
	}
	other, err := b.Stride()
	switch {
	case err != nil:
		return err
	case other != p.Stride:
		return errors.New("attempt to subtract pointers to objects of different sizes")
	case other == 0:
		return errors.New("attempt to subtract pointers to zero-sized objects")
	}
	p.Rep = IntRep(p.Rep.Size(), true, false)
	return nil
}

// Apply carries out the plan. A comparison gives 0 or 1.
func (p *Plan) Apply(x, y uint64) (uint64, error) {
	x = convert(x, p.Left, p.Rep)
	if !p.Op.Shifts() {
		y = convert(y, p.Right, p.Rep)
	}
	if p.Rep.IsFloat() {
		return p.applyFloat(math.Float64frombits(x), math.Float64frombits(y)), nil
	}
	signed := p.Rep.Signed()
	switch p.Op {
	case Add:
		x = x*uint64(p.ScaleLeft) + y*uint64(p.ScaleRight)
	case Sub:
		if x -= y * uint64(p.ScaleRight); p.Stride != 0 {
			return uint64(int64(p.Rep.Wrap(x)) / p.Stride), nil
		}
	case Mul:
		x *= y
	case Div, Mod:
		return p.divide(x, y)
	case And:
		x &= y
	case Or:
		x |= y
	case Xor:
		x ^= y
	case Shl:
		x <<= y & 63
	case Shr:
		if signed {
			return uint64(int64(x) >> (y & 63)), nil
		}
		x >>= y & 63
	default:
		order := 1
		if x == y {
			order = 0
		} else if signed && int64(x) < int64(y) || !signed && x < y {
			order = -1
		}
		return truth(p.Op.Holds(order)), nil
	}
	return p.Rep.Wrap(x), nil
}

func (p *Plan) divide(x, y uint64) (uint64, error) {
	switch signed := p.Rep.Signed(); {
	case y == 0:
		return 0, ErrDivide
	case signed && p.Op == Div:
		x = uint64(int64(x) / int64(y))
	case signed:
		x = uint64(int64(x) % int64(y))
	case p.Op == Div:
		x /= y
	default:
		x %= y
	}
	return p.Rep.Wrap(x), nil
}

// applyFloat works in double precision, which rounds to the same float as
// single precision would for these four operations.
func (p *Plan) applyFloat(x, y float64) uint64 {
	switch p.Op {
	case Add:
		x += y
	case Sub:
		x -= y
	case Mul:
		x *= y
	case Div:
		x /= y
	default:
		switch {
		case x < y:
			return truth(p.Op.Holds(-1))
		case x > y:
			return truth(p.Op.Holds(1))
		case x == y:
			return truth(p.Op.Holds(0))
		}
		return truth(p.Op == Ne)
	}
	return convert(math.Float64bits(x), F64, p.Rep)
}

// Negate returns -v, for a value of a promoted type.
func Negate(bits uint64, rep Rep) uint64 {
	if rep.IsFloat() {
		return bits ^ 1<<63
	}
	return rep.Wrap(-bits)
}

var errComplementFloat = errors.New("attempt to perform ~ on a floating point value")

// Complement returns ~v, for a value of a promoted type.
func Complement(bits uint64, rep Rep) (uint64, error) {
	if rep.IsFloat() {
		return 0, errComplementFloat
	}
	return rep.Wrap(^bits), nil
}

func truth(b bool) uint64 {
	if b {
		return 1
	}
	return 0
}
