// Package gdbstyle writes values and types as gdb does, for the commands that are gdb's.
package gdbstyle

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/debuginfo"
	"github.com/cqct/cqct/internal/debuginfo/dwarf"
	"github.com/cqct/cqct/internal/show"
	"github.com/cqct/cqct/internal/target"
)

// repeatThreshold is the longest run of equal elements that is written out.
const repeatThreshold = 10

// maxDepth bounds the nesting of aggregates.
const maxDepth = 20

// A Printer prints the objects of one program. What cannot be read is printed as the reason, in angle brackets.
type Printer struct {
	Mem     target.Memory
	Program *debuginfo.Program

	Format   byte // one of print's letters, or 0
	CXX      bool // the frame's language is C++
	Rust     bool // it is Rust, where a byte is a number and a reference is a pointer
	Pretty   bool // a member to a line
	Summary  bool // aggregates are left out, as in a backtrace
	Elements int  // how many of an array or a string are shown

	// Custom, if set, is offered every struct and union first.
	Custom func(o target.Object) (text string, ok bool)

	depth   int
	inUnion bool
}

// Failure returns why a value is not shown.
func Failure(err error) string {
	if errors.Is(err, dwarf.ErrOptimisedOut) {
		return "<optimized out>"
	}
	return "<error: " + show.Safe(err.Error()) + ">"
}

// Typed is Value, with the type before a pointer or a reference, as print has it.
func (p *Printer) Typed(o target.Object) string {
	text := p.Value(o)
	switch t := o.Type.Strip(); {
	case t.Kind == ctype.Func:
		return "{" + p.TypeName(o.Type) + "} " + text
	case t.Kind != ctype.Ptr || p.Format != 0 || p.Rust && !strings.HasPrefix(text, "0x") || strings.HasPrefix(text, "<"):
	case t.Reference && strings.HasPrefix(text, "@"), !t.Reference && (o.Type.Kind != ctype.Ptr || t.Sub.Kind != ctype.Basic || t.Sub.Base != ctype.Char):
		return "(" + p.TypeName(o.Type) + ") " + text
	}
	return text
}

// Value prints an object.
func (p *Printer) Value(o target.Object) string {
	switch t := o.Type.Strip(); {
	case t.IsScalar(), t.Kind == ctype.Bitfield:
		bits, err := target.Load(o.In(p.Mem), t, o.Addr)
		if _, implied := target.Implied(err, t); implied {
			return "<synthetic pointer>"
		} else if err != nil {
			return Failure(err)
		}
		if t.Kind == ctype.Bitfield {
			return p.Scalar(cmp.Or(t.Declared, t.Sub), bits)
		}
		return p.Scalar(o.Type, bits)
	case t.Kind == ctype.Const:
		return p.Scalar(t.Sub, o.Addr)
	case t.Wide != ctype.Narrow:
		return p.wide(o, t)
	case t.IsAggregate():
		return p.aggregate(o, t)
	case t.Kind == ctype.Array:
		return p.array(o, t)
	case t.Kind == ctype.Func:
		return p.Address(o.Addr)
	case t.Kind == ctype.Void:
		return "void"
	}
	return "<incomplete type>"
}

func (p *Printer) wide(o target.Object, t *ctype.Type) string {
	data := make([]byte, t.Size)
	if err := o.In(p.Mem).Read(o.Addr, data); err != nil {
		return Failure(err)
	}
	if p.Format != 'x' || t.Wide != ctype.WideInt && t.Wide != ctype.WideUint {
		return t.WideText(data)
	}
	if !t.Big {
		slices.Reverse(data)
	}
	return "0x" + cmp.Or(strings.TrimLeft(fmt.Sprintf("%x", data), "0"), "0")
}

// group puts items between braces. With lines set, each has its own.
func group(items []string, lines bool) string {
	if !lines {
		return "{" + strings.Join(items, ", ") + "}"
	}
	return "{\n  " + strings.ReplaceAll(strings.Join(items, ",\n"), "\n", "\n  ") + "\n}"
}

func (p *Printer) aggregate(o target.Object, t *ctype.Type) string {
	switch {
	case !t.Defined():
		return "<incomplete type>"
	case p.depth == maxDepth:
		return "{...}"
	}
	p.depth++
	defer func() { p.depth-- }()
	if text, ok := p.special(o); ok {
		return text
	}
	if p.Summary {
		return "..."
	}
	if t.Kind == ctype.Union {
		defer func(was bool) { p.inUnion = was }(p.inUnion)
		p.inUnion = true
	}
	var items []string
	own := false
	for _, f := range p.members(t) {
		addr, err := f.Address(o.Addr, o.In(p.Mem).Read)
		if errors.Is(err, ctype.ErrOtherVariant) || f.Inherited && isPairsBase(f.Type) {
			continue
		}
		member := target.Object{Type: f.Type, Addr: addr, Held: o.Held}
		if f.Static != "" {
			member.Held = nil
		}
		own = own || !f.Inherited
		switch {
		case err != nil && f.Static != "":
			items = append(items, label(f)+"<optimized out>")
		case err != nil:
			items = append(items, label(f)+Failure(err))
		case f.Static != "" && ctype.Equal(f.Type.Strip(), t):
			items = append(items, label(f)+"<same as static member of an already seen type>")
		case f.Variant && t.Rust != nil:
			return p.variant(f.Name, member)
		default:
			items = append(items, label(f)+p.Value(member))
		}
	}
	if !own && t.Rust == nil {
		items = append(items, "<No data fields>")
	}
	return group(items, p.Pretty && own)
}

func (p *Printer) members(t *ctype.Type) []ctype.Field {
	if t.Class == nil {
		return t.Fields()
	}
	return slices.Concat(t.Fields(), t.Class.Statics)
}

// isPairsBase reports whether t is the empty base that a library gives std::pair.
func isPairsBase(t *ctype.Type) bool {
	return strings.HasPrefix(t.Name, "std::__pair_base<") || strings.HasPrefix(t.Name, "std::__1::__non_trivially_copyable_base<")
}

func label(f ctype.Field) string {
	switch {
	case f.Inherited:
		return show.Safe("<" + f.Type.Name + "> = ")
	case f.Static != "":
		return show.Safe("static " + f.Name + " = ")
	case f.Name == "":
		return ""
	}
	return show.Safe(f.Name + " = ")
}

// variant prints one of a Rust enum: None, Some(1) or Point {x = 1}.
func (p *Printer) variant(name string, o target.Object) string {
	parts := o.Type.Strip().Fields()
	switch {
	case len(parts) == 0:
		return show.Safe(name)
	case parts[0].Name != "__0":
		return show.Safe(name) + " " + p.Value(o)
	}
	var items []string
	for _, part := range parts {
		items = append(items, p.Value(target.Object{Type: part.Type, Addr: o.Addr + uint64(part.Off), Held: o.Held}))
	}
	return show.Safe(name) + "(" + strings.Join(items, ", ") + ")"
}

func (p *Printer) array(o target.Object, t *ctype.Type) string {
	size, err := t.Sub.Sizeof()
	switch {
	case err != nil:
		return Failure(err)
	case t.Len <= 0:
		return p.Scalar(p.Program.Model().PointerTo(t.Sub), o.Addr)
	case p.isChar(t.Sub) && (p.Format == 0 || p.Format == 's') && !t.Vector:
		return p.chars(o, t.Len)
	case p.Summary:
		return "..."
	}
	element := func(i int64) target.Object {
		return target.Object{Type: t.Sub, Addr: o.Addr + uint64(i*size), Held: o.Held}
	}
	var items []string
	var i int64
	for shown := 0; i < t.Len && shown < p.Elements; {
		n := p.run(element(i), size, t.Len-i)
		if n <= repeatThreshold {
			items, i, shown = append(items, p.Value(element(i))), i+1, shown+1
			continue
		}
		items, i, shown = append(items, fmt.Sprintf("%s <repeats %d times>", p.Value(element(i)), n)), i+n, shown+repeatThreshold
	}
	if i < t.Len {
		items[len(items)-1] += "..."
	}
	return group(items, false)
}

// run counts how many of some elements have the bytes of the first.
func (p *Printer) run(first target.Object, size, count int64) (n int64) {
	const largest = 1 << 20
	if size == 0 || size > largest {
		return 1
	}
	mem, want, next := first.In(p.Mem), make([]byte, size), make([]byte, size)
	if mem.Read(first.Addr, want) != nil {
		return 1
	}
	for n = 1; n < count && mem.Read(first.Addr+uint64(n*size), next) == nil && bytes.Equal(want, next); {
		n++
	}
	return n
}
