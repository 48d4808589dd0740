package gen

import (
	x "github.com/cqct/cqct/internal/code/amd64"
	"github.com/cqct/cqct/internal/code/ir"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/target"
)

var floatOperations = map[ctype.Op]func(*x.Assembler, x.XMM, x.XMMMem){
	ctype.Add: (*x.Assembler).Addsd, ctype.Sub: (*x.Assembler).Subsd, ctype.Mul: (*x.Assembler).Mulsd, ctype.Div: (*x.Assembler).Divsd,
}

// float computes in the lower half of xmm0. That and mxcsr are given back afterwards, so
// the program's rounding mode has no say, and it gets no exception or flag from us.
func (g *Generator) float(e *ir.Expr) {
	const defaultControl = 0x1f80
	a, operand := g.Asm, g.slot(operandSlot)
	if e.Op == ir.Float {
		g.inRCX(g.operands(e))
	} else {
		g.Value(e.Args[0])
	}
	a.MovlpsStore(g.slot(vectorSlot), x.X0)
	a.Stmxcsr(g.slot(controlSlot))
	from := a.Here()
	a.Mov(operand, x.Imm(defaultControl))
	a.Ldmxcsr(operand)
	a.Mov(operand, x.RAX)
	a.MovlpsLoad(x.X0, operand)

	switch {
	case e.Op == ir.Float:
		a.Mov(operand, x.RCX)
		floatOperations[ctype.Op(e.N)](a, x.X0, operand)
		a.MovFromXMM(x.RAX, x.X0)
	case e.Op == ir.Truncate:
		a.Cvttsd2si(x.RAX, x.X0)
	case e.Op == ir.Narrow:
		a.Cvtsd2ss(x.X0, x.X0)
		a.MovFromXMM(x.EAX, x.X0)
	case e.Op == ir.Widen:
		a.Cvtss2sd(x.X0, x.X0)
		a.MovFromXMM(x.RAX, x.X0)
	case e.N == 4:
		a.Cvtsi2ss(x.X0, x.RAX)
		a.MovFromXMM(x.EAX, x.X0)
	default:
		a.Cvtsi2sd(x.X0, x.RAX)
		a.MovFromXMM(x.RAX, x.X0)
	}

	a.Ldmxcsr(g.slot(controlSlot))
	a.MovlpsLoad(x.X0, g.slot(vectorSlot))
	to := a.Here()
	g.spills = append(g.spills, spill{target.SpilledVector, vectorSlot, from, to}, spill{target.SpilledControl, controlSlot, from, to})
}
