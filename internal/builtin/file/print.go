package file

import (
	"math"

	"github.com/cqct/cqct/internal/lang/format"
	"github.com/cqct/cqct/internal/lang/interp"
	"github.com/cqct/cqct/internal/lang/value"
)

// formatted returns what argument i and the rest format.
func formatted(c *interp.Call, room []byte, i int) ([]byte, error) {
	return format.Append(c.Interp, room, c.Bytes(i), c.Args[i+1:])
}

var printing = []*interp.Builtin{
	interp.Def("sprintfa(fmt: text, v...) -> string",
		"Formats as C does, with each size taken from the value's type. Besides C's verbs: %a any value, %b all of a string, "+
			"%B a string escaped, %e an enum's name, %t a type, %y an address as symbol+offset.",
		`sprintfa("%04x %a %t", 255, [1, "s"], 2L) => "00ff [ 1, \"s\" ] long"`, func(c *interp.Call) (value.Value, error) {
			// The scratch space is taken while it is in use, since %a can call a formatter that comes back here.
			room := c.Scratch
			c.Scratch = nil
			s, err := formatted(c, room[:0], 0)
			if cap(s) <= 1<<12 {
				c.Scratch = s
			}
			return value.String(s), err
		}),
	interp.Def("printf(fmt: text, v...) -> long", "Formats as sprintfa does, and writes the result to stdout at once.", `printf("%d\n", 42) => 3`, func(c *interp.Call) (value.Value, error) {
		s, err := formatted(c, nil, 0)
		if err != nil {
			return value.Nil, err
		}
		return Print(c.Interp, s)
	}).Counted(),
	interp.Def("fprintf(fd: file, fmt: text, v...) -> long", "Is printf, to a file.", `fprintf(stderr, "%d\n", 42) => 3`, func(c *interp.Call) (value.Value, error) {
		s, err := formatted(c, nil, 1)
		if err != nil {
			return value.Nil, err
		}
		return Write(c.Args[0], s)
	}).Counted(),
	interp.Def("print(v, ignored...) -> long", "Prints v as %a does, and a newline.", "print([1]) => 6", func(c *interp.Call) (value.Value, error) {
		s, err := format.Any(c.Interp, nil, c.Args[0])
		if err != nil {
			return value.Nil, err
		}
		return Print(c.Interp, append(s, '\n'))
	}).Counted(),
	interp.Def("show(v, depth?: count)",
		"Prints v for a person: structs by field, enums by name, strings as text. It follows pointers to the given depth, by default 8, and cuts cycles.",
		"show([1, 'c']) => <nil>", func(c *interp.Call) (value.Value, error) {
			s, err := shown(c)
			if err == nil {
				_, err = Print(c.Interp, []byte(s+"\n"))
			}
			return value.Nil, err
		}).Extension(),
	interp.Def("showstr(v, depth?: count) -> string", "Returns what show would print, without the newline.", `showstr([1, 'c']) => "[1, 99 'c']"`, func(c *interp.Call) (value.Value, error) {
		s, err := shown(c)
		return value.String(s), err
	}).Extension(),
}

func shown(c *interp.Call) (string, error) {
	if c.Has(1) {
		return format.Show(c.Interp, c.Args[0], int(min(c.Args[1].N, math.MaxInt32)))
	}
	return format.Show(c.Interp, c.Args[0], format.DefaultFollow)
}
