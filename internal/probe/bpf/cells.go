package bpf

import (
	"encoding/binary"
	"slices"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/cilium/ebpf"

	"github.com/cqct/cqct/internal/probe/report"
	"github.com/cqct/cqct/internal/probe/tracing"
)

// cells is an aggregation in the kernel. A key is an epoch and a CPU, a bucket, and the script's keys. The kernel only ever adds to a
// cell, and the tracer takes what is new in it, so no update is lost. Clearing starts a new epoch, and old cells go once nothing can be using them.
type cells struct {
	*ebpf.Map
	agg    *tracing.Agg
	narrow []int64
	seen   map[string][]int64
}

const cellHeader = 16

func (c *cells) width(key int) int64 { return max(c.narrow[key], 8) }

func (e *Engine) cellsOf(a *tracing.Agg) *cells {
	for _, c := range e.cells {
		if c.agg == a && slices.Equal(c.narrow, a.Narrow) {
			return c
		}
	}
	c, size := &cells{agg: a, narrow: slices.Clone(a.Narrow), seen: map[string][]int64{}}, int64(cellHeader)
	for i := range a.Keys {
		size += c.width(i)
	}
	entries := e.Program.Options.Number("aggsize") / 32
	if len(a.Keys) == 0 && a.Parms == nil {
		entries = min(entries, 4096*int64(ebpf.MustPossibleCPU()))
	}
	c.Map, e.cells = e.hash(size, 8*int64(len(a.Words)), entries), append(e.cells, c)
	return c
}

func (e *Engine) word(offset int64) *atomic.Int64 {
	return (*atomic.Int64)(unsafe.Pointer(&e.Globals[offset]))
}

// grace is how long a clause may take to finish with a cell.
const grace = 200 * time.Millisecond

// Cleared starts a new epoch.
func (e *Engine) Cleared() {
	if epoch := e.word(tracing.Epoch).Add(1); e.retiring == 0 {
		e.retiring, e.retires = epoch, time.Now().Add(grace)
	}
}

// Sync brings the consumer's aggregations up to date.
func (e *Engine) Sync() {
	before := int64(0)
	if e.retiring != 0 && time.Now().After(e.retires) {
		before, e.retiring = e.retiring, 0
	}
	for _, d := range e.dense {
		e.syncDense(d)
	}
	for _, c := range e.cells {
		var old [][]byte
		e.each(c.Map, func(key, value []byte) {
			if e.merge(c, key, value); int64(binary.LittleEndian.Uint32(key)) < before {
				old = append(old, slices.Clone(key))
			}
		})
		for _, key := range old {
			delete(c.seen, string(key))
			_ = c.Delete(key) // only we delete, so it is there
		}
	}
}

// nameKey returns a key that is part of a probe's name.
func (e *Engine) nameKey(s tracing.Slot, p *tracing.Probe, narrow int64) report.Value {
	text := p.Field(narrow - 1)
	return report.Value{Slot: s, S: text[:min(int64(len(text)), e.Program.Options.Number("strsize"))]}
}

func (e *Engine) merge(c *cells, key, value []byte) {
	words := make([]int64, len(c.agg.Words))
	for i := range words {
		words[i] = int64(binary.LittleEndian.Uint64(value[8*i:]))
	}
	last := c.seen[string(key)]
	if slices.Equal(words, last) {
		return
	}
	c.seen[string(key)] = slices.Clone(words)
	for i := range last {
		if c.agg.Words[i] == tracing.Sum {
			words[i] -= last[i]
		}
	}
	keys, rest := make([]report.Value, len(c.agg.Keys)), key[cellHeader:]
	for i, s := range c.agg.Keys {
		if c.narrow[i] < 8 {
			keys[i] = e.nameKey(s, e.Program.Probes[binary.LittleEndian.Uint64(rest)-1], c.narrow[i])
		} else {
			keys[i] = e.Report.Decode(s, rest[:c.width(i)])
		}
		rest = rest[c.width(i):]
	}
	e.Report.Table(c.agg).Merge(keys, int64(binary.LittleEndian.Uint64(key[8:])), words)
}
