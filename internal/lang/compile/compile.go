package compile

import (
	"fmt"

	"github.com/cqct/cqct/internal/lang/syntax"
)

// An Env is the top level as the compiler sees it.
type Env interface {
	// Defined reports whether an assignment to name means the top-level variable.
	Defined(name string) bool
	// Create makes a top-level variable unless it exists.
	Create(name string)
	// NextTag numbers an untagged struct, union or enum.
	NextTag() int
	// Macro returns the macro of that name, or nil.
	Macro(name string) *Macro
	// DefineMacro records a macro, given the unit that evaluates to its function.
	DefineMacro(name string, m Macro, unit *Func) error
	// Warn reports something suspicious.
	Warn(pos syntax.Pos, text string)
}

// A Macro rewrites the uses of a name.
type Macro struct {
	Params   int  // not counting the rest
	Variadic bool // there may be more
	Block    bool // a block must follow

	// Expand gets the Mcall node, whose shape has been checked.
	Expand func(use *syntax.Node) (*syntax.Node, error)
}

// An Error is a compile error.
type Error struct {
	Pos syntax.Pos
	Msg string

	// Expanding is set for an error in macro expansion; Cause is then what the macro returned, if anything.
	Expanding bool
	Cause     error
}

func (e *Error) Error() string { return e.Msg }
func (e *Error) Unwrap() error { return e.Cause }

func fail(n *syntax.Node, format string, args ...any) {
	e := &Error{Msg: fmt.Sprintf(format, args...)}
	if n != nil {
		e.Pos = n.Pos()
	}
	panic(e)
}

// Unit compiles a list of statements, or a single one, into a function of no
// arguments. If own is set, the tree is a parser's and Unit may change it.
// The error is an *Error.
func Unit(n *syntax.Node, env Env, own bool) (f *Func, err error) {
	defer func() {
		switch e := recover().(type) {
		case nil:
		case *Error:
			err = e
		default:
			panic(e)
		}
	}()
	if !own {
		n = clone(n, syntax.Pos{}, 0)
	}
	x := expander{env: env}
	return generate(x.expand(n), env), nil
}

func generate(n *syntax.Node, env Env) *Func {
	u, top := resolve(n, env)
	f := u.function(top, "toplevel", n)
	for _, name := range u.created {
		env.Create(name)
	}
	return f
}

// name returns the name of what must be an identifier, a child of parent.
func name(parent, id *syntax.Node) string {
	if !id.Is(syntax.ID) {
		malformed(parent)
	}
	return id.Name()
}

// items returns the elements of what must be a list, a child of parent.
func items(parent, list *syntax.Node) []*syntax.Node {
	if !list.IsList() {
		malformed(parent)
	}
	all := list.Slice()
	for _, n := range all {
		if n == nil {
			malformed(parent)
		}
	}
	return all
}

// malformed reports a tree that a macro built and the parser never would.
func malformed(n *syntax.Node) { fail(n, "malformed %s syntax", n.KindName()) }
