package domain

import (
	"cmp"
	"errors"

	"github.com/cqct/cqct/internal/builtin/types"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/lang/declare"
	"github.com/cqct/cqct/internal/lang/interp"
	"github.com/cqct/cqct/internal/lang/value"
)

// rawNamespace is mknsraw.
func rawNamespace(c *interp.Call) (value.Value, error) {
	var keys []value.TypeKey
	var definitions []*ctype.Type
	for name, def := range c.Args[1].Table().All() {
		if name.Kind() != value.KCtype || def.Kind() != value.KCtype {
			return value.Nil, errors.New("invalid raw type table")
		}
		if t := name.Type(); t.IsTagged() || t.Kind == ctype.Typedef {
			keys, definitions = append(keys, value.TypeKey{Kind: t.Kind, Name: t.Name}), append(definitions, def.Type())
		}
	}
	body, err := declare.NewBody(c.Args[0].Namespace().Names, keys)
	if err != nil {
		return value.Nil, err
	}
	for i, key := range keys {
		if t := body.Claim(key); t != nil {
			if err := define(c, body, t, definitions[i]); err != nil {
				return value.Nil, err
			}
		}
	}
	for name, v := range c.Args[2].Table().All() {
		f, ok := value.AsField(v)
		if name.Kind() != value.KCid || !ok {
			return value.Nil, errors.New("invalid raw symbol table")
		}
		f.Name, f.Type = name.Cid().Name, body.Resolve(f.Type)
		body.AddSym(value.FieldSymbol(f))
	}
	ns, missing, err := body.Finish(c.String(3))
	if err != nil {
		return value.Nil, err
	}
	c.Warn(declare.Warning(missing))
	return ns.Value(), nil
}

// define fills in t from a definition whose names are not resolved yet.
func define(c *interp.Call, body *declare.Body, t, raw *ctype.Type) error {
	switch {
	case t.Kind == ctype.Typedef && raw.Kind == ctype.Typedef && raw.Name == t.Name && raw.Sub != nil:
		t.Sub = body.Resolve(raw.Sub)
	case t.Kind == ctype.Typedef:
		t.Sub = body.Resolve(raw)
	case t.Kind != raw.Kind:
		return errors.New("invalid raw type table")
	case t.Kind == ctype.Enum:
		t.Sub, t.Consts = body.Resolve(cmp.Or(raw.Sub, body.Model().Bases[ctype.Int])), raw.Consts
		body.AddConstants(t)
	case raw.Defined():
		members, err := types.Fields(c.FieldsValue(raw))
		if err != nil {
			return err
		}
		for i := range members {
			members[i].Type = body.Resolve(members[i].Type)
		}
		return declare.DefineAggregate(t, members, c.SizeAttr(raw))
	}
	return nil
}
