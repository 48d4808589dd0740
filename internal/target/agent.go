package target

import "errors"

// What a program can do that leaves no room for an agent.
var (
	ErrFiltered   = errors.New("it has a seccomp filter")
	ErrDispatches = errors.New("it uses syscall user dispatch itself")
)

// ErrOldKernel says that no program can have an agent.
var ErrOldKernel = errors.New("the kernel does not let a tracer use syscall user dispatch, which takes Linux 6.4")

// A Host is a process that can have an agent: code that records or replays plain system calls with no stop.
type Host interface {
	// Delegate sends the calls of a syscall instruction to the agent, by a jump in place of an instruction before it.
	// That is undone when a breakpoint, a step or a write comes near.
	Delegate(from, call uint64) error
}

// A Lender is who decides which task of a recorded process runs. When it has given the turn to nobody, the baton
// may be lent to the agent, whose tasks then pass it among themselves until any task stops.
type Lender interface {
	// Permits returns what the agent may do until the next stop.
	Permits() Permit
	// Returned is called when the baton is back, before any stop is reported.
	Returned(Handback)
}

// A Permit says which calls an agent may make: any at all, those that may change a file, and those that are meant to wait.
type Permit struct{ Calls, Writes, Waits bool }

// A Handback says how the agent has left the tasks. Those that it had been entrusted with are in calls, but for one that is Running.
type Handback struct {
	Holder  Task // or nil
	Running bool // the holder is out of its call

	// Entered, unless it is nil, ran last, and has gone into a call of which there is no record.
	Entered Task
}

// An AgentCall is a system call that the agent makes for a task.
type AgentCall struct {
	Number int
	Args   [6]uint64
	PC, SP uint64

	Loans []Loan // which have something only if it succeeds
}
