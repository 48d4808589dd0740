package objfile

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/ctype"
)

// ManySegments is PN_XNUM: as a count of segments, it says that the true one is in the first section header.
const ManySegments = 0xffff

// Headers reads an ELF file's header and program headers, where debug/elf would insist on its sections too.
// An error completes a sentence that starts with the file's name.
func Headers(data []byte) (h elf.FileHeader, progs []elf.ProgHeader, err error) {
	cut := errors.New("is truncated: not even its headers are whole")
	if len(data) < 64 {
		return h, nil, cut
	}
	h = elf.FileHeader{Class: elf.Class(data[elf.EI_CLASS]), Data: elf.Data(data[elf.EI_DATA]), ByteOrder: binary.LittleEndian}
	if !bytes.HasPrefix(data, []byte(elf.ELFMAG)) || h.Class-1 > 1 || h.Data-1 > 1 {
		return h, nil, errors.New("is a damaged ELF file: its word size or byte order is unknown")
	}
	if h.Data == elf.ELFDATA2MSB {
		h.ByteOrder = binary.BigEndian
	}
	w, end := 4*uint64(h.Class), uint64(len(data))
	at := func(offset, size uint64) uint64 {
		return ctype.Uint(data[offset:offset+size], h.Data == elf.ELFDATA2MSB)
	}
	h.Type, h.Machine, h.Entry = elf.Type(at(16, 2)), elf.Machine(at(18, 2)), at(24, w)
	table, sections, size, count := at(24+w, w), at(24+2*w, w), 8+6*w, at(32+3*w, 2)
	if table > end {
		return h, nil, cut
	}
	if count == ManySegments && sections < end-(16+4*w) {
		count = at(sections+12+4*w, 4)
	} else if count == ManySegments { // cut off: the table ends where the first segment's contents start
		if count = 0; size <= end-table {
			count = (at(table+w, w) - table) / size
		}
	}
	if count > (end-table)/size {
		return h, nil, cut
	}
	flags := uint64(4)
	if h.Class == elf.ELFCLASS32 {
		flags = 24
	}
	progs = make([]elf.ProgHeader, count)
	for i := range progs {
		p := table + uint64(i)*size
		progs[i] = elf.ProgHeader{Type: elf.ProgType(at(p, 4)), Flags: elf.ProgFlag(at(p+flags, 4)), Off: at(p+w, w),
			Vaddr: at(p+2*w, w), Paddr: at(p+3*w, w), Filesz: at(p+4*w, w), Memsz: at(p+5*w, w), Align: at(p+size-w, w)}
	}
	return h, progs, nil
}

// Outline returns a file of which only the start is at hand, as a core keeps it. That gives its
// extent and its build ID, by which its debug info may still be found. Why says where the rest is.
func Outline(start []byte, path string, why error) *File {
	h, progs, _ := Headers(start)
	f := &File{File: &elf.File{FileHeader: h}, Path: path, Arch: arch.ForELF(&h), Data: start, Absent: why, sections: map[string]*Stream{}}
	for _, p := range progs {
		f.Progs = append(f.Progs, &elf.Prog{ProgHeader: p})
	}
	return f
}

// FromSymbols returns a file that is only a range of code and data with its symbols, as a kernel knows itself. Why says what it lacks.
func FromSymbols(a *arch.Arch, path string, low, codeEnd, high uint64, symbols []Symbol, why error) *File {
	f := Outline(nil, path, why)
	f.Arch, f.symbols = a, &symbolTable{all: symbols}
	f.Progs = []*elf.Prog{
		{ProgHeader: elf.ProgHeader{Type: elf.PT_LOAD, Flags: elf.PF_R | elf.PF_X, Vaddr: low, Memsz: codeEnd - low}},
		{ProgHeader: elf.ProgHeader{Type: elf.PT_LOAD, Flags: elf.PF_R, Vaddr: codeEnd, Memsz: high - codeEnd}}}
	return f
}
