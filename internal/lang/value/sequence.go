package value

import (
	"fmt"
	"slices"
	"unsafe"

	"github.com/cqct/cqct/internal/bulk"
)

// Limits on what one request may allocate, so that an absurd size is an error and not a crash.
const (
	MaxBytes    = 1 << 32 // in a string
	MaxElements = 1 << 28 // in a list, vector or table
)

// CheckBytes refuses a string of more than MaxBytes, or of more than the system will give.
func CheckBytes(n uint64) error {
	if n > MaxBytes {
		return fmt.Errorf("cannot allocate %d bytes: a string holds at most %d", n, uint64(MaxBytes))
	}
	return bulk.Check(n)
}

// CheckElements is CheckBytes for a list or a vector, and MaxElements.
func CheckElements(n uint64) error {
	if n > MaxElements {
		return fmt.Errorf("cannot allocate %d elements: a container holds at most %d", n, MaxElements)
	}
	return bulk.Check(n * uint64(unsafe.Sizeof(Nil)))
}

// A Str is mutable bytes of fixed length.
type Str struct {
	Header
	ReadOnly bool
	Bytes    []byte
}

func (s *Str) String() string { return string(s.Bytes) }

// NewStr returns a string of n zero bytes. A short one takes one allocation.
func NewStr(n int) *Str {
	switch {
	case n <= 16:
		s := new(strWith[[16]byte])
		s.Kind, s.Bytes = KString, s.room[:n:n]
		return &s.Str
	case n <= 32:
		s := new(strWith[[32]byte])
		s.Kind, s.Bytes = KString, s.room[:n:n]
		return &s.Str
	}
	return &Str{Header: Header{KString}, Bytes: make([]byte, n)}
}

type strWith[Room any] struct {
	Str
	room Room
}

// String returns a new string with a copy of s.
func String[T string | []byte](s T) Value {
	str := NewStr(len(s))
	copy(str.Bytes, s)
	return str.Value()
}

// CopyBytes is String for what may be large.
func CopyBytes(b []byte) (Value, error) {
	if err := CheckBytes(uint64(len(b))); err != nil {
		return Nil, err
	}
	return String(b), nil
}

// StringOrNil is String, except that "" gives nil.
func StringOrNil(s string) Value {
	if s == "" {
		return Nil
	}
	return String(s)
}

// Bytes returns a string that shares b.
func Bytes(b []byte) Value { return (&Str{Header: Header{KString}, Bytes: b}).Value() }

// A List is a list or a vector. A list grows at both ends in amortised constant time.
type List struct {
	Header
	Items []Value
	front []Value // free room that ends where Items begins, if it still does
}

// NewList returns a list that owns items.
func NewList(items []Value) *List { return &List{Header: Header{KList}, Items: items} }

// NewVector returns a vector that owns items.
func NewVector(items []Value) *List { return &List{Header: Header{KVector}, Items: items} }

// ListOf returns a list with a copy of items.
func ListOf(items ...Value) Value { return NewList(slices.Clone(items)).Value() }

// VectorOf returns a vector with a copy of items.
func VectorOf(items ...Value) Value { return NewVector(slices.Clone(items)).Value() }

// Map returns a list of what f makes of each item.
func Map[T any](items []T, f func(T) Value) Value {
	vs := make([]Value, len(items))
	for i, it := range items {
		vs[i] = f(it)
	}
	return NewList(vs).Value()
}

// grown returns how many elements to make room for, when a list of n has none to spare.
func grown(n int) int { return max(min(2*n, MaxElements), n+1, 4) }

// Append adds v at the back.
func (l *List) Append(v Value) error {
	if len(l.Items) == cap(l.Items) {
		size := grown(len(l.Items))
		if err := CheckElements(uint64(size)); err != nil {
			return err
		}
		l.Items, l.front = append(make([]Value, 0, size), l.Items...), nil
	}
	l.Items = append(l.Items, v)
	return nil
}

// Push adds v at the front.
func (l *List) Push(v Value) error {
	n, room := len(l.Items), len(l.front)
	if room == 0 || n == 0 || cap(l.front) <= room || &l.front[:room+1][room] != &l.Items[0] {
		room = grown(n) - n
		size := max(min(2*room+n, MaxElements), room+n) // with room at the back too
		if err := CheckElements(uint64(size)); err != nil {
			return err
		}
		l.front = make([]Value, room, size)
		copy(l.front[room:room+n], l.Items)
	}
	l.Items, l.front = l.front[room-1:room+n], l.front[:room-1]
	l.Items[0] = v
	return nil
}

// Pop removes and returns the first element, or nil.
func (l *List) Pop() Value {
	if len(l.Items) == 0 {
		return Nil
	}
	v := l.Items[0]
	if cap(l.front) > len(l.front) && &l.front[:len(l.front)+1][len(l.front)] == &l.Items[0] {
		l.front = l.front[:len(l.front)+1]
	} else {
		l.front = l.Items[:1]
	}
	l.Items[0], l.Items = Nil, l.Items[1:]
	return v
}
