package compile

import (
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/lang/syntax"
)

// A purpose is what is wanted of an element, a field or a C lvalue.
type purpose int

const (
	reading purpose = iota
	locating
	typing
)

// lvalue generates n into a temporary, unread if it turns out to be a C lvalue.
func (g *generator) lvalue(n *syntax.Node, why purpose) int {
	var r int
	switch {
	case n.Kind == syntax.Ref && why == typing:
		r = g.lvalue(n.Kid[0], why)
		g.emit(n, Instr{Op: Address, Flag: true, A: r, B: r})
	case !isLvalue(n):
		r = g.inTemp(n)
	case n.Kind == syntax.Cast:
		r = g.lvalue(n.Kid[1], why)
		g.typed(n, Cast, r, r)
	default:
		r = g.temp()
		g.access(n, r, why)
	}
	g.top = r + 1
	return r
}

// base generates the left operand of accessor n.
func (g *generator) base(n *syntax.Node, why purpose, later ...*syntax.Node) int {
	left := n.Kid[0]
	switch {
	case why == typing && isLvalue(left) && n.Kind != syntax.Ticke:
		r := g.lvalue(left, typing)
		g.emit(left, Instr{Op: Peek, A: r, B: r})
		return r
	case n.Kind == syntax.Dot && left.Kind == syntax.Cast && isLvalue(left):
		r := g.lvalue(left, locating)
		g.emit(left, Instr{Op: Load, A: r, B: r})
		return r
	}
	return g.operand(left, later...)
}

func (g *generator) access(n *syntax.Node, r int, why purpose) {
	i := Instr{A: r, B: g.base(n, why, n.Kid[1]), Flag: why != reading, Aux: n.Kid[1].Name()}
	if why == typing {
		i.Sub = 1
	}
	switch n.Kind {
	case syntax.Dot:
		i.Op = Dot
	case syntax.Arrow:
		i.Op = Arrow
	case syntax.Ticke:
		i.Op = Tick
	case syntax.Deref:
		i.Op, i.Aux = Deref, nil
	default:
		i.Op, i.C, i.Aux = Index, g.operand(n.Kid[1]), nil
	}
	g.emit(n, i)
}

func (g *generator) assignment(n *syntax.Node, d int) {
	left, right := n.Kid[0], n.Kid[1]
	op, compound := n.Kind.Compound()
	postfix := d != discard && (n.Kind == syntax.Postinc || n.Kind == syntax.Postdec)
	switch n.Kind {
	case syntax.Define, syntax.Defloc:
		r := g.temp()
		g.closure(n, left.Name(), n.Kid[2], r)
		g.setVariable(left, r)
		g.deliver(n, r, d)
		return
	case syntax.Preinc, syntax.Postinc:
		op, compound, right = ctype.Add, true, literal(n, 1)
	case syntax.Predec, syntax.Postdec:
		op, compound, right = ctype.Sub, true, literal(n, 1)
	}
	switch {
	case left.Kind == syntax.List:
		g.destructure(n, d)
	case left.Kind != syntax.ID:
		get, set := g.accessors(left, right)
		set.A = g.temp()
		if result := set.A; compound {
			get.A = g.temp()
			g.emit(left, get)
			if g.binary(n, op, set.A, get.A, right); postfix {
				result = get.A
			}
			g.emit(left, set)
			g.deliver(n, result, d)
		} else {
			g.gen(right, set.A)
			g.emit(left, set)
			g.deliver(n, result, d)
		}
	case compound:
		g.update(n, op, right, postfix, d)
	default:
		r, ok := g.inRegister(left)
		if !ok {
			r = g.temp()
		}
		g.gen(right, r)
		g.setVariable(left, r)
		g.deliver(n, r, d)
	}
}

// accessors evaluates the parts of an assignment's target, once, and returns
// the instructions that read and write it.
func (g *generator) accessors(left, right *syntax.Node) (get, set Instr) {
	switch left.Kind {
	case syntax.Dot:
		get = Instr{Op: Dot, B: g.base(left, reading, right), Aux: left.Kid[1].Name()}
		set = get
		set.Op = SetDot
	case syntax.Aref:
		get = Instr{Op: Index, B: g.operand(left.Kid[0], left.Kid[1], right), C: g.operand(left.Kid[1], right)}
		set = get
		set.Op = SetIndex
	default:
		r := g.lvalue(left, locating)
		get, set = Instr{Op: Load, B: r}, Instr{Op: Store, B: r}
	}
	return get, set
}

// update generates v op= right, which evaluates right before it reads v.
func (g *generator) update(n *syntax.Node, op ctype.Op, right *syntax.Node, postfix bool, d int) {
	v := n.Kid[0]
	i := Instr{Op: Binary, Sub: uint8(op)}
	if k, ok := number(right); ok {
		i.Op, i.Aux = BinaryK, k
	} else {
		i.C = g.operand(right)
	}
	i.B = g.operand(v)
	i.A = i.B
	result := i.A
	if postfix {
		result = g.temp()
		g.deliver(n, i.B, result)
	}
	g.emit(n, i)
	g.setVariable(v, i.A)
	g.deliver(n, result, d)
}

func (g *generator) destructure(n *syntax.Node, d int) {
	whole, part := g.inTemp(n.Kid[1]), g.temp()
	for i, id := range n.Kid[0].Kid[0].Slice() {
		g.emit(id, Instr{Op: Element, A: part, B: whole, C: i})
		g.setVariable(id, part)
	}
	g.orNil(n, nil, d)
}
