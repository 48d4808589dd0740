package collection

import (
	"cmp"
	"errors"

	"github.com/cqct/cqct/internal/builtin/file"
	"github.com/cqct/cqct/internal/lang/format"
	"github.com/cqct/cqct/internal/lang/interp"
	"github.com/cqct/cqct/internal/lang/value"
)

func newTable(rule value.Rule) func(*interp.Call) (value.Value, error) {
	return func(c *interp.Call) (value.Value, error) {
		t := value.NewTable()
		t.Rule, t.Default = rule, c.Arg(0)
		return t.Value(), nil
	}
}

func hasKey(c *interp.Call) (value.Value, error) {
	_, ok := c.Args[0].Table().Get(c.Args[1])
	return c.Bool(ok), nil
}

// entries returns a copy of a table's keys and values.
func entries(t *value.Table) (keys, values []value.Value, err error) {
	if t.Private != nil {
		return nil, nil, errors.New("attempt to enumerate a private table")
	} else if err := t.RoomForCopy(); err != nil {
		return nil, nil, err
	}
	keys, values = make([]value.Value, 0, t.Len()), make([]value.Value, 0, t.Len())
	for k, v := range t.All() {
		keys, values = append(keys, k), append(values, v)
	}
	return keys, values, nil
}

func listing(pick func(keys, values []value.Value) []value.Value) func(*interp.Call) (value.Value, error) {
	return func(c *interp.Call) (value.Value, error) {
		keys, values, err := entries(c.Args[0].Table())
		return value.NewVector(pick(keys, values)).Value(), err
	}
}

var tables = []*interp.Builtin{
	interp.Def("mktab(default?) -> table",
		"Returns an empty table whose keys compare by equal. A missing key gets the default, or the result of calling it, stored under it.",
		"t = mktab(0); t['n]++; t => table([ n : 1 ])", newTable(value.Equal)),
	interp.Def("mktabqv(default?) -> table", "Is mktab, with keys that compare by eqv.", "t = mktabqv(); t[1] = 7; t[1L] => <nil>", newTable(value.Eqv)),
	interp.Def("mktabq(default?) -> table", "Is mktab, with keys that compare by eq.", `t = mktabq(); t["a"] = 7; t["a"] => <nil>`, newTable(value.Eq)),
	interp.Def("tablook(t: table, k)", "Returns t[k].", "tablook([1 : 7], 1) => 7", get),
	interp.Def("tabinsert(t: table, k, v)", "Carries out t[k] = v. Storing nil keeps the key.", "tabinsert([:], 1, 7) => 7", put),
	interp.Def("tabdelete(t: table, k)", "Removes a key, if t has it.", "t = [1 : 7]; tabdelete(t, 1); t => table([ ])", func(c *interp.Call) (value.Value, error) {
		c.Args[0].Table().Delete(c.Args[1])
		return value.Nil, nil
	}),
	interp.Def("tabhas(t: table, k) -> bool", "Reports whether t has a key.", "tabhas([1 : nil], 1) => 1", hasKey),
	interp.Def("tabkeys(t: table) -> vector", "Returns the keys, oldest first.", "tabkeys([1 : 7, 2 : 8]) => vector( 1, 2 )",
		listing(func(keys, _ []value.Value) []value.Value { return keys })),
	interp.Def("tabvals(t: table) -> vector", "Returns the values, in the order of tabkeys.", "tabvals([1 : 7, 2 : 8]) => vector( 7, 8 )",
		listing(func(_, values []value.Value) []value.Value { return values })),
	interp.Def("tabenum(t: table) -> vector", "Returns all the keys and then all the values.", "tabenum([1 : 7, 2 : 8]) => vector( 1, 2, 7, 8 )",
		listing(func(keys, values []value.Value) []value.Value { return append(keys, values...) })),
	interp.Def("dumptab(fmt: text, t: table)", "Calls printf(fmt, key, value) for each entry.", `dumptab("%a %a\n", [1 : 7]) => <nil>`, func(c *interp.Call) (value.Value, error) {
		keys, values, err := entries(c.Args[1].Table())
		for i := 0; i < len(keys) && err == nil; i++ {
			var line []byte
			if line, err = format.Append(c.Interp, nil, c.Bytes(0), []value.Value{keys[i], values[i]}); err == nil {
				_, err = file.Print(c.Interp, line)
			}
		}
		return value.Nil, err
	}).Counted(),
	interp.Def("mktabpriv(t: table, name) -> table", "Marks t private and returns it: it can be indexed but not enumerated, and prints as <name>.",
		`mktabpriv([:], "secret") => <secret>`, func(c *interp.Call) (value.Value, error) {
			t := c.Args[0].Table()
			name, err := format.Name(c.Args[1])
			t.Private = new(*cmp.Or(t.Private, &value.Private{})) // a record or a file stays one
			t.Private.Name = name
			return c.Args[0], err
		}),
	interp.Def("tabsetfmt(t: table, f: closure)", "Makes %a print a private table as the string f(t).",
		`t = mktabpriv([:], "t"); tabsetfmt(t, @lambda(t) { "mine"; }); t => mine`, func(c *interp.Call) (value.Value, error) {
			t := c.Args[0].Table()
			if t.Private == nil {
				return value.Nil, c.Wrong(0, "private table")
			}
			t.Private = new(*t.Private) // a record shares it with its kind
			t.Private.Format = c.Args[1]
			return value.Nil, nil
		}),
	interp.Def("tabfmt(t: table) -> closure", "Returns the formatter of a private table, or nil.", `tabfmt(mktabpriv([:], "t")) => <nil>`, func(c *interp.Call) (value.Value, error) {
		if p := c.Args[0].Table().Private; p != nil {
			return p.Format, nil
		}
		return value.Nil, nil
	}),
}
