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

// returns follows calls to their ends. A call is known by its frame address, which is the stack pointer once it has
// returned. A thread may have many stacks, and a coroutine may move to another thread, so the order of two
// addresses says nothing: a call is taken to be inside another only if unwinding has shown so.
type returns struct {
	target  *Target
	handler func(caller *Frame, callee *debuginfo.Place) error
	traps   map[uint64]*Breakpoint // by return address
	calls   map[uint64]*call       // by frame address
	thrown  map[int][]*call        // by thread, those that were under way when it last threw
	highest map[int]uint64         // by thread, a bound on the frame addresses of its calls
	era     int                    // the target's switches when those were made
}

type call struct {
	cfa, back uint64
	thread    int
	callees   []*debuginfo.Place // several, if tail calls have led back to the function
	outer     *call
	inner     []*call
}

func (t *Target) newReturns(handler func(caller *Frame, callee *debuginfo.Place) error) *returns {
	return &returns{t, handler, map[uint64]*Breakpoint{}, map[uint64]*call{}, map[int][]*call{}, map[int]uint64{}, t.playback.switches}
}

// renew forgets the calls that were made in another process.
func (r *returns) renew() {
	if r.era != r.target.playback.switches {
		r.era = r.target.playback.switches
		clear(r.calls)
		clear(r.thrown)
		clear(r.highest)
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
	c := r.calls[f.cfa]
	if c == nil || c.back != back || c.thread != id {
		r.forget(c)
		c = &call{cfa: f.cfa, back: back, thread: id, outer: r.enclosing(caller, f.cfa)}
		r.calls[c.cfa] = c
		if c.outer != nil {
			c.outer.inner = append(c.outer.inner, c)
		}
		r.highest[id] = max(r.highest[id], c.cfa)
	}
	c.callees = append(c.callees, f.Place)
	return nil
}

// enclosing returns the innermost call under way in a frame or its callers, or nil. The frame below has the given address.
func (r *returns) enclosing(f *Frame, below uint64) *call {
	for highest := r.highest[f.Thread.ID()]; below <= highest; {
		caller, _ := f.Caller() // if it cannot be found, no more is known
		if caller == nil {
			return nil
		}
		below, _ = f.CFA() // it has a caller
		if c := r.calls[below]; c != nil && c.back == caller.PC() {
			return c
		}
		f = caller
	}
	return nil
}

// forget drops a call, which may be nil, and those inside it.
func (r *returns) forget(c *call) {
	if c == nil || r.calls[c.cfa] != c {
		return
	}
	delete(r.calls, c.cfa)
	if r.highest[c.thread] == c.cfa {
		delete(r.highest, c.thread)
	}
	if c.outer != nil {
		c.outer.inner = slices.DeleteFunc(c.outer.inner, func(o *call) bool { return o == c })
	}
	for _, inner := range c.inner {
		inner.outer = nil
		r.forget(inner)
	}
}

// leave is the handler of a return address. Tail calls end together.
func (r *returns) leave(f *Frame) error {
	const hidden = 4 // an i386 function that returns a struct pops that argument too
	r.renew()
	sp := f.regs.Values[f.Program.Arch.SP]
	c := r.calls[sp]
	if (c == nil || c.back != f.PC()) && f.Program.Arch == arch.I386 {
		c = r.calls[sp-hidden]
	}
	if c == nil || c.back != f.PC() {
		return nil
	}
	r.forget(c)
	madeIt := func(t target.Thread) bool { return t.ID() == c.thread }
	if !madeIt(f.Thread) && !slices.ContainsFunc(r.target.Process.Threads(), madeIt) { // this one has only inherited its stack
		return nil
	}
	for _, callee := range slices.Backward(c.callees) {
		r.target.place = f.Behind()
		if err := r.handler(&Frame{r.target.place, f.activation}, callee); err != nil {
			return err
		}
	}
	return nil
}

// underWay returns the calls on the stack that a frame is on, and whether that reaches an address. If it cannot
// be unwound to its end, all of the thread's calls above the frame are taken to be on it.
func (r *returns) underWay(f *Frame, addr uint64) (calls []*call, reaches bool) {
	if len(r.calls) == 0 {
		return nil, false
	}
	frames, err := f.Stack(0)
	for _, frame := range frames {
		cfa, _ := frame.CFA() // one that is not known is that of no call
		if c := r.calls[cfa]; c != nil {
			calls = append(calls, c)
		}
		reaches = reaches || frame.regs.Values[f.Program.Arch.SP] <= addr && addr < cfa
	}
	if err == nil || reaches {
		return calls, reaches
	}
	for _, c := range r.calls {
		if c.thread == f.Thread.ID() && c.cfa >= f.regs.Values[f.Program.Arch.SP] {
			calls = append(calls, c)
		}
	}
	return calls, true
}

// abandon forgets those of some calls that a jump leaves, to a frame whose stack pointer is sp.
func (r *returns) abandon(calls []*call, sp uint64) {
	for _, c := range calls {
		if c.cfa <= sp {
			r.forget(c)
		}
	}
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
			if calls, sameStack := r.underWay(f, sp); sameStack { // otherwise it is a switch to a coroutine
				r.abandon(calls, sp)
			}
			break
		}
	}
	return err
}

// throw is the handler of the start of an exception's flight.
func (r *returns) throw(f *Frame) error {
	r.thrown[f.Thread.ID()], _ = r.underWay(f, 0)
	return nil
}

// caught is the handler of the start of a C++ catch clause.
func (r *returns) caught(f *Frame) error {
	cfa, err := f.CFA()
	r.abandon(r.thrown[f.Thread.ID()], cfa)
	delete(r.thrown, f.Thread.ID())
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
		"__longjmp_chk": r.longjmp, "_Unwind_RaiseException": r.throw, "__cxa_begin_catch": r.caught} {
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
