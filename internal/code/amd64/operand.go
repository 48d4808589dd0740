package amd64

// An Operand is a Reg, a Mem or an Imm.
type Operand interface{ operand() }

// A RegMem is a Reg or a Mem.
type RegMem interface {
	Operand
	Size() int
}

// An XMMMem is an XMM or a Mem.
type XMMMem interface{ vector() }

// A Place is somewhere that is reached relative to the instruction pointer: a Label or an Abs.
type Place interface {
	Target
	place()
}

// A Target is where a jump or a call leads: a Place, or the address held in a Reg or a Mem.
type Target interface{ target() }

// An Imm is a constant in an instruction. One of fewer than 64 bits may be given signed or unsigned.
type Imm int64

// A Label names a position in the code. It comes from [Assembler.NewLabel] or [Assembler.Here]; the zero Label is none.
type Label int

// An Abs is an address outside the code. It must be within 2 GB of the instruction that names it.
type Abs uint64

// A Mem is an operand in memory. Its size is that of the register beside it; where there
// is none, as when an Imm is stored, it must be given with [Mem.Sized].
type Mem struct {
	base, index Reg
	scale       int
	disp        int64
	place       Place // if it is relative to the instruction pointer
	fs          bool
	size        int
}

// At returns the memory at base+disp.
func At(base Reg, disp int) Mem { return Mem{base: base, disp: int64(disp)} }

// Indexed returns the memory at base+index*scale+disp. The base may be the zero Reg.
func Indexed(base, index Reg, scale, disp int) Mem {
	return Mem{base: base, index: index, scale: scale, disp: int64(disp)}
}

// Rel returns the memory at a place.
func Rel(p Place) Mem { return Mem{place: p} }

// FS returns the memory at an offset from the thread pointer.
func FS(disp int) Mem { return Mem{disp: int64(disp), fs: true} }

// InFS returns the memory whose offset from the thread pointer is m's address.
func (m Mem) InFS() Mem {
	m.fs = true
	return m
}

// Plus returns the memory n bytes further on.
func (m Mem) Plus(n int) Mem {
	m.disp += int64(n)
	return m
}

// Sized returns the same address as an operand of 1, 2, 4 or 8 bytes.
func (m Mem) Sized(size int) Mem {
	m.size = size
	return m
}

// Size returns the size that was given to m, or 0.
func (m Mem) Size() int { return m.size }

// A Cond is a condition on the flags.
type Cond uint8

// The conditions, in the order of their encoding. Below and Above compare unsigned numbers; Less and Greater, signed.
const (
	Overflow Cond = iota
	NoOverflow
	Below
	AboveEqual
	Equal
	NotEqual
	BelowEqual
	Above
	Sign
	NoSign
	Parity
	NoParity
	Less
	GreaterEqual
	LessEqual
	Greater

	Carry, NoCarry = Below, AboveEqual
	Zero, NotZero  = Equal, NotEqual
)

// Not returns the opposite condition.
func (c Cond) Not() Cond { return c ^ 1 }

func (Reg) operand()  {}
func (Mem) operand()  {}
func (Imm) operand()  {}
func (XMM) vector()   {}
func (Mem) vector()   {}
func (Label) place()  {}
func (Abs) place()    {}
func (Label) target() {}
func (Abs) target()   {}
func (Reg) target()   {}
func (Mem) target()   {}
