package debuginfo

import (
	"cmp"
	"errors"
	"iter"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/cxxname"
	"github.com/cqct/cqct/internal/debuginfo/dwarf"
	"github.com/cqct/cqct/internal/target"
)

// A Place is an address as one function sees it. Where calls were inlined, an
// address has a Place for each, linked by Outer.
type Place struct {
	View
	PC    uint64 // in the running program
	Outer *Place // the function into which this one was inlined

	// Path runs from the function that was really called to the innermost
	// block of this one. It is empty where there is no debug info.
	Path dwarf.Path

	// Origin says what names generated code that has no debug info, and Guess that the name may be wrong.
	Origin string
	Guess  bool

	name      string
	file      string
	line      int
	lined     bool
	atEntry   bool
	prologue  dwarf.Range          // of Function, once Doubt has asked
	unstored  map[dwarf.Entry]bool // what storedLater has found
	variables map[string]*Variable
}

// PlaceAt returns the innermost place at an address.
func (p *Program) PlaceAt(pc uint64) *Place {
	m := p.ModuleAt(pc)
	if p.Generated != nil && (m == nil || m.places[pc] == nil && !m.File.IsCode(pc-m.Bias)) {
		if place := p.Generated(pc); place != nil {
			return place
		}
	}
	if m != nil {
		return m.PlaceAt(pc)
	}
	return &Place{View: View{Program: p}, PC: pc}
}

// NamedPlace returns a place of which only a name is known, and where that comes from.
func (p *Program) NamedPlace(pc uint64, name, origin string) *Place {
	return &Place{View: View{Program: p}, PC: pc, name: name, Origin: origin}
}

// Outermost returns the place of the function that was really called.
func (p *Place) Outermost() *Place {
	for p.Outer != nil {
		p = p.Outer
	}
	return p
}

// PlaceAt returns the innermost place at an address in the module.
func (m *Module) PlaceAt(pc uint64) *Place {
	if m.places[pc] == nil {
		var path dwarf.Path
		var unit *dwarf.Unit
		if d := m.DWARF(); d != nil {
			if unit = d.UnitAt(pc - m.Bias); unit != nil {
				if f := unit.FunctionAt(pc - m.Bias); f.Valid() {
					path = dwarf.Path{f}.Extend(pc-m.Bias, true)
				}
			}
		}
		m.places[pc] = m.newPlace(pc, unit, path)
	}
	return m.places[pc]
}

func (m *Module) newPlace(pc uint64, unit *dwarf.Unit, path dwarf.Path) *Place {
	p := &Place{View: View{m.program, m, unit}, PC: pc, Path: path}
	entry, described := p.Function().EntryPC()
	p.atEntry = described && entry+m.Bias == pc
	if at := p.start(); at > 0 {
		p.Outer = m.newPlace(pc, unit, path[:at])
		p.Outer.setLine(path[at].Attr(dwarf.AttrCallFile).FileOf(), int(path[at].Attr(dwarf.AttrCallLine).N))
	}
	// After link-time optimisation the source file is that of the function's origin.
	if origin := p.Scope().Attr(dwarf.AttrOrigin).Entry(); origin.Valid() && origin.Unit.Root().Tag() == dwarf.TagCompileUnit {
		p.Unit = origin.Unit
	}
	return p
}

// start returns the position in Path of this place's own function.
func (p *Place) start() int {
	at := len(p.Path) - 1
	for at > 0 && p.Path[at].Tag() != dwarf.TagInlined {
		at--
	}
	return max(at, 0)
}

// Function returns the function that was really called, if it is described.
func (p *Place) Function() dwarf.Entry {
	if len(p.Path) == 0 {
		return dwarf.Entry{}
	}
	return p.Path[0]
}

// AtEntry reports whether this is the first instruction of Function.
func (p *Place) AtEntry() bool { return p.atEntry }

// Scope returns this place's own function or inlined call, if it is described.
func (p *Place) Scope() dwarf.Entry {
	if len(p.Path) == 0 {
		return dwarf.Entry{}
	}
	return p.Path[p.start()]
}

// Name returns the name of the function, or "" if it is unknown.
func (p *Place) Name() string {
	if p.name == "" {
		p.name = p.Scope().Qualified()
	}
	if p.name == "" && p.Module != nil {
		if s := p.Module.SymbolAt(p.PC); s != nil {
			p.name = cxxname.Demangle(s.Name)
		}
	}
	return p.name
}

func (p *Place) setLine(file string, line int) { p.file, p.line, p.lined = file, line, true }

// Line returns the path of the source file and the line, or "" and 0.
func (p *Place) Line() (string, int) {
	if !p.lined && p.Unit != nil {
		lines := cmp.Or(p.Function().Unit, p.Unit).Lines()
		if row, ok := lines.At(p.PC - p.Module.Bias); ok {
			p.setLine(lines.File(row.File), int(row.Line))
		}
	}
	p.lined = true
	return p.file, p.line
}

// File returns the source file's name as it was given to the compiler: relative to where that ran, if it lies below.
func (p *Place) File() string {
	file, _ := p.Line()
	return AsCompiled(p.Unit, file)
}

// AsCompiled returns a path relative to where a unit, which may be nil, was compiled, if it lies below that.
func AsCompiled(unit *dwarf.Unit, path string) string {
	if unit == nil {
		return path
	}
	return strings.TrimPrefix(path, filepath.Clean(unit.Dir())+"/")
}

// InStandardLibrary reports whether the function's source is that of the library of C++ or of Rust.
func (p *Place) InStandardLibrary() bool {
	file, _ := p.Line()
	return standardSource().MatchString(file)
}

var standardSource = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`/include/([\w-]+/)?c\+\+/(v?\d|[\d.]+/)|/libstdc\+\+-v3/|^/rustc/|^/rust/deps/|/rustlib/src/`)
})

// Declared yields what the function's scopes declare, innermost first.
func (p *Place) Declared(yield func(dwarf.Named) bool) {
	for _, scope := range slices.Backward(p.Path[p.start():]) {
		for n := range scope.Declared() {
			if !yield(n) {
				return
			}
		}
	}
}

// Variable finds what a name means here, or returns nil.
func (p *Place) Variable(name string) (*Variable, error) {
	if v := p.variables[name]; v != nil {
		return v, nil
	}
	v := p.local(name)
	if v == nil {
		v = p.rustStatic(name)
	}
	if v == nil {
		var err error
		if v, err = p.inScope(name); v == nil && err == nil {
			v, err = p.View.Variable(name)
		}
		if v == nil || err != nil || v.Module != p.Module && v.Module != p.modules[0] {
			return v, err // not kept: that module may be unloaded
		}
	}
	if p.variables == nil {
		p.variables = map[string]*Variable{}
	}
	p.variables[name] = v
	return v, nil
}

// LookSym finds a symbol as seen from here. Without a frame, a local has only a type.
func (p *Place) LookSym(name string) (*target.Symbol, error) {
	v, err := p.Variable(name)
	if v != nil && !v.Fixed && v.Missing == nil {
		s := &target.Symbol{Name: name, Object: target.Object{Type: v.Type}, Missing: errors.New(name + " needs a frame")}
		if v.Member != nil {
			s.Behind = v.Member.Path
		}
		return s, err
	}
	if _, t := p.NamedRegister(name); t != nil && v == nil {
		return &target.Symbol{Name: name, Object: target.Object{Type: t}, Missing: errors.New(name + " needs a frame")}, err
	}
	return v.Symbol(), err
}

// NamedRegister returns the general register that a name such as $rax or $pc stands for, as in gdb, and its type. For any other name the type is nil.
func (p *Place) NamedRegister(name string) (r arch.Register, t *ctype.Type) {
	bare, marked := strings.CutPrefix(name, "$")
	if !marked {
		return r, nil
	}
	a, model := p.Program.Arch, p.Model()
	r, known := a.Register(bare)
	switch {
	case !known || !r.General():
		return r, nil
	case r.Number == a.PC || r.Number == a.SP:
		return r, model.PointerTo(model.Void)
	}
	return r, model.Bases[ctype.Long]
}

// LookType finds a type as seen from here.
func (p *Place) LookType(kind ctype.Kind, name string) (*ctype.Type, error) {
	for n := range p.Declared {
		if n.Declares(kind) && n.Name() == name {
			return n.AsType(), nil
		}
	}
	if t := p.typeInScope(kind, name); t != nil {
		return t, nil
	}
	if n, ok := p.nearestInRust(name, func(n dwarf.Named) bool { return n.Declares(kind) }); ok {
		return n.AsType(), nil
	}
	return p.View.LookType(kind, name)
}

// SymNames lists the locals and then the program's symbols.
func (p *Place) SymNames() iter.Seq[string] {
	return func(yield func(string) bool) {
		for n := range p.Declared {
			if _, isType := n.TypeKind(); !isType && !yield(n.Name()) {
				return
			}
		}
		p.Program.SymNames()(yield)
	}
}

// Explain says why a name may be missing here.
func (p *Place) Explain(name string) string {
	if len(p.Path) == 0 && p.Module != nil {
		return cmp.Or(p.Module.Trouble(), cmp.Or(p.Name(), "this code")+" has no debug info; build it with -g")
	}
	return p.Program.Explain(name)
}

// StartsStatement reports whether the place is where the compiler would put a breakpoint for a line.
func (p *Place) StartsStatement() bool {
	if len(p.Path) == 0 {
		return false
	}
	row, ok := p.Function().Unit.Lines().At(p.PC - p.Module.Bias)
	return ok && row.Stmt && !row.Continues && row.Line != 0 && row.Addr == p.PC-p.Module.Bias
}

// StartsRow reports whether the place is the first instruction of a row of the line table.
func (p *Place) StartsRow() bool {
	if len(p.Path) == 0 {
		return false
	}
	row, ok := p.Function().Unit.Lines().At(p.PC - p.Module.Bias)
	return ok && !row.Continues && row.Addr == p.PC-p.Module.Bias
}

// OutsideBlocks returns the place as if it were in none of its function's blocks.
func (p *Place) OutsideBlocks() *Place {
	q := *p
	q.Path, q.variables = p.Path[:min(p.start()+1, len(p.Path))], nil
	return &q
}

// Behind returns the place with the scopes and the line of the instruction
// before, which is the one to blame when a thread stops after an access.
func (p *Place) Behind() *Place {
	before := p.PlaceAt(p.PC - 1)
	if len(p.Path) == 0 || before.Function() != p.Function() {
		return p
	}
	q := p.Module.newPlace(p.PC, p.Function().Unit, before.Path)
	q.setLine(before.Exact().Line())
	return q
}

// Exact returns the place with the line that its instruction came from. In optimised code
// that may not be the line that a thread there has got to, which Line gives otherwise.
func (p *Place) Exact() *Place {
	if len(p.Path) == 0 || p.Module.places[p.PC] != p { // its line is that of an inlined call, or has been chosen
		return p
	}
	lines := p.Function().Unit.Lines()
	row, ok := lines.Of(p.PC - p.Module.Bias)
	if !ok || row.Line == 0 {
		return p
	}
	q := *p
	q.setLine(lines.File(row.File), int(row.Line))
	return &q
}
