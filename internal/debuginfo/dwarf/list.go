package dwarf

import (
	"iter"
	"math"
	"slices"

	"github.com/cqct/cqct/internal/ctype"
)

// A Range is the addresses from Low up to High, before relocation.
type Range struct{ Low, High uint64 }

// Contains reports whether pc is in r.
func (r Range) Contains(pc uint64) bool { return pc >= r.Low && pc < r.High }

// Ranges returns the addresses of e's code.
func (e Entry) Ranges() (ranges []Range) {
	if v := e.Attr(AttrRanges); v.Present() {
		for r := range v.list(false) {
			ranges = append(ranges, r)
		}
		return ranges
	}
	low, ok := e.Attr(AttrLowPC).Address()
	if !ok {
		return nil
	}
	v := e.Attr(AttrHighPC)
	if high, ok := v.Address(); ok {
		return []Range{{low, high}}
	}
	return []Range{{low, low + v.N}}
}

// Contains reports whether pc is in e's code.
func (e Entry) Contains(pc uint64) bool { return within(e.Ranges(), pc) }

func within(ranges []Range, pc uint64) bool {
	return slices.ContainsFunc(ranges, func(r Range) bool { return r.Contains(pc) })
}

// EntryPC returns where the code of a function or an inlined call is entered, if it has any.
func (e Entry) EntryPC() (uint64, bool) {
	ranges := e.Ranges()
	if len(ranges) == 0 || !e.Unit.data.File.IsCode(ranges[0].Low) {
		return 0, false
	}
	v := e.Attr(AttrEntryPC)
	if pc, ok := v.Address(); ok {
		return pc, true
	}
	return ranges[0].Low + v.N, true
}

// list yields the entries of the range list or location list that v refers to.
func (v Value) list(locations bool) iter.Seq2[Range, []byte] {
	u := v.unit
	switch {
	case u.version >= 5:
	case !locations:
		return u.oldList(u.rnglistBase+v.N, false)
	case u.source.split:
		return u.gnuList(v.N)
	default:
		return u.oldList(v.N, true)
	}
	s, base := secRnglists, u.rnglistBase
	if locations {
		s, base = secLoclists, u.loclistBase
	}
	offset := v.N
	if v.form == formRnglistx || v.form == formLoclistx {
		offset = base + u.indexed(s, base, v.N, u.offsetSize)
	}
	return u.newList(u.source.reader(s, offset), locations)
}

func (u *Unit) oldList(offset uint64, locations bool) iter.Seq2[Range, []byte] {
	return func(yield func(Range, []byte) bool) {
		s := secRanges
		if locations {
			s = secLoc
		}
		largest, _ := ctype.IntRep(u.addrSize, false, false).Mask()
		for r, base := u.source.reader(s, offset), u.base; ; {
			var expr []byte
			switch low, high := r.Uint(u.addrSize), r.Uint(u.addrSize); {
			case low == 0 && high == 0:
				return
			case low == largest:
				base = high
			default:
				if locations {
					expr = r.Bytes(r.Uint(2))
				}
				if r.Bad || !yield(Range{base + low, base + high}, expr) {
					return
				}
			}
		}
	}
}

// gnuList reads a location list of a split unit of DWARF 4.
func (u *Unit) gnuList(offset uint64) iter.Seq2[Range, []byte] {
	const baseIndex, startEndIndex, startIndexLength, offsetPair = 1, 2, 3, 4
	return func(yield func(Range, []byte) bool) {
		for r, base := u.source.reader(secLoc, offset), u.base; ; {
			var span Range
			switch r.Byte() {
			case baseIndex:
				base = u.address(r.ULEB())
				continue
			case startEndIndex:
				span = Range{u.address(r.ULEB()), u.address(r.ULEB())}
			case startIndexLength:
				span.Low = u.address(r.ULEB())
				span.High = span.Low + r.Uint(4)
			case offsetPair:
				span = Range{base + r.Uint(4), base + r.Uint(4)}
			default:
				return
			}
			if expr := r.Bytes(r.Uint(2)); r.Bad || !yield(span, expr) {
				return
			}
		}
	}
}

func (u *Unit) newList(r Reader, locations bool) iter.Seq2[Range, []byte] {
	const end, baseIndex, startEndIndex, startIndexLength, offsetPair, otherwise, baseAddress, startEnd, startLength = 0, 1, 2, 3, 4, 5, 6, 7, 8
	return func(yield func(Range, []byte) bool) {
		for base := u.base; ; {
			kind := r.Byte()
			if !locations && kind >= otherwise {
				kind++ // range lists have no default entry
			}
			var span Range
			switch kind {
			case baseIndex:
				base = u.address(r.ULEB())
				continue
			case baseAddress:
				base = r.Uint(u.addrSize)
				continue
			case startEndIndex:
				span = Range{u.address(r.ULEB()), u.address(r.ULEB())}
			case startIndexLength:
				span.Low = u.address(r.ULEB())
				span.High = span.Low + r.ULEB()
			case offsetPair:
				span = Range{base + r.ULEB(), base + r.ULEB()}
			case otherwise:
				span.High = math.MaxUint64
			case startEnd:
				span = Range{r.Uint(u.addrSize), r.Uint(u.addrSize)}
			case startLength:
				span.Low = r.Uint(u.addrSize)
				span.High = span.Low + r.ULEB()
			default:
				if kind != end {
					u.data.damaged("a list has an entry of the unknown kind %d", kind)
				}
				return
			}
			var expr []byte
			if locations {
				expr = r.Bytes(r.ULEB())
			}
			if r.Bad || !yield(span, expr) {
				return
			}
		}
	}
}

// IsList reports whether a location attribute depends on the pc.
func (v Value) IsList() bool { return v.Present() && !v.form.isBlock() }

// ExprAt returns the expression that a location attribute has at pc. It is
// empty if there is none. At a function's entry an empty range counts too:
// gcc describes so a parameter that the first instruction destroys.
func (v Value) ExprAt(pc uint64, atEntry bool) Expr {
	if !v.IsList() {
		return Expr{Code: v.Block, unit: v.unit}
	}
	for r, code := range v.list(true) {
		if r.Contains(pc) || atEntry && r.Low == pc && r.High == pc {
			return Expr{Code: code, unit: v.unit}
		}
	}
	return Expr{}
}
