package ctype

import (
	"errors"
	"fmt"
	"math/big"
)

var errComplex = errors.New("complex numbers have no arithmetic: cast one to double for its real part")

// standing orders the types that can meet a wide one, as the usual arithmetic conversions do.
func (t *Type) standing() int {
	switch {
	case t.IsWideFloat():
		return int(t.Wide) + 1
	case t.Rep.IsFloat():
		return int(WideUint) + 1
	}
	return int(t.Wide)
}

// WideOperands returns the type in which a op b is worked out, if either of those stripped types is wide.
// It may be a narrow one: the float beside a wide integer, or the left operand of a shift.
func WideOperands(op Op, a, b *Type) (*Type, error) {
	common := a
	if b.standing() > a.standing() {
		common = b
	}
	switch floats := common.IsWideFloat() || common.Rep.IsFloat(); {
	case a.Wide == WideComplex || b.Wide == WideComplex:
		return nil, errComplex
	case a.Kind == Ptr || b.Kind == Ptr:
		return nil, fmt.Errorf("attempt to apply %s to a pointer and %s: cast that to a narrower type first", op, common)
	case floats && op >= Mod && op <= Shr:
		return nil, fmt.Errorf("attempt to perform %s on floating point values", op)
	case op.Shifts():
		return a, nil
	}
	return common, nil
}

// Compare returns the truth of a comparison of two numbers of one wide type.
func (n Number) Compare(op Op, other Number) bool {
	x, y := n.Float(), other.Float()
	if x == nil || y == nil {
		return op == Ne
	}
	return op.Holds(x.Cmp(y))
}

// Apply returns n op other, for two numbers of the type from WideOperands and an op that does not compare.
func (n Number) Apply(op Op, other Number) (Number, error) {
	if n.Type.IsWideFloat() {
		return fromFloat(n.Type, applyExactly(op, n.Float(), other.Float())), nil
	}
	x, y := n.Int(), other.Int()
	switch count := uint(y.Int64()) % uint(8*len(n.Bytes)); {
	case op == Shl:
		x.Lsh(x, count)
	case op == Shr:
		x.Rsh(x, count)
	case (op == Div || op == Mod) && y.Sign() == 0:
		return n, ErrDivide
	default:
		[...]func(x, y *big.Int) *big.Int{Add: x.Add, Sub: x.Sub, Mul: x.Mul, Div: x.Quo, Mod: x.Rem, And: x.And, Or: x.Or, Xor: x.Xor}[op](x, y)
	}
	return fromInt(n.Type, x, len(n.Bytes)), nil
}

// applyExactly works to over twice the precision of any type, so that rounding again gives what rounding once would.
func applyExactly(op Op, x, y *big.Float) (result *big.Float) {
	if x == nil || y == nil {
		return nil
	}
	defer func() {
		switch why := recover().(type) {
		case nil, big.ErrNaN:
		default:
			panic(why)
		}
	}()
	z := new(big.Float).SetPrec(256)
	return [...]func(x, y *big.Float) *big.Float{Add: z.Add, Sub: z.Sub, Mul: z.Mul, Div: z.Quo}[op](x, y)
}

// Negate returns -n, for a wide n.
func (n Number) Negate() (Number, error) {
	switch f := n.Float(); {
	case n.Type.Wide == WideComplex:
		return n, errComplex
	case n.Type.IsWideInt():
		return fromInt(n.Type, new(big.Int).Neg(n.Int()), len(n.Bytes)), nil
	case f != nil:
		return fromFloat(n.Type, f.Neg(f)), nil
	}
	return n, nil
}

// Complement returns ~n, for a wide n.
func (n Number) Complement() (Number, error) {
	if !n.Type.IsWideInt() {
		return n, errComplementFloat
	}
	return fromInt(n.Type, new(big.Int).Not(n.Int()), len(n.Bytes)), nil
}
