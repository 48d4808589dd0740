package compile

import (
	"errors"
	"fmt"
	"strings"

	"github.com/cqct/cqct/internal/code/ir"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/probe/syntax"
	"github.com/cqct/cqct/internal/probe/tracing"
	"github.com/cqct/cqct/internal/suggest"
)

// actions is the calls of D that give no value.
var actions map[string]func(*checker, *syntax.Node) *ir.Expr

func init() {
	actions = map[string]func(*checker, *syntax.Node) *ir.Expr{
		"trace": (*checker).trace, "tracemem": (*checker).tracemem, "print": (*checker).print,
		"printf": (*checker).printf, "system": (*checker).printf, "freopen": (*checker).printf,
		"printa": (*checker).printa, "clear": (*checker).onAggregation, "trunc": (*checker).onAggregation,
		"normalize": (*checker).onAggregation, "denormalize": (*checker).onAggregation,
		"exit": (*checker).exit, "setopt": (*checker).setopt, "stop": (*checker).stop,
		"speculate": (*checker).speculate, "commit": (*checker).release, "discard": (*checker).release,
		"breakpoint": (*checker).refuse, "panic": (*checker).refuse,
	}
}

// clashes says, for a kind of action, which kinds must not come before it in its clause.
var clashes = map[string]string{
	"speculate":   "speculate recording aggregating exit commit discard destructive",
	"aggregating": "speculate commit",
	"exit":        "speculate commit",
	"destructive": "speculate commit",
	"commit":      "speculate recording aggregating exit destructive",
	"recording":   "commit",
}

// doing notes a kind of action, and refuses what speculation or the options forbid.
func (k *checker) doing(n *syntax.Node, kind string) {
	for before := range strings.FieldsSeq(clashes[kind]) {
		if k.did[before] && !k.Program.Stap {
			k.fail(n.Pos, "%s cannot follow %s in one clause", describeKind(kind), describeKind(before))
		}
	}
	if k.did[kind] = true; kind == "destructive" && !k.Options.Has("destructive") && (!k.Program.Stap || n.Text != "system") {
		k.failWith(n.Pos, suggest.Text(errors.New("could not enable tracing: Destructive actions not allowed"), n.Text+" needs -w"))
	}
}

func describeKind(kind string) string {
	return map[string]string{"speculate": "speculate", "exit": "exit", "commit": "commit", "discard": "discard", "recording": "an action that records",
		"aggregating": "an aggregation", "destructive": "a destructive action"}[kind]
}

// emit returns what adds an action to the record.
func (k *checker) emit(a *tracing.Action, args ...val) *ir.Expr {
	e := &ir.Expr{Op: tracing.Emit, Ref: a}
	for _, v := range args {
		e.Args, a.Slots = append(e.Args, recorded(v).e), append(a.Slots, k.recordSlot(a.Pos, v))
	}
	a.ID, k.Program.Actions = len(k.Program.Actions), append(k.Program.Actions, a)
	e.Note = k.note(a.Pos, "")
	return e
}

// recordSlot returns the slot that a record has for a value.
func (k *checker) recordSlot(at syntax.Pos, v val) tracing.Slot {
	if isFloating(v.t) {
		return tracing.Slot{Size: 8, Type: v.t}
	}
	return k.slot(at, v.t)
}

func (k *checker) record(n *syntax.Node, name string, args ...val) *ir.Expr {
	k.doing(n, "recording")
	return k.emit(&tracing.Action{Name: name, Pos: k.where(n.Pos)}, args...)
}

func (k *checker) trace(n *syntax.Node) *ir.Expr {
	k.arity(n, 1, 1)
	v := k.datum(n.Kids[0])
	if k.isString(v.t) || v.t.Strip().Kind != ctype.Array {
		v = k.recordable(n.Pos, v)
	}
	return k.record(n, "trace", v)
}

func (k *checker) tracemem(n *syntax.Node) *ir.Expr {
	k.arity(n, 2, 3)
	addr, size := k.pointer(n.Kids[0]), k.constant(n.Kids[1], "the size")
	if size <= 0 || size > maxObject {
		k.fail(n.Pos, "the size must be from 1 to %d", maxObject)
	}
	shown := k.number(ir.Int(size))
	if len(n.Kids) > 2 {
		shown = k.integer(n.Kids[2])
	}
	return k.record(n, "tracemem", val{t: ctype.ArrayOf(k.model.Bases[ctype.UChar], size), e: addr.e}, shown)
}

func (k *checker) print(n *syntax.Node) *ir.Expr {
	k.arity(n, 1, 1)
	v := k.rvalue(n.Kids[0])
	if !isPointer(v.t) && !v.mem || isPointer(v.t) && isVoid(v.t.Strip().Sub) {
		k.fail(n.Pos, "print takes a pointer to an object with a type")
	}
	t := v.t
	if !v.mem {
		t = t.Strip().Sub
	}
	var first []*ir.Expr
	addr := k.stable(v.e, &first)
	e := k.record(n, "print", k.number(addr), val{t: ctype.ArrayOf(t, 1), e: addr})
	return ir.Sequence(append(first, e)...)
}

func (k *checker) format(n *syntax.Node) []tracing.Conversion {
	text := n.Text
	if n.Kind != syntax.String {
		v := k.rvalue(n)
		if text = v.e.Text; v.e.Op != ir.Const || !v.e.String {
			k.fail(n.Pos, "the format must be a string literal")
		}
	}
	format, err := tracing.ParseFormat(text)
	if err != nil {
		k.failWith(n.Pos, err)
	}
	return format
}

// suits reports whether a conversion can show what a slot has.
func (k *checker) suits(verb byte, s tracing.Slot) bool {
	if s.Kind == tracing.Integer && isFloating(s.Type) {
		return strings.IndexByte("eEfFgG", verb) >= 0
	}
	verbs := map[tracing.SlotKind]string{tracing.Integer: "diouxXcCpaAYT", tracing.String: "sS", tracing.Symbol: "as", tracing.USymbol: "As", tracing.KStack: "ks", tracing.UStack: "ks", tracing.SyscallLog: "s"}[s.Kind]
	return strings.IndexByte(verbs, verb) >= 0
}

// formatted checks the arguments of a format.
func (k *checker) formatted(n *syntax.Node, format []tracing.Conversion, nodes []*syntax.Node) (args []val) {
	next := func() *syntax.Node {
		if len(nodes) == 0 {
			k.fail(n.Pos, "the format has more conversions than %s has arguments", n.Text)
		}
		arg := nodes[0]
		nodes = nodes[1:]
		return arg
	}
	for _, c := range format {
		if c.Verb == 0 {
			continue
		}
		for _, number := range []int{c.Width, c.Precision} {
			if number == tracing.Starred {
				args = append(args, k.integer(next()))
			}
		}
		arg := next()
		v := k.counted(arg.Pos, k.expr(arg), c.Verb == 's' || c.Verb == 'S')
		if _, special := k.special[v.t]; (c.Verb == 's' || c.Verb == 'S') && !special && !isFloating(v.t) && (k.stap || isText(v.t)) {
			v = k.convert(arg.Pos, v, k.str)
		}
		v = k.recordable(arg.Pos, v)
		if c.Has('@') || !k.suits(c.Verb, k.recordSlot(arg.Pos, v)) {
			k.fail(arg.Pos, "%%%s%c cannot show %s", c.Flags, c.Verb, k.describe(v.t))
		}
		if c.Verb == 'A' && isScalar(v.t) {
			v = k.symbol(arg.Pos, "addr", true, v.e)
		}
		args = append(args, v)
	}
	if len(nodes) > 0 {
		k.fail(nodes[0].Pos, "the format has no conversion for this argument")
	}
	return args
}

func (k *checker) printf(n *syntax.Node) *ir.Expr {
	k.arity(n, 1, maxNodes)
	format := k.format(n.Kids[0])
	if format == nil && n.Text != "freopen" && !k.stap {
		k.fail(n.Pos, "the format is empty")
	}
	e := k.record(n, n.Text, k.formatted(n, format, n.Kids[1:])...)
	tracing.ActionOf(e).Format = format
	return e
}

func (k *checker) exit(n *syntax.Node) *ir.Expr {
	k.arity(n, 1, 1)
	k.doing(n, "exit")
	return k.ending(n.Pos, k.integer(n.Kids[0]).e)
}

func (k *checker) ending(at syntax.Pos, status *ir.Expr) *ir.Expr {
	set := func(word int64, e *ir.Expr) *ir.Expr {
		return &ir.Expr{Op: tracing.Store, Ref: k.word(word), Args: []*ir.Expr{e}}
	}
	return ir.Sequence(set(tracing.Status, status), set(tracing.Ended, ir.Int(1)), k.emit(&tracing.Action{Name: "exit", Pos: at}))
}

func (k *checker) setopt(n *syntax.Node) *ir.Expr {
	k.arity(n, 1, 2)
	args := []val{k.string(k.text(n.Kids[0]))}
	if len(n.Kids) > 1 {
		args = append(args, k.string(k.text(n.Kids[1])))
	}
	return k.record(n, "setopt", args...)
}

func (k *checker) stop(n *syntax.Node) *ir.Expr {
	k.arity(n, 0, 0)
	// The tracer must have the record by the time that it sees the process stop.
	asked, keep := k.later(ir.Int(1))
	k.after = append(k.after, ir.When(asked, k.ask(n.Pos, tracing.Stop)))
	return ir.Sequence(keep, k.emit(&tracing.Action{Name: "stop", Pos: n.Pos}))
}

func (k *checker) refuse(n *syntax.Node) *ir.Expr {
	k.fail(n.Pos, "%s is refused: cqct never stops or crashes the kernel", n.Text)
	return nil
}

// active returns the id of a speculation, or 0 if that is not in use.
func (k *checker) active(n *syntax.Node) val {
	var first []*ir.Expr
	id := k.number(k.stable(k.integer(n.Kids[0]).e, &first))
	defer k.enter(n.Pos, frame{locals: map[string]val{"a": id}}, true)()
	return k.number(ir.Sequence(append(first, k.rvalue(syntax.Expression("__active(a)")).e)...))
}

// speculate abandons the clause if its speculation is not in use.
func (k *checker) speculate(n *syntax.Node) *ir.Expr {
	k.arity(n, 1, 1)
	k.doing(n, "speculate")
	var first []*ir.Expr
	id := k.stable(k.active(n).e, &first)
	abandon := ir.When(compare(ctype.Eq, id, 0), leave(k.next))
	return ir.Sequence(append(first, abandon, k.emit(&tracing.Action{Name: "speculate", Pos: n.Pos}, k.number(id)))...)
}

// release is commit or discard. The buffer is free only once the record is out, so that its next user's records come after.
func (k *checker) release(n *syntax.Node) *ir.Expr {
	k.arity(n, 1, 1)
	k.doing(n, n.Text)
	id, keep := k.later(k.active(n).e)
	k.after = append(k.after, ir.When(id, &ir.Expr{Op: tracing.Store, Ref: k.busy(), Args: []*ir.Expr{id, ir.Int(0)}}))
	return k.emit(&tracing.Action{Name: n.Text, Pos: n.Pos}, k.number(keep))
}

// later returns what reads e once the record is out, or 0 if keep has not run by then.
func (k *checker) later(e *ir.Expr) (read, keep *ir.Expr) {
	v := k.variable(fmt.Sprint("this->later ", len(k.Program.Actions)), tracing.This, k.long())
	read = &ir.Expr{Op: tracing.Load, Ref: v}
	return read, &ir.Expr{Op: tracing.Store, Ref: v, Args: []*ir.Expr{e}}
}

// busy returns the table that says which speculations are in use.
func (k *checker) busy() *tracing.Var {
	const name = "speculations in use"
	if k.vars[name] == nil {
		v := k.table(syntax.Pos{}, name, tracing.Global, []tracing.Slot{k.slot(syntax.Pos{}, k.long())}, k.long())
		v.Keeps, v.Capacity = true, k.Options.Number("nspec")+1
	}
	return k.vars[name]
}
