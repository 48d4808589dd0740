package objfile

import (
	"debug/elf"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/ctype"
)

// An Encoder builds the structures of one ABI.
type Encoder struct {
	*arch.Arch
	Data []byte
}

// Put writes integers of one size at an offset, with zeros up to there.
func (e *Encoder) Put(offset, size int, values ...uint64) {
	e.Data = append(e.Data, make([]byte, max(0, offset+size*len(values)-len(e.Data)))...)
	for i, v := range values {
		ctype.PutUint(e.Data[offset+i*size:][:size], v, e.ABI.Big)
	}
}

// Add is Put at the end.
func (e *Encoder) Add(size int, values ...uint64) { e.Put(len(e.Data), size, values...) }

// Ident starts an ELF file, as far as its entry point.
func (e *Encoder) Ident(kind elf.Type) {
	e.Data = []byte(elf.ELFMAG)
	order := elf.ELFDATA2LSB
	if e.ABI.Big {
		order = elf.ELFDATA2MSB
	}
	e.Add(1, uint64(e.Class), uint64(order), uint64(elf.EV_CURRENT))
	e.Put(16, 2, uint64(kind), uint64(e.Machine))
	e.Add(4, 1)
}

// Segment adds a program header.
func (e *Encoder) Segment(p elf.ProgHeader) {
	if e.Add(4, uint64(p.Type)); e.ABI.Ptr == 8 {
		e.Add(4, uint64(p.Flags))
	}
	if e.Add(e.ABI.Ptr, p.Off, p.Vaddr, 0, p.Filesz, p.Memsz); e.ABI.Ptr == 4 {
		e.Add(4, uint64(p.Flags))
	}
	e.Add(e.ABI.Ptr, p.Align)
}

// Executable returns an ELF file that is nothing but headers.
func Executable(a *arch.Arch, flags uint32, entry uint64, segments []elf.ProgHeader) []byte {
	e, w := Encoder{Arch: a}, uint64(a.ABI.Ptr)
	e.Ident(elf.ET_EXEC)
	e.Add(int(w), entry, 40+3*w, 0)
	e.Add(4, uint64(flags))
	e.Add(2, 40+3*w, 8+6*w, uint64(len(segments)), 0, 0, 0)
	for _, s := range segments {
		e.Segment(s)
	}
	return e.Data
}
