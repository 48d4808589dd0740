package debuginfo

import (
	"github.com/cqct/cqct/internal/debuginfo/dwarf"
	"github.com/cqct/cqct/internal/debuginfo/objfile"
)

// SeparateFiles returns all the files besides its own that hold the module's debug info, as far as they can be found.
func (m *Module) SeparateFiles() (all []*objfile.File) {
	if m.File == nil {
		return nil
	}
	finder := *m.program.Finder
	finder.Warn, finder.Found = nil, func(f *objfile.File) { all = append(all, f) }
	debug, err := finder.DebugFile(m.File)
	if err != nil {
		return all
	}
	data, err := dwarf.Open(m.File, debug, &finder, m.program.model)
	if err != nil || !debug.Has(".debug_addr") { // which every split unit needs
		return all
	}
	for _, u := range data.Units() {
		u.Root()
	}
	return all
}
