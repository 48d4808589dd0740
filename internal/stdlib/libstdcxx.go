package stdlib

import (
	"strings"

	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/target"
)

// libstdcxx returns what describes a template of GNU's library, or nil.
func libstdcxx(template string) func(*Layout) {
	switch template {
	case "basic_string":
		return func(l *Layout) { l.counted(Text, l.field("_M_dataplus._M_p"), l.field("_M_string_length")) }
	case "basic_string_view":
		return func(l *Layout) { l.counted(Text, l.field("_M_str"), l.field("_M_len")) }
	case "array":
		return func(l *Layout) { l.array("_M_elems") }
	case "span":
		return func(l *Layout) { l.view("_M_ptr", "_M_extent._M_extent_value") }
	case "initializer_list": // libc++ too has it outside its own namespace
		return func(l *Layout) { l.counted(Sequence, l.field("_M_array __begin_"), l.field("_M_len __size_")) }
	case "vector":
		return gnuVector
	case "deque":
		return gnuDeque
	case "stack", "queue", "priority_queue":
		return (*Layout).adaptor
	case "list":
		return gnuList
	case "forward_list":
		return func(l *Layout) {
			l.Kind, l.Elem = Sequence, argument(l.typ, 0)
			l.linked(chain{first: l.field("_M_impl._M_head._M_next"), links: 1, element: l.Elem})
		}
	case "set", "multiset", "map", "multimap":
		return func(l *Layout) {
			l.keyed(func() *ctype.Type { return argument(l.field("_M_t").Type, 1) })
			l.countedBy(l.field("_M_t._M_impl._M_node_count"))
			l.branched(tree{root: l.field("_M_t._M_impl._M_header._M_parent"), left: 2, right: 3, header: 4 * l.wordSize()})
		}
	case "unordered_set", "unordered_multiset", "unordered_map", "unordered_multimap":
		return func(l *Layout) {
			l.keyed(func() *ctype.Type { return argument(l.field("_M_h").Type, 1) })
			l.countedBy(l.field("_M_h._M_element_count"))
			l.linked(chain{first: l.field("_M_h._M_before_begin._M_nxt"), links: 1, element: l.entry})
		}
	case "tuple":
		return func(l *Layout) { l.tuple(gnuHeads(ctype.Field{Type: l.typ})) }
	case "optional":
		return func(l *Layout) { l.optional(l.field("_M_payload._M_engaged"), l.field("_M_payload._M_payload")) }
	case "variant":
		return func(l *Layout) { l.variant(l.field("_M_index"), l.field("_M_u")) }
	case "unique_ptr":
		return func(l *Layout) {
			heads := gnuHeads(l.field("_M_t._M_t"))
			expect(len(heads) > 0 && heads[0].Type != nil, "it has no pointer")
			l.pointer(Pointer, heads[0])
		}
	case "shared_ptr", "weak_ptr":
		return gnuShared
	}
	return gnuIterator(template)
}

func gnuIterator(template string) func(*Layout) {
	node := func(member string, links uint64) func(*Layout) {
		return func(l *Layout) { l.node(l.field(member), links*l.wordSize(), gnuElement(l.typ)) }
	}
	switch template {
	case "__normal_iterator":
		return func(l *Layout) { l.pointer(Iterator, l.field("_M_current")) }
	case "_Deque_iterator":
		return func(l *Layout) { l.pointer(Iterator, l.field("_M_cur")) }
	case "reverse_iterator":
		return (*Layout).reversed
	case "_List_iterator", "_List_const_iterator":
		return node("_M_node", 2)
	case "_Fwd_list_iterator", "_Fwd_list_const_iterator":
		return node("_M_node", 1)
	case "_Node_iterator", "_Node_const_iterator":
		return node("_M_cur", 1)
	case "_Rb_tree_iterator", "_Rb_tree_const_iterator":
		return gnuTreeIterator
	case "_Bit_iterator", "_Bit_const_iterator":
		return func(l *Layout) { l.bitIterator(l.field("_M_p"), l.field("_M_offset")) }
	}
	return nil
}

// gnuElement returns the type that an iterator yields. gcc leaves out the arguments of some templates.
func gnuElement(iterator *ctype.Type) *ctype.Type {
	if yields := iterator.Class.Yields; yields != nil {
		return yields
	}
	return argument(iterator, 0)
}

// gnuTreeIterator knows the end as the library does: it is the only red node that has no parent, or is its own grandparent.
func gnuTreeIterator(l *Layout) {
	p := l.field("_M_node")
	l.node(p, 4*l.wordSize(), gnuElement(l.typ))
	held := l.held
	l.held = func(o object) (target.Object, string) {
		entry, _ := held(o)
		node := o.get(p)
		red := must(target.Load(o.mem, l.model.Bases[ctype.Int], node)) == 0
		if parent := o.word(node, 1); red && (parent == 0 || o.word(parent, 1) == node) {
			fail(errEnd)
		}
		return entry, ""
	}
}

func gnuVector(l *Layout) {
	start, limit := l.field("_M_impl._M_start"), l.field("_M_impl._M_end_of_storage")
	if !start.Type.Strip().IsAggregate() {
		l.bounded(start, l.field("_M_impl._M_finish"), limit)
		return
	}
	first, last, used := l.field("_M_impl._M_start._M_p"), l.field("_M_impl._M_finish._M_p"), l.field("_M_impl._M_finish._M_offset")
	l.Kind, l.Elem = Sequence, l.model.Bases[ctype.Bool]
	l.capacity = func(o object) uint64 { return 8 * (o.get(limit) - o.get(first)) }
	l.size = func(o object) uint64 {
		expect(o.get(first) <= o.get(last) && o.get(last) <= o.get(limit) && o.get(used) < 8*l.wordSize(), "it ends outside its storage")
		return 8*(o.get(last)-o.get(first)) + o.get(used)
	}
	l.at = func(o object, i uint64) target.Object { return o.bitAt(o.get(first), i) }
}

func gnuDeque(l *Layout) {
	type position struct{ cur, first, last, node ctype.Field }
	at := func(end string) position {
		return position{l.field(end + "._M_cur"), l.field(end + "._M_first"), l.field(end + "._M_last"), l.field(end + "._M_node")}
	}
	start, finish := at("_M_impl._M_start"), at("_M_impl._M_finish")
	blocks, count := l.field("_M_impl._M_map"), l.field("_M_impl._M_map_size")
	l.Kind, l.Elem = Sequence, pointee(start.cur.Type)
	l.size = func(o object) uint64 {
		block, skipped := o.get(start.last)-o.get(start.first), o.get(start.cur)-o.get(start.first)
		used := o.get(finish.cur) - o.get(finish.first)
		from, to := o.get(start.node), o.get(finish.node)
		expect(int64(block) > 0 && skipped < block, "it starts outside its first block")
		expect(used < block, "it ends outside its last block")
		expect(o.get(blocks) <= from && from <= to && to < o.get(blocks)+o.get(count)*l.wordSize(), "its blocks are outside its map")
		expect(from < to || skipped <= used, "it ends before it starts")
		return ((to-from)/l.wordSize()*block + used - skipped) / max(sizeof(l.Elem), 1)
	}
	l.at = func(o object, i uint64) target.Object {
		block := o.get(start.last) - o.get(start.first)
		offset := o.get(start.cur) - o.get(start.first) + i*sizeof(l.Elem)
		return target.Object{Type: l.Elem, Addr: o.word(o.get(start.node), int(offset/block)) + offset%block}
	}
}

func gnuList(l *Layout) {
	ring := l.field("_M_impl._M_node")
	l.Kind, l.Elem = Sequence, argument(l.typ, 0)
	l.linked(chain{first: l.field("_M_impl._M_node._M_next"), ring: &ring, links: 2, element: l.Elem})
	if count, ok := lookUp(l.typ, "_M_impl._M_node._M_size"); ok {
		l.countedBy(count)
	}
}

// gnuHeads lists the members of a tuple. Each level of its bases has one member, and the rest.
func gnuHeads(level ctype.Field) (heads []ctype.Field) {
	for level.Type != nil && len(heads) < 1<<10 {
		var rest ctype.Field
		for _, base := range level.Type.Strip().Fields() {
			base.Off += level.Off
			switch {
			case !base.Inherited:
			case strings.HasPrefix(base.Type.Strip().Name, "std::_Head_base<"):
				heads = append(heads, leaf(base, "_M_head_impl"))
			default:
				rest = base
			}
		}
		if rest.Type == level.Type {
			break
		}
		level = rest
	}
	return heads
}

// gnuShared reads the counts by the ABI, since clang may leave their class undefined: two ints after a vtable.
func gnuShared(l *Layout) {
	control := l.field("_M_refcount._M_pi")
	l.pointer(Pointer, l.field("_M_ptr"))
	l.owners = func(o object) (strong, weak uint64) {
		if o.get(control) == 0 {
			return 0, 0
		}
		count, counts := l.model.Bases[ctype.Int], o.get(control)+l.wordSize()
		strong, weak = must(target.Load(o.mem, count, counts)), must(target.Load(o.mem, count, counts+4))
		return strong, weak - min(strong, 1)
	}
	if l.Name == "std::weak_ptr" {
		l.weak(control)
	}
}
