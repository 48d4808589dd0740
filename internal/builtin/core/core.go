// Package core has the built-ins about values in general: kinds, equality,
// operators, control, errors and evaluation.
package core

import (
	"slices"
	"strings"

	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/lang/interp"
	"github.com/cqct/cqct/internal/lang/value"
)

// Library is the built-ins of this package.
var Library = &interp.Library{
	Topic:    "Values and control",
	Builtins: slices.Concat(kinds(), equality(), operators(), control, evaluation, reflection),
	Setup: func(m *interp.Interp) {
		m.Define("args", value.Map(m.Config.Args, value.String), false)
		m.Define("NULL", m.ULong(0), false)
		setupReflection(m)
	},
}

func isPrivate(v value.Value) bool { return v.Kind() == value.KTable && v.Table().Private != nil }

func kinds() []*interp.Builtin {
	all := []*interp.Builtin{
		interp.Def("qtype(v) -> cid", "Returns the kind of a value. Records and files are tables.", `qtype("s") => string`,
			func(c *interp.Call) (value.Value, error) { return c.Cid(c.Args[0].Kind().String()), nil }),
	}
	add := func(name, what, example string, test func(value.Value) bool) *interp.Builtin {
		b := interp.Def(name+"(v) -> bool", "Reports whether v is "+what+".", name+"("+example+") => 1",
			func(c *interp.Call) (value.Value, error) { return c.Bool(test(c.Args[0])), nil })
		all = append(all, b)
		return b
	}
	is := func(kinds ...value.Kind) func(value.Value) bool {
		return func(v value.Value) bool { return slices.Contains(kinds, v.Kind()) }
	}
	add("isnil", "nil", "nil", is(value.KNil))
	add("iscvalue", "a cvalue", "1.5", is(value.KCvalue))
	add("isstring", "a string", `""`, is(value.KString))
	add("iscid", "a cid", "'x", is(value.KCid))
	add("islist", "a list", "[]", is(value.KList))
	add("isvector", "a vector", "vector()", is(value.KVector))
	add("ispair", "a pair", "<|1, 2|>", is(value.KPair))
	add("isrange", "a range", "mkrange(0, 8)", is(value.KRange))
	add("isprocedure", "a procedure", "print", value.Value.IsProc)
	add("isctype", "a ctype", "@typeof(1)", is(value.KCtype))
	add("isdom", "a domain", "litdom", is(value.KDomain))
	add("isns", "a name space", "c32le", is(value.KNamespace))
	add("isas", "an address space", "mkzas(1)", is(value.KSpace))
	add("isstx", "syntax", "#'{ a + 1 }", is(value.KSyntax))
	add("isprimitivetable", "a table, private or not", "stdout", is(value.KTable))
	add("isprivtable", "a private table, such as a record or a file", "stdout", isPrivate)
	add("istable", "a table that is not private", "[:]", func(v value.Value) bool { return v.Kind() == value.KTable && !isPrivate(v) })
	add("isweakpair", "a pair made by weakcons", "weakcons(1, 2)", func(v value.Value) bool { return v.Kind() == value.KPair && v.Pair().Weak })
	add("iscallable", "a procedure, a domain, a name space or an address space", "litdom",
		is(value.KClosure, value.KNative, value.KDomain, value.KNamespace, value.KSpace))
	add("isaggregate", "a struct or union in a domain", "*(struct s*){mkdom(@names c32le { struct s { }; }, mknas())}0",
		is(value.KAggregate)).Extension()
	return all
}

func equality() (all []*interp.Builtin) {
	add := func(same, hash, kind string, rule value.Rule, doc, example string) {
		all = append(all,
			interp.Def(same+"(a"+kind+", b"+kind+") -> bool", doc, same+example, func(c *interp.Call) (value.Value, error) {
				ok, err := rule.Same(c.Args[0], c.Args[1])
				return c.Bool(ok), err
			}),
			interp.Def(hash+"(v"+kind+") -> unsigned int", "Returns a number that values share if "+same+" holds between them.",
				hash+"(7) == "+hash+"(7) => 1",
				func(c *interp.Call) (value.Value, error) {
					return c.Literal(ctype.UInt, uint64(rule.Hash(c.Args[0]))), nil
				}))
	}
	add("eq", "hashq", "", value.Eq, "Compares by identity, and cvalues by bits and type.", `("a", "a") => 0`)
	add("eqv", "hashqv", "", value.Eqv, "Is equal, except that two cvalues must have the same type too.", "(1, 1L) => 0")
	add("equal", "hash", "", value.Equal,
		"Compares strings, lists, vectors, pairs, ranges, ctypes and syntax by content, cvalues by their 64 bits, and all else by identity.",
		"([1], [1L]) => 1")
	add("eqvcval", "hashqvcval", ": cvalue", value.Eqv, "Is eqv, for cvalues only.", "(1, 1L) => 0")
	add("equalcval", "hashcval", ": cvalue", value.Equal, "Is equal, for cvalues only.", "(1, 1L) => 1")
	return all
}

func operators() []*interp.Builtin {
	all := []*interp.Builtin{
		interp.Def("neg(v)", "Returns -v.", "neg(3) => -3", func(c *interp.Call) (value.Value, error) { return value.Negate(c.Args[0]) }),
		interp.Def("inv(v)", "Returns ~v.", "inv(0) => -1", func(c *interp.Call) (value.Value, error) { return value.Complement(c.Args[0]) }),
		interp.Def("not(v) -> bool", "Returns !v.", "not(nil) => 1", func(c *interp.Call) (value.Value, error) {
			holds, err := c.Args[0].Truth()
			return c.Bool(!holds), err
		}),
		interp.Def("xcast(t, v) -> cvalue", "Returns {t}v.", "xcast(@typeof(char), 257) => 1", func(c *interp.Call) (value.Value, error) { return c.Xcast(c.Args[0], c.Args[1]) }),
		interp.Def("cvalcmp(a: cvalue, b: cvalue) -> int", "Returns -1, 0 or 1 as a is below, equal to or above b, after C's conversions.",
			"cvalcmp(-1, 1U) => 1", func(c *interp.Call) (value.Value, error) {
				less, err := c.Holds(ctype.Lt, c.Args[0], c.Args[1])
				if less || err != nil {
					return c.Int(-1), err
				}
				return c.Binary(ctype.Gt, c.Args[0], c.Args[1])
			}),
		interp.Def("min(v, more...)", "Returns the first of the least arguments, unconverted.", "min(3, 1.5, 2) => 1.500000", extreme(ctype.Lt)),
		interp.Def("max(v, more...)", "Returns the first of the greatest arguments, unconverted.", `max("a", "c", "b") => "c"`, extreme(ctype.Gt)),
	}
	results := strings.Fields("9 5 14 3 1 2 7 5 28 1 0 0 1 1 0 1")
	for i, name := range strings.Fields("add sub mul div mod and or xor shl shr cmplt cmple cmpgt cmpge cmpeq cmpneq") {
		op := ctype.Op(i)
		all = append(all, interp.Def(name+"(a, b)", "Returns a "+op.String()+" b.", name+"(7, 2) => "+results[i],
			func(c *interp.Call) (value.Value, error) { return c.Binary(op, c.Args[0], c.Args[1]) }))
	}
	return all
}

func extreme(beats ctype.Op) func(*interp.Call) (value.Value, error) {
	return func(c *interp.Call) (value.Value, error) {
		best := c.Args[0]
		for _, v := range c.Args[1:] {
			better, err := c.Holds(beats, v, best)
			if err != nil {
				return value.Nil, err
			}
			if better {
				best = v
			}
		}
		return best, nil
	}
}
