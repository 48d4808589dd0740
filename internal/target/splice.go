package target

import "os"

// A Splicer is a process in which x86-64 handlers can run in the place of breakpoints.
//
// Each thread has a frame in memory that is shared with us. Its gs base is the offset of that frame, so
// code of ours finds it without a register or the program's stack. No stop of a thread in that
// code is ever reported, and no signal is delivered there: the thread is first run until it is out.
type Splicer interface {
	// SetHost says who looks after the frames. It outlasts an exec. A child has neither the host nor its memory.
	SetHost(h FrameHost)
	// Share maps the host's memory, unless that has been done, and returns its address.
	Share() (uint64, error)
	// AddHandler writes a handler to where it has been reserved.
	AddHandler(h *Handler) error
	// Splice puts splices in a halted process, and returns why it has left out those that it has. When a
	// breakpoint or a write needs the code that one covers, or that code faults, its probes become traps.
	Splice(all []*Splice) (refused map[*Splice]error, err error)
	// Dissolve turns the probes of some splices into traps, in a halted process.
	Dissolve(all []*Splice, why error) error
}

// A FrameHost owns the memory that handlers work in. Its methods are called by the goroutine that owns the process.
type FrameHost interface {
	// Memory returns the file of that memory, and how much of it the process needs at least. Its first page is never mapped.
	Memory() (file *os.File, size uint64)
	// Seat gives a thread a frame, if it has none, in memory that its process has at base. It returns the
	// offset of the frame, or 0 if there is no room, and how much of the memory the thread needs.
	Seat(pid, tid int, base uint64) (frame, size uint64)
	// Leave says that a thread has ended.
	Leave(tid int)
	// Serve does what a handler has trapped for. With hurry set it must not make the thread wait.
	Serve(tid int, hurry bool)
	// Abandoned says that a handler has not got to its end.
	Abandoned()
	// Dissolved says why the probes of a splice have become traps.
	Dissolved(s *Splice, why error)
	// Exposed says that a child could not be made to give up the memory.
	Exposed()
}

// The start of a thread's frame. The program's registers come first, at 8 times their DWARF numbers.
const (
	FrameRAX = 8 * 0
	FrameRSP = 8 * 7
)

// The words after those.
const (
	FrameFlags = 8 * (16 + iota) // as in a Spill
	FrameBack                    // where the handler goes when it is done
	FrameSelf                    // the frame's own address
	FrameHurry                   // not 0 if the handler is to trap on its way out
	FrameHeader
)

// HandlerSaves is the registers that a handler saves, by their DWARF numbers. Its caller has saved rax and rsp.
var HandlerSaves = []int{1, 2, 4, 5, 8, 9, 10, 11}

// A Handler is code that is entered with rsp at the thread's frame, and may be shared by many splices.
type Handler struct {
	At   uint64
	Size int
	Code []byte `json:"-"`

	// Offsets in Code. From Saved on the frame has the registers, and from Leaving up to End
	// nothing is left to do but restore them. Trapped follows the trap that FrameHurry asks for.
	Saved, Leaving, Trapped, End int
	// Recoveries says where to go on if the instruction at an offset faults.
	Recoveries map[int]int `json:"-"`
}

// A Splice is the jumps by which some probes of one function are reached, and the code that those lead to.
type Splice struct {
	Name   string   `json:"-"`
	Probes []uint64 `json:"-"`
	Covers []Cover
	Calls  bool `json:"-"` // one of the displaced instructions is a call

	At    uint64
	Size  int
	Code  []byte `json:"-"`
	Marks []Mark // in order
}

// A Cover is whole instructions of the program's that jumps have displaced. Only the first is ever jumped to.
type Cover struct {
	Addr   uint64
	Len    int
	Before []byte `json:"-"`
	After  []byte `json:"-"` // may be shorter

	// Relay, if it is not 0, is the address of a cover that has room only for a short jump. That leads to a long one at Addr+RelayOffset.
	Relay uint64 `json:",omitempty"`
}

// RelayOffset is where a cover has the jump that it relays: just after its own.
const RelayOffset = 5

// A Mark says which point of the program a splice's code stands for, from an offset up to the next mark.
type Mark struct {
	Offset   int
	PC       uint64
	Passed   bool `json:",omitempty"` // the probe at PC has fired
	Own      bool `json:",omitempty"` // the instruction is ours, and no copy
	Borrowed int  `json:",omitempty"` // how many of rax and rsp the frame has instead
}

// Inside reports whether an address is among the splice's displaced instructions, and not where a jump of ours starts.
func (s *Splice) Inside(addr uint64) bool {
	for _, c := range s.Covers {
		if addr-c.Addr-1 < uint64(c.Len-1) {
			return true
		}
	}
	return false
}
