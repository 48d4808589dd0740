package sandbox

import (
	x "github.com/cqct/cqct/internal/code/amd64"
	"github.com/cqct/cqct/internal/target"
)

// The system calls that printing, locking and allocating come to, by their numbers on x86-64.
const (
	sysWrite, sysFstat, sysMmap, sysMunmap, sysBrk, sysIoctl = 1, 5, 9, 11, 12, 16
	sysMremap, sysFutex, sysFstatat, sysGetrandom            = 25, 202, 262, 318

	badFile, noMemory = -9, -12
)

// kernel answers a system call for code whose writes are undone, or gives the call up. It changes what syscall would, and the flags.
//
// The break never moves, so an allocator turns to mmap. That hands out the sandbox's own memory, which is zero again once the writes are undone.
func (e emitter) kernel(bail x.Label) {
	on := func(number int, answer func()) {
		other := e.NewLabel()
		e.Cmp(x.RAX, x.Imm(number))
		e.Jcc(x.NotEqual, other)
		answer()
		e.Ret()
		e.Bind(other)
	}
	gives := func(result x.Operand) func() { return func() { e.Mov(x.RAX, result) } }
	ofStream := func() {
		e.Cmp(x.EDI, x.Imm(2))
		e.Jcc(x.Above, bail)
		e.Mov(x.RAX, x.Imm(badFile))
	}
	on(sysWrite, gives(x.RDX))
	on(sysFstat, ofStream)
	on(sysFstatat, ofStream)
	on(sysIoctl, ofStream)
	on(sysGetrandom, gives(x.RSI))
	on(sysBrk, gives(x.Imm(0)))
	on(sysMremap, gives(x.Imm(noMemory)))
	on(sysMmap, func() { e.mapMemory(bail) })
	on(sysMunmap, func() {
		e.Lea(x.RAX, e.at(heapAt))
		e.Neg(x.RAX)
		e.Add(x.RAX, x.RDI)
		e.Cmp(x.RAX, x.Imm(imagesAt-heapAt))
		e.Jcc(x.AboveEqual, bail)
		e.Xor(x.EAX, x.EAX)
	})
	on(sysFutex, func() {
		const kind, wake = 0x7f, 1
		e.Mov(x.EAX, x.ESI)
		e.And(x.EAX, x.Imm(kind))
		e.Sub(x.EAX, x.Imm(wake))
		e.Jcc(x.NotZero, bail)
	})
	e.Jmp(bail)
}

func (e emitter) mapMemory(bail x.Label) {
	const readWrite, privateAnonymous = 3, 0x22
	e.Cmp(x.EDX, x.Imm(readWrite))
	e.Jcc(x.NotEqual, bail)
	e.Cmp(x.R10D, x.Imm(privateAnonymous))
	e.Jcc(x.NotEqual, bail)
	e.Cmp(x.RSI, x.Imm(imagesAt-heapAt))
	e.Jcc(x.Above, bail)
	e.Mov(x.RAX, e.word(heapEnd))
	e.Lea(x.RCX, x.Indexed(x.RAX, x.RSI, 1, target.PageSize-1))
	e.And(x.RCX, x.Imm(-target.PageSize))
	e.Lea(x.R11, e.at(imagesAt))
	e.Cmp(x.RCX, x.R11)
	e.Jcc(x.Above, bail)
	e.Mov(e.word(heapEnd), x.RCX)
}
