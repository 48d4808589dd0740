//go:build linux && amd64

package ptrace

import (
	"cmp"
	"encoding/binary"
	"math"
	"slices"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/arch/x86"
	"github.com/cqct/cqct/internal/target"
)

// jumpTo returns the code that takes the place of a breakpoint's trap.
func jumpTo(d *target.Detour) []byte {
	jump, _ := x86.AppendJump(nil, d.Addr, d.At, 64) // it was reserved within reach
	return jump
}

// reaches reports whether a jump near one address can reach the other.
func (p *process) reaches(a, b uint64) bool {
	const reach = 1 << 30
	return p.arch == arch.I386 || a-b+reach < 2*reach
}

// leaveDetour moves a thread that has stopped inside a detour to the same point in the program's own code.
func (t *thread) leaveDetour() {
	const zeroFlag = 1 << 6
	b, offset := t.inDetour()
	if b == nil {
		return
	}
	d, r := b.detour, &t.raw
	if i := slices.IndexFunc(d.Copies, func(c target.Copy) bool { return c.Offset == offset }); i >= 0 {
		// A call may lead back to the breakpoint itself, which is then a new hit.
		if t.setPC(d.Copies[i].PC); i == 0 || r.Rip-d.Addr-1 < uint64(d.Len-1) {
			t.passed = d.Addr
		}
		return
	}
	if offset >= d.Passed || d.Counted != 0 && offset == d.Counted && r.Eflags&zeroFlag != 0 {
		t.passed = d.Addr
	}
	t.unspill(d, offset)
	if offset >= d.Lowered {
		r.Rsp += d.Depth
	}
	t.setPC(d.Addr)
}

// unspill gives a thread the registers that a detour has borrowed, at an offset in its code.
func (t *thread) unspill(d *target.Detour, offset int) {
	const arithmetic, overflow = 0xd5, 1 << 11
	spills := slices.DeleteFunc(slices.Clone(d.Spills), func(l target.Spill) bool { return offset < l.From || offset >= l.To })
	size := 0
	for _, l := range spills {
		size = max(size, l.Slot+8)
	}
	r, frame := &t.raw, make([]byte, size)
	_ = t.process.readRaw(cmp.Or(d.Frame, r.Rsp), frame) // it has just been written
	general := t.fields()
	var vector, control []byte
	for _, l := range spills {
		switch word := frame[l.Slot:][:8]; l.Register {
		case target.SpilledVector:
			vector = word
		case target.SpilledControl:
			control = word[:4]
		case target.SpilledFlags:
			r.Eflags = r.Eflags&^(arithmetic|overflow) | uint64(word[1])&arithmetic | uint64(word[0])*overflow
		default:
			*general[l.Register] = binary.LittleEndian.Uint64(word)
		}
	}
	if vector != nil {
		_ = t.giveBack(vector, control) // it fails only if the thread has died
	}
}

// leaveAside takes the thread back to the start of any that it is in.
func (t *thread) leaveAside() {
	const arithmetic, afterXor = 0x8d5, 0x44
	var frame [56]byte
	a, r := t.aside(), &t.raw
	if a == nil || t.stepping || t.singleStepped || t.process.readRaw(a.Frame, frame[:]) != nil {
		return
	}
	for i, reg := range []*uint64{&r.Rsp, &r.Rbx, &r.Rbp, &r.R12, &r.R13, &r.R14, &r.R15} {
		*reg = binary.LittleEndian.Uint64(frame[8*i:])
	}
	r.Rax, r.Rcx, r.Rdx, r.Rsi, r.Rdi, r.R8, r.R9, r.R10, r.R11 = 0, 0, 0, 0, 0, 0, 0, 0, 0
	r.Eflags, r.Orig_rax = r.Eflags&^arithmetic|afterXor, math.MaxUint64
	t.setPC(a.Start)
}

// breaksShadowStack reports whether a detour would push a return address that the processor has no copy of.
func (p *process) breaksShadowStack(d *target.Detour) bool {
	i := slices.IndexFunc(p.threads, func(t *thread) bool { return t.state == stopped })
	code := make([]byte, d.Len)
	if i < 0 || !p.threads[i].hasShadowStack() || p.Read(d.Addr, code) != nil {
		return false
	}
	for len(code) > 0 {
		in, err := x86.Decode(code, 0, 64)
		if err != nil || in.Flow == x86.Call || in.Flow == x86.CallIndirect {
			return true
		}
		code = code[in.Len:]
	}
	return false
}
