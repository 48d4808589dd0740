package check

import (
	"errors"
	"fmt"
	"math"
	"math/bits"
	"slices"
	"time"

	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/target"
)

// leave is called before the real process is left for a replay.
func (s *search) leave() {
	if !s.tape.InPast() {
		s.left = time.Now()
		s.timer.Cancel()
	}
}

// goOn returns to the real process, whose next hit is then checked.
func (s *search) goOn() error {
	s.hit = nil
	if err := s.tape.Present(); err != nil {
		return err
	}
	return s.clock.StopAt(0)
}

var errExpired = errors.New("the replay took far longer than the run, so it has diverged")

// runTo replays to a hit, unless a timer stops the run and sets expired first.
func (s *search) runTo(n int, expired *bool) (*control.Frame, error) {
	if expired == nil {
		expired = new(false)
		defer s.expireAfter(s.patience(), expired)()
	}
	defer s.readMeter()
	if s.report.AtCrash && n == s.report.Hit {
		return s.runToCrash(expired)
	}
	if err := s.clock.StopAt(n); err != nil {
		return nil, err
	}
	return s.runOn(n, expired)
}

// runOn is runTo for a clock that will stop at that hit already.
func (s *search) runOn(n int, expired *bool) (*control.Frame, error) {
	defer func() { s.hit = nil }()
	for s.hit = nil; s.hit == nil || s.clock.Hits < n; {
		s.hit = nil
		if *expired {
			return nil, errExpired
		}
		if _, err := control.Run(s.t); err != nil {
			return nil, err
		}
	}
	return s.hit, nil
}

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

// confirm runs the replay on to where the real process is, and fails unless the two are the same. That is at its last hit if atHit is set.
func (s *search) confirm(atHit bool) error {
	if atHit {
		if _, err := s.runTo(s.hits, nil); err != nil {
			return err
		}
		return s.tape.Matches(nil)
	}
	expired := false
	defer s.expireAfter(s.patience(), &expired)()
	if err := s.clock.StopAt(control.Never); err != nil {
		return err
	}
	if err := s.tape.Confirm(func() bool { return expired }); err != nil || !expired {
		return err
	}
	return errExpired
}

// fatal reports whether an error ends the check, and not just the use of the recording.
func fatal(err error) bool {
	_, own := errors.AsType[invariantError](err)
	return own || errors.Is(err, target.ErrWoken)
}

// checkLast goes back to check the latest hit, since no other may come.
func (s *search) checkLast() error {
	n := s.hits
	if s.tape == nil || s.always || s.good == n || n < s.since || s.distrusted {
		return nil
	}
	s.leave()
	s.progress("going back to the last hit, %d", n)
	before := s.coverage
	before.sampled = slices.Clone(s.sampled)
	f, broken, err := s.tryLatest()
	if err == nil && broken != "" {
		err = s.investigate(f, s.clock.Hits, broken, false)
		if s.broken == nil { // the replay was not the program
			s.coverage = before
		}
		return err
	}
	if err == nil {
		err = s.confirm(false)
	}
	switch {
	case fatal(err):
		return err
	case err != nil:
		s.coverage, s.why, s.distrusted = before, s.withCause(err), true
	default:
		s.note(n, true)
	}
	return s.goOn()
}

// tryLatest checks the latest hit in a replay. It may stop at an earlier one that is bad.
func (s *search) tryLatest() (*control.Frame, Broken, error) {
	if s.isHeavy() && !s.checksAll() && s.end() != nil && s.fatal == 0 {
		return s.tryHeavyEnd()
	}
	f, err := s.revisitLatest(s.hits)
	if err != nil {
		return nil, "", err
	}
	broken, err := s.try(f, false)
	return f, broken, err
}

// investigate reports a bad hit, and then improves on that as far as it can. With live set, the real process is at that hit.
func (s *search) investigate(f *control.Frame, n int, broken Broken, live bool) error {
	r, replayed := s.report, s.tape != nil && s.tape.InPast()
	s.broken = s
	if !r.AtCrash {
		s.note(n, false)
	}
	r.fail(f, n, broken, s.Native.Output)
	r.LastGood = s.good
	if f.Inlined() && f.Function().Optimised() && !r.AtCrash {
		r.note(s.report.where + " is inlined in optimised code, which may keep a field in a register for a while; if this break looks false, check at a real call, or build with -O0")
	}
	r.first = s.isFirst(n)
	if s.Brief {
		return nil
	}
	if r.first {
		return s.drawUnchanged(f)
	}
	if s.tape == nil {
		r.Window = s.why.Error()
		return s.listChanges(f)
	}
	s.leave()
	seen := *r
	trusted, err := s.findCause(n, broken == Endless, live)
	switch {
	case fatal(err):
		return err
	case err == nil && s.Stay:
		return s.staying().tape.HandOver()
	case err == nil:
		return nil
	case !trusted && replayed: // only a replay has seen it, and that is not the program
		*r = seen
		s.broken, s.why, s.good = nil, s.withCause(err), seen.LastGood
		s.sampled, s.distrusted = nil, true
		return s.goOn()
	case !trusted:
		*r = seen
	}
	r.Window, r.Stores, r.Sure, r.Missing = s.withCause(err).Error(), []Store{}, false, nil
	return s.tape.Present()
}

// findCause finds the first bad hit and the guilty store, and reports whether the replays have been found to be of the real run.
// In a heavy program that is asked last, when the checkpoints can give up their memory for it.
func (s *search) findCause(bad int, endless, live bool) (trusted bool, err error) {
	r, heavy := s.report, s.isHeavy()
	trail, err := s.bisect(bad, endless)
	defer trail.close()
	if err == nil && !heavy {
		err = s.confirmFrom(trail.last(), live)
	}
	trusted = err == nil
	r.first = s.isFirst(r.Hit)
	if trusted && !r.first {
		err = s.findStores(trail)
	}
	if !heavy || !trusted || fatal(err) {
		return trusted, err
	}
	for _, w := range trail.waypoints[:len(trail.waypoints)-1] {
		_ = w.Close() // one that cannot be closed has been killed already
	}
	if err := s.confirmFrom(trail.last(), live); err != nil {
		return false, err
	}
	return true, err
}

// isFirst reports whether a hit is one before which the invariant is not known to have held.
func (s *search) isFirst(hit int) bool {
	return hit == s.since && (!s.inherits || s.tape == nil || s.origin.Hits >= hit)
}

// confirmFrom makes sure that the replays which have led to a waypoint were of the real run.
func (s *search) confirmFrom(from waypoint, atHit bool) error {
	s.progress("comparing the replay with the program")
	if err := s.tape.Restore(from.Checkpoint); err != nil {
		return err
	}
	if s.anchor.Checkpoint == nil || s.anchor.Hits <= from.Hits {
		return s.confirm(atHit)
	}
	if _, err := s.runTo(s.anchor.Hits, nil); err != nil {
		return err
	}
	return s.tape.Matches(s.anchor.Checkpoint)
}

// A trail is waypoints at good hits, oldest first. It owns those from the one numbered own on.
type trail struct {
	waypoints []waypoint
	own       int
}

func (t *trail) last() waypoint { return t.waypoints[len(t.waypoints)-1] }

// close releases the waypoints. One that cannot be has been killed already.
func (t *trail) close() {
	for _, w := range t.waypoints[t.own:] {
		_ = w.Close()
	}
}

// extend adds the replay, which is at a good hit, to a trail. Only a few are kept, since each takes memory.
func (s *search) extend(t *trail, f *control.Frame) error {
	c, err := s.tape.Fork()
	if err != nil {
		return err
	}
	t.waypoints = append(t.waypoints, waypoint{c, f.Place, s.mark.made})
	for len(t.waypoints) > t.own+2 && t.waypoints[t.own+1].Hits <= c.Hits-habitWindow {
		if err := t.waypoints[t.own].Close(); err != nil {
			return err
		}
		t.waypoints = append(t.waypoints[:t.own], t.waypoints[t.own+1:]...)
	}
	return nil
}

// bisect finds the first bad hit, given a bad one, and returns a trail that ends at the hit before.
func (s *search) bisect(bad int, endless bool) (*trail, error) {
	r, t := s.report, &trail{waypoints: []waypoint{s.mark}, own: 1}
	if s.earlier.Checkpoint != s.mark.Checkpoint && s.tape.Has(s.earlier.Checkpoint) {
		t.waypoints, t.own = []waypoint{s.earlier, s.mark}, 2
	}
	s.good = max(s.good, s.since-1)
	if s.isHeavy() {
		if err := s.moveMarkUp(bad); err != nil {
			return t, err
		}
	}
	bad, err := s.bisectMilestones(t, bad, endless)
	if err != nil {
		return t, err
	}
	for len(t.waypoints) > 1 && !s.tape.Has(t.waypoints[0].Checkpoint) {
		t.waypoints, t.own = t.waypoints[1:], t.own-1
	}
	var parts, stride int
	for high, sure, onward := bad, true, false; high-s.good > 1 || !sure; {
		if !onward {
			parts = s.partsOf(high - s.good)
			stride = (high - s.good + parts - 1) / parts
		}
		near := t.last().Hits >= s.good || s.isHeavy() && s.good-t.last().Hits <= high-s.good
		if !onward && !near && (parts > 2 || high < bad) { // the later replays then need not find their way there
			if err := s.extendTo(t, s.good, false); err != nil {
				return t, err
			}
			onward = true
		}
		n := s.good + min(stride, (high-s.good+1)/2)
		replays := bits.Len(uint(high-s.good-1)) / bits.Len(uint(parts-1))
		s.progress("it holds at hit %d and not at %d; %d checks to go", s.good, high, replays*parts/2)
		f, err := s.probe(t.last(), n, onward)
		if err != nil {
			return t, err
		}
		hasty := endless && n < high
		broken, err := s.tryHit(f, n, hasty)
		if err != nil {
			return t, err
		}
		onward = broken == ""
		if !onward {
			high, sure = n, !hasty || broken != Endless
			if sure {
				r.fail(f, n, broken, s.Native.Output)
			}
			continue
		}
		r.LastGood = n
		if n == high { // haste had misjudged it
			high, sure, stride = r.Hit, true, r.Hit
		}
		if parts > 2 {
			continue
		}
		if err := s.extend(t, f); err != nil {
			return t, err
		}
	}
	switch at := t.last(); {
	case at.Hits < s.good:
		return t, s.extendToGood(t)
	case at.Hits > s.good && s.good >= s.since:
		return t, fmt.Errorf("the recording starts after hit %d", s.good)
	}
	return t, nil
}

// extendToGood adds the last good hit to a trail. If that is far, it adds first the hit from which habits are learnt, to spare replaying it all again.
func (s *search) extendToGood(t *trail) error {
	hits := []int{s.good}
	if t.last().Hits < s.good-2*habitWindow {
		hits = []int{s.good - habitWindow, s.good}
	}
	for i, hit := range hits {
		if err := s.extendTo(t, hit, i > 0); err != nil {
			return err
		}
	}
	return nil
}

// extendTo adds a good hit to a trail.
func (s *search) extendTo(t *trail, hit int, onward bool) error {
	f, err := s.probe(t.last(), hit, onward)
	if err != nil {
		return err
	}
	return s.extend(t, f)
}

// partsOf returns into how many parts to cut some hits, for one replay to check the end of each.
// Halving needs the fewest checks, but a checkpoint or a new replay for each, and those are dear if the program rewrites a large heap.
func (s *search) partsOf(hits int) int {
	const fewest = 8
	checks := int(s.tape.RestartCost() / (s.typicalCost() + stopCost))
	parts := min(checks/2, int(math.Sqrt(float64(hits))))
	if parts < fewest {
		return 2
	}
	return parts
}

// probe replays to a hit: onward from where the replay is, or else from a waypoint.
func (s *search) probe(from waypoint, n int, onward bool) (*control.Frame, error) {
	switch {
	case onward:
		return s.runTo(n, nil)
	case n < from.Hits:
		return nil, fmt.Errorf("the recording starts after hit %d", n)
	}
	return s.revisit(from, n)
}
