// Package unwind finds a caller's registers from call-frame information.
package unwind

import (
	"cmp"
	"debug/elf"
	"slices"
	"sort"
	"strings"

	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/debuginfo/dwarf"
	"github.com/cqct/cqct/internal/debuginfo/objfile"
)

// A Table is the call-frame information of one file.
type Table struct {
	sections []*section
	rows     map[uint64]*Row
	followed map[resumption][]*Row
	orc      func() *ORC
	debug    func() *objfile.File // nil once it has been asked
}

// A section is .eh_frame or .debug_frame.
type section struct {
	data    []byte
	addr    uint64
	eh, big bool
	word    int
	file    *objfile.File

	search     []byte // the sorted table of .eh_frame_hdr: pairs of int32, from searchBase
	searchBase uint64
	index      []fde // made if there is no such table
	cies       map[int]*cie
}

// A cie is what the entries of many functions share.
type cie struct {
	codeAlign     uint64
	dataAlign     int64
	returnColumn  int
	encoding      byte
	sized, signal bool // entries have augmentation data; they are of signal trampolines
	initial       []byte
}

// An fde is the entry of one function.
type fde struct {
	dwarf.Range
	cie     *cie
	program []byte
}

// New returns the table of a file. If that lacks an entry, debug is asked for the debug file, which may be nil.
func New(f *objfile.File, debug func() *objfile.File) *Table {
	t := &Table{rows: map[uint64]*Row{}, followed: map[resumption][]*Row{}, debug: debug}
	s := newSection(f)
	s.eh = true
	if p := f.Segment(elf.PT_GNU_EH_FRAME); p != nil {
		const dataRelative32 = 0x3b
		header := dwarf.Reader{Data: f.Slice(p.Off, p.Filesz), Big: s.big}
		header.Byte()
		start, count, entry := header.Byte(), header.Byte(), header.Byte()
		s.addr = s.pointer(&header, start, p.Vaddr)
		if s.data = f.At(s.addr); entry == dataRelative32 {
			s.search, s.searchBase = header.Bytes(8*s.pointer(&header, count, p.Vaddr)), p.Vaddr
		}
	} else if eh := f.Section(".eh_frame"); eh != nil {
		s.data, s.addr = f.Slice(eh.Offset, eh.FileSize), eh.Addr
	}
	t.sections = []*section{s}
	return t
}

func newSection(f *objfile.File) *section {
	return &section{file: f, big: f.Arch.ABI.Big, word: f.Arch.ABI.Ptr, cies: map[int]*cie{}}
}

// find returns the entry that covers pc. It turns to .debug_frame only if it must.
func (t *Table) find(pc uint64) (*section, fde, bool) {
	for i := 0; i < len(t.sections); i++ {
		if f, ok := t.sections[i].find(pc); ok {
			return t.sections[i], f, true
		}
		if t.debug != nil {
			for _, file := range []*objfile.File{t.sections[0].file, t.debug()} {
				if file != nil && file.Has(".debug_frame") && len(t.sections) == 1 {
					s := newSection(file)
					s.data, _ = file.Contents(".debug_frame") // a damaged one is as good as none
					t.sections = append(t.sections, s)
				}
			}
			t.debug = nil
		}
	}
	return nil, fde{}, false
}

// Function returns the extent of the function around pc.
func (t *Table) Function(pc uint64) (dwarf.Range, bool) {
	_, f, ok := t.find(pc)
	return f.Range, ok
}

func (s *section) find(pc uint64) (fde, bool) {
	if s.search != nil {
		field := func(i int) uint64 {
			r := dwarf.Reader{Data: s.search, Pos: 4 * i, Big: s.big}
			return s.searchBase + uint64(r.Int(4))
		}
		i := sort.Search(len(s.search)/8, func(i int) bool { return field(2*i) > pc })
		if i == 0 {
			return fde{}, false
		}
		f, _ := s.entry(int(field(2*i-1) - s.addr))
		return f, f.Contains(pc)
	}
	if s.index == nil {
		s.index = []fde{}
		for at := 0; at < len(s.data); {
			var f fde
			if f, at = s.entry(at); f.cie != nil && s.file.IsCode(f.Low) {
				s.index = append(s.index, f)
			}
		}
		slices.SortFunc(s.index, func(a, b fde) int { return cmp.Compare(a.Low, b.Low) })
	}
	if i := sort.Search(len(s.index), func(i int) bool { return s.index[i].Low > pc }); i > 0 {
		return s.index[i-1], s.index[i-1].Contains(pc)
	}
	return fde{}, false
}

// open starts on the entry at an offset. It returns the offset of its CIE, or -1 if it is one.
func (s *section) open(offset int) (r dwarf.Reader, cieOffset int) {
	r = dwarf.Reader{Data: s.data, Pos: offset, Big: s.big}
	end, size := r.Length()
	if r.Data = r.Data[:end]; s.eh {
		size = 4
	}
	here := r.Pos
	switch id := r.Int(size); {
	case s.eh && id == 0, !s.eh && id == -1:
		return r, -1
	case s.eh:
		return r, here - int(id)
	default:
		return r, int(id)
	}
}

// entry returns the FDE at an offset, or the zero one for anything else, and where the next entry is.
func (s *section) entry(offset int) (f fde, next int) {
	r, cieOffset := s.open(offset)
	if r.Bad {
		return f, len(s.data)
	}
	c := s.cie(cieOffset)
	if c == nil {
		return f, len(r.Data)
	}
	f.Low = s.pointer(&r, c.encoding, s.addr)
	if f.High = f.Low + s.pointer(&r, c.encoding&0xf, 0); c.sized {
		r.Bytes(r.ULEB())
	}
	if r.Bad {
		return fde{}, len(r.Data)
	}
	f.cie, f.program = c, r.Data[r.Pos:]
	return f, len(r.Data)
}

func (s *section) cie(offset int) *cie {
	if c, ok := s.cies[offset]; ok || offset < 0 {
		return c
	}
	r, kind := s.open(offset)
	version, augmentation := r.Byte(), r.String()
	if version >= 4 {
		r.Uint(2)
	}
	c := &cie{codeAlign: r.ULEB(), dataAlign: r.SLEB(), sized: strings.HasPrefix(augmentation, "z")}
	if version == 1 {
		c.returnColumn = int(r.Byte())
	} else {
		c.returnColumn = int(min(r.ULEB(), maxColumn))
	}
	if c.sized {
		data := dwarf.Reader{Data: r.Bytes(r.ULEB()), Big: s.big}
		for _, letter := range augmentation {
			switch letter {
			case 'R':
				c.encoding = data.Byte()
			case 'P':
				s.pointer(&data, data.Byte(), 0)
			case 'L':
				data.Byte()
			case 'S':
				c.signal = true
			}
		}
	}
	if r.Bad || kind != -1 || !c.sized && augmentation != "" {
		c = nil
	} else {
		c.initial = r.Data[r.Pos:]
	}
	s.cies[offset] = c
	return c
}

// pointer reads an encoded address from r, whose data starts at the address base.
func (s *section) pointer(r *dwarf.Reader, encoding byte, base uint64) (v uint64) {
	const pcRelative, textRelative, signed = 0x10, 0x20, 0x08
	if encoding&0x70 == pcRelative {
		v = base + uint64(r.Pos)
	} else if encoding&0x70 == textRelative && s.file.Section(".text") != nil { // as LuaJIT has it
		v = s.file.Section(".text").Addr
	}
	switch size := int(encoding & 7); {
	case size == 0:
		v += r.Uint(s.word)
	case size == 1 && encoding&signed != 0:
		v += uint64(r.SLEB())
	case size == 1:
		v += r.ULEB()
	case size <= 4:
		v += ctype.IntRep(1<<(size-1), encoding&signed != 0, false).Wrap(r.Uint(1 << (size - 1)))
	}
	return ctype.IntRep(s.word, false, false).Wrap(v)
}
