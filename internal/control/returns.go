package control

import (
	"errors"
	"maps"
	"slices"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/debuginfo"
	"github.com/cqct/cqct/internal/debuginfo/dwarf"
	"github.com/cqct/cqct/internal/target"
)

// returns follows calls to their ends. A call is known by its thread and its
// frame address, which is the stack pointer once it has returned.
type returns struct {
	target  *Target
	handler func(caller *Frame, callee *debuginfo.Place) error
	traps   map[uint64]*Breakpoint // by return address
	calls   map[int][]call         // by thread, outermost first
	era     int                    // the target's switches when those were made
}

type call struct {
	cfa, back uint64
	callee    *debuginfo.Place
}

func (t *Target) newReturns(handler func(caller *Frame, callee *debuginfo.Place) error) *returns {
	return &returns{t, handler, map[uint64]*Breakpoint{}, map[int][]call{}, t.playback.switches}
}

// renew forgets the calls that were made in another process.
func (r *returns) renew() {
	if r.era != r.target.playback.switches {
		r.era = r.target.playback.switches
		clear(r.calls)
	}
}

// enter is the handler of a function's start.
func (r *returns) enter(f *Frame) error {
	r.renew()
	caller, err := f.Caller()
	if caller == nil {
		return err
	}
	back, id := caller.PC(), f.Thread.ID()
	if b := r.traps[back]; b == nil || !slices.ContainsFunc(r.target.breaks.sites[back], func(s *site) bool { return s.breakpoint == b }) {
		if r.traps[back], err = r.target.trap(back, r.leave); err != nil {
			return err
		}
	}
	r.calls[id] = append(r.calls[id], call{f.cfa, back, f.Place})
	return nil
}

// leave is the handler of a return address. Tail calls end together.
func (r *returns) leave(f *Frame) error {
	r.renew()
	id, sp := f.Thread.ID(), f.regs.Values[f.Program.Arch.SP]
	// An i386 function that returns a struct pops its hidden argument too.
	popped := uint64(0)
	if f.Program.Arch == arch.I386 {
		popped = 4
	}
	for n := len(r.calls[id]); n > 0 && r.calls[id][n-1].cfa <= sp; n = len(r.calls[id]) {
		c := r.calls[id][n-1]
		if r.calls[id] = r.calls[id][:n-1]; c.back == f.PC() && sp-c.cfa <= popped {
			r.target.place = f.Behind()
			if err := r.handler(&Frame{r.target.place, f.activation}, c.callee); err != nil {
				return err
			}
		}
	}
	return nil
}

// abandon forgets the calls that a thread is jumping out of, to a frame whose stack pointer is sp.
func (r *returns) abandon(thread target.Thread, sp uint64) {
	r.calls[thread.ID()] = slices.DeleteFunc(r.calls[thread.ID()], func(c call) bool { return c.cfa <= sp })
}

// longjmp is the handler of that function. glibc keeps the stack pointer in a
// jmp_buf scrambled with a word of the thread's own, and musl keeps it plain.
func (r *returns) longjmp(f *Frame) error {
	t, a := r.target, f.Program.Arch
	cfa, err := f.CFA()
	buffer, pointer := f.regs.Values[5], f.regs.Values[max(a.ThreadPointer, 0)]
	if a.Link != 0 { // the calls that it abandons are forgotten when an outer one returns
		return err
	}
	index, guard, rotation := uint64(6), uint64(0x30), 17
	if a == arch.I386 {
		buffer, _ = t.word(cfa)
		index, guard, rotation = 4, 0x18, 9
	}
	saved, _ := t.word(buffer + index*uint64(a.ABI.Ptr)) // the program is about to find out for itself if it is bad
	key, _ := t.word(pointer + guard)
	plain := a.ABI.Ptr*8 - rotation
	for _, sp := range []uint64{f.Model().Ptr.Wrap(saved>>rotation|saved<<plain) ^ key, saved} {
		if _, unmapped := t.word(sp); unmapped == nil {
			r.abandon(f.Thread, sp)
			break
		}
	}
	return err
}

// caught is the handler of the start of a C++ catch clause.
func (r *returns) caught(f *Frame) error {
	cfa, err := f.CFA()
	r.abandon(f.Thread, cfa)
	return err
}

func (r *returns) Remove() error { return removeAll(slices.Collect(maps.Values(r.traps))) }

// AtReturn calls handler each time a function returns, with its caller's
// frame and its value, which is nil if it has none.
func (t *Target) AtReturn(function string, handler func(caller *Frame, value *target.Object) error) (*Breakpoint, error) {
	return t.OnReturn(function, func(caller *Frame, callee *debuginfo.Place) error {
		value, err := caller.Returned(callee)
		if err != nil {
			return err
		}
		return handler(caller, value)
	})
}

// OnReturn is AtReturn for a handler that does without the value, which may be unknown.
func (t *Target) OnReturn(function string, handler func(caller *Frame, callee *debuginfo.Place) error) (*Breakpoint, error) {
	s, err := parseSpec(function)
	if err != nil {
		return nil, err
	}
	r := t.newReturns(handler)
	s.calls = true
	b, err := t.set(&Breakpoint{target: t, spec: s, handler: r.enter,
		inherit: func(c *Target) (*Breakpoint, error) { return c.OnReturn(function, handler) }})
	if err != nil {
		return nil, err
	}
	b.helpers = append(b.helpers, r)
	for name, leaving := range map[string]Handler{"longjmp": r.longjmp, "siglongjmp": r.longjmp, "_longjmp": r.longjmp,
		"__longjmp_chk": r.longjmp, "__cxa_begin_catch": r.caught} {
		helper, err := t.set(&Breakpoint{target: t, spec: spec{text: name, function: name}, handler: leaving, internal: true})
		if err != nil {
			return nil, errors.Join(err, b.Remove())
		}
		b.helpers = append(b.helpers, helper)
	}
	return b, nil
}

// resultRegister is where an integer comes back.
func (t *Target) resultRegister() int {
	l, err := t.Program.Arch.Layout(t.Program.Model().Bases[ctype.PtrInt], nil)
	if err != nil {
		return 0
	}
	return l.Result[0].Register
}

// Returned returns the value that callee has just returned to f, or nil if it
// has none. Without debug info, that is the integer result register.
func (f *Frame) Returned(callee *debuginfo.Place) (*target.Object, error) {
	result := f.Model().Bases[ctype.PtrInt]
	if function := callee.Function(); function.Valid() {
		result = function.Type()
	}
	if err := callee.ResultUnknown(); err != nil {
		return nil, err
	}
	return f.result(result)
}

// result copies the value of type t that a function has just returned.
func (f *Frame) result(t *ctype.Type) (*target.Object, error) {
	layout, err := f.Program.Arch.Layout(t, nil)
	if err != nil || layout.Result == nil {
		return nil, err
	}
	from := pieces(layout.Result, 0)
	if layout.Hidden.Size != 0 {
		size, _ := t.Sizeof()
		from = []dwarf.Piece{{Kind: dwarf.InMemory, Addr: f.regs.Values[layout.Result[0].Register], Bits: 8 * uint64(size)}}
	}
	return new(dwarf.Assemble(f.context(f.module), from, t, nil)), nil
}
