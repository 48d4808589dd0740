package cexpr

import (
	"fmt"
	"math"

	"github.com/cqct/cqct/internal/code/ir"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/stdlib"
	"github.com/cqct/cqct/internal/target"
)

// This file has the operators and methods of the standard libraries' classes. Where plain members
// are enough they become plain C, which a condition can run inside the target.

func (c checker) layout(e *Expr) *stdlib.Layout { return stdlib.Of(e.Type, c.model) }

func (c checker) field(e *Expr, f *ctype.Field) *Expr {
	return c.decay(&Expr{Op: Member, Type: f.Type, A: e, Field: *f})
}

// size returns the number of elements in plain C, or nil. That may name e twice.
func (c checker) size(e *Expr, l *stdlib.Layout) *Expr {
	switch {
	case l.Err != nil || l.Kind > stdlib.Map || e.Assigns() || e.Executes() || e.Calls() > 0:
	case l.Count != nil:
		return c.convert(c.field(e, l.Count), c.model.Bases[ctype.PtrInt])
	case l.End != nil:
		return c.convert(c.binary(ctype.Sub, c.field(e, l.End), c.field(e, l.Data)), c.model.Bases[ctype.PtrInt])
	case l.Data != nil:
		return c.constant(ctype.PtrInt, uint64(l.Data.Type.Strip().Len))
	}
	return nil
}

// plainMethod returns a method in plain C, or nil.
func (c checker) plainMethod(e *Expr, l *stdlib.Layout, name string, operand *Expr) *Expr {
	size, truth := c.size(e, l), c.model.Bases[ctype.Bool]
	switch pointer := l.Kind >= stdlib.Pointer && l.Data != nil; {
	case pointer && name == stdlib.Deref:
		return c.deref(c.field(e, l.Data))
	case pointer && name == stdlib.Truth:
		return c.convert(c.field(e, l.Data), truth)
	case pointer && name == "get":
		return c.field(e, l.Data)
	case size == nil:
	case name == "size" || name == "len" || name == "length":
		return size
	case name == "empty" || name == "is_empty":
		return c.convert(&Expr{Op: Not, Type: c.model.Bases[ctype.Int], A: size}, truth)
	case name == stdlib.Subscript && l.Data != nil && operand.Type.Strip().Kind == ctype.Basic && operand.rep().IsInt():
		index := &Expr{Op: Checked, Type: operand.Type, A: operand, B: size}
		if l.IsTerminated() {
			index.Bits = 1
		}
		if array := (&Expr{Op: Member, Type: l.Data.Type, A: e, Field: *l.Data}); array.Type.Strip().Kind == ctype.Array {
			return &Expr{Op: Element, Type: l.Elem, A: array, B: index, Bits: uint64(must(l.Elem.Sizeof()))}
		}
		return c.deref(c.binary(ctype.Add, c.field(e, l.Data), index))
	}
	return nil
}

// libraryMethod applies a method or an operator to an object that has a layout.
func (c checker) libraryMethod(e *Expr, name string, args ...*Expr) *Expr {
	l := c.layout(e)
	m := must(l.Method(name))
	var operand *Expr
	switch {
	case m.Operand && len(args) != 1:
		fail("%s takes one argument, and %d were given", name, len(args))
	case !m.Operand && len(args) != 0:
		fail("%s takes no arguments", name)
	case m.Operand && c.isText(args[0]):
		operand = args[0]
	case m.Operand:
		operand = c.value(args[0])
	}
	if plain := c.plainMethod(e, l, name, operand); plain != nil {
		return plain
	}
	if operand != nil && operand.IsObject() && operand.Op != String {
		operand = &Expr{Op: Text, Type: operand.Type, A: operand, Layout: c.layout(operand)}
	}
	return &Expr{Op: Library, Type: m.Result, Name: name, Method: m, A: e, B: operand}
}

// isText reports whether e is a literal or a library's string.
func (c checker) isText(e *Expr) bool {
	l := c.layout(e)
	return e.Op == String || l != nil && l.Kind == stdlib.Text
}

// pointsAt reports whether e is a smart pointer, an optional or an iterator, and what it holds has a member.
func (c checker) pointsAt(e *Expr, member string) bool {
	l := c.layout(e)
	if l == nil {
		return false
	}
	_, own := e.Type.Field(member)
	if l.Err != nil || l.Kind < stdlib.Pointer || l.Elem == nil {
		return l.Err != nil && !own // so that the error is that of the layout
	}
	_, theirs := l.Elem.Field(member)
	return theirs || !own
}

// condition is scalar for an operand that is only tested, as a smart pointer, an optional or a pointer to a member can be.
func (c checker) condition(e *Expr) *Expr {
	if l := c.layout(e); l != nil && l.Kind > stdlib.Map {
		return c.value(c.libraryMethod(e, stdlib.Truth))
	}
	if e.Type.PointsToMember() {
		return c.binary(ctype.Ne, c.value(e), c.nullMember())
	}
	return c.value(e)
}

func (c checker) nullMember() *Expr { return c.constant(ctype.Long, math.MaxUint64) }

// comparison compares numbers, pointers, smart pointers and strings.
func (c checker) comparison(op ctype.Op, x, y *Expr) *Expr {
	if c.isText(x) && x.Op != String || c.isText(y) && y.Op != String {
		order := &Expr{Op: Order, Type: c.model.Bases[ctype.Int], A: c.comparedText(x), B: c.comparedText(y)}
		return c.binary(op, order, c.constant(ctype.Int, 0))
	}
	x, y = c.compared(x, y), c.compared(y, x)
	x, y = c.upcast(x, y.Type), c.upcast(y, x.Type)
	return c.binary(op, x, y)
}

// compared returns the value by which e is compared with another operand.
func (c checker) compared(e, other *Expr) *Expr {
	if l := c.layout(e); l != nil && l.Kind == stdlib.Pointer {
		return c.value(c.libraryMethod(e, "get"))
	}
	if other.Type.PointsToMember() && e.Op == Const && e.Bits == 0 {
		return c.nullMember()
	}
	return c.value(e)
}

func (c checker) comparedText(e *Expr) *Expr {
	switch {
	case e.Op == String:
		return e
	case c.isText(e):
		return &Expr{Op: Text, Type: e.Type, A: e, Layout: c.layout(e)}
	}
	if e = c.value(e); !e.Type.IsCharPointer() {
		fail("a string cannot be compared with %s", e.Type)
	}
	return e
}

// library evaluates a Library.
func (e *Expr) library(env Env) (o target.Object, err error) {
	if o, err = e.A.Object(env); err != nil {
		return o, err
	}
	var operand stdlib.Operand
	switch {
	case e.B == nil:
	case e.B.Op == String || e.B.Op == Text:
		operand.Text, err = e.B.text(env, maxString)
	default:
		operand.Type = e.B.Type
		operand.Bits, err = e.B.Value(env)
	}
	if err != nil {
		return o, err
	}
	return e.Method.Call(env, o, operand)
}

// checked gives subscript i, if that is within a size.
func (e *Expr) checked(i, size uint64) (uint64, error) {
	switch signed := int64(ctype.IntRep(e.B.rep().Size(), true, false).Wrap(size)); {
	case signed < 0:
		return 0, stdlib.Damage(fmt.Sprint("the container is damaged: its length is ", signed))
	case i >= size+e.Bits:
		return 0, stdlib.OutOfRange(e.Type, i, size)
	}
	return i, nil
}

// checked refuses a subscript that is out of range, so that the debugger works the expression out and says so.
func (l lowering) checked(e *Expr) *ir.Expr {
	return ir.With(l.value(e.B), func(size *ir.Expr) *ir.Expr {
		return ir.With(l.value(e.A), func(i *ir.Expr) *ir.Expr {
			within := ir.Calc(ctype.Lt, false, i, size.Plus(int64(e.Bits))).And(ir.Calc(ctype.Ge, true, size, ir.Int(0)))
			return ir.If(within, i, ir.Refuse())
		})
	})
}
