package check

import (
	"errors"

	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/target"
)

// Where a program rewrites a large heap, each checkpoint and each replay comes to copy all of it. So there are as few as can be.

// isHeavy reports whether this is such a program, and nobody will want its past afterwards.
func (s *search) isHeavy() bool {
	return !s.Stay && s.sharing == nil && s.tape.Rewritten() >= smallProcess
}

// moveMarkUp replaces the checkpoints with a milestone some way before the last good hit, given a later hit that may be bad.
// The replay that makes it takes over the pages of the last checkpoint, and so copies nothing.
func (s *search) moveMarkUp(bad int) error {
	back := s.good - max(bad-s.good, habitWindow) // which leaves good hits to learn from
	if back <= s.mark.Hits || len(s.milestones) > 0 {
		return nil
	}
	if err := s.tape.Restore(s.mark.Checkpoint); err != nil {
		return err
	}
	if err := errors.Join(s.origin.Close(), s.earlier.Close(), s.mark.Close()); err != nil {
		return err
	}
	f, err := s.runTo(back, nil)
	if err != nil {
		return err
	}
	c, err := s.tape.Fork()
	if err != nil {
		return err
	}
	s.milestones = []waypoint{{c, f.Place, s.mark.made}}
	return nil
}

// tryHeavyEnd is tryLatest for such a program that is exiting, and whose other hits are not to be checked. What the invariant says now is only a guess at what it said at the last hit.
// If it holds, the replay is unlikely to be needed twice. If not, the first replay may as well begin the search.
func (s *search) tryHeavyEnd() (*control.Frame, Broken, error) {
	switch sound, err := s.seemsSound(); {
	case errors.Is(err, target.ErrWoken):
		return nil, "", err
	case !sound:
		return s.strideToLatest()
	}
	from := s.mark
	if err := s.tape.Restore(from.Checkpoint); err != nil {
		return nil, "", err
	}
	if s.earlier != from && s.tape.Has(s.earlier.Checkpoint) { // the replay then has those pages to itself
		s.mark = s.earlier
		if err := s.tape.Drop(from.Checkpoint); err != nil {
			return nil, "", err
		}
	}
	return s.tryOnward(s.hits)
}

// seemsSound reports whether the invariant holds where the real process is, between hits.
func (s *search) seemsSound() (bool, error) {
	top, err := s.t.Top(nil)
	if err != nil {
		return false, err
	}
	broken, err := s.try(s.frameOfWhere(top), true)
	return err == nil && broken == "", err
}

// strideToLatest replays to the last good hit, and then checks some on the way to the latest. It stops at the first that is bad.
func (s *search) strideToLatest() (f *control.Frame, broken Broken, err error) {
	if err := s.moveMarkUp(s.hits); err != nil {
		return nil, "", err
	}
	if _, err := s.revisit(s.latestWaypoint(), max(s.good, s.latestWaypoint().Hits)); err != nil {
		return nil, "", err
	}
	stride := (s.hits-s.good)/s.partsOf(s.hits-s.good) + 1
	for {
		n := min(s.clock.Hits+stride, s.hits)
		if f, broken, err = s.tryOnward(n); err != nil || broken != "" || n == s.hits {
			return f, broken, err
		}
		s.note(n, true)
	}
}

// tryOnward checks a later hit of the replay.
func (s *search) tryOnward(n int) (*control.Frame, Broken, error) {
	f, err := s.runTo(n, nil)
	if err != nil {
		return nil, "", err
	}
	broken, err := s.try(f, false)
	return f, broken, err
}
