package control

import (
	"slices"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/arch/x86"
	"github.com/cqct/cqct/internal/code/scan"
)

// A step by lines goes an instruction at a time, which is right in all cases and quick for most lines. A line that turns out to be
// long, such as a loop or a rep stos, is run at full speed instead, with a trap wherever the step could end or would have to look.

// stepsBeforeSprint is how many instructions are stepped first. As many more are allowed as a sprint would need traps.
const stepsBeforeSprint = 64

// A pace counts the instructions that one step has made.
type pace struct {
	steps, allowed int
}

// advance moves on from f: by one instruction, and out of a call that this makes, or by a sprint.
func (s *stepper) advance(f *Frame, from *line, p *pace, into bool) *Frame {
	p.steps++
	if p.steps == stepsBeforeSprint {
		p.allowed = stepsBeforeSprint + len(f.Statements())
	}
	f = s.outOfCalls(s.instruction(), from, into)
	if f == nil || p.steps != p.allowed {
		return f
	}
	p.steps = 0
	if cfa, err := f.CFA(); err != nil || cfa != from.cfa || f.Function() != from.path[0] || from.endsAt(f.Place, into) {
		return f
	}
	return s.sprint(f, from, into)
}

// exits returns the addresses in f's function at which a step must have a look, or false if they cannot be known.
func (s *stepper) exits(f *Frame, from *line, into bool) (addrs []uint64, ok bool) {
	for _, pc := range f.Statements() {
		if from.endsAt(s.Program.PlaceAt(pc), into) {
			addrs = append(addrs, pc)
		}
	}
	if !into {
		return addrs, true
	}
	calls, ok := f.Calls()
	return append(addrs, calls...), ok
}

// Calls returns the instructions by which the frame's function may go into one that a step would enter. It returns false if they cannot be found.
func (f *Frame) Calls() (addrs []uint64, ok bool) {
	a, m := f.Program.Arch, f.Module
	if !decodesJumps(a) || !f.Function().Valid() {
		return nil, false
	}
	for _, r := range f.Function().Ranges() {
		code := m.File.At(r.Low)
		if uint64(len(code)) < r.High-r.Low {
			return nil, false
		}
		body := scan.Code{Addr: r.Low + m.Bias, Bytes: code[:r.High-r.Low], I386: a == arch.I386}
		end := body.Addr
		for in := range body.Instructions {
			end = in.Addr + uint64(in.Len)
			leaves := in.Flow == x86.Call || in.Jumps() && !f.Function().Contains(in.Target-m.Bias)
			if in.Indirect || leaves && f.mayEnter(in.Target) {
				addrs = append(addrs, in.Addr)
			}
		}
		if end != body.End() {
			return nil, false
		}
	}
	return addrs, true
}

// mayEnter reports whether a step from f might stop in the function at an address. One with no lines may lead to one that has them.
func (f *Frame) mayEnter(addr uint64) bool {
	return f.InStandardLibrary() || !f.Program.PlaceAt(addr).Outermost().InStandardLibrary()
}

// sprint runs the thread until it is at an exit of the line, or its function has returned.
func (s *stepper) sprint(f *Frame, from *line, into bool) *Frame {
	addrs, ok := s.exits(f, from, into)
	caller, _ := (&Frame{f.Outermost(), f.activation}).Caller() // a function with none does not return
	if !ok || slices.Contains(addrs, f.PC()) {
		return f
	}
	if caller != nil {
		addrs = append(addrs, caller.PC())
	}
	s.runToAnyOrPad(addrs, 0)
	f = s.top()
	// A call of the same function may have got to a trap first. It is left to run with one trap, and not all of them.
	for at := f; at != nil; at, _ = at.Caller() {
		cfa, err := at.CFA()
		switch {
		case err != nil:
			s.fail(err)
			return nil
		case cfa >= from.cfa && at == f:
			return f
		case cfa >= from.cfa:
			return s.runToFrame(at)
		}
	}
	return f
}
