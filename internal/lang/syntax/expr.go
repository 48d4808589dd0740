package syntax

func (p *parser) expr() *Node {
	n := p.item()
	for p.accept(tComma) {
		n = p.node(p.here()-1, Comma, n, p.item())
	}
	return n
}

func (p *parser) item() (n *Node) {
	at := p.i
	p.enter()
	switch {
	case p.accept(tNames):
		n = p.node(at, Names, p.expr(), p.declarations())
	case p.accept(tLazyapply):
		args := p.arguments()
		if args.Kind == Null {
			p.giveUp("a function to apply")
		}
		n = p.node(at, Lapply, args.Kid[0], args.Kid[1])
	default:
		n = p.assignment()
	}
	p.nest--
	return n
}

func (p *parser) atAssignment() bool {
	return p.kind() == tAssign || p.kind() >= tAddAssign && p.kind() <= tShrAssign
}

func (p *parser) assignment() *Node {
	start := p.i
	n := p.cond()
	if !p.atAssignment() {
		return n
	}
	// What is assigned is never a bare cast: (l)[0] = 1 indexes l.
	if op := p.i; p.toks[start].kind == tLparen && n.Kind == Cast && p.after(start) != op {
		p.i = start
		if n = p.unary(); p.i != op {
			p.giveUp("an assignment")
		}
	}
	kind := G
	if p.kind() != tAssign {
		kind = Gadd + Kind(p.kind()-tAddAssign)
	}
	p.i++
	return p.node(p.here()-1, kind, n, p.item())
}

func (p *parser) cond() *Node {
	n := p.binary(1)
	if at := p.i; p.accept(tQuestion) {
		p.enter()
		n = p.node(at, Cond, n, p.closedBy(tColon, "':'", p.expr), p.cond())
		p.nest--
	}
	return n
}

func (p *parser) binary(lowest int) *Node {
	n := p.operand()
	for {
		at, op := p.i, p.kind()
		if op.precedence() < lowest {
			return n
		}
		kind := Add + Kind(op-tAdd)
		switch op {
		case tAndAnd:
			kind = Land
		case tOrOr:
			kind = Lor
		}
		p.i++
		n = p.node(at, kind, n, p.binary(op.precedence()+1))
	}
}

func (p *parser) startsOperand(i int) bool {
	switch p.kindAt(i) {
	case tIdent, tLiteral, tMacro, tKind, tNothing, tLparen, tLbrack, tLbrace, tLpair, tInc, tDec, tNot, tTilde,
		tHashList, tQuote, tQuasi, tUnquote, tSplice, tAdd, tSub, tMul, tAnd, tSizeof, tContainerof, tLambda, tLet,
		tTypename, tTypeof:
		return true
	}
	return false
}

func (p *parser) operand() (n *Node) {
	at := p.i
	p.enter()
	switch p.kind() {
	case tLbrace:
		n = p.braces()
	case tLparen:
		switch p.classify(at) {
		case certainType:
			n = p.cast()
		case bareName:
			next := p.after(at)
			if p.startsOperand(next) && (!p.inAttr || p.kindAt(next) != tIdent && p.kindAt(next) != tUnquote) {
				n = p.try(Cast, p.cast)
			}
		case possibleType:
			n = p.try(Cast, p.cast)
		}
	}
	if n == nil {
		n = p.unary()
	}
	p.nest--
	return n
}

func (p *parser) cast() *Node { return p.node(p.here(), Cast, p.parenthesisedType(), p.operand()) }

// braces reads an extended cast, or a table as the slides spell it.
func (p *parser) braces() *Node {
	at := p.i
	p.i++
	first := p.item()
	if p.kind() == tColon {
		return p.suffixes(p.table(at, first, p.item, tRbrace, "'}'"))
	}
	for p.accept(tComma) {
		first = p.node(p.here()-1, Comma, first, p.item())
	}
	p.expect(tRbrace, "'}'")
	return p.node(at, Xcast, first, p.operand())
}

var prefixes = [...]Kind{tAnd: Ref, tMul: Deref, tAdd: Uplus, tSub: Uminus, tTilde: Utwiddle, tNot: Unot, tInc: Preinc, tDec: Predec}

func (p *parser) unary() (n *Node) {
	at := p.i
	p.enter()
	switch k := p.kind(); k {
	case tInc, tDec:
		p.i++
		n = p.node(at, prefixes[k], p.unary())
	case tAnd, tMul, tAdd, tSub, tTilde, tNot:
		p.i++
		n = p.node(at, prefixes[k], p.operand())
	case tSizeof:
		n = p.measure(Sizeofe, Sizeoft)
	case tTypeof:
		n = p.measure(Typeofe, Typeoft)
	case tTypename:
		p.i++
		n = p.node(at, Mkctype, p.parenthesisedType())
	case tKind, tHashList:
		n = p.constructor(p.item)
	default:
		n = p.suffixes(p.atom())
	}
	p.nest--
	return n
}

// measure reads sizeof or @typeof.
func (p *parser) measure(ofExpr, ofType Kind) *Node {
	at := p.i
	p.i++
	class := noType
	if p.kind() == tLparen {
		class = p.classify(p.i)
	}
	if class == certainType {
		return p.node(at, ofType, p.parenthesisedType())
	}
	if class != noType {
		if p.twofold++; p.twofold > maxTwofold {
			p.refuse("sizeof and @typeof nest deeper than %d levels", maxTwofold)
		}
		defer func() { p.twofold-- }()
		if t := p.try(Typename, p.parenthesisedType); t != nil {
			end := p.i
			p.i = at + 1
			e := p.try(ofExpr, p.parenthesised)
			if p.i = end; e == nil || class == possibleType {
				return p.node(at, ofType, t)
			}
			return p.node(at, Ambig, p.node(at, ofType, t), p.node(at, ofExpr, e))
		}
	}
	return p.node(at, ofExpr, p.unary())
}

func (p *parser) suffixes(n *Node) *Node {
	for {
		switch at := p.i; {
		case p.accept(tLbrack):
			n = p.node(at, Aref, n, p.closedBy(tRbrack, "']'", p.expr))
		case p.kind() == tLparen:
			callee := n
			n = p.node(at, Call, n, p.arguments())
			n.SetPos(callee.Pos())
		case p.accept(tDot):
			n = p.node(p.here(), Dot, n, p.id())
		case p.accept(tArrow):
			n = p.node(p.here(), Arrow, n, p.id())
		case p.accept(tTick):
			n = p.node(p.here(), Ticke, n, p.id())
		case p.accept(tInc):
			n = p.node(at, Postinc, n)
		case p.accept(tDec):
			n = p.node(at, Postdec, n)
		default:
			return n
		}
	}
}

func (p *parser) arguments() *Node {
	if p.kind() != tLparen {
		p.giveUp("'('")
	}
	return p.enclosed(tRparen, "')'", p.item)
}

// enclosed reads the opening token at hand, any number of items, and end.
func (p *parser) enclosed(end tok, wanted string, item func() *Node) *Node {
	if p.i++; p.accept(end) {
		return p.node(p.here()-1, Null)
	}
	return p.closedBy(end, wanted, func() *Node { return p.commas(item) })
}

func (p *parser) atom() *Node {
	at := p.i
	switch p.kind() {
	case tIdent:
		if p.kindAt(at+1) != tLparen || p.kindAt(p.after(at+1)) != tLbrace || !p.isWord("lambda") {
			return p.leaf(ID)
		}
		fallthrough
	case tLambda:
		p.i++
		return p.node(at, Lambda, p.formals(), p.block())
	case tLiteral:
		return p.leaf(Val)
	case tNothing:
		p.i++
		return p.node(at, Nil)
	case tLparen:
		return p.parenthesised()
	case tLbrack:
		return p.listOrTable(p.item, false)
	case tLpair:
		return p.pair(p.item)
	case tLet:
		p.i++
		return p.block()
	case tContainerof:
		return p.containerof()
	case tMacro:
		return p.macroCall()
	case tQuote:
		return p.quotation(Stxquote)
	case tQuasi:
		return p.quotation(Stxquasi)
	case tUnquote, tSplice:
		return p.unquote()
	}
	p.giveUp("an expression")
	return nil
}

func (p *parser) containerof() *Node {
	n := p.node(p.here(), Container)
	p.i++
	p.expect(tLparen, "'('")
	n.Kid[0] = p.closedBy(tComma, "','", p.item)
	n.Kid[1] = p.closedBy(tComma, "','", p.typename)
	n.Kid[2] = p.closedBy(tRparen, "')'", p.id)
	return n
}

func (p *parser) macroCall() *Node {
	at, name := p.i, p.leaf(ID)
	if name.Name() != "record" || p.kind() != tIdent {
		return p.node(at, Mcall, name, p.arguments())
	}
	record := p.id()
	if name.Val = "rec"; p.kind() != tLbrace {
		p.giveUp("'{'")
	}
	return p.node(at, Mcall, name, p.node(at, Elist, record, p.enclosed(tRbrace, "'}'", p.id)))
}

func (p *parser) pair(item func() *Node) *Node {
	p.i++
	return p.node(p.here()-1, Pair, p.closedBy(tComma, "','", item), p.closedBy(tRpair, "'|>'", item))
}

func (p *parser) listOrTable(item func() *Node, pattern bool) *Node {
	at, height := p.i, len(p.stack)
	if p.i++; p.accept(tColon) {
		p.expect(tRbrack, "']'")
		return p.node(at, Tab, p.node(at, Null))
	}
	for p.kind() != tRbrack {
		n := item()
		if len(p.stack) == height && p.kind() == tColon {
			return p.table(at, n, item, tRbrack, "']'")
		}
		if p.push(n); !p.accept(tComma) {
			break
		}
	}
	if pattern && p.accept(tEllipsis) {
		p.push(p.node(p.here()-1, Ellipsis))
	}
	p.expect(tRbrack, "',' or ']'")
	return p.node(at, List, p.popList(height))
}

// table reads the rest of a table whose first key has been read.
func (p *parser) table(at int, key *Node, item func() *Node, end tok, wanted string) *Node {
	height := len(p.stack)
	for {
		p.expect(tColon, "':'")
		p.push(NewList(key, key, item()))
		if !p.accept(tComma) || p.kind() == end {
			break
		}
		key = item()
	}
	p.expect(end, wanted)
	return p.node(at, Tab, p.popList(height))
}

// constructor reads #kind(...) or #[...].
func (p *parser) constructor(item func() *Node) *Node {
	at := p.i
	if p.accept(tHashList) {
		return p.node(at, Stxlist, p.enclosed(tRbrack, "']'", item))
	}
	n := p.node(at, Stx, p.leaf(ID), p.node(at, Null))
	if p.kind() == tLparen {
		n.Kid[1] = p.enclosed(tRparen, "')'", item)
	}
	return n
}

func (p *parser) quotation(kind Kind) *Node {
	at := p.i
	p.i++
	p.expect(tLbrace, "'{'")
	body := p.try(kind, func() *Node { return p.closedBy(tRbrace, "'}'", p.expr) })
	if body == nil {
		body = p.statements(tRbrace)
	}
	return p.node(at, kind, body)
}

func (p *parser) unquote() *Node {
	at, kind := p.i, Stxunquote
	if p.kind() == tSplice {
		kind = Stxsplice
	}
	switch p.i++; p.kind() {
	case tLparen:
		return p.node(at, kind, p.parenthesised())
	case tLbrace:
		return p.node(at, kind, p.block())
	}
	return p.node(at, kind, p.id())
}
