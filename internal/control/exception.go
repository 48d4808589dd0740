package control

import (
	"cmp"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/target"
)

// An exception leaves a call by a landing pad, and not by its return address. The personality routines of C++ and Rust
// name each pad to the unwinder, just before that jumps there, by this function of the Itanium ABI: _Unwind_SetIP(context, pad).
const setLandingPad = "_Unwind_SetIP"

// landingPads traps those to which the exceptions of one thread are sent during a run.
type landingPads struct {
	*Target
	thread target.Thread
	arrive Handler

	traps []*Breakpoint
	known map[uint64]bool
}

// trapLandingPads has arrive called at each pad that a thread comes to. The result must be removed, even after an error.
func (t *Target) trapLandingPads(thread target.Thread, arrive Handler) (*landingPads, error) {
	p := &landingPads{Target: t, thread: thread, arrive: arrive, known: map[uint64]bool{}}
	for _, m := range t.Program.Modules() {
		if m.File == nil {
			continue
		}
		for _, s := range m.File.Named(setLandingPad) {
			b, err := t.trap(s.Addr+m.Bias, p.add)
			p.traps = append(p.traps, b)
			if err != nil {
				return p, err
			}
		}
	}
	return p, nil
}

// add traps the pad that a call of setLandingPad names.
func (p *landingPads) add(f *Frame) error {
	if f.Thread.ID() != p.thread.ID() {
		return nil
	}
	pad, err := f.secondArgument()
	if err != nil || p.known[pad] {
		return err
	}
	b, err := p.trap(pad, p.arrive)
	b.goal = true
	p.traps, p.known[pad] = append(p.traps, b), true
	return err
}

// secondArgument returns a word that a function at its first instruction has been passed.
func (f *Frame) secondArgument() (uint64, error) {
	a, model := f.Program.Arch, f.Program.Model()
	word := model.PointerTo(model.Void)
	layout, err := a.Layout(model.Void, []*ctype.Type{word, word})
	if err != nil {
		return 0, err
	}
	slot := layout.Args[1][0]
	if slot.Register != arch.Stack {
		return f.regs.Values[slot.Register], nil
	}
	returnAddress := uint64(a.ABI.Ptr) // only i386 comes here
	return target.Load(f, word, f.regs.Values[a.SP]+returnAddress+uint64(slot.Offset))
}

// runToAnyOrPad is runToAny, but also ends at a landing pad that is reached with the stack pointer at sp or above.
func (s *stepper) runToAnyOrPad(pcs []uint64, sp uint64) {
	s.steps.landed = false
	pads, err := s.trapLandingPads(s.thread, func(f *Frame) error {
		s.steps.landed = f.Thread.ID() == s.thread.ID() && f.regs.Values[s.Program.Arch.SP] >= sp
		s.steps.arrived = s.steps.arrived || s.steps.landed
		return nil
	})
	reached := false
	if err == nil {
		s.event, reached, err = s.runToAny(s.thread, pcs, sp)
	}
	s.err = cmp.Or(err, removeAll(pads.traps))
	s.over = s.err != nil || !reached
	s.follow()
}
