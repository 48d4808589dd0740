package cli

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/cqct/cqct/internal/builtin/debug"
	"github.com/cqct/cqct/internal/check"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/lang/interp"
	"github.com/cqct/cqct/internal/lang/syntax"
	"github.com/cqct/cqct/internal/lang/value"
	"github.com/cqct/cqct/internal/stdlib"
	"github.com/cqct/cqct/internal/suggest"
	"github.com/cqct/cqct/internal/target"
)

// How many jumps and calls one check may make. By default that is the most of leastBudget, patientFactor times as many as it has
// ever needed, and pageBudget for each page that it reads. In haste it is the more of hastyBudget and hastyFactor times as many.
const (
	leastBudget, patientFactor, pageBudget = 1 << 24, 64, 1 << 13
	hastyBudget, hastyFactor               = 1 << 18, 16
)

// Steps say nothing of the time in built-ins, so there are the same limits on that.
const leastTime, pageTime, hastyTime = 2 * time.Second, time.Millisecond, 250 * time.Millisecond

// A scriptInvariant is a script's function check, with what it has needed to hold.
type scriptInvariant struct {
	m     *interp.Interp
	fn    value.Value
	steps int64 // as the user has set them, or 0

	mostSteps int64
	mostTime  time.Duration
	wasLate   bool
}

// loadInvariant runs a script, and returns its function check.
func (a *app) loadInvariant(source *syntax.Source, steps int64) (check.Invariant, error) {
	if _, err := a.m.Run(source, false); err != nil {
		return nil, err
	}
	fn := a.m.Intern("check").Global
	if !fn.IsProc() {
		return nil, suggest.Text(fmt.Errorf("%s does not define check", source.Name), "it needs @define check(f) { ... }")
	}
	return (&scriptInvariant{m: a.m, fn: fn, steps: steps}).check, nil
}

func (s *scriptInvariant) check(f *control.Frame, hasty bool) error {
	steps := cmp.Or(s.steps, max(leastBudget, patientFactor*s.mostSteps))
	limit := max(leastTime, patientFactor*s.mostTime)
	if s.steps != 0 {
		limit = math.MaxInt64
	}
	if hasty {
		steps = min(steps, max(hastyBudget, hastyFactor*s.mostSteps))
		limit = max(hastyTime, hastyFactor*s.mostTime)
	}
	late, err := s.call(f, steps, limit)
	for errors.Is(err, interp.ErrBudget) && s.steps == 0 && !hasty {
		pages := f.Target.Cache.Pages()
		earnedSteps, earnedTime := pageBudget*int64(pages), pageTime*time.Duration(pages)
		switch {
		case late && !s.wasLate: // the time may have gone on reading debug info, which is done once
			s.wasLate = true
		case late && earnedTime > limit:
			limit = max(earnedTime, 2*limit)
		case !late && earnedSteps > steps:
			steps, limit = max(earnedSteps, 2*steps), max(earnedTime, limit)
		default:
			return check.Endless
		}
		late, err = s.call(f, steps, limit)
	}
	if exit, ok := errors.AsType[*interp.Exit](err); ok && exit.Status == 0 { // that status would claim that every hit was checked
		return errors.New("the check called exit before the run was over; to pass a hit, return")
	}
	_, raised := errors.AsType[interp.Raised](err)
	switch {
	case raised || target.IsFault(err) || stdlib.IsFinding(err):
		return check.Broken(err.Error())
	case errors.Is(err, interp.ErrBudget) || errors.Is(err, interp.ErrOverflow):
		return check.Endless
	case errors.Is(err, interp.ErrInterrupted):
		return errors.Join(err, target.ErrWoken)
	}
	return err
}

// call runs the function once, within limits. It reports whether the time ran out.
func (s *scriptInvariant) call(f *control.Frame, steps int64, limit time.Duration) (late bool, err error) {
	session := debug.SessionOf(s.m)
	if name := s.m.Intern("target"); debug.TargetOf(name.Global) != nil { // in a check it is the process that is being checked
		defer func(own value.Value) { name.Global = own }(name.Global)
		name.Global = session.Value(f.Target)
	}
	s.m.SetBudget(steps)
	defer s.m.SetBudget(0)
	dog := startWatchdog(limit, s.m.Exhaust)
	err = session.Call(s.fn, session.FrameValue(f))
	took := dog.stop()
	if err == nil {
		s.mostSteps = max(s.mostSteps, steps-s.m.Budget())
		s.mostTime = max(s.mostTime, took)
	}
	return took >= limit, err
}
