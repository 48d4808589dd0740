// Package text has the built-ins for strings, characters and cids.
package text

import (
	"bytes"
	"errors"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/lang/interp"
	"github.com/cqct/cqct/internal/lang/syntax"
	"github.com/cqct/cqct/internal/lang/value"
)

// Library is the built-ins of this package.
var Library = &interp.Library{Topic: "Strings", Builtins: slices.Concat(stringFunctions, splitting, matching, characters())}

var stringFunctions = []*interp.Builtin{
	interp.Def("mkstr(n: count) -> string", "Returns n zero bytes.", `mkstr(2) => "\000\000"`, func(c *interp.Call) (value.Value, error) {
		if err := value.CheckBytes(c.Args[0].N); err != nil {
			return value.Nil, err
		}
		return value.NewStr(int(c.Args[0].N)).Value(), nil
	}),
	interp.Def("strlen(s: text) -> size", "Returns the length of s. In a string, NULs count.", `strlen("a\0b") => 3`,
		func(c *interp.Call) (value.Value, error) { return c.Size(len(c.Bytes(0))), nil }),
	interp.Def("strref(s: text, i: count) -> unsigned char", "Returns byte i of s.", `strref("abc", 1) => 98`, func(c *interp.Call) (value.Value, error) { return c.Get(c.Args[0], c.Args[1]) }),
	interp.Def("strput(s: string, i: count, x)", "Overwrites s at i with string x, or with the low byte of cvalue x. It never grows s.",
		`s = "abc"; strput(s, 1, "XY"); s => "aXY"`, func(c *interp.Call) (value.Value, error) {
			_, err := c.Put(c.Args[0], c.Args[1], c.Args[2])
			return value.Nil, err
		}),
	interp.Def("substr(s: text, begin: cvalue, end: cvalue) -> string", "Returns a copy of the bytes from begin up to end.", `substr("abcd", 1, 3) => "bc"`, func(c *interp.Call) (value.Value, error) {
		s, begin, end := c.Bytes(0), c.Args[1].N, c.Args[2].N
		if begin > end || end > uint64(len(s)) {
			return value.Nil, errors.New("substring out of bounds")
		}
		return value.CopyBytes(s[begin:end])
	}),
	interp.Def("strcmp(a: text, b: text) -> int", "Returns -1, 0 or 1, comparing unsigned bytes over the whole length.", `strcmp("ab", "abc") => -1`,
		func(c *interp.Call) (value.Value, error) { return c.Int(bytes.Compare(c.Bytes(0), c.Bytes(1))), nil }),
	interp.Def("strstr(s: text, sub: text) -> size", "Returns the offset of the first sub in s, or nil if there is none.",
		`strstr("breakpoint", "point") => 5`, func(c *interp.Call) (value.Value, error) {
			if i := bytes.Index(c.Bytes(0), c.Bytes(1)); i >= 0 {
				return c.Size(i), nil
			}
			return value.Nil, nil
		}),
	interp.Def("strton(s: text, radix?: int) -> cvalue", "Reads all of s as a numeric literal with an optional sign. It returns nil if s is none, or does not fit in 64 bits.",
		`strton("-0x10") => -16`, strton),
	interp.Def("chomp(s: text) -> string", "Returns s without one final newline.", `chomp("line\n") => "line"`,
		func(c *interp.Call) (value.Value, error) {
			return value.String(bytes.TrimSuffix(c.Bytes(0), []byte("\n"))), nil
		}).Counted(),
	interp.Def("mkcid(s: text) -> cid", "Returns the cid with the given name.", `mkcid("next") == 'next => 1`, func(c *interp.Call) (value.Value, error) {
		name, _, _ := strings.Cut(c.String(0), "\x00")
		return c.Cid(name), nil
	}),
	interp.Def("cid2str(c: cid) -> string", "Returns the name of a cid.", `cid2str('next) => "next"`, func(c *interp.Call) (value.Value, error) { return value.String(c.Args[0].Cid().Name), nil }),
}

func strton(c *interp.Call) (value.Value, error) {
	radix := c.Arg(1).N
	if radix == 1 || radix > 36 {
		return value.Nil, errors.New("operand 2 to strton must be a radix between 2 and 36")
	}
	s := c.String(0)
	digits := strings.TrimLeft(s, " \t-")
	n, err := syntax.ParseNumber(strings.TrimPrefix(digits, "+"), int(radix))
	if err != nil {
		return value.Nil, nil //nolint:nilerr // nil is the answer for what is no number
	}
	v := c.Literal(n.Base, n.Bits)
	if strings.Count(s[:len(s)-len(digits)], "-")%2 == 0 {
		return v, nil
	}
	if n.Base == ctype.ULongLong && !n.Unsigned {
		if n.Bits > 1<<63 {
			return value.Nil, nil
		}
		return c.Literal(ctype.LongLong, -n.Bits), nil
	}
	return value.Negate(v)
}

var splitting = []*interp.Builtin{
	interp.Def("split(s: text, set?: string, limit?: count) -> list",
		"Cuts s at every byte of set, keeping empty fields; without a set, at runs of blanks. After limit fields it stops: "+
			"with a set the remainder is one more field, and without one it is dropped.",
		`split("a:b::c", ":", 2) => [ "a", "b", ":c" ]`, func(c *interp.Call) (value.Value, error) {
			s, limit := c.Bytes(0), uint64(math.MaxUint64)
			if c.Has(2) {
				limit = c.Args[2].N
			}
			var fields [][]byte
			switch {
			case len(s) == 0 || limit == 0:
			case c.Has(1):
				fields = cut(s, c.Bytes(1), limit)
			default:
				fields = words(s, limit)
			}
			return value.Map(fields, value.String), nil
		}),
	interp.Def("join(l, sep?) -> string", "Returns the strings of list l, with sep between them.", `join(["a", "b"], ", ") => "a, b"`, join).Counted(),
}

func cut(s, set []byte, limit uint64) (fields [][]byte) {
	from := 0
	for i := 0; i < len(s) && uint64(len(fields)) < limit; i++ {
		if bytes.IndexByte(set, s[i]) >= 0 {
			fields, from = append(fields, s[from:i]), i+1
		}
	}
	return append(fields, s[from:])
}

func words(s []byte, limit uint64) (fields [][]byte) {
	const blanks = " \t\n"
	for len(s) > 0 {
		if s = bytes.TrimLeft(s, blanks); len(s) == 0 {
			return append(fields, nil)
		}
		if uint64(len(fields)) == limit {
			break
		}
		end := bytes.IndexAny(s, blanks)
		if end < 0 {
			end = len(s)
		}
		fields, s = append(fields, s[:end]), s[end:]
	}
	return fields
}

func join(c *interp.Call) (value.Value, error) {
	var sep []byte
	if len(c.Args) > 1 {
		if c.Args[1].Kind() != value.KString {
			return value.Nil, errors.New("second argument to join must be a string")
		}
		sep = c.Bytes(1)
	}
	if c.Args[0].Kind() != value.KList {
		return value.Nil, errors.New("first argument to join must be a list")
	}
	items, size := c.Args[0].List().Items, uint64(0)
	parts := make([][]byte, len(items))
	for i, v := range items {
		if v.Kind() != value.KString {
			return value.Nil, errors.New("first argument to join must only contain strings")
		}
		parts[i] = v.Str().Bytes
		size += uint64(len(parts[i]) + len(sep))
	}
	if err := value.CheckBytes(size); err != nil {
		return value.Nil, err
	}
	return value.Bytes(bytes.Join(parts, sep)), nil
}

func characters() (all []*interp.Builtin) {
	// Each class is pairs of its first and last characters.
	for _, class := range [][3]string{
		{"isalnum", "a letter or a digit", "azAZ09"}, {"isalpha", "a letter", "azAZ"}, {"isascii", "below 128", "\x00\x7f"},
		{"isblank", "a space or a tab", "  \t\t"}, {"iscntrl", "a control character", "\x00\x1f\x7f\x7f"}, {"isdigit", "a digit", "09"},
		{"isgraph", "printable and not white space", "!~"}, {"islower", "a lower-case letter", "az"}, {"isodigit", "an octal digit", "07"},
		{"isprint", "printable or white space", " ~\t\r"}, {"ispunct", "punctuation or, unlike in C, a digit", "!@[`{~"}, {"isspace", "white space", "  \t\r"},
		{"isupper", "an upper-case letter", "AZ"}, {"isxdigit", "a hexadecimal digit", "09afAF"},
	} {
		name, ranges := class[0], class[2]
		all = append(all, interp.Def(name+"(c: cvalue) -> bool", "Reports whether c, in ASCII, is "+class[1]+".",
			name+"("+strconv.Itoa(int(ranges[0]))+") => 1", func(c *interp.Call) (value.Value, error) {
				for r := ranges; r != ""; r = r[2:] {
					if n := c.Args[0].N; n >= uint64(r[0]) && n <= uint64(r[1]) {
						return c.Bool(true), nil
					}
				}
				return c.Bool(false), nil
			}))
	}
	recase := func(first uint64) func(*interp.Call) (value.Value, error) {
		return func(c *interp.Call) (value.Value, error) {
			v := c.Args[0]
			if v.N-first < 26 {
				v.N ^= 'a' ^ 'A'
			}
			return v, nil
		}
	}
	return append(all,
		interp.Def("toupper(c: cvalue) -> cvalue", "Returns an ASCII letter in upper case, keeping its type.", "toupper('a') => 65", recase('a')),
		interp.Def("tolower(c: cvalue) -> cvalue", "Returns an ASCII letter in lower case, keeping its type.", "tolower('A') => 97", recase('A')))
}
