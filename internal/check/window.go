package check

import "github.com/cqct/cqct/internal/control"

// listChanges reports how what the check read differs from when it last held.
func (s *search) listChanges(f *control.Frame) error {
	r, _, err := s.observe(f, s.report.Message == string(Endless))
	r.noteArrays(f)
	if err == nil && s.Draw {
		defer s.draw(f, r, &s.kept, s.keptRead)
	}
	if s.report.LastGood = max(s.report.LastGood, s.keptHit); err != nil || s.keptHit == 0 {
		return err
	}
	c, near, done := change{&s.kept, s.t}, pointees([]*control.Frame{f}), uint64(0)
	s.report.ChangedSince = s.keptHit
	both := without(r.spans, without(r.spans, s.keptRead)) // the rest may have been some other block's
	for i, now := range contents(s.t, both) {
		before, low := make([]byte, len(now)), both[i].low
		if s.kept.Read(low, before) != nil {
			continue
		}
		differing(before, now, func(from, to int) {
			for addr := max(low+uint64(from), done); addr < low+uint64(to); addr = done {
				if done = addr + 8; len(s.report.Changes) == maxListed {
					s.report.unlisted++
					continue
				}
				found := r.fieldAt(s.t, addr, c, near)
				s.report.Changes, done = append(s.report.Changes, found.describe(c)), max(found.Addr+found.size, addr+1)
			}
		})
	}
	return nil
}
