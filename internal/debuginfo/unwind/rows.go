package unwind

import (
	"github.com/cqct/cqct/internal/debuginfo/dwarf"
)

// Rows yields every row of the file's main table, with the addresses at which it holds. A row is good until the next.
func (t *Table) Rows(yield func(dwarf.Range, *Row) bool) {
	s := t.sections[0]
	if len(s.data) == 0 {
		t.find(0) // which turns to .debug_frame
		s = t.sections[len(t.sections)-1]
	}
	for at := 0; at+4 <= len(s.data) && (!s.eh || string(s.data[at:at+4]) != "\x00\x00\x00\x00"); {
		var f fde
		if f, at = s.entry(at); f.cie == nil {
			continue
		}
		x, err := s.begin(f)
		for err == nil && x.loc < f.High {
			from := x.loc
			if err = x.run(x.rest, from); x.loc == from {
				x.loc = f.High
			}
			if err == nil && !yield(dwarf.Range{Low: from, High: min(x.loc, f.High)}, &x.row) {
				return
			}
		}
	}
}

// Rule returns how the caller's register n is found, and whether the row says.
func (row *Row) Rule(n int) (Rule, bool) {
	rule, ok := row.rules[n]
	return rule, ok
}
