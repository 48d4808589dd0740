package debuginfo

import (
	"os"
	"slices"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/debuginfo/dwarf"
	"github.com/cqct/cqct/internal/debuginfo/objfile"
	"github.com/cqct/cqct/internal/debuginfo/unwind"
)

// contents is what has been read of a file, wherever that is loaded.
type contents struct {
	searched bool
	debug    *objfile.File
	debugErr error
	data     *dwarf.Data
	frames   *unwind.Table

	scans     int                   // how often the symbols have been searched for a name of C++
	mangled   map[string][]mangled  // by their keys
	referrers map[uint64][]uint64   // by local function
	stackUses map[uint64][]stackUse // by function
}

// A Shelf lets programs that are looked at one after another share what has been read of their files. The zero Shelf is empty.
type Shelf struct {
	// Current is the program that is being looked at. It completes the shared types, and places their static members.
	Current *Program

	files    map[string][]shelved
	contents map[*objfile.File]*contents
	models   map[*arch.Arch]*ctype.Model
}

type shelved struct {
	os.FileInfo
	*objfile.File
}

// Share makes p use a shelf, which may be nil. It must have no modules yet.
func (p *Program) Share(s *Shelf) {
	if p.shelf = s; s == nil {
		return
	}
	if s.files == nil {
		s.files, s.contents, s.models = map[string][]shelved{}, map[*objfile.File]*contents{}, map[*arch.Arch]*ctype.Model{}
	}
	if s.models[p.Arch] == nil {
		s.models[p.Arch] = p.model
	}
	s.Current, p.model = p, s.models[p.Arch]
}

// Map is objfile.Map, unless p's shelf has the file already.
func (p *Program) Map(f *os.File, path string) (*objfile.File, error) {
	s := p.shelf
	if s == nil {
		return objfile.Map(f, path)
	}
	info, _ := f.Stat() // if that fails, so will the mapping
	if i := slices.IndexFunc(s.files[path], func(o shelved) bool { return os.SameFile(o.FileInfo, info) && o.ModTime().Equal(info.ModTime()) }); i >= 0 {
		return s.files[path][i].File, f.Close()
	}
	file, err := objfile.Map(f, path)
	if err == nil {
		s.files[path], s.contents[file] = append(s.files[path], shelved{info, file}), &contents{}
	}
	return file, err
}

// read returns what has been read of the module's file.
func (m *Module) read() *contents {
	if m.contents == nil && m.program != nil && m.program.shelf != nil {
		m.contents = m.program.shelf.contents[m.File]
	}
	if m.contents == nil {
		m.contents = &contents{}
	}
	return m.contents
}

// user returns the program on whose behalf the module's debug info is being read.
func (m *Module) user() *Program {
	if s := m.program.shelf; s != nil {
		return s.Current
	}
	return m.program
}
