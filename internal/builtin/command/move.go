package command

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"syscall"

	"github.com/cqct/cqct/internal/builtin/debug"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/lang/interp"
	"github.com/cqct/cqct/internal/suggest"
)

func runCommands() []*command {
	stepping := func(step func(*control.Target) (control.Event, error)) func(*Session, string) error {
		return func(s *Session, arg string) error { return s.step(arg, false, step) }
	}
	return []*command{
		{usage: "run [ARG...]", aliases: "r", doc: "Starts the program, or starts it again, and keeps the breakpoints. The arguments may have quotes, patterns, < and >.", run: (*Session).run},
		{usage: "continue [N]", aliases: "c,cont,fg", repeats: true, doc: "Runs the program until it stops. With N, the breakpoint that it is at stops it only at the Nth hit.", run: (*Session).resume},
		{usage: "next [N]", aliases: "n", repeats: true, doc: "Runs to the next line, over calls.", run: stepping(byLine(false))},
		{usage: "step [N]", aliases: "s", repeats: true, doc: "Runs to the next line, into calls. It passes over those with no source, and the standard library of C++ or Rust.",
			run: stepping(byLine(true))},
		{usage: "stepi [N]", aliases: "si", repeats: true, doc: "Runs one instruction.", run: stepping((*control.Target).StepInstruction)},
		{usage: "nexti [N]", aliases: "ni", repeats: true, doc: "Runs one instruction, or a whole call.", run: stepping((*control.Target).NextInstruction)},
		{usage: "finish", aliases: "fin", repeats: true, doc: "Runs until the selected frame returns, and shows its value.", run: (*Session).finish},
		{usage: "until [WHERE]", aliases: "u", takes: Location, repeats: true, doc: "Is next, but runs a loop to its end. With a place, it runs until the frame is there or returns.", run: (*Session).until},
		{usage: "advance WHERE", takes: Location, repeats: true, doc: "Runs until the thread is at a place in any call, or the frame returns.",
			run: func(s *Session, arg string) error { return s.runTo(arg, true) }},
		{usage: "reverse-continue", aliases: "rc", repeats: true, doc: "Runs backwards to the last hit of a breakpoint or a watchpoint.", run: (*Session).reverseContinue},
		{usage: "reverse-next [N]", aliases: "rn", repeats: true, doc: "Runs backwards to the last line, over calls.", run: func(s *Session, arg string) error { return s.stepBack(arg, false) }},
		{usage: "reverse-step [N]", aliases: "rs", repeats: true, doc: "Runs backwards to the last line, into calls.", run: func(s *Session, arg string) error { return s.stepBack(arg, true) }},
		{usage: "reverse-finish", repeats: true, doc: "Runs backwards to the call of the selected frame.", run: (*Session).reverseFinish},
	}
}

func byLine(into bool) func(*control.Target) (control.Event, error) {
	return func(t *control.Target) (control.Event, error) {
		if f, err := t.Top(nil); err == nil && t.Unstarted() && !f.HasSource() {
			return control.Event{}, suggest.Text(errors.New("the program has not started"), "start runs it as far as main")
		}
		return t.StepLine(into)
	}
}

// ErrPaused is the result of a command that Ctrl-C has stopped, and that has shown where.
var ErrPaused = fmt.Errorf("%w", interp.ErrInterrupted)

// ready returns the innermost frame of a program that can run on.
func (s *Session) ready() (*control.Frame, error) {
	if _, err := s.t.Runner(); err != nil {
		return nil, err
	}
	if end := s.t.Ended(); end != nil {
		return nil, suggest.Text(fmt.Errorf("the program is not being run: it %s", end), "run starts it again")
	}
	return s.t.Top(nil)
}

// move runs the target in some way. If that fails when it has moved, it shows where.
func (s *Session) move(run func() (control.Event, error)) (event control.Event, err error) {
	s.hearOfThreads()
	if err := s.m.Out.Flush(); err != nil {
		return event, err
	}
	before, _ := s.t.Top(nil) // a program that has ended can still go back
	s.hits, s.passed, s.passedAt, s.mover = nil, false, 0, 0
	if before != nil {
		s.mover = s.numberOf(before.Thread)
	}
	err = debug.SessionOf(s.m).Drive(s.t, func() (err error) {
		event, err = run()
		return err
	})
	s.selected = nil
	if errors.Is(err, interp.ErrInterrupted) && s.t.Ended() == nil {
		s.report(control.Event{Kind: control.Signalled, Signal: int(syscall.SIGINT), Target: s.t}, nil)
		return event, ErrPaused
	}
	if err != nil && before != nil && before.Valid() != nil && s.t.Ended() == nil {
		s.showStop(nil)
	}
	return event, err
}

func (s *Session) resume(arg string) error {
	if _, err := s.ready(); err != nil {
		return err
	}
	if arg != "" && len(s.hits) > 0 {
		n, err := s.number(arg, 0)
		if err != nil {
			return err
		}
		s.printf("%s  ", s.hits[0].pass(n-1))
	}
	s.printf("Continuing.\n")
	return s.runOn()
}

func (s *Session) runOn() error {
	event, err := s.move(func() (control.Event, error) { return control.Run(s.t) })
	if err == nil {
		s.report(event, nil)
	}
	return err
}

// step makes some steps of one kind, until something else stops the program.
func (s *Session) step(arg string, backwards bool, step func(*control.Target) (control.Event, error)) error {
	n, err := s.number(arg, 1)
	if err != nil {
		return err
	}
	for ; n > 0; n-- {
		f, err := s.ready()
		if err != nil && !backwards {
			return err
		}
		from := callOf(f)
		event, err := s.move(func() (control.Event, error) { return step(s.t) })
		if err != nil {
			return err
		}
		s.arrive(event)
		if n == 1 || event.Kind != control.Stopped || len(s.hits) > 0 {
			s.report(event, from)
			break
		}
	}
	return nil
}

// arrive counts as hit the breakpoints at which a step has ended. They are passed when the program runs on.
func (s *Session) arrive(event control.Event) {
	f, err := s.t.Top(nil)
	if err != nil || event.Kind != control.Stopped || len(s.hits) > 0 || s.passedAt == f.PC() {
		return
	}
	for _, b := range s.all {
		if b.planted != nil && slices.Contains(b.planted.Addresses(), f.PC()) {
			_ = s.reached(b, f, b.condition, "") // the step has ended whatever the condition is
		}
	}
}

func (s *Session) finish(string) error {
	if _, err := s.ready(); err != nil {
		return err
	}
	f, err := s.frame()
	if err != nil {
		return err
	}
	if caller, _ := f.Caller(); caller == nil || f.IsMain() {
		return errors.New("the outermost frame cannot be finished")
	}
	s.printf("Run till exit from %s\n", s.numbered(f, s.level))
	event, err := s.move(func() (control.Event, error) { return s.t.FinishFrame(f) })
	if err != nil {
		return err
	}
	s.settle()
	s.arrive(event)
	s.report(event, nil)
	if event.Value == nil {
		return nil
	}
	return s.record(s.scope(), *event.Value, 0, "Value returned is ")
}

// settle has a stop seen as gdb sees it: at the line that runs next, and not at the one that has just called or written.
func (s *Session) settle() {
	if f, err := s.t.Top(nil); err == nil && s.t.Ended() == nil {
		s.selected, _ = s.t.TopAt(s.t.Program.PlaceAt(f.PC())) // it has been had once
		s.level = 0
	}
}

func (s *Session) until(arg string) error {
	if arg == "" {
		return s.step("", false, (*control.Target).StepPast)
	}
	return s.runTo(arg, false)
}

// runTo runs until the thread is at a place, or the selected frame has returned. Unless anyCall is set, deeper calls of the frame's own function do not count.
func (s *Session) runTo(arg string, anyCall bool) (err error) {
	if _, err := s.ready(); err != nil {
		return err
	}
	if arg == "" {
		return errors.New("advance needs a place")
	}
	where, err := s.locate(arg)
	if err != nil {
		return err
	}
	if _, err := s.places(where); err != nil {
		return err
	}
	f, err := s.frame()
	if err != nil {
		return err
	}
	cfa, _ := f.CFA() // without one, any call will do
	goals := map[string]uint64{where: cfa}
	if anyCall {
		goals[where] = 0
	}
	if caller := realCaller(f); caller != nil {
		goals[fmt.Sprintf("*%#x", caller.PC())] = cfa + 1
	}
	for where, lowest := range goals {
		b, failed := s.t.At(where, func(at *control.Frame) error {
			if here, _ := at.CFA(); at.Thread.ID() == f.Thread.ID() && here >= lowest {
				at.Target.Stop()
			}
			return nil
		})
		if failed != nil {
			return failed
		}
		defer func() { err = cmp.Or(err, b.Remove()) }()
	}
	return s.runOn()
}
