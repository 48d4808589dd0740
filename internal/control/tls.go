package control

import (
	"cmp"
	"debug/elf"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/debuginfo"
	"github.com/cqct/cqct/internal/target"
)

// ThreadBlock returns the address of a thread's block of a module's thread-local variables.
func (t *Target) ThreadBlock(thread target.Thread, m *debuginfo.Module) (uint64, error) {
	a := t.Program.Arch
	if a.ThreadPointer < 0 {
		return 0, fmt.Errorf("the thread pointer of %s cannot be read", a.Name)
	}
	f, err := t.bareTop(thread)
	if err != nil {
		return 0, err
	}
	bits, err := f.Register(a.ThreadPointer)
	if err != nil {
		return 0, errors.New("the thread pointer is not among the target's registers")
	}
	pointer := ctype.Uint(bits, a.ABI.Big)
	segment := m.File.Segment(elf.PT_TLS)
	switch {
	case pointer == 0 || segment == nil:
		return 0, errors.New("the thread has no thread-local storage yet")
	case m != t.Program.Modules()[0]:
		return t.libraryBlock(pointer, m)
	}
	if align := max(segment.Align, 1); a.Link != 0 {
		return pointer + (uint64(a.ThreadHeader)+align-1)/align*align, nil
	}
	distance, err := m.BlockDistance()
	return pointer - distance, err
}

// glibcField returns the offset of a field of glibc's own structures, which it publishes for debuggers.
func (t *Target) glibcField(name string) (uint64, bool) {
	for _, m := range t.Program.Modules() {
		if m.File != nil && m.File.Named(name) != nil {
			offset, err := target.Load(t, t.Program.Model().Bases[ctype.UInt], m.File.Named(name)[0].Addr+m.Bias+8)
			return offset, err == nil
		}
	}
	return 0, false
}

// linkMapFields returns where glibc's record of a module has the offset and the number of its thread-local block.
// Before 2.34 only libpthread says, and a program need not have that. The fields are then found by
// the five before them, which repeat the module's own segment: its address, its two sizes, and two of alignment.
func (t *Target) linkMapFields(m *debuginfo.Module) (offset, id uint64, ok bool) {
	size := uint64(t.Program.Arch.ABI.Ptr)
	if id, ok := t.glibcField("_thread_db_link_map_l_tls_modid"); ok {
		return id - size, id, true
	}
	if _, musl := t.muslSlot(m); musl { // whose record repeats the segment too
		return 0, 0, false
	}
	const longest = 256 // words
	segment := m.File.Segment(elf.PT_TLS)
	holds := func(at, want uint64) bool {
		v, err := t.word(m.LinkMap + at)
		return err == nil && v == want
	}
	for at := uint64(0); at < longest*size && m.LinkMap != 0; at += size {
		if holds(at, segment.Vaddr+m.Bias) && holds(at+size, segment.Filesz) && holds(at+2*size, segment.Memsz) && holds(at+3*size, segment.Align) {
			return at + 5*size, at + 6*size, true
		}
	}
	return 0, 0, false
}

// slotList returns the start of glibc's list of the slots in a thread's vector, or 0.
// Where no field is published, it is the word of the linker's data that leads to a length, and to a first slot that has a module.
func (t *Target) slotList() uint64 {
	size := uint64(t.Program.Arch.ABI.Ptr)
	field, known := t.glibcField("_thread_db_rtld_global__dl_tls_dtv_slotinfo_list")
	for _, m := range t.linker.fixed {
		if m.File == nil || m.File.Named("_rtld_global") == nil {
			continue
		}
		global := m.File.Named("_rtld_global")[0]
		if known {
			list, _ := t.word(global.Addr + m.Bias + field)
			return list
		}
		for at := uint64(0); at < global.Size; at += size {
			list, _ := t.word(global.Addr + m.Bias + at)
			length, _ := t.word(list)
			first, _ := t.word(list + 5*size) // the record of module 1
			if length > 1 && length < maxModules && slices.ContainsFunc(t.Program.Modules(), func(o *debuginfo.Module) bool { return o.LinkMap == first && first != 0 }) {
				return list
			}
		}
	}
	return 0
}

// libraryBlock finds a library's block: at a fixed distance from the thread
// pointer if the linker gave it one, and otherwise through the thread's vector.
func (t *Target) libraryBlock(pointer uint64, m *debuginfo.Module) (uint64, error) {
	size, words := uint64(t.Program.Arch.ABI.Ptr), t.Program.Model().Ptr
	read := func(addr uint64) uint64 {
		v, _ := t.word(addr) // what cannot be read is no block
		return v
	}
	unallocated := fmt.Errorf("the thread has not yet used the thread-local storage of %s, so it is not allocated", m.Name())
	vector, upwards := read(pointer+size), t.Program.Arch.Link != 0
	if upwards { // the header is at the pointer, or else just below
		vector = read(pointer + uint64(t.Program.Arch.ThreadHeader) - 2*size)
	}
	offsetField, idField, glibc := t.linkMapFields(m)
	if !glibc {
		id, musl := t.muslSlot(m)
		if !musl {
			return 0, fmt.Errorf("it is a thread-local of %s, and this C library does not say where those are", m.Name())
		}
		if block := read(vector + id*size); block != 0 {
			return block, nil
		}
		return 0, unallocated
	}
	if offset := read(m.LinkMap + offsetField); offset != 0 && offset < words.Wrap(math.MaxUint64-1) {
		if upwards {
			return pointer + offset, nil
		}
		return pointer - offset, nil
	}
	id := read(m.LinkMap + idField)
	block := read(vector + 2*id*size)
	if id == 0 || id > read(vector-2*size) || block == 0 || block == words.Wrap(math.MaxUint64) || read(vector) < read(t.slotAddress(id)) {
		return 0, unallocated
	}
	return block, nil
}

// muslSlot returns a module's slot in a thread's vector, if the C library is musl. That numbers the modules in order, and never unloads one.
func (t *Target) muslSlot(m *debuginfo.Module) (id uint64, musl bool) {
	all := t.Program.Modules()
	for _, o := range all[:slices.Index(all, m)+1] {
		if o.File != nil && o.File.Segment(elf.PT_TLS) != nil {
			id++
		}
	}
	return id, slices.ContainsFunc(all, func(o *debuginfo.Module) bool { return strings.Contains(o.Path+o.LoadedAs, "musl") })
}

// slotAddress returns where glibc notes the generation in which a module's slot was last given out, or 0.
// A thread's vector that is older than that still has the block of the slot's last owner.
func (t *Target) slotAddress(id uint64) uint64 {
	size, list := uint64(t.Program.Arch.ABI.Ptr), t.slotList()
	for n := 0; list != 0 && n < maxModules; n++ {
		length, _ := t.word(list)
		if id < length || length == 0 {
			return list + 2*size + 2*size*id
		}
		id -= length
		list, _ = t.word(list + size)
	}
	return 0
}

// FindThreadPointers makes up for gcore, which leaves those of i386 out. There, each is the address of the thread's entry in one of glibc's two lists.
func (t *Target) FindThreadPointers() {
	a, lacking := t.Program.Arch, map[uint64]*arch.Regs{}
	for _, thread := range t.Process.Threads() {
		if regs, err := thread.Regs(); err == nil && a == arch.I386 && regs.Known>>a.ThreadPointer&1 == 0 {
			lacking[uint64(thread.ID())] = regs
		}
	}
	if len(lacking) == 0 {
		return
	}
	link, _ := t.glibcField("_thread_db_pthread_list")
	id, _ := t.glibcField("_thread_db_pthread_tid")
	for _, m := range t.linker.fixed {
		for _, list := range []string{"_dl_stack_used", "_dl_stack_user"} {
			head, _ := t.glibcField("_thread_db_rtld_global_" + list)
			symbols := slices.Concat(m.Symbols("_rtld_global"), m.Symbols(list)) // the latter in a static program
			if symbols == nil {
				continue
			}
			head += symbols[0].Addr + m.Bias
			at, _ := t.word(head)
			for n := 0; at != head && at != 0 && n < 1<<16; n++ {
				if tid, _ := t.word(at - link + id); lacking[tid] != nil {
					lacking[tid].Set(a.ThreadPointer, at-link)
				}
				at, _ = t.word(at)
			}
		}
	}
}

// OwnID returns the id by which a thread knows itself, which in a container is not ours.
func (t *Target) OwnID(thread target.Thread) int {
	regs, err := thread.Regs()
	field, ok := t.glibcField("_thread_db_pthread_tid")
	if err != nil || !ok {
		return thread.ID()
	}
	pointer, _ := regs.Get(t.Program.Arch.ThreadPointer)
	id, _ := target.Load(t, t.Program.Model().Bases[ctype.Int], pointer+field)
	return cmp.Or(int(id), thread.ID())
}
