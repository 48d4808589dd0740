package value

import (
	"errors"
	"fmt"

	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/suggest"
)

// Natural returns v as an index or a count. It is operand n, from 1, of the named function.
func Natural(v Value, n int, function string) (uint64, error) {
	switch {
	case v.Kind() != KCvalue:
		return 0, fmt.Errorf("operand %d to %s must be a cvalue", n, function)
	case !v.IsInt() || v.IsNegative():
		return 0, fmt.Errorf("operand %d to %s must be a non-negative integer", n, function)
	}
	return v.N, nil
}

// position returns index i if it is below limit.
func position(i Value, limit int, function string) (int, error) {
	n, err := Natural(i, 2, function)
	if err == nil && n >= uint64(limit) {
		err = errors.New(function + " out of bounds")
	}
	return int(n), err
}

// Get returns element i of a container.
func (w *World) Get(c, i Value) (Value, error) {
	switch c.Kind() {
	case KList, KVector:
		function := "listref"
		if c.Kind() == KVector {
			function = "vecref"
		}
		n, err := position(i, len(c.List().Items), function)
		if err != nil {
			return Nil, err
		}
		return c.List().Items[n], nil
	case KString:
		n, err := position(i, len(c.Str().Bytes), "strref")
		if err != nil {
			return Nil, err
		}
		return w.Byte(c.Str().Bytes[n]), nil
	case KTable:
		return w.Look(c.Table(), i)
	case KSyntax:
		n, err := position(i, len(c.Syntax().Kid), "stxref")
		if err != nil {
			return Nil, err
		}
		return Syntax(c.Syntax().Kid[n]), nil
	}
	return Nil, suggest.Text(errors.New("operand 1 to cntrget must be a container"), "it is "+c.Describe())
}

// Put stores v as element i of a container, and returns the value of that assignment.
func (w *World) Put(c, i, v Value) (Value, error) {
	switch c.Kind() {
	case KList:
		l := c.List()
		n, err := position(i, len(l.Items)+1, "listset")
		if err != nil {
			return Nil, err
		}
		if n == len(l.Items) {
			return v, l.Append(v)
		}
		l.Items[n] = v
	case KVector:
		n, err := position(i, len(c.List().Items), "vecset")
		if err != nil {
			return Nil, err
		}
		c.List().Items[n] = v
	case KString:
		return w.putString(c.Str(), i, v)
	case KTable:
		if err := c.Table().Room(); err != nil {
			return Nil, err
		}
		c.Table().Set(i, v)
	default:
		return Nil, suggest.Text(errors.New("operand 1 to cntrput must be a container"), "it is "+c.Describe())
	}
	return v, nil
}

func (w *World) putString(s *Str, i, v Value) (Value, error) {
	var data []byte
	switch v.Kind() {
	case KString:
		data = v.Str().Bytes
	case KCvalue:
		v = w.Literal(ctype.Char, ctype.Convert(v.N, v.Shape().Rep, w.Lit.Model().Bases[ctype.Char]))
		data = []byte{byte(v.N)}
	default:
		return Nil, errors.New("operand 3 to strput must be a string or character")
	}
	if len(data) == 0 {
		_, err := Natural(i, 2, "strput")
		return v, err
	}
	n, err := position(i, max(len(s.Bytes)-len(data)+1, 0), "strput")
	if err != nil {
		return Nil, err
	}
	if s.ReadOnly {
		return Nil, ErrReadOnly
	}
	copy(s.Bytes[n:], data)
	return v, nil
}

// IsC reports whether v is a cvalue or an aggregate, and so has a Shape.
func (v Value) IsC() bool { return v.Kind() == KCvalue || v.Kind() == KAggregate }

// Index returns x[i]: an element of a container, or an lvalue.
func (w *World) Index(x, i Value) (Value, error) {
	if x.IsC() {
		return w.Element(x, i)
	}
	return w.Get(x, i)
}

// SetIndex carries out x[i] = v.
func (w *World) SetIndex(x, i, v Value) (Value, error) {
	if !x.IsC() {
		return w.Put(x, i, v)
	}
	place, err := w.Element(x, i)
	if err != nil {
		return Nil, err
	}
	return Store(place, v)
}

// Dot returns x.name: an entry, a method, or an lvalue.
func (w *World) Dot(x Value, name *Cid) (Value, error) {
	switch x.Kind() {
	case KTable:
		if p := x.Table().Private; p != nil && p.Class != nil {
			if _, ok := x.Table().Get(name.Value()); !ok {
				return w.Bind(x, name.Name), nil
			}
		}
		return w.Look(x.Table(), name.Value())
	case KAggregate:
		return w.dotOf(x, name)
	case KDomain:
		switch name.Name {
		case "ns":
			return x.Domain().NS.Value(), nil
		case "as":
			return x.Domain().Space.Value(), nil
		}
		fallthrough
	case KNamespace, KSpace:
		return w.Bind(x, name.Name), nil
	}
	return Nil, badDot(x)
}

func badDot(x Value) error {
	if x.Kind() != KCvalue {
		return suggest.Text(errors.New("invalid left operand to ."), "it is "+x.Describe()) //nolint:staticcheck // the language fixes the text
	}
	err := errors.New("attempt to apply dot to a cvalue")
	if x.IsPointer() {
		return suggest.Text(err, "it is a pointer; did you mean ->?")
	}
	return err
}

// SetDot carries out x.name = v.
func SetDot(x Value, name *Cid, v Value) (Value, error) {
	switch x.Kind() {
	case KTable:
		x.Table().Set(name.Value(), v)
		return v, nil
	case KAggregate:
		place, err := Field(x, name)
		if err != nil {
			return Nil, err
		}
		return Store(place, v)
	}
	return Nil, badDot(x)
}
