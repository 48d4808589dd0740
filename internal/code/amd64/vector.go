package amd64

func (a *Assembler) sse(prefix byte, opcode uint16, dst XMM, src XMMMem) {
	a.encode(encoding{prefix: prefix, opcode: opcode, reg: dst, rm: src})
}

// MovToXMM copies 4 or 8 bytes to the bottom of dst, and clears the rest: movd or movq.
func (a *Assembler) MovToXMM(dst XMM, src RegMem) {
	a.encode(encoding{prefix: 0x66, size: a.sizeOf("movq", 4, src), opcode: 0x0f6e, reg: dst, rm: src})
}

// MovFromXMM copies 4 or 8 bytes from the bottom of src: movd or movq.
func (a *Assembler) MovFromXMM(dst RegMem, src XMM) {
	a.encode(encoding{prefix: 0x66, size: a.sizeOf("movq", 4, dst), opcode: 0x0f7e, reg: src, rm: dst})
}

// MovlpsLoad loads the lower 8 bytes of a register, leaving the rest alone.
func (a *Assembler) MovlpsLoad(dst XMM, src Mem) { a.sse(0, 0x0f12, dst, src) }

// MovlpsStore stores what MovlpsLoad loads.
func (a *Assembler) MovlpsStore(dst Mem, src XMM) { a.sse(0, 0x0f13, src, dst) }

// MovhpsLoad loads the upper 8 bytes of a register, leaving the rest alone.
func (a *Assembler) MovhpsLoad(dst XMM, src Mem) { a.sse(0, 0x0f16, dst, src) }

// MovhpsStore stores what MovhpsLoad loads.
func (a *Assembler) MovhpsStore(dst Mem, src XMM) { a.sse(0, 0x0f17, src, dst) }

// MovupsLoad loads all 16 bytes of a register.
func (a *Assembler) MovupsLoad(dst XMM, src Mem) { a.sse(0, 0x0f10, dst, src) }

// MovupsStore stores what MovupsLoad loads.
func (a *Assembler) MovupsStore(dst Mem, src XMM) { a.sse(0, 0x0f11, src, dst) }

// Addsd adds doubles.
func (a *Assembler) Addsd(dst XMM, src XMMMem) { a.sse(0xf2, 0x0f58, dst, src) }

// Subsd subtracts doubles.
func (a *Assembler) Subsd(dst XMM, src XMMMem) { a.sse(0xf2, 0x0f5c, dst, src) }

// Mulsd multiplies doubles.
func (a *Assembler) Mulsd(dst XMM, src XMMMem) { a.sse(0xf2, 0x0f59, dst, src) }

// Divsd divides doubles.
func (a *Assembler) Divsd(dst XMM, src XMMMem) { a.sse(0xf2, 0x0f5e, dst, src) }

// Ucomisd compares doubles as Cmp does unsigned numbers, and sets Parity if either is a NaN.
func (a *Assembler) Ucomisd(dst XMM, src XMMMem) { a.sse(0x66, 0x0f2e, dst, src) }

// Cvtsd2ss rounds a double to a float.
func (a *Assembler) Cvtsd2ss(dst XMM, src XMMMem) { a.sse(0xf2, 0x0f5a, dst, src) }

// Cvtss2sd widens a float to a double.
func (a *Assembler) Cvtss2sd(dst XMM, src XMMMem) { a.sse(0xf3, 0x0f5a, dst, src) }

// Cvtsi2sd converts a signed integer to a double.
func (a *Assembler) Cvtsi2sd(dst XMM, src RegMem) {
	a.encode(encoding{prefix: 0xf2, size: a.sizeOf("cvtsi2sd", 4, src), opcode: 0x0f2a, reg: dst, rm: src})
}

// Cvtsi2ss converts a signed integer to a float.
func (a *Assembler) Cvtsi2ss(dst XMM, src RegMem) {
	a.encode(encoding{prefix: 0xf3, size: a.sizeOf("cvtsi2ss", 4, src), opcode: 0x0f2a, reg: dst, rm: src})
}

// Cvttsd2si converts a double to a signed integer, rounding towards zero.
func (a *Assembler) Cvttsd2si(dst Reg, src XMMMem) {
	a.encode(encoding{prefix: 0xf2, size: a.sizeOf("cvttsd2si", 4, dst), opcode: 0x0f2c, reg: dst, rm: src})
}

func (a *Assembler) state(size int, op extension, m Mem) {
	a.encode(encoding{size: size, opcode: 0x0fae, reg: op, rm: m})
}

// Ldmxcsr loads the rounding mode, exception masks and flags of SSE.
func (a *Assembler) Ldmxcsr(m Mem) { a.state(0, 2, m) }

// Stmxcsr stores what Ldmxcsr loads.
func (a *Assembler) Stmxcsr(m Mem) { a.state(0, 3, m) }

// Fxsave64 stores the x87 and SSE state, in 512 bytes aligned to 16.
func (a *Assembler) Fxsave64(m Mem) { a.state(8, 0, m) }

// Fxrstor64 loads what Fxsave64 stored.
func (a *Assembler) Fxrstor64(m Mem) { a.state(8, 1, m) }

// Xsave64 stores the parts of the processor's state that edx:eax selects, at an address aligned to 64.
func (a *Assembler) Xsave64(m Mem) { a.state(8, 4, m) }

// Xrstor64 loads what Xsave64 stored.
func (a *Assembler) Xrstor64(m Mem) { a.state(8, 5, m) }
