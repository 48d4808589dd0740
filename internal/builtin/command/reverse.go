package command

import (
	"errors"
	"slices"

	"github.com/cqct/cqct/internal/builtin/debug"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/replay"
	"github.com/cqct/cqct/internal/suggest"
)

var errNotRecorded = suggest.Text(errors.New("the program is not being recorded"), "type record first; you can then go back as far as that")

// recording returns the target's own, for what a stub that runs backwards cannot do.
func (s *Session) recording() (*replay.Recording, error) {
	r := replay.Of(s.t)
	switch {
	case r == nil && s.t.Reversible():
		return nil, suggest.Text(errors.New("a stub cannot be taken back into a call or out of one"), "there are reverse-next and reverse-continue")
	case r == nil:
		return nil, errNotRecorded
	}
	return r, s.t.CanRun()
}

func (s *Session) reverseContinue(string) error {
	back := s.t.Back
	if replay.Of(s.t) != nil || !s.t.Reversible() {
		r, err := s.recording()
		if err != nil {
			return err
		}
		back = r.Back
	}
	s.printf("Continuing.\n")
	s.backwards = true
	defer func() { s.backwards = false }()
	for { // going backwards stops at each handler, whatever that decides
		event, err := s.move(back)
		if err != nil {
			return err
		}
		if event.Kind == control.Stopped && len(s.hits) == 0 && s.passed {
			continue
		}
		if r := replay.Of(s.t); r != nil && slices.ContainsFunc(s.hits, func(h hit) bool { return h.watch != nil }) {
			err = debug.SessionOf(s.m).Drive(s.t, r.BackToAccess)
		}
		s.report(event, nil)
		return err
	}
}

func (s *Session) stepBack(arg string, into bool) error {
	step := s.t.StepBack
	if into || replay.Of(s.t) != nil || !s.t.Reversible() {
		r, err := s.recording()
		if err != nil {
			return err
		}
		back := r.StepBackUntil
		if into {
			back = r.StepBackInto
		}
		step = func() (control.Event, error) { return back(s.breaksOfStep()) }
	}
	s.steppingBack = true
	defer func() { s.steppingBack = false }()
	return s.step(arg, true, func(*control.Target) (control.Event, error) {
		s.deaf = true
		defer func() { s.deaf, s.passedAt = false, 0 }()
		return step()
	})
}

// breaksOfStep returns the breakpoints that end a step backwards.
func (s *Session) breaksOfStep() replay.Breaks {
	var addrs []uint64
	at := map[uint64][]*breakpoint{}
	for _, b := range s.all {
		if b.planted == nil || b.ignore > 0 {
			continue
		}
		for _, addr := range b.planted.Addresses() {
			addrs, at[addr] = append(addrs, addr), append(at[addr], b)
		}
	}
	stops := func(f *control.Frame) bool {
		return slices.ContainsFunc(at[f.PC()], func(b *breakpoint) bool {
			holds, err := s.applies(b, f, b.condition)
			return holds || err != nil
		})
	}
	return replay.Breaks{Addrs: addrs, Stops: stops}
}

func (s *Session) reverseFinish(string) error {
	r, err := s.recording()
	if err != nil {
		return err
	}
	f, err := s.frame()
	if err != nil {
		return err
	}
	if f.IsMain() {
		return errors.New("the outermost frame cannot be finished")
	}
	s.printf("Run back to call of %s\n", s.numbered(f, s.level))
	event, err := s.move(func() (control.Event, error) { return r.BackToCall(f) })
	if err == nil {
		s.report(event, nil)
	}
	return err
}
