// Package core is the back end for the ELF core of a process, from the kernel,
// gcore or qemu-user. Opening one reads its headers and notes, whatever its size.
package core

import (
	"cmp"
	"debug/elf"
	"fmt"
	"slices"
	"sort"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/debuginfo/objfile"
	"github.com/cqct/cqct/internal/target"
)

// Options say where the files of a dump's program are, and where warnings go.
type Options struct {
	Exe    string
	Finder *objfile.Finder
	Warn   func(text string)
}

// A Core is a dead process. It implements target.Process.
type Core struct {
	elf  *ELF
	opts Options

	pid     int
	command string
	auxv    map[uint64]uint64
	threads []target.Thread
	byGDB   bool

	spans   []span // of the mapped files, by address
	sources map[string]*source
	listed  bool // the core lists its files
	exe     *source
}

// New reads a core's notes, and finds its executable.
func New(e *ELF, opts Options) *Core {
	c := &Core{elf: e, opts: opts, auxv: map[uint64]uint64{}, sources: map[string]*source{}}
	slices.SortFunc(e.Segments, func(a, b elf.ProgHeader) int { return cmp.Compare(a.Vaddr, b.Vaddr) })
	if warning := e.Truncation(); warning != "" {
		opts.Warn(warning)
	}
	c.readNotes()
	c.findExecutable()
	return c
}

// Arch implements target.Process, as do the methods below.
func (c *Core) Arch() *arch.Arch { return c.elf.Arch }

// Pid returns the id that the process had.
func (c *Core) Pid() int { return c.pid }

// Threads returns the main thread and then the others by id, which is by age unless ids have wrapped.
func (c *Core) Threads() []target.Thread { return c.threads }

// Auxv returns the auxiliary vector.
func (c *Core) Auxv() (map[uint64]uint64, error) { return c.auxv, nil }

// Close does nothing: values that were read may still point into the file.
func (c *Core) Close() error { return nil }

// NoThreads says why a core has no threads.
func (c *Core) NoThreads() error {
	return fmt.Errorf("the core has no threads: %s", cmp.Or(c.elf.Truncation(), "it lacks NT_PRSTATUS notes"))
}

// segment returns the segment that holds an address, or nil, and how many bytes lie before the next one starts.
func (c *Core) segment(addr uint64) (s *elf.ProgHeader, room uint64) {
	all := c.elf.Segments
	i := sort.Search(len(all), func(i int) bool { return all[i].Vaddr > addr })
	if room = ^uint64(0); i < len(all) {
		room = all[i].Vaddr - addr
	}
	if i > 0 && addr-all[i-1].Vaddr < all[i-1].Memsz {
		s = &all[i-1]
	}
	return s, room
}

// dumped returns what the core itself has from an address on. Lost says that it should have had something.
func (c *Core) dumped(addr uint64) (data []byte, lost bool) {
	s, _ := c.segment(addr)
	if s == nil || addr-s.Vaddr >= s.Filesz || s.Flags == 0 {
		return nil, false
	}
	data = c.elf.Part(s.Off, min(s.Filesz, s.Memsz))
	data = data[min(addr-s.Vaddr, uint64(len(data))):]
	return data, len(data) == 0
}

// run returns bytes from an address on, or else why there are none.
func (c *Core) run(addr uint64) (data []byte, reason string) {
	data, lost := c.dumped(addr)
	if len(data) > 0 {
		return data, ""
	}
	s, room := c.segment(addr)
	switch mapped := c.spanAt(addr); {
	case s != nil && s.Flags == 0:
		return nil, ""
	case lost && (mapped == nil || !c.constant(mapped, addr)):
		return nil, "the core is truncated"
	case mapped != nil && c.variable(mapped, addr):
		return nil, "left out of the core (excluded by MADV_DONTDUMP or coredump_filter)"
	case mapped != nil:
		data, reason = c.fromFile(mapped, addr)
		return data[:min(uint64(len(data)), room)], reason
	case s != nil:
		return nil, "left out of the core (never touched, or excluded by MADV_DONTDUMP or coredump_filter)"
	case c.byGDB && addr >= 1<<16:
		return nil, "not mapped, or left out of the core"
	}
	return nil, ""
}

func (c *Core) Read(addr uint64, p []byte) error {
	for done := 0; done < len(p); {
		data, reason := c.run(addr + uint64(done))
		if len(data) == 0 {
			return &target.Fault{Op: "read", Addr: addr, Size: len(p), Reason: reason}
		}
		done += copy(p[done:], data)
	}
	return nil
}

// Lend returns the page at addr in the file's own mapping, or nil, so that it need not be copied.
func (c *Core) Lend(addr uint64) *target.Page {
	if data, _ := c.dumped(addr); len(data) >= target.PageSize && cap(data) >= len(target.Page{}) {
		return (*target.Page)(data[:len(target.Page{})])
	}
	return nil
}

// Mappings implements target.Mapper. It lists what the process had, which may be more than the core has.
func (c *Core) Mappings() (all []target.Mapping, _ error) {
	for _, s := range c.elf.Segments {
		m := target.Mapping{Start: s.Vaddr, End: s.Vaddr + s.Memsz, Read: true, Write: s.Flags&elf.PF_W != 0, Exec: s.Flags&elf.PF_X != 0}
		if mapped := c.spanAt(m.Start); mapped != nil {
			m.Path, m.Offset = mapped.path, mapped.offset+m.Start-mapped.start
		}
		for key, name := range map[uint64]string{arch.AtRandom: "[stack]", arch.AtVDSO: "[vdso]"} {
			if c.auxv[key] != 0 && c.auxv[key]-m.Start < s.Memsz {
				m.Path = name
			}
		}
		if s.Flags&elf.PF_R != 0 {
			all = append(all, m)
		}
	}
	for i := range c.spans { // gcore has no segments for what it leaves out
		s := &c.spans[i]
		start, end := s.start, s.end
		if first, _ := c.segment(start); first != nil {
			start = first.Vaddr + first.Memsz
		}
		if next, room := c.segment(start); next == nil && start < end {
			flags := c.flags(s, start)
			all = append(all, target.Mapping{Start: start, End: start + min(room, end-start), Read: true,
				Write: flags&elf.PF_W != 0, Exec: flags&elf.PF_X != 0, Path: s.path, Offset: s.offset + start - s.start})
		}
	}
	slices.SortFunc(all, func(a, b target.Mapping) int { return cmp.Compare(a.Start, b.Start) })
	return all, nil
}
