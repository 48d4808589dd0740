package check

import (
	"time"

	"github.com/cqct/cqct/internal/target"
)

// Limits are on work, which is CPU time: ours and that of the replays. So a busy machine does not change a verdict.

// A meter adds up the CPU time of one replay after another.
type meter struct {
	total   time.Duration
	replay  target.Timed
	reading time.Duration // of that, when it was last looked at
}

// work returns the CPU time that has been used so far. A replay counts up to the last call before it is replaced.
func (s *search) work() time.Duration {
	s.readMeter()
	return s.ownTime() + s.replays.total
}

// ownTime returns our CPU time, with that of the copies in which checks have run.
func (c *checker) ownTime() time.Duration { return cpuTime() + c.Native.Spent }

func (s *search) readMeter() {
	replay, timed := s.t.Process.(target.Timed)
	if !timed || s.tape == nil || !s.tape.InPast() {
		return
	}
	m := &s.replays
	if replay != m.replay {
		m.replay, m.reading = replay, 0
	}
	now := max(replay.CPUTime(), m.reading)
	m.total += now - m.reading
	m.reading = now
}

// expireAfter stops the run and sets a flag once so much work is done, unless it is cancelled first. It also
// does so if next to none is done for that long, since a replay that has diverged may wait for ever.
func (s *search) expireAfter(limit time.Duration, expired *bool) (cancel func()) {
	const stalled, leastStall, leastWait = 500, 3 * time.Second, 10 * time.Millisecond
	start := s.work()
	busy, busyAt := start, time.Now()
	var look func() error
	timer := s.t.After(limit, func() error { return look() })
	look = func() error {
		now := s.work()
		idle := time.Since(busyAt)
		if now-busy > idle/stalled {
			busy, busyAt, idle = now, time.Now(), 0
		}
		if left := limit - (now - start); left > 0 && idle < max(limit, leastStall) {
			timer = s.t.After(max(left, limit/4, leastWait), look)
			return nil
		}
		*expired = true
		s.t.Stop()
		return nil
	}
	return func() { timer.Cancel() }
}

// patience is how much work a replay may take. It may have to stop at each turn of a loop to find the moment of a signal.
func (s *search) patience() time.Duration { return 5*s.left.Sub(s.origin.made) + 10*time.Second }
