package amd64

import "math/bits"

// An encoding is an instruction with a ModRM byte (Intel SDM, volume 2, chapter 2).
type encoding struct {
	prefix byte   // that SSE makes part of the opcode, or 0
	size   int    // of the operation: 2 and 8 need a prefix
	opcode uint16 // of one byte, or of 0x0f or 0x38 and another. 0x38 stands for 0x0f 0x38
	reg    any    // a Reg, an XMM or an extension
	rm     any    // a Reg, an XMM or a Mem
	imm    []byte
}

// An extension is three more bits of opcode, in place of a register.
type extension byte

const (
	rex, rexW, rexR, rexX, rexB = 0x40, 0x48, 0x44, 0x42, 0x41

	prefixFS, prefixWord, prefixLock, prefixRep = 0x64, 0x66, 0xf0, 0xf3

	nop = 0x90
)

// field returns the three bits that name a register, and what REX needs for it, where high is the fourth bit's place.
func (a *Assembler) field(operand any, high byte) (low, prefix byte) {
	var n byte
	switch r := operand.(type) {
	case extension:
		n = byte(r)
	case XMM:
		n = byte(r)
		if r > X15 {
			a.Errorf("there is no register xmm%d", n)
		}
	case Reg:
		n = r.number()
		if !r.valid() {
			a.Errorf("a register is missing")
		}
		if r.Size() == 1 && n >= 4 {
			prefix = rex // without which it would be AH, CH, DH or BH
		}
	default:
		a.Errorf("%v is not a register", operand)
	}
	if n >= 8 {
		prefix |= high
	}
	return n & 7, prefix
}

// opcode emits the prefixes that follow from an operation's size and registers, and the opcode.
func (a *Assembler) opcode(size int, prefix byte, opcode uint16) {
	switch size {
	case 2:
		a.Bytes(prefixWord)
	case 8:
		prefix |= rexW
	}
	if prefix != 0 {
		a.Bytes(prefix)
	}
	if opcode>>8 == 0x38 {
		a.Bytes(0x0f)
	}
	if opcode > 0xff {
		a.Bytes(byte(opcode >> 8))
	}
	a.Bytes(byte(opcode))
}

// inOpcode emits an instruction that has its register in the low bits of its opcode.
func (a *Assembler) inOpcode(size int, opcode uint16, r Reg) {
	low, prefix := a.field(r, rexB)
	a.opcode(size, prefix, opcode|uint16(low))
}

func (a *Assembler) encode(e encoding) {
	reg, prefix := a.field(e.reg, rexR)
	var operand []byte
	var more byte
	m, inMemory := e.rm.(Mem)
	if inMemory {
		operand, more = a.address(m)
	} else {
		var low byte
		low, more = a.field(e.rm, rexB)
		operand = []byte{0xc0 | low}
	}
	operand[0] |= reg << 3
	if m.fs {
		a.Bytes(prefixFS)
	}
	if e.prefix != 0 {
		a.Bytes(e.prefix)
	}
	a.opcode(e.size, prefix|more, e.opcode)
	a.Bytes(operand...)
	a.Bytes(e.imm...)
	if m.place != nil {
		a.refer(m.place, 4, len(e.imm)).addend = m.disp
	}
}

// address returns the ModRM, SIB and displacement bytes of a memory operand, and what REX needs for it.
func (a *Assembler) address(m Mem) (code []byte, prefix byte) {
	const withSIB, noIndex, noBase, relative = 4, 4, 5, 5
	if m.place != nil {
		return []byte{relative, 0, 0, 0, 0}, 0
	}
	a.checkAddress(m)
	sib := byte(noIndex << 3)
	if m.index != 0 {
		var index byte
		index, prefix = a.field(m.index, rexX)
		sib = byte(bits.TrailingZeros(uint(m.scale)))<<6 | index<<3
	}
	if m.base == 0 {
		return append([]byte{withSIB, sib | noBase}, little(m.disp, 4)...), prefix
	}
	base, more := a.field(m.base, rexB)
	code = []byte{base}
	if m.index != 0 || base == withSIB {
		code = []byte{withSIB, sib | base}
	}
	switch {
	case m.disp == 0 && base != noBase:
	case fits(m.disp, 1):
		code[0] |= 1 << 6
		code = append(code, byte(m.disp))
	default:
		code[0] |= 2 << 6
		code = append(code, little(m.disp, 4)...)
	}
	return code, prefix | more
}

func (a *Assembler) checkAddress(m Mem) {
	for _, r := range []Reg{m.base, m.index} {
		if r != 0 && r.Size() != 8 {
			a.Errorf("an address cannot be in %v", r)
		}
	}
	if m.index == RSP {
		a.Errorf("rsp cannot be an index")
	}
	if m.index != 0 && m.scale != 1 && m.scale != 2 && m.scale != 4 && m.scale != 8 {
		a.Errorf("an index cannot be scaled by %d", m.scale)
	}
	if !fits(m.disp, 4) {
		a.Errorf("the displacement %#x has more than 32 bits", m.disp)
	}
}

// sizeOf returns the size on which an instruction's operands agree, which must be at least smallest.
func (a *Assembler) sizeOf(name string, smallest int, operands ...Operand) int {
	size := 0
	for _, o := range operands {
		rm, ok := o.(RegMem)
		if !ok || rm.Size() == 0 {
			continue
		}
		if size != 0 && size != rm.Size() {
			a.Errorf("%s: one operand has %d bytes and the other %d", name, size, rm.Size())
		}
		size = rm.Size()
	}
	switch {
	case size == 0:
		a.Errorf("%s: the size of the operand is not given", name)
	case size < smallest || size > 8 || size&(size-1) != 0:
		a.Errorf("%s: an operand cannot have %d bytes", name, size)
	default:
		return size
	}
	return 8
}

// immediate returns n as the signed number that an operation of some size sees. The field has at most 32 bits.
func (a *Assembler) immediate(name string, n Imm, size int) int64 {
	spare := 64 - 8*min(size, 4)
	signed := int64(n) << spare >> spare
	unsigned := size < 8 && n>>(8*size) == 0
	if signed != int64(n) && !unsigned {
		a.Errorf("%s: %#x does not fit in the instruction", name, int64(n))
	}
	return signed
}

// wide returns the opcode for a size, given that for bytes.
func wide(opcode uint16, size int) uint16 {
	if size > 1 {
		return opcode + 1
	}
	return opcode
}
