package syntax

import (
	"regexp"
	"slices"
	"strings"
	"sync"
)

func set(words string) map[string]bool {
	all := map[string]bool{}
	for _, w := range strings.Fields(words) {
		all[w] = true
	}
	return all
}

var (
	baseWords  = set("void char short int long signed unsigned float double")
	qualifiers = set("const volatile restrict extern userland")
	classes    = set("auto register static")
	tags       = set("struct union enum")
	reserved   = set("void char short int long signed unsigned float double struct union enum const volatile typedef inline translator " +
		"string if else while for do break continue return goto switch case default auto register static extern")

	// A declaration starts with two words, or a word and a star or a brace; a description never does.
	declaration = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile("^((struct|union|enum)\\s*\\{|[A-Za-z_`][\\w`]*(\\s+[A-Za-z_`]|\\s+\\*|\\s*\\*+\\s+\\w|\\s*\\(\\*)|(char|int|void|long|short|unsigned)\\s*[*;]|\\w+_t\\*+\\w+\\s*;)")
	})
)

// item reads a declaration or a clause. It starts and ends between tokens.
func (p *parser) item() {
	if p.rest()[0] == ';' {
		p.at++
		return
	}
	if !declaration().MatchString(p.rest()) {
		p.file.Items = append(p.file.Items, p.clause())
		return
	}
	p.next()
	switch n := p.node(Inline, ""); {
	case p.inHeader && (p.is("extern") || p.is("static")):
		p.passDeclaration()
		return
	case p.accept("inline"):
		n.Type = p.specifiers()
		for p.accept("*") {
			n.Type = &Type{Pos: n.Pos, Sub: n.Type}
		}
		n.Text, n.Kids = p.newName(), []*Node{nil}
		for more := p.accept("["); more; more = p.accept(",") || !p.accept("]") {
			key := p.node(Name, "")
			key.Text, key.Type = p.declarator(p.specifiers())
			if key.Text != "" && slices.ContainsFunc(n.Kids[1:], func(k *Node) bool { return k.Text == key.Text }) {
				Fail(key.Pos, "there are two keys named %s", key.Text)
			}
			n.Kids = append(n.Kids, key)
		}
		p.expect("=")
		n.Kids[0] = p.assignment()
		p.file.Items = append(p.file.Items, n)
	case p.accept("translator"):
		p.translator(n)
	default:
		p.declarations()
	}
	if !p.is(";") {
		p.unexpected("';'")
	}
}

func (p *parser) translator(n *Node) {
	n.Kind, n.Type = Translator, p.typeName()
	p.expect("<")
	input := p.node(Declare, "")
	if input.Text, input.Type = p.declarator(p.specifiers()); input.Text == "" {
		p.unexpected("a name for the input")
	}
	p.expect(">")
	n.Kids = []*Node{input}
	for p.expect("{"); !p.accept("}"); p.expect(";") {
		member := p.assignment()
		if member.Kind != Assign || member.Text != "=" || member.Kids[0].Kind != Name {
			Fail(member.Pos, "a translator has only lines of the form member = expression;")
		}
		if slices.ContainsFunc(n.Kids[1:], func(m *Node) bool { return m.Kids[0].Text == member.Kids[0].Text }) {
			Fail(member.Pos, "the translator gives %s twice", member.Kids[0].Text)
		}
		n.Kids = append(n.Kids, member)
	}
	p.file.Items = append(p.file.Items, n)
}

func (p *parser) declarations() {
	scope := uint64(GlobalScope)
	for s, word := range []string{SelfScope: "self", ThisScope: "this", TypedefScope: "typedef"} {
		if word != "" && scope == GlobalScope && p.accept(word) {
			scope = uint64(s)
		}
	}
	if p.is("self") || p.is("this") {
		Fail(p.pos(), "a declaration has only one scope")
	}
	base := &Type{Pos: p.pos(), Name: "int"}
	if scope == GlobalScope || !p.ahead(func() bool { p.next(); return p.is(";") || p.is(",") }) { // "self x;" is an int
		base = p.specifiers()
	}
	for more := true; more; more = p.accept(",") {
		n := p.node(Declare, "")
		if n.N = scope; p.inHeader && scope == TypedefScope {
			n.N = HeaderScope
		}
		if n.Text, n.Type = p.declarator(base); n.Text == "" && base.Tag == "" {
			p.unexpected("a name")
		}
		p.typedefs[n.Text] = p.typedefs[n.Text] || scope == TypedefScope
		p.file.Items = append(p.file.Items, n)
	}
	if p.is("=") {
		Fail(p.pos(), "a declaration cannot give a value; assign it in BEGIN")
	}
}

func (p *parser) clause() *Node {
	n := &Node{Kind: Clause, Pos: Pos{p.src, p.at}, Kids: []*Node{nil, nil}}
	for more := true; more; more = strings.HasPrefix(p.rest(), ",") {
		if len(n.Kids) > 2 {
			p.at++
			p.skip()
		}
		start := p.at
		p.at = p.span(start, func(c byte) bool { return !isSpace(c) && !strings.ContainsRune(",{}/;()\"=", rune(c)) })
		if p.at == start {
			p.next()
			p.unexpected("a probe description")
		}
		n.Kids = append(n.Kids, &Node{Kind: String, Pos: Pos{p.src, start}, Text: p.expand(p.src.Text[start:p.at], start)})
		p.skip()
	}
	if strings.HasPrefix(p.rest(), "/") {
		p.at++
		p.next()
		p.predicate = true
		n.Kids[0] = p.expr()
		if p.predicate = false; !p.is("/") {
			p.unexpected("'/' and then '{'")
		}
		p.skip()
	}
	if p.next(); p.tok.kind != tEOF && !p.is(";") {
		n.Kids[1] = p.block()
	}
	return n
}

func (p *parser) knownType() bool {
	w := p.tok.text
	return p.tok.kind == tWord && (baseWords[w] || qualifiers[w] || tags[w] || p.typedefs[w] || w == "string" || usualType().MatchString(w))
}

// usualType matches the names that are taken for types before the target's and the kernel's are known.
var usualType = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile("_t$|^(__)?[us](8|16|32|64)$|^bool$|^[CD]`")
})

// newName reads a name that is being declared.
func (p *parser) newName() string {
	if reserved[p.tok.text] || strings.Contains(p.tok.text, "`") || !p.inHeader && (p.is("self") || p.is("this")) {
		p.unexpected("a name")
	}
	return p.word()
}

// startsCast reports whether a type in parentheses comes next. The target's typedefs are not known yet, so for them the shape decides.
func (p *parser) startsCast() bool {
	return p.is("(") && p.ahead(func() bool {
		p.next()
		known, keyword, stars := p.knownType(), reserved[p.tok.text], false
		if p.tok.kind != tWord || known && (keyword || qualifiers[p.tok.text]) {
			return known
		}
		for p.next(); p.accept("*"); {
			stars = true
		}
		if !p.accept(")") {
			return false
		}
		return known || stars || p.tok.kind != tPunct && p.tok.kind != tEOF || p.is("(") || p.is("~") || p.is("!")
	})
}

func (p *parser) typeName() *Type {
	name, t := p.declarator(p.specifiers())
	if name != "" {
		p.failAt(p.last-len(name), "syntax error near %q: expected the end of the type", name)
	}
	return t
}

func (p *parser) qualifiers() {
	if p.tok.kind == tWord && classes[p.tok.text] {
		Fail(p.pos(), "D has no storage class %s", p.tok.text)
	}
	for p.tok.kind == tWord && qualifiers[p.tok.text] {
		p.next()
	}
}

func (p *parser) specifiers() *Type {
	defer p.deeper()()
	p.qualifiers()
	defer p.qualifiers()
	t := &Type{Pos: p.pos(), Name: p.word()}
	for p.qualifiers(); baseWords[strings.Fields(t.Name)[0]] && p.tok.kind == tWord && baseWords[p.tok.text]; p.qualifiers() {
		t.Name += " " + p.word()
	}
	if !tags[t.Name] {
		return t
	}
	if t.Tag, t.Name = t.Name, ""; !p.is("{") {
		t.Name = p.word()
	}
	if t.Defines = p.accept("{"); t.Defines && p.is("}") {
		p.unexpected("a member")
	} else if t.Defines && strings.Contains(t.Name, "`") {
		Fail(t.Pos, "a script cannot define %s, which names another module's type", t.Name)
	}
	for t.Defines && !p.accept("}") {
		if t.Tag == "enum" {
			t.Members = append(t.Members, p.member(p.node(Declare, p.tok.text), "=", nil))
			if !p.is("}") {
				p.expect(",")
			}
			continue
		}
		base := p.specifiers()
		for more := true; more; more = p.accept(",") {
			t.Members = append(t.Members, p.member(p.node(Declare, ""), ":", base))
		}
		p.expect(";")
	}
	return t
}

// member reads a member's declarator or, with no base, a constant's name; and then the number after mark, if there is one.
func (p *parser) member(n *Node, mark string, base *Type) *Node {
	if p.inHeader {
		n.N = HeaderScope
	}
	if base == nil {
		p.newName()
	} else if n.Text, n.Type = p.declarator(base); n.Text == "" && !base.Defines && !p.is(mark) {
		p.unexpected("a name")
	}
	if p.accept(mark) {
		n.Kids = []*Node{p.assignment()}
	}
	return n
}

func (p *parser) declarator(t *Type) (name string, _ *Type) {
	defer p.deeper()()
	for ; p.accept("*"); p.qualifiers() {
		t = &Type{Pos: t.Pos, Sub: t}
	}
	if p.is("(") && p.ahead(func() bool { p.next(); return p.is("*") }) {
		p.next()
		hole := &Type{}
		name, outer := p.declarator(hole)
		p.expect(")")
		*hole = *p.suffixes(t)
		return name, outer
	}
	if p.tok.kind == tWord {
		name = p.newName()
	}
	return name, p.suffixes(t)
}

func (p *parser) suffixes(element *Type) *Type {
	defer p.deeper()()
	t := &Type{Pos: p.pos()}
	switch {
	case p.accept("("):
		t.Func = true
		p.prototype()
	case p.accept("["):
		for t.Array = true; p.knownType(); p.accept(",") {
			_, key := p.declarator(p.specifiers())
			t.Keys = append(t.Keys, key)
		}
		if t.Keys == nil && !p.is("]") {
			t.Len = p.assignment()
		}
		p.expect("]")
	default:
		return element
	}
	t.Sub = p.suffixes(element)
	return t
}

// prototype passes over a function's parameters. A script can name such a type, and do nothing with it.
func (p *parser) prototype() {
	for first := true; !p.accept(")"); first = false {
		if !first {
			p.expect(",")
		}
		if p.accept("...") {
			p.expect(")")
			return
		}
		if name, t := p.declarator(p.specifiers()); t.Name == "void" && (name != "" || !first || !p.is(")")) {
			Fail(t.Pos, "void can only stand alone among parameters, and has no name")
		}
	}
}

// passDeclaration passes over a header's function or variable, which are the program's and not the script's.
func (p *parser) passDeclaration() {
	for depth := 0; p.tok.kind != tEOF && (depth > 0 || !p.is(";")); p.next() {
		if p.is("{") {
			depth++
		} else if p.is("}") {
			if depth--; depth == 0 {
				return
			}
		}
	}
}
