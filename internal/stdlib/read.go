package stdlib

import (
	"errors"
	"fmt"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/target"
)

// An Item is an element of a container. Only a map's has a Key. An empty member of a tuple has no type.
type Item struct {
	Key, Value target.Object
}

// read runs a reading of an object.
func (l *Layout) read(mem target.Memory, o target.Object, reading func(object)) error {
	if l.Err != nil {
		return l.Err
	}
	observe(mem, o)
	return try(func() { reading(object{o, mem, l.model}) })
}

func (l *Layout) length(o object) (n uint64) {
	switch {
	case l.span != nil:
		_, n = l.span(o)
	case l.size != nil:
		n = l.size(o)
	default:
		l.each(o, func(target.Object) bool {
			n++
			return true
		})
	}
	return n
}

// element returns one that is known to be there.
func (l *Layout) element(o object, i uint64) (found target.Object) {
	switch {
	case l.span != nil:
		found, _ = l.span(o)
		found.Addr += i * sizeof(l.Elem)
		return found
	case l.at != nil:
		return l.at(o, i)
	}
	l.each(o, func(e target.Object) bool {
		if i == 0 {
			found = e
		}
		i--
		return found.Type == nil
	})
	expect(found.Type != nil, "it has fewer elements than its size says")
	return found
}

// each yields the elements of a sequence or a tuple.
func (l *Layout) each(o object, yield func(target.Object) bool) {
	if l.walk != nil {
		l.walk(o, nil, yield)
		return
	}
	for i := range l.length(o) {
		if !yield(l.element(o, i)) {
			return
		}
	}
}

// entries yields the keys of a set or a map. A set's values mean nothing.
func (l *Layout) entries(o object, guide guide, yield func(key, value target.Object) bool) {
	if l.pairs != nil {
		l.pairs(o, yield)
		return
	}
	l.walk(o, guide, func(entry target.Object) bool {
		if l.Kind == Map {
			observe(o.mem, entry)
		}
		return yield(o.to(entry).part(l.key), o.to(entry).part(l.value))
	})
}

// observe tells a memory that wants to know that the members of an object are used, so that a report can name a store to them.
func observe(mem target.Memory, o target.Object) {
	if observer, ok := mem.(interface{ ObserveObject(*ctype.Type, uint64) }); ok && o.Held == nil {
		observer.ObserveObject(o.Type, o.Addr)
	}
}

// Size returns the number of elements.
func (l *Layout) Size(mem target.Memory, o target.Object) (n uint64, err error) {
	err = l.read(mem, o, func(o object) { n = l.length(o) })
	return n, err
}

// Capacity returns how many elements a std::vector has room for, and false for any other container.
func (l *Layout) Capacity(mem target.Memory, o target.Object) (n uint64, ok bool) {
	ok = l.capacity != nil && l.read(mem, o, func(o object) { n = l.capacity(o) }) == nil
	return n, ok
}

// Owners returns the counts of a std::shared_ptr or a std::weak_ptr, and false for any other type.
func (l *Layout) Owners(mem target.Memory, o target.Object) (strong, weak uint64, ok bool) {
	ok = l.owners != nil && l.read(mem, o, func(o object) { strong, weak = l.owners(o) }) == nil
	return strong, weak, ok
}

// Wrapped returns the container inside a stack or a queue.
func (l *Layout) Wrapped(o target.Object) (target.Object, bool) {
	if l.inner == nil {
		return o, false
	}
	return object{Object: o}.part(*l.inner), true
}

// Items returns the first elements of a container or a tuple, at most limit.
func (l *Layout) Items(mem target.Memory, o target.Object, limit int) (items []Item, err error) {
	add := func(item Item) bool {
		if len(items) < limit {
			items = append(items, item)
		}
		return len(items) < limit
	}
	err = l.read(mem, o, func(o object) {
		switch l.Kind {
		case Set:
			l.entries(o, nil, func(key, _ target.Object) bool { return add(Item{Value: key}) })
		case Map:
			l.entries(o, nil, func(key, value target.Object) bool { return add(Item{key, value}) })
		default:
			l.each(o, func(e target.Object) bool { return add(Item{Value: e}) })
		}
	})
	return items, err
}

// Held returns what a pointer, an optional, a variant or an iterator stands for. If there is none, absent is
// the word for that: "expired", "nullopt" or "valueless". A null pointer gives an object at 0.
func (l *Layout) Held(mem target.Memory, o target.Object) (what target.Object, absent string, err error) {
	err = l.read(mem, o, func(o object) { what, absent = l.held(o) })
	return what, absent, err
}

// ErrNotText is the error for a wide string that is not Unicode.
var ErrNotText = errors.New("the string is not Unicode")

// Text returns the first characters of a string, at most limit, and a wide one in UTF-8.
func (l *Layout) Text(mem target.Memory, o target.Object, limit uint64) (text []byte, err error) {
	err = l.read(mem, o, func(o object) { text = l.text(o, limit) })
	return text, err
}

// maxText bounds what is read of one string.
const maxText = 1 << 30

func (l *Layout) text(o object, limit uint64) []byte {
	first, n := l.span(o)
	unit := sizeof(l.Elem)
	if min(n, limit)*unit > maxText {
		fail(fmt.Errorf("the string has %d characters, and at most %d bytes can be read", n, maxText))
	}
	data := make([]byte, min(n, limit)*unit)
	if len(data) > 0 {
		if err := first.In(o.mem).Read(first.Addr, data); err != nil {
			fail(err)
		}
	}
	if unit == 1 {
		return data
	}
	return l.narrow(data, int(unit), n > limit)
}

// narrow turns UTF-16 or UTF-32 into UTF-8. Text that was cut may end in half a pair.
func (l *Layout) narrow(data []byte, unit int, cut bool) (text []byte) {
	for len(data) >= unit {
		r := rune(ctype.Uint(data[:unit], l.model.Big()))
		data = data[unit:]
		if utf16.IsSurrogate(r) && len(data) == 0 && cut {
			break
		}
		if utf16.IsSurrogate(r) && len(data) >= unit {
			if whole := utf16.DecodeRune(r, rune(ctype.Uint(data[:unit], l.model.Big()))); whole != utf8.RuneError {
				r, data = whole, data[unit:]
			}
		}
		if !utf8.ValidRune(r) {
			fail(ErrNotText)
		}
		text = utf8.AppendRune(text, r)
	}
	return text
}
