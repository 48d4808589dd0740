package amd64

import "fmt"

// A Reg is a general register at one of its widths. The zero Reg is no register.
type Reg uint8

// The registers of 64 bits, in the order of their encoding.
const (
	RAX Reg = 8<<4 + iota
	RCX
	RDX
	RBX
	RSP
	RBP
	RSI
	RDI
	R8
	R9
	R10
	R11
	R12
	R13
	R14
	R15
)

// The registers of 32 bits. Writing one clears the upper half.
const (
	EAX Reg = 4<<4 + iota
	ECX
	EDX
	EBX
	ESP
	EBP
	ESI
	EDI
	R8D
	R9D
	R10D
	R11D
	R12D
	R13D
	R14D
	R15D
)

// The registers of 16 bits.
const (
	AX Reg = 2<<4 + iota
	CX
	DX
	BX
	SP
	BP
	SI
	DI
	R8W
	R9W
	R10W
	R11W
	R12W
	R13W
	R14W
	R15W
)

// The registers of 8 bits. AH and its like cannot be named.
const (
	AL Reg = 1<<4 + iota
	CL
	DL
	BL
	SPL
	BPL
	SIL
	DIL
	R8B
	R9B
	R10B
	R11B
	R12B
	R13B
	R14B
	R15B
)

// Size returns the register's width in bytes.
func (r Reg) Size() int { return int(r >> 4) }

// Sized returns the same register at a width of 1, 2, 4 or 8 bytes.
func (r Reg) Sized(size int) Reg { return Reg(size<<4) | r&15 }

func (r Reg) number() byte { return byte(r & 15) }

func (r Reg) valid() bool { return r.Size() == 1 || r.Size() == 2 || r.Size() == 4 || r.Size() == 8 }

func (r Reg) String() string {
	if !r.valid() {
		return "no register"
	}
	if r.number() >= 8 {
		return fmt.Sprintf("r%d%s", r.number(), [...]string{1: "b", 2: "w", 4: "d", 8: ""}[r.Size()])
	}
	if r.Size() == 1 {
		return [...]string{"al", "cl", "dl", "bl", "spl", "bpl", "sil", "dil"}[r.number()]
	}
	return [...]string{4: "e", 8: "r"}[r.Size()] + [...]string{"ax", "cx", "dx", "bx", "sp", "bp", "si", "di"}[r.number()]
}

// An XMM is a vector register.
type XMM uint8

// The vector registers.
const (
	X0 XMM = iota
	X1
	X2
	X3
	X4
	X5
	X6
	X7
	X8
	X9
	X10
	X11
	X12
	X13
	X14
	X15
)
