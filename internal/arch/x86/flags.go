package x86

import "golang.org/x/arch/x86/x86asm"

// StatusFlags is the mask of those that a condition can test: carry, parity, zero, sign and overflow.
const StatusFlags = 0x8c5

// FlagsDead reports whether the 64-bit code at an address is sure to overwrite the status flags before it reads any.
// If it is, the same holds of each instruction on the way there.
func FlagsDead(m Reader, pc uint64) bool {
	const lookAhead = 32
	for range lookAhead {
		code := Fetch(m, pc)
		in, err := Decode(code, pc, 64)
		if err != nil {
			return false
		}
		pc += uint64(in.Len)
		x, _ := in.Operands(code, 64) // one that is not known has no Op
		switch {
		case in.Flow == Jump || in.Flow == Call:
			pc = in.Target
		case setsFlags(x.Op):
			return true
		case in.Flow != Nop && !ignoresFlags(x.Op):
			return false
		}
	}
	return false
}

// setsFlags reports whether an operation sets all the status flags, from its operands alone.
func setsFlags(op x86asm.Op) bool {
	switch op {
	case x86asm.ADD, x86asm.SUB, x86asm.CMP, x86asm.NEG, x86asm.AND, x86asm.OR, x86asm.XOR, x86asm.TEST:
		return true
	}
	return false
}

// ignoresFlags reports whether an operation is one of the common ones that neither read nor write them.
func ignoresFlags(op x86asm.Op) bool {
	switch op {
	case x86asm.MOV, x86asm.MOVZX, x86asm.MOVSX, x86asm.MOVSXD, x86asm.CDQE, x86asm.LEA, x86asm.PUSH, x86asm.POP, x86asm.NOT,
		x86asm.MOVD, x86asm.MOVQ, x86asm.MOVSS, x86asm.MOVSD_XMM, x86asm.MOVAPS, x86asm.MOVAPD, x86asm.MOVUPS, x86asm.MOVDQA, x86asm.MOVDQU, x86asm.PXOR:
		return true
	}
	return false
}
