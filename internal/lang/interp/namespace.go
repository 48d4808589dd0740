package interp

import (
	"errors"
	"fmt"
	"iter"

	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/lang/value"
	"github.com/cqct/cqct/internal/target"
)

// NamespaceClass has the methods of every built-in name space.
var NamespaceClass = &Class{Name: "ns", Methods: []*Builtin{
	Def("ns.looktype(name: ctype) -> ctype", "Returns the entry of enumtype under a name, or nil.",
		`c32le.looktype(@typename(uint8)) => uint8`,
		onNames(func(c *Call, ns target.Names) (Value, error) {
			t := c.Args[0].Type()
			if t.Kind == ctype.Ptr && t.Sub.Kind == ctype.Void || t.Kind == ctype.Basic || t.IsTagged() || t.Kind == ctype.Typedef {
				def, err := target.Define(ns, t)
				return value.Ctype(def), err
			}
			return value.Nil, nil
		})),
	Def("ns.looksym(name: cid) -> symbol", "Returns a symbol, or nil.", `(@names c32le { @8 int n; }).looksym('n)[1] => n`,
		onNames(func(c *Call, ns target.Names) (Value, error) {
			s, err := ns.LookSym(c.Args[0].Cid().Name)
			return c.SymbolValue(s), err
		})),
	Def("ns.lookaddr(addr: cvalue) -> symbol", "Returns the symbol with the greatest address not above addr, or nil.",
		`(@names c32le { @8 int n; }).lookaddr(9)[1] => n`,
		onNames(func(c *Call, ns target.Names) (Value, error) {
			s, err := ns.LookAddr(c.Args[0].N)
			return c.SymbolValue(s), err
		})),
	Def("ns.enumtype() -> table", "Returns a table from type names to definitions.", `length(c32le.enumtype()) => 28`,
		onNames(func(_ *Call, ns target.Names) (Value, error) {
			t, model := value.NewTable(), ns.Model()
			for b := ctype.Bool; b <= ctype.PtrInt; b++ {
				t.Set(value.Ctype(&ctype.Type{Kind: ctype.Basic, Base: b}), value.Ctype(model.Bases[b]))
			}
			t.Set(value.Ctype(voidPointerName()), value.Ctype(model.PointerTo(model.Void)))
			for kind, name := range ns.TypeNames() {
				if def, _ := ns.LookType(kind, name); def != nil {
					t.Set(value.Ctype(ctype.Named(kind, name)), value.Ctype(def))
				}
			}
			return t.Value(), nil
		})),
	Def("ns.enumsym() -> table", "Returns a table from cids to symbols.", `tabkeys((@names c32le { int n; }).enumsym()) => vector( n )`,
		onNames(func(c *Call, ns target.Names) (Value, error) {
			t := value.NewTable()
			for name := range ns.SymNames() {
				if s, _ := ns.LookSym(name); s != nil {
					t.Set(c.Cid(name), c.SymbolValue(s))
				}
			}
			return t.Value(), nil
		})),
}}

func voidPointerName() *ctype.Type {
	return &ctype.Type{Kind: ctype.Ptr, Sub: &ctype.Type{Kind: ctype.Void}}
}

func onNames(run func(*Call, target.Names) (Value, error)) func(*Call) (Value, error) {
	return func(c *Call) (Value, error) {
		if ns := c.This.Names(); ns != nil {
			return run(c, ns)
		}
		return value.Nil, c.Wrong(0, "namespace")
	}
}

// scriptedNames is a name space written in the language.
type scriptedNames struct {
	m     *Interp
	this  Value
	model ctype.Model
}

// NewNamespace returns the name space that a table of methods defines.
func (m *Interp) NewNamespace(methods *value.Table, name string) (*value.Namespace, error) {
	if !complete(methods, "looktype", "looksym", "enumtype", "enumsym", "lookaddr") {
		return nil, errors.New("incompletely defined name space")
	}
	s := &scriptedNames{m: m, model: ctype.Model{Void: &ctype.Type{Kind: ctype.Void}}}
	ns := value.NewNamespace(s, name)
	ns.Methods, s.this = methods, ns.Value()
	for b := ctype.Bool; b < ctype.PtrInt; b++ {
		t, err := s.look(&ctype.Type{Kind: ctype.Basic, Base: b})
		if err != nil {
			return nil, err
		}
		if t == nil || t.Kind != ctype.Basic {
			return nil, fmt.Errorf("name space does not define %s", b)
		}
		s.model.Bases[b] = t
	}
	return ns, s.findPointers()
}

func (s *scriptedNames) findPointers() error {
	t, err := s.look(voidPointerName())
	if t == nil && err == nil {
		t, err = s.look(&ctype.Type{Kind: ctype.Basic, Base: ctype.PtrInt})
	}
	if err != nil {
		return err
	}
	if t == nil || !t.Strip().Rep.IsInt() {
		return errors.New("name space does not define void *")
	}
	s.model.Ptr, s.model.Bases[ctype.PtrInt] = t.Strip().Rep, s.model.Bases[ctype.ULong]
	for b := ctype.ULongLong; b >= ctype.UChar && s.model.Bases[ctype.PtrInt].Rep != s.model.Ptr; b-- {
		s.model.Bases[ctype.PtrInt] = s.model.Bases[b]
	}
	return nil
}

func (s *scriptedNames) Model() *ctype.Model { return &s.model }

func (s *scriptedNames) look(name *ctype.Type) (*ctype.Type, error) {
	v, err := s.m.Send(s.this, "looktype", value.Ctype(name))
	switch {
	case err != nil || v.IsNil():
		return nil, err
	case v.Kind() != value.KCtype:
		return nil, errors.New("looktype method returned something other than a ctype")
	}
	return v.Type(), nil
}

func (s *scriptedNames) LookType(kind ctype.Kind, name string) (*ctype.Type, error) {
	return s.look(ctype.Named(kind, name))
}

func symbol(v Value, err error) (*target.Symbol, error) {
	if err != nil || v.IsNil() {
		return nil, err
	}
	f, ok := value.AsField(v)
	if !ok {
		return nil, errors.New("name space method returned something other than a symbol")
	}
	sym := value.FieldSymbol(f)
	value.AttrOf(&sym.Attr).View = v
	return sym, nil
}

func (s *scriptedNames) LookSym(name string) (*target.Symbol, error) {
	return s.LookSymAs(s.this, name)
}

func (s *scriptedNames) LookSymAs(this Value, name string) (*target.Symbol, error) {
	return symbol(s.m.send(s.this, this, "looksym", s.m.Cid(name)))
}

func (s *scriptedNames) LookAddr(addr uint64) (*target.Symbol, error) {
	return symbol(s.m.Send(s.this, "lookaddr", s.m.ULong(addr)))
}

// TypeNames and SymNames list nothing: they serve hints and completion, which must not run a script.
func (*scriptedNames) TypeNames() iter.Seq2[ctype.Kind, string] {
	return func(func(ctype.Kind, string) bool) {}
}
func (*scriptedNames) SymNames() iter.Seq[string] { return func(func(string) bool) {} }

func (s *scriptedNames) table(method string) (*value.Table, error) {
	v, err := s.m.Send(s.this, method)
	if err == nil && v.Kind() != value.KTable {
		err = fmt.Errorf("%s method returned something other than a table", method)
	}
	return v.Table(), err
}

// Enumerate lets @names extend the name space.
func (s *scriptedNames) Enumerate() (types map[value.TypeKey]*ctype.Type, order []value.TypeKey, syms []*target.Symbol, err error) {
	t, err := s.table("enumtype")
	if err != nil {
		return nil, nil, nil, err
	}
	types = map[value.TypeKey]*ctype.Type{}
	for name, def := range t.All() {
		if name.Kind() == value.KCtype && def.Kind() == value.KCtype && (name.Type().IsTagged() || name.Type().Kind == ctype.Typedef) {
			key := value.TypeKey{Kind: name.Type().Kind, Name: name.Type().Name}
			types[key], order = def.Type(), append(order, key)
		}
	}
	if t, err = s.table("enumsym"); err != nil {
		return nil, nil, nil, err
	}
	for _, v := range t.All() {
		sym, err := symbol(v, nil)
		if err != nil {
			return nil, nil, nil, err
		}
		if sym != nil {
			syms = append(syms, sym)
		}
	}
	return types, order, syms, nil
}
