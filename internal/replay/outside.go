package replay

import (
	"bytes"
	"debug/elf"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/cqct/cqct/internal/arch/x86"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/debuginfo"
	"github.com/cqct/cqct/internal/target"
)

// outside is the instructions by which a program learns of the world without a system call.
type outside struct {
	scanned []*debuginfo.Module
	traps   map[uint64]*control.Breakpoint
}

// isOutside reports whether code, past any prefixes, starts with rdtsc, rdtscp, cpuid, rdrand, rdseed or rdpid.
func isOutside(code []byte) bool {
	if len(code) < 3 || code[0] != 0x0f {
		return false
	}
	return code[1] == 0x31 || code[1] == 0xa2 || code[1] == 0x01 && code[2] == 0xf9 || code[1] == 0xc7 && code[2] >= 0xf0
}

// outsideInstructions returns where a module has such instructions.
func outsideInstructions(m *debuginfo.Module) (addrs []uint64) {
	for _, p := range m.File.Progs {
		if p.Type != elf.PT_LOAD || p.Flags&elf.PF_X == 0 {
			continue
		}
		text := m.File.At(p.Vaddr)
		for at := 0; ; at++ {
			i := bytes.IndexByte(text[at:], 0x0f)
			if at += i; i < 0 {
				break
			}
			if isOutside(text[at:]) {
				if start, ok := instructionAround(m, p.Vaddr+uint64(at)); ok {
					addrs = append(addrs, start+m.Bias)
				}
			}
		}
	}
	return addrs
}

// instructionAround returns the start of the instruction whose opcode is at addr, if there is one.
func instructionAround(m *debuginfo.Module, addr uint64) (uint64, bool) {
	function, ok := m.Frames().Function(addr)
	if s := m.SymbolAt(addr + m.Bias); !ok && s != nil {
		function.Low, ok = s.Addr, s.IsFunc()
	}
	for pc := function.Low; ok && pc <= addr; {
		code := m.File.At(pc)
		if addr-pc < 3 && !slices.ContainsFunc(code[:addr-pc], func(b byte) bool { return b != 0x66 && b != 0xf3 && b&0xf0 != 0x40 }) {
			return pc, true
		}
		in, err := x86.Decode(code, pc, 64)
		pc, ok = pc+uint64(in.Len), err == nil
	}
	return 0, false
}

// trapOutside keeps a breakpoint on each of those instructions.
func (r *Recording) trapOutside() (err error) {
	now := r.t.Program.Modules()
	if slices.Equal(now, r.scanned) {
		return nil
	}
	if r.traps == nil {
		r.traps = map[uint64]*control.Breakpoint{}
	}
	for addr, b := range r.traps {
		if len(b.Addresses()) == 0 { // its library has gone
			delete(r.traps, addr)
			err = errors.Join(err, b.Remove())
		}
	}
	for _, m := range now {
		if m.File == nil || m == r.vdso() || slices.Contains(r.scanned, m) {
			continue
		}
		for _, addr := range outsideInstructions(m) {
			b, failed := r.t.When(addr, nil, func(*control.Frame) error { return nil })
			r.traps[addr], err = b, errors.Join(err, failed)
		}
	}
	r.scanned = slices.Clone(now)
	return err
}

func (r *Recording) releaseOutside() (err error) {
	for b := range maps.Values(r.traps) {
		err = errors.Join(err, b.Remove())
	}
	return err
}

// runOutside records or replays the instruction whose breakpoint the thread is about to pass, if it is one of those.
func (r *Recording) runOutside() error {
	p := r.process()
	if len(r.traps) == 0 || r.call != nil && !r.InPast() || len(p.Queued()) > 0 {
		return nil
	}
	regs, err := p.Threads()[0].Regs()
	if err != nil || r.traps[regs.Values[rip]] == nil {
		return err
	}
	now, err := p.Context()
	if err != nil || !now.Passed {
		return err
	}
	pc := now.Values[rip]
	if !r.InPast() {
		e := &event{kind: instruction, pc: pc}
		if err = p.Execute(); err == nil {
			if e.after, err = p.Context(); err == nil {
				e.after.Vectors = nil
				r.add(e)
			}
		}
		return err
	}
	e := r.next()
	if e == nil || e.kind != instruction || e.pc != pc {
		return r.diverged(fmt.Sprintf("read the processor's clock or state at %#x", pc))
	}
	if r.t.Stepping() {
		p.StepNext(nil)
		p.Requeue(target.Stop{Kind: target.Stepped, Thread: p.Threads()[0]})
	}
	return r.apply(e)
}
