package check

import (
	"errors"
	"time"

	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/native"
)

// An invariant in C is checked by the replay itself, which stops only at a hit where it is not sure to hold.

var errUnfiltered = errors.New("the replay cannot check the hits by itself")

// A sweep is such a replay.
type sweep struct {
	*search
	timer *control.Timer

	firstHit  int
	startWork time.Duration

	// When the count of hits was last seen to change.
	seenHits int
	seenWork time.Duration
	seenAt   time.Time

	gaveUp error
}

// sweep checks all the hits that are left, unless it sees that this will not fit the budget.
func (s *search) sweep() (err error) {
	before := s.coverage
	defer func() {
		if err != nil && !fatal(err) && !errors.Is(err, errOverBudget) { // the replay is not to be trusted
			s.verified, s.sampled = before.verified, before.sampled
		}
	}()
	s.sampled = append([]int(nil), s.sampled...)
	if err := s.tape.Restore(s.origin.Checkpoint); err != nil {
		return err
	}
	if s.good = s.verified; s.verified > s.clock.Hits {
		if _, err := s.runTo(s.verified, nil); err != nil {
			return err
		}
	}
	w := &sweep{search: s, firstHit: s.verified, startWork: s.work(), seenWork: s.work(), seenAt: time.Now()}
	f, broken, err := w.run()
	if err != nil || broken == "" {
		return err
	}
	return s.investigateFromOrigin(f, s.clock.Hits, broken)
}

// run returns the first hit at which the invariant is broken, if there is one.
func (w *sweep) run() (*control.Frame, Broken, error) {
	filter := w.Native.Filter(w.t)
	w.clock.SetFilter(filter)
	defer w.clock.SetFilter(nil)
	if why := w.clock.Trapping(); why != nil && !errors.Is(why, native.ErrUnlinked) && len(w.clock.Addresses()) > 0 {
		return nil, "", errUnfiltered
	}
	w.watch()
	defer func() { w.timer.Cancel() }()
	for w.verified < w.hits {
		f, err := w.next()
		if err != nil {
			return nil, "", err
		}
		n := w.clock.Hits
		w.holdsUpTo(n - 1)
		if n == w.mark.Hits && w.mark.Checkpoint != w.origin.Checkpoint {
			if err := w.tape.Matches(w.mark.Checkpoint); err != nil {
				return nil, "", err
			}
		}
		if broken, err := w.tryHit(f, n, false); err != nil || broken != "" {
			return f, broken, err
		}
		if w.gaveUp != nil && w.verified < w.hits {
			return nil, "", w.gaveUp
		}
		if errors.Is(w.clock.Trapping(), native.ErrUnlinked) { // the libraries have changed, and the check has only now been linked again
			w.clock.SetFilter(filter)
		}
	}
	return nil, "", nil
}

// next runs to a hit that the filter does not let through, or to the latest checkpoint's or the last.
func (w *sweep) next() (*control.Frame, error) {
	goal := w.hits
	if w.mark.Hits > w.verified {
		goal = w.mark.Hits
	}
	if err := w.clock.StopAt(goal); err != nil {
		return nil, err
	}
	defer func() { w.hit = nil }()
	for w.hit = nil; w.hit == nil; {
		if errors.Is(w.gaveUp, errExpired) {
			return nil, w.gaveUp
		}
		if _, err := control.Run(w.t); err != nil {
			return nil, err
		}
	}
	return w.hit, nil
}

// watch looks at the progress now and then. It stops a replay whose count stands still, since a check that goes round a cycle is then given up.
func (w *sweep) watch() {
	const every, leastStall, factor = 50 * time.Millisecond, 200 * time.Millisecond, 4
	w.timer = w.t.After(every, func() error {
		w.watch()
		w.t.ReadCounts()
		hits, work := w.clock.Hits, w.work()
		stalled := work - w.seenWork
		switch {
		case hits != w.seenHits:
			w.seenHits, w.seenWork, w.seenAt = hits, work, time.Now()
			return w.weigh(hits, work)
		case stalled > w.patience() || stalled == 0 && time.Since(w.seenAt) > w.patience():
			w.gaveUp = errExpired
			w.t.Stop()
		case stalled > max(leastStall, factor*w.Native.Longest()):
			w.t.Stop()
		}
		return nil
	})
}

// weigh tells how far the sweep is, and has it end at the next hit if the rest will take too long.
func (w *sweep) weigh(hits int, work time.Duration) error {
	const settled = 500 * time.Millisecond
	took := work - w.startWork
	w.estimate = time.Duration(float64(took) * float64(w.hits-hits) / float64(max(hits-w.firstHit, 1)))
	w.progress("no lasting damage; checking the other hits: %d of %d, about %v to go", hits, w.hits, w.estimate.Round(time.Second))
	if left := w.remaining(); left > 0 && (took < settled || w.estimate < 2*left) {
		return nil
	}
	w.gaveUp = errOverBudget
	return w.clock.StopAt(0)
}
