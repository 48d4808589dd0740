package declare

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/lang/value"
	"github.com/cqct/cqct/internal/target"
)

// A Body is a name space being built. It knows from the start which types it
// will define, so a name can be resolved before its definition is read.
type Body struct {
	*value.FixedNames
	model     *ctype.Model
	own       []*ctype.Type
	undefined map[value.TypeKey]*ctype.Type
}

// unclaimed is the Attr of a type whose definition is still to come.
type unclaimed struct{}

// NewBody starts a name space that will define the given types, and inherits all else from parent.
func NewBody(parent target.Names, defines []value.TypeKey) (*Body, error) {
	b := &Body{FixedNames: value.NewFixedNames(parent.Model()), model: parent.Model(), undefined: map[value.TypeKey]*ctype.Type{}}
	b.Reserve(len(defines), 2*len(defines))
	for _, key := range defines {
		if t, _ := b.LookType(key.Kind, key.Name); t == nil {
			t = ctype.Named(key.Kind, key.Name)
			b.AddType(t)
			b.own, t.Attr = append(b.own, t), unclaimed{}
		}
	}
	return b, b.inherit(parent)
}

// An Enumerable is a name space whose listing can fail, or differ from its lookups.
type Enumerable interface {
	Enumerate() (types map[value.TypeKey]*ctype.Type, order []value.TypeKey, syms []*target.Symbol, err error)
}

func (b *Body) inherit(parent target.Names) error {
	if e, ok := parent.(Enumerable); ok {
		types, order, syms, err := e.Enumerate()
		for _, key := range order {
			b.AddTypeAs(key, types[key])
		}
		for _, s := range syms {
			b.AddSym(s)
		}
		return err
	}
	// Debug info can hold names that cannot be looked up, such as two statics
	// of one name. Those are left out.
	for kind, name := range parent.TypeNames() {
		if t, _ := parent.LookType(kind, name); t != nil {
			b.AddTypeAs(value.TypeKey{Kind: kind, Name: name}, t)
		}
	}
	for name := range parent.SymNames() {
		if s, _ := parent.LookSym(name); s != nil {
			b.AddSym(s)
		}
	}
	return nil
}

// Claim returns the empty definition to fill in for key, or nil if an earlier one has won.
func (b *Body) Claim(key value.TypeKey) *ctype.Type {
	t, _ := b.LookType(key.Kind, key.Name)
	if t == nil || t.Attr != (unclaimed{}) {
		return nil
	}
	t.Attr = nil
	return t
}

func (b *Body) named(key value.TypeKey) *ctype.Type {
	if t, _ := b.LookType(key.Kind, key.Name); t != nil {
		return t
	}
	if b.undefined[key] == nil {
		b.undefined[key] = &ctype.Type{Kind: ctype.Undef, Sub: ctype.Named(key.Kind, key.Name)}
	}
	return b.undefined[key]
}

// Resolve returns t with the names in it resolved.
func (b *Body) Resolve(t *ctype.Type) *ctype.Type {
	def, _ := b.model.Rebuild(t, func(name *ctype.Type) (*ctype.Type, error) {
		return b.named(value.TypeKey{Kind: name.Kind, Name: name.Name}), nil
	})
	return def
}

// Finish returns the name space, and the names that stayed undefined, in order.
func (b *Body) Finish(name string) (*value.Namespace, []*ctype.Type, error) {
	// A typedef may reach itself only through a tagged type.
	state := map[*ctype.Type]bool{} // false while it is being followed
	var circular func(t *ctype.Type) bool
	circular = func(t *ctype.Type) bool {
		if t == nil || t.IsTagged() || t.Kind == ctype.Undef {
			return false
		}
		if t.Kind != ctype.Typedef || t.Sub == nil || t.Sub.Kind != ctype.Typedef && t.Sub.Kind != ctype.Array {
			return t.Kind != ctype.Ptr && t.Kind != ctype.Func && circular(t.Sub)
		}
		if done, seen := state[t]; seen {
			return !done
		}
		state[t] = false
		state[t] = !circular(t.Sub)
		return !state[t]
	}
	for _, t := range b.own {
		if circular(t) {
			return nil, nil, fmt.Errorf("circular definition in name space: typedef %s", t.Name)
		}
	}
	var missing []*ctype.Type
	for _, t := range b.undefined {
		missing = append(missing, t.Sub)
	}
	slices.SortFunc(missing, CompareNames)
	return value.NewNamespace(b.FixedNames, name), missing, nil
}

// CompareNames orders types by kind, and then base types by Base and named ones by name.
func CompareNames(a, b *ctype.Type) int {
	return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Base, b.Base), strings.Compare(a.Name, b.Name))
}

// Warning returns the text that reports the undefined names, or "" if there are none.
func Warning(missing []*ctype.Type) string {
	if len(missing) == 0 {
		return ""
	}
	var b strings.Builder
	if b.WriteString("warning: name space references undefined type"); len(missing) > 1 {
		b.WriteByte('s')
	}
	b.WriteString(":\n")
	for _, t := range missing {
		fmt.Fprintf(&b, "\t%s\n", t)
	}
	return b.String()
}
