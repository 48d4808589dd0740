package debuginfo

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/cxxname"
	"github.com/cqct/cqct/internal/debuginfo/dwarf"
	"github.com/cqct/cqct/internal/debuginfo/objfile"
	"github.com/cqct/cqct/internal/suggest"
)

// demangled returns the module's mangled symbols that a name describes best.
func (m *Module) demangled(name cxxname.Name, strict bool) (found []*objfile.Symbol) {
	if m.File == nil {
		return nil
	}
	const scans = 32 // after which it pays to demangle them all
	c := m.read()
	c.scans++
	if c.scans > scans {
		fitting := cxxname.Best(m.mangledByKey()[name.Key()], strict, func(s mangled) cxxname.Fit { return name.Match(s.name) })
		for _, s := range fitting {
			found = append(found, s.Symbol)
		}
		return found
	}
	// Only an operator, or a class that the mangling abbreviates, is not spelt out in its symbol.
	word := strings.TrimPrefix(name.Key(), "~")
	if strings.HasPrefix(word, "operator") || strings.HasPrefix(word, "basic_") || word == "allocator" {
		word = ""
	}
	all := m.symbolFile().Symbols()
	for i := range all {
		if s := &all[i]; isMangled(s) && strings.Contains(s.Name, word) {
			found = append(found, s)
		}
	}
	return cxxname.Best(found, strict, func(s *objfile.Symbol) cxxname.Fit {
		if full, ok := cxxname.OfSymbol(s.Name); ok {
			return name.Match(full)
		}
		return cxxname.None
	})
}

// isMangled reports whether a symbol is that of a variable or a whole function of C++.
func isMangled(s *objfile.Symbol) bool {
	return strings.HasPrefix(s.Name, "_Z") && !strings.Contains(s.Name, ".cold") && !strings.Contains(s.Name, ".part.")
}

// A mangled is a symbol with its name taken apart.
type mangled struct {
	*objfile.Symbol
	name cxxname.Name
}

func (m *Module) mangledByKey() map[string][]mangled {
	c := m.read()
	if c.mangled == nil {
		c.mangled = map[string][]mangled{}
		all := m.symbolFile().Symbols()
		for i := range all {
			if name, ok := cxxname.OfSymbol(all[i].Name); ok && isMangled(&all[i]) {
				c.mangled[name.Key()] = append(c.mangled[name.Key()], mangled{&all[i], name})
			}
		}
	}
	return c.mangled
}

func ambiguous(name string, meanings []string) error {
	if len(meanings) > 8 {
		meanings = append(meanings[:8], "others")
	}
	return fmt.Errorf("%s is ambiguous: it could be %s", name, strings.Join(meanings, " or "))
}

// settle does for a C++ name what search leaves undone: it refuses to pick among overloads,
// and finds what is only declared, or not described at all, by its mangled symbol.
func (p *Program) settle(name string, v *Variable, unit *dwarf.Unit) (*Variable, error) {
	switch {
	case v == nil:
		return p.undescribed(name)
	case !v.Entry.IsCXX():
	case v.Entry.Tag() == dwarf.TagSubprogram:
		var overloads []string
		for n := range v.Module.DWARF().Lookup(name) {
			if n.Tag() == dwarf.TagSubprogram && (unit == nil || unit.Imports(n.Unit)) && !slices.Contains(overloads, n.Signature()) {
				overloads = append(overloads, n.Signature())
			}
		}
		if len(overloads) > 1 {
			return nil, suggest.Text(ambiguous(name, overloads), fmt.Sprintf("where a function is named by a string, write %q", overloads[0]))
		}
	case v.rank() == 0:
		for _, m := range p.modules {
			found := m.Symbols(v.Entry.LinkageName())
			if found == nil {
				found = m.demangled(cxxname.Parse("::"+v.Entry.Qualified()), true)
			}
			if found != nil {
				defined := m.bare(found[0])
				defined.Name, defined.Type = v.Name, v.Type
				return defined, nil
			}
		}
	}
	return v, nil
}

// undescribed finds a name among the mangled symbols.
func (p *Program) undescribed(name string) (*Variable, error) {
	asked := cxxname.Parse("::" + strings.TrimPrefix(name, "::"))
	for _, m := range p.modules {
		var first *Variable
		var meanings []string
		for _, s := range m.demangled(asked, true) {
			if full, _ := cxxname.OfSymbol(s.Name); asked.Match(full) == cxxname.Exact && !slices.Contains(meanings, cxxname.Signature(s.Name)) {
				first, meanings = p.typed(m, s, nil, nil), append(meanings, cxxname.Signature(s.Name))
			}
		}
		if len(meanings) > 1 {
			return nil, ambiguous(name, meanings)
		} else if first != nil {
			return first, nil
		}
	}
	return nil, nil
}

// unabbreviate returns the one full name that a name is short for, or "". It looks at types or at the rest.
func (p *Program) unabbreviate(name string, wanted func(dwarf.Named) bool) (string, error) {
	asked := cxxname.Parse(name)
	for _, m := range p.modules {
		if m.DWARF() == nil {
			continue
		}
		var meanings []string
		for _, n := range m.DWARF().Resembling(asked) {
			full, outer := n.Qualified(), n.Enclosing()
			if n.Tag() == dwarf.TagSubprogram {
				full = n.Signature()
			}
			// Alone, a word means no member of a class and nothing of the standard library's: those have every common name.
			foreign := outer.IsClass() || strings.HasPrefix(full, "std::") || strings.HasPrefix(full, "__")
			if wanted(n) && (len(asked.Parts) > 1 || !foreign) && !slices.Contains(meanings, full) {
				meanings = append(meanings, full)
			}
		}
		if len(meanings) > 1 {
			return "", ambiguous(name, meanings)
		} else if meanings != nil {
			return "::" + meanings[0], nil
		}
	}
	return "", nil
}

// exactly finds a variable by its full name.
func (p *Program) exactly(name string) (*Variable, error) {
	v, err := p.search(p.modules, name)
	if bare, rooted := strings.CutPrefix(name, "::"); v == nil && err == nil && rooted {
		v, err = p.search(p.modules, bare)
	}
	if err != nil {
		return nil, err
	}
	return p.settle(name, v, nil)
}

// abbreviated finds a variable whose name lacks outer scopes or template arguments, or is that of an inherited static member.
func (p *Program) abbreviated(name string) (*Variable, error) {
	full, err := p.unabbreviate(name, func(n dwarf.Named) bool { _, isType := n.TypeKind(); return !isType })
	if at := strings.LastIndex(name, "::"); full == "" && err == nil && at > 0 {
		if class, _ := p.LookType(ctype.Typedef, name[:at]); class != nil {
			f, _ := class.Field(name[at+2:])
			full = f.Static
		}
	}
	if full == "" {
		return nil, err
	}
	return p.exactly(full)
}

// staticAddress returns where the static member of a class is.
func (p *Program) staticAddress(name string) (uint64, error) {
	v, err := p.exactly(name)
	switch name = strings.TrimPrefix(name, "::"); {
	case err != nil:
		return 0, err
	case v == nil:
		return 0, fmt.Errorf("%s is declared, but no loaded module defines it", name)
	case v.Missing != nil:
		return 0, v.Missing
	case !v.Fixed:
		return 0, suggest.Text(errors.New(name+" has no fixed address"), "name it by its class, not through an object")
	}
	return v.Addr, nil
}
