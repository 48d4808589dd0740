package compile

import "github.com/cqct/cqct/internal/lang/syntax"

// A unit holds what name resolution found out.
type unit struct {
	env      Env
	created  []string // the top-level variables that the unit makes
	creates  map[string]bool
	scopes   map[*syntax.Node]*scope // by the node that opens each
	switches map[*syntax.Node][]*label
	labels   map[*syntax.Node]*label // of case, default and @match nodes
	operands map[*syntax.Node]*operands
	vars     []*variable

	assignments, references []use
}

type function struct {
	parent   *function
	params   *scope
	vars     int
	rest     bool
	labels   map[string]*label
	captures []*variable
	callsCC  bool
}

type scope struct {
	parent   *scope
	fn       *function
	receives bool // implicit locals
	loops    int  // how many of fn's loops enclose it
	names    map[string]*variable
	vars     []*variable
}

type variable struct {
	name            string
	at              *syntax.Node
	scope           *scope
	reg             int
	param, implicit bool
	read, captured  bool
	writes          int // an assignment inside a further loop counts twice
}

// A use is an identifier that is read or assigned.
type use struct {
	id    *syntax.Node
	scope *scope
	loops int
}

// A label is the target of jumps.
type label struct {
	node    *syntax.Node
	scope   *scope
	pattern *Pattern
	used    bool

	placed  bool
	pc      int
	pending []int // jumps generated before it was placed
}

func (s *scope) lookup(name string) *variable {
	for ; s != nil; s = s.parent {
		if v := s.names[name]; v != nil {
			return v
		}
	}
	return nil
}

// block returns the innermost scope that can take new variables, or nil at top level.
func (s *scope) block() *scope {
	for s != nil && !s.receives {
		s = s.parent
	}
	return s
}

// boxed reports whether v lives on the heap. In a function that captures
// continuations, that keeps each entry to a block apart.
func (v *variable) boxed() bool { return v.captured || v.scope.fn.callsCC && v.writes > 0 }

// shared reports whether v's register belongs in Func.Shared. A variable that
// is assigned once on each pass of a loop is better restored, since the loop
// may have moved on to a fresh one.
func (v *variable) shared() bool { return !v.boxed() && v.writes > min(v.scope.loops, 1) }

func (u *unit) declare(s *scope, id *syntax.Node) *variable {
	v := &variable{name: id.Name(), at: id, scope: s, reg: s.fn.vars}
	if s.fn.vars++; s.names == nil {
		s.names = map[string]*variable{}
	}
	s.names[v.name], s.vars, u.vars = v, append(s.vars, v), append(u.vars, v)
	return v
}

func (u *unit) create(name string) {
	if !u.creates[name] {
		u.creates[name], u.created = true, append(u.created, name)
	}
}

func (u *unit) topLevel(name string) bool { return u.creates[name] || u.env.Defined(name) }

// bind gives each assignment and then each reference its variable.
func (u *unit) bind() {
	for _, a := range u.assignments {
		if a.scope.block() == nil && a.scope.lookup(a.id.Name()) == nil {
			u.create(a.id.Name())
		}
	}
	for _, a := range u.assignments {
		v := a.scope.lookup(a.id.Name())
		if v == nil && !u.topLevel(a.id.Name()) {
			v = u.declare(a.scope.block(), a.id)
			v.implicit = true
			u.warn(a.id, "assignment to unbound variable: ")
		}
		if v != nil {
			v.writes += 1 + min(max(a.loops-v.scope.loops, 0), 1)
			v.captured = v.captured || v.scope.fn != a.scope.fn
		}
	}
	for _, r := range u.references {
		if v := r.scope.lookup(r.id.Name()); v != nil {
			v.read, v.captured = true, v.captured || v.scope.fn != r.scope.fn
		} else if !u.topLevel(r.id.Name()) {
			u.warn(r.id, UnboundReference)
		}
	}
	for _, v := range u.vars {
		switch {
		case v.param || v.implicit:
		case !v.read && v.writes == 0:
			u.warn(v.at, "unused variable: ")
		case !v.read:
			u.warn(v.at, "variable defined but not referenced: ")
		case v.writes == 0:
			u.warn(v.at, "variable referenced but not defined: ")
		}
	}
}

// UnboundReference starts the warning, and the error, about a name that is no variable.
const UnboundReference = "reference to unbound variable: "

func (u *unit) warn(id *syntax.Node, text string) {
	if id.Name() != "_" {
		u.env.Warn(id.Pos(), text+id.Name())
	}
}
