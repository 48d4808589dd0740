// Package patch builds x86-64 code that a program is made to jump to: chiefly gates,
// which evaluate a breakpoint's condition and count its hits inside the target.
package patch

import (
	x "github.com/cqct/cqct/internal/code/amd64"
	"github.com/cqct/cqct/internal/code/gen"
	"github.com/cqct/cqct/internal/code/ir"
	"github.com/cqct/cqct/internal/target"
)

// FrameSize is how much a gate's frame takes at most.
const FrameSize = gen.FrameSize

// A Gate says when to trap. It either traps having changed nothing, so that the
// debugger can work everything out afresh, or lets the thread through.
type Gate struct {
	// Traps are conditions, any of which means a trap.
	Traps []*ir.Expr

	// Counter, if it is not 0, is the address of two words: a count and a limit.
	// A hit at which When holds (or is nil) adds to the count, unless that would
	// reach the limit or Holds (if it is not nil) is false, in which case it traps.
	Counter     uint64
	When, Holds *ir.Expr

	// Frame is FrameSize bytes near the code, for a program with one thread.
	// With it the gate leaves no trace on the stack. If it is 0, the stack is used.
	Frame uint64

	// FlagsDead is that of gen.Options. The gate then changes the flags, even when it traps.
	FlagsDead bool
}

// Assemble returns the gate for a site, as it must be at an address. Its size does not depend on that.
func (g *Gate) Assemble(s *Site, at uint64) (*target.Detour, error) {
	a := x.New(at)
	var counted x.Label
	r := gen.Write(a, gen.Options{Frame: g.Frame, FlagsDead: g.FlagsDead}, func(w *gen.Generator) { counted = g.decide(w, s.Addr) })
	copies := s.Copy(a)
	code, err := a.Assemble()
	if err != nil {
		return nil, err
	}
	d := &target.Detour{
		Addr: s.Addr, Len: len(s.code), At: at, Code: code, Frame: g.Frame, Depth: uint64(r.Depth()),
		Lowered: a.Offset(r.Lowered), Passed: a.Offset(r.Done), Spills: r.Spills(a), Copies: copies(),
	}
	if counted != 0 {
		d.Counted = a.Offset(counted)
	}
	return d, nil
}

// decide emits the body of the gate. It returns the label after the instruction that commits a count, if there is one.
func (g *Gate) decide(w *gen.Generator, site uint64) (counted x.Label) {
	a := w.Asm
	trap := a.NewLabel()
	wanted := ir.Int(0)
	for _, condition := range g.Traps {
		wanted = ir.If(wanted, ir.Int(1), condition)
	}
	if g.Counter != 0 {
		w.Branch(wanted, true, trap)
		counted = g.count(w, trap, site)
	} else {
		w.Branch(wanted, false, w.Done)
	}
	a.Bind(trap)
	a.Int3()
	a.Nop() // so that a thread which has trapped is short of Passed
	return counted
}

func (g *Gate) count(w *gen.Generator, trap x.Label, site uint64) (counted x.Label) {
	const near = 1 << 29
	if g.When != nil {
		w.Branch(g.When, false, w.Done)
	}
	if g.Holds != nil {
		w.Branch(g.Holds, false, trap)
	}
	if g.Frame != 0 && g.Counter-site+near < 2*near {
		return g.countAlone(w, trap)
	}
	w.Use(x.RDX)
	w.Asm.Movabs(x.RDX, g.Counter)
	return g.increment(w, func() {
		w.Asm.Cmp(x.RCX, x.At(x.RDX, 8))
		w.Asm.Jcc(x.AboveEqual, trap)
	})
}

// countAlone is the rest of count where no other thread runs, and the counter is near. Each instruction that
// it spares lets a loop that waits for memory look further ahead.
func (g *Gate) countAlone(w *gen.Generator, trap x.Label) (counted x.Label) {
	a, count := w.Asm, x.Rel(x.Abs(g.Counter))
	a.Mov(x.RAX, count)
	a.Inc(x.RAX)
	a.Cmp(x.RAX, x.Rel(x.Abs(g.Counter+8)))
	a.Jcc(x.AboveEqual, trap)
	a.Cmp(x.EAX, x.EAX)
	a.Mov(count, x.RAX)
	counted = a.Here()
	a.Jmp(w.Done)
	return counted
}

// increment adds 1 to the word at rdx, and leaves the gate. The check sees the sum in rcx before it is stored.
// One instruction commits it and sets the zero flag, so of a thread that stops anywhere it can be told whether it has counted.
func (g *Gate) increment(w *gen.Generator, check func()) (counted x.Label) {
	a, count := w.Asm, x.At(x.RDX, 0)
	w.Use(x.RCX)
	a.Mov(x.RAX, count)
	retry := a.Here()
	a.Lea(x.RCX, x.At(x.RAX, 1))
	check()
	if g.Frame == 0 {
		a.Lock()
	}
	a.Cmpxchg(count, x.RCX)
	counted = a.Here()
	a.Jcc(x.Zero, w.Done)
	a.Jmp(retry)
	return counted
}
