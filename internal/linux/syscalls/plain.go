package syscalls

import (
	"slices"
	"strings"
	"sync"

	"github.com/cqct/cqct/internal/arch"
)

// A Plain call is one that changes no mapping, mask or thread, and writes only to buffers that are easy to find.
// Code in the process can record it. Each field that names an argument is its place, or None.
type Plain struct {
	Number int
	Args   int // how many of its registers matter

	// Only says for which arguments this describes it. A call may have several descriptions, of which the first that fits counts.
	Only []Restriction

	// Sends points at what it sends out, in the form of Sending, and the next argument counts that.
	Sends   int
	Sending Form

	// Whole counts bytes that it moves all of, unless it is woken or must not wait.
	Whole int

	// Scatters points at where it puts what it receives, in the form of Scattering, which is not Bytes.
	Scatters   int
	Scattering Form

	Outputs []Output

	Waits       bool // it is meant to, and does not only wait if it must
	ChangesFile bool
	// Opens points at the path of a file that it may open for writing. It is not plain if that is in /proc, which has the process's memory.
	Opens int
}

// An Output is a buffer at which an argument points, unless that is null. It has so many items of Size bytes.
type Output struct {
	Arg, Count int
	Counting   Counting
	Size       uint64
	Counted    bool // the call's result says how many of them it has written
	InPlace    bool // the call reads the buffer too, or may leave some of it as it was
}

// Counting is how the argument Count gives the number of an output's items.
type Counting uint8

// The ways.
const (
	One     Counting = iota
	Items            // as it is
	Length           // it points at 32 bits, unless it is null
	Address          // the same, but the kernel writes no more than MaxAddress
	Bits             // it counts the bits of whole items
)

// MaxAddress is the size of struct sockaddr_storage.
const MaxAddress = maxSockaddr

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
const plainNames = `read write pread64 pwrite64 readv writev preadv pwritev sendto sendmsg recvfrom recvmsg sendfile splice getdents64 lseek
	fsync fdatasync ftruncate fallocate fadvise64 flock
	openat close dup dup2 dup3 fcntl ioctl pipe2 eventfd2 epoll_create1 timerfd_create
	socket socketpair bind listen connect accept accept4 shutdown setsockopt getsockopt getsockname getpeername
	epoll_ctl futex timerfd_settime
	fstat newfstatat stat lstat statx statfs fstatfs access faccessat faccessat2 readlink readlinkat getcwd
	unlink unlinkat rename mkdir rmdir
	getpid getppid gettid getuid geteuid getgid getegid getrusage getrandom sysinfo uname ` + waitingNames

const waitingNames = "epoll_wait epoll_pwait epoll_pwait2 poll ppoll select pselect6 nanosleep clock_nanosleep sched_yield"

// PlainCall describes a call of x86-64, or returns nil if with these arguments it is not plain.
func PlainCall(number int, args [6]uint64) *Plain {
	all := PlainCalls()
	if i := slices.IndexFunc(all, func(p Plain) bool { return p.Number == number && p.fits(args) }); i >= 0 {
		return &all[i]
	}
	return nil
}

func (p *Plain) fits(args [6]uint64) bool {
	for _, r := range p.Only {
		bits := int64(args[r.Arg]) & int64(r.Mask)
		if !slices.ContainsFunc(r.Values, func(v int32) bool { return int64(v) == bits }) {
			return false
		}
	}
	return true
}

// PlainCalls returns all the descriptions. Those of one call are together.
var PlainCalls = sync.OnceValue(func() (all []Plain) {
	for name := range strings.FieldsSeq(plainNames) {
		p := plainOf(Describe(name))
		p.refine(name)
		all = append(all, p.variants(name)...)
	}
	return all
})

// plainOf takes what the table says.
func plainOf(s Signature) Plain {
	p := Plain{Number: slices.Index(arch.AMD64.Syscalls(), s.Name), Args: s.traits.registers, Sends: s.traits.sends, Whole: none, Scatters: none, Opens: none}
	p.ChangesFile, p.Waits = s.traits.file != none, slices.Contains(strings.Fields(waitingNames), s.Name)
	for i, a := range s.Args {
		x := a.extent
		if x.size == 0 {
			continue
		}
		out := Output{Arg: i, Count: x.count, Size: x.size, Counted: x.byResult, InPlace: !x.byResult}
		switch {
		case x.indirect && a.Kind == "sockaddr":
			out.Counting = Address
		case x.indirect:
			out.Counting = Length
		case x.count != none:
			out.Counting = Items
		}
		p.Outputs = append(p.Outputs, out)
	}
	return p
}

func nullAt(arg int) Restriction { return Restriction{arg, -1, []int32{0}} }

// refine adds what the table leaves to refinements.
func (p *Plain) refine(name string) {
	const (
		peek, dontWait, noSignal, closeOnExec = 0x2, 0x40, 0x4000, 0x40000000
		receiving                             = peek | dontWait | noSignal | closeOnExec
		lowOptions, belowFilter, setSize      = 0x1f, 0xf, 1024
	)
	levels := Restriction{1, -1, []int32{solSocket, solTCP}}
	switch name {
	case "write", "sendto":
		p.Whole = 2
	case "sendfile":
		p.Whole = 3
	case "splice":
		p.Whole = 4
	case "getrandom":
		p.Whole = 1
	case "writev", "pwritev":
		p.Sends, p.Sending = 1, Vector
	case "sendmsg":
		p.Sends, p.Sending = 1, Message
	case "readv", "preadv":
		p.Scatters, p.Scattering = 1, Vector
	case "recvmsg":
		p.Scatters, p.Scattering = 1, Message
		p.Only = []Restriction{{2, ^int32(receiving), []int32{0}}}
	case "recvfrom":
		p.Only = []Restriction{{3, ^int32(receiving), []int32{0}}}
	case "epoll_pwait", "epoll_pwait2":
		p.Only = []Restriction{nullAt(4)}
	case "ppoll":
		p.Only = []Restriction{nullAt(3)}
	case "select", "pselect6":
		p.Only = []Restriction{{0, ^int32(setSize - 1), []int32{0}}}
		if name == "pselect6" {
			p.Only = append(p.Only, nullAt(5))
		}
		for set := 1; set <= 3; set++ {
			p.Outputs = append(p.Outputs, Output{Arg: set, Count: 0, Counting: Bits, Size: 8, InPlace: true})
		}
	case "setsockopt":
		p.Only = []Restriction{levels, {2, ^lowOptions, []int32{0}}}
	case "getsockopt":
		p.Only = []Restriction{levels, {2, ^belowFilter, []int32{0}}}
	case "fstat", "newfstatat", "stat", "lstat", "statx", "statfs", "fstatfs", "getrusage", "sysinfo", "uname", "pipe2":
		p.Outputs[0].InPlace = false // they fill it if they succeed, and otherwise leave it alone
	}
}

// variants returns the descriptions of a call whose effects depend on a command or on flags, and otherwise the call's one.
func (p *Plain) variants(name string) []Plain {
	const (
		futexOperation, wait, wake, waitBitset, wakeBitset = 0x7ffffe7f, 0, 1, 9, 10 // but for its clock, and whether it is private
		accessMode, create, truncate                       = 0x3, 0x40, 0x200
		duplicate, getFD, setFD, getFlags, setFlags        = 0, 1, 2, 3, 4
		getLock, setLock, duplicateClosing                 = 5, 6, 1030
		getTerminal, getWindow, toRead, nonBlocking        = 0x5401, 0x5413, 0x541b, 0x5421
		keepOnExec, closeOnExec                            = 0x5450, 0x5451
	)
	switch name {
	case "futex":
		wakes, waits := *p, *p
		wakes.Args, wakes.Only = 3, []Restriction{{1, futexOperation, []int32{wake, wakeBitset}}}
		waits.Args, waits.Only, waits.Waits = 3, []Restriction{{1, futexOperation, []int32{wait, waitBitset}}}, true
		return []Plain{wakes, waits}
	case "openat":
		reads, writes := *p, *p
		reads.Args, reads.Only = 3, []Restriction{{2, accessMode | create | truncate, []int32{0}}}
		writes.Args, writes.ChangesFile, writes.Opens = 3, true, 1
		return []Plain{reads, writes}
	case "fcntl":
		return p.commands(fcntls, duplicate, getFD, setFD, getFlags, setFlags, getLock, setLock, duplicateClosing)
	case "ioctl":
		return p.commands(ioctls, getTerminal, getWindow, toRead, nonBlocking, keepOnExec, closeOnExec)
	}
	return []Plain{*p}
}

// commands returns a description for all of some commands that write nothing, and one for each of the others.
func (p *Plain) commands(table map[uint32]command, numbers ...int32) []Plain {
	all := []Plain{*p}
	var silent []int32
	for _, n := range numbers {
		size := table[uint32(n)].writes
		if size == 0 {
			silent = append(silent, n)
			continue
		}
		writing := *p
		writing.Only = []Restriction{{1, -1, []int32{n}}}
		writing.Outputs = []Output{{Arg: 2, Count: none, Size: size, InPlace: true}}
		all = append(all, writing)
	}
	all[0].Args, all[0].Only = 2, []Restriction{{1, -1, silent}}
	return all
}
