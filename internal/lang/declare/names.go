package declare

import (
	"errors"

	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/lang/compile"
	"github.com/cqct/cqct/internal/lang/syntax"
	"github.com/cqct/cqct/internal/lang/value"
	"github.com/cqct/cqct/internal/target"
)

// Names evaluates an @names expression. It also returns the names that stayed undefined.
func Names(w *value.World, parent value.Value, o *compile.Operands, values []value.Value) (*value.Namespace, []*ctype.Type, error) {
	if parent.Kind() != value.KNamespace {
		return nil, nil, errors.New("operand 1 to mknsraw must be a namespace")
	}
	r := reader{w: w, index: o.Index, values: values}
	body, err := NewBody(parent.Namespace().Names, r.defined(o.Node, nil))
	if err != nil {
		return nil, nil, err
	}
	r.body = body
	if r.declarations(o.Node); r.err != nil {
		return nil, nil, r.err
	}
	return body.Finish("")
}

// defined appends the names of the types that a list of declarations defines.
func (r *reader) defined(list *syntax.Node, keys []value.TypeKey) []value.TypeKey {
	for n := range list.Items() {
		if n.IsList() {
			keys = r.defined(n, keys)
			continue
		}
		if spec := n.Kid[0]; spec.Kind >= syntax.Struct && spec.Kind <= syntax.Enum && spec.Kid[1] != nil {
			if keys = append(keys, value.TypeKey{Kind: spec.Kind.TypeKind(), Name: spec.Kid[0].Name()}); spec.Kind != syntax.Enum {
				keys = r.defined(spec.Kid[1], keys)
			}
		}
		if n.Kind == syntax.Bitfield {
			continue
		}
		for d := range n.Declarators() {
			for ; d != nil && d.Kind != syntax.ID; d = d.Kid[0] {
				if d.Kind == syntax.Fun {
					keys = r.defined(d.Kid[1], keys)
				}
			}
			if n.Kind == syntax.Typedefs {
				keys = append(keys, value.TypeKey{Kind: ctype.Typedef, Name: d.Name()})
			}
		}
	}
	return keys
}

func (r *reader) declarations(list *syntax.Node) {
	var declared []ctype.Field
	for n := range list.Items() {
		switch {
		case n.IsList():
			r.declarations(n)
		case n.Kind == syntax.Bitfield:
			r.fail(errors.New("a bit-field must be a member"))
		case n.Kid[1].Kind == syntax.Null:
			if n.Kid[0].Kid[1] != nil {
				r.specifier(n.Kid[0])
			}
		default:
			declared = r.declaration(n, declared[:0])
			for _, f := range declared {
				if n.Kind == syntax.Decls {
					r.body.AddSym(value.FieldSymbol(f))
				} else if t := r.body.Claim(value.TypeKey{Kind: ctype.Typedef, Name: f.Name}); t != nil {
					t.Sub = f.Type
				}
			}
		}
	}
}

// definition reads the body of a struct, union or enum. A repeated one is read and dropped.
func (r *reader) definition(n *syntax.Node) {
	t := r.body.Claim(value.TypeKey{Kind: n.Kind.TypeKind(), Name: n.Kid[0].Name()})
	if n.Kind == syntax.Enum {
		if t != nil {
			r.enum(n, t)
		}
		return
	}
	fields, attr := r.fields(n.Kid[1]), r.operand(n.Kid[2])
	if attr.IsNil() && len(fields) == 0 {
		attr = r.w.Int(0)
	}
	if t != nil {
		r.fail(DefineAggregate(t, fields, attr))
	}
}

// DefineAggregate gives struct or union t its members, and its size as an attribute.
func DefineAggregate(t *ctype.Type, fields []ctype.Field, attr value.Value) error {
	size, err := value.Offset(attr)
	if t.Define(fields); !size.IsNil() {
		t.Size = int64(size.N)
	}
	t.Attr = &value.Attr{Given: attr}
	return err
}

func (r *reader) enum(n *syntax.Node, t *ctype.Type) {
	var names []string
	var values []value.Value
	next := compile.Enumerator{}
	for e := range n.Kid[1].Items() {
		if e.Kid[1] != nil {
			next.Init, next.Steps = e.Kid[1], 0
		}
		v, err := r.enumerator(&next)
		if r.fail(err); err != nil {
			return
		}
		names, values = append(names, e.Kid[0].Name()), append(values, v)
		next.Steps++
	}
	r.body.DefineEnum(t, names, values)
}

// Enumerator returns the value of an enum constant that is used by its bare name.
func Enumerator(w *value.World, e *compile.Enumerator, values []value.Value) (value.Value, error) {
	r := reader{w: w, index: e.In.Index, values: values}
	return r.enumerator(e)
}

func (r *reader) enumerator(e *compile.Enumerator) (value.Value, error) {
	v := r.w.Literal(ctype.UInt, 0)
	if e.Init != nil {
		v = r.operand(e.Init)
	}
	switch {
	case !v.IsInt() || v.IsPointer():
		return value.Nil, errors.New("an enum constant must be an integer")
	case e.Steps == 0:
		return v, nil
	case v.IsNegative():
		return r.w.Binary(ctype.Add, v, r.w.Int(e.Steps))
	}
	return r.w.Binary(ctype.Add, v, r.w.Literal(ctype.UInt, uint64(e.Steps)))
}

// DefineEnum gives enum t its constants, which become symbols too. Its
// integer type is what the usual conversions make of int and all the values.
func (b *Body) DefineEnum(t *ctype.Type, names []string, values []value.Value) {
	t.Sub = b.model.Bases[ctype.Int]
	for _, v := range values {
		t.Sub = b.model.Usual(t.Sub, b.model.Promote(b.model.Bases[v.Shape().Bare.Base]))
	}
	for i, v := range values {
		t.Consts = append(t.Consts, ctype.Enumerator{Name: names[i], Bits: t.Sub.Rep.Wrap(v.N)})
	}
	b.AddConstants(t)
}

// AddConstants marks enum t defined, and makes its constants symbols.
func (b *Body) AddConstants(t *ctype.Type) {
	constant := &ctype.Type{Kind: ctype.Const, Sub: t}
	t.Define(nil)
	for _, c := range t.Consts {
		b.AddSym(&target.Symbol{Name: c.Name, Object: target.Object{Type: constant, Addr: c.Bits}})
	}
}
