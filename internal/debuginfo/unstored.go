package debuginfo

import (
	"slices"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/debuginfo/dwarf"
)

// storedLater reports whether the place can be reached before the function has filled the slot that it has for a parameter.
// LLVM's optimiser may move that store past the prologue, or keep only that of a later value, and still give the slot as the location throughout.
func (p *Place) storedLater(parameter dwarf.Entry) bool {
	later, known := p.unstored[parameter]
	if known {
		return later
	}
	if p.unstored == nil {
		p.unstored = map[dwarf.Entry]bool{}
	}
	later = slices.ContainsFunc(p.slotsOf(parameter), p.reachedWithoutUsing)
	p.unstored[parameter] = later
	return later
}

// A slot is some bytes of a frame, counted from the first argument on the stack.
type slot struct{ offset, size int64 }

// slotsOf returns the slot of a parameter that lies in its function's own frame. At the function's breakpoint it returns one for each member.
func (p *Place) slotsOf(parameter dwarf.Entry) (slots []slot) {
	f, pc := p.Function(), p.PC-p.Module.Bias
	offset, plain := parameter.Attr(dwarf.AttrLocation).FrameOffset()
	if !plain || p.Arch != arch.AMD64 || !f.MayBeOptimisedByLLVM() {
		return nil
	}
	base, _ := f.Attr(dwarf.AttrFrameBase).ExprAt(pc, false).Register()
	row, err := p.Module.Frames().Row(pc)
	if err != nil || row.CFARule.Register != base || offset >= row.CFARule.Offset {
		return nil
	}
	add := func(at int64, t *ctype.Type) {
		if size, _ := t.Sizeof(); size > 0 {
			slots = append(slots, slot{offset - row.CFARule.Offset + at, size})
		}
	}
	t := parameter.Type().Strip()
	if t.Kind == ctype.Struct && pc == p.prologue.High {
		for _, member := range t.Fields() {
			if !member.NoOff && member.Type.Strip().IsScalar() {
				add(member.Off, member.Type)
			}
		}
	}
	if !t.IsAggregate() || len(t.Fields()) > 0 {
		add(0, t)
	}
	if len(slots) > 1 && p.takesAddress(slots[len(slots)-1]) {
		return slots[len(slots)-1:]
	}
	return slots
}

// takesAddress reports whether the prologue computes the address of a slot, as it does to have that filled by memcpy.
func (p *Place) takesAddress(s slot) bool {
	return slices.ContainsFunc(p.stackUses(), func(u stackUse) bool { return u.size == 0 && u.touches(s) && p.prologue.Contains(u.at) })
}

// reachedWithoutUsing reports whether some path leads from the function's entry to the place with no instruction that refers to a slot.
func (p *Place) reachedWithoutUsing(s slot) (reached bool) {
	pc, users := p.PC-p.Module.Bias, map[uint64]bool{}
	for _, u := range p.stackUses() {
		if u.touches(s) {
			users[u.at] = true
		}
	}
	g := p.Module.flowOf(p.Function())
	if g == nil {
		return false
	}
	g.walk([]int{g.entry}, func(i int) bool {
		in := g.code[i]
		reached = reached || in.Addr <= pc && pc < in.End()
		avx := in.Bytes[0] == 0xc4 || in.Bytes[0] == 0xc5 || in.Bytes[0] == 0x62 // its operands are not decoded, so it may be the store
		return !users[in.Addr] && !avx
	})
	return reached
}

func (u stackUse) touches(s slot) bool {
	return u.offset < s.offset+s.size && s.offset < u.offset+max(u.size, 1)
}
