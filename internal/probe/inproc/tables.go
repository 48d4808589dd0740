package inproc

import (
	"bytes"
	"encoding/binary"
	"errors"
	"slices"

	"github.com/cqct/cqct/internal/code/eval"
	"github.com/cqct/cqct/internal/probe/tracing"
)

// This file is the tracer's own use of the tables.

// tableOf returns the table of an array, or nil if the shared memory has no room for it.
func (e *Engine) tableOf(v *tracing.Var) *table {
	e.mu.Lock()
	defer e.mu.Unlock()
	t, known := e.tables[v]
	if !known {
		if t = newTable(v, e.tablesUsed); t.at+t.size() > e.seatsAt {
			t = nil
		} else {
			e.tablesUsed += t.size()
		}
		e.tables[v] = t
	}
	return t
}

// pack cuts each string of a key after the word that has its NUL.
func pack(slots []tracing.Slot, key []byte) (packed []byte) {
	for _, s := range slots {
		size := s.Size
		if s.Kind == tracing.String {
			size = tracing.Align(int64(bytes.IndexByte(key, 0) + 1))
		}
		packed, key = append(packed, key[:size]...), key[s.Size:]
	}
	return packed
}

// packedSize returns how much of some data a packed slot takes, or 0 if that is not whole.
func packedSize(s tracing.Slot, data []byte) int64 {
	size := s.Size
	if s.Kind == tracing.String {
		size = tracing.Align(int64(bytes.IndexByte(data[:min(size, int64(len(data)))], 0) + 1))
	}
	if size > int64(len(data)) {
		return 0
	}
	return size
}

// unpack undoes pack, or returns nil.
func unpack(slots []tracing.Slot, packed []byte) (key []byte) {
	for _, s := range slots {
		size := packedSize(s, packed)
		if size == 0 {
			return nil
		}
		key, packed = slices.Concat(key, packed[:size], make([]byte, s.Size-size)), packed[size:]
	}
	return key
}

// A visit is one run of a table's code in the tracer. It sees that table at address 0, and its own operands from private on.
type visit struct {
	table    memory
	operands memory // a result, the length of the key, the value, and the key
	budget   int    // of accesses, since a target may have made a chain endless
}

const private = 1 << 62

var errDamaged = errors.New("the table is damaged")

func (v *visit) at(addr uint64) (memory, error) {
	m := v.table
	if addr >= private {
		m, addr = v.operands, addr-private
	}
	v.budget--
	if v.budget < 0 || addr%8 != 0 || addr >= uint64(len(m)) {
		return nil, errDamaged
	}
	return m[addr:], nil
}

// Read implements eval.Thread, as do Write and Register. The code uses only whole words.
func (v *visit) Read(addr uint64, p []byte) error {
	m, err := v.at(addr)
	if err == nil {
		binary.LittleEndian.PutUint64(p, m.word(0).Load())
	}
	return err
}

func (v *visit) Write(addr uint64, p []byte) error {
	m, err := v.at(addr)
	if err == nil {
		m.word(0).Store(binary.LittleEndian.Uint64(p))
	}
	return err
}

func (v *visit) Register(int) (int64, error) { return 0, errors.ErrUnsupported }

func (v *visit) run(code expr) bool {
	m := &eval.Machine{Thread: v}
	m.Extension = func(e expr) eval.Value {
		if e.Text == nameTrusted {
			return m.Eval(e.Args[0])
		}
		return m.Strictly(e, func(e expr, args []eval.Value) eval.Value {
			place, err := v.at(uint64(args[0].N))
			switch {
			case err != nil:
				return m.Refuse(e, err.Error())
			case e.Text == nameAdd:
				return eval.Value{N: int64(place.word(0).Add(uint64(args[1].N))) - args[1].N}
			case place.word(0).CompareAndSwap(uint64(args[1].N), uint64(args[2].N)):
				return eval.Value{N: 1}
			}
			return eval.Value{}
		})
	}
	_, ok := m.Run(code)
	return ok
}

// An operation is one of an access's methods, which takes the address for its result.
type operation struct {
	table *table
	name  string
}

// operate runs an operation, and returns its result and the value that it leaves.
func (e *Engine) operate(m memory, t *table, name string, write func(access, expr) expr, key, value []byte) (result bool, _ []byte) {
	e.mu.Lock()
	code := e.operations[operation{t, name}]
	if code == nil {
		code = write(access{t, zero, num(private + 16 + t.Size), num(private + 8).At(8), num(private + 16)}, num(private))
		e.operations[operation{t, name}] = code
	}
	e.mu.Unlock()
	key = pack(t.Keys, key)
	v := &visit{table: m[t.at:][:t.size()], operands: make(memory, 16+t.Size+t.keySize), budget: 1<<16 + 64*int(t.rowSize())}
	v.operands.word(8).Store(uint64(len(key)))
	copy(v.operands[16:], value)
	copy(v.operands[16+t.Size:], key)
	if !v.run(code) {
		e.damaged.Add(1)
		return false, nil
	}
	return v.operands.word(0).Load() != 0, v.operands[16:][:t.Size]
}

// Get implements eval.Tables, as do Set, Delete and Keys.
func (e *Engine) Get(v *tracing.Var, key []byte) []byte {
	t := e.tableOf(v)
	if t == nil {
		return e.private.Get(v, key)
	}
	if present, value := e.operate(e.variables, t, "get", access.get, key, nil); present {
		return value
	}
	return nil
}

// Set adds or changes a row.
func (e *Engine) Set(v *tracing.Var, key, value []byte) bool {
	t := e.tableOf(v)
	if t == nil {
		return e.private.Set(v, key, value)
	}
	full, _ := e.operate(e.variables, t, "put", access.put, key, value)
	return !full
}

// Delete removes a row.
func (e *Engine) Delete(v *tracing.Var, key []byte) {
	if t := e.tableOf(v); t != nil {
		e.operate(e.variables, t, "remove", access.remove, key, nil)
	} else {
		e.private.Delete(v, key)
	}
}

// Keys lists the rows.
func (e *Engine) Keys(v *tracing.Var) [][]byte {
	t := e.tableOf(v)
	if t == nil {
		return e.private.Keys(v)
	}
	return e.keys(e.variables, t)
}

func (e *Engine) keys(all memory, t *table) (keys [][]byte) {
	// Each row that has ever been used is a candidate, so the many buckets that are empty are not touched.
	m, seen := all[t.at:][:t.size()], map[int64]bool{}
	for n := range int64(min(m.word(tableMade).Load(), uint64(t.maxRows()))) {
		key := unpack(t.Keys, bytes.Clone(m[t.rowsAt()+(n+1)*t.rowSize()+8:][:t.keySize]))
		if key == nil {
			continue
		}
		if bucket := t.bucketOf(pack(t.Keys, key)); !seen[bucket] {
			seen[bucket] = true
			keys = append(keys, e.chain(t, m, bucket)...)
		}
	}
	return keys
}

// bucketOf is what the code of a search works out.
func (t *table) bucketOf(packed []byte) int64 {
	var hash uint64
	for word := range slices.Chunk(packed, 8) {
		hash = uint64(mix(num(int64(hash^hash>>32)), num(int64(binary.LittleEndian.Uint64(word)))).N)
	}
	return int64(hash >> (64 - t.bucketBits))
}

// chain returns the keys that a bucket has at one moment.
func (e *Engine) chain(t *table, m memory, bucket int64) (keys [][]byte) {
	const longest, tries = 256, 1 << 12
	word := m.word(tableHeader + 8*bucket)
	for range tries {
		head := word.Load()
		n := uint64(uint32(head))
		for keys = nil; n != 0 && n <= uint64(t.maxRows()) && len(keys) < longest; {
			row := m[t.rowsAt()+int64(n)*t.rowSize():]
			keys = append(keys, unpack(t.Keys, bytes.Clone(row[8:][:t.keySize])))
			n = row.word(0).Load()
		}
		if word.Load() != head {
			continue
		}
		if n == 0 && !slices.ContainsFunc(keys, func(key []byte) bool { return key == nil }) {
			return keys
		}
		break
	}
	e.damaged.Add(1)
	return nil
}
