package amd64

// Jmp jumps. The jump to a label is short if that reaches.
func (a *Assembler) Jmp(to Target) {
	if p, ok := to.(Place); ok {
		a.jump(p, 0xeb, 0xe9)
		return
	}
	a.onQuad("jmp", 0xff, 4, to)
}

// Jcc jumps if a condition holds.
func (a *Assembler) Jcc(c Cond, to Place) { a.jump(to, 0x70|byte(c), 0x0f, 0x80|byte(c)) }

// Jrcxz jumps if rcx is 0, without using the flags. The label must be within 127 bytes.
func (a *Assembler) Jrcxz(to Label) { a.jump(to, 0xe3) }

func (a *Assembler) jump(to Place, short byte, long ...byte) {
	if _, ok := to.(Label); ok {
		a.Bytes(short, 0)
		a.refer(to, 1, 0).long = long
		return
	}
	a.far(to, long...)
}

// far emits an instruction that ends in a displacement of 32 bits.
func (a *Assembler) far(to Place, opcode ...byte) {
	a.Bytes(opcode...)
	a.Long(0)
	a.refer(to, 4, 0)
}

// Call pushes the address of the next instruction, and jumps.
func (a *Assembler) Call(to Target) {
	if p, ok := to.(Place); ok {
		a.far(p, 0xe8)
		return
	}
	a.onQuad("call", 0xff, 2, to)
}

// onQuad emits an instruction whose operand has 8 bytes without a prefix to say so.
func (a *Assembler) onQuad(name string, opcode uint16, op extension, operand any) {
	if rm, ok := operand.(RegMem); ok {
		a.sizeOf(name, 8, rm, RAX)
	}
	a.encode(encoding{opcode: opcode, reg: op, rm: operand})
}

// Push pushes 8 bytes.
func (a *Assembler) Push(src Operand) {
	switch src := src.(type) {
	case Reg:
		a.sizeOf("push", 8, src)
		a.inOpcode(0, 0x50, src)
	case Imm:
		a.Bytes(0x68)
		a.Long(uint32(a.immediate("push", src, 8)))
	default:
		a.onQuad("push", 0xff, 6, src)
	}
}

// Pop pops 8 bytes.
func (a *Assembler) Pop(dst RegMem) {
	if r, ok := dst.(Reg); ok {
		a.sizeOf("pop", 8, r)
		a.inOpcode(0, 0x58, r)
		return
	}
	a.onQuad("pop", 0x8f, 0, dst)
}

// Rdfsbase reads the thread pointer. The kernel must allow that, as it says with HWCAP2_FSGSBASE.
func (a *Assembler) Rdfsbase(dst Reg) { a.segmentBase("rdfsbase", 0, dst) }

// Wrfsbase sets the thread pointer, where Rdfsbase is allowed.
func (a *Assembler) Wrfsbase(src Reg) { a.segmentBase("wrfsbase", 2, src) }

func (a *Assembler) segmentBase(name string, op extension, r Reg) {
	a.encode(encoding{prefix: 0xf3, size: a.sizeOf(name, 4, r), opcode: 0x0fae, reg: op, rm: r})
}

// Ret returns from a call.
func (a *Assembler) Ret() { a.Bytes(0xc3) }

// Pushf pushes the flags.
func (a *Assembler) Pushf() { a.Bytes(0x9c) }

// Popf pops the flags.
func (a *Assembler) Popf() { a.Bytes(0x9d) }

// Syscall enters the kernel, which overwrites rcx and r11.
func (a *Assembler) Syscall() { a.Bytes(0x0f, 0x05) }

// Int3 raises SIGTRAP, with the instruction pointer after it.
func (a *Assembler) Int3() { a.Bytes(0xcc) }

// Ud2 raises SIGILL.
func (a *Assembler) Ud2() { a.Bytes(0x0f, 0x0b) }

// Nop does nothing, in one byte.
func (a *Assembler) Nop() { a.Bytes(nop) }

// Pause tells the processor that this is a loop that waits.
func (a *Assembler) Pause() { a.Bytes(prefixRep, nop) }

// Mfence orders all loads and stores before it ahead of those after it.
func (a *Assembler) Mfence() { a.Bytes(0x0f, 0xae, 0xf0) }

// Rdtsc reads the time-stamp counter into edx:eax.
func (a *Assembler) Rdtsc() { a.Bytes(0x0f, 0x31) }

// Lfence lets no later instruction start before the earlier ones are done.
func (a *Assembler) Lfence() { a.Bytes(0x0f, 0xae, 0xe8) }

// Lsl replaces a selector by the limit of its segment.
func (a *Assembler) Lsl(r Reg) {
	a.encode(encoding{size: a.sizeOf("lsl", 4, r), opcode: 0x0f03, reg: r, rm: r})
}

// LoadGS loads rax from an offset of 64 bits from the gs base.
func (a *Assembler) LoadGS(offset uint64) {
	a.Bytes(0x65, 0x48, 0xa1)
	a.Quad(offset)
}

// StoreGS stores what LoadGS loads.
func (a *Assembler) StoreGS(offset uint64) {
	a.Bytes(0x65, 0x48, 0xa3)
	a.Quad(offset)
}

// Cpuid describes the processor, in eax, ebx, ecx and edx.
func (a *Assembler) Cpuid() { a.Bytes(0x0f, 0xa2) }
