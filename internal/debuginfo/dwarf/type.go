package dwarf

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/cqct/cqct/internal/ctype"
)

// TypeKind returns the kind of named type that e is, if it is one.
func (e Entry) TypeKind() (ctype.Kind, bool) {
	switch e.Tag() {
	case TagStruct, TagClass:
		return ctype.Struct, true
	case TagUnion:
		return ctype.Union, true
	case TagEnum:
		return ctype.Enum, true
	case TagTypedef:
		return ctype.Typedef, true
	}
	return 0, false
}

// Declares reports whether e is a named type of a kind. In C++ a tag also serves as a typedef.
func (e Entry) Declares(kind ctype.Kind) bool {
	k, ok := e.TypeKind()
	return ok && (k == kind || kind == ctype.Typedef && e.IsCXX())
}

// LookType returns the first definition of a named type, or nil.
func (d *Data) LookType(kind ctype.Kind, name string) *ctype.Type {
	for n := range d.Lookup(name) {
		if n.Declares(kind) {
			return n.AsType()
		}
	}
	return nil
}

// definition finds what a declaration declares, here or in another file. It gives nil if that could be one of several types.
func (d *Data) definition(kind ctype.Kind, name string) *ctype.Type {
	t, ambiguous := d.UniqueType(kind, name)
	if t == nil && ambiguous == nil && d.Complete != nil {
		t = d.Complete(kind, name)
	}
	return t
}

// Type returns the type of a variable, member or parameter, or the type that another type is built on.
func (e Entry) Type() *ctype.Type { return e.subtype(0) }

// AsType returns the type that e describes. For a function, that is its signature.
func (e Entry) AsType() *ctype.Type { return e.asType(0) }

func undefined(what string) *ctype.Type {
	return &ctype.Type{Kind: ctype.Undef, Sub: ctype.Named(ctype.Typedef, what)}
}

func (e Entry) subtype(depth int) *ctype.Type {
	v := e.Inherited(AttrType)
	if !v.Present() {
		return e.Unit.data.Model.Void
	}
	return v.Entry().asType(depth + 1)
}

func (e Entry) asType(depth int) *ctype.Type {
	if !e.Valid() || depth > maxDepth {
		return undefined("<type missing from the debug info>")
	}
	d := e.Unit.data
	t := d.types[e.key()]
	if t == nil {
		d.types[e.key()] = undefined("<circular type>") // members are read later, so no sound type comes back here
		t = e.decodeType(depth)
		d.types[e.key()] = t
	}
	return t
}

func (e Entry) decodeType(depth int) *ctype.Type {
	model := e.Unit.data.Model
	if v := e.Attr(AttrSignature); v.Present() {
		return v.Entry().asType(depth + 1)
	}
	switch e.Tag() {
	case TagBase:
		if e.IsRust() && e.Name() == "()" {
			unit := &ctype.Type{Kind: ctype.Struct, Name: "()"}
			unit.Define(nil)
			return unit
		}
		t := e.baseType()
		if t.Kind == ctype.Undef {
			t.Size = int64(e.Attr(AttrByteSize).N) // it cannot be read, but it has its room
		}
		return t
	case TagConst, TagVolatile, TagRestrict, TagAtomic:
		return e.subtype(depth)
	case TagPointer:
		if e.pointsAtConst() {
			return &ctype.Type{Kind: ctype.Ptr, Sub: e.subtype(depth), Rep: model.Ptr, ToConst: true}
		}
		return model.PointerTo(e.subtype(depth))
	case TagReference, TagRvalueReference:
		return &ctype.Type{Kind: ctype.Ptr, Sub: e.subtype(depth), Rep: model.Ptr, Reference: true, ToConst: e.pointsAtConst()}
	case TagUnspecified:
		return model.PointerTo(model.Void)
	case TagTypedef:
		return &ctype.Type{Kind: ctype.Typedef, Name: e.Qualified(), Sub: e.subtype(depth)}
	case TagPtrToMember:
		return e.memberPointer(depth)
	case TagArray:
		return e.arrayType(depth, nil)
	case TagSubroutine, TagSubprogram, TagInlined:
		return e.functionType(depth)
	case TagEnum:
		return e.enumType(depth)
	case TagStruct, TagClass, TagUnion:
		return e.aggregateType()
	}
	return undefined(fmt.Sprintf("<type with DWARF tag %#x>", e.Tag()))
}

func (e Entry) pointsAtConst() bool {
	to := e.Attr(AttrType).Entry()
	return to.Valid() && to.Tag() == TagConst
}

// Values of DW_AT_encoding.
const (
	encBoolean      = 2
	encComplex      = 3
	encFloat        = 4
	encSigned       = 5
	encSignedChar   = 6
	encUnsignedChar = 8
)

func (e Entry) baseType() *ctype.Type {
	model, name, size, enc := e.Unit.data.Model, e.Name(), int(e.Attr(AttrByteSize).N), e.Attr(AttrEncoding).N
	big := model.Big()
	if order := e.Attr(AttrEndianity).N; order != 0 {
		big = order == 1
	}
	var t *ctype.Type
	switch {
	case size <= 0 || size > 32 || enc > encUnsignedChar && enc != 0x10:
		return undefined(name)
	case enc == encComplex:
		t = &ctype.Type{Kind: ctype.Basic, Wide: ctype.WideComplex, Size: int64(size), Big: big, Sub: floatType(model, name, size/2, big)}
		if t.Name = t.Sub.String() + " _Complex"; t.Sub.Kind == ctype.Undef {
			return undefined(name)
		}
	case enc == encFloat:
		t = floatType(model, name, size, big)
	default:
		t = integerType(model, name, size, enc == encSigned || enc == encSignedChar, big)
		if enc == encBoolean && size == 1 {
			t = model.Bases[ctype.Bool]
		}
	}
	return t
}

// shared returns the model's own type in place of t if they are the same, so that caches see one type.
func shared(model *ctype.Model, t ctype.Type) *ctype.Type {
	if own := model.Bases[t.Base]; own != nil && own.Rep == t.Rep && own.Big == t.Big {
		return own
	}
	return &t
}

func floatType(model *ctype.Model, name string, size int, big bool) *ctype.Type {
	long := *model.Bases[ctype.LongDouble]
	switch {
	case size == 4:
		return shared(model, ctype.Type{Kind: ctype.Basic, Base: ctype.Float, Rep: ctype.F32, Big: big})
	case size == 8:
		return shared(model, ctype.Type{Kind: ctype.Basic, Base: ctype.Double, Rep: ctype.F64, Big: big})
	case size == 16 && strings.Contains(name, "128"):
		return &ctype.Type{Kind: ctype.Basic, Name: "_Float128", Wide: ctype.WideQuad, Size: 16, Big: big}
	case int64(size) == long.Size:
		long.Big = big
		return shared(model, long)
	}
	return undefined(name)
}

func integerType(model *ctype.Model, name string, size int, signed, big bool) *ctype.Type {
	t := ctype.Type{Kind: ctype.Basic, Rep: ctype.IntRep(size, signed, big)}
	switch {
	case size == 16 && signed:
		return &ctype.Type{Kind: ctype.Basic, Name: "__int128", Wide: ctype.WideInt, Size: 16, Big: big}
	case size == 16:
		return &ctype.Type{Kind: ctype.Basic, Name: "unsigned __int128", Wide: ctype.WideUint, Size: 16, Big: big}
	case t.Rep == ctype.NoRep:
		return undefined(name)
	case size == 1 && signed && name != "char":
		return model.SignedChar()
	case strings.Count(name, "long") < 2 && size == model.Bases[ctype.Long].Rep.Size() && (size == 8 || strings.Contains(name, "long")):
		t.Base = ctype.Long
	default:
		t.Base = map[int]ctype.Base{1: ctype.Char, 2: ctype.Short, 4: ctype.Int, 8: ctype.LongLong}[size]
	}
	if !signed && name != "char" {
		t.Base = t.Base.Unsigned()
	}
	return shared(model, t)
}

func (e Entry) functionType(depth int) *ctype.Type {
	t := &ctype.Type{Kind: ctype.Func, Sub: e.subtype(depth)}
	if origin := e.Attr(AttrOrigin).Entry(); origin.Valid() {
		return origin.asType(depth + 1) // an instance may have dropped parameters
	}
	for c := range e.Children() {
		if c.Tag() == TagParameter {
			t.Params = append(t.Params, ctype.Field{Name: c.Name(), Type: c.subtype(depth), NoOff: true})
		}
	}
	if t.Params == nil && e.Inherited(AttrPrototyped).N != 0 {
		t.Params = []ctype.Field{{Type: e.Unit.data.Model.Void, NoOff: true}}
	}
	return t
}

// tag returns e's name, or for an anonymous type one made from where it is.
func (e Entry) tag() string {
	if name := e.Qualified(); name != "" {
		return name
	}
	return "$anon_" + e.Label()
}

func (e Entry) enumType(depth int) *ctype.Type {
	t, model := ctype.Named(ctype.Enum, e.tag()), e.Unit.data.Model
	if e.IsCXX() && e.IsScopedEnum() {
		t.Scope = t.Name + "::"
	} else if at := strings.LastIndex(t.Name, "::"); e.IsCXX() && at > 0 {
		t.Scope = t.Name[:at+2]
	}
	negative := false
	for c := range e.Children() {
		if v := c.Attr(AttrConstValue); c.Tag() == TagEnumerator {
			t.Consts = append(t.Consts, ctype.Enumerator{Name: c.Name(), Bits: v.N})
			negative = negative || int64(v.N) < 0 && v.form != formUdata && v.form != formData8
		}
	}
	if e.Has(AttrType) {
		t.Sub = e.subtype(depth).Strip()
	} else {
		t.Sub = integerType(model, "", int(cmp.Or(e.Attr(AttrByteSize).N, 4)), negative, model.Big())
	}
	for i := range t.Consts {
		if t.Sub.Rep.IsInt() {
			t.Consts[i].Bits = t.Sub.Rep.Wrap(t.Consts[i].Bits)
		}
	}
	t.Define(nil)
	return t
}
