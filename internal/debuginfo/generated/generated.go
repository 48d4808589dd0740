// Package generated names and unwinds code that a program made while it ran, by
// GDB's JIT interface, a perf map, or marker instructions with a file of method IDs.
package generated

import (
	"slices"

	"github.com/cqct/cqct/internal/debuginfo"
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

	// Executable reports whether an address is in memory that can be run. It may be nil.
	Executable func(addr uint64) bool

	objects []object
	perf    perfMap
	methods methods
	stamp   string // of the files that those came from
	fresh   bool

	followed map[resumption][]*unwind.Row
}

// Stale says that the process has run, and may have made or dropped code.
func (c *Code) Stale() { c.fresh = false }

func (c *Code) refresh() {
	if !c.fresh {
		c.fresh, c.followed = true, map[resumption][]*unwind.Row{}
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

// bytes returns nil if they cannot be read.
func (c *Code) bytes(addr, n uint64) []byte {
	if p := make([]byte, n); c.Memory.Read(addr, p) == nil {
		return p
	}
	return nil
}
