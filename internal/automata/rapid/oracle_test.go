package rapid_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/cqct/cqct/internal/automata"
	"github.com/cqct/cqct/internal/automata/rapid"
)

// The oracle shares only the parser with the compiler. It has no sets of bytes, states or gates: a thread is a
// closure waiting for an offset, a match is decided by looking at the input, and a counter is an int.
type oracle struct {
	file     *rapid.File
	in       []byte
	now      int
	waiting  map[int][]*step
	guards   []*guard
	tests    []*counterTest
	counters []*counter
	reports  map[string]report
	undo     []*step // those entered since the rehearsal began
}

type report struct {
	offset int64
	line   int
}

// A step is an instance. Threads that reach it at the same time are one.
type step struct {
	last int
	run  func()
}

type guard struct {
	armed, arrived, broken bool
	try                    func()
}

type counter struct {
	value        int
	count, reset bool
}

type counterTest struct {
	holds    func() bool
	yes, no  *step
	whenever bool
}

type env struct {
	vars  map[string]*any
	stack string
	guard *guard
}

func (e env) with(name string, v any) env {
	e.vars = maps.Clone(e.vars)
	e.vars[name] = &v
	return e
}

func (e env) String() string {
	s := e.stack
	for _, name := range slices.Sorted(maps.Keys(e.vars)) {
		if c, ok := (*e.vars[name]).(*counter); ok {
			s += fmt.Sprintf(" %s=%p", name, c)
		} else {
			s += fmt.Sprint(" ", name, "=", *e.vars[name])
		}
	}
	return s
}

func newStep() *step { return &step{last: -2, run: func() {}} }

func (o *oracle) enter(s *step) {
	if s.last != o.now {
		s.last, o.undo = o.now, append(o.undo, s)
		s.run()
	}
}

// value computes what is static, and tests counters at their present values.
func (e env) value(x *rapid.Expr) any {
	var v []any
	var n [2]int
	for i, arg := range x.Args {
		v = append(v, e.value(arg))
		switch a := v[i].(type) {
		case int:
			n[i] = a
		case *counter:
			n[i] = a.value
		case bool:
			if a {
				n[i] = 1
			}
		}
	}
	switch c := x.Value.(type) {
	case int64:
		return int(c)
	case automata.Char:
		return int(c)
	case string, bool:
		return c
	}
	switch a, b := n[0], n[1]; x.Op {
	case "name":
		return *e.vars[x.Name]
	case "ALL_INPUT":
		return -1
	case "START_OF_INPUT":
		return 0xff
	case "%":
		return a % b
	case "-":
		if len(v) == 1 {
			return -a
		}
		return a - b
	default:
		return map[string]any{"+": a + b, "<": a < b, "<=": a <= b, ">": a > b, ">=": a >= b, "==": a == b, "!=": a != b,
			"&&": a&b > 0, "&": a&b > 0, "||": a|b > 0, "!": a == 0}[x.Op]
	}
}

// frozen copies the variables, as they are at this moment of the expansion.
func (e env) frozen() env {
	for name, v := range e.vars {
		e = e.with(name, *v)
	}
	return e
}

// ends returns the offsets at which a match, or its negation, that starts after t can end. With blind, any bytes will do.
func (o *oracle) ends(e env, x *rapid.Expr, holds, blind bool, t int) (all []int) {
	sub := func(i int, holds, blind bool, t int) []int { return o.ends(e, x.Args[i], holds, blind, t) }
	switch x.Op {
	case "!":
		return sub(0, !holds, blind, t)
	case "&&":
		for _, u := range sub(0, true, blind, t) {
			all = append(all, sub(1, holds, blind, u)...)
		}
		for _, u := range sub(0, false, blind, t) {
			if !holds {
				all = append(all, sub(1, true, true, u)...)
			}
		}
		return all
	case "||", "&":
		a, b := sub(0, holds, blind, t), sub(1, holds, blind, t)
		if holds == (x.Op == "||") {
			return append(a, b...)
		}
		return slices.DeleteFunc(a, func(u int) bool { return !slices.Contains(b, u) })
	}
	if t+1 >= len(o.in) {
		return nil
	}
	side := x.Args[0]
	if side.Op == "input" {
		side = x.Args[1]
	}
	want, got := e.value(side).(int), int(o.in[t+1])
	equal := want == got || want < 0
	if blind || holds == (x.Op == "==") && equal || holds != (x.Op == "==") && !equal && got != 0xff {
		return []int{t + 1}
	}
	return nil
}

// expand makes a thread that enters from do what s says, and returns the step that follows. It may add to the environment.
func (o *oracle) expand(s *rapid.Stmt, e *env, from *step) *step {
	next := newStep()
	goTo := func(from, to *step) { from.run = func() { o.enter(to) } }
	then := func(f func()) { from.run = func() { f(); o.enter(next) } }
	body := func(i int, e env) *step { // returns the entry of an arm that leads to next
		entry := newStep()
		if i < len(s.Body) {
			goTo(o.expand(s.Body[i], &e, entry), next)
		} else if s.Op == "if" || i == 0 {
			return next
		}
		return entry
	}
	switch s.Op {
	case "{":
		inner := *e
		for _, part := range s.Body {
			from = o.expand(part, &inner, from)
		}
		return from
	case "report":
		key := fmt.Sprint(s.Pos, e)
		then(func() {
			if o.now >= 0 {
				o.reports[fmt.Sprint(o.now, key)] = report{int64(o.now), s.Line}
			}
		})
	case "break":
		g := e.guard
		then(func() { g.broken = true })
	case "var":
		if v := s.Vars[0]; v.Init != nil {
			*e = e.with(v.Name, e.value(v.Init))
			return from
		}
		c := &counter{}
		*e, o.counters = e.with(s.Vars[0].Name, c), append(o.counters, c)
		then(func() { c.reset = true })
	case "=":
		*e.vars[s.Name] = e.value(s.X)
		return from
	case "call":
		m := o.file.Macros[slices.IndexFunc(o.file.Macros, func(m *rapid.Macro) bool { return m.Name == s.Name })]
		inner := env{vars: map[string]*any{}, stack: fmt.Sprint(e, s.Pos)}
		for i, p := range m.Params {
			inner = inner.with(p.Name, e.value(s.Args[i]))
		}
		return o.expand(m.Body, &inner, from)
	case "foreach":
		for _, c := range []byte(e.value(s.X).(string)) {
			from = o.expand(s.Body[0], new(e.with(s.Vars[0].Name, int(c))), from)
		}
		return from
	case "either", "some":
		var arms []*step
		if s.Op == "either" {
			for i := range s.Body {
				arms = append(arms, body(i, *e))
			}
		} else {
			for _, c := range []byte(e.value(s.X).(string)) {
				arms = append(arms, body(0, e.with(s.Vars[0].Name, int(c))))
			}
		}
		from.run = func() {
			for _, arm := range arms {
				o.enter(arm)
			}
		}
	default:
		seen := e.frozen()
		read := func(holds bool, to *step) {
			for _, t := range o.ends(seen, s.X, holds, false, o.now) {
				o.waiting[t] = append(o.waiting[t], to)
			}
		}
		isMatch := s.X.Contains(func(x *rapid.Expr) bool { return x.Op == "input" })
		isTest := s.X.Contains(func(x *rapid.Expr) bool {
			return x.Op == "name" && fmt.Sprintf("%T", *e.vars[x.Name]) == "*rapid_test.counter"
		})
		switch {
		case s.X.Op == ".":
			c := e.value(s.X.Args[0]).(*counter)
			then(func() { c.count, c.reset = c.count || s.X.Name == "count", c.reset || s.X.Name == "reset" })
		case isTest:
			test := &counterTest{func() bool { return seen.value(s.X).(bool) }, body(0, *e), body(1, *e), s.Op == "whenever"}
			o.tests = append(o.tests, test)
		case isMatch && s.Op == "while":
			again := newStep()
			goTo(o.expand(s.Body[0], new(*e), again), from)
			from.run = func() { read(true, again); read(false, next) }
		case isMatch && s.Op == "whenever":
			inner := *e
			inner.guard = &guard{}
			yes := body(0, inner)
			inner.guard.try, from.run, o.guards = func() { read(true, yes) }, func() { inner.guard.arrived = true }, append(o.guards, inner.guard)
		case isMatch:
			yes, no := body(0, *e), body(1, *e)
			from.run = func() { read(true, yes); read(false, no) }
		case s.Op == "while":
			for e.value(s.X).(bool) {
				from = o.expand(s.Body[0], new(*e), from)
			}
			return from
		case e.value(s.X).(bool):
			goTo(from, body(0, *e))
		default:
			goTo(from, body(1, *e))
		}
	}
	return next
}

func interpret(file *rapid.File, in []byte) []report {
	o := &oracle{file: file, in: in, waiting: map[int][]*step{}, reports: map[string]report{}}
	slides := slices.ContainsFunc(append(file.Macros, file.Network), func(m *rapid.Macro) bool {
		return m.Body.Contains(func(s *rapid.Stmt) bool {
			return s.Op == "whenever" && s.X.Contains(func(x *rapid.Expr) bool { return strings.HasSuffix(x.Op, "_INPUT") })
		})
	})
	wrap := func(s *rapid.Stmt) *rapid.Stmt {
		x, _ := rapid.ParseExpr("START_OF_INPUT == input()")
		return &rapid.Stmt{Op: "whenever", X: x, Body: []*rapid.Stmt{s}}
	}
	e := env{vars: map[string]*any{}}
	for _, s := range file.Network.Body.Body {
		if !slides && s.Op == "some" {
			s = &rapid.Stmt{Op: s.Op, X: s.X, Vars: s.Vars, Body: []*rapid.Stmt{wrap(s.Body[0])}}
		} else if !slides && s.Op != "var" {
			s = wrap(s)
		}
		o.waiting[-1] = append(o.waiting[-1], newStep())
		o.expand(s, &e, o.waiting[-1][len(o.waiting[-1])-1])
	}
	for o.now = -1; o.now < len(in); o.now++ {
		o.cycle()
	}
	return slices.Collect(maps.Values(o.reports))
}

func (o *oracle) cycle() {
	var before []int
	for _, c := range o.counters {
		before = append(before, c.value)
	}
	for _, t := range o.tests {
		if !t.whenever && o.now >= 1 && o.in[o.now] == 0xfe {
			next := t.no
			if t.holds() {
				next = t.yes
			}
			o.waiting[o.now] = append(o.waiting[o.now], next)
		}
	}
	for _, s := range o.waiting[o.now] {
		o.enter(s)
	}
	// Whenever-tests may drive other counters, in an order that is not known here. So rehearse them until the values settle.
	for settled := o.now < 0; !settled; {
		settled = !o.rehearse(before)
	}
	for _, t := range o.tests {
		if t.whenever && o.now >= 0 && t.holds() {
			o.enter(t.yes)
		}
	}
	for _, c := range o.counters {
		c.count, c.reset = false, false
	}
	for _, g := range o.guards {
		if g.armed, g.arrived, g.broken = g.arrived || g.armed && !g.broken, false, false; g.armed {
			g.try()
		}
	}
}

// rehearse updates the counters as if the tests that now hold had fired, undoes all else, and reports whether a value changed.
func (o *oracle) rehearse(before []int) (changed bool) {
	now, reports, waiting := o.now, o.reports, o.waiting
	var guards []guard
	var counters []counter
	for _, g := range o.guards {
		guards = append(guards, *g)
	}
	for _, c := range o.counters {
		counters = append(counters, *c)
	}
	o.reports, o.waiting, o.undo = map[string]report{}, map[int][]*step{}, nil
	for _, t := range o.tests {
		if t.whenever && t.holds() {
			o.enter(t.yes)
		}
	}
	for _, s := range o.undo {
		s.last = now - 1
	}
	for i, c := range o.counters {
		value := before[i]
		if c.reset {
			value = 0
		} else if c.count {
			value++
		}
		changed = changed || value != c.value
		*c = counter{value, counters[i].count, counters[i].reset}
	}
	for i, g := range o.guards {
		*g = guards[i]
	}
	o.reports, o.waiting = reports, waiting
	return changed
}
