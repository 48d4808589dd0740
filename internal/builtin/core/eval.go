package core

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/cqct/cqct/internal/builtin/file"
	"github.com/cqct/cqct/internal/lang/compile"
	"github.com/cqct/cqct/internal/lang/interp"
	"github.com/cqct/cqct/internal/lang/syntax"
	"github.com/cqct/cqct/internal/lang/value"
)

func parse(c *interp.Call, name string) (*syntax.Node, error) {
	s := &syntax.Source{Name: name, Dir: ".", Text: slices.Clone(c.Bytes(0))}
	if c.Has(1) {
		s.Name = c.String(1)
	}
	if c.Has(2) {
		s.LineShift = int(int32(c.Args[2].N)) - 1
	}
	return c.Parse(s, syntax.Options{Computed: true})
}

// compileOrPrint compiles a unit. After a compile error it prints the message and returns nil.
func compileOrPrint(m *interp.Interp, n *syntax.Node, own bool) (value.Value, error) {
	unit, err := m.Compile(n, own)
	e, ok := errors.AsType[*compile.Error](err)
	if !ok || interp.Unwinding(err) {
		return unit, err
	}
	msg := e.Msg
	if !e.Expanding {
		msg = fmt.Sprintf("%s:%d: %s", e.Pos.File(), e.Pos.Line(), msg)
	}
	_, err = file.Print(m, []byte(strings.TrimSuffix(msg, "\n")+"\n"))
	return value.Nil, err
}

// evaluate compiles a unit and tail-calls it. The text is for the message if that fails.
func evaluate(c *interp.Call, n *syntax.Node, text string) (value.Value, error) {
	unit, err := compileOrPrint(c.Interp, n, true)
	if err != nil {
		return value.Nil, err
	}
	if unit.IsNil() {
		return value.Nil, errors.New("cannot compile " + text)
	}
	return c.Tail(unit)
}

var evaluation = []*interp.Builtin{
	interp.Def("eval(source: text, name?: text)", "Runs source as a top-level unit and returns the value of its last statement. It sees globals only.",
		`eval("6 * 7;") => 42`, func(c *interp.Call) (value.Value, error) {
			n, err := parse(c, "<eval-input>")
			if err != nil {
				return value.Nil, err
			}
			return evaluate(c, n, c.String(0))
		}).Counted(),
	interp.Def("parse(source: text, name?: text, line?: int) -> stx", "Returns the syntax of source, a list of statements.",
		`parse("a + 1;") => #[ #add(#id('a), #val(1)) ]`, func(c *interp.Call) (value.Value, error) {
			n, err := parse(c, "(stdin)")
			return value.Syntax(n), err
		}),
	interp.Def("compile(s: stx) -> closure", "Compiles syntax into a procedure of no arguments. After a compile error it prints the message and returns nil.",
		"compile(#'{ 6 * 7 })() => 42", func(c *interp.Call) (value.Value, error) { return compileOrPrint(c.Interp, c.Args[0].Syntax(), false) }),
	interp.Def("load(file: text)", "Runs a file that loadwhich finds, as eval would.",
		`applyk(load, list, list, ["none"]) => [ "cannot find none in load path" ]`, func(c *interp.Call) (value.Value, error) {
			path, ok := c.Which(c.String(0))
			if !ok {
				return value.Nil, fmt.Errorf("cannot find %s in load path", c.String(0))
			}
			s, err := c.ReadSource(path)
			if err != nil {
				return value.Nil, fmt.Errorf("cannot read %s: %w", path, err)
			}
			n, err := c.Parse(s, syntax.Options{})
			if err != nil {
				return value.Nil, err
			}
			return evaluate(c, n, path)
		}).Counted(),
	interp.Def("loadwhich(file: text) -> string", "Returns the path of a file on the load path, or nil. A name that starts with / or . is used as it is.",
		`loadwhich("none") => <nil>`, func(c *interp.Call) (value.Value, error) {
			if path, ok := c.Which(c.String(0)); ok {
				return value.String(path), nil
			}
			return value.Nil, nil
		}).Counted(),
	interp.Def("loadpath() -> list", "Returns a copy of the directories that load and @include <...> search before the built-in modules.",
		"islist(loadpath()) => 1", func(c *interp.Call) (value.Value, error) { return value.Map(c.Config.LoadPath, value.String), nil }),
	interp.Def("setloadpath(dirs: list)", "Replaces the load path.", `setloadpath(["a"]); loadpath() => [ "a" ]`, func(c *interp.Call) (value.Value, error) {
		dirs, err := value.Texts(c.Args[0].List().Items, "directories")
		if err != nil {
			return value.Nil, c.Wrong(0, "list of strings")
		}
		c.Config.LoadPath = dirs
		return value.Nil, nil
	}),
	interp.Def("gettoplevel(name: cid)", "Returns the value of a top-level variable.", "n = 3; gettoplevel('n) => 3",
		func(c *interp.Call) (value.Value, error) { return c.Global(c.Args[0].Cid()) }),
	interp.Def("settoplevel(name: cid, v)", "Sets a top-level variable, and returns v.", "settoplevel('n, 3); n => 3", func(c *interp.Call) (value.Value, error) {
		c.Define(c.Args[0].Cid().Name, c.Args[1], false)
		return c.Args[1], nil
	}),
}
