package dwarf

import (
	"errors"

	"github.com/cqct/cqct/internal/debuginfo/objfile"
)

// A pack is a .dwp file: the .dwo files of a program in one, with an index of each unit's share of each section.
type pack struct {
	units map[uint64]*source
	tried []string // where it was looked for, to tell a user if a unit is not in it
}

// packed returns the program's pack, which is empty if it has none.
func (d *Data) packed() *pack {
	if d.pack != nil {
		return d.pack
	}
	d.pack = &pack{}
	f, err := d.finder.PackFile(d.program, d.File)
	if missing, ok := errors.AsType[*objfile.NotFound](err); ok {
		d.pack.tried = missing.Tried
		return d.pack
	}
	d.pack.tried = []string{f.Path + " (it lacks this unit)"}
	d.pack.units = map[uint64]*source{}
	d.readPackIndex(f, ".debug_cu_index", func(id uint64, src *source) { d.pack.units[id] = src })
	d.readPackIndex(f, ".debug_tu_index", func(_ uint64, src *source) {
		for _, s := range []section{secInfo, secTypes} {
			d.addTypeUnits(src.readUnits(s, src.section(s)))
		}
	})
	return d.pack
}

// unit returns a full unit, or nil.
func (p *pack) unit(id uint64) *Unit {
	src := p.units[id]
	if src == nil {
		return nil
	}
	if src.list(src.readUnits(secInfo, src.section(secInfo))); len(src.units) == 0 {
		return nil
	}
	return src.units[0]
}

// packColumns gives the sections by their numbers in an index, for each version of it.
var packColumns = map[uint64]map[uint64]section{
	2: {1: secInfo, 2: secTypes, 3: secAbbrev, 4: secLine, 5: secLoc, 6: secStrOffsets, 7: secMacinfo, 8: secMacro},
	5: {1: secInfo, 3: secAbbrev, 4: secLine, 5: secLoclists, 6: secStrOffsets, 7: secMacro, 8: secRnglists},
}

// readPackIndex calls add for each row of an index (DWARF 5, section 7.3.5.3).
func (d *Data) readPackIndex(f *objfile.File, name string, add func(id uint64, src *source)) {
	data, err := f.Contents(name)
	if len(data) == 0 && err == nil {
		return
	}
	r := Reader{Data: data, Big: f.Arch.ABI.Big}
	first, second := r.Uint(2), r.Uint(2) // the version has two bytes or four
	known := packColumns[first|second]
	columns, rows, slots := r.Uint(4), r.Uint(4), r.Uint(4)
	table := func(size uint64) Reader { return Reader{Data: r.Bytes(size), Big: r.Big} }
	ids, numbers, kinds, offsets, sizes := table(8*slots), table(4*slots), table(4*columns), table(4*columns*rows), table(4*columns*rows)
	if r.Bad || known == nil || columns > 16 {
		d.damaged("%s of %s has a bad header", name, f.Path)
		return
	}
	whole := &source{data: d, file: f, split: true}
	for range slots {
		id, row := ids.Uint(8), numbers.Uint(4)
		if row == 0 {
			continue
		}
		src := &source{data: d, file: f, split: true}
		for _, s := range known {
			src.loaded[s] = true
		}
		src.loaded[secTypes] = true
		kinds.Pos, offsets.Pos, sizes.Pos = 0, int(4*columns*(row-1)), int(4*columns*(row-1))
		for range columns {
			s, ok := known[kinds.Uint(4)]
			if offset, size := offsets.Uint(4), sizes.Uint(4); ok {
				share := whole.reader(s, offset)
				if src.sections[s] = share.Bytes(size); share.Bad || offsets.Bad {
					d.damaged("%s of %s points outside %s.dwo", name, f.Path, sectionNames[s])
					return
				}
			}
		}
		add(id, src)
	}
}
