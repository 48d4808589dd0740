package qemutest

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/ctype"
)

// A trial is a case as it is laid out in a slot.
type trial struct {
	*Case
	*isa

	// It runs from start, which for a C file is not in the slot's code. One trap is at end, and another at back for a call to return to.
	code, start, end, back, sp uint64
	buffers                    map[string]uint64
	top                        uint64 // of all that

	inputs []setting
	checks []check
	stack  []byte // the arguments, at sp
	fault  int
}

type setting struct {
	view
	bits []byte
}

type check struct {
	name string
	setting
	mask []byte
}

// trap returns the instruction that ends a case.
func (i *isa) trap() []byte {
	if i.thumb {
		return []byte{0x00, 0xbe}
	}
	return i.Trap
}

// plan lays a case out from the top of a slot's stack. An error is a mistake in the case.
func plan(c *Case, i *isa, at uint64) (*trial, error) {
	const headroom = 1024 // above the stack pointer
	const overshoot = 64  // of traps, for a branch that lands too far
	t := &trial{Case: c, isa: i, code: at + page, start: at + page, sp: at - headroom, buffers: map[string]uint64{}}
	if t.end = t.start + uint64(len(c.Code)); i.Arch == arch.MIPS64 {
		t.end += 4 // the last instruction may want a delay slot
	}
	t.back = t.end&^3 + overshoot
	t.top = t.back&^(page-1) + 2*page
	for _, name := range slices.Sorted(maps.Keys(c.Mem)) {
		t.buffers[name], t.top = t.top, t.top+(uint64(len(c.Mem[name]))+127)&^63
	}
	unit := len(i.trap())
	if i.Arch == arch.RISCV64 {
		unit = 2
	}
	switch {
	case t.top-at > MaxSize:
		return nil, fmt.Errorf("its code and buffers have more than %d MB", MaxSize>>20)
	case len(c.Code)%unit != 0:
		return nil, keyError("code", fmt.Errorf("it has %d bytes, and instructions of %s come in multiples of %d", len(c.Code), i.name, unit))
	}
	for name, want := range c.ExpectMem {
		if have, ok := c.Mem[name]; !ok || len(want) > len(have) {
			return nil, keyError("expect_mem", fmt.Errorf(`"mem" has no buffer %q of %d bytes`, name, len(want)))
		}
	}
	if c.Fault != "" {
		var err error
		if t.fault, err = parseFault(c.Fault); err != nil {
			return nil, keyError("fault", err)
		}
	}
	if c.Call != nil {
		if err := t.planCall(); err != nil {
			return nil, keyError("call", err)
		}
	}
	return t, t.planRegisters()
}

func (t *trial) settings(key string, values map[string]any, add func(name string, s setting) error) error {
	for _, name := range slices.Sorted(maps.Keys(values)) {
		var s setting
		v, err := parseValue(values[name], t.buffers)
		if key == "mask" && name == "returns" && len(t.checks) > 0 {
			s.view = t.checks[0].view
		} else if err == nil {
			s.view, err = t.view(name)
		}
		if err == nil {
			s.bits, err = v.bytes(s.size)
		}
		if err == nil {
			err = add(name, s)
		}
		if err != nil {
			return keyError(key, keyError(name, err))
		}
	}
	return nil
}

func (t *trial) planRegisters() error {
	return cmp.Or(
		t.settings("regs", t.Regs, func(_ string, s setting) error {
			if t.inputs = append(t.inputs, s); s.registers[0].Number == t.PC {
				return errors.New("a case starts at its first byte")
			}
			return nil
		}),
		t.settings("expect", t.Expect, func(name string, s setting) error {
			c := check{name: name, setting: s}
			if bits := t.namedBits(name); bits != 0 {
				if c.mask = littleEndian(bits); ctype.Uint(s.bits, false)&^bits != 0 {
					return fmt.Errorf("it has only the bits %#x", bits)
				}
			}
			t.checks = append(t.checks, c)
			return nil
		}),
		t.settings("mask", t.Mask, func(_ string, s setting) error {
			// It belongs to the register of that very size if one is expected, and otherwise to any that starts with the same bit.
			err, overlaps := errors.New(`it is not in "expect"`), func(c check) bool { return c.registers[0] == s.registers[0] && c.offset == s.offset }
			exact := slices.ContainsFunc(t.checks, func(c check) bool { return overlaps(c) && c.size == s.size })
			for i, c := range t.checks {
				if overlaps(c) && (c.size == s.size || !exact) {
					t.checks[i].mask, err = slices.Concat(s.bits, make([]byte, 16)), nil
				}
			}
			return err
		}))
}

// planCall puts the arguments where the calling convention has them.
func (t *trial) planCall() error {
	model := ctype.NewModel(t.ABI)
	all, types := append([]any{t.Call.Returns}, t.Call.Args...), []*ctype.Type{model.Void}
	values := make([]value, len(all))
	for i, v := range all {
		var err error
		if values[i], err = parseValue(v, t.buffers); err != nil && (i > 0 || v != nil) {
			return err
		}
		if v != nil {
			types = append(types[:i], model.Bases[values[i].base()])
		}
	}
	if t.program != nil {
		var err error
		if t.start, types, err = t.program.signature(t.Call.function, values); err != nil {
			return err
		}
	}
	layout, err := t.Layout(types[0], types[1:])
	if err != nil {
		return err
	}
	t.stack = make([]byte, layout.StackSize)
	for i, slots := range append([][]arch.Slot{layout.Result}, layout.Args...) {
		if err := t.place(values[i], types[i].Strip().Rep, slots, i == 0); err != nil && (i > 0 || t.Call.Returns != nil) {
			return err
		}
	}
	t.sp = (t.sp - uint64(len(t.stack))) &^ 15
	set := func(n int, v uint64) {
		t.inputs = append(t.inputs, setting{view{[]arch.Register{t.Numbered(n)}, 0, t.ABI.Ptr}, littleEndian(v)[:t.ABI.Ptr]})
	}
	switch {
	case t.Link == 0:
		t.stack, t.sp = append(littleEndian(t.back)[:t.ABI.Ptr], t.stack...), t.sp-uint64(t.ABI.Ptr)
	case t.thumb:
		set(t.Link, t.back|1)
	case t.Arch == arch.MIPS64:
		const t9 = 25 // from which its code finds its data
		set(t9, t.start)
		fallthrough
	default:
		set(t.Link, t.back)
	}
	return nil
}

// place makes an argument an input, or the result a check.
func (t *trial) place(v value, rep ctype.Rep, slots []arch.Slot, result bool) error {
	if len(slots) == 0 || result && t.Call.Returns == nil {
		return errors.New("the function returns nothing")
	}
	bits, err := v.bytes(rep.Size())
	if err != nil {
		return err
	}
	if rep.IsInt() && !result && len(bits) < t.ABI.Ptr { // callers extend small integers; those of 32 bits by their top bit on MIPS and RISC-V
		signed := rep.Signed() || len(bits) == 4 && t.Link != 0 && t.Arch != arch.ARM64
		bits = littleEndian(ctype.IntRep(len(bits), signed, false).Wrap(ctype.Uint(bits, false)))[:t.ABI.Ptr]
	}
	for _, s := range slots {
		part := bits[:len(bits)/len(slots)]
		if s.Register == arch.Stack {
			if t.ABI.Big {
				slices.Reverse(part)
			}
			copy(t.stack[s.Offset:], part)
			continue
		}
		r := t.Numbered(s.Register)
		if s != slots[0] {
			part = bits[len(part):]
		}
		to := setting{view{[]arch.Register{r}, s.Offset, r.Size - s.Offset}, part}
		if r.Size == 10 {
			if to.bits = extended(v.float); rep == ctype.F32 {
				to.bits = extended(float64(float32(v.float)))
			}
		}
		if result {
			t.checks = append(t.checks, check{name: "the result, " + r.Name, setting: to})
		} else {
			t.inputs = append(t.inputs, to)
		}
	}
	return nil
}

// takesPrologue reports whether the machine can be reset on the way into the code. That would undo what is set in any but the general registers.
func (t *trial) takesPrologue(m *machine) bool {
	return m.board == nil && t.program == nil && !slices.ContainsFunc(t.inputs, func(s setting) bool { return !s.registers[0].General() })
}

// load puts the trial in the machine.
func (t *trial) load(m *machine) error {
	write := m.write
	if t.takesPrologue(m) {
		write = m.stage
	}
	err := cmp.Or(write(t.sp, t.stack), m.setNumbers(map[int]uint64{t.PC: t.start, t.SP: t.sp}))
	if t.program != nil {
		err = cmp.Or(err, t.program.load(m, false))
	}
	for name, addr := range t.buffers {
		err = cmp.Or(err, write(addr, t.Mem[name]))
	}
	for _, s := range t.inputs {
		err = cmp.Or(err, m.setView(s.view, s.bits))
	}
	var prologue []byte
	if err == nil && t.takesPrologue(m) {
		prologue, err = m.prologue(t.start)
	} else if t.thumb {
		err = cmp.Or(err, m.setNumber("cpsr", m.number("cpsr")|arch.ThumbBit))
	}
	code := make([]byte, t.back-t.code)
	copy(code, t.Code)
	copy(code[t.end-t.code:], bytes.Repeat(t.trap(), int(t.back-t.end)))
	return cmp.Or(err, write(t.code-uint64(len(prologue)), slices.Concat(prologue, code, t.trap())))
}
