package patch

import (
	x "github.com/cqct/cqct/internal/code/amd64"
	"github.com/cqct/cqct/internal/target"
)

// The data of the clock code: how many bytes of readings are used, whether they
// are being replayed, what it saves, the readings, and a stack of its own.
const (
	ClockUsed, ClockReplaying = 0, 8
	clockArgs, clockSaved     = 16, 32
	ClockReadings, ClockRoom  = 128, 119 << 10
	ClockData                 = ClockReadings + ClockRoom + 1<<13
)

// A Clock is code that stands in for the vDSO's clock_gettime, gettimeofday and time. It
// keeps each reading in a buffer, or in a replay takes it from there, and leaves the
// same registers and stack either way. When the buffer is full it makes the system call.
type Clock struct {
	Code    []byte
	Entries map[string]uint64
	Asides  []target.Aside
}

// A clockFunction is what differs among those three.
type clockFunction struct {
	name    string
	syscall x.Imm
	clock   x.Operand // the clock that it reads

	// refuse, if it is not nil, jumps to a label if the call is better left to the kernel.
	refuse func(*x.Assembler, x.Label)
	// finish gives the result, from the seconds in rax and the nanoseconds in rdx.
	finish func(*x.Assembler)
}

const clockRealtime, clockRealtimeCoarse = 0, 5

var clockFunctions = []clockFunction{
	{"clock_gettime", 228, x.EDI, refuseSlowClocks, storeTimespec},
	{"gettimeofday", 96, x.Imm(clockRealtime), refuseTimezone, storeTimeval},
	{"time", 201, x.Imm(clockRealtimeCoarse), nil, storeSeconds},
}

// refuseSlowClocks refuses the clocks of CPU time and those of other processes, which are system calls anyway.
func refuseSlowClocks(a *x.Assembler, refused x.Label) {
	const inVDSO = 0b11110011
	a.Cmp(x.EDI, x.Imm(8))
	a.Jcc(x.AboveEqual, refused)
	a.Mov(x.EAX, x.Imm(inVDSO))
	a.Bt(x.EAX, x.EDI)
	a.Jcc(x.NoCarry, refused)
}

// refuseTimezone refuses a call that asks for the time zone, or does not ask for the time.
func refuseTimezone(a *x.Assembler, refused x.Label) {
	a.Test(x.RDI, x.RDI)
	a.Jcc(x.Zero, refused)
	a.Test(x.RSI, x.RSI)
	a.Jcc(x.NotZero, refused)
}

func storeTimespec(a *x.Assembler) {
	a.Mov(x.At(x.RSI, 0), x.RAX)
	a.Mov(x.At(x.RSI, 8), x.RDX)
	a.Xor(x.EAX, x.EAX)
}

func storeTimeval(a *x.Assembler) {
	a.Mov(x.At(x.RDI, 0), x.RAX)
	a.Mov(x.RAX, x.RDX)
	a.Xor(x.EDX, x.EDX)
	a.Mov(x.ECX, x.Imm(1000))
	a.Div(x.RCX)
	a.Mov(x.At(x.RDI, 8), x.RAX)
	a.Xor(x.EAX, x.EAX)
}

func storeSeconds(a *x.Assembler) {
	done := a.NewLabel()
	a.Test(x.RDI, x.RDI)
	a.Jcc(x.Zero, done)
	a.Mov(x.At(x.RDI, 0), x.RAX)
	a.Bind(done)
}

// NewClock returns the code as it must be at an address, given the start of the real clock_gettime.
func NewClock(start *Site, at, data uint64) (*Clock, error) {
	w := clockWriter{Assembler: x.New(at), data: data}
	w.real = w.Here()
	start.Copy(w.Assembler)
	var written []clockLabels
	for _, f := range clockFunctions {
		written = append(written, w.function(f))
	}
	code, err := w.Assemble()
	if err != nil {
		return nil, err
	}
	c := &Clock{Code: code, Entries: map[string]uint64{}}
	for i, l := range written {
		c.Entries[clockFunctions[i].name] = w.Addr(l.entry)
		c.Asides = append(c.Asides, target.Aside{
			Start: w.Addr(l.aside), End: w.Addr(l.asideEnd),
			Frame: data + clockSaved, Stack: data + ClockReadings + ClockRoom, StackEnd: data + ClockData,
		})
	}
	return c, nil
}

type clockWriter struct {
	*x.Assembler
	data uint64
	real x.Label // the vDSO's own clock_gettime
}

type clockLabels struct{ entry, aside, asideEnd x.Label }

func (w clockWriter) at(offset int) x.Mem { return x.Rel(x.Abs(w.data)).Plus(offset).Sized(8) }

func (w clockWriter) function(f clockFunction) (l clockLabels) {
	const readingSize, nanosecondBits = 8, 30 // below the seconds, of which Linux counts fewer than 1<<34
	refused, taken := w.NewLabel(), w.NewLabel()
	l.entry = w.Here()
	if f.refuse != nil {
		f.refuse(w.Assembler, refused)
	}
	w.Cmp(w.at(ClockUsed), x.Imm(ClockRoom))
	w.Jcc(x.AboveEqual, refused)
	w.Mov(w.at(clockArgs), x.RDI)
	w.Mov(w.at(clockArgs+8), x.RSI)
	for i, r := range []x.Reg{x.RSP, x.RBX, x.RBP, x.R12, x.R13, x.R14, x.R15} { // in the order of an Aside's frame
		w.Mov(w.at(clockSaved+8*i), r)
	}
	w.scrub()

	l.aside = w.Here()
	w.Cmp(w.at(ClockReplaying), x.Imm(0))
	w.Jcc(x.NotEqual, taken)
	w.Mov(x.RDI, w.at(clockArgs))
	w.Mov(x.EDI, f.clock)
	w.Lea(x.RSP, w.at(ClockData-16))
	w.Mov(x.RSI, x.RSP)
	w.Call(w.real)
	w.Mov(x.RAX, x.At(x.RSP, 0))
	w.Shl(x.RAX, x.Imm(nanosecondBits))
	w.Or(x.RAX, x.At(x.RSP, 8))
	w.nextReading()
	w.Mov(x.At(x.RSI, 0), x.RAX)
	w.Mov(x.RSP, w.at(clockSaved))
	w.Bind(taken)
	w.scrub()
	l.asideEnd = w.Here()

	w.nextReading()
	w.Add(w.at(ClockUsed), x.Imm(readingSize))
	w.Mov(x.RAX, x.At(x.RSI, 0))
	w.Mov(x.EDX, x.EAX)
	w.And(x.EDX, x.Imm(1<<nanosecondBits-1))
	w.Shr(x.RAX, x.Imm(nanosecondBits))
	w.Mov(x.RDI, w.at(clockArgs))
	w.Mov(x.RSI, w.at(clockArgs+8))
	f.finish(w.Assembler)
	w.Ret()

	w.Bind(refused)
	w.Mov(x.EAX, f.syscall)
	w.Syscall()
	w.Ret()
	return l
}

// scrub clears each register that a call may change.
func (w clockWriter) scrub() {
	for _, r := range []x.Reg{x.EAX, x.ECX, x.EDX, x.ESI, x.EDI, x.R8D, x.R9D, x.R10D, x.R11D} {
		w.Xor(r, r)
	}
}

// nextReading points rsi at the first reading that is not used.
func (w clockWriter) nextReading() {
	w.Lea(x.RSI, w.at(ClockReadings))
	w.Add(x.RSI, w.at(ClockUsed))
}
