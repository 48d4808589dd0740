package compile

import (
	"fmt"

	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/lang/syntax"
)

// operands collects the expressions inside a type or an @names body, in source order.
type operands struct {
	Operands
	exprs []*syntax.Node

	env  Env
	body bool // of @names, where types may be defined

	// The enum constants declared so far. Few bodies use any by name, so they enter the map only then.
	constants map[string]*Enumerator
	declared  []constant
}

type constant struct {
	name string
	Enumerator
}

func (r *resolver) collect(n, root *syntax.Node) *operands {
	o := &operands{Operands: Operands{Node: root, Index: map[*syntax.Node]int{}}, env: r.env}
	r.operands[n] = o
	return o
}

func (r *resolver) typeOperands(n, typename *syntax.Node) {
	if typename.Kind != syntax.Typename {
		malformed(n)
	}
	o := r.collect(n, typename)
	if q := typename.Qualifier(); q != nil {
		if n.Kind == syntax.Mkctype {
			fail(n, "attempt to use domain qualifier in @typename")
		}
		o.Index[q], o.exprs = 0, []*syntax.Node{q}
	}
	o.specifier(n, typename)
	r.all(o.exprs...)
}

func (r *resolver) names(n *syntax.Node) {
	r.walk(n.Kid[0])
	o := r.collect(n, n.Kid[1])
	o.body, o.constants = true, map[string]*Enumerator{}
	o.declarations(n, n.Kid[1])
	defer r.open(n, true)()
	r.all(o.exprs...)
}

func (o *operands) add(e *syntax.Node) {
	if e != nil && e.Kind != syntax.Val {
		o.Index[e], o.exprs = len(o.exprs), append(o.exprs, e)
	}
}

// addWithConstants adds an expression in which earlier enum constants may stand by their bare names.
func (o *operands) addWithConstants(e *syntax.Node) {
	var replace func(n *syntax.Node)
	replace = func(n *syntax.Node) {
		switch {
		case n == nil || n.Kind == syntax.Lambda || n.Kind == syntax.Stxquote || n.Kind == syntax.Names:
		case n.Kind == syntax.ID:
			if c := o.constants[n.Name()]; c != nil {
				n.Kind, n.Val = syntax.Private, c
			}
		case n.Kind == syntax.Dot || n.Kind == syntax.Arrow:
			replace(n.Kid[0])
		case n.Kind != syntax.Ticke && (n.Kind < syntax.Base || n.Kind > syntax.Typedef):
			for _, kid := range n.Kid {
				replace(kid)
			}
		}
	}
	if e != nil && e.Kind != syntax.Val {
		for _, c := range o.declared {
			o.constants[c.name] = &c.Enumerator
		}
		o.declared = o.declared[:0]
		replace(e)
	}
	o.add(e)
}

func (o *operands) declarations(parent, list *syntax.Node) {
	if !list.IsList() {
		malformed(parent)
	}
	for n := range list.Items() {
		switch {
		case n.IsList():
			o.declarations(parent, n)
		case n.Is(syntax.Decls) || n.Is(syntax.Typedefs):
			o.add(n.Kid[2])
			o.specifier(n, n.Kid[0])
			if n.Kid[1] == nil {
				malformed(n)
			}
			for d := range n.Declarators() {
				o.declarator(d)
			}
		case n.Is(syntax.Bitfield) && n.Kid[3] != nil:
			o.add(n.Kid[2])
			o.specifier(n, n.Kid[0])
			o.declarator(n.Kid[1])
			o.add(n.Kid[3])
		default:
			malformed(parent)
		}
	}
}

func (o *operands) specifier(parent, n *syntax.Node) {
	if n == nil {
		malformed(parent)
	}
	switch n.Kind {
	case syntax.Val:
	case syntax.Base:
		if syntax.BaseOf(n) == ctype.NoBase {
			fail(n, "bad type specifier")
		}
	case syntax.Typename:
		o.specifier(n, n.Kid[0])
		o.declarator(n.Kid[1])
	case syntax.Tickt:
		o.specifier(n, n.Kid[1])
	case syntax.Typedef:
		if !n.Kid[0].Is(syntax.ID) {
			o.specifier(n, n.Kid[0]) // inserted by a macro
		}
	case syntax.Struct, syntax.Union, syntax.Enum:
		o.tagged(n)
	default:
		malformed(parent)
	}
}

func (o *operands) tagged(n *syntax.Node) {
	if n.Kid[0] == nil {
		n.Kid[0] = syntax.NewID(n, fmt.Sprintf("$anon%d", o.env.NextTag()))
	}
	name(n, n.Kid[0])
	switch {
	case n.Kid[1] == nil:
	case !o.body:
		fail(n, "a type can be defined only inside @names")
	case n.Kind == syntax.Enum:
		next := Enumerator{In: &o.Operands}
		for _, e := range items(n, n.Kid[1]) {
			if init := e.Kid[1]; init != nil {
				o.addWithConstants(init)
				next.Init, next.Steps = init, 0
			}
			o.declared = append(o.declared, constant{name(n, e.Kid[0]), next})
			next.Steps++
		}
	default:
		o.declarations(n, n.Kid[1])
		o.add(n.Kid[2])
	}
}

func (o *operands) declarator(n *syntax.Node) {
	if n == nil || n.Kind == syntax.ID {
		return
	}
	o.declarator(n.Kid[0])
	switch n.Kind {
	case syntax.Ptr:
	case syntax.Arr:
		o.addWithConstants(n.Kid[1])
	case syntax.Fun:
		o.declarations(n, n.Kid[1])
	default:
		fail(n, "malformed declarator")
	}
}

// typed generates an instruction that takes a type, after the value in the top register if there is one.
func (g *generator) typed(n *syntax.Node, op Op, r, first int) {
	o := g.operands[n]
	for _, e := range o.exprs {
		g.inTemp(e)
	}
	g.emit(n, Instr{Op: op, A: r, B: first, C: g.top - first, Aux: &o.Operands})
}

// ambiguous generates sizeof(X) or @typeof(X) where X may be a type or an expression.
func (g *generator) ambiguous(n *syntax.Node, r int) {
	asType, asExpr := n.Kid[0], n.Kid[1]
	if g.operands[asType] == nil {
		malformed(n)
	}
	known, otherwise, end := g.temp(), &label{}, &label{}
	if q := asType.Kid[0].Qualifier(); q != nil {
		g.inTemp(q)
	}
	g.emit(n, Instr{Op: TypeKnown, A: known, B: known + 1, C: g.top - known - 1, Aux: &g.operands[asType].Operands})
	g.jump(n, Instr{Op: JumpTrue, A: known}, otherwise)
	g.gen(asType, r)
	g.jump(n, Instr{Op: Jump}, end)
	g.place(otherwise)
	g.gen(asExpr, r)
	g.place(end)
}

func (g *generator) namesExpr(n *syntax.Node, r int) {
	parent, list, o := g.inTemp(n.Kid[0]), g.temp(), g.operands[n]
	defer g.enter(n)()
	outer := g.namesList
	g.namesList = list
	g.emit(n, Instr{Op: List, A: list, B: list})
	for _, e := range o.exprs {
		g.emit(e, Instr{Op: Append, A: list, B: g.operand(e), C: 1})
		g.top = list + 1
	}
	g.namesList = outer
	g.emit(n, Instr{Op: Names, A: r, B: parent, C: list, Aux: &o.Operands})
}
