package control

import (
	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/arch/x86"
	"github.com/cqct/cqct/internal/code/scan"
	"github.com/cqct/cqct/internal/debuginfo"
)

// A jump reports whether a jump instruction is taken by a thread that has reached it with these registers.
type jump func(*arch.Regs) bool

// loopsTo returns the jumps by which a function comes back to the site at its start. Tail calls are among them only with all set.
func (t *Target) loopsTo(s debuginfo.Site, all bool) map[uint64]jump {
	a := t.Program.Arch
	if s.Entry == 0 || s.Outer != nil || !decodesJumps(a) || !all && s.Function().Valid() && s.Function().TailCallsItself() {
		return nil
	}
	pc := s.PC - s.Module.Bias
	ranges := s.Function().Ranges()
	if all && ranges == nil {
		r, _ := s.Module.Frames().Function(pc)
		ranges = append(ranges, r)
	}
	for _, r := range ranges {
		if code := s.Module.File.At(pc); r.Contains(pc) && r.High-pc <= uint64(len(code)) {
			return jumpsToStart(a, code[:r.High-pc], s.PC)
		}
	}
	return nil
}

// decodesJumps reports whether jumpsToStart can read a machine's code.
func decodesJumps(a *arch.Arch) bool { return a == arch.AMD64 || a == arch.I386 }

// jumpsToStart returns, by their addresses, the jumps in code that go to its first byte, which is at addr.
func jumpsToStart(a *arch.Arch, code []byte, addr uint64) map[uint64]jump {
	flags, _ := a.Register("eflags")
	found := map[uint64]jump{}
	body := scan.Code{Addr: addr, Bytes: code, I386: a == arch.I386}
	for _, in := range body.JumpsTo(addr, addr) {
		found[in.Addr] = func(regs *arch.Regs) bool {
			return in.Flow == x86.Jump || in.Taken(regs.Values[flags.Number])
		}
	}
	return found
}
