package value

import (
	"bytes"
	"cmp"
	"fmt"

	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/stdlib"
	"github.com/cqct/cqct/internal/target"
)

// Layout returns that of an aggregate of the standard library of C++ or Rust, and otherwise nil.
func (v Value) Layout() *stdlib.Layout {
	if v.Kind() != KAggregate {
		return nil
	}
	return stdlib.Of(v.Shape().Bare, v.Shape().Dom.Model())
}

// Truth is True for a condition, in which a smart pointer or an optional that holds nothing is false too, as is Rust's None.
func (v Value) Truth() (bool, error) {
	if v.Kind() != KAggregate || v.IsWide() {
		return v.True(), nil
	}
	memory := v.Shape().Dom.Space.Observed()
	l := v.Layout()
	if l == nil {
		variant, _, err := stdlib.Chosen(memory, v.Object())
		return variant != "None", err
	}
	if !l.IsNullable() {
		return true, nil
	}
	place, err := CallLibrary(v, stdlib.Truth)
	if err != nil {
		return false, err
	}
	holds, err := Load(place)
	return holds.True(), err
}

// CallLibrary applies a method or an operator to a value that has a Layout, and returns an lvalue.
func CallLibrary(v Value, name string, args ...Value) (Value, error) {
	m, err := v.Layout().Method(name)
	switch {
	case err != nil:
		return Nil, err
	case m.Operand && len(args) != 1, !m.Operand && len(args) != 0:
		return Nil, fmt.Errorf("wrong number of arguments to %s", name)
	}
	var operand stdlib.Operand
	if m.Operand {
		if operand, err = operandOf(args[0]); err != nil {
			return Nil, err
		}
	}
	d := v.Shape().Dom
	o, err := m.Call(d.Space.Observed(), v.Object(), operand)
	if err != nil {
		return Nil, err
	}
	return d.Lvalue(o), nil
}

func operandOf(v Value) (stdlib.Operand, error) {
	if v.Kind() == KCvalue {
		return stdlib.Operand{Type: v.Shape().Type, Bits: v.N}, nil
	}
	text, ok, err := textOf(v)
	if !ok {
		err = fmt.Errorf("a subscript or a key must be a number, a pointer or a string, and this is %s", v.Describe())
	}
	return stdlib.Operand{Text: text}, err
}

// pointsAt reports whether v is a smart pointer, an optional or an iterator, and a member is rather that of what it holds than its own.
func (v Value) pointsAt(member string) bool {
	l := v.Layout()
	if l == nil {
		return false
	}
	_, own := v.Shape().Bare.Field(member)
	if l.Err != nil || l.Kind < stdlib.Pointer || l.Elem == nil {
		return l.Err != nil && !own // so that the error is that of the layout
	}
	_, theirs := l.Elem.Field(member)
	return theirs || !own
}

// dotOf returns x.name for an aggregate: a member or, in one of the library, a method. Rust also looks through its pointers.
func (w *World) dotOf(x Value, name *Cid) (Value, error) {
	place, err := Field(x, name)
	l := x.Layout()
	if err == nil || l == nil {
		return place, err
	}
	if _, missing := l.Method(name.Name); missing == nil {
		return w.Bind(x, name.Name), nil
	}
	if x.Shape().Bare.Rust != nil && x.pointsAt(name.Name) {
		return w.Through(x, name)
	}
	return place, err
}

// Through is Arrow, and also finds the methods of the library's classes.
func (w *World) Through(p Value, name *Cid) (Value, error) {
	place, err := Arrow(p, name)
	if err == nil {
		return place, nil
	}
	object, failed := Deref(p)
	if failed == nil && object.Shape().Bare.IsAggregate() {
		if object, failed = Load(object); failed == nil && object.Layout() != nil {
			return w.dotOf(object, name)
		}
	}
	return place, err
}

// orderTexts compares a library's string with another string. It returns false for any other operands.
func orderTexts(a, b Value) (order int, ok bool, err error) {
	if a.Layout() == nil && b.Layout() == nil {
		return 0, false, nil
	}
	left, isText, err := textOf(a)
	right, bothText, otherErr := textOf(b)
	return bytes.Compare(left, right), isText && bothText, cmp.Or(err, otherErr)
}

// observed is memory whose cache wants to know whose members are used.
type observed struct {
	target.Memory
	observe func(*ctype.Type, uint64)
}

func (o observed) ObserveObject(t *ctype.Type, addr uint64) { o.observe(t, addr) }
func (o observed) Write(addr uint64, p []byte) error        { return target.Write(o.Memory, addr, p) }

// Observed returns the memory through which a container should be read.
func (s *Space) Observed() target.Memory {
	if s.Cache == nil || s.Cache.ObserveObject == nil {
		return s.Mem
	}
	return observed{s.Mem, s.Cache.ObserveObject}
}
