// Package library has the macros that define and import libraries.
package library

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"github.com/cqct/cqct/internal/lang/compile"
	"github.com/cqct/cqct/internal/lang/interp"
	"github.com/cqct/cqct/internal/lang/syntax"
	"github.com/cqct/cqct/internal/lang/value"
)

// Library defines the macros.
var Library = &interp.Library{Topic: "Libraries", Setup: func(m *interp.Interp) {
	l := &loader{m: m, inline: map[string]*syntax.Node{}, compiled: map[string]*library{}, compiling: map[string]bool{}}
	m.SetMacro("library", compile.Macro{Params: 1, Block: true, Expand: l.define})
	m.SetMacro("with_imports", compile.Macro{Variadic: true, Block: true, Expand: l.withImports})
	m.SetMacro("import_globals", compile.Macro{Variadic: true, Expand: l.importGlobals})
	m.SetMacro("import_object", compile.Macro{Params: 1, Expand: l.importObject})
	m.SetMacro("add_loadpath", l.setting(func(use *syntax.Node, dir value.Value) error {
		if dir.Kind() != value.KString {
			return failure(use, "@add_loadpath needs a string")
		}
		m.Config.LoadPath = append(slices.Clip(m.Config.LoadPath), dir.Str().String())
		return nil
	}))
	m.SetMacro("reload_imports", l.setting(func(_ *syntax.Node, on value.Value) error {
		l.reload = on.True()
		return nil
	}))
	for _, name := range []string{"import", "export"} { // a library takes its own out before it is expanded
		m.SetMacro(name, compile.Macro{Variadic: true, Expand: func(use *syntax.Node) (*syntax.Node, error) {
			return nil, failure(use, "@%s statements not allowed outside of libraries", name)
		}})
	}
}}

// A loader finds and compiles the libraries of one interpreter.
type loader struct {
	m         *interp.Interp
	inline    map[string]*syntax.Node
	compiled  map[string]*library
	compiling map[string]bool
	reload    bool
}

// A library is compiled when an import of it is expanded, and runs when one is executed.
type library struct {
	name    string
	exports []string
	body    value.Value  // returns the table of exports
	values  *value.Table // nil until it has
	running bool
}

func failure(at *syntax.Node, format string, args ...any) error {
	return fmt.Errorf("error: %s:%d: %w", at.Pos().File(), at.Pos().Line(), fmt.Errorf(format, args...))
}

// path returns the library name that n spells, such as a/b, or "".
func path(n *syntax.Node) string {
	if n.Is(syntax.Div) && path(n.Kid[0]) != "" && n.Kid[1].Is(syntax.ID) {
		return path(n.Kid[0]) + "/" + n.Kid[1].Name()
	}
	return n.Name()
}

func (l *loader) define(use *syntax.Node) (*syntax.Node, error) {
	name := path(use.Kid[1].Kid[0])
	if name == "" {
		return nil, failure(use, "bad library name")
	}
	l.inline[name] = use.Kid[2]
	delete(l.compiled, name)
	return syntax.New(use, syntax.Nil), nil
}

// setting makes a macro that evaluates its argument while it is expanded.
func (l *loader) setting(set func(use *syntax.Node, v value.Value) error) compile.Macro {
	return compile.Macro{Params: 1, Expand: func(use *syntax.Node) (*syntax.Node, error) {
		v, err := l.m.Compile(use.Kid[1].Kid[0], false)
		if err == nil {
			v, err = l.m.Try(v)
		}
		if err == nil {
			err = set(use, v)
		}
		return syntax.New(use, syntax.Nil), err
	}}
}

// source returns the block of a library, or nil if there is none.
func (l *loader) source(name string) (*syntax.Node, error) {
	found, ok := l.m.Which(name + ".cql")
	if !ok {
		return l.inline[name], nil
	}
	s, err := l.m.ReadSource(found)
	if err != nil {
		return nil, err
	}
	text := bytes.TrimPrefix(s.Text, []byte("\uFEFF"))
	if bytes.HasPrefix(text, []byte("#!")) {
		copy(text, "//")
	}
	s.Text = slices.Concat([]byte("{"), text, []byte("\n}"))
	unit, err := l.m.Parse(s, syntax.Options{})
	if err != nil {
		return nil, err
	}
	if len(unit.Slice()) != 1 {
		return nil, fmt.Errorf("%s has an unmatched }", found)
	}
	return unit.Kid[0], nil
}

// find returns the named library, compiled.
func (l *loader) find(use *syntax.Node, name string) (*library, error) {
	if l.compiling[name] {
		return nil, failure(use, "recursive dependency encountered in library %s", name)
	}
	if lib := l.compiled[name]; lib != nil && !l.reload {
		return lib, nil
	}
	block, err := l.source(name)
	if err != nil {
		return nil, failure(use, "could not load library %s: %v", name, err)
	}
	if block == nil {
		return nil, failure(use, "could not load library %s", name)
	}
	l.compiling[name] = true
	defer delete(l.compiling, name)
	lib := &library{name: name}
	if block, err = l.rewrite(lib, block); err != nil {
		return nil, err
	}
	lib.body, err = l.m.Compile(block, false)
	if e, ok := errors.AsType[*compile.Error](err); ok && e.Cause == nil {
		return nil, failure(use, "could not load library %s: %s:%d: %s", name, e.Pos.File(), e.Pos.Line(), e.Msg)
	}
	if err == nil {
		l.compiled[name] = lib
	}
	return lib, err
}

// rewrite turns the block of a library into one that binds the imports first and yields the exports last.
func (l *loader) rewrite(lib *library, scope *syntax.Node) (*syntax.Node, error) {
	locals, statements := []string(nil), scope
	if scope.Is(syntax.Scope) && scope.Kid[0].Is(syntax.Block) {
		statements = scope.Kid[0].Kid[1]
		for id := range scope.Kid[0].Kid[0].Items() {
			locals = append(locals, id.Name())
		}
	}
	var imports, body, entries []*syntax.Node
	for s := range statements.Items() {
		switch form := s.Is(syntax.Mcall) && s.Kid[2] == nil; {
		case form && s.Kid[0].Name() == "import":
			names, code, err := l.bind(s, assign)
			if err != nil {
				return nil, err
			}
			locals, imports = append(locals, names...), append(imports, code...)
		case form && s.Kid[0].Name() == "export":
			for id := range s.Kid[1].Items() {
				if !id.Is(syntax.ID) {
					return nil, failure(s, "bad export specification")
				}
				lib.exports = append(lib.exports, id.Name())
				entries = append(entries, syntax.NewList(s, syntax.NewVal(s, syntax.Cid(id.Name())), id))
			}
		default:
			body = append(body, s)
		}
	}
	exports := syntax.New(scope, syntax.Tab, syntax.NewList(scope, entries...))
	return syntax.New(scope, syntax.Scope, block(scope, append(locals, lib.exports...), append(append(imports, body...), exports))), nil
}

// run runs the body unless that has been done, and returns the exports.
func (lib *library) run(m *interp.Interp, use *syntax.Node) (*value.Table, error) {
	if lib.values != nil {
		return lib.values, nil
	}
	if lib.running {
		return nil, failure(use, "recursive dependency encountered in library %s", lib.name)
	}
	lib.running = true
	v, err := m.Try(lib.body)
	lib.running = false
	switch {
	case interp.Unwinding(err):
		return nil, err
	case err != nil:
		return nil, failure(use, "could not load library %s: %w", lib.name, err)
	case v.Kind() != value.KTable:
		return nil, failure(use, "could not load library %s: its body returned early", lib.name)
	}
	lib.values = v.Table()
	return lib.values, nil
}
