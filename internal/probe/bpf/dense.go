package bpf

import (
	"encoding/binary"
	"slices"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"

	"github.com/cqct/cqct/internal/probe/ir"
)

// A dense aggregation has no keys and only sums, so it needs neither a hash nor epochs: each CPU has an array of cells.
type dense struct {
	*ebpf.Map
	agg  *ir.Agg
	seen []byte
}

// The top bits of a label times spread are its cell. The multiplier was searched for, to give each label of quantize its own.
const spread, spreadBits = 0xcacdcf758d07675, 9

// isDense reports whether an update can go to an array. It must count something, since a cell that stays zero would make no row.
func isDense(e *ir.Expr) bool {
	a := e.Agg
	return len(a.Keys) == 0 && a.Parms == nil && !slices.Contains(a.Words, ir.Greatest) && e.Args[1].IsInt() && e.Args[1].N > 0
}

func (e *Engine) denseOf(a *ir.Agg) *dense {
	for _, d := range e.dense {
		if d.agg == a {
			return d
		}
	}
	size := int64(64) // a cache line, so that CPUs share none
	if a.Func == "quantize" {
		size = 8 << spreadBits
	}
	e.dense = append(e.dense, &dense{e.array(size, ebpf.MustPossibleCPU(), 0), a, make([]byte, size*int64(ebpf.MustPossibleCPU()))})
	return e.dense[len(e.dense)-1]
}

// denseCell sets R0 to the cell of the label at a place in the frame, or to 0.
func (g *generator) denseCell(a *ir.Agg, label int64) {
	g.do(asm.FnGetSmpProcessorId.Call())
	cpu := g.temporary(8)
	g.put(cpu, asm.R0)
	if g.onKey(g.denseOf(a).Map, cpu, asm.FnMapLookupElem); a.Func == "quantize" {
		g.when(asm.R0, asm.JNE, 0, func() {
			g.get(asm.R1, label)
			g.set(asm.R2, spread)
			g.do(asm.Mul.Reg(asm.R1, asm.R2), asm.RSh.Imm(asm.R1, 64-spreadBits), asm.LSh.Imm(asm.R1, 3), asm.Add.Reg(asm.R0, asm.R1))
		})
	}
}

func (e *Engine) syncDense(d *dense) {
	labels := []int64{0}
	for i := 0; i < 63 && d.agg.Func == "quantize"; i++ {
		labels = append(labels, 1<<i, -1<<i)
	}
	for cpu := range int(d.MaxEntries()) {
		now, _ := d.LookupBytes(uint32(cpu)) // an array has every element
		seen := d.seen[cpu*len(now):]
		for _, label := range labels {
			at, words := 8*(uint64(label)*spread>>(64-spreadBits)), make([]int64, len(d.agg.Words))
			for i := range uint64(len(words)) {
				words[i] = int64(binary.LittleEndian.Uint64(now[at+8*i:]) - binary.LittleEndian.Uint64(seen[at+8*i:]))
			}
			if slices.ContainsFunc(words, func(w int64) bool { return w != 0 }) {
				e.Report.Table(d.agg).Merge(nil, label, words)
			}
		}
		copy(seen, now)
	}
}
