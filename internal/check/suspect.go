package check

import (
	"fmt"
	"path/filepath"
	"slices"

	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/replay/log"
	"github.com/cqct/cqct/internal/target"
)

// A suspect is a write that has been seen, or the part of one that changed one field.
type suspect struct {
	n      int // of the write
	source source
	pieces []piece
	split  bool // the write has other parts
	freed  bool // it is a call of free
	phase  phase
	latent bool // what it changed was not part of the structure when the invariant last held

	// read says that it changed what the failing check read, or if not direct, from where that may have been copied. Only then is the rest set.
	read, direct bool
	part
	stack  []control.Call
	depth  int // of the user's own frame
	thread int

	path         string   // the lines of the user's own calls
	instructions []uint64 // at which those are, innermost first
	wild         bool     // it has made a pointer point to nothing
	novelty      novelty
	ifGuilty     novelty // of a call of free that is taken for an earlier owner's

	asUsual bool // the check passes if it changes its field by the usual amount

	relays  bool   // its line is new, and the value may have been made by another
	merged  bool   // the optimiser may have made one instruction of it and another line's store
	origins []span // from which it may have copied the field
	carried bool   // it did, and an earlier store is to blame

	foreign bool // another process made it, in one of some turns
	turns   []log.Turn
	away    *awayStore // which store of that process it is, once that is known
}

// A part is a write's change to one field.
type part struct {
	addr  uint64 // of the first byte that it changed
	field field
	change
}

func (s *suspect) place() string {
	return fmt.Sprintf("%s:%d", filepath.Base(s.source.file), s.source.line)
}

// changedBy returns a suspect whose undoing leaves its field changed by some amount, if all of the field is in some spans.
func (s *suspect) changedBy(amount int64, spans []span) (*suspect, bool) {
	f := s.field
	was, now := make([]byte, f.size), make([]byte, f.size)
	if f.size > 8 || without([]span{{f.Addr, f.Addr + f.size}}, spans) != nil || s.before.Read(f.Addr, was) != nil || s.after.Read(f.Addr, now) != nil {
		return nil, false
	}
	ctype.PutUint(was, ctype.Uint(was, false)+uint64(amount), false)
	other := *s
	other.pieces, other.split = []piece{{f.Addr, was, now}}, true
	return &other, true
}

// maxFields is into how many a write is taken apart. A wider one is a memset or a read, and its first field stands for it.
const maxFields = 16

// fieldsOf returns a write's changes to the fields that are in some spans.
func (v *interval) fieldsOf(w *write, spans []span, near []target.Object) (parts []part) {
	if w.isFree() {
		return v.freedPart(w, spans)
	}
	done := uint64(0)
	for _, p := range w.pieces {
		end := p.addr + uint64(len(p.old))
		for at := max(p.addr, done); at < end && len(parts) <= maxFields; at = done {
			i := firstAbove(spans, at)
			if i == len(spans) || spans[i].low >= end {
				break
			}
			at = max(at, spans[i].low)
			c := v.around(w, at)
			f := v.names.fieldAt(v.t, at, c, near)
			parts, done = append(parts, part{at, f, c}), max(f.Addr+f.size, at+1)
		}
	}
	return parts
}

// around returns the memory near an address, just before a write and just after.
func (v *interval) around(w *write, addr uint64) change {
	const margin = 32
	after := &target.Bytes{Base: addr &^ (margin - 1), Data: make([]byte, margin)}
	for _, wider := range []*target.Bytes{after, {Base: after.Base - margin, Data: make([]byte, 3*margin)}} {
		if v.t.Read(wider.Base, wider.Data) == nil {
			after = wider
		}
	}
	before := &target.Bytes{Base: after.Base, Data: slices.Clone(after.Data)}
	for _, p := range w.pieces {
		if p.addr-before.Base < uint64(len(before.Data)) {
			copy(before.Data[p.addr-before.Base:], p.old)
		} else if before.Base-p.addr < uint64(len(p.old)) {
			copy(before.Data, p.old[before.Base-p.addr:])
		}
	}
	return change{before, after}
}

// suspect returns one for a write, or one for each field if a vector instruction or another process has changed several.
func (v *interval) suspect(w *write) []*suspect {
	whole := suspect{n: w.n, source: w.source, pieces: w.pieces, freed: w.isFree(), thread: w.frame.Thread.ID(), foreign: w.foreign, turns: w.turns}
	own, depth := ownFrame(w.frame)
	near := slices.Concat(pointees([]*control.Frame{own}), v.near)
	parts := v.fieldsOf(w, v.failing, near)
	whole.direct = parts != nil
	if !whole.direct {
		parts = v.fieldsOf(w, v.read, near)
	}
	if parts == nil {
		return []*suspect{&whole}
	}
	whole.read, whole.part = true, parts[0]
	if w.foreign {
		whole.stack, whole.thread = []control.Call{{Function: anotherProcess}}, 0
	} else {
		whole.stack, _ = stackOf(w.frame)
		whole.depth = depth
		whole.path, whole.instructions = v.callers(w.frame)
	}
	if len(parts) > maxFields || w.library {
		parts = parts[:1]
	}
	var all []*suspect
	for _, p := range parts {
		s := whole
		s.part, s.split, s.wild = p, len(parts) > 1, v.isWild(p)
		if s.split {
			s.pieces = within(w.pieces, span{p.field.Addr, p.field.Addr + p.field.size})
		}
		if !w.foreign && !s.freed && v.traced < maxTraced {
			v.traced++
			s.origins = v.origins(w, p.field)
		}
		all = append(all, &s)
	}
	return all
}

// maxTraced is of how many stores the origins are looked for.
const maxTraced = 512

// within returns the parts of some pieces that are in a span.
func within(pieces []piece, s span) (parts []piece) {
	for _, p := range pieces {
		low, high := max(p.addr, s.low), min(p.addr+uint64(len(p.old)), s.high)
		if low < high {
			parts = append(parts, piece{low, p.old[low-p.addr : high-p.addr], p.now[low-p.addr : high-p.addr]})
		}
	}
	return parts
}
