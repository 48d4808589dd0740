package rapid

import "slices"

// A File is a parsed program.
type File struct {
	Macros  []*Macro
	Network *Macro
}

// A Macro is a macro, or the network.
type Macro struct {
	Pos
	Name   string
	Params []*Param
	Body   *Stmt
}

// A Param declares a name. Its type is spelt as in the source, with any brackets at the end.
type Param struct {
	Pos
	Type, Name string
	Init       *Expr
}

// A Stmt is a statement. Op is its keyword, or one of:
//
//	"{"     a block, or with no Body the empty statement
//	"expr"  X;
//	"var"   a declaration of Vars
//	"="     Name = X;
//	"call"  Name(Args);
//
// Body holds the parts of a block, the arms of an either or an if, or the body of a loop, whose variable is Vars[0].
type Stmt struct {
	Pos
	Op, Name string
	X        *Expr
	Args     []*Expr
	Vars     []*Param
	Body     []*Stmt
}

// An Expr is an expression. Op is its operator, applied to one or two Args, or its keyword, or one of:
//
//	"const"  Value
//	"name"   Name
//	"."      Args[0].Name(Args[1:])
//	"{"      an array of Args
type Expr struct {
	Pos
	Op, Name string
	Value    any
	Args     []*Expr
}

// Contains reports whether the expression or any part of it satisfies f.
func (e *Expr) Contains(f func(*Expr) bool) bool {
	return f(e) || slices.ContainsFunc(e.Args, func(part *Expr) bool { return part.Contains(f) })
}

// Contains reports whether the statement or any inside it satisfies f.
func (s *Stmt) Contains(f func(*Stmt) bool) bool {
	return f(s) || slices.ContainsFunc(s.Body, func(part *Stmt) bool { return part.Contains(f) })
}
