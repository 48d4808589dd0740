package ctype

import (
	"fmt"
	"math"
	"math/big"
	"slices"
	"strconv"
)

// A Number is the bytes of a value of a stripped base or pointer type, wide or not.
type Number struct {
	Type  *Type
	Bytes []byte
}

// NumberOf returns the bits of a value of stripped scalar type t as a Number.
func NumberOf(t *Type, bits uint64) Number {
	n := Number{t, make([]byte, t.Rep.Size())}
	t.Encode(n.Bytes, bits)
	return n
}

// IsWideInt reports whether t itself is an integer type that 64 bits cannot hold.
func (t *Type) IsWideInt() bool { return t.Wide == WideInt || t.Wide == WideUint }

// IsWideFloat reports whether t itself is a real floating type that 64 bits cannot hold.
func (t *Type) IsWideFloat() bool { return t.Wide == WideX87 || t.Wide == WideQuad }

// WideText formats the bytes of wide type t exactly.
func (t *Type) WideText(p []byte) string { return Number{t, p}.String() }

// Narrow converts the bytes of wide type t to stripped scalar type to, as a cast does.
func (t *Type) Narrow(p []byte, to *Type) (uint64, error) {
	n, err := Number{t, p}.Convert(to)
	if err != nil {
		return 0, err
	}
	return to.Decode(n.Bytes), nil
}

// String formats n in decimal, with the fewest digits that identify it.
func (n Number) String() string {
	switch t := n.Type; {
	case t.Wide == Narrow:
		return t.ScalarText(t.Decode(n.Bytes))
	case t.IsWideInt():
		return n.Int().String()
	case t.Wide == WideComplex:
		return n.part(0).String() + " + " + n.part(1).String() + "i"
	}
	switch f := n.Float(); {
	case f == nil:
		return "nan"
	case f.IsInf():
		return floatText(math.Inf(f.Sign()), 64)
	default:
		return f.Text('g', -1)
	}
}

// ScalarText formats a value of stripped base type t in decimal, with the
// fewest digits that identify it.
func (t *Type) ScalarText(bits uint64) string {
	switch {
	case t.Rep.IsFloat():
		return floatText(math.Float64frombits(bits), 8*t.Rep.Size())
	case t.Rep.Signed():
		return strconv.FormatInt(int64(bits), 10)
	}
	return strconv.FormatUint(bits, 10)
}

func floatText(f float64, width int) string {
	switch {
	case math.IsNaN(f):
		return "nan"
	case math.IsInf(f, 1):
		return "inf"
	case math.IsInf(f, -1):
		return "-inf"
	}
	return strconv.FormatFloat(f, 'g', -1, width)
}

// part returns the real part of a complex number, or with 1 the imaginary one.
func (n Number) part(i int) Number {
	half := len(n.Bytes) / 2
	return Number{n.Type.Sub, n.Bytes[i*half:][:half]}
}

// IsZero reports whether n is false.
func (n Number) IsZero() bool {
	if n.Type.Wide == WideComplex {
		return n.part(0).IsZero() && n.part(1).IsZero()
	}
	f := n.Float()
	return f != nil && f.Sign() == 0
}

// Same reports whether two numbers of any types have one value. Every NaN has the same.
func (n Number) Same(other Number) bool {
	if x, y := n.Type.Wide == WideComplex, other.Type.Wide == WideComplex; x || y {
		return x && y && n.part(0).Same(other.part(0)) && n.part(1).Same(other.part(1))
	}
	x, y := n.Float(), other.Float()
	return x == y || x != nil && y != nil && x.Cmp(y) == 0
}

// Hash returns the low 64 bits of a wide integer. Other numbers of one type share theirs if they are the Same.
func (n Number) Hash() uint64 {
	if n.Type.IsWideInt() {
		return new(big.Int).Mod(n.Int(), power(64)).Uint64()
	}
	if f := n.Float(); f != nil && f.Sign() != 0 {
		near, _ := f.Float64()
		return math.Float64bits(near)
	}
	return 0
}

// Int returns the bytes of n as an integer, which has a sign if n's type is a signed integer.
func (n Number) Int() *big.Int {
	p := slices.Clone(n.Bytes)
	if !n.Type.BigEndian() {
		slices.Reverse(p)
	}
	v := new(big.Int).SetBytes(p)
	if (n.Type.Wide == WideInt || n.Type.Rep.Signed()) && p[0] >= 0x80 {
		v.Sub(v, power(8*len(p)))
	}
	return v
}

func power(n int) *big.Int { return new(big.Int).Lsh(big.NewInt(1), uint(n)) }

// fromInt returns the Number of type t whose first size bytes are the low ones of v.
func fromInt(t *Type, v *big.Int, size int) Number {
	p := new(big.Int).Mod(v, power(8*size)).FillBytes(make([]byte, size))
	if !t.BigEndian() {
		slices.Reverse(p)
	}
	return Number{t, append(p, make([]byte, max(int(t.Size)-size, 0))...)}
}

// An x87 or IEEE quadruple value has a sign and 15 bits of exponent on top of its significand.
const maxExponent, exponentBias = 0x7fff, 16383

// significand returns how many bits a wide float stores below its exponent, and
// how many of those follow the point: x87 spells out the leading 1.
func (t *Type) significand() (stored, fraction int) {
	if t.Wide == WideX87 {
		return 64, 63
	}
	return 112, 112
}

// Float returns the exact value of n, or of its real part. NaN is nil.
func (n Number) Float() *big.Float {
	switch t := n.Type; {
	case t.Wide == WideComplex:
		return n.part(0).Float()
	case t.Rep.IsFloat():
		if f := math.Float64frombits(t.Decode(n.Bytes)); !math.IsNaN(f) {
			return big.NewFloat(f)
		}
		return nil
	case !t.IsWideFloat():
		return new(big.Float).SetInt(n.Int())
	}
	stored, fraction := n.Type.significand()
	bits := Number{n.Type, n.Bytes[:stored/8+2]}.Int()
	top, mantissa := new(big.Int).DivMod(bits, power(stored), new(big.Int))
	negative, exponent := top.Bit(15) == 1, int(top.Int64()&maxExponent)
	switch exponent {
	case maxExponent:
		if mantissa.SetBit(mantissa, fraction, 0).Sign() != 0 {
			return nil
		}
		return new(big.Float).SetInf(negative)
	case 0:
		exponent = 1
	default:
		mantissa.SetBit(mantissa, fraction, 1)
	}
	f := new(big.Float).SetPrec(uint(fraction + 1)).SetInt(mantissa)
	if f.SetMantExp(f, exponent-exponentBias-fraction); negative {
		f.Neg(f)
	}
	return f
}

// fromFloat rounds f, which is nil for NaN, to wide floating type t.
func fromFloat(t *Type, f *big.Float) Number {
	stored, fraction := t.significand()
	top, mantissa := maxExponent, power(fraction) // infinity
	if f == nil {
		mantissa.SetBit(mantissa, fraction-1, 1)
	} else if !f.IsInf() {
		exponent := max(f.MantExp(nil)-1+exponentBias, 1)
		scaled := new(big.Float).SetMantExp(f, fraction+exponentBias-exponent)
		// A sum with this has no room for what follows the point, and so rounds to the nearest integer.
		above := power(fraction + 1)
		rounded, _ := new(big.Float).SetPrec(uint(fraction+2)).Add(scaled.Abs(scaled), new(big.Float).SetInt(above)).Int(nil)
		switch length := rounded.Sub(rounded, above).BitLen(); {
		case length > fraction+1:
			rounded, exponent = power(fraction), exponent+1
		case length <= fraction:
			exponent = 0
		}
		if exponent < maxExponent {
			top, mantissa = exponent, rounded
		}
	}
	if f != nil && f.Signbit() {
		top |= 1 << 15
	}
	mantissa.Mod(mantissa, power(stored))
	return fromInt(t, mantissa.Or(mantissa, new(big.Int).Lsh(big.NewInt(int64(top)), uint(stored))), stored/8+2)
}

// Convert converts n to a stripped scalar or wide type, as a cast does.
func (n Number) Convert(to *Type) (Number, error) {
	f := n.Float()
	switch {
	case to.Wide == WideComplex && Equal(n.Type, to) && n.Type.Big == to.Big:
		return Number{to, n.Bytes}, nil
	case to.Wide == WideComplex:
		return n, fmt.Errorf("cannot convert %s to %s", n.Type, to)
	case to.IsWideFloat():
		return fromFloat(to, f), nil
	case to.Base == Bool:
		return NumberOf(to, truth(!n.IsZero())), nil
	case to.Rep.IsFloat() && f == nil:
		return NumberOf(to, math.Float64bits(math.NaN())), nil
	case to.Rep == F32:
		v, _ := f.Float32()
		return NumberOf(to, math.Float64bits(float64(v))), nil
	case to.Rep == F64:
		v, _ := f.Float64()
		return NumberOf(to, math.Float64bits(v)), nil
	case f == nil || f.IsInf():
		return n, fmt.Errorf("%s has no value as %s", n, to)
	}
	v, _ := f.Int(nil)
	size, err := to.Sizeof()
	return fromInt(to, v, int(size)), err
}
