package agent

import (
	"github.com/cqct/cqct/internal/code/amd64"
	"github.com/cqct/cqct/internal/linux/syscalls"
)

// handle is the code that is particular to one description of a call. It goes on to another if that does not fit.
// A fault in it leaves the call to the tracer.
func (g *generator) handle(call *syscalls.Plain, other amd64.Label) {
	for _, r := range call.Only {
		g.require(r, other)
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
	if call.ChangesFile {
		g.refuseUnless(changesFilesAt)
	}
	if call.Waits {
		g.refuseUnless(waitsAt)
	}
	if call.Opens != syscalls.None {
		g.refuseProc(call.Opens)
	}
	g.noteWhole(call)
	g.lendAll(call)
	g.Jmp(g.record)
}

// require goes elsewhere unless a restriction is met.
func (g *generator) require(r syscalls.Restriction, unmet amd64.Label) {
	met := g.NewLabel()
	g.Mov(amd64.RAX, argument(r.Arg))
	g.And(amd64.RAX, amd64.Imm(r.Mask))
	for _, v := range r.Values {
		g.Cmp(amd64.RAX, amd64.Imm(v))
		g.Jcc(amd64.Equal, met)
	}
	g.Jmp(unmet)
	g.Bind(met)
}

func (g *generator) refuseUnless(flag int) {
	g.Cmp(inData(flag).Sized(1), amd64.Imm(0))
	g.Jcc(amd64.Equal, g.refuse)
}

// refuseProc refuses a call if an argument is a path in /proc. It reads no further than the path's end.
func (g *generator) refuseProc(arg int) {
	elsewhere := g.NewLabel()
	g.Mov(amd64.RAX, argument(arg))
	for i, c := range []byte("/proc/") {
		g.Cmp(amd64.At(amd64.RAX, i).Sized(1), amd64.Imm(c))
		g.Jcc(amd64.NotEqual, elsewhere)
	}
	g.Jmp(g.refuse)
	g.Bind(elsewhere)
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
