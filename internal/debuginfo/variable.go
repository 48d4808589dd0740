package debuginfo

import (
	"bytes"
	"cmp"
	"debug/elf"
	"errors"
	"fmt"
	"slices"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/cxxname"
	"github.com/cqct/cqct/internal/debuginfo/dwarf"
	"github.com/cqct/cqct/internal/debuginfo/objfile"
	"github.com/cqct/cqct/internal/target"
)

// A Variable is what a name means: a variable, a function or an enum constant.
type Variable struct {
	Name   string
	Type   *ctype.Type
	Module *Module
	Entry  dwarf.Entry // none for a bare ELF symbol

	// If Fixed, Addr is the address or the constant's value. Otherwise Entry's
	// location must be worked out, unless Missing says that there is none.
	Addr    uint64
	Fixed   bool
	Missing error

	// InBlock says that it is a thread-local that only an ELF symbol locates: at Addr in its module's block.
	InBlock bool

	// Member is set, and Entry is not, for a member of a C++ method's object.
	Member *Member

	symbol *target.Symbol
}

// Symbol returns v as a name space gives it, or nil if v is nil.
func (v *Variable) Symbol() *target.Symbol {
	if v == nil {
		return nil
	}
	return v.symbolIn(v.Module.program)
}

func (v *Variable) symbolIn(p *Program) *target.Symbol {
	if v == nil {
		return nil
	}
	if v.symbol != nil {
		return v.symbol
	}
	s := &target.Symbol{Name: v.Name, Object: target.Object{Type: v.Type, Addr: v.Addr}, Missing: v.Missing}
	switch locate := p.Locate; {
	case v.Fixed || v.Missing != nil:
		v.symbol = s
	case locate == nil:
		s.Missing = fmt.Errorf("%s has no fixed address", v.Name)
	default:
		v.Place(s, func() (target.Object, error) { return locate(v) })
	}
	return s
}

// Place gives s the place that locate finds for v, or the reason why it has none.
func (v *Variable) Place(s *target.Symbol, locate func() (target.Object, error)) {
	switch o, err := locate(); {
	case err == nil:
		s.Object = o
	case errors.Is(err, dwarf.ErrOptimisedOut):
		s.Missing = fmt.Errorf("%s is %w", v.Name, err)
	default:
		s.Missing = fmt.Errorf("cannot locate %s: %v", v.Name, err) //nolint:errorlint // a fault here is not the script's own access
	}
}

// Variable returns what an entry of m declares, or nil if that is a type.
func (m *Module) Variable(n dwarf.Named) *Variable {
	v := &Variable{Name: n.Name(), Module: m, Entry: n.Entry}
	switch n.Tag() {
	case dwarf.TagEnumerator:
		enum := n.Parent.AsType()
		v.Type, v.Fixed = &ctype.Type{Kind: ctype.Const, Sub: enum}, true
		if v.Addr = n.Attr(dwarf.AttrConstValue).N; enum.Strip().Rep.IsInt() {
			v.Addr = enum.Strip().Rep.Wrap(v.Addr)
		}
	case dwarf.TagSubprogram:
		v.Type = n.AsType()
		if v.Addr, v.Fixed = n.EntryPC(); !v.Fixed {
			v.Missing = fmt.Errorf("%s has no address: it was inlined everywhere or discarded", v.Name)
		}
		v.Addr += m.Bias
	case dwarf.TagVariable, dwarf.TagParameter, dwarf.TagMember:
		v.Type = n.Type()
		location := n.Inherited(dwarf.AttrLocation)
		if !location.IsList() {
			v.Addr, v.Fixed = location.ExprAt(0, false).StaticAddress()
		}
		if v.Fixed && v.Addr < m.Unmoved {
			break
		}
		discarded := v.Fixed && (v.Addr == 0 || v.Addr+m.Bias > m.High)
		if v.Addr += m.Bias; discarded || !location.Present() && !n.Inherited(dwarf.AttrConstValue).Present() {
			v.Fixed, v.Missing = false, fmt.Errorf("%s is %w", v.Name, dwarf.ErrOptimisedOut)
		}
		// clang does not locate thread-locals on AArch64, and misplaces them on RISC-V.
		if a := m.program.Arch; a == arch.ARM64 && v.Missing != nil && v.external() && !n.Has(dwarf.AttrDeclaration) || a == arch.RISCV64 && location.IsThreadLocal() {
			if all := m.Symbols(v.Name); len(all) == 1 && all[0].Type == elf.STT_TLS {
				v.Addr, v.InBlock, v.Missing = all[0].Addr, true, nil
			}
		}
	default:
		return nil
	}
	return v
}

func (v *Variable) external() bool { return v.Entry.Inherited(dwarf.AttrExternal).N != 0 }

// rank orders the meanings of one name in a module; the highest wins.
func (v *Variable) rank() int {
	switch {
	case v.Entry.Has(dwarf.AttrDeclaration) && !v.Entry.Has(dwarf.AttrConstValue):
		return 0
	case v.Missing != nil:
		return 1
	case v.Entry.Has(dwarf.AttrDeclaration): // a constant, which may also be defined with an address
		return 2
	case v.external():
		return 3
	}
	return 2
}

// described returns the best meaning that m's debug info has for a name: in a unit, or anywhere if that is nil.
func (m *Module) described(name string, unit *dwarf.Unit) (best *Variable, err error) {
	d := m.DWARF()
	if d == nil {
		return nil, nil
	}
	var rivals []dwarf.Entry
	for n := range d.Meanings(name) {
		// After link-time optimisation a variable's place is in another unit than its source's.
		if unit != nil && !unit.Imports(n.Unit) && !unit.Imports(cmp.Or(n.Origin().Unit, n.Unit)) {
			continue
		}
		switch v := m.Variable(n); {
		case v == nil:
		case best != nil && v.Entry.IsRust() && v.Entry.Tag() == dwarf.TagVariable && v.Missing == nil && best.Missing == nil:
			if v.Entry.RustPath() != best.Entry.RustPath() {
				rivals = append(rivals, v.Entry)
			}
		case best == nil || v.rank() > best.rank():
			best, rivals = v, nil
		case v.rank() == 2 && best.rank() == 2 && v.Entry.Unit != best.Entry.Unit && !v.sameAs(best):
			rivals = append(rivals, v.Entry)
		}
		if best != nil && best.rank() == 3 && !best.Entry.IsRust() {
			break
		}
	}
	if rivals != nil {
		err = dwarf.Ambiguity(name, append([]dwarf.Entry{best.Entry}, rivals...))
	}
	return best, err
}

func (v *Variable) sameAs(o *Variable) bool {
	if v.Fixed || o.Fixed {
		return v.Fixed == o.Fixed && v.Addr == o.Addr
	}
	a, b := v.Entry.Attr(dwarf.AttrConstValue), o.Entry.Attr(dwarf.AttrConstValue)
	return a.Present() && b.Present() && a.N == b.N && bytes.Equal(a.Block, b.Block)
}

// bare returns an ELF symbol that no debug info describes. Its address is all that is known.
func (m *Module) bare(s *objfile.Symbol) *Variable {
	void := m.program.model.Void
	v := &Variable{Name: cxxname.Demangle(s.Name), Module: m, Addr: s.Addr + m.Bias, Fixed: true, Type: &ctype.Type{Kind: ctype.Func, Sub: void}}
	if !s.IsFunc() {
		why := cmp.Or(m.Trouble(), "the file that defines it has no debug info; build it with -g")
		v.Type = &ctype.Type{Kind: ctype.Undef, Sub: ctype.Named(ctype.Typedef, "<type of "+s.Name+": "+why+">")}
	}
	if m.Describer != nil {
		if t := m.Describer.SymbolType(s.Name); t != nil && (t.Kind == ctype.Func) == s.IsFunc() {
			v.Type = t
		}
	}
	if s.Type == elf.STT_TLS {
		v.Addr, v.Fixed, v.InBlock = s.Addr, false, true
	}
	return v
}

// search finds a name in the first of the modules that has it. Among
// libraries, one that exports it comes before one that has a static.
func (p *Program) search(modules []*Module, name string) (*Variable, error) {
	var declared *Variable
	for pass := range 2 {
		for i, m := range modules {
			exported := m.File != nil && slices.ContainsFunc(m.File.Named(name), func(s *objfile.Symbol) bool { return s.Global })
			if (i == 0 || exported) != (pass == 0) {
				continue
			}
			v, err := m.described(name, nil)
			if err != nil {
				return nil, err
			}
			if v != nil && v.rank() == 0 {
				declared, v = cmp.Or(declared, v), nil
			}
			if v != nil && (v.rank() == 3 || !exported) {
				return v, nil
			}
			if symbols := m.Symbols(name); symbols != nil {
				return p.typed(m, symbols[0], declared, modules[i+1:]), nil
			}
		}
	}
	if declared != nil {
		declared.Missing = fmt.Errorf("%s is declared, but no loaded module defines it", name)
	} else {
		declared = describedConstant(modules, name)
	}
	return declared, nil
}

// typed returns an ELF symbol with the best type to be had. That of a copy
// relocation, whose copy in the executable is the live one, is in a library.
func (p *Program) typed(m *Module, s *objfile.Symbol, declared *Variable, later []*Module) *Variable {
	v := m.bare(s)
	if s.IsFunc() {
		switch f := m.PlaceAt(v.Addr).Function(); {
		case !f.Valid():
		case s.Type != elf.STT_GNU_IFUNC:
			v.Type, v.Entry = f.AsType(), f // an alias, as malloc is of __libc_malloc
		case f.Type().Strip().Kind == ctype.Ptr && f.Type().Strip().Sub.Strip().Kind == ctype.Func:
			v.Type = f.Type().Strip().Sub.Strip() // the resolver returns the function
		}
		return v
	}
	if declared == nil {
		declared = m.aliased(s)
	}
	for _, lib := range later {
		if declared == nil && lib.File != nil && lib.File.Named(s.Name) != nil {
			if declared, _ = lib.described(s.Name, nil); declared == nil {
				declared = lib.aliased(lib.File.Named(s.Name)[0])
			}
		}
	}
	if declared != nil {
		v.Type = declared.Type
	}
	return v
}

// aliased returns the variable of which a symbol is another name, as environ is of __environ, or nil.
func (m *Module) aliased(s *objfile.Symbol) *Variable {
	if s.Size == 0 || s.Type != elf.STT_OBJECT || m.DWARF() == nil {
		return nil
	}
	for _, other := range m.symbolFile().Symbols() {
		if other.Addr == s.Addr && other.Size == s.Size && other.Name != s.Name {
			if v, _ := m.described(other.Name, nil); v != nil && v.Fixed && v.Addr == s.Addr+m.Bias {
				return v
			}
		}
	}
	return nil
}
