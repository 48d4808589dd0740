package target

import (
	"errors"
	"time"

	"github.com/cqct/cqct/internal/arch"
)

// An Original is an x86-64 Runner of which exact copies can be made: a live process, or one of those copies.
// Only one of its tasks, the holder, runs the program's code.
type Original interface {
	Runner
	Writer
	Mapper
	Stepper
	Detourer

	// Tasks returns its threads, and then the children that run in its memory.
	Tasks() []Task
	// Fork returns a copy of its memory that cannot touch the world: it has no files, shares
	// no memory, takes no signals, and makes no system calls.
	Fork() (Replica, error)
	// Differences returns the addresses of up to limit words in which its memory differs from another's.
	// It leaves out the ranges in skip, and what the program cannot have changed.
	Differences(other Original, skip []Range, limit int) ([]uint64, error)
	// Resident returns how many bytes of memory it uses.
	Resident() int64

	// Queued returns what has happened and Wait has yet to report. The caller may set Logged.
	Queued() []Stop
	// Requeue has Wait report a Stop.
	Requeue(Stop)
}

// An Unsharer is a process that may share pages with another since a fork.
type Unsharer interface {
	Process
	// Faults is that of a Recorder.
	Faults() int
	// Scattered returns the runs of whole huge pages in which it has been writing here and there since. It may be running.
	Scattered() ([]Range, error)
	// Unshare gives a stopped copy pages of its own for such a run.
	Unshare(Range) error
	// Collapse gives the stopped process huge pages of its own for one. It reports false if that cannot be asked for at this stop.
	Collapse(Range) (bool, error)
	// Collapses reports whether that may be tried. A process that will outlive us is left with the pages that it would have had.
	Collapses() bool
}

// HugePageSize is that of a transparent huge page.
const HugePageSize = 2 << 20

// ErrNoCopy is wrapped by the error of a Fork that was not tried, because it could have harmed the program.
var ErrNoCopy = errors.New("no copy can be made")

// A Range is some addresses.
type Range struct{ Addr, Size uint64 }

// Overlaps reports whether any address is in both ranges.
func (r Range) Overlaps(addr, size uint64) bool {
	return size != 0 && r.Size != 0 && (addr-r.Addr < r.Size || r.Addr-addr < size)
}

// A Task is a thread of an Original, or a child that runs in its memory.
type Task interface {
	Thread
	Context() (*Context, error)
	// SetContext sets the registers that the context knows. If that takes the task back from a
	// breakpoint that it had passed, it arrives there again.
	SetContext(*Context) error
}

// A Context is all of a task's registers.
type Context struct {
	arch.Regs
	Vectors []byte // as xsave stores them; nil leaves them as they are

	// Passed says that a breakpoint at the pc has been reported already.
	Passed bool
	// Guest says that the task is a child that runs in the process's memory, as after vfork.
	Guest bool
}

// A Recorder is a live process that can be recorded.
type Recorder interface {
	Original

	// Record makes every system call and signal a Stop, and keeps the kernel from writing to memory between them.
	// Nobody is the holder. When a task could go on if it were, ready is called, which may call Turn and nothing else.
	Record(ready func(Task)) error
	// Turn makes a task the holder, or with nil nobody. What it has kept back is then reported, or else Scheduled.
	// The last holder must be stopped or in a system call.
	Turn(Task)
	// Await takes in what the tasks in system calls report, until done is true or some time has passed.
	Await(done func() bool, limit time.Duration) error
	// Join says that it takes turns with the processes that have been given the same one, and so may share their CPU.
	Join(party Recorder)
	// Unrecord undoes Record, Overlay, Scratch and StartAgent, and lets any held signal through.
	Unrecord() error

	// Vacate runs each task until it is out of a stretch of code, which must not block.
	Vacate(code Range) error
	// Overlay replaces code, but not in the program's children.
	Overlay(addr uint64, code []byte, asides []Aside) error
	// Scratch returns memory that the program does not know of, and that no copy or child has.
	Scratch() (Range, error)

	Host
	// StartAgent gives it an agent, or says why there can be none.
	StartAgent(Lender) error
	// StopAgent sends all calls to the tracer from now on.
	StopAgent() error
	// ExposeSIGSYS gives the kernel the program's own action for that signal, before a call that passes it on or may be changing it.
	ExposeSIGSYS(changing bool) error
	// Lent reports whether the agent has the baton, so that any task in it may be running.
	Lent() bool
	// Hasten keeps an agent that has the baton from making calls that are meant to wait. It reports whether its last task to run is awake.
	Hasten() bool
	// Reclaim asks for a baton that is lent. The Lender hears when it is back, which may be at once.
	Reclaim()
	// Packed returns the agent's records, which stay its own. ClearPacked has it forget them.
	Packed() []byte
	ClearPacked()

	// Faults returns how many pages it has had to be given, copies of those that it shared with a checkpoint among them.
	Faults() int

	// RunsInMemory reports whether another process is known to have the same address space, as its proxy has.
	RunsInMemory(pid int) bool
	// Regions is Mappings, with those that cannot be read.
	Regions() ([]Mapping, error)
	// Peek reads as much of a range as there is memory behind, whatever its protection.
	Peek(addr uint64, p []byte) int
}

// A LiveTask is a Task of a Recorder.
type LiveTask interface {
	Task

	// Execute runs the instruction under the breakpoint at which it has stopped.
	Execute() error
	// Advance runs one instruction, if that is an ordinary one and nothing else is due first, and reports whether it did.
	Advance() (bool, error)

	// Park says that the system call that it is starting may take long. It is then not interrupted when the process stops.
	Park() error
	// Redirect has that call made with other arguments. The program's own are back when it ends.
	Redirect(args [6]uint64)
	// Lend says which buffers that call has in place of the program's. Until Repaid, they are copied out if the recording ends.
	Lend([]Loan)
	Repaid()
	// Offered reports whether the call that it is starting has come by way of the agent.
	Offered() bool
	// Entrust lets that call go ahead as the agent's, if it can, and reports whether it did. Its end is then
	// reported only if the agent gives it back.
	Entrust() (bool, error)
	// Entrusted describes the call that it was last making in the agent.
	Entrusted() AgentCall

	// Asleep reports whether it is waiting in the kernel.
	Asleep() bool
	// InFlight reports whether it is in a system call and awake, or has come out and has yet to be heard of.
	InFlight() bool
	// Inode returns that of the file behind a descriptor, or 0.
	Inode(fd int) uint64
	// ExitWrites returns the words that the kernel will change when it ends.
	ExitWrites() ([]Range, error)
	// DropRseq stops the kernel from telling it its CPU, and returns the memory that this changed.
	DropRseq() (Range, error)

	// Signal describes the signal at hand.
	Signal() SignalFacts
	// Hold keeps that signal pending, and all others, until Unhold. No system call may be made meanwhile.
	Hold() error
	// Unhold lets them come before the next instruction, or the end of the call that is starting.
	Unhold() error
	// Deliver enters the handler of the signal at hand. If it cannot, another signal is reported.
	Deliver() (entered bool, err error)
	// Pending reports whether a signal will come before the next instruction.
	Pending() bool
}

// A Replica is what Fork returns. It has one kernel thread, on which the holder runs. It reports
// SyscallEntry for a call that it has skipped, and Signal for a fault.
type Replica interface {
	Original

	// AddTask adds a task that exists only as its registers. The first takes the place of the copy's own thread.
	AddTask(id int, c *Context) (Task, error)
	RemoveTask(Task)
	// Mount makes a task the holder.
	Mount(Task) error

	Host
	// Feed gives its agent the records up to the next event.
	Feed(packed []byte)
	// Seek says how many bytes of those have been replayed. The record that ends at limit or later is left to the caller.
	Seek(taken, limit int)
	// Taken returns how many have been replayed now, and the holder, which the agent may have changed.
	Taken() (int, Task)

	// Syscall makes a system call of ours.
	Syscall(number uint64, args ...uint64) (uint64, error)
	// EndStep reports Stepped if the task is being stepped, as though it had run what was done in its name.
	EndStep(t Task, intoHandler bool)
	// Repeat runs the repeated string instruction that the holder is at, until so many rounds are left.
	Repeat(left uint64) error
}

// An Aside is a stretch of an overlay that a replay does not run, with all that it calls on a stack of its
// own. Its system calls are not reported, and a thread that stops in it is taken back to its start.
type Aside struct {
	Start, End      uint64
	Stack, StackEnd uint64

	// Frame holds rsp, rbx, rbp and r12 to r15 as they were at the start. The other general registers were 0.
	Frame uint64
}

// A Loan is a buffer that a system call has been given in place of the program's own.
type Loan struct {
	Own, Lent, Size uint64 // Lent is 0 if there is nothing to copy out
	Unit            uint64 // the call's result counts what it has filled in these, from one buffer to the next; or 0
	Before          []byte // without a Unit, what it held at first
}

// Filled returns what there is to copy out of a call's loans, given how many units it has counted.
func Filled(loans []Loan, count uint64) (filled []Loan) {
	for _, loan := range loans {
		if loan.Unit != 0 {
			loan.Size = min(loan.Size, count*loan.Unit)
			count -= loan.Size / loan.Unit
			loan.Unit = 0
		}
		if loan.Lent != 0 && loan.Size != 0 {
			filled = append(filled, loan)
		}
	}
	return filled
}

// SignalFacts say whether a signal has a handler, whether an instruction or a timer raised it, and whether it has come between a hit and its instruction.
type SignalFacts struct{ Caught, Fault, Timer, AfterHit bool }

// A Nudger is a Waiter that can be made to return with its processes still running.
type Nudger interface {
	// Nudge makes the current or next Wait return ErrNudged. Any goroutine may call it.
	Nudge()
}

// ErrNudged is the error of a Wait that was nudged.
var ErrNudged = errors.New("nudged")
