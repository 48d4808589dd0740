package control

import (
	"slices"
	"time"

	"github.com/cqct/cqct/internal/target"
)

// A Timer is something to do while a target runs.
type Timer struct {
	target *Target
	due    time.Time
	clock  *time.Timer
	do     func() error
}

// timers is those of a target that have yet to go off.
type timers []*Timer

// due returns the first that was set of those whose time has come, or nil.
func (ts timers) due(now time.Time) *Timer {
	for _, m := range ts {
		if !m.due.After(now) {
			return m
		}
	}
	return nil
}

// After calls do once some time has passed, from inside Run. The target goes on
// running unless do looks at it. With a back end that cannot be nudged, it waits for the next stop.
func (t *Target) After(d time.Duration, do func() error) *Timer {
	nudge := func() {}
	if r, ok := t.Process.(target.Runner); ok {
		if n, ok := r.Waiter().(target.Nudger); ok {
			nudge = n.Nudge
		}
	}
	timer := &Timer{t, time.Now().Add(d), time.AfterFunc(d, nudge), do}
	t.timers = append(t.timers, timer)
	return timer
}

// Cancel stops a timer, which may be nil or have gone off.
func (m *Timer) Cancel() {
	if m != nil {
		m.clock.Stop()
		m.target.timers = slices.DeleteFunc(m.target.timers, func(o *Timer) bool { return o == m })
	}
}

// ring runs the timers that are due.
func (t *Target) ring() error {
	if len(t.timers) == 0 {
		return nil
	}
	now := time.Now()
	t.handling++
	defer func() { t.handling-- }()
	for t.ended == nil {
		m := t.timers.due(now)
		if m == nil {
			break
		}
		m.Cancel()
		if err := m.do(); err != nil {
			return err
		}
	}
	return nil
}
