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

// AtCall returns the row that holds at a function's first instruction.
func AtCall(a *arch.Arch) *Row {
	if a.Link != 0 {
		return &Row{CFARule: Rule{Kind: FromRegister, Register: a.SP}, returnColumn: a.Link}
	}
	word := int64(a.ABI.Ptr)
	return &Row{CFARule: Rule{Kind: FromRegister, Register: a.SP, Offset: word}, returnColumn: a.PC,
		rules: map[int]Rule{a.PC: {Kind: AtOffset, Offset: -word}}}
}

// Outermost returns the row of a frame that has no caller.
func Outermost(a *arch.Arch) *Row {
	row := AtCall(a)
	row.rules = map[int]Rule{row.returnColumn: {}}
	return row
}

// signalReturns has the code that ends a signal handler, where in the stack the registers then start, and their order.
var signalReturns = []struct {
	arch      *arch.Arch
	code      string
	offset    int64
	registers string // by default those of a core
}{
	{arch.AMD64, "\x48\xc7\xc0\x0f\x00\x00\x00\x0f\x05", 40, "r8 r9 r10 r11 r12 r13 r14 r15 rdi rsi rbp rbx rdx rax rcx rsp rip"},
	{arch.I386, "\x58\xb8\x77\x00\x00\x00\xcd\x80", 20, i386Signal},
	{arch.I386, "\xb8\xad\x00\x00\x00\xcd\x80", 176, i386Signal},
	{arch.ARM64, "\x68\x11\x80\xd2\x01\x00\x00\xd4", 312, ""},
	{arch.RISCV64, "\x93\x08\xb0\x08\x73\x00\x00\x00", 304, ""},
	{arch.MIPS64, "\x24\x02\x14\x5b\x00\x00\x00\x0c", 192, ""},
}

const i386Signal = "edi esi ebp esp ebx edx ecx eax eip eip eip" // the first two words for eip are the trap and its error

// AtSignalReturn returns the row of a signal's trampoline, if code is that, and otherwise nil.
func AtSignalReturn(a *arch.Arch, code []byte) *Row {
	for _, s := range signalReturns {
		if s.arch != a || !strings.HasPrefix(string(code), s.code) {
			continue
		}
		row, order := &Row{Signal: true, CFARule: Rule{Kind: FromRegister, Register: a.SP}, returnColumn: a.PC, rules: map[int]Rule{}}, a.CoreRegisters
		if s.registers != "" {
			order = nil
		}
		for name := range strings.FieldsSeq(s.registers) {
			r, _ := a.Register(name)
			order = append(order, r.Number)
		}
		for i, n := range order[:min(len(order), 33)] {
			row.rules[n] = Rule{Kind: AtOffset, Offset: s.offset + int64(a.ABI.Ptr*i)}
		}
		if a == arch.MIPS64 { // after the floating-point registers, and hi and lo
			delete(row.rules, order[32])
			row.rules[a.PC] = Rule{Kind: AtOffset, Offset: s.offset + 72*8}
		}
		return row
	}
	return nil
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
		if n >= arch.NumRegs || a.FromDWARF(n) != n && !row.Signal {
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
	if a == arch.ARM { // a return address says what kind of code it is in. After a signal, a pc that only Thumb can have does
		caller.Values[arch.Status] = arch.ThumbBit * min(pc&1|pc&2, 1)
	} else if a == arch.ARM64 && row.signed {
		pc &= 1<<48 - 1
	}
	caller.Set(a.PC, a.CodeAddress(pc))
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
