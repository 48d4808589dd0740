package kernel

import (
	"encoding/binary"
	"fmt"

	"github.com/cqct/cqct/internal/backend/core"
	"github.com/cqct/cqct/internal/target"
)

// A ram is the physical memory in a dump.
type ram interface {
	// page returns the bytes of a page frame, or else why they are missing.
	page(frame uint64) (data []byte, reason string)
	// frames yields those that the dump has.
	frames(yield func(uint64) bool)
}

const truncated = "the dump is truncated"

// segments is the ram of an ELF dump.
type segments struct{ *core.ELF }

func (e segments) page(frame uint64) ([]byte, string) {
	reason := "its page is not in the dump"
	for _, s := range e.Segments {
		if offset := frame*target.PageSize - s.Paddr; offset < s.Filesz {
			if data := e.Part(s.Off+offset, target.PageSize); len(data) == target.PageSize {
				return data, ""
			}
			reason = truncated
		}
	}
	return nil, reason
}

func (e segments) frames(yield func(uint64) bool) {
	for _, s := range e.Segments {
		for at := range uint64(len(e.Part(s.Off, s.Filesz))) / target.PageSize {
			if !yield(s.Paddr/target.PageSize + at) {
				return
			}
		}
	}
}

// imageMap is where the kernel's image is mapped, at a constant distance from where it is.
const imageMap, imageSize = 0xffffffff80000000, 1 << 30

// The bits of an entry in a page table.
const present, writable, large, noExecute, addressBits = 1, 2, 1 << 7, 1 << 63, 1<<52 - target.PageSize

// A pager is the kernel's virtual memory.
type pager struct {
	ram       ram
	base      uint64 // the physical address of imageMap
	top       uint64 // that of the top page table
	levels    int
	encrypted uint64 // the bit that AMD's memory encryption adds to entries
	tables    map[uint64][]byte
	mappings  []target.Mapping
}

func (p *pager) table(addr uint64) ([]byte, string) {
	if p.tables[addr] == nil {
		data, reason := p.ram.page(addr / target.PageSize)
		if data == nil {
			return nil, "its page table is lost: " + reason
		}
		if p.tables == nil || len(p.tables) > 1<<12 {
			p.tables = map[uint64][]byte{}
		}
		p.tables[addr] = data
	}
	return p.tables[addr], ""
}

// page returns the page that holds a virtual address, or else why there is none; "" if it is not mapped.
func (p *pager) page(addr uint64) ([]byte, string) {
	if int64(addr)>>(12+9*p.levels-1) != -1 {
		return nil, ""
	}
	for at, shift := p.top, 12+9*(p.levels-1); ; shift -= 9 {
		table, reason := p.table(at)
		if table == nil && addr-imageMap < imageSize {
			return p.ram.page((addr - imageMap + p.base) / target.PageSize)
		} else if table == nil {
			return nil, reason
		}
		entry := binary.LittleEndian.Uint64(table[addr>>shift&511*8:])
		if at = entry & addressBits &^ p.encrypted; entry&present == 0 {
			return nil, ""
		}
		if within := uint64(1)<<shift - 1; shift == 12 || entry&large != 0 {
			return p.ram.page((at&^within | addr&within) / target.PageSize)
		}
	}
}

func (p *pager) Read(addr uint64, data []byte) error {
	for done := 0; done < len(data); {
		at := addr + uint64(done)
		page, reason := p.page(at)
		if page == nil && reason == "" && at>>47 == 0 && at >= 1<<16 {
			reason = fmt.Sprintf("not mapped; %#x is an address of a process, or the offset of a per-CPU variable", addr)
		}
		if page == nil {
			return &target.Fault{Op: "read", Addr: addr, Size: len(data), Reason: reason}
		}
		done += copy(data[done:], page[at%target.PageSize:])
	}
	return nil
}

// Mappings implements target.Mapper, by the page tables. A table that is mapped many times over is listed once.
func (p *pager) Mappings() ([]target.Mapping, error) {
	if p.mappings == nil {
		bits := 12 + 9*p.levels
		p.walk(p.top, ^uint64(0)<<bits, bits-9, map[uint64]bool{})
	}
	return p.mappings, nil
}

func (p *pager) walk(at, base uint64, shift int, seen map[uint64]bool) {
	table, _ := p.table(at)
	seen[at] = true
	for i := range uint64(len(table) / 8) {
		entry, start := binary.LittleEndian.Uint64(table[8*i:]), base|i<<shift
		next := entry & addressBits &^ p.encrypted
		m := target.Mapping{Start: start, End: start + 1<<shift, Read: true, Write: entry&writable != 0, Exec: entry&noExecute == 0, Path: "kernel memory"}
		switch n := len(p.mappings) - 1; {
		case entry&present == 0 || at == p.top && i < 256 || m.End == 0 && shift == 12:
		case shift > 12 && entry&large == 0:
			if !seen[next] {
				p.walk(next, start, shift-9, seen)
			}
		case n >= 0 && p.mappings[n].End == start && p.mappings[n].Write == m.Write && p.mappings[n].Exec == m.Exec:
			p.mappings[n].End = m.End
		default:
			p.mappings = append(p.mappings, m)
		}
	}
}
