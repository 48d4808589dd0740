package control

import "github.com/cqct/cqct/internal/debuginfo/generated"

// nameGenerated has the program name the code that the target makes as it runs.
func (t *Target) nameGenerated(files generated.Files) {
	t.generated = generated.Code{Files: files, Program: t.Program, Memory: t, Pid: t.Process.Pid()}
	t.Program.Generated = t.generated.PlaceAt
}

// Generated reports whether the frame is in code that comes from no file.
func (f *Frame) Generated() bool {
	m := f.Program.ModuleAt(f.Place.PC)
	return f.Target.generated.Program != nil && (m == nil || !m.File.IsCode(f.Place.PC-m.Bias))
}
