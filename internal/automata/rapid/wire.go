package rapid

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cqct/cqct/internal/automata"
)

// A point is a place that threads pass in no time. They come from other points, or from elements that are high.
type point struct {
	from []*point
	signal
	test     *test // that of the whenever whose threads start here
	resolved bool
}

// A signal says when a thread is at a point.
type signal struct {
	elements []int32
	initial  bool // before the first byte
	always   bool // then, and after every byte; only a guard sees this
}

func (p *point) join(from *point) {
	if from != nil {
		p.from = append(p.from, from)
	}
}

// resolve gathers a point's signal. Only a match closes a loop, so points alone form none.
func (p *point) resolve() *signal {
	for stack := []*point{p}; !p.resolved; {
		top, size := stack[len(stack)-1], len(stack)
		for _, from := range top.from {
			if !from.resolved {
				stack = append(stack, from)
			}
		}
		if len(stack) > size {
			continue
		}
		if stack = stack[:size-1]; len(top.from) == 1 {
			top.signal = top.from[0].signal
		} else if !top.resolved && top.from != nil {
			for _, from := range top.from {
				top.elements, top.initial = append(top.elements, from.elements...), top.initial || from.initial
			}
			slices.Sort(top.elements)
			top.elements = slices.Compact(top.elements)
		}
		top.resolved = true
	}
	return &p.signal
}

// wiring makes the elements during expansion, and connects them after it.
type wiring struct {
	rehearsal bool // it makes and keeps nothing, and its points may be nil
	identities
	program    *automata.Program
	net        *automata.Network
	start      *point
	states     []entry
	passes     []passage
	reports    map[reportKey]*point
	arms       []arm
	drives     []drive
	thresholds map[threshold]int32
	inverses   map[int32]int32
	star       int32 // a state that is high in every cycle, or -1
	edges      int
	verdicts   []*verdict
	judged     map[*Stmt]*verdict
}

type entry struct {
	Pos
	state int32
	from  *point
}

type passage struct {
	instance *automata.Instance
	at       *point
}

type reportKey struct {
	Pos
	scope int
}

// An arm is a whenever on input.
type arm struct {
	Pos
	scope                  *automata.Scope
	arrived, breaks, armed *point
}

// A drive is a count or a reset.
type drive struct {
	Pos
	tally *automata.Tally
	reset bool
	at    *point
}

type threshold struct {
	tally *automata.Tally
	n     int64
}

func newWiring(file string, lines []string) wiring {
	net := &automata.Network{Name: strings.TrimSuffix(filepath.Base(file), filepath.Ext(file))}
	return wiring{identities: identities{map[*automata.Scope]int{}, map[any]int{}}, net: net, start: &point{signal: signal{initial: true}}, star: -1,
		program: &automata.Program{Net: net, File: file, Source: lines, Reports: map[int32][]*automata.Instance{}},
		reports: map[reportKey]*point{}, thresholds: map[threshold]int32{}, inverses: map[int32]int32{}, judged: map[*Stmt]*verdict{}}
}

// add makes an element, whose id tells its kind and its line.
func (w *wiring) add(at Pos, e automata.Element, inputs ...int32) int32 {
	e.ID = fmt.Sprintf("%c%d_%d", "scg"[min(e.Kind, automata.And)], at.Line, len(w.net.Elements))
	i := w.net.Add(e)
	w.connect(at, inputs, automata.Edge{To: i})
	return i
}

func (w *wiring) connect(at Pos, from []int32, to automata.Edge) {
	if w.edges += len(from); w.edges > MaxEdges {
		fail(at, "the network has reached its limit of %d edges", MaxEdges)
	}
	for _, i := range from {
		w.net.Connect(i, to)
	}
}

func (w *wiring) instance(at Pos, role automata.Role, scope *automata.Scope, elements ...int32) *automata.Instance {
	in := &automata.Instance{Line: at.Line, Column: at.Column, Role: role, Scope: scope, Elements: elements}
	w.program.Instances = append(w.program.Instances, in)
	return in
}

func (w *wiring) state(s symbol, role automata.Role, scope *automata.Scope, from *point) *point {
	if w.rehearsal {
		return nil
	}
	i := w.add(s.Pos, automata.Element{Set: s.set})
	w.states = append(w.states, entry{s.Pos, i, from})
	return &point{signal: signal{elements: w.instance(s.Pos, role, scope, i).Elements}}
}

func (w *wiring) pass(at Pos, scope *automata.Scope, p *point) {
	if !w.rehearsal {
		w.passes = append(w.passes, passage{w.instance(at, automata.Pass, scope), p})
	}
}

// await returns the point at which a whenever is armed.
func (w *wiring) await(at Pos, scope *automata.Scope, arrived, breaks *point) *point {
	if w.rehearsal {
		return nil
	}
	w.arms = append(w.arms, arm{at, scope, arrived, breaks, &point{}})
	return w.arms[len(w.arms)-1].armed
}

func (w *wiring) report(at Pos, scope *automata.Scope, from *point) {
	if w.rehearsal {
		return
	}
	key := reportKey{at, w.scopeKey(scope)}
	if w.reports[key] == nil {
		w.reports[key] = &point{}
		w.passes = append(w.passes, passage{w.instance(at, automata.Report, scope), w.reports[key]})
	}
	w.reports[key].join(from)
}

func (w *wiring) tally(name string, at Pos, scope *automata.Scope) *automata.Tally {
	t := &automata.Tally{Name: name, Line: at.Line, Scope: scope}
	if !w.rehearsal {
		t.Index, w.program.Tallies = len(w.program.Tallies), append(w.program.Tallies, t)
	}
	return t
}

func (w *wiring) drive(t *automata.Tally, reset bool, from *point, at Pos) {
	if !w.rehearsal {
		w.drives = append(w.drives, drive{at, t, reset, from})
	}
}

// A test folds to one of these, or to an element.
const (
	never  = -1
	always = -2
)

// signal returns a point at which there is a thread in each cycle in which a test holds, or does not.
func (w *wiring) signal(t *test, holds bool, at Pos) *point {
	i := int32(never)
	if !w.rehearsal {
		i = w.gate(t, holds, at)
	}
	if i == never {
		return &point{}
	}
	if i == always {
		if w.star < 0 {
			w.star = w.add(at, automata.Element{Set: automata.Any(), Start: automata.EveryByte})
		}
		i = w.star
	}
	return &point{signal: signal{elements: []int32{i}}}
}

func (w *wiring) gate(t *test, holds bool, at Pos) int32 {
	switch {
	case t.op == "!":
		return w.gate(t.args[0], !holds, at)
	case t.op == "least" && t.n <= 0 && holds:
		return always
	case t.op == "least" && t.n <= 0:
		return never
	case t.op == "least":
		key := threshold{t.tally, t.n}
		i, ok := w.thresholds[key]
		if !ok {
			i = w.add(at, automata.Element{Kind: automata.Counter, Target: t.n, Mode: automata.Latch})
			w.thresholds[key], t.tally.Hardware = i, append(t.tally.Hardware, i)
			t.tally.Tests = append(t.tally.Tests, at.Line)
		}
		if holds {
			return i
		}
		if _, ok := w.inverses[i]; !ok {
			w.inverses[i] = w.add(at, automata.Element{Kind: automata.Not}, i)
		}
		return w.inverses[i]
	}
	kind, decides := automata.And, int32(never)
	if holds == (t.op == "||") {
		kind, decides = automata.Or, always
	}
	switch a, b := w.gate(t.args[0], holds, at), w.gate(t.args[1], holds, at); {
	case a == decides || b == decides:
		return decides
	case a < 0 || a == b:
		return b
	case b < 0:
		return a
	default:
		return w.add(at, automata.Element{Kind: kind}, a, b)
	}
}

// arm wires a whenever. A state that accepts anything keeps it armed, through a gate if it has a break.
func (w *wiring) arm(a arm) {
	arrived, breaks := a.arrived.resolve(), a.breaks.resolve().elements
	if breaks == nil && (arrived.initial || arrived.elements == nil) {
		a.armed.always = arrived.initial
		return
	}
	star := w.state(symbol{a.Pos, automata.Any()}, automata.Armed, a.scope, a.armed)
	if breaks != nil {
		quiet := w.add(a.Pos, automata.Element{Kind: automata.Nor}, breaks...)
		star = &point{signal: signal{elements: []int32{w.add(a.Pos, automata.Element{Kind: automata.And}, star.elements[0], quiet)}}}
	}
	a.armed.from = []*point{a.arrived, star}
}

func (w *wiring) finish() *automata.Program {
	w.checkFeedback()
	for _, a := range w.arms {
		w.arm(a)
	}
	for _, s := range w.states {
		switch from := s.from.resolve(); {
		case from.always:
			w.net.Elements[s.state].Start = automata.EveryByte
		case from.initial:
			w.net.Elements[s.state].Start = automata.FirstByte
		}
		w.connect(s.Pos, s.from.elements, automata.Edge{To: s.state})
	}
	for _, d := range w.drives {
		port := &d.tally.Counts
		if d.reset {
			port = &d.tally.Reset
		}
		*port = append(*port, d.at.resolve().elements...)
	}
	for _, t := range w.program.Tallies {
		t.Counts, t.Reset = slices.Compact(slices.Sorted(slices.Values(t.Counts))), slices.Compact(slices.Sorted(slices.Values(t.Reset)))
		for _, i := range t.Hardware {
			w.connect(Pos{1, 1}, t.Counts, automata.Edge{To: i})
			w.connect(Pos{1, 1}, t.Reset, automata.Edge{To: i, Reset: true})
		}
	}
	for _, p := range w.passes {
		if p.instance.Elements = p.at.resolve().elements; p.instance.Role != automata.Report {
			continue
		}
		for _, i := range p.instance.Elements {
			e, code := &w.net.Elements[i], fmt.Sprint(filepath.Base(w.program.File), ":", p.instance.Line)
			if e.Report && !slices.Contains(strings.Split(e.Code, " "), code) {
				e.Code += " " + code
			} else if !e.Report {
				e.Report, e.Code = true, code
			}
			w.program.Reports[i] = append(w.program.Reports[i], p.instance)
		}
	}
	if err := w.net.Check(); err != nil {
		fail(Pos{1, 1}, "%v", err)
	}
	return w.program
}

// checkFeedback refuses a counter that depends on its own value in the same cycle.
func (w *wiring) checkFeedback() {
	drives := map[*automata.Tally][]drive{}
	for _, d := range w.drives {
		drives[d.tally] = append(drives[d.tally], d)
	}
	const visiting, visited = 1, 2
	marks, clean := map[*automata.Tally]int{}, map[*point]bool{}
	var visit func(*automata.Tally, Pos)
	var depend func(*test, Pos)
	depend = func(t *test, at Pos) {
		if t.tally != nil {
			visit(t.tally, at)
		}
		for _, arg := range t.args {
			depend(arg, at)
		}
	}
	visit = func(t *automata.Tally, at Pos) {
		switch marks[t] {
		case visiting:
			fail(at, "a whenever that tests %s leads back to it without reading a byte", t.Name)
		case visited:
			return
		}
		marks[t] = visiting
		seen := map[*point]bool{}
		for _, d := range drives[t] {
			for stack := []*point{d.at}; len(stack) > 0; {
				p := stack[len(stack)-1]
				if stack = stack[:len(stack)-1]; !seen[p] && !clean[p] {
					if seen[p], stack = true, append(stack, p.from...); p.test != nil {
						depend(p.test, d.Pos)
					}
				}
			}
		}
		for p := range seen {
			clean[p] = true
		}
		marks[t] = visited
	}
	for _, t := range w.program.Tallies {
		visit(t, Pos{})
	}
}
