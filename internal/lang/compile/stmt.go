package compile

import (
	"maps"
	"slices"

	"github.com/cqct/cqct/internal/lang/syntax"
)

// A generator writes one function. Every variable has a register of its own,
// and temporaries are stacked above them.
type generator struct {
	*unit
	fn    *function
	out   *Func
	scope *scope
	top   int // the first free register

	breakTo, continueTo *label
	namesList           int // the register that collects the operands of the innermost @names
}

// Where a value goes, if not to a register.
const (
	discard = -1 - iota
	tail
)

func (u *unit) function(fn *function, name string, body *syntax.Node) *Func {
	g := generator{unit: u, fn: fn, scope: fn.params, top: fn.vars, out: &Func{Name: name, Variadic: fn.rest, Regs: fn.vars}}
	for _, v := range fn.params.vars {
		if v.param {
			g.out.Params++
		}
	}
	if fn.rest {
		g.out.Params--
	}
	g.fresh(fn.params, body)
	g.gen(body, tail)
	for _, name := range slices.Sorted(maps.Keys(fn.labels)) {
		if l := fn.labels[name]; !l.used {
			u.warn(l.node.Kid[0], "unused label: ")
		}
	}
	slices.Sort(g.out.Shared)
	g.out.Shared = slices.Compact(g.out.Shared)
	return g.out
}

func (g *generator) emit(n *syntax.Node, i Instr) {
	i.Pos = n.Pos()
	g.out.Code = append(g.out.Code, i)
}

func (g *generator) temp() int {
	g.top++
	g.out.Regs = max(g.out.Regs, g.top)
	return g.top - 1
}

func (g *generator) jump(n *syntax.Node, i Instr, to *label) {
	if i.C = to.pc; !to.placed {
		to.pending = append(to.pending, len(g.out.Code))
	}
	g.emit(n, i)
}

func (g *generator) place(l *label) {
	l.placed, l.pc = true, len(g.out.Code)
	for _, at := range l.pending {
		g.out.Code[at].C = l.pc
	}
}

// fresh creates the variables of s.
func (g *generator) fresh(s *scope, at *syntax.Node) {
	for _, v := range s.vars {
		if !v.param {
			g.emit(at, Instr{Op: Nil, A: v.reg})
		}
		if v.boxed() {
			g.emit(at, Instr{Op: Box, A: v.reg})
		} else if v.shared() {
			g.out.Shared = append(g.out.Shared, v.reg)
		}
	}
}

// enter enters the scope that n opens, and returns the function that leaves it.
func (g *generator) enter(n *syntax.Node) func() {
	outer := g.scope
	g.scope = g.scopes[n]
	g.fresh(g.scope, n)
	return func() { g.scope = outer }
}

// enterBetween creates the variables of the scopes that a jump enters.
func (g *generator) enterBetween(from, to *scope, at *syntax.Node) {
	for ; ; to = to.parent {
		for s := from; s != nil; s = s.parent {
			if s == to {
				return
			}
		}
		g.fresh(to, at)
	}
}

// gen generates n and sends its value to d. Of the instructions that it
// generates, only the last on each path writes d, which may be an operand too.
func (g *generator) gen(n *syntax.Node, d int) {
	top := g.top
	switch a, b := n.Kid[0], n.Kid[1]; n.Kind {
	case syntax.Elist:
		for ; n.Kid[1].Is(syntax.Elist); n = n.Kid[1] {
			g.gen(n.Kid[0], discard)
		}
		g.gen(n.Kid[0], d)
	case syntax.Comma:
		g.gen(a, discard)
		g.gen(b, d)
	case syntax.Scope:
		leave := g.enter(n)
		if a.Kind == syntax.Block {
			a = a.Kid[1]
		}
		g.gen(a, d)
		leave()
	case syntax.Block:
		leave := g.enter(n)
		g.gen(b, d)
		leave()
	case syntax.If, syntax.Cond:
		g.conditional(n, d)
	case syntax.Case, syntax.Default:
		g.place(g.labels[n])
		g.gen(*labelled(n), d)
	case syntax.Match:
		g.matchStmt(n, d)
	case syntax.Ret:
		g.orNil(n, a, tail)
	case syntax.Call:
		g.call(n, d)
	default:
		if g.valueless(n) {
			g.orNil(n, nil, d)
		} else {
			g.expr(n, d)
		}
	}
	g.top = top
}

// valueless generates n if it is a statement whose value is nil.
func (g *generator) valueless(n *syntax.Node) bool {
	switch a, b := n.Kid[0], n.Kid[1]; n.Kind {
	case syntax.Null, syntax.Nil, syntax.Global:
	case syntax.While:
		g.loop(n, a, nil, b)
	case syntax.Do:
		g.loop(n, b, nil, a)
	case syntax.For:
		g.orNil(n, a, discard)
		g.loop(n, b, n.Kid[2], n.Kid[3])
	case syntax.Switch:
		g.switchStmt(n)
	case syntax.Break:
		if g.breakTo == nil {
			fail(n, "break not within loop or switch")
		}
		g.jump(n, Instr{Op: Jump}, g.breakTo)
	case syntax.Continue:
		if g.continueTo == nil {
			fail(n, "continue not within loop")
		}
		g.jump(n, Instr{Op: Jump}, g.continueTo)
	case syntax.Label:
		g.place(g.fn.labels[a.Name()])
	case syntax.Goto:
		l := g.fn.labels[a.Name()]
		if l == nil {
			fail(n, "undefined label: %s", a.Name())
		}
		l.used = true
		g.enterBetween(g.scope, l.scope, n)
		g.jump(n, Instr{Op: Jump}, l)
	default:
		return n.Name() == "nil"
	}
	return true
}

// orNil generates n, an optional child of parent.
func (g *generator) orNil(parent, n *syntax.Node, d int) {
	switch {
	case n != nil:
		g.gen(n, d)
	case d != discard:
		r := g.register(d)
		g.emit(parent, Instr{Op: Nil, A: r})
		g.deliver(parent, r, d)
	}
}

// register returns a register in which to compute a value bound for d.
func (g *generator) register(d int) int {
	if d < 0 {
		return g.temp()
	}
	return d
}

// deliver sends the value in register r to d.
func (g *generator) deliver(n *syntax.Node, r, d int) {
	if d == tail {
		g.emit(n, Instr{Op: Return, A: r})
	} else if d != discard && d != r {
		g.emit(n, Instr{Op: Move, A: d, B: r})
	}
}

func (g *generator) conditional(n *syntax.Node, d int) {
	otherwise, end := &label{}, &label{}
	g.branch(n.Kid[0], false, otherwise)
	g.gen(n.Kid[1], d)
	if d != tail && (d != discard || n.Kid[2] != nil) {
		g.jump(n, Instr{Op: Jump}, end)
	}
	g.place(otherwise)
	g.orNil(n, n.Kid[2], d)
	g.place(end)
}

// loop puts the test at the bottom, so that a pass takes one jump.
func (g *generator) loop(n, test, step, body *syntax.Node) {
	start, next, check, end := &label{}, &label{}, &label{}, &label{}
	if n.Kind != syntax.Do && test != nil {
		g.jump(n, Instr{Op: Jump}, check)
	}
	breakTo, continueTo := g.breakTo, g.continueTo
	g.breakTo, g.continueTo = end, next
	g.place(start)
	g.orNil(n, body, discard)
	g.place(next)
	g.orNil(n, step, discard)
	if g.place(check); test != nil {
		g.branch(test, true, start)
	} else {
		g.jump(n, Instr{Op: Jump}, start)
	}
	g.place(end)
	g.breakTo, g.continueTo = breakTo, continueTo
}
