package syntax

// A typeClass says whether parentheses hold a type, judging by their first tokens.
type typeClass int

const (
	noType       typeClass = iota
	certainType            // (int), (T*)
	bareName               // (T)
	suffixedName           // (T[3]), (T()): a type only to sizeof and @typeof
	possibleType           // (T (*)[3]), (T*[3]): a type if it parses as one
)

func (p *parser) classify(open int) typeClass {
	i := open + 1
	if k := p.kindAt(i); k.isBaseWord() || k.isTagWord() || k == tQualifier || k == tTick {
		return certainType
	}
	if p.opts.IsType != nil {
		if p.kindAt(i) == tIdent && p.opts.IsType(p.values[p.toks[i].val].(string)) {
			return certainType
		}
		return noType
	}
	next := p.afterID(i)
	if next > i && p.kindAt(next) == tTick {
		if i = next + 1; p.kindAt(i).isBaseWord() {
			return certainType
		}
		next = p.afterID(i)
	}
	if next == i {
		return noType
	}
	for i = next; p.kindAt(i) == tMul || p.kindAt(i) == tQualifier; {
		i++
	}
	switch k := p.kindAt(i); {
	case k == tRparen && i == next:
		return bareName
	case k == tRparen:
		return certainType
	case k == tLparen && p.kindAt(i+1) == tMul && p.afterID(i+2) == i+2, k == tLbrack && i > next:
		return possibleType
	case i == next && (k == tLbrack || k == tLparen):
		return suffixedName
	}
	return noType
}

func (p *parser) parenthesisedType() *Node {
	p.expect(tLparen, "'('")
	return p.closedBy(tRparen, "')'", p.typename)
}

func (p *parser) qualifiers() {
	for p.accept(tQualifier) {
	}
}

// domain reads the qualifier of a type, if there is one.
func (p *parser) domain() *Node {
	if p.accept(tTick) || p.kindAt(p.afterID(p.i)) != tTick {
		return nil
	}
	return p.closedBy(tTick, "'`'", p.id)
}

func (p *parser) typename() *Node {
	at := p.i
	p.qualifiers()
	var spec *Node
	dom := p.domain()
	switch k := p.kind(); {
	case k.isTagWord():
		if p.i++; dom == nil {
			dom = p.domain()
		}
		spec = p.node(at, Struct+Kind(k-tStruct), p.id())
	case k.isBaseWord():
		spec = p.baseWords()
	default:
		spec = p.node(at, Typedef, p.id())
	}
	if dom != nil || spec.Kind == Typedef {
		spec = p.node(at, Tickt, dom, spec)
	}
	p.qualifiers()
	return p.node(at, Typename, spec, p.declarator(abstract))
}

func (p *parser) baseWords() *Node {
	at := p.i
	words := p.node(at, Null)
	for ; p.kind().isBaseWord(); p.qualifiers() {
		words = p.node(p.here(), Elist, p.node(p.here(), WordVoid+Kind(p.kind()-tVoid)), words)
		p.i++
	}
	return p.node(at, Base, words)
}

// A naming says whether a declarator has an identifier in it.
type naming int

const (
	abstract naming = iota
	named
	eitherWay
)

// declarator returns nil for an empty one.
func (p *parser) declarator(how naming) (n *Node) {
	at := p.i
	p.enter()
	defer func() { p.nest-- }()
	switch next := p.kindAt(at + 1); {
	case p.accept(tMul):
		p.qualifiers()
		return p.node(at, Ptr, p.declarator(how))
	case p.kind() == tLparen && (how == named || next == tMul || next == tLparen || next == tLbrack):
		p.i++
		n = p.declarator(how)
		p.expect(tRparen, "')'")
	case how == named || how == eitherWay && p.afterID(at) > at:
		n = p.declaredID()
	}
	for depth := 0; ; depth++ {
		switch at = p.i; {
		case p.accept(tLbrack):
			if n = p.node(at, Arr, n); !p.accept(tRbrack) {
				n.Kid[1] = p.closedBy(tRbrack, "']'", p.cond)
			}
		case p.kind() == tLparen:
			n = p.node(at, Fun, n, p.parameters())
		default:
			p.nest -= depth
			return n
		}
		p.enter()
	}
}

func (p *parser) parameters() *Node {
	height := len(p.stack)
	for p.i++; p.kind() != tRparen && !p.accept(tEllipsis); {
		if p.push(p.attributed(p.parameter)); !p.accept(tComma) {
			break
		}
	}
	p.expect(tRparen, "')'")
	return p.popList(height)
}

func (p *parser) parameter(attr *Node) *Node {
	n := p.node(p.here(), Decls, p.specifier(), nil, attr)
	if n.Kid[1] = p.declarator(eitherWay); n.Kid[1] == nil {
		n.Kid[1] = p.node(p.here(), Null)
	}
	return n
}

// acceptAt consumes an @. If a word touches it, the word stays to be read.
func (p *parser) acceptAt() bool {
	t := &p.toks[p.i]
	if t.kind == tMacro || t.kind >= tDefine && t.kind <= tNames {
		t.kind, t.at = tIdent, true
		if k := keywords[p.values[t.val].(string)]; k != tEOF {
			t.kind = k
		}
	}
	return t.at || p.accept(tAt)
}

// attributed reads an optional attribute, and then whatever rest reads. An
// attribute that ends in (name) is a cast only if nothing else makes sense.
func (p *parser) attributed(rest func(attr *Node) *Node) *Node {
	if !p.acceptAt() {
		return rest(nil)
	}
	if next := p.kindAt(p.i + 1); p.kind() == tLiteral && (next == tIdent || next == tSemi || next >= tVoid) {
		return rest(p.sharedLeaf(Val))
	}
	if n := p.try(Decls, func() *Node {
		p.inAttr = true
		attr := p.cond()
		p.inAttr = false
		return rest(attr)
	}); n != nil {
		return n
	}
	return rest(p.cond())
}

func (p *parser) declarations() *Node {
	height := len(p.stack)
	p.expect(tLbrace, "'{'")
	for symbols := p.symbols; !p.accept(tRbrace); {
		switch at := p.i; {
		case p.accept(tSemi):
		case p.atInsertion():
			p.push(p.unquote())
		case p.accept(tTypedef):
			p.push(p.node(at, Typedefs, p.specifier(), p.declarators()))
			p.endDeclaration()
		default:
			p.push(p.attributed(symbols))
		}
	}
	return p.popList(height)
}

// atInsertion reports whether an unquote at hand stands for whole declarations.
func (p *parser) atInsertion() bool {
	next := p.kindAt(p.afterID(p.i))
	return p.kind() == tSplice || p.kind() == tUnquote && (next == tSemi || next == tRbrace)
}

func (p *parser) endDeclaration() {
	if p.kind() != tRbrace {
		p.expect(tSemi, "';'")
	}
}

func (p *parser) symbols(attr *Node) *Node {
	n := p.node(p.here(), Decls, p.specifier(), nil, attr)
	if k := p.kind(); attr == nil && (k == tSemi || k == tRbrace) {
		n.Kid[1] = p.node(p.here(), Null)
	} else {
		n.Kid[1] = p.declarators()
	}
	p.endDeclaration()
	return n
}

// declarators returns a list, or the declarator itself if there is just one.
func (p *parser) declarators() *Node {
	height, first := len(p.stack), p.declarator(named)
	if p.kind() != tComma && first.Kind != Stxsplice {
		return first
	}
	for p.push(first); p.accept(tComma); {
		p.push(p.declarator(named))
	}
	return p.popList(height)
}

func (p *parser) specifier() (n *Node) {
	p.qualifiers()
	p.enter()
	switch at, k := p.i, p.kind(); {
	case k.isBaseWord():
		n = p.sharedBase()
	case k.isTagWord():
		p.i++
		if n = p.node(at, Struct+Kind(k-tStruct)); p.kind() != tLbrace {
			n.Kid[0] = p.declaredID()
		}
		if k == tEnum && p.accept(tLbrace) {
			n.Kid[1] = p.enumerators()
		} else if p.accept(tLbrace) {
			p.members(n)
		}
	case p.afterID(at) > at:
		n = p.node(at, Typedef, p.declaredID())
	default:
		p.giveUp("a type")
	}
	p.nest--
	p.qualifiers()
	return n
}

func (p *parser) enumerators() *Node {
	height := len(p.stack)
	for p.kind() != tRbrace {
		n := p.node(p.here(), Enumel, p.id())
		if p.accept(tAssign) {
			n.Kid[1] = p.cond()
		}
		if p.push(n); !p.accept(tComma) {
			break
		}
	}
	p.expect(tRbrace, "'}'")
	return p.popList(height)
}

// members reads the body of a struct or union into n.
func (p *parser) members(n *Node) {
	height := len(p.stack)
	member := func(attr *Node) *Node {
		if attr != nil && p.accept(tSemi) {
			if p.kind() != tRbrace {
				p.giveUp("'}' after the size")
			}
			n.Kid[2] = attr
			return n
		}
		m := p.node(p.here(), Decls, p.specifier(), nil, attr)
		if p.kind() == tSemi {
			m.Kid[1] = p.node(p.here(), Null)
		} else if m.Kid[1] = p.declarators(); attr == nil && p.kind() == tColon && !m.Kid[1].IsList() {
			return p.width(m.Kid[0], m.Kid[1], nil)
		}
		p.expect(tSemi, "';'")
		return m
	}
	for !p.accept(tRbrace) {
		switch next := p.toks[min(p.i+1, len(p.toks)-1)]; {
		case p.accept(tSemi):
		case p.atInsertion():
			p.push(p.unquote())
		case p.kind() == tIdent && next.kind == tColon:
			p.i += 2
		case p.kind() == tAt && (next.kind == tAt || next.kind == tMacro || next.at) && next.off == p.toks[p.i].off+1:
			p.i++
			p.push(p.attributed(p.bitfield))
		default:
			if m := p.attributed(member); m != n {
				p.push(m)
			}
		}
	}
	n.Kid[1] = p.popList(height)
}

func (p *parser) bitfield(position *Node) *Node {
	return p.width(p.specifier(), p.declarator(named), position)
}

func (p *parser) width(spec, declarator, position *Node) *Node {
	p.expect(tColon, "':' and a width")
	return p.node(p.here(), Bitfield, spec, declarator, position, p.closedBy(tSemi, "';'", p.cond))
}
