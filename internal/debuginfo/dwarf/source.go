package dwarf

import (
	"cmp"
	"sort"

	"github.com/cqct/cqct/internal/debuginfo/objfile"
)

type section int

const (
	secInfo section = iota
	secTypes
	secAbbrev
	secStr
	secLineStr
	secStrOffsets
	secAddr
	secLine
	secRanges
	secRnglists
	secLoc
	secLoclists
	secMacro
	secMacinfo
	secAranges
	numSections
)

var sectionNames = [numSections]string{".debug_info", ".debug_types", ".debug_abbrev", ".debug_str", ".debug_line_str",
	".debug_str_offsets", ".debug_addr", ".debug_line", ".debug_ranges", ".debug_rnglists", ".debug_loc", ".debug_loclists",
	".debug_macro", ".debug_macinfo", ".debug_aranges"}

// A source is the sections in which the offsets of some units count: those of
// a debug file, of a .dwo file, or one unit's share of a .dwp file.
type source struct {
	data  *Data
	file  *objfile.File
	split bool
	label string // sets its offsets apart from those of the module's other sources

	sections [numSections][]byte
	loaded   [numSections]bool
	units    []*Unit // of .debug_info
	ends     []int   // where each ended when it was listed; joining changes a unit
	abbrevs  map[abbrevKey]*abbrevTable
}

func (src *source) section(s section) []byte {
	if !src.loaded[s] {
		src.load(s)
	}
	return src.sections[s]
}

func (src *source) load(s section) {
	var err error
	switch {
	case !src.split:
		src.sections[s], err = src.file.Contents(sectionNames[s])
	case s == secAddr, s == secRanges: // addresses need the linker, so they stay with the program
		src.sections[s] = src.data.section(s)
	default:
		src.sections[s], err = src.file.Contents(sectionNames[s] + ".dwo")
	}
	src.loaded[s], src.data.Err = true, cmp.Or(src.data.Err, err)
}

func (src *source) reader(s section, offset uint64) Reader {
	return Reader{Data: src.section(s), Pos: int(offset), Big: src.file.Arch.ABI.Big}
}

// sized returns a reader of a unit or a table that starts with its length. Nothing after that may be read.
func (src *source) sized(s section, offset uint64) Reader {
	if src.split || src.loaded[s] {
		return src.reader(s, offset)
	}
	const longestLength = 12
	stream := src.file.Stream(sectionNames[s])
	r := Reader{Data: stream.Data, Pos: int(offset), Big: src.file.Arch.ABI.Big}
	_ = stream.Fill(r.Pos + longestLength) // the next says so too
	end, _ := new(r).Length()
	if err := stream.Fill(end); err != nil {
		src.data.Err, r.Data = cmp.Or(src.data.Err, err), nil
	}
	return r
}

// unitAt returns the unit that holds an offset in .debug_info, or nil.
func (src *source) unitAt(offset uint64) *Unit {
	for d := src.data; src == d.own && uint64(d.listed) <= offset && d.unit(len(src.units)) != nil; {
	}
	if i := sort.Search(len(src.units), func(i int) bool { return uint64(src.ends[i]) > offset }); i < len(src.units) {
		return src.units[i]
	}
	return nil
}

// at returns the entry at an offset in .debug_info.
func (src *source) at(offset uint64) Entry {
	if u := src.unitAt(offset); u != nil {
		return u.entry(int(offset))
	}
	return Entry{}
}

// list makes units those that at searches.
func (src *source) list(units []*Unit) {
	src.units, src.ends = units, make([]int, len(units))
	for i, u := range units {
		src.ends[i] = len(u.info)
	}
}
