package control

import (
	"fmt"
	"slices"

	"github.com/cqct/cqct/internal/target"
)

// hit runs the handlers of the sites at which a thread has stopped.
func (t *Target) hit(trap target.Stop) error {
	t.breaks.skipHit = false
	for _, s := range alarmsFirst(t.breaks.sites[trap.Addr]) {
		b := s.breakpoint
		unheard := trap.Repeat && !b.goal || trap.Guest && !t.family.following && !b.bare
		if b.removed || t.ended != nil || t.breaks.skipHit || unheard || !t.plants(b) {
			continue
		}
		counts, err := s.counts(trap.Thread)
		if err == nil && counts {
			err = s.arrive(trap.Thread)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// alarmsFirst orders sites so that none counts or hears of an arrival that an alarm then takes back. Those of When stay ahead.
func alarmsFirst(sites []*site) []*site {
	if len(sites) < 2 {
		return sites
	}
	rank := func(s *site) int {
		switch b := s.breakpoint; {
		case b.counter != nil && b.ringsNext():
			return 1
		case b.counter == nil && b.bare:
			return 0
		}
		return 2
	}
	return slices.SortedStableFunc(slices.Values(sites), func(a, b *site) int { return rank(a) - rank(b) })
}

func (s *site) arrive(thread target.Thread) error {
	b, t := s.breakpoint, s.breakpoint.target
	if !b.internal {
		t.place = s.Place
	}
	top := t.Top
	if b.bare {
		top = t.bareTop
	}
	f, err := top(thread)
	if err != nil {
		return err
	}
	if s.condition != nil {
		if holds, err := s.condition.Value(f); err != nil {
			return &ConditionError{b.spec.text, b.spec.condition, err}
		} else if holds == 0 {
			return nil
		}
	}
	if b.counter != nil {
		if due, err := s.count(f); err != nil || !due {
			return err
		}
	}
	return t.tell(b.internal || b.Own, f, func() error {
		if b.counter == nil {
			b.Hits++
		}
		if b.handler == nil {
			t.Stop()
			return nil
		}
		return b.handler(f)
	})
}

// A ConditionError reports that a breakpoint's condition could not be evaluated.
type ConditionError struct {
	Where, Condition string
	Err              error
}

func (e *ConditionError) Error() string {
	return fmt.Sprintf("cannot evaluate %q at %s: %v", e.Condition, e.Where, e.Err)
}
func (e *ConditionError) Unwrap() error { return e.Err }
