package types

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/lang/declare"
	"github.com/cqct/cqct/internal/lang/interp"
	"github.com/cqct/cqct/internal/lang/value"
)

// represented gives t the Rkind in argument i, if there is one.
func represented(c *interp.Call, t *ctype.Type, i int) (value.Value, error) {
	if c.Arg(i).N >= uint64(ctype.NumReps) {
		return value.Nil, errors.New("invalid representation identifier")
	}
	t.Rep = ctype.Rep(c.Arg(i).N)
	return built(t)
}

// built returns a new type, unless it nests too deeply for the functions that recurse on types.
func built(t *ctype.Type) (value.Value, error) {
	if t.Sub != nil {
		t.Depth = t.Sub.Depth
	}
	for _, f := range slices.Concat(t.Params, t.Fields()) {
		t.Depth = max(t.Depth, f.Type.Depth)
	}
	if t.Depth++; t.Depth > value.MaxNesting {
		return value.Nil, fmt.Errorf("the type nests deeper than %d levels", value.MaxNesting)
	}
	return value.Ctype(t), nil
}

// Fields reads a vector of fields or parameters.
func Fields(v value.Value) ([]ctype.Field, error) {
	bad := errors.New("bad field vector")
	if v.Kind() != value.KVector {
		return nil, bad
	}
	all := make([]ctype.Field, len(v.List().Items))
	for i, item := range v.List().Items {
		var ok bool
		if all[i], ok = value.AsField(item); !ok {
			return nil, bad
		}
	}
	return all, nil
}

func aggregate(kind ctype.Kind) func(*interp.Call) (value.Value, error) {
	return func(c *interp.Call) (value.Value, error) {
		t := ctype.Named(kind, c.Args[0].Cid().Name)
		if !c.Has(1) {
			return value.Ctype(t), nil
		}
		members, err := Fields(c.Args[1])
		if err != nil {
			return value.Nil, err
		}
		if err := declare.DefineAggregate(t, members, c.Arg(2)); err != nil {
			return value.Nil, err
		}
		value.AttrOf(&t.Attr).View = c.Args[1]
		return built(t)
	}
}

func enum(c *interp.Call) (value.Value, error) {
	t := ctype.Named(ctype.Enum, c.Args[0].Cid().Name)
	if !c.Has(1) {
		return value.Ctype(t), nil
	}
	model := c.Lit.Model()
	t.Sub = model.Bases[ctype.Int]
	for _, k := range c.Args[1].List().Items {
		if k.Kind() != value.KVector || len(k.List().Items) != 2 || k.List().Items[0].Kind() != value.KCid || !k.List().Items[1].IsInt() {
			return value.Nil, errors.New("bad enum constant vector")
		}
		v := k.List().Items[1]
		t.Consts = append(t.Consts, ctype.Enumerator{Name: k.List().Items[0].Cid().Name, Bits: v.N})
		t.Sub = model.Usual(t.Sub, model.Promote(model.Bases[max(v.Shape().Bare.Base, ctype.Bool)]))
	}
	if t.Define(nil); c.Has(2) {
		t.Sub = c.Args[2].Type()
	}
	return built(t)
}

func wrapping(kind ctype.Kind) func(*interp.Call) (value.Value, error) {
	return func(c *interp.Call) (value.Value, error) {
		return built(&ctype.Type{Kind: kind, Sub: c.Args[0].Type()})
	}
}

func constructors() []*interp.Builtin {
	all := []*interp.Builtin{
		interp.Def("mkctype_void() -> ctype", "Returns void.", "mkctype_void() => void", func(c *interp.Call) (value.Value, error) { return value.Ctype(c.Lit.Model().Void), nil }),
		interp.Def("mkctype_base(cbase: int, rkind?: int) -> ctype", "Returns a base type; without a representation, its name.",
			"sizeof(mkctype_base(cqct`Vint, cqct`Rs16be)) => 2", func(c *interp.Call) (value.Value, error) {
				if b := c.Args[0].N; b == 0 || b > uint64(ctype.PtrInt) {
					return value.Nil, errors.New("invalid base type identifier")
				}
				return represented(c, &ctype.Type{Kind: ctype.Basic, Base: ctype.Base(c.Args[0].N)}, 1)
			}),
		interp.Def("mkctype_ptr(t: ctype, rkind?: int) -> ctype", "Returns a pointer type. Give nsptr(dom) to get one that values can have.",
			"mkctype_ptr(mkctype_int()) => int *", func(c *interp.Call) (value.Value, error) {
				return represented(c, &ctype.Type{Kind: ctype.Ptr, Sub: c.Args[0].Type()}, 1)
			}),
		interp.Def("mkctype_array(t: ctype, n?: count) -> ctype", "Returns an array type.", "mkctype_array(mkctype_int(), 2) => int [2]", func(c *interp.Call) (value.Value, error) {
			t := ctype.ArrayOf(c.Args[0].Type(), ctype.Unknown)
			if int64(c.Arg(1).N) < 0 {
				return value.Nil, c.Wrong(1, "count below 2^63")
			} else if c.Has(1) {
				t.Len, t.Attr = int64(c.Args[1].N), &value.Attr{Given: c.Args[1]}
			}
			return built(t)
		}),
		interp.Def("mkctype_fn(result: ctype, params: vector) -> ctype", "Returns a function type.", "mkctype_fn(mkctype_int(), vector()) => int ()", func(c *interp.Call) (value.Value, error) {
			params, err := Fields(c.Args[1])
			if err != nil {
				return value.Nil, err
			}
			return built(&ctype.Type{Kind: ctype.Func, Sub: c.Args[0].Type(), Params: params, Attr: &value.Attr{View: c.Args[1]}})
		}),
		interp.Def("mkctype_struct(tag: cid, fields?, size?) -> ctype", "Returns a struct type. The size is a cvalue or an attribute table.",
			"sizeof(mkctype_struct('s, vector(), 8)) => 8", aggregate(ctype.Struct)),
		interp.Def("mkctype_union(tag: cid, fields?, size?) -> ctype", "Is mkctype_struct, for a union.", "mkctype_union('u) => union u", aggregate(ctype.Union)),
		interp.Def("mkctype_enum(tag: cid, consts?: vector, inttype?: ctype) -> ctype", "Returns an enum type. Each constant is a vector of name and value.",
			"mkctype_enum('e, vector(vector('A, 1))) => enum e", enum),
		interp.Def("mkctype_typedef(name: cid, t?: ctype) -> ctype", "Returns a typedef.", "sizeof(mkctype_typedef('len, @typeof(1))) => 4", func(c *interp.Call) (value.Value, error) {
			t := ctype.Named(ctype.Typedef, c.Args[0].Cid().Name)
			if c.Has(1) {
				t.Sub = c.Args[1].Type()
			}
			return built(t)
		}),
		interp.Def("mkctype_bitfield(t: ctype, width: count, pos: count) -> ctype", "Returns a bit-field type.", "mkctype_bitfield(mkctype_int(), 3, 0) => int", func(c *interp.Call) (value.Value, error) {
			return built(&ctype.Type{Kind: ctype.Bitfield, Sub: c.Args[0].Type(), Width: int(int32(c.Args[1].N)), Pos: int(int32(c.Args[2].N))})
		}),
		interp.Def("mkctype_const(e: ctype) -> ctype", "Returns the type of an enum's constants.", "mkctype_const(mkctype_enum('e)) => enum e", wrapping(ctype.Const)),
		interp.Def("mkctype_undef(name: ctype) -> ctype", "Returns the undefined type of a name.", "mkctype_undef(@typename(t)) => t", wrapping(ctype.Undef)),
	}
	for i, word := range strings.Fields("bool char short int long vlong uchar ushort uint ulong uvlong float double ldouble complex doublex ldoublex") {
		base := ctype.Bool + ctype.Base(i)
		all = append(all, interp.Def("mkctype_"+word+"(rkind?: int) -> ctype", "Is mkctype_base, for "+base.String()+".", "mkctype_"+word+"() => "+base.String(),
			func(c *interp.Call) (value.Value, error) {
				return represented(c, &ctype.Type{Kind: ctype.Basic, Base: base}, 0)
			}))
	}
	return all
}

// copyAttr returns a new table with the entries of an attribute.
func copyAttr(attr value.Value) *value.Table {
	if attr.IsNil() {
		return value.NewTable()
	}
	return value.AttrTable(attr).Table().Copy()
}

func checkAttr(c *interp.Call, i int) error {
	if k := c.Arg(i).Kind(); k != value.KNil && k != value.KCvalue && k != value.KTable {
		return c.Wrong(i, "table, cvalue or nil")
	}
	return nil
}

func symbols() []*interp.Builtin {
	all := []*interp.Builtin{
		interp.Def("mkattr(a) -> table", "Returns a new attribute table: of a cvalue as its offset, a copy of a table, or empty for nil.",
			`mkattr(8) => table([ "offset" : 8 ])`, func(c *interp.Call) (value.Value, error) {
				if err := checkAttr(c, 0); err != nil {
					return value.Nil, err
				}
				return copyAttr(c.Args[0]).Value(), nil
			}),
	}
	part := func(i int) func(*interp.Call) (value.Value, error) {
		return func(c *interp.Call) (value.Value, error) {
			if items := c.Args[0].List().Items; i < len(items) {
				return items[i], nil
			}
			return value.Nil, nil
		}
	}
	for _, family := range [][3]string{{"sym", "symbol", "id"}, {"field", "field", "id"}, {"param", "parameter", "id?"}} {
		prefix, noun := family[0], family[1]
		example := "(mk" + prefix + "(@typeof(1), 'n, 8)) => "
		all = append(all,
			interp.Def("mk"+prefix+"(t: ctype, "+family[2]+", attr?) -> vector", "Returns a "+noun+": a vector of type, name and attributes. A cvalue attr is its offset.",
				"mk"+prefix+"(@typeof(1), 'n) => vector( int, n, <nil> )", func(c *interp.Call) (value.Value, error) {
					if c.Has(1) && c.Args[1].Kind() != value.KCid {
						return value.Nil, c.Wrong(1, "cid or nil")
					}
					return value.VectorOf(c.Args[0], c.Arg(1), value.AttrTable(c.Arg(2))), checkAttr(c, 2)
				}),
			interp.Def(prefix+"type(v: vector) -> ctype", "Returns the type of a "+noun+".", prefix+"type"+example+"int", part(0)),
			interp.Def(prefix+"id(v: vector) -> cid", "Returns the name of a "+noun+", or nil.", prefix+"id"+example+"n", part(1)),
			interp.Def(prefix+"attr(v: vector) -> table", "Returns the attributes of a "+noun+", or nil.", prefix+"attr"+example+`table([ "offset" : 8 ])`, part(2)))
		if prefix != "param" {
			all = append(all, interp.Def(prefix+"off(v: vector) -> cvalue", "Returns the offset of a "+noun+", or nil.", prefix+"off"+example+"8", func(c *interp.Call) (value.Value, error) {
				attr, err := part(2)(c)
				return offset(attr), err
			}))
		}
	}
	return all
}
