package compile

import (
	"cmp"
	"math"
	"regexp"
	"strconv"
	"strings"

	"github.com/cqct/cqct/internal/code/ir"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/probe/syntax"
	"github.com/cqct/cqct/internal/probe/tracing"
	"github.com/cqct/cqct/internal/target"
)

// maxNodes bounds a clause, with the functions that it calls written out.
const maxNodes = 1 << 20

var operators = func() map[string]ctype.Op {
	all := map[string]ctype.Op{}
	for op := ctype.Add; op <= ctype.Ne; op++ {
		all[op.String()] = op
	}
	return all
}()

// rvalue checks an expression and reads it. SystemTap computes only with longs and strings.
func (k *checker) rvalue(n *syntax.Node) val { return k.value(n.Pos, k.expr(n)) }

func (k *checker) value(at syntax.Pos, v val) val {
	if v = k.load(at, v); isVoid(v.t) {
		k.fail(at, "the call gives no value")
	} else if k.stap && isScalar(v.t) {
		v.t = k.long()
	}
	return v
}

func (k *checker) scalar(n *syntax.Node) val {
	v := k.rvalue(n)
	if !isScalar(v.t) {
		k.fail(n.Pos, "%s cannot be used where a number is needed", k.describe(v.t))
	}
	return v
}

func (k *checker) integer(n *syntax.Node) val {
	v := k.scalar(n)
	if !isInteger(v.t) {
		k.fail(n.Pos, "a pointer cannot be used where an integer is needed")
	}
	return v
}

func (k *checker) text(n *syntax.Node) *ir.Expr { return k.convert(n.Pos, k.expr(n), k.str).e }

func (k *checker) constant(n *syntax.Node, what string) int64 {
	v := k.rvalue(n)
	if !isInteger(v.t) || !v.e.IsInt() {
		k.fail(n.Pos, "%s must be an integer constant", what)
	}
	return v.e.N
}

// truth returns an expression that is 0 if n is false.
func (k *checker) truth(n *syntax.Node) *ir.Expr {
	v := k.rvalue(n)
	if k.isString(v.t) && v.nullable && !k.stap {
		return k.op(n.Pos, tracing.Length, 0, v.e)
	}
	if !isScalar(v.t) {
		k.fail(n.Pos, "%s is neither true nor false", k.describe(v.t))
	}
	return v.e
}

func compare(op ctype.Op, a *ir.Expr, n int64) *ir.Expr { return ir.Calc(op, true, a, ir.Int(n)) }

func (k *checker) expr(n *syntax.Node) val {
	if n == nil {
		k.fail(k.clause.node.Pos, "a wildcard can only stand among the keys of delete or in")
	}
	if k.nodes++; k.nodes > maxNodes {
		k.fail(n.Pos, "the clause is too large, with the functions that it calls")
	}
	switch n.Kind {
	case syntax.Int:
		return k.literal(n)
	case syntax.String:
		text, _, _ := strings.Cut(n.Text, "\x00")
		return k.string(ir.Text(text[:min(int64(len(text)), k.Options.Number("strsize"))]))
	case syntax.Name, syntax.Self, syntax.This:
		return k.name(n)
	case syntax.Macro:
		if k.stap {
			return k.targetVariable(n)
		}
		if name, forced := strings.CutPrefix(n.Text, "$"); forced {
			return k.string(ir.Text(strconv.FormatInt(k.macro(n.Pos, name), 10)))
		}
		return val{t: k.int(), e: ir.Int(k.macro(n.Pos, n.Text))}
	case syntax.Kernel:
		return k.kernelSymbol(n)
	case syntax.Unary:
		return k.unary(n)
	case syntax.Postfix:
		return k.update(n, n.Text[:1], val{t: k.int(), e: ir.Int(1)})
	case syntax.Binary:
		return k.logic(n)
	case syntax.Assign:
		return k.assignment(n)
	case syntax.Cond:
		return k.conditional(n)
	case syntax.Call:
		return k.call(n)
	case syntax.Index:
		return k.index(n)
	case syntax.Member:
		return k.member(n)
	case syntax.Cast:
		return k.cast(n.Pos, k.expr(n.Kids[0]), k.resolve(n.Type))
	case syntax.Sizeof:
		return val{t: k.types["size_t"], e: ir.Int(k.size(n))}
	case syntax.Offsetof:
		f := k.fieldOf(n.Pos, k.resolve(n.Type), n.Text)
		if f.Type.Kind == ctype.Bitfield {
			k.fail(n.Pos, "a bit-field has no offset")
		}
		return val{t: k.types["size_t"], e: ir.Int(f.Off)}
	case syntax.Xlate:
		return k.xlate(n)
	case syntax.In:
		return k.number(k.rows(n, tracing.Has, n.Kids[0], n.Kids[1:]))
	}
	k.fail(n.Pos, "an aggregation cannot be read; only printa, clear, trunc and normalize take one")
	return val{}
}

// literal gives a constant the first type that holds it, as C does.
func (k *checker) literal(n *syntax.Node) val {
	unsigned, long, decimal := strings.Contains(n.Text, "u"), strings.Contains(n.Text, "l"), !strings.Contains(n.Text, "x")
	base := ctype.ULong
	switch {
	case k.stap:
		return k.number(ir.Int(int64(n.N)))
	case n.Text == "-" && int64(n.N) >= math.MinInt32, !unsigned && !long && n.N <= math.MaxInt32:
		base = ctype.Int
	case !long && (unsigned || !decimal) && n.N <= math.MaxUint32:
		base = ctype.UInt
	case n.Text == "-", !unsigned && n.N <= math.MaxInt64:
		base = ctype.Long
	}
	return val{t: k.model.Bases[base], e: ir.Int(int64(n.N))}
}

func (k *checker) size(n *syntax.Node) int64 {
	if n.Type != nil {
		return k.sizeof(n.Pos, k.resolve(n.Type))
	}
	operand := n.Kids[0]
	if operand.Kind == syntax.String {
		return int64(len(operand.Text) + 1)
	}
	if operand.Kind == syntax.Name {
		if _, isValue := k.lookup(operand); !isValue && k.lookType("", operand.Text) != nil {
			return k.sizeof(n.Pos, k.lookType("", operand.Text))
		}
	}
	return k.sizeof(n.Pos, k.expr(operand).t)
}

func (k *checker) cast(at syntax.Pos, v val, t *ctype.Type) val {
	v.untyped = ""
	if k.isString(t) {
		v = k.counted(at, v, true)
	}
	switch bare := v.t.Strip(); {
	case isVoid(t):
		return k.void(k.load(at, v).e)
	case k.isString(t) && (isScalar(v.t) || bare.Kind == ctype.Array):
		return k.string(k.stringOf(at, v))
	case isScalar(t) && k.isString(v.t):
		return val{t: t, e: wrap(k.address(at, v), t)}
	case isScalar(t) && !bare.IsAggregate() && !isVoid(v.t):
		return val{t: t, e: wrap(k.load(at, v).e, t)}
	case !k.assignable(t, v):
		k.fail(at, "cannot cast %s to %s", v.t, t)
	}
	return k.convert(at, v, t)
}

func (k *checker) unary(n *syntax.Node) val {
	switch operand := n.Kids[0]; n.Text {
	case "++", "--":
		return k.update(n, n.Text[:1], val{t: k.int(), e: ir.Int(1)})
	case "!":
		return k.boolean(compare(ctype.Eq, k.truth(operand), 0))
	case "*":
		return k.deref(n.Pos, k.expr(operand))
	case "&":
		v := k.expr(operand)
		if k.vars[fullName(operand)] != nil && operand.Kids == nil && !k.stap {
			k.fail(n.Pos, "a variable of the script has no address; alloca gives memory that has one")
		}
		if v.t.Kind == ctype.Bitfield || v.put != nil || !v.mem && (v.v == nil || v.v.Scope == tracing.Self || v.v.Scope == tracing.Table) {
			k.fail(n.Pos, "the operand of & has no address")
		}
		return val{t: k.model.PointerTo(v.t), e: k.address(n.Pos, v)}
	}
	v := k.integer(n.Kids[0])
	t := k.model.Promote(v.t)
	switch n.Text {
	case "-":
		v.e = ir.Calc(ctype.Sub, false, ir.Int(0), v.e)
	case "~":
		v.e = ir.Calc(ctype.Xor, false, v.e, ir.Int(-1))
	}
	return k.computed(t, v.e)
}

func (k *checker) deref(at syntax.Pos, v val) val {
	switch {
	case v.translated != nil && isPointer(v.t):
		return val{t: v.t.Strip().Sub, translated: v.translated}
	case v.pointee != nil:
		return val{t: v.t.Strip().Sub, e: v.pointee, mem: true}
	case k.isString(v.t):
		return val{t: k.model.Bases[ctype.Char], e: k.address(at, v), mem: true}
	}
	foreign := v.foreign || v.mem && !v.own
	if v = k.load(at, v); !isPointer(v.t) {
		k.fail(at, "%s is not a pointer", k.describe(v.t))
	}
	return val{t: v.t.Strip().Sub, e: v.e, mem: true, own: !k.stap && !foreign}
}

func (k *checker) fieldOf(at syntax.Pos, t *ctype.Type, name string) ctype.Field {
	if !t.Strip().IsAggregate() {
		k.fail(at, "%s has no members", k.describe(t))
	}
	f, err := target.Field(t, name)
	if err != nil {
		k.failWith(at, err)
	}
	return f
}

func (k *checker) member(n *syntax.Node) val {
	v := k.expr(n.Kids[0])
	if v.translated != nil {
		if isPointer(v.t) != (n.N == 1) {
			k.fail(n.Pos, "the members of %s are reached by %s", v.t, []string{"->", "."}[n.N])
		}
		member, ok := v.translated(n.Pos, n.Text)
		if !ok {
			k.fail(n.Pos, "the translator does not give %s", n.Text)
		}
		return member
	}
	if fact, ok := k.fact(n, v); ok {
		return fact
	}
	if pointer := isPointer(v.t) || v.t.Strip().Kind == ctype.Array; pointer && n.N == 1 {
		v = k.deref(n.Pos, v)
	} else if n.N == 1 && !k.stap {
		k.fail(n.Pos, "-> needs a pointer, and not %s", k.describe(v.t))
	}
	return k.field(n.Pos, v, k.fieldOf(n.Pos, v.t, n.Text))
}

func (k *checker) index(n *syntax.Node) val {
	if v, ok := k.element(n); ok {
		return v
	}
	v := k.expr(n.Kids[0])
	if len(n.Kids) > 2 {
		k.fail(n.Pos, "only an associative array takes several keys")
	}
	i, t := k.integer(n.Kids[1]).e, v.t.Strip()
	var first []*ir.Expr
	if length := t.Len; t.Kind == ctype.Array && length > 0 && (v.own || k.isString(v.t) || i.IsInt() && length > 1) {
		if k.isString(v.t) {
			length++
		}
		if i = k.stable(i, &first); i.IsInt() && uint64(i.N) >= uint64(length) {
			k.fail(n.Pos, "index %d is outside the array, which has %d elements", i.N, length)
		}
		i = ir.Sequence(append(first, ir.When(ir.Calc(ctype.Ge, false, i, ir.Int(length)), k.fault(n.Pos, ir.BadIndex, i, "")), i)...)
		if i.Op == ir.Seq && i.Args[len(i.Args)-1].IsInt() {
			i = i.Args[len(i.Args)-1]
		}
	}
	element := k.deref(n.Pos, v)
	if t.Kind == ctype.Array {
		element.own, element.put = v.own && (v.mem || k.caller != nil), v.put
	}
	if k.isString(v.t) && k.caller != nil {
		element.t = k.model.Bases[ctype.UChar]
	}
	element.e = ir.Calc(ctype.Add, false, element.e, ir.Calc(ctype.Mul, false, i, ir.Int(k.sizeof(n.Pos, element.t))))
	return element
}

func (k *checker) logic(n *syntax.Node) val {
	a, b := n.Kids[0], n.Kids[1]
	holds := func(n *syntax.Node) *ir.Expr { return compare(ctype.Ne, k.truth(n), 0) }
	switch n.Text {
	case ",":
		first, v := k.load(a.Pos, k.expr(a)), k.rvalue(b)
		v.e = ir.Sequence(first.e, v.e)
		return v
	case "&&":
		return k.boolean(ir.If(k.truth(a), holds(b), ir.Int(0)))
	case "||":
		return k.boolean(ir.If(k.truth(a), ir.Int(1), holds(b)))
	case "^^":
		return k.boolean(ir.Calc(ctype.Xor, false, holds(a), holds(b)))
	case "=~", "!~":
		if _, err := regexp.CompilePOSIX(b.Text); err != nil || b.Kind != syntax.String {
			k.fail(b.Pos, "the pattern must be a literal regular expression")
		}
		match := &ir.Expr{Op: tracing.Match, Text: b.Text, Args: []*ir.Expr{k.text(a)}, Note: k.note(n.Pos, "")}
		return k.number(compare(map[string]ctype.Op{"=~": ctype.Ne, "!~": ctype.Eq}[n.Text], match, 0))
	}
	return k.binary(n.Pos, n.Text, k.expr(a), k.expr(b))
}

func (k *checker) binary(at syntax.Pos, name string, a, b val) val {
	op := operators[name]
	if name == "." {
		return k.string(k.op(at, tracing.Join, 0, k.convert(at, a, k.str).e, k.convert(at, b, k.str).e))
	}
	if op.Compares() && (k.isString(a.t) || k.isString(b.t)) {
		return k.boolean(compare(op, k.op(at, tracing.Compare, 0, k.convert(at, a, k.str).e, k.convert(at, b, k.str).e), 0))
	}
	a, b = k.value(at, a), k.value(at, b)
	if !isScalar(a.t) || !isScalar(b.t) {
		k.fail(at, "%s cannot be applied to %s and %s", name, k.describe(a.t), k.describe(b.t))
	}
	if isPointer(a.t) || isPointer(b.t) {
		return k.pointers(at, op, a, b)
	}
	t := k.model.Promote(a.t)
	if !op.Shifts() {
		t = k.model.Usual(t, k.model.Promote(b.t))
	}
	if (op == ctype.Div || op == ctype.Mod) && b.e.IsInt() && b.e.N == 0 && !k.stap {
		k.fail(at, "the expression divides by zero")
	}
	e := ir.Calc(op, t.Strip().Rep.Signed(), a.e, b.e)
	if op == ctype.Div || op == ctype.Mod {
		e.Note = k.note(at, "")
	}
	if op.Compares() {
		return k.boolean(e)
	}
	return k.computed(t, e)
}

func (k *checker) pointers(at syntax.Pos, op ctype.Op, a, b val) val {
	stride := func(t *ctype.Type) *ir.Expr {
		if isVoid(t.Strip().Sub) {
			return ir.Int(1)
		}
		return ir.Int(max(k.sizeof(at, t.Strip().Sub), 1))
	}
	if op == ctype.Add && isPointer(b.t) {
		a, b = b, a
	}
	switch alike := k.assignable(a.t, b) || k.assignable(b.t, a); {
	case op.Compares() && alike:
		return k.boolean(ir.Calc(op, false, a.e, b.e))
	case op <= ctype.Sub && isPointer(a.t) && isInteger(b.t):
		return val{t: a.t, e: ir.Calc(op, false, a.e, ir.Calc(ctype.Mul, false, b.e, stride(a.t)))}
	case op == ctype.Sub && isPointer(a.t) && alike:
		return val{t: k.types["ptrdiff_t"], e: ir.Calc(ctype.Div, true, ir.Calc(op, false, a.e, b.e), stride(a.t))}
	}
	k.fail(at, "%s cannot be applied to %s and %s", op, k.describe(a.t), k.describe(b.t))
	return val{}
}

func (k *checker) conditional(n *syntax.Node) val {
	test := k.truth(n.Kids[0])
	// The branch that is not taken may name what this engine or this site lacks.
	if decides := n.Kids[0]; test.IsInt() && decides.Kind == syntax.Call && (k.caller != nil || decides.Text == "@defined") {
		return k.rvalue(n.Kids[2-min(test.N, 1)])
	}
	a, b := k.rvalue(n.Kids[1]), k.rvalue(n.Kids[2])
	t := a.t
	switch _, special := k.special[t]; {
	case special && !k.stap:
		k.fail(n.Pos, "an action cannot be an operand of ?:")
	case isInteger(a.t) && isInteger(b.t):
		t = k.model.Usual(k.model.Promote(a.t), k.model.Promote(b.t))
		return val{t: t, e: ir.If(test, a.e, b.e), nullable: true, guess: cmp.Or(a.guess, b.guess)}
	case k.isString(b.t), isNull(a):
		t = b.t
	}
	x, y := k.convert(n.Pos, a, t), k.convert(n.Pos, b, t)
	return val{t: t, e: ir.If(test, x.e, y.e), mem: x.mem, nullable: true, guess: cmp.Or(a.guess, b.guess)}
}

func (k *checker) assignment(n *syntax.Node) val {
	left, right := n.Kids[0], n.Kids[1]
	switch {
	case n.Text == "<<<":
		return k.void(k.statistic(n))
	case left.Kind == syntax.Agg, left.Kind == syntax.Index && left.Kids[0].Kind == syntax.Agg:
		return k.void(k.aggregate(n))
	case n.Text != "=":
		return k.update(n, strings.TrimSuffix(n.Text, "="), k.rvalue(right))
	}
	x := k.expr(right)
	t := x.t
	if x.translated == nil && !k.isString(t) && (t.Strip().Kind == ctype.Array || t.Strip().Kind == ctype.Bitfield || isVoid(t) || k.stap) {
		t = k.value(right.Pos, x).t
	}
	return k.store(n.Pos, k.assigned(left, t), x)
}

// update is ++, -- or an assignment with an operator.
func (k *checker) update(n *syntax.Node, op string, x val) val {
	t := x.t
	if n.Kind != syntax.Assign {
		t = k.long()
	}
	v := k.assigned(n.Kids[0], t)
	var first []*ir.Expr
	// Threads may share it, so the sum is made in one step where it can be.
	if shared := v.v != nil && (v.v.Scope == tracing.Global || v.v.Keeps); shared && (op == "+" || op == "-") && isInteger(v.t) && v.t.Strip().Rep.Size() == 8 && isInteger(x.t) {
		by := k.stable(ir.Calc(ctype.Mul, false, x.e, ir.Int(map[string]int64{"+": 1, "-": -1}[op])), &first)
		e := &ir.Expr{Op: tracing.Add, Ref: v.v, Args: append(v.keys, by), Note: k.note(n.Pos, "")}
		if n.Kind != syntax.Postfix {
			e = ir.Calc(ctype.Add, false, e, by)
		}
		return val{t: v.t, e: ir.Sequence(append(first, e)...)}
	}
	v = k.settled(v, &first)
	old := k.load(n.Pos, v)
	if n.Kind == syntax.Postfix {
		old.e = k.stable(old.e, &first)
	}
	result := k.store(n.Pos, v, k.binary(n.Pos, op, old, x))
	if n.Kind == syntax.Postfix {
		result.e = ir.Sequence(result.e, old.e)
	}
	result.e = ir.Sequence(append(first, result.e)...)
	return result
}
