package dwarf

import (
	"unsafe"
)

// An abbrev is the layout that entries share.
type abbrev struct {
	tag      Tag
	children bool
	specs    []spec

	// size is that of all the attributes, or -1 if it varies. Most entries are skipped by it.
	size int

	// sibling is the offset of a four-byte DW_AT_sibling among the attributes, or -1.
	sibling int
}

type spec struct {
	attr     Attr
	form     form
	size     int16 // -1 if it varies
	constant int64
}

type abbrevTable struct {
	dense  []abbrev // by code - 1, which is how compilers number them
	sparse map[uint64]*abbrev

	// crossUnit is set if an entry can be an instance of a function in another unit.
	crossUnit bool
	// lists is set if a variable can have a location list, as in optimised code.
	lists bool
}

type abbrevKey struct {
	offset uint64
	encoding
}

func (t *abbrevTable) find(code uint64) *abbrev {
	if code-1 < uint64(len(t.dense)) {
		return &t.dense[code-1]
	}
	return t.sparse[code]
}

func (src *source) abbrevTable(u *Unit) *abbrevTable {
	key := abbrevKey{u.abbrevOffset, u.encoding}
	if t := src.abbrevs[key]; t != nil {
		return t
	} else if src.abbrevs == nil {
		src.abbrevs = map[abbrevKey]*abbrevTable{}
	}
	t := &abbrevTable{dense: make([]abbrev, 0, 32)}
	src.abbrevs[key] = t
	specs := make([]spec, 0, 128)
	r := src.reader(secAbbrev, u.abbrevOffset)
	for code := r.ULEB(); code != 0; code = r.ULEB() {
		a := abbrev{tag: Tag(r.ULEB()), children: r.Byte() != 0, sibling: -1}
		if a.tag == tagTemplateAlias {
			a.tag = TagTypedef
		}
		if specs = specs[len(specs):]; cap(specs) < 16 {
			specs = make([]spec, 0, 128)
		}
		for {
			s := spec{attr: Attr(r.ULEB()), form: form(r.ULEB())}
			if s.attr == 0 && s.form == 0 {
				break
			}
			if s.size = int16(u.size(s.form)); s.form == formImplicitConst {
				s.constant = r.SLEB()
			}
			if s.attr == AttrSibling && s.form == formRef4 {
				a.sibling = a.size
			}
			if a.size += int(s.size); s.size < 0 || a.size < int(s.size) {
				a.size = -1
			}
			t.crossUnit = t.crossUnit || s.attr == AttrOrigin && s.form.leavesUnit()
			t.lists = t.lists || s.attr == AttrLocation && !s.form.isBlock()
			specs = append(specs, s)
		}
		if a.specs = specs; code == uint64(len(t.dense))+1 {
			t.dense = append(t.dense, a)
		} else {
			if t.sparse == nil {
				t.sparse = map[uint64]*abbrev{}
			}
			t.sparse[code] = new(a)
		}
	}
	return t
}

// size returns the bytes that a form takes, or -1 if that varies.
func (e encoding) size(f form) int {
	switch f {
	case formFlagPresent, formImplicitConst:
		return 0
	case formData1, formFlag, formRef1, formStrx1, formAddrx1:
		return 1
	case formData2, formRef2, formStrx2, formAddrx2:
		return 2
	case formStrx3, formAddrx3:
		return 3
	case formData4, formRef4, formRefSup4, formStrx4, formAddrx4:
		return 4
	case formData8, formRef8, formRefSig8, formRefSup8:
		return 8
	case formData16:
		return 16
	case formAddr:
		return e.addrSize
	case formRefAddr:
		if e.version == 2 {
			return e.addrSize
		}
		return e.offsetSize
	case formStrp, formSecOffset, formStrpSup, formLineStrp, formGNURefAlt, formGNUStrpAlt:
		return e.offsetSize
	}
	return -1
}

func (f form) leavesUnit() bool {
	return f == formRefAddr || f == formGNURefAlt || f == formRefSup4 || f == formRefSup8
}

func (f form) isBlock() bool {
	return f == formExprloc || f == formBlock1 || f == formBlock2 || f == formBlock4 || f == formBlock || f == formData16
}

// read decodes one value. It sets r.Bad for a form that it does not know.
func (u *Unit) read(r *Reader, e encoding, f form, constant int64) Value {
	v := Value{unit: u, form: f}
	switch f {
	case formFlagPresent:
		v.N = 1
	case formImplicitConst:
		v.N = uint64(constant)
	case formSdata:
		v.N = uint64(r.SLEB())
	case formUdata, formRefUdata, formStrx, formAddrx, formLoclistx, formRnglistx, formGNUAddrIndex, formGNUStrIndex:
		v.N = r.ULEB()
	case formLLVMAddrxOffset: // an index, kept above an offset
		v.N = r.ULEB() << 32
		v.N |= r.Uint(4)
	case formString:
		v.N = uint64(r.Pos)
		s := r.String()
		v.Block = unsafe.Slice(unsafe.StringData(s), len(s))
	case formExprloc, formBlock:
		v.Block = r.Bytes(r.ULEB())
	case formBlock1:
		v.Block = r.Bytes(r.Uint(1))
	case formBlock2:
		v.Block = r.Bytes(r.Uint(2))
	case formBlock4:
		v.Block = r.Bytes(r.Uint(4))
	case formData16:
		v.Block = r.Bytes(16)
	case formIndirect:
		if f = form(r.ULEB()); f != formIndirect {
			return u.read(r, e, f, 0)
		}
		r.Bad = true
	default:
		v.N = r.Uint(e.size(f))
	}
	return v
}
