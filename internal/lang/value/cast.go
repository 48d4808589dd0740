package value

import (
	"errors"

	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/target"
)

var errIllegalConversion = errors.New("illegal conversion")

// Castable returns v as the operand of a type cast: a string becomes a void*
// into its own bytes.
func (w *World) Castable(v Value) (Value, error) {
	switch v.Kind() {
	case KCvalue, KAggregate, KLvalue:
		return v, nil
	case KString:
		d := NewDomain(w.Lit.NS, NewStringSpace(v.Str()), "")
		return d.Pointer(d.Model().Void, 0), nil
	}
	return Nil, errIllegalConversion
}

// Cast converts a Castable value to definition t, in its own domain. An
// lvalue, or an aggregate cast to another, keeps its place and takes the type.
func Cast(t *ctype.Type, v Value) (Value, error) {
	s, to := v.Shape(), t.Strip()
	switch {
	case s.Kind == KLvalue, s.Kind == KAggregate && to.IsAggregate():
		return s.Dom.shape(s.Kind, t, s.Held).Of(v.N), nil
	case to.Kind != ctype.Basic && to.Kind != ctype.Ptr:
		return Nil, errors.New("bad type conversion")
	case to.Wide != ctype.Narrow:
		return convertWide(s.Dom, t, v)
	case !to.IsScalar():
		return Nil, errors.New("attempt to cast to undefined type")
	}
	bits, err := convert(v, to)
	if to.Kind == ctype.Ptr && s.PointsAtClass() && err == nil {
		bits, err = castClass(v, to.Sub)
	}
	return s.Dom.Cvalue(t, bits), err
}

// convert returns the bits of a cvalue, or of a wide number, in stripped scalar type to.
func convert(v Value, to *ctype.Type) (uint64, error) {
	s := v.Shape()
	if s.Kind == KCvalue {
		return ctype.Convert(v.N, s.Rep, to), nil
	}
	v, err := convertWide(s.Dom, to, v)
	return v.N, err
}

// Xcast returns {x}v.
func (w *World) Xcast(x, v Value) (Value, error) {
	if x.Kind() == KCtype {
		v, err := w.Castable(v)
		if err != nil {
			return Nil, err
		}
		t := x.Type()
		if t.Kind == ctype.Ptr && t.Rep == ctype.NoRep && t.Sub.Kind == ctype.Void && v.IsPointer() {
			t = ctype.PointerTo(v.Shape().Dom.Model().Void, v.Shape().Rep)
		}
		return Cast(t, v)
	}
	if v.Kind() != KCvalue {
		return Nil, errIllegalConversion
	}
	s := v.Shape()
	var d *Domain
	switch x.Kind() {
	case KDomain:
		d = x.Domain()
	case KNamespace:
		d = NewDomain(x.Namespace(), s.Dom.Space, "")
	case KSpace:
		d = NewDomain(s.Dom.NS, x.Space(), "")
	default:
		return Nil, errors.New("bad operand 1 to extended cast operator")
	}
	t, err := w.typeIn(d, s.Type)
	if err != nil {
		return Nil, err
	}
	return d.Cvalue(t, ctype.Convert(v.N, s.Rep, t.Strip())), nil
}

// ContainerOf returns a pointer to the t whose member field p points at.
func ContainerOf(p Value, t *ctype.Type, field string) (Value, error) {
	if p.Kind() != KCvalue || !p.IsInt() {
		return Nil, errors.New("operand 1 to @containerof must be a pointer")
	}
	f, err := target.Field(t, field)
	if err != nil {
		return Nil, err
	}
	if f.NoOff {
		return Nil, errors.New("field lacks offset: " + field)
	}
	return p.Shape().Dom.Pointer(t, p.N-uint64(f.Off)), nil
}

// TypeOf returns the type of a cvalue, an aggregate or an lvalue; a ctype stands for itself.
func TypeOf(v Value, operator string) (*ctype.Type, error) {
	switch v.Kind() {
	case KCvalue, KAggregate, KLvalue:
		return v.Shape().Type, nil
	case KCtype:
		return v.Type(), nil
	}
	return nil, errors.New("operand 1 to " + operator + " must be a ctype or cvalue")
}
