package bpf

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"unsafe"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/cqct/cqct/internal/probe/tracing"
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

const writable = unix.PROT_READ | unix.PROT_WRITE

func (e *Engine) mapped(m *ebpf.Map, offset, size int64, protection int) []byte {
	data, err := unix.Mmap(m.FD(), offset, int(size), protection, unix.MAP_SHARED)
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
		size := e.Program.SelfSize
		if e.Growing {
			size += 2 * e.Program.StringSize()
		}
		return e.hash(8, size, e.Program.Options.Number("dynvarsize")/32)
	})
}

func (e *Engine) namesMap() *ebpf.Map {
	return lazily(&e.names, func() *ebpf.Map { return e.hash(8, e.Program.StringSize(), int64(max(4*len(e.Program.Probes), 1<<16))) })
}

// table returns the map of an associative array. What the tracer's own clauses have stored so far goes in.
func (e *Engine) table(v *tracing.Var) *ebpf.Map {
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
func (e *Engine) Get(v *tracing.Var, key []byte) []byte {
	if m := e.tables[v]; m != nil {
		value, _ := m.LookupBytes(key) // a key of the right size is there or not
		return value
	}
	return e.private.Get(v, key)
}

// Set adds or changes a row.
func (e *Engine) Set(v *tracing.Var, key, value []byte) bool {
	if m := e.tables[v]; m != nil {
		return m.Put(key, value) == nil
	}
	return e.private.Set(v, key, value)
}

// Delete removes a row.
func (e *Engine) Delete(v *tracing.Var, key []byte) {
	if m := e.tables[v]; m != nil {
		_ = m.Delete(key) // it need not be there
	}
	e.private.Delete(v, key)
}

// Keys lists the rows.
func (e *Engine) Keys(v *tracing.Var) (keys [][]byte) {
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
