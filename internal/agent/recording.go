package agent

import "github.com/cqct/cqct/internal/code/amd64"

// What the code needs of Linux.
const (
	sysGetpid, sysFutex     = 39, 202
	futexWait, futexWake    = 0, 1
	eintr, efault, timedOut = 4, 14, 110
)

// makeCall makes the call with the baton given up, and records it. It goes to ring for what only the tracer can do.
func (g *generator) makeCall(ring amd64.Label) {
	g.Bind(g.record)
	g.Mov(inSlot(sumAt), sum.Sized(4))
	g.Mov(inSlot(loansEndAt), loan)
	g.release()
	for n, r := range arguments {
		g.Mov(r, lentArgument(n))
	}
	g.Mov(amd64.RAX, saved(slot, amd64.RAX))
	g.Syscall()
	g.begin(Calling)
	g.Mov(inSlot(resultAt), amd64.RAX)
	g.begin(Returned)
	for _, errno := range []amd64.Imm{eintr, efault} { // a signal is on its way; part of the buffer may be written
		g.Cmp(amd64.RAX, -errno)
		g.Jcc(amd64.Equal, ring)
	}
	g.Cmp(amd64.RAX, inSlot(wholeAt)) // a signal that another thread has taken may have cut it short
	g.Jcc(amd64.Below, ring)
	g.acquire(ring)
	g.append(ring)
	g.begin(Done)
	g.Jmp(g.done)
}

// release frees the baton. If that is the tracer's, the thread is being traced, and its call will be a stop.
func (g *generator) release() {
	released := g.NewLabel()
	g.Cmp(inData(batonAt).Sized(2), amd64.Imm(tracer))
	g.Jcc(amd64.Equal, released)
	g.Mov(inData(enteredAt), slot)
	g.Xor(amd64.EAX, amd64.EAX)
	g.Xchg(inData(batonAt), amd64.EAX)
	g.Test(amd64.EAX, amd64.Imm(awaited))
	g.Jcc(amd64.Zero, released)
	g.Mov(amd64.EDX, amd64.Imm(1))
	g.futex(futexWake)
	g.Bind(released)
}

// futex has an operation done on the baton, with the value in edx.
func (g *generator) futex(operation amd64.Imm) {
	g.Lea(amd64.RDI, inData(batonAt))
	g.Mov(amd64.ESI, operation)
	g.Lea(amd64.R10, inData(patienceAt))
	g.Mov(amd64.EAX, amd64.Imm(sysFutex))
	g.Syscall()
}

// acquire takes the baton. A thread that has waited long, or been overtaken often, goes to the tracer, which is fair.
func (g *generator) acquire(ring amd64.Label) {
	const tries, mine, overtaken = amd64.R14D, amd64.R15D, 64
	acquired, again := g.NewLabel(), g.NewLabel()
	g.Mov(tries, amd64.Imm(overtaken))
	g.Mov(mine, inSlot(ownerAt))
	try := g.Here()
	g.Xor(amd64.EAX, amd64.EAX)
	g.Lock().Cmpxchg(inData(batonAt), mine)
	g.Jcc(amd64.Equal, acquired)
	g.Cmp(inData(openAt).Sized(1), amd64.Imm(0))
	g.Jcc(amd64.Equal, ring)
	g.Dec(tries)
	g.Jcc(amd64.Zero, ring)
	g.Mov(amd64.EDX, amd64.EAX)
	g.Or(amd64.EDX, amd64.Imm(awaited))
	g.Lock().Cmpxchg(inData(batonAt), amd64.EDX)
	g.Jcc(amd64.NotEqual, again)
	g.futex(futexWait)
	g.Cmp(amd64.RAX, amd64.Imm(-timedOut))
	g.Jcc(amd64.Equal, ring)
	g.Bind(again)
	g.Or(mine, amd64.Imm(awaited)) // others may be waiting too
	g.Jmp(try)
	g.Bind(acquired)
}

// What append keeps in registers: where the record begins and ends, the end of the room for it, and how much of the call's result is in no piece yet.
const added, end, roomEnd, left = amd64.R8, amd64.R9, amd64.R10, amd64.R12

// append writes the record, and gives the program its data. The last instruction alone makes that count.
func (g *generator) append(ring amd64.Label) {
	described, filled := g.NewLabel(), g.NewLabel()
	g.Mov(added, inData(usedAt))
	g.Lea(added, amd64.Indexed(data, added, 1, recordsAt))
	g.Lea(end, amd64.At(added, recordPieces))
	g.Lea(roomEnd, inData(recordsAt+Room))
	g.Cmp(end, roomEnd)
	g.Jcc(amd64.Above, ring)

	g.Mov(amd64.EAX, inSlot(idAt))
	g.Mov(amd64.At(added, recordThread), amd64.EAX)
	g.Mov(left, inSlot(resultAt))
	g.Mov(amd64.At(added, recordResult), left)
	g.Mov(amd64.EAX, amd64.Imm(NoCall))
	g.Mov(amd64.RCX, inData(enteredAt))
	g.Jrcxz(described)
	g.Mov(amd64.RAX, saved(amd64.RCX, amd64.RAX))
	g.Mov(amd64.ECX, amd64.At(amd64.RCX, sumAt))
	g.Bind(described)
	g.Mov(amd64.At(added, recordNumber), amd64.EAX)
	g.Mov(amd64.At(added, recordSum), amd64.ECX)

	g.Lea(loan, inSlot(loansAt-loanSize))
	next := g.Here()
	g.Add(loan, amd64.Imm(loanSize))
	g.Cmp(loan, inSlot(loansEndAt))
	g.Jcc(amd64.AboveEqual, filled)
	g.measureWritten(next)
	g.appendPiece(ring)
	g.Jmp(next)

	g.Bind(filled)
	g.Sub(end, added)
	g.Mov(amd64.At(added, recordSize), end.Sized(4))
	g.Mov(inData(currentAt), slot)
	g.Add(inData(usedAt), end)
}

// measureWritten works out how much of a loan the call may have written, as Slot.Filled does, unless that is nothing.
// Only a call with one counted buffer has a unit other than 1.
func (g *generator) measureWritten(nothing amd64.Label) {
	measured := g.NewLabel()
	g.Mov(size, amd64.At(loan, loanBytes))
	g.Mov(amd64.RAX, amd64.At(loan, loanLent))
	g.Cmp(amd64.RAX, amd64.At(loan, loanOwn))
	g.Jcc(amd64.Equal, measured)
	g.Cmp(inSlot(resultAt).Sized(8), amd64.Imm(0))
	g.Jcc(amd64.Less, nothing)
	g.Mov(amd64.RAX, amd64.At(loan, loanUnit))
	g.Test(amd64.RAX, amd64.RAX)
	g.Jcc(amd64.Zero, measured)
	g.Imul(amd64.RAX, left)
	g.Cmp(amd64.RAX, size)
	g.Cmov(amd64.Below, size, amd64.RAX)
	g.Test(size, size)
	g.Jcc(amd64.Zero, nothing)
	g.Sub(left, size)
	g.Bind(measured)
}

// appendPiece copies that much to the record, and to the program.
func (g *generator) appendPiece(ring amd64.Label) {
	copied := g.NewLabel()
	g.Lea(amd64.RAX, amd64.Indexed(end, size, 1, pieceData))
	g.Cmp(amd64.RAX, roomEnd)
	g.Jcc(amd64.Above, ring)
	g.Mov(amd64.RCX, amd64.At(loan, loanOwn))
	g.Bts(amd64.RCX, amd64.Imm(sizedBit))
	g.Mov(amd64.At(end, 0), amd64.RCX)
	g.Mov(amd64.At(end, pieceSize), size.Sized(4))
	g.Lea(amd64.RDI, amd64.At(end, pieceData))
	g.Mov(end, amd64.RAX)
	g.Mov(amd64.RSI, amd64.At(loan, loanLent))
	g.Mov(amd64.RCX, size)
	g.RepMovsb()

	g.Mov(amd64.RDI, amd64.At(loan, loanOwn))
	g.Mov(amd64.RSI, amd64.At(loan, loanLent))
	g.Cmp(amd64.RSI, amd64.RDI)
	g.Jcc(amd64.Equal, copied)
	g.Mov(amd64.RCX, size)
	g.RepMovsb()
	g.Bind(copied)
}

// callTracer makes a system call that is dispatched, and from which the tracer takes the thread.
func (g *generator) callTracer(ring amd64.Label) {
	g.begin(Returned)
	g.Bind(ring)
	g.Mov(amd64.EAX, amd64.Imm(sysGetpid))
	g.Syscall()
	g.Ud2()
}
