package compile

import (
	_ "embed"
	"fmt"
	"strings"
	"sync"

	"github.com/cqct/cqct/internal/code/ir"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/probe/provider"
	"github.com/cqct/cqct/internal/probe/syntax"
	"github.com/cqct/cqct/internal/probe/tracing"
)

//go:embed prelude.stp
var preludeText string

// prelude returns the functions that both engines get from the same text.
var prelude = sync.OnceValue(func() map[string]*syntax.Node {
	f, err := syntax.Parse(&syntax.Source{Name: "prelude.stp", Text: preludeText, Stap: true}, nil)
	if err != nil {
		panic(err)
	}
	functions := map[string]*syntax.Node{}
	for _, n := range f.Items {
		functions[n.Text] = n
	}
	return functions
})

// maxNesting is how deep SystemTap's functions may call one another.
const maxNesting = 10

func block(label int64, e *ir.Expr) *ir.Expr {
	return &ir.Expr{Op: ir.Block, N: label, Args: []*ir.Expr{e}}
}
func leave(label int64) *ir.Expr { return &ir.Expr{Op: ir.Leave, N: label} }

func (k *checker) statement(n *syntax.Node) *ir.Expr {
	if n == nil {
		return ir.Int(0)
	}
	defer func(top int64) { k.top = top }(k.top)
	switch n.Kind {
	case syntax.Block:
		all := []*ir.Expr{}
		for _, kid := range n.Kids {
			all = append(all, k.statement(kid))
		}
		return ir.Sequence(append(all, ir.Int(0))...)
	case syntax.If:
		k.did["statement"] = k.did["statement"] || k.caller == nil
		test := k.truth(n.Kids[0])
		if test.IsInt() && n.Kids[0].Text == "@defined" {
			return k.statement(n.Kids[2-test.N])
		}
		return ir.If(test, ir.Sequence(k.statement(n.Kids[1]), ir.Int(0)), ir.Sequence(k.statement(n.Kids[2]), ir.Int(0)))
	case syntax.For:
		return k.loop(n)
	case syntax.Foreach:
		return k.foreach(n)
	case syntax.Jump:
		return k.jump(n)
	case syntax.Delete:
		return k.delete(n.Kids[0])
	case syntax.Try:
		e := &ir.Expr{Op: ir.Try, Args: []*ir.Expr{ir.Sequence(k.statement(n.Kids[0]), ir.Int(0))}, Note: k.note(n.Pos, "")}
		var message *ir.Expr
		if n.Kids[2] != nil {
			assignment := k.store(n.Pos, k.expr(n.Kids[2]), k.string(ir.Text("")))
			message = &ir.Expr{Op: tracing.Catch, Ref: assignment.e.Ref, Note: e.Note}
		}
		e.Args = append(e.Args, ir.Sequence(message, k.statement(n.Kids[1]), ir.Int(0)))
		return e
	}
	k.did["statement"] = k.did["statement"] || k.caller == nil && (n.Kind != syntax.Call || n.Text != "speculate")
	v := k.expr(n)
	if _, special := k.special[v.t]; special && n.Kind == syntax.Call && !k.stap {
		return k.record(n, "trace", v)
	}
	return k.load(n.Pos, v).e
}

// rounds returns how often a loop may go round.
func (k *checker) rounds() int64 {
	switch {
	case k.caller != nil:
		return 1 << 22
	case k.site.Kind <= provider.Fatal && !k.Options.Has("maxaction"): // nothing waits for begin and end
		return 1 << 24
	}
	return k.Options.Number("maxaction")
}

// loopBody checks the body of a loop, and returns it with the label that break leaves.
func (k *checker) loopBody(n *syntax.Node) (_ *ir.Expr, broken int64) {
	defer func(broken, again int64) { k.broken, k.again = broken, again }(k.broken, k.again)
	k.broken, k.again = k.label(), k.label()
	return block(k.again, k.statement(n)), k.broken
}

func (k *checker) loop(n *syntax.Node) *ir.Expr {
	first, test := k.statement(n.Kids[0]), ir.Int(1)
	if n.Kids[1] != nil {
		test = k.truth(n.Kids[1])
	}
	body, broken := k.loopBody(n.Kids[3])
	round := ir.Sequence(ir.When(compare(ctype.Eq, test, 0), leave(broken)), body, k.statement(n.Kids[2]))
	return ir.Sequence(first, block(broken, &ir.Expr{Op: ir.Loop, N: k.rounds(), Args: []*ir.Expr{round}, Note: k.note(n.Pos, "the loop goes round too often; raise it with -x maxaction=N")}))
}

func (k *checker) jump(n *syntax.Node) *ir.Expr {
	label := map[string]int64{"next": k.next, "break": k.broken, "continue": k.again, "return": k.leave}[n.Text]
	if label == 0 {
		k.fail(n.Pos, "%s cannot be used here", n.Text)
	}
	if n.Kids[0] == nil {
		return leave(label)
	}
	return ir.Sequence(k.store(n.Pos, k.result, k.rvalue(n.Kids[0])).e, leave(label))
}

// guessed returns a new local of SystemTap, which is a number unless it has been learnt to be a string.
func (k *checker) guessed(at syntax.Pos, guess string) (v val, clear *ir.Expr) {
	zero := k.number(ir.Int(0))
	if k.strings[guess] {
		zero = k.string(ir.Text(""))
	}
	if v = k.temporary(at, zero.t); !k.strings[guess] {
		v.guess = guess
	}
	return v, k.store(at, v, zero).e
}

// declareLocals makes a local of each name that a body sets and that is no global. It returns what clears them.
func (k *checker) declareLocals(body *syntax.Node, owner string, params map[string]val) *ir.Expr {
	if k.locals = params; params == nil {
		k.locals = map[string]val{}
	}
	var clears []*ir.Expr
	declare := func(n *syntax.Node) {
		if n == nil || n.Kind != syntax.Name {
			return
		}
		if _, ok := k.locals[n.Text]; ok || k.caller == nil && k.definitions[n.Text] != nil || k.caller != nil && strings.HasPrefix(n.Text, "this_") {
			return
		}
		v, clear := k.guessed(n.Pos, owner+" "+n.Text)
		k.locals[n.Text], clears = v, append(clears, clear)
	}
	walk(body, func(n *syntax.Node) {
		switch n.Kind {
		case syntax.Assign, syntax.Postfix, syntax.Delete:
			declare(n.Kids[0])
		case syntax.Unary:
			if len(n.Text) == 2 {
				declare(n.Kids[0])
			}
		case syntax.Try:
			declare(n.Kids[2])
		case syntax.Foreach:
			for _, key := range n.Kids[3:] {
				declare(key)
			}
		}
	})
	return ir.Sequence(clears...)
}

// expand writes out a call of a function.
func (k *checker) expand(n, f *syntax.Node, builtIn bool) val {
	k.arity(n, len(f.Kids)-1, len(f.Kids)-1)
	owner := f.Text + "()"
	if f.Type != nil && f.Type.Name == "string" {
		k.strings[owner] = true
	}
	result, clear := k.guessed(n.Pos, owner)
	steps, params := []*ir.Expr{}, map[string]val{}
	for i, p := range f.Kids[1:] {
		x := k.rvalue(n.Kids[i])
		t := x.t
		switch {
		case p.Type != nil && p.Type.Name == "string":
			t = k.str
		case isScalar(t):
			t, x.t = k.long(), k.long()
		case p.Type != nil:
			t = k.long()
		}
		v := k.temporary(n.Pos, t)
		steps = append(steps, k.store(n.Pos, v, x).e)
		v.guess = x.guess
		params[p.Text] = v
	}
	out := k.load(n.Pos, result)
	if k.depth >= maxNesting && !builtIn {
		out.e = ir.Sequence(k.fault(n.Pos, ir.IllegalOp, ir.Int(0), fmt.Sprintf("functions nest more than %d deep", maxNesting)), out.e)
		return out
	}
	// What the body's statements use must not be given to anything that is set before they run.
	high := k.high
	k.high = k.top
	end := k.enter(n.Pos, frame{stap: true, result: result, leave: k.label()}, builtIn)
	steps = append(steps, clear, k.declareLocals(f.Kids[0], owner, params), block(k.leave, k.statement(f.Kids[0])))
	end()
	k.top, k.high = k.high, max(k.high, high)
	out.e = ir.Sequence(append(steps, out.e)...)
	out.nullable = false
	return out
}
