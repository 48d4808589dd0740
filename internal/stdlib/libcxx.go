package stdlib

import (
	"strings"

	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/target"
)

// libcxx returns what describes a template of LLVM's library, or nil. Where a member has several names, the oldest is first.
func libcxx(template string) func(*Layout) {
	switch template {
	case "basic_string":
		return llvmString
	case "basic_string_view":
		return func(l *Layout) { l.counted(Text, l.field("__data __data_"), l.field("__size __size_")) }
	case "array":
		return func(l *Layout) { l.array("__elems_") }
	case "span":
		return func(l *Layout) { l.view("__data __data_", "__size __size_") }
	case "vector":
		return llvmVector
	case "deque":
		return llvmDeque
	case "stack", "queue", "priority_queue":
		return (*Layout).adaptor
	case "list":
		return func(l *Layout) {
			ring := l.field("__end_")
			l.Kind, l.Elem = Sequence, argument(l.typ, 0)
			l.countedBy(l.field("__size_alloc_ __size_"))
			l.linked(chain{first: l.field("__end_.__next_"), ring: &ring, next: 1, links: 2, element: l.Elem})
		}
	case "forward_list":
		return func(l *Layout) {
			l.Kind, l.Elem = Sequence, argument(l.typ, 0)
			l.linked(chain{first: l.field("__before_begin_.__next_"), links: 1, element: l.Elem})
		}
	case "set", "multiset", "map", "multimap":
		return func(l *Layout) {
			l.keyed(func() *ctype.Type { return llvmEntry(argument(l.field("__tree_").Type, 0)) })
			l.countedBy(l.field("__tree_.__pair3_ __tree_.__size_"))
			l.branched(tree{root: l.field("__tree_.__pair1_.__left_ __tree_.__end_node_.__left_"), right: 1, header: llvmTreeHeader(l)})
		}
	case "unordered_set", "unordered_multiset", "unordered_map", "unordered_multimap":
		return func(l *Layout) {
			l.keyed(func() *ctype.Type { return llvmEntry(argument(l.field("__table_").Type, 0)) })
			l.countedBy(l.field("__table_.__p2_ __table_.__size_"))
			l.linked(chain{first: l.field("__table_.__p1_.__next_ __table_.__first_node_.__next_"), links: 2, element: l.entry})
		}
	case "tuple":
		return llvmTuple
	case "optional":
		return func(l *Layout) { l.optional(l.field("__engaged_"), l.field("__val_")) }
	case "variant":
		return func(l *Layout) {
			l.variant(l.field("__impl.__index __impl_.__index"), l.field("__impl.__data __impl_.__data"))
		}
	case "unique_ptr":
		return func(l *Layout) { l.pointer(Pointer, l.field("__ptr_")) }
	case "shared_ptr", "weak_ptr":
		return llvmShared
	}
	return llvmIterator(template)
}

func llvmIterator(template string) func(*Layout) {
	switch template {
	case "__wrap_iter":
		return func(l *Layout) { l.pointer(Iterator, l.field("__i __i_")) }
	case "__deque_iterator":
		return func(l *Layout) { l.pointer(Iterator, l.field("__ptr_")) }
	case "reverse_iterator":
		return (*Layout).reversed
	case "__list_iterator", "__list_const_iterator":
		return func(l *Layout) { l.node(l.field("__ptr_"), 2*l.wordSize(), argument(l.typ, 0)) }
	case "__forward_list_iterator", "__forward_list_const_iterator":
		return func(l *Layout) { l.node(l.field("__ptr_"), l.wordSize(), llvmNodeValue(l.typ)) }
	case "__tree_iterator", "__tree_const_iterator":
		return func(l *Layout) { l.node(l.field("__ptr_"), llvmTreeHeader(l), argument(l.typ, 0)) }
	case "__map_iterator", "__map_const_iterator":
		return func(l *Layout) {
			l.node(l.field("__i_.__ptr_"), llvmTreeHeader(l), llvmEntry(argument(l.field("__i_").Type, 0)))
		}
	case "__hash_iterator", "__hash_const_iterator":
		return func(l *Layout) { l.node(l.field("__node_"), 2*l.wordSize(), llvmNodeValue(l.typ)) }
	case "__hash_map_iterator", "__hash_map_const_iterator":
		return func(l *Layout) {
			l.node(l.field("__i_.__node_"), 2*l.wordSize(), llvmEntry(llvmNodeValue(l.field("__i_").Type)))
		}
	case "__bit_iterator":
		return func(l *Layout) { l.bitIterator(l.field("__seg_"), l.field("__ctz_")) }
	}
	return nil
}

// llvmTreeHeader is three links and a colour. The entry may lie in the padding after that.
func llvmTreeHeader(l *Layout) uint64 { return 3*l.wordSize() + 1 }

// llvmEntry returns the pair that a map's own type of value wraps.
func llvmEntry(wrapper *ctype.Type) *ctype.Type { return fieldOf(wrapper, "__cc __cc_").Type }

// llvmNodeValue returns the type of the elements of an iterator whose argument is a pointer to a node.
func llvmNodeValue(iterator *ctype.Type) *ctype.Type {
	return argument(pointee(argument(iterator, 0)), 0)
}

// llvmString has a short form and a long one, told apart by one bit of the short form's length.
func llvmString(l *Layout) {
	in := func(path string) string { return "__r_." + path + " __rep_." + path }
	longData, longSize := l.field(in("__l.__data_")), l.field(in("__l.__size_"))
	shortData, shortSize := l.field(in("__s.__data_")), l.field(in("__s.__size_"))
	flag, hasFlag := lookUp(l.typ, in("__s.__is_long_"))
	flagIsHigh := l.model.Big() != (longData.Off == 0)
	l.Kind, l.Elem = Text, pointee(longData.Type)
	l.span = func(o object) (target.Object, uint64) {
		n, long := o.get(shortSize), false
		switch {
		case hasFlag:
			long = o.get(flag) != 0
		case flagIsHigh:
			long = n&0x80 != 0
		default:
			n, long = n>>1, n&1 != 0
		}
		if long {
			return o.checked(target.Object{Type: l.Elem, Addr: o.get(longData)}, o.get(longSize))
		}
		expect(int64(n) < shortData.Type.Strip().Len, "its length is %d", n)
		return o.part(ctype.Field{Type: l.Elem, Off: shortData.Off}), n
	}
}

func llvmVector(l *Layout) {
	data := l.field("__begin_")
	if end, ok := lookUp(l.typ, "__end_"); ok {
		l.bounded(data, end, l.field("__end_cap_ __cap_"))
		return
	}
	count, words := l.field("__size_"), l.field("__cap_alloc_ __cap_")
	l.Kind, l.Elem = Sequence, l.model.Bases[ctype.Bool]
	l.capacity = func(o object) uint64 { return 8 * l.wordSize() * o.get(words) }
	l.size = func(o object) uint64 {
		expect(o.get(count) <= l.capacity(o), "it ends outside its storage")
		return o.get(count)
	}
	l.at = func(o object, i uint64) target.Object { return o.bitAt(o.get(data), i) }
}

func llvmDeque(l *Layout) {
	first, last := l.field("__map_.__begin_"), l.field("__map_.__end_")
	start, count := l.field("__start_"), l.field("__size_")
	l.Kind, l.Elem = Sequence, argument(l.typ, 0)
	perBlock := func() uint64 { return max(4096/max(sizeof(l.Elem), 1), 16) }
	l.size = func(o object) uint64 {
		room := (o.get(last) - o.get(first)) / l.wordSize() * perBlock()
		expect(o.get(first) <= o.get(last) && o.get(count) <= room && o.get(start) <= room-o.get(count), "its blocks are outside its map")
		return o.get(count)
	}
	l.at = func(o object, i uint64) target.Object {
		i += o.get(start)
		return target.Object{Type: l.Elem, Addr: o.word(o.get(first), int(i/perBlock())) + i%perBlock()*sizeof(l.Elem)}
	}
}

func llvmTuple(l *Layout) {
	var members []ctype.Field
	if impl, ok := lookUp(l.typ, "__base_"); ok {
		for _, base := range impl.Type.Strip().Fields() {
			base.Off += impl.Off
			members = append(members, leaf(base, "__value_"))
		}
	}
	l.tuple(members)
}

// llvmShared reads the counts by the ABI: two longs after a vtable, each less one.
func llvmShared(l *Layout) {
	control := l.field("__cntrl_")
	l.pointer(Pointer, l.field("__ptr_"))
	l.owners = func(o object) (strong, weak uint64) {
		if o.get(control) == 0 {
			return 0, 0
		}
		strong = l.model.Ptr.Wrap(o.word(o.get(control), 1) + 1)
		return strong, o.word(o.get(control), 2) + 1 - min(strong, 1)
	}
	if strings.HasSuffix(l.Name, "weak_ptr") {
		l.weak(control)
	}
}
