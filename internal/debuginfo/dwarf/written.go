package dwarf

import "slices"

// What follows is what a declaration said and a ctype.Type does not keep.

// Alignment returns the alignment that e was declared with, or 0.
func (e Entry) Alignment() int64 { return int64(e.Attr(attrAlignment).N) }

// IsScopedEnum reports whether e is an enum class of C++.
func (e Entry) IsScopedEnum() bool { return e.Attr(attrEnumClass).N != 0 }

// Declaration returns the entry that stands where e was declared. After link-time optimisation that is in another unit.
func (e Entry) Declaration() Entry { return e.declaration() }

// MemberBits returns where member e starts, in bits, and its width if it is a bit-field. It fails if e has no fixed place.
func (e Entry) MemberBits() (first, width int64, ok bool) {
	width = int64(e.Attr(AttrBitSize).N)
	if at := e.Attr(AttrMemberLocation); width == 0 && at.IsConstant() {
		return 8 * int64(at.N), 0, true
	}
	f := e.member()
	return 8*f.Off + int64(f.Type.Pos), width, !f.NoOff && width <= 64
}

// A Definition is a macro that a source file defined.
type Definition struct {
	Name string
	Text string // as Macro returns it; "" if it was undefined
}

func entersFile(step macroStep) bool { return step.op == macroEnter }

// Definitions returns, in order, what the wanted source files did to the unit's macros.
func (u *Unit) Definitions(wanted func(path string) bool) (all []Definition) {
	var inside []bool
	budget := 1 << 24 // imports can repeat each other without end
	var walk func([]macroStep)
	walk = func(steps []macroStep) {
		budget -= len(steps)
		for i := 0; i < len(steps) && budget > 0; i++ {
			switch step := &steps[i]; {
			case step.op == macroEnter:
				inside = append(inside, wanted(u.Lines().File(step.file)))
			case step.op == macroLeave:
				inside = inside[:max(len(inside)-1, 0)]
			case len(inside) == 0 || !inside[len(inside)-1]:
			case step.op == macroImport:
				// gcc's link-time optimisation can point an import at another unit's whole list, whose files are not ours.
				if !slices.ContainsFunc(step.imported, entersFile) {
					walk(step.imported)
				}
			case step.line > 0 && step.name != "": // line 0 is the compiler's own, and the command line
				all = append(all, Definition{step.name, step.text})
			}
		}
	}
	walk(u.macroSteps())
	return all
}
