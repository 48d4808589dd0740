package ctype

import (
	"fmt"
	"slices"
	"strings"

	"github.com/cqct/cqct/internal/cxxname"
)

// A Class is what a C++ aggregate has beyond a C one. It is filled in with the fields.
type Class struct {
	Statics []Field
	Args    []*Type // of a template; a value is a Const type, with its bits in Len

	// Yields is what its unary operator* refers to, if it has one.
	Yields *Type

	// Pinned says that a copy constructor or a destructor keeps it out of registers in a call.
	Pinned bool
}

// A Generic is what an aggregate of Rust has beyond a C one. It is filled in with the fields.
type Generic struct {
	Path string // its name, with its crate and modules
	Args []*Type
}

// PointsToMember reports whether t is a pointer to a data member.
func (t *Type) PointsToMember() bool { return t.MemberClass() != nil }

// MemberClass returns the class of a pointer to a data member, and otherwise nil.
func (t *Type) MemberClass() *Type {
	for t.Kind == Typedef && t.MemberOf == nil && t.Sub != nil {
		t = t.Sub
	}
	return t.MemberOf
}

// IsVtablePointer reports whether f is the member that a compiler adds to a class with virtual functions.
func (f Field) IsVtablePointer() bool {
	return strings.HasPrefix(f.Name, "_vptr.") || strings.HasPrefix(f.Name, "_vptr$")
}

// IsPinned reports whether t is a class that calls pass and return by address.
func (t *Type) IsPinned() bool {
	for t = t.Resolve(); t.Kind == Array; {
		t = t.Sub.Resolve()
	}
	return t.Class != nil && t.Defined() && t.Class.Pinned
}

// A subobject is a class or one of its bases, at any depth.
type subobject struct {
	Field         // its type, and its place in the whole
	shared string // the innermost virtual base that it lies in
	offset int64  // in that
}

// maxSubobjects bounds the hierarchy, which damaged debug info can make circular.
const maxSubobjects = 4096

// subobjects lists t and its bases, each virtual one once. It does not look inside those that stop accepts.
func (t *Type) subobjects(stop func(*Type) bool) []subobject {
	all := []subobject{{Field: Field{Type: t}}}
	for i := 0; i < len(all) && i < maxSubobjects; i++ {
		outer := all[i]
		if stop != nil && stop(outer.Type) {
			continue
		}
		for _, f := range outer.Type.Fields() {
			if !f.Inherited {
				continue
			}
			f.Type = f.Type.Resolve()
			s := subobject{f.within(outer.Field), outer.shared, outer.offset + f.Off}
			if f.Locate != nil {
				s.shared, s.offset = f.Type.Name, 0
			}
			if f.Locate == nil || !slices.ContainsFunc(all, func(o subobject) bool { return o.shared == s.shared }) {
				all = append(all, s)
			}
		}
	}
	return all
}

// HasVtable reports whether an object of type t starts with a pointer to a vtable.
func (t *Type) HasVtable() bool {
	t = t.Resolve()
	return t.Class != nil && slices.ContainsFunc(t.subobjects(nil), func(s subobject) bool {
		return s.NoOff || slices.ContainsFunc(s.Type.Fields(), Field.IsVtablePointer)
	})
}

// Bases lists the classes that t derives from, nearest first.
func (t *Type) Bases() (bases []*Type) {
	for _, s := range t.Resolve().subobjects(nil)[1:] {
		bases = append(bases, s.Type)
	}
	return bases
}

// BaseClass returns where a base class is in t, as though it were a member.
func (t *Type) BaseClass(base *Type) (Field, bool) {
	if t, base = t.Resolve(), base.Resolve(); t.Class == nil || base.Class == nil {
		return Field{}, false
	}
	found := slices.DeleteFunc(t.subobjects(nil)[1:], func(s subobject) bool { return s.Type.Name != base.Name })
	if len(found) == 0 {
		return Field{}, false
	}
	if len(found) > 1 {
		return unplaced(found[0].Field, fmt.Errorf("%s is an ambiguous base of %s", base, t)), true
	}
	return found[0].Field, true
}

// Reversed returns, for the base class f of derived, where derived is as seen from f.
func (f Field) Reversed(derived *Type) (Field, error) {
	if f.NoOff {
		return f, fmt.Errorf("cannot cast to %s from %s, a virtual or ambiguous base; dynamic(p) finds the whole object", derived, f.Type)
	}
	return Field{Type: derived, Off: -f.Off}, nil
}

// unplaced returns f as a member whose every use fails.
func unplaced(f Field, why error) Field {
	f.NoOff, f.Static = true, ""
	f.Locate = func(uint64, func(uint64, []byte) error) (uint64, error) { return 0, why }
	return f
}

// ownMember finds a member that t itself declares.
func (t *Type) ownMember(name string) (Field, bool) {
	if f, ok := t.field(name, visited{}); ok || t.Class == nil {
		return f, ok
	}
	for _, f := range t.Class.Statics {
		if f.Name == name {
			return f, true
		}
	}
	return Field{}, false
}

// member finds "x" or "Base::x" by the rules of C++.
func (t *Type) member(name string) (Field, bool) {
	declares := func(t *Type) bool { _, ok := t.ownMember(name); return ok }
	var found []subobject
	if at := strings.LastIndex(name, "::"); at > 0 {
		class := cxxname.Parse(name[:at])
		for _, s := range cxxname.Best(t.subobjects(nil), true, func(s subobject) cxxname.Fit { return class.Match(cxxname.Parse(s.Type.Name)) }) {
			if _, ok := s.Type.Field(name[at+2:]); ok {
				found = append(found, s)
			}
		}
		name = name[at+2:]
	} else {
		all := slices.DeleteFunc(t.subobjects(declares), func(s subobject) bool { return !declares(s.Type) })
		for _, s := range all {
			// What a virtual base declares is hidden by any class that derives from it.
			if s.shared == "" || !slices.ContainsFunc(all, func(o subobject) bool {
				return slices.ContainsFunc(o.Type.subobjects(nil), func(b subobject) bool { return b.shared == s.shared })
			}) {
				found = append(found, s)
			}
		}
	}
	if len(found) == 0 {
		return Field{}, false
	}
	f, ok := found[0].Type.ownMember(name)
	if !ok {
		f, _ = found[0].Type.Field(name)
	}
	for _, rival := range found[1:] {
		if f.Static == "" || rival.Type.Name != found[0].Type.Name {
			return unplaced(f, fmt.Errorf("%s is ambiguous: %s has both %s::%[1]s and %[4]s::%[1]s", name, t, found[0].Type, rival.Type)), true
		}
	}
	if f.Static != "" {
		return f, true
	}
	return f.within(found[0].Field), true
}

// Alignof returns the alignment that t has as a member of a struct.
func (m *Model) Alignof(t *Type) int64 { return m.alignof(t, 0) }

func (m *Model) alignof(t *Type, depth int) int64 {
	t = t.Strip()
	size, _ := t.Sizeof()
	align := max(size&-size, 1)
	switch {
	case t.Kind == Bitfield && t.Declared != nil:
		return m.alignof(t.Declared, depth)
	case t.Kind == Array || t.Wide == WideComplex:
		return m.alignof(t.Sub, depth)
	case t.IsAggregate() && depth < 100:
		widest := int64(1)
		for _, f := range t.Fields() {
			if a := m.alignof(f.Type, depth+1); f.Off%a == 0 { // otherwise it is packed
				widest = max(widest, a)
			}
		}
		return min(align, max(widest, t.Align))
	case m.Bases[LongDouble].Size == 12: // i386
		return min(align, 4)
	}
	return align
}
