package names

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/debuginfo"
	"github.com/cqct/cqct/internal/debuginfo/dwarf"
	"github.com/cqct/cqct/internal/suggest"
)

// A lister gathers definitions. Debug info repeats a type in each source file
// that uses it, and may give one name to several; a Listing has each once.
type lister struct {
	Listing
	program *debuginfo.Program
	module  *debuginfo.Module
	data    *dwarf.Data
	root    *ctype.Model

	shapes  shapes
	spelt   map[shape]*ctype.Type // the name under which each is defined
	taken   map[identifier]bool
	numbers map[identifier]int // the last that each name has been given
	unclear map[string]bool    // the names of constants that are ambiguous
	pending []func()
}

// List returns the named types and symbols of p's executable with the types
// that they need, or everything if there are no names.
func List(p *debuginfo.Program, names []string) (*Listing, error) {
	m, model := p.Modules()[0], p.Model()
	if trouble := m.Trouble(); trouble != "" {
		return nil, errors.New(trouble)
	}
	l := &lister{Listing: Listing{Binary: m.Path, Root: rootOf(model), Types: []*Type{}, Symbols: []Symbol{}},
		program: p, module: m, data: m.DWARF(), shapes: newShapes(), spelt: map[shape]*ctype.Type{}, taken: map[identifier]bool{},
		numbers: map[identifier]int{}, unclear: map[string]bool{},
		root: ctype.NewModel(ctype.ABI{Long: p.Arch.ABI.Long, Ptr: p.Arch.ABI.Ptr, Big: model.Big()})}
	all := len(names) == 0
	if all {
		names = l.data.Names()
	}
	done := map[string]bool{}
	for _, name := range names {
		if !done[name] && !l.add(name, all) && !all {
			return nil, suggest.Name(fmt.Errorf("%s has no type or symbol named %s", m.Path, name), name, slices.Values(l.data.Names()))
		}
		for done[name] = true; len(l.pending) > 0; l.pending = l.pending[1:] {
			l.pending[0]()
		}
	}
	return &l.Listing, l.data.Err
}

func rootOf(m *ctype.Model) string {
	name := "c32"
	if m.Ptr.Size() == 8 {
		name = "clp64"
	}
	if m.Big() {
		return name + "be"
	}
	return name + "le"
}

// add lists all that a name means, and reports whether there is anything. A tag may follow its keyword.
// If the name is known to be in the debug info in full, nothing is sought that it might be short for.
func (l *lister) add(name string, full bool) (found bool) {
	for _, kind := range []ctype.Kind{ctype.Struct, ctype.Union, ctype.Enum, ctype.Typedef} {
		if t := l.data.LookType(kind, strings.TrimPrefix(name, kind.String()+" ")); t != nil {
			l.spell(t)
			found = true
		}
	}
	if full && !slices.ContainsFunc(slices.Collect(l.data.Lookup(name)), isSymbol) {
		return found
	}
	v, ambiguous := l.program.Variable(name)
	if v != nil {
		l.symbol(v, false)
	} else if ambiguous != nil {
		for n := range l.data.Lookup(name) {
			if v := l.module.Variable(n); v != nil && v.Fixed {
				l.symbol(v, true)
			}
		}
	}
	return found || v != nil || ambiguous != nil
}

func isSymbol(n dwarf.Named) bool {
	_, isType := n.TypeKind()
	return !isType
}

// symbol lists v. A rival is one of several statics of its name, none of which gets it plain.
func (l *lister) symbol(v *debuginfo.Variable, rival bool) {
	if v.Type.Kind == ctype.Const {
		l.spell(v.Type.Sub)
		return
	}
	t := l.spell(v.Type)
	s := Symbol{Name: l.claim(ctype.Const, v.Name, !rival), Type: t.String()}
	if missing := v.Symbol().Missing; missing != nil {
		s.Note = missing.Error()
	} else if s.Address = fmt.Sprintf("%#x", v.Addr); rival {
		s.Note = "in " + filepath.Base(v.Entry.Unit.Name())
	}
	s.declaration = t.Declare(s.Name)
	l.Symbols = append(l.Symbols, s)
}
