package objfile

import (
	"bytes"
	"cmp"
	"debug/elf"
	"slices"
	"sort"
	"strings"
	"unsafe"
)

// A Symbol is a function or an object that an ELF symbol table defines.
type Symbol struct {
	Name       string
	Addr, Size uint64
	Type       elf.SymType
	Global     bool
	Thumb      bool
	Hidden     bool // an old version, which new programs do not link to
}

// IsFunc reports whether s is code. For an IFUNC, the code picks the implementation.
func (s *Symbol) IsFunc() bool { return s.Type == elf.STT_FUNC || s.Type == elf.STT_GNU_IFUNC }

type symbolTable struct {
	all    []Symbol
	byName map[string][]*Symbol
	byAddr []*Symbol
}

// Symbols returns what all of the file's symbol tables define.
func (f *File) Symbols() []Symbol {
	if f.symbols == nil {
		f.symbols = &symbolTable{}
		for _, s := range f.Sections {
			if (s.Type == elf.SHT_SYMTAB || s.Type == elf.SHT_DYNSYM) && int(s.Link) < len(f.Sections) {
				f.readSymbols(s)
			}
		}
		f.symbols.all = append(f.symbols.all, f.miniSymbols()...)
	}
	return f.symbols.all
}

// readSymbols leaves the names where they are; debug/elf would copy them all.
func (f *File) readSymbols(s *elf.Section) {
	data, names := f.Slice(s.Offset, s.FileSize), f.Slice(f.Sections[s.Link].Offset, f.Sections[s.Link].FileSize)
	var versions []byte
	if v := f.SectionByType(elf.SHT_GNU_VERSYM); v != nil && s.Type == elf.SHT_DYNSYM {
		versions = f.Slice(v.Offset, v.FileSize)
	}
	order, size := f.ByteOrder, 8+8*int(f.Class)
	f.symbols.all = slices.Grow(f.symbols.all, len(data)/size)
	for i := 0; (i+1)*size <= len(data); i++ {
		e := data[i*size:]
		sym, info, section := Symbol{Addr: uint64(order.Uint32(e[4:])), Size: uint64(order.Uint32(e[8:]))}, e[12], order.Uint16(e[14:])
		if f.Class == elf.ELFCLASS64 {
			sym, info, section = Symbol{Addr: order.Uint64(e[8:]), Size: order.Uint64(e[16:])}, e[4], order.Uint16(e[6:])
		}
		name, version, versioned := strings.Cut(CString(names, uint64(order.Uint32(e))), "@")
		sym.Name, sym.Type, sym.Global = name, elf.ST_TYPE(info), elf.ST_BIND(info) != elf.STB_LOCAL
		sym.Hidden = versioned && !strings.HasPrefix(version, "@") ||
			2*i+2 <= len(versions) && order.Uint16(versions[2*i:])&0x8000 != 0
		if f.Machine == elf.EM_ARM && sym.IsFunc() {
			sym.Addr, sym.Thumb = sym.Addr&^1, sym.Addr&1 != 0
		}
		if name != "" && !strings.HasPrefix(name, ".L") && name[0] != '$' && section != 0 && elf.SectionIndex(section) != elf.SHN_ABS && sym.Type != elf.STT_SECTION && sym.Type != elf.STT_FILE {
			f.symbols.all = append(f.symbols.all, sym)
		}
	}
}

// CString returns the NUL-terminated string at an offset in data, without copying it.
func CString(data []byte, offset uint64) string {
	if offset >= uint64(len(data)) {
		return ""
	}
	s, _, _ := bytes.Cut(data[offset:], []byte{0})
	return unsafe.String(unsafe.SliceData(s), len(s))
}

// Named returns the symbols of a name, one for each address.
func (f *File) Named(name string) []*Symbol {
	all := f.Symbols()
	if found, ok := f.symbols.byName[name]; ok {
		return found
	}
	var found []*Symbol
	for i := range all {
		if s := &all[i]; s.Name == name && !slices.ContainsFunc(found, func(o *Symbol) bool { return o.Addr == s.Addr }) {
			found = append(found, s)
		}
	}
	slices.SortStableFunc(found, func(a, b *Symbol) int { return b.merit() - a.merit() })
	if f.symbols.byName == nil {
		f.symbols.byName = map[string][]*Symbol{}
	}
	f.symbols.byName[name] = found
	return found
}

// merit ranks the names of one address, and the symbols of one name.
func (s *Symbol) merit() int {
	merit := len(strings.TrimLeft(s.Name, "_")) - len(s.Name)
	for _, good := range []bool{s.Size > 0, !s.Hidden, s.Global} {
		if merit *= 2; good {
			merit += 1 << 10
		}
	}
	return merit
}

// Below returns the symbol with the greatest address not above addr, or nil.
func (f *File) Below(addr uint64) *Symbol {
	all := f.Symbols()
	t := f.symbols
	if t.byAddr == nil {
		for i := range all {
			if all[i].Type != elf.STT_TLS {
				t.byAddr = append(t.byAddr, &all[i])
			}
		}
		slices.SortFunc(t.byAddr, func(a, b *Symbol) int {
			if a.Addr != b.Addr {
				return cmp.Compare(a.Addr, b.Addr)
			}
			return cmp.Or(a.merit()-b.merit(), strings.Compare(b.Name, a.Name))
		})
	}
	if i := sort.Search(len(t.byAddr), func(i int) bool { return t.byAddr[i].Addr > addr }); i > 0 {
		return t.byAddr[i-1]
	}
	return nil
}
