package cexpr

import (
	"fmt"

	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/lang/syntax"
	"github.com/cqct/cqct/internal/stdlib"
	"github.com/cqct/cqct/internal/target"
)

// An Executor is a scope, and an Env, that really calls functions: on a thread of the target, with all their effects.
type Executor interface {
	// Untyped reports whether no debug info gives a function's type.
	Untyped(name string) bool

	// Execute returns the function's value, or nil if it has none.
	Execute(addr uint64, signature *ctype.Type, args []Argument) (*target.Object, error)
}

// An Argument is the bytes of a value to pass. A literal has its text as Pointee instead.
type Argument struct {
	Type           *ctype.Type
	Bytes, Pointee []byte
}

// Executes reports whether e really calls a function.
func (e *Expr) Executes() bool { return e.count(func(e *Expr) bool { return e.Op == Execute }) > 0 }

// callExpr checks any call. The result is the type of a cast that is applied to it, or nil.
func (c checker) callExpr(n *syntax.Node, result *ctype.Type) *Expr {
	callee, nodes := n.Kid[0], n.Kid[1].Slice()
	executor, executes := c.scope.(Executor)
	switch {
	case callee.Kind == syntax.Dot || callee.Kind == syntax.Arrow:
		return c.methodCall(callee, c.exprs(nodes))
	case callee.Kind == syntax.ID && (!executes || builtinArguments[callee.Name()] > 0):
		return c.call(callee.Name(), nodes)
	case !executes:
		fail("only a function that has a name can be called; a method can be, by an invariant in a file of C++")
	}
	function := c.expr(callee)
	if callee.Kind == syntax.ID && executor.Untyped(callee.Name()) {
		if result == nil {
			fail("%s has no debug info; cast the call to the type of its result, as in (int)%[1]s(...)", callee.Name())
		}
		function = c.convert(function, c.model.PointerTo(&ctype.Type{Kind: ctype.Func, Sub: result}))
	}
	return c.execution(function, c.exprs(nodes))
}

func (c checker) exprs(nodes []*syntax.Node) (all []*Expr) {
	for _, n := range nodes {
		all = append(all, c.expr(n))
	}
	return all
}

// methodCall checks x.name(args) and x->name(args).
func (c checker) methodCall(callee *syntax.Node, args []*Expr) *Expr {
	object, name := c.expr(callee.Kid[0]), callee.Kid[1].Name()
	if object.Type.Strip().Kind == ctype.Ptr {
		object = c.deref(object)
	} else if l := c.layout(object); l != nil && l.Kind >= stdlib.Pointer && l.Elem != nil && (callee.Kind == syntax.Arrow || object.Type.Strip().Rust != nil) {
		object = c.deref(object)
	}
	if c.layout(object) != nil {
		return c.libraryMethod(object, name, args...)
	}
	if _, executes := c.scope.(Executor); !executes {
		fail("only a function that has a name can be called; a method can be, by an invariant in a file of C++")
	}
	class := object.Type.Strip()
	if f, ok := class.Field(name); ok {
		return c.execution(c.member(object, f), args)
	}
	for _, owner := range append([]*ctype.Type{class}, class.Bases()...) {
		method := owner.Name + "::" + name
		s := must(c.scope.LookSym(method))
		if s == nil || s.Type.Strip().Kind != ctype.Func {
			continue
		}
		if params := s.Type.Strip().Params; len(params) == 0 || params[0].Name != "this" && len(params) == len(args) {
			return c.execution(c.name(method), args)
		}
		this := &Expr{Op: Address, Type: c.model.PointerTo(object.Type), A: object}
		e := c.execution(c.name(method), append([]*Expr{this}, args...))
		if call := e.innermostCall(); class.HasVtable() {
			call.Name, call.B = name, object
		}
		return e
	}
	fail("%s has no method %s with code of its own", class, name)
	return nil
}

// innermostCall returns the Execute in what execution has made.
func (e *Expr) innermostCall() *Expr {
	for e.Op != Execute {
		e = e.A
	}
	return e
}

func (c checker) execution(function *Expr, args []*Expr) *Expr {
	function = c.value(function)
	if t := function.Type.Strip(); t.Kind != ctype.Ptr || t.Sub.Strip().Kind != ctype.Func {
		fail("cannot call %s, which is no function", function.Type)
	}
	signature := function.Type.Strip().Sub.Strip()
	f := &Function{Name: "the function", Result: signature.Sub, Params: signature.Params}
	if len(f.Params) == 1 && f.Params[0].Type.Kind == ctype.Void {
		f.Params = nil
	}
	if len(args) < len(f.Params) {
		fail("the function takes %d arguments, and %d were given", len(f.Params), len(args))
	}
	e := &Expr{Op: Execute, Type: f.Result, A: function, Function: f}
	for i, arg := range args {
		if i < len(f.Params) && f.Params[i].Type.IsPinned() {
			fail("argument %d is a %s by value, and only the program can copy that", i+1, f.Params[i].Type)
		}
		e.Words = append(e.Words, c.argument(f, i, arg))
	}
	return c.referent(e)
}

// execute evaluates an Execute.
func (e *Expr) execute(env Env) (o target.Object, err error) {
	addr, err := e.A.Value(env)
	if err != nil {
		return o, err
	}
	if err := e.checkOverride(env); err != nil {
		return o, err
	}
	args := make([]Argument, len(e.Words))
	for i, word := range e.Words {
		if args[i], err = word.argument(env, e.A.rep()); err != nil {
			return o, err
		}
	}
	result, err := env.(Executor).Execute(addr, &ctype.Type{Kind: ctype.Func, Sub: e.Type, Params: e.Function.Params}, args)
	if result == nil {
		return target.Object{Type: e.Type, Held: &target.Bytes{}}, err
	}
	return *result, err
}

// checkOverride refuses a method of an object whose own class, or one on the way to it, has another of that name.
func (e *Expr) checkOverride(env Env) error {
	classes, ok := env.(target.Classifier)
	if e.B == nil || !ok {
		return nil
	}
	o, err := e.B.Object(env)
	if err != nil {
		return err
	}
	whole, err := classes.Dynamic(env, o)
	if err != nil {
		return err
	}
	for _, class := range append([]*ctype.Type{whole.Type.Strip()}, whole.Type.Bases()...) {
		if class.Name == o.Type.Strip().Name {
			break
		}
		if s, err := env.LookSym(class.Name + "::" + e.Name); s != nil || err != nil {
			return fmt.Errorf("the object is a %s, which has its own %s; cast it to that", class.Name, e.Name)
		}
	}
	return nil
}

func (e *Expr) argument(env Env, pointer ctype.Rep) (Argument, error) {
	switch {
	case e.Op == String:
		return Argument{Type: ctype.PointerTo(e.Type.Sub, pointer), Pointee: append([]byte(e.Name), 0)}, nil
	case !e.IsObject():
		bits, err := e.Value(env)
		return Argument{Type: e.Type, Bytes: ctype.NumberOf(e.Type.Strip(), bits).Bytes}, err
	}
	o, err := e.Object(env)
	if err != nil {
		return Argument{}, err
	}
	size, err := o.Type.Sizeof()
	if err != nil {
		return Argument{}, err
	}
	data := make([]byte, size)
	return Argument{Type: o.Type, Bytes: data}, o.In(env).Read(o.Addr, data)
}
