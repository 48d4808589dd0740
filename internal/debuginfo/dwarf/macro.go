package dwarf

import (
	"cmp"
	"slices"
	"strings"

	"github.com/cqct/cqct/internal/debuginfo/objfile"
)

// A macroStep is one thing that the preprocessor did while it read a unit.
type macroStep struct {
	op       byte
	line     int32
	file     int32       // that macroEnter enters
	name     string      // that is defined or undefined
	text     string      // the definition, name included
	imported []macroStep // a run of steps that units share
}

const (
	macroDefine, macroUndefine, macroEnter, macroLeave      = 1, 2, 3, 4
	macroDefineStrp, macroUndefineStrp, macroImport         = 5, 6, 7
	macroDefineSup, macroUndefineSup, macroImportSup        = 8, 9, 10
	macroDefineStrx, macroUndefineStrx, macinfoVendor  byte = 11, 12, 0xff
)

// MayHaveMacros reports, at no cost, whether it is worth asking the units for macros.
func (d *Data) MayHaveMacros() bool {
	if d.File.Has(sectionNames[secMacro]) || d.File.Has(sectionNames[secMacinfo]) {
		return true
	}
	return d.File.Has(sectionNames[secAddr]) && slices.ContainsFunc(d.Units(), (*Unit).HasMacros) // without it, none is split
}

// HasMacros reports whether the unit was compiled to keep its macros.
func (u *Unit) HasMacros() bool { return u.macroSteps() != nil }

// Macro returns the definition that a macro has at a line of a source file,
// as "NAME body" or "NAME(a,b) body", or "". With no file, it is the one at the end of the unit.
func (u *Unit) Macro(name, file string, line int) string {
	s := macroSearch{unit: u, name: name, file: file, line: int32(line), budget: 1 << 24}
	s.walk(u.macroSteps())
	return s.found
}

type macroSearch struct {
	unit              *Unit
	name, file, found string
	line              int32
	inside            []bool // for each open file, whether it is the one sought
	budget            int    // imports can repeat each other without end
}

// walk reports whether the place has been reached.
func (s *macroSearch) walk(steps []macroStep) bool {
	if s.budget -= len(steps); s.budget < 0 {
		return true
	}
	for i := range steps {
		step, here := &steps[i], len(s.inside) > 0 && s.inside[len(s.inside)-1]
		if here && (step.op == macroLeave || step.line >= s.line) {
			return true
		}
		switch step.op {
		case macroEnter:
			s.inside = append(s.inside, s.file != "" && s.unit.Lines().File(step.file) == s.file)
		case macroLeave:
			s.inside = s.inside[:max(len(s.inside)-1, 0)]
		case macroImport:
			if s.walk(step.imported) {
				return true
			}
		default:
			if step.name == s.name {
				s.found = step.text
			}
		}
	}
	return false
}

func (u *Unit) macroSteps() []macroStep {
	root := u.Root()
	for _, a := range []Attr{attrMacros, attrGNUMacros} {
		if v := root.Attr(a); v.Present() {
			return u.readMacros(u.source.reader(secMacro, v.N), true, 0)
		}
	}
	if v := root.Attr(attrMacroInfo); v.Present() {
		return u.readMacros(u.source.reader(secMacinfo, v.N), false, 0)
	}
	// gcc leaves the attribute out of a split unit, whose list is the only one of its file.
	if u.skeleton != nil && len(u.source.section(secMacro)) > 0 {
		return u.readMacros(u.source.reader(secMacro, 0), true, 0)
	}
	return nil
}

// readMacros decodes a list of .debug_macro or, without a header, of the older .debug_macinfo.
func (u *Unit) readMacros(r Reader, header bool, depth int) []macroStep {
	if !r.More() || depth > 16 {
		return nil
	}
	d, key := u.data, &r.Data[r.Pos]
	if steps, ok := d.macros[key]; ok {
		return steps
	} else if d.macros == nil {
		d.macros = map[*byte][]macroStep{}
	}
	d.macros[key] = nil
	offsetSize := 4
	if header {
		const wide, hasLines = 1, 2
		r.Uint(2)
		flags := r.Byte()
		if offsetSize <<= flags & wide; flags&hasLines != 0 {
			r.Uint(offsetSize)
		}
		r.Bad = r.Bad || flags > wide|hasLines // vendors' own operations
	}
	var steps []macroStep
	for op := r.Byte(); op != 0 && !r.Bad; op = r.Byte() {
		steps = append(steps, u.readMacroStep(&r, op, offsetSize, depth))
	}
	if r.Bad { // half a list could give a definition that was later replaced
		d.damaged("the macros of %s cannot be decoded", u.Name())
		return nil
	}
	d.macros[key] = steps
	return steps
}

func (u *Unit) readMacroStep(r *Reader, op byte, offsetSize, depth int) (step macroStep) {
	alt := cmp.Or(u.data.alt, u.data).own
	switch op {
	case macroEnter:
		return macroStep{op: op, line: int32(r.ULEB()), file: int32(r.ULEB())}
	case macroLeave:
		return macroStep{op: op}
	case macroImport:
		return macroStep{op: macroImport, imported: u.readMacros(u.source.reader(secMacro, r.Uint(offsetSize)), true, depth+1)}
	case macroImportSup:
		shared := &Unit{data: u.data, source: alt, encoding: u.encoding, joined: true, opened: true, abbrevs: u.abbrevs}
		return macroStep{op: macroImport, imported: shared.readMacros(alt.reader(secMacro, r.Uint(offsetSize)), true, depth+1)}
	}
	step = macroStep{op: macroDefine, line: int32(r.ULEB())}
	switch op {
	case macroDefine, macroUndefine:
		step.text = r.String()
	case macroDefineStrp, macroUndefineStrp:
		step.text = objfile.CString(u.source.section(secStr), r.Uint(offsetSize))
	case macroDefineSup, macroUndefineSup:
		step.text = objfile.CString(alt.section(secStr), r.Uint(offsetSize))
	case macroDefineStrx, macroUndefineStrx:
		step.text = Value{N: r.ULEB(), unit: u, form: formStrx}.String()
	case macinfoVendor:
		_ = r.String()
		return macroStep{op: macroDefine}
	default:
		r.Bad = true
	}
	if step.name = step.text; strings.ContainsAny(step.text, " (") {
		step.name = step.text[:strings.IndexAny(step.text, " (")]
	}
	if op == macroUndefine || op == macroUndefineStrp || op == macroUndefineSup || op == macroUndefineStrx {
		step.text = ""
	}
	return step
}
