// Package why follows a bad value back through a recorded run, to where it was made or read in.
//
// A value is followed byte by byte through its copies. Each time that it has come by way of memory, the pointers of the load and
// of the store are followed too, to the objects that they were meant for. That is what shows an overflow, a use after free, a
// pointer into a frame that has returned, and memory that nothing wrote.
package why

import (
	"slices"

	"github.com/cqct/cqct/internal/arch/x86"
	"github.com/cqct/cqct/internal/arch/x86/effect"
	"github.com/cqct/cqct/internal/debuginfo"
	"github.com/cqct/cqct/internal/target"
	"github.com/cqct/cqct/internal/why/past"
)

// An inquiry is one explanation in the making.
type inquiry struct {
	program  *debuginfo.Program
	mappings []target.Mapping // at the end

	whole   bool   // the past starts before the program's own code
	firstSP uint64 // the stack pointer then

	guardBroken bool // the failure is that of a stack's guard word
	branches    int  // how many more operands may be looked into
	judges      int  // and how many more hops judged

	scenes       map[sceneKey]*scene
	globals      map[uint64]*object
	sources      map[string][]string
	suspectLines map[uint64]bool
	libraries    map[uint64]bool
}

func newInquiry(p *past.Past, mappings []target.Mapping) *inquiry {
	w := &inquiry{program: p.Target().Program, mappings: mappings, branches: 48, judges: 96,
		scenes: map[sceneKey]*scene{}, globals: map[uint64]*object{}, sources: map[string][]string{},
		suspectLines: map[uint64]bool{}, libraries: map[uint64]bool{}}
	w.firstSP, w.whole = p.StartsAtEntry()
	return w
}

func (w *inquiry) mapping(addr uint64) *target.Mapping {
	if i := slices.IndexFunc(w.mappings, func(m target.Mapping) bool { return addr >= m.Start && addr < m.End }); i >= 0 {
		return &w.mappings[i]
	}
	return nil
}

// mapped reports whether a value points at memory, or just past some.
func (w *inquiry) mapped(v uint64) bool { return w.mapping(v) != nil || w.mapping(v-1) != nil }

// readOnly reports whether an address is among the constants of one of the program's files.
func (w *inquiry) readOnly(addr uint64) bool {
	if w.program.ModuleAt(addr) == nil {
		return false
	}
	m := w.mapping(addr)
	return m != nil && !m.Write
}

// framed reports whether rbp is the frame pointer at an address.
func (w *inquiry) framed(pc uint64) bool {
	m := w.program.ModuleAt(pc)
	if m == nil || m.File == nil {
		return false
	}
	row, err := m.Frames().Row(pc - m.Bias)
	return err == nil && (row.CFARule.Expr != nil || row.CFARule.Register == x86.Numbers[effect.RBP])
}

// inLibrary reports whether code is that of the C library or the like, also where that is linked into a program which has debug info.
func (w *inquiry) inLibrary(pc uint64) bool {
	in, known := w.libraries[pc]
	if !known {
		m := w.program.ModuleAt(pc)
		in = isRuntimeModule(m) || m != nil && m.DWARF() != nil && m.DWARF().UnitAt(pc-m.Bias) == nil
		w.libraries[pc] = in
	}
	return in
}

// inMain reports whether code is that of the one function whose frame lasts as long as the program.
func (w *inquiry) inMain(pc uint64) bool {
	m := w.program.ModuleAt(pc)
	return m == w.program.Modules()[0] && m.SymbolAt(pc) != nil && m.SymbolAt(pc).Name == "main"
}
