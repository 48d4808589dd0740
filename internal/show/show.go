// Package show prints C objects as a C programmer would want them: structs by
// field, enums by name, strings as text, and pointers followed until they cycle.
package show

import (
	"bytes"
	"errors"
	"fmt"
	"math/bits"
	"slices"
	"strings"

	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/target"
)

// What is left out of a large structure; "..." stands in its place.
const (
	MaxElements = 200 // of an array, and bytes of a string
	maxValues   = 5000
	maxNesting  = 64
)

// A Printer prints the objects of one domain. What cannot be read is printed
// as the reason, in angle brackets.
type Printer struct {
	Mem   target.Memory
	Names target.Names // to name what function pointers point at; may be nil

	// Follow is how many pointers deep to go.
	Follow int

	// OneLine keeps the result on one line.
	OneLine bool

	// Custom, if set, is offered every struct and union first. If it declines, its text goes before the members.
	Custom func(o target.Object) (text string, ok bool)

	// Fatal, if set, picks out the errors that must end the printing. Err is the first.
	Fatal func(error) bool
	Err   error

	seen    map[place]bool // true while it is being printed
	values  int
	nesting int
	inUnion bool
}

type place struct {
	addr uint64
	name string
}

// Symbolizer is a name space that knows the extent of its symbols.
type Symbolizer interface {
	// Symbolize returns "name" or "name+8" for an address inside a symbol, and otherwise "".
	Symbolize(addr uint64) string
}

func (p *Printer) failed(err error) string {
	if p.Fatal != nil && p.Err == nil && p.Fatal(err) {
		p.Err, p.values = err, maxValues
	}
	return "<" + Safe(err.Error()) + ">"
}

// Group puts items between braces.
func (p *Printer) Group(items []string) string {
	if p.OneLine {
		return "{" + strings.Join(items, ", ") + "}"
	}
	return Group("{", items, "}")
}

// Object prints what is at a place.
func (p *Printer) Object(o target.Object) string {
	if p.values++; p.values > maxValues || p.nesting > maxNesting {
		return "..."
	}
	p.nesting++
	defer func() { p.nesting-- }()
	mem := o.In(p.Mem)
	switch t := o.Type.Strip(); {
	case t.IsScalar(), t.Kind == ctype.Bitfield:
		v, err := target.Load(mem, t, o.Addr)
		if err != nil {
			return p.failed(err)
		}
		if t.Kind == ctype.Bitfield && t.Declared != nil {
			return p.Scalar(t.Declared, v)
		} else if t.Kind == ctype.Bitfield {
			return p.Scalar(t.Sub, v)
		}
		return p.Scalar(o.Type, v)
	case t.Kind == ctype.Const:
		return p.Scalar(t.Sub, o.Addr)
	case t.Wide != ctype.Narrow:
		data := make([]byte, t.Size)
		if err := mem.Read(o.Addr, data); err != nil {
			return p.failed(err)
		}
		return t.WideText(data)
	case t.IsAggregate():
		return p.aggregate(o, t)
	case t.Kind == ctype.Array:
		return p.array(o, t)
	case t.Kind == ctype.Func:
		return p.address(o.Addr)
	}
	return "<incomplete type " + o.Type.String() + ">"
}

// Scalar prints a value of a scalar type.
func (p *Printer) Scalar(t *ctype.Type, v uint64) string {
	switch bare := t.Strip(); {
	case int64(v) == -1 && t.PointsToMember():
		return "NULL"
	case t.Resolve().Kind == ctype.Enum:
		return enum(t.Resolve(), v)
	case bare.Kind == ctype.Ptr:
		return p.pointer(bare, v)
	case bare.Base == ctype.Bool && v <= 1:
		return fmt.Sprint(v == 1)
	case IsText(t) && v >= ' ' && v <= '~':
		return fmt.Sprintf("%d '%s'", v, escape(string(rune(v)), `'\`, ""))
	default:
		return bare.ScalarText(v)
	}
}

// IsText reports whether t is a char type, and does not go by a name such as uint8_t.
func IsText(t *ctype.Type) bool {
	for named := t; named != nil && named.Kind == ctype.Typedef; named = named.Sub {
		if strings.Contains(named.Name, "8") {
			return false
		}
	}
	return t.IsChar()
}

// enum prints a constant's name, or those of the flags that make up the value.
func enum(t *ctype.Type, v uint64) string {
	if name, ok := t.EnumName(v); ok {
		return name
	}
	var names []string
	rest := v
	for _, c := range t.Consts {
		if bits.OnesCount64(c.Bits) > 1 {
			return t.Strip().ScalarText(v)
		}
		if rest&c.Bits != 0 {
			names, rest = append(names, c.Name), rest&^c.Bits
		}
	}
	if rest != 0 || len(names) == 0 {
		return t.Strip().ScalarText(v)
	}
	return strings.Join(names, " | ")
}

func (p *Printer) address(addr uint64) string {
	if s, ok := p.Names.(Symbolizer); ok {
		if name := s.Symbolize(addr); name != "" {
			return fmt.Sprintf("%#x <%s>", addr, Safe(name))
		}
	}
	return fmt.Sprintf("%#x", addr)
}

func (p *Printer) pointer(t *ctype.Type, addr uint64) string {
	to := t.Sub.Strip()
	switch {
	case addr == 0:
		return "NULL"
	case IsText(t.Sub) && !t.Reference:
		s, err := target.CString(p.Mem, addr, MaxElements+1)
		if err != nil {
			return fmt.Sprintf("%#x %s", addr, p.failed(err))
		}
		return fmt.Sprintf("%#x %s", addr, Text(s))
	case t.Reference:
	case p.Follow <= 0 || to.Kind == ctype.Void || to.Kind == ctype.Func || to.Kind == ctype.Undef || to.IsAggregate() && !to.Defined():
		return p.address(addr)
	}
	o, class := target.Object{Type: t.Sub, Addr: addr}, ""
	if classes, ok := p.Names.(target.Classifier); ok && to.HasVtable() {
		if whole, err := classes.Dynamic(p.Mem, o); err != nil {
			class = p.failed(err) + " "
		} else if whole.Type.Strip().Name != to.Name {
			o, class = whole, "("+Safe(whole.Type.Name)+") "
		}
	}
	if open, seen := p.seen[place{o.Addr, o.Type.Strip().Name}]; open {
		return p.address(addr) + " <cycle>"
	} else if seen {
		return p.address(addr) + " <shown above>"
	}
	if err := p.Mem.Read(addr, make([]byte, 1)); err != nil {
		return fmt.Sprintf("%#x %s", addr, p.failed(err))
	}
	p.Follow--
	defer func() { p.Follow++ }()
	return p.address(addr) + " -> " + class + p.Object(o)
}

// Text quotes the start of a string.
func Text(s []byte) string {
	if len(s) > MaxElements {
		return Quote(string(s[:MaxElements])) + "..."
	}
	return Quote(string(s))
}

func (p *Printer) aggregate(o target.Object, t *ctype.Type) string {
	if !t.Defined() {
		return "<incomplete type " + t.String() + ">"
	}
	if here := (place{o.Addr, t.Name}); o.Held == nil {
		if p.seen == nil {
			p.seen = map[place]bool{}
		}
		p.seen[here] = true
		defer func() { p.seen[here] = false }()
	}
	if t.Name == "&str" && !p.inUnion && p.Names != nil { // its bytes have no terminator, so its pointer must not be shown as a string of C
		text, _, err := StringOf(p.Mem, p.Names.Model(), o, MaxElements+1)
		if err != nil {
			return p.failed(err)
		}
		return Text(text)
	}
	var remark string
	if p.Custom != nil && !p.inUnion {
		var ok bool
		if remark, ok = p.Custom(o); ok {
			return remark
		}
	}
	if t.Kind == ctype.Union { // at most one member is meant, so no pointer is trusted
		defer func(follow int, inUnion bool) { p.Follow, p.inUnion = follow, inUnion }(p.Follow, p.inUnion)
		p.Follow, p.inUnion = 0, true
	}
	if len(t.Fields()) == 0 && t.Size > 1 && t.Class == nil {
		return p.failed(fmt.Errorf("%s has %d bytes, and no members that are known", t, t.Size))
	}
	if text, ok := p.rustEnum(o, t); ok {
		return remark + text
	}
	var items []string
	for _, f := range t.Fields() {
		if !isPresent(f, o, p.Mem) {
			continue
		}
		label := f.Name + " = "
		if f.Inherited {
			label = "<" + f.Type.Name + "> = "
		} else if f.Name == "" {
			label = ""
		}
		if addr, err := f.Address(o.Addr, o.In(p.Mem).Read); err != nil {
			items = append(items, Safe(label)+p.failed(err))
		} else if text := p.Object(target.Object{Type: f.Type, Addr: addr, Held: o.Held}); text != "{}" || !f.Inherited {
			items = append(items, Safe(label)+text)
		}
		if p.values > maxValues {
			break
		}
	}
	return remark + p.Group(items)
}

// rustEnum prints a type that is nothing but variants as Rust would: None, Some(1) or Point {x = 1}.
func (p *Printer) rustEnum(o target.Object, t *ctype.Type) (string, bool) {
	fields := t.Fields()
	if len(fields) == 0 || slices.ContainsFunc(fields, func(f ctype.Field) bool { return !f.Variant || !f.Type.IsAggregate() }) {
		return "", false
	}
	for _, f := range fields {
		addr, err := f.Address(o.Addr, o.In(p.Mem).Read)
		if errors.Is(err, ctype.ErrOtherVariant) {
			continue
		} else if err != nil {
			return p.failed(err), true
		}
		parts := f.Type.Fields()
		switch {
		case len(parts) == 0:
			return Safe(f.Name), true
		case parts[0].Name != "__0":
			return Safe(f.Name) + " " + p.Object(target.Object{Type: f.Type, Addr: addr, Held: o.Held}), true
		}
		var items []string
		for _, part := range parts {
			items = append(items, p.Object(target.Object{Type: part.Type, Addr: addr + uint64(part.Off), Held: o.Held}))
		}
		return Safe(f.Name) + "(" + strings.Join(items, ", ") + ")", true
	}
	return "", false
}

func (p *Printer) array(o target.Object, t *ctype.Type) string {
	size, err := t.Sub.Sizeof()
	switch {
	case err != nil:
		return p.failed(err)
	case t.Len <= 0:
		return fmt.Sprintf("%#x []", o.Addr)
	case IsText(t.Sub):
		data := make([]byte, min(t.Len, MaxElements+1))
		if err := o.In(p.Mem).Read(o.Addr, data); err != nil {
			return p.failed(err)
		}
		return Text(bytes.TrimRight(data, "\x00"))
	}
	var items []string
	for i := range t.Len {
		if i == MaxElements || p.values > maxValues {
			items = append(items, fmt.Sprintf("... %d more", t.Len-i))
			break
		}
		items = append(items, p.Object(target.Object{Type: t.Sub, Addr: o.Addr + uint64(i*size), Held: o.Held}))
	}
	return p.Group(collapse(items))
}

// collapse writes a long run of equal items once.
func collapse(items []string) (short []string) {
	for len(items) > 0 {
		n := 1
		for n < len(items) && items[n] == items[0] {
			n++
		}
		if n >= 10 {
			short = append(short, fmt.Sprintf("%s <%d times>", items[0], n))
		} else {
			short = append(short, items[:n]...)
		}
		items = items[n:]
	}
	return short
}
