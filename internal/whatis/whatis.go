// Package whatis says what holds an address, and who points at it.
package whatis

import (
	"cmp"
	"debug/elf"
	"fmt"
	"slices"
	"strings"

	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/debuginfo"
	"github.com/cqct/cqct/internal/heap"
	"github.com/cqct/cqct/internal/show"
	"github.com/cqct/cqct/internal/target"
)

// An Atlas answers for one stop of a target. It walks the stacks and the heap once, when it first needs them.
type Atlas struct {
	t        *control.Target
	mappings []target.Mapping
	stacks   map[target.Thread][]*control.Frame
	troubles map[target.Thread]error
	heap     *heap.Heap
	version  uint64 // of the memory
}

// New returns the atlas of a stopped target.
func New(t *control.Target) *Atlas {
	mappings, _ := t.Mappings() // a stub may not know them
	return &Atlas{t: t, mappings: mappings, version: t.Cache.Version, stacks: map[target.Thread][]*control.Frame{}, troubles: map[target.Thread]error{}}
}

// Renew makes a the atlas of a target as it is now. It keeps the heap if no memory has changed.
func (a *Atlas) Renew(t *control.Target) *Atlas {
	if a.t != t || a.version != t.Cache.Version {
		*a = *New(t)
	}
	clear(a.stacks)
	clear(a.troubles)
	return a
}

// Mapping returns the readable mapping that holds an address, or nil.
func (a *Atlas) Mapping(addr uint64) *target.Mapping {
	if i := slices.IndexFunc(a.mappings, func(m target.Mapping) bool { return m.Start <= addr && addr < m.End }); i >= 0 {
		return &a.mappings[i]
	}
	return nil
}

// Stack returns as many of a thread's frames as can be found.
func (a *Atlas) Stack(thread target.Thread) []*control.Frame {
	if _, ok := a.stacks[thread]; !ok {
		a.stacks[thread], a.troubles[thread] = a.t.Backtrace(thread)
	}
	return a.stacks[thread]
}

// Trouble says why a thread's Stack ends early, or returns nil.
func (a *Atlas) Trouble(thread target.Thread) error {
	a.Stack(thread)
	return a.troubles[thread]
}

// Describe says in a phrase what holds an address.
func (a *Atlas) Describe(addr uint64) string {
	for _, find := range []func(uint64) string{a.symbol, a.generated, a.threadLocal, a.stack, a.chunk} {
		if text := find(addr); text != "" {
			return show.Safe(text)
		}
	}
	m := a.Mapping(addr)
	if m == nil && a.t.Read(addr, make([]byte, 1)) == nil {
		return "readable memory"
	} else if m == nil {
		return "not mapped"
	}
	access := "read-only"
	if m.Write {
		access = "writable"
	}
	if m.Exec {
		access += " executable"
	}
	return show.Safe(fmt.Sprintf("offset %#x in the %s mapping %#x-%#x of %s", addr-m.Start, access, m.Start, m.End, cmp.Or(m.Path, "anonymous memory")))
}

// Member returns the path, such as ".rows[2].key", to what lies at an offset in an object of type t, and how far into that the offset is.
// It goes no deeper than a type for which whole is true.
func Member(t *ctype.Type, offset int64, whole func(*ctype.Type) bool) (path string, _ *ctype.Type, rest int64) {
	for depth := 0; depth < 64 && (whole == nil || !whole(t)); depth++ {
		switch bare := t.Strip(); {
		case bare.Kind == ctype.Array:
			size, _ := bare.Sub.Sizeof()
			if size == 0 {
				return path, t, offset
			}
			path, t, offset = fmt.Sprintf("%s[%d]", path, offset/size), bare.Sub, offset%size
		case bare.IsAggregate():
			i := slices.IndexFunc(bare.Fields(), func(f ctype.Field) bool {
				size, _ := f.Type.Sizeof()
				return !f.NoOff && f.Off <= offset && offset < f.Off+size
			})
			if i < 0 {
				return path, t, offset
			}
			f := bare.Fields()[i]
			if t, offset = f.Type, offset-f.Off; f.Name != "" {
				path += "." + f.Name
			}
		default:
			return path, t, offset
		}
	}
	return path, t, offset
}

// Within spells the part of an object at an address, or returns "" if that lies outside it.
func Within(name string, o target.Object, addr uint64, whole func(*ctype.Type) bool) string {
	size, _ := o.Type.Sizeof()
	if o.Held != nil || addr-o.Addr >= uint64(size) {
		return ""
	}
	path, _, rest := Member(o.Type, int64(addr-o.Addr), whole)
	if rest != 0 {
		path += fmt.Sprint("+", rest)
	}
	return name + path
}

// Global spells the part of a variable with a fixed address that is at addr, or returns "".
func (a *Atlas) Global(addr uint64, whole func(*ctype.Type) bool) string {
	name := a.t.Program.Symbolize(addr)
	if s, _ := a.t.Program.LookAddr(addr); s != nil && name != "" && s.Type != nil {
		return cmp.Or(Within(s.Name, s.Object, addr, whole), name)
	}
	return name
}

func (a *Atlas) symbol(addr uint64) string {
	name, m := a.Global(addr, nil), a.t.Program.ModuleAt(addr)
	switch {
	case name == "" || m == nil:
		return name
	case !m.File.IsCode(addr - m.Bias):
		return fmt.Sprintf("%s, a variable of %s", name, m.Name())
	}
	place := a.t.Program.PlaceAt(addr)
	if _, line := place.Line(); line != 0 {
		return fmt.Sprintf("%s, code of %s at %s:%d", name, m.Name(), place.File(), line)
	}
	return fmt.Sprintf("%s, code of %s", name, m.Name())
}

func (a *Atlas) generated(addr uint64) string {
	if m := a.Mapping(addr); m == nil || !m.Exec {
		return ""
	}
	if place := a.t.Program.PlaceAt(addr).Outermost(); place.Origin != "" {
		return fmt.Sprintf("%s, generated code (%s)", place.Name(), place.Origin)
	}
	return ""
}

func (a *Atlas) threadLocal(addr uint64) string {
	for _, m := range a.t.Program.Modules() {
		if m.File == nil || m.File.Segment(elf.PT_TLS) == nil {
			continue
		}
		for _, thread := range a.t.Process.Threads() {
			if block, err := a.t.ThreadBlock(thread, m); err == nil && addr-block < m.File.Segment(elf.PT_TLS).Memsz {
				return fmt.Sprintf("%s, a thread-local of %s in thread %d", threadLocalName(m, addr-block), m.Name(), thread.ID())
			}
		}
	}
	return ""
}

func threadLocalName(m *debuginfo.Module, offset uint64) string {
	for _, s := range m.File.Symbols() {
		if s.Type == elf.STT_TLS && offset-s.Addr < s.Size {
			return strings.TrimSuffix(fmt.Sprintf("%s+%d", s.Name, offset-s.Addr), "+0")
		}
	}
	return fmt.Sprint("offset ", offset)
}

// Variables returns the parameters and locals of a frame that have a place.
func Variables(f *control.Frame) []*target.Symbol {
	return slices.DeleteFunc(append(f.Arguments(), f.Locals()...), func(s *target.Symbol) bool { return s.Missing != nil })
}

func (a *Atlas) stack(addr uint64) string {
	mapping, unused := a.Mapping(addr), ""
	for _, thread := range a.t.Process.Threads() {
		regs, err := thread.Regs()
		if err != nil || a.Mapping(regs.Values[a.t.Program.Arch.SP]) != mapping {
			continue
		}
		low, holder := regs.Values[a.t.Program.Arch.SP]-uint64(a.t.Program.Arch.RedZone), ""
		if addr < low && mapping != nil && mapping.Path == "[stack]" {
			unused = fmt.Sprintf("the stack of thread %d, in a frame that has returned", thread.ID())
		}
		for i, f := range a.Stack(thread) {
			cfa, err := f.CFA()
			if err != nil || addr < low || addr >= cfa+256 { // parameters may lie just above a frame
				continue
			}
			where := fmt.Sprintf("frame %d (%s) on the stack of thread %d", i, cmp.Or(f.Name(), "??"), thread.ID())
			for _, s := range Variables(f) {
				if name := Within(s.Name, s.Object, addr, nil); name != "" {
					return name + " in " + where
				}
			}
			if addr < cfa && !f.Inlined() {
				holder = where
				break
			}
		}
		if holder != "" {
			return holder
		}
	}
	return unused
}

// Chunk returns the chunk of glibc's malloc that holds an address, or nil.
func (a *Atlas) Chunk(addr uint64) *heap.Chunk {
	if m := a.Mapping(addr); m == nil || !m.Write || m.Path != "" && m.Path != "[heap]" {
		return nil
	}
	if a.heap == nil {
		h, _ := heap.Read(a.t, a.t.Program.Arch) // with another allocator, there is still the mapping
		a.heap = cmp.Or(h, &heap.Heap{})
	}
	return a.heap.Find(addr)
}

func (a *Atlas) chunk(addr uint64) string {
	switch c := a.Chunk(addr); {
	case c == nil:
		return ""
	case c.State == heap.Top:
		return "the part of the heap that is not allocated yet"
	case c.InUse():
		return fmt.Sprintf("offset %d in the heap chunk of %d bytes at %#x, which is in use", addr-c.Addr, c.Size, c.Addr)
	default:
		return fmt.Sprintf("offset %d in the heap chunk of %d bytes at %#x, which is free (%s)", addr-c.Addr, c.Size, c.Addr, c.State)
	}
}
