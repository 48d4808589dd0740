package provider

import (
	"cmp"
	"debug/elf"
	"fmt"
	"maps"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/cxxname"
	"github.com/cqct/cqct/internal/debuginfo"
	"github.com/cqct/cqct/internal/debuginfo/dwarf"
	"github.com/cqct/cqct/internal/debuginfo/objfile"
	"github.com/cqct/cqct/internal/probe/tracing"
)

// A Process is where probes in code are looked for.
type Process struct {
	Pid     int // as providers name it
	Program *debuginfo.Program

	// Resolve returns the implementation that an IFUNC picks. It is nil while the process cannot be asked.
	Resolve func(addr uint64) (uint64, error)
}

// A search is for one pattern in one module.
type search struct {
	*Catalog
	Process
	Pattern
	module *debuginfo.Module
	sites  []*Site
}

var sourceFile = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`\.(c|h|cc|cpp|cxx|hpp|hh|C|rs|go|S|s|zig|f90)$`)
})

// Code returns the sites that a pattern names in a module.
func (c *Catalog) Code(p Pattern, process Process, m *debuginfo.Module) ([]*Site, error) {
	s := &search{Catalog: c, Process: process, Pattern: p, module: m}
	if !p.InProcess() || m.File == nil || m.Path == "[vdso]" || !s.wanted() {
		return nil, nil
	}
	var err error
	line, notLine := strconv.Atoi(p.Name)
	switch file := p.Function[strings.LastIndexByte(p.Function, '@')+1:]; {
	case p.Provider != "process" && p.Provider != fmt.Sprint("pid", s.Pid):
		s.marks()
	case p.Lines != [2]int{}:
		s.lines()
	case notLine == nil && sourceFile().MatchString(file):
		s.line(file, line)
	case strings.HasPrefix(p.Name, "label "):
		s.labels(strings.TrimPrefix(p.Name, "label "))
	default:
		err = s.functions()
	}
	return s.sites, err
}

func (s *search) isExecutable() bool { return s.module == s.Program.Modules()[0] }

func (s *search) wanted() bool {
	m := s.module
	switch {
	case s.File != "":
		return IsFile(m, s.File)
	case s.Module == "a.out":
		return s.isExecutable()
	}
	return matches(s.Module, m.Name()) || m.Matches(s.Module) || matches(s.Module, filepath.Base(m.LoadedAs))
}

// IsFile reports whether a module is the file that SystemTap's process or library names.
func IsFile(m *debuginfo.Module, name string) bool {
	a, errA := os.Stat(name)
	b, errB := os.Stat(m.Path)
	return errA == nil && errB == nil && os.SameFile(a, b) || !strings.Contains(name, "/") && m.Matches(name)
}

func (s *search) add(function, name string, site *Site) {
	site.Probe = s.probe(tracing.Probe{Provider: fmt.Sprint("pid", s.Pid), Module: s.module.Name(), Function: function, Name: name})
	site.Module, s.sites = s.module, append(s.sites, site)
}

func (s *search) line(file string, line int) {
	found, at := s.module.LineSites(file, line)
	if at > line {
		s.Warn(fmt.Sprintf("%s:%d has no code; using line %d", file, line, at))
	}
	for _, f := range found {
		s.addLine(f, file, at)
	}
}

func (s *search) addLine(f debuginfo.Site, file string, line int) {
	s.add(f.Name(), fmt.Sprintf("%s:%d", filepath.Base(file), line), &Site{Kind: Code, Addr: f.PC, PC: f.PC, place: f.Place})
}

// lines adds each of the pattern's Lines that has code in one of its functions.
func (s *search) lines() {
	m := s.module
	for _, f := range s.symbols() {
		start := s.Program.PlaceAt(f.Addr + m.Bias).Outermost()
		file, first, last := start.File(), math.MaxInt, 0
		for in := range newBody(m, f.Addr, f.Size).Instructions {
			place := s.Program.PlaceAt(in.Addr + m.Bias)
			if _, line := place.Line(); line > 0 && place.File() == file {
				first, last = min(first, line), max(last, line)
			}
		}
		first, last = max(first, s.Lines[0]), min(last, s.Lines[1])
		for line := first; line <= last; line++ {
			var found []debuginfo.Site
			if found, line = m.LineSites(file, line); line <= 0 || line > last {
				break
			}
			for _, site := range found {
				if site.Function() == start.Function() {
					s.addLine(site, file, line)
				}
			}
		}
	}
}

func (s *search) labels(pattern string) {
	const tagLabel = 0x0a
	for _, f := range s.symbols() {
		var walk func(e dwarf.Entry)
		walk = func(e dwarf.Entry) {
			for c := range e.Children() {
				if pc, ok := c.Attr(dwarf.AttrLowPC).Address(); ok && c.Tag() == tagLabel && matches(pattern, c.Name()) {
					s.add(f.name, c.Name(), &Site{Kind: Code, Addr: pc + s.module.Bias, PC: pc + s.module.Bias})
				}
				walk(c)
			}
		}
		walk(s.Program.PlaceAt(f.Addr + s.module.Bias).Function())
	}
}

// A function is a symbol under the name that probes give it.
type function struct {
	objfile.Symbol
	name string
}

var cloneSuffix = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`\.(constprop|isra|lto_priv|llvm)\.\d+`)
})

// symbols returns the functions that the pattern names. Of several names for one, it takes the plainest.
func (s *search) symbols() []function {
	pattern, file, inFile := strings.Cut(s.Function, "@")
	all := s.module.File.Symbols()
	if !s.module.File.Has(".symtab") && (s.isExecutable() || s.Wants.Parts || !isGlob(pattern) && s.Module != "" && s.module.File.Named(pattern) == nil) && s.module.DebugFile() != nil {
		all = s.module.DebugFile().Symbols()
	}
	best, word := map[uint64]function{}, cxxname.Key(pattern)
	for _, sym := range all {
		if !sym.IsFunc() || !s.module.File.IsCode(sym.Addr) || strings.Contains(sym.Name, ".cold") || !s.Wants.Parts && strings.Contains(sym.Name, ".part.") ||
			!isGlob(pattern) && !strings.Contains(sym.Name, strings.TrimPrefix(word, "~")) && !strings.HasPrefix(word, "operator") || sym.Name == "_dl_debug_state" {
			continue
		}
		f := function{sym, sym.Name}
		if strings.HasPrefix(sym.Name, "_Z") || strings.HasPrefix(sym.Name, "_R") {
			f.name = cxxname.Demangle(sym.Name)
		} else if strings.Contains(sym.Name, ".") {
			f.name = cloneSuffix().ReplaceAllString(sym.Name, "")
		}
		if !matches(pattern, f.name) && pattern != sym.Name && !strings.HasSuffix(f.name, "::"+pattern) ||
			inFile && !matches(filepath.Base(file), filepath.Base(s.Program.PlaceAt(sym.Addr+s.module.Bias).File())) {
			continue
		}
		underscores := func(name string) int { return len(name) - len(strings.TrimLeft(name, "_")) }
		if old, ok := best[sym.Addr]; !ok || cmp.Or(underscores(f.name)-underscores(old.name), len(f.name)-len(old.name), strings.Compare(f.name, old.name)) < 0 {
			best[sym.Addr] = f
		}
	}
	return slices.SortedFunc(maps.Values(best), func(a, b function) int { return cmp.Compare(a.Addr, b.Addr) })
}

func (s *search) functions() error {
	m := s.module
	offset, notOffset := strconv.ParseUint(s.Name, 16, 64)
	seen := map[uint64]bool{}
	for _, f := range s.symbols() {
		if s.Only == "inline" || f.Type == elf.STT_GNU_IFUNC && !s.implementation(&f) || seen[f.Addr] {
			continue
		}
		seen[f.Addr] = true
		b, entry := newBody(m, f.Addr, f.Size), f.Addr+m.Bias
		if matches(s.Name, "entry") {
			s.add(f.name, "entry", s.entry(f, b))
		}
		if matches(s.Name, "return") {
			var catch, open bool
			if !isGlob(s.Function) {
				catch, open = b.catchable(s.Program, f.Symbol.Name)
			}
			for _, exit := range b.exits() {
				site := &Site{Kind: Code, Addr: exit.addr + m.Bias, PC: exit.addr + m.Bias, Entry: entry, Args: returnArgs, Guard: exit.guard,
					Aux: int64(exit.addr - f.Addr), Returns: true, Tail: exit.tail, Catch: catch, Open: open}
				if exit.tail {
					site.Args = tailArgs
				}
				s.add(f.name, "return", site)
			}
		}
		if notOffset == nil {
			if !b.Starts(f.Addr + offset) {
				return fmt.Errorf("no instruction of %s starts at offset %#x", f.name, offset)
			}
			s.add(f.name, s.Name, &Site{Kind: Code, Addr: entry + offset, PC: entry + offset, Args: callArgs(m)})
		}
	}
	s.inlined()
	return nil
}

// implementation replaces an IFUNC, whose symbol names its resolver, by the code that runs.
func (s *search) implementation(f *function) bool {
	m := s.module
	if s.Resolve != nil {
		if addr, err := s.Resolve(f.Addr + m.Bias); err == nil && s.Program.ModuleAt(addr) == m {
			f.Addr, f.Size = addr-m.Bias, 0
			return true
		}
	}
	if !isGlob(s.Function) {
		s.Warn(fmt.Sprintf("%s of %s is not traced: its code is chosen at run time, and could not be found", f.name, m.Name()))
	}
	return false
}

// inlined adds the entries of the copies of a function that the executable has inside others.
// They have no returns, so a glob of D, which may be there to pair the two, leaves them out.
func (s *search) inlined() {
	if s.Only == "call" || isGlob(s.Function) && (s.Provider != "process" || s.Name != "entry") || !s.isExecutable() || s.module.DWARF() == nil {
		return
	}
	const attrInline, mostInlined = 0x20, 100
	names := []string{s.Function}
	if isGlob(s.Function) {
		names = nil
		for name, n := range s.module.DWARF().All {
			if n.Tag() == dwarf.TagSubprogram && n.Attr(attrInline).N&1 != 0 && matches(s.Function, name) {
				names = append(names, name)
			}
		}
		slices.Sort(names)
	}
	if names = slices.Compact(names); len(names) > mostInlined {
		s.Warn(fmt.Sprintf("%s matches %d functions that have been inlined; only their copies that are called are traced", s.Function, len(names)))
		return
	}
	for _, name := range names {
		for _, f := range s.module.FunctionSites(name) {
			switch {
			case f.Outer == nil:
			case matches(s.Name, "entry"):
				s.add(f.Name(), "entry", &Site{Kind: Code, Addr: f.PC, PC: f.PC, place: f.Place})
			case s.Name == "return" && !s.Optional:
				s.Warn(fmt.Sprintf("%s is inlined in %s, where it has no return", name, f.Outer.Name()))
			}
		}
	}
}

var (
	amd64Args = []string{"__reg(5)", "__reg(4)", "__reg(1)", "__reg(2)", "__reg(8)", "__reg(9)",
		"((long *)__reg(7))[1]", "((long *)__reg(7))[2]", "((long *)__reg(7))[3]", "((long *)__reg(7))[4]"}
	goArgs     = []string{"__reg(0)", "__reg(3)", "__reg(2)", "__reg(5)", "__reg(4)", "__reg(8)", "__reg(9)", "__reg(10)", "__reg(11)"}
	i386Args   = series("((unsigned *)__reg(7))[1 + %d]", 10)
	returnArgs = []string{"__aux()", "__reg(0)"}
	tailArgs   = []string{"__aux()", `__unknown("the function leaves by a tail call, so its value is not known yet")`}
)

func isGo(m *debuginfo.Module) bool { return m.File.Section(".go.buildinfo") != nil }

func callArgs(m *debuginfo.Module) []string {
	switch {
	case m.File.Arch == arch.I386:
		return i386Args
	case isGo(m):
		return goArgs
	}
	return amd64Args
}
