package dwarf

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/cqct/cqct/internal/debuginfo/objfile"
)

// join turns a skeleton, which is all that -gsplit-dwarf leaves in the program,
// into its full unit. If that cannot be found, the skeleton still gives lines.
func (u *Unit) join() {
	u.joined = true
	d, root := u.data, u.entry(u.first)
	name := cmp.Or(root.Attr(attrDwoName).String(), root.Attr(attrGNUDwoName).String())
	if name == "" || u.source.split {
		return
	}
	id := u.splitID()
	full := d.packed().unit(id)
	if full == nil {
		var err error
		if full, err = d.loose(u.Dir(), name, id); err != nil {
			u.Missing, d.Err = err, cmp.Or(d.Err, err)
			return
		}
	}
	skeleton := *u
	*u = *full
	u.joined, u.skeleton, u.lines = true, &skeleton, skeleton.lines
	u.base, u.addrBase = skeleton.base, skeleton.addrBase
	if u.open(); u.version < 5 {
		u.rnglistBase = u.stub().Attr(attrGNURangesBase).N
	}
	u.source.units[slices.Index(u.source.units, full)], u.source.label = u, fmt.Sprintf("%x_", id)
}

// splitID returns the number that a skeleton shares with its full unit.
func (u *Unit) splitID() uint64 { return cmp.Or(u.id, u.entry(u.first).Attr(attrGNUDwoID).N) }

// openSplit sets the bases that a split unit does not state: each table's is just past its header.
func (u *Unit) openSplit() {
	if u.version >= 5 {
		length := uint64(2*u.offsetSize - 4)
		u.strBase, u.rnglistBase, u.loclistBase = length+4, length+8, length+8
	}
}

// loose returns a full unit from its .dwo file.
func (d *Data) loose(dir, name string, id uint64) (full *Unit, err error) {
	var types []*Unit
	_, err = d.finder.SplitFile(d.program, dir, name, d.pack.tried, func(f *objfile.File) string {
		types = nil
		// gcc gives each type unit a section of its own.
		for _, s := range []section{secInfo, secTypes} {
			parts, err := f.Parts(sectionNames[s] + ".dwo")
			if err != nil {
				return err.Error()
			}
			src := &source{data: d, file: f, split: true}
			for _, part := range parts {
				units := src.readUnits(s, part)
				for _, u := range units {
					if u.isType {
						types = append(types, u)
					} else if u.splitID() == id {
						full = u
						src.list(units)
					}
				}
			}
		}
		if full == nil {
			return "it is from another compilation"
		}
		return ""
	})
	if err == nil {
		d.addTypeUnits(types)
	}
	return full, err
}

// addTypeUnits takes in the type units whose signatures are new.
func (d *Data) addTypeUnits(units []*Unit) {
	for _, u := range units {
		if u.isType && d.signatures[u.id] == nil {
			d.signatures[u.id], d.typeUnits = u, append(d.typeUnits, u)
		}
	}
}

// allUnits returns the units of every kind, having joined those that are split.
func (d *Data) allUnits() []*Unit {
	for _, u := range d.Units() {
		u.Root()
	}
	return slices.Concat(d.Units(), d.typeUnits)
}
