package cheader

import (
	"fmt"
	"strings"
)

// A definition is a struct or a union that is being written, with its anonymous members.
type definition struct {
	*printer
	tag   string
	text  strings.Builder
	scope map[string]bool    // the names of all its members
	owner map[string]*member // which has each: one of a derived class hides one of its base
	pads  int
}

func (w *printer) aggregate(t *node) {
	if t.printed || t.incomplete {
		return
	}
	t.printed = true
	d := &definition{printer: w, tag: t.spelt, scope: map[string]bool{}, owner: map[string]*member{}}
	d.prepare(t, 0)
	d.write(t, t.spelt+" ", 0)
	w.body.WriteString(d.text.String() + ";\n")
}

// deepest bounds the nesting of anonymous members, which damaged debug info can make circular.
const deepest = 16

// prepare declares what the members need, and learns their names.
func (d *definition) prepare(t *node, depth int) {
	var inner []*node
	for _, s := range t.layOut().slots {
		switch {
		case s.member == nil:
		case s.isAnonymous():
			inner = append(inner, s.t.bare())
		case d.owner[s.name] == nil:
			d.owner[s.name], d.scope[s.name], d.members[s.name] = s.member, true, true
			d.need(s.t, s.name, true)
		}
	}
	for _, part := range inner {
		if depth < deepest {
			d.prepare(part, depth+1)
		}
	}
}

func (d *definition) write(t *node, tag string, depth int) {
	l, indent := t.layOut(), strings.Repeat("\t", depth)
	fmt.Fprintf(&d.text, "%s%s %s{\n", indent, t.keyword(), tag)
	for _, s := range l.slots {
		switch {
		case s.member == nil:
			d.pad(s.from, s.to, indent)
		case s.isAnonymous() && depth < deepest:
			d.write(s.t.bare(), "", depth+1)
			d.text.WriteString(";\n")
		case !s.isAnonymous():
			fmt.Fprintf(&d.text, "%s\t%s\n", indent, d.member(s.member, l.packed, depth))
		}
	}
	for _, m := range l.omitted {
		what := strings.TrimSpace(m.t.element().name + " " + m.name)
		fmt.Fprintf(&d.text, "%s\t%s\n", indent, comment(what+" is left out"))
	}
	d.text.WriteString(indent + "}")
	if l.packed {
		d.text.WriteString(" __attribute__((packed))")
	}
	if l.aligned != 0 {
		fmt.Fprintf(&d.text, " __attribute__((aligned(%d)))", l.aligned)
	}
}

func (d *definition) member(m *member, packed bool, depth int) string {
	name, note := m.name, ""
	switch {
	case d.owner[name] != m:
		d.need(m.t, name, true)
		name, note = d.padName(), " "+comment(m.name+", which another member hides")
	case d.reserved(name):
		for d.scope[name] {
			name += "_"
		}
		note = " " + comment(m.name+": that name is reserved")
	case cxxKeywords[name] || depth > 0 && name == d.tag:
		name = onlyInC(name)
	}
	if m.width > 0 {
		return fmt.Sprintf("%s : %d;%s", d.declare(m.integer(), name, d.scope), m.width, note)
	}
	text := d.declare(m.t, name, d.scope)
	if align := m.attribute(packed); align != 0 {
		text += fmt.Sprintf(" __attribute__((aligned(%d)))", align)
	}
	return text + ";" + note
}

func (d *definition) padName() string {
	d.pads++
	return fmt.Sprint("cqct_pad", d.pads)
}

// pad fills from one bit up to another. No bits at all make an empty array, with which a struct is empty in C++ too.
func (d *definition) pad(from, to int64, indent string) {
	empty := from == to
	if bits := min(roundUp(from, 8), to) - from; bits > 0 {
		fmt.Fprintf(&d.text, "%s\tunsigned char : %d;\n", indent, bits)
		from += bits
	}
	if bytes := (to - from) / 8; bytes > 0 || empty {
		fmt.Fprintf(&d.text, "%s\tunsigned char %s[%d];\n", indent, d.padName(), bytes)
	}
	if bits := (to - from) % 8; bits > 0 {
		fmt.Fprintf(&d.text, "%s\tunsigned char : %d;\n", indent, bits)
	}
}
