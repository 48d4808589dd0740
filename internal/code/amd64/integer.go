package amd64

// Mov copies src to dst. Any Imm may be moved to a register, by the shortest instruction that does so.
func (a *Assembler) Mov(dst RegMem, src Operand) {
	n, constant := src.(Imm)
	if !constant {
		a.either("mov", 0x88, dst, src)
		return
	}
	size := a.sizeOf("mov", 1, dst)
	r, inRegister := dst.(Reg)
	if inRegister && size == 8 && n>>32 == 0 {
		size = 4
	}
	switch {
	case inRegister && size == 8 && !fits(int64(n), 4):
		a.Movabs(r, uint64(n))
	case inRegister && size == 4:
		a.inOpcode(size, 0xb8, r)
		a.Bytes(little(a.immediate("mov", n, size), size)...)
	default:
		imm := little(a.immediate("mov", n, size), min(size, 4))
		a.encode(encoding{size: size, opcode: wide(0xc6, size), reg: extension(0), rm: dst, imm: imm})
	}
}

// Movabs loads a constant by an instruction of 10 bytes, whatever its value.
func (a *Assembler) Movabs(dst Reg, n uint64) {
	a.inOpcode(a.sizeOf("movabs", 8, dst), 0xb8, dst)
	a.Quad(n)
}

// Movzx copies src, which needs a size, and fills the rest of dst with zeros. For 4 bytes or more that is a plain mov.
func (a *Assembler) Movzx(dst Reg, src RegMem) {
	size := a.sizeOf("movzx", 1, src)
	if size >= 4 && dst.Size() >= size {
		a.Mov(dst.Sized(size), src)
		return
	}
	a.encode(encoding{size: a.sizeOf("movzx", 2*size, dst), opcode: wide(0x0fb6, size), reg: dst, rm: src})
}

// Movsx copies src, which needs a size, and fills the rest of dst with its sign.
func (a *Assembler) Movsx(dst Reg, src RegMem) {
	size := a.sizeOf("movsx", 1, src)
	opcode := wide(0x0fbe, size)
	switch size {
	case dst.Size():
		a.Mov(dst, src)
		return
	case 4:
		opcode = 0x63
	}
	a.encode(encoding{size: a.sizeOf("movsx", 2*size, dst), opcode: opcode, reg: dst, rm: src})
}

// Crc32 adds 1 or 8 bytes to the CRC-32C in a register of 64 bits. It needs SSE4.2.
func (a *Assembler) Crc32(sum Reg, src RegMem) {
	size := a.sizeOf("crc32", 1, src)
	if size != 1 && size != 8 {
		a.Errorf("crc32: an operand cannot have %d bytes", size)
	}
	a.encode(encoding{prefix: 0xf2, size: a.sizeOf("crc32", 8, sum), opcode: wide(0x38f0, size), reg: sum, rm: src})
}

// Lea puts the address of src in dst.
func (a *Assembler) Lea(dst Reg, src Mem) {
	a.encode(encoding{size: a.sizeOf("lea", 2, dst), opcode: 0x8d, reg: dst, rm: src})
}

// toRegMem emits an instruction whose source is a register. The opcode is that for bytes.
func (a *Assembler) toRegMem(name string, opcode uint16, dst RegMem, src Reg) {
	size := a.sizeOf(name, 1, dst, src)
	a.encode(encoding{size: size, opcode: wide(opcode, size), reg: src, rm: dst})
}

// either emits an instruction that may have either operand in memory. The opcode is that for storing a byte.
func (a *Assembler) either(name string, opcode uint16, dst RegMem, src Operand) {
	if r, ok := src.(Reg); ok {
		a.toRegMem(name, opcode, dst, r)
		return
	}
	r, ok := dst.(Reg)
	m, inMemory := src.(Mem)
	if !ok || !inMemory {
		a.Errorf("%s: one operand must be a register", name)
		return
	}
	a.toRegMem(name, opcode+2, m, r)
}

func (a *Assembler) arithmetic(name string, op extension, dst RegMem, src Operand) {
	n, constant := src.(Imm)
	if !constant {
		a.either(name, uint16(op)<<3, dst, src)
		return
	}
	size := a.sizeOf(name, 1, dst)
	value := a.immediate(name, n, size)
	e := encoding{size: size, opcode: wide(0x80, size), reg: op, rm: dst, imm: little(value, min(size, 4))}
	if size > 1 && fits(value, 1) {
		e.opcode, e.imm = 0x83, e.imm[:1]
	}
	a.encode(e)
}

// Add adds src to dst.
func (a *Assembler) Add(dst RegMem, src Operand) { a.arithmetic("add", 0, dst, src) }

// Or sets the bits of src in dst.
func (a *Assembler) Or(dst RegMem, src Operand) { a.arithmetic("or", 1, dst, src) }

// Adc adds src and the carry to dst.
func (a *Assembler) Adc(dst RegMem, src Operand) { a.arithmetic("adc", 2, dst, src) }

// Sbb subtracts src and the carry from dst.
func (a *Assembler) Sbb(dst RegMem, src Operand) { a.arithmetic("sbb", 3, dst, src) }

// And keeps only the bits of src in dst.
func (a *Assembler) And(dst RegMem, src Operand) { a.arithmetic("and", 4, dst, src) }

// Sub subtracts src from dst.
func (a *Assembler) Sub(dst RegMem, src Operand) { a.arithmetic("sub", 5, dst, src) }

// Xor flips the bits of src in dst.
func (a *Assembler) Xor(dst RegMem, src Operand) { a.arithmetic("xor", 6, dst, src) }

// Cmp sets the flags by dst-src.
func (a *Assembler) Cmp(dst RegMem, src Operand) { a.arithmetic("cmp", 7, dst, src) }

// Test sets the flags by x&y, where y is a Reg or an Imm.
func (a *Assembler) Test(x RegMem, y Operand) {
	switch y := y.(type) {
	case Reg:
		a.toRegMem("test", 0x84, x, y)
	case Imm:
		size := a.sizeOf("test", 1, x)
		imm := little(a.immediate("test", y, size), min(size, 4))
		a.encode(encoding{size: size, opcode: wide(0xf6, size), reg: extension(0), rm: x, imm: imm})
	default:
		a.Errorf("test: only the first operand can be in memory")
	}
}

func (a *Assembler) unary(name string, opcode uint16, op extension, x RegMem) {
	size := a.sizeOf(name, 1, x)
	a.encode(encoding{size: size, opcode: wide(opcode, size), reg: op, rm: x})
}

// Inc adds 1, and leaves the carry alone.
func (a *Assembler) Inc(x RegMem) { a.unary("inc", 0xfe, 0, x) }

// Dec subtracts 1, and leaves the carry alone.
func (a *Assembler) Dec(x RegMem) { a.unary("dec", 0xfe, 1, x) }

// Not flips every bit.
func (a *Assembler) Not(x RegMem) { a.unary("not", 0xf6, 2, x) }

// Neg negates.
func (a *Assembler) Neg(x RegMem) { a.unary("neg", 0xf6, 3, x) }

// Mul puts the unsigned product of rax and x in rdx:rax.
func (a *Assembler) Mul(x RegMem) { a.unary("mul", 0xf6, 4, x) }

// Div divides rdx:rax by x, unsigned, leaving the quotient in rax and the remainder in rdx.
func (a *Assembler) Div(x RegMem) { a.unary("div", 0xf6, 6, x) }

// Idiv is Div for signed numbers.
func (a *Assembler) Idiv(x RegMem) { a.unary("idiv", 0xf6, 7, x) }

// Imul multiplies dst by src.
func (a *Assembler) Imul(dst Reg, src Operand) {
	size := a.sizeOf("imul", 2, dst, src)
	if n, constant := src.(Imm); constant {
		imm := little(a.immediate("imul", n, size), min(size, 4))
		a.encode(encoding{size: size, opcode: 0x69, reg: dst, rm: dst, imm: imm})
		return
	}
	a.encode(encoding{size: size, opcode: 0x0faf, reg: dst, rm: src})
}

// shift emits a shift or a rotation, whose count is CL or an Imm.
func (a *Assembler) shift(name string, op extension, dst RegMem, count Operand) {
	if count == CL {
		a.unary(name, 0xd2, op, dst)
		return
	}
	size := a.sizeOf(name, 1, dst)
	a.encode(encoding{size: size, opcode: wide(0xc0, size), reg: op, rm: dst, imm: a.bitNumber(name, count, size)})
}

func (a *Assembler) bitNumber(name string, operand Operand, size int) []byte {
	n, constant := operand.(Imm)
	if !constant || n < 0 || n >= Imm(8*size) {
		a.Errorf("%s: %v is not the number of one of %d bits", name, operand, 8*size)
	}
	return []byte{byte(n)}
}

// Rol rotates left by CL or an Imm.
func (a *Assembler) Rol(dst RegMem, count Operand) { a.shift("rol", 0, dst, count) }

// Ror rotates right by CL or an Imm.
func (a *Assembler) Ror(dst RegMem, count Operand) { a.shift("ror", 1, dst, count) }

// Shl shifts left by CL or an Imm.
func (a *Assembler) Shl(dst RegMem, count Operand) { a.shift("shl", 4, dst, count) }

// Shr shifts right, bringing in zeros, by CL or an Imm.
func (a *Assembler) Shr(dst RegMem, count Operand) { a.shift("shr", 5, dst, count) }

// Sar shifts right, keeping the sign, by CL or an Imm.
func (a *Assembler) Sar(dst RegMem, count Operand) { a.shift("sar", 7, dst, count) }

func (a *Assembler) bitTest(name string, op extension, x RegMem, bit Operand) {
	size := a.sizeOf(name, 2, x, bit)
	if r, ok := bit.(Reg); ok {
		a.encode(encoding{size: size, opcode: 0x0f83 | uint16(op)<<3, reg: r, rm: x})
		return
	}
	a.encode(encoding{size: size, opcode: 0x0fba, reg: op, rm: x, imm: a.bitNumber(name, bit, size)})
}

// Bt copies a bit of x to the carry.
func (a *Assembler) Bt(x RegMem, bit Operand) { a.bitTest("bt", 4, x, bit) }

// Bts is Bt, and then sets the bit.
func (a *Assembler) Bts(x RegMem, bit Operand) { a.bitTest("bts", 5, x, bit) }

// Btr is Bt, and then clears the bit.
func (a *Assembler) Btr(x RegMem, bit Operand) { a.bitTest("btr", 6, x, bit) }

// Bsr finds the number of the highest bit of src, which must not be 0.
func (a *Assembler) Bsr(dst Reg, src RegMem) {
	a.encode(encoding{size: a.sizeOf("bsr", 2, dst, src), opcode: 0x0fbd, reg: dst, rm: src})
}

// Bswap reverses the bytes of a register.
func (a *Assembler) Bswap(r Reg) { a.inOpcode(a.sizeOf("bswap", 4, r), 0x0fc8, r) }

// Cmov copies src to dst if a condition holds.
func (a *Assembler) Cmov(c Cond, dst Reg, src RegMem) {
	a.encode(encoding{size: a.sizeOf("cmov", 2, dst, src), opcode: 0x0f40 | uint16(c), reg: dst, rm: src})
}

// Set sets a byte to 1 if a condition holds, and otherwise to 0.
func (a *Assembler) Set(c Cond, dst RegMem) {
	a.sizeOf("set", 1, dst, AL)
	a.encode(encoding{opcode: 0x0f90 | uint16(c), reg: extension(0), rm: dst})
}

// Xchg swaps its operands, atomically if one is in memory.
func (a *Assembler) Xchg(x RegMem, y Reg) { a.toRegMem("xchg", 0x86, x, y) }

// Cmpxchg stores src in dst if dst equals rax, and sets Zero. Otherwise it loads dst into rax.
func (a *Assembler) Cmpxchg(dst RegMem, src Reg) { a.toRegMem("cmpxchg", 0x0fb0, dst, src) }

// Xadd adds src to dst, and leaves dst's old value in src.
func (a *Assembler) Xadd(dst RegMem, src Reg) { a.toRegMem("xadd", 0x0fc0, dst, src) }

// Lock makes the next instruction atomic: a.Lock().Inc(m).
func (a *Assembler) Lock() *Assembler {
	a.Bytes(prefixLock)
	return a
}

// Cqo fills rdx with the sign of rax.
func (a *Assembler) Cqo() { a.Bytes(0x48, 0x99) }

// Cdq fills edx with the sign of eax.
func (a *Assembler) Cdq() { a.Bytes(0x99) }

// Lahf copies the arithmetic flags, but for Overflow, to the second byte of rax.
func (a *Assembler) Lahf() { a.Bytes(0x9f) }

// Sahf undoes Lahf.
func (a *Assembler) Sahf() { a.Bytes(0x9e) }

// Clc clears the carry.
func (a *Assembler) Clc() { a.Bytes(0xf8) }

// Stc sets the carry.
func (a *Assembler) Stc() { a.Bytes(0xf9) }

// Cld makes string instructions go upwards.
func (a *Assembler) Cld() { a.Bytes(0xfc) }

// RepMovsb copies rcx bytes from [rsi] to [rdi].
func (a *Assembler) RepMovsb() { a.Bytes(prefixRep, 0xa4) }

// RepStosb fills rcx bytes at [rdi] with al.
func (a *Assembler) RepStosb() { a.Bytes(prefixRep, 0xaa) }

// RepCmpsb compares up to rcx bytes at [rsi] and [rdi], for as long as they are equal.
func (a *Assembler) RepCmpsb() { a.Bytes(prefixRep, 0xa6) }
