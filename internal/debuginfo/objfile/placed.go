package objfile

import (
	"debug/elf"

	"github.com/cqct/cqct/internal/ctype"
)

// A relocation stores an address of some size, perhaps counted from where it is stored.
type relocation struct {
	size     int
	relative bool
}

func relocationOf(machine elf.Machine, kind uint32) relocation {
	switch [2]int{int(machine), int(kind)} {
	case [2]int{int(elf.EM_X86_64), int(elf.R_X86_64_64)}, [2]int{int(elf.EM_AARCH64), int(elf.R_AARCH64_ABS64)}:
		return relocation{8, false}
	case [2]int{int(elf.EM_X86_64), int(elf.R_X86_64_32)}, [2]int{int(elf.EM_AARCH64), int(elf.R_AARCH64_ABS32)}:
		return relocation{4, false}
	case [2]int{int(elf.EM_X86_64), int(elf.R_X86_64_PC64)}, [2]int{int(elf.EM_AARCH64), int(elf.R_AARCH64_PREL64)}:
		return relocation{8, true}
	case [2]int{int(elf.EM_X86_64), int(elf.R_X86_64_PC32)}, [2]int{int(elf.EM_AARCH64), int(elf.R_AARCH64_PREL32)}:
		return relocation{4, true}
	}
	return relocation{}
}

// Placed reads an object whose sections a JIT has given addresses, and finishes linking it, in data itself.
func Placed(data []byte, path string) (*File, error) {
	f, err := New(data, path)
	if err != nil {
		return nil, err
	}
	if f.Type == elf.ET_REL {
		f.placeSymbols()
		for _, s := range f.Sections {
			if s.Type == elf.SHT_RELA && f.Class == elf.ELFCLASS64 && int(max(s.Link, s.Info)) < len(f.Sections) {
				f.relocate(s, f.Sections[s.Link], f.Sections[s.Info])
			}
		}
	}
	f.Type, f.Progs = elf.ET_EXEC, nil
	for _, s := range f.Sections {
		if p := (elf.ProgHeader{Type: elf.PT_LOAD, Flags: elf.PF_X, Vaddr: s.Addr, Off: s.Offset, Memsz: s.Size}); s.Flags&elf.SHF_EXECINSTR != 0 && s.Addr != 0 {
			if s.Type != elf.SHT_NOBITS {
				p.Filesz = s.Size
			}
			f.Progs = append(f.Progs, &elf.Prog{ProgHeader: p})
		}
	}
	return f, nil
}

// placeSymbols turns their offsets in sections into addresses.
func (f *File) placeSymbols() {
	table := f.SectionByType(elf.SHT_SYMTAB)
	if table == nil {
		return
	}
	size, word, sectionAt := 16, 4, 14
	if f.Class == elf.ELFCLASS64 {
		size, word, sectionAt = 24, 8, 6
	}
	for e := f.Slice(table.Offset, table.FileSize); len(e) >= size; e = e[size:] {
		if i, value := int(f.ByteOrder.Uint16(e[sectionAt:])), e[word:2*word]; i < len(f.Sections) {
			ctype.PutUint(value, ctype.Uint(value, f.Arch.ABI.Big)+f.Sections[i].Addr, f.Arch.ABI.Big)
		}
	}
}

func (f *File) relocate(list, table, in *elf.Section) {
	const size = 24 // of a relocation, and of a symbol
	symbols, data := f.Slice(table.Offset, table.FileSize), f.Slice(in.Offset, in.FileSize)
	for e := f.Slice(list.Offset, list.FileSize); len(e) >= size; e = e[size:] {
		offset, info := f.ByteOrder.Uint64(e), f.ByteOrder.Uint64(e[8:])
		r, symbol := relocationOf(f.Machine, elf.R_TYPE64(info)), size*int(elf.R_SYM64(info))
		if r.size == 0 || symbol+size > len(symbols) || offset > uint64(len(data)) || len(data[offset:]) < r.size {
			continue
		}
		v := f.ByteOrder.Uint64(symbols[symbol+8:]) + f.ByteOrder.Uint64(e[16:])
		if r.relative {
			v -= in.Addr + offset
		}
		ctype.PutUint(data[offset:][:r.size], v, f.Arch.ABI.Big)
	}
}
