package dwarf

import (
	"slices"
	"sort"
	"strings"

	"github.com/cqct/cqct/internal/cxxname"
)

// Tags and attributes of C++.
const (
	tagImportedDeclaration   Tag = 0x08
	tagUnspecifiedParameters Tag = 0x18
	tagTemplateType          Tag = 0x2f
	tagTemplateValue         Tag = 0x30
	tagImportedModule        Tag = 0x3a
	tagTemplateAlias         Tag = 0x43
	tagTemplateTemplate      Tag = 0x4106
	tagTemplatePack          Tag = 0x4107
	tagParameterPack         Tag = 0x4108

	attrContainingType    Attr = 0x1d
	attrCallingConvention Attr = 0x36
	attrVirtuality        Attr = 0x4c
	attrEnumClass         Attr = 0x6d
	attrAlignment         Attr = 0x88
	attrExportSymbols     Attr = 0x89
	attrDeleted           Attr = 0x8a
	attrDefaulted         Attr = 0x8b
	attrOldLinkageName    Attr = 0x2007
)

// A nest is an entry that gives its name to those inside it.
type nest struct {
	Entry
	end   int
	outer *nest

	named bool
	name  string
	parts []cxxname.Part
}

// IsCXX reports whether e was written in C++.
func (e Entry) IsCXX() bool {
	switch e.language() {
	case 0x04, 0x19, 0x1a, 0x21, 0x2a, 0x2b:
		return true
	}
	return false
}

// nests lists the unit's nests in order. An entry does not say what it lies in, so this takes a pass.
func (u *Unit) nests() []*nest {
	if u.nested != nil {
		return u.nested
	}
	u.nested = []*nest{}
	open := []*nest{nil} // the innermost nest at each depth
	for at := u.first; at < len(u.info) && len(open) < maxDepth; {
		e, inner := u.entry(at), open[len(open)-1]
		if at = e.attrs; !e.Valid() {
			if len(open) == 1 {
				break
			}
			if open = open[:len(open)-1]; inner != open[len(open)-1] {
				inner.end = at
			}
			continue
		}
		if at = e.end(); !e.abbrev.children {
			continue
		}
		switch tag := e.Tag(); {
		case tag == TagSubprogram && e.Has(AttrDeclaration) && e.abbrev.sibling >= 0 && inner != nil && inner.Tag() != TagNamespace && !inner.local():
			at = e.next() // most of a unit is the parameters of methods
			continue
		case tag == TagNamespace, tag == TagStruct, tag == TagClass, tag == TagUnion, tag == TagEnum, tag == TagSubprogram:
			inner = &nest{Entry: e, end: len(u.info), outer: inner}
			u.nested = append(u.nested, inner)
		}
		open = append(open, inner)
	}
	return u.nested
}

// local reports whether n is a function or lies in one.
func (n *nest) local() bool { return n != nil && (n.Tag() == TagSubprogram || n.outer.local()) }

// declaration returns the entry that stands where e was declared.
func (e Entry) declaration() Entry {
	for range 16 {
		next := e.Origin()
		if !next.Valid() {
			next = e.Attr(AttrSignature).Entry()
		}
		if !next.Valid() {
			break
		}
		e = next
	}
	return e
}

// nest returns what e was declared in, or nil.
func (e Entry) nest() *nest {
	e = e.declaration()
	if !e.IsCXX() {
		return nil
	}
	return e.enclosingNest()
}

func (e Entry) enclosingNest() *nest {
	all := e.Unit.nests()
	i := sort.Search(len(all), func(i int) bool { return all[i].Offset >= e.Offset })
	if i == 0 {
		return nil
	}
	n := all[i-1]
	for n != nil && n.end <= e.Offset {
		n = n.outer
	}
	return n
}

// Enclosing returns the namespace, class, enum or function in which e was declared, if any.
func (e Entry) Enclosing() Entry {
	if n := e.nest(); n != nil {
		return n.Entry
	}
	return Entry{}
}

// IsClass reports whether e is a struct, a class or a union.
func (e Entry) IsClass() bool {
	return e.Tag() == TagStruct || e.Tag() == TagClass || e.Tag() == TagUnion
}

// LinkageName returns the mangled name of e, or "".
func (e Entry) LinkageName() string {
	if v := e.Inherited(AttrLinkageName); v.Present() {
		return v.String()
	}
	return e.Inherited(attrOldLinkageName).String()
}

// ownName is Name, with a stand-in for a scope that has none.
func (e Entry) ownName() string {
	switch name := e.declaration().Name(); {
	case e.Name() != "":
		return e.withArguments(e.Name())
	case name != "":
		return e.withArguments(name)
	case e.Tag() == TagNamespace:
		return cxxname.Anonymous
	}
	for c := range e.Children() {
		if c.Tag() == TagSubprogram && strings.HasPrefix(c.Name(), "operator()") {
			return "{lambda}"
		}
	}
	return "{unnamed}"
}

func (n *nest) describe() *nest {
	if !n.named {
		n.named = true // first, since damaged references can lead back here
		name, parts := n.ownName(), n.CXXName().Parts
		parts[len(parts)-1].Optional = name == cxxname.Anonymous || n.Has(attrExportSymbols) || name == "__cxx11" ||
			n.Tag() == TagEnum && !n.Has(attrEnumClass)
		n.name, n.parts = n.qualify(name), parts
	}
	return n
}

func (e Entry) qualify(name string) string {
	n := e.nest()
	if n != nil && n.Tag() == TagEnum && !n.Has(attrEnumClass) {
		n = n.nest()
	}
	if n == nil {
		return name
	}
	return n.describe().name + "::" + name
}

// Qualified returns the name of e with the namespaces and classes around it, or "".
func (e Entry) Qualified() string {
	if name := e.Name(); name != "" {
		return e.qualify(e.withArguments(name))
	}
	return ""
}

// CXXName returns the qualified name of e in parts.
func (e Entry) CXXName() cxxname.Name {
	name := cxxname.Parse(e.ownName())
	if n := e.nest(); n != nil {
		name.Parts = slices.Concat(n.describe().parts, name.Parts)
	}
	return name
}

// Fit says how well a name describes e.
func (e Entry) Fit(asked cxxname.Name) cxxname.Fit {
	full := e.CXXName()
	if asked.Params == nil || e.Tag() != TagSubprogram && e.Tag() != TagInlined {
		return asked.Match(full)
	}
	resolved, written := full, full
	resolved.Params, resolved.Const = e.parameters(true)
	written.Params, written.Const = e.parameters(false)
	return max(asked.Match(resolved), asked.Match(written))
}

// Signature returns the name by which function e can be told from its overloads.
func (e Entry) Signature() string {
	params, constant := e.parameters(true)
	text := e.Qualified() + "(" + strings.Join(params, ", ") + ")"
	if constant {
		text += " const"
	}
	return text
}

// parameters spells the types of a function's parameters, with typedefs resolved or not.
func (e Entry) parameters(resolve bool) (params []string, constant bool) {
	return (&speller{resolve: resolve}).parameters(e)
}

// A speller writes types. Unlike a ctype.Type it keeps const, by which overloads can differ.
type speller struct {
	resolve bool // typedefs
	steps   int  // damaged types can contain themselves
}

func (s *speller) parameters(function Entry) (params []string, constant bool) {
	params = []string{}
	for c := range function.declaration().contents {
		switch tag := c.Tag(); {
		case tag == TagParameter && c.Has(AttrArtificial):
			resolve := s.resolve
			s.resolve = true
			constant, s.resolve = constant || strings.Contains(s.spell(c.Attr(AttrType).Entry()), " const*"), resolve
		case tag == TagParameter:
			t := c.Inherited(AttrType).Entry()
			if t.Tag() == TagConst {
				t = t.Attr(AttrType).Entry() // no part of the function's type
			}
			params = append(params, cxxname.Canonical(s.spell(t)))
		case tag == tagUnspecifiedParameters:
			params = append(params, "...")
		}
	}
	return params, constant
}

var declarators = map[Tag]string{TagConst: " const", TagVolatile: " volatile", TagRestrict: "", TagPointer: "*", TagReference: "&", TagRvalueReference: "&&"}

func (s *speller) spell(e Entry) string {
	if s.steps++; !e.Valid() || s.steps > maxDepth {
		return "void"
	}
	sub := e.Attr(AttrType).Entry()
	suffix, derived := declarators[e.Tag()]
	switch {
	case sub.Tag() == TagSubroutine && derived:
		params, _ := s.parameters(sub)
		return s.spell(sub.Attr(AttrType).Entry()) + "(" + suffix + ")(" + strings.Join(params, ",") + ")"
	case derived, e.Tag() == TagTypedef && s.resolve && (!sub.IsClass() || sub.declaration().Name() != ""):
		return s.spell(sub) + suffix
	case e.Tag() == TagSubroutine:
		params, _ := s.parameters(e)
		return s.spell(sub) + "(" + strings.Join(params, ",") + ")"
	case e.Tag() == TagArray, e.Tag() == TagPtrToMember:
		return e.AsType().String()
	}
	return e.qualify(e.ownName())
}

// Using returns what the using-directives and using-declarations directly in scope e could make of a name.
func (e Entry) Using(name string) (meanings []string) {
	first, _, _ := strings.Cut(name, "::")
	for c := range e.Children() {
		if c.Tag() != tagImportedModule && c.Tag() != tagImportedDeclaration {
			continue
		}
		switch to := c.Attr(AttrImport).Entry(); {
		case !to.Valid():
		case c.Tag() == tagImportedModule && to.Name() != "":
			meanings = append(meanings, to.Qualified()+"::"+name)
		case c.Name() == first, c.Name() == "" && to.Name() == first: // a namespace alias has a name of its own
			meanings = append(meanings, to.Qualified()+name[len(first):])
		}
	}
	return meanings
}

// IsLocal reports whether e was declared inside a function, where the index does not look.
func (e Entry) IsLocal() bool { return e.nest().local() }
