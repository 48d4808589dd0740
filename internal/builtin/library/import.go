package library

import (
	"slices"

	"github.com/cqct/cqct/internal/lang/interp"
	"github.com/cqct/cqct/internal/lang/syntax"
	"github.com/cqct/cqct/internal/lang/value"
)

// A spec is one argument of an import form.
type spec struct {
	library string
	as      string // the variable, or "" to bind every export
	export  string // or "" for the table of them all
}

func parseSpec(n *syntax.Node) (s spec, ok bool) {
	if !n.Is(syntax.Comma) {
		return spec{library: path(n)}, path(n) != ""
	}
	s.as, n = n.Kid[0].Name(), n.Kid[1]
	// The dot of a/b.x binds more tightly than the slash.
	if n.Is(syntax.Div) && n.Kid[1].Is(syntax.Dot) {
		s.export, n = n.Kid[1].Kid[1].Name(), syntax.New(n, syntax.Div, n.Kid[0], n.Kid[1].Kid[0])
	} else if n.Is(syntax.Dot) {
		s.export, n = n.Kid[1].Name(), n.Kid[0]
	}
	s.library = path(n)
	return s, s.as != "" && s.library != ""
}

func call(at *syntax.Node, run func(*interp.Call) (value.Value, error), args ...*syntax.Node) *syntax.Node {
	return syntax.New(at, syntax.Call, syntax.NewVal(at, interp.Func("import", run)), syntax.NewList(at, args...))
}

func assign(at *syntax.Node, name string, e *syntax.Node) *syntax.Node {
	return syntax.New(at, syntax.G, syntax.NewID(at, name), e)
}

func block(at *syntax.Node, names []string, statements []*syntax.Node) *syntax.Node {
	var locals []*syntax.Node
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		locals = append(locals, syntax.NewID(at, name))
	}
	return syntax.New(at, syntax.Block, syntax.NewList(at, locals...), syntax.NewList(at, statements...))
}

// fetch returns an expression for one export, or with "" for a new table of them all.
func (lib *library) fetch(use *syntax.Node, export string) *syntax.Node {
	return call(use, func(c *interp.Call) (value.Value, error) {
		m := c.Interp
		values, err := lib.run(m, use)
		if err != nil {
			return value.Nil, err
		}
		if export == "" {
			return values.Copy().Value(), nil
		}
		return m.Look(values, m.Cid(export))
	})
}

// bind returns the names that an import form binds, and the statements that do it by way of set.
func (l *loader) bind(use *syntax.Node, set func(at *syntax.Node, name string, e *syntax.Node) *syntax.Node) (names []string, code []*syntax.Node, err error) {
	for n := range use.Kid[1].Items() {
		s, ok := parseSpec(n)
		if !ok {
			return nil, nil, failure(use, "bad import specification")
		}
		lib, err := l.find(use, s.library)
		switch {
		case err != nil:
			return nil, nil, err
		case s.export != "" && !slices.Contains(lib.exports, s.export):
			return nil, nil, failure(use, "attempt to import non-exported symbol %s from %s", s.export, s.library)
		case s.as != "":
			names, code = append(names, s.as), append(code, set(use, s.as, lib.fetch(use, s.export)))
			continue
		}
		code = append(code, lib.fetch(use, "")) // it runs even if it exports nothing
		for _, export := range lib.exports {
			names, code = append(names, export), append(code, set(use, export, lib.fetch(use, export)))
		}
	}
	return names, code, nil
}

func (l *loader) withImports(use *syntax.Node) (*syntax.Node, error) {
	names, code, err := l.bind(use, assign)
	return block(use, names, append(code, use.Kid[2])), err
}

func (l *loader) importGlobals(use *syntax.Node) (*syntax.Node, error) {
	_, code, err := l.bind(use, func(at *syntax.Node, name string, e *syntax.Node) *syntax.Node {
		// An assignment might find a local of the same name.
		return syntax.NewList(at, syntax.New(at, syntax.Global, syntax.NewList(at, syntax.NewID(at, name))),
			call(at, func(c *interp.Call) (value.Value, error) {
				c.Define(name, c.Args[0], false)
				return value.Nil, nil
			}, e))
	})
	return syntax.NewList(use, append(code, syntax.New(use, syntax.Nil))...), err
}

func (l *loader) importObject(use *syntax.Node) (*syntax.Node, error) {
	name := path(use.Kid[1].Kid[0])
	if name == "" {
		return nil, failure(use, "bad import specification")
	}
	lib, err := l.find(use, name)
	if err != nil {
		return nil, err
	}
	return lib.fetch(use, ""), nil
}
