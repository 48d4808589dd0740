package dwarf

import (
	"iter"
	"maps"
	"slices"

	"github.com/cqct/cqct/internal/cxxname"
)

// An index finds entries by name, leaving out the scopes and template arguments of C++.
type index struct {
	names map[string]chain
	links []link
	cxx   bool   // some unit is in C++
	only  string // if set, other names are left out

	// mentions is how often the unit being searched has the bytes of that name, less those that have turned out to name types.
	mentions int
}

// A chain is the first and last link of one name, counting from 1.
type chain struct{ first, last int32 }

type link struct {
	unit   *Unit
	offset int
	parent int32 // for an enumerator, how far before it its enum is
	next   int32
}

// A Named is an entry that the index found. For an enumerator, Parent is its enum.
type Named struct {
	Entry
	Parent Entry
}

func (l link) named() Named {
	n := Named{Entry: l.unit.entry(l.offset)}
	if l.parent != 0 {
		n.Parent = l.unit.entry(l.offset - int(l.parent))
	}
	return n
}

func (d *Data) names() *index {
	if d.index == nil {
		d.index = &index{names: make(map[string]chain, len(d.section(secInfo))/256)}
		seen := map[*Unit]bool{}
		for _, u := range d.allUnits() {
			d.index.scan(u.Root(), seen, 0)
		}
	}
	return d.index
}

func (x *index) scan(parent Entry, seen map[*Unit]bool, depth int) {
	if !parent.Valid() || depth > maxDepth {
		return
	}
	if parent.Offset == parent.Unit.first {
		if seen[parent.Unit] {
			return
		}
		seen[parent.Unit] = true
	}
	cxx := parent.IsCXX()
	x.cxx = x.cxx || cxx
	for e := range parent.Children() {
		if x.only != "" && x.mentions == 0 {
			return // no later entry has the name, nor takes it from a declaration
		}
		switch e.Tag() {
		case TagImportedUnit:
			x.scan(e.Attr(AttrImport).Entry(), seen, depth+1)
		case TagNamespace:
			x.scan(e, seen, depth+1)
		case TagEnum:
			for c := range e.Children() {
				x.add(c, c.Offset-e.Offset)
			}
			fallthrough
		case TagStruct, TagClass, TagUnion, TagTypedef, TagSubprogram:
			if !e.Has(AttrDeclaration) {
				x.add(e, 0)
			}
			if cxx && e.IsClass() {
				x.scan(e, seen, depth+1)
			}
		case TagMember:
			if e.Has(AttrDeclaration) {
				x.add(e, 0)
			}
		case TagVariable:
			x.add(e, 0)
		}
	}
}

func (x *index) add(e Entry, parent int) {
	name := e.Name()
	if name == "" {
		return
	}
	if x.cxx {
		name = cxxname.Key(name)
	}
	if x.only != "" && name != x.only {
		return
	}
	if _, isType := e.TypeKind(); x.only != "" && isType && e.Has(AttrName) {
		x.mentions--
	}
	x.links = append(x.links, link{unit: e.Unit, offset: e.Offset, parent: int32(parent)})
	c, at := x.names[name], int32(len(x.links))
	if c.first == 0 {
		c.first = at
	} else {
		x.links[c.last-1].next = at
	}
	c.last = at
	x.names[name] = c
}

// Lookup yields the types, functions, variables and enumerators of a full name, in the order of the file.
func (d *Data) Lookup(name string) iter.Seq[Named] {
	if d.search(name) == nil && !d.names().cxx {
		return d.index.chain(name)
	}
	asked := cxxname.Parse(name)
	return func(yield func(Named) bool) {
		for n := range d.candidates(asked) {
			if n.Fit(asked) == cxxname.Exact && !yield(n) {
				return
			}
		}
	}
}

// Resembling returns what a C++ name describes best, even if it is abbreviated.
func (d *Data) Resembling(name cxxname.Name) []Named {
	all := slices.Collect(d.find(name.Key()))
	if !slices.ContainsFunc(all, func(n Named) bool { return n.IsCXX() }) {
		return nil
	}
	return cxxname.Best(all, true, func(n Named) cxxname.Fit { return n.Fit(name) })
}

func (x *index) chain(name string) iter.Seq[Named] {
	return func(yield func(Named) bool) {
		for at := x.names[name].first; at != 0; at = x.links[at-1].next {
			if !yield(x.links[at-1].named()) {
				return
			}
		}
	}
}

// All yields everything that Lookup knows, with its full name, sorted by the last part of that.
func (d *Data) All(yield func(string, Named) bool) {
	x := d.names()
	for _, name := range slices.Sorted(maps.Keys(x.names)) {
		for n := range x.chain(name) {
			if x.cxx {
				name = n.Qualified()
			}
			if !yield(name, n) {
				return
			}
		}
	}
}

// Names returns the full name of everything that Lookup knows.
func (d *Data) Names() (names []string) {
	for name := range d.All {
		names = append(names, name)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// Imports reports whether u is other, or includes it as a partial unit.
func (u *Unit) Imports(other *Unit) bool { return u.imports(other, map[*Unit]bool{}) }

func (u *Unit) imports(other *Unit, seen map[*Unit]bool) bool {
	if u == other || seen[u] || other.Root().Tag() != TagPartialUnit {
		return u == other
	}
	seen[u] = true
	for e := range u.Root().Children() {
		if root := e.Attr(AttrImport).Entry(); e.Tag() == TagImportedUnit && root.Valid() && root.Unit.imports(other, seen) {
			return true
		}
	}
	return false
}
