package check

import (
	"errors"
	"fmt"
	"time"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/target"
	"github.com/cqct/cqct/internal/triage"
	"github.com/cqct/cqct/internal/why"
)

// explainCrash follows the first fault of any process back to its cause, as far as the recording goes.
func (s *search) explainCrash(signal int) error {
	if !why.IsFault(signal) || s.tape == nil || s.Brief || s.explanation != nil {
		return nil
	}
	failure, err := triage.Examine(s.t)
	if err != nil {
		return nil //nolint:nilerr // it has been killed meanwhile
	}
	s.leave()
	if err := s.clock.StopAt(control.Never); err != nil {
		return err
	}
	report, err := why.Failure(failure, why.Setting{Progress: s.Progress})
	if s.hit = nil; errors.Is(err, target.ErrWoken) {
		return err
	} else if err != nil {
		s.warn("the crash could not be explained: %v", err)
	} else if report.Found {
		s.explanation = report
	}
	return nil
}

// checkCrash is called when a signal is about to kill the process. If that is a fault, the damage may have come after the last hit.
func (s *search) checkCrash(signal int) error {
	name := arch.SignalName(signal)
	if !why.IsFault(signal) || !s.clock.EverSet() {
		return nil
	}
	s.fault = fmt.Sprintf("process %d died of %s", s.report.Pid, name)
	top, err := s.t.Top(nil)
	if err != nil {
		return nil //nolint:nilerr // it has been killed meanwhile
	}
	own, _ := ownFrame(top)
	if call := own.Describe(); call.Line != 0 {
		s.fault += fmt.Sprintf(" in %s at %s:%d", call.Function, call.File, call.Line)
	}
	if s.hits < s.since || s.good != s.hits {
		return nil
	}
	f := s.frameOfWhere(top)
	broken, err := s.try(f, false)
	if _, own := errors.AsType[invariantError](err); own && !errors.Is(err, target.ErrWoken) || err == nil && broken == "" {
		return nil // it holds, or needs variables that are only at a hit
	}
	if err != nil {
		return err
	}
	s.report.AtCrash = true
	return s.investigate(f, s.hits+1, broken, false)
}

// frameOfWhere returns the innermost frame of a function that has WHERE, or else the user's own.
func (s *search) frameOfWhere(top *control.Frame) *control.Frame {
	frames, _ := top.Stack(maxFrames) // as far as it can be unwound
	for _, addr := range s.clock.Addresses() {
		place := s.t.Program.PlaceAt(addr)
		for _, f := range frames {
			if len(f.Path) > 0 && len(place.Path) > 0 && f.Scope() == place.Scope() {
				return f
			}
		}
	}
	own, _ := ownFrame(top)
	return own
}

// runToCrash replays to the crash. A replay that has been changed may come to another hit instead.
func (s *search) runToCrash(expired *bool) (*control.Frame, error) {
	s.hit = nil
	if err := s.clock.StopAt(s.report.Hit); err != nil {
		return nil, err
	}
	if err := s.tape.Confirm(func() bool { return *expired || s.hit != nil }); err != nil {
		return nil, err
	}
	if f := s.hit; f != nil {
		s.hit = nil
		return f, nil
	}
	if *expired {
		return nil, errExpired
	}
	top, err := s.t.Top(nil)
	if err != nil {
		return nil, err
	}
	return s.frameOfWhere(top), nil
}

// sleep is what is known of a process that may be deadlocked.
type sleep struct {
	timer    *control.Timer
	waits    string // as they were when it was last looked at
	hits     int
	examined bool
}

// watchSleep looks every second whether the process has had no hit, and the same threads have waited for the same things.
func (s *search) watchSleep() {
	sleeper, ok := s.t.Process.(target.Sleeper)
	if !ok {
		return
	}
	s.sleep.timer = s.t.After(time.Second, func() error {
		s.watchSleep()
		if s.broken != nil || s.tape != nil && s.tape.InPast() {
			return nil
		}
		s.t.ReadCounts()
		waits, forever := sleeper.Waits()
		if waits != s.sleep.waits || s.clock.Hits != s.sleep.hits {
			s.sleep.waits, s.sleep.hits, s.sleep.examined = waits, s.clock.Hits, false
			return nil
		}
		if waits != "" && !s.sleep.examined {
			s.sleep.examined = true
			s.examineSleep(forever)
		}
		return nil
	})
}

func (s *search) examineSleep(forever bool) {
	what := ""
	if c, err := triage.Examine(s.t); err == nil && c.Cause == triage.Deadlock {
		what = c.Summary
	} else if forever && !s.Attached {
		what = "every thread is asleep with no time limit, and nothing is left that could wake one"
	}
	if what != "" {
		s.deadlock, s.due.idle = fmt.Sprintf("process %d is in a deadlock: %s", s.report.Pid, what), true
		s.t.Stop()
	}
}
