package control

import (
	"strings"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/debuginfo/dwarf"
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

// byConvention finds a parameter at its function's first instruction, where
// gcc does not describe a struct that came in registers. It returns nil unless
// the function is sure to follow the calling convention and to be given the argument.
func (c *context) byConvention(parameter dwarf.Entry) []dwarf.Piece {
	function := c.Function()
	if _, atEntry := c.position(); !atEntry || !parameter.Attr(dwarf.AttrLocation).IsList() || c.Arch() != arch.AMD64 {
		return nil
	}
	producer := function.Unit.Root().Attr(dwarf.AttrProducer).String()
	if s := c.home.SymbolAt(c.PC()); s == nil || s.Name != function.Name() || !s.Global && !strings.HasPrefix(producer, "GNU C") {
		return nil // a clone, C++, or a static whose convention clang may have changed
	}
	var types []*ctype.Type
	index := -1
	for n := range function.Declared() {
		if n.Tag() == dwarf.TagParameter {
			if n.Entry == parameter {
				index = len(types)
			}
			types = append(types, n.Type())
		}
	}
	layout, err := c.Arch().Layout(function.Type(), types)
	stack, cfaErr := c.CFA()
	if index < 0 || err != nil || cfaErr != nil {
		return nil
	}
	return pieces(layout.Args[index], stack)
}
