package value

import (
	"errors"
	"iter"
)

// A Table maps keys to values and remembers the order of insertion.
type Table struct {
	Header
	Rule Rule // by which keys compare

	// Missing, if set, answers for a key that the table lacks.
	Missing func(t *Table, key Value) (Value, error)

	// Private is set on records, files and handles.
	Private *Private

	// View, if set, makes the table a window on something else.
	View View

	entries []entry
	index   []int32 // by open addressing: 0 for free, vacated, or 1 + a position in entries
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

type entry struct {
	key, val Value
	hash     uint32
	deleted  bool
}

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

// vacated marks the place in the index of a key that was deleted.
const vacated = -1

// home takes a hash's top bits, by which mix spreads consecutive keys with hardly a collision.
func (t *Table) home(hash uint32) uint32 { return uint32(uint64(hash) * uint64(len(t.index)) >> 32) }

// find returns the place in the index of a key, or nil, and its hash.
func (t *Table) find(key Value) (*int32, uint32) {
	var hash uint32
	if key.Kind() == KCvalue && key.Shape().Rep != f32 {
		hash = mix(key.N)
	} else {
		hash = t.Rule.Hash(key)
	}
	if len(t.index) == 0 {
		return nil, hash
	}
	mask := uint32(len(t.index) - 1)
	for i := t.home(hash); t.index[i] != 0; i = (i + 1) & mask {
		if t.index[i] == vacated {
			continue
		}
		if e := &t.entries[t.index[i]-1]; e.hash == hash && !e.deleted {
			if e.key == key {
				return &t.index[i], hash
			}
			if same, _ := t.Rule.Same(e.key, key); same { // keys too deep to compare count as different
				return &t.index[i], hash
			}
		}
	}
	return nil, hash
}

// Hit returns where the value of an integer key is, if the first probe finds
// it. It is small enough to be inlined, which the interpreter's inner loop needs.
func (t *Table) Hit(key Value) *Value {
	if i := int(uint64(mix(key.N)) * uint64(len(t.index)) >> 32); i < len(t.index) {
		if at := uint(t.index[i] - 1); at < uint(len(t.entries)) && t.entries[at].key == key {
			return &t.entries[at].val
		}
	}
	return nil
}

// Get returns the value under key, and whether there is one.
func (t *Table) Get(key Value) (Value, bool) {
	if t.View != nil {
		t.View.Refresh(t, key, false)
	}
	if at, _ := t.find(key); at != nil {
		return t.entries[*at-1].val, true
	}
	return Nil, false
}

// Look is Get with the table's answer for a missing key.
func (t *Table) Look(key Value) (Value, error) {
	v, ok := t.Get(key)
	switch {
	case ok:
	case t.Missing != nil:
		return t.Missing(t, key)
	case t.Private != nil && t.Private.Record != nil:
		return Nil, errors.New("record has no such field")
	}
	return v, nil
}

// Set stores v under key. An existing entry keeps its key and its place.
func (t *Table) Set(key, v Value) {
	if t.View != nil {
		t.View.Stored(key, v)
	}
	at, hash := t.find(key)
	if at != nil {
		t.entries[*at-1].val = v
		return
	}
	if len(t.entries) == cap(t.entries) {
		t.rebuild()
	}
	t.entries = append(t.entries, entry{key: key, val: v, hash: hash})
	t.count++
	t.link(len(t.entries) - 1)
}

func (t *Table) link(at int) {
	mask := uint32(len(t.index) - 1)
	i := t.home(t.entries[at].hash)
	for t.index[i] > 0 {
		i = (i + 1) & mask
	}
	t.index[i] = int32(at + 1)
}

// rebuild drops the deleted entries and makes room for about as many more as there are.
func (t *Table) rebuild() {
	size := 4
	for size < t.count+t.count/2+1 {
		size *= 2
	}
	old := t.entries
	if size == cap(old) {
		t.entries = old[:0]
		clear(t.index)
	} else {
		t.entries, t.index = make([]entry, 0, size), make([]int32, 2*size)
	}
	t.first = 0
	for _, e := range old {
		if !e.deleted {
			t.entries = append(t.entries, e)
			t.link(len(t.entries) - 1)
		}
	}
	clear(t.entries[len(t.entries):size])
}

// Delete removes key, if the table has it.
func (t *Table) Delete(key Value) {
	if at, _ := t.find(key); at != nil {
		t.entries[*at-1], *at = entry{deleted: true}, vacated
		t.count--
	}
}

// Pop removes and returns the oldest entry.
func (t *Table) Pop() (key, v Value, ok bool) {
	for ; t.first < len(t.entries); t.first++ {
		if e := &t.entries[t.first]; !e.deleted {
			key, v, *e = e.key, e.val, entry{deleted: true}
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
			if !e.deleted && !yield(e.key, e.val) {
				return
			}
		}
	}
}

// Copy returns a plain table with the same entries, key rule and default.
func (t *Table) Copy() *Table {
	c := NewTable()
	c.Rule, c.Missing = t.Rule, t.Missing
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
