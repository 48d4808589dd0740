package collection

import (
	"errors"
	"slices"

	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/lang/interp"
	"github.com/cqct/cqct/internal/lang/value"
)

// filled makes a list or a vector of as many copies of the second argument as the first says.
func filled(wrap func([]value.Value) *value.List) func(*interp.Call) (value.Value, error) {
	return func(c *interp.Call) (value.Value, error) {
		if err := value.CheckElements(c.Arg(0).N); err != nil {
			return value.Nil, err
		}
		return wrap(slices.Repeat([]value.Value{c.Arg(1)}, int(c.Arg(0).N))).Value(), nil
	}
}

func flatten(lists []value.Value) (value.Value, error) {
	size := uint64(0)
	for _, l := range lists {
		if l.Kind() != value.KList {
			return value.Nil, errors.New("operands to concat must be lists or strings")
		}
		size += uint64(len(l.List().Items))
	}
	if err := value.CheckElements(size); err != nil {
		return value.Nil, err
	}
	items := make([]value.Value, 0, size)
	for _, l := range lists {
		items = append(items, l.List().Items...)
	}
	return value.NewList(items).Value(), nil
}

func outOfBounds(c *interp.Call) (value.Value, error) {
	return value.Nil, errors.New(c.Name() + " out of bounds")
}

var lists = []*interp.Builtin{
	interp.Def("list(v...) -> list", "Returns a new list of the arguments.", "list(7, 8) => [ 7, 8 ]", func(c *interp.Call) (value.Value, error) { return value.ListOf(c.Args...), nil }),
	interp.Def("mklist(n?: count, v?) -> list", "Returns a list of n copies of v.", "mklist(2, 0) => [ 0, 0 ]", filled(value.NewList)),
	interp.Def("listref(l: list, i: count)", "Returns element i.", "listref([7, 8], 1) => 8", get),
	interp.Def("listset(l: list, i: count, v) -> list", "Replaces element i, or appends if i is the length. Returns l.", "listset([7], 1, 8) => [ 7, 8 ]", func(c *interp.Call) (value.Value, error) {
		_, err := put(c)
		return c.Args[0], err
	}),
	interp.Def("listins(l: list, i: count, v) -> list", "Inserts v before element i. Returns l.", "listins([7, 9], 1, 8) => [ 7, 8, 9 ]", func(c *interp.Call) (value.Value, error) {
		l, i := c.Args[0].List(), c.Args[1].N
		if i > uint64(len(l.Items)) {
			return outOfBounds(c)
		}
		if i == 0 {
			return c.Args[0], l.Push(c.Args[2])
		}
		l.Items = slices.Insert(l.Items, int(i), c.Args[2])
		return c.Args[0], nil
	}),
	interp.Def("listdel(l: list, i: count) -> list", "Removes element i. Returns l.", "listdel([7, 8], 0) => [ 8 ]", func(c *interp.Call) (value.Value, error) {
		switch l, i := c.Args[0].List(), c.Args[1].N; {
		case i >= uint64(len(l.Items)):
			return outOfBounds(c)
		case i == 0:
			l.Pop()
		default:
			l.Items = slices.Delete(l.Items, int(i), int(i)+1)
		}
		return c.Args[0], nil
	}),
	interp.Def("push(l: list, v) -> list", "Adds v at the front. Returns l.", "push([8], 7) => [ 7, 8 ]", func(c *interp.Call) (value.Value, error) { return c.Args[0], c.Args[0].List().Push(c.Args[1]) }),
	interp.Def("append(l: list, v) -> list", "Adds v at the back. Returns l.", "append([7], 8) => [ 7, 8 ]", func(c *interp.Call) (value.Value, error) { return c.Args[0], c.Args[0].List().Append(c.Args[1]) }),
	interp.Def("head(l: list)", "Returns the first element.", "head([7, 8]) => 7", func(c *interp.Call) (value.Value, error) {
		if items := c.Args[0].List().Items; len(items) > 0 {
			return items[0], nil
		}
		return value.Nil, errors.New("head on empty list")
	}),
	interp.Def("tail(l: list) -> list", "Returns a new list of all but the first element.", "tail([7, 8]) => [ 8 ]", func(c *interp.Call) (value.Value, error) {
		if items := c.Args[0].List().Items; len(items) > 0 {
			return value.ListOf(items[1:]...), nil
		}
		return value.Nil, errors.New("tail on empty list")
	}),
	interp.Def("slice(l: list, begin: count, end: count) -> list", "Returns a new list of the elements from begin up to end.", "slice([7, 8, 9], 1, 2) => [ 8 ]", func(c *interp.Call) (value.Value, error) {
		items, begin, end := c.Args[0].List().Items, c.Args[1].N, c.Args[2].N
		if begin > end || end > uint64(len(items)) {
			return outOfBounds(c)
		}
		return copied(value.NewList, items[begin:end])
	}),
	interp.Def("reverse(l: list) -> list", "Returns a new list in the opposite order.", "reverse([7, 8]) => [ 8, 7 ]", func(c *interp.Call) (value.Value, error) {
		l, err := copied(value.NewList, c.Args[0].List().Items)
		if err == nil {
			slices.Reverse(l.List().Items)
		}
		return l, err
	}),
	interp.Def("flatten(lists: list) -> list", "Joins a list of lists, one level deep.", "flatten([[1], [2, [3]]]) => [ 1, 2, [ 3 ] ]",
		func(c *interp.Call) (value.Value, error) { return flatten(c.Args[0].List().Items) }).Counted(),
	interp.Def("iota(n: int) -> list", "Returns the ints from 0 up to n.", "iota(3) => [ 0, 1, 2 ]", func(c *interp.Call) (value.Value, error) {
		if c.Args[0].IsNegative() {
			return value.ListOf(), nil
		}
		l, err := filled(value.NewList)(c)
		for i := 0; err == nil && i < len(l.List().Items); i++ {
			l.List().Items[i] = c.Int(i)
		}
		return l, err
	}).Counted(),
	interp.Def("indexof(v, l) -> int", "Returns the position of the first element == v, or -1.", "indexof(8.0, [7, 8]) => 1", func(c *interp.Call) (value.Value, error) {
		n, ok := sequenceLength(c.Args[1])
		if !ok {
			return value.Nil, c.Wrong(1, "list")
		}
		for i := range n {
			if same, err := c.Holds(ctype.Eq, element(c, c.Args[1], i), c.Args[0]); same || err != nil {
				return c.Int(i), err
			}
		}
		return c.Int(-1), nil
	}).Counted(),
	interp.Def("vector(v...) -> vector", "Returns a new vector of the arguments.", "vector(7, 8) => vector( 7, 8 )", func(c *interp.Call) (value.Value, error) { return value.VectorOf(c.Args...), nil }),
	interp.Def("mkvec(n: count, v?) -> vector", "Returns a vector of n copies of v.", "mkvec(1) => vector( <nil> )", filled(value.NewVector)),
	interp.Def("vecref(v: vector, i: count)", "Returns element i.", "vecref(vector(7, 8), 1) => 8", get),
	interp.Def("vecset(v: vector, i: count, x)", "Replaces element i.", "v = mkvec(1); vecset(v, 0, 7); v => vector( 7 )", func(c *interp.Call) (value.Value, error) {
		_, err := put(c)
		return value.Nil, err
	}),
}

func car(c *interp.Call) (value.Value, error) { return c.Args[0].Pair().Car, nil }
func cdr(c *interp.Call) (value.Value, error) { return c.Args[0].Pair().Cdr, nil }

// ranges returns the second argument's ranges.
func ranges(c *interp.Call) ([]value.Value, error) {
	if k := c.Args[1].Kind(); k != value.KList && k != value.KVector ||
		slices.ContainsFunc(c.Args[1].List().Items, func(r value.Value) bool { return r.Kind() != value.KRange }) {
		return nil, c.Wrong(1, "list or vector of ranges")
	}
	return c.Args[1].List().Items, nil
}

var pairs = []*interp.Builtin{
	interp.Def("cons(a, d) -> pair", "Returns a new pair.", "cons(1, 2) => cons(1, 2)", func(c *interp.Call) (value.Value, error) { return value.NewPair(c.Args[0], c.Args[1]), nil }),
	interp.Def("weakcons(a, d) -> pair", "Returns a pair that isweakpair recognises. It holds its car like any other.", "weakcons(1, 2) => weakcons(1, 2)", func(c *interp.Call) (value.Value, error) {
		p := value.NewPair(c.Args[0], c.Args[1])
		p.Pair().Weak = true
		return p, nil
	}),
	interp.Def("car(p: pair)", "Returns the first half of a pair.", "car(<|1, 2|>) => 1", car),
	interp.Def("cdr(p: pair)", "Returns the second half of a pair.", "cdr(<|1, 2|>) => 2", cdr),
	interp.Def("setcar(p: pair, v)", "Replaces the first half of a pair.", "p = <|1, 2|>; setcar(p, 0); p => cons(0, 2)", func(c *interp.Call) (value.Value, error) {
		c.Args[0].Pair().Car = c.Args[1]
		return value.Nil, nil
	}),
	interp.Def("setcdr(p: pair, v)", "Replaces the second half of a pair.", "p = <|1, 2|>; setcdr(p, 0); p => cons(1, 0)", func(c *interp.Call) (value.Value, error) {
		c.Args[0].Pair().Cdr = c.Args[1]
		return value.Nil, nil
	}),
	interp.Def("mkrange(begin: cvalue, length: cvalue) -> range", "Returns a range.", "mkrange(16, 4) => <range 0x10 0x4>",
		func(c *interp.Call) (value.Value, error) { return value.NewRange(c.Args[0], c.Args[1]), nil }),
	interp.Def("rangebeg(r: range) -> cvalue", "Returns the start of a range.", "rangebeg(mkrange(16, 4)) => 16", car),
	interp.Def("rangelen(r: range) -> cvalue", "Returns the length of a range.", "rangelen(mkrange(16, 4)) => 4", cdr),
	interp.Def("isrinr(r: range, rs) -> bool", "Reports whether the ascending ranges rs, taken together, cover r.",
		"isrinr(mkrange(2, 4), [mkrange(0, 4), mkrange(4, 4)]) => 1", func(c *interp.Call) (value.Value, error) {
			rs, err := ranges(c)
			at, left := c.Args[0].Pair().Car.N, c.Args[0].Pair().Cdr.N
			for _, r := range rs {
				if begin, size := r.Pair().Car.N, r.Pair().Cdr.N; at >= begin && at-begin <= size {
					room := size - (at - begin)
					if left <= room {
						return c.Bool(true), nil
					}
					at, left = at+room, left-room
				}
			}
			return c.Bool(false), err
		}).Counted(),
	interp.Def("findrange(a: cvalue, rs) -> range", "Returns the first of the ranges rs that holds a or ends at it, or nil.",
		"findrange(5, [mkrange(0, 4), mkrange(4, 4)]) => <range 0x4 0x4>", func(c *interp.Call) (value.Value, error) {
			rs, err := ranges(c)
			for _, r := range rs {
				if at, begin := c.Args[0].N, r.Pair().Car.N; at >= begin && at-begin <= r.Pair().Cdr.N {
					return r, nil
				}
			}
			return value.Nil, err
		}).Counted(),
}

func copied(kind func([]value.Value) *value.List, items []value.Value) (value.Value, error) {
	if err := value.CheckElements(uint64(len(items))); err != nil {
		return value.Nil, err
	}
	return kind(slices.Clone(items)).Value(), nil
}
