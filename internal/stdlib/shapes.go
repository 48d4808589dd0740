package stdlib

import (
	"fmt"
	"math/bits"
	"strings"

	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/target"
)

// This file has the shapes that the libraries share.

// checked returns a run of elements, once its last is seen to be there.
func (o object) checked(first target.Object, n uint64) (target.Object, uint64) {
	over, size := bits.Mul64(n, sizeof(first.Type))
	end := first.Addr + size
	expect(over == 0 && end >= first.Addr && (size == 0 || first.In(o.mem).Read(end-1, make([]byte, 1)) == nil), "its length is %d", int64(n))
	return first, n
}

// counted describes elements that a pointer and a count lead to.
func (l *Layout) counted(kind Kind, data, count ctype.Field) {
	l.Kind, l.Elem, l.Data, l.Count = kind, pointee(data.Type), &data, &count
	l.span = func(o object) (target.Object, uint64) {
		return o.checked(target.Object{Type: l.Elem, Addr: o.get(data)}, o.get(count))
	}
}

// bounded describes elements that lie between two pointers, in storage that ends at a third.
func (l *Layout) bounded(data, end, limit ctype.Field) {
	l.Kind, l.Elem, l.Data, l.End = Sequence, pointee(data.Type), &data, &end
	distance := func(o object, to ctype.Field) uint64 {
		return uint64(int64(o.get(to)-o.get(data)) / int64(max(sizeof(l.Elem), 1)))
	}
	l.capacity = func(o object) uint64 { return distance(o, limit) }
	l.span = func(o object) (target.Object, uint64) {
		expect(o.get(end) <= o.get(limit), "it ends after its storage does")
		return o.checked(target.Object{Type: l.Elem, Addr: o.get(data)}, distance(o, end))
	}
}

// array describes a std::array.
func (l *Layout) array(elements string) {
	l.Kind, l.Elem = Sequence, argument(l.typ, 0)
	n, first := uint64(argument(l.typ, 1).Len), ctype.Field{Type: l.Elem}
	if n > 0 {
		data := l.field(elements)
		l.Data, first.Off = &data, data.Off
	}
	l.span = func(o object) (target.Object, uint64) { return o.part(first), n }
}

// view describes a std::span, whose length is a member unless it is part of its type.
func (l *Layout) view(data, count string) {
	first := l.field(data)
	if n, ok := lookUp(l.typ, count); ok {
		l.counted(Sequence, first, n)
		return
	}
	n := uint64(argument(l.typ, 1).Len)
	l.Kind, l.Elem = Sequence, pointee(first.Type)
	l.span = func(o object) (target.Object, uint64) {
		return o.checked(target.Object{Type: l.Elem, Addr: o.get(first)}, n)
	}
}

// adaptor describes a stack or a queue, by the container that it wraps.
func (l *Layout) adaptor() {
	inner := l.field("c")
	wrapped := Of(inner.Type, l.model)
	if wrapped == nil || wrapped.Err != nil || wrapped.Kind > Sequence {
		fail(fmt.Errorf("it wraps %s", inner.Type))
	}
	l.Kind, l.Elem, l.inner = Sequence, wrapped.Elem, &inner
	l.size = func(o object) uint64 { return wrapped.length(o.to(o.part(inner))) }
	l.at = func(o object, i uint64) target.Object { return wrapped.element(o.to(o.part(inner)), i) }
	l.walk = func(o object, _ guide, yield func(target.Object) bool) { wrapped.each(o.to(o.part(inner)), yield) }
}

func (l *Layout) countedBy(count ctype.Field) {
	l.Count = &count
	l.size = func(o object) uint64 { return o.get(count) }
}

// A chain is a linked list of nodes.
type chain struct {
	first   ctype.Field
	ring    *ctype.Field // the node in the container at which it ends, if not at a null pointer
	next    int          // which word of a node
	links   uint64       // how many words come before the element
	element *ctype.Type
}

// linked describes a chain. It notices a cycle by Brent's method.
func (l *Layout) linked(c chain) {
	l.walk = func(o object, _ guide, yield func(target.Object) bool) {
		var end, mark, n uint64
		if c.ring != nil {
			end = o.part(*c.ring).Addr
		}
		offset := l.after(c.links*l.wordSize(), c.element)
		for node := o.get(c.first); node != end; node = o.word(node, c.next) {
			expect(node != 0, "a link is null")
			expect(node != mark, "its nodes form a cycle at %#x", node)
			if n&(n-1) == 0 {
				mark = node
			}
			n++
			if !yield(target.Object{Type: c.element, Addr: node + offset}) {
				return
			}
		}
	}
}

// A tree is a binary one, whose nodes hold entries.
type tree struct {
	root        ctype.Field
	left, right int    // which words of a node
	header      uint64 // the bytes before the entry
}

func (l *Layout) branched(t tree) {
	const tallest = 200
	l.walk = func(o object, guide guide, yield func(target.Object) bool) {
		size, offset := l.size(o), l.after(t.header, l.entry)
		var seen uint64
		var visit func(node uint64, depth int) bool
		visit = func(node uint64, depth int) bool {
			if node == 0 {
				return true
			}
			expect(depth < tallest, "its tree has a cycle")
			entry, side := target.Object{Type: l.entry, Addr: node + offset}, 0
			if guide != nil {
				side = guide(entry)
			}
			if side <= 0 && !visit(o.word(node, t.left), depth+1) {
				return false
			}
			expect(seen < size, "its tree has more than its %d nodes", size)
			seen++
			if side == 0 && !yield(entry) {
				return false
			}
			return side < 0 || visit(o.word(node, t.right), depth+1)
		}
		visit(o.get(t.root), 0)
	}
}

// keyed describes the entries of a set or a map of C++, and how their keys are compared.
func (l *Layout) keyed(pair func() *ctype.Type) {
	l.Kind, l.Key = Set, argument(l.typ, 0)
	l.Elem, l.entry, l.key = l.Key, l.Key, ctype.Field{Type: l.Key}
	comparer := 1
	if strings.HasSuffix(l.Name, "map") {
		l.Kind, l.Elem, l.entry = Map, argument(l.typ, 1), pair()
		l.value = fieldOf(l.entry, "second")
		comparer++
	}
	if strings.Contains(l.Name, "unordered") {
		comparer++
	}
	l.multiple = strings.Contains(l.Name, "multi")
	l.comparer = argument(l.typ, comparer).Strip().Name
	template, _ := templateOf(l.comparer)
	order, known := map[string]int{"less": 1, "greater": -1, "equal_to": 0}[template[strings.LastIndex(template, ":")+1:]]
	if known && strings.HasPrefix(template, "std::") {
		l.comparer, l.order = "", order
	}
}

// pointer describes a smart pointer, or an iterator that is nothing but a pointer.
func (l *Layout) pointer(kind Kind, p ctype.Field) {
	l.Kind, l.Elem, l.Data = kind, pointee(p.Type), &p
	l.held = func(o object) (target.Object, string) { return target.Object{Type: l.Elem, Addr: o.get(p)}, "" }
}

// weak turns a pointer into one that does not keep its object.
func (l *Layout) weak(control ctype.Field) {
	held := l.held
	l.Data = nil
	l.held = func(o object) (target.Object, string) {
		if strong, _ := l.owners(o); o.get(control) != 0 && strong == 0 {
			return target.Object{}, "expired"
		}
		return held(o)
	}
}

const errEnd = Misuse("the iterator is at the end")

// node describes an iterator that points at a node, whose element comes after some bytes.
func (l *Layout) node(p ctype.Field, header uint64, element *ctype.Type) {
	l.Kind, l.Elem = Iterator, element
	l.held = func(o object) (target.Object, string) {
		if o.get(p) == 0 {
			fail(errEnd)
		}
		return target.Object{Type: element, Addr: o.get(p) + l.after(header, element)}, ""
	}
}

// bitIterator describes an iterator of a vector<bool>.
func (l *Layout) bitIterator(word, offset ctype.Field) {
	l.Kind, l.Elem = Iterator, l.model.Bases[ctype.Bool]
	l.held = func(o object) (target.Object, string) { return o.bitAt(o.get(word), o.get(offset)), "" }
}

// reversed describes a reverse_iterator over contiguous elements, which stands one past its own.
func (l *Layout) reversed() {
	p := l.field("current._M_current current.__i current.__i_ current")
	l.Kind, l.Elem = Iterator, pointee(p.Type)
	l.held = func(o object) (target.Object, string) {
		return target.Object{Type: l.Elem, Addr: o.get(p) - sizeof(l.Elem)}, ""
	}
}

func (l *Layout) optional(engaged, value ctype.Field) {
	l.Kind, l.Elem = Optional, argument(l.typ, 0)
	value.Type = l.Elem
	l.held = func(o object) (target.Object, string) {
		if o.get(engaged) == 0 {
			return target.Object{}, "nullopt"
		}
		return o.part(value), ""
	}
}

func (l *Layout) variant(index, storage ctype.Field) {
	l.Kind, l.Count = Variant, &index
	l.held = func(o object) (target.Object, string) {
		types, i := arguments(l.typ), o.get(index)
		if i >= uint64(len(types)) {
			return target.Object{}, "valueless"
		}
		return o.part(ctype.Field{Type: types[i], Off: storage.Off}), ""
	}
}

// tuple describes a fixed list of members. One with no type takes no room.
func (l *Layout) tuple(members []ctype.Field) {
	l.Kind = Tuple
	l.size = func(object) uint64 { return uint64(len(members)) }
	l.at = func(o object, i uint64) target.Object { return o.part(members[i]) }
}

// leaf returns the member that one base of a tuple holds.
func leaf(base ctype.Field, name string) ctype.Field {
	for _, f := range base.Type.Strip().Fields() {
		if f.Name == name {
			f.Off += base.Off
			return f
		}
	}
	return ctype.Field{}
}
