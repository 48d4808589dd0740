// Package objfile reads ELF files by mapping them, and finds the separate
// files that hold their debug info.
package objfile

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"fmt"
	"math"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/whole"
)

// A File is an ELF file. Slices and strings that come from it point into its
// mapping, so it stays mapped for the life of the process.
type File struct {
	*elf.File
	Path string
	Arch *arch.Arch
	Data []byte

	// Root is the root directory of the process that has the file, if that is in a container. Its debug files are sought there first.
	Root string

	// Absent is set if this is only an Outline, and says why.
	Absent error

	sections map[string]*Stream
	symbols  *symbolTable
}

// Open opens an ELF file.
func Open(path string) (*File, error) {
	f, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0) // a pipe in a debug file's place must not hold us up
	if err != nil {
		return nil, err
	}
	return Map(f, path)
}

// MapPath returns the bytes of a file of any kind.
func MapPath(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	return mapAll(f, path)
}

// mappings has each version of each file that has been mapped. None is ever unmapped and Linux allows a process
// some 65,000, so a script that opens one program again and again must not make more.
var mappings sync.Map

func mapAll(f *os.File, path string) ([]byte, error) {
	defer func() { _ = f.Close() }()
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() || info.Size() == 0 {
		return nil, fmt.Errorf("%s is not an ELF file", path)
	}
	stat := info.Sys().(*syscall.Stat_t)
	version := [...]any{stat.Dev, stat.Ino, info.Size(), info.ModTime().UnixNano()}
	if data, ok := mappings.Load(version); ok {
		return data.([]byte), nil
	}
	data, err := unix.Mmap(int(f.Fd()), 0, int(info.Size()), unix.PROT_READ, unix.MAP_PRIVATE)
	if err != nil {
		return nil, fmt.Errorf("cannot map %s: %w", path, err)
	}
	mappings.Store(version, data)
	return data, nil
}

// Map reads an open file, which gzip may have packed, and closes it.
func Map(f *os.File, path string) (*File, error) {
	data, err := mapAll(f, path)
	if err != nil {
		return nil, err
	}
	if whole.Packed(data) {
		if data, err = whole.Unpack(data, whole.MaxInput); err != nil {
			return nil, fmt.Errorf("cannot unpack %s: %w", path, err)
		}
	}
	return New(data, path)
}

// New reads an ELF file that is in memory.
func New(data []byte, path string) (*File, error) {
	if !bytes.HasPrefix(data, []byte(elf.ELFMAG)) {
		return nil, fmt.Errorf("%s is not an ELF file", path)
	}
	f, err := elf.NewFile(bytes.NewReader(data))
	if err != nil {
		return nil, fmt.Errorf("%s is a damaged ELF file: %w", path, err)
	}
	return &File{File: f, Path: path, Arch: arch.ForELF(&f.FileHeader), Data: data, sections: map[string]*Stream{}}, nil
}

// Slice returns part of the file, or nil if the file ends too soon.
func (f *File) Slice(offset, size uint64) []byte {
	if n := uint64(len(f.Data)); offset > n || size > n-offset {
		return nil
	}
	return f.Data[offset : offset+size : offset+size]
}

func (f *File) find(name string) *elf.Section {
	s := f.Section(name)
	if rest, ok := strings.CutPrefix(name, ".debug_"); s == nil && ok {
		s = f.Section(".zdebug_" + rest)
	}
	if s == nil || s.Type == elf.SHT_NOBITS {
		return nil
	}
	return s
}

// Has reports whether the file has the contents of a section.
func (f *File) Has(name string) bool { return f.find(name) != nil }

// Segment returns the first program header of a type, or nil.
func (f *File) Segment(t elf.ProgType) *elf.Prog {
	for _, p := range f.Progs {
		if p.Type == t {
			return p
		}
	}
	return nil
}

// Extent returns the range of addresses that the file occupies, before relocation.
func (f *File) Extent() (low, high uint64) {
	low = math.MaxUint64
	for _, p := range f.Progs {
		if p.Type == elf.PT_LOAD {
			low, high = min(low, p.Vaddr), max(high, p.Vaddr+p.Memsz)
		}
	}
	return min(low, high), high
}

// At returns what the file has from an address to the end of its segment.
func (f *File) At(addr uint64) []byte {
	for _, p := range f.Progs {
		if p.Type == elf.PT_LOAD && addr-p.Vaddr < p.Filesz {
			return f.Slice(p.Off+addr-p.Vaddr, p.Filesz-(addr-p.Vaddr))
		}
	}
	return nil
}

// IsCode reports whether addr lies among the file's instructions. The linker
// leaves the debug info of a discarded function at an address that does not.
func (f *File) IsCode(addr uint64) bool {
	for _, s := range f.Sections {
		if s.Flags&elf.SHF_EXECINSTR != 0 && addr-s.Addr < s.Size {
			return true
		}
	}
	return len(f.Sections) == 0 && slices.ContainsFunc(f.Progs, func(p *elf.Prog) bool { return p.Flags&elf.PF_X != 0 && addr-p.Vaddr < p.Memsz })
}

// A Note is an entry of a PT_NOTE segment.
type Note struct {
	Name string
	Type uint32
	Desc []byte
}

// ParseNotes reads as many notes as data holds whole.
func ParseNotes(data []byte, order binary.ByteOrder) (notes []Note) {
	for len(data) >= 12 {
		name, desc := uint64(order.Uint32(data)), uint64(order.Uint32(data[4:]))
		at := 12 + (name+3)&^3
		if at+desc > uint64(len(data)) {
			break
		}
		notes = append(notes, Note{strings.TrimRight(string(data[12:12+name]), "\x00"), order.Uint32(data[8:]), data[at : at+desc]})
		data = data[min(at+(desc+3)&^3, uint64(len(data))):]
	}
	return notes
}

// BuildID returns the file's build ID, or nil.
func (f *File) BuildID() []byte {
	const buildID = 3
	var parts [][]byte
	for _, s := range f.Sections {
		if s.Type == elf.SHT_NOTE {
			parts = append(parts, f.Slice(s.Offset, s.FileSize))
		}
	}
	for _, p := range f.Progs {
		if p.Type == elf.PT_NOTE && len(f.Sections) == 0 {
			parts = append(parts, f.Slice(p.Off, p.Filesz))
		}
	}
	for _, part := range parts {
		for _, n := range ParseNotes(part, f.ByteOrder) {
			if n.Name == "GNU" && n.Type == buildID {
				return n.Desc
			}
		}
	}
	return nil
}
