package syscalls

import (
	"slices"
	"strings"
	"sync"

	"github.com/cqct/cqct/internal/arch"
)

// A Plain call is one whose effects follow from its registers alone: it changes no mapping, mask or thread, and
// writes to at most one buffer. Code in the process can record it. Each field that names an argument is its place, or None.
type Plain struct {
	Number int
	Args   int // how many of its registers matter

	// Only says for which arguments it is plain.
	Only []Restriction

	// Sends points at what it sends out, in the form of Sending, and the next argument counts that.
	Sends   int
	Sending Form

	// Whole counts bytes that it moves all of, unless it is woken or must not wait.
	Whole int

	// Out points at its buffer, which has Count items of Size bytes, or with no Count one.
	Out, Count int
	Size       uint64
	Counted    bool // its result says how many of them it has written
	InPlace    bool // it reads the buffer too, or may leave it as it was

	ChangesFile bool
}

// None stands where the place of an argument would.
const None = none

// A Restriction is met if some bits of an argument have one of a few values.
type Restriction struct {
	Arg    int
	Mask   int32 // which is extended by its sign
	Values []int32
}

// A Form is a way of giving data to a call.
type Form uint8

// The forms.
const (
	Bytes   Form = iota
	Vector       // an array of iovec
	Message      // a msghdr, with no count
)

// plainNames is the plain calls that programs make often.
const plainNames = `read write pread64 pwrite64 writev sendto sendmsg recvfrom epoll_wait epoll_pwait epoll_ctl poll futex nanosleep clock_nanosleep
	sched_yield getpid getppid gettid getuid geteuid getgid getegid close lseek fstat newfstatat stat lstat statx access getdents64 getrusage
	openat readlink getrandom fcntl dup fsync fdatasync sendfile socket connect accept accept4 setsockopt shutdown timerfd_settime`

// PlainCall describes a call of x86-64, or returns nil if it is not plain.
func PlainCall(number int) *Plain {
	all := PlainCalls()
	if i := slices.IndexFunc(all, func(p Plain) bool { return p.Number == number }); i >= 0 {
		return &all[i]
	}
	return nil
}

// PlainCalls returns them all.
var PlainCalls = sync.OnceValue(func() (all []Plain) {
	for name := range strings.FieldsSeq(plainNames) {
		p := plainOf(Describe(name))
		p.restrict(name)
		all = append(all, p)
	}
	return all
})

// plainOf takes what the table says. Of several buffers it takes the first.
func plainOf(s Signature) Plain {
	p := Plain{Number: slices.Index(arch.AMD64.Syscalls(), s.Name), Args: s.traits.registers, Sends: s.traits.sends, Whole: none, Out: none, Count: none}
	p.ChangesFile = s.traits.file != none
	if i := slices.IndexFunc(s.Args, func(a Arg) bool { return a.extent.size != 0 }); i >= 0 {
		x := s.Args[i].extent
		p.Out, p.Count, p.Size, p.Counted = i, x.count, x.size, x.byResult
	}
	return p
}

// restrict adds what the table leaves to refinements.
func (p *Plain) restrict(name string) {
	const (
		futexOperation, wait, wake, waitBitset, wakeBitset = 0x7f, 0, 1, 9, 10
		peek, dontWait, noSignal                           = 0x2, 0x40, 0x4000
		accessMode, create, truncate                       = 0x3, 0x40, 0x200
		getFD, setFD, getFlags, setFlags                   = 1, 2, 3, 4
		lowOptions                                         = 0x1f
	)
	null := func(arg int) Restriction { return Restriction{arg, -1, []int32{0}} }
	switch name {
	case "write", "sendto":
		p.Whole = 2
	case "getrandom":
		p.Whole = 1
	case "writev":
		p.Sends, p.Sending = 1, Vector
	case "sendmsg":
		p.Sends, p.Sending = 1, Message
	case "recvfrom":
		p.Only = []Restriction{{3, ^int32(peek | dontWait | noSignal), []int32{0}}, null(4), null(5)}
	case "epoll_pwait":
		p.Only = []Restriction{null(4)}
	case "futex":
		p.Args, p.Only = 3, []Restriction{{1, futexOperation, []int32{wait, wake, waitBitset, wakeBitset}}}
	case "poll", "nanosleep", "clock_nanosleep":
		p.InPlace = true
	case "openat":
		p.Args, p.Only = 3, []Restriction{{2, accessMode | create | truncate, []int32{0}}}
	case "fcntl":
		p.Args, p.Only = 2, []Restriction{{1, -1, []int32{getFD, setFD, getFlags, setFlags}}}
	case "setsockopt":
		p.Only = []Restriction{{1, -1, []int32{solSocket, solTCP}}, {2, ^lowOptions, []int32{0}}}
	case "accept", "accept4":
		p.Only = []Restriction{null(1), null(2)}
	case "sendfile":
		p.Whole, p.Only = 3, []Restriction{null(2)}
	case "timerfd_settime":
		p.Only = []Restriction{null(3)}
	}
	if slices.ContainsFunc(p.Only, func(r Restriction) bool { return r.Arg == p.Out }) { // its buffer is one that must be null
		p.Out, p.Count, p.Size, p.Counted = none, none, 0, false
	}
}
