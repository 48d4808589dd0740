package control

import (
	"errors"
	"maps"
	"slices"

	"github.com/cqct/cqct/internal/debuginfo"
	"github.com/cqct/cqct/internal/target"
)

// Splice puts splices in a target, but for those that are refused, and returns the breakpoint that stands for them. It adds to refused
// any that it must leave out. The probes of those are traps, as are the probes of any that is dissolved later. At a trap the
// handler runs, with a frame that has no names or lines. A child does not inherit the breakpoint.
func (t *Target) Splice(all []*target.Splice, refused map[*target.Splice]error, handler Handler) (*Breakpoint, error) {
	if err := t.still(); err != nil {
		return nil, err
	}
	var wanted []*target.Splice
	interrupted := t.interruptedAt()
	for _, s := range all {
		if slices.ContainsFunc(interrupted, s.Inside) {
			refused[s] = errors.New("a signal handler will return to the instructions that a jump would cover")
		}
		if refused[s] == nil {
			wanted = append(wanted, s)
		}
	}
	more, err := t.Process.(target.Splicer).Splice(wanted)
	if err != nil {
		return nil, err
	}
	maps.Copy(refused, more)
	t.invalidate() // a thread may have been stepped
	b := &Breakpoint{target: t, internal: true, bare: true, handler: handler}
	t.breaks.all = append(t.breaks.all, b)
	for _, s := range all {
		for _, addr := range s.Probes {
			probe := &site{Site: debuginfo.Site{Place: t.barePlace(addr)}, breakpoint: b}
			b.sites = append(b.sites, probe)
			t.breaks.sites.add(probe)
			if refused[s] == nil {
				continue
			}
			if err := b.plant(addr); err != nil {
				return b, err
			}
		}
	}
	return b, nil
}

// Dissolve turns the probes of some splices into traps. A target that has ended has none.
func (t *Target) Dissolve(all []*target.Splice, why error) error {
	if err := t.still(); err != nil {
		return err
	}
	return t.Process.(target.Splicer).Dissolve(all, why)
}
