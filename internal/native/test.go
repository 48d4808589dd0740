// Package native evaluates the invariants that are written in C: expressions, and files that the user's compiler builds.
//
// A file becomes a shared library that is never loaded as one: it is linked here against the running program, statics and
// all. Its function check is then called by an expression, as the program's own functions are. Each call is made in a sandbox,
// in a copy of the process.
package native

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/cqct/cqct/internal/cexpr"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/debuginfo"
	"github.com/cqct/cqct/internal/debuginfo/dwarf"
	"github.com/cqct/cqct/internal/stdlib"
	"github.com/cqct/cqct/internal/suggest"
	"github.com/cqct/cqct/internal/target"
)

// A Failure says how an invariant was found to be broken.
type Failure struct {
	Message string
	Endless bool
}

func (f *Failure) Error() string { return f.Message }

// An Evaluator has some invariants, and what it has learnt in checking them.
type Evaluator struct {
	// Flags are for the compiler. If they are nil, a compile_commands.json is looked for.
	Flags []string

	// Limit, unless it is 0, is for how long a call may run before it is taken not to end.
	Limit time.Duration

	// Output is what the latest check has printed, if it failed and was not hasty.
	Output string

	// Spent is the CPU time that the copies have used.
	Spent time.Duration

	tests    []*test
	longest  time.Duration // of the calls that have returned
	programs map[*debuginfo.Module]*program
}

// A test is one invariant.
type test struct {
	text, path string // it has one of them

	objects  map[string]*object // by the files of the program and of WHERE
	compiled map[*debuginfo.Place]*cexpr.Expr
}

// AddExpression adds an invariant that holds if it is not 0, and reads nothing unmapped.
func (e *Evaluator) AddExpression(text string) {
	e.tests = append(e.tests, &test{text: text, compiled: map[*debuginfo.Place]*cexpr.Expr{}})
}

// AddFile adds one that is a file of C or C++.
func (e *Evaluator) AddFile(path string) {
	e.tests = append(e.tests, &test{path: path, objects: map[string]*object{}, compiled: map[*debuginfo.Place]*cexpr.Expr{}})
}

// Plain returns all the invariants as one expression, if they are expressions.
func (e *Evaluator) Plain() (text string, ok bool) {
	var parts []string
	for _, t := range e.tests {
		if t.path != "" {
			return "", false
		}
		parts = append(parts, "("+t.text+")")
	}
	if len(parts) == 1 {
		return e.tests[0].text, true
	}
	return strings.Join(parts, " && "), len(parts) > 0
}

// Calls reports whether any of them calls a function at a place. One that cannot be compiled does not.
func (e *Evaluator) Calls(place *debuginfo.Place) bool {
	for _, t := range e.tests {
		if expr, err := e.compile(t, place); err == nil && expr.Calls() > 0 {
			return true
		}
	}
	return false
}

// Longest returns the most CPU time that a call has needed to return.
func (e *Evaluator) Longest() time.Duration { return e.longest }

// Check evaluates the invariants at a frame, and then also, unless it is nil, calls script. While that runs, the target's
// functions are called in a copy. With hasty set, a call is taken not to end once it has run far longer than any has needed.
func (e *Evaluator) Check(f *control.Frame, hasty bool, script func() error) (err error) {
	s := &session{Evaluator: e, Frame: f, hasty: hasty}
	defer func() {
		s.keepOutput(err)
		err = errors.Join(err, s.close())
		s.passOnReads()
	}()
	for _, t := range e.tests {
		if err := s.test(t); err != nil {
			return err
		}
	}
	if script == nil {
		return nil
	}
	if err := s.close(); err != nil {
		return err
	}
	f.Target.Elsewhere = s.callForScript
	defer func() { f.Target.Elsewhere = nil }()
	return script()
}

func (s *session) test(t *test) error {
	expr, err := s.compile(t, s.Place)
	if err != nil {
		return err
	}
	switch holds, err := expr.Value(s); {
	case target.IsFault(err), stdlib.IsFinding(err):
		return &Failure{Message: err.Error()}
	case err != nil || holds != 0:
		return err
	case t.path != "":
		return &Failure{Message: "check returned 0"}
	}
	return &Failure{Message: t.text + " is false"}
}

// A scope is a place at which functions can be called.
type scope struct {
	*debuginfo.Place
	check *cexpr.Function // of a file, which is called by the name entry
}

const entry = "cqct_check"

func (e *Evaluator) compile(t *test, place *debuginfo.Place) (expr *cexpr.Expr, err error) {
	if expr = t.compiled[place]; expr != nil {
		return expr, nil
	}
	s, text := scope{Place: place}, t.text
	if t.path != "" {
		if s.check, text, err = e.callOf(t, place); err != nil {
			return nil, err
		}
	}
	if expr, err = cexpr.CompileTest(text, s); err != nil {
		return nil, err
	}
	if expr.Assigns() {
		return nil, fmt.Errorf("%q would change the program; a comparison is ==", text)
	}
	t.compiled[place] = expr
	return expr, nil
}

// Function implements cexpr.Linker. The Ref of one of the program's is its address.
func (s scope) Function(name string) (*cexpr.Function, error) {
	if name == entry && s.check != nil {
		return s.check, nil
	}
	v, err := s.Variable(name)
	switch {
	case err != nil:
		return nil, err
	case v == nil && s.Module != nil && s.Module.FunctionSites(name) != nil, v != nil && v.Type.Kind == ctype.Func && (v.Missing != nil || !v.Fixed):
		return nil, optimisedAway(name)
	case v == nil:
		return nil, target.NoSymbol(s, name)
	case v.Type.Strip().Kind != ctype.Func:
		return nil, fmt.Errorf("%s is not a function; only one that has a name can be called", name)
	}
	start := v.Module.PlaceAt(v.Addr)
	described := start.Function()
	if !described.Valid() || described.InAssembly() || v.Module.SiteAtEntry(v.Addr).Indirect || isIndirect(v.Module, name) {
		return nil, suggest.Text(fmt.Errorf("%s has no debug info, so its type is not known", name), "declare it and call it in a file of C")
	}
	if files := filesOf(v.Module, name); len(files) > 1 && start.Unit != s.Unit && described.Inherited(dwarf.AttrExternal).N == 0 {
		return nil, fmt.Errorf("%s is ambiguous: it is static in each of %s", name, strings.Join(files, " and "))
	}
	signature := v.Type.Strip()
	f := &cexpr.Function{Name: name, Result: signature.Sub, Params: parameters(signature), Variadic: described.Variadic(), Ref: v.Addr}
	return f, callable(start, name)
}

func parameters(signature *ctype.Type) []ctype.Field {
	if p := signature.Params; len(p) == 1 && p[0].Type.Kind == ctype.Void {
		return nil
	}
	return signature.Params
}

// callOf returns a file's function check, whose Ref is the object, and an expression that calls it with a place's variables.
func (e *Evaluator) callOf(t *test, place *debuginfo.Place) (f *cexpr.Function, call string, err error) {
	files := place.Modules()[0].Path
	if m := place.Module; m != nil && m.File != nil {
		files += m.Path + string(m.File.BuildID())
	}
	o := t.objects[files]
	if o == nil {
		if o, err = compile(t.path, e.Flags, place); err != nil {
			return nil, "", err
		}
		if _, err := o.check(); err != nil {
			return nil, "", err
		}
		if err := o.agrees(place); err != nil {
			return nil, "", err
		}
		t.objects[files] = o
	}
	v, err := o.check()
	if err != nil {
		return nil, "", err
	}
	f = &cexpr.Function{Name: "check", Result: v.Type.Strip().Sub, Params: parameters(v.Type.Strip()), Ref: o}
	if result := f.Result.Strip(); result.Kind != ctype.Void && (!result.Rep.IsInt() || result.Kind == ctype.Ptr) {
		return nil, "", fmt.Errorf("check in %s returns %s; it must return void, int or bool", t.path, f.Result)
	}
	var names []string
	for i, p := range o.program.PlaceAt(v.Addr).Function().Parameters() {
		name, err := o.argument(p.Name(), f.Params[i].Type, place)
		if err != nil {
			return nil, "", err
		}
		names = append(names, name)
	}
	return f, entry + "(" + strings.Join(names, ", ") + ")", nil
}

func (o *object) check() (*debuginfo.Variable, error) {
	v, err := o.program.Variable("check")
	if err == nil && (v == nil || v.Type.Strip().Kind != ctype.Func || !v.Fixed || v.Missing != nil) {
		err = suggest.Text(fmt.Errorf("%s does not define check", o.path), "it needs a function such as void check(void) { ... }, which is not static or inline")
	}
	return v, err
}

// argument returns an expression for the variable at a place that a parameter stands for, if their types agree.
func (o *object) argument(name string, own *ctype.Type, place *debuginfo.Place) (string, error) {
	if name == "" {
		return "", fmt.Errorf("a parameter of check in %s has no name, so it stands for no variable", o.path)
	}
	if known, _ := place.LookSym(name); known == nil && name == "self" {
		name = "this"
	}
	variable, err := cexpr.Compile(name, place)
	if err != nil {
		return "", fmt.Errorf("the parameter %s of check stands for no variable in %s: %w", name, place.Name(), err)
	}
	want, has := own.Strip(), variable.Type.Strip()
	if want.Reference {
		want = want.Sub.Strip()
	}
	if variable.Op == cexpr.Deref && want.Kind == ctype.Ptr && has.Kind != ctype.Ptr { // C has only a pointer for a reference
		name, has = "&"+name, place.Model().PointerTo(has)
	}
	if has.Kind == ctype.Array && want.Kind == ctype.Ptr {
		has = place.Model().PointerTo(has.Sub)
	}
	mismatch := fmt.Errorf("the parameter %s of check is %s, and the program's %s is %s", name, own, name, variable.Type)
	pointers := want.Kind == ctype.Ptr && has.Kind == ctype.Ptr
	if pointers {
		want, has = want.Sub.Strip(), has.Sub.Strip()
	}
	_, derives := has.BaseClass(want)
	switch {
	case derives, pointers && (want.Kind == ctype.Void || has.Kind == ctype.Void):
		return name, nil
	case want.IsAggregate() != has.IsAggregate(), (want.Kind == ctype.Ptr) != (has.Kind == ctype.Ptr):
		return "", mismatch
	case !pointers && !own.Strip().Reference && !want.IsAggregate(): // it is converted
		return name, nil
	}
	c := &comparison{path: o.path, seen: map[[2]*ctype.Type]bool{}}
	return name, c.types(name, want, has)
}
