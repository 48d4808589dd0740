package ctype

import (
	"strconv"
	"strings"
)

// String returns t as C text.
func (t *Type) String() string { return t.Declare("") }

// Declare returns the C declaration of id as a t.
func (t *Type) Declare(id string) string {
	d := id
	for {
		switch t.Kind {
		case Ptr:
			if t.Reference {
				d = "&" + d
			} else {
				d = "*" + d
			}
			if t.Sub.Kind == Array || t.Sub.Kind == Func {
				d = "(" + d + ")"
			}
		case Array:
			if d += "["; t.Len != Unknown {
				d += strconv.FormatInt(t.Len, 10)
			}
			d += "]"
		case Func:
			params := make([]string, len(t.Params))
			for i, p := range t.Params {
				params[i] = p.Type.Declare(p.Name)
			}
			d += "(" + strings.Join(params, ", ") + ")"
		case Bitfield, Const, Undef:
		default:
			if d == "" {
				return t.specifier()
			}
			return t.specifier() + " " + d
		}
		t = t.Sub
	}
}

func (t *Type) specifier() string {
	switch {
	case t.Kind == Void:
		return "void"
	case t.Kind == Basic && t.Base != NoBase:
		return t.Base.String()
	case t.IsTagged() && t.Class == nil:
		return t.Kind.String() + " " + t.Name
	}
	return t.Name
}

// NameOf returns the name form of t: its structure without representations,
// members or the meanings of typedefs.
func NameOf(t *Type) *Type {
	switch t.Kind {
	case Void:
		return t
	case Basic:
		return &Type{Kind: Basic, Base: t.Base, Name: t.Name}
	case Struct, Union, Enum, Typedef:
		return Named(t.Kind, t.Name)
	case Undef:
		return t.Sub
	}
	n := &Type{Kind: t.Kind, Sub: NameOf(t.Sub), Len: t.Len, Width: t.Width, Pos: t.Pos, Attr: t.Attr}
	for _, p := range t.Params {
		p.Type = NameOf(p.Type)
		n.Params = append(n.Params, p)
	}
	return n
}

// Equal compares types by structure: base and pointer types with their
// representation, typedefs and tagged types by name alone.
func Equal(a, b *Type) bool {
	switch {
	case a == b:
		return true
	case a.Kind != b.Kind:
		return false
	}
	switch a.Kind {
	case Void:
		return true
	case Basic:
		return a.Base == b.Base && a.Rep == b.Rep && (a.Base != NoBase || a.Name == b.Name)
	case Struct, Union, Enum, Typedef:
		return a.Name == b.Name
	}
	if a.Rep != b.Rep || a.Len != b.Len || a.Width != b.Width || a.Pos != b.Pos || len(a.Params) != len(b.Params) {
		return false
	}
	for i, p := range a.Params {
		if !Equal(p.Type, b.Params[i].Type) {
			return false
		}
	}
	return Equal(a.Sub, b.Sub)
}

// Hash returns a number that Equal types share.
func Hash(t *Type) uint64 {
	var h uint64
	for ; ; t = t.Sub {
		h = h*1009 + uint64(t.Kind)<<16 + uint64(t.Base)<<8 + uint64(t.Rep)
		switch t.Kind {
		case Void, Basic:
			return h
		case Struct, Union, Enum, Typedef:
			for i := range len(t.Name) {
				h = h*131 + uint64(t.Name[i])
			}
			return h
		}
	}
}
