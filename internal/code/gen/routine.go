// Package gen turns the form of package ir into x86-64 code that can run between any two instructions of a program.
//
// The code saves in a frame just those registers that it uses, and the flags. It makes no calls on the program's stack, and leaves the red
// zone alone. It is a filter or a handler. A filter changes nothing but what it has saved, so a thread that stops or
// faults in one can be taken back to its start. A handler may write to memory, and must finish: whoever sees it fault
// moves it on to the place that its Recoveries give. In either, a fault outside any Try raises a signal where it happens.
package gen

import (
	"slices"

	x "github.com/cqct/cqct/internal/code/amd64"
	"github.com/cqct/cqct/internal/code/ir"
	"github.com/cqct/cqct/internal/target"
)

const (
	// FrameSize is how much a frame takes at most.
	FrameSize = 256

	// MaxCode bounds the size of a routine.
	MaxCode = 1 << 15

	redZone = 128
)

// The words at the start of a frame. The saved registers come next, and then temporaries.
const (
	flagsSlot = iota
	vectorSlot
	controlSlot
	operandSlot
	caughtSlots // of a handler
)

// numbered is the general registers, by their DWARF numbers.
var numbered = []x.Reg{x.RAX, x.RDX, x.RCX, x.RBX, x.RSI, x.RDI, x.RBP, x.RSP, x.R8, x.R9, x.R10, x.R11, x.R12, x.R13, x.R14, x.R15}

// Options say what kind of routine is wanted.
type Options struct {
	Handler bool // and not a filter

	// Frame is the address of FrameSize bytes near the code, which only one thread at a time may run.
	// With it the routine leaves no trace on the stack. If it is 0, the frame is on the stack.
	Frame uint64

	// FlagsDead says that the program will overwrite its status flags before it reads them, so they need not be kept.
	// Keeping them makes a loop that waits for memory a quarter slower.
	FlagsDead bool
}

// A Routine is code that has been written. Its labels can be asked for once that is assembled.
type Routine struct {
	Options

	// Lowered follows the lowering of the stack pointer by Depth, and Done starts the restoring of the registers.
	Lowered, Done x.Label

	Recoveries []Recovery

	spills []spill
}

// A Recovery says where to go on if an instruction faults, with the registers as they are.
type Recovery struct{ At, To x.Label }

// A spill is a target.Spill before the code is assembled.
type spill struct {
	register, slot int
	from, to       x.Label
}

// Depth returns how far the routine lowers the stack pointer.
func (o Options) Depth() int {
	if o.Frame != 0 {
		return 0
	}
	return redZone + FrameSize
}

// Spills says where the program's registers are, at each point of the assembled routine.
func (r *Routine) Spills(a *x.Assembler) (all []target.Spill) {
	for _, l := range r.spills {
		all = append(all, target.Spill{Register: l.register, Slot: 8 * l.slot, From: a.Offset(l.from), To: a.Offset(l.to)})
	}
	return all
}

// Write emits a routine, at whose end the program's registers are as they were. The body is
// called twice: first with an assembler that is thrown away, to learn which registers it uses.
func Write(a *x.Assembler, o Options, body func(*Generator)) *Routine {
	trial := newGenerator(x.New(0), o, nil)
	body(trial)

	g := newGenerator(a, o, trial.used)
	g.moveStack(-o.Depth())
	g.Lowered = a.Here()
	for _, r := range g.saved {
		a.Mov(g.slot(g.slotOf(r)), r)
	}
	saved := a.Here()
	if !o.FlagsDead {
		a.Lahf() // popf would cost twenty times as much as sahf
		a.Set(x.Overflow, x.AL)
		a.Mov(g.slot(flagsSlot), x.RAX)
	}
	start := a.Here()

	body(g)
	if len(g.cold) > 0 {
		a.Jmp(g.Done)
	}
	for _, emit := range g.cold {
		emit()
	}
	if len(g.used) != len(g.saved) {
		g.fail("the routine uses %v, and has saved %v", g.used, g.saved)
	}

	a.Bind(g.Done)
	if !o.FlagsDead {
		a.Mov(x.RAX, g.slot(flagsSlot))
		a.Add(x.AL, x.Imm(127)) // which overflows if that is 1
		a.Sahf()
	}
	for _, r := range g.saved {
		a.Mov(r, g.slot(g.slotOf(r)))
	}
	end := a.Here()
	g.moveStack(o.Depth())

	if !o.FlagsDead {
		g.spills = append(g.spills, spill{target.SpilledFlags, flagsSlot, start, end})
	}
	for _, r := range g.saved {
		g.spills = append(g.spills, spill{slices.Index(numbered, r), g.slotOf(r), saved, end})
	}
	return &g.Routine
}

// A Generator writes the body of a routine. Expressions work in rax, rcx and rdx, and keep nothing from one to the next.
type Generator struct {
	Routine

	// Asm takes the body's own instructions. Those may change rax, the flags, and the registers given to Use.
	Asm *x.Assembler

	saved, used []x.Reg
	limit       int // of the assembler's length

	temporaries int // in use
	locals      []binding
	blocks      map[int64]x.Label
	catch       x.Label  // the b of the innermost Try, or 0
	cold        []func() // what is emitted out of the way, after the body
	broken      bool
	seated      bool // the frame is the thread's own, as a target.Handler has it
}

func newGenerator(a *x.Assembler, o Options, saved []x.Reg) *Generator {
	return &Generator{
		Routine: Routine{Options: o, Done: a.NewLabel()},
		Asm:     a, saved: saved, used: []x.Reg{x.RAX}, limit: a.Len() + MaxCode, blocks: map[int64]x.Label{},
	}
}

// Use declares that the body changes some registers.
func (g *Generator) Use(registers ...x.Reg) {
	for _, r := range registers {
		if !slices.Contains(g.used, r.Sized(8)) {
			g.used = append(g.used, r.Sized(8))
		}
	}
}

// fail reports the first reason why there can be no code.
func (g *Generator) fail(format string, args ...any) {
	if !g.broken {
		g.Asm.Errorf(format, args...)
	}
	g.broken = true
}

// exhausted reports whether to give up. An expression whose parts are shared can stand for code of any size.
func (g *Generator) exhausted() bool {
	if g.Asm.Len() > g.limit {
		g.fail("the expression is too long")
	}
	return g.broken
}

func (g *Generator) moveStack(by int) {
	if by != 0 {
		g.Asm.Lea(x.RSP, x.At(x.RSP, by))
	}
}

// slot returns a word of the frame.
func (g *Generator) slot(i int) x.Mem {
	size := FrameSize
	if g.seated {
		i, size = i+target.FrameHeader/8, HandlerFrame
	}
	if 8*i >= size {
		g.fail("the expression is nested too deeply")
	}
	if g.Frame != 0 {
		return x.Rel(x.Abs(g.Frame)).Plus(8 * i).Sized(8)
	}
	return x.At(x.RSP, 8*i).Sized(8)
}

func (g *Generator) firstSaved() int {
	if g.Handler {
		return caughtSlots + ir.Details
	}
	return caughtSlots
}

func (g *Generator) slotOf(r x.Reg) int { return g.firstSaved() + slices.Index(g.saved, r) }

// temporary returns a word of the frame, which is the caller's until it calls release.
func (g *Generator) temporary() x.Mem {
	g.temporaries++
	return g.slot(g.firstSaved() + len(g.saved) + g.temporaries - 1)
}

func (g *Generator) release() { g.temporaries-- }
