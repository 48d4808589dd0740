package stdlib

import (
	"errors"
	"strings"

	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/target"
)

// recogniseRust goes by a type's whole path, since a program may have a Vec of its own.
func recogniseRust(t *ctype.Type) (string, func(*Layout)) {
	if t.Rust == nil || !t.Defined() {
		return "", nil
	}
	path, _, _ := strings.Cut(t.Rust.Path, "<")
	name := path[strings.LastIndex(path, ":")+1:]
	referent := strings.TrimPrefix(strings.TrimPrefix(strings.TrimPrefix(t.Name, "alloc::boxed::Box<"), "&mut "), "&")
	if referent != t.Name {
		return rustSlice(referent)
	}
	switch path {
	case "alloc::vec::Vec":
		return name, func(l *Layout) { rustVec(l, Sequence, ctype.Field{Type: l.typ}) }
	case "alloc::string::String":
		return name, func(l *Layout) { rustVec(l, Text, l.field("vec")) }
	case "alloc::collections::vec_deque::VecDeque":
		return name, rustDeque
	case "alloc::rc::Rc", "alloc::sync::Arc":
		if !strings.HasPrefix(t.Name, name+"<dyn ") && !strings.HasPrefix(t.Name, name+"<(dyn ") {
			return name, rustShared
		}
	case "std::collections::hash::map::HashMap":
		return name, func(l *Layout) { rustHashed(l, Map, l.field("base.table")) }
	case "std::collections::hash::set::HashSet":
		return name, func(l *Layout) { rustHashed(l, Set, l.field("base.map.table")) }
	case "alloc::collections::btree::map::BTreeMap":
		return name, func(l *Layout) { rustTree(l, Map, ctype.Field{Type: l.typ}) }
	case "alloc::collections::btree::set::BTreeSet":
		return name, func(l *Layout) { rustTree(l, Set, l.field("map")) }
	case "core::cell::Cell", "core::cell::RefCell":
		return name, func(l *Layout) {
			value := l.field("value.value")
			l.Kind, l.Elem = Optional, value.Type
			l.held = func(o object) (target.Object, string) { return o.part(value), "" }
		}
	}
	return "", nil
}

// rustSlice recognises a reference or a Box, by the name of what it points at.
func rustSlice(referent string) (string, func(*Layout)) {
	slice := func(kind Kind) func(*Layout) {
		return func(l *Layout) { l.counted(kind, l.field("data_ptr"), l.field("length")) }
	}
	switch {
	case referent == "str" || referent == "str>" || strings.HasPrefix(referent, "str,"):
		return "str", slice(Text)
	case strings.HasPrefix(referent, "["):
		return "slice", slice(Sequence)
	}
	return "", nil
}

// within returns a member of a member, looking through the wrappers that Rust puts round a pointer or a number.
func within(outer ctype.Field, paths string) ctype.Field {
	f := fieldOf(outer.Type, paths)
	f.Off += outer.Off
	for range maxDepth {
		inner, ok := lookUp(f.Type, "pointer __0")
		if !ok {
			break
		}
		f.Type, f.Off = inner.Type, f.Off+inner.Off
	}
	return f
}

func rustVec(l *Layout, kind Kind, vec ctype.Field) {
	data, room := within(vec, "buf.inner.ptr buf.ptr"), within(vec, "buf.inner.cap buf.cap")
	data.Type = l.model.PointerTo(argument(vec.Type, 0))
	count := within(vec, "len")
	l.counted(kind, data, count)
	span := l.span
	l.span = func(o object) (target.Object, uint64) {
		expect(sizeof(l.Elem) == 0 || o.get(count) <= o.get(room), "it ends after its storage does")
		return span(o)
	}
}

func rustDeque(l *Layout) {
	whole := ctype.Field{Type: l.typ}
	data, room := within(whole, "buf.inner.ptr buf.ptr"), within(whole, "buf.inner.cap buf.cap")
	head, count := within(whole, "head"), l.field("len")
	l.Kind, l.Elem = Sequence, argument(l.typ, 0)
	l.size = func(o object) uint64 {
		expect(sizeof(l.Elem) == 0 || o.get(count) <= o.get(room), "it ends after its storage does")
		return o.get(count)
	}
	l.at = func(o object, i uint64) target.Object {
		return target.Object{Type: l.Elem, Addr: o.get(data) + (o.get(head)+i)%max(o.get(room), 1)*sizeof(l.Elem)}
	}
}

// rustShared describes an Rc or an Arc, whose block has two counts and then the value.
func rustShared(l *Layout) {
	p := within(ctype.Field{Type: l.typ}, "ptr")
	if !p.Type.Strip().IsAggregate() {
		value := fieldOf(pointee(p.Type), "value data")
		l.Kind, l.Elem = Pointer, value.Type
		l.held = func(o object) (target.Object, string) {
			return target.Object{Type: l.Elem, Addr: o.get(p) + uint64(value.Off)}, ""
		}
		return
	}
	block, count := within(p, "data_ptr"), within(p, "length")
	value := fieldOf(pointee(block.Type), "value data")
	switch held := strings.TrimPrefix(l.typ.Name, l.Name+"<"); {
	case strings.HasPrefix(held, "["):
		l.Kind = Sequence
	case !strings.HasPrefix(held, "str,") && held != "str>":
		fail(errors.New("what it holds has no fixed size"))
	}
	l.Elem = value.Type
	l.span = func(o object) (target.Object, uint64) {
		return o.checked(target.Object{Type: l.Elem, Addr: o.get(block) + uint64(value.Off)}, o.get(count))
	}
}

// rustHashed describes hashbrown's table. Each bucket has a byte of control, whose top bit is clear if it is full.
// The buckets lie below those bytes, the first one highest.
func rustHashed(l *Layout, kind Kind, table ctype.Field) {
	control, mask := within(table, "table.ctrl"), within(table, "table.bucket_mask")
	l.Kind, l.entry = kind, argument(table.Type, 0)
	l.key, l.value = fieldOf(l.entry, "__0"), fieldOf(l.entry, "__1")
	l.Key, l.Elem = l.key.Type, l.value.Type
	if kind == Set {
		l.Elem = l.Key
	}
	l.countedBy(within(table, "table.items"))
	l.walk = func(o object, _ guide, yield func(target.Object) bool) {
		buckets, left, base := o.get(mask)+1, l.size(o), o.get(control)
		expect(buckets&(buckets-1) == 0 && left <= buckets, "it has %d entries in %d buckets", left, buckets)
		var state [1]byte
		for i := uint64(0); left > 0; i++ {
			expect(i < buckets, "it has fewer than its %d entries", l.size(o))
			if err := o.mem.Read(base+i, state[:]); err != nil {
				fail(err)
			}
			if state[0]&0x80 != 0 {
				continue
			}
			left--
			if !yield(target.Object{Type: l.entry, Addr: base - (i+1)*sizeof(l.entry)}) {
				return
			}
		}
	}
}

// rustTree describes a B-tree. An inner node is a leaf and then its edges. Keys and values are in arrays
// of their own, so it has no entries.
func rustTree(l *Layout, kind Kind, tree ctype.Field) {
	root := fieldOf(tree.Type, "root")
	some, ok := root.Type.Strip().Field("Some")
	expect(ok, "its root is no Option")
	reference := fieldOf(some.Type, "__0")
	reference.Off += tree.Off + root.Off
	top, height := within(reference, "node"), within(reference, "height")
	node := pointee(top.Type)
	used, keys, values := fieldOf(node, "len"), fieldOf(node, "keys"), fieldOf(node, "vals")
	l.Kind, l.Key, l.Elem = kind, argument(tree.Type, 0), argument(tree.Type, 1)
	valueSize := sizeof(l.Elem)
	if kind == Set {
		l.Elem = l.Key
	}
	l.countedBy(within(tree, "length"))
	l.pairs = func(o object, yield func(key, value target.Object) bool) {
		size := l.size(o)
		var seen uint64
		var visit func(addr, height uint64) bool
		visit = func(addr, height uint64) bool {
			n := o.to(target.Object{Type: node, Addr: addr}).get(used)
			expect(int64(n) <= keys.Type.Strip().Len && height < maxDepth, "a node has %d keys, at height %d", n, height)
			for i := range n + 1 {
				if height > 0 && !visit(o.word(addr+sizeof(node), int(i)), height-1) {
					return false
				}
				if i == n {
					break
				}
				expect(seen < size, "its tree has more than its %d entries", size)
				seen++
				key := target.Object{Type: l.Key, Addr: addr + uint64(keys.Off) + i*sizeof(l.Key)}
				if !yield(key, target.Object{Type: l.Elem, Addr: addr + uint64(values.Off) + i*valueSize}) {
					return false
				}
			}
			return true
		}
		if size > 0 {
			visit(o.get(top), o.get(height))
		}
	}
}

// Chosen returns the variant that an Option or a Result holds, and its value, which None lacks. For any other type the name is "".
func Chosen(mem target.Memory, o target.Object) (variant string, value target.Object, err error) {
	t := o.Type.Strip()
	if t.Rust == nil || !t.Defined() || !strings.HasPrefix(t.Rust.Path, "core::option::Option<") && !strings.HasPrefix(t.Rust.Path, "core::result::Result<") {
		return "", value, nil
	}
	for _, f := range t.Fields() {
		addr, err := f.Address(o.Addr, o.In(mem).Read)
		if errors.Is(err, ctype.ErrOtherVariant) {
			continue
		}
		if inner, ok := lookUp(f.Type, "__0"); ok {
			value = target.Object{Type: inner.Type, Addr: addr + uint64(inner.Off), Held: o.Held}
		}
		return f.Name, value, err
	}
	return "", value, Damage("it holds no variant")
}
