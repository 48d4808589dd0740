// Package domain has the built-ins for name spaces, address spaces, domains and memory.
package domain

import (
	"cmp"
	"slices"

	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/lang/interp"
	"github.com/cqct/cqct/internal/lang/value"
	"github.com/cqct/cqct/internal/target"
)

// Library is the built-ins of this package.
var Library = &interp.Library{
	Topic:    "Domains and memory",
	Builtins: slices.Concat(domains, namespaces, spaces, memory),
	Classes:  []*interp.Class{interp.NamespaceClass, interp.SpaceClass, growableClass},
	Setup: func(m *interp.Interp) {
		m.Define("litdom", m.Lit.Value(), false)
		for _, name := range value.RootNames() {
			m.DefineLazily(name, false, func() (value.Value, error) { return m.Root(name).Value(), nil })
		}
	},
}

// part makes a built-in that returns something about the domain of its argument.
func part(pick func(*value.Domain) value.Value) func(*interp.Call) (value.Value, error) {
	return func(c *interp.Call) (value.Value, error) {
		switch v := c.Args[0]; v.Kind() {
		case value.KDomain:
			return pick(v.Domain()), nil
		case value.KCvalue, value.KAggregate:
			return pick(v.Shape().Dom), nil
		case value.KString:
			return pick(c.Lit), nil
		}
		return value.Nil, c.Wrong(0, "cvalue or domain")
	}
}

// A relocatable name space is a binary's, whose symbols are wherever an address space has it loaded.
type relocatable interface {
	Relocated(*value.Space) *value.Namespace
}

var domains = []*interp.Builtin{
	interp.Def("mkdom(ns: namespace, as: addressspace, name?: text) -> domain", "Returns a new domain.", `mkdom(c32le, mkzas(4), "d") => <domain d>`,
		func(c *interp.Call) (value.Value, error) {
			ns, space := c.Args[0].Namespace(), c.Args[1].Space()
			if r, ok := ns.Names.(relocatable); ok {
				ns = cmp.Or(r.Relocated(space), ns)
			}
			return value.NewDomain(ns, space, c.String(2)).Value(), nil
		}),
	interp.Def("nameof(o) -> string", "Returns the name of a domain, name space or address space, or nil.", `nameof(c32le) => "c32le"`, func(c *interp.Call) (value.Value, error) {
		switch v := c.Args[0]; v.Kind() {
		case value.KDomain:
			return value.StringOrNil(v.Domain().Name), nil
		case value.KNamespace:
			return value.StringOrNil(v.Namespace().Name), nil
		case value.KSpace:
			return value.StringOrNil(v.Space().Name), nil
		}
		return value.Nil, c.Wrong(0, "domain, name space, or address space")
	}),
	interp.Def("domof(v) -> domain", "Returns the domain of a cvalue.", "domof(1) => <domain litdom>", part(func(d *value.Domain) value.Value { return d.Value() })),
	interp.Def("nsof(v) -> namespace", "Returns the name space of a domain or a cvalue.", "nsof(1) => <ns clp64le>", part(func(d *value.Domain) value.Value { return d.NS.Value() })),
	interp.Def("asof(v) -> addressspace", "Returns the address space of a domain or a cvalue.", "asof(1) => <as nullas>", part(func(d *value.Domain) value.Value { return d.Space.Value() })),
	interp.Def("dispatchtab(o) -> table", "Returns the method table of a name space or an address space.", `tabhas(dispatchtab(mkzas(1)), "get") => 1`, func(c *interp.Call) (value.Value, error) {
		if k := c.Args[0].Kind(); k != value.KNamespace && k != value.KSpace {
			return value.Nil, c.Wrong(0, "name space or address space")
		}
		return interp.MethodTable(c.Args[0]).Value(), nil
	}),
}

// onNames makes a built-in whose first argument is a name space or a domain.
func onNames(run func(*interp.Call, target.Names) (value.Value, error)) func(*interp.Call) (value.Value, error) {
	return func(c *interp.Call) (value.Value, error) {
		if ns := c.Args[0].Names(); ns != nil {
			return run(c, ns)
		}
		return value.Nil, c.Wrong(0, "namespace or domain")
	}
}

var namespaces = []*interp.Builtin{
	interp.Def("mkns(methods: table, name?: text) -> namespace",
		`Returns a name space whose methods are "looktype", "looksym", "enumtype", "enumsym" and "lookaddr", or "dispatch".`,
		`mkns(dispatchtab(c32be), "mine") => <ns mine>`, func(c *interp.Call) (value.Value, error) {
			ns, err := c.NewNamespace(c.Args[0].Table(), c.String(1))
			if err != nil {
				return value.Nil, err
			}
			return ns.Value(), nil
		}),
	interp.Def("mknsraw(parent: namespace, types: table, syms: table, name?: text) -> namespace",
		"Extends a name space as @names does, from a table of type names to definitions and one of cids to symbols.",
		"n = mknsraw(c32le, [@typename(t) : mkctype_typedef('t, @typename(long))], [:]); sizeof(n`t) => 4", rawNamespace),
	interp.Def("looktype(o, t: ctype) -> ctype", "Returns the definition of a type in a name space or domain, or nil.", "sizeof(looktype(c32le, @typename(int*))) => 4",
		onNames(func(c *interp.Call, ns target.Names) (value.Value, error) {
			t, err := target.Define(ns, c.Args[1].Type())
			return value.Ctype(t), err
		})),
	interp.Def("looksym(o, name: cid) -> symbol", "Returns a symbol of a name space or domain, or nil.", "symoff(looksym(@names c32le { @8 int n; }, 'n)) => 8",
		onNames(func(c *interp.Call, ns target.Names) (value.Value, error) {
			lookup := ns.LookSym
			if s, ok := ns.(value.Scripted); ok {
				lookup = func(name string) (*target.Symbol, error) { return s.LookSymAs(c.Args[0], name) }
			}
			sym, err := lookup(c.Args[1].Cid().Name)
			return c.SymbolValue(sym), err
		})),
	interp.Def("nsptr(o) -> unsigned char", "Returns the cqct`Rkind of pointers.", "nsptr(c32be) == cqct`Ru32be => 1",
		onNames(func(c *interp.Call, ns target.Names) (value.Value, error) { return c.Byte(byte(ns.Model().Ptr)), nil })),
	interp.Def("nsreptype(o, rkind: int) -> ctype", "Returns the first base type with a representation, or nil.", "nsreptype(c32le, cqct`Rs64le) => long long",
		onNames(func(c *interp.Call, ns target.Names) (value.Value, error) {
			for _, t := range ns.Model().Bases[ctype.Bool:ctype.PtrInt] {
				if uint64(t.Rep) == c.Args[1].N {
					return value.Ctype(t), nil
				}
			}
			return value.Nil, nil
		})),
	interp.Def("myrootns() -> namespace", "Returns the root name space of this machine.", "myrootns() => <ns clp64le>", func(c *interp.Call) (value.Value, error) { return c.Root("clp64le").Value(), nil }),
}
