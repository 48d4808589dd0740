// Package scan reads the x86 code of functions: their instructions, and the ways into them.
package scan

import (
	"encoding/binary"
	"slices"

	"github.com/cqct/cqct/internal/arch/x86"
)

// A Code is instructions at an address.
type Code struct {
	Addr  uint64
	Bytes []byte
	I386  bool // and not x86-64
}

// End returns the address after the code.
func (c Code) End() uint64 { return c.Addr + uint64(len(c.Bytes)) }

// Holds reports whether an address is in the code.
func (c Code) Holds(addr uint64) bool { return addr-c.Addr < uint64(len(c.Bytes)) }

// From returns the rest of the code, from an address that it holds.
func (c Code) From(addr uint64) Code { return Code{addr, c.Bytes[addr-c.Addr:], c.I386} }

// Mode returns the processor's mode, as the decoders take it.
func (c Code) Mode() int {
	if c.I386 {
		return 32
	}
	return 64
}

// Instructions yields each in turn, up to the first that cannot be decoded.
func (c Code) Instructions(yield func(Instruction) bool) {
	for len(c.Bytes) > 0 {
		in, err := x86.Decode(c.Bytes, c.Addr, c.Mode())
		if err != nil || !yield(Instruction{in, c.Addr, c.Bytes[:in.Len]}) {
			return
		}
		c = c.From(c.Addr + uint64(in.Len))
	}
}

// Starts reports whether an instruction starts at an address.
func (c Code) Starts(addr uint64) bool {
	for in := range c.Instructions {
		if in.Addr >= addr {
			return in.Addr == addr
		}
	}
	return false
}

// JumpsTo returns the jumps and branches to any address from low to high, inclusive.
func (c Code) JumpsTo(low, high uint64) (found []Instruction) {
	if !c.mayReach(low, high) { // most code does not, which its bytes show without being decoded
		return nil
	}
	for in := range c.Instructions {
		if in.Jumps() && low <= in.Target && in.Target <= high {
			found = append(found, in)
		}
	}
	return found
}

func (c Code) mayReach(low, high uint64) bool {
	for i := range c.Bytes {
		if to, length := c.targetAt(i); length != 0 && low <= to && to <= high {
			return true
		}
	}
	return false
}

// FarTargets returns, sorted, all addresses in the code that a jump or a call with a displacement
// of 32 bits may lead to, wherever its instructions start. It is quick enough for a whole file.
func (c Code) FarTargets() (targets []uint64) {
	for i := range c.Bytes {
		if to, length := c.targetAt(i); length > 2 && c.Holds(to) {
			targets = append(targets, to)
		}
	}
	slices.Sort(targets)
	return slices.Compact(targets)
}

// ShortJumps yields each place in the code whose bytes could be a short jump or branch, with where that would lead.
func (c Code) ShortJumps(yield func(from, to uint64) bool) {
	for i := range c.Bytes {
		if to, length := c.targetAt(i); length == 2 && !yield(c.Addr+uint64(i), to) {
			return
		}
	}
}

// MayJumpOtherwise reports whether any of its bytes could be an indirect jump or an xbegin, which FarTargets and ShortJumps do not follow.
func (c Code) MayJumpOtherwise() bool {
	for i := 1; i < len(c.Bytes); i++ {
		if op, next := c.Bytes[i-1], c.Bytes[i]; op == 0xff && next>>3&7 == 4 || op == 0xc7 && next == 0xf8 {
			return true
		}
	}
	return false
}

// targetAt takes the bytes at an offset for a direct jump, branch or call. The length is 0 if they cannot be one.
func (c Code) targetAt(i int) (to uint64, length int) {
	const call, jump, shortJump, shortBranch, escape, branch = 0xe8, 0xe9, 0xeb, 0x70, 0x0f, 0x80
	const loop = 0xe0 // or jrcxz
	code := c.Bytes[i:]
	switch op := code[0]; {
	case len(code) >= 2 && (op == shortJump || op&0xf0 == shortBranch || op&^3 == loop):
		return c.Addr + uint64(i+2+int(int8(code[1]))), 2
	case len(code) >= 5 && (op == call || op == jump):
		length = 5
	case len(code) >= 6 && op == escape && code[1]&0xf0 == branch:
		length = 6
	default:
		return 0, 0
	}
	distance := int32(binary.LittleEndian.Uint32(code[length-4:]))
	return c.Addr + uint64(i+length) + uint64(distance), length
}
