package scan

import (
	"encoding/binary"
	"slices"

	"github.com/cqct/cqct/internal/arch/x86"
)

// An Instruction is one of a Code's.
type Instruction struct {
	x86.Inst
	Addr  uint64
	Bytes []byte
}

const notrack = 0x3e

// End returns the address of the next instruction.
func (in Instruction) End() uint64 { return in.Addr + uint64(in.Len) }

// bare returns the instruction without the prefixes that say nothing of what it does, and with zeros after it.
func (in Instruction) bare() []byte {
	code := in.Bytes
	for len(code) > 1 && (code[0] == 0xf2 || code[0] == 0xf3 || code[0] == notrack) {
		code = code[1:]
	}
	if len(code) > 1 && code[0]&0xf0 == 0x40 {
		code = code[1:]
	}
	return append(slices.Clip(code), 0, 0)
}

// Jumps reports whether it is a direct jump or a branch.
func (in Instruction) Jumps() bool { return in.Flow == x86.Jump || in.Flow == x86.Branch }

// Returns reports whether it is a return.
func (in Instruction) Returns() bool { return in.Ends && in.bare()[0]&^1 == 0xc2 }

// JumpsIndirect reports whether it jumps through a register or memory.
func (in Instruction) JumpsIndirect() bool { return in.Ends && in.Indirect }

// Untracked reports whether it is marked notrack, as the jump of a switch is under CET.
func (in Instruction) Untracked() bool { return in.Bytes[0] == notrack }

// PushesRegister reports whether it is a push of a register.
func (in Instruction) PushesRegister() bool { return in.Len <= 2 && in.bare()[0]&0xf8 == 0x50 }

// MovesFlags reports whether it is a pushf or a popf.
func (in Instruction) MovesFlags() bool {
	return in.Len <= 2 && in.Bytes[in.Len-1]&^1 == 0x9c && (in.Len == 1 || in.Bytes[0] == 0x66)
}

// Pads reports whether it is one that fills the gaps in code. An endbr64 is not: it starts another function.
func (in Instruction) Pads() bool {
	return in.Flow == x86.Nop && in.Bytes[0] != 0xf3 || in.Bytes[0] == 0xcc
}

// Switches reports whether an indirect jump goes through the table of a switch, given the two instructions before it. It
// does if it is untracked, or indexes a table at a fixed address, or its register was just made by adding a table's base.
func (in Instruction) Switches(last, before Instruction) bool {
	code := in.bare()
	fixedTable := code[1] == 0x24 && code[2]&7 == 5
	inRegister := code[1] >= 0xc0
	return in.Untracked() || fixedTable || inRegister && (last.addsRegisters() || before.addsRegisters())
}

func (in Instruction) addsRegisters() bool {
	return in.Len > 0 && in.bare()[0]&^2 == 0x01 && in.bare()[1] >= 0xc0
}

// Relative returns the address of its operand, for one whose Disp is not 0.
func (in Instruction) Relative() uint64 {
	return in.End() + uint64(int32(binary.LittleEndian.Uint32(in.Bytes[in.Disp:])))
}

// mention returns an address that the instruction may name.
func (in Instruction) mention() (addr uint64, ok bool) {
	switch {
	case in.Disp != 0:
		return in.Relative(), true
	case in.Len > 4 && in.Flow == x86.Plain: // an absolute address comes last
		return uint64(binary.LittleEndian.Uint32(in.Bytes[in.Len-4:])), true
	}
	return 0, false
}
