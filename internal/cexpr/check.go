package cexpr

import (
	"errors"
	"fmt"

	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/lang/syntax"
	"github.com/cqct/cqct/internal/stdlib"
	"github.com/cqct/cqct/internal/target"
)

// A checker gives syntax its types.
type checker struct {
	scope target.Names
	model *ctype.Model
}

// A failure is the panic by which a checker gives up.
type failure struct{ error }

func must[T any](v T, err error) T {
	if err != nil {
		panic(failure{err})
	}
	return v
}

func fail(format string, args ...any) { panic(failure{fmt.Errorf(format, args...)}) }

func (c checker) constant(b ctype.Base, bits uint64) *Expr {
	return &Expr{Op: Const, Type: c.model.Bases[b], Bits: bits}
}

// decay turns an object into its value, where it has one that fits a scalar.
func (c checker) decay(e *Expr) *Expr {
	switch t := e.Type.Strip(); {
	case !e.IsObject() || e.Op == String:
	case t.Kind == ctype.Array:
		return &Expr{Op: Address, Type: c.model.PointerTo(t.Sub), A: e}
	case t.Kind == ctype.Func:
		return &Expr{Op: Address, Type: c.model.PointerTo(e.Type), A: e}
	case t.Kind == ctype.Bitfield:
		return &Expr{Op: Load, Type: t.Sub, A: e}
	case t.IsScalar():
		return &Expr{Op: Load, Type: e.Type, A: e}
	}
	return e
}

func (c checker) scalar(n *syntax.Node) *Expr { return c.value(c.expr(n)) }

func (c checker) value(e *Expr) *Expr {
	switch e = c.decay(e); {
	case e.Op == String:
		fail("a string can only be given to a function, such as strcmp")
	case e.Type.Strip().Wide != ctype.Narrow:
		fail("%s has no arithmetic here: cast it to a narrower type first", e.Type)
	case !e.Type.Strip().IsScalar():
		fail("a number or a pointer is needed, not %s", e.Type)
	}
	return e
}

func (c checker) convert(e *Expr, t *ctype.Type) *Expr {
	if !t.Strip().IsScalar() {
		fail("cannot convert to %s", t)
	}
	if !e.IsObject() || e.Type.Strip().Wide == ctype.Narrow {
		e = c.downcast(c.upcast(c.value(e), t), t)
	}
	return &Expr{Op: Convert, Type: t, A: e}
}

func (c checker) expr(n *syntax.Node) *Expr {
	a, b, truth := n.Kid[0], n.Kid[1], c.model.Bases[ctype.Int]
	if op, ok := n.Kind.Binary(); ok {
		if op.Compares() {
			return c.comparison(op, c.expr(a), c.expr(b))
		}
		return c.binary(op, c.scalar(a), c.scalar(b))
	}
	if n.Kind.Assigns() {
		return c.assignment(n)
	}
	switch n.Kind {
	case syntax.ID:
		return c.name(n.Name())
	case syntax.Val:
		return c.literal(n.Val)
	case syntax.Uplus, syntax.Uminus, syntax.Utwiddle:
		return c.unary(n.Kind, c.scalar(a))
	case syntax.Unot:
		return &Expr{Op: Not, Type: truth, A: c.condition(c.expr(a))}
	case syntax.Land:
		return &Expr{Op: And, Type: truth, A: c.condition(c.expr(a)), B: c.condition(c.expr(b))}
	case syntax.Lor:
		return &Expr{Op: Or, Type: truth, A: c.condition(c.expr(a)), B: c.condition(c.expr(b))}
	case syntax.Comma:
		last := c.scalar(b)
		return &Expr{Op: Comma, Type: last.Type, A: c.scalar(a), B: last}
	case syntax.Cond:
		return c.conditional(c.condition(c.expr(a)), c.scalar(b), c.scalar(n.Kid[2]))
	case syntax.Cast:
		return c.cast(b, c.typename(a))
	case syntax.Sizeoft:
		return c.constant(ctype.PtrInt, uint64(must(c.typename(a).Sizeof())))
	case syntax.Sizeofe:
		return c.constant(ctype.PtrInt, uint64(must(c.expr(a).Type.Sizeof())))
	case syntax.Call:
		return c.callExpr(n, nil)
	}
	return c.object(n)
}

func (c checker) cast(n *syntax.Node, t *ctype.Type) *Expr {
	if n.Kind == syntax.Call {
		e := c.callExpr(n, t)
		if e.Op == Execute && e.Type == t {
			return e
		}
		return c.convert(e, t)
	}
	e := c.expr(n)
	if t.Strip().Kind == ctype.Basic && t.Strip().Base == ctype.Bool && e.Type.Strip().Wide == ctype.Narrow {
		e = c.condition(e)
	}
	return c.convert(e, t)
}

func (c checker) object(n *syntax.Node) *Expr {
	switch a, b := n.Kid[0], n.Kid[1]; n.Kind {
	case syntax.Deref:
		return c.deref(c.expr(a))
	case syntax.Ref:
		e := c.expr(a)
		if !e.IsObject() || e.Op == String || e.Type.Kind == ctype.Bitfield {
			fail("cannot take the address of that")
		}
		return &Expr{Op: Address, Type: c.model.PointerTo(e.Type), A: e}
	case syntax.Aref:
		base := c.expr(a)
		if c.layout(base) != nil {
			return c.libraryMethod(base, stdlib.Subscript, c.expr(b))
		}
		index := c.scalar(b)
		if t := base.Type.Strip(); t.Kind == ctype.Array && base.Op != String && index.Type.Strip().Rep.IsInt() {
			return &Expr{Op: Element, Type: t.Sub, A: base, B: index, Bits: uint64(must(t.Sub.Sizeof()))}
		}
		return c.deref(c.binary(ctype.Add, c.value(base), index))
	case syntax.Dot, syntax.Arrow:
		e := c.expr(a)
		if kind := e.Type.Strip().Kind; kind == ctype.Ptr || kind == ctype.Array { // as in gdb, either operator serves for both
			e = c.deref(e)
		} else if _, own := e.Type.Field(b.Name()); (n.Kind == syntax.Arrow || !own) && c.pointsAt(e, b.Name()) {
			e = c.deref(e)
		}
		return c.member(e, must(target.Field(e.Type, b.Name())))
	}
	fail("%s is Cinquecento, and this must be plain C", n.KindName())
	return nil
}

func (c checker) deref(e *Expr) *Expr {
	if c.layout(e) != nil {
		return c.libraryMethod(e, stdlib.Deref)
	}
	if e = c.value(e); e.Type.Strip().Kind != ctype.Ptr {
		fail("cannot dereference %s", e.Type)
	}
	return &Expr{Op: Deref, Type: e.Type.Strip().Sub, A: e}
}

func (c checker) name(name string) *Expr {
	s := must(c.scope.LookSym(name))
	switch {
	case s == nil && (name == "NULL" || name == "nullptr"):
		return &Expr{Op: Const, Type: c.model.PointerTo(c.model.Void)}
	case s == nil && name == "true":
		return c.constant(ctype.Int, 1)
	case s == nil && name == "false":
		return c.constant(ctype.Int, 0)
	case s == nil:
		panic(failure{target.NoSymbol(c.scope, name)})
	case s.Behind != nil:
		e := c.name("this")
		for _, f := range s.Behind {
			e = c.member(c.deref(e), f)
		}
		return e
	case s.Type.Kind != ctype.Const:
		return c.referent(&Expr{Op: Var, Type: s.Type, Name: name})
	case int64(s.Addr) == int64(int32(s.Addr)) && (int64(s.Addr) >= 0 || s.Type.Sub.Strip().Rep.Signed()):
		return c.constant(ctype.Int, s.Addr) // in C the constant is an int, whatever its enum is
	}
	return &Expr{Op: Const, Type: s.Type.Sub, Bits: s.Addr}
}

// literal types a number by C's rules and the target's sizes.
func (c checker) literal(payload any) *Expr {
	if s, ok := payload.(syntax.String); ok {
		return &Expr{Op: String, Name: string(s), Type: ctype.ArrayOf(c.model.Bases[ctype.Char], int64(len(s))+1)}
	}
	n, ok := payload.(syntax.Number)
	switch {
	case !ok:
		fail("'%s is Cinquecento, and this must be plain C", payload)
	case n.Base == ctype.Char:
		return c.constant(ctype.Int, c.model.Bases[ctype.Char].Rep.Wrap(n.Bits))
	case n.Single:
		return c.constant(ctype.Float, ctype.Convert(n.Bits, ctype.F64, c.model.Bases[ctype.Float]))
	case n.Base == ctype.Double:
		return c.constant(ctype.Double, n.Bits)
	}
	for b := ctype.Int + ctype.Base(n.Longs); b <= ctype.LongLong; b++ {
		mask, _ := c.model.Bases[b].Rep.Mask()
		if !n.Unsigned && n.Bits <= mask>>1 {
			return c.constant(b, n.Bits)
		}
		if (n.Unsigned || !n.Decimal) && n.Bits <= mask {
			return c.constant(b.Unsigned(), n.Bits)
		}
	}
	return c.constant(ctype.ULongLong, n.Bits)
}

func (c checker) unary(kind syntax.Kind, e *Expr) *Expr {
	t := c.model.Promote(e.Type)
	if e = c.convert(e, t); t.Strip().Kind == ctype.Ptr || kind == syntax.Utwiddle && t.Strip().Rep.IsFloat() {
		fail("bad operand of type %s to a unary operator", t)
	}
	switch kind {
	case syntax.Uminus:
		return &Expr{Op: Negate, Type: t, A: e}
	case syntax.Utwiddle:
		return &Expr{Op: Complement, Type: t, A: e}
	}
	return e
}

func (c checker) binary(op ctype.Op, a, b *Expr) *Expr {
	e := &Expr{Op: Binary, A: a, B: b, Plan: must(c.model.Plan(op, a.Type, b.Type))}
	if e.Type = e.Plan.Result; op.Compares() {
		e.Type = c.model.Bases[ctype.Int]
	} else if e.Type == nil {
		e.Type = c.model.Bases[ctype.Long]
	}
	return e
}

func (c checker) conditional(test, a, b *Expr) *Expr {
	t := a.Type
	if t.Strip().Kind != ctype.Ptr || a.Op == Const {
		if t = b.Type; t.Strip().Kind != ctype.Ptr && a.Type.Strip().Kind == ctype.Ptr {
			t = a.Type
		} else if t.Strip().Kind != ctype.Ptr {
			t = c.model.Usual(c.model.Promote(a.Type), c.model.Promote(b.Type))
		}
	}
	return &Expr{Op: Cond, Type: t, A: test, B: c.convert(a, t), C: c.convert(b, t)}
}

func (c checker) assignment(n *syntax.Node) *Expr {
	place := c.expr(n.Kid[0])
	old := c.value(place)
	if old.Op != Load || old.A != place {
		fail("cannot assign to that")
	}
	op, compound := n.Kind.Compound()
	switch {
	case n.Kind == syntax.G:
		value := c.expr(n.Kid[1])
		if place.Type.PointsToMember() {
			value = c.compared(value, place)
		}
		return &Expr{Op: Assign, Type: old.Type, A: place, B: c.convert(value, target.StoredAs(place.Type.Strip()))}
	case compound:
		e := c.binary(op, old, c.scalar(n.Kid[1]))
		return &Expr{Op: Update, Type: old.Type, A: place, B: e.B, Plan: e.Plan}
	case n.Kind == syntax.Preinc || n.Kind == syntax.Postinc:
		op = ctype.Add
	default:
		op = ctype.Sub
	}
	e := c.binary(op, old, c.constant(ctype.Int, 1))
	if e.Op, e.Type, e.A = Update, old.Type, place; n.Kind == syntax.Postinc || n.Kind == syntax.Postdec {
		e.Bits = 1
	}
	return e
}

// builtinArguments has the functions that we work out ourselves, and how many arguments each takes.
var builtinArguments = map[string]int{"strlen": 1, "strcmp": 2, "strncmp": 3}

func (c checker) call(name string, args []*syntax.Node) *Expr {
	count, known := builtinArguments[name]
	if !known {
		return c.invocation(name, args)
	}
	if len(args) != count {
		fail("wrong number of arguments to %s", name)
	}
	var operands [3]*Expr
	for i, n := range args {
		if operands[i] = c.expr(n); i == 2 {
			operands[i] = c.convert(operands[i], c.model.Bases[ctype.PtrInt])
		} else if operands[i].Op != String {
			if operands[i] = c.value(operands[i]); operands[i].Type.Strip().Kind != ctype.Ptr {
				fail("argument %d to %s must be a string", i+1, name)
			}
		}
	}
	e := &Expr{Op: Call, Name: name, Type: c.model.Bases[ctype.Int], A: operands[0], B: operands[1], C: operands[2]}
	if count == 1 {
		e.Type = c.model.Bases[ctype.PtrInt]
	}
	return e
}

func (c checker) typename(n *syntax.Node) (t *ctype.Type) {
	switch spec := n.Kid[0]; {
	case n.Qualifier() != nil:
		fail("the backtick is Cinquecento, and this must be plain C")
	case spec.Kind == syntax.Tickt:
		t = typedef(c.scope, spec.Kid[1].Kid[0].Name())
	case spec.Kind != syntax.Base:
		name := ctype.Named(spec.Kind.TypeKind(), spec.Kid[0].Name())
		if t = must(target.Define(c.scope, name)); t == nil {
			panic(failure{target.NoType(c.scope, name)})
		}
	case syntax.BaseOf(spec) == ctype.VoidBase:
		t = c.model.Void
	case syntax.IsSignedChar(spec):
		t = c.model.SignedChar()
	default:
		t = c.model.Bases[syntax.BaseOf(spec)]
	}
	if t == nil {
		fail("bad type specifier")
	}
	for d := n.Kid[1]; d != nil; d = d.Kid[0] {
		switch {
		case d.Kind == syntax.Ptr:
			t = c.model.PointerTo(t)
		case d.Kind == syntax.Fun:
			t = &ctype.Type{Kind: ctype.Func, Sub: t}
		case d.Kid[1] == nil:
			t = ctype.ArrayOf(t, ctype.Unknown)
		default:
			t = ctype.ArrayOf(t, int64(must(c.scalar(d.Kid[1]).Value(noFrame{}))))
		}
	}
	return t
}

// noFrame is the Env of a constant expression.
type noFrame struct{}

var errNotConstant = errors.New("an array bound must be a constant")

func (noFrame) LookSym(string) (*target.Symbol, error) { return nil, errNotConstant }
func (noFrame) Read(uint64, []byte) error              { return errNotConstant }
