package syntax

// statements reads up to the closing token, and consumes it.
func (p *parser) statements(end tok) *Node {
	height := len(p.stack)
	for p.kind() != end {
		if p.kind() == tEOF {
			p.giveUp("'}'")
		}
		p.push(p.stmt())
	}
	list := p.popList(height)
	p.accept(end)
	return list
}

func (p *parser) block() *Node {
	at, height := p.i, len(p.stack)
	p.expect(tLbrace, "'{'")
	inAttr := p.inAttr
	p.inAttr = false
	for p.accept(tLocal) {
		for p.push(p.id()); p.accept(tComma); {
			p.push(p.id())
		}
		p.semicolon()
	}
	locals := p.popList(height)
	body := p.statements(tRbrace)
	p.inAttr = inAttr
	return p.node(at, Scope, p.node(at, Block, locals, body))
}

func (p *parser) semicolon() {
	if !p.opts.Forgiving || p.kind() != tEOF {
		p.expect(tSemi, "';'")
	}
}

func (p *parser) parenthesised() *Node {
	p.expect(tLparen, "'('")
	return p.closedBy(tRparen, "')'", p.expr)
}

// closedBy reads the inside of a bracket that has been opened, and its end.
func (p *parser) closedBy(end tok, wanted string, read func() *Node) *Node {
	inAttr := p.inAttr
	p.inAttr = false
	n := read()
	p.expect(end, wanted)
	p.inAttr = inAttr
	return n
}

// optional reads an expression unless the next token is end.
func (p *parser) optional(end tok) *Node {
	if p.kind() == end {
		return nil
	}
	return p.expr()
}

func (p *parser) stmt() *Node {
	p.enter()
	n := p.keywordStmt()
	if n == nil {
		n = p.otherStmt()
	}
	p.nest--
	return n
}

func (p *parser) keywordStmt() (n *Node) {
	at, kind := p.i, p.kind()
	p.i++
	switch kind {
	case tSemi:
		return p.node(at, Nil)
	case tIf:
		if n = p.node(at, If, p.parenthesised(), p.stmt()); p.accept(tElse) {
			n.Kid[2] = p.stmt()
		}
		return n
	case tWhile:
		return p.node(at, While, p.parenthesised(), p.stmt())
	case tFor:
		return p.forStmt(at)
	case tSwitch:
		return p.node(at, Switch, p.parenthesised(), p.block())
	case tCase:
		return p.node(at, Case, p.expr(), p.labelled())
	case tDefault:
		return p.node(at, Default, p.labelled())
	case tMatch:
		if n = p.node(at, Match, p.pattern()); p.accept(tAndAnd) {
			n.Kid[2] = p.expr()
		}
		n.Kid[1] = p.labelled()
		return n
	case tDefine:
		return p.node(at, Define, p.id(), p.formals(), p.block())
	case tDefloc:
		return p.node(at, Defloc, p.id(), p.formals(), p.block())
	case tDefstx:
		return p.defstx(at)
	case tDo:
		n = p.node(at, Do, p.stmt())
		p.expect(tWhile, "while")
		n.Kid[1] = p.parenthesised()
	case tBreak:
		n = p.node(at, Break)
	case tContinue:
		n = p.node(at, Continue)
	case tGoto:
		n = p.node(at, Goto, p.id())
	case tReturn:
		n = p.node(at, Ret, p.optional(tSemi))
	case tGlobal:
		n = p.node(at, Global, p.commas(p.id))
	case tLocal:
		p.i = at
		p.giveUp("a statement; @local belongs at the head of a block")
	default:
		p.i = at
		return nil
	}
	p.semicolon()
	return n
}

func (p *parser) otherStmt() *Node {
	at := p.i
	switch next := p.afterID(at); {
	case p.kind() == tLbrace:
		if p.mayBeCast() {
			if n := p.try(Xcast, p.exprStmt); n != nil {
				return n
			}
		}
		return p.block()
	case next > at && p.kindAt(next) == tColon:
		height := len(p.stack)
		p.push(p.node(at, Label, p.id()))
		p.push(p.labelled())
		return p.popList(height)
	case p.kindAt(next) == tIdent && p.isWord("define"):
		p.i++
		return p.node(at, Define, p.id(), p.formals(), p.block())
	case p.kind() == tMacro && p.macroTakesBlock():
		n := p.node(at, Mcall, p.leaf(ID), p.node(at, Null))
		if p.kind() == tLparen {
			n.Kid[1] = p.arguments()
		}
		n.Kid[2] = p.block()
		return n
	case p.kind() == tUnquote || p.kind() == tSplice:
		if n := p.try(Stxunquote, p.exprStmt); n != nil {
			return n
		}
		return p.unquote()
	}
	return p.exprStmt()
}

func (p *parser) exprStmt() *Node {
	n := p.expr()
	p.semicolon()
	return n
}

// mayBeCast reports whether the braces at hand could hold one expression.
func (p *parser) mayBeCast() bool {
	end := p.after(p.i) - 1
	for i := p.i + 1; i < end; i++ {
		switch k := p.toks[i].kind; {
		case k.opens():
			i = p.after(i) - 1
		case k == tSemi, k == tColon && i == p.i+2, k >= tBreak && k <= tWhile && k != tSizeof, k >= tDefine && k <= tGlobal:
			return false
		}
	}
	return end > p.i+1 && p.startsOperand(end+1)
}

func (p *parser) macroTakesBlock() bool {
	next := p.i + 1
	if p.kindAt(next) == tLparen {
		next = p.after(next)
	}
	return p.kindAt(next) == tLbrace
}

func (p *parser) labelled() *Node {
	p.expect(tColon, "':'")
	return p.stmt()
}

func (p *parser) forStmt(at int) *Node {
	n := p.node(at, For)
	p.expect(tLparen, "'('")
	for i := range 2 {
		n.Kid[i] = p.optional(tSemi)
		p.expect(tSemi, "';'")
	}
	n.Kid[2] = p.optional(tRparen)
	p.expect(tRparen, "')'")
	n.Kid[3] = p.stmt()
	return n
}

func (p *parser) formals() *Node {
	height := len(p.stack)
	if p.expect(tLparen, "'('"); p.kind() != tRparen {
		for p.push(p.id()); p.accept(tComma); {
			p.push(p.id())
		}
		if p.accept(tEllipsis) {
			p.push(p.node(p.here()-1, Ellipsis))
		}
	}
	p.expect(tRparen, "')'")
	return p.popList(height)
}

func (p *parser) defstx(at int) *Node {
	if p.kind() != tMacro {
		p.giveUp("the macro's @name")
	}
	n := p.node(at, Defstx, p.leaf(ID), p.node(at, Null))
	if p.kind() != tIdent {
		n.Kid[1] = p.formals()
	}
	if p.kind() != tLbrace {
		n.Kid[2] = p.id()
	}
	n.Kid[3] = p.block()
	return n
}

// pattern reads the pattern of a @match as the expression that it resembles.
// A record pattern is a call, and its named fields are assignments.
func (p *parser) pattern() (n *Node) {
	at := p.i
	p.enter()
	switch p.kind() {
	case tLiteral:
		n = p.leaf(Val)
	case tLparen:
		p.i++
		n = p.closedBy(tRparen, "')'", p.pattern)
	case tLpair:
		n = p.pair(p.pattern)
	case tLbrack:
		n = p.listOrTable(p.pattern, true)
	case tKind, tHashList:
		n = p.constructor(p.pattern)
	default:
		if n = p.id(); p.kind() == tLparen {
			n = p.node(at, Call, n, p.enclosed(tRparen, "')'", p.fieldPattern))
		}
	}
	p.nest--
	return n
}

func (p *parser) fieldPattern() *Node {
	if p.kind() != tIdent || p.kindAt(p.i+1) != tAssign {
		return p.pattern()
	}
	at, name := p.i, p.id()
	p.i++
	return p.node(at, G, name, p.pattern())
}
