package cheader

import (
	"regexp"
	"strings"

	"github.com/cqct/cqct/internal/cxxname"
	"github.com/cqct/cqct/internal/debuginfo"
	"github.com/cqct/cqct/internal/debuginfo/dwarf"
	"github.com/cqct/cqct/internal/debuginfo/objfile"
)

func (g *graph) loadSymbol(m *debuginfo.Module, e dwarf.Entry) {
	if e.Has(dwarf.AttrDeclaration) {
		return
	}
	declared := e.Declaration()
	s := &symbol{unit: declared.Unit, external: e.Inherited(dwarf.AttrExternal).N != 0, cxx: declared.IsCXX()}
	var addr uint64
	var placed bool
	if e.Tag() == dwarf.TagSubprogram {
		addr, placed = e.EntryPC()
		placed = placed && (!s.cxx || !e.Enclosing().IsClass())
	} else if location := e.Attr(dwarf.AttrLocation); location.Present() && !location.IsList() {
		addr, placed = location.ExprAt(0, false).StaticAddress()
		s.threadLocal = location.IsThreadLocal()
	}
	if !placed && !s.threadLocal || !declared.IsC() && declared.Unit.Root().Has(dwarf.AttrLanguage) {
		return
	}
	var sayable bool
	s.name, sayable = nameOf(e)
	if !sayable || s.name == "" {
		return
	}
	s.label = g.labelOf(m, e, addr, s.cxx)
	if s.label == "" {
		return
	}
	if e.Tag() == dwarf.TagSubprogram {
		s.t = g.signature(e)
	} else {
		s.t = g.typeOf(e)
	}
	g.symbols = append(g.symbols, s)
}

// promoted matches the ending that link-time optimisation gives to a static which it has not otherwise changed.
var promoted = regexp.MustCompile(`^\.(lto_priv|llvm)\.\d+$`)

// labelOf returns the symbol of a function or a variable, or "" if there are only clones of it.
func (g *graph) labelOf(m *debuginfo.Module, e dwarf.Entry, addr uint64, cxx bool) string {
	name, linkage, has := e.Name(), e.LinkageName(), g.labelsOf(m)
	if has[linkage] && (cxx || !strings.HasPrefix(linkage, "__GI_")) { // glibc's inner aliases
		return linkage
	}
	at := m.SymbolAt(addr + m.Bias)
	if at != nil && at.Addr == addr {
		ending, own := strings.CutPrefix(at.Name, name)
		if own && promoted.MatchString(ending) || cxx && strings.HasPrefix(at.Name, "_Z") && !strings.Contains(at.Name, ".") {
			return at.Name
		}
	}
	switch {
	case has[name]:
		return name
	case cxx && e.Inherited(dwarf.AttrLocation).IsThreadLocal():
		for label := range has { // which has no address to be found by
			if strings.Contains(label, name) && cxxname.Demangle(label) == e.Qualified() {
				return label
			}
		}
	case has[linkage]:
		return linkage
	}
	return ""
}

// labelsOf returns the names of a module's symbols. The module's own look-up is a search, and we ask about them all.
func (g *graph) labelsOf(m *debuginfo.Module) map[string]bool {
	if g.labels[m] != nil {
		return g.labels[m]
	}
	labels := map[string]bool{}
	for _, file := range []*objfile.File{m.File, m.DebugFile()} {
		for _, s := range file.Symbols() {
			unversioned, _, _ := strings.Cut(s.Name, "@")
			labels[unversioned] = unversioned != ""
		}
	}
	g.labels[m] = labels
	return labels
}
