package compile

import (
	"github.com/cqct/cqct/internal/code/ir"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/probe/syntax"
	"github.com/cqct/cqct/internal/probe/tracing"
)

// A val is a checked expression: a value, a variable, or an object in memory.
type val struct {
	t *ctype.Type
	e *ir.Expr // the value; with mem set, its address

	mem bool
	own bool     // it may be assigned to
	put *ir.Expr // stores the copy of a thread's or a table's object back

	v    *tracing.Var // a variable that holds a number or a string
	keys []*ir.Expr

	foreign  bool   // a pointer that is known not to lead into the script's own memory
	nullable bool   // a string for which empty also stands for NULL
	guess    string // in SystemTap, the variable that is taken for a number only since nothing has said otherwise

	translated func(at syntax.Pos, member string) (val, bool)

	// members is set for an aggregate that cannot be read whole, though some of its members can.
	members func(f ctype.Field) val
	// pointee is set for a pointer that was optimised out. It is the address of a copy of what that pointed at.
	pointee *ir.Expr

	untyped string // the name of a kernel variable whose type is not known
}

func (k *checker) number(e *ir.Expr) val { return val{t: k.long(), e: e} }
func (k *checker) string(e *ir.Expr) val { return val{t: k.str, e: e} }
func (k *checker) void(e *ir.Expr) val   { return val{t: k.model.Void, e: e} }

func (k *checker) boolean(e *ir.Expr) val {
	if k.stap {
		return k.number(e)
	}
	return val{t: k.int(), e: e}
}

func add(a *ir.Expr, n int64) *ir.Expr { return ir.Calc(ctype.Add, false, a, ir.Int(n)) }

func wrap(e *ir.Expr, t *ctype.Type) *ir.Expr {
	return ir.Wrapped(e, int64(t.Strip().Rep.Size()), t.Strip().Rep.Signed())
}

// variable declares one that is not a table.
func (k *checker) variable(name string, scope tracing.Scope, t *ctype.Type) *tracing.Var {
	p := k.Program
	v := &tracing.Var{Name: name, Scope: scope, Slot: k.slot(syntax.Pos{}, t)}
	size := [...]*int64{tracing.Global: &p.GlobalSize, tracing.Self: &p.SelfSize, tracing.This: &p.ThisSize, tracing.Local: &k.top}[scope]
	if v.Offset, *size = *size, *size+v.Size; scope != tracing.Local {
		k.vars[name], p.Vars = v, append(p.Vars, v)
	}
	k.high = max(k.high, k.top)
	return v
}

func (k *checker) table(at syntax.Pos, name string, scope tracing.Scope, keys []tracing.Slot, t *ctype.Type) *tracing.Var {
	if scope == tracing.This {
		k.fail(at, "a clause-local variable cannot be an associative array")
	}
	if scope == tracing.Self {
		keys = append([]tracing.Slot{k.slot(at, k.long())}, keys...)
	}
	v := &tracing.Var{Name: name, Scope: tracing.Table, Slot: k.slot(at, t), Keys: keys, Capacity: max(k.Options.Number("dynvarsize")/16, 1)}
	k.vars[name], k.Program.Vars = v, append(k.Program.Vars, v)
	return v
}

// temporary returns a local that lasts as long as the statement.
func (k *checker) temporary(at syntax.Pos, t *ctype.Type) val {
	k.slot(at, t)
	return k.reference(at, k.variable("", tracing.Local, t), nil)
}

// reference returns a variable, or the row of a table.
func (k *checker) reference(at syntax.Pos, v *tracing.Var, keys []*ir.Expr) val {
	switch {
	case v.Kind < tracing.Symbol:
		return val{t: v.Type, v: v, keys: keys, own: true, nullable: true}
	case v.Scope != tracing.Self && v.Scope != tracing.Table:
		return val{t: v.Type, e: ir.Int(v.Address()), mem: true, own: true}
	}
	var first []*ir.Expr
	for i := range keys {
		keys[i] = k.stable(keys[i], &first)
	}
	object := k.temporary(at, v.Type)
	args := append(keys, object.e) //nolint:gocritic // keys is not used again
	object.put = &ir.Expr{Op: tracing.Store, Ref: v, Args: args, Note: k.note(at, "")}
	object.e = ir.Sequence(append(first, &ir.Expr{Op: tracing.Load, Ref: v, Args: args}, object.e)...)
	return object
}

// stable returns an expression that can be evaluated twice in place of e, after first.
func (k *checker) stable(e *ir.Expr, first *[]*ir.Expr) *ir.Expr {
	if e.Op == ir.Const {
		return e
	}
	t := k.long()
	if e.String {
		t = k.str
	}
	v := k.variable("", tracing.Local, t)
	*first = append(*first, &ir.Expr{Op: tracing.Store, Ref: v, Args: []*ir.Expr{e}, String: e.String})
	return &ir.Expr{Op: tracing.Load, Ref: v, String: e.String}
}

// settled makes v such that it can be both read and written.
func (k *checker) settled(v val, first *[]*ir.Expr) val {
	if v.mem {
		v.e = k.stable(v.e, first)
	}
	for i := range v.keys {
		v.keys[i] = k.stable(v.keys[i], first)
	}
	return v
}

// address returns where a string's bytes are, in a copy if need be.
func (k *checker) address(at syntax.Pos, v val) *ir.Expr {
	if v.mem {
		return v.e
	}
	if v.v != nil && v.v.Scope != tracing.Self && v.v.Scope != tracing.Table {
		return ir.Int(v.v.Address())
	}
	var first []*ir.Expr
	held := k.stable(ir.Sequence(ir.Int(0), k.load(at, v).e), &first)
	return ir.Sequence(first[0], ir.Int(tracing.VarOf(held).Address()))
}

// unit returns how many bytes hold a bit-field.
func (k *checker) unit(at syntax.Pos, t *ctype.Type) int64 {
	size := int64(1)
	for 8*size < int64(t.Pos+t.Width) {
		size *= 2
	}
	if size > 8 {
		k.fail(at, "cannot read a bit-field that spans more than 8 bytes")
	}
	return size
}

// load reads v. An array becomes a pointer, and a struct stays where it is.
func (k *checker) load(at syntax.Pos, v val) val {
	if v.untyped != "" {
		k.fail(at, "the kernel does not tell the type of %s: cast it, as in (int)%[1]s, or take its address", v.untyped)
	}
	out := val{t: v.t, e: v.e, nullable: v.nullable, guess: v.guess}
	switch t := v.t.Strip(); {
	case v.translated != nil:
		return k.load(at, k.whole(at, v))
	case t.Rep.IsFloat() || t.Wide != ctype.Narrow:
		k.fail(at, "a value of type %s cannot be computed with", v.t)
	case v.v != nil:
		out.e = &ir.Expr{Op: tracing.Load, Ref: v.v, Args: v.keys, String: v.v.Kind == tracing.String}
	case !v.mem:
	case k.isString(v.t):
		out.e = k.op(at, tracing.StringAt, 0, v.e, ir.Int(t.Len-1))
	case t.Kind == ctype.Array:
		out.t = k.model.PointerTo(t.Sub)
	case t.Kind == ctype.Func:
		out.t = k.model.PointerTo(t)
	case t.Kind == ctype.Bitfield:
		bits := ir.Calc(ctype.Shl, false, k.op(at, ir.Peek, k.unit(at, t), v.e), ir.Int(int64(64-t.Pos-t.Width)))
		out.t, out.e = t.Sub, ir.Calc(ctype.Shr, t.Declared.Strip().Rep.Signed(), bits, ir.Int(int64(64-t.Width)))
	case isScalar(t):
		if out.e = k.op(at, ir.Peek, int64(t.Rep.Size()), v.e); t.Rep.Signed() {
			out.e = wrap(out.e, t)
		}
	case t.Kind == ctype.Void:
		k.fail(at, "cannot read through a pointer to void")
	default:
		out.mem = true
	}
	return out
}

func isText(t *ctype.Type) bool {
	t = t.Strip()
	return (t.Kind == ctype.Ptr || t.Kind == ctype.Array) && t.Sub.IsChar()
}

func isNull(v val) bool { return v.v == nil && !v.mem && isInteger(v.t) && v.e.IsInt() && v.e.N == 0 }

// stringOf reads the string that a pointer or an array has.
func (k *checker) stringOf(at syntax.Pos, v val) *ir.Expr {
	most := k.Options.Number("strsize")
	if v.pointee != nil {
		return k.op(at, tracing.StringAt, 0, v.pointee, ir.Int(most))
	}
	if t := v.t.Strip(); !k.isString(v.t) && t.Kind == ctype.Array && t.Len > 0 {
		most = min(most, k.sizeof(at, t))
	}
	if v = k.load(at, v); k.isString(v.t) {
		return v.e
	}
	return k.op(at, tracing.StringAt, 0, v.e, ir.Int(most))
}

// learn records that a variable of SystemTap holds strings, and starts again.
func (k *checker) learn(guess string) {
	if guess != "" && !k.strings[guess] {
		k.strings[guess] = true
		panic(retry{})
	}
}

func (k *checker) assignable(t *ctype.Type, v val) bool {
	to, from := t.Strip(), v.t.Strip()
	switch {
	case k.isString(t):
		return k.isString(v.t) || !k.stap && (isText(v.t) || isNull(v))
	case k.isString(v.t):
		return isText(t)
	case isInteger(t):
		return isInteger(v.t) || from.Kind == ctype.Bitfield || k.stap && (isPointer(v.t) || from.Kind == ctype.Array)
	case isPointer(t) && (from.Kind == ctype.Ptr || from.Kind == ctype.Array):
		a, b := to.Sub.Strip(), from.Sub.Strip()
		return isVoid(a) || isVoid(b) || isInteger(a) && a.Rep.Size() == b.Rep.Size() || a.IsAggregate() && a.Name == b.Name || ctype.Equal(a, b)
	case isPointer(t):
		return isNull(v)
	}
	return to == from || ctype.Equal(to, from) && to.Size == from.Size
}

// convert returns the value of v as a t, as an assignment would.
func (k *checker) convert(at syntax.Pos, v val, t *ctype.Type) val {
	if k.isString(t) {
		v = k.counted(at, v, true)
	}
	if !k.assignable(t, v) {
		if k.isString(t) {
			k.learn(v.guess)
		}
		k.fail(at, "%s cannot be used where %s is needed", k.describe(v.t), k.describe(t))
	}
	switch {
	case k.isString(t) && isNull(v):
		return k.string(ir.Text(""))
	case k.isString(t):
		return val{t: t, e: k.stringOf(at, v), nullable: v.nullable}
	case isScalar(t) && k.isString(v.t):
		return val{t: t, e: k.address(at, v)}
	case isScalar(t):
		return val{t: t, e: wrap(k.load(at, v).e, t)}
	case v.translated != nil:
		return k.whole(at, v)
	}
	return val{t: t, e: k.address(at, v), mem: true}
}

// recorded returns a value as a record or a key stores it: an integer is cut to its type.
func recorded(v val) val {
	if isInteger(v.t) {
		v.e = wrap(v.e, v.t)
	}
	return v
}

// computed returns the result of an operator. As in DTrace it has 64 bits, whatever its type, until it is stored or cast.
// A constant that has outgrown its type takes the long one.
func (k *checker) computed(t *ctype.Type, e *ir.Expr) val {
	rep := t.Strip().Rep
	switch {
	case !e.IsInt() || int64(rep.Wrap(uint64(e.N))) == e.N:
	case rep.Signed():
		t = k.long()
	case e.N > 0:
		t = k.ulong()
	}
	return val{t: t, e: e}
}

func (k *checker) describe(t *ctype.Type) string {
	if k.stap && isScalar(t) {
		return "a number"
	} else if k.isString(t) {
		return "a string"
	}
	return "type " + t.String()
}

// store assigns x to v, and returns the value.
func (k *checker) store(at syntax.Pos, v, x val) val {
	if !v.own {
		k.fail(at, "only the script's own variables and scratch memory can be assigned to")
	}
	if k.isString(x.t) || isCounted(x.t) {
		k.learn(v.guess)
	}
	t, first := v.t.Strip(), []*ir.Expr{}
	if v.v != nil {
		x = k.convert(at, x, v.t)
		return val{t: v.t, e: &ir.Expr{Op: tracing.Store, Ref: v.v, Args: append(v.keys, x.e), String: x.e.String, Note: k.note(at, "")}, guess: v.guess}
	}
	out := val{t: v.t}
	var write *ir.Expr
	switch {
	case t.Kind == ctype.Bitfield:
		v = k.settled(v, &first)
		size, mask := k.unit(at, t), int64((uint64(1)<<t.Width-1)<<t.Pos)
		bits := ir.Calc(ctype.And, false, ir.Calc(ctype.Shl, false, k.convert(at, x, t.Sub).e, ir.Int(int64(t.Pos))), ir.Int(mask))
		rest := ir.Calc(ctype.And, false, k.op(at, ir.Peek, size, v.e), ir.Int(^mask))
		write, out = k.op(at, ir.Poke, size, v.e, ir.Calc(ctype.Or, false, bits, rest)), k.load(at, v)
	case isScalar(t):
		out.e = k.stable(k.convert(at, x, v.t).e, &first)
		write = k.op(at, ir.Poke, int64(t.Rep.Size()), v.e, out.e)
	case t.Kind == ctype.Array && !k.isString(v.t) && !k.isString(x.t):
		k.fail(at, "an array cannot be assigned to")
	default:
		size, from := k.sizeof(at, t), x
		if isNull(x) && v.put != nil {
			from = val{t: v.t, e: ir.Int(k.zeros(v.t)), mem: true}
		}
		if from = k.convert(at, from, v.t); k.isString(from.t) || k.isString(x.t) {
			size = min(size, k.Program.StringSize())
		}
		source := k.stable(k.address(at, from), &first)
		v = k.settled(v, &first)
		write, out = k.op(at, tracing.Copy, size, v.e, source, ir.Int(size)), k.load(at, v)
	}
	out.e = ir.Sequence(append(first, write, v.put, out.e)...)
	return out
}

// field returns a member of an object.
func (k *checker) field(at syntax.Pos, v val, f ctype.Field) val {
	if f.NoOff {
		k.fail(at, "%s is static, or lies in a virtual base or a variant, and so has no fixed place", f.Name)
	}
	if v.members != nil {
		return k.referent(at, v.members(f))
	}
	return k.referent(at, val{t: f.Type, e: add(v.e, f.Off), mem: true, own: v.own, put: v.put})
}

// referent sees through a C++ reference.
func (k *checker) referent(at syntax.Pos, v val) val {
	if t := v.t.Strip(); t.Reference {
		return val{t: t.Sub, e: k.load(at, v).e, mem: true}
	}
	return v
}
