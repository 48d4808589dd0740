// Package types has the built-ins that take C types apart and build them.
package types

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/lang/declare"
	"github.com/cqct/cqct/internal/lang/interp"
	"github.com/cqct/cqct/internal/lang/syntax"
	"github.com/cqct/cqct/internal/lang/value"
)

// Library is the built-ins of this package.
var Library = &interp.Library{
	Topic:    "Types, fields and symbols",
	Builtins: slices.Concat(predicates(), accessors, constructors(), symbols()),
	Setup: func(m *interp.Interp) {
		m.DefineLazily("cqct", false, func() (value.Value, error) { return enums(m) })
	},
}

// enums returns the name space whose constants number the kinds, base types and representations.
func enums(m *interp.Interp) (value.Value, error) {
	return m.Run(&syntax.Source{Name: "<cqct>", Text: []byte(`
		(@lambda(root) { @names root {
			enum Rkind { Rundef, Ru08le, Ru16le, Ru32le, Ru64le, Rs08le, Rs16le, Rs32le, Rs64le,
				Ru08be, Ru16be, Ru32be, Ru64be, Rs08be, Rs16be, Rs32be, Rs64be,
				Rf32, Rf64, Rf96, Rf128, Rx64, Rx128, Rx192, Rnrep };
			enum Cbase { Vundef, Vbool, Vchar, Vshort, Vint, Vlong, Vvlong, Vuchar, Vushort, Vuint, Vulong, Vuvlong,
				Vfloat, Vdouble, Vlongdouble, Vcomplex, Vdoublex, Vlongdoublex, Vptr, Vvoid, Vnallbase,
				Vlo = Vbool, Vnbase = Vptr };
			enum Tkind { Tvoid, Tbase, Tstruct, Tunion, Tenum, Tptr, Tarr, Tfun, Ttypedef, Tbitfield, Tconst, Tundef };
		}; })(clp64le);`)}, false)
}

// sample declares the name space that the examples use.
const sample = "n = @names c32le { struct s { @0 int a; @@33 int b : 2; @8; }; enum e { A }; }; "

func predicates() (all []*interp.Builtin) {
	add := func(name, what, example string, kinds ...ctype.Kind) {
		all = append(all, interp.Def(name+"(t: ctype) -> bool", "Reports whether t itself, not looking through typedefs, is "+what+".",
			name+"("+example+") => 1", func(c *interp.Call) (value.Value, error) {
				return c.Bool(slices.Contains(kinds, c.Args[0].Type().Kind)), nil
			}))
	}
	add("isvoid", "void", "@typename(void)", ctype.Void)
	add("isbase", "a base type", "@typename(int)", ctype.Basic)
	add("isstruct", "a struct", "@typename(struct s)", ctype.Struct)
	add("isunion", "a union", "@typename(union u)", ctype.Union)
	add("issu", "a struct or a union", "@typename(union u)", ctype.Struct, ctype.Union)
	add("isenum", "an enum", "@typename(enum e)", ctype.Enum)
	add("isptr", "a pointer type", "@typename(int*)", ctype.Ptr)
	add("isarray", "an array type", "@typename(int[2])", ctype.Array)
	add("isfunc", "a function type", "@typename(int())", ctype.Func)
	add("istypedef", "a typedef", "@typename(uint8)", ctype.Typedef)
	add("isbitfield", "a bit-field", "mkctype_bitfield(@typename(int), 3, 0)", ctype.Bitfield)
	add("isenumconst", "the type of an enum constant", "mkctype_const(@typename(enum e))", ctype.Const)
	add("isundeftype", "an undefined type", "mkctype_undef(@typename(struct s))", ctype.Undef)
	return all
}

// of makes an accessor that accepts the given kinds of type.
func of(get func(c *interp.Call, t *ctype.Type) value.Value, kinds ...ctype.Kind) func(*interp.Call) (value.Value, error) {
	return func(c *interp.Call) (value.Value, error) {
		t := c.Args[0].Type()
		if len(kinds) == 0 || slices.Contains(kinds, t.Kind) {
			return get(c, t), nil
		}
		names := make([]string, len(kinds))
		for i, k := range kinds {
			names[i] = k.String()
		}
		return value.Nil, c.Wrong(0, strings.Join(names, " or ")+" ctype")
	}
}

func sub(_ *interp.Call, t *ctype.Type) value.Value    { return value.Ctype(t.Sub) }
func name(c *interp.Call, t *ctype.Type) value.Value   { return c.CidOrNil(t.Name) }
func fields(c *interp.Call, t *ctype.Type) value.Value { return c.FieldsValue(t) }

// resolved makes an accessor look through typedefs first.
func resolved(run func(*interp.Call) (value.Value, error)) func(*interp.Call) (value.Value, error) {
	return func(c *interp.Call) (value.Value, error) {
		if c.Args[0] = value.Ctype(c.Args[0].Type().Resolve()); c.Args[0].Type().Kind == ctype.Typedef {
			return value.Nil, nil
		}
		return run(c)
	}
}

var accessors = []*interp.Builtin{
	interp.Def("typekind(t: ctype) -> unsigned char", "Returns the cqct`Tkind of t.", "typekind(@typename(int*)) == cqct`Tptr => 1",
		of(func(c *interp.Call, t *ctype.Type) value.Value { return c.Byte(byte(t.Kind)) })),
	interp.Def("basebase(t: ctype) -> unsigned char", "Returns the cqct`Cbase of a base or pointer type.", "basebase(@typeof(1)) == cqct`Vint => 1",
		of(func(c *interp.Call, t *ctype.Type) value.Value {
			if t.Kind == ctype.Ptr {
				return c.Byte(byte(ctype.PtrInt))
			}
			return c.Byte(byte(t.Base))
		}, ctype.Basic, ctype.Ptr)),
	interp.Def("baserep(t: ctype) -> unsigned char", "Returns the cqct`Rkind of a base or pointer type.", "baserep(@typeof(1)) == cqct`Rs32le => 1",
		of(func(c *interp.Call, t *ctype.Type) value.Value { return c.Byte(byte(t.Rep)) }, ctype.Basic, ctype.Ptr)),
	interp.Def("baseid(t: ctype) -> string", "Returns the name of a base type.", `baseid(@typeof(1U)) => "unsigned int"`,
		of(func(_ *interp.Call, t *ctype.Type) value.Value { return value.String(t.String()) }, ctype.Basic)),
	interp.Def("subtype(t: ctype) -> ctype",
		"Returns a pointer's target, an array's element, an enum's integer type, a constant's enum or an undefined type's name. It looks through typedefs.",
		"subtype(@typename(int*)) => int", resolved(of(sub, ctype.Ptr, ctype.Array, ctype.Enum, ctype.Const, ctype.Undef))),
	interp.Def("arraynelm(t: ctype) -> cvalue", "Returns the bound of an array, or nil.", "arraynelm(@typename(int[2])) => 2",
		of(func(c *interp.Call, t *ctype.Type) value.Value {
			if given := value.AttrOf(&t.Attr).Given; !given.IsNil() || t.Len == ctype.Unknown {
				return given
			}
			return c.ULong(uint64(t.Len))
		}, ctype.Array)),
	interp.Def("suekind(t: ctype) -> string", `Returns "struct", "union" or "enum".`, `suekind(@typename(union u)) => "union"`,
		of(func(_ *interp.Call, t *ctype.Type) value.Value { return value.String(t.Kind.String()) }, ctype.Struct, ctype.Union, ctype.Enum)),
	interp.Def("suetag(t: ctype) -> cid", "Returns the tag of a struct, union or enum.", "suetag(@typename(union u)) => u", of(name, ctype.Struct, ctype.Union, ctype.Enum)),
	interp.Def("susize(t: ctype) -> cvalue", "Returns the size of a struct or union as it was declared, or nil.", sample+"susize(@typeof(struct n`s)) => 8",
		of(func(c *interp.Call, t *ctype.Type) value.Value { return offset(c.SizeAttr(t)) }, ctype.Struct, ctype.Union)),
	interp.Def("suattr(t: ctype) -> table", `Returns the attributes of a struct or union, whose "offset" is its size.`,
		sample+"suattr(@typeof(struct n`s)) => table([ \"offset\" : 8 ])",
		of(func(c *interp.Call, t *ctype.Type) value.Value { return c.SizeAttr(t) }, ctype.Struct, ctype.Union)),
	interp.Def("fields(t: ctype) -> vector", "Returns the fields of a struct or union, or nil for a bare name.",
		sample+"map(fieldid, fields(@typeof(struct n`s))) => [ a, b ]", of(fields, ctype.Struct, ctype.Union)),
	interp.Def("lookfield(t: ctype, name: cid) -> field", "Returns a field, or nil. It looks through typedefs and into anonymous members.",
		sample+"fieldoff(lookfield(@typeof(struct n`s), 'b)) => 4", resolved(of(lookField, ctype.Struct, ctype.Union))),
	interp.Def("enumconsts(t: ctype) -> vector", "Returns an enum's constants, each a vector of name and value.",
		sample+"enumconsts(@typeof(enum n`e)) => vector( vector( A, 0 ) )", of(func(c *interp.Call, t *ctype.Type) value.Value {
			if !t.Defined() {
				return value.Nil
			}
			repr := c.Lit.Model().Bases[ctype.ULongLong]
			if t.Strip().IsScalar() {
				repr = t.Strip()
			}
			consts := make([]value.Value, len(t.Consts))
			for i, k := range t.Consts {
				consts[i] = value.VectorOf(c.Cid(k.Name), c.Lit.Cvalue(repr, k.Bits))
			}
			return value.NewVector(consts).Value()
		}, ctype.Enum)),
	interp.Def("typedefid(t: ctype) -> cid", "Returns the name of a typedef.", "typedefid(@typename(uint8)) => uint8", of(name, ctype.Typedef)),
	interp.Def("typedeftype(t: ctype) -> ctype", "Returns what a typedef names, or nil.", "typedeftype(@typeof(uint8)) => unsigned char", of(sub, ctype.Typedef)),
	interp.Def("settypedeftype(t: ctype, u: ctype)", "Changes what a typedef names.", "t = mkctype_typedef('t); settypedeftype(t, @typeof(1L)); sizeof(t) => 8", func(c *interp.Call) (value.Value, error) {
		t, u := c.Args[0].Type(), c.Args[1].Type()
		for inner := u; inner != nil && inner.Kind != ctype.Ptr; inner = inner.Sub {
			if inner == t {
				return value.Nil, errors.New("circular definition: typedef " + t.Name)
			}
		}
		return of(func(*interp.Call, *ctype.Type) value.Value {
			t.Sub = u
			return value.Nil
		}, ctype.Typedef)(c)
	}),
	interp.Def("rettype(t: ctype) -> ctype", "Returns the result type of a function.", "rettype(@typename(int())) => int", of(sub, ctype.Func)),
	interp.Def("params(t: ctype) -> vector", "Returns the parameters of a function.", "map(paramid, params(@typename(int(int n)))) => [ n ]", of(fields, ctype.Func)),
	interp.Def("bitfieldwidth(t: ctype) -> cvalue", "Returns the width of a bit-field.", "bitfieldwidth(mkctype_bitfield(@typename(int), 3, 5)) => 3",
		of(func(c *interp.Call, t *ctype.Type) value.Value { return c.Int(t.Width) }, ctype.Bitfield)),
	interp.Def("bitfieldpos(t: ctype) -> cvalue", "Returns the position of a bit-field, in bits from its offset.", "bitfieldpos(mkctype_bitfield(@typename(int), 3, 5)) => 5",
		of(func(c *interp.Call, t *ctype.Type) value.Value { return c.Int(t.Pos) }, ctype.Bitfield)),
	interp.Def("bitfieldcontainer(t: ctype) -> ctype", "Returns the declared type of a bit-field.", "bitfieldcontainer(mkctype_bitfield(@typename(int), 3, 5)) => int",
		of(func(_ *interp.Call, t *ctype.Type) value.Value { return value.Ctype(cmp.Or(t.Declared, t.Sub)) }, ctype.Bitfield)),
	interp.Def("typename(t: ctype) -> ctype", "Returns the name form of t.", "typename(@typeof(1)) == @typename(int) => 1",
		of(func(_ *interp.Call, t *ctype.Type) value.Value { return value.Ctype(ctype.NameOf(t)) })),
	interp.Def("equalctype(a: ctype, b: ctype) -> bool", "Compares base and pointer types with their representation, and typedefs and tagged types by name.",
		"equalctype(@typeof(1), @typename(int)) => 0", func(c *interp.Call) (value.Value, error) {
			return c.Bool(ctype.Equal(c.Args[0].Type(), c.Args[1].Type())), nil
		}),
	interp.Def("hashctype(t: ctype) -> unsigned int", "Returns a number that equal types share.", "hashctype(@typeof(1)) == hashctype(@typeof(2)) => 1",
		func(c *interp.Call) (value.Value, error) {
			return c.Literal(ctype.UInt, uint64(value.Equal.Hash(c.Args[0]))), nil
		}),
	interp.Def("typenamecmp(a: ctype, b: ctype) -> int", "Orders types by kind and then by name, for sorting.", "typenamecmp(@typename(char), @typename(int)) => -1",
		func(c *interp.Call) (value.Value, error) {
			return c.Int(declare.CompareNames(c.Args[0].Type(), c.Args[1].Type())), nil
		}).Counted(),
}

func offset(attr value.Value) value.Value {
	if attr.Kind() == value.KTable {
		return attr.Table().Field("offset")
	}
	return attr
}

func lookField(c *interp.Call, t *ctype.Type) value.Value {
	f, ok := t.Field(c.Args[1].Cid().Name)
	if !ok {
		return value.Nil
	}
	for i, own := range t.Fields() {
		if own.Name == f.Name && own.Off == f.Off {
			return c.FieldsValue(t).List().Items[i]
		}
	}
	attr := copyAttr(value.AttrOf(&f.Attr).Given)
	if old := attr.Field("offset"); old.IsInt() {
		attr.Set(value.String("offset"), old.Shape().Of(old.Shape().Rep.Wrap(uint64(f.Off))))
	} else if !f.NoOff {
		attr.Set(value.String("offset"), c.ULong(uint64(f.Off)))
	}
	return value.VectorOf(value.Ctype(f.Type), c.Args[1], attr.Value())
}
