package bpf

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/code/ir"
	"github.com/cqct/cqct/internal/debuginfo"
	"github.com/cqct/cqct/internal/probe/tracing"
)

// An unwinder is the call-frame information that the prelude's __unwind walks by. Each page of a file's code
// has a run of rules, each with its offset in the page in its low 12 bits; a hash finds the run from a process's page.
type unwinder struct {
	pages, rules *ebpf.Map
	data         []byte
	used         uint64
	files        map[string]map[uint64]uint64 // the runs of each page: the first rule, and the end in the upper half
	processes    map[int][][2]uint64
}

const pageBits, maxRules = 12, 1 << 20

func (e *Engine) unwinder() *unwinder {
	if e.stacks == nil {
		rules := e.array(8*maxRules, 1, mappable)
		e.stacks = &unwinder{pages: e.hash(16, 8, 1<<18), rules: rules, data: e.mapped(rules, 0, 8*maxRules, writable),
			files: map[string]map[uint64]uint64{}, processes: map[int][][2]uint64{}}
	}
	return e.stacks
}

// unwindRow finds a rule, by a binary search that has no branches.
func (g *generator) unwindRow(e *ir.Expr) {
	u := g.unwinder()
	pc, key := g.kept(e.Args[0]), g.temporary(16)
	g.do(asm.RSh.Imm(asm.R0, pageBits))
	g.put(key+8, asm.R0)
	g.ids()
	g.do(asm.RSh.Imm(asm.R0, 32))
	g.put(key, asm.R0)
	g.onKey(u.pages, key, asm.FnMapLookupElem)
	rule := func(index asm.Register) {
		g.do(asm.Mov.Reg(asm.R4, index), asm.And.Imm(asm.R4, maxRules-1), asm.LSh.Imm(asm.R4, 3), asm.Mov.Reg(asm.R0, asm.R9), asm.Add.Reg(asm.R0, asm.R4), asm.LoadMem(asm.R0, asm.R0, 0, asm.DWord))
	}
	g.when(asm.R0, asm.JNE, 0, func() {
		g.get(asm.R8, pc)
		g.do(asm.LoadMem(asm.R1, asm.R0, 0, asm.Word), asm.LoadMem(asm.R2, asm.R0, 4, asm.Word), asm.And.Imm(asm.R8, 1<<pageBits-1), asm.Add.Imm(asm.R8, 1), asm.LoadMapValue(asm.R9, u.rules.FD(), 0))
		for step := int32(1 << (pageBits - 1)); step > 0; step /= 2 {
			g.do(asm.Mov.Reg(asm.R3, asm.R1), asm.Add.Imm(asm.R3, step))
			rule(asm.R3)
			// Both differences are negative if the rule is in the run and starts at or before pc.
			g.do(asm.And.Imm(asm.R0, 1<<pageBits-1), asm.Sub.Reg(asm.R0, asm.R8), asm.Sub.Reg(asm.R3, asm.R2), asm.And.Reg(asm.R0, asm.R3),
				asm.RSh.Imm(asm.R0, 63), asm.Mul.Imm(asm.R0, step), asm.Add.Reg(asm.R1, asm.R0))
		}
		rule(asm.R1)
	})
}

func (u *unwinder) load(m *debuginfo.Module) (map[uint64]uint64, error) {
	type span struct{ low, high, rule uint64 }
	var spans []span
	for r, row := range m.Frames().Rows {
		spans = append(spans, span{r.Low, r.High, tracing.PackRule(row)})
	}
	slices.SortFunc(spans, func(a, b span) int { return cmp.Compare(a.low, b.low) })
	runs, last := map[uint64]uint64{}, uint64(0)
	put := func(addr, rule uint64) {
		if _, begun := runs[addr>>pageBits]; !begun {
			runs[addr>>pageBits] = u.used
		} else if rule == last {
			return
		}
		if u.used < maxRules {
			binary.LittleEndian.PutUint64(u.data[8*u.used:], rule|addr&(1<<pageBits-1))
			u.used, last = u.used+1, rule
			runs[addr>>pageBits] = u.used<<32 | runs[addr>>pageBits]&(1<<32-1)
		}
	}
	for i, s := range spans {
		if _, begun := runs[s.low>>pageBits]; !begun && s.low&(1<<pageBits-1) != 0 {
			put(s.low>>pageBits<<pageBits, 0)
		}
		for at := s.low; at < s.high && m.File.IsCode(s.low) && s.high-s.low < 1<<26; at = (at>>pageBits + 1) << pageBits {
			put(at, s.rule)
		}
		if i+1 == len(spans) || spans[i+1].low >= s.high+16 { // less is only padding
			put(s.high, 0)
		}
	}
	if u.used == maxRules {
		return nil, fmt.Errorf("no room for the call-frame information of %s; stacks go through it by frame pointers", m.Name())
	}
	return runs, nil
}

// Unwinds reports whether any program that has been prepared walks the stacks of processes.
func (e *Engine) Unwinds() bool { return e.stacks != nil }

// Unwind lets those programs walk a process's stacks through a module.
func (e *Engine) Unwind(pid int, m *debuginfo.Module) (err error) {
	defer catch(&err)
	u := e.stacks
	if m.File == nil || m.File.Arch != arch.AMD64 {
		return nil
	}
	file := m.Path + string(m.File.BuildID())
	if u.files[file] == nil {
		if u.files[file], err = u.load(m); err != nil {
			return err
		}
	}
	var keys [][2]uint64
	var runs []uint64
	for page, run := range u.files[file] {
		keys, runs = append(keys, [2]uint64{uint64(pid), page + m.Bias>>pageBits}), append(runs, run)
	}
	if u.processes[pid] = append(u.processes[pid], keys...); keys != nil {
		_, err = u.pages.BatchUpdate(keys, runs, nil)
	}
	return err
}

func (u *unwinder) forget(pid int) {
	for _, key := range u.processes[pid] {
		_ = u.pages.Delete(key) // two modules may have had it in turn
	}
	delete(u.processes, pid)
}
