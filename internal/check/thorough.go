package check

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/cqct/cqct/internal/control"
)

// By default, checking every hit may take the greater of leastBudget and budgetFactor times the run.
const leastBudget, budgetFactor = 10 * time.Second, 10

// replayStop is about what it costs to stop a replay at a hit.
const replayStop = 15 * time.Microsecond

var errOverBudget = errors.New("the budget is spent")

// A stopwatch measures what checking every hit has taken.
type stopwatch struct {
	wall, work time.Duration // before it was last started
	started    time.Time
	workThen   time.Duration
}

func (w *stopwatch) start(work time.Duration) { w.started, w.workThen = time.Now(), work }

func (w *stopwatch) stop(work time.Duration) {
	w.wall += time.Since(w.started)
	w.work += work - w.workThen
}

// remaining returns what is left of the budget, which is for work. A check that mostly waits is charged a part of the time that passes.
func (s *search) remaining() time.Duration {
	const slack = 30
	w := &s.thorough
	wall := w.wall + time.Since(w.started)
	run := cmp.Or(s.ran, time.Since(s.started)-wall)
	budget := cmp.Or(s.Budget, max(leastBudget, budgetFactor*run))
	return budget - max(w.work+s.work()-w.workThen, wall/slack)
}

// checkAllNow is checkAll for a process that is to go on, unless that is someone else's to keep waiting.
func (s *search) checkAllNow() error {
	if s.Attached {
		return nil
	}
	return s.checkAll()
}

// checkAll replays the process and checks the hits that were left out, if that fits the budget.
func (s *search) checkAll() error {
	if !s.checksAll() || s.verified >= s.hits || s.tape == nil || s.why != nil {
		return nil
	}
	if s.origin.Hits > s.verified || !s.tape.Has(s.origin.Checkpoint) {
		s.why = errors.New("the start of the recording had to be dropped, for want of room")
		return nil
	}
	s.thorough.start(s.work())
	defer func() { s.thorough.stop(s.work()) }()
	s.leave()
	err := errUnfiltered
	if s.Invariant == nil {
		err = s.sweep()
	}
	if errors.Is(err, errUnfiltered) {
		err = s.stopAtEach()
	} else if errors.Is(err, errOverBudget) {
		estimate := s.estimate
		err = s.stopAtEach()
		s.estimate = min(s.estimate, estimate)
	}
	switch {
	case s.broken != nil || fatal(err):
		return err
	case err != nil && !errors.Is(err, errOverBudget):
		s.why = s.withCause(err)
	}
	s.good = s.hits
	return s.goOn()
}

// stopAtEach checks the hits by stopping at them. If that may take long, a sample comes
// first: it finds damage that lasted a while, and tells what the rest would cost.
func (s *search) stopAtEach() (err error) {
	const sampleShare = 10
	cost := s.typicalCost()
	s.estimate = time.Duration(s.hits-s.verified) * cost
	if room := s.remaining() / sampleShare; s.estimate > room && room > 0 {
		cost, err = s.pass(min(int(s.estimate/room)+2, s.hits-s.verified))
		s.estimate = time.Duration(s.hits-s.verified) * cost
	}
	if err == nil && s.broken == nil && s.estimate < s.remaining()*3/2 {
		cost, err = s.pass(1)
		s.estimate = time.Duration(s.hits-s.verified) * cost
	}
	return err
}

// investigateFromOrigin is investigate for a hit that a replay from the oldest checkpoint has found.
func (s *search) investigateFromOrigin(f *control.Frame, n int, broken Broken) error {
	s.dropMilestones()
	earlier, mark := s.earlier, s.mark
	defer func() { s.earlier, s.mark, s.anchor = earlier, mark, waypoint{} }()
	s.earlier, s.mark, s.anchor = s.origin, s.origin, mark
	return s.investigate(f, n, broken, false)
}

// pass checks every so many hits in a replay, and returns the work that one took.
func (s *search) pass(stride int) (cost time.Duration, err error) {
	before := s.coverage
	defer func() {
		if err != nil && !fatal(err) && !errors.Is(err, errOverBudget) { // the replay is not to be trusted
			s.verified, s.sampled = before.verified, before.sampled
		}
	}()
	s.sampled = append([]int(nil), s.sampled...)
	if err := s.tape.Restore(s.origin.Checkpoint); err != nil {
		return 0, err
	}
	s.good = s.verified
	count, began, told, workThen := 0, time.Now(), time.Now(), s.work()
	defer func() { cost = max((s.work()-workThen)/time.Duration(max(count, 1)), replayStop) }()
	watchdog := &watchdog{search: s}
	defer watchdog.stop()
	for n := s.verified + stride; n <= s.hits; n += stride {
		f, err := s.runPast(n, n-stride, watchdog.renew())
		if err != nil {
			return 0, err
		}
		if _, held := slices.BinarySearch(before.sampled, n); held && stride == 1 && !s.distrusted {
			s.note(n, true)
			continue
		}
		broken, err := s.tryHit(f, n, false)
		if err != nil {
			return 0, err
		}
		if broken != "" {
			watchdog.stop()
			return 0, s.investigateFromOrigin(f, n, broken)
		}
		count++
		if time.Since(told) < 20*time.Millisecond {
			continue
		}
		told = time.Now()
		left := told.Sub(began) / time.Duration(count) * time.Duration((s.hits-n)/stride)
		s.progress("no lasting damage; checking the other hits: %d of %d, about %v to go", n, s.hits, left.Round(time.Second))
		if s.remaining() <= 0 {
			return 0, errOverBudget
		}
	}
	return 0, nil
}

// A watchdog is expireAfter for a run of short replays, which cannot each afford a timer.
type watchdog struct {
	*search
	expired bool
	set     time.Time
	cancel  func()
}

// renew starts it afresh, unless that has only just been done, and returns its flag.
func (w *watchdog) renew() *bool {
	if time.Since(w.set) > 100*time.Millisecond {
		w.stop()
		w.expired, w.set = false, time.Now()
		w.cancel = w.expireAfter(w.patience(), &w.expired)
	}
	return &w.expired
}

func (w *watchdog) stop() {
	if w.cancel != nil {
		w.cancel()
	}
}

// runPast is runTo from an earlier hit. If the replay passes the latest checkpoint, it is compared with that.
func (s *search) runPast(hit, from int, expired *bool) (*control.Frame, error) {
	mark := s.mark
	if mark.Hits <= from || mark.Hits > hit || mark.Checkpoint == s.origin.Checkpoint {
		if s.clock.Hits == hit-1 && s.clock.StopsAt(hit) {
			return s.runOn(hit, expired)
		}
		return s.runTo(hit, expired)
	}
	f, err := s.runTo(mark.Hits, expired)
	if err != nil {
		return nil, err
	}
	if err := s.tape.Matches(mark.Checkpoint); err != nil || mark.Hits == hit {
		return f, err
	}
	return s.runTo(hit, expired)
}
