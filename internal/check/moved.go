package check

import (
	"bytes"
	"slices"

	"github.com/cqct/cqct/internal/target"
)

// Damage may have been done elsewhere, and only copied to where the check met it: by realloc, memcpy or the assignment of a struct.

// origins returns where a write may have copied a changed field from: near what a register points at, with the same bytes around it.
func (v *interval) origins(w *write, f field) (from []span) {
	const context, reach, general, enough = 16, 256, 16, 4
	regs, err := w.frame.Thread.Regs()
	if err != nil {
		return nil
	}
	near := make([]byte, 2*reach)
	for _, start := range []uint64{f.Addr, f.Addr + f.size - context} { // the copy may have come only as far as the field, from either end
		pattern := make([]byte, context)
		if v.t.Read(start, pattern) != nil || bytes.Count(pattern, pattern[:1]) == context {
			continue
		}
		for _, pointer := range regs.Values[:general] {
			base := pointer&^3 - reach
			if v.t.Read(base, near) != nil {
				base = pointer &^ 3
			}
			if v.t.Read(base, near) != nil {
				continue
			}
			for i := 0; i+context <= len(near); i++ {
				at := base + uint64(i) + f.Addr - start
				if at != f.Addr && bytes.HasPrefix(near[i:], pattern) && v.writable(at) && !slices.Contains(from, span{at, at + f.size}) {
					from = append(from, span{at, at + f.size})
				}
			}
		}
	}
	return from[:min(len(from), enough)]
}

func (v *interval) writable(addr uint64) bool {
	return slices.ContainsFunc(v.maps, func(m target.Mapping) bool { return m.Write && m.Range().Overlaps(addr, 1) })
}

// elsewhere returns the memory that is not watched yet, and from which the damage may have come.
// That is what the copies which seem guilty have copied, and if nothing else is, what the check read at the good hit.
func (v *interval) elsewhere(found finding) ([]span, error) {
	var spans []span
	explained, suspicious := false, false
	for _, c := range found.guilty {
		for _, s := range c.read() {
			spans = append(spans, s.origins...)
			explained = explained || s.origins == nil && s.novelty < rare
			suspicious = suspicious || s.novelty < rare
		}
	}
	if explained {
		return nil, nil
	}
	if old := without(v.goodRead, v.read); old != nil && !suspicious {
		if err := v.tape.Restore(v.from.Checkpoint); err != nil {
			return nil, err
		}
		start := contents(v.t, old)
		if _, err := v.runTo(v.report.Hit, nil); err != nil {
			return nil, err
		}
		spans = append(spans, widen(changed(old, start, contents(v.t, old)), old)...)
	}
	return without(merge(spans), v.read), nil
}

// widen returns some spans grown to whole words, within others that hold them.
func widen(spans, within []span) []span {
	for i, s := range spans {
		outer := within[firstAbove(within, s.low)]
		spans[i] = span{max(s.low&^7, outer.low), min((s.high+7)&^7, outer.high)}
	}
	return spans
}

// excuseCopies takes the suspicion off the stores that only carried what an earlier guilty one had done.
func excuseCopies(guilty []culprit) {
	for _, c := range guilty {
		for _, s := range c {
			carried := func(o culprit) bool {
				first := o.head()
				return first.n < s.n && first.novelty < rare && slices.ContainsFunc(s.origins, func(from span) bool { return first.addr-from.low < from.high-from.low })
			}
			if slices.ContainsFunc(guilty, carried) {
				s.novelty, s.carried = routine, true
			}
		}
	}
}
