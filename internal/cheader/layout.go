package cheader

import (
	"cmp"
	"slices"
	"strings"
)

// Debug info says where members are, and not why. So we work out where a compiler would put each, pad where that is too soon,
// and pack the whole aggregate if any would come too late.

// A layout is how an aggregate is written so that its members lie where the program has them.
type layout struct {
	slots   []slot
	omitted []member // those that C cannot say, or that overlap another
	packed  bool
	aligned int64 // the attribute that it needs, or 0
	align   int64 // the alignment that it then has
}

// A slot is a member, or else the padding from one bit up to another.
type slot struct {
	*member
	from, to int64
}

func roundUp(n, unit int64) int64 { return (n + unit - 1) / unit * unit }

// validAlignment returns n if it is one, and otherwise 0.
func validAlignment(n int64) int64 {
	if n <= 0 || n > 1<<28 || n&(n-1) != 0 {
		return 0
	}
	return n
}

// alignof returns the alignment that the header gives to a type.
func (n *node) alignof() int64 {
	n = n.find()
	switch {
	case n.system != nil:
		return n.system.alignof()
	case n.kind == typedef && validAlignment(n.aligned) != 0:
		return n.aligned
	case n.kind == vector:
		return max(1, min(n.sizeof(), widestVector))
	case n.isAggregate():
		return n.layOut().align
	case n.natural != 0:
		return n.natural
	case n.sub != nil:
		return n.sub.alignof()
	}
	return 1
}

// widestVector is the most alignment that a vector is given. Beyond it, compilers differ with their flags.
const widestVector = 16

func (n *node) layOut() *layout {
	if n.layout != nil {
		return n.layout
	}
	n.layout = &layout{align: 1} // only damaged debug info has an aggregate inside itself
	members, omitted := n.placed()
	l := arrange(n, members, false)
	if l == nil {
		l = arrange(n, members, true)
	}
	l.omitted = omitted
	n.layout = l
	return l
}

func (m *member) end() int64 { return m.first + cmp.Or(m.width, 8*m.t.sizeof()) }

// isAnonymous reports whether m is a struct or a union whose members count as those of the one that it is in.
func (m *member) isAnonymous() bool { return m.name == "" && m.t.bare().isAggregate() }

// placed returns the members that can be declared, in the order of their places, and the rest.
func (n *node) placed() (members, omitted []member) {
	all := slices.Clone(n.members)
	slices.SortStableFunc(all, func(a, b member) int { return cmp.Compare(a.first, b.first) })
	end := int64(0)
	for _, m := range all {
		if m.inherited && m.t.storable() {
			m.t = asBase(m.t.bare())
		}
		if bare := m.t.bare(); bare.system != nil && m.first+8*bare.size < 8*n.size && bare.isFlexible() {
			m.t = &node{kind: bare.kind, size: bare.size, members: bare.members} // the system's ends in [], and so must come last
		}
		fits := m.first >= end && m.end() <= 8*n.size && (n.kind != union || m.first == 0)
		switch {
		case m.inherited && m.t.storable() && m.t.sizeof() == 0, strings.HasPrefix(m.name, "_vptr"), m.name == "" && m.width > 0:
		case !m.t.storable() || !fits || !isIdentifier(m.name) && !m.isAnonymous():
			omitted = append(omitted, m)
		default:
			members = append(members, m)
			if n.kind != union {
				end = m.end()
			}
		}
	}
	return members, omitted
}

// isFlexible reports whether n is a struct that ends in a flexible array.
func (n *node) isFlexible() bool {
	return n.kind == structure && len(n.members) > 0 && n.members[len(n.members)-1].t.bare().length < 0
}

// asBase returns a class without its padding at the end, where a derived class may have members.
func asBase(class *node) *node {
	part := &node{kind: structure, members: class.members}
	for _, s := range class.layOut().slots {
		if s.member != nil {
			part.size = roundUp(s.end(), 8) / 8
		}
	}
	return part
}

// place returns where a compiler puts a member, given the first free bit, and how that aligns the aggregate.
func (m *member) place(free int64, packed bool) (first, align int64) {
	align = 1
	if !packed {
		align = m.t.alignof()
	}
	if m.width == 0 {
		align = max(align, m.attribute(packed))
		return roundUp(free, 8*align), align
	}
	if packed {
		return free, 1
	}
	integer := m.integer()
	align = integer.alignof()
	if free%(8*align)+m.width > 8*integer.sizeof() {
		return roundUp(free, 8*align), align
	}
	return free, align
}

// integer returns the type with which a bit-field is declared. An enum could be too wide for it, and a typedef could be aligned.
func (m *member) integer() *node {
	bare := m.t.bare()
	switch {
	case bare.kind == enum:
		return bare.sub
	case m.t.alignof() != bare.alignof():
		return bare
	}
	return m.t
}

// attribute returns the alignment that a member's declaration must ask for, or 0.
func (m *member) attribute(packed bool) int64 {
	if packed || m.width > 0 || m.isAnonymous() || validAlignment(m.aligned) <= m.t.alignof() {
		return 0
	}
	return m.aligned
}

// arrange lays out the members of an aggregate. Unless it is packed, that can fail.
func arrange(n *node, members []member, packed bool) *layout {
	l := &layout{packed: packed, align: 1}
	end := int64(0)
	for i := range members {
		m, free := &members[i], end
		if n.kind == union {
			free = 0
		}
		first, align := m.place(free, packed)
		if padded, _ := m.place(m.first, packed); padded != m.first && !packed {
			return nil
		}
		if first != m.first {
			l.slots = append(l.slots, slot{from: free, to: m.first})
		}
		l.slots = append(l.slots, slot{member: m})
		l.align, end = max(l.align, align), max(end, m.end())
	}
	if asked := validAlignment(n.aligned); asked > l.align && n.size%asked == 0 {
		l.aligned, l.align = asked, asked
	}
	if n.size%l.align != 0 {
		return nil
	}
	if len(members) > 0 && members[len(members)-1].t.sizeof() == 0 { // a flexible array must stay last, so alignment does the padding
		for align := l.align; align <= n.size && roundUp(end, 8*l.align) != 8*n.size && n.size%align == 0; align *= 2 {
			l.aligned, l.align = align, align
		}
	}
	if roundUp(end, 8*l.align) != 8*n.size || len(members) == 0 {
		if n.kind == union {
			end = 0
		}
		l.slots = append(l.slots, slot{from: roundUp(end, 8), to: 8 * n.size})
	}
	return l
}

// isNatural reports whether an enum, packed if it is small, has from its constants alone the size and the sign that it has in the program.
func isNatural(t *node) bool {
	signed, size := false, int64(1)
	for _, c := range t.constants {
		signed = signed || c.negative
	}
	for _, c := range t.constants {
		magnitude := c.value
		if c.negative {
			magnitude = ^magnitude
		}
		if signed {
			magnitude <<= 1
		}
		for size < 8 && magnitude>>(8*size) != 0 {
			size *= 2
		}
	}
	if t.size >= 4 {
		size = max(size, 4)
	}
	return size == t.size && signed != strings.HasPrefix(t.sub.name, "unsigned") && t.sub.name != "bool"
}
