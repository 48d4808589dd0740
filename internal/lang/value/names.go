package value

import (
	"cmp"
	"errors"
	"iter"
	"slices"
	"sort"

	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/target"
)

// FixedNames is a name space held in maps: a root, or the result of @names.
type FixedNames struct {
	model     *ctype.Model
	types     map[TypeKey]*ctype.Type
	typeOrder []TypeKey
	syms      map[string]int
	symOrder  []*target.Symbol
	byAddr    []*target.Symbol
}

// A TypeKey is the name of a typedef or a tagged type.
type TypeKey struct {
	Kind ctype.Kind
	Name string
}

// NewFixedNames returns an empty name space with the given base types.
func NewFixedNames(m *ctype.Model) *FixedNames {
	return &FixedNames{model: m, types: map[TypeKey]*ctype.Type{}, syms: map[string]int{}}
}

// Reserve makes room in an empty name space for so many types and symbols.
func (f *FixedNames) Reserve(types, syms int) {
	f.types, f.typeOrder = make(map[TypeKey]*ctype.Type, types), make([]TypeKey, 0, types)
	f.syms, f.symOrder = make(map[string]int, syms), make([]*target.Symbol, 0, syms)
}

// AddType adds a typedef or a tagged type.
func (f *FixedNames) AddType(t *ctype.Type) { f.AddTypeAs(TypeKey{t.Kind, t.Name}, t) }

// AddTypeAs adds t under a name, unless that name has a definition.
func (f *FixedNames) AddTypeAs(key TypeKey, t *ctype.Type) {
	if f.types[key] == nil {
		f.types[key], f.typeOrder = t, append(f.typeOrder, key)
	}
}

// AddSym adds a symbol, in place of any other of its name.
func (f *FixedNames) AddSym(s *target.Symbol) {
	if i, ok := f.syms[s.Name]; ok {
		f.symOrder[i] = s
		return
	}
	f.syms[s.Name], f.symOrder = len(f.symOrder), append(f.symOrder, s)
}

// Model implements target.Names, as do the methods below.
func (f *FixedNames) Model() *ctype.Model { return f.model }

// LookType finds a typedef or a tagged type.
func (f *FixedNames) LookType(kind ctype.Kind, name string) (*ctype.Type, error) {
	return f.types[TypeKey{kind, name}], nil
}

// LookSym finds a symbol.
func (f *FixedNames) LookSym(name string) (*target.Symbol, error) {
	if i, ok := f.syms[name]; ok {
		return f.symOrder[i], nil
	}
	return nil, nil
}

// LookAddr finds the symbol with the greatest address not above addr.
func (f *FixedNames) LookAddr(addr uint64) (*target.Symbol, error) {
	if f.byAddr == nil {
		for _, s := range f.symOrder {
			if s.Missing == nil && s.Type.Kind != ctype.Const {
				f.byAddr = append(f.byAddr, s)
			}
		}
		slices.SortStableFunc(f.byAddr, func(a, b *target.Symbol) int { return cmp.Compare(a.Addr, b.Addr) })
	}
	if i := sort.Search(len(f.byAddr), func(i int) bool { return f.byAddr[i].Addr > addr }); i > 0 {
		return f.byAddr[i-1], nil
	}
	return nil, nil
}

// TypeNames lists the types in the order in which they were added.
func (f *FixedNames) TypeNames() iter.Seq2[ctype.Kind, string] {
	return func(yield func(ctype.Kind, string) bool) {
		for _, key := range f.typeOrder {
			if !yield(key.Kind, key.Name) {
				return
			}
		}
	}
}

// SymNames lists the symbols in the order in which they were added.
func (f *FixedNames) SymNames() iter.Seq[string] {
	return func(yield func(string) bool) {
		for _, s := range f.symOrder {
			if !yield(s.Name) {
				return
			}
		}
	}
}

// An Attr is what a program wrote for an offset, an address or a size: a
// cvalue, or a table whose "offset" entry is one. It hangs on the Attr field
// of a type, a field or a symbol.
type Attr struct {
	Given Value

	// View is the vector by which programs see a symbol, or the fields or
	// parameters of a type. It is made once, since they may change it.
	View Value
}

// AttrOf returns the Attr in slot, which it creates if need be.
func AttrOf(slot *any) *Attr {
	if *slot == nil {
		*slot = &Attr{}
	}
	return (*slot).(*Attr)
}

// Offset returns the cvalue of an attribute, or nil if it has none.
func Offset(attr Value) (Value, error) {
	if attr.Kind() == KTable {
		attr = attr.Table().Field("offset")
	}
	if !attr.IsNil() && !attr.IsInt() {
		return Nil, errors.New("invalid attribute: an offset must be an integer or a table")
	}
	return attr, nil
}

// AttrTable returns an attribute as programs see it: a table, or nil.
func AttrTable(attr Value) Value {
	if attr.Kind() != KCvalue {
		return attr
	}
	t := NewTable()
	t.Set(String("offset"), attr)
	return t.Value()
}

// attrValue returns the attribute in slot as a table. One that came from
// debug info is made from n, if that is known.
func (w *World) attrValue(slot *any, n uint64, known bool) Value {
	a := AttrOf(slot)
	if a.Given.IsNil() && known {
		a.Given = w.ULong(n)
	}
	a.Given = AttrTable(a.Given)
	return a.Given
}

// SizeAttr returns the attribute table of an aggregate, or nil if it has no size.
func (w *World) SizeAttr(t *ctype.Type) Value {
	n, err := t.Sizeof()
	return w.attrValue(&t.Attr, uint64(n), err == nil)
}

// SymbolValue returns s as a vector of type, name and attributes, or nil.
func (w *World) SymbolValue(s *target.Symbol) Value {
	if s == nil {
		return Nil
	}
	a := AttrOf(&s.Attr)
	if a.View.IsNil() {
		if s.Type.Kind == ctype.Const && a.Given.IsNil() {
			a.Given = w.Lit.Cvalue(s.Type.Sub.Strip(), s.Addr)
		}
		a.View = VectorOf(Ctype(s.Type), w.CidOrNil(s.Name), w.attrValue(&s.Attr, s.Addr, s.Missing == nil && s.Held == nil))
	}
	return a.View
}

// FieldsValue returns the members of an aggregate or the parameters of a function, as a vector of vectors.
func (w *World) FieldsValue(t *ctype.Type) Value {
	fields := t.Params
	if t.Kind != ctype.Func {
		if fields = t.Fields(); !t.Defined() {
			return Nil
		}
	}
	a := AttrOf(&t.Attr)
	if a.View.IsNil() {
		views := make([]Value, len(fields))
		for i := range fields {
			f := &fields[i]
			if views[i] = VectorOf(Ctype(f.Type), w.CidOrNil(f.Name)); t.Kind != ctype.Func || f.Attr != nil {
				l := views[i].List()
				l.Items = append(l.Items, w.attrValue(&f.Attr, uint64(f.Off), t.Kind != ctype.Func && !f.NoOff))
			}
		}
		a.View = NewVector(views).Value()
	}
	return a.View
}

// AsField reads a symbol, a field or a parameter that a program built.
func AsField(v Value) (f ctype.Field, ok bool) {
	if v.Kind() != KVector || len(v.List().Items) < 2 {
		return f, false
	}
	parts := v.List().Items
	if parts[0].Kind() != KCtype || parts[1].Kind() != KCid && !parts[1].IsNil() {
		return f, false
	}
	if f.Type = parts[0].Type(); !parts[1].IsNil() {
		f.Name = parts[1].Cid().Name
	}
	attr := Nil
	if len(parts) > 2 {
		attr = parts[2]
	}
	return f, SetOffset(&f, attr) == nil
}

// SetOffset gives a field its attribute.
func SetOffset(f *ctype.Field, attr Value) error {
	off, err := Offset(attr)
	if f.Off, f.NoOff = int64(off.N), off.IsNil(); !attr.IsNil() {
		f.Attr = &Attr{Given: attr}
	}
	return err
}

// FieldSymbol returns the symbol that has the type, name and attribute of f.
func FieldSymbol(f ctype.Field) *target.Symbol {
	s := &target.Symbol{Name: f.Name, Object: target.Object{Type: f.Type, Addr: uint64(f.Off)}, Attr: f.Attr}
	if f.NoOff {
		s.Missing = errors.New("symbol lacks address: " + f.Name)
	}
	return s
}
