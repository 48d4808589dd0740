package debuginfo

import (
	"cmp"
	"debug/elf"
	"errors"
	"fmt"
	"slices"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/code/ir"
	"github.com/cqct/cqct/internal/debuginfo/dwarf"
	"github.com/cqct/cqct/internal/debuginfo/unwind"
)

// A Lowering finds the variables of an x86 program for code that is to run at a place, such as a condition or a probe.
type Lowering struct {
	Access
	Place   *Place // nil if the code is for no place in particular
	AtEntry bool   // it runs as the place's function is entered
}

// An Access is how that code reaches the thread that it runs in.
type Access interface {
	// Register returns a register, by its number in package ir.
	Register(n int) (*ir.Expr, error)
	// Address returns what will be at an address of a module as that now lies.
	Address(m *Module, addr uint64) *ir.Expr
	// ThreadBlock returns the address of the thread's block of a module's thread-locals.
	ThreadBlock(m *Module) (*ir.Expr, error)
}

var errOtherRegister = errors.New("in a register that only a stopped frame can read")

// Variable returns where v is. An error completes the sentence "v is ...", as does that of a piece of the location.
func (l Lowering) Variable(v *Variable) (ir.Location, error) {
	switch {
	case v.Missing != nil:
		return nil, v.Missing
	case v.Fixed:
		return ir.InMemory(l.Address(v.Module, v.Addr)), nil
	case v.Member != nil:
		return l.member(v.Member)
	case v.InBlock:
		block, err := l.ThreadBlock(v.Module)
		if err != nil {
			return nil, err
		}
		return ir.InMemory(block.Plus(int64(v.Addr))), nil
	case l.Place == nil:
		return v.Entry.Lower(l.site(v.Module)), nil
	}
	doubt := l.Place.Doubt(v.Entry)
	var described ir.Location
	switch {
	case doubt == nil:
		described = v.Entry.Lower(l.site(v.Module))
		if described.Err() == nil || !l.Place.GetsEveryArgument() {
			return described, nil
		}
	case !errors.Is(doubt, ErrUnstored):
		return nil, fmt.Errorf("unknown: %w", doubt)
	}
	// The prologue has yet to store it, or gcc has left out members of a struct that came in registers.
	if passed := l.passed(v); passed != nil {
		return passed, nil
	}
	if doubt != nil {
		return nil, fmt.Errorf("unknown here: %w", doubt)
	}
	return described, nil
}

func (l Lowering) member(m *Member) (ir.Location, error) {
	at, err := l.Variable(m.This)
	if err != nil {
		return nil, err
	}
	for _, f := range m.Path {
		if f.NoOff {
			return nil, errors.New("in a virtual base, and so has no fixed place")
		}
		at, err = at.Deref(int64(l.Place.Arch.ABI.Ptr))
		if err != nil {
			return nil, fmt.Errorf("behind this, which is %w", err)
		}
		at = at.From(f.Off)
	}
	return at, nil
}

// passed finds a parameter by the calling convention, or returns nil.
func (l Lowering) passed(v *Variable) (found ir.Location) {
	if !l.AtEntry || !v.Entry.Has(dwarf.AttrLocation) {
		return nil
	}
	args, _ := l.Place.Passed()
	i := slices.IndexFunc(args, func(a Argument) bool { return a.Parameter == v.Entry })
	if i < 0 {
		return nil
	}
	a := l.Place.Arch
	for _, slot := range args[i].Slots {
		found = append(found, l.slot(slot).Part(0, int64(slot.Size))...)
	}
	if !args[i].Indirect {
		return found
	}
	found, _ = found.Deref(int64(a.ABI.Ptr)) // then it is not found
	return found
}

func (l Lowering) slot(s arch.Slot) ir.Location {
	a, n := l.Place.Arch, s.Register
	if n == arch.Stack {
		n = a.SP
	}
	register, err := l.register(a, n)
	switch {
	case err != nil:
		return ir.Nowhere(8*int64(s.Size), err)
	case s.Register == arch.Stack:
		return ir.InMemory(register[0].Value.Plus(int64(a.ABI.Ptr + s.Offset))) // past the return address
	}
	return register
}

// site returns the place as the DWARF expressions of one module see it.
func (l Lowering) site(home *Module) *dwarf.Site {
	a := home.program.Arch
	s := &dwarf.Site{
		AtEntry: l.AtEntry, Word: a.ABI.Ptr, CFA: l.CFA,
		Address:     func(addr uint64) *ir.Expr { return l.Address(home, addr+home.Bias) },
		Register:    func(n int) (ir.Location, error) { return l.register(a, n) },
		ThreadBlock: func() (*ir.Expr, error) { return l.ThreadBlock(home) },
	}
	if l.Place != nil {
		s.PC, s.Function = l.Place.PC-home.Bias, l.Place.Function()
	}
	return s
}

// CFA returns the canonical frame address.
func (l Lowering) CFA() (*ir.Expr, error) {
	if l.Place == nil {
		return nil, dwarf.ErrIntricate
	}
	m := l.Place.Module
	row, err := m.Frames().Row(l.Place.PC - m.Bias)
	if err != nil {
		return nil, fmt.Errorf("in a frame that cannot be found: %w", err)
	}
	rule := row.CFARule
	if rule.Kind != unwind.FromRegister {
		frameless := Lowering{Access: l.Access} // so that it is not defined by itself
		return dwarf.Expr{Code: rule.Expr}.LowerValue(frameless.site(m))
	}
	base, err := l.register(m.program.Arch, rule.Register)
	if err != nil {
		return nil, err
	}
	return base[0].Value.Plus(rule.Offset), nil
}

// fromI386 gives the numbers that x86-64 has for the registers of i386.
var fromI386 = map[int]int{0: 0, 1: 2, 2: 1, 3: 3, 4: 7, 5: 6, 6: 4, 7: 5, 8: ir.PC, 21: 17, 22: 18, 23: 19, 24: 20, 25: 21, 26: 22, 27: 23, 28: 24}

// register returns all of the register that has a DWARF number.
func (l Lowering) register(a *arch.Arch, n int) (ir.Location, error) {
	known := n >= 0 && n < ir.Vector0+16
	if a == arch.I386 {
		n, known = fromI386[n]
	}
	if !known {
		return nil, errOtherRegister
	}
	low, err := l.Register(n)
	if n < ir.Vector0 || err != nil {
		return ir.InValue(low, 8*int64(a.ABI.Ptr)), err
	}
	high, err := l.Register(n + ir.Upper)
	return append(ir.InValue(low, 64), ir.InValue(high, 64)...), err
}

// IsThreadLocal reports whether each thread has a v of its own.
func (v *Variable) IsThreadLocal() bool {
	return v.InBlock || v.Entry.Inherited(dwarf.AttrLocation).IsThreadLocal()
}

// BlockDistance returns how far below the thread pointer an x86 executable has its thread-locals, whose block ends there.
func (m *Module) BlockDistance() (uint64, error) {
	segment := m.File.Segment(elf.PT_TLS)
	if segment == nil {
		return 0, fmt.Errorf("%s has no thread-local storage", m.Name())
	}
	padding := -(segment.Vaddr + segment.Memsz) % cmp.Or(segment.Align, 1)
	return segment.Memsz + padding, nil
}
