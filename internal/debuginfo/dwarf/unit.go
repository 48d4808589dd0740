// Package dwarf reads DWARF 2 to 5 lazily: it indexes names in one quick pass,
// and decodes a type, a function or a line table when it is first asked for.
package dwarf

import (
	"cmp"
	"fmt"
	"path"
	"sort"

	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/debuginfo/objfile"
)

// Data is the debug info of one file.
type Data struct {
	File  *objfile.File
	Model *ctype.Model
	Units []*Unit

	// Complete finds the definition of a struct or union that this file only declares.
	Complete func(kind ctype.Kind, name string) *ctype.Type

	// Err is the first damage met. What could be read is still usable.
	Err error

	alt        *Data // what dwz shares
	sections   [numSections][]byte
	loaded     [numSections]bool
	abbrevs    map[abbrevKey]*abbrevTable
	typeUnits  []*Unit
	signatures map[uint64]Entry
	index      *index
	spans      []unitSpan
	types      map[*byte]*ctype.Type
}

type section int

const (
	secInfo section = iota
	secTypes
	secAbbrev
	secStr
	secLineStr
	secStrOffsets
	secAddr
	secLine
	secRanges
	secRnglists
	secLoc
	secLoclists
	numSections
)

var sectionNames = [numSections]string{".debug_info", ".debug_types", ".debug_abbrev", ".debug_str", ".debug_line_str",
	".debug_str_offsets", ".debug_addr", ".debug_line", ".debug_ranges", ".debug_rnglists", ".debug_loc", ".debug_loclists"}

// A Unit is a compilation unit, a partial unit or a type unit.
type Unit struct {
	data *Data
	info []byte // the section, up to the unit's end
	encoding
	start, first int // of the header, and of the root entry
	abbrevOffset uint64

	opened                                      bool
	abbrevs                                     *abbrevTable
	base                                        uint64 // the address from which lists count
	strBase, addrBase, rnglistBase, loclistBase uint64

	lines     *LineTable
	functions []functionSpan
}

// An encoding is what the sizes of forms depend on.
type encoding struct {
	version, addrSize, offsetSize int
}

// Open reads the unit headers of a file. If dwz has moved part of its debug info, alt has that part.
func Open(f, alt *objfile.File, model *ctype.Model) *Data {
	d := &Data{File: f, Model: model, abbrevs: map[abbrevKey]*abbrevTable{}, signatures: map[uint64]Entry{}, types: map[*byte]*ctype.Type{}}
	if alt != nil {
		d.alt = Open(alt, nil, model)
		d.alt.Complete = d.definition
	}
	d.Units, d.typeUnits = d.readUnits(secInfo), d.readUnits(secTypes)
	return d
}

func (d *Data) damaged(format string, args ...any) {
	if d.Err == nil {
		d.Err = fmt.Errorf("damaged debug info in %s: %s", d.File.Path, fmt.Sprintf(format, args...))
	}
}

func (d *Data) section(s section) []byte {
	if !d.loaded[s] {
		var err error
		d.sections[s], err = d.File.Contents(sectionNames[s])
		d.loaded[s], d.Err = true, cmp.Or(d.Err, err)
	}
	return d.sections[s]
}

func (d *Data) reader(s section, offset uint64) Reader {
	return Reader{Data: d.section(s), Pos: int(offset), Big: d.File.Arch.ABI.Big}
}

func (d *Data) readUnits(s section) (units []*Unit) {
	const typeUnit, skeletonUnit, splitUnit, splitTypeUnit = 2, 4, 5, 6
	for r := d.reader(s, 0); r.More(); {
		u := &Unit{data: d, start: r.Pos}
		var end int
		end, u.offsetSize = r.Length()
		u.version, u.info = int(r.Uint(2)), r.Data[:end]
		var kind byte
		if u.version >= 5 {
			kind, u.addrSize, u.abbrevOffset = r.Byte(), int(r.Byte()), r.Uint(u.offsetSize)
		} else {
			u.abbrevOffset, u.addrSize = r.Uint(u.offsetSize), int(r.Byte())
		}
		if r.Bad || u.version < 2 || u.version > 5 || u.addrSize != 4 && u.addrSize != 8 {
			d.damaged("the unit at %#x has a bad header", u.start)
			break
		}
		if s == secTypes || kind == typeUnit || kind == splitTypeUnit {
			signature := r.Uint(8)
			d.signatures[signature] = Entry{Unit: u, Offset: u.start + int(r.Uint(u.offsetSize))}
		} else if kind == skeletonUnit || kind == splitUnit {
			r.Uint(8)
		}
		u.first, r.Pos, units = r.Pos, end, append(units, u)
	}
	return units
}

// open reads what the unit's entries need.
func (u *Unit) open() {
	u.opened, u.abbrevs = true, u.data.abbrevTable(u)
	root := u.Root()
	u.strBase, u.addrBase = root.Attr(AttrStrOffsetsBase).N, root.Attr(AttrAddrBase).N
	u.rnglistBase, u.loclistBase = root.Attr(AttrRnglistsBase).N, root.Attr(AttrLoclistsBase).N
	u.base, _ = root.Attr(AttrLowPC).Address()
}

// Root returns the entry that describes the unit itself.
func (u *Unit) Root() Entry { return u.entry(u.first) }

// Name returns the path of the unit's source file.
func (u *Unit) Name() string {
	root := u.Root()
	return joinPath(root.Attr(AttrCompDir).String(), root.Attr(AttrName).String())
}

func joinPath(dir, name string) string {
	if path.IsAbs(name) || name == "" {
		return path.Clean(name)
	}
	return path.Join(dir, name)
}

// at returns the entry at an offset in .debug_info.
func (d *Data) at(offset uint64) Entry {
	if d == nil {
		return Entry{}
	}
	i := sort.Search(len(d.Units), func(i int) bool { return uint64(len(d.Units[i].info)) > offset })
	if i == len(d.Units) {
		return Entry{}
	}
	return d.Units[i].entry(int(offset))
}

// indexed returns element i of the table at base in a section.
func (u *Unit) indexed(s section, base, i uint64, size int) uint64 {
	r := u.data.reader(s, base+i*uint64(size))
	v := r.Uint(size)
	if r.Bad {
		u.data.damaged("index %d lies outside %s", i, sectionNames[s])
	}
	return v
}

func (u *Unit) address(i uint64) uint64 { return u.indexed(secAddr, u.addrBase, i, u.addrSize) }
