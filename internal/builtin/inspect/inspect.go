// Package inspect has the built-ins that look at whole objects: classes, containers and differences.
package inspect

import (
	"errors"
	"fmt"

	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/lang/format"
	"github.com/cqct/cqct/internal/lang/interp"
	"github.com/cqct/cqct/internal/lang/value"
	"github.com/cqct/cqct/internal/stdlib"
	"github.com/cqct/cqct/internal/target"
)

const (
	point = "d = mkdom(@names c32le { struct P { @0 int x; @4 int y; @8; }; @0 struct P a; @8 struct P b; }, mkzas(16)); d`a.y = 2; "

	// everything is the limit of a printer that is to leave nothing out.
	everything = 1 << 28
)

// Library is the built-ins of this package.
var Library = &interp.Library{Topic: "Objects", Extension: true, Builtins: append([]*interp.Builtin{
	interp.Def("diff(a, b, limit?: count) -> list",
		"Returns how two objects differ, as records of path, a and b; at most limit of them, by default 100. The two may be of any domains. "+
			"Members are paired by name, pointers are followed, and containers are compared by their contents.",
		point+`diff(d`+"`a, d`b"+`)[0].path => ".y"`, diff),
	drawing,
	interp.Def("dynamic(p)", "Returns a pointer to the whole C++ object that p points into, with its own class. It also takes an object. Anything else comes back unchanged.",
		point+"dynamic(&d`a)->y => 2", func(c *interp.Call) (value.Value, error) { return dynamic(c.Args[0]) }),
	interp.Def("addprinter(type: text, fn?: closure)",
		"Has show, diff, graph and contents see a struct, a typedef or every instance of a template as what fn(object, limit) returns: "+
			"a value, a string, a cid to print bare, or a list of values or of key-value pairs, which may end after limit items. Without fn it removes the printer.",
		point+"addprinter(\"P\", @lambda(p, limit) { [p.x, p.y]; }); showstr(d`a) => \"{0, 2}\"", func(c *interp.Call) (value.Value, error) {
			format.AddPrinter(c.Interp, c.String(0), c.Arg(1))
			return value.Nil, nil
		}),
	interp.Def("contents(object)", "Returns what an object holds: for a std::vector or a Vec a list, for a map a list of pairs, for a string of C++ or Rust a string, "+
		"and for any other type what its printer finds.",
		point+"addprinter(\"P\", @lambda(p, limit) { [p.x, p.y]; }); contents(d`a) => [ 0, 2 ]", func(c *interp.Call) (value.Value, error) {
			return contents(c.Interp, c.Args[0])
		}),
	interp.Def("templateargs(x) -> list", "Returns the arguments of the C++ template of which an object or a type is an instance: types, and numbers.",
		point+"templateargs(d`a) => [ ]", func(c *interp.Call) (value.Value, error) {
			t, err := value.TypeOf(c.Args[0], "templateargs")
			if err == nil && t.Resolve().Rust != nil && t.Resolve().Defined() {
				return value.Map(t.Resolve().Rust.Args, value.Ctype), nil
			}
			if err != nil || t.Resolve().Class == nil {
				return value.ListOf(), err
			}
			if t = t.Resolve(); !t.Defined() {
				return value.Nil, fmt.Errorf("%s is declared, but defined nowhere, or differently in several files", t)
			}
			return value.Map(t.Class.Args, func(arg *ctype.Type) value.Value {
				if arg.Kind == ctype.Const {
					return c.Long(arg.Len)
				}
				return value.Ctype(arg)
			}), nil
		}),
	interp.Def("bases(object: aggregate) -> list", "Returns the parts of a C++ object that are its direct base classes.", point+"bases(d`a) => [ ]",
		func(c *interp.Call) (value.Value, error) {
			var all []value.Value
			for _, f := range c.Args[0].Shape().Bare.Fields() {
				if f.Inherited {
					base, err := member(c.Args[0], f)
					if err == nil {
						base, err = value.Load(base)
					}
					if err != nil {
						return value.Nil, err
					}
					all = append(all, base)
				}
			}
			return value.ListOf(all...), nil
		}),
	interp.Def("alignment(type: ctype, d: domain) -> long", "Returns the alignment that a type has as a member of a struct in a domain's program.",
		point+"alignment(@typeof(d`a), d) => 4", func(c *interp.Call) (value.Value, error) {
			if _, err := c.Args[0].Type().Sizeof(); err != nil {
				return value.Nil, err
			}
			return c.Long(c.Args[1].Domain().Model().Alignof(c.Args[0].Type())), nil
		}),
}, heapBuiltins...)}

// records is the descriptors of one interpreter's results.
type records struct{ difference, chunk, damage *value.Table }

func recordsOf(m *interp.Interp) *records {
	r := interp.State[records](m)
	if r.chunk == nil {
		*r = records{m.NewRecordType("difference", "path", "a", "b"), m.NewRecordType("chunk", "addr", "size", "state"), m.NewRecordType("damage", "addr", "text", "chunk")}
	}
	return r
}

func contents(m *interp.Interp, object value.Value) (value.Value, error) {
	switch {
	case object.IsPointer(): // a Box is one
		return object, nil
	case object.Kind() != value.KAggregate:
		return value.Nil, errors.New("operand 1 to contents must be an aggregate")
	}
	v, ok, err := format.Contents(m, object, everything)
	if !ok && err == nil {
		return chosen(m, object)
	}
	_, refused := errors.AsType[interp.Raised](err)
	_, damaged := errors.AsType[stdlib.Damage](err)
	if (refused || damaged || target.IsFault(err)) && !interp.Unwinding(err) {
		return v, fmt.Errorf("the container at %#x is damaged: %w", object.N, err)
	}
	return v, err
}

// chosen is contents for an object that has no printer, which only Rust's Option and Result need not have.
func chosen(m *interp.Interp, object value.Value) (value.Value, error) {
	d := object.Shape().Dom
	variant, held, err := stdlib.Chosen(d.Space.Mem, object.Object())
	switch {
	case err != nil:
		return value.Nil, err
	case variant == "":
		return value.Nil, fmt.Errorf("%s has no printer; addprinter gives it one", object.Shape().Type)
	case held.Type == nil:
		return m.Cid(variant), nil
	}
	v, err := format.Loaded(d, held)
	if variant == "Some" {
		return v, err
	}
	return value.NewPair(m.Cid(variant), v), err
}

// member returns the lvalue of a field of an aggregate.
func member(v value.Value, f ctype.Field) (value.Value, error) {
	s := v.Shape()
	addr, err := f.Address(v.N, s.Memory().Read)
	return s.Dom.Lvalue(target.Object{Type: f.Type, Addr: addr, Held: s.Held}), err
}

func dynamic(v value.Value) (value.Value, error) {
	var o target.Object
	switch {
	case v.IsPointer() && v.N != 0:
		o = target.Object{Type: v.Shape().Bare.Sub, Addr: v.N}
	case v.Kind() == value.KAggregate:
		o = v.Object()
	}
	if o.Type == nil || !o.Type.HasVtable() {
		return v, nil
	}
	d := v.Shape().Dom
	classes, ok := d.NS.Names.(target.Classifier)
	if !ok {
		return value.Nil, errors.New("the domain's names do not come from a program, so they have no vtables")
	}
	o, err := classes.Dynamic(d.Space.Mem, o)
	if err != nil {
		return value.Nil, err
	}
	if v.IsPointer() {
		return d.Pointer(o.Type, o.Addr), nil
	}
	return value.Load(d.Lvalue(o))
}
