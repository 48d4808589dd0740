// Package generated names and unwinds code that a program made while it ran, by
// GDB's JIT interface, a perf map, or marker instructions with a file of method IDs.
package generated

import (
	"debug/elf"
	"slices"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/arch/x86"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/debuginfo"
	"github.com/cqct/cqct/internal/debuginfo/objfile"
	"github.com/cqct/cqct/internal/debuginfo/unwind"
	"github.com/cqct/cqct/internal/target"
)

// Files are what the user says about generated code.
type Files struct {
	Methods []string // of method IDs, which the program may write as it goes
	PerfMap string   // in place of the process's own
	Warn    func(text string)
}

// A Code is the generated code of one process.
type Code struct {
	Files
	Program *debuginfo.Program
	Memory  target.Memory
	Pid     int

	// Descriptors returns the addresses of __jit_debug_descriptor. If it is nil, the program's modules are searched.
	Descriptors func() []uint64

	objects []object
	perf    perfMap
	methods methods
	stamp   string // of the files that those came from
	fresh   bool
}

// Stale says that the process has run, and may have made or dropped code.
func (c *Code) Stale() { c.fresh = false }

func (c *Code) refresh() {
	if !c.fresh {
		c.fresh = true
		c.readObjects()
		c.readPerfMap()
		c.readMethods()
	}
}

// PlaceAt returns the innermost place at an address, or nil if nothing names it.
func (c *Code) PlaceAt(pc uint64) *debuginfo.Place {
	c.refresh()
	if m := c.objectAt(pc); m != nil && m.PlaceAt(pc).Name() != "" {
		return m.PlaceAt(pc)
	}
	if e := c.perf.at(pc); e != nil {
		return c.Program.NamedPlace(pc, e.name, "perf map")
	}
	if m := c.markerFor(pc); m != nil {
		return m.place(c.Program, pc)
	}
	return nil
}

// start returns the first address of the function around pc, or 0.
func (c *Code) start(pc uint64) uint64 {
	if m := c.objectAt(pc); m != nil && m.SymbolAt(pc) != nil {
		return m.SymbolAt(pc).Addr
	} else if e := c.perf.at(pc); e != nil {
		return e.start
	} else if m := c.markerFor(pc); m != nil {
		return m.start
	}
	return 0
}

// around returns the readable memory that adjoins an address, within limits.
func (c *Code) around(addr, before, after uint64) *target.Bytes {
	page := func(at uint64) []byte {
		if p := make([]byte, target.PageSize); c.Memory.Read(at, p) == nil {
			return p
		}
		return nil
	}
	low := addr &^ (target.PageSize - 1)
	pages := [][]byte{page(low)}
	if pages[0] == nil {
		return &target.Bytes{Base: addr}
	}
	if addr+after > low+target.PageSize {
		pages = append(pages, page(low+target.PageSize))
	}
	for ; addr-low < before && low > 0; low -= target.PageSize {
		p := page(low - target.PageSize)
		if p == nil {
			break
		}
		pages = slices.Insert(pages, 0, p)
	}
	return &target.Bytes{Base: low, Data: slices.Concat(pages...)}
}

// Row returns the rule for the caller of a frame at pc, or nil. Without call-frame information
// it goes by the prologue or the frame pointer, and only if that leads to just after a call.
func (c *Code) Row(pc uint64, regs *arch.Regs, stack target.Memory, interrupted bool) *unwind.Row {
	c.refresh()
	if m := c.objectAt(pc); m != nil {
		if row, err := m.Frames().Row(pc); err == nil {
			return row
		}
	}
	a, start := c.Program.Arch, c.start(pc)
	next := regs.Values[a.PC]
	if a.Link != 0 {
		if start == 0 {
			return nil
		}
		code := c.around(pc, min(pc-start, maxScan), 64)
		segment := elf.ProgHeader{Type: elf.PT_LOAD, Flags: elf.PF_X, Vaddr: code.Base, Filesz: uint64(len(code.Data)), Memsz: uint64(len(code.Data))}
		file := &objfile.File{File: &elf.File{Progs: []*elf.Prog{{ProgHeader: segment}}}, Arch: a, Data: code.Data}
		if rows := unwind.Analyse(file, start, next, a.IsThumb(regs)); rows != nil {
			return rows[0]
		}
		return nil
	}
	var prologue []byte
	if start != 0 {
		prologue = c.bytes(start, min(next-start, 64))
	}
	for _, row := range unwind.ByPrologue(a, prologue, c.bytes(next, 3), start != 0, interrupted) {
		word := make([]byte, a.ABI.Ptr)
		base, known := regs.Get(row.CFARule.Register)
		if cfa := base + uint64(row.CFARule.Offset); known && cfa > regs.Values[a.SP] && stack.Read(cfa-uint64(len(word)), word) == nil && c.followsCall(ctype.Uint(word, false)) {
			return row
		}
	}
	return nil
}

// bytes returns nil if they cannot be read.
func (c *Code) bytes(addr, n uint64) []byte {
	if p := make([]byte, n); c.Memory.Read(addr, p) == nil {
		return p
	}
	return nil
}

func (c *Code) followsCall(addr uint64) bool {
	return x86.EndsInCall(c.bytes(addr-x86.LongestCall, x86.LongestCall), 8*c.Program.Arch.ABI.Ptr)
}
