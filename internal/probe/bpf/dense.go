package bpf

import (
	"encoding/binary"
	"math/bits"
	"slices"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"

	"github.com/cqct/cqct/internal/code/ir"
	"github.com/cqct/cqct/internal/probe/report"
	"github.com/cqct/cqct/internal/probe/tracing"
)

// A dense aggregation has only sums, and no keys but parts of the probe's name, so it needs neither a hash nor epochs.
// Each CPU has an array of cells: one for each probe, or one for each label of quantize, or just one.
type dense struct {
	*ebpf.Map
	agg    *tracing.Agg
	narrow []int64
	seen   []byte
}

// The top bits of a label times spread are its cell. The multiplier was searched for, to give each label of quantize its own.
const spread, spreadBits = 0xcacdcf758d07675, 9

// The bounds of one CPU's array. The least is a cache line, so that CPUs share none.
const minDense, maxDense = 64, 64 << 10

func cellSize(a *tracing.Agg) int64 { return 8 * int64(len(a.Words)) }

// denseSize returns how many bytes a CPU needs for the cells that an update can reach, or 0 if it needs a hash.
// It must count something, since a cell that stays zero would make no row.
func (e *Engine) denseSize(update *ir.Expr) int64 {
	a := tracing.AggOf(update)
	first := update.Args[len(a.Keys)+1]
	switch {
	case a.Parms != nil || slices.Contains(a.Words, tracing.Greatest) || !first.IsInt() || first.N <= 0:
	case len(a.Keys) == 0 && a.Func == "quantize":
		return 8 << spreadBits
	case len(a.Keys) == 0:
		return minDense
	case a.Func != "quantize" && slices.Max(a.Narrow) < 8:
		// A power of two leaves room for the probes of late libraries.
		if size := int64(1) << bits.Len64(uint64(int64(len(e.Program.Probes)+1)*cellSize(a))); size <= maxDense {
			return max(size, minDense)
		}
	}
	return 0
}

func (e *Engine) denseOf(a *tracing.Agg, size int64) *dense {
	for _, d := range e.dense {
		if d.agg == a && int64(d.ValueSize()) >= size {
			return d
		}
	}
	cpus := ebpf.MustPossibleCPU()
	e.dense = append(e.dense, &dense{e.array(size, cpus, 0), a, slices.Clone(a.Narrow), make([]byte, size*int64(cpus))})
	return e.dense[len(e.dense)-1]
}

// denseCell sets R0 to the cell of the probe, or of the label at a place in the frame; or to 0.
func (g *generator) denseCell(d *dense, label int64) {
	g.do(asm.FnGetSmpProcessorId.Call())
	cpu := g.temporary(8)
	g.put(cpu, asm.R0)
	switch g.onKey(d.Map, cpu, asm.FnMapLookupElem); {
	case len(d.agg.Keys) > 0:
		g.when(asm.R0, asm.JNE, 0, func() {
			g.get(asm.R1, atProbe)
			g.do(asm.Mul.Imm(asm.R1, int32(cellSize(d.agg))), asm.Mov.Reg(asm.R2, asm.R0), asm.Mov.Imm(asm.R0, 0))
			g.when(asm.R1, asm.JLE, int64(d.ValueSize())-cellSize(d.agg), func() { g.do(asm.Mov.Reg(asm.R0, asm.R2), asm.Add.Reg(asm.R0, asm.R1)) })
		})
	case d.agg.Func == "quantize":
		g.when(asm.R0, asm.JNE, 0, func() {
			g.get(asm.R1, label)
			g.set(asm.R2, spread)
			g.do(asm.Mul.Reg(asm.R1, asm.R2), asm.RSh.Imm(asm.R1, 64-spreadBits), asm.LSh.Imm(asm.R1, 3), asm.Add.Reg(asm.R0, asm.R1))
		})
	}
}

func (e *Engine) syncDense(d *dense) {
	for cpu := range int(d.MaxEntries()) {
		now, _ := d.LookupBytes(uint32(cpu)) // an array has every element
		seen, size := d.seen[cpu*len(now):], cellSize(d.agg)
		take := func(at, label int64, probe *tracing.Probe) {
			if at+size > int64(len(now)) || slices.Equal(now[at:][:size], seen[at:][:size]) {
				return
			}
			words, keys := make([]int64, len(d.agg.Words)), make([]report.Value, len(d.narrow))
			for i := range int64(len(words)) {
				words[i] = int64(binary.LittleEndian.Uint64(now[at+8*i:]) - binary.LittleEndian.Uint64(seen[at+8*i:]))
			}
			for i, narrow := range d.narrow {
				keys[i] = e.nameKey(d.agg.Keys[i], probe, narrow)
			}
			e.Report.Table(d.agg).Merge(keys, label, words)
		}
		switch {
		case len(d.agg.Keys) > 0:
			for _, p := range e.Program.Probes {
				take(int64(p.ID)*size, 0, p)
			}
		case d.agg.Func == "quantize":
			labels := []int64{0}
			for i := range 63 {
				labels = append(labels, 1<<i, -1<<i)
			}
			for _, label := range labels {
				take(int64(8*(uint64(label)*spread>>(64-spreadBits))), label, nil)
			}
		default:
			take(0, 0, nil)
		}
		copy(seen, now)
	}
}
