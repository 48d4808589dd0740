// Package declare builds types and name spaces from their syntax.
package declare

import (
	"errors"

	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/lang/compile"
	"github.com/cqct/cqct/internal/lang/syntax"
	"github.com/cqct/cqct/internal/lang/value"
)

// A reader turns declarations, whose shape the compiler has checked, into
// type names. It keeps the first error and carries on.
type reader struct {
	w      *value.World
	index  map[*syntax.Node]int
	values []value.Value
	err    error

	// Inside @names, definitions go to body, and names are resolved as they are read.
	body *Body

	skipBounds bool
}

// TypeName returns the name form of a type, given the values of its operands.
func TypeName(w *value.World, o *compile.Operands, values []value.Value) (*ctype.Type, error) {
	r := reader{w: w, index: o.Index, values: values}
	return r.specifier(o.Node), r.err
}

// Innermost returns the name of the base type, typedef or tag around which a type is built.
func Innermost(w *value.World, o *compile.Operands) (*ctype.Type, error) {
	r := reader{w: w, skipBounds: true}
	return r.specifier(o.Node.Kid[0]), r.err
}

func (r *reader) fail(err error) {
	if r.err == nil {
		r.err = err
	}
}

// operand returns the value of an expression, or nil if n is absent.
func (r *reader) operand(n *syntax.Node) value.Value {
	switch {
	case n == nil:
		return value.Nil
	case n.Kind == syntax.Val:
		return r.w.FromLiteral(n.Val)
	}
	return r.values[r.index[n]]
}

func (r *reader) count(n *syntax.Node, what string) value.Value {
	v := r.operand(n)
	if !v.IsInt() || int64(v.N) < 0 {
		r.fail(errors.New(what + " must be a non-negative integer"))
		return r.w.Int(0)
	}
	return v
}

func (r *reader) named(kind ctype.Kind, name string) *ctype.Type {
	if r.body != nil {
		return r.body.named(value.TypeKey{Kind: kind, Name: name})
	}
	return ctype.Named(kind, name)
}

func (r *reader) specifier(n *syntax.Node) *ctype.Type {
	switch n.Kind {
	case syntax.Val:
		v := r.operand(n)
		if v.Kind() != value.KCtype {
			r.fail(errors.New("bad type specifier"))
			return r.w.Lit.Model().Void
		}
		if r.body != nil {
			return r.body.Resolve(v.Type())
		}
		return v.Type()
	case syntax.Base:
		switch b := syntax.BaseOf(n); {
		case b == ctype.VoidBase:
			return r.w.Lit.Model().Void
		case b == ctype.Char && syntax.IsSignedChar(n):
			if r.body != nil {
				return r.body.model.SignedChar()
			}
			return &ctype.Type{Kind: ctype.Basic, Base: b, Name: ctype.SignedChar}
		case r.body != nil:
			return r.body.model.Bases[b]
		default:
			return &ctype.Type{Kind: ctype.Basic, Base: b}
		}
	case syntax.Typename:
		_, t := r.declarator(n.Kid[1], r.specifier(n.Kid[0]))
		return t
	case syntax.Tickt:
		return r.specifier(n.Kid[1])
	case syntax.Typedef:
		if n.Kid[0].Kind != syntax.ID {
			return r.specifier(n.Kid[0])
		}
	default:
		if n.Kid[1] != nil {
			r.definition(n)
		}
	}
	return r.named(n.Kind.TypeKind(), n.Kid[0].Name())
}

// declarator wraps t as n says, and returns the declared name too.
func (r *reader) declarator(n *syntax.Node, t *ctype.Type) (string, *ctype.Type) {
	for ; n != nil && n.Kind != syntax.ID; n = n.Kid[0] {
		switch {
		case n.Kind == syntax.Ptr && r.body != nil:
			t = r.body.model.PointerTo(t)
		case n.Kind == syntax.Ptr:
			t = &ctype.Type{Kind: ctype.Ptr, Sub: t}
		case n.Kind == syntax.Fun:
			t = &ctype.Type{Kind: ctype.Func, Sub: t, Params: r.fields(n.Kid[1])}
		case n.Kid[1] == nil || r.skipBounds:
			t = ctype.ArrayOf(t, ctype.Unknown)
		default:
			bound := r.count(n.Kid[1], "an array bound")
			t = ctype.ArrayOf(t, int64(bound.N))
			t.Attr = &value.Attr{Given: bound}
		}
	}
	return n.Name(), t
}

// fields returns the members or parameters that a list declares.
func (r *reader) fields(list *syntax.Node) []ctype.Field {
	n := 0
	for range list.Items() {
		n++
	}
	return r.appendFields(list, make([]ctype.Field, 0, n))
}

func (r *reader) appendFields(list *syntax.Node, all []ctype.Field) []ctype.Field {
	for n := range list.Items() {
		switch n.Kind {
		case syntax.Bitfield:
			all = append(all, r.bitfield(n))
		case syntax.Decls, syntax.Typedefs:
			all = r.declaration(n, all)
		default:
			all = r.appendFields(n, all)
		}
	}
	return all
}

// declaration appends a field for each declarator of n, or a nameless one if there is none.
func (r *reader) declaration(n *syntax.Node, all []ctype.Field) []ctype.Field {
	attr, spec := r.operand(n.Kid[2]), r.specifier(n.Kid[0])
	declare := func(d *syntax.Node) {
		var f ctype.Field
		f.Name, f.Type = r.declarator(d, spec)
		r.fail(value.SetOffset(&f, attr))
		all, attr = append(all, f), value.Nil
	}
	if n.Kid[1].Kind == syntax.Null {
		declare(nil)
	}
	for d := range n.Declarators() {
		declare(d)
	}
	return all
}

func (r *reader) bitfield(n *syntax.Node) (f ctype.Field) {
	name, container := r.declarator(n.Kid[1], r.specifier(n.Kid[0]))
	f.Name, f.NoOff = name, true
	f.Type = &ctype.Type{Kind: ctype.Bitfield, Sub: container, Width: int(r.count(n.Kid[3], "a bit-field's width").N)}
	if n.Kid[2] != nil {
		at := r.count(n.Kid[2], "a bit-field's position")
		f.Type.Pos = int(at.N % 32)
		r.fail(value.SetOffset(&f, at.Shape().Of(at.N/32*4)))
	}
	return f
}
