package triage

import (
	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/ctype"
)

// decodeRISC is decode for a machine with a link register.
func decodeRISC(f *control.Frame, code []byte) (e effect) {
	a := f.Program.Arch
	value := func(n int) (uint64, bool) {
		p, err := f.Register(n)
		return ctype.Uint(p[:min(len(p), 8)], a.ABI.Big), err == nil
	}
	in := a.Decode(code, f.IsThumb())
	if a == arch.MIPS64 && !in.Accesses && !in.Traps { // a fault in a delay slot is reported at the branch
		in = a.Decode(code[min(len(code), 4):], false)
		in.Returns, in.Traps = false, false
	}
	// MIPS divides by zero without complaint, so compilers add a teq or a break with the code 7.
	if w := ctype.Uint(code[:min(len(code), 4)], true); a == arch.MIPS64 && (w&0xfc00ffff == 7<<6|0x34 || w == 7<<16|0x0d) {
		e.divisor = new(uint64)
	}
	base, known := value(in.Base)
	if e.traps = in.Traps; in.Accesses && known {
		at := access{addr: base + uint64(in.Offset), base: base, register: a.Numbered(in.Base).Name}
		if index, known := value(in.Index); in.Indexed && known {
			if at.addr += index << in.Shift; in.Shift == 0 { // either may be the pointer
				at.base, at.register = 0, ""
			}
		}
		at.addr = f.Model().Ptr.Wrap(at.addr)
		e.accesses = []access{at}
	}
	return e
}
