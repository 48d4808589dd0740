package control

import (
	"cmp"
	"debug/elf"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/cqct/cqct/internal/debuginfo"
	"github.com/cqct/cqct/internal/debuginfo/dwarf"
	"github.com/cqct/cqct/internal/debuginfo/unwind"
	"github.com/cqct/cqct/internal/target"
)

// steps is how far the step in progress has come.
type steps struct {
	thread  int          // the id of the one that is run by the instruction
	single  bool         // a thread is being run by the instruction
	made    *target.Stop // the single step that has just been made
	arrived bool         // the step has got where it was going
	landed  bool         // or to a landing pad, by an exception
	began   bool         // running backwards has reached the start
}

// A stepper moves one thread through the program. The other threads run meanwhile.
type stepper struct {
	*Target
	thread target.Thread

	// When something else ends the run first, over is set, and event or err says what.
	over  bool
	event Event
	err   error
}

func (t *Target) newStepper() (*stepper, *Frame) {
	s := &stepper{Target: t}
	if _, ok := t.Process.(target.Stepper); !ok {
		s.fail(fmt.Errorf("%s cannot step: %w", t.Name(), errors.ErrUnsupported))
		return s, nil
	}
	s.thread, s.err = t.Thread()
	s.over = s.err != nil
	return s, s.top()
}

func (s *stepper) fail(err error) {
	if err != nil && !s.over {
		s.over, s.err = true, err
	}
}

// follow keeps to the thread when another process has taken the place of its own.
func (s *stepper) follow() {
	if s.playback.tape == nil {
		return
	}
	if same := s.threadByID(s.thread.ID()); same != nil {
		s.thread = same
	}
}

// top returns the thread's frame, or nil if the stepping is over.
func (s *stepper) top() (f *Frame) {
	if !s.over {
		var err error
		f, err = s.Top(s.thread)
		s.fail(err)
	}
	return f
}

func (s *stepper) result() (Event, error) {
	if !s.over {
		s.event = Event{Kind: Stopped, Target: s.Target, Thread: s.thread}
	}
	return s.event, s.err
}

// instruction runs one instruction. A signal handler that comes first is run to its end.
func (s *stepper) instruction() *Frame {
	s.steps.made, s.steps.single, s.steps.thread = nil, true, s.thread.ID()
	defer func() { s.steps.single = false }()
	s.Process.(target.Stepper).StepNext(s.thread)
	s.event, s.err = Run(s.Target)
	s.Process.(target.Stepper).StepNext(nil)
	s.follow()
	if s.over = s.err != nil || s.steps.made == nil; s.over || !s.steps.made.Handler {
		return s.top()
	}
	if trampoline := s.caller(s.top()); trampoline != nil {
		return s.runToFrame(s.caller(trampoline))
	}
	return nil
}

// caller returns the frame of the function that really made the call which f is in.
func (s *stepper) caller(f *Frame) *Frame {
	if f == nil {
		return nil
	}
	for f.Outer != nil {
		f = &Frame{f.Outer, f.activation}
	}
	caller, err := f.Caller()
	if caller == nil {
		s.fail(cmp.Or(err, errors.New("the outermost frame has no caller to return to")))
	}
	return caller
}

// runToFrame runs until an outer frame is the innermost again, or an exception has gone past it.
func (s *stepper) runToFrame(f *Frame) *Frame {
	if f == nil {
		return nil
	}
	return s.run(f.PC(), f.regs.Values[s.Program.Arch.SP])
}

func (s *stepper) run(pc, sp uint64) *Frame {
	s.runToAnyOrPad([]uint64{pc}, sp)
	return s.top()
}

// StepInstruction runs one instruction of the current thread.
func (t *Target) StepInstruction() (Event, error) {
	s, f := t.newStepper()
	s.ownInstruction(f)
	return s.result()
}

// NextInstruction is StepInstruction, but runs a call to its end.
func (t *Target) NextInstruction() (Event, error) {
	s, f := t.newStepper()
	if f == nil {
		return s.result()
	}
	outer, _ := f.CFA() // without one, a call cannot be told and is entered
	if f = s.ownInstruction(f); f != nil {
		if cfa, err := f.CFA(); err == nil && cfa < outer {
			s.runToFrame(s.caller(f))
		}
	}
	return s.result()
}

// ownInstruction runs the instruction that f is at, whatever signal handlers come first.
func (s *stepper) ownInstruction(f *Frame) *Frame {
	for again := f != nil; again; {
		pc := f.PC()
		f = s.instruction()
		again = f != nil && s.steps.made.Handler && f.PC() == pc
	}
	return f
}

// A line is where a step by lines is coming from.
type line struct {
	file   string
	number int
	cfa    uint64
	path   dwarf.Path // as far as its own function, real or inlined

	library bool   // it is in the standard library, where a step then goes too
	beyond  uint64 // unless 0, the step does not end before this address in its function
}

func (s *stepper) lineOf(f *Frame) (l line) {
	var err error
	l.file, l.number = f.Line()
	l.cfa, err = f.CFA()
	l.library = f.InStandardLibrary()
	l.path = f.Path[:slices.Index(f.Path, f.Scope())+1]
	s.fail(err)
	return l
}

// holds reports whether p is in l's function, or in a call inlined there.
func (l *line) holds(p *debuginfo.Place) bool {
	return len(p.Path) >= len(l.path) && slices.Equal(p.Path[:len(l.path)], l.path)
}

// view returns the place as a step from l sees it: not inside the inlined calls that it passes over.
func (l *line) view(p *debuginfo.Place, into bool) *debuginfo.Place {
	seen := p
	for ; l.holds(p) && p.Outer != nil && l.holds(p.Outer); p = p.Outer {
		if !into || !l.library && p.InStandardLibrary() {
			seen = p.Outer
		}
	}
	return seen
}

// endsAt reports whether a step from l ends at a place in the same call.
func (l *line) endsAt(p *debuginfo.Place, into bool) bool {
	file, number := l.view(p, into).Line()
	return (number != l.number || file != l.file) && number != 0 && p.StartsStatement() && p.PC >= l.beyond
}

// StepLine runs the current thread to the start of another line: into the functions that it calls,
// if into is set and they have source and are not of the standard library, or else over them.
func (t *Target) StepLine(into bool) (Event, error) { return t.stepLine(into, false) }

// StepPast is StepLine over calls, but does not stop where a loop goes back to.
func (t *Target) StepPast() (Event, error) { return t.stepLine(false, true) }

func (t *Target) stepLine(into, past bool) (Event, error) {
	s, f := t.newStepper()
	for f != nil && len(f.Path) == 0 { // with no lines here, go out to where there are some
		f = s.runToFrame(s.caller(f))
	}
	if f == nil {
		return s.result()
	}
	from := s.lineOf(f)
	if past {
		from.beyond = f.PC()
	}
	s.toNextLine(f, from, into)
	return s.result()
}

func (s *stepper) toNextLine(f *Frame, from line, into bool) {
	var p pace
	for !s.over {
		f = s.advance(f, &from, &p, into)
		if f != nil && into && !from.library {
			f = s.outOfLibrary(f)
		}
		if f == nil || len(f.Path) == 0 {
			return
		}
		cfa, err := f.CFA()
		s.fail(err)
		switch {
		case cfa < from.cfa || cfa == from.cfa && f.Function() != from.path[0]:
			if site := f.Module.SiteAtEntry(f.PC()); site.PC != f.PC() {
				s.run(site.PC, 0)
			}
			return
		case cfa == from.cfa && from.endsAt(f.Place, into):
			s.place = from.view(f.Place, into)
			return
		case cfa == from.cfa:
		case f.StartsStatement():
			return
		default: // back in the middle of the caller's line
			from, p = s.lineOf(f), pace{}
		}
	}
}

// outOfLibrary runs the standard library's code to which a callback has returned, if the user's own has called that.
func (s *stepper) outOfLibrary(f *Frame) *Frame {
	if !f.Outermost().InStandardLibrary() {
		return f
	}
	for at := f; at != nil; at, _ = at.Caller() {
		if len(at.Path) > 0 && !at.Outermost().InStandardLibrary() && at.HasSource() {
			return s.runToFrame(at)
		}
	}
	return f
}

// EnterCall runs one instruction. If that calls a function which a step would not enter, it runs that too.
func (t *Target) EnterCall() (Event, error) {
	s, f := t.newStepper()
	if f != nil {
		from := s.lineOf(f)
		s.outOfCalls(s.ownInstruction(f), &from, true)
	}
	return s.result()
}

// outOfCalls runs to the end of a call that f has just entered, unless it is one to step into.
func (s *stepper) outOfCalls(f *Frame, from *line, into bool) *Frame {
	if f == nil {
		return nil
	}
	cfa, err := f.CFA()
	if err == nil && (cfa > from.cfa || cfa == from.cfa && f.Function() == from.path[0]) {
		return f
	}
	if err != nil { // code with no call-frame information, at its first instruction
		f.row = unwind.AtCall(s.Program.Arch)
		f.cfa = f.regs.Values[s.Program.Arch.SP] + uint64(f.row.CFARule.Offset)
	}
	caller := s.caller(f)
	for into && f != nil && s.isLinkage(f) {
		if f = s.instruction(); f != nil && s.isLinkage(f) {
			if inner, _ := f.CFA(); inner < cfa && f.AtEntry() { // the linker's own calls
				f = s.runToFrame(s.caller(f))
			}
		}
	}
	if f == nil || into && len(f.Path) > 0 && (from.library || !f.Outermost().InStandardLibrary()) && f.HasSource() {
		return f
	}
	return s.runToFrame(caller)
}

// isLinkage reports whether f is on the way from a call to a library's function: in a PLT, or in the dynamic linker.
func (s *stepper) isLinkage(f *Frame) bool {
	m := f.Module
	if m == nil {
		return false
	}
	if len(s.linker.fixed) > 1 && m == s.linker.fixed[1] && s.linker.rendezvous-m.Low < m.High-m.Low {
		return true
	}
	return f.inLinkage()
}

// inLinkage reports whether f is in a PLT.
func (f *Frame) inLinkage() bool {
	m := f.Module
	return m != nil && m.File != nil && slices.ContainsFunc(m.File.Sections, func(section *elf.Section) bool {
		return (strings.Contains(section.Name, "plt") || section.Name == ".MIPS.stubs") && f.PC()-m.Bias-section.Addr < section.Size
	})
}

// Finish runs the current thread until its innermost function has returned.
func (t *Target) Finish() (Event, error) { return t.FinishFrame(nil) }

// FinishFrame is Finish for any frame of the current thread, or with nil for its innermost.
func (t *Target) FinishFrame(frame *Frame) (Event, error) {
	s, f := t.newStepper()
	if f == nil {
		return s.result()
	}
	frame = cmp.Or(frame, f)
	if frame.Inlined() {
		from := s.lineOf(frame)
		if frame.activation.callee != nil {
			f = s.runToFrame(frame)
		}
		for f != nil && from.holds(f.Place) {
			f = s.outOfCalls(s.instruction(), &from, false)
		}
		return s.result()
	}
	callee := frame.Place
	f = s.runToFrame(s.caller(frame))
	if f == nil || s.steps.landed {
		return s.result()
	}
	t.place = f.Behind()
	event, err := s.result()
	event.Value, _ = f.Returned(callee) // one that cannot be known is left out
	return event, err
}
