package generated

import (
	"debug/elf"
	"slices"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/arch/x86"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/debuginfo/objfile"
	"github.com/cqct/cqct/internal/debuginfo/unwind"
	"github.com/cqct/cqct/internal/target"
)

// Row returns the rule for the caller of a frame at pc, or nil. Without call-frame information
// it goes by the instructions or the frame pointer, and on x86 only if that leads to just after a call, or along a chain of frames.
func (c *Code) Row(pc uint64, regs *arch.Regs, stack target.Memory, interrupted bool) *unwind.Row {
	c.refresh()
	if m := c.objectAt(pc); m != nil {
		if row, err := m.Frames().Row(pc); err == nil {
			return row
		}
	}
	a := c.Program.Arch
	start, marked := c.start(pc)
	next := regs.Values[a.PC]
	if a.Link != 0 {
		if start == 0 {
			return nil
		}
		if rows := unwind.Analyse(c.function(start, pc), start, next, a.IsThumb(regs)); rows != nil {
			return rows[0]
		}
		return nil
	}
	var prologue []byte
	if start != 0 {
		prologue = c.bytes(start, min(next-start, 64))
	}
	rows := unwind.ByPrologue(a, prologue, c.bytes(next, 3), start != 0, interrupted)
	// A frame that is kept by the stack pointer may have grown since the prologue, and a marker may be that of the method before.
	bySP := func(r *unwind.Row) bool { return r.CFARule.Register == a.SP && r.CFARule.Offset > int64(a.ABI.Ptr) }
	if a == arch.AMD64 && start != 0 && (marked || slices.ContainsFunc(rows, bySP)) {
		rows = slices.Concat(c.follow(start, resumption{next, interrupted}), rows)
	}
	for _, row := range rows {
		word := make([]byte, a.ABI.Ptr)
		base, known := regs.Get(row.CFARule.Register)
		if cfa := base + uint64(row.CFARule.Offset); known && cfa > regs.Values[a.SP] && stack.Read(cfa-uint64(len(word)), word) == nil && c.followsCall(ctype.Uint(word, false)) {
			return row
		}
	}
	if i := slices.IndexFunc(rows, func(row *unwind.Row) bool { return row.CFARule.Register != a.SP && c.chains(row, regs, stack) }); i >= 0 {
		return rows[i]
	}
	return nil
}

// chains reports whether a frame pointer leads to another a little further up the stack, and to a return address in code.
// Java's interpreter pushes the address at which it will go on, so that follows no call.
func (c *Code) chains(row *unwind.Row, regs *arch.Regs, stack target.Memory) bool {
	const largestFrame = 1 << 20
	a := c.Program.Arch
	pointer, known := regs.Get(row.CFARule.Register)
	record := make([]byte, 2*a.ABI.Ptr)
	if c.Executable == nil || !known || pointer-regs.Values[a.SP] > largestFrame || stack.Read(pointer, record) != nil {
		return false
	}
	outer, back := ctype.Uint(record[:a.ABI.Ptr], false), ctype.Uint(record[a.ABI.Ptr:], false)
	return outer > pointer && outer-pointer < largestFrame && c.Executable(back)
}

// A resumption is where a frame will go on.
type resumption struct {
	next        uint64
	interrupted bool
}

func (c *Code) follow(start uint64, at resumption) []*unwind.Row {
	rows, ok := c.followed[at]
	if !ok {
		rows = unwind.New(c.function(start, at.next-1), nil).Followed(start, at.next, at.interrupted)
		c.followed[at] = rows
	}
	return rows
}

// function returns as a file the code from start to some way past pc.
func (c *Code) function(start, pc uint64) *objfile.File {
	pc = max(pc, start)
	code := c.around(pc, min(pc-start, maxScan), target.PageSize)
	segment := elf.ProgHeader{Type: elf.PT_LOAD, Flags: elf.PF_X, Vaddr: code.Base, Filesz: uint64(len(code.Data)), Memsz: uint64(len(code.Data))}
	return &objfile.File{File: &elf.File{Progs: []*elf.Prog{{ProgHeader: segment}}}, Arch: c.Program.Arch, Data: code.Data}
}

// start returns the first address of the function around pc, or 0, and whether only a marker says so.
func (c *Code) start(pc uint64) (addr uint64, marked bool) {
	if m := c.objectAt(pc); m != nil && m.SymbolAt(pc) != nil {
		return m.SymbolAt(pc).Addr, false
	} else if e := c.perf.at(pc); e != nil {
		return e.start, false
	} else if m := c.markerFor(pc); m != nil {
		return m.start, true
	}
	return 0, false
}

func (c *Code) followsCall(addr uint64) bool {
	return x86.EndsInCall(c.bytes(addr-x86.LongestCall, x86.LongestCall), 8*c.Program.Arch.ABI.Ptr)
}
