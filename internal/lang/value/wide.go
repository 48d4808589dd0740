package value

import (
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/target"
)

// A number that 64 bits cannot hold, such as a long double, is an aggregate that holds a copy of its bytes.

// IsWide reports whether v is such a number.
func (v Value) IsWide() bool { return v.Kind() == KAggregate && v.Shape().Bare.Wide != ctype.Narrow }

// IsNumber reports whether v is a cvalue or a wide number.
func (v Value) IsNumber() bool { return v.Kind() == KCvalue || v.IsWide() }

// Number returns the bytes of a cvalue or a wide number.
func (v Value) Number() ctype.Number {
	s := v.Shape()
	if s.Kind == KCvalue {
		return ctype.NumberOf(s.Bare, v.N)
	}
	return ctype.Number{Type: s.Bare, Bytes: s.Held.(*target.Bytes).Data}
}

// number returns the value of type t that has the given bytes.
func (d *Domain) number(t *ctype.Type, p []byte) Value {
	if bare := t.Strip(); bare.Wide == ctype.Narrow {
		return d.Cvalue(t, bare.Decode(p))
	}
	return d.shape(KAggregate, t, &target.Bytes{Data: p}).Of(0)
}

// convertWide is a cast from or to a wide type.
func convertWide(d *Domain, t *ctype.Type, v Value) (Value, error) {
	if !v.IsNumber() {
		return Nil, errIllegalConversion
	}
	n, err := v.Number().Convert(t.Strip())
	if err != nil {
		return Nil, err
	}
	return d.number(t, n.Bytes), nil
}

// onWide returns a op b for two numbers, at least one of them wide. The result is in the domain of that one.
func (w *World) onWide(op ctype.Op, a, b Value) (Value, error) {
	t, err := ctype.WideOperands(op, a.Shape().Bare, b.Shape().Bare)
	if err != nil {
		return Nil, err
	}
	d := b.Shape().Dom
	if a.IsWide() || op.Shifts() {
		d = a.Shape().Dom
	}
	if a, err = convertWide(d, t, a); err != nil {
		return Nil, err
	}
	switch b, err = convertWide(d, t, b); {
	case err != nil:
		return Nil, err
	case t.Wide == ctype.Narrow:
		return w.Binary(op, a, b)
	case op.Compares():
		return w.Bool(a.Number().Compare(op, b.Number())), nil
	}
	return a.wideUnary(func(n ctype.Number) (ctype.Number, error) { return n.Apply(op, b.Number()) })
}

// wideUnary returns what f makes of wide number v, in the same type.
func (v Value) wideUnary(f func(ctype.Number) (ctype.Number, error)) (Value, error) {
	n, err := f(v.Number())
	return v.Shape().Dom.number(v.Shape().Type, n.Bytes), err
}
