package control

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/cqct/cqct/internal/target"
)

// Reversible reports whether the back end itself can run backwards.
func (t *Target) Reversible() bool {
	r, ok := t.Process.(target.Reverser)
	return ok && cmp.Or(r.Reverse(true), r.Reverse(false)) == nil
}

// backwards does something with the back end running in reverse.
func (t *Target) backwards(do func() (Event, error)) (Event, error) {
	r, ok := t.Process.(target.Reverser)
	if !ok {
		return Event{}, fmt.Errorf("%s cannot run backwards: %w", t.Name(), errors.ErrUnsupported)
	}
	if err := r.Reverse(true); err != nil {
		return Event{}, err
	}
	t.steps.began = false
	event, err := do()
	if t.steps.began {
		event.Kind = Began
	}
	return event, cmp.Or(err, r.Reverse(false))
}

// Back has the back end run backwards to the previous hit of a breakpoint or a watch, and runs its handler.
func (t *Target) Back() (Event, error) {
	t.playback.audience = Audience{Away: true, Tell: func(_ *Frame, handle func() error) error {
		t.Stop()
		return handle()
	}}
	defer func() { t.playback.audience = Audience{} }()
	return t.backwards(func() (Event, error) { return Run(t) })
}

// StepBack has it step backwards to the start of the last line that ran, going over calls.
func (t *Target) StepBack() (Event, error) {
	t.playback.audience = Audience{Away: true}
	defer func() { t.playback.audience = Audience{} }()
	overshot := false
	event, err := t.backwards(func() (Event, error) {
		s, f := t.newStepper()
		if f == nil {
			return s.result()
		}
		var goal *line
		for from := s.lineOf(f); !overshot; {
			if f = s.instruction(); f == nil {
				break
			}
			cfa, err := f.CFA()
			if err != nil || len(f.Path) == 0 || cfa < from.cfa { // in a call
				continue
			}
			here := s.lineOf(f)
			if goal == nil {
				goal, from = &here, here
			}
			overshot = here.number != goal.number && here.number != 0 || here.cfa != goal.cfa
		}
		return s.result()
	})
	if err != nil || !overshot {
		return event, err
	}
	s, f := t.newStepper()
	if f != nil { // it is at the last instruction before the line
		s.toNextLine(f, s.lineOf(f), true)
	}
	return s.result()
}
