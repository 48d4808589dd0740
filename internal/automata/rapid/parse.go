package rapid

import (
	"slices"

	"github.com/cqct/cqct/internal/automata"
)

// maxNesting bounds the depth of the tree, and so the length of a chain of operators too.
const maxNesting = 10000

type parser struct {
	tokens []token
	depth  int
}

// Parse parses the lines of a program.
func Parse(file string, lines []string) (f *File, err error) {
	defer catch(file, &err)
	p := &parser{tokens: lex(lines)}
	f = &File{}
	for p.accept("macro") {
		name := p.expect(aName)
		if slices.ContainsFunc(f.Macros, func(m *Macro) bool { return m.Name == name.text }) {
			fail(name.Pos, "macro %s is defined twice", name.text)
		}
		f.Macros = append(f.Macros, p.macro(name))
	}
	if !p.sees("network") {
		p.unexpected("macro or network")
	}
	f.Network = p.macro(p.next())
	p.expect(theEnd)
	return f, nil
}

// ParseExpr parses an expression by itself.
func ParseExpr(text string) (e *Expr, err error) {
	defer catch("", &err)
	p := &parser{tokens: lex([]string{text})}
	e = p.expr()
	p.expect(theEnd)
	return e, nil
}

func (p *parser) sees(kinds ...string) bool { return slices.Contains(kinds, p.tokens[0].kind) }

func (p *parser) next() token {
	t := p.tokens[0]
	if len(p.tokens) > 1 {
		p.tokens = p.tokens[1:]
	}
	return t
}

func (p *parser) accept(kind string) bool {
	seen := p.sees(kind)
	if seen {
		p.next()
	}
	return seen
}

func quoted(kind string) string {
	if len(kind) <= 2 || isKeyword(kind) {
		return "'" + kind + "'"
	}
	return kind
}

func (p *parser) unexpected(want string) {
	t := p.tokens[0]
	if t.kind == aName {
		fail(t.Pos, "expected %s, found %s", want, t.text)
	}
	fail(t.Pos, "expected %s, found %s", want, quoted(t.kind))
}

func (p *parser) expect(kind string) token {
	if !p.sees(kind) {
		p.unexpected(quoted(kind))
	}
	return p.next()
}

// deeper goes down a level. The caller restores depth.
func (p *parser) deeper() {
	if p.depth++; p.depth > maxNesting {
		fail(p.tokens[0].Pos, "the program is nested more than %d deep", maxNesting)
	}
}

// list parses items between parentheses.
func list[T any](p *parser, item func() T) (all []T) {
	p.expect("(")
	for more := !p.sees(")"); more; more = p.accept(",") {
		all = append(all, item())
	}
	p.expect(")")
	return all
}

func (p *parser) macro(name token) *Macro {
	return &Macro{name.Pos, name.text, list(p, p.param), p.block()}
}

func (p *parser) seesType() bool { return p.sees("int", "char", "bool", "String", "Counter") }

func (p *parser) brackets() (s string) {
	for p.accept("[") {
		s += "[" + p.expect("]").kind
	}
	return s
}

func (p *parser) typeName() string {
	if !p.seesType() {
		p.unexpected("a type")
	}
	return p.next().kind + p.brackets()
}

func (p *parser) named(typ string) *Param {
	name := p.expect(aName)
	return &Param{Pos: name.Pos, Type: typ + p.brackets(), Name: name.text}
}

func (p *parser) param() *Param { return p.named(p.typeName()) }

func (p *parser) block() *Stmt {
	s := &Stmt{Pos: p.expect("{").Pos, Op: "{"}
	for !p.accept("}") {
		if p.sees(theEnd) {
			fail(s.Pos, "this '{' is never closed")
		}
		s.Body = append(s.Body, p.stmt())
	}
	return s
}

func (p *parser) stmt() *Stmt {
	defer func(depth int) { p.depth = depth }(p.depth)
	p.deeper()
	t := p.tokens[0]
	s := &Stmt{Pos: t.Pos, Op: t.kind}
	switch {
	case p.sees("{"):
		return p.block()
	case p.sees("if", "while", "whenever", "foreach", "some"):
		p.next()
		if p.expect("("); s.Op == "foreach" || s.Op == "some" {
			s.Vars = []*Param{p.param()}
			p.expect(":")
			s.X = p.primary()
		} else {
			s.X = p.expr()
		}
		p.expect(")")
		if s.Body = []*Stmt{p.stmt()}; s.Op == "if" && p.accept("else") {
			s.Body = append(s.Body, p.stmt())
		}
		return s
	case p.accept("either"):
		for more := true; more; more = p.accept("orelse") {
			s.Body = append(s.Body, p.block())
		}
		return s
	case p.sees(";"):
		s.Op = "{"
	case p.accept("report") || p.accept("break"):
	case p.accept("debug"):
		p.expect("(")
		s.Name = p.expect(aName).text
		p.expect(")")
	case p.seesType():
		s.Op = "var"
		for typ, more := p.typeName(), true; more; more = p.accept(",") {
			v := p.named(typ)
			if s.Vars = append(s.Vars, v); p.accept("=") {
				v.Init = p.initialiser()
			}
		}
	case t.kind == aName && p.tokens[1].kind == "=":
		s.Name, s.Op, s.X = p.next().text, p.next().kind, p.expr()
	case t.kind == aName && p.tokens[1].kind == "(":
		s.Op, s.Name, s.Args = "call", p.next().text, list(p, p.expr)
	default:
		s.Op, s.X = "expr", p.expr()
	}
	p.expect(";")
	return s
}

func (p *parser) initialiser() *Expr {
	if !p.sees("{") {
		return p.expr()
	}
	defer func(depth int) { p.depth = depth }(p.depth)
	p.deeper()
	e := &Expr{Pos: p.next().Pos, Op: "{"}
	for more := true; more; more = p.accept(",") && !p.sees("}") {
		e.Args = append(e.Args, p.initialiser())
	}
	p.expect("}")
	return e
}

// precedence returns how tightly a binary operator binds, or 0.
func precedence(op string) int {
	switch op {
	case "||":
		return 1
	case "&&":
		return 2
	case "&":
		return 3
	case "==", "!=":
		return 4
	case "<", "<=", ">", ">=":
		return 5
	case "+", "-":
		return 6
	case "*", "%":
		return 7
	}
	return 0
}

func (p *parser) expr() *Expr { return p.binary(1) }

func (p *parser) binary(least int) *Expr {
	defer func(depth int) { p.depth = depth }(p.depth)
	p.deeper()
	var x *Expr
	if p.sees("!", "-") {
		t := p.next()
		x = &Expr{Pos: t.Pos, Op: t.kind, Args: []*Expr{p.primary()}}
	} else {
		x = p.primary()
	}
	for last := 0; precedence(p.tokens[0].kind) >= least; p.deeper() {
		t := p.next()
		level := precedence(t.kind)
		if level == last && level == precedence("==") {
			fail(t.Pos, "%s does not chain; use parentheses", t.kind)
		}
		x, last = &Expr{Pos: t.Pos, Op: t.kind, Args: []*Expr{x, p.binary(level + 1)}}, level
	}
	return x
}

func (p *parser) primary() *Expr {
	defer func(depth int) { p.depth = depth }(p.depth)
	t := p.tokens[0]
	e := &Expr{Pos: t.Pos, Op: "const"}
	switch {
	case p.accept(aNumber):
		e.Value = t.number
	case p.accept(aCharacter):
		e.Value = automata.Char(t.number)
	case p.accept(aString):
		e.Value = t.text
	case p.accept("true") || p.accept("false"):
		e.Value = t.kind == "true"
	case p.accept("ALL_INPUT") || p.accept("START_OF_INPUT"):
		e.Op = t.kind
	case p.accept("input"):
		e.Op = t.kind
		p.expect("(")
		p.expect(")")
	case p.accept("("):
		e = p.expr()
		p.expect(")")
	case p.accept(aName):
		e.Op, e.Name = "name", t.text
	case p.sees("*"):
		fail(t.Pos, "there is no unary '*'; a match is written as in: input() == ' ';")
	default:
		p.unexpected("an expression")
	}
	for p.accept(".") {
		p.deeper()
		name := p.expect(aName).text
		e = &Expr{Pos: t.Pos, Op: ".", Name: name, Args: append([]*Expr{e}, list(p, p.expr)...)}
	}
	return e
}
