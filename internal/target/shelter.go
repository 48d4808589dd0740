package target

import "time"

// A Shelter is a Replica that can run code of ours, in memory that the program does not know of.
type Shelter interface {
	Replica
	Timed

	// Shelter maps such memory in place of any that it had, at a hint if it can, and returns its address. No copy has it. The
	// guard, whose address is an offset, cannot be touched, and the rest can be written and run.
	Shelter(hint, size uint64, guard Range) (uint64, error)

	// Supervise has attend hear of each stop of the holder in some code, after which the holder goes on.
	// If the mishap says that it was interrupted, attend must see to it that it soon stops elsewhere.
	Supervise(code Range, attend func(Task, Mishap) error)

	// RunAlone runs the holder, which nobody else hears of, until a mishap. It is paused after about a slice of time.
	RunAlone(slice time.Duration) (Mishap, error)
}

// A Mishap is what has stopped code of ours.
type Mishap struct {
	Kind        MishapKind
	Signal      int    // of a fault
	Addr        uint64 // that it could not use
	Number      uint64 // of a system call, which has not been made
	Interrupted bool
}

// A MishapKind says what it was.
type MishapKind uint8

// The kinds of Mishap.
const (
	Paused MishapKind = iota
	Trapped
	Faulted
	Called
)

// The arguments of a call on x86-64 are numbered by the word: those in general registers, from VectorWords on those
// in vector registers, and from StackWords on those on the stack.
const VectorWords, StackWords, MaxWords = 6, 14, 256
