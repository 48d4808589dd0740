package unwind

import (
	"slices"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/debuginfo/objfile"
)

// On machines with a link register, C libraries lack call-frame information for
// some functions and compilers leave it out for epilogues. There the code itself is read.

// A tracker follows the registers that hold addresses in the stack, as offsets from where the reading started.
type tracker struct {
	arch    *arch.Arch
	offsets map[int]int64
	saved   map[int]int64
}

func newTracker(a *arch.Arch) *tracker {
	return &tracker{a, map[int]int64{a.SP: 0}, map[int]int64{}}
}

// transfer notes where an instruction has the registers that a caller cares about.
func (t *tracker) transfer(in arch.Inst) {
	base, known := t.offsets[in.Base]
	for i, n := range in.Words {
		if _, seen := t.saved[n]; known && !seen && !in.Indexed && n != 0 && (n == t.arch.Link || n == t.arch.PC || t.arch.Preserved>>n&1 != 0) {
			t.saved[n] = base + in.Offset + int64(i*t.arch.ABI.Ptr)
		}
	}
}

// row describes a frame whose address is at an offset, by way of a register.
func (t *tracker) row(register int, registerAt, cfa int64) *Row {
	row := &Row{CFARule: Rule{Kind: FromRegister, Register: register, Offset: cfa - registerAt}, returnColumn: t.arch.Link, rules: map[int]Rule{}}
	for n, at := range t.saved {
		if n == t.arch.PC {
			n = t.arch.Link
		}
		row.rules[n] = Rule{Kind: AtOffset, Offset: at - cfa}
	}
	return row
}

// InEpilogue returns the row of a thread that has only to restore registers and return, given its next instructions; or else nil.
func InEpilogue(a *arch.Arch, code []byte, thumb bool) *Row {
	t, from := newTracker(a), a.SP
	for ending := false; ; {
		in := a.Decode(code, thumb)
		restores := in.Accesses && !in.Stores && in.Base == a.SP
		if in.Len == 0 || !ending && !restores && !in.Nop && !in.Returns && (!in.Sets || in.Dest != a.SP) {
			return nil
		}
		if restores {
			t.transfer(in)
		}
		if in.Sets && in.Dest == a.SP && in.Source != a.SP { // from a frame pointer, which must come first
			if len(t.saved) > 0 || t.offsets[a.SP] != 0 {
				return nil
			}
			from = in.Source
		}
		if in.Sets && in.Dest == a.SP {
			t.offsets[a.SP] += in.Add
		}
		if ending || in.Returns && !in.Delayed {
			return t.row(from, 0, t.offsets[a.SP])
		}
		code, ending = code[in.Len:], in.Returns
	}
}

// framePointers has the register that each machine's compilers keep the frame's address in.
var framePointers = map[*arch.Arch][]int{arch.ARM: {7, 11}, arch.ARM64: {29}, arch.RISCV64: {8}, arch.MIPS64: {30}}

// afterPrologue returns the rows that may hold at the end of some code that starts a function, the likeliest first.
func afterPrologue(a *arch.Arch, code []byte, thumb bool) []*Row {
	t, anchor, dynamic := newTracker(a), a.SP, false
	for in := a.Decode(code, thumb); in.Len > 0; in = a.Decode(code, thumb) {
		if code = code[in.Len:]; in.Stores && in.Base == a.SP {
			t.transfer(in)
		}
		switch _, kept := t.saved[in.Dest]; {
		case !in.Sets:
		case in.Dest == a.SP && in.Source == a.SP && in.Add < 0: // one that frees the frame is on another path
			t.offsets[a.SP] += in.Add
		case in.Source == a.SP && kept && anchor == a.SP && slices.Contains(framePointers[a], in.Dest):
			anchor, t.offsets[in.Dest] = in.Dest, t.offsets[a.SP]+in.Add
			dynamic = t.offsets[in.Dest] == 0 || a == arch.MIPS64 || a == arch.ARM64
		}
	}
	framed := t.row(anchor, t.offsets[anchor], 0)
	if dynamic || anchor == a.SP {
		return []*Row{framed}
	}
	return []*Row{t.row(a.SP, t.offsets[a.SP], 0), framed} // it may just point at a local
}

// Analyse returns the likely rows for a function that has no call-frame information. Next is its next instruction,
// and start its first if that is known; otherwise the nearest that makes a frame is taken for it.
func Analyse(f *objfile.File, start, next uint64, thumb bool) []*Row {
	const furthest = 1 << 13
	a := f.Arch
	if a.Link == 0 {
		return nil
	}
	step := uint64(4)
	if thumb || a == arch.RISCV64 {
		step = 2
	}
	for at := next - step; start == 0 && next-at < furthest; at -= step {
		if in := a.Decode(f.At(at), thumb); in.Sets && in.Dest == a.SP && in.Source == a.SP && in.Add < 0 {
			if _, saves := afterPrologue(a, f.At(at)[:min(uint64(len(f.At(at))), next-at)], thumb)[0].rules[a.Link]; saves {
				start = at
				for back := step; a == arch.ARM && back <= 8; back += step { // variable arguments are pushed first, up to r3
					if in := a.Decode(f.At(at-back), thumb); in.Stores && in.Dest == a.SP && in.Add < 0 && len(in.Words) > 0 && slices.Max(in.Words) == 3 {
						start = at - back
					}
				}
			}
		}
	}
	if code := f.At(start); start != 0 && next-start <= uint64(len(code)) {
		return afterPrologue(a, code[:next-start], thumb)
	}
	return nil
}

// Tabled returns the row that ARM's exception tables give, which holds at calls, or nil.
func (t *Table) Tabled(pc uint64) *Row { return exidxRow(t.sections[0].file, pc) }
