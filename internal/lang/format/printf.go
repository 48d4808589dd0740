// Package format is Cinquecento's printf.
package format

import (
	"bytes"
	"errors"
	"fmt"
	"math/big"
	"strconv"
	"strings"

	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/lang/interp"
	"github.com/cqct/cqct/internal/lang/value"
)

// A Spec is the modifiers and the verb of one conversion.
type Spec struct {
	Left, Plus, Space, Alt, Zero bool
	Width, Precision             int // a Precision below 0 is absent
	Verb                         byte
}

// maxWidth bounds a width or a precision.
const maxWidth = 1 << 24

var errArguments = errors.New("format string needs more arguments")

// Append appends the formatted arguments to b.
func Append(m *interp.Interp, b, format []byte, args []value.Value) (_ []byte, err error) {
	for {
		at := bytes.IndexByte(format, '%')
		if at < 0 {
			return append(b, format...), nil
		}
		b = append(b, format[:at]...)
		var s Spec
		if format, args, err = s.parse(format[at:], args); err != nil {
			return nil, err
		}
		switch {
		case s.Verb == '%':
			b = append(b, '%')
			continue
		case len(args) == 0:
			return nil, errArguments
		}
		if b, err = s.convert(m, b, args[0]); err != nil {
			return nil, err
		}
		args = args[1:]
	}
}

// parse reads the conversion that starts format, and returns what remains of both.
func (s *Spec) parse(format []byte, args []value.Value) ([]byte, []value.Value, error) {
	s.Precision = -1
	number := &s.Width
	for i := 1; i < len(format); i++ {
		switch c := format[i]; {
		case c == '0' && number == &s.Width && s.Width == 0:
			s.Zero = true
		case c >= '0' && c <= '9':
			*number = min(*number*10+int(c-'0'), maxWidth+1)
		case c == '*':
			if len(args) == 0 {
				return nil, nil, errArguments
			}
			if !args[0].IsInt() {
				return nil, nil, errors.New("wrong type to %* conversion")
			}
			*number, args = int(max(min(int64(args[0].N), maxWidth+1), -maxWidth-1)), args[1:]
			if s.Width < 0 {
				s.Width, s.Left = -s.Width, true
			}
		case c == '.':
			number, s.Precision = &s.Precision, 0
		case c == '-', c == '+', c == ' ', c == '#':
			s.Left, s.Plus, s.Space, s.Alt = s.Left || c == '-', s.Plus || c == '+', s.Space || c == ' ', s.Alt || c == '#'
		case c == 'h' || c == 'l' || c == 'L':
		case strings.IndexByte("dxsaiuoXpfgcbBety%", c) < 0:
			return nil, nil, fmt.Errorf("invalid format conversion: '%s'", format[:i+1])
		case s.Width > maxWidth || s.Precision > maxWidth:
			return nil, nil, fmt.Errorf("a width or precision may be at most %d", maxWidth)
		default:
			s.Verb = c
			return format[i+1:], args, nil
		}
	}
	return nil, nil, fmt.Errorf("invalid format conversion: '%s'", format)
}

// Name returns a string or a cid that names something, such as an option.
func Name(v value.Value) (string, error) {
	switch {
	case v.Kind() == value.KCid:
		return v.Cid().Name, nil
	case !v.IsText():
		return "", fmt.Errorf("a name must be a string or a cid, and this is %s", v.Describe())
	}
	text, err := value.Text(v)
	return string(text), err
}

func (s *Spec) wrongType() error { return fmt.Errorf("wrong type to %%%c conversion", s.Verb) }

func (s *Spec) convert(m *interp.Interp, b []byte, v value.Value) ([]byte, error) {
	switch s.Verb {
	case 'e':
		if v.IsInt() {
			if name, ok := v.Shape().Type.EnumName(v.N); ok {
				return s.Text(b, []byte(name)), nil
			}
		}
		fallthrough
	case 'd', 'i', 'u', 'o', 'x', 'X', 'p':
		if v.IsWide() && v.Shape().Bare.IsWideInt() {
			return s.wideInteger(b, v.Number()), nil
		}
		if !v.IsInt() {
			return nil, s.wrongType()
		}
		return s.Integer(b, v.N, v.Shape().Rep.Size() == 8), nil
	case 'f', 'g':
		if v.IsWide() && v.Shape().Bare.IsWideFloat() {
			return s.wideFloat(b, v.Number().Float()), nil
		}
		if v.Kind() != value.KCvalue || !v.Shape().Rep.IsFloat() {
			return nil, fmt.Errorf("bad operand to %%%c", s.Verb)
		}
		return s.Float(b, v.Float()), nil
	}
	text, err := s.text(m, v)
	if err != nil {
		return nil, err
	}
	if s.Verb == 'B' {
		if s.Precision >= 0 {
			text, s.Precision = text[:min(len(text), s.Precision)], -1
		}
		text = Escape(nil, text)
	}
	return s.Text(b, text), nil
}

// text returns what a verb that is not numeric makes of v.
func (s *Spec) text(m *interp.Interp, v value.Value) ([]byte, error) {
	switch s.Verb {
	case 'a':
		return Any(m, nil, v)
	case 't':
		return typeText(v)
	case 'c':
		if v.IsInt() {
			return appendByte(nil, byte(v.N)), nil
		}
	case 'y':
		if v.IsInt() {
			return symbolText(v)
		}
	default:
		return s.stringText(v)
	}
	return nil, s.wrongType()
}

func (s *Spec) stringText(v value.Value) ([]byte, error) {
	switch {
	case v.IsNil():
		return []byte("(nil)"), nil
	case v.Kind() == value.KCid:
		return []byte(v.Cid().Name), nil
	case !v.IsText():
		return nil, s.wrongType()
	case v.IsPointer() && v.N == 0:
		if mapped, err := v.Shape().Dom.Space.IsMapped(0, 1); !mapped {
			return []byte("(null)"), err
		}
	}
	text, err := value.Text(v)
	if s.Verb == 's' {
		text, _, _ = bytes.Cut(text, []byte{0})
	}
	return text, err
}

func typeText(v value.Value) ([]byte, error) {
	if f, ok := value.AsField(v); ok {
		return []byte(f.Type.Declare(f.Name)), nil
	}
	t, err := value.TypeOf(v, "%t")
	if err != nil {
		return nil, errors.New("bad operand to %t")
	}
	return []byte(t.String()), nil
}

func symbolText(v value.Value) ([]byte, error) {
	sym, err := v.Shape().Dom.NS.Names.LookAddr(v.N)
	switch {
	case sym == nil:
		return fmt.Appendf(nil, "0x%x", v.N), err
	case sym.Addr == v.N:
		return []byte(sym.Name), nil
	}
	return fmt.Appendf(nil, "%s+0x%x", sym.Name, v.N-sym.Addr), nil
}

func appendByte(b []byte, c byte) []byte {
	if c >= 9 && c <= 13 || c >= 32 && c <= 126 {
		return append(b, c)
	}
	return append(b, '\\', '0'+c>>6, '0'+c>>3&7, '0'+c&7)
}

// Escape appends text as %B prints it.
func Escape(b, text []byte) []byte {
	for _, c := range text {
		if c == '\\' || c == '"' {
			b = append(b, '\\')
		}
		b = appendByte(b, c)
	}
	return b
}

func fill(b []byte, c byte, n int) []byte {
	for range n {
		b = append(b, c)
	}
	return b
}

// Text appends text, cut to the precision and padded to the width.
func (s *Spec) Text(b, text []byte) []byte {
	if s.Precision >= 0 {
		text = text[:min(len(text), s.Precision)]
	}
	pad := byte(' ')
	if s.Zero {
		pad = '0'
	}
	if s.Left {
		return fill(append(b, text...), pad, s.Width-len(text))
	}
	return append(fill(b, pad, s.Width-len(text)), text...)
}

// number lays out a prefix, leading zeros and digits as C does.
func (s *Spec) number(b []byte, prefix string, zeros int, digits []byte) []byte {
	pad := s.Width - len(prefix) - zeros - len(digits)
	if s.Zero && !s.Left && pad > 0 {
		zeros, pad = zeros+pad, 0
	}
	if !s.Left {
		b, pad = fill(b, ' ', pad), 0
	}
	return fill(append(fill(append(b, prefix...), '0', zeros), digits...), ' ', pad)
}

func (s *Spec) sign(negative bool) string {
	switch {
	case negative:
		return "-"
	case s.Plus:
		return "+"
	case s.Space:
		return " "
	}
	return ""
}

func (s *Spec) signed() bool { return s.Verb == 'd' || s.Verb == 'i' || s.Verb == 'e' }

func (s *Spec) radix() int {
	switch {
	case s.signed() || s.Verb == 'u':
		return 10
	case s.Verb == 'o':
		return 8
	}
	return 16
}

// Integer appends an integer of 64 bits if long is set, and otherwise of 32.
func (s *Spec) Integer(b []byte, n uint64, long bool) []byte {
	signed := s.signed()
	if !long && signed {
		n = uint64(int32(n))
	} else if !long {
		n = uint64(uint32(n))
	}
	negative := signed && int64(n) < 0
	if negative {
		n = -n
	}
	if s.Width == 0 && s.Precision < 0 && !negative && !s.Plus && !s.Space && !s.Alt && s.Verb != 'X' { // the commonest needs no layout
		return strconv.AppendUint(b, n, s.radix())
	}
	var room [24]byte
	return s.digits(b, negative, strconv.AppendUint(room[:0], n, s.radix()))
}

// wideInteger is Integer for 128 bits.
func (s *Spec) wideInteger(b []byte, n ctype.Number) []byte {
	as := *n.Type
	if as.Wide = ctype.WideUint; s.signed() {
		as.Wide = ctype.WideInt
	}
	v := ctype.Number{Type: &as, Bytes: n.Bytes}.Int()
	return s.digits(b, v.Sign() < 0, new(big.Int).Abs(v).Append(nil, s.radix()))
}

// digits appends an integer, given its sign and its digits.
func (s *Spec) digits(b []byte, negative bool, digits []byte) []byte {
	prefix, zero := "", digits[0] == '0'
	if s.signed() {
		prefix = s.sign(negative)
	} else if s.radix() == 16 && s.Alt && !zero {
		prefix = "0x"
	}
	if s.Verb == 'X' {
		digits, prefix = bytes.ToUpper(digits), strings.ToUpper(prefix)
	}
	if s.Precision == 0 && zero {
		digits = nil
	}
	zeros := max(s.Precision-len(digits), 0)
	if s.Verb == 'o' && s.Alt && zeros == 0 && (!zero || digits == nil) {
		zeros = 1
	}
	s.Zero = s.Zero && s.Precision < 0
	return s.number(b, prefix, zeros, digits)
}
