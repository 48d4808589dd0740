package ctype

import (
	"fmt"
	"math"
	"math/big"
	"slices"
	"strconv"
)

// WideText formats the bytes of wide type t exactly.
func (t *Type) WideText(p []byte) string {
	switch t.Wide {
	case WideInt, WideUint:
		return t.wideInt(p).String()
	case WideComplex:
		return t.Sub.partText(p[:len(p)/2]) + " + " + t.Sub.partText(p[len(p)/2:]) + "i"
	}
	f := t.wideFloat(p)
	if f == nil {
		return "nan"
	}
	return f.Text('g', -1)
}

func (t *Type) partText(p []byte) string {
	if t.Wide != Narrow {
		return t.WideText(p)
	}
	return t.ScalarText(t.Decode(p))
}

// ScalarText formats a value of stripped base type t in decimal, with the
// fewest digits that identify it.
func (t *Type) ScalarText(bits uint64) string {
	switch {
	case t.Rep.IsFloat():
		f := math.Float64frombits(bits)
		switch {
		case math.IsNaN(f):
			return "nan"
		case math.IsInf(f, 1):
			return "inf"
		case math.IsInf(f, -1):
			return "-inf"
		}
		return strconv.FormatFloat(f, 'g', -1, 8*t.Rep.Size())
	case t.Rep.Signed():
		return strconv.FormatInt(int64(bits), 10)
	}
	return strconv.FormatUint(bits, 10)
}

// Narrow converts the bytes of wide type t to stripped scalar type to, as a cast does.
func (t *Type) Narrow(p []byte, to *Type) (uint64, error) {
	var f *big.Float
	switch t.Wide {
	case WideInt, WideUint:
		f = new(big.Float).SetInt(t.wideInt(p))
	case WideComplex:
		if p = p[:len(p)/2]; t.Sub.Wide != Narrow {
			return t.Sub.Narrow(p, to)
		}
		return Convert(t.Sub.Decode(p), t.Sub.Rep, to), nil
	default:
		f = t.wideFloat(p)
	}
	switch {
	case to.Base == Bool:
		return truth(f == nil || f.Sign() != 0), nil
	case to.Rep.IsFloat() && f == nil:
		return math.Float64bits(math.NaN()), nil
	case to.Rep == F32:
		v, _ := f.Float32()
		return math.Float64bits(float64(v)), nil
	case to.Rep == F64:
		v, _ := f.Float64()
		return math.Float64bits(v), nil
	case f == nil || f.IsInf():
		return 0, fmt.Errorf("%s has no value as %s", t.WideText(p), to)
	}
	n, _ := f.Int(nil)
	return to.Rep.Wrap(n.And(n, new(big.Int).SetUint64(math.MaxUint64)).Uint64()), nil
}

func (t *Type) wideInt(p []byte) *big.Int {
	p = slices.Clone(p)
	if !t.Big {
		slices.Reverse(p)
	}
	n := new(big.Int).SetBytes(p)
	if t.Wide == WideInt && p[0] >= 0x80 {
		n.Sub(n, new(big.Int).Lsh(big.NewInt(1), uint(8*len(p))))
	}
	return n
}

// wideFloat decodes an x87 or IEEE quadruple value; NaN is nil. Both have a
// sign and 15 bits of exponent on top, and x87 spells out the leading 1.
func (t *Type) wideFloat(p []byte) *big.Float {
	stored, fraction := uint(112), 112
	if t.Wide == WideX87 {
		p, stored, fraction = p[:10], 64, 63
	}
	n := t.wideInt(p)
	top := new(big.Int).Rsh(n, stored)
	mantissa := n.Sub(n, new(big.Int).Lsh(top, stored))
	negative, exp := top.Bit(15) == 1, int(top.Int64()&0x7fff)
	switch exp {
	case 0x7fff:
		if mantissa.SetBit(mantissa, fraction, 0).Sign() != 0 {
			return nil
		}
		return new(big.Float).SetInf(negative)
	case 0:
		exp = 1
	default:
		mantissa.SetBit(mantissa, fraction, 1)
	}
	f := new(big.Float).SetPrec(uint(fraction + 1)).SetInt(mantissa)
	if f.SetMantExp(f, exp-16383-fraction); negative {
		f.Neg(f)
	}
	return f
}
