package check

import (
	"cmp"
	"syscall"
	"time"

	"github.com/cqct/cqct/internal/control"
)

// Checking now and then takes one part in share of the time, after an allowance that lets a short run be checked in full if the check is cheap.
const (
	share               = 10
	cheap               = 2 * time.Millisecond
	allowance           = 100 * time.Millisecond
	quickAllowance      = 20 * time.Millisecond
	unrecordedAllowance = time.Second
	stopCost            = 30 * time.Microsecond
	idleAfter           = time.Second
)

// Stopping a program costs it more than we can measure. So checks are leastGap apart, and in a long run that can be replayed up to longGap.
const leastGap, longGap, gapsInRun = 20 * time.Millisecond, 200 * time.Millisecond, 16

// widestGap is by what factor the count of hits may grow between two checks of a program that is not being recorded.
const widestGap = 4

// A budget weighs the cost of checking against the time that the program has had.
type budget struct {
	spent  time.Duration // of our CPU time, so that a busy machine does not thin the checks out
	first  time.Duration // the part of that at the first hit, which reads the debug info
	earned time.Duration
	visits int

	resumed   time.Time
	resumedAt time.Duration // our CPU time then
	eager     bool          // the program is to stop at the very next hit
}

// earn counts the run that has just ended, unless it was only from one hit to the next.
// On a busy machine that is mostly a wait for a CPU, which would pay for checking every hit for ever.
func (b *budget) earn() {
	if !b.eager {
		b.earned += time.Since(b.resumed)
	}
}

func (b *budget) spend(d time.Duration) {
	b.spent += d
	b.visits++
	b.first, b.resumed, b.eager = cmp.Or(b.first, d), time.Now(), false
}

// typicalCost returns that of a check, as far as it is known.
func (b *budget) typicalCost() time.Duration {
	if b.visits < 2 {
		return b.first
	}
	return (b.spent - b.first) / time.Duration(b.visits-1)
}

// schedule decides when to stop next.
func (s *search) schedule(n int) error {
	wait := (share-1)*s.spent - s.earned
	switch {
	case s.tape == nil && s.checksAll() && !s.Attached && s.verified == n: // there will be no second chance
		wait -= (share - 1) * (unrecordedAllowance + s.first)
	case s.spent-s.first >= cheap*time.Duration(s.visits+2):
	case s.Quick && s.tape != nil:
		wait -= (share - 1) * (quickAllowance + s.first)
	default:
		wait -= (share - 1) * (allowance + s.first)
	}
	switch {
	case s.always && s.tape != nil:
		wait = s.tape.Interval()
	case s.Every > 0:
		return s.clock.StopAt(n - n%s.Every + s.Every)
	case wait <= 0 && (s.tape == nil || s.verified == n): // after a gap, a replay finds more than a few hits in a row would
		s.eager = true
		return s.clock.StopAt(n + 1)
	}
	if s.tape != nil {
		wait = max(wait, min(s.earned/gapsInRun, longGap))
	}
	ask := s.askForNext
	if step, ok := s.milestoneStep(wait); ok {
		wait, ask = step, s.askForMilestone
	}
	s.timer = s.t.After(max(wait, leastGap), ask)
	if s.tape == nil && !s.always { // the last hit cannot be replayed, and the program may end before the timer does
		return s.clock.StopAt(n * widestGap)
	}
	return s.clock.StopAt(control.Never)
}

// askForNext has the next hit checked, or if that is slow to come, the last.
func (s *search) askForNext() error {
	s.passing = false
	s.timer = s.t.After(idleAfter, s.askForLast)
	return s.clock.StopAt(0)
}

func (s *search) askForLast() error {
	if s.tape == nil || s.always || s.tape.InPast() {
		return nil
	}
	return s.tape.WhenFindable(func() error {
		s.due.idle = true
		s.t.Stop()
		return nil
	})
}

// These parts of the history's room bring a check forward, so that a hit is checked while it can still be replayed.
const crowded, nearlyFull = 0.5, 0.9

func (s *search) hurry(filled float64) {
	ask, before := s.askForNext, s.filled
	s.filled = filled
	if filled > nearlyFull && before <= nearlyFull {
		ask = s.askForLast
	} else if filled <= crowded || before > crowded {
		return
	}
	s.timer.Cancel()
	s.timer = s.t.After(0, ask)
}

func cpuTime() time.Duration {
	var used syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &used) // it cannot fail
	return time.Duration(used.Utime.Nano() + used.Stime.Nano())
}
