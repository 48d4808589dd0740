package control

import (
	"slices"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/debuginfo"
	"github.com/cqct/cqct/internal/debuginfo/dwarf"
	"github.com/cqct/cqct/internal/target"
)

// pieces returns where slots are, given the address of the first stack argument.
func pieces(slots []arch.Slot, stack uint64) (all []dwarf.Piece) {
	for _, s := range slots {
		p := dwarf.Piece{Kind: dwarf.InRegister, Register: s.Register, Bits: 8 * uint64(s.Size)}
		if s.Register == arch.Stack {
			p = dwarf.Piece{Kind: dwarf.InMemory, Addr: stack + uint64(s.Offset)}
		}
		all = append(all, p)
	}
	return all
}

// leavesOut reports whether some of a t is in none of its pieces.
func leavesOut(pieces []dwarf.Piece, t *ctype.Type) bool {
	var bits uint64
	for _, p := range pieces {
		if p.Kind == dwarf.Missing {
			return true
		}
		bits += p.Bits
	}
	size, _ := t.Sizeof() // without one, nothing is known to be left out
	return bits != 0 && bits < 8*uint64(size)
}

// byConvention finds a parameter at its function's first instruction, where its location may be missing or not yet good.
// It returns nil unless the function is sure to follow the calling convention and to be given the argument.
func (c *context) byConvention(parameter dwarf.Entry) []dwarf.Piece {
	if _, atEntry := c.position(); !atEntry || !parameter.Has(dwarf.AttrLocation) || c.Arch() != arch.AMD64 && c.Arch() != arch.I386 {
		return nil
	}
	args, _ := c.Passed()
	i := slices.IndexFunc(args, func(a debuginfo.Argument) bool { return a.Parameter == parameter })
	stack, err := c.CFA()
	if i < 0 || err != nil {
		return nil
	}
	found := pieces(args[i].Slots, stack)
	if !args[i].Indirect {
		return found
	}
	pointer := dwarf.Assemble(c, found, c.Model().Bases[ctype.PtrInt], nil)
	addr, err := target.Load(pointer.In(c), pointer.Type, pointer.Addr)
	if err != nil {
		return nil
	}
	return []dwarf.Piece{{Kind: dwarf.InMemory, Addr: addr}}
}
