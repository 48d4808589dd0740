package agent

import (
	"github.com/cqct/cqct/internal/code/amd64"
	"github.com/cqct/cqct/internal/linux/syscalls"
)

// handle is the code that is particular to one call. A fault in it leaves the call to the tracer.
func (g *generator) handle(call *syscalls.Plain) {
	for _, r := range call.Only {
		g.require(r)
	}
	g.Xor(sum, sum)
	for n := range call.Args {
		g.Crc32(sum, argument(n).Sized(8))
	}
	if call.Sends != syscalls.None {
		g.sumSent(call)
	}
	g.Cmp(inData(replayingAt).Sized(1), amd64.Imm(0))
	g.Jcc(amd64.NotEqual, g.replay)
	g.noteWhole(call)
	if call.Out != syscalls.None {
		g.lendOutput(call)
		return
	}
	g.Xor(amd64.EDI, amd64.EDI)
	g.Xor(amd64.ESI, amd64.ESI)
	g.Xor(amd64.EDX, amd64.EDX)
	g.plan(call)
}

// require refuses a call that does not meet a restriction.
func (g *generator) require(r syscalls.Restriction) {
	met := g.NewLabel()
	g.Mov(amd64.RAX, argument(r.Arg))
	g.And(amd64.RAX, amd64.Imm(r.Mask))
	for _, v := range r.Values {
		g.Cmp(amd64.RAX, amd64.Imm(v))
		g.Jcc(amd64.Equal, met)
	}
	g.Jmp(g.refuse)
	g.Bind(met)
}

// sumSent does for the data what Sum does.
func (g *generator) sumSent(call *syscalls.Plain) {
	const addr, count = amd64.RSI, amd64.RCX
	words, bytes, end := g.NewLabel(), g.NewLabel(), g.NewLabel()
	g.loadSent(call, addr, count)
	if call.Sending != syscalls.Bytes {
		g.Test(count, count)
		g.Jcc(amd64.Zero, end)
		g.Mov(count, amd64.At(addr, iovecLength))
		g.Mov(addr, amd64.At(addr, 0))
	}
	g.Mov(amd64.EAX, amd64.Imm(pageSize))
	g.Cmp(count, amd64.RAX)
	g.Cmov(amd64.Above, count, amd64.RAX)

	g.Bind(words)
	g.Cmp(count, amd64.Imm(8))
	g.Jcc(amd64.Below, bytes)
	g.Crc32(sum, amd64.At(addr, 0).Sized(8))
	g.Add(addr, amd64.Imm(8))
	g.Sub(count, amd64.Imm(8))
	g.Jmp(words)

	g.Bind(bytes)
	g.Jrcxz(end)
	g.Crc32(sum, amd64.At(addr, 0).Sized(1))
	g.Inc(addr)
	g.Dec(count)
	g.Jmp(bytes)
	g.Bind(end)
}

// noteWhole puts in the slot how many bytes the call is to move, or 0 if it may well move fewer.
func (g *generator) noteWhole(call *syscalls.Plain) {
	const vector, count, whole, maxVector = amd64.RSI, amd64.RCX, amd64.RAX, 1024
	g.Xor(whole, whole)
	switch {
	case call.Whole != syscalls.None:
		g.Mov(whole, argument(call.Whole))
	case call.Sending != syscalls.Bytes:
		g.loadSent(call, vector, count)
		g.Cmp(count, amd64.Imm(maxVector))
		g.Jcc(amd64.Above, g.refuse)
		next, added := g.Here(), g.NewLabel()
		g.Jrcxz(added)
		g.Add(whole, amd64.At(vector, iovecLength))
		g.Add(vector, amd64.Imm(iovecSize))
		g.Dec(count)
		g.Jmp(next)
		g.Bind(added)
	}
	g.Mov(inSlot(wholeAt), whole)
}

// loadSent loads the address and the count of what a call sends: bytes, or an array of iovec.
func (g *generator) loadSent(call *syscalls.Plain, addr, count amd64.Reg) {
	g.Mov(addr, argument(call.Sends))
	g.Mov(count, argument(call.Sends+1))
	if call.Sending == syscalls.Message {
		g.Mov(count, amd64.At(addr, messageCount))
		g.Mov(addr, amd64.At(addr, messageVector))
	}
}

// These hold a call's buffer: the program's, the one that the kernel is given, their size, and the field of the slot that is to point at the latter.
const own, lent, size, lentField = amd64.RDI, amd64.RSI, amd64.RDX, amd64.R8

// lendOutput chooses the buffer that the kernel is given. Scratch memory keeps the place in a page, as O_DIRECT needs.
func (g *generator) lendOutput(call *syscalls.Plain) {
	g.Mov(own, argument(call.Out))
	g.Mov(lent, own)
	g.Mov(size, amd64.Imm(call.Size))
	if call.Count != syscalls.None {
		g.Mov(amd64.RAX, argument(call.Count))
		g.Cmp(amd64.RAX, amd64.Imm(maxOutput/call.Size))
		g.Jcc(amd64.Above, g.refuse)
		g.Imul(size, amd64.RAX)
	}
	planned := g.NewLabel()
	if call.InPlace {
		g.Test(own, own)
		g.Cmov(amd64.Zero, size, own)
	}
	g.Test(size, size)
	g.Jcc(amd64.Zero, planned)
	g.probe()
	if !call.InPlace {
		g.And(lent, amd64.Imm(pageSize-1))
		g.Lea(lent, amd64.Indexed(slot, lent, 1, scratchAt))
	}
	g.Bind(planned)
	g.plan(call)
}

// probe faults unless the program can write to all of its buffer, for which the kernel must answer EFAULT.
func (g *generator) probe() {
	const at, end = amd64.RAX, amd64.RCX
	g.Mov(at, own)
	g.Lea(end, amd64.Indexed(own, size, 1, 0))
	next := g.Here()
	g.Or(amd64.At(at, 0).Sized(1), amd64.Imm(0))
	g.Or(at, amd64.Imm(pageSize-1))
	g.Inc(at)
	g.Cmp(at, end)
	g.Jcc(amd64.Below, next)
}

// plan notes in the slot how the call is to be made and recorded, and goes on to make it.
func (g *generator) plan(call *syscalls.Plain) {
	unit, field := uint64(0), outLentAt
	if call.Counted {
		unit = call.Size
	}
	if call.Out != syscalls.None {
		field = lentAt + 8*call.Out
	}
	g.Mov(inSlot(outUnitAt).Sized(8), amd64.Imm(unit))
	g.Mov(lentField, amd64.Imm(field))
	g.Jmp(g.record)
}
