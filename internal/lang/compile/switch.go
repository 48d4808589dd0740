package compile

import (
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/lang/syntax"
)

// labelled returns the link to the statement that a label of a switch stands before, or nil.
func labelled(n *syntax.Node) **syntax.Node {
	switch {
	case n.Is(syntax.Case) || n.Is(syntax.Match):
		return &n.Kid[1]
	case n.Is(syntax.Default):
		return &n.Kid[0]
	}
	return nil
}

// groupMatches moves under each @match in a list the statements up to the
// next label, which are the scope of its variables. It returns what is left.
func groupMatches(list *syntax.Node) []*syntax.Node {
	stmts := items(list, list)
	kept := stmts[:0]
	for i := 0; i < len(stmts); i++ {
		kept = append(kept, stmts[i])
		var body **syntax.Node
		for n := stmts[i]; labelled(n) != nil; n = *labelled(n) {
			if n.Kind == syntax.Match {
				body = labelled(n)
			} else {
				body = nil
			}
		}
		if body == nil || *body == nil {
			continue
		}
		group := []*syntax.Node{*body}
		for ; i+1 < len(stmts) && labelled(stmts[i+1]) == nil; i++ {
			group = append(group, stmts[i+1])
		}
		*body = syntax.NewList(*body, group...)
	}
	if len(kept) < len(stmts) {
		*list = *syntax.NewList(list, kept...)
	}
	return kept
}

func (r *resolver) caseLabel(n *syntax.Node) *label {
	if r.within == nil {
		fail(n, "%s label not within switch", n.KindName())
	}
	l := &label{node: n, scope: r.scope}
	r.labels[n], r.switches[r.within] = l, append(r.switches[r.within], l)
	return l
}

// match resolves a run of @match labels, which share their variables and their body.
func (r *resolver) match(n *syntax.Node) {
	defer r.open(n, false)()
	for first := n; n.Is(syntax.Match); n = n.Kid[1] {
		if n.Kid[0] == nil || n.Kid[1] == nil {
			malformed(n)
		}
		p := &Pattern{Node: n.Kid[0], Vars: map[string]int{}}
		r.caseLabel(n).pattern = p
		ids := p.scan(n.Kid[0], nil)
		if n != first && len(ids) != len(r.scope.vars) {
			fail(n, "# of bound variables differ on fallthrough")
		}
		for _, id := range ids {
			if n == first {
				r.declare(r.scope, id).writes = 1
			} else if r.scope.names[id.Name()] == nil {
				fail(id, "nonmatching bound variable %s on fallthrough", id.Name())
			}
		}
		r.all(n.Kid[2])
	}
	r.walk(n)
}

// scan checks part n of the pattern, and appends its variables to ids.
func (p *Pattern) scan(n *syntax.Node, ids []*syntax.Node) []*syntax.Node {
	var parts []*syntax.Node
	switch n.Kind {
	case syntax.Val:
	case syntax.ID:
		if n.Name() == "_" || n.Name() == "nil" {
			break
		}
		if _, dup := p.Vars[n.Name()]; dup {
			fail(n, "duplicate pattern variable %s", n.Name())
		}
		p.Vars[n.Name()] = len(ids)
		return append(ids, n)
	case syntax.Pair:
		parts = items(n, syntax.NewList(n, n.Kid[0], n.Kid[1]))
	case syntax.List, syntax.Stxlist:
		parts = items(n, n.Kid[0])
		if last := len(parts) - 1; last >= 0 && parts[last].Kind == syntax.Ellipsis {
			if parts = parts[:last]; last == 0 || parts[last-1].Kind != syntax.ID {
				fail(n, "ellipsis must adjoin a binder")
			}
		}
	case syntax.Tab:
		for _, entry := range items(n, n.Kid[0]) {
			kv := items(n, entry)
			if len(kv) != 2 || kv[0].Kind != syntax.Val && kv[0].Name() != "nil" {
				fail(n, "cannot pattern-match table keys")
			}
			parts = append(parts, kv[1])
		}
	case syntax.Call, syntax.Stx:
		name(n, n.Kid[0])
		for _, part := range items(n, n.Kid[1]) {
			if part.Kind == syntax.G && n.Kind == syntax.Call && part.Kid[0].Is(syntax.ID) && part.Kid[1] != nil {
				part = part.Kid[1]
			}
			parts = append(parts, part)
		}
	default:
		fail(n, "invalid pattern")
	}
	for _, part := range parts {
		ids = p.scan(part, ids)
	}
	return ids
}

func (g *generator) switchStmt(n *syntax.Node) {
	top, here := g.top, g.scope
	subject := g.inTemp(n.Kid[0])
	end := &label{}
	var otherwise *label
	for _, l := range g.switches[n] {
		if l.node.Kind == syntax.Default {
			if otherwise == nil {
				otherwise = l
			}
			continue
		}
		g.enterBetween(here, l.scope, l.node)
		g.scope = l.scope
		if l.pattern != nil {
			g.tryMatch(l, subject)
		} else {
			g.jump(l.node, Instr{Op: JumpCmp, Sub: uint8(ctype.Eq), Flag: true, A: g.operand(l.node.Kid[0]), B: subject}, l)
		}
		g.top = subject + 1
	}
	if g.scope, g.top = here, top; otherwise != nil {
		g.enterBetween(here, otherwise.scope, otherwise.node)
	} else {
		otherwise = end
	}
	g.jump(n, Instr{Op: Jump}, otherwise)
	outer := g.breakTo
	g.breakTo = end
	g.gen(n.Kid[1], discard)
	g.breakTo = outer
	g.place(end)
}

func (g *generator) tryMatch(l *label, subject int) {
	n, next, fits := l.node, &label{}, g.temp()
	for range l.pattern.Vars {
		g.temp()
	}
	g.emit(n, Instr{Op: Match, A: fits, B: subject, C: fits + 1, Aux: l.pattern})
	g.jump(n, Instr{Op: JumpTrue, A: fits}, next)
	for _, v := range l.scope.vars {
		g.setVariable(syntax.NewID(n, v.name), fits+1+l.pattern.Vars[v.name])
	}
	if guard := n.Kid[2]; guard != nil {
		g.branch(guard, true, l)
	} else {
		g.jump(n, Instr{Op: Jump}, l)
	}
	g.place(next)
}

func (g *generator) matchStmt(n *syntax.Node, d int) {
	g.emit(n, Instr{Op: Raise, Aux: "attempt to fall through to a @match"})
	outer := g.scope
	for g.scope = g.scopes[n]; n.Kind == syntax.Match; n = n.Kid[1] {
		g.place(g.labels[n])
	}
	g.gen(n, d)
	g.scope = outer
}
