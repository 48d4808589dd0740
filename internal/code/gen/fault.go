package gen

import (
	x "github.com/cqct/cqct/internal/code/amd64"
	"github.com/cqct/cqct/internal/code/ir"
)

// try emits e, whose faults go to a label.
func (g *Generator) try(e *ir.Expr, catch x.Label, emit func(*ir.Expr)) {
	if !g.Handler {
		g.fail("a filter cannot catch a fault")
	}
	outer := g.catch
	g.catch = catch
	emit(e)
	g.catch = outer
}

// raise emits a fault at e, whose value is in rax. If there is no label to catch it, it is a trap.
func (g *Generator) raise(e *ir.Expr, f ir.Fault, catch x.Label) {
	a := g.Asm
	if catch == 0 {
		a.Int3()
		return
	}
	a.Mov(g.slot(caughtSlots+ir.CaughtFault), x.Imm(f))
	a.Mov(g.slot(caughtSlots+ir.CaughtValue), x.RAX)
	a.Mov(g.slot(caughtSlots+ir.CaughtNote), x.Imm(e.Note))
	a.Jmp(catch)
}

// raiseIf emits a fault that has no value, under a condition.
func (g *Generator) raiseIf(c x.Cond, e *ir.Expr, f ir.Fault) {
	a := g.Asm
	fine := a.NewLabel()
	a.Jcc(c.Not(), fine)
	a.Xor(x.EAX, x.EAX)
	g.raise(e, f, g.catch)
	a.Bind(fine)
}

// mayFault says that the next instruction is e's access to some memory.
func (g *Generator) mayFault(e *ir.Expr, m x.Mem) {
	a, catch := g.Asm, g.catch
	if catch == 0 {
		return
	}
	r := Recovery{At: a.Here(), To: a.NewLabel()}
	g.Recoveries = append(g.Recoveries, r)
	g.cold = append(g.cold, func() {
		a.Bind(r.To)
		a.Lea(x.RAX, m)
		g.raise(e, ir.BadAddr, catch)
	})
}
