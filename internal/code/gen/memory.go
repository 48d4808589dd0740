package gen

import (
	"slices"

	x "github.com/cqct/cqct/internal/code/amd64"
	"github.com/cqct/cqct/internal/code/ir"
	"github.com/cqct/cqct/internal/ctype"
)

// forLocals is the registers that locals get, while they last. Those least likely to hold the program's arguments come first.
var forLocals = []x.Reg{x.R11, x.R10, x.R9, x.R8, x.RSI, x.RDI}

type binding struct {
	local any
	home  x.RegMem
}

func (g *Generator) let(e *ir.Expr, emit func(*ir.Expr)) {
	var home x.RegMem
	n := len(g.locals)
	if n < len(forLocals) {
		g.Use(forLocals[n])
		home = forLocals[n]
	} else {
		home = g.temporary()
		defer g.release()
	}
	g.store(home, e.Args[0])
	g.locals = append(g.locals, binding{e.Ref, home})
	emit(e.Args[1])
	g.locals = g.locals[:n]
}

// local returns where the local of a Get or a Set is.
func (g *Generator) local(e *ir.Expr) x.RegMem {
	if e.Ref == Frame {
		return x.RSP
	}
	for _, b := range slices.Backward(g.locals) {
		if b.local == e.Ref {
			return b.home
		}
	}
	g.fail("a local is used outside its Let")
	return x.RAX
}

// localRegister returns the register that has e, if that is a local in one.
func (g *Generator) localRegister(e *ir.Expr) (x.Reg, bool) {
	if e.Op != ir.Get {
		return 0, false
	}
	r, ok := g.local(e).(x.Reg)
	return r, ok
}

// store evaluates e into the home of a local.
func (g *Generator) store(home x.RegMem, e *ir.Expr) {
	base, offset := split(e)
	switch {
	case e.IsInt() && e.N == int64(int32(e.N)):
		g.Asm.Mov(home, x.Imm(e.N))
	case base.Op == ir.Get && g.local(base) == home:
		g.Asm.Add(home, x.Imm(offset))
	default:
		g.Value(e)
		g.Asm.Mov(home, x.RAX)
	}
}

// split returns e as the sum of an expression and a constant that fits in an instruction.
func split(e *ir.Expr) (base *ir.Expr, offset int) {
	base, n := e.Split()
	if n != int64(int32(n)) {
		return e, 0
	}
	return base, int(n)
}

// indexed returns the memory at an address, if that is a local in a register or the sum of two.
func (g *Generator) indexed(address *ir.Expr) (x.Mem, bool) {
	if address.Op != ir.Binary || ctype.Op(address.N) != ctype.Add {
		base, ok := g.localRegister(address)
		return x.At(base, 0), ok
	}
	base, first := g.localRegister(address.Args[0])
	index, second := g.localRegister(address.Args[1])
	return x.Indexed(base, index, 1, 0), first && second && index != x.RSP
}

// peek reads memory into a register, which is also used for the address.
func (g *Generator) peek(r x.Reg, e *ir.Expr, signed bool) {
	base, offset := split(e.Args[0])
	m, direct := g.indexed(base)
	if !direct {
		g.into(r, base)
		m = x.At(r, 0)
	}
	m = m.Plus(offset).Sized(int(e.N))
	if _, own := inFrame(e.Args[0]); !own {
		g.mayFault(e, m)
	}
	g.extend(r, m, signed)
}

func (g *Generator) poke(e *ir.Expr) {
	if !g.Handler {
		g.fail("a filter cannot write to memory")
	}
	if m, own := inFrame(e.Args[0]); own {
		g.Value(e.Args[1])
		g.Asm.Mov(m, x.RAX.Sized(int(e.N)))
		return
	}
	g.inRCX(g.operands(e))
	m := x.At(x.RAX, 0)
	g.mayFault(e, m)
	g.Asm.Mov(m, x.RCX.Sized(int(e.N)))
}

func (g *Generator) char(r x.Reg, e *ir.Expr) {
	a := g.Asm
	text, beyond := a.NewLabel(), a.NewLabel()
	g.cold = append(g.cold, func() {
		a.Bind(text)
		a.Bytes([]byte(e.Text)...)
	})
	g.limit -= len(e.Text)
	index, direct := g.localRegister(e.Args[0])
	if !direct {
		g.Value(e.Args[0])
		g.inRCX(x.RAX)
		index = x.RCX
	}
	end := a.NewLabel()
	a.Cmp(index, x.Imm(len(e.Text)))
	a.Jcc(x.AboveEqual, beyond)
	a.Lea(r, x.Rel(text))
	a.Movzx(r, x.Indexed(r, index, 1, 0).Sized(1))
	a.Bind(end)
	g.cold = append(g.cold, func() {
		a.Bind(beyond)
		a.Mov(r, x.Imm(0))
		a.Jmp(end)
	})
}
