package rapid

import (
	"cmp"
	"strings"

	"github.com/cqct/cqct/internal/automata"
	"github.com/cqct/cqct/internal/ctype"
)

// An evaluator computes expressions in a scope. A result is a static value (see automata.Variable), or a match, a test or theInput.
type evaluator struct {
	scope *automata.Scope
	steps int
	limit int // of those, or 0 for MaxSteps
	warn  func(Pos, string)
	// count gives a Counter's value, in the debugger. There a Counter or a char is an int too, and strings compare.
	count func(*automata.Tally) int64
}

type theInput struct{}

// A test is a condition on counters: "least" holds if tally has reached n, and "!", "&&" and "||" combine their args.
type test struct {
	op    string
	tally *automata.Tally
	n     int64
	args  []*test
}

func (t *test) not() *test { return &test{op: "!", args: []*test{t}} }

// Eval computes an expression as an instance sees it, with counters standing for their values.
func Eval(e *Expr, scope *automata.Scope, count func(*automata.Tally) int64) (value any, err error) {
	defer catch("", &err)
	if e.Contains(func(e *Expr) bool { return e.Op == "input" }) {
		fail(e.Pos, "input() reads a byte, which only the program can do")
	}
	return (&evaluator{scope: scope, count: count}).eval(e), nil
}

func (ev *evaluator) spend(at Pos, steps int) {
	limit := cmp.Or(ev.limit, MaxSteps)
	if ev.steps += steps; ev.steps > limit || steps < 0 {
		fail(at, "the expansion has reached its limit of %d steps; does a static loop or a recursion never end?", limit)
	}
}

func describe(v any) string {
	switch v.(type) {
	case int64:
		return "an int"
	case automata.Char:
		return "a char"
	case bool:
		return "a bool"
	case string:
		return "a String"
	case []any:
		return "an array"
	case *automata.Tally:
		return "a Counter"
	case *match:
		return "a match"
	case *test:
		return "a counter test"
	}
	return "input()"
}

// fits reports whether a value has a type.
func fits(v any, typ string) bool {
	all, isArray := v.([]any)
	if item, ok := strings.CutSuffix(typ, "[]"); ok && isArray {
		return len(all) == 0 || fits(all[0], item)
	}
	return describe(v) == "a "+typ || describe(v) == "an "+typ
}

// typed evaluates what must have a type.
func (ev *evaluator) typed(e *Expr, typ string) any {
	if e.Op == "{" {
		item, ok := strings.CutSuffix(typ, "[]")
		if !ok {
			fail(e.Pos, "expected %s, found an array", typ)
		}
		all := make([]any, len(e.Args))
		for i, arg := range e.Args {
			all[i] = ev.typed(arg, item)
		}
		return all
	}
	v := ev.eval(e)
	if !fits(v, typ) {
		fail(e.Pos, "expected %s, found %s", typ, describe(v))
	}
	return v
}

func (ev *evaluator) variable(at Pos, name string) *automata.Variable {
	v := ev.scope.Lookup(name)
	if v == nil {
		fail(at, "%s is not in scope", name)
	}
	return v
}

func (ev *evaluator) eval(e *Expr) any {
	switch e.Op {
	case "const":
		return e.Value
	case "ALL_INPUT":
		return automata.AllInput
	case "START_OF_INPUT":
		return automata.Char(separator)
	case "input":
		return theInput{}
	case "name":
		v := ev.variable(e.Pos, e.Name).Value
		if t, ok := v.(*automata.Tally); ok && ev.count != nil {
			return ev.count(t)
		} else if v == nil {
			fail(e.Pos, "%s has not been set", e.Name)
		}
		return v
	case ".":
		return ev.method(e)
	case "&&", "||", "&":
		return ev.logical(e)
	case "==", "!=", "<", "<=", ">", ">=":
		return ev.compare(e, ev.eval(e.Args[0]), ev.eval(e.Args[1]))
	case "!":
		switch v := ev.eval(e.Args[0]).(type) {
		case bool:
			return !v
		case *match:
			return &match{Pos: e.Pos, op: "!", a: v}
		case *test:
			return v.not()
		default:
			fail(e.Pos, "! cannot take %s", describe(v))
		}
	}
	a := ev.int(e.Args[0])
	if len(e.Args) == 1 {
		return -a
	}
	switch b := ev.int(e.Args[1]); {
	case e.Op == "+":
		return a + b
	case e.Op == "-":
		return a - b
	case e.Op == "*":
		return a * b
	case b != 0:
		return a % b
	}
	fail(e.Pos, "the remainder of a division by 0")
	return nil
}

func (ev *evaluator) int(e *Expr) int64 { return ev.typed(e, "int").(int64) }

func (ev *evaluator) method(e *Expr) any {
	receiver, args := e.Args[0], e.Args[1:]
	takes := func(n int) {
		if len(args) != n {
			fail(e.Pos, "%s takes %d arguments, not %d", e.Name, n, len(args))
		}
	}
	if receiver.Op == "name" && receiver.Name == "Integer" && e.Name == "range" {
		takes(2)
		all := []any{}
		for i, to := ev.int(args[0]), ev.int(args[1]); i < to; i++ {
			ev.spend(e.Pos, 1)
			all = append(all, i)
		}
		return all
	}
	v := ev.eval(receiver)
	s, isString := v.(string)
	all, isArray := v.([]any)
	switch {
	case e.Name == "length" && (isString || isArray):
		takes(0)
		return int64(len(s) + len(all))
	case e.Name == "charAt" && isString:
		takes(1)
		i := ev.int(args[0])
		if i < 0 || i >= int64(len(s)) {
			fail(e.Pos, "index %d is out of range for a string of length %d", i, len(s))
		}
		return automata.Char(s[i])
	case e.Name == "sub" && isString:
		takes(2)
		from, to := ev.int(args[0]), ev.int(args[1])
		if from < 0 || from > to || to > int64(len(s)) {
			fail(e.Pos, "sub(%d, %d) is out of range for a string of length %d", from, to, len(s))
		}
		return s[from:to]
	case fits(v, "Counter") && (e.Name == "count" || e.Name == "reset"):
		fail(e.Pos, "%s() is a statement, and has no value", e.Name)
	}
	fail(e.Pos, "%s has no method %s", describe(v), e.Name)
	return nil
}

// dynamic reports whether an expression reads input or tests a counter.
func (ev *evaluator) dynamic(e *Expr) bool {
	return ev.count == nil && e.Contains(func(e *Expr) bool {
		if e.Op != "name" {
			return e.Op == "input"
		}
		v := ev.scope.Lookup(e.Name)
		return v != nil && v.Type == "Counter"
	})
}

func (ev *evaluator) logical(e *Expr) any {
	a := ev.eval(e.Args[0])
	if decided, ok := a.(bool); ok && e.Op != "&" && decided == (e.Op == "||") && !ev.dynamic(e.Args[1]) {
		return decided
	}
	b := ev.eval(e.Args[1])
	if describe(a) == describe(b) {
		switch a := a.(type) {
		case bool:
			return b.(bool) && (a || e.Op == "||")
		case *match:
			return &match{Pos: e.Pos, op: e.Op, a: a, b: b.(*match)}
		case *test:
			return &test{op: e.Op[:1] + e.Op[:1], args: []*test{a, b.(*test)}}
		}
	}
	fail(e.Pos, "%s cannot join %s and %s", e.Op, describe(a), describe(b))
	return nil
}

var comparisons = map[string]ctype.Op{"<": ctype.Lt, "<=": ctype.Le, ">": ctype.Gt, ">=": ctype.Ge, "==": ctype.Eq, "!=": ctype.Ne}

func (ev *evaluator) compare(e *Expr, a, b any) any {
	op, equality := e.Op, e.Op == "==" || e.Op == "!="
	x, y := a, b
	if _, ok := b.(*automata.Tally); ok || b == any(theInput{}) {
		x, y, op = b, a, strings.NewReplacer("<", ">", ">", "<").Replace(op)
	}
	if ev.count != nil {
		x, y = widen(x), widen(y)
	}
	switch x := x.(type) {
	case theInput:
		if c, ok := y.(automata.Char); ok && equality {
			return &match{Pos: e.Pos, op: op, c: c}
		}
	case *automata.Tally:
		if n, ok := y.(int64); ok {
			return counterTest(x, op, n)
		}
	case int64:
		if y, ok := y.(int64); ok {
			return comparisons[op].Holds(cmp.Compare(x, y))
		}
	case automata.Char, bool, string:
		if equality && describe(x) == describe(y) && (ev.count != nil || !fits(x, "String")) {
			return (x == y) == (op == "==")
		}
	}
	fail(e.Pos, "%s cannot compare %s with %s", e.Op, describe(a), describe(b))
	return nil
}

func widen(v any) any {
	if c, ok := v.(automata.Char); ok {
		return int64(c)
	}
	return v
}

func counterTest(t *automata.Tally, op string, n int64) *test {
	reached, passed := &test{op: "least", tally: t, n: n}, &test{op: "least", tally: t, n: max(n, n+1)}
	switch op {
	case ">=":
		return reached
	case ">":
		return passed
	case "<":
		return reached.not()
	case "<=":
		return passed.not()
	case "==":
		return &test{op: "&&", args: []*test{reached, passed.not()}}
	}
	return &test{op: "||", args: []*test{reached.not(), passed}}
}
