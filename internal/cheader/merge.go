package cheader

import "slices"

// Each source file has its own copy of a type, and may give the same name to another. Two are the same only if all that
// they lead to is, through pointers too: one list of two kinds of node is two types. A tag that a file only declares fits any
// definition. So a pair is assumed to be the same while its parts are compared, and all is undone if any differ.

// A key is what the copies of a type have in common.
type key struct {
	kind kind
	name string
}

func (n *node) key() key {
	if n.name == "" && n.kind == enum {
		return key{enum, " " + n.constants[0].name}
	}
	return key{n.kind, n.name}
}

// merge joins the copies of each type.
func (g *graph) merge() {
	m := newMerger()
	distinct := map[key][]*node{}
	for _, n := range g.named {
		known := distinct[n.key()]
		merged := func(other *node) bool { return other.find() == n.find() }
		if n.incomplete || slices.ContainsFunc(known, merged) {
			continue
		}
		if !slices.ContainsFunc(known, func(other *node) bool { return m.join(other, n) }) {
			distinct[n.key()] = append(known, n)
		}
	}
	// A declaration that nothing has tied to a definition takes the only one. Of several, none can be assumed.
	declared := map[key]*node{}
	for _, n := range g.named {
		if !n.find().incomplete {
			continue
		}
		known := distinct[n.key()]
		another := func(other *node) bool { return other.find() != known[0].find() }
		switch {
		case len(known) > 0 && !slices.ContainsFunc(known, another):
			m.join(known[0], n)
		case declared[n.key()] != nil:
			m.join(declared[n.key()], n)
		default:
			declared[n.key()] = n
		}
	}
	g.mergeUntagged(m)
}

// mergeUntagged joins the structs that have no name of any kind. Generated code can have thousands that are the same.
func (g *graph) mergeUntagged(m *merger) {
	type outline struct {
		size int64
		last string
	}
	hasTypedef := map[*node]bool{}
	for _, n := range g.named {
		if n.kind == typedef {
			hasTypedef[n.sub.unqualified()] = true
		}
	}
	const mostTried = 8
	distinct := map[outline][]*node{}
	for _, n := range g.untagged {
		if n.same != nil || hasTypedef[n] || len(n.members) == 0 {
			continue
		}
		o := outline{n.size, n.members[len(n.members)-1].name}
		known := distinct[o]
		if !slices.ContainsFunc(known, func(other *node) bool { return m.join(other, n) }) && len(known) < mostTried {
			distinct[o] = append(known, n)
		}
	}
}

type merger struct {
	trail     []*node // what has been merged on an assumption
	different map[[2]*node]bool
}

func newMerger() *merger { return &merger{different: map[[2]*node]bool{}} }

// join merges b into a if they are the same type.
func (m *merger) join(a, b *node) bool {
	same := m.unify(a, b)
	if !same {
		m.undo()
	}
	m.trail = m.trail[:0]
	return same
}

// equal reports whether two types are the same, and leaves them apart.
func (m *merger) equal(a, b *node) bool {
	defer m.undo()
	return m.unify(a, b)
}

func (m *merger) undo() {
	for _, n := range m.trail {
		n.same = nil
	}
	m.trail = m.trail[:0]
}

func (m *merger) unify(a, b *node) bool {
	a, b = a.find(), b.find()
	switch {
	case a == b:
		return true
	case a.kind != b.kind || a.name != b.name:
		return false
	case a.incomplete && !b.incomplete:
		a, b = b, a
	case !b.incomplete && (!alike(a, b) || a.isAggregate() && m.different[[2]*node{a, b}]):
		return false
	}
	b.same = a
	m.trail = append(m.trail, b)
	if b.incomplete {
		return true
	}
	same := a.sub == nil || m.unify(a.sub, b.sub)
	for i := 0; same && i < len(a.members); i++ {
		same = m.unify(a.members[i].t, b.members[i].t)
	}
	if !same && a.isAggregate() {
		m.different[[2]*node{a, b}] = true
	}
	return same
}

// alike compares all that two nodes of one kind have but the types that they are made of.
func alike(a, b *node) bool {
	samePlace := func(x, y member) bool {
		return a.kind == function || x.name == y.name && x.first == y.first && x.width == y.width
	}
	sameShape := a.size == b.size && a.length == b.length && a.qualifiers == b.qualifiers && a.variadic == b.variadic
	return sameShape && slices.EqualFunc(a.members, b.members, samePlace) && slices.Equal(a.constants, b.constants)
}
