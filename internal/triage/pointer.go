package triage

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/cqct/cqct/internal/cexpr"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/target"
	"github.com/cqct/cqct/internal/whatis"
)

// A suspect is an expression of the source, such as s->peer, with what the line does to it.
type suspect struct {
	text   string
	object string // what the line reaches through it, such as s->peer->port, if anything
	before string // the token before it
	called bool

	typ     *ctype.Type
	value   uint64
	known   bool
	holder  *uint64
	guessed bool
}

func (s *suspect) subject() string {
	if s.guessed {
		return "a pointer, probably `" + s.text + "`,"
	}
	return "`" + s.text + "`"
}

var lexeme = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|//.*|/\*.*?\*/|\w+|->|\+\+|--|[/%]=|\S`)
})

func isName(token string) bool { return token != "" && (token[0] == '_' || (token[0]|0x20)-'a' < 26) }

// chains returns every prefix of each postfix expression in a line of C. None has side effects.
func chains(line string) (all []*suspect) {
	tokens := slices.Concat([]string{"", ""}, lexeme().FindAllString(line, 200), []string{"", ""})
	for i := 2; i < len(tokens)-2; i++ {
		if !isName(tokens[i]) || tokens[i-1] == "." || tokens[i-1] == "->" {
			continue
		}
		s, start := &suspect{text: tokens[i]}, len(all)
		var waiting []*suspect // pointers whose object may go on through members
		j := i + 1
		for step := ""; ; s = (&suspect{text: s.text + step}) {
			all = append(all, s)
			if step, j = postfix(tokens, j); step == "" {
				break
			}
			if step[0] != '.' {
				waiting = append(waiting[:0], s)
			}
			for _, w := range waiting {
				w.object = s.text + step
			}
		}
		last := all[len(all)-1]
		last.before, last.called = tokens[i-1], tokens[j] == "(" || tokens[j] == ")" && tokens[j+1] == "("
		if unary := !isName(tokens[i-2]) && tokens[i-2] != "]" || tokens[i-2] == "return"; last.before == "*" && unary {
			last.object = "*" + last.text
		} else if last.before == "&" && unary && len(all) > start+1 {
			all[len(all)-2].object = "" // only its address is taken
		}
	}
	return all
}

// postfix returns the member or the subscript at tokens[j], or "", and where that ends.
func postfix(tokens []string, j int) (string, int) {
	if (tokens[j] == "." || tokens[j] == "->") && isName(tokens[j+1]) {
		return tokens[j] + tokens[j+1], j + 2
	}
	for k, depth := j, 0; tokens[j] == "[" && k < len(tokens) && !slices.Contains([]string{"++", "--", "=", "/=", "%="}, tokens[k]); k++ {
		if depth += strings.Count(tokens[k], "[") - strings.Count(tokens[k], "]"); depth == 0 {
			return strings.Join(tokens[j:k+1], ""), k + 1
		}
	}
	return "", j
}

// variables returns a frame's variables and the members that they lead to, for want of its source.
func variables(f *control.Frame) (all []*suspect) {
	for _, s := range whatis.Variables(f) {
		all = append(all, &suspect{text: s.Name})
		t, operator := s.Type.Strip(), "."
		if t.Kind == ctype.Ptr {
			t, operator = t.Sub, "->"
		}
		for name := range t.FieldNames() {
			all = append(all, &suspect{text: s.Name + operator + name})
		}
	}
	return all
}

// evaluate keeps the suspects that are scalars or arrays in a frame, and gives them their values where those are known.
func evaluate(f *control.Frame, all []*suspect) []*suspect {
	return slices.DeleteFunc(all, func(s *suspect) bool {
		e, err := cexpr.Compile(s.text, f.Place)
		if err != nil || !e.IsObject() {
			return true
		}
		o, err := e.Object(f)
		if s.typ = e.Type.Strip(); s.typ.Kind == ctype.Array {
			s.value, s.known, s.typ = o.Addr, err == nil && o.Held == nil, f.Model().PointerTo(s.typ.Sub)
			return !s.known
		}
		if err == nil && s.typ.IsScalar() {
			if s.value, err = target.Load(o.In(f), s.typ, o.Addr); o.Held == nil {
				s.holder = &o.Addr
			}
		}
		s.known = err == nil
		return !s.typ.IsScalar() || target.IsFault(err)
	})
}

// statement returns a frame's line, with those around it that seem to belong to the same statement.
func statement(f *control.Frame) string {
	const reach = 6
	call := f.Describe()
	first, text := call.Line, call.Source()
	ends := func(line string) bool {
		line, _, _ = strings.Cut(line, "//")
		line = strings.TrimSpace(line)
		return line != strings.TrimRight(line, ";{}")
	}
	for line := text; !ends(line) && call.Line < first+reach; text += "\n" + line {
		call.Line++
		line = call.Source()
	}
	for call.Line = first - 1; call.Line > first-reach && !ends(call.Source()); call.Line-- {
		text = call.Source() + "\n" + text
	}
	return text
}

// sourceSuspects returns those of a frame's line.
func sourceSuspects(f *control.Frame) []*suspect { return suspectsIn(f, f.Describe().Source()) }

// suspectsIn returns those of some source. In a C++ method, any of them may go through this.
func suspectsIn(f *control.Frame, source string) []*suspect {
	all := chains(source)
	if this, _ := f.LookSym("this"); this != nil {
		for _, s := range all {
			if !strings.ContainsAny(s.text, ">[") {
				all = append(all, &suspect{text: "this", object: s.text})
			}
		}
	}
	return evaluate(f, all)
}

func pointers(all []*suspect) []*suspect {
	return slices.DeleteFunc(all, func(s *suspect) bool { return s.typ.Kind != ctype.Ptr })
}

// A Pointee is what an expression of the source points at.
type Pointee struct {
	Text string
	target.Object
}

// Pointees returns those of the pointers and arrays in a frame's statement.
func Pointees(f *control.Frame) (all []Pointee) {
	for _, s := range pointers(suspectsIn(f, statement(f))) {
		if s.known {
			all = append(all, Pointee{s.text, target.Object{Type: s.typ.Sub, Addr: s.value}})
		}
	}
	return all
}

// touches reports whether the line would reach addr through s, were its value the given one.
func (s *suspect) touches(f *control.Frame, value, addr uint64) bool {
	e, err := cexpr.Compile(s.object, f.Place)
	if err != nil || !e.IsObject() {
		return false
	}
	size, _ := e.Type.Sizeof()
	if s.known {
		o, err := e.Object(f)
		if e.Type.Kind == ctype.Bitfield {
			size = int64(e.Type.Pos+e.Type.Width+7) / 8
		}
		return err == nil && addr-o.Addr < uint64(max(size, 1))
	}
	for ; e.Op == cexpr.Member; e = e.A {
		value += uint64(e.Field.Off)
	}
	return e.Op == cexpr.Deref && (e.A.Op != cexpr.Load || addr-value < uint64(max(size, 1)))
}

// pick returns the suspects that pass a test, each text once.
func pick(all []*suspect, test func(*suspect) bool) (some []*suspect) {
	for _, s := range all {
		if test(s) && !slices.ContainsFunc(some, func(o *suspect) bool { return o.text == s.text }) {
			some = append(some, s)
		}
	}
	return some
}

// accuse notes which of some suspects is bad, and returns the first. It is sure only of one that is alone.
func (c *Case) accuse(some []*suspect, sure bool, value uint64, evidence string) *suspect {
	if some == nil {
		return nil
	}
	names := make([]string, min(len(some), 4))
	for i := range names {
		names[i] = "`" + some[i].text + "`"
	}
	s := some[0]
	if !s.known {
		s.value = value
	}
	s.guessed, c.Subject = !sure || len(some) > 1, s.text
	c.Note("pointer", !s.guessed, fmt.Sprintf("%s is %s", strings.Join(names, " or "), spellPointer(s.value)), evidence)
	return s
}

// badPointer finds the expression through which the program made an access. The registers suggest that its value is base.
func (c *Case) badPointer(a access, base uint64) *suspect {
	top := c.Frames[0]
	line := pointers(sourceSuspects(top))
	for _, all := range [][]*suspect{line, pointers(suspectsIn(top, statement(top)))} {
		if some := pick(all, func(s *suspect) bool { return s.known && s.touches(top, s.value, a.addr) }); some != nil {
			return c.accuse(some, true, base, fmt.Sprintf("the line uses %s, which is at the faulting address%s", some[0].object, subscripts(top, some[0])))
		}
	}
	if a.register == "" && a.addr < target.PageSize {
		base = 0
	}
	if some := pick(line, func(s *suspect) bool { return !s.known && s.touches(top, base, a.addr) }); some != nil {
		return c.accuse(some, false, base, fmt.Sprintf("its value is optimised out, but the line uses %s, which has the offset of the faulting access", some[0].object))
	}
	for _, s := range line {
		if table, err := c.word(s.value); s.known && s.typ.Sub.HasVtable() && err == nil && table == base {
			c.Note("pointer", true, fmt.Sprintf("`%s` points at an object that has been destroyed or overwritten", s.text), fmt.Sprintf("its vtable pointer is %#x", table))
			return &suspect{text: s.text + "->__vptr", value: table, holder: &s.value}
		}
	}
	if some := pick(disguised(top), func(s *suspect) bool { return s.value == base }); some != nil {
		return c.accuse(some, true, base, "the line goes through it, and it has the value of the instruction's base")
	}
	if s := c.handedPointer(top, a.addr, base); s != nil || c.Own == nil || c.Own == top {
		return s
	}
	return c.handedPointer(c.Own, a.addr, base)
}

// disguised returns the pointers that C++ hides on a frame's line: references, and the standard library's smart pointers and vectors, which start with one.
func disguised(f *control.Frame) (all []*suspect) {
	for _, s := range chains(f.Describe().Source()) {
		e, err := cexpr.Compile(s.text, f.Place)
		if err != nil || !e.IsObject() {
			continue
		}
		o, err := e.Object(f)
		if err != nil {
			continue
		}
		if s.known = true; e.Op == cexpr.Deref && e.A.Type.Strip().Reference {
			all = append(all, &suspect{text: "&" + s.text, value: o.Addr, known: true})
		}
		switch kind, _, _ := strings.Cut(e.Type.Strip().Name, "<"); {
		case s.object == "":
			continue
		case kind == "std::vector":
			s.text += ".data()"
		case kind != "std::unique_ptr" && kind != "std::shared_ptr":
			continue
		}
		if s.value, err = target.Load(o.In(f), f.Model().Bases[ctype.PtrInt], o.Addr); err == nil {
			all = append(all, s)
		}
	}
	return all
}

// handedPointer is for a pointer that a frame gave to a library, or followed in a way that chains does not see.
func (c *Case) handedPointer(f *control.Frame, addr, base uint64) *suspect {
	const rounding = 64 // a string function rounds its pointer down
	leads := func(s *suspect) bool {
		return s.known && addr+rounding-s.value < rounding+target.PageSize && c.Atlas.Mapping(s.value) == c.Atlas.Mapping(addr)
	}
	line := pointers(sourceSuspects(f))
	if some := pick(line, func(s *suspect) bool { return leads(s) && s.text != "this" }); some != nil {
		if exact := pick(some, func(s *suspect) bool { return s.value == base }); exact != nil {
			some = exact
		}
		return c.accuse(some, true, base, fmt.Sprintf("it is on the line of %s, and leads to the faulting address", at(f)))
	}
	if f != c.Own {
		return nil
	} else if f.Describe().Source() != "" {
		passed := func(s *suspect) bool { return !s.known && f != c.Frames[0] && (s.before == "(" || s.before == ",") }
		return c.accuse(pick(line, passed), false, base, "it is optimised out, and no other pointer that the line passes leads to the faulting address")
	}
	fits := func(s *suspect) bool {
		_, _, rest := whatis.Member(s.typ.Sub, int64(addr-s.value), nil)
		return leads(s) && s.value == base && rest == 0
	}
	return c.accuse(pick(pointers(evaluate(f, variables(f))), fits), false, base, fmt.Sprintf("among the variables of %s, its value and type fit the faulting access", at(f)))
}

// subscripts gives the value of the index that a suspect's object starts with, if that is a variable.
func subscripts(f *control.Frame, s *suspect) string {
	index, _, _ := strings.Cut(strings.TrimPrefix(s.object, s.text+"["), "]")
	if found := evaluate(f, []*suspect{{text: index}}); index != s.object && len(found) == 1 && found[0].known {
		return fmt.Sprintf("; %s is %s", index, found[0].typ.ScalarText(found[0].value))
	}
	return ""
}

// calledPointer finds the function pointer on the calling line that has a value.
func (c *Case) calledPointer(value uint64) (_ *suspect, certain bool) {
	if c.Own == nil {
		return nil, false
	}
	some := pick(pointers(sourceSuspects(c.Own)), func(s *suspect) bool {
		return s.called && s.typ.Sub.Strip().Kind == ctype.Func && (!s.known || s.value == value)
	})
	if some == nil {
		return nil, false
	}
	return some[0], len(some) == 1 && some[0].known
}

// zeroDivisor returns " (`n` is 0)" for a divisor on the line that is, or "".
func (c *Case) zeroDivisor() string {
	for _, s := range sourceSuspects(cmp.Or(c.Own, c.Frames[0])) {
		if strings.ContainsAny(s.before, "/%") && s.known && s.value == 0 {
			c.Subject = s.text
			return " (`" + s.text + "` is 0)"
		}
	}
	return ""
}
