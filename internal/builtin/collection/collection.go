// Package collection has the built-ins for lists, vectors, tables, pairs,
// ranges and records, and for iterating over them.
package collection

import (
	"cmp"
	"errors"
	"slices"

	"github.com/cqct/cqct/internal/lang/interp"
	"github.com/cqct/cqct/internal/lang/value"
)

// Library is the built-ins of this package.
var Library = &interp.Library{
	Topic:    "Containers",
	Builtins: slices.Concat(generic, lists, pairs, tables, records, iteration, sorting),
	Setup:    func(m *interp.Interp) { m.SetMacro("rec", recordMacro(m)) },
}

func get(c *interp.Call) (value.Value, error) { return c.Get(c.Args[0], c.Args[1]) }
func put(c *interp.Call) (value.Value, error) { return c.Put(c.Args[0], c.Args[1], c.Args[2]) }

func length(c *interp.Call) (int, error) {
	switch v := c.Args[0]; v.Kind() {
	case value.KList, value.KVector:
		return len(v.List().Items), nil
	case value.KString:
		return len(v.Str().Bytes), nil
	case value.KTable:
		return v.Table().Len(), nil
	case value.KNil, value.KPair:
		n := 0
		for mark := value.Nil; v.Kind() == value.KPair && v != mark; v = v.Pair().Cdr {
			if n++; n&(n-1) == 0 {
				mark = v
			}
		}
		if !v.IsNil() {
			return 0, errors.New("attempt to determine length of improper list")
		}
		return n, nil
	}
	return 0, c.Wrong(0, "container")
}

// search calls found with each position at which the first argument holds the second, until it returns false.
func search(c *interp.Call, found func(int) bool) error {
	switch in, v := c.Args[0], c.Args[1]; {
	case in.Kind() == value.KList || in.Kind() == value.KVector:
		for i, item := range in.List().Items {
			if same, err := value.Equal.Same(item, v); err != nil || same && !found(i) {
				return err
			}
		}
	case in.Kind() != value.KString:
		return c.Wrong(0, "list, string, or vector")
	case !v.IsInt():
		return c.Wrong(1, "character when operand 1 is a string")
	default:
		for i, b := range in.Str().Bytes {
			if b == byte(v.N) && !found(i) {
				break
			}
		}
	}
	return nil
}

func index(c *interp.Call) (at value.Value, err error) {
	err = search(c, func(i int) bool {
		at = c.Size(i)
		return false
	})
	return at, err
}

func remove(rule value.Rule) func(*interp.Call) (value.Value, error) {
	return func(c *interp.Call) (value.Value, error) {
		var failure error
		switch in := c.Args[0]; in.Kind() {
		case value.KTable:
			in.Table().Delete(c.Args[1])
		case value.KList:
			in.List().Items = slices.DeleteFunc(in.List().Items, func(v value.Value) bool {
				same, err := rule.Same(v, c.Args[1])
				failure = cmp.Or(failure, err)
				return same
			})
		default:
			return value.Nil, c.Wrong(0, "list or table")
		}
		return c.Args[0], failure
	}
}

var generic = []*interp.Builtin{
	interp.Def("length(c) -> size", "Returns the length of a list, vector, string, table, nil or chain of pairs. It is unsigned.", "length([7, 8]) => 2", func(c *interp.Call) (value.Value, error) {
		n, err := length(c)
		return c.Size(n), err
	}),
	interp.Def("isempty(c) -> bool", "Reports whether the length of c is 0.", "isempty([:]) => 1", func(c *interp.Call) (value.Value, error) {
		n, err := length(c)
		return c.Bool(n == 0), err
	}),
	interp.Def("copy(c)", "Returns a shallow copy of a list, vector, string or table.", "l = [1]; append(copy(l), 2); l => [ 1 ]", func(c *interp.Call) (value.Value, error) {
		switch v := c.Args[0]; v.Kind() {
		case value.KList:
			return copied(value.NewList, v.List().Items)
		case value.KVector:
			return copied(value.NewVector, v.List().Items)
		case value.KString:
			return value.CopyBytes(v.Str().Bytes)
		case value.KTable:
			if err := v.Table().RoomForCopy(); err != nil {
				return value.Nil, err
			}
			t := v.Table().Copy()
			t.Private = v.Table().Private
			return t.Value(), nil
		}
		return value.Nil, c.Wrong(0, "container")
	}),
	interp.Def("concat(a, b)", "Returns a new list from two lists, or a new string from two strings.", "concat([1], [2]) => [ 1, 2 ]", func(c *interp.Call) (value.Value, error) {
		switch a, b := c.Args[0], c.Args[1]; {
		case a.Kind() == value.KString && b.Kind() == value.KString:
			return value.Concat(c.Bytes(0), c.Bytes(1))
		case a.Kind() == value.KList && b.Kind() == value.KList:
			return flatten(c.Args)
		}
		return value.Nil, errors.New("operands to concat must be lists or strings")
	}),
	interp.Def("count(c, v) -> size", "Returns how many elements of a list, vector or string are equal to v.", `count("banana", 'a') => 3`, func(c *interp.Call) (value.Value, error) {
		n := 0
		err := search(c, func(int) bool { n++; return true })
		return c.Size(n), err
	}),
	interp.Def("index(c, v) -> size", "Returns the position of the first element equal to v, or nil.", "index([7, 8], 8) => 1", index),
	interp.Def("ismember(c, v) -> bool", "Reports whether v is an element of a sequence or a key of a table.", "ismember([7, 8], 8) => 1", func(c *interp.Call) (value.Value, error) {
		if c.Args[0].Kind() == value.KTable {
			return hasKey(c)
		}
		at, err := index(c)
		return c.Bool(!at.IsNil()), err
	}),
	interp.Def("delete(c, v)", "Removes from a list every element equal to v, or from a table the key v. Returns c.", "delete([1, 2, 1], 1L) => [ 2 ]", remove(value.Equal)),
	interp.Def("delq(c, v)", "Is delete, comparing elements by eq.", "delq([1, 1L], 1) => [ 1 ]", remove(value.Eq)),
	interp.Def("pop(c)", "Removes and returns a list's first element, or a table's oldest entry as a vector; nil if there is none.", "pop([7, 8]) => 7", func(c *interp.Call) (value.Value, error) {
		switch v := c.Args[0]; v.Kind() {
		case value.KList:
			return v.List().Pop(), nil
		case value.KTable:
			if key, val, ok := v.Table().Pop(); ok {
				return value.VectorOf(key, val), nil
			}
			return value.Nil, nil
		}
		return value.Nil, c.Wrong(0, "list or table")
	}),
	interp.Def("cntrget(c, k)", "Returns c[k], for a container.", "cntrget([7, 8], 1) => 8", get),
	interp.Def("cntrput(c, k, v)", "Carries out c[k] = v, for a container.", "cntrput([7], 0, 9) => 9", put),
}
