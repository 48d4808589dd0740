package debuginfo

import (
	"cmp"
	"debug/elf"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/debuginfo/dwarf"
	"github.com/cqct/cqct/internal/suggest"
	"github.com/cqct/cqct/internal/target"
)

// A View is a program with the names of one module or source file taken first.
type View struct {
	*Program
	Module *Module
	Unit   *dwarf.Unit // nil for the whole module
}

// ModuleView returns the view from the module that a user names.
func (p *Program) ModuleView(name string) (*View, error) {
	var names []string
	for _, m := range p.modules {
		if m.Matches(name) {
			return &View{Program: p, Module: m}, m.Err
		}
		names = append(names, m.Name())
	}
	return nil, suggest.Text(fmt.Errorf("no module named %s is loaded", name), "the modules are "+strings.Join(names, ", "))
}

// UnitView returns the view from the source file that a user names.
func (p *Program) UnitView(name string) (*View, error) {
	var names []string
	for _, m := range p.modules {
		if m.DWARF() == nil {
			continue
		}
		var view *View
		for _, u := range m.DWARF().Units() {
			switch names = append(names, filepath.Base(u.Name())); {
			case !PathMatches(u.Name(), name) && !PathMatches(u.Path(), name):
			case view == nil:
				view = &View{p, m, u}
			case view.Unit.Path() != u.Path():
				return nil, ambiguous(name, dwarf.ShortPaths([]string{view.Unit.Path(), u.Path()}))
			}
		}
		if view != nil {
			return view, nil
		}
	}
	return nil, suggest.With(fmt.Errorf("no source file named %s was compiled into the program", name), func() string {
		return cmp.Or(p.Explain(name), suggest.DidYouMean(name, slices.Values(names)))
	})
}

// Variable finds what a name means from the view, or returns nil.
func (w *View) Variable(name string) (*Variable, error) {
	if v, err := w.own(name); v != nil || err != nil {
		return v, err
	}
	return w.Program.Variable(name)
}

// exactly is Variable for a full name.
func (w *View) exactly(name string) (*Variable, error) {
	if v, err := w.own(name); v != nil || err != nil {
		return v, err
	}
	return w.Program.exactly(name)
}

// own finds a name that the view's module or source file has a better claim to than the program.
func (w *View) own(name string) (v *Variable, err error) {
	if w.Module == nil {
		return nil, nil
	}
	if w.Unit != nil && !w.Module.Hides(name) {
		// A global is left to the program, since the executable may have a copy of it or its own.
		if v, err = w.Module.described(name, w.Unit); v == nil || v.rank() == 0 || v.external() || v.Entry.IsRust() && v.Entry.Tag() == dwarf.TagVariable {
			return nil, nil
		}
	} else if v, err = w.search([]*Module{w.Module}, name); v == nil || v.Missing != nil || w.copied(v) {
		return nil, err
	}
	if err != nil {
		return nil, err
	}
	return w.settle(name, v, w.Unit)
}

// Hides reports whether m is a library that defines a global, and keeps it to itself. No static of its own has the name.
func (m *Module) Hides(name string) bool {
	if m.File == nil || m == m.program.modules[0] {
		return false
	}
	if symbols := m.File.Named(name); len(symbols) != 1 || symbols[0].Global {
		return false
	}
	v, _ := m.described(name, nil) // with an error there is none
	return v != nil && v.rank() > 0 && v.external()
}

// copied reports whether a library's variable is stale because the executable exports one of its name.
func (w *View) copied(v *Variable) bool {
	exe := w.modules[0]
	if v.Module == exe || v.Type.Kind == ctype.Func || v.Entry.Valid() && !v.external() || exe.File == nil {
		return false
	}
	exported, _ := exe.File.DynamicSymbols()
	return slices.ContainsFunc(exported, func(s elf.Symbol) bool { return s.Name == v.Name && s.Section != elf.SHN_UNDEF })
}

// LookSym finds a symbol from the view.
func (w *View) LookSym(name string) (*target.Symbol, error) {
	v, err := w.Variable(name)
	return v.symbolIn(w.Program), err
}

// LookType finds a type from the view.
func (w *View) LookType(kind ctype.Kind, name string) (*ctype.Type, error) {
	if w.Unit == nil && w.Module != nil && w.Module.DWARF() != nil {
		if t, err := w.Module.DWARF().UniqueType(kind, name); t != nil || err != nil {
			return t, err
		}
	} else if t := w.ownType(kind, name); t != nil && !w.Unit.Root().IsRust() { // a unit of Rust is no scope
		return t, nil
	}
	return w.Program.LookType(kind, name)
}

func (w *View) ownType(kind ctype.Kind, name string) *ctype.Type {
	if w.Module != nil && w.Module.DWARF() != nil {
		for n := range w.Module.DWARF().Lookup(name) {
			if n.Declares(kind) && (w.Unit == nil || w.Unit.Imports(n.Unit)) {
				return n.AsType()
			}
		}
	}
	return nil
}
