package bpf

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/bits"
	"os"
	"reflect"
	"slices"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/cqct/cqct/internal/probe/ir"
	"github.com/cqct/cqct/internal/probe/report"
)

// The flags of a map.
const noPrealloc, mappable = 1, 1 << 10

func (e *Engine) newMap(spec *ebpf.MapSpec) *ebpf.Map {
	m, err := ebpf.NewMap(spec)
	e.must(err)
	e.closers = append(e.closers, m)
	return m
}

func (e *Engine) array(size int64, entries int, flags uint32) *ebpf.Map {
	return e.newMap(&ebpf.MapSpec{Type: ebpf.Array, KeySize: 4, ValueSize: uint32(size), MaxEntries: uint32(entries), Flags: flags})
}

func (e *Engine) hash(key, value, entries int64) *ebpf.Map {
	return e.newMap(&ebpf.MapSpec{Type: ebpf.Hash, KeySize: uint32(key), ValueSize: uint32(value), MaxEntries: uint32(max(entries, 1)), Flags: noPrealloc})
}

func (e *Engine) mapped(m *ebpf.Map, offset, size int64, writable bool) []byte {
	data, err := unix.Mmap(m.FD(), offset, int(size), unix.PROT_READ|map[bool]int{true: unix.PROT_WRITE}[writable], unix.MAP_SHARED)
	e.must(err)
	e.mappings = append(e.mappings, data)
	return data
}

// lazily makes a map when it is first needed.
func lazily(m **ebpf.Map, make func() *ebpf.Map) *ebpf.Map {
	if *m == nil {
		*m = make()
	}
	return *m
}

// members has the tasks that descend from the target.
func (e *Engine) members() *ebpf.Map {
	return lazily(&e.family, func() *ebpf.Map { return e.hash(8, 8, 1<<15) })
}

// selves has the self-> variables of each task, with room for those that a library's probes may add.
func (e *Engine) selves() *ebpf.Map {
	return lazily(&e.threads, func() *ebpf.Map {
		return e.hash(8, e.Program.SelfSize+map[bool]int64{true: 2 * e.Program.StringSize()}[e.Growing], e.Program.Options.Number("dynvarsize")/32)
	})
}

func (e *Engine) namesMap() *ebpf.Map {
	return lazily(&e.names, func() *ebpf.Map { return e.hash(8, e.Program.StringSize(), int64(max(4*len(e.Program.Probes), 1<<16))) })
}

// table returns the map of an associative array. What the tracer's own clauses have stored so far goes in.
func (e *Engine) table(v *ir.Var) *ebpf.Map {
	if e.tables[v] == nil {
		var size int64
		for _, k := range v.Keys {
			size += k.Size
		}
		e.tables[v] = e.hash(size, v.Size, v.Capacity)
		for key, value := range e.private[v] {
			e.must(e.tables[v].Put([]byte(key), value))
		}
	}
	return e.tables[v]
}

// Get implements eval.Tables, as do the three methods below. An array that no clause in the kernel uses stays in the tracer.
func (e *Engine) Get(v *ir.Var, key []byte) []byte {
	if m := e.tables[v]; m != nil {
		value, _ := m.LookupBytes(key) // a key of the right size is there or not
		return value
	}
	return e.private.Get(v, key)
}

// Set adds or changes a row.
func (e *Engine) Set(v *ir.Var, key, value []byte) bool {
	if m := e.tables[v]; m != nil {
		return m.Put(key, value) == nil
	}
	return e.private.Set(v, key, value)
}

// Delete removes a row.
func (e *Engine) Delete(v *ir.Var, key []byte) {
	if m := e.tables[v]; m != nil {
		_ = m.Delete(key) // it need not be there
	}
	e.private.Delete(v, key)
}

// Keys lists the rows.
func (e *Engine) Keys(v *ir.Var) (keys [][]byte) {
	if e.tables[v] == nil {
		return e.private.Keys(v)
	}
	e.each(e.tables[v], func(key, _ []byte) { keys = append(keys, slices.Clone(key)) })
	return keys
}

// asRows returns data as a slice of arrays, which is what a batch operation takes.
func asRows(data []byte, size int) any {
	return reflect.SliceAt(reflect.ArrayOf(size, reflect.TypeFor[byte]()), unsafe.Pointer(&data[0]), len(data)/size).Interface()
}

func (e *Engine) each(m *ebpf.Map, visit func(key, value []byte)) {
	const batch = 512
	k, v := int(m.KeySize()), int(m.ValueSize())
	keys, values := make([]byte, batch*k), make([]byte, batch*v)
	for cursor := new(ebpf.MapBatchCursor); ; {
		n, err := m.BatchLookup(cursor, asRows(keys, k), asRows(values, v), nil)
		for i := range n {
			visit(keys[i*k:][:k], values[i*v:][:v])
		}
		if err != nil {
			if !errors.Is(err, ebpf.ErrKeyNotExist) {
				e.Report.Warn(fmt.Sprint("cannot read all of a table: ", err))
			}
			return
		}
	}
}

// cells is an aggregation in the kernel. A key is an epoch and a CPU, a bucket, and the script's keys. The kernel only ever adds to a
// cell, and the tracer takes what is new in it, so no update is lost. Clearing starts a new epoch, and old cells go once nothing can be using them.
type cells struct {
	*ebpf.Map
	agg    *ir.Agg
	narrow []int64
	seen   map[string][]int64
}

const cellHeader = 16

func (c *cells) width(key int) int64 { return max(c.narrow[key], 8) }

func (e *Engine) cellsOf(a *ir.Agg) *cells {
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
	if epoch := e.word(ir.Epoch).Add(1); e.retiring == 0 {
		e.retiring, e.retires = epoch, time.Now().Add(grace)
	}
}

// Sync brings the consumer's aggregations up to date.
func (e *Engine) Sync() {
	before := int64(0)
	if e.retiring != 0 && time.Now().After(e.retires) {
		before, e.retiring = e.retiring, 0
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
		if c.agg.Words[i] == ir.Sum {
			words[i] -= last[i]
		}
	}
	keys, rest := make([]report.Value, len(c.agg.Keys)), key[cellHeader:]
	for i, s := range c.agg.Keys {
		if c.narrow[i] < 8 {
			text := e.Program.Probes[binary.LittleEndian.Uint64(rest)-1].Field(c.narrow[i] - 1)
			keys[i] = report.Value{Slot: s, S: text[:min(int64(len(text)), e.Program.Options.Number("strsize"))]}
		} else {
			keys[i] = e.Report.Decode(s, rest[:c.width(i)])
		}
		rest = rest[c.width(i):]
	}
	e.Report.Table(c.agg).Merge(keys, int64(binary.LittleEndian.Uint64(key[8:])), words)
}

// A ring is the kernel's ring buffer, which is mapped twice over so that no record wraps.
type ring struct {
	*ebpf.Map
	consumer, producer *atomic.Uint64
	data               []byte
}

func (e *Engine) ringMap() *ebpf.Map {
	if e.ring.Load() == nil {
		page := int64(os.Getpagesize())
		size := max(int64(1)<<bits.Len64(uint64(e.Program.Options.Number("bufsize")-1)), page)
		m := e.newMap(&ebpf.MapSpec{Type: ebpf.RingBuf, MaxEntries: uint32(size)})
		ours, theirs := e.mapped(m, 0, page, true), e.mapped(m, page, page+2*size, false)
		e.ring.Store(&ring{m, (*atomic.Uint64)(unsafe.Pointer(&ours[0])), (*atomic.Uint64)(unsafe.Pointer(&theirs[0])), theirs[page:]})
	}
	return e.ring.Load().Map
}

// Drain gives the consumer the records that are there now.
func (e *Engine) Drain() {
	const header, busy = 8, 1 << 31
	r := e.ring.Load()
	if r == nil {
		return
	}
	for at, end := r.consumer.Load(), r.producer.Load(); at < end; {
		record := r.data[at%uint64(r.MaxEntries()):]
		size := (*atomic.Uint32)(unsafe.Pointer(&record[0])).Load()
		if size&busy != 0 {
			return
		}
		e.Report.Record(record[header:][:size])
		at += header + uint64(ir.Align(int64(size)))
		r.consumer.Store(at)
	}
}

// Wait returns when the ring is filling, or after a time. It may run beside the other methods.
func (e *Engine) Wait(timeout time.Duration) {
	r := e.ring.Load()
	switch {
	case r == nil:
		time.Sleep(timeout)
	case r.producer.Load()-r.consumer.Load() > uint64(r.MaxEntries()/8):
	case r.producer.Load() != r.consumer.Load(): // poll would return at once
		time.Sleep(min(timeout, time.Millisecond))
	default:
		_, _ = unix.Poll([]unix.PollFd{{Fd: int32(r.FD()), Events: unix.POLLIN}}, int(timeout.Milliseconds())) // an interruption only ends it early
	}
}
