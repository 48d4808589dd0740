package harness

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/arch/disasm"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/rsp"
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
	t := &trial{Case: c, isa: i, code: at + page, start: at + page, sp: at - headroom, buffers: map[string]uint64{}}
	if t.end = t.start + uint64(len(c.Code)); i.Arch == arch.MIPS64 {
		t.end += 4 // the last instruction may want a delay slot
	}
	t.back = t.end&^3 + 8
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

// runCode runs some code of our own to its end.
func (m *machine) runCode(at uint64, code []byte) error {
	end := at + uint64(len(code))
	if err := cmp.Or(m.write(at, append(slices.Clone(code), m.Trap...)), m.setNumber(m.Numbered(m.PC).Name, at)); err != nil {
		return err
	}
	signal, pc, err := m.runTo(rsp.Timeout, end)
	if err == nil && (signal != 0 || pc != end) {
		err = fmt.Errorf("the code that prepares the machine ended with %s", arch.SignalName(signal))
	}
	return err
}

// runTo runs until one of some traps is reached, and then gives signal 0, or until a fault.
func (m *machine) runTo(limit time.Duration, traps ...uint64) (signal int, pc uint64, err error) {
	for _, addr := range traps {
		if m.board != nil { // where a trap would go to the guest's own vectors
			err = cmp.Or(err, m.Do("Z0,%x,4", addr))
			defer func() { _ = m.Do("z0,%x,4", addr) }() // the machine may be gone
		}
	}
	if err == nil {
		signal, err = m.run(limit)
	}
	if err == nil {
		err = m.fetch()
	}
	if err != nil {
		return 0, 0, err
	}
	if pc = m.number(m.Numbered(m.PC).Name); m.board == nil && m.Link == 0 && signal == arch.SIGTRAP {
		pc--
	}
	if signal == arch.SIGTRAP && slices.Contains(traps, pc) {
		return 0, pc, nil
	}
	if m.board != nil {
		if signal = m.board.vectors[pc]; signal == 0 && m.board.cause != nil {
			signal = m.board.cause(m)
		}
		pc = 0
	}
	return signal, pc, nil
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
	copy(code[t.end-t.code:], t.trap())
	return cmp.Or(err, write(t.code-uint64(len(prologue)), slices.Concat(prologue, code, t.trap())))
}

// judge runs the trial, and says all that is wrong.
func (t *trial) judge(m *machine, limit time.Duration, r *Result) (wrong []string, pc uint64) {
	signal, pc, err := m.runTo(limit, t.end, t.back)
	if err != nil {
		return []string{err.Error()}, 0
	}
	for _, reg := range t.Registers {
		if theirs, ok := m.regs.Find(reg.Name); ok && theirs.Offset < len(m.state) && (reg.Number <= t.PC || reg.Name == t.flags || reg.Name == "hi" || reg.Name == "lo") {
			r.Regs[reg.Name] = "0x" + strconv.FormatUint(m.number(reg.Name), 16)
		}
	}
	switch {
	case signal != t.fault && signal != 0 && t.fault != 0:
		return []string{fmt.Sprintf("it received %s, not %s", arch.SignalName(signal), arch.SignalName(t.fault))}, pc
	case signal != t.fault && signal != 0:
		return []string{"it received " + arch.SignalName(signal)}, pc
	case signal != t.fault:
		wrong = append(wrong, "it did not receive "+arch.SignalName(t.fault))
	case signal == 0 && t.Call != nil && pc != t.back:
		return []string{"it ran off its end without returning"}, 0
	}
	for _, c := range t.checks {
		wrong = append(wrong, c.compare(m, r)...)
	}
	for _, name := range slices.Sorted(maps.Keys(t.ExpectMem)) {
		want := t.ExpectMem[name]
		if got, err := m.read(t.buffers[name], len(want)); err != nil {
			wrong = append(wrong, err.Error())
		} else if !bytes.Equal(got, want) {
			at := 0
			for got[at] == want[at] {
				at++
			}
			from, to := at&^15, min(at&^15+32, len(want))
			wrong = append(wrong, fmt.Sprintf("%s differs at byte %d; from byte %d:\n  expected % x\n  actual   % x", name, at, from, want[from:to], got[from:to]))
		}
	}
	return wrong, 0
}

func (c *check) compare(m *machine, r *Result) []string {
	got, err := m.getView(c.view)
	if err != nil {
		return []string{err.Error()}
	}
	if !strings.Contains(c.name, " ") {
		r.Regs[c.name] = "0x" + cmp.Or(strings.TrimLeft(spell(got), "0x"), "0")
	}
	got = got[:len(c.bits)]
	differ, mask := make([]byte, len(got)), ""
	for i := range differ {
		if differ[i] = got[i] ^ c.bits[i]; c.mask != nil {
			differ[i], mask = differ[i]&c.mask[i], "\n  mask     "+spell(c.mask[:len(got)])
		}
	}
	if bytes.Equal(differ, make([]byte, len(differ))) {
		return nil
	}
	return []string{fmt.Sprintf("%s:\n  expected %s\n  actual   %s%s\n  differ   %s", c.name, spell(c.bits), spell(got), mask, spell(differ))}
}

// listing disassembles the code: its start, or what is around the instruction that faulted.
func (t *trial) listing(pc uint64) string {
	const most = 40
	code := t.Code
	if t.program != nil {
		code = t.program.code(t.Call.function)
	}
	var lines []string
	first := 0
	for at := 0; at < len(code) && len(lines) < first+most || pc-t.start < uint64(len(code)) && uint64(at) <= pc-t.start; {
		text, n := disasm.Text(t.Arch, code[at:], uint64(at), t.thumb, nil)
		mark := "  "
		if t.start+uint64(at) == pc {
			mark, first = "=>", max(len(lines)-most/2, 0)
		}
		lines, at = append(lines, fmt.Sprintf("%s %4x:  %-16x  %s\n", mark, at, code[at:at+n], text)), at+n
	}
	return strings.Join(lines[first:], "")
}
