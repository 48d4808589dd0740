package format

import (
	"bytes"
	"fmt"
	"math"
	"math/big"
	"strconv"
)

// A decimal is 0.digits times ten to the power point.
type decimal struct {
	digits []byte
	point  int
}

// parseDecimal reads a number that is not negative, in the form of %e.
func parseDecimal(text []byte) decimal {
	mantissa, exponent, _ := bytes.Cut(text, []byte("e"))
	e, _ := strconv.Atoi(string(exponent))
	return decimal{bytes.Replace(mantissa, []byte("."), nil, 1), e + 1}
}

// round keeps n digits, rounding half away from zero.
func (d *decimal) round(n int) {
	if n >= len(d.digits) {
		return
	}
	up := n >= 0 && d.digits[n] >= '5'
	if d.digits = d.digits[:max(n, 0)]; !up {
		return
	}
	if d.digits = bytes.TrimRight(d.digits, "9"); len(d.digits) == 0 {
		d.digits, d.point = []byte("1"), d.point+1
	} else {
		d.digits[len(d.digits)-1]++
	}
}

// fixed returns the number with so many places after the point.
func (d decimal) fixed(places int, alwaysPoint bool) (b []byte) {
	for i := min(0, d.point-1); i < d.point+places; i++ {
		if i == d.point {
			b = append(b, '.')
		}
		if i >= 0 && i < len(d.digits) {
			b = append(b, d.digits[i])
		} else {
			b = append(b, '0')
		}
	}
	if places == 0 && alwaysPoint {
		b = append(b, '.')
	}
	return b
}

// Float appends f for %f or %g.
func (s *Spec) Float(b []byte, f float64) []byte {
	sign := s.sign(math.Signbit(f) && !math.IsNaN(f))
	if math.IsNaN(f) || math.IsInf(f, 0) {
		if s.Zero = false; math.IsNaN(f) {
			return s.number(b, sign, 0, []byte("nan"))
		}
		return s.number(b, sign, 0, []byte("inf"))
	}
	return s.decimal(b, sign, parseDecimal(strconv.AppendFloat(nil, math.Abs(f), 'e', -1, 64)))
}

// wideFloat is Float for a long double, which is nil if it is NaN.
func (s *Spec) wideFloat(b []byte, f *big.Float) []byte {
	switch {
	case f == nil:
		return s.Float(b, math.NaN())
	case f.IsInf():
		return s.Float(b, math.Inf(f.Sign()))
	}
	return s.decimal(b, s.sign(f.Signbit()), parseDecimal(new(big.Float).Abs(f).Append(nil, 'e', -1)))
}

// decimal appends a finite number, given the fewest digits that identify it.
func (s *Spec) decimal(b []byte, sign string, d decimal) []byte {
	precision := s.Precision
	if precision < 0 {
		precision = 6
	}
	if s.Verb != 'g' {
		d.round(d.point + precision)
		return s.number(b, sign, 0, d.fixed(precision, s.Alt))
	}
	precision = max(precision, 1)
	if d.round(precision); !s.Alt {
		d.digits = bytes.TrimRight(d.digits, "0")
	}
	suffix := ""
	if exponent := d.point - 1; exponent < -4 || exponent >= precision {
		suffix, d.point = fmt.Sprintf("e%+03d", exponent), 1
	}
	if !s.Alt {
		precision = len(d.digits)
	}
	return s.number(b, sign, 0, append(d.fixed(max(precision-d.point, 0), s.Alt), suffix...))
}
