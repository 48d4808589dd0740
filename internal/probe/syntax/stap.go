package syntax

import (
	"cmp"
	"regexp"
	"strconv"
	"strings"
	"sync"
)

func (p *parser) stapItem() {
	p.accept("private")
	switch n := p.node(Clause, "", nil, nil); {
	case p.accept(";"):
	case p.accept("global"):
		for more := true; more; more = p.accept(",") {
			n := p.node(Declare, p.tok.text, nil, nil)
			p.word()
			if p.accept("%"); p.accept("[") {
				n.Kids[1] = p.assignment()
				p.expect("]")
			}
			if p.accept("=") {
				n.Kids[0] = p.unary()
			}
			p.file.Items = append(p.file.Items, n)
		}
	case p.accept("function"):
		n.Kind, n.Text, n.Type, n.Kids = Function, p.word(), p.annotation(), n.Kids[:1]
		for p.expect("("); !p.accept(")"); {
			if len(n.Kids) > 1 {
				p.expect(",")
			}
			param := p.node(Declare, p.tok.text)
			p.word()
			param.Type, n.Kids = p.annotation(), append(n.Kids, param)
		}
		n.Type, n.Kids[0] = cmp.Or(n.Type, p.annotation()), p.block()
		p.next()
		p.file.Items = append(p.file.Items, n)
	case p.accept("probe"):
		for more := true; more; more = p.accept(",") || n.Kind == Alias && len(n.Kids) == 2 {
			point := p.point()
			if n.Kind == Clause && (p.is("=") || p.is("+=")) {
				if n.Kind, n.Text = Alias, point.Text; p.is("+=") {
					n.N = 1
				}
				p.next()
			} else {
				n.Kids = append(n.Kids, point)
			}
		}
		n.Kids[1] = p.block()
		p.next()
		p.file.Items = append(p.file.Items, n)
	default:
		p.unexpected("probe, global or function")
	}
}

func (p *parser) annotation() *Type {
	if !p.accept(":") {
		return nil
	}
	if !p.is("long") && !p.is("string") {
		p.unexpected("long or string")
	}
	return &Type{Pos: p.pos(), Name: p.word()}
}

// The marks that a probe point can have. A Sufficient one is optional too.
const (
	Optional = 1 + iota
	Sufficient
)

// point reads a probe point. Its Kids are its components, as Names with their arguments; N says if it is Optional or Sufficient.
func (p *parser) point() *Node {
	n := p.node(String, "")
	for more := true; more; more = p.accept(".") {
		part := p.node(Name, "")
		for (p.tok.kind == tWord || p.is("*")) && (part.Text == "" || p.tok.pos == p.last) {
			part.Text += p.tok.text
			p.next()
		}
		if part.Text == "" {
			p.unexpected("a probe point")
		}
		if n.Text += "." + part.Text; p.accept("(") {
			arg := p.unary()
			for arg.Kind == String && p.accept(".") {
				arg.Text += p.unary().Text
			}
			switch arg.Kind {
			case String:
				n.Text += "(" + strconv.Quote(arg.Text) + ")"
			case Int:
				n.Text += "(" + strconv.FormatUint(arg.N, 10) + ")"
			case Unary:
				n.Text += "(-" + strconv.FormatUint(arg.Kids[0].N, 10) + ")"
			default:
				Fail(arg.Pos, "a probe point takes a number or a string")
			}
			part.Kids = []*Node{arg}
			p.expect(")")
		}
		n.Kids = append(n.Kids, part)
	}
	if n.Text = n.Text[1:]; p.accept("?") {
		n.N = Optional
	} else if p.accept("!") {
		n.N = Sufficient
	}
	return n
}

func (p *parser) optional(end string) (n *Node) {
	if !p.is(end) {
		n = p.expr()
	}
	p.expect(end)
	return n
}

func (p *parser) stapStatement() *Node {
	n := p.node(Jump, p.tok.text, nil)
	switch {
	case p.accept("next"), p.accept("break"), p.accept("continue"):
	case p.accept("return"):
		if !p.is(";") && !p.is("}") {
			n.Kids[0] = p.expr()
		}
	case p.accept("delete"):
		n.Kind, n.Kids[0] = Delete, p.postfix()
	case p.accept("while"):
		p.expect("(")
		n.Kind, n.Kids = For, []*Node{nil, p.optional(")"), nil, p.statement()}
	case p.accept("for"):
		p.expect("(")
		n.Kind, n.Kids = For, []*Node{p.optional(";"), p.optional(";"), p.optional(")"), p.statement()}
	case p.accept("foreach"):
		p.foreach(n)
	case p.accept("try"):
		n.Kind, n.Kids = Try, []*Node{p.statement(), nil, nil}
		if p.expect("catch"); p.accept("(") {
			n.Kids[2] = p.optional(")")
		}
		n.Kids[1] = p.statement()
	default:
		return p.expr()
	}
	return n
}

func (p *parser) name() *Node {
	n := p.node(Name, p.tok.text)
	p.word()
	return n
}

func (p *parser) foreach(n *Node) {
	n.Kind, n.Text, n.Kids = Foreach, "", make([]*Node, 4)
	order := func(key int, statistic string) {
		if p.is("+") || p.is("-") {
			n.Text, n.N = p.tok.text+statistic, uint64(key)
			p.next()
		}
	}
	p.expect("(")
	if p.ahead(func() bool { p.next(); return p.is("=") }) {
		n.Kids[3] = p.name()
		p.next()
	}
	several := p.accept("[")
	for more := true; more; more = several && p.accept(",") {
		n.Kids = append(n.Kids, p.name())
		order(len(n.Kids)-4, "")
	}
	if several {
		p.expect("]")
	}
	p.expect("in")
	n.Kids[0] = p.name()
	statistic := ""
	if p.tok.kind == tAgg {
		statistic = p.tok.text
		p.next()
	}
	if order(0, statistic); p.accept("limit") {
		n.Kids[1] = p.expr()
	}
	p.expect(")")
	n.Kids[2] = p.statement()
}

// blank returns text with all but its line ends made spaces, so that positions after it stay right.
func blank(text string) string {
	b := []byte(text)
	for i, c := range b {
		if c != '\n' {
			b[i] = ' '
		}
	}
	return string(b)
}

var stapStart = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`\A(\s|\x{feff}|#.*|//.*|/\*(?s:.*?)\*/)*((probe|global|function|private|@define)\s+[\w*]|%[({])`)
})

// IsStap tells whether a script is in SystemTap's language, by its name or else by how it starts.
func IsStap(name, text string) bool {
	name = strings.ToLower(name)
	return strings.HasSuffix(name, ".stp") || !strings.HasSuffix(name, ".d") && stapStart().MatchString(text)
}
