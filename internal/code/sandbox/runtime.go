package sandbox

import (
	"golang.org/x/sys/cpu"

	x "github.com/cqct/cqct/internal/code/amd64"
	"github.com/cqct/cqct/internal/target"
)

// The parts of a sandbox, as offsets. Most of it is never touched.
const (
	wordsAt   = 1 << 12
	vectorsAt = 2 << 12
	tableAt   = 1 << 16
	scratchAt = 2 << 20
	cacheAt   = 4 << 20
	logAt     = 32 << 20
	guardAt   = 96 << 20
	stackAt   = 112 << 20
	stackEnd  = 176 << 20
	heapAt    = stackEnd + 1<<20
	imagesAt  = 512 << 20

	// Size is that of the whole.
	Size = 1 << 30

	stackSize = stackEnd - stackAt
)

// The words that the code and its attendant share, by their numbers.
const (
	// back is where a call returns to, and doubt where it does if it is given up.
	back = iota
	doubt
	function
	stackWords  // how many of the arguments are on the stack
	startUp     // the address of a list of functions to call first, which ends in 0; or 0
	mustBePure  // a call that has written anything is given up
	usesVectors // some code in the cache does
	savedVectors
	logEnd
	heapEnd
	wanted // the address that is being looked up
	next
	spareA
	spareC
	spareD
	results   // rax, rdx, xmm0 and xmm1
	registers = results + 4
	arguments = registers + 16
)

// The table has two words for each address that has been translated: that negated, and its translation's. It is
// indexed by the address's low bits, and has room to go on past its end.
const tableSlots, tableSlack = 1 << 16, 1 << 14

const redZone = 128

var argumentRegisters = [target.VectorWords]x.Reg{x.RDI, x.RSI, x.RDX, x.RCX, x.R8, x.R9}

// A runtime is the addresses in the code at the start of a sandbox.
type runtime struct {
	entry, body, bail, leave, leaveEnd uint64
	dispatch, note, kernel             uint64

	// The traps, each as the address after it.
	missed, logFull, finished uint64
}

// The code starts with stubs, which are so at the same place in every mode.
const maxStubs, stubSize = 16, 3

// An emitter is an assembler that knows where a sandbox is.
type emitter struct {
	*x.Assembler
	base uint64
}

func (e emitter) word(n int) x.Mem { return e.at(wordsAt + 8*uint64(n)).Sized(8) }

func (e emitter) at(offset uint64) x.Mem { return x.Rel(x.Abs(e.base + offset)) }

// assemble returns the code at the start of a sandbox.
func assemble(base uint64, mode Mode) ([]byte, runtime, error) {
	e := emitter{x.New(base), base}
	leave, bail, dispatch := e.NewLabel(), e.NewLabel(), e.NewLabel()
	for range maxStubs {
		e.Ret()
		e.Ud2()
	}
	entry := e.Here()
	e.enter(leave)
	body := e.Here()
	e.launch(dispatch, bail)
	e.Jmp(leave)
	e.Bind(bail)
	e.Mov(x.RAX, e.word(doubt))
	e.Mov(e.word(back), x.RAX)
	e.Bind(leave)
	e.leave(mode)
	leaveEnd := e.Here()
	e.Bind(dispatch)
	missed := e.dispatch(mode)
	note := e.Here()
	logFull := e.note(mode)
	kernel := e.Here()
	e.kernel(bail)
	e.Int3()
	finished := e.Here()
	e.Ud2()
	code, err := e.Assemble()
	if err != nil {
		return nil, runtime{}, err
	}
	return code, runtime{
		entry: e.Addr(entry), body: e.Addr(body), bail: e.Addr(bail), leave: e.Addr(leave), leaveEnd: e.Addr(leaveEnd),
		dispatch: e.Addr(dispatch), note: e.Addr(note), kernel: e.Addr(kernel),
		missed: e.Addr(missed), logFull: e.Addr(logFull), finished: e.Addr(finished),
	}, nil
}

// vectors saves or restores the floating-point and vector registers, if a word is not 0.
func (e emitter) vectors(save bool) {
	const upToAVX512 = 0xe7
	skip, area := e.NewLabel(), e.at(vectorsAt)
	e.Cmp(e.word(savedVectors), x.Imm(0))
	e.Jcc(x.Equal, skip)
	e.Mov(x.EAX, x.Imm(upToAVX512))
	e.Xor(x.EDX, x.EDX)
	switch {
	case cpu.X86.HasOSXSAVE && save:
		e.Xsave64(area)
	case cpu.X86.HasOSXSAVE:
		e.Xrstor64(area)
	case save:
		e.Fxsave64(area)
	default:
		e.Fxrstor64(area)
	}
	e.Bind(skip)
}

func (e emitter) enter(leave x.Label) {
	for r := x.RAX; r <= x.R15; r++ {
		e.Mov(e.word(registers+int(r-x.RAX)), r)
	}
	e.Lea(x.RSP, e.at(stackEnd))
	e.Lea(x.RAX, e.at(logAt))
	e.Mov(e.word(logEnd), x.RAX)
	e.Lea(x.RAX, e.at(heapAt))
	e.Mov(e.word(heapEnd), x.RAX)
	e.Mov(x.RAX, e.word(usesVectors))
	e.Mov(e.word(savedVectors), x.RAX)
	e.vectors(true)
	e.Mov(x.RAX, e.word(back))
	e.Cmp(x.RAX, e.word(doubt))
	e.Jcc(x.Equal, leave)
}

// launch calls the constructors and the function, and keeps the result.
func (e emitter) launch(dispatch, bail x.Label) {
	started, pushed, loaded, pure := e.NewLabel(), e.NewLabel(), e.NewLabel(), e.NewLabel()
	e.Mov(x.RBX, e.word(startUp))
	e.Test(x.RBX, x.RBX)
	e.Jcc(x.Zero, started)
	constructor := e.Here()
	e.Mov(x.RAX, x.At(x.RBX, 0))
	e.Test(x.RAX, x.RAX)
	e.Jcc(x.Zero, started)
	e.Call(dispatch)
	e.Add(x.RBX, x.Imm(8))
	e.Jmp(constructor)
	e.Bind(started)

	e.Mov(x.RCX, e.word(stackWords))
	e.Lea(x.RDX, e.word(arguments+target.StackWords))
	e.Inc(x.RCX)
	e.And(x.RCX, x.Imm(-2)) // which keeps the stack aligned
	push := e.Here()
	e.Jcc(x.Zero, pushed)
	e.Push(x.Indexed(x.RDX, x.RCX, 8, -8).Sized(8))
	e.Dec(x.RCX)
	e.Jmp(push)
	e.Bind(pushed)

	e.Cmp(e.word(savedVectors), x.Imm(0))
	e.Jcc(x.Equal, loaded)
	for i := range target.StackWords - target.VectorWords {
		e.MovToXMM(x.XMM(i), e.word(arguments+target.VectorWords+i))
	}
	e.Bind(loaded)
	for i, r := range argumentRegisters {
		e.Mov(r, e.word(arguments+i))
	}
	e.Mov(e.word(spareA), x.Imm(target.StackWords-target.VectorWords)) // a variadic function is told a bound on the vectors
	e.Mov(x.RAX, e.word(function))
	e.Call(dispatch)

	e.Mov(e.word(results), x.RAX)
	e.Mov(e.word(results+1), x.RDX)
	e.MovFromXMM(e.word(results+2), x.X0)
	e.MovFromXMM(e.word(results+3), x.X1)
	e.Cmp(e.word(mustBePure), x.Imm(0))
	e.Jcc(x.Equal, pure)
	e.Lea(x.RAX, e.at(logAt))
	e.Cmp(x.RAX, e.word(logEnd))
	e.Jcc(x.NotEqual, bail)
	e.Bind(pure)
}

// leave undoes the writes, and goes back. A word that has not changed is left alone, since it may be read-only.
func (e emitter) leave(mode Mode) {
	if mode == Undone {
		undone := e.NewLabel()
		e.Mov(x.RSI, e.word(logEnd))
		e.Lea(x.RDI, e.at(logAt))
		entry := e.Here()
		e.Cmp(x.RSI, x.RDI)
		e.Jcc(x.Equal, undone)
		e.Sub(x.RSI, x.Imm(16))
		e.Mov(x.RDX, x.At(x.RSI, 0))
		e.Mov(x.RAX, x.At(x.RSI, 8))
		e.Cmp(x.RAX, x.At(x.RDX, 0))
		e.Jcc(x.Equal, entry)
		e.Mov(x.At(x.RDX, 0), x.RAX)
		e.Jmp(entry)
		e.Bind(undone)
	}
	e.vectors(false)
	for r := x.RCX; r <= x.R15; r++ {
		e.Mov(r, e.word(registers+int(r-x.RAX)))
	}
	e.Jmp(e.word(back))
}

// dispatch jumps to the translation of the address in rax, whose own value is in spareA. It leaves the flags alone.
func (e emitter) dispatch(mode Mode) (missed x.Label) {
	if mode == Native {
		e.Mov(e.word(next), x.RAX)
		e.Mov(x.RAX, e.word(spareA))
		e.Jmp(e.word(next))
		return e.Here()
	}
	absent, found := e.NewLabel(), e.NewLabel()
	e.Mov(e.word(spareC), x.RCX)
	e.Mov(e.word(spareD), x.RDX)
	look := e.Here()
	e.Movzx(x.ECX, x.AX)
	e.Lea(x.RCX, x.Indexed(x.RCX, x.RCX, 1, 0))
	e.Lea(x.RDX, e.at(tableAt))
	e.Lea(x.RDX, x.Indexed(x.RDX, x.RCX, 8, -16))
	probe := e.Here()
	e.Lea(x.RDX, x.At(x.RDX, 16))
	e.Mov(x.RCX, x.At(x.RDX, 0))
	e.Jrcxz(absent)
	e.Lea(x.RCX, x.Indexed(x.RCX, x.RAX, 1, 0))
	e.Jrcxz(found)
	e.Jmp(probe)
	e.Bind(found)
	e.Mov(x.RAX, x.At(x.RDX, 8))
	e.Mov(e.word(next), x.RAX)
	e.Mov(x.RAX, e.word(spareA))
	e.Mov(x.RCX, e.word(spareC))
	e.Mov(x.RDX, e.word(spareD))
	e.Jmp(e.word(next))
	e.Bind(absent)
	e.Mov(e.word(wanted), x.RAX)
	e.Int3()
	missed = e.Here()
	e.Jmp(look)
	return missed
}

// note logs an access to rcx bytes at rax, unless that is in the sandbox's stack. It keeps all other registers and the flags.
// An entry is a word's address and what it held if it is to be undone, and otherwise an address and a size.
func (e emitter) note(mode Mode) (logFull x.Label) {
	done, room := e.NewLabel(), e.NewLabel()
	e.Push(x.RDX)
	e.Push(x.RSI)
	e.Mov(x.RDX, x.RAX)
	e.Lahf()
	e.Set(x.Overflow, x.AL)
	e.Push(x.RAX)
	e.Lea(x.RAX, e.at(stackEnd))
	e.Sub(x.RAX, x.RDX)
	e.Cmp(x.RAX, x.Imm(stackSize))
	e.Jcc(x.Below, done)
	e.Test(x.RCX, x.RCX)
	e.Jcc(x.Zero, done)
	if mode == Undone {
		e.Add(x.RCX, x.RDX)
		e.And(x.RDX, x.Imm(-8))
	}
	entry := e.Here()
	e.Mov(x.RSI, e.word(logEnd))
	e.Lea(x.RAX, e.at(guardAt))
	e.Cmp(x.RSI, x.RAX)
	e.Jcc(x.Below, room)
	e.Int3()
	logFull = e.Here()
	e.Jmp(entry)
	e.Bind(room)
	if mode == Undone {
		e.Mov(x.RAX, x.At(x.RDX, 0))
	} else {
		e.Mov(x.RAX, x.RCX)
	}
	e.Mov(x.At(x.RSI, 0), x.RDX)
	e.Mov(x.At(x.RSI, 8), x.RAX)
	e.Add(x.RSI, x.Imm(16))
	e.Mov(e.word(logEnd), x.RSI)
	if mode == Undone {
		e.Add(x.RDX, x.Imm(8))
		e.Cmp(x.RDX, x.RCX)
		e.Jcc(x.Below, entry)
	}
	e.Bind(done)
	e.Pop(x.RAX)
	e.Add(x.AL, x.Imm(127)) // which overflows if that is 1
	e.Sahf()
	e.Pop(x.RSI)
	e.Pop(x.RDX)
	e.Ret()
	return logFull
}
