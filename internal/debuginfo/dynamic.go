package debuginfo

import (
	"fmt"
	"strings"

	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/cxxname"
	"github.com/cqct/cqct/internal/debuginfo/objfile"
	"github.com/cqct/cqct/internal/target"
)

// Dynamic implements target.Classifier, by the Itanium C++ ABI.
func (p *Program) Dynamic(mem target.Memory, o target.Object) (target.Object, error) {
	if !o.Type.HasVtable() {
		return o, nil
	}
	word := p.model.Bases[ctype.Long]
	vtable, err := target.Load(o.In(mem), p.model.Bases[ctype.PtrInt], o.Addr)
	if err != nil {
		return o, err
	}
	size := uint64(word.Rep.Size())
	var s *objfile.Symbol
	m := p.ModuleAt(vtable)
	if m != nil {
		s = m.SymbolAt(vtable - size) // with no virtual functions, it points at the table's end
	}
	if s == nil || !strings.HasPrefix(s.Name, "_ZTV") && !strings.HasPrefix(s.Name, "_ZTC") {
		return o, fmt.Errorf("the class of the %s at %#x is unknown: %#x is in no vtable that has a symbol", o.Type, o.Addr, vtable)
	}
	// While a base's constructor runs, the table is "construction vtable for Base-in-Derived".
	_, name, _ := strings.Cut(cxxname.Demangle(s.Name), "vtable for ")
	name, _, _ = strings.Cut(name, "-in-")
	t := p.classes[vtable]
	if t == nil {
		if t, err = m.classOf(mem, s, name); err != nil {
			return o, err
		}
		p.classes[vtable] = t
	}
	toTop, err := target.Load(mem, word, vtable-2*size)
	return target.Object{Type: t, Addr: o.Addr + toTop, Held: o.Held}, err
}

// classOf returns the class of a vtable. It asks one of the class's own methods first, since a
// name does not tell apart the classes of two anonymous namespaces, nor reach those local to a function.
func (m *Module) classOf(mem target.Memory, vtable *objfile.Symbol, name string) (*ctype.Type, error) {
	p := m.program
	pointer := p.model.Bases[ctype.PtrInt]
	for at := uint64(0); at < min(vtable.Size, 1<<16); at += uint64(pointer.Rep.Size()) {
		code, err := target.Load(mem, pointer, vtable.Addr+m.Bias+at)
		if err != nil {
			return nil, err
		}
		place := p.PlaceAt(code)
		class := place.Function().Enclosing()
		if !class.IsClass() {
			continue
		}
		// The linker may have folded the method with another class's, so the two descriptions must agree.
		s := place.Module.SymbolAt(code)
		if s == nil || cxxname.Key(class.Name()) != cxxname.Key(name) {
			continue
		}
		if rest, ok := strings.CutPrefix(cxxname.Demangle(s.Name), name+"::"); ok && !strings.Contains(rest, "::") &&
			(place.Function().LinkageName() == "" || strings.HasPrefix(cxxname.Demangle(place.Function().LinkageName()), name+"::")) && class.AsType().Defined() {
			return class.AsType(), nil
		}
	}
	t, err := (&View{Program: p, Module: m}).LookType(ctype.Struct, "::"+name)
	if t == nil && err == nil {
		err = fmt.Errorf("the object is a %s, which has no debug info", name)
	}
	return t, err
}
