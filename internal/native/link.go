package native

import (
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/cqct/cqct/internal/code/sandbox"
	"github.com/cqct/cqct/internal/target"
)

// An image is an object as it is to lie in a sandbox of some process.
type image struct {
	*object
	bias     uint64
	segments []target.Bytes
	end      uint64

	startUp  uint64 // a list of its constructors, or 0
	ehFrame  uint64 // for the unwinder, if it can throw or catch
	function uint64 // check
}

// link places an object at an address, and ties its loose ends to the program.
func (o *object) link(at uint64, r *resolver) (*image, error) {
	m := &image{object: o, bias: at}
	for _, p := range o.file.Progs {
		if p.Type == elf.PT_LOAD {
			m.segments = append(m.segments, target.Bytes{Base: at + p.Vaddr, Data: append([]byte(nil), o.file.Slice(p.Off, p.Filesz)...)})
			m.end = max(m.end, at+p.Vaddr+p.Memsz)
		}
	}
	symbols, err := o.file.DynamicSymbols()
	if err != nil {
		return nil, err
	}
	var errs []error
	for _, section := range o.file.Sections {
		if section.Type == elf.SHT_RELA && section.Flags&elf.SHF_ALLOC != 0 {
			errs = append(errs, m.relocate(o.file.Slice(section.Offset, section.Size), symbols, r))
		}
	}
	for _, s := range symbols {
		if eh := o.file.Section(".eh_frame"); eh != nil && s.Name == "__gxx_personality_v0" || s.Name == "__cxa_throw" {
			m.ehFrame = at + eh.Addr
		}
	}
	m.listConstructors()
	return m, errors.Join(errs...)
}

func (m *image) word(addr uint64) []byte {
	for _, s := range m.segments {
		if word, ok := s.Slice(addr, 8); ok {
			return word
		}
	}
	return make([]byte, 8)
}

func (m *image) relocate(table []byte, symbols []elf.Symbol, r *resolver) error {
	var errs []error
	failed := map[string]bool{}
	for ; len(table) >= binary.Size(elf.Rela64{}); table = table[binary.Size(elf.Rela64{}):] {
		var entry elf.Rela64
		_, _ = binary.Decode(table, binary.LittleEndian, &entry) // there is enough
		var symbol elf.Symbol
		if n := elf.R_SYM64(entry.Info); n != 0 {
			symbol = symbols[n-1]
		}
		var value uint64
		var err error
		switch kind := elf.R_X86_64(elf.R_TYPE64(entry.Info)); kind {
		case elf.R_X86_64_NONE:
			continue
		case elf.R_X86_64_RELATIVE:
			value = m.bias
		case elf.R_X86_64_64, elf.R_X86_64_GLOB_DAT, elf.R_X86_64_JMP_SLOT, elf.R_X86_64_TPOFF64:
			value, err = r.resolve(m, symbol, kind == elf.R_X86_64_TPOFF64)
		default:
			err = fmt.Errorf("%s needs a relocation of type %v, which cqct cannot make", m.path, kind)
		}
		if err != nil && !failed[symbol.Name] {
			errs, failed[symbol.Name] = append(errs, err), true
		}
		binary.LittleEndian.PutUint64(m.word(m.bias+entry.Off), value+uint64(entry.Addend))
	}
	return errors.Join(errs...)
}

// listConstructors puts a list of them after the image. The one that every library has does nothing that a check needs.
func (m *image) listConstructors() {
	section := m.file.Section(".init_array")
	if section == nil {
		return
	}
	var list []byte
	for at := section.Addr; at < section.Addr+section.Size; at += 8 {
		word := m.word(m.bias + at)
		if s := m.file.Below(binary.LittleEndian.Uint64(word) - m.bias); s == nil || s.Name != "frame_dummy" {
			list = append(list, word...)
		}
	}
	if list != nil {
		m.startUp = m.end&^7 + 8
		m.segments = append(m.segments, target.Bytes{Base: m.startUp, Data: list})
		m.end = m.startUp + uint64(len(list)) + 8
	}
}

// load writes the image into a process that has a sandbox.
func (m *image) load(p target.Writer, box *sandbox.Box) error {
	if room := box.Images(); m.end > room.Addr+room.Size {
		return fmt.Errorf("the variables of %s take more than %d MB", m.path, room.Size>>20)
	}
	for _, s := range m.segments {
		if err := p.Write(s.Base, s.Data); err != nil {
			return err
		}
	}
	return nil
}
