// Package stx has the built-ins for syntax objects.
package stx

import (
	"errors"
	"fmt"
	"slices"

	"github.com/cqct/cqct/internal/builtin/file"
	"github.com/cqct/cqct/internal/lang/interp"
	"github.com/cqct/cqct/internal/lang/syntax"
	"github.com/cqct/cqct/internal/lang/value"
)

// Library is the built-ins of this package.
var Library = &interp.Library{Topic: "Syntax objects", Builtins: slices.Concat(nodes, lists)}

// symbols counts the identifiers that gensym has made.
type symbols struct{ made int }

// build makes a node of args, of which the last may be a vector from stxsrc.
func build(c *interp.Call, kind string, args []value.Value) (value.Value, error) {
	var pos syntax.Pos
	if last := len(args) - 1; last >= 0 && args[last].Kind() == value.KVector && (last > 0 || kind != "val") {
		if src := args[last].List().Items; len(src) >= 2 && src[0].Kind() == value.KCid && src[1].IsInt() {
			pos = syntax.At(src[0].Cid().Name, int(int32(src[1].N)))
		}
		args = args[:last]
	}
	v, err := c.MakeSyntax(kind, args)
	if err == nil {
		v.Syntax().SetPos(pos)
	}
	return v, err
}

func leaf(kind string) func(*interp.Call) (value.Value, error) {
	return func(c *interp.Call) (value.Value, error) {
		if !c.Has(1) {
			return build(c, kind, c.Args[:1])
		}
		return build(c, kind, c.Args)
	}
}

var nodes = []*interp.Builtin{
	interp.Def("mkstx(kind: cid, more...) -> stx", "Returns a node with up to four children, each syntax or nil. A final vector, as from stxsrc, is its position.",
		"mkstx('uminus, #'{ a }) => #uminus(#id('a))", func(c *interp.Call) (value.Value, error) {
			kind := c.Args[0].Cid().Name
			if kind == "id" || kind == "val" {
				return value.Nil, fmt.Errorf("mkstx cannot make %s syntax: use mkstx%[1]s", kind)
			}
			return build(c, kind, c.Args[1:])
		}),
	interp.Def("mkstxid(name: cid, src?: vector) -> stx", "Returns an identifier.", "mkstxid('a) => #id('a)", leaf("id")),
	interp.Def("mkstxval(v, src?: vector) -> stx", "Returns a literal that holds any value.", "mkstxval([1]) => #val([ 1 ])", leaf("val")),
	interp.Def("stxliftval(v) -> stx", "Returns v if it is syntax, and otherwise a literal that holds it.", "stxliftval(1) => #val(1)",
		func(c *interp.Call) (value.Value, error) { return value.Syntax(value.Lift(c.Args[0])), nil }),
	interp.Def("stxkind(s: stx) -> cid", "Returns the kind of a node.", "stxkind(#'{ a + 1 }) => add",
		func(c *interp.Call) (value.Value, error) { return c.Cid(c.Args[0].Syntax().KindName()), nil }),
	interp.Def("stxref(s: stx, i: count) -> stx", "Returns child 0 to 3 of a node, or nil, as s[i] does.", "stxref(#'{ a + 1 }, 1) => #val(1)",
		func(c *interp.Call) (value.Value, error) { return c.Get(c.Args[0], c.Args[1]) }),
	interp.Def("stxid(s: stx) -> cid", "Returns the name of an identifier.", "stxid(#'{ a }) => a", func(c *interp.Call) (value.Value, error) {
		if n := c.Args[0].Syntax(); n.Is(syntax.ID) {
			return c.Cid(n.Name()), nil
		}
		return value.Nil, errors.New("stxid on non-identifier syntax")
	}),
	interp.Def("stxval(s: stx)", "Returns the value of a literal.", "stxval(#'{ 7 }) => 7", func(c *interp.Call) (value.Value, error) {
		if n := c.Args[0].Syntax(); n.Is(syntax.Val) {
			return c.FromLiteral(n.Val), nil
		}
		return value.Nil, errors.New("stxval on non-literal syntax")
	}),
	interp.Def("stxsrc(s: stx) -> vector", "Returns the file, as a cid, and the line of a node. The line is nil if the node was constructed.",
		`stxsrc(parse("a;", "f", 7)[0]) => vector( f, 7 )`, func(c *interp.Call) (value.Value, error) {
			pos, line := c.Args[0].Syntax().Pos(), value.Nil
			if pos.Known() {
				line = c.Int(pos.Line())
			}
			return value.VectorOf(c.Cid(pos.File()), line), nil
		}),
	interp.Def("gensym() -> stx", "Returns an identifier that no program can spell, and that is new.", "gensym() == gensym() => 0", func(c *interp.Call) (value.Value, error) {
		s := interp.State[symbols](c.Interp)
		s.made++
		return value.Syntax(syntax.NewID(nil, fmt.Sprintf("%%g%d", s.made))), nil
	}),
	interp.Def("pp(s: stx)", "Prints syntax as source text, and then an empty line.", "pp(#'{ f(a + 1); }) => <nil>", func(c *interp.Call) (value.Value, error) {
		p := printer{m: c.Interp}
		if p.statement(c.Args[0].Syntax()); p.err == nil {
			_, p.err = file.Print(c.Interp, append(p.text, '\n'))
		}
		return value.Nil, p.err
	}),
}

// onList makes a built-in whose argument i is a syntax list.
func onList(i int, run func(c *interp.Call, list *syntax.Node) value.Value) func(*interp.Call) (value.Value, error) {
	return func(c *interp.Call) (value.Value, error) {
		if list := c.Args[i].Syntax(); list.IsList() {
			return run(c, list), nil
		}
		return value.Nil, c.Wrong(i, "syntax list")
	}
}

func part(i int) func(*interp.Call) (value.Value, error) {
	return func(c *interp.Call) (value.Value, error) {
		if list := c.Args[0].Syntax(); list.Is(syntax.Elist) {
			return value.Syntax(list.Kid[i]), nil
		}
		return value.Nil, c.Wrong(0, "non-empty syntax list")
	}
}

var appendLists = onList(0, func(c *interp.Call, list *syntax.Node) value.Value {
	joined := c.Args[1].Syntax()
	for _, n := range slices.Backward(list.Slice()) {
		joined = syntax.New(nil, syntax.Elist, n, joined)
	}
	return value.Syntax(joined)
})

// element returns v as the element of a syntax list, where nil is an absent child.
func element(v value.Value) *syntax.Node {
	if v.IsNil() {
		return nil
	}
	return value.Lift(v)
}

var lists = []*interp.Builtin{
	interp.Def("Znull() -> stx", "Returns the empty syntax list.", "Znull() => #[]",
		func(*interp.Call) (value.Value, error) { return value.Syntax(syntax.NewList(nil)), nil }),
	interp.Def("Zcons(head, tail: stx) -> stx", "Returns a syntax list with one more element at the front.", "Zcons(#a, #[#b]) => #[ #a(), #b() ]", func(c *interp.Call) (value.Value, error) {
		return value.Syntax(syntax.New(nil, syntax.Elist, element(c.Args[0]), c.Args[1].Syntax())), nil
	}),
	interp.Def("Zcar(l: stx) -> stx", "Returns the first element of a syntax list.", "Zcar(#[#a, #b]) => #a()", part(0)),
	interp.Def("Zcdr(l: stx) -> stx", "Returns a syntax list without its first element.", "Zcdr(#[#a, #b]) => #[ #b() ]", part(1)),
	interp.Def("Zlist(s...) -> stx", "Returns a syntax list of the arguments.", "Zlist(#a, #b) => #[ #a(), #b() ]", func(c *interp.Call) (value.Value, error) {
		items := make([]*syntax.Node, len(c.Args))
		for i, v := range c.Args {
			items[i] = element(v)
		}
		return value.Syntax(syntax.NewList(nil, items...)), nil
	}),
	interp.Def("Zreverse(l: stx) -> stx", "Returns a syntax list backwards.", "Zreverse(#[#a, #b]) => #[ #b(), #a() ]", onList(0, func(_ *interp.Call, list *syntax.Node) value.Value {
		items := list.Slice()
		slices.Reverse(items)
		return value.Syntax(syntax.NewList(nil, items...))
	})),
	interp.Def("Zappend(a: stx, b: stx) -> stx", "Returns one syntax list followed by another.", "Zappend(#[#a], #[#b]) => #[ #a(), #b() ]", appendLists),
	interp.Def("stxsplice(a: stx, b: stx) -> stx", "Is Zappend.", "stxsplice(#[#a], #[]) => #[ #a() ]", appendLists),
	interp.Def("Zlength(l: stx) -> int", "Returns the length of a syntax list.", "Zlength(#[#a, #b]) => 2",
		onList(0, func(c *interp.Call, list *syntax.Node) value.Value { return c.Int(len(list.Slice())) })),
	interp.Def("Zmember(s, l: stx) -> bool", "Reports whether an element of a syntax list is equal to s.", "Zmember(#b, #[#a, #b]) => 1",
		onList(1, func(c *interp.Call, list *syntax.Node) value.Value {
			return c.Bool(slices.ContainsFunc(list.Slice(), func(n *syntax.Node) bool {
				same, _ := value.Equal.Same(c.Args[0], value.Syntax(n)) // trees too deep to compare count as different
				return same
			}))
		})),
	interp.Def("Ztolist(l: stx) -> list", "Returns the elements of a syntax list.", "Ztolist(#[#a]) => [ #a() ]",
		onList(0, func(_ *interp.Call, list *syntax.Node) value.Value { return value.Map(list.Slice(), value.Syntax) })),
}
