package syscalls

import (
	"encoding/binary"
	"sync"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/target"
)

// Effects is what one system call may do to the process that makes it.
//
// Changes to mappings, to the set of threads and to registers are left out: mmap, clone, execve, rt_sigreturn and their
// like are Known, with only the buffers that they fill in for the caller.
type Effects struct {
	Known     bool     // if not, the call may change anything, and Buffers is empty
	Args      int      // how many argument registers it uses
	Blocks    bool     // it may wait for another thread or process, or for long
	Buffers   []Buffer // all that the kernel may write, even on failure, each after the parent that points at it
	Sends     Range    // the first bytes that it sends out
	File      int      // the descriptor of a file whose contents or size it may change, or -1
	Truncates bool     // it may cut a file that it names by a path, and for which File has no descriptor
}

// A Range is a piece of a process's memory.
type Range struct{ Addr, Size uint64 }

// A Buffer is memory that a call may write, or that holds a pointer to some.
// Its size is what the program claimed, which may be more than is mapped.
type Buffer struct {
	Range
	Arg    int // the argument that holds the pointer, or -1: then it is the 8 bytes at Buffers[Parent].Addr+Offset
	Parent int
	Offset uint64
	Out    bool   // the kernel may write it; it may read it too, unless Unit is set
	Unit   uint64 // if not 0, the kernel writes result*Unit bytes, filling the call's Unit buffers in order
	Fixed  bool   // no other memory can stand in for it
}

const (
	efault      = 14
	maxTransfer = 0x7ffff000 // MAX_RW_COUNT: no call moves more
	maxSockaddr = 128        // struct sockaddr_storage
)

// EffectsOf describes a call of x86-64 that is about to be made, reading from mem what its arguments point at.
func EffectsOf(number int, args [6]uint64, mem target.Memory) Effects {
	if number < 0 || number >= Numbers || entries()[number].Args == nil {
		return Effects{Args: len(args), Blocks: true, File: none}
	}
	entry := &entries()[number]
	c := &analysis{args: args, mem: mem}
	c.apply(&entry.Signature)
	if entry.refine != nil {
		entry.refine(c)
	}
	if !c.Known {
		c.Buffers = nil
	}
	return c.Effects
}

// Written returns the ranges that may differ once the call has given its result.
//
// Two kinds of read leave more in a Unit buffer than they count, and neither shows in the arguments: one
// with O_DIRECT fills out the file's last block, and one from a pipe or socket that a fault cuts short keeps the part
// that it had copied of the piece that faulted.
func (e *Effects) Written(result int64) []Range {
	var all []Range
	items := uint64(max(result, 0))
	for _, b := range e.Buffers {
		if b.Unit != 0 && result != -efault { // a fault may come after part of a copy
			n := min(items, b.Size/b.Unit)
			items -= n
			b.Size = n * b.Unit
		}
		if b.Out && b.Size > 0 {
			all = append(all, b.Range)
		}
	}
	return all
}

type entry struct {
	Signature
	refine func(*analysis)
}

// entries is the table by the numbers of x86-64.
var entries = sync.OnceValue(func() *[Numbers]entry {
	var all [Numbers]entry
	for n, name := range arch.AMD64.Syscalls() {
		all[n] = entry{Describe(name), refinements[name]}
	}
	return &all
})

// An analysis works out the effects of one call.
type analysis struct {
	Effects
	args [6]uint64
	mem  target.Memory
}

// apply takes what the table says.
func (c *analysis) apply(s *Signature) {
	t := &s.traits
	c.Effects = Effects{Known: !t.opaque, Args: t.registers, Blocks: c.blocks(s), File: none, Truncates: t.truncates}
	if t.file != none {
		c.changesFile(t.file)
	}
	if t.sends != none {
		c.send(Range{c.args[t.sends], c.args[t.sends+1]})
	}
	for i, a := range s.Args {
		x := a.extent
		if x.size == 0 || c.args[i] == 0 {
			continue
		}
		b := argBuffer(i, c.args[i], c.items(s, i)*x.size)
		if x.byResult {
			b.Unit = x.size
		}
		c.add(b)
	}
}

func (c *analysis) blocks(s *Signature) bool {
	t := &s.traits
	switch {
	case t.flags != none:
		return c.args[t.flags]&t.noWait == 0
	case t.timeout == none:
		return t.blocks
	case s.Args[t.timeout].Kind == "":
		return c.int(t.timeout) != 0
	}
	return !c.isZeroTime(c.args[t.timeout])
}

// items returns how many items there is room for at argument i.
func (c *analysis) items(s *Signature, i int) uint64 {
	x := s.Args[i].extent
	switch {
	case x.count == none:
		return 1
	case x.indirect && s.Args[i].Kind == "sockaddr":
		return min(c.length(c.args[x.count]), maxSockaddr)
	case x.indirect:
		return c.length(c.args[x.count])
	case s.Args[x.count].Kind == "":
		return uint64(max(c.int(x.count), 0))
	case s.Args[x.count].Kind == "uint", s.Args[i].Kind == "polls":
		return uint64(uint32(c.args[x.count]))
	}
	return min(c.args[x.count], maxTransfer)
}

// int returns an argument of type int, of which the kernel ignores the upper half.
func (c *analysis) int(i int) int { return int(int32(c.args[i])) }

// read returns memory on which the effects depend. If it cannot be read, they are not known, and it is all zeros.
func (c *analysis) read(addr, size uint64) []byte {
	p := make([]byte, size)
	if size > 0 && c.mem.Read(addr, p) != nil {
		c.Known = false
		clear(p)
	}
	return p
}

func u64(p []byte, offset uint64) uint64 { return binary.LittleEndian.Uint64(p[offset:]) }
func u32(p []byte, offset uint64) uint64 { return uint64(binary.LittleEndian.Uint32(p[offset:])) }

// socklen decodes a length of type int. The kernel refuses a negative one.
func socklen(p []byte, offset uint64) uint64 { return uint64(max(int32(u32(p, offset)), 0)) }

// length reads a socklen.
func (c *analysis) length(addr uint64) uint64 {
	if addr == 0 {
		return 0
	}
	return socklen(c.read(addr, 4), 0)
}

// isZeroTime reports whether addr has a timespec or timeval of zero, which as a deadline is also past.
func (c *analysis) isZeroTime(addr uint64) bool {
	var t [16]byte
	return addr != 0 && c.mem.Read(addr, t[:]) == nil && t == [16]byte{}
}

// argBuffer is output at which an argument points.
func argBuffer(arg int, addr, size uint64) Buffer {
	return Buffer{Range: Range{addr, size}, Arg: arg, Parent: none, Out: true}
}

// childBuffer is output at which a pointer in another buffer points. The bytes of that buffer are in fields.
func childBuffer(parent int, fields []byte, offset, size uint64) Buffer {
	return Buffer{Range: Range{u64(fields, offset), size}, Arg: none, Parent: parent, Offset: offset, Out: true}
}

// add lists a buffer and returns its place, or none if it is null or empty.
func (c *analysis) add(b Buffer) int {
	if b.Addr == 0 || b.Size == 0 {
		return none
	}
	b.Size = min(b.Size, maxTransfer)
	c.Buffers = append(c.Buffers, b)
	return len(c.Buffers) - 1
}

// addParent lists a buffer that holds pointers, and returns its place and its bytes, which are zeros if it is null.
func (c *analysis) addParent(b Buffer) (int, []byte) {
	place := c.add(b)
	if place == none {
		return none, make([]byte, b.Size)
	}
	return place, c.read(b.Addr, b.Size)
}

// arg is output of a given size at argument i.
func (c *analysis) arg(i int, size uint64) Buffer { return argBuffer(i, c.args[i], size) }

// out lists output of a given size at argument i.
func (c *analysis) out(i int, size uint64) { c.add(c.arg(i, size)) }

func (b Buffer) input() Buffer {
	b.Out = false
	return b
}

func (b Buffer) fixed() Buffer {
	b.Fixed = true
	return b
}

func (b Buffer) counted(unit uint64) Buffer {
	b.Unit = unit
	return b
}

func (c *analysis) changesFile(arg int) { c.File = max(c.int(arg), none) }

func (c *analysis) send(r Range) {
	if r.Addr != 0 && r.Size != 0 {
		c.Sends = Range{r.Addr, min(r.Size, maxTransfer)}
	}
}

// unknown gives up on a command that may do anything.
func (c *analysis) unknown() {
	c.Known = false
	c.Blocks = true
}
