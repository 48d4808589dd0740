package report

import (
	"math"
	"strconv"
	"strings"

	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/probe/tracing"
)

// isFloating reports whether v has the bits of a float or a double.
func (v Value) isFloating() bool {
	return v.Kind == tracing.Integer && v.Type != nil && v.Type.Strip().Rep.IsFloat()
}

// floatText writes such a value as C does, but for the spaces that fill its width.
func floatText(f tracing.Conversion, v Value) string {
	x := math.Float64frombits(uint64(v.N))
	if v.Type.Strip().Rep == ctype.F32 {
		x = float64(math.Float32frombits(uint32(v.N)))
	}
	sign := f.Sign()
	if math.Signbit(x) {
		sign = "-"
	}
	var text string
	switch {
	case math.IsNaN(x):
		text = "nan"
	case math.IsInf(x, 0):
		text = "inf"
	default:
		text = finiteText(f, math.Abs(x))
		if f.Has('0') && !f.Has('-') {
			text = strings.Repeat("0", max(f.Width-len(sign)-len(text), 0)) + text
		}
	}
	if f.Verb < 'a' {
		text = strings.ToUpper(text)
	}
	return sign + text
}

func finiteText(f tracing.Conversion, x float64) string {
	verb, precision := f.Verb|0x20, f.Precision
	if precision < 0 {
		precision = 6
	}
	trim := verb == 'g' && !f.Has('#')
	if verb == 'g' {
		verb, precision = 'e', max(precision, 1)-1
		_, power, _ := strings.Cut(strconv.FormatFloat(x, 'e', precision, 64), "e")
		if exponent, _ := strconv.Atoi(power); exponent >= -4 && exponent <= precision { // it has just been written
			verb, precision = 'f', precision-exponent
		}
	}
	digits, power, scientific := strings.Cut(strconv.FormatFloat(x, verb, precision, 64), "e")
	switch point := strings.Contains(digits, "."); {
	case trim && point:
		digits = strings.TrimSuffix(strings.TrimRight(digits, "0"), ".")
	case f.Has('#') && !point:
		digits += "."
	}
	if scientific {
		return digits + "e" + power
	}
	return digits
}
