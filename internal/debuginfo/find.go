package debuginfo

import (
	"cmp"
	"debug/elf"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cqct/cqct/internal/cxxname"
	"github.com/cqct/cqct/internal/debuginfo/dwarf"
)

// A Site is somewhere to put a breakpoint.
type Site struct {
	*Place

	// Entry is where the function starts, for a site that stands for a call of it; otherwise 0.
	Entry uint64

	// Indirect says that the site is an IFUNC's resolver, whose result is the function meant.
	Indirect bool
}

// siteAt returns the site at the start of one copy of a function.
func (m *Module) siteAt(path dwarf.Path) Site {
	scope := path[len(path)-1]
	entry, _ := scope.EntryPC()
	return m.callSite(path, entry, scope.AfterPrologue())
}

// callSite returns the site at pc that stands for a call, whose code starts at entry.
func (m *Module) callSite(path dwarf.Path, entry, pc uint64) Site {
	scope := path[len(path)-1]
	p := m.newPlace(pc+m.Bias, scope.Unit, path.Extend(pc, false))
	if inner := m.PlaceAt(p.PC); len(inner.Path) > len(p.Path) && slices.Equal(inner.Path[:len(p.Path)], p.Path) {
		for inner.Outer != nil && len(inner.Outer.Path) >= len(p.Path) {
			inner = inner.Outer
		}
		p.setLine(inner.Line()) // the first instruction belongs to a call inlined here
	} else if file, _ := p.Line(); file != scope.Inherited(dwarf.AttrDeclFile).FileOf() {
		p.setLine(inner.Exact().Line()) // a call inlined here has a statement and no instructions yet
	}
	return Site{Place: p, Entry: entry + m.Bias}
}

// FunctionSites returns the start of every copy of a function in m.
func (m *Module) FunctionSites(name string) (sites []Site) {
	if d := m.DWARF(); d != nil {
		sites = m.instanceSites(slices.DeleteFunc(d.Instances(name), m.continuesCall))
	}
	asked := cxxname.Parse(name)
	symbols, described := m.Symbols(strings.TrimPrefix(name, "::")), sites != nil
	for _, s := range m.demangled(asked, false) {
		// What the debug info describes has been weighed already, with more knowledge.
		if f := m.PlaceAt(s.Addr + m.Bias).Function(); !described || f.Name() == "" || f.IsLocal() {
			symbols = append(slices.Clip(symbols), s)
		}
	}
	for _, s := range symbols {
		addr := s.Addr + m.Bias
		if !m.File.IsCode(s.Addr) || slices.ContainsFunc(sites, func(o Site) bool { return o.Entry == addr }) {
			continue
		}
		site := m.SiteAtEntry(addr)
		if s.Type == elf.STT_GNU_IFUNC {
			site = Site{Place: m.PlaceAt(addr), Entry: addr, Indirect: true}
		}
		sites = append(sites, site)
	}
	if strings.HasPrefix(asked.Key(), "~") {
		all := slices.Clone(sites)
		sites = slices.DeleteFunc(sites, func(s Site) bool { return m.delegates(s, all) })
	}
	return sites
}

// delegates reports whether a site is in the variant of a destructor that the delete operator calls,
// and that in turn runs the plain one. Both would otherwise count the one destruction.
func (m *Module) delegates(site Site, all []Site) bool {
	s, f := m.SymbolAt(site.Entry), site.Function()
	if s == nil || site.Outer != nil || !strings.HasSuffix(s.Name, "D0Ev") {
		return false
	}
	return f.Valid() && f.MayCall(f.Name()) || slices.ContainsFunc(all, func(o Site) bool {
		return o.Outer != nil && o.Function() == f && o.Name() == site.Name()
	})
}

// SiteAtEntry returns the site of the function that starts at addr.
func (m *Module) SiteAtEntry(addr uint64) Site {
	p := m.PlaceAt(addr)
	if entry, ok := p.Function().EntryPC(); ok && entry+m.Bias == addr {
		return m.siteAt(p.Path[:1])
	}
	return Site{Place: p, Entry: addr}
}

// continuesCall reports whether a copy of a function is the part that gcc split
// off, which runs in the course of a call that was counted at another copy.
func (m *Module) continuesCall(path dwarf.Path) bool {
	scope := path[len(path)-1]
	if scope.Tag() == dwarf.TagSubprogram {
		pc, _ := scope.EntryPC()
		s := m.SymbolAt(pc + m.Bias)
		return s != nil && strings.Contains(s.Name, ".part.")
	}
	// Inlined back into its own function, the part is "called" from where the function is declared.
	for _, outer := range slices.Backward(path[:len(path)-1]) {
		if outer.Tag() != dwarf.TagBlock {
			const callColumn, declColumn = 0x57, 0x39
			return outer.Qualified() == scope.Qualified() && scope.Attr(dwarf.AttrCallLine).N == scope.Inherited(dwarf.AttrDeclLine).N &&
				scope.Attr(callColumn).N == scope.Inherited(declColumn).N
		}
	}
	return false
}

// LineSites returns where the code of a line starts, in each copy of it in m.
// For a line with no code it takes the next that has some, and says which;
// that is 0 if m does not know the file, and -1 if the file has no more code.
func (m *Module) LineSites(file string, line int) (sites []Site, found int) {
	if m.DWARF() == nil {
		return nil, 0
	}
	type candidate struct {
		unit *dwarf.Unit
		row  dwarf.Row
	}
	var best []candidate
	for _, u := range m.DWARF().Units() {
		lines := u.Lines()
		wanted := make([]bool, len(lines.Files))
		for i, path := range lines.Files {
			wanted[i] = PathMatches(path, file) || sameFile(path, file)
		}
		if !slices.Contains(wanted, true) {
			continue
		}
		found = cmp.Or(found, -1)
		for _, row := range u.StatementRows() {
			if n := int(row.Line); row.Stmt && !row.End && n >= line && uint(row.File) < uint(len(wanted)) && wanted[row.File] {
				if found < 0 || n < found {
					found, best = n, best[:0]
				}
				if n == found {
					best = append(best, candidate{u, row})
				}
			}
		}
	}
	seen := map[dwarf.Entry]bool{}
	traced := map[dwarf.Entry][]Site{}
	for _, c := range best {
		file := c.unit.Lines().File(c.row.File)
		site := m.lineSite(c.unit, c.row.Addr, file, c.row.Line)
		copies, known := traced[site.Function()]
		if !known {
			copies = m.lineCopies(site.Function(), file, c.row.Line)
			traced[site.Function()] = copies
			sites = append(sites, copies...)
		}
		if copies != nil {
			continue
		}
		if !seen[site.Scope()] || !site.Scope().Valid() {
			sites, seen[site.Scope()] = append(sites, site), true
		}
	}
	return sites, found
}

// sameFile reports whether a compiler's path and a user's lead to one file, as they may through a symbolic link.
func sameFile(compiled, named string) bool {
	if !strings.Contains(named, "/") || filepath.Base(compiled) != filepath.Base(named) {
		return false
	}
	a, errA := os.Stat(compiled)
	b, errB := os.Stat(named)
	return errA == nil && errB == nil && os.SameFile(a, b)
}

// lineSite returns the site of a line at an address, as seen by the function whose line it is.
func (m *Module) lineSite(u *dwarf.Unit, addr uint64, file string, line int32) Site {
	pc := addr + m.Bias
	p := m.PlaceAt(pc)
	if entry, ok := p.Function().EntryPC(); ok && entry == addr && p.Function().AfterPrologue() != entry {
		return m.siteAt(p.Path[:1])
	}
	// Several functions can have a row at one address. The line is in the one that starts nearest above it.
	owner, start := p, int32(-1)
	for q := p; q != nil; q = q.Outer {
		if d := declarationOf(q.Scope()); d.line <= line && d.line > start && d.file == file {
			owner, start = q, d.line
		}
	}
	p = m.newPlace(pc, u, owner.Path)
	p.setLine(file, int(line))
	return Site{Place: p}
}
