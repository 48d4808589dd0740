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
	g.Mov(inSlot(outAt), own)
	g.Mov(inSlot(outLentAt), lent)
	g.Mov(inSlot(outSizeAt), size)
	for n := range arguments {
		g.Mov(amd64.RAX, argument(n))
		g.Mov(inSlot(lentAt+8*n), amd64.RAX)
	}
	g.Mov(amd64.Indexed(slot, lentField, 1, 0), lent)
	g.release()
	for n, r := range arguments {
		g.Mov(r, inSlot(lentAt+8*n))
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

// written has how many bytes a call has written, from measure on.
const written = amd64.R12

// measure works that out.
func (g *generator) measure() {
	measured := g.NewLabel()
	g.Xor(written, written)
	g.Mov(amd64.RAX, inSlot(resultAt))
	g.Test(amd64.RAX, amd64.RAX)
	g.Jcc(amd64.Sign, measured)
	g.Mov(written, inSlot(outSizeAt))
	g.Cmp(inSlot(outUnitAt).Sized(8), amd64.Imm(0))
	g.Jcc(amd64.Equal, measured)
	g.Imul(amd64.RAX, inSlot(outUnitAt))
	g.Cmp(amd64.RAX, written)
	g.Cmov(amd64.Below, written, amd64.RAX)
	g.Bind(measured)
}

// copyOutput copies what the call has written to the address in rdi, unless it is there.
func (g *generator) copyOutput() {
	copied := g.NewLabel()
	g.Mov(amd64.RSI, inSlot(outLentAt))
	g.Cmp(amd64.RSI, amd64.RDI)
	g.Jcc(amd64.Equal, copied)
	g.Mov(amd64.RCX, written)
	g.RepMovsb()
	g.Bind(copied)
}

// append writes the record, and gives the program its data. The last instruction alone makes that count.
func (g *generator) append(ring amd64.Label) {
	const added, length, end = amd64.R8, amd64.R9, amd64.R10
	described, filled := g.NewLabel(), g.NewLabel()
	g.measure()
	g.Mov(amd64.EAX, amd64.Imm(recordAddr))
	g.Lea(length, amd64.At(written, recordData))
	g.Test(written, written)
	g.Cmov(amd64.Zero, length, amd64.RAX)
	g.Mov(added, inData(usedAt))
	g.Lea(end, amd64.Indexed(added, length, 1, 0))
	g.Cmp(end, amd64.Imm(Room))
	g.Jcc(amd64.Above, ring)

	g.Lea(added, amd64.Indexed(data, added, 1, recordsAt))
	g.Mov(amd64.At(added, recordSize), length.Sized(4))
	g.Mov(amd64.EAX, inSlot(idAt))
	g.Mov(amd64.At(added, recordThread), amd64.EAX)
	g.Mov(amd64.RAX, inSlot(resultAt))
	g.Mov(amd64.At(added, recordResult), amd64.RAX)
	g.Mov(amd64.EAX, amd64.Imm(NoCall))
	g.Mov(amd64.RCX, inData(enteredAt))
	g.Jrcxz(described)
	g.Mov(amd64.RAX, saved(amd64.RCX, amd64.RAX))
	g.Mov(amd64.ECX, amd64.At(amd64.RCX, sumAt))
	g.Bind(described)
	g.Mov(amd64.At(added, recordNumber), amd64.EAX)
	g.Mov(amd64.At(added, recordSum), amd64.ECX)

	g.Test(written, written)
	g.Jcc(amd64.Zero, filled)
	g.Lea(amd64.RDI, amd64.At(added, recordData))
	g.copyOutput()
	g.Mov(amd64.RDI, inSlot(outAt))
	g.Mov(amd64.At(added, recordAddr), amd64.RDI)
	g.copyOutput()
	g.Bind(filled)
	g.Mov(inData(currentAt), slot)
	g.Mov(inData(usedAt), end)
}

// callTracer makes a system call that is dispatched, and from which the tracer takes the thread.
func (g *generator) callTracer(ring amd64.Label) {
	g.begin(Returned)
	g.Bind(ring)
	g.Mov(amd64.EAX, amd64.Imm(sysGetpid))
	g.Syscall()
	g.Ud2()
}
