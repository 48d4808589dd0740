package dwarf

import (
	"iter"
	"maps"
	"slices"
)

// An index finds top-level entries by name.
type index struct {
	names map[string]chain
	links []link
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
	for e := range parent.Children() {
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

// Lookup yields the top-level types, functions, variables and enumerators of a name, in the order of the file.
func (d *Data) Lookup(name string) iter.Seq[Named] {
	x := d.names()
	return func(yield func(Named) bool) {
		for at := x.names[name].first; at != 0; at = x.links[at-1].next {
			l := x.links[at-1]
			n := Named{Entry: l.unit.entry(l.offset)}
			if l.parent != 0 {
				n.Parent = l.unit.entry(l.offset - int(l.parent))
			}
			if !yield(n) {
				return
			}
		}
	}
}

// Names returns every name that Lookup knows, sorted.
func (d *Data) Names() []string { return slices.Sorted(maps.Keys(d.names().names)) }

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
