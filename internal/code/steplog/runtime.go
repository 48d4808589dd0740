package steplog

import (
	x "github.com/cqct/cqct/internal/code/amd64"
	"github.com/cqct/cqct/internal/target"
)

// The parts of our memory, by their offsets. Code and data share no page.
const (
	wordsAt  = target.PageSize
	postsAt  = 2 * target.PageSize
	tableAt  = 64 << 10
	cacheAt  = 2 << 20
	bufferAt = 128 << 20
	guardAt  = bufferAt + 1<<20
	size     = guardAt + 64<<10

	tableSlots, tableSlack = 1 << 16, 1 << 12
)

// The words.
const (
	filled      = iota // the end of the log
	threadBase         // the thread pointer
	savedFirst         // the program's values of a block's free registers
	savedSecond        //
	borrowed           // and of one through which an instruction reaches what was near it
	wanted             // the address that is being jumped to, or that of a post
	onward             // where to go on
	savedFlags
	tripped                         // not 0 if a post has asked for a stop
	counters                        // there are Counters of these
	registers = counters + Counters // the general ones by their encoding, and then the lower halves of xmm0 to xmm15
)

// Counters is how many there are, for posts to count down.
const Counters = 3

// A post in memory has its pc, the address of a counter or 0, and the start and the end of some pairs: an address, and the word that must be there.
const postSize = 32

type emitter struct {
	*x.Assembler
	base uint64
}

func (e emitter) at(offset uint64) x.Mem { return x.Rel(x.Abs(e.base + offset)) }
func (e emitter) word(n int) x.Mem       { return e.at(wordsAt + 8*uint64(n)).Sized(8) }

// runtime is the addresses of the routines. They use no stack, and leave the flags as they were.
type runtime struct {
	dispatch, arrive uint64
	missed, arrived  uint64 // after their traps
}

func assemble(base uint64) ([]byte, runtime, error) {
	e := emitter{x.New(base), base}
	dispatch := e.Here()
	missed := e.dispatch()
	arrive := e.Here()
	arrived := e.arrive()
	code, err := e.Assemble()
	if err != nil {
		return nil, runtime{}, err
	}
	return code, runtime{e.Addr(dispatch), e.Addr(arrive), e.Addr(missed), e.Addr(arrived)}, nil
}

var scratch = []x.Reg{x.RAX, x.RCX, x.RDX}

func (e emitter) save(regs ...x.Reg) {
	for _, r := range regs {
		e.Mov(e.word(registers+int(r-x.RAX)), r)
	}
}

func (e emitter) restore(regs ...x.Reg) {
	for _, r := range regs {
		e.Mov(r, e.word(registers+int(r-x.RAX)))
	}
}

// dispatch jumps to the translation of the address that is wanted. A slot of the table has the negated address, and the translation.
func (e emitter) dispatch() (missed x.Label) {
	absent, found := e.NewLabel(), e.NewLabel()
	e.save(scratch...)
	e.Mov(x.RAX, e.word(wanted))
	e.Movzx(x.ECX, x.AX)
	e.Lea(x.RCX, x.Indexed(x.RCX, x.RCX, 1, 0))
	e.Lea(x.RDX, e.at(tableAt-16))
	e.Lea(x.RDX, x.Indexed(x.RDX, x.RCX, 8, 0))
	probe := e.Here()
	e.Lea(x.RDX, x.At(x.RDX, 16))
	e.Mov(x.RCX, x.At(x.RDX, 0))
	e.Jrcxz(absent)
	e.Lea(x.RCX, x.Indexed(x.RCX, x.RAX, 1, 0))
	e.Jrcxz(found)
	e.Jmp(probe)

	e.Bind(found)
	e.Mov(x.RAX, x.At(x.RDX, 8))
	e.Mov(e.word(onward), x.RAX)
	e.restore(scratch...)
	e.Jmp(e.word(onward))

	e.Bind(absent)
	e.restore(scratch...)
	e.Int3()
	missed = e.Here()
	e.Nop()
	return missed
}

// arrive goes through the posts at the address that is wanted, and traps if any says so.
func (e emitter) arrive() (arrived x.Label) {
	used := append([]x.Reg{x.RSI}, scratch...)
	next, uncounted, trip, done, stop := e.NewLabel(), e.NewLabel(), e.NewLabel(), e.NewLabel(), e.NewLabel()
	for n := range 16 {
		e.save(x.RAX + x.Reg(n))
		e.MovFromXMM(e.word(registers+16+n), x.XMM(n))
	}
	e.Lahf()
	e.Set(x.Overflow, x.AL)
	e.Mov(e.word(savedFlags), x.RAX)
	e.Mov(e.word(tripped), x.Imm(0))
	e.Lea(x.RDX, e.at(postsAt-postSize))

	e.Bind(next)
	e.Add(x.RDX, x.Imm(postSize))
	e.Mov(x.RAX, x.At(x.RDX, 0))
	e.Test(x.RAX, x.RAX)
	e.Jcc(x.Zero, done)
	e.Cmp(x.RAX, e.word(wanted))
	e.Jcc(x.NotEqual, next)
	e.Mov(x.RAX, x.At(x.RDX, 8))
	e.Test(x.RAX, x.RAX)
	e.Jcc(x.Zero, uncounted)
	e.Dec(x.At(x.RAX, 0).Sized(8))
	e.Jcc(x.NotZero, next)
	e.Bind(trip)
	e.Mov(e.word(tripped), x.Imm(1))
	e.Jmp(next)

	e.Bind(uncounted)
	e.Mov(x.RSI, x.At(x.RDX, 16))
	pair := e.Here()
	e.Cmp(x.RSI, x.At(x.RDX, 24))
	e.Jcc(x.Equal, trip)
	e.Mov(x.RAX, x.At(x.RSI, 0))
	e.Mov(x.RCX, x.At(x.RSI, 8))
	e.Add(x.RSI, x.Imm(16))
	e.Cmp(x.RCX, x.At(x.RAX, 0))
	e.Jcc(x.Equal, pair)
	e.Jmp(next)

	leave := func() {
		e.Mov(x.RAX, e.word(savedFlags))
		e.Add(x.AL, x.Imm(127)) // which overflows if it had
		e.Sahf()
		e.restore(used...)
	}
	e.Bind(done)
	e.Cmp(e.word(tripped), x.Imm(0))
	e.Jcc(x.NotEqual, stop)
	leave()
	e.Jmp(e.word(onward))

	e.Bind(stop)
	leave()
	e.Int3()
	arrived = e.Here()
	e.Jmp(e.word(onward))
	return arrived
}
