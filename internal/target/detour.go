package target

// A Detourer is a Runner that can replace a breakpoint's trap with a jump to
// code of ours, which reports a Trap only when it chooses to.
type Detourer interface {
	// Reserve returns size bytes in the target, within a jump of near: code, or else zeroed data.
	Reserve(near uint64, size int, code bool) (uint64, error)
	// Release gives back what Reserve returned.
	Release(addr uint64, size int, code bool)
	// Divert installs a detour at a breakpoint. It goes when the breakpoint does.
	Divert(d *Detour) error
	// Undivert makes the breakpoint a trap again. The back end does so by
	// itself when a thread steps or faults among the displaced instructions.
	Undivert(addr uint64) error
	// Diverted reports whether a breakpoint has a detour.
	Diverted(addr uint64) bool
	// Detours returns how many have one.
	Detours() int
}

// A Detour is x86-64 code that stands in for the instructions at Addr. It
// saves some registers in a frame, decides, restores them, and runs copies of
// the instructions. Any trap or fault before those copies is a Trap at Addr.
type Detour struct {
	Addr uint64
	Len  int // of the displaced instructions

	At   uint64 // where Code goes
	Code []byte

	// The frame is at Frame, or else on the stack, whose pointer is lowered by Depth.
	Frame, Depth uint64

	// Offsets in Code, each of the instruction before which something has just become so.
	Lowered int // the stack pointer has been lowered
	Counted int // the hit has been counted, if the zero flag is set; 0 if there is no counter
	Passed  int // the decision was to go on

	// Spills say where the program's registers are while the code uses them.
	Spills []Spill

	// Copies say which pc of the program each later instruction stands for, in order.
	Copies []Copy
}

// A Spill says that the program's value of a register is in a Detour's frame, at offsets in the code from From up to To.
type Spill struct {
	Register int // by its DWARF number
	Slot     int // the offset in the frame
	From, To int
}

// The registers that are spilled besides the general ones.
const (
	SpilledVector  = 17 // the lower half of xmm0
	SpilledFlags   = 49 // the arithmetic ones, as lahf and seto leave them in ax
	SpilledControl = 64 // mxcsr, which is spilled along with xmm0
)

// A Copy is an instruction of a Detour, at an offset in its code.
type Copy struct {
	Offset int
	PC     uint64
}
