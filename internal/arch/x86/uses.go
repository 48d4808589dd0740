package x86

import (
	"slices"
	"strings"

	"golang.org/x/arch/x86/x86asm"
)

// A Set is some of the general and vector registers, with a bit for each DWARF number of x86-64.
type Set uint64

// Has reports whether the register of a DWARF number is in the set.
func (s Set) Has(n int) bool { return n >= 0 && s>>n&1 != 0 }

// Numbers are DWARF's for the general registers, in the order of their encoding.
var Numbers = [16]int{0, 2, 1, 3, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15}

func setOf(r x86asm.Reg) Set {
	switch {
	case r >= x86asm.AL && r <= x86asm.BL:
		return 1 << Numbers[r-x86asm.AL]
	case r >= x86asm.AH && r <= x86asm.R15B:
		return 1 << Numbers[r-x86asm.AH]
	case r >= x86asm.AX && r <= x86asm.R15:
		return 1 << Numbers[(r-x86asm.AX)%16]
	case r >= x86asm.X0 && r <= x86asm.X15:
		return 1 << (17 + r - x86asm.X0)
	}
	return 0
}

// Uses returns the registers whose values the instruction at the start of code surely uses, and those that it may change.
// Calls, pushes and the like are left to the caller. It returns false for an instruction that it does not know.
func Uses(code []byte, mode int) (reads, writes Set, ok bool) {
	const ax, dx Set = 1, 2
	x, err := x86asm.Decode(code, mode)
	if err != nil || x.Op == 0 {
		return 0, 0, false
	}
	name := x.Op.String()
	starts := func(prefixes ...string) bool {
		return slices.ContainsFunc(prefixes, func(p string) bool { return strings.HasPrefix(name, p) })
	}
	replaces := starts("MOV", "LEA", "POP", "SET", "CVT", "PSHUF", "SQRT") || x.Op == x86asm.IMUL && x.Args[2] != nil
	onlyReads := x.Op == x86asm.CMP || x.Op == x86asm.BT || starts("TEST", "UCOMI", "COMI", "PUSH", "CALL", "JMP")
	for i, arg := range x.Args {
		switch arg := arg.(type) {
		case x86asm.Mem:
			reads |= setOf(arg.Base) | setOf(arg.Index)
		case x86asm.Reg:
			if i > 0 || !replaces {
				reads |= setOf(arg)
			}
			if i == 0 && !onlyReads {
				writes |= setOf(arg)
			}
		}
	}
	switch {
	case x.Op == x86asm.NOP:
		return 0, 0, true
	case x.Args[0] == x.Args[1] && starts("XOR", "PXOR", "SUB", "SBB", "PCMPEQ"): // the result does not depend on it
		reads = 0
	case x.Op == x86asm.CDQE, x.Op == x86asm.CWDE, x.Op == x86asm.CBW:
		reads, writes = ax, ax
	case x.Op == x86asm.CDQ, x.Op == x86asm.CQO:
		reads, writes = ax, dx
	case x.Args[1] == nil && starts("DIV", "IDIV", "MUL", "IMUL"):
		reads, writes = reads|ax, ax|dx
	case x.Op == x86asm.SYSCALL, x.Op == x86asm.CPUID, x.Op == x86asm.RDTSC:
		return 0, 0, false
	}
	return reads, writes, true
}
