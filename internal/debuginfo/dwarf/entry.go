package dwarf

import (
	"fmt"
	"iter"
	"strings"
	"unsafe"

	"github.com/cqct/cqct/internal/debuginfo/objfile"
)

// An Entry is a debugging information entry, decoded no further than its
// layout. The zero Entry is none, and has no attributes or children.
type Entry struct {
	Unit   *Unit
	Offset int
	abbrev *abbrev
	attrs  int // where its attributes start
}

// maxDepth bounds the nesting of entries and the length of chains of references.
const maxDepth = 1000

// entry decodes the entry at an offset. For the end of a list of children, only attrs is set.
func (u *Unit) entry(offset int) Entry {
	if !u.opened {
		u.open()
	}
	r := Reader{Data: u.info, Pos: offset}
	code := r.ULEB()
	if a := u.abbrevs.find(code); a != nil {
		return Entry{u, offset, a, r.Pos}
	} else if code != 0 {
		u.data.damaged("the entry at %#x has the unknown abbreviation %d", offset, code)
		r.Pos = len(u.info)
	}
	return Entry{attrs: r.Pos}
}

// Valid reports whether there is an entry.
func (e Entry) Valid() bool { return e.abbrev != nil }

// Tag returns the kind of e, or 0 if there is none.
func (e Entry) Tag() Tag {
	if e.abbrev == nil {
		return 0
	}
	return e.abbrev.tag
}

// key identifies e among the entries of all files.
func (e Entry) key() *byte { return &e.Unit.info[e.Offset] }

// Label tells e apart from the other entries of its module.
func (e Entry) Label() string {
	if e.Unit.isType {
		return fmt.Sprintf("%x_%x", e.Unit.id, e.Offset-e.Unit.start)
	}
	return fmt.Sprintf("%s%x", e.Unit.source.label, e.Offset)
}

func (e Entry) reader() Reader {
	return Reader{Data: e.Unit.info, Pos: e.attrs, Big: e.Unit.data.File.Arch.ABI.Big}
}

func (e Entry) skip(r *Reader, specs []spec) {
	for i := range specs {
		if s := &specs[i]; s.size >= 0 {
			r.Pos += int(s.size)
		} else {
			e.Unit.read(r, e.Unit.encoding, s.form, 0)
		}
	}
}

// Has reports whether e itself has an attribute.
func (e Entry) Has(a Attr) bool { return e.position(a) >= 0 }

func (e Entry) position(a Attr) int {
	if e.abbrev != nil {
		for i := range e.abbrev.specs {
			if e.abbrev.specs[i].attr == a {
				return i
			}
		}
	}
	return -1
}

// Attr returns an attribute of e itself, or the zero Value.
func (e Entry) Attr(a Attr) Value {
	i := e.position(a)
	if i < 0 {
		return Value{}
	}
	r, s := e.reader(), &e.abbrev.specs[i]
	e.skip(&r, e.abbrev.specs[:i])
	if v := e.Unit.read(&r, e.Unit.encoding, s.form, s.constant); !r.Bad {
		return v
	}
	e.Unit.data.damaged("the entry at %#x cannot be decoded", e.Offset)
	return Value{}
}

// Origin returns the entry that e is an instance or the definition of, if any.
func (e Entry) Origin() Entry {
	if v := e.Attr(AttrOrigin); v.Present() {
		return v.Entry()
	}
	return e.Attr(AttrSpecification).Entry()
}

// Inherited returns an attribute of e, or else of its origins.
func (e Entry) Inherited(a Attr) Value {
	for i := 0; e.Valid() && i < 16; i, e = i+1, e.Origin() {
		if v := e.Attr(a); v.Present() {
			return v
		}
	}
	return Value{}
}

// Name returns the name of e or of its origin, or "".
func (e Entry) Name() string {
	name := e.Inherited(AttrName).String()
	if both, ok := strings.CutPrefix(name, "_STN|"); ok { // -gsimple-template-names=mangled
		return strings.Replace(both, "|", "", 1)
	}
	return name
}

// end returns the offset past e's attributes.
func (e Entry) end() int {
	if e.abbrev.size >= 0 {
		return e.attrs + e.abbrev.size
	}
	r := e.reader()
	if e.skip(&r, e.abbrev.specs); r.Bad {
		e.Unit.data.damaged("the entry at %#x cannot be decoded", e.Offset)
		return len(e.Unit.info)
	}
	return r.Pos
}

// next returns the offset past e and all that it contains.
func (e Entry) next() int {
	u, at := e.Unit, 0
	for depth := 0; ; e = u.entry(at) {
		switch {
		case !e.Valid():
			at, depth = e.attrs, depth-1
		case e.abbrev.children && e.abbrev.sibling >= 0:
			r := e.reader()
			r.Pos += e.abbrev.sibling
			if at = u.start + int(r.Uint(4)); at <= e.Offset {
				return len(u.info)
			}
		case e.abbrev.children:
			at, depth = e.end(), depth+1
		default:
			at = e.end()
		}
		if depth == 0 || at >= len(u.info) {
			return min(at, len(u.info))
		}
	}
}

// Children yields the entries directly inside e.
func (e Entry) Children() iter.Seq[Entry] {
	return func(yield func(Entry) bool) {
		if e.Valid() && e.abbrev.children {
			for c := e.Unit.entry(e.end()); c.Valid() && yield(c); c = e.Unit.entry(c.next()) {
			}
		}
	}
}

// A Value is an attribute's value: a number in N, or bytes in Block.
type Value struct {
	N     uint64
	Block []byte
	unit  *Unit
	form  form
}

// Present reports whether there is a value.
func (v Value) Present() bool { return v.form != 0 }

// IsConstant reports whether v is a plain number.
func (v Value) IsConstant() bool {
	switch v.form {
	case formData1, formData2, formData4, formData8, formSdata, formUdata, formImplicitConst:
		return true
	}
	return false
}

// String returns the text of a string attribute, and "" for any other.
func (v Value) String() string {
	switch u := v.unit; v.form {
	case formString:
		return unsafe.String(unsafe.SliceData(v.Block), len(v.Block))
	case formStrp:
		return objfile.CString(u.source.section(secStr), v.N)
	case formLineStrp:
		return objfile.CString(u.source.section(secLineStr), v.N)
	case formStrx, formStrx1, formStrx2, formStrx3, formStrx4, formGNUStrIndex:
		return objfile.CString(u.source.section(secStr), u.indexed(secStrOffsets, u.strBase, v.N, u.offsetSize))
	case formGNUStrpAlt, formStrpSup:
		if u.data.alt != nil {
			return objfile.CString(u.data.alt.section(secStr), v.N)
		}
	}
	return ""
}

// Address returns the value of an address attribute, before relocation.
func (v Value) Address() (uint64, bool) {
	switch v.form {
	case formAddr:
		return v.N, true
	case formAddrx, formAddrx1, formAddrx2, formAddrx3, formAddrx4, formGNUAddrIndex:
		return v.unit.address(v.N), true
	case formLLVMAddrxOffset:
		return v.unit.address(v.N>>32) + v.N&(1<<32-1), true
	case formExprloc: // clang's other way to say that
		r := Reader{Data: v.Block, Big: v.unit.data.File.Arch.ABI.Big}
		if op := r.Byte(); op != opAddrx && op != opGNUAddrIndex {
			break
		}
		addr := v.unit.address(r.ULEB())
		if r.More() && r.Byte() == opConst1u+4 {
			addr += r.Uint(4)
			r.Byte()
		}
		return addr, !r.More() && !r.Bad
	}
	return 0, false
}

// Entry returns the entry that v refers to, if any.
func (v Value) Entry() Entry {
	switch u := v.unit; v.form {
	case formRef1, formRef2, formRef4, formRef8, formRefUdata:
		return u.entry(u.start + int(v.N))
	case formRefAddr:
		return u.source.at(v.N)
	case formGNURefAlt, formRefSup4, formRefSup8:
		if u.data.alt != nil {
			return u.data.alt.own.at(v.N)
		}
	case formRefSig8:
		u.data.Units() // which lists the type units
		if home := u.data.signatures[v.N]; home != nil {
			return home.entry(home.subject)
		}
	}
	return Entry{}
}
