package collection

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/cqct/cqct/internal/lang/interp"
	"github.com/cqct/cqct/internal/lang/syntax"
	"github.com/cqct/cqct/internal/lang/value"
)

func sequenceLength(v value.Value) (int, bool) {
	switch v.Kind() {
	case value.KList, value.KVector:
		return len(v.List().Items), true
	case value.KString:
		return len(v.Str().Bytes), true
	}
	return 0, false
}

// element returns element i of a sequence, or nil if it has shrunk.
func element(c *interp.Call, v value.Value, i int) value.Value {
	if v.Kind() == value.KString {
		return c.Byte(v.Str().Bytes[i])
	}
	if items := v.List().Items; i < len(items) {
		return items[i]
	}
	return value.Nil
}

// A walk is the collections of one map, foreach, filter or fold, all turned into sequences.
type walk struct {
	fn      value.Value
	columns []value.Value
	n       int
	mode    value.Kind    // KList for sequences, KTable or KSyntax
	ragged  error         // syntax lists of unequal length, reported at the end
	args    []value.Value // room for one call's arguments
}

// newWalk checks the collections, which start at argument first, under the name that the messages use.
func newWalk(c *interp.Call, name string, first int) (*walk, error) {
	w := &walk{fn: c.Args[0], columns: slices.Clone(c.Args[first:]), mode: value.KList}
	if !w.fn.IsProc() {
		return nil, fmt.Errorf("argument 1 to %s must be a procedure", name)
	}
	switch lead := w.columns[0]; {
	case lead.Kind() == value.KTable && len(w.columns) > 1 && c.Name() == "filter":
		return nil, errors.New("filter only accepts one table")
	case lead.Kind() == value.KTable && len(w.columns) > 1:
		return nil, fmt.Errorf("%s can only be applied to a single table", name)
	case lead.Kind() == value.KTable:
		keys, values, err := entries(lead.Table())
		w.mode, w.n, w.columns = value.KTable, len(keys), []value.Value{value.NewList(keys).Value(), value.NewList(values).Value()}
		return w, err
	case lead.Kind() == value.KSyntax && lead.Syntax().IsList():
		return w, w.overSyntax(name)
	}
	for i, column := range w.columns {
		if column.IsNil() && first == 1 {
			w.columns[i] = value.ListOf()
		} else if _, ok := sequenceLength(column); !ok {
			return nil, fmt.Errorf("bad argument to %s (argument %d)", name, i+1)
		}
	}
	w.n, _ = sequenceLength(w.columns[0])
	for _, column := range w.columns {
		if n, _ := sequenceLength(column); n != w.n {
			return nil, fmt.Errorf("collections of unequal size passed to %s", name)
		}
	}
	return w, nil
}

func (w *walk) overSyntax(name string) error {
	w.mode = value.KSyntax
	for i, column := range w.columns {
		if column.Kind() != value.KSyntax || !column.Syntax().IsList() {
			return fmt.Errorf("%s cannot combine other collections with syntax lists", name)
		}
		items := column.Syntax().Slice()
		if i > 0 && len(items) != w.n {
			w.ragged = fmt.Errorf("syntax lists of unequal length provided to %s", name)
		}
		if w.columns[i] = value.Map(items, value.Syntax); i == 0 || len(items) < w.n {
			w.n = len(items)
		}
	}
	return nil
}

// row appends element i of each collection.
func (w *walk) row(c *interp.Call, args []value.Value, i int) []value.Value {
	for _, column := range w.columns {
		args = append(args, element(c, column, i))
	}
	return args
}

// each calls the function on every row and hands take each result. Then it returns what finish does.
func (w *walk) each(c *interp.Call, take func(c *interp.Call, i int, result value.Value), finish func() value.Value) (value.Value, error) {
	var step *interp.Step
	next := func(c *interp.Call, i int) (value.Value, error) {
		if i == w.n {
			return finish(), w.ragged
		}
		w.args = w.row(c, w.args[:0], i)
		return c.Then(step, i, w.fn, w.args...)
	}
	step = interp.NewStep(func(c *interp.Call, i int, result value.Value) (value.Value, error) {
		take(c, i, result)
		return next(c, i+1)
	})
	return next(c, 0)
}

// collect returns results as a list, or as a syntax list if the collections were those.
func (w *walk) collect(results []value.Value) value.Value {
	if w.mode != value.KSyntax {
		return value.ListOf(results...)
	}
	nodes := make([]*syntax.Node, len(results))
	for i, v := range results {
		nodes[i] = value.Lift(v)
	}
	return value.Syntax(syntax.NewList(nil, nodes...))
}

func filter(c *interp.Call) (value.Value, error) {
	w, err := newWalk(c, "foreach", 1)
	if err != nil {
		return value.Nil, err
	}
	rows := make([][]value.Value, w.n)
	return w.each(c, func(c *interp.Call, i int, keep value.Value) {
		holds, err := keep.Truth()
		w.ragged = cmp.Or(w.ragged, err) // which is raised at the end
		rows[i] = nil
		if holds {
			rows[i] = w.row(c, nil, i)
		}
	}, func() value.Value {
		t := value.NewTable()
		var kept []value.Value
		for _, row := range rows {
			switch {
			case row == nil:
			case w.mode == value.KTable:
				t.Set(row[0], row[1])
			case len(row) == 1:
				kept = append(kept, row[0])
			default:
				kept = append(kept, w.collect(row))
			}
		}
		switch w.mode {
		case value.KTable:
			return t.Value()
		case value.KSyntax:
			slices.Reverse(kept)
		}
		return w.collect(kept)
	})
}

func fold(fromRight bool) func(*interp.Call) (value.Value, error) {
	return func(c *interp.Call) (value.Value, error) {
		w, err := newWalk(c, c.Name(), 2)
		if err != nil {
			return value.Nil, err
		}
		var step *interp.Step
		next := func(c *interp.Call, i int, acc value.Value) (value.Value, error) {
			switch {
			case i == w.n:
				return acc, nil
			case fromRight:
				w.args = append(w.row(c, w.args[:0], w.n-1-i), acc)
			default:
				w.args = w.row(c, append(w.args[:0], acc), i)
			}
			return c.Then(step, i+1, w.fn, w.args...)
		}
		step = interp.NewStep(next)
		return next(c, 0, c.Args[1])
	}
}

var iteration = []*interp.Builtin{
	interp.Def("map(f, c, more...) -> list",
		"Returns the list of f's results. It takes one argument from each sequence or syntax list, or the key and value of one table.",
		"map(add, [1, 2], [10, 20]) => [ 11, 22 ]", func(c *interp.Call) (value.Value, error) {
			w, err := newWalk(c, "map", 1)
			if err != nil {
				return value.Nil, err
			}
			results := make([]value.Value, w.n)
			return w.each(c, func(_ *interp.Call, i int, v value.Value) { results[i] = v }, func() value.Value { return w.collect(results) })
		}).Counted(),
	interp.Def("foreach(f, c, more...)", "Makes the calls that map would, and returns nil.", `n = 0; foreach(@lambda(b) { n += b; }, "\1\2"); n => 3`, func(c *interp.Call) (value.Value, error) {
		w, err := newWalk(c, "foreach", 1)
		if err != nil {
			return value.Nil, err
		}
		return w.each(c, func(*interp.Call, int, value.Value) {}, func() value.Value { return value.Nil })
	}).Counted(),
	interp.Def("filter(f, c, more...)", "Returns the elements that f accepts: a list, a list of rows for several sequences, or a table for a table.",
		"filter(@lambda(n) { n % 2; }, [1, 2, 3]) => [ 1, 3 ]", filter).Counted(),
	interp.Def("foldl(f, init, c, more...)", "Repeats acc = f(acc, x...) from the first element to the last.", "foldl(sub, 10, [1, 2]) => 7", fold(false)).Counted(),
	interp.Def("foldr(f, init, c, more...)", "Repeats acc = f(x..., acc) from the last element to the first.", "foldr(cons, nil, [1]) => cons(1, <nil>)", fold(true)).Counted(),
}
