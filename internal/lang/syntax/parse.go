package syntax

import (
	"fmt"

	"github.com/cqct/cqct/internal/bulk"
)

// MaxDepth bounds the nesting of a program.
const MaxDepth = 10000

// maxTwofold bounds the nesting of forms that are read twice, since each doubles the work.
const maxTwofold = 12

// Options say how a unit is read.
type Options struct {
	// Include opens the file of an @include in a source whose Dir is dir.
	// If search is set, the name was in brackets and the load path applies.
	Include func(path, dir string, search bool) (*Source, error)

	// Bound reports whether an earlier unit made name a variable, which keeps
	// typeof and containerof from being operators.
	Bound func(name string) bool

	// Forgiving lets the last statement lack its semicolon.
	Forgiving bool

	// Computed says that a program made the text, so that a carriage return
	// in it is not an editor's line end.
	Computed bool

	// IsType, if set, selects plain C: it tells which names are typedefs.
	IsType func(name string) bool
}

// Parse reads a unit and returns the list of its statements. The error is an *Error.
func Parse(s *Source, opts Options) (*Node, error) {
	return parse(s, opts, func(p *parser) *Node { return p.statements(tEOF) })
}

// ParseC reads one expression of plain C.
func ParseC(s *Source, isType func(name string) bool) (*Node, error) {
	return parse(s, Options{IsType: isType}, func(p *parser) *Node {
		n := p.expr()
		p.accept(tSemi)
		p.expect(tEOF, "an operator")
		return n
	})
}

// A parser descends recursively, and backtracks where the grammar is ambiguous.
type parser struct {
	lexer
	i     int // the next token
	nest  int
	slab  []Node
	stack []*Node // items of the lists being read

	furthest int    // the token at which the most successful reading failed
	wanted   string // what it expected there

	// failed remembers the guesses that came to nothing, so that nested
	// guesses do not take exponential time.
	failed map[guess]bool

	shared sharing

	refused bool // no other reading need be tried
	twofold int  // open sizeofs that are read both ways

	inAttr bool // at the top level of an attribute, preferring (name) not to be a cast
}

type guess struct {
	at   int
	what Kind
}

// mismatch is the panic by which a reading gives up.
type mismatch struct{}

func parse(s *Source, opts Options, top func(*parser) *Node) (n *Node, err error) {
	p := &parser{lexer: lexer{opts: &opts, words: make(map[string]token, min(len(s.Text)/48, 1<<18)), values: []any{nil}}, failed: map[guess]bool{}}
	defer func() {
		switch e := recover().(type) {
		case nil:
		case *Error:
			err = e
		case mismatch:
			err = p.syntaxError()
		default:
			panic(e)
		}
	}()
	p.file(s)
	p.start = len(p.text)
	for p.start > 0 && isSpace(p.text[p.start-1]) {
		p.start--
	}
	p.emit(tEOF, nil)
	p.pairBrackets()
	if opts.IsType == nil {
		p.reserve("typeof", tTypeof)
		p.reserve("containerof", tContainerof)
	}
	return top(p), nil
}

// reserve makes name an operator, unless the program uses it as a variable.
func (p *parser) reserve(name string, operator tok) {
	word, ok := p.words[name]
	if !ok || p.opts.Bound != nil && p.opts.Bound(name) {
		return
	}
	var uses []*token
	for i := range p.toks {
		if t := &p.toks[i]; t.kind == tIdent && t.val == word.val {
			switch before := p.toks[max(i, 1)-1]; {
			case before.kind == tDot || before.kind == tArrow || before.kind == tTick:
			case p.toks[i+1].kind != tLparen || before.kind == tDefine || before.kind == tDefloc,
				before.kind == tIdent && p.values[before.val] == "define":
				return
			default:
				uses = append(uses, t)
			}
		}
	}
	for _, t := range uses {
		t.kind = operator
	}
}

func (p *parser) position(i int) Pos { return Pos{p.sources[p.toks[i].src], p.toks[i].off} }

func (p *parser) syntaxError() *Error {
	e := &Error{Pos: p.position(p.furthest), Msg: "syntax error", Hint: "expected " + p.wanted}
	if e.Incomplete = p.toks[p.furthest].kind == tEOF; e.Incomplete {
		e.Hint += " before the end of the text"
	} else if before := p.position(max(p.furthest, 1) - 1); p.wanted == "';'" && before.Line() != e.Pos.Line() {
		e.Hint += fmt.Sprintf(" at the end of line %d", before.Line())
	}
	return e
}

func (p *parser) giveUp(wanted string) {
	if p.i >= p.furthest {
		p.furthest, p.wanted = p.i, wanted
	}
	panic(mismatch{})
}

// try runs one reading of what follows. If it fails, try returns nil with nothing consumed.
func (p *parser) try(what Kind, read func() *Node) (n *Node) {
	g := guess{p.i, what}
	if p.failed[g] {
		return nil
	}
	nest, height, inAttr := p.nest, len(p.stack), p.inAttr
	defer func() {
		if n != nil || p.refused {
			return
		}
		if e := recover(); e != nil && e != (mismatch{}) {
			panic(e)
		}
		p.i, p.nest, p.stack, p.inAttr = g.at, nest, p.stack[:height], inAttr
		p.failed[g] = true
	}()
	return read()
}

func (p *parser) enter() {
	if p.nest++; p.nest > MaxDepth {
		p.refuse("the program nests deeper than %d levels", MaxDepth)
	}
}

// refuse ends the parse at a limit.
func (p *parser) refuse(format string, limit int) {
	p.refused = true
	panic(&Error{Pos: p.position(p.i), Msg: fmt.Sprintf(format, limit)})
}

func (p *parser) kindAt(i int) tok { return p.toks[min(i, len(p.toks)-1)].kind }
func (p *parser) kind() tok        { return p.toks[p.i].kind }

// here returns p.i. As a call, it is evaluated before the arguments that follow it.
func (p *parser) here() int { return p.i }

// after returns the index of the token that follows the brackets opened at i.
func (p *parser) after(i int) int { return int(p.toks[i].val) + 1 }

// isWord reports whether the next token is the given identifier.
func (p *parser) isWord(w string) bool {
	return p.kind() == tIdent && p.values[p.toks[p.i].val] == w
}

func (p *parser) accept(t tok) bool {
	if p.kind() != t {
		return false
	}
	if t != tEOF {
		p.i++
	}
	return true
}

func (p *parser) expect(t tok, wanted string) {
	if !p.accept(t) {
		p.giveUp(wanted)
	}
}

// maxSlab is how many nodes are allocated at once. A tree has rather more than one for every two tokens.
const maxSlab = 1 << 19

// node makes a node at token i.
func (p *parser) node(i int, kind Kind, kids ...*Node) *Node {
	if len(p.slab) == 0 {
		p.slab = bulk.Make[Node](min((len(p.toks)-p.i)/2+16, maxSlab))
	}
	n := &p.slab[0]
	p.slab = p.slab[1:]
	n.Kind = kind
	n.SetPos(p.position(i))
	copy(n.Kid[:], kids)
	return n
}

// leaf consumes the next token as a node that holds its value.
func (p *parser) leaf(kind Kind) *Node {
	n := p.node(p.here(), kind)
	n.Val = p.values[p.toks[p.i].val]
	p.i++
	return n
}

func (p *parser) push(n *Node) { p.stack = append(p.stack, n) }

// popList makes a list of the items pushed since the stack had the given height.
func (p *parser) popList(height int) *Node {
	list := p.node(p.here(), Null)
	for i := len(p.stack) - 1; i >= height; i-- {
		list = p.node(p.here(), Elist, p.stack[i], list)
		list.SetPos(p.stack[i].Pos())
	}
	p.stack = p.stack[:height]
	return list
}

// commas reads one or more items.
func (p *parser) commas(item func() *Node) *Node {
	height := len(p.stack)
	for p.push(item()); p.accept(tComma); {
		p.push(item())
	}
	return p.popList(height)
}

// id reads an identifier, or an unquote that stands for one.
func (p *parser) id() *Node {
	switch p.kind() {
	case tIdent:
		return p.leaf(ID)
	case tUnquote, tSplice:
		return p.unquote()
	}
	p.giveUp("a name")
	return nil
}

// afterID returns the index past the identifier or unquote at i, or i if there is none.
func (p *parser) afterID(i int) int {
	switch k := p.kindAt(i); {
	case k == tIdent:
		return i + 1
	case k != tUnquote:
		return i
	case p.kindAt(i + 1).opens():
		return p.after(i + 1)
	}
	return i + 2
}
