package gen

import (
	x "github.com/cqct/cqct/internal/code/amd64"
	"github.com/cqct/cqct/internal/code/ir"
	"github.com/cqct/cqct/internal/ctype"
)

// Effect emits code that evaluates e for what it does.
func (g *Generator) Effect(e *ir.Expr) {
	if g.exhausted() {
		return
	}
	switch e.Op {
	case ir.Const, ir.Get:
	case ir.Cond, ir.Seq, ir.Try, ir.Let:
		if leavesIf(e) {
			g.Branch(e.Args[0], true, g.block(e.Args[1]))
			g.Effect(e.Args[2])
			return
		}
		g.compound(e, g.Effect)
	case ir.Block, ir.Leave, ir.Loop, ir.Fail, ir.Poke, ir.Set, ir.Visit:
		g.statement(e)
	default:
		g.Value(e)
	}
}

// Branch emits code that jumps to a label if the truth of e is as given, and otherwise goes on.
func (g *Generator) Branch(e *ir.Expr, truth bool, to x.Label) {
	if g.exhausted() {
		return
	}
	a, op := g.Asm, ctype.Op(e.N)
	holds := x.NotZero
	switch {
	case e.IsInt():
		if (e.N != 0) == truth {
			a.Jmp(to)
		}
		return
	case e.Op == ir.Cond && (e.Args[1].IsInt() || e.Args[2].IsInt()):
		g.shortCircuit(e, truth, to)
		return
	case e.Op == ir.Cond, e.Op == ir.Seq, e.Op == ir.Let:
		g.compound(e, func(e *ir.Expr) { g.Branch(e, truth, to) })
		return
	case e.Op == ir.Binary && (op == ctype.Eq || op == ctype.Ne) && e.Args[1].IsInt() && e.Args[1].N == 0:
		g.Branch(e.Args[0], truth == (op == ctype.Ne), to)
		return
	case e.Op == ir.Binary && op.Compares():
		holds = g.compare(e)
	default:
		r, inRegister := g.localRegister(e)
		if !inRegister {
			r = x.RAX
			g.Value(e)
		}
		a.Test(r, r)
	}
	if !truth {
		holds = holds.Not()
	}
	a.Jcc(holds, to)
}

// shortCircuit is Branch for a Cond of which one arm is a constant, as those of && and || are.
func (g *Generator) shortCircuit(e *ir.Expr, truth bool, to x.Label) {
	constant, other, chosenBy := e.Args[1], e.Args[2], true
	if !constant.IsInt() {
		constant, other, chosenBy = other, constant, false
	}
	end := g.Asm.NewLabel()
	settled := end
	if (constant.N != 0) == truth {
		settled = to
	}
	g.Branch(e.Args[0], chosenBy, settled)
	g.Branch(other, truth, to)
	g.Asm.Bind(end)
}

// compound emits an expression whose value is that of one of its Args, which goes to emit.
func (g *Generator) compound(e *ir.Expr, emit func(*ir.Expr)) {
	switch e.Op {
	case ir.Let:
		g.let(e, emit)
		return
	case ir.Seq:
		last := len(e.Args) - 1
		for _, arg := range e.Args[:last] {
			g.Effect(arg)
		}
		emit(e.Args[last])
		return
	}
	a := g.Asm
	otherwise, end := a.NewLabel(), a.NewLabel()
	if e.Op == ir.Cond {
		g.Branch(e.Args[0], false, otherwise)
		emit(e.Args[1])
	} else {
		g.try(e.Args[0], otherwise, emit)
	}
	a.Jmp(end)
	a.Bind(otherwise)
	emit(e.Args[len(e.Args)-1])
	a.Bind(end)
}

func (g *Generator) statement(e *ir.Expr) {
	a := g.Asm
	switch e.Op {
	case ir.Block:
		outer, end := g.blocks[e.N], a.NewLabel()
		g.blocks[e.N] = end
		g.Effect(e.Args[0])
		g.blocks[e.N] = outer
		a.Bind(end)
	case ir.Leave:
		a.Jmp(g.block(e))
	case ir.Loop:
		g.loop(e)
	case ir.Fail:
		g.Value(e.Args[0])
		g.raise(e, ir.Fault(e.N), g.catch)
	case ir.Poke:
		g.poke(e)
	case ir.Set:
		g.store(g.local(e), e.Args[0])
	case ir.Visit:
		g.visit(e)
	default:
		g.fail("operation %d has no code", e.Op)
	}
}

func (g *Generator) visit(e *ir.Expr) {
	a, trip := g.Asm, e.Ref.(*ir.Trip)
	g.Use(x.RDX)
	for i, arg := range e.Args {
		g.Value(arg)
		a.Movabs(x.RDX, trip.Addrs[i])
		a.Mov(x.At(x.RDX, 0), x.RAX)
	}
	back, abandoned := a.NewLabel(), a.NewLabel()
	a.Movabs(x.RDX, trip.Back)
	for i, label := range []x.Label{back, abandoned} {
		a.Lea(x.RAX, x.Rel(label))
		a.Mov(x.At(x.RDX, 8*i), x.RAX)
	}
	a.Movabs(x.RAX, trip.Entry)
	a.Jmp(x.RAX)
	a.Bind(abandoned)
	g.raise(e, ir.Unknown, g.catch)
	a.Bind(back)
}

// block returns the end of the block that a Leave leaves.
func (g *Generator) block(e *ir.Expr) x.Label {
	if g.blocks[e.N] == 0 {
		g.fail("a Leave is outside its Block")
		return g.Done
	}
	return g.blocks[e.N]
}

// repeat emits the body of a loop, and the jump back to its top. Where the body ends in a test of whether to leave, that is the jump.
func (g *Generator) repeat(body *ir.Expr, top x.Label) {
	switch {
	case body.Op == ir.Seq:
		g.compound(body, func(last *ir.Expr) { g.repeat(last, top) })
	case leavesIf(body) && body.Args[2].IsInt():
		g.Branch(body.Args[0], false, top)
		g.statement(body.Args[1])
	default:
		g.Effect(body)
		g.Asm.Jmp(top)
	}
}

// leavesIf reports whether e is a Cond that leaves a block if its test holds.
func leavesIf(e *ir.Expr) bool { return e.Op == ir.Cond && e.Args[1].Op == ir.Leave }

func (g *Generator) loop(e *ir.Expr) {
	a := g.Asm
	if e.N == ir.Unbounded {
		g.repeat(e.Args[0], a.Here())
		return
	}
	left := g.temporary()
	g.store(left, ir.Int(e.N))
	top := a.Here()
	g.Effect(e.Args[0])
	a.Dec(left)
	a.Jcc(x.NoSign, top)
	g.release()
	a.Xor(x.EAX, x.EAX)
	g.raise(e, ir.IllegalOp, g.catch)
}
