package names

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/lang/syntax"
)

// An identifier is a tag, a typedef's name or, under the kind Const, a symbol's.
type identifier struct {
	kind ctype.Kind
	name string
}

// legal returns name as an identifier of the language. An empty one stays empty.
func legal(name string) string {
	if syntax.IsKeyword(name) {
		return name + "$"
	}
	name = strings.Map(func(r rune) rune {
		if r == '_' || r >= '0' && r <= '9' || r >= 'a' && r <= 'z' || r >= 'A' && r <= 'Z' {
			return r
		}
		return '$'
	}, name)
	if name != "" && name[0] >= '0' && name[0] <= '9' {
		return "$" + name
	}
	return name
}

// claim returns an unused identifier. Only a name's owner, which is what a lookup in the binary finds, gets it unnumbered.
func (l *lister) claim(kind ctype.Kind, name string, owner bool) string {
	plain := identifier{kind, legal(name)}
	id := plain
	for !owner || l.taken[id] {
		l.numbers[plain]++
		id.name, owner = plain.name+"$"+strconv.Itoa(l.numbers[plain]), true
	}
	l.taken[id] = true
	return id.name
}

// spell returns t as it is written over the root, and sees to it that the names in that get defined.
func (l *lister) spell(t *ctype.Type) *ctype.Type {
	switch t.Kind {
	case ctype.Void:
		return t
	case ctype.Basic:
		if base := l.base(t); base != nil {
			return base
		}
	case ctype.Ptr:
		return &ctype.Type{Kind: ctype.Ptr, Sub: l.spell(t.Sub)}
	case ctype.Array:
		return ctype.ArrayOf(l.spell(t.Sub), t.Len)
	case ctype.Func:
		f := &ctype.Type{Kind: ctype.Func, Sub: l.spell(t.Sub)}
		for _, p := range t.Params {
			f.Params = append(f.Params, ctype.Field{Name: legal(p.Name), Type: l.spell(p.Type)})
		}
		return f
	case ctype.Enum:
		if l.base(t.Sub) == nil {
			return l.spell(t.Sub)
		}
	}
	s := l.shapes.of(t)
	if l.spelt[s] == nil {
		l.spelt[s] = l.define(t)
	}
	return l.spelt[s]
}

// base returns the root's type that is stored as t is, or nil.
func (l *lister) base(t *ctype.Type) *ctype.Type {
	for _, b := range []ctype.Base{t.Base, t.Base.Unsigned(), ctype.Double} {
		if own := l.root.Bases[b]; own != nil && t.IsScalar() && own.Rep == t.Rep && own.Big == t.Big {
			return own
		}
	}
	return nil
}

// define names t at once, and leaves its definition pending, since chains of pointers are long.
func (l *lister) define(t *ctype.Type) *ctype.Type {
	if t.Kind == ctype.Basic || t.Kind == ctype.Undef {
		t = l.opaque(t)
	}
	first := l.data.LookType(t.Kind, t.Name)
	d := &Type{Kind: t.Kind.String(), Name: l.claim(t.Kind, t.Name, first == nil || l.shapes.of(first) == l.shapes.of(t))}
	if size, err := t.Sizeof(); err == nil {
		d.Size = &size
	}
	l.Types = append(l.Types, d)
	l.pending = append(l.pending, func() {
		switch t.Kind {
		case ctype.Typedef:
			d.sub = l.spell(t.Sub)
			d.Type = d.sub.String()
		case ctype.Enum:
			d.sub, d.Constants = l.base(t.Sub), l.constants(t)
			d.Type = d.sub.String()
		default:
			d.Members = l.members(t)
		}
	})
	return ctype.Named(t.Kind, d.Name)
}

// opaque returns a struct of bytes to stand for a type that no root has, such as long double.
func (l *lister) opaque(t *ctype.Type) *ctype.Type {
	s := ctype.Named(ctype.Struct, "$"+strings.ReplaceAll(t.String(), " ", "_"))
	if size := max(t.Size, int64(t.Rep.Size())); size > 0 {
		s.Size = size
		s.Define([]ctype.Field{{Name: "bytes", Type: ctype.ArrayOf(l.root.Bases[ctype.UChar], size)}})
	}
	return s
}

func (l *lister) constants(t *ctype.Type) (all []Constant) {
	for _, c := range t.Consts {
		owner := l.owns(t, c.Name)
		value := strconv.FormatUint(c.Bits, 10)
		if t.Sub.Rep.Signed() {
			value = fmt.Sprint(int64(c.Bits))
		}
		all = append(all, Constant{l.claim(ctype.Const, c.Name, owner), value})
	}
	return all
}

// owns reports whether the name of one of an enum's constants means nothing else.
func (l *lister) owns(enum *ctype.Type, constant string) bool {
	if l.unclear[constant] {
		return false
	}
	v, err := l.program.Variable(constant)
	l.unclear[constant] = err != nil
	return err == nil && (v == nil || v.Type.Kind == ctype.Const && l.shapes.of(v.Type.Sub) == l.shapes.of(enum))
}

// members lists C++ base classes last, as anonymous members, so that a class's own hide theirs.
func (l *lister) members(t *ctype.Type) []Member {
	var own, inherited []Member
	for _, f := range t.Fields() {
		m, declared := Member{Name: legal(f.Name)}, f.Type
		if !f.NoOff {
			m.Offset = &f.Off
		}
		if f.Type.Kind == ctype.Bitfield {
			if f.Name == "" {
				continue
			}
			m.Bit, m.Width, declared = new(8*f.Off+int64(f.Type.Pos)), f.Type.Width, l.container(f.Type.Declared)
		}
		spelt := l.spell(declared)
		if m.Type, m.declaration = spelt.String(), spelt.Declare(m.Name); f.Inherited {
			inherited = append(inherited, m)
		} else {
			own = append(own, m)
		}
	}
	return slices.Concat(own, inherited)
}

// container narrows the type of an __int128 bit-field, whose value has at most 64 bits.
func (l *lister) container(t *ctype.Type) *ctype.Type {
	switch t.Strip().Wide {
	case ctype.WideInt:
		return l.root.Bases[ctype.LongLong]
	case ctype.WideUint:
		return l.root.Bases[ctype.ULongLong]
	}
	return t
}
