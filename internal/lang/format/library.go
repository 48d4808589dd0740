package format

import (
	"errors"

	"github.com/cqct/cqct/internal/lang/interp"
	"github.com/cqct/cqct/internal/lang/value"
	"github.com/cqct/cqct/internal/stdlib"
	"github.com/cqct/cqct/internal/target"
)

// libraryContents is Contents for an object that has a layout.
func libraryContents(m *interp.Interp, v value.Value, l *stdlib.Layout, limit int) (value.Value, error) {
	d := v.Shape().Dom
	switch l.Kind {
	case stdlib.Text:
		text, err := l.Text(d.Space.Observed(), v.Object(), uint64(limit))
		if !errors.Is(err, stdlib.ErrNotText) {
			return value.Bytes(text), err
		}
	case stdlib.Pointer, stdlib.Optional, stdlib.Variant:
		what, absent, err := l.Held(d.Space.Observed(), v.Object())
		switch {
		case err != nil:
			return value.Nil, err
		case absent != "":
			return m.Cid(absent), nil
		case l.Kind == stdlib.Pointer:
			return d.Pointer(what.Type, what.Addr), nil
		}
		return Loaded(d, what)
	}
	items, err := l.Items(d.Space.Observed(), v.Object(), limit)
	if err != nil {
		return value.Nil, err
	}
	all := make([]value.Value, len(items))
	for i, item := range items {
		if all[i], err = Loaded(d, item.Value); err != nil {
			return value.Nil, err
		}
		if l.Kind != stdlib.Map {
			continue
		}
		key, err := Loaded(d, item.Key)
		if err != nil {
			return value.Nil, err
		}
		all[i] = value.NewPair(key, all[i])
	}
	return value.ListOf(all...), nil
}

// Loaded returns the value of an object of a domain, or nil if it has no type.
func Loaded(d *value.Domain, o target.Object) (value.Value, error) {
	if o.Type == nil {
		return value.Nil, nil
	}
	return value.Load(d.Lvalue(o))
}
