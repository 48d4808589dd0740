package collection

import (
	"errors"
	"slices"

	"github.com/cqct/cqct/internal/lang/interp"
	"github.com/cqct/cqct/internal/lang/value"
)

// An order is a script's comparison function. It keeps the first error, and calls no more after it.
type order struct {
	fn  *interp.Callback
	err error
}

func (o *order) compare(a, b value.Value) int {
	if o.err != nil {
		return 0
	}
	v, err := o.fn.Call(a, b)
	switch {
	case err != nil:
		o.err = err
	case !v.IsInt():
		o.err = errors.New("comparison function must return an integer cvalue")
	case v.IsNegative():
		return -1
	case v.N != 0:
		return 1
	}
	return 0
}

// mergeSort sorts items, given a copy of them in spare. A comparison costs a
// call into the script, and slices.SortStableFunc makes a quarter more of them.
func (o *order) mergeSort(items, spare []value.Value) {
	if len(items) < 2 {
		return
	}
	left, right := spare[:len(items)/2], spare[len(items)/2:]
	o.mergeSort(left, items[:len(left)])
	o.mergeSort(right, items[len(left):])
	for i := range items {
		if len(right) == 0 || len(left) > 0 && o.compare(left[0], right[0]) <= 0 {
			items[i], left = left[0], left[1:]
		} else {
			items[i], right = right[0], right[1:]
		}
	}
}

func listOrVector(c *interp.Call, i int) (*value.List, error) {
	if k := c.Args[i].Kind(); k != value.KList && k != value.KVector {
		return nil, c.Wrong(i, "list or vector")
	}
	return c.Args[i].List(), nil
}

var sorting = []*interp.Builtin{
	interp.Def("sort(c, cmp: closure)", "Sorts a list or vector in place, stably, by the sign of cmp(a, b). Returns c.", "sort([3, 1, 2], sub) => [ 1, 2, 3 ]", func(c *interp.Call) (value.Value, error) {
		l, err := listOrVector(c, 0)
		if err != nil {
			return value.Nil, err
		}
		o, sorted := order{fn: c.Callback(c.Args[1])}, slices.Clone(l.Items)
		if o.mergeSort(sorted, slices.Clone(sorted)); o.err == nil {
			copy(l.Items, sorted)
		}
		return l.Value(), o.err
	}),
	interp.Def("bsearch(key, c, cmp: closure)", "Returns an element of sorted c for which cmp(key, element) is 0, or nil.", "bsearch(2, [1, 2, 3], sub) => 2", func(c *interp.Call) (value.Value, error) {
		l, err := listOrVector(c, 1)
		if err != nil {
			return value.Nil, err
		}
		o := order{fn: c.Callback(c.Args[2])}
		for key, items := c.Args[0], l.Items; len(items) > 0; {
			switch middle := len(items) / 2; o.compare(key, items[middle]) {
			case 0:
				return items[middle], o.err
			case -1:
				items = items[:middle]
			default:
				items = items[middle+1:]
			}
		}
		return value.Nil, nil
	}),
}
