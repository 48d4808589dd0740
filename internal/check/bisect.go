package check

import (
	"cmp"
	"errors"
	"fmt"
	"math/bits"
	"time"

	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/target"
)

// runTo replays to a hit, unless a timer stops the run and sets expired first.
func (s *search) runTo(n int, expired *bool) (*control.Frame, error) {
	if expired == nil { // a program that waits for another to write to their shared memory would wait for ever
		expired = new(false)
		defer s.t.After(5*s.ran+3*time.Second, func() error {
			*expired = true
			s.t.Stop()
			return nil
		}).Cancel()
	}
	err := s.clock.StopAt(n)
	for s.hit = nil; err == nil && (s.hit == nil || s.clock.Hits < n); {
		if s.hit = nil; expired != nil && *expired {
			return nil, errExpired
		}
		_, err = control.Run(s.t)
	}
	return s.hit, err
}

var errExpired = errors.New("the replay took far longer than the run, so it has diverged; the program may share memory with another")

// revisit replays from a waypoint to a hit.
func (s *search) revisit(from waypoint, n int) (*control.Frame, error) {
	if err := s.tape.Restore(from.Checkpoint); err != nil {
		return nil, err
	}
	if n == from.Hits {
		return s.t.TopAt(from.place)
	}
	return s.runTo(n, nil)
}

// fatal reports whether an error ends the check, and not just the use of the recording.
func fatal(err error) bool {
	_, own := errors.AsType[invariantError](err)
	return own || errors.Is(err, target.ErrWoken)
}

// checkLast goes back to check the latest hit, since no other may come.
func (s *search) checkLast() error {
	n := s.clock.Hits
	if s.tape == nil || s.always || s.good == n {
		return nil
	}
	s.timer.Cancel()
	s.ran = time.Since(s.marked)
	s.progress("going back to the last hit, %d", n)
	var broken Broken
	f, err := s.revisit(s.mark, n)
	if err == nil {
		broken, err = s.try(f, false)
	}
	switch {
	case fatal(err):
		return err
	case err != nil:
		s.why = err
	case broken != "":
		return s.investigate(f, n, broken)
	default:
		s.good = n
	}
	if err = s.tape.Present(); s.report.ending == "" {
		err = cmp.Or(err, s.clock.StopAt(0))
	}
	return err
}

// investigate reports a bad hit, and then improves on that as far as it can.
func (s *search) investigate(f *control.Frame, n int, broken Broken) error {
	r := s.report
	r.fail(f, n, broken)
	if r.LastGood = s.good; n == 1 {
		return s.drawUnchanged(f)
	}
	if s.tape == nil {
		r.Window = s.why.Error()
		return s.listChanges(f)
	}
	if !s.tape.InPast() {
		s.ran = time.Since(s.marked)
	}
	good, err := s.bisect(n, broken == Endless)
	if err == nil && r.Hit > 1 {
		err = s.findStores(good)
	}
	if good.Checkpoint != s.mark.Checkpoint {
		err = errors.Join(err, good.Close())
	}
	if err != nil && !fatal(err) {
		r.Window, r.Stores = err.Error(), []Store{}
		return s.tape.Present()
	}
	if err == nil && s.Stay {
		err = s.tape.HandOver()
	}
	return err
}

// bisect finds the first bad hit, given a bad one, and returns a waypoint at the hit before.
func (s *search) bisect(bad int, endless bool) (at waypoint, err error) {
	r, at := s.report, s.mark
	// moveTo makes the player, which is at a good hit, the waypoint.
	moveTo := func(f *control.Frame) error {
		c, err := s.tape.Fork()
		if err != nil {
			return err
		}
		if at.Checkpoint != s.mark.Checkpoint {
			err = at.Close()
		}
		at = waypoint{c, f.Place}
		return err
	}
	for high, sure, onward := bad, true, false; high-s.good > 1 || !sure; {
		n := s.good + (high-s.good+1)/2
		s.progress("it holds at hit %d and not at %d; %d checks to go", s.good, high, bits.Len(uint(high-s.good-1)))
		var f *control.Frame
		if onward {
			f, err = s.runTo(n, nil)
		} else {
			f, err = s.revisit(at, n)
		}
		if err != nil {
			return at, err
		}
		hasty := endless && n < high
		broken, err := s.try(f, hasty)
		if onward = broken == ""; err == nil && onward {
			if s.good, r.LastGood, err = n, n, moveTo(f); n == high { // haste had misjudged it
				high, sure = r.Hit, true
			}
		} else if err == nil {
			if high, sure = n, !hasty || broken != Endless; sure {
				r.fail(f, n, broken)
			}
		}
		if err != nil {
			return at, err
		}
	}
	if at.Hits < s.good {
		f, err := s.revisit(at, s.good)
		if err != nil {
			return at, err
		}
		err = moveTo(f)
		return at, err
	}
	if at.Hits > s.good && s.good > 0 {
		return at, fmt.Errorf("the recording starts after hit %d", s.good)
	}
	return at, nil
}
