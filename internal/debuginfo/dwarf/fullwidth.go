package dwarf

import (
	"regexp"

	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/debuginfo/csource"
)

// Old releases of clang describe a bit-field that is as wide as its type as a plain member, even where packing starts it in the
// middle of a byte. Unnamed bit-fields are not described at all. So only the byte in which it starts is given. The members around
// it often leave it one place; where they do not, the source says which.

var oldClang = regexp.MustCompile(`clang version (\d|1[0-5])\.`)

// A packing is the members of a struct, each with its entry. A variant of Rust's has none, and is not clang's.
type packing struct {
	owner   Entry
	entries []Entry
	fields  []ctype.Field
	size    int64
}

// placeFullWidth mends those members.
func (p packing) placeFullWidth() {
	if len(p.entries) != len(p.fields) || !oldClang.MatchString(p.owner.Unit.producer()) {
		return
	}
	// How many bits each could lie further on, before it met a member that cannot move.
	slack, limit := make([]int64, len(p.fields)), 8*p.size
	for i := len(p.fields) - 1; i >= 0; i-- {
		f := p.fields[i]
		if !mayBeFullWidth(f) {
			limit = firstBit(f)
			continue
		}
		slack[i] = limit - endBit(f)
		limit = firstBit(f) + min(max(slack[i], 0), 7)
		if slack[i] > 8 { // that is padding
			limit, slack[i] = firstBit(f), 0
		}
	}
	for i := range p.fields {
		if mayBeFullWidth(p.fields[i]) {
			p.place(i, slack[i])
		}
	}
}

func mayBeFullWidth(f ctype.Field) bool {
	kind := f.Type.Strip().Kind
	return !f.NoOff && !f.Inherited && f.Type.Kind != ctype.Bitfield && (kind == ctype.Basic || kind == ctype.Enum) && f.Type.Strip().Rep.IsInt()
}

func firstBit(f ctype.Field) int64 {
	if f.Type.Kind == ctype.Bitfield {
		return 8*f.Off + int64(f.Type.Pos)
	}
	return 8 * f.Off
}

func endBit(f ctype.Field) int64 {
	if f.Type.Kind == ctype.Bitfield {
		return firstBit(f) + int64(f.Type.Width)
	}
	size, _ := f.Type.Sizeof() // one that has none is taken to be empty
	return 8 * (f.Off + size)
}

// place finds the bit at which a member starts, given its slack.
func (p packing) place(i int, slack int64) {
	f, before := &p.fields[i], ctype.Field{Type: p.owner.Unit.data.Model.Void}
	end := int64(0) // of the member before
	if i > 0 {
		before = p.fields[i-1]
		end = endBit(before)
	}
	shift := int64(0)
	if before.Type.Kind == ctype.Bitfield && end/8 == f.Off {
		shift = end % 8
	}
	if shift == slack || shift == 0 && slack < 0 {
		p.shift(f, shift)
		return
	}
	isBitfield, unnamed, counted := p.declared(i)
	at := max(end+unnamed, 8*f.Off)
	switch {
	case !isBitfield && shift == 0:
	case isBitfield && counted && before.Type.Kind != ctype.Undef && at/8 == f.Off:
		p.shift(f, at%8)
	default:
		f.Type = undefined("<bit-field that this clang does not place within its byte, nor can its source>")
	}
}

func (p packing) shift(f *ctype.Field, bits int64) {
	if bits != 0 {
		f.Type = p.owner.Unit.data.Model.Bitfield(f.Type, 8*f.Type.Strip().Rep.Size(), int(bits))
	}
}

// declared asks the source about a member.
func (p packing) declared(i int) (isBitfield bool, unnamed int64, counted bool) {
	e, previous := p.entries[i], p.owner
	if i > 0 {
		previous = p.entries[i-1]
	}
	return csource.Member{Name: e.Name(), Previous: previous.Name(), First: i == 0}.Declared(sourceBetween(previous, e))
}

// sourceBetween returns the lines from one entry's declaration to another's, or only the latter's.
func sourceBetween(first, last Entry) string {
	path := last.Attr(AttrDeclFile).FileOf()
	from, to := first.Attr(AttrDeclLine).N, last.Attr(AttrDeclLine).N
	if from == 0 || from > to || first.Attr(AttrDeclFile).FileOf() != path {
		from = to
	}
	return csource.Lines(path, from, to)
}
