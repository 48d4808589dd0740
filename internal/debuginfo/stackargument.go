package debuginfo

import (
	"errors"
	"slices"

	"golang.org/x/arch/x86/x86asm"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/arch/x86"
	"github.com/cqct/cqct/internal/debuginfo/dwarf"
)

var (
	errOnlyAddress = errors.New("it is passed by address, and the compiler describes the place of the address as its own")
	errNotPassed   = errors.New("the function does not use it where the debug info says, so its caller need not have put it there")
)

// doubtStackArgument returns why a struct that LLVM's optimised code describes as lying in its caller's frame may not be there, or nil.
// LLVM gives such a place to a struct of which only the address is passed, and to one that no caller fills since it is unused.
// To one that it has split into several arguments, it gives the place of the last.
func (p *Place) doubtStackArgument(parameter dwarf.Entry) error {
	const microsoft = 0xc1
	f := p.Function()
	offset, plain := parameter.Attr(dwarf.AttrLocation).FrameOffset()
	if !plain || p.Arch != arch.AMD64 || !f.IsRust() && !f.MayBeRewritten() {
		return nil
	}
	base, _ := f.Attr(dwarf.AttrFrameBase).ExprAt(p.prologue.High, false).Register()
	row, err := p.Module.Frames().Row(p.prologue.High)
	if err != nil || row.CFARule.Register != base || offset < row.CFARule.Offset {
		return nil //nolint:nilerr // it is not known to lie in the caller's frame
	}
	size, _ := parameter.Type().Sizeof()
	switch {
	case f.IsRust() && f.LinkageName() != "" && size > 8, f.Convention() == microsoft && size > 8, parameter.Type().IsPinned():
		return errOnlyAddress
	case size <= 8:
		return nil
	}
	start := offset - row.CFARule.Offset
	whole := !p.mayBeRewritten()
	if slices.ContainsFunc(p.stackUses(), func(u stackUse) bool {
		return u.offset >= start && u.offset < start+size && (whole || u.size == 0 || u.size > 8 || u.offset >= start+8)
	}) {
		return nil
	}
	return errNotPassed
}

// stackPlaceAgrees reports whether a parameter that the debug info puts in the caller's frame is passed just there.
func (p *Place) stackPlaceAgrees(arg Argument) bool {
	f := p.Function()
	offset, plain := arg.Parameter.Attr(dwarf.AttrLocation).FrameOffset()
	if !plain || len(arg.Slots) == 0 || arg.Indirect || p.Arch != arch.AMD64 {
		return true
	}
	exact := true
	if base := f.Attr(dwarf.AttrFrameBase); !base.IsCFA() {
		end := f.AfterPrologue()
		register, _ := base.ExprAt(end, false).Register()
		row, err := p.Module.Frames().Row(end)
		if err != nil || row.CFARule.Register != register || arg.Parameter.Type().Strip().IsAggregate() {
			return true
		}
		offset -= row.CFARule.Offset
		exact = register != p.Arch.SP // the frame may be set up only later
	}
	slot := arg.Slots[0]
	return offset < 0 || slot.Register == arch.Stack && (!exact || int64(slot.Offset) == offset)
}

// A stackUse is an instruction's reference to its function's frame or the caller's.
type stackUse struct {
	at     uint64 // the instruction
	offset int64  // from the first argument on the stack
	size   int64  // 0 if it takes the address
}

// stackUses lists those of the function.
func (p *Place) stackUses() []stackUse {
	c := p.Module.read()
	if uses, known := c.stackUses[p.entry()]; known {
		return uses
	}
	var uses []stackUse
	for _, r := range p.Function().Ranges() {
		for at := r.Low; at < r.High; {
			code := p.Module.File.At(at)
			in, err := x86.Decode(code, at, 64)
			if err != nil {
				break
			}
			if use, ok := p.stackUseAt(at, code); ok {
				uses = append(uses, use)
			}
			at += uint64(in.Len)
		}
	}
	if c.stackUses == nil {
		c.stackUses = map[uint64][]stackUse{}
	}
	c.stackUses[p.entry()] = uses
	return uses
}

func (p *Place) stackUseAt(at uint64, code []byte) (stackUse, bool) {
	x, err := x86asm.Decode(code, 64)
	for _, arg := range x.Args {
		mem, _ := arg.(x86asm.Mem)
		base, framed := map[x86asm.Reg]int{x86asm.RBP: 6, x86asm.RSP: 7}[mem.Base]
		if err != nil || !framed {
			continue
		}
		if row, err := p.Module.Frames().Row(at); err == nil && row.CFARule.Register == base {
			use := stackUse{at, int64(int32(mem.Disp)) - row.CFARule.Offset, int64(max(x.MemBytes, 1))}
			if x.Op == x86asm.LEA {
				use.size = 0
			}
			return use, true
		}
	}
	return stackUse{}, false
}
