package control

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/cqct/cqct/internal/backend/gdbremote"
	"github.com/cqct/cqct/internal/target"
)

// Remote takes charge of a stub's target. A program that has not started is run to its entry point.
func Remote(p *gdbremote.Process, opts Options) (t *Target, err error) {
	if t, err = openGuest(p, opts); t != nil || err != nil {
		return t, err
	}
	if t, err = New(p, opts); err != nil {
		return nil, err
	}
	p.Thumb = func(addr uint64) bool {
		m := t.Program.ModuleAt(addr)
		return m != nil && m.SymbolAt(addr) != nil && m.SymbolAt(addr).Thumb
	}
	f, err := t.Top(nil)
	if all := t.linker.fixed; err == nil && len(all) > 1 && all[1].File != nil && f.PC() == t.Program.Arch.CodeAddress(all[1].File.Entry+all[1].Bias) {
		err = t.RunToEntry()
	}
	if err != nil {
		return nil, errors.Join(err, p.Close())
	}
	return t, nil
}

// Unstarted reports whether the target is a live program at its entry point.
func (t *Target) Unstarted() bool {
	_, live := t.Process.(target.Runner)
	f, err := t.Top(nil)
	return live && err == nil && f.PC() == t.linker.entry
}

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
	t.began = false
	event, err := do()
	if t.began {
		event.Kind = Began
	}
	return event, cmp.Or(err, r.Reverse(false))
}

// Back has the back end run backwards to the previous hit of a breakpoint or a watch, and runs its handler.
func (t *Target) Back() (Event, error) {
	t.audience = Audience{Away: true, Tell: func(_ *Frame, handle func() error) error {
		t.Stop()
		return handle()
	}}
	defer func() { t.audience = Audience{} }()
	return t.backwards(func() (Event, error) { return Run(t) })
}

// StepBack has it step backwards to the start of the last line that ran, going over calls.
func (t *Target) StepBack() (Event, error) {
	t.audience = Audience{Away: true}
	defer func() { t.audience = Audience{} }()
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
		s.toNextLine(s.lineOf(f), true)
	}
	return s.result()
}
