package control

import (
	"fmt"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/target"
)

// An Event is why a run ended, or what a Hook is told.
type Event struct {
	Kind   EventKind
	Target *Target
	Thread target.Thread // nil if the target has ended
	Status int           // of Exited
	Signal int           // of Killed and Signalled

	Syscall int      // its number
	Args    []uint64 // of a system call, on entry
	Result  int64    // of a system call
	Pid     int      // of a child
	Child   *Target  // if it is followed
	Path    string   // of a library or a new program

	// Unsaved says, for a saved run that is Detached, why it has no more. CutShort says that it was meant to have.
	Unsaved  string
	CutShort bool

	// Value is what a function returned, after Finish, if that is known.
	Value *target.Object
}

// An EventKind says what happened.
type EventKind uint8

// The kinds of Event.
const (
	Stopped   EventKind = iota // by a breakpoint with no handler, or by Stop
	Signalled                  // a signal is about to kill the program
	Exited
	Killed
	Detached // by a handler
	Began    // running backwards has reached the start of the recording

	// These go only to hooks.
	SyscallEntered
	SyscallReturned
	ThreadStarted
	Forked
	Execed
	Loaded
	Parted  // a child whose Forked came while it shared the memory has become a program, and a target, of its own
	Vforked // a child that is followed is about to run in the target's memory
)

// String completes the sentence "The program ...".
func (e Event) String() string {
	switch e.Kind {
	case Signalled:
		return "received " + arch.SignalName(e.Signal)
	case Exited:
		return fmt.Sprint("exited with status ", e.Status)
	case Killed:
		return "was killed by " + arch.SignalName(e.Signal)
	case Detached:
		if e.Unsaved != "" {
			return "was recorded no further, because " + e.Unsaved
		}
		return "was detached"
	}
	return "stopped"
}
