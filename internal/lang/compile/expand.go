package compile

import (
	"fmt"

	"github.com/cqct/cqct/internal/lang/syntax"
)

// maxDepth bounds the depth of a tree, and so a macro that expands for ever.
const maxDepth = 10 * syntax.MaxDepth

// maxNodes bounds the size of a constructed tree, whose parts may be shared many times over.
const maxNodes = 1 << 23

// An expander replaces macro uses, in source order and outermost first.
type expander struct {
	env   Env
	depth int
}

// clone copies a tree, since the later passes tell nodes apart by identity.
// Constructed nodes take the position of their nearest ancestor that has one.
func clone(n *syntax.Node, pos syntax.Pos, depth int) *syntax.Node {
	var c cloner
	return c.clone(n, pos, depth)
}

type cloner struct{ nodes int }

func (cl *cloner) clone(n *syntax.Node, pos syntax.Pos, depth int) *syntax.Node {
	var root *syntax.Node
	for link := &root; n != nil; {
		if depth > maxDepth {
			fail(n, "the program nests deeper than %d levels", maxDepth)
		}
		if cl.nodes++; cl.nodes > maxNodes {
			panic(&Error{Pos: pos, Msg: fmt.Sprintf("constructed syntax may have at most %d nodes", maxNodes)})
		}
		c := *n
		if *link = &c; c.Pos().Known() {
			pos = c.Pos()
		}
		c.SetPos(pos)
		if n.Kind == syntax.Elist {
			c.Kid[0] = cl.clone(n.Kid[0], pos, depth+1)
			n, link = n.Kid[1], &c.Kid[1]
			continue
		}
		for i, kid := range n.Kid {
			c.Kid[i] = cl.clone(kid, pos, depth+1)
		}
		break
	}
	return root
}

func expansionError(n *syntax.Node, cause error, format string, args ...any) {
	panic(&Error{Pos: n.Pos(), Msg: fmt.Sprintf(format, args...), Expanding: true, Cause: cause})
}

func (x *expander) expand(n *syntax.Node) *syntax.Node {
	if n == nil || n.Kind == syntax.ID || n.Kind == syntax.Val || n.Kind == syntax.Stxquote {
		return n
	}
	if x.depth++; x.depth > maxDepth {
		expansionError(n, nil, "the program, with its macros expanded, nests deeper than %d levels", maxDepth)
	}
	switch n.Kind {
	case syntax.Elist:
		for l := n; l.Is(syntax.Elist); l = l.Kid[1] {
			l.Kid[0] = x.expand(l.Kid[0])
		}
	case syntax.Mcall:
		n = x.expand(x.call(n))
	case syntax.Defstx:
		x.define(n)
		n = syntax.New(n, syntax.Nil)
	case syntax.Stxquasi:
		for _, hole := range syntax.Holes(n.Kid[0]) {
			hole.Kid[0] = x.expand(hole.Kid[0])
		}
	case syntax.Ambig:
		if reading := settled(n); reading != nil {
			n = x.expand(reading)
		} else {
			n.Kid[0], n.Kid[1] = x.expand(n.Kid[0]), x.expand(n.Kid[1])
		}
	case syntax.Stxunquote:
		expansionError(n, nil, "misplaced unquote")
	case syntax.Stxsplice:
		expansionError(n, nil, "misplaced splice")
	default:
		for i, kid := range n.Kid {
			n.Kid[i] = x.expand(kid)
		}
	}
	x.depth--
	return n
}

// settled returns the one reading of sizeof(X) or @typeof(X) that is left when
// a macro has put a type or an expression in the place of X's name, or else nil.
func settled(n *syntax.Node) *syntax.Node {
	inserted := n
	for _, kid := range [...]int{0, 0, 0, 1, 0} { // sizeoft, typename, tickt, typedef, its name
		if inserted = inserted.Kid[kid]; inserted == nil {
			return nil
		}
	}
	switch k := inserted.Kind; {
	case k == syntax.ID:
		return nil
	case k >= syntax.Typename && k <= syntax.Typedef:
		return n.Kid[0]
	case k == syntax.Val && n.Kid[1] != nil && !n.Kid[1].Kid[0].Is(syntax.Val):
		if _, literal := inserted.Val.(syntax.String); !literal {
			return nil
		}
	}
	return n.Kid[1]
}

func (x *expander) call(use *syntax.Node) *syntax.Node {
	id := name(use, use.Kid[0])
	m, count := x.env.Macro(id), len(items(use, use.Kid[1]))
	switch {
	case m == nil:
		expansionError(use, nil, "cannot expand @%s form", id)
	case m.Block != (use.Kid[2] != nil):
		expansionError(use, nil, "syntax error for @%s form", id)
	case m.Variadic && count < m.Params:
		expansionError(use, nil, "syntax error for @%s form: too few arguments", id)
	case !m.Variadic && count != m.Params:
		expansionError(use, nil, "syntax error for @%s form: wrong number of arguments", id)
	}
	n, err := m.Expand(use)
	if err != nil {
		expansionError(use, err, "%v", err)
	}
	if n == nil {
		expansionError(use, nil, "Macro @%s failed to produce valid syntax", id)
	}
	return clone(n, use.Pos(), x.depth)
}

// define compiles a @defstx into a function of its parameters, the list of
// the rest if it takes any, and its block if it takes one.
func (x *expander) define(n *syntax.Node) {
	id, formals := name(n, n.Kid[0]), items(n, n.Kid[1])
	m := Macro{Params: len(formals), Block: n.Kid[2] != nil}
	if m.Params > 1 && formals[m.Params-1].Is(syntax.Ellipsis) {
		formals = formals[:m.Params-1]
		m.Params, m.Variadic = m.Params-2, true
	}
	if m.Block {
		formals = append(formals, n.Kid[2])
	}
	fn := syntax.New(n, syntax.Lambda, syntax.NewList(n, formals...), x.expand(n.Kid[3]))
	fn.Val = "@" + id
	if err := x.env.DefineMacro(id, m, generate(fn, x.env)); err != nil {
		expansionError(n, err, "%v", err)
	}
}
