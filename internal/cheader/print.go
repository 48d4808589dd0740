package cheader

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
)

// A printer writes each declaration after those that it needs.
type printer struct {
	*names
	forward, body, defines strings.Builder
	announced              map[*node]bool
	pending                []*node // aggregates that may so far be only pointed at
}

func newPrinter(x *names) *printer { return &printer{names: x, announced: map[*node]bool{}} }

// comment returns text from the debug info as a comment, whatever it holds.
func comment(text string) string {
	text = strings.Map(func(c rune) rune {
		if c < ' ' || c >= 0x7f {
			return '?'
		}
		return c
	}, text)
	return "/* " + strings.ReplaceAll(strings.ReplaceAll(text, "*/", "* /"), "/*", "/ *") + " */"
}

// note returns a space and a comment for a name that is not the program's own.
func (w *printer) note(spelt string) string {
	if w.notes[spelt] == "" {
		return ""
	}
	return " " + comment(w.notes[spelt])
}

func (w *printer) declareAll(types []*node, symbols []*symbol) {
	for _, t := range types {
		if !t.fromSystem {
			w.need(t, "", true)
		}
	}
	for _, s := range symbols {
		if s.omitted == "" {
			w.need(s.t, s.spelt, true)
		}
	}
	for i := 0; i < len(w.pending); i++ {
		w.aggregate(w.pending[i])
	}
	for _, functions := range []bool{false, true} {
		w.body.WriteString("\n")
		for _, s := range symbols {
			if (s.t.kind == function) == functions {
				w.symbol(s)
			}
		}
	}
}

func (w *printer) nameAfter(t *node, user string) {
	if t.spelt == "" {
		w.nameUntagged(t, user)
	}
}

// need declares what it takes to write a type, and if whole is set to have an object of it. The user is what has the type.
func (w *printer) need(t *node, user string, whole bool) {
	t = t.find()
	if t.system != nil {
		return
	}
	switch t.kind {
	case pointer:
		w.need(t.sub, user, false)
	case qualified:
		w.need(t.sub, user, whole)
	case array:
		w.need(t.sub, user, true)
	case function:
		w.need(t.sub, user, false)
		for _, p := range t.members {
			w.need(p.t, user, false)
		}
	case vector:
		w.vector(t, user)
	case enum:
		w.enum(t, user)
	case typedef:
		w.typedef(t)
		if whole {
			w.need(t.sub, t.spelt, true)
		}
	case structure, union:
		w.announce(t, user)
		if whole {
			w.aggregate(t)
		}
	}
}

func (w *printer) announce(t *node, user string) {
	if !w.announced[t] {
		w.announced[t] = true
		w.pending = append(w.pending, t)
		w.nameAfter(t, user)
		fmt.Fprintf(&w.forward, "%s %s;%s\n", t.keyword(), t.spelt, w.note(t.spelt))
	}
}

func (w *printer) typedef(t *node) {
	if t.printed {
		return
	}
	t.printed = true
	w.need(t.sub, t.spelt, false)
	attribute := ""
	if validAlignment(t.aligned) != 0 && (!t.sub.storable() || t.aligned != t.sub.alignof()) {
		attribute = fmt.Sprintf(" __attribute__((aligned(%d)))", t.aligned)
	}
	fmt.Fprintf(&w.body, "typedef %s%s;%s\n", w.declare(t.sub, t.spelt, nil), attribute, w.note(t.spelt))
}

func (w *printer) vector(t *node, user string) {
	if t.printed {
		return
	}
	t.printed = true
	w.nameAfter(t, user)
	fmt.Fprintf(&w.body, "typedef %s __attribute__((vector_size(%d), aligned(%d)));\n", w.declare(t.sub.bare(), t.spelt, nil), t.sizeof(), t.alignof())
}

func (w *printer) enum(t *node, user string) {
	if t.printed {
		return
	}
	t.printed = true
	w.nameAfter(t, cmp.Or(user, t.constants[0].spelt))
	attribute := ""
	if t.size < 4 {
		attribute = "__attribute__((packed)) "
	}
	fmt.Fprintf(&w.body, "enum %s%s {%s\n", attribute, t.spelt, w.note(t.spelt))
	for _, c := range t.constants {
		fmt.Fprintf(&w.body, "\t%s = %s,%s\n", c.spelt, c.literal(), w.note(c.spelt))
	}
	w.body.WriteString("};\n")
}

func (c constant) literal() string {
	switch {
	case c.negative && int64(c.value) == math.MinInt64:
		return fmt.Sprint(math.MinInt64+1, "LL - 1")
	case c.negative:
		return fmt.Sprint(int64(c.value))
	case c.value > math.MaxInt64:
		return fmt.Sprint(c.value, "ULL")
	}
	return fmt.Sprint(c.value)
}

func (w *printer) symbol(s *symbol) {
	if s.omitted != "" {
		fmt.Fprintln(&w.body, comment(s.name+" is left out: "+s.omitted))
		return
	}
	w.body.WriteString("extern ")
	if s.threadLocal {
		w.body.WriteString("__thread ")
	}
	w.body.WriteString(w.declare(s.t, s.spelt, nil))
	if s.spelt != s.label {
		fmt.Fprintf(&w.body, " __asm__(%q)", s.label)
	}
	w.body.WriteString(";" + w.note(s.spelt))
	if len(s.rivals) > 0 {
		others := "that of " + fileOf(s.rivals[0]) + " is"
		if len(s.rivals) > 1 {
			others = fmt.Sprint(len(s.rivals), " others are")
		}
		w.body.WriteString(" " + comment("of "+fileOf(s.unit)+"; "+others+" left out"))
	}
	w.body.WriteString("\n")
}

// declare returns the declaration of a name, which may be empty. The names of members hide those of typedefs in C++.
func (w *printer) declare(t *node, declarator string, hidden map[string]bool) string {
	var q qualifiers
	for {
		t = t.find()
		if strings.HasPrefix(declarator, "*") && (t.kind == array || t.kind == function) {
			declarator = "(" + declarator + ")"
		}
		switch t.kind {
		case qualified:
			q |= t.qualifiers
			t = t.sub
		case pointer:
			declarator = strings.TrimSpace("*" + q.String() + declarator)
			q, t = 0, pointee(t)
		case array:
			declarator += w.bound(t, declarator, hidden != nil)
			t = t.sub
		case function:
			declarator += "(" + w.parameters(t, hidden) + ")"
			q, t = 0, t.sub.unqualified()
		default:
			return strings.TrimSpace((q &^ implied(t)).String() + w.specifier(t, hidden) + " " + declarator)
		}
	}
}

// implied returns the qualifiers that a typedef has already.
func implied(t *node) (q qualifiers) {
	for t.kind == typedef || t.kind == qualified || t.kind == array {
		q |= t.qualifiers
		t = t.sub.find()
	}
	return q
}

// pointee returns what a pointer is declared to point at. That is void for what C cannot say, and for the inside of a va_list.
func pointee(p *node) *node {
	bare := p.sub.bare()
	unsayable := p.sub.element().kind == opaque || bare.kind == function && !callable(bare) || bare.kind == array && !bare.storable()
	if unsayable || strings.HasPrefix(bare.name, "__va_list") {
		return &node{name: "void"}
	}
	return p.sub
}

// bound writes a flexible array in a struct as [0], which unlike [] may also be in a union, alone, or in the middle of another struct.
func (w *printer) bound(t *node, declarator string, inAggregate bool) string {
	if t.length < 0 && !inAggregate && !strings.HasSuffix(declarator, "]") {
		return "[]"
	}
	return fmt.Sprintf("[%d]", max(t.length, 0))
}

func (q qualifiers) String() (text string) {
	for i, word := range []string{"const ", "volatile ", "CQCT_ATOMIC "} {
		if q&(1<<i) != 0 {
			text += word
		}
	}
	return text
}

func (w *printer) specifier(t *node, hidden map[string]bool) string {
	switch {
	case t.kind == enum && (!isNatural(t) || t.system != nil && t.name == ""):
		return t.sub.name
	case t.isTagged():
		return t.keyword() + " " + t.spelt
	case t.kind == opaque:
		return "void"
	case t.kind == typedef && hidden[t.spelt]:
		return "CQCT_TYPE(" + t.spelt + ")"
	}
	return cmp.Or(t.spelt, t.name)
}

func (w *printer) parameters(f *node, hidden map[string]bool) string {
	if len(f.members) == 0 && (f.unprototyped || f.variadic) {
		return ""
	}
	var list, used []string
	for _, p := range f.members {
		name := p.name
		isType := w.typedefs[name] != nil || w.types[key{typedef, name}] != nil
		if isType || !isIdentifier(name) || w.reserved(name) || cxxKeywords[name] || slices.Contains(used, name) {
			name = ""
		}
		used = append(used, name)
		list = append(list, w.declare(p.t.unqualified(), name, hidden))
	}
	if f.variadic {
		list = append(list, "...")
	}
	return cmp.Or(strings.Join(list, ", "), "void")
}
