package unwind

import (
	"errors"
	"fmt"
	"strings"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/debuginfo/dwarf"
)

// ErrOutermost is the error for a frame that says it has no caller.
var ErrOutermost = errors.New("outermost frame")

// AtCall returns the row that holds at a function's first instruction, on a machine whose calls push the return address.
func AtCall(a *arch.Arch) *Row {
	word := int64(a.ABI.Ptr)
	return &Row{CFARule: Rule{Kind: FromRegister, Register: a.SP, Offset: word}, returnColumn: a.PC,
		rules: map[int]Rule{a.PC: {Kind: AtOffset, Offset: -word}}}
}

// AtSignalReturn returns the row of x86-64's signal trampoline, whose stack pointer is at the kernel's ucontext.
func AtSignalReturn() *Row {
	const registers = 40 // where they start in it
	row := &Row{Signal: true, CFARule: Rule{Kind: FromRegister, Register: arch.AMD64.SP}, returnColumn: arch.AMD64.PC, rules: map[int]Rule{}}
	for i, name := range strings.Fields("r8 r9 r10 r11 r12 r13 r14 r15 rdi rsi rbp rbx rdx rax rcx rsp rip") {
		r, _ := arch.AMD64.Register(name)
		row.rules[r.Number] = Rule{Kind: AtOffset, Offset: int64(registers + 8*i)}
	}
	return row
}

// CFA returns the canonical frame address of f, whose registers are regs.
func (row *Row) CFA(f dwarf.Frame, regs *arch.Regs) (uint64, error) {
	rule := &row.CFARule
	if rule.Kind == FromExpr {
		return dwarf.Expr{Code: rule.Expr}.Value(f)
	}
	v, ok := regs.Get(rule.Register)
	if !ok || rule.Kind != FromRegister {
		return 0, fmt.Errorf("the frame is found through %s, whose value is unknown", f.Arch().Numbered(rule.Register).Name)
	}
	return v + uint64(rule.Offset), nil
}

// Saved returns the address at which f keeps its caller's register n, if it keeps it in memory.
func (row *Row) Saved(f dwarf.Frame, cfa uint64, n int) (addr uint64, ok bool) {
	switch rule := row.rules[n]; rule.Kind {
	case AtOffset:
		return cfa + uint64(rule.Offset), true
	case AtExpr:
		addr, err := dwarf.Expr{Code: rule.Expr}.Value(f, cfa)
		return addr, err == nil
	}
	return 0, false
}

// Keeps reports whether the caller's register n is still in that register.
func (row *Row) Keeps(a *arch.Arch, n int) bool {
	rule, ok := row.rules[n]
	return rule.Kind == Same || !ok && a.Preserved>>n&1 != 0
}

// Caller returns the registers of f's caller. Those that a call may change are unknown.
func (row *Row) Caller(f dwarf.Frame, regs *arch.Regs, cfa uint64) (*arch.Regs, error) {
	a := f.Arch()
	caller := &arch.Regs{Values: regs.Values, Known: regs.Known & a.Preserved}
	caller.Set(a.SP, cfa)
	if _, ok := row.rules[row.returnColumn]; !ok && row.returnColumn != a.PC {
		if v, ok := regs.Get(row.returnColumn); ok { // still in the link register
			caller.Set(row.returnColumn, v)
		}
	}
	for n, rule := range row.rules {
		if n >= arch.NumRegs {
			continue
		}
		v, err := row.value(f, regs, cfa, n, rule)
		if caller.Set(n, v); err != nil {
			if caller.Known &^= 1 << n; n == row.returnColumn {
				return nil, err
			}
		}
	}
	pc, ok := caller.Get(row.returnColumn)
	if !ok || row.leavesKernel && caller.Values[cs]&3 != 0 {
		return nil, ErrOutermost
	}
	caller.Set(a.PC, pc)
	return caller, nil
}

func (row *Row) value(f dwarf.Frame, regs *arch.Regs, cfa uint64, n int, rule Rule) (uint64, error) {
	switch rule.Kind {
	case IsOffset:
		return cfa + uint64(rule.Offset), nil
	case FromExpr:
		return dwarf.Expr{Code: rule.Expr}.Value(f, cfa)
	case Same:
		rule.Register = n
		fallthrough
	case FromRegister:
		if v, ok := regs.Get(rule.Register); ok {
			return v, nil
		}
	case AtOffset, AtExpr:
		if addr, ok := row.Saved(f, cfa, n); ok {
			word := make([]byte, f.Arch().ABI.Ptr)
			err := f.Read(addr, word)
			return ctype.Uint(word, f.Arch().ABI.Big), err
		}
	}
	return 0, ErrOutermost
}
