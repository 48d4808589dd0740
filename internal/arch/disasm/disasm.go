// Package disasm gives the text of an instruction of any of the instruction sets.
package disasm

import (
	"fmt"
	"strings"

	"golang.org/x/arch/arm/armasm"
	"golang.org/x/arch/arm64/arm64asm"
	"golang.org/x/arch/riscv64/riscv64asm"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/arch/x86"
	"github.com/cqct/cqct/internal/ctype"
)

// Text returns the instruction that starts code in GNU's syntax, and its length. One that
// cannot be named, as those of Thumb and MIPS, is given as a number. Symbol may be nil.
func Text(a *arch.Arch, code []byte, addr uint64, thumb bool, symbol func(uint64) (name string, start uint64)) (string, int) {
	if a == arch.AMD64 || a == arch.I386 {
		return x86.Text(code, addr, 8*a.ABI.Ptr, symbol)
	}
	n := a.Decode(code, thumb).Len
	switch {
	case n == 0:
		n = min(len(code), 4)
		return fmt.Sprintf(".byte %# x", code[:n]), n
	case thumb && n == 4:
		return fmt.Sprintf(".inst.w 0x%04x%04x", ctype.Uint(code[:2], false), ctype.Uint(code[2:4], false)), n
	case a == arch.ARM && !thumb:
		if in, err := armasm.Decode(code, armasm.ModeARM); err == nil {
			return armasm.GNUSyntax(in), n
		}
	case a == arch.ARM64:
		if in, err := arm64asm.Decode(code); err == nil {
			return strings.TrimSpace(arm64asm.GNUSyntax(in)), n
		}
	case a == arch.RISCV64:
		if in, err := riscv64asm.Decode(code[:n]); err == nil {
			return riscv64asm.GNUSyntax(in), n
		}
	}
	return fmt.Sprintf(".inst 0x%0*x", 2*n, ctype.Uint(code[:n], a.ABI.Big)), n
}
