package compile

import "github.com/cqct/cqct/internal/lang/syntax"

// A resolver walks a unit once, to find its scopes, labels and uses of names.
// It also checks the shape of the tree, which a macro may have built.
type resolver struct {
	*unit
	scope  *scope
	loops  int
	within *syntax.Node // the innermost switch
}

func resolve(n *syntax.Node, env Env) (*unit, *function) {
	u := &unit{env: env, creates: map[string]bool{}, scopes: map[*syntax.Node]*scope{},
		switches: map[*syntax.Node][]*label{}, labels: map[*syntax.Node]*label{}, operands: map[*syntax.Node]*operands{}}
	top := &function{labels: map[string]*label{}}
	top.params = &scope{fn: top}
	r := resolver{unit: u, scope: top.params}
	r.walk(n)
	u.bind()
	return u, top
}

// open enters a new scope that belongs to n, and returns the function that leaves it.
func (r *resolver) open(n *syntax.Node, receives bool) func() {
	outer := r.scope
	r.scope = &scope{parent: outer, fn: outer.fn, receives: receives, loops: r.loops}
	r.scopes[n] = r.scope
	return func() { r.scope = outer }
}

// required says how many of a kind's first children must be present.
func required(k syntax.Kind) int {
	if _, ok := k.Binary(); ok || k >= syntax.Gadd && k <= syntax.G {
		return 2
	}
	switch k {
	case syntax.Cond, syntax.Container, syntax.Define, syntax.Defloc:
		return 3
	case syntax.Land, syntax.Lor, syntax.Comma, syntax.Call, syntax.Aref, syntax.Dot, syntax.Arrow, syntax.Ticke,
		syntax.Pair, syntax.Cast, syntax.Xcast, syntax.Ambig, syntax.Lapply, syntax.Block, syntax.Lambda, syntax.If,
		syntax.While, syntax.Do, syntax.Switch, syntax.Case, syntax.Match, syntax.Stx, syntax.Names:
		return 2
	case syntax.ID, syntax.Val, syntax.Null, syntax.Nil, syntax.For, syntax.Break, syntax.Continue, syntax.Ret, syntax.Private:
		return 0
	}
	return 1
}

func (r *resolver) all(nodes ...*syntax.Node) {
	for _, n := range nodes {
		if n != nil {
			r.walk(n)
		}
	}
}

func (r *resolver) walk(n *syntax.Node) {
	for _, kid := range n.Kid[:required(n.Kind)] {
		if kid == nil {
			malformed(n)
		}
	}
	a, b := n.Kid[0], n.Kid[1]
	switch n.Kind {
	case syntax.ID:
		if n.Name() != "nil" {
			r.references = append(r.references, use{n, r.scope, r.loops})
			r.scope.fn.callsCC = r.scope.fn.callsCC || n.Name() == "callcc"
		}
	case syntax.Val, syntax.Null, syntax.Nil, syntax.Stxquote, syntax.Break, syntax.Continue, syntax.Private:
	case syntax.Elist:
		r.all(groupMatches(n)...)
	case syntax.Dot, syntax.Arrow, syntax.Ticke:
		name(n, b)
		r.walk(a)
	case syntax.Call:
		r.walk(a)
		r.all(items(n, b)...)
	case syntax.List, syntax.Stxlist:
		r.all(items(n, a)...)
	case syntax.Stx:
		name(n, a)
		r.all(items(n, b)...)
	case syntax.Tab:
		for _, entry := range items(n, a) {
			if len(items(n, entry)) != 2 {
				malformed(n)
			}
			r.all(entry.Slice()...)
		}
	case syntax.Lapply:
		r.lazyApply(n)
	case syntax.Stxquasi:
		for _, hole := range syntax.Holes(a) {
			r.all(hole.Kid[0])
		}
	case syntax.Cast:
		r.typeOperands(n, a)
		r.walk(b)
	case syntax.Container:
		name(n, n.Kid[2])
		r.walk(a)
		r.typeOperands(n, b)
	case syntax.Sizeoft, syntax.Typeoft, syntax.Mkctype:
		r.typeOperands(n, a)
	case syntax.Names:
		r.names(n)
	default:
		r.statement(n)
	}
}

func (r *resolver) statement(n *syntax.Node) {
	a, b := n.Kid[0], n.Kid[1]
	switch n.Kind {
	case syntax.Scope:
		defer r.open(n, true)()
		if a.Kind == syntax.Block {
			r.block(a)
		} else {
			r.walk(a)
		}
	case syntax.Block:
		defer r.open(n, false)()
		r.block(n)
	case syntax.Lambda:
		r.lambda(n, a, b)
	case syntax.Defloc:
		block := r.scope.block()
		if block == nil {
			fail(n, "@defloc without scope")
		}
		if block.names[name(n, a)] == nil {
			r.declare(block, a)
		}
		fallthrough
	case syntax.Define:
		r.assign(n, a)
		r.lambda(n, b, n.Kid[2])
	case syntax.Global:
		for _, id := range items(n, a) {
			r.create(bindable(n, id))
		}
	case syntax.While, syntax.Do, syntax.For:
		r.loops++
		r.all(n.Kid[:]...)
		r.loops--
	case syntax.Switch:
		r.walk(a)
		outer := r.within
		r.within = n
		r.walk(b)
		r.within = outer
	case syntax.Case, syntax.Default:
		r.caseLabel(n)
		r.all(a, b)
	case syntax.Match:
		r.match(n)
	case syntax.Goto:
		labelName(n)
	case syntax.Label:
		if r.scope.fn.labels[labelName(n)] != nil {
			fail(n, "duplicate label: %s", a.Name())
		}
		r.scope.fn.labels[a.Name()] = &label{node: n, scope: r.scope}
	default:
		if n.Kind.Assigns() {
			r.target(n, a)
			r.all(b)
		} else {
			r.all(n.Kid[:]...)
		}
	}
}

func labelName(n *syntax.Node) string {
	if name(n, n.Kid[0]) == "nil" {
		fail(n, "attempt to treat nil as label")
	}
	return n.Kid[0].Name()
}

func bindable(parent, id *syntax.Node) string {
	if name(parent, id) == "nil" {
		fail(id, "attempt to rebind nil")
	}
	return id.Name()
}

func (r *resolver) block(n *syntax.Node) {
	for _, id := range items(n, n.Kid[0]) {
		if r.scope.names[bindable(n, id)] != nil {
			r.warn(id, "multiple declarations of variable ")
			continue
		}
		if r.scope.fn.params.names[id.Name()] != nil {
			r.warn(id, "variable shadows parameter: ")
		}
		r.declare(r.scope, id)
	}
	if n.Kid[1] == nil {
		malformed(n)
	}
	r.walk(n.Kid[1])
}

func (r *resolver) lambda(n, formals, body *syntax.Node) {
	fn := &function{parent: r.scope.fn, labels: map[string]*label{}}
	fn.params = &scope{parent: r.scope, fn: fn, receives: true}
	r.scopes[n] = fn.params
	ids := items(n, formals)
	if last := len(ids) - 1; last > 0 && ids[last].Kind == syntax.Ellipsis {
		ids, fn.rest = ids[:last], true
	}
	for _, id := range ids {
		if fn.params.names[bindable(n, id)] != nil {
			r.warn(id, "multiple declarations of parameter ")
		}
		r.declare(fn.params, id).param = true
	}
	inner := resolver{unit: r.unit, scope: fn.params}
	inner.walk(body)
}

// lazyApply rewrites @lazyapply as the call that it stands for.
func (r *resolver) lazyApply(n *syntax.Node) {
	args := items(n, n.Kid[1])
	for i, e := range args {
		args[i] = syntax.New(e, syntax.Lambda, syntax.NewList(e), e)
	}
	n.Kind, n.Kid[1] = syntax.Call, syntax.NewList(n, args...)
	r.walk(n)
}

func (r *resolver) assign(parent, id *syntax.Node) {
	if name(parent, id) == "nil" {
		fail(id, "attempt to redefine nil")
	}
	r.assignments = append(r.assignments, use{id, r.scope, r.loops})
}

// target walks what assignment n changes.
func (r *resolver) target(n, left *syntax.Node) {
	switch {
	case left.Kind == syntax.ID:
		if r.assign(n, left); n.Kind != syntax.G {
			r.walk(left)
		}
	case left.Kind == syntax.List && n.Kind == syntax.G:
		for _, id := range items(left, left.Kid[0]) {
			if id.Kind != syntax.ID {
				fail(n, "invalid assignment")
			}
			r.assign(n, id)
		}
	case isLvalue(left):
		r.walk(left)
	default:
		fail(n, "invalid assignment")
	}
}

// isLvalue reports whether n has the form of an element, a field or a C lvalue.
func isLvalue(n *syntax.Node) bool {
	for n.Is(syntax.Cast) {
		n = n.Kid[1]
	}
	return n.Is(syntax.Aref) || n.Is(syntax.Dot) || n.Is(syntax.Arrow) || n.Is(syntax.Deref) || n.Is(syntax.Ticke)
}
