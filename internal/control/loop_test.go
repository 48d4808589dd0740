package control

import (
	"testing"

	"github.com/cqct/cqct/internal/arch"
)

func TestJumpsToStart(t *testing.T) {
	const start, zeroFlag = 0x1000, 1 << 6
	code := []byte{
		0x90,       // 0: nop
		0x75, 0xfd, // 1: jne 0
		0x74, 0xfc, // 3: je 1
		0xeb, 0xf9, // 5: jmp 0
	}
	for _, a := range []*arch.Arch{arch.AMD64, arch.I386} {
		jumps := jumpsToStart(a, code, start)
		if len(jumps) != 2 {
			t.Fatalf("%s: %d jumps to the start, want 2", a.Name, len(jumps))
		}
		eflags, _ := a.Register("eflags")
		for _, c := range []struct {
			offset, flags uint64
			taken         bool
		}{{1, 0, true}, {1, zeroFlag, false}, {5, 0, true}, {5, zeroFlag, true}} {
			var regs arch.Regs
			regs.Set(eflags.Number, c.flags)
			if taken := jumps[start+c.offset](&regs); taken != c.taken {
				t.Errorf("%s: the jump at %d with flags %#x: taken is %v", a.Name, c.offset, c.flags, taken)
			}
		}
	}
}
