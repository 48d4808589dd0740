package dwarf

import (
	"fmt"
	"slices"
	"strings"
)

// Values of DW_AT_language.
const langRust = 0x1c

var languagesOfC = []uint64{0x01, 0x02, 0x0c, 0x10, 0x11, 0x1d, 0x2c, 0x3e}

func (e Entry) language() uint64 {
	if !e.Valid() {
		return 0
	}
	u := e.Unit
	if u.language == 0 {
		u.language = 1 + u.Root().Attr(AttrLanguage).N
	}
	return u.language - 1
}

// IsRust reports whether e was written in Rust.
func (e Entry) IsRust() bool { return e.language() == langRust }

// IsC reports whether e was written in C or C++. After link-time optimisation, its origin says.
func (e Entry) IsC() bool {
	e = e.declaration()
	return e.IsCXX() || slices.Contains(languagesOfC, e.language())
}

// ByGCC reports whether gcc compiled e.
func (e Entry) ByGCC() bool { return e.Unit.byGCC() }

// LacksPrototype reports whether function e is defined in the old style of C.
func (e Entry) LacksPrototype() bool {
	return slices.Contains(languagesOfC, e.declaration().language()) && e.Inherited(AttrPrototyped).N == 0
}

// HasOwnConvention reports whether the debug info says that function e is not called in the standard way.
func (e Entry) HasOwnConvention() bool {
	const normal = 1
	return e.Convention() > normal
}

// Convention returns the DW_AT_calling_convention of function e, or 0.
func (e Entry) Convention() uint64 { return e.Inherited(attrCallingConvention).N }

// MayBeRewritten reports whether function e could have lost parameters or its result with no sign of that.
// LLVM does so to a function that it optimises, if it sees all the calls. gcc renames such a function.
func (e Entry) MayBeRewritten() bool {
	if !e.MayBeOptimisedByLLVM() {
		return false
	}
	_, unoptimised := e.spills()
	return !unoptimised
}

// MayBeOptimisedByLLVM reports whether function e comes from clang or rustc, and is not known to be unoptimised.
func (e Entry) MayBeOptimisedByLLVM() bool {
	return e.Valid() && e.Unit.byLLVM() && !e.unoptimisedByClang()
}

// Parameters returns those of function e in order, the ones that were optimised away too.
func (e Entry) Parameters() (all []Entry) {
	for n := range e.Declared() {
		if n.Tag() == TagParameter {
			all = append(all, n.Entry)
		}
	}
	return all
}

// FilledByCaller reports whether parameter e, which is InFrame in a function with no prologue, lies where the caller put it:
// above the return address, or at an address that came in a register. Otherwise the function will store it there.
func (e Entry) FilledByCaller() bool {
	r := Reader{Data: e.Attr(AttrLocation).Block}
	op, a := r.Byte(), e.Unit.data.File.Arch
	if n := int(op - opBreg0); op != opFbreg && n != a.SP && a.Preserved>>n&1 != 0 { // no argument comes in that
		return false
	}
	return r.SLEB() >= 0
}

// BehindPointer reports whether a location is just where some register points, as for a parameter that came by its address.
func (v Value) BehindPointer() bool {
	return len(v.Block) == 2 && v.Block[0]-opBreg0 < 32 && v.Block[1] == 0 && int(v.Block[0]-opBreg0) != v.unit.data.File.Arch.SP
}

// FrameOffset returns the operand of a location that is just an offset from the frame base.
func (v Value) FrameOffset() (int64, bool) {
	r := Reader{Data: v.Block}
	op, offset := r.Byte(), r.SLEB()
	return offset, op == opFbreg && !r.More() && !r.Bad
}

// IsCFA reports whether a frame base is the canonical frame address.
func (v Value) IsCFA() bool { return len(v.Block) == 1 && v.Block[0] == opCFA }

// MarksRewrites reports whether the compiler of function e gives one that it has rewritten a calling convention that says so, as rustc does since 1.65.
func (e Entry) MarksRewrites() bool {
	_, version, _ := strings.Cut(e.Unit.producer(), "rustc version ")
	var major, minor int
	_, err := fmt.Sscanf(version, "%d.%d", &major, &minor)
	return err == nil && (major > 1 || minor >= 65)
}
