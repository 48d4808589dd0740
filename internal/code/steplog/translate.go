package steplog

import (
	"bytes"
	"encoding/binary"
	"math/bits"

	"golang.org/x/arch/x86/x86asm"

	"github.com/cqct/cqct/internal/arch/x86"
	"github.com/cqct/cqct/internal/arch/x86/effect"
	x "github.com/cqct/cqct/internal/code/amd64"
)

// A translation leaves the program's memory just as its own code would, the stack below its pointer too.
// So a call pushes the program's address, and a return looks that up.

// A spot is where a translation can stop, and what that stands for.
type spot struct {
	kind  spotKind
	block *Block
	index int // of the instruction

	lent int // the register whose value is in the word borrowed, or 0
}

type spotKind uint8

const (
	atHead   spotKind = iota // the block's number is being stored, which finds the buffer full
	inBlock                  // the instruction is faulting
	atPost                   // it is about to run, and the registers are the program's
	atKernel                 // it is one that has a block to itself, and no record
)

// A unit is some blocks that are being translated together.
type unit struct {
	emitter
	cache *Cache
	heads map[uint64]x.Label
	exits map[uint64]x.Label // to blocks that have no translation yet
	spots map[x.Label]spot

	block        *Block
	record, temp x.Reg
}

func (u *unit) mark(kind spotKind, index, lent int) {
	u.spots[u.Here()] = spot{kind, u.block, index, lent}
}

func (u *unit) logged(word int) x.Mem { return x.At(u.record, 8*word).Sized(8) }

func register(n int) x.Reg {
	if n == x86.None {
		return 0
	}
	return x.RAX + x.Reg(n)
}

// place returns where to jump for an address of the program's.
func (u *unit) place(pc uint64) x.Place {
	if label, ok := u.heads[pc]; ok {
		return label
	}
	if b := u.cache.starts[pc]; b != nil && b.heads != nil {
		return x.Abs(b.heads[0])
	}
	if _, ok := u.exits[pc]; !ok {
		u.exits[pc] = u.NewLabel()
	}
	return u.exits[pc]
}

// setWord stores a constant with no register.
func (u *unit) setWord(n int, v uint64) {
	u.Mov(u.at(wordsAt+8*uint64(n)).Sized(4), x.Imm(int32(v)))
	u.Mov(u.at(wordsAt+8*uint64(n)+4).Sized(4), x.Imm(int32(v>>32)))
}

func (u *unit) emitBlock(b *Block) {
	u.block = b
	first, last := b.Instructions[0], b.Instructions[len(b.Instructions)-1]
	u.Bind(u.heads[first.PC])
	if b.Words == 0 {
		u.emitAlone(first)
		return
	}
	u.record, u.temp = register(b.free[0]), register(b.free[1])
	u.Mov(u.word(savedFirst), u.record)
	u.Mov(u.word(savedSecond), u.temp)
	u.Mov(u.record, u.word(filled))
	u.mark(atHead, 0, 0)
	u.Mov(u.logged(b.Words-1), x.Imm(b.number))
	for i, in := range b.Instructions {
		if u.cache.posted[in.PC] {
			u.giveBack()
			u.emitPost(i, in.PC)
			u.Mov(u.record, u.word(filled))
		}
		u.logBefore(i, in)
		u.emitInstruction(i, in)
		u.logAfter(in)
	}
	u.Lea(u.record, x.At(u.record, 8*b.Words))
	u.Mov(u.word(filled), u.record)
	u.giveBack()
	u.emitExit(last)
}

func (u *unit) giveBack() {
	u.Mov(u.record, u.word(savedFirst))
	u.Mov(u.temp, u.word(savedSecond))
}

func (u *unit) emitPost(index int, pc uint64) {
	back := u.NewLabel()
	u.save(x.RAX)
	u.Lea(x.RAX, x.Rel(back))
	u.Mov(u.word(onward), x.RAX)
	u.restore(x.RAX)
	u.setWord(wanted, pc)
	u.Jmp(x.Abs(u.cache.arrive))
	u.Bind(back)
	u.mark(atPost, index, 0)
	u.Nop()
}

// emitAlone emits an instruction that enters the kernel, or else a trap for one that the log of the run has to stand in for.
func (u *unit) emitAlone(in *Instruction) {
	const jumpLen = 5 // a later translation puts one here
	u.Bytes(bytes.Repeat([]byte{0x90}, jumpLen)...)
	if u.cache.posted[in.PC] {
		u.emitPost(0, in.PC)
	}
	u.mark(atKernel, 0, 0)
	if in.Kernel {
		u.Bytes(in.code...)
	} else {
		u.Int3()
	}
	u.mark(atKernel, 1, 0)
	u.Int3()
}

// address puts one in the temporary register.
func (u *unit) address(in *Instruction, a x86.Access) {
	base, index := register(a.Base), register(a.Index)
	switch {
	case a.Relative:
		u.Movabs(u.temp, in.PC+uint64(in.Len)+uint64(a.Disp))
	case a.InFS:
		u.Mov(u.temp, u.word(threadBase))
		u.Lea(u.temp, x.Indexed(base, u.temp, 1, int(a.Disp)))
		if index != 0 {
			u.Lea(u.temp, x.Indexed(u.temp, index, a.Scale, 0))
		}
	case base == 0 && index == 0:
		u.Movabs(u.temp, uint64(a.Disp))
	case index == 0:
		u.Lea(u.temp, x.At(base, int(a.Disp)))
	default:
		u.Lea(u.temp, x.Indexed(base, index, a.Scale, int(a.Disp)))
	}
}

// load puts the value of an operand in memory in the temporary register.
func (u *unit) load(index int, in *Instruction, o effect.Operand) {
	u.Mov(u.temp, u.logged(in.addressesAt+o.N))
	u.mark(inBlock, index, 0)
	u.Movzx(u.temp, x.At(u.temp, 0).Sized(o.Size))
}

func (u *unit) logBefore(index int, in *Instruction) {
	for i := 0; in.Marked && i < len(markedRegisters); i++ {
		u.Mov(u.logged(in.marksAt+i), register(markedRegisters[i]))
	}
	for i, a := range in.accesses() {
		u.address(in, a)
		u.Mov(u.logged(in.addressesAt+i), u.temp)
	}
	for i, o := range in.inputs {
		from := register(o.N)
		if o.Kind == effect.Memory {
			u.load(index, in, o)
			from = u.temp
		}
		u.Mov(u.logged(in.inputsAt+i), from)
	}
	if in.Masked != 0 {
		u.Bytes(0xc4, 0x61, 0xfb, 0x93, 0xc0|byte(u.temp-x.RAX)&7<<3|byte(in.Masked)) // kmovq
		u.Mov(u.logged(in.choiceAt), u.temp)
	}
	if in.Conditional() && !in.Afterwards {
		u.Set(x.Cond(in.Condition), u.logged(in.choiceAt).Sized(1))
	}
}

func (u *unit) logAfter(in *Instruction) {
	if in.Afterwards {
		u.Set(x.Cond(in.Condition), u.logged(in.choiceAt).Sized(1))
	}
	for rest, at := in.results(), in.resultsAt; rest != 0; rest, at = rest&(rest-1), at+1 {
		u.Mov(u.logged(at), register(bits.TrailingZeros16(rest)))
	}
}

// emitInstruction emits all that one does but to jump.
func (u *unit) emitInstruction(index int, in *Instruction) {
	switch {
	case in.Jump.Kind == effect.Memory:
		u.load(index, in, in.Jump)
		u.Mov(u.word(wanted), u.temp)
	case in.Jump.Kind == effect.General:
		u.Mov(u.word(wanted), register(in.Jump.N))
	case in.Flow == x86.Plain:
		u.copy(index, in)
	}
	switch in.Op {
	case x86asm.CALL:
		u.Movabs(u.temp, in.PC+uint64(in.Len))
		u.mark(inBlock, index, 0)
		u.Push(u.temp)
	case x86asm.RET:
		popped := 8
		if in.Len >= 3 && in.code[in.Len-3] == 0xc2 {
			popped += int(binary.LittleEndian.Uint16(in.code[in.Len-2:]))
		}
		u.Lea(x.RSP, x.At(x.RSP, popped))
	}
}

func (u *unit) copy(index int, in *Instruction) {
	if in.Disp == 0 {
		u.mark(inBlock, index, 0)
		u.Bytes(in.code...)
		return
	}
	code, n := in.ThroughRegister(in.code)
	u.Mov(u.word(borrowed), register(n))
	u.Movabs(register(n), in.PC+uint64(in.Len)+uint64(int32(binary.LittleEndian.Uint32(in.code[in.Disp:]))))
	u.mark(inBlock, index, n)
	u.Bytes(code...)
	u.Mov(register(n), u.word(borrowed))
}

// emitExit emits the jumps with which a block ends.
func (u *unit) emitExit(last *Instruction) {
	switch {
	case last.Jump.Size != 0:
		u.Jmp(x.Abs(u.cache.dispatch))
		return
	case last.Flow == x86.Jump, last.Flow == x86.Call:
		u.Jmp(u.place(last.Target))
		return
	case last.Flow == x86.Branch:
		u.Jcc(x.Cond(last.Cond), u.place(last.Target))
	case last.Flow == x86.Other: // jrcxz, which reaches only a little way
		u.Bytes(last.code[:last.Len-1]...)
		u.Bytes(2, 0xeb, 5) // over a short jump, which goes over a long one
		u.Relocated([]byte{0xe9, 0, 0, 0, 0}, 1, u.place(last.Target))
	}
	u.Jmp(u.place(last.PC + uint64(last.Len)))
}

func (u *unit) emitStub(pc uint64) {
	u.Bind(u.exits[pc])
	u.setWord(wanted, pc)
	u.Jmp(x.Abs(u.cache.dispatch))
}
