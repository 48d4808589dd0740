package gdbstyle

import (
	"fmt"
	"math"
	"math/bits"
	"strconv"
	"strings"

	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/cxxname"
	"github.com/cqct/cqct/internal/show"
	"github.com/cqct/cqct/internal/stdlib"
	"github.com/cqct/cqct/internal/target"
)

// Scalar prints a number or a pointer.
func (p *Printer) Scalar(t *ctype.Type, bits uint64) string {
	switch bare := t.Strip(); {
	case bare.Reference:
		return p.reference(bare, bits)
	case p.Format != 0 && p.Format != 's':
		return p.formatted(bare, bits)
	case t.PointsToMember():
		return memberPointer(t, int64(bits))
	case t.Resolve().Kind == ctype.Enum:
		return enum(t.Resolve(), bits)
	case bare.Kind == ctype.Ptr && p.isChar(bare.Sub) && bits != 0:
		text, _ := p.CString(bits)
		return p.Address(bits) + " " + text
	case bare.Kind == ctype.Ptr && p.Rust && bits != 0 && stdlib.Of(bare.Sub, p.Program.Model()) != nil:
		return p.Value(target.Object{Type: bare.Sub, Addr: bits})
	case bare.Kind == ctype.Ptr:
		return p.Address(bits)
	case bare.Base == ctype.Bool && bits <= 1:
		return strconv.FormatBool(bits == 1)
	case p.isChar(bare):
		return bare.ScalarText(bits) + " " + quoteChar(byte(bits))
	case bare.Rep.IsFloat():
		return float(math.Float64frombits(bits), bare.Rep.Size())
	default:
		return bare.ScalarText(bits)
	}
}

func (p *Printer) isChar(t *ctype.Type) bool {
	bare := t.Strip()
	return !p.Rust && t.Resolve().Kind == ctype.Basic && bare.Rep.IsInt() && bare.Rep.Size() == 1 && bare.Base != ctype.Bool
}

// Address prints one with the symbol that it lies in.
func (p *Printer) Address(addr uint64) string {
	name := p.Program.Symbolize(addr)
	if name == "" {
		return fmt.Sprintf("%#x", addr)
	}
	symbol := p.Program.ModuleAt(addr).SymbolAt(addr)
	if short := cxxname.Demangle(symbol.Name); symbol.IsFunc() && short != symbol.Name {
		name = Signature(symbol.Name, short) + strings.TrimPrefix(name, short)
	}
	return fmt.Sprintf("%#x <%s>", addr, show.Safe(name))
}

// Signature returns a function of C++ with its parameters, given its symbol and its plain name. A template's result is left out.
func Signature(symbol, name string) string {
	signature := cxxname.Signature(symbol)
	return signature[max(strings.Index(signature, name), 0):]
}

func (p *Printer) reference(t *ctype.Type, addr uint64) string {
	to := target.Object{Type: t.Sub, Addr: addr}
	if text, ok := p.special(to); ok {
		return text
	}
	if p.Summary && !t.Sub.Strip().IsScalar() {
		return "..."
	}
	return fmt.Sprintf("@%#x: %s", addr, p.Value(to))
}

func memberPointer(t *ctype.Type, offset int64) string {
	if offset == -1 {
		return "NULL"
	}
	class := t.MemberClass().Strip()
	for name := range class.FieldNames() {
		if f, _ := class.Field(name); f.Off == offset && !f.NoOff && f.Type.Kind != ctype.Bitfield {
			return show.Safe("&" + class.Name + "::" + name)
		}
	}
	return strconv.FormatInt(offset, 10)
}

// enum prints a constant's name, or those of the flags that make up the value.
func enum(t *ctype.Type, v uint64) string {
	if name, ok := t.EnumName(v); ok {
		return show.Safe(t.Scope + name)
	}
	var names []string
	rest := v
	for _, c := range t.Consts {
		if bits.OnesCount64(c.Bits) > 1 || v == 0 {
			return t.Strip().ScalarText(v)
		}
		if rest&c.Bits != 0 {
			names, rest = append(names, t.Scope+c.Name), rest&^c.Bits
		}
	}
	if rest != 0 {
		names = append(names, fmt.Sprintf("unknown: %#x", rest))
	}
	return show.Safe("(" + strings.Join(names, " | ") + ")")
}

// float prints as many digits as tell any two numbers of a size apart.
func float(f float64, size int) string {
	digits, fraction := 17, math.Float64bits(f)&(1<<52-1)
	if size == 4 {
		digits, fraction = 9, fraction>>29
	}
	sign := ""
	if math.Signbit(f) {
		sign = "-"
	}
	switch {
	case math.IsNaN(f):
		return fmt.Sprintf("%snan(%#x)", sign, fraction)
	case math.IsInf(f, 0):
		return sign + "inf"
	}
	return strconv.FormatFloat(f, 'g', digits, 64)
}

// formatted prints a scalar by the letter in Format. To all but c, a float is its bits; and to f, so is an integer of a float's size.
func (p *Printer) formatted(t *ctype.Type, v uint64) string {
	size := t.Rep.Size()
	switch f := math.Float64frombits(v); {
	case p.Format == 'f' && (t.Rep.IsFloat() || size == 8):
		return float(f, size)
	case p.Format == 'f' && size == 4:
		return float(float64(math.Float32frombits(uint32(v))), size)
	case t.Rep.IsFloat() && p.Format == 'c':
		v = uint64(int64(f))
	case t.Rep.IsFloat() && size == 4:
		v = uint64(math.Float32bits(float32(f)))
	}
	unsigned, signed := ctype.IntRep(size, false, false).Wrap(v), int64(ctype.IntRep(size, true, false).Wrap(v))
	switch p.Format {
	case 'x':
		return fmt.Sprintf("%#x", unsigned)
	case 'z':
		return fmt.Sprintf("0x%0*x", 2*size, unsigned)
	case 'o':
		return fmt.Sprintf("%#o", unsigned)
	case 't':
		return strconv.FormatUint(unsigned, 2)
	case 'u':
		return strconv.FormatUint(unsigned, 10)
	case 'a':
		return p.Address(unsigned)
	case 'c':
		if t.Rep.Signed() {
			return fmt.Sprint(int8(v), " ", quoteChar(byte(v)))
		}
		return fmt.Sprint(byte(v), " ", quoteChar(byte(v)))
	case 'f':
		return t.ScalarText(v)
	}
	return strconv.FormatInt(signed, 10)
}
