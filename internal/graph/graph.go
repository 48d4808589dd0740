// Package graph draws linked C objects: a box for each, and an arrow for each pointer.
package graph

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/show"
	"github.com/cqct/cqct/internal/target"
)

// The bounds of a picture.
const (
	DefaultNodes = 100
	MaxNodes     = 2000
	maxRows      = 40 // of a box
	maxElements  = 16 // of an array that has a row for each
	maxNesting   = 16
)

// A Graph is a picture of some objects in one memory.
type Graph struct {
	Mem   target.Memory
	Names target.Names
	Title string
	Marks []Mark

	// Before, if set, returns an earlier state of the memory of a box, or nil. Each field that differs from that is marked.
	Before func(target.Object) target.Memory

	// Open, if set, has containers drawn as what they hold.
	Open show.Opener

	nodes []*node
}

// A Mark picks out the field at an address.
type Mark struct {
	Addr   uint64
	Note   string
	Guilty bool
	Read   bool // it was looked at, and is not known to have changed
}

type node struct {
	target.Object
	size    uint64
	rows    []row
	partial bool
	before  target.Memory // or nil
}

type row struct {
	name, text string
	addr       uint64
	to         *target.Object
	broken     bool // a pointer to what cannot be read
	marks      []Mark
}

func sizeOf(t *ctype.Type) uint64 {
	if bits := t.Strip(); bits.Kind == ctype.Bitfield {
		return uint64(bits.Pos+bits.Width+7) / 8
	}
	size, _ := t.Sizeof() // one that has none holds no byte
	return uint64(max(size, 0))
}

// Len returns how many boxes there are.
func (g *Graph) Len() int { return len(g.nodes) }

// Reach adds the roots and what can be reached from them, nearest first, until there are limit boxes.
func (g *Graph) Reach(limit int, roots ...target.Object) {
	for queue := slices.Clone(roots); len(queue) > 0 && len(g.nodes) < limit; queue = queue[1:] {
		if g.holder(queue[0]) == nil {
			n := g.describe(queue[0])
			// An object that was first seen by way of a member takes that member's place.
			g.nodes = append(slices.DeleteFunc(g.nodes, func(old *node) bool { return n.holds(old.Object) }), n)
			queue = append(queue, n.pointees()...)
		}
	}
}

func (n *node) pointees() (all []target.Object) {
	for _, r := range n.rows {
		if r.to != nil {
			all = append(all, *r.to)
		}
	}
	return all
}

// holds reports whether o is n's object, or a part of it that has a row.
func (n *node) holds(o target.Object) bool {
	size := sizeOf(o.Type)
	return n.Held == nil && o.Held == nil && size <= n.size && o.Addr-n.Addr <= n.size-size && (o.Addr == n.Addr || n.rowIn(o) >= 0)
}

func (n *node) rowIn(o target.Object) int {
	size := sizeOf(o.Type)
	return slices.IndexFunc(n.rows, func(r row) bool { return r.addr-o.Addr < size })
}

func (g *Graph) holder(o target.Object) *node {
	if i := slices.IndexFunc(g.nodes, func(n *node) bool { return n.holds(o) }); i >= 0 {
		return g.nodes[i]
	}
	return nil
}

func (g *Graph) marksIn(o target.Object) (marks []Mark) {
	for _, m := range g.Marks {
		if o.Held == nil && m.Addr-o.Addr < sizeOf(o.Type) {
			marks = append(marks, m)
		}
	}
	return marks
}

func (g *Graph) describe(o target.Object) *node {
	n := &node{Object: o, size: sizeOf(o.Type)}
	if g.Before != nil && o.Held == nil {
		n.before = g.Before(o)
	}
	g.flatten(n, "", o, false, 0)
	return n
}

// flatten gives each scalar of o a row. A pointer in a union may be no pointer, so it has no arrow.
func (g *Graph) flatten(n *node, name string, o target.Object, inUnion bool, depth int) {
	t, marks := o.Type.Strip(), g.marksIn(o)
	switch {
	case len(n.rows) >= maxRows && marks == nil && (len(n.rows) >= 2*maxRows || !g.changed(n, o)):
		n.partial = true
	case t.IsAggregate() && t.Defined() && depth < maxNesting:
		if !inUnion && g.contents(n, name, o, depth) {
			return
		}
		show.Members(g.Mem, o, func(m show.Member, shared bool) {
			switch path := strings.TrimPrefix(name+"."+m.Name, "."); {
			case m.Err != nil:
				n.rows = append(n.rows, row{name: path, text: m.Err.Error(), broken: true})
			case m.IsBase():
				g.flatten(n, name, m.Object, inUnion, depth+1)
			default:
				g.flatten(n, path, m.Object, inUnion || shared, depth+1)
			}
		})
	case t.Kind == ctype.Array && t.Len > 0 && sizeOf(t.Sub) > 0 && depth < maxNesting && (leadsOn(t.Sub) || marks != nil && !t.Sub.IsChar()):
		g.elements(n, name, o, inUnion, depth)
	default:
		printer := &show.Printer{Mem: g.Mem, Names: g.Names, OneLine: true}
		r := row{name: name, text: printer.Object(o), addr: o.Addr, marks: marks}
		if marks == nil && g.changed(n, o) {
			old := &show.Printer{Mem: n.before, Names: g.Names, OneLine: true}
			if was := old.Object(o); was != r.text { // a bit-field shares its bytes
				r.marks = []Mark{{Addr: o.Addr, Note: was + " → " + r.text}}
			}
		}
		if to, ok := show.Pointee(g.Mem, g.Names, o); ok && !inUnion && !t.IsCharPointer() {
			if err := to.In(g.Mem).Read(to.Addr, make([]byte, 1)); err != nil {
				r.text, r.broken = r.text+" <unreadable>", true
			} else {
				r.to = &to
			}
		}
		n.rows = append(n.rows, r)
	}
}

// changed reports whether the bytes of a part of a box differ from what they were.
func (g *Graph) changed(n *node, o target.Object) bool {
	const most = 1 << 16
	size := min(sizeOf(o.Type), most)
	if n.before == nil || o.Held != nil {
		return false
	}
	was, is := make([]byte, size), make([]byte, size)
	return n.before.Read(o.Addr, was) == nil && g.Mem.Read(o.Addr, is) == nil && !bytes.Equal(was, is)
}

// contents gives rows to what o holds, if it is a container. A damaged one gets a row that says so, and is left to be drawn bare.
func (g *Graph) contents(n *node, name string, o target.Object, depth int) bool {
	if g.Open == nil {
		return false
	}
	items, more, ok, err := g.Open(o, maxElements)
	if err != nil {
		n.rows = append(n.rows, row{name: name, text: err.Error(), addr: o.Addr, broken: true})
	}
	if !ok || err != nil {
		return false
	}
	if items == nil {
		items = []show.Item{{Text: "{}"}}
	}
	for _, item := range items {
		if item.Type == nil {
			n.rows = append(n.rows, row{name: name + item.Name, text: item.Text, addr: o.Addr})
		} else {
			g.flatten(n, name+item.Name, item.Object, false, depth+1)
		}
	}
	if more {
		n.rows = append(n.rows, row{name: name + "[…]", addr: o.Addr})
	}
	return true
}

func leadsOn(t *ctype.Type) bool {
	t = t.Strip()
	return t.Kind == ctype.Ptr || t.IsAggregate() || t.Kind == ctype.Array && leadsOn(t.Sub)
}

// elements gives rows to an array's first elements and its marked ones. In a long table of pointers it passes over the null ones.
func (g *Graph) elements(n *node, name string, o target.Object, inUnion bool, depth int) {
	const searched = 1 << 16
	t := o.Type.Strip()
	size, sparse := sizeOf(t.Sub), t.Len > maxElements && t.Sub.Strip().Kind == ctype.Ptr
	var chosen []uint64
	for i := uint64(0); i < uint64(min(t.Len, searched)) && len(chosen) < maxElements; i++ {
		if sparse {
			if v, err := target.Load(o.In(g.Mem), t.Sub.Strip(), o.Addr+i*size); err == nil && v == 0 {
				continue
			}
		}
		chosen = append(chosen, i)
	}
	for _, m := range g.marksIn(o) {
		chosen = append(chosen, (m.Addr-o.Addr)/size)
	}
	slices.Sort(chosen)
	chosen = slices.Compact(chosen)
	for _, i := range chosen {
		g.flatten(n, fmt.Sprintf("%s[%d]", name, i), target.Object{Type: t.Sub, Addr: o.Addr + i*size, Held: o.Held}, inUnion, depth+1)
	}
	n.partial = n.partial || t.Len > int64(len(chosen))
}
