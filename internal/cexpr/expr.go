// Package cexpr resolves plain C against a scope into a typed tree, and
// evaluates it. Breakpoint conditions, check -e and frame.eval all come here.
package cexpr

import (
	"errors"
	"fmt"
	"strings"

	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/lang/syntax"
	"github.com/cqct/cqct/internal/stdlib"
	"github.com/cqct/cqct/internal/suggest"
	"github.com/cqct/cqct/internal/target"
)

// An Expr is a node of the tree. Every conversion in it is explicit or part of a Plan.
type Expr struct {
	Op      Op
	Type    *ctype.Type
	A, B, C *Expr

	Bits  uint64      // of a Const
	Name  string      // of a Var or a Call; the text of a String
	Field ctype.Field // of a Member
	Plan  ctype.Plan  // of a Binary or an Update

	// Of an Invoke: the function, and the arguments, numbered as by target.StackWords. A word that is not used is nil.
	Function *Function
	Words    []*Expr // of an Execute, simply the arguments

	Method *stdlib.Method // of a Library
	Layout *stdlib.Layout // of a Text
}

// An Op says what an Expr does.
type Op uint8

// The operations. Those up to Element give an object, and the rest a scalar.
const (
	Var     Op = iota
	String     // a literal, which only a call can take
	Deref      // *A
	Member     // A.Field
	Library    // a method or an operator of object A, which is of the standard library, with the operand B
	Execute    // what the function at A returns; B is the object, if it may have a method of its own by that Name
	Element    // A[B], where A is an array
	Const
	Load    // the value of object A
	Address // of object A
	Convert // A, to Type; A may be an object of a wide type
	Negate
	Complement
	Not
	Binary
	And
	Or
	Cond
	Comma
	Assign  // A = B
	Update  // A op= B; with Bits set, the value is the old one
	Call    // strlen, strcmp or strncmp, worked out by us
	Checked // subscript A, which must be less than B plus Bits
	Text    // the characters of object A, which only a Library or an Order can take
	Order   // of the strings A and B: -1, 0 or 1
	Invoke  // a function of the program's; if that has no result, the value is 1
)

// IsObject reports whether e gives an object and not a scalar.
func (e *Expr) IsObject() bool { return e.Op <= Element }

// Assigns reports whether e, which may be nil, changes the program.
func (e *Expr) Assigns() bool {
	return e.count(func(e *Expr) bool { return e.Op == Assign || e.Op == Update }) > 0
}

// AssignsTo reports whether e assigns to a variable whose name has some prefix.
func (e *Expr) AssignsTo(prefix string) bool {
	return e.count(func(e *Expr) bool {
		return (e.Op == Assign || e.Op == Update) && e.A.Op == Var && strings.HasPrefix(e.A.Name, prefix)
	}) > 0
}

// count returns how many nodes of e, which may be nil, are of some kind.
func (e *Expr) count(is func(*Expr) bool) (n int) {
	if e == nil {
		return 0
	}
	if is(e) {
		n++
	}
	for _, part := range append([]*Expr{e.A, e.B, e.C}, e.Words...) {
		n += part.count(is)
	}
	return n
}

// Compile reads an expression whose names are those of scope. Only their types are looked at.
func Compile(text string, scope target.Names) (e *Expr, err error) {
	if text, err = preprocess(text, scope); err != nil {
		return nil, err
	}
	n, err := syntax.ParseC(&syntax.Source{Name: "expression", Text: []byte(text)}, func(name string) bool {
		if s, _ := scope.LookSym(name); s != nil {
			return false
		}
		return typedef(scope, name) != nil
	})
	if s, ok := errors.AsType[*syntax.Error](err); ok {
		return nil, suggest.Text(fmt.Errorf("%s at column %d of %q", s.Msg, s.Pos.Column(), text), s.Hint)
	}
	defer catch(&err)
	c := checker{scope, scope.Model()}
	return c.expr(n), nil
}

// catch, deferred, turns a failure into an error.
func catch(err *error) {
	switch f := recover().(type) {
	case nil:
	case failure:
		*err = f.error
	default:
		panic(f)
	}
}

// CompileTest is Compile for a condition, whose value is 0 or 1.
func CompileTest(text string, scope target.Names) (e *Expr, err error) {
	if e, err = Compile(text, scope); err != nil {
		return nil, err
	}
	defer catch(&err)
	c := checker{scope, scope.Model()}
	if l := c.layout(e); l != nil && l.Kind > stdlib.Map || e.Type.PointsToMember() {
		e = c.condition(e)
	}
	if e = c.decay(e); !e.Type.Strip().IsScalar() {
		return nil, fmt.Errorf("%q has type %s, which is neither true nor false", text, e.Type)
	}
	return &Expr{Op: Convert, Type: c.model.Bases[ctype.Bool], A: e}, nil
}

// CompileType reads the name of a type, such as "struct Item *".
func CompileType(text string, scope target.Names) (*ctype.Type, error) {
	e, err := Compile("*("+text+" *)0", scope)
	if err != nil {
		return nil, err
	}
	return e.Type, nil
}

// typedef finds a type by its bare name. The standard integer names work even if the program does not use them.
func typedef(scope target.Names, name string) *ctype.Type {
	t, _ := scope.LookType(ctype.Typedef, name)
	if t == nil && name == "bool" {
		return scope.Model().Bases[ctype.Bool]
	}
	if fixed, ok := strings.CutSuffix(name, "_t"); t == nil && ok {
		return scope.Model().FixedWidth(strings.Replace(fixed, "size", "uintptr", 1))
	}
	return t
}
