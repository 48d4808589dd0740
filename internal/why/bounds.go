package why

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/target"
	"github.com/cqct/cqct/internal/why/past"
)

// A breach is an access's leaving the block, the variable or the array that it was aimed at.
type breach struct {
	object string
	extent target.Range // empty if it is not known
	addr   uint64
	doubt  string
}

// String completes the phrase "a write ...".
func (b *breach) String() string {
	switch {
	case b.extent == target.Range{}:
		return "past the end of " + b.object
	case b.addr < b.extent.Addr:
		return fmt.Sprintf("%s before the start of %s", count(b.extent.Addr-b.addr, "byte"), b.object)
	case b.addr == b.extent.Addr+b.extent.Size:
		return "just past the end of " + b.object
	}
	return fmt.Sprintf("%s past the end of %s", count(b.addr-b.extent.Addr-b.extent.Size, "byte"), b.object)
}

func count(n uint64, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}

// outside returns how an access has left what it was aimed at, or nil.
func (w *inquiry) outside(t *past.Task, h *hop, m *aim, a *access) *breach {
	b := w.breach(t, h, m, a)
	if b == nil {
		return nil
	}
	if other := w.reaimed(t, m, a, b.extent); other != nil {
		*m = *other
		h.doubtOn(m.err)
		return w.breach(t, h, m, a)
	}
	return b
}

func (w *inquiry) breach(t *past.Task, h *hop, m *aim, a *access) *breach {
	if m.kind == inBlock && m.call != nil && !m.block.Overlaps(a.addr, 1) {
		return &breach{object: fmt.Sprintf("the block of %s at %#x", count(m.block.Size, "byte"), m.block.Addr), extent: m.block, addr: a.addr}
	}
	writes := a == h.store
	if m.kind == forged || !m.varied && (!writes || a.Note != nil || !w.mayOverflow(a.PC)) {
		return nil
	}
	s, err := w.sceneAt(t, a.Step, m.addr)
	if h.doubtOn(err); err != nil {
		return nil
	}
	v := &view{inquiry: w, scenes: []*scene{s}, aim: m}
	if m.kind != inGlobal && m.kind != inFrame && writes && v.holder(a.addr) == nil { // the reader may know the type
		if other, err := w.sceneAt(t, h.load.Step, h.load.addr); err == nil {
			v.scenes = append(v.scenes, other)
		}
	}
	lines := w.linesOf(s, m)
	victim := v.partAt(a.addr)
	if victim != nil && lines.names(victim.name, writes) && (victim.inArray() || !lines.subscripts(victim.name)) {
		return nil
	}
	b := v.byPointer(victim, a.addr, lines)
	if b == nil && writes {
		b = v.byText(victim, a.addr, lines)
	}
	if b == nil && writes && v.mayHaveRunOn && !lines.measures() {
		h.doubt = cmp.Or(h.doubt, "a copy on the way may have been meant for an array at the start of a struct, and not for all of that")
	}
	return b
}

// A view is the objects that some scenes know of, near an aim.
type view struct {
	*inquiry
	scenes []*scene
	aim    *aim

	mayHaveRunOn bool // the access has left an array that starts where its struct does
}

// holder returns the largest object that has an address, or nil.
func (v *view) holder(addr uint64) (best *object) {
	global := v.global(addr)
	if global != nil && global.declaration.Line != 0 {
		return global
	}
	for _, s := range v.scenes {
		for _, o := range s.objects {
			if o.pointee && v.aim.block.Overlaps(o.Addr, 1) && v.aim.block.Overlaps(addr, 1) && addr > o.Addr && o.Type.Strip().IsAggregate() && v.aim.block.Size%o.Size == 0 {
				o.Addr += (addr - o.Addr) / o.Size * o.Size // the block is an array of them
			}
			if o.Overlaps(addr, 1) && (best == nil || best.pointee && (!o.pointee || o.Size > best.Size)) && (!o.pointee || o.Type.Strip().IsAggregate()) {
				best = &o
			}
		}
	}
	if global != nil && (best == nil || best.pointee) { // a function's statics are described only in its scope
		return global
	}
	return best
}

// A part is a variable, or a member or an element somewhere inside one.
type part struct {
	name string // the last identifier on the way to it
	path string // with no indexes
	text string // as the user would spell it
	target.Range
	isArray, isMember bool

	outer *part
	whole *object
}

// partAt returns the innermost part at an address, or nil.
func (v *view) partAt(addr uint64) *part {
	o := v.holder(addr)
	if o == nil {
		return nil
	}
	p, t := &part{name: o.name, text: o.name, Range: o.Range, whole: o}, o.Type.Strip()
	for range 64 {
		inner := &part{name: p.name, isMember: p.isMember, outer: p, whole: o}
		if p.isArray = t.Kind == ctype.Array; p.isArray && sizeOf(t.Sub) > 0 {
			size := sizeOf(t.Sub)
			i := (addr - p.Addr) / size
			inner.path, inner.text, inner.Range = p.path+"[]", fmt.Sprintf("%s[%d]", p.text, i), target.Range{Addr: p.Addr + i*size, Size: size}
			p, t = inner, t.Sub.Strip()
			continue
		}
		if !t.IsAggregate() || t.Kind == ctype.Union {
			break
		}
		i := slices.IndexFunc(t.Fields(), func(f ctype.Field) bool {
			return !f.NoOff && addr-p.Addr-uint64(f.Off) < sizeOf(f.Type) && hasData(f.Type)
		})
		if i < 0 {
			break
		}
		f := t.Fields()[i]
		inner.path, inner.text, inner.Range = p.path, p.text, target.Range{Addr: p.Addr + uint64(f.Off), Size: sizeOf(f.Type)}
		if f.Name != "" {
			inner.path += "." + f.Name
		}
		if f.Name != "" && !strings.HasPrefix(f.Name, "_M_") && !strings.HasPrefix(f.Name, "__") {
			inner.name, inner.text, inner.isMember = f.Name, p.text+"."+f.Name, true
		}
		p, t = inner, f.Type.Strip()
	}
	return p
}

// hasData reports whether a type is other than a class with no members, which shares its byte with another.
func hasData(t *ctype.Type) bool {
	t = t.Strip()
	return !t.IsAggregate() || slices.ContainsFunc(t.Fields(), func(f ctype.Field) bool { return !f.NoOff && hasData(f.Type) })
}

func sizeOf(t *ctype.Type) uint64 {
	size, _ := t.Sizeof() // one that has none holds no byte
	return uint64(max(size, 0))
}

func (p *part) inArray() bool { return p.outer != nil && (p.outer.isArray || p.outer.inArray()) }

// left returns the outermost array around the part that lacks an address, or nil.
func (p *part) left(addr uint64) (array *part) {
	for ; p != nil && !p.Overlaps(addr, 1); p = p.outer {
		if p.isArray && (array == nil || p.name == array.name) {
			array = p
		}
	}
	return array
}

// trails reports whether the array ends a struct that the program may have made longer.
func (p *part) trails() bool {
	return p.whole.pointee && p.whole.Addr+p.whole.Size-(p.Addr+p.Size) < 8
}

// opens reports whether the part is at the very start of something that has an address.
func (p *part) opens(addr uint64) bool {
	for outer := p.outer; outer != nil && outer.Addr == p.Addr; outer = outer.outer {
		if outer.Overlaps(addr, 1) || outer.whole.pointee && outer.outer == nil {
			return true
		}
	}
	return false
}

const unnamedArray = "the source does not show that the write was meant for that array alone"

// byPointer finds a breach by where the access was aimed.
func (v *view) byPointer(victim *part, addr uint64, lines sourceLines) *breach {
	from := v.aim.addr
	if !v.aim.varied {
		return nil
	}
	aimed := v.partAt(from)
	if addr < from && (aimed == nil || aimed.whole.Addr == from) && victim != nil && victim.whole.Overlaps(from-1, 1) { // it has counted down from the end
		return nil
	}
	if aimed == nil || victim != nil && victim.path == aimed.path && victim.whole.Type == aimed.whole.Type && (victim.whole.pointee || victim.whole.Addr == aimed.whole.Addr) {
		return nil
	}
	array := aimed.left(addr)
	if array == nil && !aimed.whole.pointee && !aimed.whole.Overlaps(addr, 1) {
		for array = aimed; array.outer != nil; {
			array = array.outer
		}
	}
	if array == nil || array.trails() && !array.whole.Overlaps(addr, 1) {
		return nil
	}
	b := &breach{object: array.text, extent: array.Range, addr: addr}
	switch {
	case lines.pass(array):
	case aimed.Addr-array.Addr >= aimed.outerElement(array):
		return nil
	case array.opens(addr):
		v.mayHaveRunOn = array.isArray && victim != nil && victim.name != array.name
		return nil
	case victim == nil:
	case !array.isArray && victim.left(from) != nil: // an index that starts at 1 is aimed at what lies before its array
		return nil
	default:
		b.doubt = unnamedArray
	}
	return b
}

// outerElement returns the size of the element of an array around the part.
func (p *part) outerElement(array *part) uint64 {
	for p != array && p.outer != array {
		p = p.outer
	}
	return p.Size
}

// byText finds a breach by the array that the source names. That is for code in which the compiler has unrolled the loop, or the call of memcpy.
func (v *view) byText(victim *part, addr uint64, lines sourceLines) *breach {
	const reach = 512
	for at := addr - 1; addr-at < reach; at-- {
		p := v.partAt(at)
		if p == nil {
			continue
		}
		start := p.Addr
		if array := p.left(addr); array != nil && lines.fills(array) && (victim != nil || !array.trails()) {
			return &breach{object: array.text, extent: array.Range, addr: addr, doubt: "only the source shows which array the write was meant for"}
		}
		for ; p != nil && !p.Overlaps(addr, 1) && victim != nil; p = p.outer {
			if p.isMember && p.whole.Addr == victim.whole.Addr && lines.copiesTo(p.name) {
				return &breach{object: p.text, extent: p.Range, addr: addr, doubt: "the program may mean to write several members at once"}
			}
		}
		at = min(at, start)
	}
	return nil
}
