// Package patch builds gates: x86-64 code that a breakpoint jumps to, which
// evaluates its condition and counts its hits inside the target.
package patch

import (
	"errors"
	"slices"

	"github.com/cqct/cqct/internal/arch/x86"
	"github.com/cqct/cqct/internal/target"
	"github.com/cqct/cqct/internal/term"
)

// MaxCode bounds the size of a gate.
const MaxCode = 1 << 15

var errFar = errors.New("there is no free memory near enough")

// A Gate says when to trap. It either traps having changed nothing, so that the
// debugger can work everything out afresh, or lets the thread through.
type Gate struct {
	// Traps are conditions, any of which means a trap.
	Traps []*term.Term

	// Counter, if it is not 0, is the address of two words: a count and a limit.
	// A hit at which When holds (or is nil) adds to the count, unless that would
	// reach the limit or Holds (if it is not nil) is false, in which case it traps.
	Counter     uint64
	When, Holds *term.Term

	// Callers, if it is not 0, is the address of TableSize bytes. Each hit is counted under
	// the word on top of the stack, and traps if that has no cell yet. It excludes Counter.
	Callers uint64

	// Frame is FrameSize bytes near the code, for a program with one thread.
	// With it the gate leaves no trace on the stack. If it is 0, the stack is used.
	Frame uint64
}

// Assemble returns the gate for a site, as it must be at an address. Its size does not depend on that.
func (g *Gate) Assemble(s *Site, at uint64) (*target.Detour, error) {
	a := &assembler{at: at, frame: g.Frame}
	d := &target.Detour{Addr: s.Addr, Len: len(s.code), At: at, Frame: g.Frame}
	if g.Frame == 0 {
		d.Depth = redZone + FrameSize
	}
	moveStack := func(by uint64) {
		if by != 0 {
			a.emit32("\x48\x8d\xa4\x24", by) // lea N(%rsp),%rsp
		}
	}
	moveStack(-d.Depth)
	d.Lowered = len(a.code)
	for i, r := range saved {
		a.slot(store, r, i)
	}
	d.Saved = len(a.code)
	a.emit("\x9f\x0f\x90\xc0") // lahf; seto %al: popf would cost twenty times as much
	a.slot(store, rax, flagsSlot)
	d.Body = len(a.code)
	for _, t := range g.Traps {
		a.value(t)
		a.emit(testRAX + "\x74\x01\xcc") // jz 1f; int3; 1:
	}
	a.emit("\x90") // so that a thread which has trapped is short of Passed
	if g.Counter != 0 {
		d.Counted = g.count(a)
	} else if g.Callers != 0 {
		d.Counted = g.tally(a)
	}
	d.Passed = len(a.code)
	a.slot(load, rax, flagsSlot)
	a.emit("\x04\x7f\x9e") // add $127,%al; sahf
	for i, r := range saved {
		a.slot(load, r, i)
	}
	moveStack(d.Depth)
	start := len(a.code)
	if d.Copies = s.copy(a, nil); s.whole {
		a.code = a.code[:start]
		s.copy(a, d.Copies)
	}
	d.Code, d.Lent = a.code, a.lent
	return d, a.err
}

// count emits the counting, and returns the offset just after the instruction that commits it.
func (g *Gate) count(a *assembler) int {
	if g.When != nil {
		a.value(g.When)
		defer a.forward(testRAX + ifZero)()
	}
	if g.Holds != nil {
		a.value(g.Holds)
		a.emit(testRAX + "\x75\x01\xcc") // jnz 1f; int3; 1:
	}
	a.emit64("\x48\xbe", g.Counter) // movabs $counter,%rsi
	a.emit("\x48\x8b\x06")          // mov (%rsi),%rax
	retry := a.at + uint64(len(a.code))
	a.emit("\x48\x8d\x48\x01" + // lea 1(%rax),%rcx
		"\x48\x3b\x4e\x08\x72\x01\xcc") // cmp 8(%rsi),%rcx; jb 1f; int3; 1:
	if g.Frame == 0 {
		a.emit("\xf0") // lock
	}
	a.emit("\x48\x0f\xb1\x0e") // cmpxchg %rcx,(%rsi)
	counted := len(a.code)
	a.toward(ifNotZero, retry)
	return counted
}

// copy emits the displaced instructions, and the jump back. A jump to one of those in placed goes to its copy.
func (s *Site) copy(a *assembler, placed []target.Copy) (copies []target.Copy) {
	aim := func(to uint64) uint64 {
		if i := slices.IndexFunc(placed, func(c target.Copy) bool { return c.PC == to }); i >= 0 {
			return a.at + uint64(placed[i].Offset)
		}
		return to
	}
	pc := s.Addr
	mark := func(pc uint64) { copies = append(copies, target.Copy{Offset: len(a.code), PC: pc}) }
	for _, in := range s.insts {
		next := pc + uint64(in.Len)
		switch mark(pc); in.Flow {
		case x86.Jump:
			a.toward(always, aim(in.Target))
		case x86.Branch:
			a.toward(string([]byte{0x0f, 0x80 | in.Cond}), aim(in.Target))
		case x86.Call: // it is the last, and must return to the program's own code
			a.emit32("\xff\x35", 5) // push 5(%rip)
			mark(in.Target)
			a.toward(always, in.Target)
			a.emit64("", next)
			return copies
		default:
			moved, reaches := in.Relocate(s.code[pc-s.Addr:], pc, a.at+uint64(len(a.code)))
			if a.code = append(a.code, moved...); !reaches {
				a.fail("%w", errFar)
			}
		}
		pc = next
	}
	mark(pc)
	a.toward(always, pc)
	return copies
}
