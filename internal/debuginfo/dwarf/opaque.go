package dwarf

import (
	"slices"

	"github.com/cqct/cqct/internal/ctype"
)

// definition finds the type that e only declares. Where source files define it differently, it is that of the files
// which include a header that speaks of e, as the file that implements an opaque type does. It is nil if that does not settle it.
func (e Entry) definition(kind ctype.Kind, name string) *ctype.Type {
	d := e.Unit.data
	if _, ambiguous := d.UniqueType(kind, name); ambiguous == nil {
		return d.definition(kind, name)
	}
	headers := e.mentionedIn()
	var chosen Entry
	for n := range d.Meanings(name) {
		if !n.Declares(kind) || !n.Unit.includesAny(headers) {
			continue
		}
		if chosen.Valid() && !n.sameType(chosen) {
			return nil
		}
		chosen = n.Entry
	}
	if !chosen.Valid() {
		return nil
	}
	return chosen.AsType()
}

// mentionedIn returns the files in which e's unit has a typedef, a member, a variable or a function that is built on e.
func (e Entry) mentionedIn() (files []string) {
	for outer := range e.Unit.Root().Children() {
		if outer.builtOn(e) || slices.ContainsFunc(slices.Collect(outer.Children()), func(c Entry) bool { return c.builtOn(e) }) {
			if file := outer.Attr(AttrDeclFile).FileOf(); file != "" && !slices.Contains(files, file) {
				files = append(files, file)
			}
		}
	}
	return files
}

// builtOn reports whether the type of e is base, under any pointers, arrays and qualifiers, but under no other name.
func (e Entry) builtOn(base Entry) bool {
	for range maxDepth {
		e = e.Attr(AttrType).Entry()
		if !e.Valid() || e.Has(AttrName) {
			return e == base
		}
	}
	return false
}

// includesAny reports whether one of the files went into u.
func (u *Unit) includesAny(files []string) bool {
	return slices.ContainsFunc(u.Lines().Files, func(file string) bool { return slices.Contains(files, file) })
}
