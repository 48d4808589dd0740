package collection

import (
	"errors"
	"fmt"

	"github.com/cqct/cqct/internal/lang/compile"
	"github.com/cqct/cqct/internal/lang/interp"
	"github.com/cqct/cqct/internal/lang/syntax"
	"github.com/cqct/cqct/internal/lang/value"
)

// recordMacro is @rec(name, field...). It expands to two assignments, and
// so binds the constructor and the predicate by the ordinary rules.
func recordMacro(m *interp.Interp) compile.Macro {
	return compile.Macro{Params: 2, Variadic: true, Expand: func(use *syntax.Node) (*syntax.Node, error) {
		var names []string
		for id := range use.Kid[1].Items() {
			if id.Kind != syntax.ID {
				return nil, errors.New("syntax error for @rec form: its arguments must be identifiers")
			}
			names = append(names, id.Name())
		}
		rd := syntax.NewID(use, "%rd")
		call := func(role interp.RecordRole, rt *value.RecordType, args ...*syntax.Node) *syntax.Node {
			return syntax.New(use, syntax.Call, syntax.NewVal(use, interp.RecordProc(role, rt)), syntax.NewList(use, args...))
		}
		assign := func(name string, e *syntax.Node) *syntax.Node {
			return syntax.New(use, syntax.G, syntax.NewID(use, name), e)
		}
		return syntax.New(use, syntax.Block, syntax.NewList(use, rd), syntax.NewList(use,
			assign(rd.Name(), call(interp.Declarer, m.NewRecordType(names[0], names[1:]...).Value().Host().(*value.RecordType))),
			assign(names[0], call(interp.GetConstructor, nil, rd)),
			assign("is"+names[0], call(interp.GetPredicate, nil, rd)),
			rd)), nil
	}}
}

func onDescriptor(run func(c *interp.Call, rt *value.RecordType) value.Value) func(*interp.Call) (value.Value, error) {
	return func(c *interp.Call) (value.Value, error) {
		rt, ok := c.Args[0].Host().(*value.RecordType)
		if !ok {
			return value.Nil, c.Wrong(0, "record descriptor")
		}
		return run(c, rt), nil
	}
}

// accessors returns a table from each field to a procedure that checks its record and then does access.
func accessors(access func(c *interp.Call, r *value.Table, field value.Value) (value.Value, error)) func(*interp.Call) (value.Value, error) {
	return onDescriptor(func(_ *interp.Call, rt *value.RecordType) value.Value {
		t := value.NewTable()
		for _, field := range rt.Fields {
			t.Set(field, interp.Func(field.Cid().Name, func(c *interp.Call) (value.Value, error) {
				if c.Arg(0).RecordType() != rt {
					return value.Nil, fmt.Errorf("operand 1 to %s must be a %s record", field.Cid().Name, rt.Name)
				}
				return access(c, c.Args[0].Table(), field)
			}))
		}
		return t.Value()
	})
}

func recordToTable(r *value.Table, depth int) (value.Value, error) {
	if depth > value.MaxNesting {
		return value.Nil, fmt.Errorf("records are cyclic or nest deeper than %d levels", value.MaxNesting)
	}
	t := value.NewTable()
	for field, v := range r.All() {
		if v.RecordType() != nil {
			var err error
			if v, err = recordToTable(v.Table(), depth+1); err != nil {
				return value.Nil, err
			}
		}
		t.Set(field, v)
	}
	return t.Value(), nil
}

var records = []*interp.Builtin{
	interp.Def("isrec(v) -> bool", "Reports whether v is a record.", "@rec(p, x); isrec(p(1)) => 1", func(c *interp.Call) (value.Value, error) { return c.Bool(c.Args[0].RecordType() != nil), nil }),
	interp.Def("rdof(r: record) -> rd", "Returns the descriptor of a record's type.", "@rec(p, x, y); rdof(p()).fields => [ x, y ]", func(c *interp.Call) (value.Value, error) {
		if rt := c.Args[0].RecordType(); rt != nil {
			return rt.Instance.Record.Value(), nil
		}
		return value.Nil, c.Wrong(0, "record")
	}),
	interp.Def("rdmk(rd) -> closure", "Returns the constructor of a record type.", "rdmk(@rec(p, x))(7).x => 7", onDescriptor(func(_ *interp.Call, rt *value.RecordType) value.Value {
		return interp.RecordProc(interp.Constructor, rt)
	})),
	interp.Def("rdgettab(rd) -> table", "Returns a table from each field to a function get(r).", "rd = @rec(p, x); rdgettab(rd).x(p(7)) => 7",
		accessors(func(c *interp.Call, r *value.Table, field value.Value) (value.Value, error) { return c.Look(r, field) })),
	interp.Def("rdsettab(rd) -> table", "Returns a table from each field to a function set(r, v).", "rd = @rec(p, x); r = p(); rdsettab(rd).x(r, 7); r.x => 7",
		accessors(func(c *interp.Call, r *value.Table, field value.Value) (value.Value, error) {
			r.Set(field, c.Arg(1))
			return c.Arg(1), nil
		})),
	interp.Def("rdsetfmt(rd, f: closure)", "Makes %a print every record of the type as the string f(r).",
		`rdsetfmt(@rec(p, x), @lambda(r) { sprintfa("p%d", r.x); }); p(7) => p7`,
		onDescriptor(func(c *interp.Call, rt *value.RecordType) value.Value {
			rt.Instance.Format = c.Args[1]
			return value.Nil
		})),
	interp.Def("rec2tab(r: record) -> table", "Returns a plain table of the fields, converting those that are records too.",
		"@rec(p, x); rec2tab(p(7)) => table([ x : 7 ])", func(c *interp.Call) (value.Value, error) {
			if c.Args[0].RecordType() == nil {
				return value.Nil, c.Wrong(0, "record")
			}
			return recordToTable(c.Args[0].Table(), 0)
		}),
}
