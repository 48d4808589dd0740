package agent

import "github.com/cqct/cqct/internal/code/amd64"

// savedVectors is the parts of the processor's state that each thread of a replay has for itself: x87, SSE, AVX, AVX-512 and the protection keys.
const savedVectors = 0x2e7

// What replayCall keeps in registers: the record, and the slot of the thread that it names, with that slot's entry among the parked.
const record, next, nextParked = amd64.R12, amd64.R14, amd64.R15

// replayCall applies the next record, if that is of this call and of a thread whose registers are here.
func (g *generator) replayCall() {
	switched := g.NewLabel()
	g.begin(Saved)
	g.Bind(g.replay)
	g.match()
	g.findNext()

	g.begin(Applying)
	g.applyPieces()
	g.Cmp(next, slot)
	g.Jcc(amd64.Equal, switched)
	g.switchThreads()
	g.Bind(switched)
	g.Mov(amd64.RAX, amd64.At(record, recordResult))
	g.Mov(inSlot(resultAt), amd64.RAX)
	g.Mov(amd64.EAX, amd64.At(record, recordSize))
	g.Add(inData(usedAt), amd64.RAX)

	g.begin(Done)
	g.Cmp(inData(ringAt).Sized(1), amd64.Imm(0))
	g.Jcc(amd64.Equal, g.done)
	g.Syscall() // which a replay never makes: it is a stop
}

// applyPieces writes what the record's call has written.
func (g *generator) applyPieces() {
	const piece, to, count = amd64.RSI, amd64.RDI, amd64.RCX
	applied, counted := g.NewLabel(), g.NewLabel()
	g.Mov(end.Sized(4), amd64.At(record, recordSize))
	g.Add(end, record)
	g.Lea(piece, amd64.At(record, recordPieces))
	again := g.Here()
	g.Cmp(piece, end)
	g.Jcc(amd64.AboveEqual, applied)
	g.Mov(to, amd64.At(piece, 0))
	g.Add(piece, amd64.Imm(pieceSize))
	g.Mov(count, end)
	g.Sub(count, piece)
	g.Btr(to, amd64.Imm(sizedBit))
	g.Jcc(amd64.AboveEqual, counted) // the bit was clear
	g.Mov(count.Sized(4), amd64.At(piece, 0))
	g.Add(piece, amd64.Imm(pieceData-pieceSize))
	g.Bind(counted)
	g.RepMovsb()
	g.Jmp(again)
	g.Bind(applied)
}

// match refuses the call unless it is that of the next record.
func (g *generator) match() {
	g.Mov(amd64.RCX, inData(usedAt))
	g.Lea(record, amd64.Indexed(data, amd64.RCX, 1, recordsAt))
	g.Mov(amd64.EAX, amd64.At(record, recordSize))
	g.Add(amd64.RCX, amd64.RAX)
	g.Cmp(amd64.RCX, inData(limitAt))
	g.Jcc(amd64.AboveEqual, g.refuse)
	g.Mov(amd64.RAX, saved(slot, amd64.RAX))
	g.Cmp(amd64.EAX, amd64.At(record, recordNumber))
	g.Jcc(amd64.NotEqual, g.refuse)
	g.Cmp(sum.Sized(4), amd64.At(record, recordSum))
	g.Jcc(amd64.NotEqual, g.refuse)
}

// findNext finds the slot of the thread that the record names.
func (g *generator) findNext() {
	const id, left = amd64.EAX, amd64.ECX
	found := g.NewLabel()
	g.Mov(id, amd64.At(record, recordThread))
	g.Mov(next, slot)
	g.Cmp(id, inSlot(idAt))
	g.Jcc(amd64.Equal, found)
	g.Mov(left, inData(slotsUsedAt))
	g.Lea(next, inData(slotsAt-slotSize))
	g.Lea(nextParked, inData(parkedAt-4))
	search := g.Here()
	g.Sub(left, amd64.Imm(1))
	g.Jcc(amd64.Below, g.refuse)
	g.Add(next, amd64.Imm(slotSize))
	g.Add(nextParked, amd64.Imm(4))
	g.Cmp(id, amd64.At(nextParked, 0))
	g.Jcc(amd64.NotEqual, search)
	g.Bind(found)
}

// switchThreads leaves this thread in its slot, and makes the next the current one.
func (g *generator) switchThreads() {
	g.Rdfsbase(amd64.RAX)
	g.Mov(inSlot(fsBaseAt), amd64.RAX)
	g.Mov(amd64.RAX, amd64.At(next, fsBaseAt))
	g.Wrfsbase(amd64.RAX)
	g.Mov(amd64.EAX, amd64.Imm(savedVectors))
	g.Xor(amd64.EDX, amd64.EDX)
	g.Xsave64(inSlot(vectorsAt))
	g.Xrstor64(amd64.At(next, vectorsAt))

	g.Mov(amd64.ECX, inSlot(ownerAt))
	g.Mov(amd64.EAX, inSlot(idAt))
	g.Mov(amd64.Indexed(data, amd64.RCX, 4, parkedAt-4), amd64.EAX)
	g.Mov(inSlot(freshAt), amd64.EAX)
	g.Mov(amd64.At(nextParked, 0).Sized(4), amd64.Imm(0))
	g.Mov(slot, next)
	g.Mov(inData(currentAt), slot)
}
