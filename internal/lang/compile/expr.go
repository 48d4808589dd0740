package compile

import (
	"slices"

	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/lang/syntax"
)

// inTemp generates n into a new temporary.
func (g *generator) inTemp(n *syntax.Node) int {
	r := g.temp()
	g.gen(n, r)
	return r
}

// inRegister returns the register of n if it is a variable that lives in one.
func (g *generator) inRegister(n *syntax.Node) (int, bool) {
	if n.Kind == syntax.ID {
		if v := g.scope.lookup(n.Name()); v != nil && !v.boxed() {
			return v.reg, true
		}
	}
	return 0, false
}

// operand returns a register that holds the value of n, and still will after
// the later expressions have run.
func (g *generator) operand(n *syntax.Node, later ...*syntax.Node) int {
	if r, ok := g.inRegister(n); ok && !slices.ContainsFunc(later, assigns) {
		return r
	}
	return g.inTemp(n)
}

// assigns reports whether running n could change a variable in a register.
func assigns(n *syntax.Node) bool {
	for ; n.Is(syntax.Elist); n = n.Kid[1] {
		if assigns(n.Kid[0]) {
			return true
		}
	}
	if n == nil || n.Kind == syntax.Lambda {
		return false
	}
	return n.Kind.Assigns() || n.Kind == syntax.Define || n.Kind == syntax.Defloc || slices.ContainsFunc(n.Kid[:], assigns)
}

func number(n *syntax.Node) (syntax.Number, bool) {
	k, ok := n.Val.(syntax.Number)
	return k, ok && n.Kind == syntax.Val
}

func literal(like *syntax.Node, v uint64) *syntax.Node {
	return syntax.NewVal(like, syntax.Number{Base: ctype.Int, Bits: v})
}

func (g *generator) expr(n *syntax.Node, d int) {
	if r, ok := g.inRegister(n); ok {
		g.deliver(n, r, d)
		return
	}
	if n.Kind.Assigns() || n.Kind == syntax.Define || n.Kind == syntax.Defloc {
		g.assignment(n, d)
		return
	}
	r := g.register(d)
	g.compute(n, r)
	g.deliver(n, r, d)
}

// compute generates an expression into register r.
func (g *generator) compute(n *syntax.Node, r int) {
	a, b := n.Kid[0], n.Kid[1]
	if op, ok := n.Kind.Binary(); ok {
		g.binary(n, op, r, g.operand(a, b), b)
		return
	}
	switch n.Kind {
	case syntax.ID:
		g.getVariable(n, r)
	case syntax.Val:
		g.emit(n, Instr{Op: Const, A: r, Aux: n.Val})
	case syntax.Stxquote:
		g.emit(n, Instr{Op: Const, A: r, Aux: a})
	case syntax.Private:
		g.emit(n, Instr{Op: EnumRef, A: r, B: g.namesList, Aux: n.Val})
	case syntax.Lambda:
		name, ok := n.Val.(string)
		if !ok {
			name = "anon"
		}
		g.closure(n, name, b, r)
	case syntax.Uplus:
		g.gen(a, r)
	case syntax.Uminus, syntax.Utwiddle, syntax.Unot:
		g.emit(n, Instr{Op: Unary, Sub: uint8(n.Kind), A: r, B: g.operand(a)})
	case syntax.Land, syntax.Lor:
		g.conditional(syntax.New(n, syntax.Cond, n, literal(n, 1), literal(n, 0)), r)
	case syntax.Dot, syntax.Arrow, syntax.Aref, syntax.Deref, syntax.Ticke:
		g.access(n, r, reading)
	case syntax.Ref:
		if !isLvalue(a) {
			fail(n, "expression is not an lvalue")
		}
		g.emit(n, Instr{Op: Address, A: r, B: g.lvalue(a, locating)})
	default:
		g.construct(n, r)
	}
}

// construct generates the forms whose operands go in consecutive registers.
func (g *generator) construct(n *syntax.Node, r int) {
	a, b := n.Kid[0], n.Kid[1]
	i, parts := Instr{A: r, B: g.top}, []*syntax.Node(nil)
	switch n.Kind {
	case syntax.List:
		i.Op, parts = List, a.Slice()
	case syntax.Tab:
		i.Op = Table
		for entry := range a.Items() {
			parts = append(parts, entry.Slice()...)
		}
	case syntax.Pair:
		i.Op, parts = Pair, n.Kid[:2]
	case syntax.Xcast:
		i.Op, parts = Xcast, n.Kid[:2]
	case syntax.Stx:
		i.Op, i.Aux, parts = Syntax, a.Name(), b.Slice()
	case syntax.Stxlist:
		i.Op, parts = SyntaxList, a.Slice()
	case syntax.Stxquasi:
		i.Op, i.Aux = Quasi, a
		for _, hole := range syntax.Holes(a) {
			if parts = append(parts, hole.Kid[0]); hole.Kid[0] == nil {
				malformed(hole)
			}
		}
	default:
		g.withType(n, r)
		return
	}
	for _, part := range parts {
		g.inTemp(part)
	}
	i.C = len(parts)
	g.emit(n, i)
}

func (g *generator) withType(n *syntax.Node, r int) {
	switch n.Kind {
	case syntax.Cast:
		g.typed(n, Cast, r, g.inTemp(n.Kid[1]))
	case syntax.Container:
		g.operands[n].Field = n.Kid[2].Name()
		g.typed(n, ContainerOf, r, g.inTemp(n.Kid[0]))
	case syntax.Mkctype:
		g.typed(n, TypeName, r, g.top)
	case syntax.Typeoft:
		g.typed(n, LookType, r, g.top)
	case syntax.Sizeoft:
		t := g.temp()
		g.typed(n, LookType, t, t+1)
		g.emit(n, Instr{Op: Sizeof, A: r, B: t, C: 1})
	case syntax.Sizeofe:
		g.emit(n, Instr{Op: Sizeof, A: r, B: g.lvalue(n.Kid[0], typing), C: 1})
	case syntax.Typeofe:
		g.emit(n, Instr{Op: Typeof, A: r, B: g.lvalue(n.Kid[0], typing), C: 1})
	case syntax.Ambig:
		g.ambiguous(n, r)
	case syntax.Names:
		g.namesExpr(n, r)
	default:
		fail(n, "cannot compile %s syntax", n.KindName())
	}
}

// binary generates r = left op right.
func (g *generator) binary(n *syntax.Node, op ctype.Op, r, left int, right *syntax.Node) {
	if k, ok := number(right); ok {
		g.emit(n, Instr{Op: BinaryK, Sub: uint8(op), A: r, B: left, Aux: k})
		return
	}
	g.emit(n, Instr{Op: Binary, Sub: uint8(op), A: r, B: left, C: g.operand(right)})
}

// branch jumps to a label if the truth of n is when.
func (g *generator) branch(n *syntax.Node, when bool, to *label) {
	top := g.top
	a, b := n.Kid[0], n.Kid[1]
	op, binary := n.Kind.Binary()
	switch {
	case n.Kind == syntax.Unot:
		g.branch(a, !when, to)
	case n.Kind == syntax.Land && !when, n.Kind == syntax.Lor && when:
		g.branch(a, when, to)
		g.branch(b, when, to)
	case n.Kind == syntax.Land, n.Kind == syntax.Lor:
		skip := &label{}
		g.branch(a, !when, skip)
		g.branch(b, when, to)
		g.place(skip)
	case !binary || !op.Compares():
		g.jump(n, Instr{Op: JumpTrue, Flag: when, A: g.operand(n)}, to)
	case op >= ctype.Eq && b.Name() == "nil":
		g.jump(n, Instr{Op: JumpNil, Flag: when == (op == ctype.Eq), A: g.operand(a)}, to)
	default:
		i := Instr{Op: JumpCmp, Sub: uint8(op), Flag: when, A: g.operand(a, b)}
		if k, ok := number(b); ok {
			i.Op, i.Aux = JumpCmpK, k
		} else {
			i.B = g.operand(b)
		}
		g.jump(n, i, to)
	}
	g.top = top
}

func (g *generator) call(n *syntax.Node, d int) {
	slot, callee := d, n.Kid[0]
	if d < g.fn.vars || d != g.top-1 {
		slot = g.temp()
	}
	// The first string literal is made last, when the machine can tell whether the callee needs a copy of its own.
	var literal *syntax.Node
	var literalAt int
	for arg := range n.Kid[1].Items() {
		if _, text := arg.Val.(syntax.String); text && literal == nil {
			literal, literalAt = arg, g.temp()
		} else {
			g.inTemp(arg)
		}
	}
	if literal != nil {
		g.gen(literal, literalAt)
	}
	i := Instr{Op: Call, A: slot, B: g.top - slot - 1}
	// The top level keeps its frame, so that an error in a module still has a position in the script.
	last := d == tail && g.fn.parent != nil
	if name := callee.Name(); !last && name != "" && name != "nil" && g.scope.lookup(name) == nil {
		i.Op, i.Aux = CallGlobal, name
	} else {
		g.gen(callee, slot)
	}
	if last {
		i.Op = TailCall
	}
	// A built-in called in tail position returns here, so that an error in it has a position.
	g.emit(n, i)
	g.deliver(n, slot, d)
}

func (g *generator) closure(n *syntax.Node, name string, body *syntax.Node, r int) {
	fn := g.scopes[n].fn
	f := g.function(fn, name, body)
	for _, v := range fn.captures {
		if v.scope.fn == g.fn {
			f.Captures = append(f.Captures, Capture{Index: v.reg})
		} else {
			f.Captures = append(f.Captures, Capture{Index: g.capture(v), Captured: true})
		}
	}
	g.emit(n, Instr{Op: Closure, A: r, Aux: f})
}

func (g *generator) capture(v *variable) int {
	if i := slices.Index(g.fn.captures, v); i >= 0 {
		return i
	}
	g.fn.captures = append(g.fn.captures, v)
	return len(g.fn.captures) - 1
}

func (g *generator) getVariable(id *syntax.Node, r int) {
	switch v := g.scope.lookup(id.Name()); {
	case v == nil:
		g.emit(id, Instr{Op: GetGlobal, A: r, Aux: id.Name()})
	case v.scope.fn != g.fn:
		g.emit(id, Instr{Op: GetFree, A: r, B: g.capture(v)})
	default:
		g.emit(id, Instr{Op: GetBox, A: r, B: v.reg})
	}
}

func (g *generator) setVariable(id *syntax.Node, r int) {
	switch v := g.scope.lookup(id.Name()); {
	case v == nil:
		g.emit(id, Instr{Op: SetGlobal, A: r, Aux: id.Name()})
	case v.scope.fn != g.fn:
		g.emit(id, Instr{Op: SetFree, A: r, B: g.capture(v)})
	case v.boxed():
		g.emit(id, Instr{Op: SetBox, A: r, B: v.reg})
	default:
		g.deliver(id, r, v.reg)
	}
}
