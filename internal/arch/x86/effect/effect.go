// Package effect says what an x86-64 instruction writes, and where each byte of that comes from.
// A test holds it to the processor.
package effect

import (
	"bytes"
	"slices"
	"strings"

	"golang.org/x/arch/x86/x86asm"

	"github.com/cqct/cqct/internal/arch/x86"
)

// A Kind says where an Operand is.
type Kind uint8

// The kinds of Operand.
const (
	Elsewhere Kind = iota // in a place that is not followed, such as a register of the x87
	General
	Vector
	Mask
	Flags
	Memory
	Immediate
)

// The general registers, by the numbers of their encoding.
const (
	RAX, RCX, RDX, RBX, RSP, RBP, RSI, RDI = 0, 1, 2, 3, 4, 5, 6, 7
	R8, R11                                = 8, 11
)

// An Operand is some bytes that an instruction reads or writes.
type Operand struct {
	Kind   Kind
	N      int // the number of a register, or for Memory the index in Addresses
	Offset int // in the register
	Size   int
	Value  int64 // of an Immediate
}

// A Set has a bit for each register.
type Set uint64

// Preserved is the registers that a function must leave as it found them, but for the stack pointer.
const Preserved Set = 1<<RBX | 1<<RBP | 0xf000

// Bit returns the set that has just the operand, or none if that is not a register.
func (o Operand) Bit() Set {
	switch o.Kind {
	case General:
		return 1 << o.N
	case Vector:
		return 1 << (16 + o.N)
	case Mask:
		return 1 << (48 + o.N)
	case Flags:
		return 1 << 56
	}
	return 0
}

// An Op says how a Write comes by its value.
type Op uint8

// The operations.
const (
	Unknown  Op = iota // it is not known from what
	Copy               // as Pick says
	Constant           // from nothing
	Add
	Subtract
	Address // the first of Addresses, whose base and index are From
	Multiply
	Divide // the dividend comes first
	And
	Or
	Xor
	Shift // the count comes last
	Compare
	Other
)

// What Pick gives for a byte that is in none of the operands.
const (
	Zero = -1 - iota
	Sign // it extends the byte of the first operand
	Kept // it is not written
)

// A When says on what a Write depends.
type When uint8

// Whether it is made if the instruction's Condition holds.
const (
	Always When = iota
	IfTrue
	IfFalse
)

// A Write is a change to one operand.
type Write struct {
	To     Operand
	Clears bool // the rest of the register becomes zero
	When   When

	Op   Op
	From []Operand

	// Pick returns, for a byte of a Copy, the index in From and the byte of that.
	Pick func(i int) (from, at int)

	// Lane, unless it is 0, is the size of the parts that are each computed from the same part of the operands.
	Lane int
}

// An Effect is all that an instruction does, but to the stack pointer and the pc.
type Effect struct {
	Op     x86asm.Op
	Writes []Write

	// Addresses are worked out before it runs. For one that Repeats they are those of its first round.
	Addresses []x86.Access
	Repeats   bool

	// Jump is where a return or an indirect jump or call finds its target. Otherwise its Size is 0.
	Jump Operand

	// Condition is the code of that for which some writes wait. It is tested afterwards if Afterwards is set.
	Condition  byte
	Afterwards bool

	// Masked, unless it is 0, is the register with a bit for each Element that is written. Zeroing clears the others.
	Masked, Element int
	Zeroing         bool

	Mentions Set // the general registers in its operands and addresses
	Changes  Set
}

// Conditional reports whether some write depends on the Condition.
func (e *Effect) Conditional() bool {
	return slices.ContainsFunc(e.Writes, func(w Write) bool { return w.When != Always })
}

// A reader works out the Effect of one instruction.
type reader struct {
	*Effect
	x    x86asm.Inst
	name string // without the V of a vector encoding
	args []Operand
	vex  bool
}

// Of returns the effect of a decoded instruction, and false if that is not known.
func Of(in x86.Inst, code []byte) (*Effect, bool) {
	code = code[:in.Len]
	e := &Effect{Repeats: in.Repeats}
	if in.Flow == x86.Nop {
		return e, true
	}
	x, known := in.Operands(code, 64)
	if bytes.HasSuffix(code, []byte{0x77}) && isVector(code) && in.Len <= 4 { // vzeroupper clears only what nothing then uses
		return e, true
	}
	if !known {
		return newer(code)
	}
	if x.Op == x86asm.CPUID || x.Op == x86asm.RDTSC || x.Op == x86asm.RDTSCP || x.Op == x86asm.PAUSE && in.Len > 2 { // the last may be an exchange
		return nil, false
	}
	e.Op = x.Op
	r := &reader{Effect: e, x: x, name: x.Op.String(), vex: isVector(code)}
	if r.vex {
		r.name = strings.TrimPrefix(r.name, "V")
	}
	r.readOperands(code)
	if !r.integer() && !r.stack() && !r.stringOp() && !r.state() {
		r.vector()
	}
	for _, w := range e.Writes {
		e.Changes |= w.To.Bit()
	}
	return e, true
}

func withoutPrefixes(code []byte) []byte { return bytes.TrimLeft(code, "\x26\x2e\x36\x3e\x64\x65\x67") }

func isVector(code []byte) bool {
	rest := withoutPrefixes(code)
	return len(rest) > 1 && (rest[0] == 0xc4 || rest[0] == 0xc5 || rest[0] == 0x62)
}

// newer returns the effect of one of the instructions that x86asm lacks: rdpkru, wrpkru, serialize, and rdssp, which does nothing with no shadow stack.
func newer(code []byte) (*Effect, bool) {
	e := &Effect{}
	if bytes.Equal(code, []byte{0x0f, 0x01, 0xee}) {
		e.Writes = []Write{{To: general(RAX, 4), Clears: true}, {To: general(RDX, 4), Clears: true}}
		e.Changes = 1<<RAX | 1<<RDX
	}
	return e, !isVector(code)
}

func general(n, size int) Operand { return Operand{Kind: General, N: n, Size: size} }

var flags = Operand{Kind: Flags, Size: 1}

func (r *reader) readOperands(code []byte) {
	if rest := withoutPrefixes(code); r.vex && rest[0] == 0x62 {
		r.Masked, r.Zeroing = int(rest[3]&7), rest[3]&0x80 != 0
	}
	prefixes := code[:len(code)-len(withoutPrefixes(code))]
	if r.vex && !bytes.ContainsAny(prefixes, "\x65\x67") { // x86asm does not look at them
		r.x.AddrSize = 64
	}
	for i, arg := range r.x.Args {
		switch arg := arg.(type) {
		case x86asm.Reg:
			o := register(arg)
			r.Mentions |= o.Bit() & 0xffff
			if i != 1 || r.Masked == 0 || o.Kind != Mask {
				r.args = append(r.args, o)
			}
		case x86asm.Mem:
			if r.vex && bytes.IndexByte(prefixes, 0x64) >= 0 {
				arg.Segment = x86asm.FS
			}
			r.args = append(r.args, r.memory(arg))
		case x86asm.Imm:
			r.args = append(r.args, Operand{Kind: Immediate, Size: 8, Value: int64(arg)})
		}
	}
}

func register(r x86asm.Reg) Operand {
	switch {
	case r >= x86asm.AL && r <= x86asm.BL:
		return general(int(r-x86asm.AL), 1)
	case r >= x86asm.AH && r <= x86asm.BH:
		return Operand{Kind: General, N: int(r - x86asm.AH), Offset: 1, Size: 1}
	case r >= x86asm.SPB && r <= x86asm.R15B:
		return general(int(r-x86asm.AH), 1)
	case r >= x86asm.AX && r <= x86asm.R15:
		return general(int(r-x86asm.AX)%16, 2<<((r-x86asm.AX)/16))
	case r >= x86asm.X0 && r <= x86asm.Z31:
		return Operand{Kind: Vector, N: int(r-x86asm.X0) % 32, Size: 16 << ((r - x86asm.X0) / 32)}
	case r >= x86asm.K0 && r <= x86asm.K7:
		return Operand{Kind: Mask, N: int(r - x86asm.K0), Size: 8}
	}
	return Operand{Size: 8}
}

// memory returns an operand in memory. One that is gathered, or whose address is narrow or in gs, is Elsewhere.
func (r *reader) memory(m x86asm.Mem) Operand {
	a := x86.Access{Base: x86.None, Index: x86.None, Scale: int(m.Scale), Disp: m.Disp, Size: r.x.MemBytes}
	a.Relative, a.InFS = m.Base == x86asm.RIP, m.Segment == x86asm.FS
	if absolute := r.x.Opcode>>26 == 0xa0>>2 && !r.vex; !absolute {
		a.Disp = int64(int32(m.Disp))
	}
	base, index := register(m.Base), register(m.Index)
	if base.Kind == General {
		a.Base = base.N
	}
	if index.Kind == General {
		a.Index = index.N
	}
	r.Mentions |= (base.Bit() | index.Bit()) & 0xffff
	if r.x.AddrSize != 64 && r.x.Op != x86asm.LEA || m.Segment == x86asm.GS || index.Kind == Vector {
		return Operand{Size: a.Size}
	}
	return r.at(a)
}

func (r *reader) at(a x86.Access) Operand {
	r.Addresses = append(r.Addresses, a)
	return Operand{Kind: Memory, N: len(r.Addresses) - 1, Size: a.Size}
}

// resize mends the size of the operands in memory.
func (r *reader) resize(size int) {
	for i, o := range r.args {
		if o.Kind == Memory {
			r.args[i].Size, r.Addresses[o.N].Size = size, size
		}
	}
}

func (r *reader) is(prefixes ...string) bool {
	return slices.ContainsFunc(prefixes, func(p string) bool { return strings.HasPrefix(r.name, p) })
}

func (r *reader) write(to Operand, op Op, from ...Operand) *Write {
	clears := to.Kind == General && to.Size == 4 || to.Kind == Vector && r.vex || to.Kind == Mask
	r.Writes = append(r.Writes, Write{To: to, Clears: clears, Op: op, From: from})
	return &r.Writes[len(r.Writes)-1]
}

func (r *reader) shuffle(to Operand, pick func(int) (int, int), from ...Operand) *Write {
	w := r.write(to, Copy, from...)
	w.Pick = pick
	return w
}

// move copies an operand, and fills what that is too short for.
func (r *reader) move(to, from Operand, fill int) *Write {
	if from.Kind == Immediate {
		return r.write(to, Constant, from)
	}
	return r.shuffle(to, func(i int) (int, int) {
		if i >= from.Size {
			return fill, from.Size - 1
		}
		return 0, i
	}, from)
}
