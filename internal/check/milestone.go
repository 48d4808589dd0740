package check

import (
	"slices"
	"time"

	"github.com/cqct/cqct/internal/control"
)

// A check that is slow is made seldom, and a search would then have a long way to replay. So copies of the process are kept
// at some hits in between, unchecked. The search tries those first, which takes no replay.

const maxMilestones = 12

// smallProcess is the bytes of one that does not spend long on copying its pages after a checkpoint.
const smallProcess = 64 << 20

// milestoneStep returns after how long to make one, if that is worth it on the way to the next check.
func (s *search) milestoneStep(wait time.Duration) (time.Duration, bool) {
	if s.tape == nil || s.always || len(s.milestones) >= maxMilestones {
		return 0, false
	}
	step := max(s.tape.Interval(), wait/time.Duration(maxMilestones-len(s.milestones)))
	return step, wait > max(step, s.earned/gapsInRun)*3/2 && s.tape.Resident() < smallProcess
}

func (s *search) askForMilestone() error {
	err := s.askForNext()
	s.passing = true
	return err
}

// addMilestone makes one of the process or the replay, which is at a hit. If it cannot, a search only takes longer.
func (s *search) addMilestone(f *control.Frame) {
	if c, err := s.tape.Fork(); err == nil {
		s.milestones = append(s.milestones, waypoint{c, f.Place, s.mark.made})
	}
	s.passing, s.resumed = false, time.Now()
}

func (s *search) dropMilestones() {
	for _, w := range s.milestones {
		_ = w.Close() // one that cannot be closed has been killed already
	}
	s.milestones = nil
}

// revisitLatest replays to the latest hit. If the last good one is a long way on, it leaves a milestone there.
func (s *search) revisitLatest(n int) (*control.Frame, error) {
	from := s.latestWaypoint()
	if !s.isFarFrom(from) {
		return s.revisit(from, n)
	}
	f, err := s.revisit(from, s.good)
	if err != nil {
		return nil, err
	}
	s.addMilestone(f)
	return s.runTo(n, nil)
}

func (s *search) latestWaypoint() waypoint {
	if len(s.milestones) > 0 {
		return s.milestones[len(s.milestones)-1]
	}
	return s.mark
}

// isFarFrom reports whether the last good hit is so long after a waypoint that a checkpoint there would pay.
func (s *search) isFarFrom(w waypoint) bool {
	const long, dearer = 100 * time.Millisecond, 3
	return s.good > w.Hits && s.left.Sub(w.made) >= max(long, dearer*s.tape.RestartCost())
}

// bisectMilestones adds the good ones to a trail that owns nothing yet, and returns the first hit that is then known to be bad.
func (s *search) bisectMilestones(t *trail, bad int, endless bool) (int, error) {
	for !endless {
		open := slices.DeleteFunc(slices.Clone(s.milestones), func(w waypoint) bool { return w.Hits <= s.good || w.Hits >= bad })
		if len(open) == 0 {
			break
		}
		w := open[len(open)/2]
		f, err := s.revisit(w, w.Hits)
		if err != nil {
			return bad, err
		}
		broken, err := s.tryHit(f, w.Hits, false)
		switch {
		case err != nil:
			return bad, err
		case broken == "":
			s.report.LastGood = w.Hits
		default:
			bad = w.Hits
			s.report.fail(f, bad, broken, s.Native.Output)
		}
	}
	for _, w := range s.milestones {
		if w.Hits <= s.good && w.Hits > t.last().Hits {
			t.waypoints = append(t.waypoints, w)
			t.own++
		}
	}
	return bad, nil
}
