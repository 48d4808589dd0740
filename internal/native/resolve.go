package native

import (
	"debug/elf"
	"fmt"
	"slices"
	"strings"

	"github.com/cqct/cqct/internal/code/ir"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/cxxname"
	"github.com/cqct/cqct/internal/debuginfo"
	"github.com/cqct/cqct/internal/debuginfo/dwarf"
	"github.com/cqct/cqct/internal/debuginfo/objfile"
	"github.com/cqct/cqct/internal/suggest"
	"github.com/cqct/cqct/internal/target"
)

// A resolver finds a program's symbols as a place sees them: its own file's statics, then the globals, and then any other static.
type resolver struct {
	t     *control.Target
	place *debuginfo.Place

	stubs map[string]uint64
	// choose returns the function that an IFUNC picks.
	choose func(resolver uint64) (uint64, error)
}

// A definition is a symbol of the program's.
type definition struct {
	*objfile.Symbol
	module *debuginfo.Module
}

func (d definition) addr() uint64 { return d.Addr + d.module.Bias }

// resolve returns the address of a symbol that an image uses, or for a thread-local its offset from the thread pointer.
func (r *resolver) resolve(m *image, s elf.Symbol, threadLocal bool) (uint64, error) {
	if addr, ok := r.stubs[s.Name]; ok {
		return addr, nil
	}
	if symbol, ok := strings.CutPrefix(s.Name, programsCopy); ok {
		return r.resolveCopy(m, symbol)
	}
	defined, strong, name := s.Section != elf.SHN_UNDEF, elf.ST_BIND(s.Info) == elf.STB_GLOBAL, cxxname.Demangle(s.Name)
	if addr := canonical(r.t.Program, s.Name); addr != 0 && !defined {
		return addr, nil
	}
	isFunc := elf.ST_TYPE(s.Info) == elf.STT_FUNC
	switch {
	case threadLocal && s.Name == "":
		return m.own(s, threadLocal)
	case defined && strong && isFunc:
		return m.own(s, threadLocal)
	case !strong && (!defined || isFunc): // an inline function has one address in all the program
		if d := global(r.t.Program, s.Name); d != nil {
			return r.use(*d, name, threadLocal)
		}
		return m.own(s, threadLocal)
	}
	d, err := r.find(s.Name)
	switch {
	case defined && d == nil:
		return m.own(s, threadLocal)
	case defined && strong:
		return 0, suggest.Text(fmt.Errorf("%s defines %s, which the program has too", m.path, name),
			"write extern before it to mean the program's, or static to have one of your own")
	case err != nil:
		return 0, err
	case d == nil:
		return 0, r.undefined(m, s.Name)
	}
	return r.use(*d, name, threadLocal)
}

func (m *image) own(s elf.Symbol, threadLocal bool) (uint64, error) {
	switch {
	case threadLocal:
		return 0, fmt.Errorf("%s uses a thread-local that is not the program's; a check has no use for one of its own", m.path)
	case s.Section == elf.SHN_UNDEF:
		return 0, nil
	}
	return m.bias + s.Value, nil
}

// canonical returns the address by which an executable at a fixed place knows a library's function, or 0. That is its address everywhere.
func canonical(p *debuginfo.Program, name string) uint64 {
	exe := p.Modules()[0]
	if exe.File == nil || exe.File.Type != elf.ET_EXEC {
		return 0
	}
	symbols, _ := exe.File.DynamicSymbols() // a static one has none
	for _, s := range symbols {
		if s.Name == name && s.Section == elf.SHN_UNDEF {
			return s.Value
		}
	}
	return 0
}

// global returns the symbol that the dynamic linker would take, or nil.
func global(p *debuginfo.Program, name string) *definition {
	for i, m := range p.Modules() {
		if m.File == nil || m.Path == "[vdso]" {
			continue
		}
		symbols := m.File.Named(name)
		if i == 0 {
			symbols = m.Symbols(name)
		}
		if at := slices.IndexFunc(symbols, func(s *objfile.Symbol) bool { return s.Global }); at >= 0 {
			return &definition{symbols[at], m}
		}
	}
	return nil
}

// find returns the definition of a symbol, or nil.
func (r *resolver) find(symbol string) (*definition, error) {
	name := cxxname.Demangle(symbol)
	if r.isOwnStatic(name) {
		found := statics(r.place.Module, symbol)
		inFile := func(d definition) bool {
			if d.IsFunc() {
				return d.module.PlaceAt(d.addr()).Unit == r.place.Unit
			}
			v, _ := r.place.View.Variable(name) // an error leaves the other tests to decide
			return v != nil && (v.IsThreadLocal() && len(found) == 1 || v.Fixed && v.Addr == d.addr())
		}
		if i := slices.IndexFunc(found, inFile); i >= 0 {
			return &found[i], nil
		}
		if name == symbol || len(found) == 0 && global(r.t.Program, symbol) == nil {
			return nil, optimisedAway(name)
		}
	}
	if own := r.place.Module; own != nil && own.Hides(name) {
		if found := statics(own, symbol); len(found) == 1 {
			return &found[0], nil
		}
	}
	if d := global(r.t.Program, symbol); d != nil {
		return d, nil
	}
	return r.findElsewhere(symbol)
}

// findElsewhere returns the static of whichever file has one, or nil.
func (r *resolver) findElsewhere(symbol string) (*definition, error) {
	name, found := cxxname.Demangle(symbol), statics(r.t.Program.Modules()[0], symbol)
	if r.place.Module != nil && r.place.Module != r.t.Program.Modules()[0] {
		found = append(found, statics(r.place.Module, symbol)...)
	}
	if len(found) == 0 {
		return nil, nil
	}
	if files := filesOf(found[0].module, name); len(found) > 1 || len(files) > 1 && !found[0].IsFunc() {
		return &found[0], suggest.Text(fmt.Errorf("%s is ambiguous: it is static in each of %s", name, strings.Join(files, " and ")),
			"check at a place in the file whose "+name+" you mean")
	}
	return &found[0], nil
}

// isStatic reports whether an entry defines a function or a variable that is its file's alone.
func isStatic(n dwarf.Named) bool {
	tag := n.Tag()
	return (tag == dwarf.TagSubprogram || tag == dwarf.TagVariable) && !n.Has(dwarf.AttrDeclaration) && n.Inherited(dwarf.AttrExternal).N == 0
}

func (r *resolver) isOwnStatic(name string) bool {
	if r.place.Unit == nil {
		return false
	}
	for n := range r.place.Module.DWARF().Lookup(name) {
		if n.Unit == r.place.Unit && isStatic(n) {
			return true
		}
	}
	return false
}

// filesOf returns the source files that have a static of some name.
func filesOf(m *debuginfo.Module, name string) (files []string) {
	if m.DWARF() == nil {
		return nil
	}
	for n := range m.DWARF().Lookup(name) {
		if isStatic(n) && !slices.Contains(files, n.Unit.Name()) {
			files = append(files, n.Unit.Name())
		}
	}
	return files
}

// statics returns a module's local symbols for what another file would know by some symbol. C++ mangles the two differently.
func statics(m *debuginfo.Module, symbol string) (found []definition) {
	for _, s := range m.Symbols(symbol) {
		if !s.Global {
			found = append(found, definition{s, m})
		}
	}
	if m.File == nil || found != nil {
		return found
	}
	file := m.File
	if debug := m.DebugFile(); !file.Has(".symtab") && debug != nil {
		file = debug
	}
	key, signature := cxxname.Key(cxxname.Demangle(symbol)), cxxname.Signature(symbol)
	symbols := file.Symbols()
	for i := range symbols {
		s := &symbols[i]
		if s.Global || !strings.HasPrefix(s.Name, "_Z") || !strings.Contains(s.Name, key) || strings.Contains(s.Name, ".") {
			continue
		}
		own := cxxname.Signature(s.Name)
		if !strings.HasPrefix(symbol, "_Z") {
			own = cxxname.Demangle(s.Name)
		}
		if strings.ReplaceAll(own, "(anonymous namespace)::", "") == signature {
			found = append(found, definition{s, m})
		}
	}
	return found
}

func optimisedAway(name string) error {
	return suggest.Text(fmt.Errorf("%s was inlined or optimised away: the program has no copy of it that can be used", name),
		"copy its source into the invariant, or build the program with __attribute__((used)) on it")
}

func (r *resolver) undefined(m *image, symbol string) error {
	name := cxxname.Demangle(symbol)
	exe := r.t.Program.Modules()[0]
	if filesOf(exe, name) != nil || exe.FunctionSites(name) != nil && name == symbol {
		return optimisedAway(name)
	}
	err := fmt.Errorf("%s uses %s, which the program does not have", m.path, cxxname.Signature(symbol))
	if name != symbol && exe.Symbols(name) != nil {
		return suggest.Text(err, `it is C there, so declare it inside extern "C" { }`)
	}
	return suggest.Name(err, name, r.t.Program.SymNames())
}

// use returns what an image must have for a definition.
func (r *resolver) use(d definition, name string, threadLocal bool) (uint64, error) {
	switch isLocal := d.Type == elf.STT_TLS; {
	case isLocal && !threadLocal:
		return 0, fmt.Errorf("%s is thread-local in the program, so declare it extern __thread", name)
	case threadLocal && !isLocal:
		return 0, fmt.Errorf("%s is not thread-local in the program", name)
	case threadLocal:
		block, err := r.t.LowerThreadBlock(d.module, ir.Reg(ir.ThreadPointer))
		if err != nil {
			return 0, fmt.Errorf("cannot use %s: %w", name, err)
		}
		base, offset := block.Split()
		if base.Op != ir.Register {
			return 0, fmt.Errorf("cannot use %s: it is a thread-local of a library that was loaded late, and has no fixed place", name)
		}
		return uint64(offset) + d.Addr, nil
	case d.Type == elf.STT_GNU_IFUNC:
		return r.choose(d.addr())
	case d.IsFunc() && !d.Global:
		return d.addr(), callable(d.module.PlaceAt(d.addr()), name)
	}
	return d.addr(), nil
}

// callable fails if the compiler has changed how the static function that starts at a place is called.
func callable(entry *debuginfo.Place, name string) error {
	if err := entry.Uncallable(); err != nil {
		return suggest.Text(err, "copy the source of "+name+" into the invariant, or build the program with __attribute__((used)) on it")
	}
	return nil
}

// readPointer returns the value of a global pointer of the program's, or 0.
func readPointer(t *control.Target, m target.Memory, name string) uint64 {
	d := global(t.Program, name)
	if d == nil {
		return 0
	}
	value, _ := target.Load(m, t.Program.Model().PointerTo(t.Program.Model().Void), d.addr()) // 0 says that it cannot be had
	return value
}
