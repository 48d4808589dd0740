package objfile

import (
	"debug/elf"
	"fmt"
	"slices"
	"sort"

	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/target"
)

// An Image is the memory of a file that has not been run, at the addresses
// for which it was linked, with the dynamic linker's work done as far as that can be.
type Image struct {
	file   *File
	fixups []fixup // by address
}

// A fixup is what a relocation puts at an address, or why that cannot be known.
type fixup struct {
	addr, size uint64
	bytes      []byte
	unknown    string
}

// relocationKinds has, for each machine, the relocations that give the load address and that give a symbol's, each plus an addend.
var relocationKinds = map[elf.Machine]struct{ relative, absolute, copy uint32 }{
	elf.EM_X86_64:  {uint32(elf.R_X86_64_RELATIVE), uint32(elf.R_X86_64_64), uint32(elf.R_X86_64_COPY)},
	elf.EM_386:     {uint32(elf.R_386_RELATIVE), uint32(elf.R_386_32), uint32(elf.R_386_COPY)},
	elf.EM_AARCH64: {uint32(elf.R_AARCH64_RELATIVE), uint32(elf.R_AARCH64_ABS64), uint32(elf.R_AARCH64_COPY)},
	elf.EM_ARM:     {uint32(elf.R_ARM_RELATIVE), uint32(elf.R_ARM_ABS32), uint32(elf.R_ARM_COPY)},
	elf.EM_RISCV:   {uint32(elf.R_RISCV_RELATIVE), uint32(elf.R_RISCV_64), uint32(elf.R_RISCV_COPY)},
	elf.EM_PPC:     {uint32(elf.R_PPC_RELATIVE), uint32(elf.R_PPC_ADDR32), uint32(elf.R_PPC_COPY)},
	elf.EM_PPC64:   {uint32(elf.R_PPC64_RELATIVE), uint32(elf.R_PPC64_ADDR64), uint32(elf.R_PPC64_COPY)},
	elf.EM_S390:    {uint32(elf.R_390_RELATIVE), uint32(elf.R_390_64), uint32(elf.R_390_COPY)},
}

// Image returns the file's memory.
func (f *File) Image() *Image {
	m := &Image{file: f}
	symbols, _ := f.DynamicSymbols() // a static program has none
	for _, s := range f.Sections {
		if (s.Type == elf.SHT_RELA || s.Type == elf.SHT_REL) && s.Flags&elf.SHF_ALLOC != 0 {
			m.relocate(f.Slice(s.Offset, s.FileSize), s.Type == elf.SHT_RELA, symbols)
		}
	}
	sort.SliceStable(m.fixups, func(i, j int) bool { return m.fixups[i].addr < m.fixups[j].addr })
	return m
}

func (m *Image) relocate(table []byte, explicit bool, symbols []elf.Symbol) {
	word, big, kinds := m.file.Arch.ABI.Ptr, m.file.Arch.ABI.Big, relocationKinds[m.file.Machine]
	size := 2 * word
	if explicit {
		size += word
	}
	for entry := range slices.Chunk(table[:len(table)/size*size], size) {
		x, info := fixup{addr: ctype.Uint(entry[:word], big), size: uint64(word)}, ctype.Uint(entry[word:2*word], big)
		index, kind := info>>8, uint32(info&0xff)
		if word == 8 {
			index, kind = info>>32, uint32(info)
		}
		var symbol elf.Symbol
		if index-1 < uint64(len(symbols)) {
			symbol = symbols[index-1]
		}
		addend := entry[2*word:]
		if stored := m.file.At(x.addr); !explicit && len(stored) >= word {
			addend = stored[:word]
		}
		switch {
		case kind == 0 || !explicit && index == 0 && m.file.Machine == elf.EM_MIPS:
			continue
		case kind == kinds.relative, kind == kinds.absolute && symbol.Section != elf.SHN_UNDEF && elf.ST_TYPE(symbol.Info) != elf.STT_GNU_IFUNC:
			x.bytes = make([]byte, word)
			ctype.PutUint(x.bytes, symbol.Value+ctype.Uint(addend, big), big)
		case kind == kinds.copy:
			x.size, x.unknown = symbol.Size, fmt.Sprintf("%s is copied from a library when the program starts", symbol.Name)
		case symbol.Name != "":
			x.unknown = fmt.Sprintf("it refers to %s, which is found when the program starts", symbol.Name)
		default:
			x.unknown = "it is worked out when the program starts"
		}
		m.fixups = append(m.fixups, x)
	}
}

func (m *Image) Read(addr uint64, p []byte) error {
	for done := 0; done < len(p); {
		at := addr + uint64(done)
		i := slices.IndexFunc(m.file.Progs, func(s *elf.Prog) bool { return s.Type == elf.PT_LOAD && at-s.Vaddr < s.Memsz })
		if i < 0 {
			return &target.Fault{Op: "read", Addr: addr, Size: len(p)}
		}
		s := m.file.Progs[i]
		part := p[done : done+int(min(uint64(len(p)-done), s.Vaddr+s.Memsz-at))]
		stored := m.file.At(at)
		if stored == nil && at-s.Vaddr < s.Filesz {
			return &target.Fault{Op: "read", Addr: addr, Size: len(p), Reason: m.file.Path + " is truncated"}
		}
		clear(part[copy(part, stored):])
		done += len(part)
	}
	first := sort.Search(len(m.fixups), func(i int) bool { return m.fixups[i].addr+m.fixups[i].size > addr })
	for _, x := range m.fixups[first:] {
		switch {
		case x.addr >= addr+uint64(len(p)):
			return nil
		case x.unknown != "":
			return &target.Fault{Op: "read", Addr: addr, Size: len(p), Reason: x.unknown}
		case x.addr >= addr:
			copy(p[x.addr-addr:], x.bytes)
		default:
			copy(p, x.bytes[min(addr-x.addr, x.size):])
		}
	}
	return nil
}

// Mappings lists the file's segments.
func (m *Image) Mappings() (all []target.Mapping, _ error) {
	for _, s := range m.file.Progs {
		if s.Type == elf.PT_LOAD && s.Memsz > 0 {
			all = append(all, target.Mapping{Start: s.Vaddr, End: s.Vaddr + s.Memsz, Read: true,
				Write: s.Flags&elf.PF_W != 0, Exec: s.Flags&elf.PF_X != 0, Path: m.file.Path, Offset: s.Off})
		}
	}
	return all, nil
}
