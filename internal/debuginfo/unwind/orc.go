package unwind

import (
	"encoding/binary"
	"slices"
	"sort"

	"github.com/cqct/cqct/internal/arch"
)

// An ORC is the table by which Linux unwinds its own stacks on x86-64. It covers the entry code, which DWARF does not.
type ORC struct {
	// Starts has an int32 for each entry: where that begins to apply, counted from the int32's own address. The first is at Base.
	Starts, Entries []byte
	Base            uint64

	// Typed is set from Linux 6.4 on, where an entry's type also says that it is undefined or ends the stack.
	// Before that, End is the bit that says the latter.
	Typed bool
	End   uint
}

// The registers that an entry names, and the types of entry.
const (
	orcUndefined, orcPreviousSP, orcBPIndirect, orcSPIndirect = 0, 1, 8, 9
	orcNone, orcEnd, orcCall, orcRegs, orcPartial             = 0, 1, 2, 3, 4

	rbp, rsp, rip, cs = 6, 7, 16, 51
)

var orcRegisters = map[uint16]int{2: 1, 3: 5, 4: rbp, 5: rsp, 6: 10, 7: 13}

// UseORC makes an ORC table the source of rows. It is read when it is first needed.
func (t *Table) UseORC(read func() *ORC) { t.orc = read }

// orcRow takes the frame from ORC. That says nothing of most registers, so DWARF adds those where it agrees on the frame.
func (t *Table) orcRow(pc uint64) (*Row, error) {
	row := t.orc().row(pc)
	if row == nil {
		return t.dwarfRow(pc)
	}
	if full, err := t.dwarfRow(pc); err == nil && !row.Signal && row.CFARule.Kind == FromRegister && row.rules[rip].Kind != Undefined &&
		full.CFARule.Kind == FromRegister && full.CFARule.Register == row.CFARule.Register && full.CFARule.Offset == row.CFARule.Offset {
		return full, nil
	}
	t.rows[pc] = row
	return row, nil
}

// offsetOf returns a DWARF expression for a register plus an offset.
func offsetOf(register int, offset int64) []byte {
	const opBreg0, opConst2s, opPlus = 0x70, 0x0b, 0x22
	return []byte{opBreg0 + byte(register), 0, opConst2s, byte(offset), byte(offset >> 8), opPlus}
}

func (o *ORC) row(pc uint64) *Row {
	const size, opDeref = 6, 0x06
	i := sort.Search(min(len(o.Starts)/4, len(o.Entries)/size), func(i int) bool {
		return o.Base+uint64(4*i)+uint64(int32(binary.LittleEndian.Uint32(o.Starts[4*i:]))) > pc
	}) - 1
	if i < 0 {
		return nil
	}
	field := func(n int) uint16 { return binary.LittleEndian.Uint16(o.Entries[size*i+2*n:]) }
	spOffset, bpOffset, bits := int64(int16(field(0))), int64(int16(field(1))), field(2)
	sp, bp, kind := bits&15, bits>>4&15, bits>>8&7
	if !o.Typed {
		if kind = kind&3 + orcCall; sp == orcUndefined {
			kind = bits >> o.End & orcEnd
		}
	}
	row := &Row{returnColumn: rip, rules: map[int]Rule{rip: {}, 3: {}, 12: {}, 13: {}, 14: {}, 15: {}}, Switches: sp == orcSPIndirect || sp == orcBPIndirect}
	switch register, direct := orcRegisters[sp]; {
	case kind == orcEnd:
		row.CFARule = Rule{Kind: FromRegister, Register: rsp, Offset: 8}
		return row
	case kind == orcNone || !direct && !row.Switches:
		return nil
	case direct:
		row.CFARule = Rule{Kind: FromRegister, Register: register, Offset: spOffset}
	case sp == orcBPIndirect:
		row.CFARule = Rule{Kind: FromExpr, Expr: append(offsetOf(rbp, spOffset), opDeref)}
	default:
		row.CFARule = Rule{Kind: FromExpr, Expr: slices.Insert(offsetOf(rsp, spOffset), 2, opDeref)}
	}
	// A struct pt_regs starts as the registers of a core do. The processor itself pushes just its last five words.
	saved := arch.AMD64.CoreRegisters[:21]
	if row.Signal = kind != orcCall; kind == orcPartial {
		saved = saved[16:]
	} else if kind == orcCall {
		saved, row.rules[rip] = nil, Rule{Kind: AtOffset, Offset: -8}
	}
	for i, n := range saved {
		row.rules[n] = Rule{Kind: AtOffset, Offset: int64(8 * i)}
	}
	if row.leavesKernel = row.Signal; bp == orcPreviousSP {
		row.rules[rbp] = Rule{Kind: AtOffset, Offset: bpOffset}
	} else if bp != orcUndefined {
		row.rules[rbp] = Rule{Kind: AtExpr, Expr: offsetOf(rbp, bpOffset)}
	}
	return row
}
