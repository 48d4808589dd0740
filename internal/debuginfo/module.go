// Package debuginfo puts a program's files together into one name space, and
// maps between addresses, functions and source lines.
package debuginfo

import (
	"errors"
	"path/filepath"
	"strings"

	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/debuginfo/dwarf"
	"github.com/cqct/cqct/internal/debuginfo/objfile"
	"github.com/cqct/cqct/internal/debuginfo/unwind"
)

// A Module is one ELF file of a program, at the place where it is loaded.
type Module struct {
	Path string
	File *objfile.File // nil if it could not be opened; Err says why
	Err  error

	// Bias is added to the file's addresses. Low and High bound the result.
	Bias, Low, High uint64

	// LoadedAs is the name under which the dynamic linker knows it, which may be a link.
	LoadedAs string

	// LinkMap is the address of the dynamic linker's record of the module, or 0.
	LinkMap uint64

	// Describer, if set, has types that DWARF does not.
	Describer Describer

	// Unmoved is the address below which Bias does not apply to a variable: those of a kernel's processors are offsets.
	Unmoved uint64

	program  *Program
	contents *contents
	places   map[uint64]*Place
}

// NewModule returns a module of p, not yet among its Modules.
func (p *Program) NewModule(f *objfile.File, bias uint64) *Module {
	low, high := f.Extent()
	return &Module{Path: f.Path, File: f, Bias: bias, Low: low + bias, High: high + bias, program: p, places: map[uint64]*Place{}}
}

// Name returns the last element of the module's path.
func (m *Module) Name() string { return filepath.Base(m.Path) }

// DebugFile returns the file that holds the module's debug info, or nil.
func (m *Module) DebugFile() *objfile.File {
	if !m.read().searched && m.File != nil {
		m.read().searched = true
		m.read().debug, m.read().debugErr = m.program.Finder.DebugFile(m.File)
	}
	return m.read().debug
}

// DWARF returns the module's debug info, or nil if it has none.
func (m *Module) DWARF() *dwarf.Data {
	if m.read().data == nil && m.DebugFile() != nil {
		if m.read().data, m.read().debugErr = dwarf.Open(m.File, m.read().debug, m.program.Finder, m.program.model); m.read().debugErr != nil {
			m.read().debug = nil
			return nil
		}
		m.read().data.Static = func(name string) (uint64, error) { return m.user().staticAddress(name) }
		m.read().data.Complete = func(kind ctype.Kind, name string) *ctype.Type {
			t, _ := m.user().LookType(kind, name)
			return t
		}
	}
	return m.read().data
}

// Trouble says what is wrong with the module's debug info, or returns "".
func (m *Module) Trouble() string {
	switch d := m.DWARF(); {
	case m.Err != nil:
		return m.Err.Error()
	case d == nil && m.File.Absent != nil:
		return m.File.Absent.Error()
	case d != nil && d.Err != nil:
		return d.Err.Error()
	case d != nil:
		return ""
	}
	missing, searched := errors.AsType[*objfile.NotFound](m.read().debugErr)
	if !searched || missing.Refused || m.File.Has(".gnu_debuglink") || m.File.Has(".debug_info") {
		return m.read().debugErr.Error()
	} else if !m.File.Has(".symtab") && missing.Tried != nil {
		return m.Path + " is stripped: " + missing.Error()
	}
	return m.Path + " has no debug info; build it with -g"
}

// Frames returns the module's call-frame information.
func (m *Module) Frames() *unwind.Table {
	if m.read().frames == nil {
		m.read().frames = unwind.New(m.File, m.DebugFile)
	}
	return m.read().frames
}

// symbolFile returns the file with the fuller symbol table. That of a kernel has been prepared for it.
func (m *Module) symbolFile() *objfile.File {
	if m.Unmoved == 0 && !m.File.Has(".symtab") && m.DebugFile() != nil && m.read().debug.Has(".symtab") {
		return m.read().debug
	}
	return m.File
}

// Symbols returns the module's ELF symbols of a name, the likeliest first.
func (m *Module) Symbols(name string) []*objfile.Symbol {
	if m.File == nil {
		return nil
	}
	if found := m.File.Named(name); found != nil {
		return found
	}
	return m.symbolFile().Named(name)
}

// SymbolAt returns the ELF symbol that holds an address of the running program, or nil.
func (m *Module) SymbolAt(addr uint64) *objfile.Symbol {
	addr -= m.Bias
	s := m.symbolFile().Below(addr)
	switch {
	case s == nil || addr-s.Addr < max(s.Size, 1):
		return s
	case s.Size == 0 && m.File.IsCode(addr): // written in assembly, with no size
		if r, ok := m.Frames().Function(addr); ok && r.Low == s.Addr {
			return s
		}
	}
	return nil
}

// Matches reports whether a user could mean m by name: "libc", "libc.so.6" or a path.
func (m *Module) Matches(name string) bool {
	rest, ok := strings.CutPrefix(m.Name(), name)
	return ok && (rest == "" || strings.HasPrefix(rest, ".so") || len(rest) > 1 && rest[0] == '-' && rest[1]-'0' < 10) ||
		PathMatches(m.Path, name) || PathMatches(m.LoadedAs, name)
}

// PathMatches reports whether name is path, or its last elements.
func PathMatches(path, name string) bool {
	name = filepath.Clean(name)
	return path == name || strings.HasSuffix(path, "/"+name)
}
