package syntax

import (
	"fmt"
	"strings"
)

// Limits on a script.
const (
	MaxSource = 16 << 20
	maxDepth  = 500
)

type parser struct {
	lexer
	typedefs  map[string]bool
	predicate bool // a slash may end the expression
	depth     int
}

// Parse reads a script. The operands are $0, $1 and so on.
func Parse(s *Source, operands []string) (f *File, err error) {
	defer Catch(&err)
	if len(s.Text) > MaxSource {
		return nil, fmt.Errorf("%s: a script may have at most %d bytes", s.Name, MaxSource)
	}
	s.Text = strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(strings.TrimPrefix(s.Text, "\ufeff"))
	if at := strings.IndexByte(s.Text, 0); at >= 0 {
		Fail(Pos{s, at}, "the script has a NUL byte; it must be UTF-8 text")
	}
	p := newParser(s, operands)
	if s.Stap {
		p.preprocess()
		for p.next(); p.tok.kind != tEOF; {
			p.stapItem()
		}
		return p.file, nil
	}
	for p.skip(); p.rest() != ""; p.skip() {
		p.item()
	}
	return p.file, nil
}

func newParser(s *Source, operands []string) *parser {
	return &parser{lexer: lexer{file: &File{Source: s}, src: s, operands: operands}, typedefs: map[string]bool{}}
}

// Expression reads an expression of D. It fails as Fail does.
func Expression(text string) *Node {
	p := newParser(&Source{Name: "<built in>", Text: text}, nil)
	p.next()
	return p.expr()
}

// TypeName reads the name of a type. It fails as Fail does.
func TypeName(text string) *Type {
	p := newParser(&Source{Name: "<type>", Text: text}, nil)
	p.next()
	return p.typeName()
}

func (p *parser) is(text string) bool {
	return (p.tok.kind == tPunct || p.tok.kind == tWord) && p.tok.text == text
}

func (p *parser) accept(text string) bool {
	if !p.is(text) {
		return false
	}
	p.next()
	return true
}

func (p *parser) unexpected(wanted string) {
	if p.tok.kind == tEOF {
		p.failAt(p.last, "syntax error at the end of the script: expected %s", wanted)
	}
	Fail(p.pos(), "syntax error near %q: expected %s", p.src.Text[p.tok.pos:p.tok.end], wanted)
}

func (p *parser) expect(text string) {
	if !p.accept(text) {
		p.unexpected("'" + text + "'")
	}
}

func (p *parser) word() string {
	text := p.tok.text
	if p.tok.kind != tWord {
		p.unexpected("a name")
	}
	p.next()
	return text
}

// ahead reports what look says of the tokens that come next, and takes none of them.
func (p *parser) ahead(look func() bool) bool {
	at, tok, last := p.at, p.tok, p.last
	defer func() { p.at, p.tok, p.last = at, tok, last }()
	return look()
}

func (p *parser) deeper() func() {
	if p.depth++; p.depth > maxDepth {
		Fail(p.pos(), "the script nests deeper than %d levels", maxDepth)
	}
	return func() { p.depth-- }
}

func (p *parser) node(kind Kind, text string, kids ...*Node) *Node {
	return &Node{Kind: kind, Pos: p.pos(), Text: text, Kids: kids}
}

func (p *parser) expr() *Node {
	n := p.assignment()
	for p.is(",") && !p.src.Stap {
		n = p.node(Binary, ",", n)
		p.next()
		n.Kids = append(n.Kids, p.assignment())
	}
	return n
}

func (p *parser) assignment() *Node {
	defer p.deeper()()
	n := p.binary(1)
	switch {
	case p.is("?"):
		n = p.node(Cond, "", n)
		p.next()
		n.Kids = append(n.Kids, p.expr())
		p.expect(":")
	case p.tok.kind == tPunct && assignments[p.tok.text]:
		n = p.node(Assign, p.tok.text, n)
		p.next()
	default:
		return n
	}
	n.Kids = append(n.Kids, p.assignment())
	return n
}

var assignments, prefixes = set("= += -= *= /= %= &= |= ^= <<= >>= .= <<<"), set("- + ! ~ * & ++ --")

var precedence = map[string]int{"||": 1, "^^": 2, "&&": 3, "|": 4, "^": 5, "&": 6, "in": 7, "==": 8, "!=": 8, "=~": 8, "!~": 8,
	"<": 9, "<=": 9, ">": 9, ">=": 9, "<<": 10, ">>": 10, ".": 11, "+": 12, "-": 12, "*": 13, "/": 13, "%": 13}

func (p *parser) endsPredicate() bool {
	return p.predicate && p.is("/") && p.ahead(func() bool { p.next(); return p.is("{") || p.is(";") || p.tok.kind == tEOF })
}

func (p *parser) binary(least int) *Node {
	n := p.unary()
	for chained := 0; ; chained++ {
		level := precedence[p.tok.text]
		if level < least || !p.is(p.tok.text) || p.is("in") && !p.src.Stap || p.endsPredicate() {
			return n
		}
		if chained > 10*maxDepth {
			Fail(p.pos(), "the expression has more than %d terms", 10*maxDepth)
		}
		n = p.node(Binary, p.tok.text, n)
		if p.next(); n.Text == "in" {
			n.Kind, n.Kids = In, []*Node{p.unary(), n.Kids[0]}
		} else {
			n.Kids = append(n.Kids, p.binary(level+1))
		}
	}
}

func (p *parser) unary() *Node {
	defer p.deeper()()
	n := p.node(Unary, p.tok.text)
	switch {
	case p.tok.kind == tPunct && prefixes[p.tok.text]:
		p.next()
	case p.src.Stap:
		return p.postfix()
	case p.accept("stringof"):
		n.Kind = Call
	case p.accept("sizeof"):
		if n.Kind = Sizeof; p.startsCast() {
			p.next()
			n.Type = p.typeName()
			p.expect(")")
			return n
		}
	case p.startsCast():
		p.next()
		n.Kind, n.Type = Cast, p.typeName()
		p.expect(")")
	default:
		return p.postfix()
	}
	n.Kids = []*Node{p.unary()}
	return n
}

func (p *parser) list(end string) (items []*Node) {
	outer := p.predicate
	for p.predicate = false; !p.is(end); {
		if items != nil {
			p.expect(",")
		}
		if p.src.Stap && p.is("*") { // a wildcard among the keys
			items = append(items, nil)
			p.next()
		} else {
			items = append(items, p.assignment())
		}
	}
	p.predicate = outer
	p.next()
	return items
}

func (p *parser) postfix() *Node {
	for n := p.primary(); ; {
		switch {
		case p.src.Stap && p.tok.newline && (p.is("++") || p.is("--") || p.is("[")):
			return n
		case p.is("["):
			n = &Node{Kind: Index, Pos: n.Pos, Kids: []*Node{n}}
			if p.next(); p.is("]") {
				p.unexpected("an index")
			}
			n.Kids = append(n.Kids, p.list("]")...)
		case p.is("->"), p.is(".") && !p.src.Stap:
			if n = p.node(Member, "", n); p.is("->") {
				n.N = 1
			}
			p.next()
			n.Text = p.word()
		case p.is("++"), p.is("--"):
			n = p.node(Postfix, p.tok.text, n)
			p.next()
		default:
			return n
		}
	}
}

func (p *parser) primary() *Node {
	tok := p.tok
	n := p.node(Name, tok.text)
	switch {
	case tok.kind == tEOF, tok.kind == tPunct && !p.is("(") && (!p.is("[") || !p.src.Stap), tok.kind == tWord && !p.src.Stap && reserved[tok.text]:
		p.unexpected("an expression")
	case p.accept("("):
		outer := p.predicate
		p.predicate = false
		n = p.expr()
		p.predicate = outer
		p.expect(")")
		return n
	case p.accept("["):
		keys := p.list("]")
		p.expect("in")
		n.Kind, n.Kids = In, append([]*Node{p.unary()}, keys...)
		return n
	}
	switch p.next(); {
	case tok.kind == tInt:
		n.Kind, n.N = Int, tok.n
	case tok.kind == tString:
		for n.Kind = String; p.tok.kind == tString; p.next() {
			n.Text += p.tok.text
		}
	case tok.kind == tMacro:
		n.Kind = Macro
	case tok.kind == tAgg && p.src.Stap:
		p.expect("(")
		n.Kind, n.Text, n.Kids = Call, "@"+tok.text, p.list(")")
	case tok.kind == tAgg:
		n.Kind = Agg
	case !p.src.Stap && p.special(n):
	case p.is("(") && (!p.src.Stap || !p.tok.newline):
		p.next()
		n.Kind, n.Kids = Call, p.list(")")
	}
	return n
}

// special finishes the expressions of D that start with a word which is no plain name.
func (p *parser) special(n *Node) bool {
	switch {
	case strings.Contains(n.Text, "`"):
		n.Kind = Kernel
	case n.Text == "self", n.Text == "this":
		if n.Kind = Self; n.Text == "this" {
			n.Kind = This
		}
		p.expect("->")
		n.Text = p.word()
	case n.Text == "offsetof":
		p.expect("(")
		n.Kind, n.Type = Offsetof, p.typeName()
		p.expect(",")
		n.Text = p.word()
		p.expect(")")
	case n.Text == "xlate":
		p.expect("<")
		n.Kind, n.Type = Xlate, p.typeName()
		p.expect(">")
		p.expect("(")
		n.Kids = []*Node{p.expr()}
		p.expect(")")
	default:
		return false
	}
	return true
}

func (p *parser) block() *Node {
	n := p.node(Block, "")
	for p.expect("{"); !p.is("}"); {
		if p.tok.kind == tEOF {
			p.unexpected("'}'")
		}
		n.Kids = append(n.Kids, p.statement())
	}
	return n
}

func (p *parser) statement() (n *Node) {
	defer p.deeper()()
	n = p.node(Block, "")
	switch {
	case p.accept(";"):
	case p.is("{"):
		n = p.block()
		p.next()
	case p.accept("if"):
		p.expect("(")
		n.Kind, n.Kids = If, []*Node{p.expr(), nil, nil}
		p.expect(")")
		if n.Kids[1] = p.statement(); p.accept("else") {
			n.Kids[2] = p.statement()
		}
	case p.src.Stap:
		n = p.stapStatement()
		p.accept(";")
	case p.is("while"), p.is("for"), p.is("do"):
		Fail(p.pos(), "D has no loops")
	default:
		if n = p.expr(); !p.is("}") {
			p.expect(";")
		}
	}
	return n
}
