package agent

import (
	"github.com/cqct/cqct/internal/code/amd64"
	"github.com/cqct/cqct/internal/linux/syscalls"
)

// Before a call is made, the slot lists its loans: each buffer of the program's that it may write, and what the kernel is given for that.
// Data goes to scratch memory, since other threads run meanwhile. A buffer that the kernel also reads, or only partly fills, stays in place.

// Sizes and offsets of iovec and msghdr.
const (
	iovecSize, iovecLength = 16, 8

	messageSize                          = 56
	messageName, messageNameLength       = 0, 8
	messageVector, messageCount          = 16, 24
	messageControl, messageControlLength = 32, 40
	messageFlagsEnd                      = 52
)

// These hold a buffer: the program's, the one that the kernel is given, and their size. Then come the next loan's place, and the first free byte of scratch memory.
const own, lent, size, loan, free = amd64.RDI, amd64.RSI, amd64.RDX, amd64.R14, amd64.R15

// lendAll lists the loans of a call.
func (g *generator) lendAll(call *syscalls.Plain) {
	g.Lea(loan, inSlot(loansAt))
	g.Lea(free, inSlot(scratchAt))
	for _, out := range call.Outputs {
		g.lendOutput(out)
	}
	switch {
	case call.Scatters == syscalls.None:
	case call.Scattering == syscalls.Message:
		g.lendMessage(call.Scatters)
	default:
		g.Mov(array, argument(call.Scatters))
		g.Mov(pieces, argument(call.Scatters+1))
		g.lendVector(lentArgument(call.Scatters))
	}
}

// lendOutput lists a buffer at which an argument points.
func (g *generator) lendOutput(out syscalls.Output) {
	absent := g.NewLabel()
	g.Mov(own, argument(out.Arg))
	g.Test(own, own)
	g.Jcc(amd64.Zero, absent)
	g.measure(out, absent)
	switch {
	case out.InPlace:
		g.leaveInPlace()
	case out.Counted:
		g.lendScratch(out.Size, lentArgument(out.Arg))
	default:
		g.lendScratch(0, lentArgument(out.Arg))
	}
	g.Bind(absent)
}

// measure works out the size of an output, unless that is 0.
func (g *generator) measure(out syscalls.Output, absent amd64.Label) {
	if out.Counting == syscalls.One {
		g.Mov(size, amd64.Imm(out.Size))
		return
	}
	g.Mov(size, argument(out.Count))
	switch out.Counting {
	case syscalls.Length, syscalls.Address:
		g.Test(size, size)
		g.Jcc(amd64.Zero, absent)
		g.Mov(size.Sized(4), amd64.At(size, 0))
		g.Test(size.Sized(4), size.Sized(4))
		g.Jcc(amd64.Sign, g.refuse) // the call then fails after it has received
	case syscalls.Bits:
		g.Add(size, amd64.Imm(63))
		g.Shr(size, amd64.Imm(6))
	default:
	}
	if out.Counting == syscalls.Address {
		g.limitAddress()
	}
	g.bound(out.Size, absent)
}

func (g *generator) limitAddress() {
	g.Mov(amd64.EAX, amd64.Imm(syscalls.MaxAddress))
	g.Cmp(size, amd64.RAX)
	g.Cmov(amd64.Above, size, amd64.RAX)
}

// bound turns a count of items into a size. It refuses a call that has too many.
func (g *generator) bound(item uint64, absent amd64.Label) {
	g.Cmp(size, amd64.Imm(maxOutput/item))
	g.Jcc(amd64.Above, g.refuse)
	g.Test(size, size)
	g.Jcc(amd64.Zero, absent)
	if item != 1 {
		g.Imul(size, amd64.Imm(item))
	}
}

func (g *generator) leaveInPlace() {
	g.Mov(lent, own)
	g.list(0)
}

// lendScratch gives the kernel scratch memory, by changing a pointer. That keeps the buffer's place in a page, as O_DIRECT needs.
func (g *generator) lendScratch(unit uint64, pointer amd64.Mem) {
	g.Mov(lent, own)
	g.Sub(lent, free)
	g.And(lent, amd64.Imm(pageSize-1))
	g.Add(lent, free)
	g.Lea(free, amd64.Indexed(lent, size, 1, 0))
	g.Lea(amd64.RAX, inSlot(slotSize))
	g.Cmp(free, amd64.RAX)
	g.Jcc(amd64.Above, g.refuse)
	g.Mov(pointer, lent)
	g.list(unit)
}

// list adds a loan. It faults unless the program can write to all of its buffer, for which the kernel must answer EFAULT.
func (g *generator) list(unit uint64) {
	const at, end = amd64.RAX, amd64.RCX
	g.Mov(at, own)
	g.Lea(end, amd64.Indexed(own, size, 1, 0))
	next := g.Here()
	g.Or(amd64.At(at, 0).Sized(1), amd64.Imm(0))
	g.Or(at, amd64.Imm(pageSize-1))
	g.Inc(at)
	g.Cmp(at, end)
	g.Jcc(amd64.Below, next)

	g.Mov(amd64.At(loan, loanOwn), own)
	g.Mov(amd64.At(loan, loanLent), lent)
	g.Mov(amd64.At(loan, loanBytes), size)
	g.Mov(amd64.At(loan, loanUnit).Sized(8), amd64.Imm(unit))
	g.Add(loan, amd64.Imm(loanSize))
}

// What lendVector is given: an array of iovec, and how many it has.
const array, pieces = amd64.R8, amd64.R9

// lendVector gives the kernel an array of its own, by changing a pointer, and scratch memory for each piece.
func (g *generator) lendVector(pointer amd64.Mem) {
	const copied = amd64.R10
	listed, absent := g.NewLabel(), g.NewLabel()
	g.Cmp(pieces, amd64.Imm(maxPieces))
	g.Jcc(amd64.Above, g.refuse)
	g.Lea(copied, inSlot(vectorAt))
	g.Mov(pointer, copied)

	next := g.Here()
	g.Sub(pieces, amd64.Imm(1))
	g.Jcc(amd64.Below, listed)
	g.Mov(own, amd64.At(array, 0))
	g.Mov(size, amd64.At(array, iovecLength))
	g.Mov(amd64.At(copied, 0), own)
	g.Mov(amd64.At(copied, iovecLength), size)
	g.bound(1, absent)
	g.lendScratch(1, amd64.At(copied, 0))
	g.Bind(absent)
	g.Add(array, amd64.Imm(iovecSize))
	g.Add(copied, amd64.Imm(iovecSize))
	g.Jmp(next)
	g.Bind(listed)
}

// lendMessage gives the kernel a copy of the msghdr at an argument.
func (g *generator) lendMessage(arg int) {
	const header = amd64.R12
	field := func(offset int) amd64.Mem { return inSlot(messageAt + offset) }
	g.Mov(header, argument(arg))
	for offset := 0; offset < messageSize; offset += 8 {
		g.Mov(amd64.RAX, amd64.At(header, offset))
		g.Mov(field(offset), amd64.RAX)
	}
	g.Lea(amd64.RAX, field(0))
	g.Mov(lentArgument(arg), amd64.RAX)
	g.Mov(array, field(messageVector))
	g.Mov(pieces, field(messageCount))
	g.lendVector(field(messageVector))

	g.Mov(size.Sized(4), field(messageNameLength))
	g.limitAddress()
	g.leavePointed(field(messageName))
	g.Mov(size, field(messageControlLength))
	g.leavePointed(field(messageControl))

	for _, changed := range [][2]int{{messageNameLength, messageNameLength + 4}, {messageControlLength, messageFlagsEnd}} {
		g.Lea(own, amd64.At(header, changed[0]))
		g.Lea(lent, field(changed[0]))
		g.Mov(size, amd64.Imm(changed[1]-changed[0]))
		g.list(0)
	}
}

// leavePointed leaves in place what a pointer points at, unless that is nothing. Its size is known.
func (g *generator) leavePointed(pointer amd64.Mem) {
	absent := g.NewLabel()
	g.Mov(own, pointer)
	g.Test(own, own)
	g.Jcc(amd64.Zero, absent)
	g.bound(1, absent)
	g.leaveInPlace()
	g.Bind(absent)
}
