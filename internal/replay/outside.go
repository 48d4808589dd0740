package replay

import (
	"bytes"
	"debug/elf"
	"errors"
	"maps"
	"slices"

	"github.com/cqct/cqct/internal/arch/x86"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/debuginfo"
)

// outside is the instructions by which a program learns of the world without a system call.
type outside struct {
	t       *control.Target
	modules []*debuginfo.Module // that have traps
	found   map[*debuginfo.Module][]uint64
	traps   map[uint64]*control.Breakpoint
}

// outsideInstructions returns where a module has such instructions.
func outsideInstructions(m *debuginfo.Module) (addrs []uint64) {
	for _, p := range m.File.Progs {
		if p.Type != elf.PT_LOAD || p.Flags&elf.PF_X == 0 {
			continue
		}
		text, known := m.File.At(p.Vaddr), uint64(0)
		for at := 0; ; at++ {
			i := bytes.IndexByte(text[at:], 0x0f)
			if i < 0 {
				break
			}
			at += i
			if !x86.ReadsProcessor(text[at:]) {
				continue
			}
			var found bool
			if known, found = instructionAround(m, p.Vaddr+uint64(at), known); found {
				addrs = append(addrs, known+m.Bias)
			}
		}
	}
	return addrs
}

// instructionAround looks for an instruction whose opcode is at addr, given the start of an earlier one.
// It returns the start of that, or else of one nearby.
func instructionAround(m *debuginfo.Module, addr, earlier uint64) (start uint64, found bool) {
	function, ok := m.Frames().Function(addr)
	if !ok {
		s := m.SymbolAt(addr + m.Bias)
		if s == nil || !s.IsFunc() {
			return earlier, false
		}
		function.Low = s.Addr
	}
	for pc := max(function.Low, earlier); pc <= addr; {
		code := m.File.At(pc)
		if addr-pc <= x86.MaxPrefixes && x86.ReadsProcessor(code) {
			return pc, true
		}
		in, err := x86.Decode(code, pc, 64)
		if err != nil {
			break
		}
		earlier, pc = pc, pc+uint64(in.Len)
	}
	return earlier, false
}

// trap keeps a breakpoint on each of those instructions.
func (o *outside) trap() (err error) {
	now := o.t.Program.Modules()
	if slices.Equal(now, o.modules) && o.intact() {
		return nil
	}
	if o.traps == nil {
		o.traps, o.found = map[uint64]*control.Breakpoint{}, map[*debuginfo.Module][]uint64{}
	}
	for addr, b := range o.traps {
		if len(b.Addresses()) == 0 { // its library or its program has gone
			delete(o.traps, addr)
			err = errors.Join(err, b.Remove())
		}
	}
	maps.DeleteFunc(o.found, func(m *debuginfo.Module, _ []uint64) bool { return !slices.Contains(now, m) })
	for _, m := range now {
		if _, known := o.found[m]; !known && m.File != nil && m.Path != "[vdso]" {
			o.found[m] = outsideInstructions(m)
		}
		for _, addr := range o.found[m] {
			if o.traps[addr] == nil {
				b, failed := o.t.When(addr, nil, func(*control.Frame) error { return nil })
				o.traps[addr], err = b, errors.Join(err, failed)
			}
		}
	}
	o.modules = slices.Clone(now)
	return err
}

// intact reports whether the traps are still set. They all go when the target is another program for a while, so any one tells.
func (o *outside) intact() bool {
	for _, b := range o.traps {
		return len(b.Addresses()) > 0
	}
	return true
}

func (o *outside) has(pc uint64) bool { return o.traps[pc] != nil }

func (o *outside) release() (err error) {
	for _, b := range o.traps {
		err = errors.Join(err, b.Remove())
	}
	return err
}
