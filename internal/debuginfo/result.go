package debuginfo

import (
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/arch/x86"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/debuginfo/dwarf"
)

// nocall is the calling convention by which newer releases of LLVM mark a function that they have rewritten.
const nocall = 3

// ResultUnknown returns why the value that the place's function returns cannot be taken from where the
// standard calling convention puts it, or nil if it can.
func (p *Place) ResultUnknown() error {
	f := p.Function()
	if !f.Valid() || f.Type().Strip().Kind == ctype.Void {
		return nil
	}
	foreign := f.IsRust() && f.LinkageName() != "" || f.Convention() > nocall || p.unmarkedConvention()
	if foreign && !f.Type().Strip().IsScalar() {
		return fmt.Errorf("the value of %s is unknown: it is not returned as C would, and the debug info does not say how", p.Outermost().Name())
	}
	if !p.mayDropResult() {
		return nil
	}
	if layout, err := p.Arch.Layout(f.Type(), nil); err == nil && !slices.ContainsFunc(layout.Result, func(s arch.Slot) bool { return !p.resultUsed(s.Register, 0) }) {
		return nil
	}
	return fmt.Errorf("the value of %s is %w: no caller uses it, so it may not be computed", p.Outermost().Name(), dwarf.ErrOptimisedOut)
}

// unmarkedConvention reports whether the function has a convention that gcc's debug info does not tell of, such as ms_abi.
func (p *Place) unmarkedConvention() bool {
	return p.Arch == arch.AMD64 && !p.isClone() && p.Function().ByGCC() && p.takesArgumentsElsewhere()
}

func (p *Place) mayDropResult() bool {
	f := p.Function()
	return p.isClone() || f.Convention() == nocall || p.mayBeRewritten() && !f.MarksRewrites()
}

// deepest is how many calls are followed in search of what becomes of a register.
const deepest = 3

// resultUsed reports whether a register is seen to matter once the function has returned. Then every return must set it.
func (p *Place) resultUsed(register, depth int) bool {
	if p.Arch == arch.I386 && register == 2 {
		register = 1 // edx, as x86-64 numbers it
	}
	if p.Arch != arch.AMD64 && p.Arch != arch.I386 || depth > deepest || !p.changes(register, 0) {
		return false
	}
	direct := false
	for _, at := range p.Module.referrers(p.entry()) {
		caller := p.Module.PlaceAt(at + p.Module.Bias)
		in, err := x86.Decode(p.Module.File.At(at), at, 8*p.Arch.ABI.Ptr)
		if err != nil || !caller.startsInstruction() || in.Flow != x86.Call && caller.Function() == p.Function() {
			continue
		}
		direct = true
		if in.Flow == x86.Call && caller.uses(at+uint64(in.Len), register, depth) || in.Flow != x86.Call && caller.returns(register, depth) {
			return true
		}
	}
	return !direct && !p.isClone() // one that is only called through pointers keeps its signature
}

// changes reports whether the function may write a register. gcc keeps a value of the caller's in one that it does not.
func (p *Place) changes(register, depth int) bool {
	if !p.Function().Valid() { // nothing is assumed of what lies outside
		return true
	}
	mode := 8 * p.Arch.ABI.Ptr
	for _, r := range p.Function().Ranges() {
		for at := r.Low; at < r.High; {
			code := p.Module.File.At(at)
			in, err := x86.Decode(code, at, mode)
			if err != nil {
				break
			}
			_, writes, known := x86.Uses(code, mode)
			leaves := in.Flow == x86.Call || in.Flow == x86.Jump && !p.Function().Contains(in.Target)
			if writes.Has(register) || in.Indirect || !known && in.Flow != x86.Nop {
				return true
			}
			if leaves && depth < deepest && p.Module.PlaceAt(in.Target+p.Module.Bias).changes(register, depth+1) {
				return true
			}
			at += uint64(in.Len)
		}
	}
	return false
}

// startsInstruction reports whether an instruction of a described function starts at the place.
func (p *Place) startsInstruction() bool {
	pc := p.PC - p.Module.Bias
	for _, r := range p.Function().Ranges() {
		for at := r.Low; r.Contains(pc) && at <= pc; {
			in, err := x86.Decode(p.Module.File.At(at), at, 8*p.Arch.ABI.Ptr)
			if at == pc || err != nil {
				return err == nil
			}
			at += uint64(in.Len)
		}
	}
	return false
}

// returns reports whether the function hands a register back to callers that need it.
func (p *Place) returns(register, depth int) bool {
	layout, err := p.Arch.Layout(p.Function().Type(), nil)
	if err != nil || !slices.ContainsFunc(layout.Result, func(s arch.Slot) bool { return s.Register == register }) {
		return false
	}
	return !p.mayDropResult() || p.resultUsed(register, depth+1)
}

// uses reports whether the function, going on from an address, reads a register before it changes it.
func (p *Place) uses(from uint64, register, depth int) bool {
	const patience = 200
	mode, seen := 8*p.Arch.ABI.Ptr, map[uint64]bool{}
	for pending := []uint64{from}; len(pending) > 0 && len(seen) < patience; pending = pending[1:] {
		at := pending[0]
		code := p.Module.File.At(at)
		in, err := x86.Decode(code, at, mode)
		if err != nil || seen[at] || !p.Function().Contains(at) {
			continue
		}
		seen[at] = true
		reads, writes, known := x86.Uses(code, mode)
		switch {
		case code[0] == 0x50: // a push of ax only aligns the stack
			pending = append(pending, at+1)
		case reads.Has(register), code[0] == 0xc3 && p.returns(register, depth):
			return true
		case in.Flow == x86.Jump:
			pending = append(pending, in.Target)
		case in.Flow == x86.Branch:
			pending = append(pending, in.Target, at+uint64(in.Len))
		case in.Flow == x86.Call && register >= xmm0 && p.passes(in.Target, register):
			return true
		case known && !writes.Has(register) && !in.Ends && in.Flow <= x86.Nop:
			pending = append(pending, at+uint64(in.Len))
		}
	}
	return false
}

const xmm0 = 17

// passes reports whether the function at an address takes an argument in a register.
func (p *Place) passes(function uint64, register int) bool {
	args, _ := p.Module.PlaceAt(function + p.Module.Bias).Passed()
	return slices.ContainsFunc(args, func(a Argument) bool {
		return a.Parameter.Has(dwarf.AttrLocation) && slices.ContainsFunc(a.Slots, func(s arch.Slot) bool { return s.Register == register })
	})
}

// referrers returns the addresses in the file at which the bytes spell a call of a local function, or a jump to it.
func (m *Module) referrers(function uint64) []uint64 {
	c := m.read()
	if c.referrers != nil {
		return c.referrers[function]
	}
	c.referrers = map[uint64][]uint64{}
	for _, s := range m.symbolFile().Symbols() {
		if s.IsFunc() && !s.Global {
			c.referrers[s.Addr] = nil
		}
	}
	for _, s := range m.File.Sections {
		if !m.File.IsCode(s.Addr) {
			continue
		}
		code := m.File.At(s.Addr)
		for i := range min(len(code)-4, int(s.Size)) {
			at, to := s.Addr+uint64(i), uint64(0)
			switch code[i] {
			case 0xe8, 0xe9:
				to = at + 5 + uint64(int32(binary.LittleEndian.Uint32(code[i+1:])))
			case 0xeb:
				to = at + 2 + uint64(int8(code[i+1]))
			default:
				continue
			}
			if found, local := c.referrers[to]; local {
				c.referrers[to] = append(found, at)
			}
		}
	}
	return c.referrers[function]
}
