package control

import (
	"slices"

	"github.com/cqct/cqct/internal/debuginfo/generated"
	"github.com/cqct/cqct/internal/target"
)

// nameGenerated has the program name the code that the target makes as it runs.
func (t *Target) nameGenerated(files generated.Files) {
	t.generated = generated.Code{Files: files, Program: t.Program, Memory: t, Pid: t.Process.Pid(), Executable: t.executable}
	t.Program.Generated = t.generated.PlaceAt
}

func (t *Target) executable(addr uint64) bool {
	mappings, _ := t.Mappings() // without them nothing is known to be code
	return slices.ContainsFunc(mappings, func(m target.Mapping) bool { return m.Exec && m.Start <= addr && addr < m.End })
}

// Generated reports whether the frame is in code that comes from no file.
func (f *Frame) Generated() bool {
	m := f.Program.ModuleAt(f.Place.PC)
	return f.Target.generated.Program != nil && (m == nil || !m.File.IsCode(f.Place.PC-m.Bias))
}
