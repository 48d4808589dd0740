package gen

import (
	"slices"

	x "github.com/cqct/cqct/internal/code/amd64"
	"github.com/cqct/cqct/internal/code/ir"
	"github.com/cqct/cqct/internal/ctype"
)

// Value emits code that leaves the value of e in rax.
func (g *Generator) Value(e *ir.Expr) { g.into(x.RAX, e) }

// into evaluates e into a register. That must be rax unless e is a leaf.
func (g *Generator) into(r x.Reg, e *ir.Expr) {
	if g.exhausted() {
		return
	}
	a := g.Asm
	switch e.Op {
	case ir.Const:
		if e.String {
			g.fail("a string has no code")
		}
		a.Mov(r, x.Imm(e.N))
	case ir.Register:
		if e.N == ir.ThreadPointer {
			g.mayFault(e, x.Indexed(0, x.RAX, 1, 0)) // a thread need not have one
		}
		g.register(r, e.N)
	case ir.Get:
		a.Mov(r, g.local(e))
	case ir.Caught:
		a.Mov(r, g.slot(caughtSlots+int(e.N)))
	case ir.Peek:
		g.peek(r, e, false)
	case ir.Wrap:
		g.wrap(r, e)
	case ir.Char:
		g.char(r, e)
	case ir.Binary:
		g.binary(e)
	case ir.Float, ir.FromInt, ir.Truncate, ir.Narrow, ir.Widen:
		g.float(e)
	case ir.Cond, ir.Seq, ir.Try, ir.Let:
		g.compound(e, g.Value)
	case Intrinsic:
		e.Ref.(func(*Generator, *ir.Expr))(g, e)
	default:
		g.statement(e)
		a.Xor(x.EAX, x.EAX)
	}
}

// isLeaf reports whether e can be evaluated into any register without the help of another.
func (g *Generator) isLeaf(e *ir.Expr) bool {
	switch e.Op {
	case ir.Const, ir.Register, ir.Get, ir.Caught:
		return true
	case ir.Wrap:
		return g.isLeaf(e.Args[0])
	case ir.Peek:
		base, _ := split(e.Args[0])
		_, indexed := g.indexed(base)
		return indexed || g.isLeaf(base)
	case ir.Char:
		_, direct := g.localRegister(e.Args[0])
		return direct
	}
	return false
}

// operand returns e as the operand of an instruction, if it is one with no code at all.
func (g *Generator) operand(e *ir.Expr) (x.Operand, bool) {
	switch {
	case e.IsInt():
		return x.Imm(e.N), e.N == int64(int32(e.N))
	case e.Op == ir.Get:
		return g.local(e), true
	case e.Op == ir.Register && uint64(e.N) < uint64(len(numbered)) && numbered[e.N] != x.RSP:
		return g.programs(numbered[e.N]), true
	}
	return nil, false
}

// programs returns where the program's value of a register is.
func (g *Generator) programs(r x.Reg) x.RegMem {
	switch {
	case !slices.Contains(g.saved, r):
		return r
	case g.seated:
		return x.At(x.RSP, 8*slices.Index(numbered, r)).Sized(8)
	}
	return g.slot(g.slotOf(r))
}

func (g *Generator) register(r x.Reg, n int64) {
	a := g.Asm
	switch vector := uint64(n&^ir.Upper - ir.Vector0); {
	case n == ir.ThreadPointer: // the ABI has the word there point at itself
		a.Mov(r, x.FS(0))
	case vector < 16 && n&ir.Upper != 0:
		a.MovhpsStore(g.slot(operandSlot), x.XMM(vector))
		a.Mov(r, g.slot(operandSlot))
	case vector < 16:
		a.MovFromXMM(r, x.XMM(vector))
	case uint64(n) >= uint64(len(numbered)):
		g.fail("a value is in register %d", n)
	case numbered[n] == x.RSP && !g.seated:
		a.Lea(r, x.At(x.RSP, g.Depth()))
	default:
		a.Mov(r, g.programs(numbered[n]))
	}
}

func (g *Generator) extend(r x.Reg, from x.RegMem, signed bool) {
	if signed {
		g.Asm.Movsx(r, from)
	} else {
		g.Asm.Movzx(r, from)
	}
}

func (g *Generator) wrap(r x.Reg, e *ir.Expr) {
	inner := e.Args[0]
	if inner.Op == ir.Peek && inner.N <= e.N {
		g.peek(r, inner, e.Signed && inner.N == e.N)
		return
	}
	g.into(r, inner)
	g.extend(r, r.Sized(int(e.N)), e.Signed)
}

// operands leaves the first of e's Args in rax, and returns the second, which may be in rcx.
func (g *Generator) operands(e *ir.Expr) x.Operand {
	first, second := e.Args[0], e.Args[1]
	g.Value(first)
	if o, ok := g.operand(second); ok {
		return o
	}
	g.Use(x.RCX)
	if g.isLeaf(second) {
		g.into(x.RCX, second)
		return x.RCX
	}
	kept := g.temporary()
	g.Asm.Mov(kept, x.RAX)
	g.Value(second)
	g.Asm.Mov(x.RCX, x.RAX)
	g.Asm.Mov(x.RAX, kept)
	g.release()
	return x.RCX
}

// inRCX moves what operands has returned to rcx.
func (g *Generator) inRCX(o x.Operand) {
	g.Use(x.RCX)
	if o != x.RCX {
		g.Asm.Mov(x.RCX, o)
	}
}

func (g *Generator) binary(e *ir.Expr) {
	a, op := g.Asm, ctype.Op(e.N)
	if op.Compares() {
		a.Set(g.compare(e), x.AL)
		a.Movzx(x.EAX, x.AL)
		return
	}
	second := g.operands(e)
	switch op {
	case ctype.Add:
		a.Add(x.RAX, second)
	case ctype.Sub:
		a.Sub(x.RAX, second)
	case ctype.Mul:
		a.Imul(x.RAX, second)
	case ctype.And:
		a.And(x.RAX, second)
	case ctype.Or:
		a.Or(x.RAX, second)
	case ctype.Xor:
		a.Xor(x.RAX, second)
	case ctype.Shl, ctype.Shr:
		g.shift(e, second)
	default:
		g.inRCX(second)
		g.divide(e)
	}
}

// comparisons has the conditions for unsigned operands and for signed ones.
var comparisons = map[ctype.Op]struct{ unsigned, signed x.Cond }{
	ctype.Lt: {x.Below, x.Less}, ctype.Le: {x.BelowEqual, x.LessEqual},
	ctype.Gt: {x.Above, x.Greater}, ctype.Ge: {x.AboveEqual, x.GreaterEqual},
	ctype.Eq: {x.Equal, x.Equal}, ctype.Ne: {x.NotEqual, x.NotEqual},
}

// compare sets the flags for a comparison, and returns the condition under which it is true.
func (g *Generator) compare(e *ir.Expr) x.Cond {
	first, inRegister := g.localRegister(e.Args[0])
	second, direct := g.operand(e.Args[1])
	if !inRegister || !direct {
		first, second = x.RAX, g.operands(e)
	}
	g.Asm.Cmp(first, second)
	if e.Signed {
		return comparisons[ctype.Op(e.N)].signed
	}
	return comparisons[ctype.Op(e.N)].unsigned
}

func (g *Generator) shift(e *ir.Expr, count x.Operand) {
	if n, constant := count.(x.Imm); constant {
		count = n & 63
	} else {
		g.inRCX(count)
		count = x.CL
	}
	switch {
	case ctype.Op(e.N) == ctype.Shl:
		g.Asm.Shl(x.RAX, count)
	case e.Signed:
		g.Asm.Sar(x.RAX, count)
	default:
		g.Asm.Shr(x.RAX, count)
	}
}

// divide leaves in rax the quotient or the remainder of rax and rcx.
func (g *Generator) divide(e *ir.Expr) {
	a, divisor := g.Asm, e.Args[1]
	mayBe := func(n int64) bool { return !divisor.IsInt() || divisor.N == n }
	g.Use(x.RDX)
	if mayBe(0) {
		a.Test(x.RCX, x.RCX)
		g.raiseIf(x.Zero, e, ir.DivZero)
	}
	if e.Signed && mayBe(-1) { // idiv faults where the quotient overflows, so negate both instead
		other := a.NewLabel()
		a.Cmp(x.RCX, x.Imm(-1))
		a.Jcc(x.NotEqual, other)
		a.Neg(x.RAX)
		a.Neg(x.RCX)
		a.Bind(other)
	}
	if e.Signed {
		a.Cqo()
		a.Idiv(x.RCX)
	} else {
		a.Xor(x.EDX, x.EDX)
		a.Div(x.RCX)
	}
	if ctype.Op(e.N) == ctype.Mod {
		a.Mov(x.RAX, x.RDX)
	}
}
