package value

import (
	"errors"
	"iter"
	"math/bits"
	"unsafe"

	"github.com/cqct/cqct/internal/bulk"
)

// A Table maps keys to values and remembers the order of insertion.
type Table struct {
	Header
	Rule Rule // by which keys compare

	// Default, unless it is nil, is stored under a key that is looked up and missing. A procedure is called for the value.
	Default Value

	// Private is set on records, files and handles.
	Private *Private

	// View, if set, makes the table a window on something else.
	View View

	entries []entry
	hashes  []uint32 // of the entries
	index   []uint32 // by open addressing: 0 for free, or 1 + a position in entries
	count   int
	first   int // the entries before it are all deleted
}

// Private describes a table that stands for something else. It can be indexed but not enumerated.
type Private struct {
	Name string

	// Format, if it is a procedure, prints the table.
	Format Value

	// Record is the descriptor of a record.
	Record *Table

	// Class supplies methods, which the dot finds before any entry.
	Class Class

	// Host is the Go object behind the table, such as a file.
	Host any
}

// A View keeps a table in step with what it shows.
type View interface {
	// Refresh is called before the table is read: for one key, or with all set for every key.
	Refresh(t *Table, key Value, all bool)
	// Stored is called when a key is set.
	Stored(key, v Value)
}

// An entry is half a cache line, since a large table spends its time in misses.
type entry struct{ key, val Value }

// deleted is what is left of an entry that was removed. No program has its key.
var deleted = entry{key: Value{N: 1}}

func (e *entry) live() bool { return e.key != deleted.key }

// NewTable returns an empty table whose keys compare by equal.
func NewTable() *Table { return &Table{Header: Header{KTable}} }

// NewHandle returns a private table that stands for a Go object and has the methods of a class.
func NewHandle(name string, class Class, host any) *Table {
	t := NewTable()
	t.Private = &Private{Name: name, Class: class, Host: host}
	return t
}

// Host returns the Go object behind a handle or a domain, or nil.
func (v Value) Host() any {
	switch v.Kind() {
	case KTable:
		if p := v.Table().Private; p != nil {
			return p.Host
		}
	case KDomain:
		if d := v.Domain(); d.Host != nil {
			return d.Host
		}
		return v.Domain().Space.Host
	case KSpace:
		return v.Space().Host
	}
	return nil
}

// Len returns the number of keys.
func (t *Table) Len() int {
	if t.View != nil {
		t.View.Refresh(t, Nil, true)
	}
	return t.count
}

// home takes a hash's top bits, by which mix spreads consecutive keys with hardly a collision.
func (t *Table) home(hash uint32) uint32 { return uint32(uint64(hash) * uint64(len(t.index)) >> 32) }

// find returns the place in the index of a key, or -1, and its hash.
func (t *Table) find(key Value) (at int, hash uint32) {
	if key.Kind() == KCvalue && key.Shape().Rep != f32 {
		hash = mix(key.N)
	} else {
		hash = t.Rule.Hash(key)
	}
	if len(t.index) == 0 {
		return -1, hash
	}
	mask := uint32(len(t.index) - 1)
	for i := t.home(hash); t.index[i] != 0; i = (i + 1) & mask {
		if e := &t.entries[t.index[i]-1]; e.key == key {
			return int(i), hash
		} else if t.hashes[t.index[i]-1] == hash && e.live() {
			if same, _ := t.Rule.Same(e.key, key); same { // keys too deep to compare count as different
				return int(i), hash
			}
		}
	}
	return -1, hash
}

// Probe looks in the first place for an integer key. It returns where the value is if the key is
// there, and otherwise whether the table is sure to lack it. The interpreter's inner loop needs it inlined.
func (t *Table) Probe(key Value) (_ *Value, absent bool) {
	if i := int(uint64(mix(key.N)) * uint64(len(t.index)) >> 32); i < len(t.index) {
		if at := uint(t.index[i] - 1); at < uint(len(t.entries)) && t.entries[at].key == key {
			return &t.entries[at].val, false
		}
		return nil, t.index[i] == 0
	}
	return nil, true
}

// Full reports whether the table must be rebuilt to take another key.
func (t *Table) Full() bool { return len(t.entries) == cap(t.entries) }

// Claim adds an integer key that Probe found absent from a table that is not Full, and returns where its value goes. It must be inlined too.
func (t *Table) Claim(key Value) *Value {
	n, hash := len(t.entries), mix(key.N)
	t.entries = t.entries[:n+1]
	e := &t.entries[n]
	e.key, t.hashes[n], t.index[uint64(hash)*uint64(len(t.index))>>32] = key, hash, uint32(n+1)
	t.count++
	return &e.val
}

// Get returns the value under key, and whether there is one.
func (t *Table) Get(key Value) (Value, bool) {
	if t.View != nil {
		t.View.Refresh(t, key, false)
	}
	if at, _ := t.find(key); at >= 0 {
		return t.entries[t.index[at]-1].val, true
	}
	return Nil, false
}

// Look returns t[key].
func (w *World) Look(t *Table, key Value) (_ Value, err error) {
	v, ok := t.Get(key)
	switch {
	case ok:
	case !t.Default.IsNil():
		if v = t.Default; v.IsProc() {
			if v, err = w.Call(v); err != nil {
				return Nil, err
			}
		}
		t.Set(key, v)
	case t.Private != nil && t.Private.Record != nil:
		return Nil, errors.New("record has no such field")
	}
	return v, nil
}

// Room says if another key would take the table past MaxElements, or past what the system will give.
func (t *Table) Room() error {
	if !t.Full() {
		return nil
	}
	if err := CheckElements(uint64(t.count) + 1); err != nil {
		return err
	}
	return bulk.Check(uint64(t.nextSize()) * entryCost)
}

// entryCost is the bytes of an entry, its hash and its two places in the index.
const entryCost = uint64(unsafe.Sizeof(entry{}) + 12)

// RoomForCopy says if the system would refuse a copy of the entries.
func (t *Table) RoomForCopy() error { return bulk.Check(uint64(t.count) * 2 * entryCost) }

// Set stores v under key. An existing entry keeps its key and its place.
func (t *Table) Set(key, v Value) {
	if t.View != nil {
		t.View.Stored(key, v)
	}
	at, hash := t.find(key)
	if at >= 0 {
		t.entries[t.index[at]-1].val = v
		return
	}
	if t.Full() {
		t.rebuild()
	}
	t.add(entry{key, v}, hash)
	t.count++
}

func (t *Table) add(e entry, hash uint32) {
	t.hashes[len(t.entries)] = hash
	t.entries = append(t.entries, e)
	mask := uint32(len(t.index) - 1)
	i := t.home(hash)
	for t.index[i] != 0 {
		i = (i + 1) & mask
	}
	t.index[i] = uint32(len(t.entries))
}

// nextSize is a power of two, with room for at least a third as many entries again.
// A table whose count hovers keeps its size, and so allocates nothing.
func (t *Table) nextSize() int {
	if size := cap(t.entries); t.count > size/4 && t.count < size/4*3 {
		return size
	}
	return max(4, 1<<bits.Len(uint(t.count+t.count/2)))
}

// rebuild drops the deleted entries and makes room for more.
func (t *Table) rebuild() {
	size := t.nextSize()
	old, hashes := t.entries, t.hashes
	if size == cap(old) {
		t.entries = old[:0]
		clear(t.index)
	} else {
		words := make([]uint32, 3*size)
		t.entries, t.hashes, t.index = bulk.Make[entry](size)[:0], words[:size], words[size:]
	}
	t.first = 0
	for i, e := range old {
		if e.live() {
			t.add(e, hashes[i])
		}
	}
	if size == cap(old) {
		clear(t.entries[len(t.entries):size])
	}
}

// Delete removes key, if the table has it.
func (t *Table) Delete(key Value) {
	at, _ := t.find(key)
	if at < 0 {
		return
	}
	t.entries[t.index[at]-1] = deleted
	t.count--
	// The keys that had to pass this place move up (Knuth's algorithm 6.4R). A mark here would keep Probe from answering.
	mask := len(t.index) - 1
	for next := (at + 1) & mask; t.index[next] != 0; next = (next + 1) & mask {
		if home := int(t.home(t.hashes[t.index[next]-1])); (next-home)&mask >= (next-at)&mask {
			t.index[at], at = t.index[next], next
		}
	}
	t.index[at] = 0
}

// Pop removes and returns the oldest entry.
func (t *Table) Pop() (key, v Value, ok bool) {
	for ; t.first < len(t.entries); t.first++ {
		if e := &t.entries[t.first]; e.live() {
			key, v, *e = e.key, e.val, deleted
			t.count--
			return key, v, true
		}
	}
	return Nil, Nil, false
}

// All yields the entries, oldest first. The table should not change meanwhile.
func (t *Table) All() iter.Seq2[Value, Value] {
	if t.View != nil {
		t.View.Refresh(t, Nil, true)
	}
	return func(yield func(Value, Value) bool) {
		for _, e := range t.entries {
			if e.live() && !yield(e.key, e.val) {
				return
			}
		}
	}
}

// Copy returns a plain table with the same entries, key rule and default.
func (t *Table) Copy() *Table {
	c := NewTable()
	c.Rule, c.Default = t.Rule, t.Default
	for k, v := range t.All() {
		c.Set(k, v)
	}
	return c
}

// Field returns the value under a string key, or nil.
func (t *Table) Field(key string) Value {
	v, _ := t.Get(String(key))
	return v
}
