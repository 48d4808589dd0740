// Package log is a recording as plain data: what came from outside a process, in what order its tasks ran, and checkpoints.
package log

import (
	"fmt"
	"hash/crc32"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/linux/syscalls"
	"github.com/cqct/cqct/internal/target"
)

// Registers, by their DWARF numbers. General is how many come first and are in all of a program's use, the pc among them.
const (
	RAX, RCX, RSI, RDI, RSP, R11, RIP, Flags = 0, 2, 4, 5, 7, 11, 16, 49
	General                                  = RIP + 1
	ThreadPointer                            = 58
)

// An Event is something that a replay cannot work out by running the program.
//
// Between two events the program is a function of its registers, its memory and the records that are Packed with the second.
// Only those can make another task run than that of the first. An event of any other always comes Immediately.
type Event struct {
	Kind Kind
	Task int // the id of the thread
	At   Point

	// Packed is the agent's records of the system calls since the event before.
	Packed []byte

	Call             *Call           // of Enter and Return
	Result, RCX, R11 uint64          // of Return
	Context          *target.Context // the task's registers afterwards, if others than those have changed

	Remap    *Remap
	Writes   []target.Bytes
	Readings []byte // of the clocks, since their buffer was last full

	// Turns are, for Foreign, those that other processes have had since this one last ran, as far as they are known.
	Turns []Turn

	// Bridge, if it is not 0, is the checkpoint from which a replay goes on, since the event's effects are not known.
	Bridge CheckpointID

	// Err, if set, says why a stored event cannot be read. Nothing else is known of it.
	Err error
}

// A Turn is a stretch of another process's log.
type Turn struct{ Pid, From, To int }

// A Kind says what happened.
type Kind uint8

// The kinds of Event.
const (
	Enter       Kind = iota // a system call begins. Any writes are to shared memory, by the program or by another
	Return                  // it ends, or is interrupted
	Instruction             // one such as rdtsc has run
	Signal                  // a handler starts
	Pause                   // the task is stopped, for a signal or another task. Any writes are as for Enter
	Resume                  // it has its turn again
	Birth                   // it is made, by the task of the event before, which goes on
	Exit                    // it has gone
	Foreign                 // another process has written to shared memory
)

// A Point says how a replay knows that it has come to an event, or to a moment.
type Point struct {
	Kind PointKind
	PC   uint64

	// Count is, AtHit, how many hits the clock has had; and AtCount, how often PC has been passed since the last event.
	Count int
	State CheckpointID // of an event AtState

	// Trap says that no gate may go at PC: a signal has been taken among the instructions that it would displace.
	Trap bool
}

// A PointKind is a way of finding a point.
type PointKind uint8

// The kinds of Point.
const (
	Immediately   PointKind = iota // no instruction has run since the last event, or for a moment since the last record
	AtCall                         // at the next system call
	AtInstruction                  // at the next instruction that reads the processor's clock or state
	AtFault                        // at the next fault
	AtHit                          // just before a hit of the clock
	AtCount                        // just before an arrival at PC
	AtState                        // where registers and memory are those of a checkpoint
)

// A Call is a system call as the program made it.
type Call struct {
	Number int
	Compat bool // it is one of i386
	Args   [6]uint64
	Used   int    // how many of those it has
	PC, SP uint64 // after its instruction

	// Sends is the start of what it sends out, and Sent is a checksum of that.
	Sends target.Range
	Sent  uint32
}

// CallOf returns the call that a stopped thread is starting.
func CallOf(stop target.Stop, regs *arch.Regs) *Call {
	c := &Call{Number: stop.ID, Compat: stop.Compat, PC: regs.Values[RIP], SP: regs.Values[RSP]}
	for i, n := range arch.AMD64.SyscallArgs {
		c.Args[i] = regs.Values[n]
	}
	return c
}

// Name returns the name of the call.
func (c *Call) Name() string {
	if !c.Compat {
		return syscalls.Name(c.Number)
	}
	if c.Number >= 0 && c.Number < syscalls.Numbers && syscalls.ByNumber()[syscalls.Numbers+c.Number] != "" {
		return syscalls.ByNumber()[syscalls.Numbers+c.Number]
	}
	return fmt.Sprint("32-bit system call ", c.Number)
}

// Checksum returns that of what the call would send from some memory, or 0 if that is not there.
func (c *Call) Checksum(m target.Memory) uint32 {
	data := make([]byte, c.Sends.Size)
	if len(data) == 0 || m.Read(c.Sends.Addr, data) != nil {
		return 0
	}
	return crc32.ChecksumIEEE(data)
}

// A Remap is a system call that a replay really makes, to change its mappings as the program's were.
type Remap struct {
	Number uint64
	Args   [6]uint64
	Result uint64
}

// Stores reports whether the event stands for changes to memory that a watch should hear of.
func (e *Event) Stores() bool {
	own := e.Kind == Signal || e.Kind == Instruction || e.Kind == Enter || e.Kind == Pause
	return !own && (e.Writes != nil || e.Remap != nil || e.Bridge != 0)
}

// Failed reports whether the result of a system call is an error.
func Failed(result uint64) bool { return result > 1<<64-4096 }

// String completes the sentence "The program had ...".
func (e *Event) String() string {
	switch {
	case e.At.Kind == AtCall && e.Call != nil:
		return fmt.Sprintf("called %s at %#x", e.Call.Name(), e.Call.PC)
	case e.At.Kind == AtInstruction:
		return fmt.Sprintf("read the processor's clock or state at %#x", e.At.PC)
	case e.At.Kind == Immediately:
		return "been given some"
	case e.Kind == Signal:
		return "taken a signal"
	}
	return fmt.Sprintf("been stopped at %#x, for a signal or another thread", e.At.PC)
}

// size returns about how much memory the event takes.
func (e *Event) size() int {
	const overhead = 200
	n := overhead + len(e.Readings) + len(e.Packed)
	for _, w := range e.Writes {
		n += len(w.Data) + overhead/4
	}
	if e.Context != nil {
		n += len(e.Context.Vectors) + 3*overhead
	}
	return n
}
