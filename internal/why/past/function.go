package past

import (
	"slices"

	"github.com/cqct/cqct/internal/arch/x86"
	"github.com/cqct/cqct/internal/arch/x86/effect"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/debuginfo"
	"github.com/cqct/cqct/internal/target"
)

// A Function is the code of one, with any parts that the compiler has put elsewhere.
type Function struct {
	ranges  []target.Range
	changes map[uint64]effect.Set // by the address of each instruction
}

// Has reports whether an address is in the function.
func (f *Function) Has(pc uint64) bool {
	return slices.ContainsFunc(f.ranges, func(r target.Range) bool { return r.Overlaps(pc, 1) })
}

// changing returns its entry, and the instructions that may change some registers.
func (f *Function) changing(registers effect.Set) []uint64 {
	pcs := []uint64{f.ranges[0].Addr}
	for pc, changes := range f.changes {
		if changes&registers != 0 && pc != pcs[0] {
			pcs = append(pcs, pc)
		}
	}
	return pcs
}

// changesAt reports whether an address is among those that changing returns.
func (f *Function) changesAt(pc uint64, registers effect.Set) bool {
	return pc == f.ranges[0].Addr || f.changes[pc]&registers != 0
}

// FunctionAt returns the one that has an address, or nil if its code is not known.
func (p *Past) FunctionAt(t *control.Target, pc uint64) *Function {
	m := t.Program.ModuleAt(pc)
	if m == nil || m.File == nil {
		return nil
	}
	extent, ok := extentAt(m, pc)
	if !ok {
		return nil
	}
	f, known := p.functions[extent.Addr]
	if !known {
		f = readFunction(m, extent)
		p.functions[extent.Addr] = f
	}
	return f
}

func extentAt(m *debuginfo.Module, pc uint64) (target.Range, bool) {
	r, ok := m.Frames().Function(pc - m.Bias)
	return target.Range{Addr: r.Low + m.Bias, Size: r.High - r.Low}, ok
}

// readFunction returns nil if some of the code cannot be read.
func readFunction(m *debuginfo.Module, first target.Range) *Function {
	f := &Function{ranges: []target.Range{first}, changes: map[uint64]effect.Set{}}
	for i := 0; i < len(f.ranges); i++ {
		for pc, end := f.ranges[i].Addr, f.ranges[i].Addr+f.ranges[i].Size; pc < end; {
			code := m.File.At(pc - m.Bias)
			in, err := x86.Decode(code, pc, 64)
			if err != nil {
				return nil
			}
			f.changes[pc] = changesOf(in, code)
			if jumps := in.Flow == x86.Jump || in.Flow == x86.Branch; jumps && !f.Has(in.Target) && !startsFunction(m, in.Target) {
				if part, ok := extentAt(m, in.Target); ok {
					f.ranges = append(f.ranges, part)
				}
			}
			pc += uint64(in.Len)
		}
	}
	return f
}

func changesOf(in x86.Inst, code []byte) effect.Set {
	e, known := effect.Of(in, code)
	switch {
	case !known || x86.ReadsProcessor(code):
		return ^effect.Set(0)
	case in.Kernel || in.Flow == x86.Call || in.Flow == x86.CallIndirect:
		return ^effect.Preserved
	}
	return e.Changes
}

// startsFunction reports whether a jump to an address is a tail call: the stack has nothing there but the return address.
func startsFunction(m *debuginfo.Module, pc uint64) bool {
	const stackPointer = 7
	row, err := m.Frames().Row(pc - m.Bias)
	return err != nil || row.CFARule.Expr != nil || row.CFARule.Register == stackPointer && row.CFARule.Offset == 8
}
