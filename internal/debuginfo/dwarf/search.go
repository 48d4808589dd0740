package dwarf

import (
	"bytes"
	"iter"
	"slices"
	"strings"
)

// A search finds one name without the index, by looking only in the units that have its bytes, and only as far as is asked.
// Most uses want only a few names, for which this is far cheaper.
type search struct {
	needles [][]byte // what a unit that uses the name must contain
	found   index
	next    int // the unit to look in
}

// maxSearches is how many names are searched for before the index is built.
const maxSearches = 12

// searchable reports whether a unit's entries have their names in its own bytes: as text, or as an offset in .debug_str.
func (d *Data) searchable() bool {
	if d.alt != nil || d.File.Has(sectionNames[secStrOffsets]) || d.File.Has(sectionNames[secAddr]) || d.File.Has(sectionNames[secTypes]) {
		return false
	}
	// These bytes may be there by chance, which costs only time.
	return !slices.ContainsFunc([]Attr{AttrOrigin, AttrSpecification, AttrImport}, func(a Attr) bool {
		return bytes.Contains(d.section(secAbbrev), []byte{byte(a), byte(formRefAddr)})
	})
}

// search returns the search for a name, or nil if the index must serve.
func (d *Data) search(name string) *search {
	if s := d.searches[name]; s != nil || d.index != nil {
		return s
	}
	plain := name != "" && !strings.ContainsFunc(name, func(r rune) bool { return r != '_' && (r|0x20 < 'a' || r|0x20 > 'z') && (r < '0' || r > '9') })
	text, s := d.section(secStr), &search{needles: [][]byte{[]byte(name + "\x00")}, found: index{only: name, names: map[string]chain{}}}
	if !plain || len(d.searches) == maxSearches || len(d.searches) == 0 && !d.searchable() || bytes.Contains(text, []byte(name+"<")) {
		return nil
	}
	// The linker lets a string be the tail of another, so the name may be at any place where it ends one.
	for at := 0; ; at++ {
		i := bytes.Index(text[at:], s.needles[0])
		if at += i; i < 0 {
			break
		} else if len(s.needles) > 8 {
			return nil
		}
		s.needles = append(s.needles, make([]byte, 4)) // the low half of an offset of 64 bits is the same bytes
		d.File.ByteOrder.PutUint32(s.needles[len(s.needles)-1], uint32(at))
	}
	d.searches[name] = s
	return s
}

// find yields the entries whose names have a key, in the order of the file.
func (d *Data) find(key string) iter.Seq[Named] {
	s := d.search(key)
	if s == nil {
		return d.names().chain(key)
	}
	return func(yield func(Named) bool) {
		for i := 0; ; i++ {
			for ; i == len(s.found.links); s.next++ {
				u := d.unit(s.next)
				if u == nil {
					return
				}
				if s.found.mentions = s.mentionsIn(u); s.found.mentions > 0 {
					s.found.scan(u.Root(), map[*Unit]bool{}, 0)
				}
			}
			if !yield(s.found.links[i].named()) {
				return
			}
		}
	}
}

// mentionsIn counts the places in a unit that may be the name. They may overlap.
func (s *search) mentionsIn(u *Unit) (n int) {
	for _, needle := range s.needles {
		for rest := u.info[u.start:]; ; n++ {
			i := bytes.Index(rest, needle)
			if i < 0 {
				break
			}
			rest = rest[i+1:]
		}
	}
	return n
}

// unit returns the nth unit of .debug_info, or nil. A compressed section is inflated only as far as that.
func (d *Data) unit(n int) *Unit {
	for src := d.own; n >= len(src.units); {
		r := src.sized(secInfo, uint64(d.listed))
		if d.allListed = d.allListed || !r.More(); d.allListed {
			return nil
		}
		u := src.readUnit(secInfo, &r)
		if d.listed, d.allListed = r.Pos, u == nil; u != nil {
			src.units, src.ends = append(src.units, u), append(src.ends, len(u.info))
		}
	}
	return d.own.units[n]
}

// Units returns all but the type units.
func (d *Data) Units() []*Unit {
	if d.units == nil {
		for n := 0; d.unit(n) != nil; {
			n++
		}
		d.addTypeUnits(slices.Concat(d.own.units, d.own.readUnits(secTypes, d.section(secTypes))))
		d.units = slices.DeleteFunc(append([]*Unit{}, d.own.units...), func(u *Unit) bool { return u.isType })
	}
	return d.units
}

// listedAt returns the unit that .debug_aranges gives for pc, or nil. That saves opening every unit.
func (d *Data) listedAt(pc uint64) *Unit {
	for r := d.own.reader(secAranges, 0); r.More(); {
		start := r.Pos
		end, offsetSize := r.Length()
		r.Uint(2)
		offset, size := r.Uint(offsetSize), int(r.Byte())
		if size != 4 && size != 8 {
			break
		}
		for r.Pos = start + (r.Pos+1-start+2*size-1)/(2*size)*2*size; r.Pos+2*size <= end; {
			if low, length := r.Uint(size), r.Uint(size); pc-low < length && d.File.IsCode(low) {
				u := d.own.unitAt(offset)
				if u != nil && slices.ContainsFunc(u.code(), func(r Range) bool { return r.Contains(pc) }) {
					return u
				}
				return nil
			}
		}
		r.Pos = end
	}
	return nil
}
