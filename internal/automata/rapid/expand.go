// Package rapid compiles RAPID, a C-like language for pattern-matching accelerators.
//
// Expansion (expand.go) runs all that is static, and leaves a graph of the points that a thread can pass.
// Wiring (wire.go) then finds, for each point, the elements whose activity means that a thread is there.
package rapid

import (
	"slices"
	"strings"

	"github.com/cqct/cqct/internal/automata"
)

// The limits of an expansion.
const (
	MaxSteps = 4_000_000
	MaxDepth = 5000 // of macro calls
	MaxEdges = 20_000_000
)

// Options are what a compilation is given besides its source.
type Options struct {
	// Args are the network's arguments, as decoded JSON whose numbers are json.Number.
	Args map[string]any
	// Warn gets each warning, and what debug(x) prints, as a line with its place.
	Warn func(string)
	// Steps, if it is not 0, takes the place of MaxSteps.
	Steps int
}

type expander struct {
	evaluator
	wiring
	file     *File
	macro    int // the index of the one being expanded
	depth    int
	nesting  int
	block    int    // how many of the scope's variables belong to outer blocks
	declared int    // how many it has
	forked   int    // how many were declared outside the innermost fork or loop of threads
	whenever *point // where a break goes
	say      func(Pos, string)
}

// Compile compiles the lines of a program.
func Compile(name string, lines []string, o Options) (p *automata.Program, err error) {
	file, err := Parse(name, lines)
	if err != nil {
		return nil, err
	}
	defer catch(name, &err)
	// A rehearsal keeps nothing, so an expansion that never ends is refused in little time and memory.
	expand(file, wiring{rehearsal: true}, o, func(at Pos, text string) { o.Warn((&Error{name, at, text}).Error()) })
	w := expand(file, newWiring(name, lines), o, func(Pos, string) {})
	p = w.finish()
	p.Flaws = w.flaws(file)
	for _, f := range p.Flaws {
		o.Warn((&Error{name, Pos{f.Line, f.Column}, "warning: " + f.Text}).Error())
	}
	return p, nil
}

func expand(file *File, w wiring, o Options, say func(Pos, string)) *wiring {
	x := &expander{file: file, macro: len(file.Macros), wiring: w, say: say}
	x.limit = o.Steps
	warned := map[Pos]bool{}
	x.warn = func(at Pos, text string) {
		if !warned[at] {
			warned[at] = true
			x.say(at, "warning: "+text)
		}
	}
	x.scope = &automata.Scope{Macro: "network"}
	for i, v := range arguments(file.Network, o.Args) {
		x.declare(file.Network.Params[i], v, true)
	}
	slides := slices.ContainsFunc(append(file.Macros, file.Network), func(m *Macro) bool { return m.Body.Contains(startsItself) })
	for _, s := range file.Network.Body.Body {
		if !slides {
			s = afterSeparator(s)
		}
		x.stmt(s, x.start)
	}
	return &x.wiring
}

// startsItself reports whether a statement is a whenever that says where matching begins.
func startsItself(s *Stmt) bool {
	return s.Op == "whenever" && s.X.Contains(func(e *Expr) bool {
		has := func(ops ...string) bool {
			return slices.ContainsFunc(e.Args, func(arg *Expr) bool { return slices.Contains(ops, arg.Op) })
		}
		return has("input") && has("ALL_INPUT", "START_OF_INPUT")
	})
}

// afterSeparator makes a top-level statement begin after each 0xFF.
func afterSeparator(s *Stmt) *Stmt {
	wrap := func(body *Stmt) *Stmt {
		guard := &Expr{Pos: s.Pos, Op: "==", Args: []*Expr{{Op: "START_OF_INPUT"}, {Op: "input"}}}
		return &Stmt{Pos: s.Pos, Op: "whenever", Name: implicit, X: guard, Body: []*Stmt{body}}
	}
	switch {
	case s.Op == "var" || s.Op == "=" || s.Op == "debug" || s.Op == "{" && s.Body == nil:
		return s
	case s.Op == "some":
		return &Stmt{Pos: s.Pos, Op: s.Op, X: s.X, Vars: s.Vars, Body: []*Stmt{wrap(s.Body[0])}}
	}
	return wrap(s)
}

// implicit is the Name of a whenever that is not in the source.
const implicit = "implicit"

// rescope gives the scope a new chain of variables. Instances keep the old one.
func (x *expander) rescope(last *automata.Variable) {
	scope := *x.scope
	scope.Last, x.scope = last, &scope
}

func (x *expander) declare(p *Param, value any, parameter bool) {
	for v, n := x.scope.Last, x.declared; n > x.block; v, n = v.Previous, n-1 {
		if v.Name == p.Name {
			fail(p.Pos, "%s is declared twice", p.Name)
		}
	}
	x.declared++
	x.rescope(&automata.Variable{Name: p.Name, Type: p.Type, Value: value, Parameter: parameter, Previous: x.scope.Last})
}

func (x *expander) assign(s *Stmt) {
	old := x.variable(s.Pos, s.Name)
	if old.Type == "Counter" {
		fail(s.Pos, "a Counter cannot be assigned; use count() and reset()")
	}
	value, n := x.typed(s.X, old.Type), x.declared
	var last *automata.Variable
	for v, link := x.scope.Last, &last; ; v, n = v.Previous, n-1 {
		x.spend(s.Pos, 1)
		if *link = new(*v); v == old {
			(*link).Value = value
			break
		}
		link = &(*link).Previous
	}
	if x.rescope(last); n <= x.forked {
		x.warn(s.Pos, s.Name+" is assigned once, at compile time, whichever threads pass here; all that follows in the source sees the new value")
	}
}

// nested expands something in a block of its own.
func (x *expander) nested(expand func() *point) *point {
	block, count := x.block, x.declared
	x.block = count
	end, last := expand(), x.scope.Last
	if x.block = block; x.declared > count {
		for ; x.declared > count; x.declared-- {
			last = last.Previous
		}
		x.rescope(last)
	}
	return end
}

func (x *expander) body(s *Stmt, at *point) *point {
	return x.nested(func() *point { return x.stmt(s, at) })
}

// branch expands a body that only some threads take, or that they take any number of times.
func (x *expander) branch(s *Stmt, at *point) *point {
	defer func(forked int) { x.forked = forked }(x.forked)
	x.forked = x.declared
	return x.body(s, at)
}

func (x *expander) sequence(all []*Stmt, at *point) *point {
	for _, s := range all {
		at = x.stmt(s, at)
	}
	return at
}

// stmt expands a statement that threads reach from a point, and returns the point at which they leave it.
func (x *expander) stmt(s *Stmt, at *point) *point {
	x.spend(s.Pos, 1)
	if x.nesting++; x.nesting > 20*MaxDepth {
		fail(s.Pos, "the expansion is nested more than %d statements deep", 20*MaxDepth)
	}
	defer func() { x.nesting-- }()
	if s.Op != "{" && s.Op != "report" && s.Name != implicit {
		x.pass(s.Pos, x.scope, at)
	}
	switch s.Op {
	case "{":
		return x.nested(func() *point { return x.sequence(s.Body, at) })
	case "report":
		x.report(s.Pos, x.scope, at)
	case "break":
		if x.whenever == nil {
			fail(s.Pos, "break is not inside a whenever on input, in this macro")
		}
		x.whenever.join(at)
	case "debug":
		x.say(s.Pos, s.Name+" = "+automata.Spell(x.variable(s.Pos, s.Name).Value))
	case "var":
		for _, v := range s.Vars {
			x.declare(v, x.initial(v, at), false)
		}
	case "=":
		x.assign(s)
	case "call":
		return x.call(s, at)
	case "either":
		end := &point{}
		for _, arm := range s.Body {
			end.join(x.branch(arm, at))
		}
		return end
	case "foreach", "some":
		return x.iterate(s, at)
	case "expr":
		if s.X.Op == "." && (s.X.Name == "count" || s.X.Name == "reset") && len(s.X.Args) == 1 {
			x.drive(x.typed(s.X.Args[0], "Counter").(*automata.Tally), s.X.Name == "reset", at, s.Pos)
			break
		}
		fallthrough
	default:
		return x.guarded(s, at)
	}
	return at
}

func (x *expander) initial(v *Param, at *point) any {
	switch {
	case v.Type == "Counter" && v.Init != nil:
		fail(v.Pos, "a Counter starts at 0, and takes no value")
	case v.Type == "Counter":
		t := x.tally(v.Name, v.Pos, x.scope)
		x.drive(t, true, at, v.Pos)
		return t
	case strings.HasPrefix(v.Type, "Counter") && v.Init == nil:
		fail(v.Pos, "an array of Counters must be given them, as in {a, b}")
	case v.Init != nil:
		return x.typed(v.Init, v.Type)
	}
	return nil
}

func (x *expander) call(s *Stmt, at *point) *point {
	index := slices.IndexFunc(x.file.Macros, func(m *Macro) bool { return m.Name == s.Name })
	switch {
	case index < 0:
		fail(s.Pos, "there is no macro %s", s.Name)
	case index > x.macro:
		fail(s.Pos, "macro %s is defined later; a macro may call only itself and earlier ones", s.Name)
	case x.depth == MaxDepth:
		fail(s.Pos, "macro calls have reached their limit of %d deep; does a static condition end the recursion of %s?", MaxDepth, s.Name)
	}
	m := x.file.Macros[index]
	if len(s.Args) != len(m.Params) {
		fail(s.Pos, "%s takes %d arguments, not %d", m.Name, len(m.Params), len(s.Args))
	}
	values := make([]any, len(s.Args))
	for i, arg := range s.Args {
		values[i] = x.typed(arg, m.Params[i].Type)
	}
	scope, macro, block, count, forked, whenever := x.scope, x.macro, x.block, x.declared, x.forked, x.whenever
	x.scope = &automata.Scope{Macro: m.Name, Caller: scope, Line: s.Line, Column: s.Column}
	x.macro, x.block, x.declared, x.forked, x.whenever = index, 0, 0, 0, nil
	for i, p := range m.Params {
		x.declare(p, values[i], true)
	}
	x.depth++
	x.pass(m.Pos, x.scope, at)
	at = x.sequence(m.Body.Body, at)
	x.depth--
	x.scope, x.macro, x.block, x.declared, x.forked, x.whenever = scope, macro, block, count, forked, whenever
	return at
}

func (x *expander) iterate(s *Stmt, at *point) *point {
	over := x.eval(s.X)
	items, ok := over.([]any)
	if text, isString := over.(string); isString {
		for _, c := range []byte(text) {
			items = append(items, automata.Char(c))
		}
	} else if !ok {
		fail(s.X.Pos, "%s takes a String or an array, not %s", s.Op, describe(over))
	}
	v, end := s.Vars[0], &point{}
	if !fits(items, v.Type+"[]") {
		fail(v.Pos, "%s is declared %s, but each item is %s", v.Name, v.Type, describe(items[0]))
	}
	for _, item := range items {
		x.nested(func() *point {
			if x.declare(v, item, false); s.Op == "some" {
				end.join(x.branch(s.Body[0], at))
			} else {
				at = x.body(s.Body[0], at)
			}
			return nil
		})
	}
	if s.Op == "some" {
		return end
	}
	return at
}

// guarded expands a statement whose meaning depends on the kind of its expression.
func (x *expander) guarded(s *Stmt, at *point) *point {
	switch v := x.eval(s.X).(type) {
	case *match:
		return x.onInput(s, v, at)
	case *test:
		return x.onCounters(s, v)
	case bool:
		x.judge(s, v)
		return x.static(s, v, at)
	case theInput:
		fail(s.X.Pos, "input() must be compared with a char")
	default:
		if s.Op != "expr" {
			fail(s.X.Pos, "%s needs a condition, not %s", s.Op, describe(v))
		}
	}
	return at
}

func (x *expander) static(s *Stmt, holds bool, at *point) *point {
	switch {
	case s.Op == "whenever":
		fail(s.X.Pos, "whenever needs a match or a counter test; this condition is static")
	case s.Op == "while":
		for ; holds; holds = x.typed(s.X, "bool").(bool) {
			before := x.scope.Last
			if at = x.body(s.Body[0], at); x.scope.Last == before {
				fail(s.Pos, "this static loop never ends: its body assigns no variable from outside it")
			}
		}
	case s.Op == "expr" && !holds:
		return &point{}
	case s.Op == "if" && holds:
		return x.body(s.Body[0], at)
	case len(s.Body) == 2:
		return x.body(s.Body[1], at)
	}
	return at
}

// read makes the states of a match, or of its negation.
func (x *expander) read(s *Stmt, m *match, holds bool, at *point) *point {
	end, role := &point{}, automata.Match
	if !holds {
		role = automata.Mismatch
	}
	for _, alt := range x.alternatives(m, holds) {
		if !alt.empty() {
			x.spend(m.Pos, len(alt))
			next := at
			for _, symbol := range alt {
				next = x.state(symbol, role, x.scope, next)
			}
			end.join(next)
		}
	}
	if holds {
		x.judge(s, end.from != nil)
	}
	return end
}

// fork expands the arms of an if, or what stands for them in a bare expression.
func (x *expander) fork(s *Stmt, way func(holds bool) *point) *point {
	if s.Op == "expr" {
		return way(true)
	}
	yes, no := way(true), way(false)
	if yes = x.branch(s.Body[0], yes); len(s.Body) == 2 {
		no = x.branch(s.Body[1], no)
	}
	return &point{from: []*point{yes, no}}
}

func (x *expander) onInput(s *Stmt, m *match, at *point) *point {
	switch s.Op {
	case "while":
		head := &point{from: []*point{at}}
		again, leave := x.read(s, m, true, head), x.read(s, m, false, head)
		head.join(x.branch(s.Body[0], again))
		return leave
	case "whenever":
		defer func(outer *point) { x.whenever = outer }(x.whenever)
		x.whenever = &point{}
		guard := x.read(s, m, true, x.await(s.Pos, x.scope, at, x.whenever))
		if s.Name == implicit && !x.rehearsal { // its guard is one state
			x.program.Instances[len(x.program.Instances)-1].Role = automata.Armed
		}
		return x.branch(s.Body[0], guard)
	}
	return x.fork(s, func(holds bool) *point { return x.read(s, m, holds, at) })
}

// onCounters expands a counter test. Threads that arrive at one die, and it makes its own.
func (x *expander) onCounters(s *Stmt, t *test) *point {
	switch s.Op {
	case "while":
		fail(s.X.Pos, "while cannot test a counter")
	case "whenever":
		fired := x.signal(t, true, s.Pos)
		fired.test = t
		x.judge(s, fired.elements != nil)
		return x.branch(s.Body[0], fired)
	}
	return x.fork(s, func(holds bool) *point {
		role := automata.Match
		if !holds {
			role = automata.Mismatch
		}
		tested := x.signal(t, holds, s.Pos)
		if holds {
			x.judge(s, tested.elements != nil)
		}
		return x.state(symbol{s.X.Pos, automata.Byte(trigger)}, role, x.scope, tested)
	})
}
