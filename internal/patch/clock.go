package patch

import "github.com/cqct/cqct/internal/target"

// The data of the clock code: how many bytes of readings are used, whether they
// are being replayed, what it saves, the readings, and a stack of its own.
const (
	ClockUsed, ClockReplaying = 0, 8
	clockArgs, clockSaved     = 16, 32
	ClockReadings, ClockRoom  = 128, 1 << 16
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

// NewClock returns the code as it must be at an address, given the start of the real clock_gettime.
func NewClock(start *Site, at, data uint64) (*Clock, error) {
	const (
		ifCarry, ifNoCarry = "\x0f\x82", "\x0f\x83"
		scrub              = "\x31\xc0\x31\xc9\x31\xd2\x31\xf6\x31\xff\x45\x31\xc0\x45\x31\xc9\x45\x31\xd2\x45\x31\xdb" // xor each scratch register
	)
	a, c := &assembler{at: at}, &Clock{Entries: map[string]uint64{}}
	here := func() uint64 { return at + uint64(len(a.code)) }
	start.copy(a, nil)
	for _, f := range []struct {
		name, refuse, clock, finish string
		number                      uint64
	}{
		// The clocks of CPU time, and those of other processes, are system calls anyway.
		{"clock_gettime", "\x83\xff\x08\x19\xc0\x25\xf3\x00\x00\x00\x0f\xa3\xf8" + ifNoCarry, "", // cmp $8,%edi; sbb %eax,%eax; and $0xf3,%eax; bt %edi,%eax
			"\x48\x89\x06\x48\x89\x56\x08\x31\xc0", 228}, // mov %rax,(%rsi); mov %rdx,8(%rsi); xor %eax,%eax
		{"gettimeofday", "\x48\x83\xff\x01\x48\x19\xc0\x48\x09\xf0" + ifNotZero, "\x31\xff", // cmp $1,%rdi; sbb %rax,%rax; or %rsi,%rax
			"\x48\x89\x07\x48\x92\x31\xd2\xb9\xe8\x03\x00\x00\x48\xf7\xf1\x48\x89\x47\x08\x31\xc0", 96}, // the same at (%rdi), in microseconds
		{"time", "\xf8" + ifCarry, "\xbf\x05\x00\x00\x00", // CLOCK_REALTIME_COARSE
			"\x48\x85\xff\x74\x03\x48\x89\x07", 201}, // test %rdi,%rdi; jz 1f; mov %rax,(%rdi); 1:
	} {
		c.Entries[f.name] = here()
		refused := a.forward(f.refuse)
		a.toward("\x48\x8b\x05", data+ClockUsed) // mov used,%rax
		a.emit32("\x48\x3d", ClockRoom)          // cmp $room,%rax
		full := a.forward(ifNoCarry)
		a.toward("\x48\x89\x3d", data+clockArgs)   // %rdi
		a.toward("\x48\x89\x35", data+clockArgs+8) // %rsi
		for i, mov := range []string{"\x48\x89\x25", "\x48\x89\x1d", "\x48\x89\x2d", "\x4c\x89\x25", "\x4c\x89\x2d", "\x4c\x89\x35", "\x4c\x89\x3d"} {
			a.toward(mov, data+clockSaved+8*uint64(i)) // in the order of an Aside's frame
		}
		a.emit(scrub)
		aside := target.Aside{Start: here(), Frame: data + clockSaved, Stack: data + ClockReadings + ClockRoom, StackEnd: data + ClockData}
		next := func() {
			a.toward("\x48\x8d\x35", data+ClockReadings) // lea readings,%rsi
			a.toward("\x48\x03\x35", data+ClockUsed)     // add used,%rsi
		}
		a.toward("\x48\x3b\x05", data+ClockReplaying) // cmp replaying,%rax
		replaying := a.forward(ifNotZero)
		a.toward("\x48\x8b\x3d", data+clockArgs)
		a.emit(f.clock)
		next()
		a.toward("\x48\x8d\x25", aside.StackEnd-16) // lea top,%rsp
		a.toward("\xe8", at)
		a.toward("\x48\x8b\x25", data+clockSaved)
		replaying()
		a.emit(scrub)
		aside.End = here()
		next()
		a.emit("\xb0\x10")                       // mov $16,%al
		a.toward("\x48\x01\x05", data+ClockUsed) // add %rax,used
		a.emit("\x48\x8b\x06\x48\x8b\x56\x08")   // mov (%rsi),%rax; mov 8(%rsi),%rdx
		a.toward("\x48\x8b\x3d", data+clockArgs)
		a.toward("\x48\x8b\x35", data+clockArgs+8)
		a.emit(f.finish + "\xc3")
		refused()
		full()
		a.emit32("\xb8", f.number)
		a.emit("\x0f\x05\xc3") // syscall; ret
		c.Asides = append(c.Asides, aside)
	}
	c.Code = a.code
	return c, a.err
}
