package debuginfo

import (
	"debug/elf"
	"fmt"
	"iter"
	"strings"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/cxxname"
	"github.com/cqct/cqct/internal/debuginfo/dwarf"
	"github.com/cqct/cqct/internal/debuginfo/objfile"
	"github.com/cqct/cqct/internal/target"
)

// A Program is an executable and its libraries. As a name space it looks in
// the executable first, and takes globals before file statics.
type Program struct {
	shelf *Shelf

	Arch   *arch.Arch
	Finder *objfile.Finder

	// Locate finds a variable that is not at a fixed address, such as a
	// thread-local. It is nil if there is no process.
	Locate func(*Variable) (target.Object, error)

	// Generated names code that comes from no file, or returns nil. It may be nil.
	Generated func(pc uint64) *Place

	modules []*Module
	model   *ctype.Model
	symbols map[string]*Variable
	types   map[typeKey]*ctype.Type
	classes map[uint64]*ctype.Type // by their vtables
}

type typeKey struct {
	kind ctype.Kind
	name string
}

// NewProgram returns a program with no modules yet.
func NewProgram(a *arch.Arch, finder *objfile.Finder) *Program {
	p := &Program{Arch: a, Finder: finder, model: ctype.NewModel(a.ABI)}
	p.SetModules(nil)
	return p
}

// Open returns the program that is just the file at path, where it was linked to be.
func Open(path string, finder *objfile.Finder) (*Program, error) {
	f, err := objfile.Open(path)
	if err != nil {
		return nil, err
	}
	if f.Type == elf.ET_REL {
		return nil, fmt.Errorf("%s is an object file; link it first", path)
	}
	p := NewProgram(f.Arch, finder)
	p.SetModules([]*Module{p.NewModule(f, 0)})
	return p, nil
}

// Modules returns the executable and then the libraries, in the dynamic linker's order.
func (p *Program) Modules() []*Module { return p.modules }

// SetModules replaces the modules.
func (p *Program) SetModules(modules []*Module) {
	p.modules, p.symbols, p.types = modules, map[string]*Variable{}, map[typeKey]*ctype.Type{}
	p.classes = map[uint64]*ctype.Type{}
}

// Clone returns a program with the same modules, which stay when p's change.
func (p *Program) Clone() *Program {
	c := &Program{Arch: p.Arch, Finder: p.Finder, model: p.model}
	c.SetModules(p.modules)
	return c
}

// SetArch makes p a program of another instruction set, as an exec can.
func (p *Program) SetArch(a *arch.Arch) {
	if a != p.Arch {
		p.Arch, p.model = a, ctype.NewModel(a.ABI)
	}
}

// ModuleAt returns the module that holds an address, or nil.
func (p *Program) ModuleAt(addr uint64) *Module {
	for _, m := range p.modules {
		if addr >= m.Low && addr < m.High {
			return m
		}
	}
	return nil
}

// Model implements target.Names, as do the methods below.
func (p *Program) Model() *ctype.Model { return p.model }

// LookType finds a named type. The fixed-width typedefs of the root name
// spaces, such as uint32, are there too unless the executable has its own.
func (p *Program) LookType(kind ctype.Kind, name string) (*ctype.Type, error) {
	key := typeKey{kind, name}
	t, ok := p.types[key]
	for i := 0; !ok && t == nil && i < len(p.modules); i++ {
		if d := p.modules[i].DWARF(); d != nil {
			var err error
			if t, err = d.UniqueType(kind, name); err != nil {
				return nil, err
			}
		} else if d := p.modules[i].Describer; d != nil {
			t = d.LookType(kind, name)
		}
		if t == nil && kind == ctype.Typedef {
			t = p.model.FixedWidth(name)
		}
	}
	if t == nil && !ok {
		full, err := p.unabbreviate(name, func(n dwarf.Named) bool { return n.Declares(kind) })
		if err != nil {
			return nil, err
		}
		if p.types[key] = nil; full != "" {
			if t, err = p.LookType(kind, full); err != nil {
				delete(p.types, key)
				return nil, err
			}
		}
	}
	p.types[key] = t
	return t, nil
}

// LookSym finds a variable, a function or an enum constant.
func (p *Program) LookSym(name string) (*target.Symbol, error) {
	v, err := p.Variable(name)
	return v.symbolIn(p), err
}

// Variable finds what a name means, or returns nil.
func (p *Program) Variable(name string) (*Variable, error) {
	if v, ok := p.symbols[name]; ok {
		return v, nil
	}
	v, err := p.exactly(name)
	if v == nil && err == nil {
		v, err = p.abbreviated(name)
	}
	if err == nil {
		p.symbols[name] = v
	}
	return v, err
}

// LookAddr finds the ELF symbol at or nearest below addr in its module.
func (p *Program) LookAddr(addr uint64) (*target.Symbol, error) {
	m := p.ModuleAt(addr)
	if m == nil {
		return nil, nil
	}
	s := m.symbolFile().Below(addr - m.Bias)
	if s == nil {
		return nil, nil
	}
	if v, _ := m.described(s.Name, nil); v != nil && v.Addr == s.Addr+m.Bias {
		return v.Symbol(), nil
	}
	return m.bare(s).Symbol(), nil
}

// VariableAt returns the global or file static that starts at an address, or nil if none is described.
func (m *Module) VariableAt(addr uint64) *Variable {
	s, d := m.SymbolAt(addr), m.DWARF()
	if s == nil || d == nil {
		return nil
	}
	name := strings.TrimPrefix(cxxname.Demangle(s.Name), "(anonymous namespace)::")
	name, _, _ = strings.Cut(name, ".") // as in count.lto_priv.0
	for n := range d.Meanings(name) {
		if v := m.Variable(n); v != nil && v.Fixed && v.Addr == addr {
			return v
		}
	}
	return nil
}

// Symbolize returns "name" or "name+8" for an address inside a symbol, and otherwise "".
func (p *Program) Symbolize(addr uint64) string {
	m := p.ModuleAt(addr)
	if m == nil {
		return ""
	}
	switch s := m.SymbolAt(addr); {
	case s == nil:
		return ""
	case s.Addr+m.Bias == addr:
		return cxxname.Demangle(s.Name)
	default:
		return fmt.Sprintf("%s+%d", cxxname.Demangle(s.Name), addr-m.Bias-s.Addr)
	}
}

// each yields every entry of the modules' indexes, with its name.
func (p *Program) each(yield func(string, dwarf.Named) bool) {
	for _, m := range p.modules {
		if d := m.DWARF(); d != nil {
			for name, n := range d.All {
				if !yield(name, n) {
					return
				}
			}
		}
	}
}

// TypeNames lists each named type once.
func (p *Program) TypeNames() iter.Seq2[ctype.Kind, string] {
	return func(yield func(ctype.Kind, string) bool) {
		seen := map[typeKey]bool{}
		offer := func(key typeKey) bool {
			defer func() { seen[key] = true }()
			return seen[key] || yield(key.kind, key.name)
		}
		for name, n := range p.each {
			if kind, ok := n.TypeKind(); ok && !offer(typeKey{kind, name}) {
				return
			}
		}
		for _, m := range p.modules {
			if m.Describer == nil {
				continue
			}
			for kind, name := range m.Describer.TypeNames() {
				if !offer(typeKey{kind, name}) {
					return
				}
			}
		}
		for _, name := range ctype.FixedWidthNames() {
			if !offer(typeKey{ctype.Typedef, name}) {
				return
			}
		}
	}
}

// SymNames lists each symbol once.
func (p *Program) SymNames() iter.Seq[string] {
	return func(yield func(string) bool) {
		seen := map[string]bool{}
		offer := func(name string) bool {
			defer func() { seen[name] = true }()
			return seen[name] || yield(name)
		}
		for name, n := range p.each {
			if _, isType := n.TypeKind(); !isType && !offer(name) {
				return
			}
		}
		for _, m := range p.modules {
			if m.File == nil {
				continue
			}
			for _, s := range m.symbolFile().Symbols() {
				if !offer(s.Name) {
					return
				}
			}
		}
	}
}

// Explain says why a name may be missing.
func (p *Program) Explain(name string) string {
	for i, m := range p.modules {
		if trouble := m.Trouble(); trouble != "" && (i == 0 || m.Err != nil || m.read().data != nil) {
			return trouble
		}
	}
	return p.explainConstant(name)
}
