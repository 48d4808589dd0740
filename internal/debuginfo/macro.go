package debuginfo

import (
	"fmt"
	"path/filepath"
	"strings"

	"github.com/cqct/cqct/internal/debuginfo/dwarf"
	"github.com/cqct/cqct/internal/suggest"
)

// HasMacros reports whether the executable may have kept its macros.
func (p *Program) HasMacros() bool { return len(p.modules) > 0 && p.modules[0].hasMacros() }

// Macro returns the definition that a macro has at the end of the executable's source files, or "".
func (p *Program) Macro(name string) (string, error) { return p.modules[0].macro(name) }

// HasMacros reports whether the module or the source file may have kept its macros.
func (w *View) HasMacros() bool { return w.Module != nil && w.Module.hasMacros() }

// Macro returns the definition that a macro has at the end of the source file, or of those of the module.
func (w *View) Macro(name string) (string, error) {
	if w.Unit != nil {
		return w.Unit.Macro(name, "", 0), nil
	}
	return w.Module.macro(name)
}

// Macro returns the definition that a macro has on this line. Those of other source files do not apply.
func (p *Place) Macro(name string) (string, error) {
	if p.Unit == nil {
		return "", nil
	}
	file, line := p.Line()
	return p.Unit.Macro(name, file, line), nil
}

func (m *Module) hasMacros() bool { return m.DWARF() != nil && m.read().data.MayHaveMacros() }

func (m *Module) macro(name string) (found string, _ error) {
	var first *dwarf.Unit
	for _, u := range m.DWARF().Units() {
		switch definition := u.Macro(name, "", 0); {
		case definition == "" || definition == found:
		case first == nil:
			found, first = definition, u
		default:
			a, b := filepath.Base(first.Name()), filepath.Base(u.Name())
			return "", suggest.Text(fmt.Errorf("macro %s is ambiguous: it is defined differently in %s and %s", name, a, b),
				fmt.Sprintf("name the file, as in target.unit(%q)`%s", a, name))
		}
	}
	return found, nil
}

// explainConstant names the flags that keep what a name in capitals usually is.
func (p *Program) explainConstant(name string) string {
	const enums = "an enum that the program does not use is kept by -fno-eliminate-unused-debug-types"
	switch {
	case len(name) < 2 || name != strings.ToUpper(name):
		return ""
	case p.HasMacros():
		return enums
	}
	return "macros are kept by gcc -g3 or clang -g -fdebug-macro; " + enums
}
