package core

import (
	"fmt"

	"github.com/cqct/cqct/internal/builtin/file"
	"github.com/cqct/cqct/internal/lang/compile"
	"github.com/cqct/cqct/internal/lang/interp"
	"github.com/cqct/cqct/internal/lang/syntax"
	"github.com/cqct/cqct/internal/lang/value"
)

func stackValue(frames []interp.Frame) value.Value {
	return value.Map(frames, func(f interp.Frame) value.Value { return value.String(fmt.Sprintf("in %s at %s", f.Name, f.Pos)) })
}

func nothing(*interp.Call) (value.Value, error) { return value.Nil, nil }

var reflection = []*interp.Builtin{
	interp.Def("backtrace()", "Prints the current stack, by calling whatever printstack holds. Of a deep stack it shows both ends.",
		"printstack = length; @define f() { [backtrace()]; } f() => [ 2 ]", func(c *interp.Call) (value.Value, error) {
			frames, _ := c.Trace()
			return c.Tail(c.Intern("printstack").Global, stackValue(frames))
		}),
	interp.Def("printstack(stack: list)", "Prints a stack from continuationstack, a frame a line.", "callcc(@lambda(k) { printstack(continuationstack(k)); }) => <nil>",
		func(c *interp.Call) (value.Value, error) {
			var text []byte
			for _, frame := range c.Args[0].List().Items {
				if frame.Kind() != value.KString {
					return value.Nil, c.Wrong(0, "stack")
				}
				text = fmt.Appendf(text, "  %s\n", frame.Str())
			}
			_, err := file.Print(c.Interp, text)
			return value.Nil, err
		}),
	interp.Def("continuationstack(k) -> list", "Returns the frames of a continuation, innermost first, as lines of text.",
		`@define f() { [callcc(continuationstack)]; } split(f()[0][0])[1] => "f"`, func(c *interp.Call) (value.Value, error) {
			if frames, ok := interp.ContinuationTrace(c.Args[0]); ok {
				return stackValue(frames), nil
			}
			return value.Nil, c.Wrong(0, "continuation")
		}),
	interp.Def("gc(generation?, target?)", "Does nothing: memory is collected as needed.", "gc() => <nil>", nothing),
	interp.Def("fullgc()", "Does nothing: memory is collected as needed.", "fullgc() => <nil>", nothing),
	interp.Def("gcpoll()", "Does nothing: memory is collected as needed.", "gcpoll() => <nil>", nothing),
	interp.Def("compact()", "Does nothing: memory is collected as needed.", "compact() => <nil>", nothing),
	interp.Def("finalize(v, f)", "Permits a call of f(v) once v is unreachable. This implementation never makes it.", "finalize([], print) => <nil>", nothing),
}

// globals is the View behind the variable toplevel.
type globals struct{ m *interp.Interp }

func (g globals) Refresh(t *value.Table, key value.Value, all bool) {
	var names []string
	if all {
		names = g.m.Globals()
	} else if key.Kind() == value.KCid {
		names = []string{key.Cid().Name}
	}
	t.View = nil
	for _, name := range names {
		if v, err := g.m.Global(g.m.Intern(name)); err == nil {
			t.Set(g.m.Cid(name), v)
		}
	}
	t.View = g
}

func (g globals) Stored(key, v value.Value) {
	if key.Kind() == value.KCid {
		g.m.Define(key.Cid().Name, v, false)
	}
}

func setupReflection(m *interp.Interp) {
	toplevel := value.NewTable()
	toplevel.View = globals{m}
	m.Define("toplevel", toplevel.Value(), false)
	m.SetMacro("profile", compile.Macro{Variadic: true, Block: true, Expand: func(use *syntax.Node) (*syntax.Node, error) { return use.Kid[2], nil }})
}
