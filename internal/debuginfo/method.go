package debuginfo

import (
	"fmt"
	"slices"
	"strings"

	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/cxxname"
	"github.com/cqct/cqct/internal/debuginfo/dwarf"
	"github.com/cqct/cqct/internal/target"
)

// A Member says that a bare name in a method stands for this->name.
type Member struct {
	This *Variable
	Path []ctype.Field // each is in what the one before points at
}

// Locate finds the member, given where this is.
func (m *Member) Locate(this *target.Symbol, mem target.Memory) (target.Object, error) {
	o := this.Object
	if this.Missing != nil {
		return o, this.Missing
	}
	for _, f := range m.Path {
		addr, err := target.Load(o.In(mem), o.Type.Strip(), o.Addr)
		if err == nil {
			addr, err = f.Address(addr, mem.Read)
		}
		if err != nil {
			return o, fmt.Errorf("behind this: %w", err)
		}
		o = target.Object{Type: f.Type, Addr: addr}
	}
	return o, nil
}

func (p *Place) local(name string) *Variable {
	for n := range p.Declared {
		if n.Name() == name {
			if v := p.Module.Variable(n); v != nil {
				return v
			}
		}
	}
	return nil
}

// member finds a name in *this. In a lambda from clang, that holds the captures, and the method's own this among them.
func (p *Place) member(name string) (*Variable, error) {
	this := p.local("this")
	if this == nil {
		return nil, nil
	}
	m := &Member{This: this}
	for t := this.Type.Strip(); t.Kind == ctype.Ptr && len(m.Path) < 8; {
		f, ok := t.Sub.Field(name)
		if ok && f.Static != "" {
			return p.exactly(f.Static)
		} else if ok {
			m.Path = append(m.Path, f)
			return &Variable{Name: name, Type: f.Type, Module: p.Module, Member: m}, nil
		}
		if f, ok = t.Sub.Field("this"); !ok {
			break
		}
		m.Path, t = append(m.Path, f), f.Type.Strip()
	}
	return nil, nil
}

// spellings returns the full names that a name could stand for here, in the order in which C++ tries them.
func (p *Place) spellings(name string) (all []string) {
	using := func(scope dwarf.Entry) {
		all = append(append(all, scope.Using(name)...), scope.Attr(dwarf.AttrOrigin).Entry().Using(name)...)
	}
	for _, scope := range slices.Backward(p.Path[p.start():]) {
		using(scope)
	}
	for scope, depth := p.Scope().Enclosing(), 0; scope.Valid() && depth < 64; scope, depth = scope.Enclosing(), depth+1 {
		if scope.Name() == "" || scope.IsClass() && cxxname.Key(scope.Name()) == name { // the class, not its constructor
			continue
		}
		if all = append(all, scope.Qualified()+"::"+name); scope.IsClass() {
			for _, base := range scope.AsType().Bases() {
				if cxxname.Key(base.Name) != name {
					all = append(all, base.Name+"::"+name)
				}
			}
		}
		using(scope)
	}
	all = append(all, name)
	using(p.Scope().Unit.Root())
	return all
}

// inScope finds what a name that is not a local means in a C++ function.
func (p *Place) inScope(name string) (*Variable, error) {
	if !p.Scope().IsCXX() || strings.HasPrefix(name, "::") {
		return nil, nil
	}
	if v, err := p.member(name); v != nil || err != nil {
		return v, err
	}
	for _, full := range p.spellings(name) {
		for range p.Module.DWARF().Lookup(full) {
			if v, err := p.View.exactly(full); v != nil || err != nil {
				return v, err
			}
			break
		}
	}
	return nil, nil
}

// typeInScope finds a type from inside a C++ function.
func (p *Place) typeInScope(kind ctype.Kind, name string) *ctype.Type {
	if !p.Scope().IsCXX() || strings.HasPrefix(name, "::") {
		return nil
	}
	if class := p.Scope().Enclosing(); class.IsClass() && cxxname.Key(class.Name()) == name && class.Declares(kind) {
		return class.AsType()
	}
	for _, full := range p.spellings(name) {
		if t := p.View.ownType(kind, full); t != nil {
			return t
		}
		if t := p.Module.DWARF().LookType(kind, full); t != nil {
			return t
		}
	}
	return nil
}
