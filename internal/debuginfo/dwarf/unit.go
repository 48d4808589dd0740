// Package dwarf reads DWARF 2 to 5 lazily: it indexes names in one quick pass,
// and decodes a type, a function or a line table when it is first asked for.
package dwarf

import (
	"cmp"
	"fmt"
	"path"

	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/debuginfo/objfile"
)

// Data is the debug info of one file.
type Data struct {
	File  *objfile.File
	Model *ctype.Model

	// Complete finds the definition of a struct or union that this file only declares.
	Complete func(kind ctype.Kind, name string) *ctype.Type

	// Static finds the address of a C++ class's static member.
	Static func(name string) (uint64, error)

	// Err is the first damage met. What could be read is still usable.
	Err error

	program    *objfile.File
	finder     *objfile.Finder
	own        *source
	alt        *Data // what dwz shares
	pack       *pack // the .dwp file, once it has been looked for
	macros     map[*byte][]macroStep
	units      []*Unit
	listed     int // where the next unit starts
	allListed  bool
	searches   map[string]*search
	typeUnits  []*Unit
	signatures map[uint64]*Unit
	index      *index
	spans      []unitSpan
	lookups    int // of addresses
	types      map[*byte]*ctype.Type

	templateNames map[*byte]string              // of the entries that clang may have left without their arguments
	buckets       map[string]map[string][]Named // for each key of C++ that many entries share
	unique        map[typeName]uniqueType
}

// A Unit is a compilation unit, a partial unit or a type unit.
type Unit struct {
	// Missing says why a split unit is no more than its skeleton.
	Missing error

	data   *Data
	source *source
	info   []byte // the section, up to the unit's end
	encoding
	start, first int // of the header, and of the root entry
	abbrevOffset uint64
	id           uint64 // of a split unit or its skeleton; a type unit's signature
	isType       bool
	subject      int // the offset of a type unit's type

	joined   bool  // its split part has been looked for
	skeleton *Unit // what the program's own file has of a split unit

	opened                                      bool
	abbrevs                                     *abbrevTable
	base                                        uint64 // the address from which lists count
	strBase, addrBase, rnglistBase, loclistBase uint64

	lines     *LineTable
	functions []functionSpan
	nested    []*nest
	language  uint64 // one more than DW_AT_language, once that is read

	compiler string // a space and the producer, once that has been read
}

// An encoding is what the sizes of forms depend on.
type encoding struct {
	version, addrSize, offsetSize int
}

// Open prepares to read f, the debug file of program. The finder is asked for the other files that it refers to.
func Open(program, f *objfile.File, finder *objfile.Finder, model *ctype.Model) (*Data, error) {
	alt, err := finder.AltFile(f)
	if err != nil {
		return nil, err
	}
	d := newData(f, finder, model)
	if d.program = program; alt != nil {
		d.alt = newData(alt, finder, model)
		d.alt.program, d.alt.Complete, d.alt.own.label = program, d.definition, "s"
	}
	return d, nil
}

func newData(f *objfile.File, finder *objfile.Finder, model *ctype.Model) *Data {
	d := &Data{File: f, Model: model, finder: finder, searches: map[string]*search{}, signatures: map[uint64]*Unit{}, types: map[*byte]*ctype.Type{}}
	d.own = &source{data: d, file: f}
	return d
}

func (d *Data) damaged(format string, args ...any) {
	if d.Err == nil {
		d.Err = fmt.Errorf("damaged debug info in %s: %s", d.File.Path, fmt.Sprintf(format, args...))
	}
}

func (d *Data) section(s section) []byte { return d.own.section(s) }

// readUnits reads the headers in info, which is the contents of a section of kind s.
func (src *source) readUnits(s section, info []byte) (units []*Unit) {
	for r := (Reader{Data: info, Big: src.data.File.Arch.ABI.Big}); r.More(); {
		u := src.readUnit(s, &r)
		if u == nil {
			break
		}
		units = append(units, u)
	}
	return units
}

// readUnit reads a header and moves on to the next, or returns nil if it is bad.
func (src *source) readUnit(s section, r *Reader) *Unit {
	const typeUnit, skeletonUnit, splitUnit, splitTypeUnit = 2, 4, 5, 6
	u := &Unit{data: src.data, source: src, start: r.Pos}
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
		src.data.damaged("the unit at %#x has a bad header", u.start)
		return nil
	}
	if u.isType = s == secTypes || kind == typeUnit || kind == splitTypeUnit; u.isType {
		u.id, u.subject = r.Uint(8), u.start+int(r.Uint(u.offsetSize))
	} else if kind == skeletonUnit || kind == splitUnit {
		u.id = r.Uint(8)
	}
	u.first, r.Pos = r.Pos, end
	return u
}

// open reads what the unit's entries need.
func (u *Unit) open() {
	u.opened, u.abbrevs = true, u.source.abbrevTable(u)
	root := u.entry(u.first)
	if u.source.split {
		u.openSplit()
		return
	}
	u.strBase, u.addrBase = root.Attr(AttrStrOffsetsBase).N, root.Attr(AttrAddrBase).N|root.Attr(attrGNUAddrBase).N
	u.rnglistBase, u.loclistBase = root.Attr(AttrRnglistsBase).N, root.Attr(AttrLoclistsBase).N
	u.base, _ = root.Attr(AttrLowPC).Address()
}

// Root returns the entry that describes the unit itself.
func (u *Unit) Root() Entry {
	if !u.joined {
		u.join()
	}
	return u.entry(u.first)
}

// stub returns the unit's root as the program's own file has it, without reading a split part.
func (u *Unit) stub() Entry {
	u = cmp.Or(u.skeleton, u)
	return u.entry(u.first)
}

// Dir returns the directory in which the unit was compiled.
func (u *Unit) Dir() string { return u.stub().Attr(AttrCompDir).String() }

// Name returns the path of the unit's source file.
func (u *Unit) Name() string { return joinPath(u.Dir(), u.Root().Attr(AttrName).String()) }

func joinPath(dir, name string) string {
	if path.IsAbs(name) || name == "" {
		return path.Clean(name)
	}
	return path.Join(dir, name)
}

// indexed returns element i of the table at base in a section.
func (u *Unit) indexed(s section, base, i uint64, size int) uint64 {
	r := u.source.reader(s, base+i*uint64(size))
	v := r.Uint(size)
	if r.Bad {
		u.data.damaged("index %d lies outside %s", i, sectionNames[s])
	}
	return v
}

func (u *Unit) address(i uint64) uint64 { return u.indexed(secAddr, u.addrBase, i, u.addrSize) }
