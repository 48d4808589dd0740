package target

import (
	"errors"
	"os"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/ctype"
)

// A Process is what every back end provides: memory with threads. Each further
// ability is a small interface that the back end may or may not have.
type Process interface {
	Memory
	Arch() *arch.Arch
	Pid() int
	// Threads lists them, oldest first.
	Threads() []Thread
	// Auxv returns the auxiliary vector that the kernel gave the program, by AT_ number.
	Auxv() (map[uint64]uint64, error)
	// Open opens a file that the process has mapped at addr and knows by path,
	// and returns the best name for it. An empty path means the executable.
	Open(path string, addr uint64) (*os.File, string, error)
	// Close lets go of the process: it ends one that was launched, and leaves any other as it was found.
	Close() error
}

// A Thread is a thread of a stopped Process.
type Thread interface {
	ID() int
	// Regs returns the general registers, which are good until the process runs. Do not change them.
	Regs() (*arch.Regs, error)
}

// A RegWriter is a Thread whose general registers can be set.
type RegWriter interface {
	SetReg(n int, v uint64) error
}

// A WideRegs is a Thread that has the registers that are not general.
type WideRegs interface {
	WideReg(r arch.Register) ([]byte, error)
}

// A WideRegWriter is a Thread whose other registers can be set too.
type WideRegWriter interface {
	SetWideReg(r arch.Register, p []byte) error
}

// A Runner is a Process that can run. All of its threads stop together.
type Runner interface {
	Process
	// Resume lets every thread go on. One that has reported a Trap first executes the instruction under it.
	Resume() error
	// Halt stops every thread. What happens meanwhile is kept for Wait.
	Halt() error
	// Break and Unbreak set and clear a breakpoint, which reads of memory do not show.
	Break(addr uint64) error
	Unbreak(addr uint64) error
	Detach() error
	Kill() error
	// Waiter returns what waits for this process, and perhaps for others.
	Waiter() Waiter
}

// A Waiter waits for Runners.
type Waiter interface {
	// Wait returns the next Stop of one of the resumed processes, which is then halted.
	Wait(processes []Runner) (Stop, error)
	// Wake makes the current or next Wait return ErrWoken. Any goroutine may call it.
	Wake()
}

// ErrWoken is the error of a Wait that was told to return.
var ErrWoken = errors.New("interrupted")

// A Stepper is a Runner that can run a thread by the instruction.
type Stepper interface {
	// StepNext makes the thread report Stepped after one instruction, once the process is resumed. With nil it cancels that.
	StepNext(t Thread)
}

// A Watcher is a Runner that can report accesses to memory, and break without changing the code.
type Watcher interface {
	// Watch reports Watched after each write in a range, or with reads set after each access.
	Watch(addr, size uint64, reads bool) (id int, err error)
	Unwatch(id int) error
	// BreakHard is Break, by a debug register.
	BreakHard(addr uint64) error
}

// A Reporter is a Runner that can tell of more than it must.
type Reporter interface {
	// Report sets which kinds of Stop are wanted, from Signal on, and whether children are traced too.
	Report(kinds []StopKind, follow bool)
}

// A Parent is a Runner that may have had children before it was attached to.
type Parent interface {
	// AttachChildren stops those that are not traced yet. The error tells of any that refused.
	AttachChildren() ([]Runner, error)
}

// A Caller is a Runner that can have a thread call a function while the others stay still.
type Caller interface {
	// Call runs prepare, which sets the registers; lets the thread run until it
	// reaches back, passing any breakpoints; runs collect; and restores the thread.
	Call(t Thread, back uint64, prepare, collect func() error) error
}

// A Journal is a Runner that undoes our changes when it is detached, and in each child that is let go.
type Journal interface {
	// NoteSemaphore says that the 16-bit counter of a static probe is about to be raised, or lowered again.
	NoteSemaphore(addr uint64, by int)
}

// A Finisher is a Runner that can let a program run to its end untraced.
type Finisher interface {
	// Finish detaches, and waits for the end, which is the next stop. It does nothing unless the program is our own child.
	Finish() error
}

// A Reverser is a Runner that may be able to run backwards.
type Reverser interface {
	// Reverse sets the direction in which it runs and steps from now on.
	Reverse(on bool) error
}

// A Steerer is a Runner whose client decides about signals and which threads run.
type Steerer interface {
	// SetSignal sets the signal that a thread takes when it goes on, or with 0 drops the one that it had.
	SetSignal(t Thread, signal int)
	// Alone keeps all other threads, and what they have to report, waiting. With nil it ends that.
	Alone(t Thread)
}

// A Sleeper is a Process that can say what its threads wait for, without being stopped.
type Sleeper interface {
	// Waits describes the waits for a futex that have no time limit, or is empty if there are none.
	// Forever says that every thread is in one, or in pause, and that no signal handler or other process could end any.
	Waits() (waits string, forever bool)
}

// A Snapshotter is a Process that can make a frozen copy of itself.
type Snapshotter interface {
	Snapshot() (Process, error)
}

// A Stop is something that happened to a Runner.
type Stop struct {
	Kind    StopKind
	Process Runner
	Thread  Thread // nil if the process has ended
	Addr    uint64 // of a Trap; for Watched, if it is not 0, within 64 bytes of all that was touched
	Status  int    // of Exited and Exiting
	Signal  int    // of Signalled, Signal, Killed and Exiting

	// ID is that of a watch, a system call's number, or a child's process id.
	ID    int
	Child Runner // of Forked, if it is followed

	// Handler says that a step went into a signal handler. Unsure says that a
	// watched range may not have been touched, which only a change can show.
	Handler, Unsure bool

	// Repeat says that the program's user has heard of this before, or will: a thread is back from a signal handler at a Trap,
	// a system call is being restarted, or a child has been announced.
	Repeat bool

	// Guest says that the thread is a child that runs in the process's memory.
	Guest bool

	// Compat says that a 64-bit program has made a 32-bit system call.
	Compat bool

	// Logged says that a recording has taken it in ahead of its turn, or must not.
	Logged bool
}

// A StopKind says what happened.
type StopKind uint8

// The kinds of Stop.
const (
	Trap      StopKind = iota // a thread reached a breakpoint
	Signalled                 // a signal is about to kill the process; it is delivered on Resume
	Execed                    // the process is a new program, with no breakpoints or watches
	Exited
	Killed
	Stepped
	Watched
	Began // running backwards has reached the start of the history

	Signal // any signal is about to be delivered
	SyscallEntry
	SyscallExit
	ThreadStart
	Forked
	Vforked // a child that is to be followed is about to run in the process's memory; its Forked comes later
	Exiting // the last thread is about to go; memory can still be read

	// Only an Original reports these.
	Scheduled // a task has become the holder
	Suspended // the holder has been stopped by job control
	TaskEnded // a task has gone, and the kernel has done all that it does then
)

// ParseAuxv decodes an auxiliary vector.
func ParseAuxv(data []byte, a *arch.Arch) map[uint64]uint64 {
	auxv := map[uint64]uint64{}
	for word := a.ABI.Ptr; len(data) >= 2*word; data = data[2*word:] {
		auxv[ctype.Uint(data[:word], a.ABI.Big)] = ctype.Uint(data[word:2*word], a.ABI.Big)
	}
	return auxv
}
