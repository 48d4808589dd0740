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

// A Stop is something that happened to a Runner.
type Stop struct {
	Kind    StopKind
	Process Runner
	Thread  Thread // nil if the process has ended
	Addr    uint64 // of a Trap
	Status  int    // of Exited
	Signal  int    // of Signalled and Killed
}

// A StopKind says what happened.
type StopKind uint8

// The kinds of Stop.
const (
	Trap      StopKind = iota // a thread reached a breakpoint
	Signalled                 // a signal is about to kill the process; it is delivered on Resume
	Execed                    // the process is a new program, with no breakpoints
	Exited
	Killed
)

// ParseAuxv decodes an auxiliary vector.
func ParseAuxv(data []byte, a *arch.Arch) map[uint64]uint64 {
	auxv := map[uint64]uint64{}
	for word := a.ABI.Ptr; len(data) >= 2*word; data = data[2*word:] {
		auxv[ctype.Uint(data[:word], a.ABI.Big)] = ctype.Uint(data[word:2*word], a.ABI.Big)
	}
	return auxv
}
