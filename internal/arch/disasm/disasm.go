// Package disasm gives the text of an instruction of any of the instruction sets.
package disasm

import (
	"cmp"
	"encoding/binary"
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
// cannot be named is given as a number. Symbol may be nil.
func Text(a *arch.Arch, code []byte, addr uint64, thumb bool, symbol func(uint64) (name string, start uint64)) (string, int) {
	if a == arch.AMD64 || a == arch.I386 {
		return x86.Text(code, addr, 8*a.ABI.Ptr, symbol)
	}
	n := a.Decode(code, thumb).Len
	switch {
	case n == 0:
		n = min(len(code), 4)
		return fmt.Sprintf(".byte %# x", code[:n]), n
	case thumb:
		return thumbText(code[:n], addr), n
	case a == arch.MIPS64:
		if text := (instruction{a, uint32(ctype.Uint(code[:n], true)), 32, addr}).spell(mipsForms(), mipsVerb); text != "" {
			return text, n
		}
	case a == arch.ARM:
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

func thumbText(code []byte, addr uint64) string {
	word, number := uint32(ctype.Uint(code[:2], false)), ".inst 0x%04x"
	if len(code) == 4 {
		word, number = word<<16|uint32(ctype.Uint(code[2:], false)), ".inst.w 0x%08x"
	}
	if word&0xfc000e00 == 0xec000a00 { // floating point is encoded as in ARM
		if in, err := armasm.Decode(binary.LittleEndian.AppendUint32(nil, word), armasm.ModeARM); err == nil {
			return armasm.GNUSyntax(in)
		}
	}
	return cmp.Or(instruction{arch.ARM, word, 8 * len(code), addr}.spell(thumbForms(), thumbVerb), fmt.Sprintf(number, word))
}
