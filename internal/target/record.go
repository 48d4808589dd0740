package target

import (
	"errors"

	"github.com/cqct/cqct/internal/arch"
)

// A Recorder is an x86-64 Runner whose only thread can be recorded, or a copy of one that replays it.
type Recorder interface {
	Runner
	Writer
	Mapper
	Stepper
	Detourer

	// Record makes every system call and signal a Stop, and keeps the kernel
	// from writing to memory between them. Calling it again renews the latter.
	Record() error
	// Unrecord undoes Record and Overlay, and lets any held signal through.
	Unrecord() error
	// Overlay replaces code, but not in the program's children.
	Overlay(addr uint64, code []byte, asides []Aside) error

	// Fork returns a copy that cannot touch the world: it has no files and no
	// shared memory, takes no signals, and makes no system calls. It reports
	// SyscallEntry for a call that it has skipped, and Signal for a fault.
	Fork() (Recorder, error)
	// Differences returns the addresses of up to limit words in which its writable memory differs from another's.
	Differences(other Recorder, limit int) ([]uint64, error)
	// Resident returns how many bytes of memory it uses.
	Resident() int64

	Context() (*Context, error)
	SetContext(*Context) error
	// Syscall makes a system call of ours.
	Syscall(number uint64, args ...uint64) (uint64, error)
	// Execute runs the instruction under the breakpoint at which it has stopped.
	Execute() error
	// Queued returns what has happened and Wait has yet to report.
	Queued() []Stop
	// Requeue has Wait report a Stop again.
	Requeue(Stop)

	// Signal describes the signal at hand.
	Signal() SignalFacts
	// Hold keeps that signal pending, and all others, until Unhold. No system call may be made meanwhile.
	Hold() error
	// Unhold lets them come before the next instruction, or the end of the call that is starting. It drops a fault at hand, which will come again.
	Unhold() error
	// Deliver enters the handler of the signal at hand.
	Deliver() error
	// Pending reports whether a signal will come before the next instruction.
	Pending() bool
}

// An Aside is a stretch of an overlay that a replay does not run, with all that it calls on a stack of its
// own. Its system calls are not reported, and a thread that stops in it is taken back to its start.
type Aside struct {
	Start, End      uint64
	Stack, StackEnd uint64

	// Frame holds rsp, rbx, rbp and r12 to r15 as they were at the start. The other general registers were 0.
	Frame uint64
}

// SignalFacts say whether a signal has a handler, and whether an instruction or a timer raised it.
type SignalFacts struct{ Caught, Fault, Timer bool }

// A Context is all of a thread's registers.
type Context struct {
	arch.Regs
	Vectors []byte // as xsave stores them; nil leaves them as they are

	// Passed says that a breakpoint at the pc has been reported already.
	Passed bool
}

// A Nudger is a Waiter that can be made to return with its processes still running.
type Nudger interface {
	// Nudge makes the current or next Wait return ErrNudged. Any goroutine may call it.
	Nudge()
}

// ErrNudged is the error of a Wait that was nudged.
var ErrNudged = errors.New("nudged")
