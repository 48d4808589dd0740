package control

import (
	"slices"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/arch/x86"
	"github.com/cqct/cqct/internal/debuginfo/unwind"
	"github.com/cqct/cqct/internal/target"
)

// findRow returns the rule by which the frame's caller is found.
func (f *Frame) findRow() (row *unwind.Row, err error) {
	a, err := f.Program.Arch, unwind.ErrNoInfo
	if f.Target.playback.tape != nil && f.Target.playback.tape.Bare(f.Place.PC) {
		return unwind.AtCall(a), nil
	}
	if f.interrupted && a.Link != 0 {
		if row = unwind.InEpilogue(a, f.code(48), a.IsThumb(f.regs)); row != nil {
			return row, nil
		}
	}
	if f.module != nil {
		if row, err = f.module.Frames().Row(f.Place.PC - f.module.Bias); err == nil {
			return row, nil
		}
	}
	if row = unwind.AtSignalReturn(a, f.code(16)); row != nil {
		return row, nil
	}
	if f.interrupted && (f.module == nil && len(f.code(1)) == 0 || f.inData() || a.Link != 0 && f.inLinkage()) { // a call through a bad pointer, or on its way
		return unwind.AtCall(a), nil
	}
	if f.Generated() {
		if row = f.Target.generated.Row(f.Place.PC, f.regs, f, f.interrupted); row != nil {
			return row, nil
		}
	}
	if f.module != nil && f.module.File != nil && (a.Link != 0 || a == arch.AMD64) {
		if row = f.guessRow(a); row != nil {
			return row, nil
		}
	}
	return nil, err
}

// guessRow reads ARM's tables, or the function's code.
func (f *Frame) guessRow(a *arch.Arch) *unwind.Row {
	m, start := f.module, uint64(0)
	if s := m.SymbolAt(f.Place.PC); s != nil && s.IsFunc() && f.Place.PC-m.Bias-s.Addr < s.Size {
		start = s.Addr
	}
	if a == arch.AMD64 {
		rows := m.Frames().Followed(start, f.PC()-m.Bias, f.interrupted)
		if i := slices.IndexFunc(rows, f.returnsToCode); i >= 0 {
			return rows[i]
		}
		return nil
	}
	if row := m.Frames().Tabled(f.Place.PC - m.Bias); row != nil && (!f.interrupted || start == 0 || row.Signal || f.PC()-m.Bias-start > 32) {
		return row
	}
	rows := unwind.Analyse(m.File, start, f.PC()-m.Bias, a.IsThumb(f.regs))
	if start == 0 && f.interrupted { // the prologue that was found may be that of the function before a leaf
		rows = append(rows, unwind.AtCall(a))
	}
	if i := slices.IndexFunc(rows, f.returnsToCode); i >= 0 {
		return rows[i]
	} else if start != 0 && rows != nil { // the stack may be damaged, or the caller generated
		return rows[0]
	}
	return nil
}

// returnsToCode reports whether a row gives the frame a caller in some module's code: on x86-64, just after a call, or where a signal's handler returns.
func (f *Frame) returnsToCode(row *unwind.Row) bool {
	cfa, err := row.CFA(f.context(f.module), f.regs)
	if err != nil {
		return false
	}
	regs, err := row.Caller(f.context(f.module), f.regs, cfa)
	if err != nil {
		return false
	}
	pc := regs.Values[f.Program.Arch.PC]
	m := f.Program.ModuleAt(pc)
	if m == nil || m.File == nil || !m.File.IsCode(pc-m.Bias) {
		return false
	}
	a, before := f.Program.Arch, m.File.At(pc-m.Bias-x86.LongestCall)
	return a != arch.AMD64 || len(before) >= x86.LongestCall &&
		(x86.EndsInCall(before[:x86.LongestCall], 64) || unwind.AtSignalReturn(a, before[x86.LongestCall:min(len(before), 32)]) != nil)
}

// code returns up to n bytes from the frame's next instruction on.
func (f *Frame) code(n uint64) []byte {
	if m := f.module; m != nil && m.File != nil && f.Program.Arch.Link != 0 && m.File.IsCode(f.PC()-m.Bias) { // it may be far away
		code := m.File.At(f.PC() - m.Bias)
		return code[:min(uint64(len(code)), n)]
	}
	for _, size := range []uint64{n, min(n, target.PageSize-f.PC()%target.PageSize)} {
		if code := make([]byte, size); f.Read(f.PC(), code) == nil {
			return code
		}
	}
	return nil
}

// IsThumb reports whether the frame is in Thumb code.
func (f *Frame) IsThumb() bool { return f.Program.Arch.IsThumb(f.regs) }

// inData reports whether the frame has just jumped to memory that cannot be run.
func (f *Frame) inData() bool {
	mappings, _ := f.Target.Mappings()
	return f.interrupted && slices.ContainsFunc(mappings, func(m target.Mapping) bool { return !m.Exec && f.PC()-m.Start < m.End-m.Start })
}
