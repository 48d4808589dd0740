package control

import (
	"errors"
	"fmt"

	"github.com/cqct/cqct/internal/arch/disasm"
	"github.com/cqct/cqct/internal/arch/x86"
)

// An Instruction is one line of a disassembly.
type Instruction struct {
	Addr  uint64
	Bytes []byte
	Text  string
}

// Disassemble returns count instructions from addr on, or fewer where memory ends.
func (t *Target) Disassemble(addr uint64, count int) (all []Instruction, err error) {
	a := t.Program.Arch
	if a.QEMU == "" {
		return nil, fmt.Errorf("cannot disassemble %s: %w", a.Name, errors.ErrUnsupported)
	}
	thumb := a.CodeAddress(addr) != addr
	if m := t.Program.ModuleAt(addr); m != nil && m.SymbolAt(addr) != nil {
		thumb = thumb || m.SymbolAt(addr).Thumb
	}
	addr = a.CodeAddress(addr)
	for len(all) < count {
		code := x86.Fetch(t, addr)
		if len(code) == 0 {
			err = t.Read(addr, make([]byte, 1))
			break
		}
		text, n := disasm.Text(a, code, addr, thumb, func(to uint64) (string, uint64) {
			if m := t.Program.ModuleAt(to); m != nil && m.SymbolAt(to) != nil {
				return m.SymbolAt(to).Name, m.SymbolAt(to).Addr + m.Bias
			}
			return "", 0
		})
		all, addr = append(all, Instruction{addr, code[:n], text}), addr+uint64(n)
	}
	if all != nil {
		return all, nil
	}
	return nil, err
}

// PreviousInstruction returns the address of the one that ends at the frame's pc: for an outer frame, its call. It reads forwards from the last statement.
func (f *Frame) PreviousInstruction() (uint64, error) {
	var pc uint64
	if f.Module != nil && f.Module.SymbolAt(f.Place.PC) != nil {
		pc = f.Module.SymbolAt(f.Place.PC).Addr + f.Module.Bias
	}
	for _, start := range f.Statements() {
		if start < f.PC() {
			pc = max(pc, start)
		}
	}
	for pc != 0 && pc < f.PC() {
		all, err := f.Target.Disassemble(pc, 1)
		if err != nil {
			return 0, err
		}
		if pc+uint64(len(all[0].Bytes)) == f.PC() {
			return pc, nil
		}
		pc += uint64(len(all[0].Bytes))
	}
	return 0, fmt.Errorf("cannot find the instruction before %#x", f.PC())
}
