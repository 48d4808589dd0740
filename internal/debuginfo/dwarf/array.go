package dwarf

import (
	"slices"

	"github.com/cqct/cqct/internal/ctype"
)

// Attributes of arrays that C has no need of.
const (
	attrLowerBound   Attr = 0x22
	attrDataLocation Attr = 0x50
	attrByteStride   Attr = 0x51
	attrVector       Attr = 0x2107
)

func (u *Unit) inFortran() bool {
	return slices.Contains([]uint64{0x07, 0x08, 0x0e, 0x22, 0x23, 0x2d}, u.Root().Attr(AttrLanguage).N)
}

// dimensions returns those of array e, from the one whose index varies fastest in memory.
func (e Entry) dimensions() []Entry {
	all := slices.DeleteFunc(slices.Collect(e.Children()), func(c Entry) bool { return c.Tag() != TagSubrange })
	if !e.Unit.inFortran() {
		slices.Reverse(all)
	}
	return all
}

// length returns how many elements dimension e has, or ctype.Unknown. A bound that is computed at run time needs a frame.
func (e Entry) length(f Frame) int64 {
	known := true
	bound := func(v Value) int64 {
		if v.IsConstant() {
			return int64(v.N)
		} else if f == nil || !v.Present() {
			known = false
			return 0
		}
		n, err := v.number(f)
		known = known && err == nil
		return int64(n)
	}
	var n int64
	if count := e.Attr(AttrCount); count.Present() {
		n = bound(count)
	} else if lower := e.Attr(attrLowerBound); lower.Present() {
		n = bound(e.Attr(AttrUpperBound)) - bound(lower) + 1
	} else if n = bound(e.Attr(AttrUpperBound)); !e.Unit.inFortran() { // which counts from 1
		n++
	}
	if e.Unit.addrSize == 4 { // g++ gives an empty array the upper bound -1, with no sign
		n = int64(uint32(n))
	}
	if !known || n < 0 {
		return ctype.Unknown
	}
	return n
}

// arrayType returns array e as C would have it: counted from 0, with the index that varies fastest last. The frame may be nil.
func (e Entry) arrayType(depth int, f Frame) *ctype.Type {
	dimensions := e.dimensions()
	if e.Has(attrDataLocation) || slices.ContainsFunc(dimensions, func(d Entry) bool { return d.Has(attrByteStride) }) {
		return undefined("<array behind a descriptor>")
	}
	t := e.subtype(depth)
	for _, d := range dimensions {
		t = ctype.ArrayOf(t, d.length(f))
		t.Vector = e.Has(attrVector)
	}
	return t
}

// VariableType is Type, with the bounds of variable-length arrays worked out in a frame.
func (e Entry) VariableType(f Frame) *ctype.Type {
	array, pointers := e.Inherited(AttrType).Entry(), 0
	for i := 0; array.Valid() && array.Tag() != TagArray && i < 16; i, array = i+1, array.Attr(AttrType).Entry() {
		if array.Tag() == TagPointer {
			pointers++
		} else if array.Tag() == TagSubroutine || array.Tag() == TagEnum {
			return e.Type()
		}
	}
	if array.Tag() != TagArray || !slices.ContainsFunc(array.dimensions(), func(d Entry) bool { return d.length(nil) != d.length(f) }) {
		return e.Type()
	}
	t := array.arrayType(0, f)
	for range pointers {
		t = e.Unit.data.Model.PointerTo(t)
	}
	return t
}
