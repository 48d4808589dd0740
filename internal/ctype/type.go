// Package ctype defines C once: its types, its conversions and its operators.
// The interpreter, plain C expressions and the debug-info readers all build on it.
package ctype

import (
	"errors"
	"fmt"
	"iter"
	"math"
)

// A Type is a C type. It is a definition if its base and pointer types have a
// representation and its aggregates have members, and otherwise just a name.
type Type struct {
	Kind Kind
	Base Base // of a Basic type
	Rep  Rep  // of a Basic or Ptr type
	Wide Wide // of a Basic type that 64 bits cannot hold
	Big  bool // a floating or wide type stored big-endian; an integer's Rep says so itself

	// Vector marks an array that is a SIMD type, which has a calling convention of its own.
	Vector bool

	// Depth belongs to the interpreter: how many constructors a script has nested to make this.
	Depth uint16

	// Name is a tag, a typedef's name, or the spelling of a Basic type with no Base.
	Name string

	// Sub is a pointer's target, an array's element, a function's result, a
	// typedef's meaning, an enum's integer type, the type of a bit-field's
	// value, a constant's enum, or the name that an Undef type stands for.
	Sub *Type

	// Size is the bytes of an aggregate or wide type, and Len the elements of
	// an array. Either may be Unknown.
	Size, Len int64

	// Align is the alignment that the source demands of an aggregate or of one of its members, or 0. It is filled in with the fields.
	Align int64

	Width, Pos int // of a Bitfield

	// Declared is set on a Bitfield from debug info, whose Sub is the promoted
	// type: it is the type as written, which decides the sign.
	Declared *Type

	Params []Field      // of a Func
	Consts []Enumerator // of an Enum

	// Scope is what goes before the names of the constants of a C++ Enum, such as "geo::Colour::".
	Scope string

	// Reference marks a Ptr that is a C++ reference.
	Reference bool

	// Class is set on an aggregate of C++.
	Class *Class

	// ToConst marks a Ptr whose target the source calls const. Nothing but its name depends on that.
	ToConst bool

	// MemberOf is set on the Typedef that stands for a C++ pointer to a data member: an offset, or -1 for null.
	MemberOf *Type

	// Rust is set on an aggregate of that language.
	Rust *Generic

	// Go is set on an aggregate of that language.
	Go bool

	// Layout belongs to package stdlib.
	Layout any

	// Attr belongs to the interpreter: what a script wrote for the size or bound.
	Attr any

	fields   []Field
	defined  bool
	complete func(*Type)
	pointer  *Type
}

// Unknown is the Size or Len of a type that does not state one.
const Unknown = -1

// A Kind is the outermost constructor of a Type. Scripts see these numbers as Tkind.
type Kind uint8

// The kinds of type.
const (
	Void Kind = iota
	Basic
	Struct
	Union
	Enum
	Ptr
	Array
	Func
	Typedef
	Bitfield
	Const
	Undef
)

func (k Kind) String() string {
	return [...]string{"void", "base", "struct", "union", "enum", "pointer", "array", "function",
		"typedef", "bitfield", "enum constant", "undefined"}[k]
}

// A Wide says how to decode a base type of more than 64 bits.
type Wide uint8

// The wide encodings. A complex type's Sub is the type of its two parts.
const (
	Narrow Wide = iota
	WideInt
	WideUint
	WideX87
	WideQuad
	WideComplex
)

// A Field is a member of an aggregate or a parameter of a function.
type Field struct {
	Name string // empty for an anonymous member or a C++ base class
	Type *Type
	Off  int64

	NoOff     bool // listed, but with no place in the aggregate
	Inherited bool // a C++ base class

	// Variant marks a member that is there only while a discriminant has some value, as in Rust's enums. Locate fails with ErrOtherVariant otherwise.
	Variant bool

	// Static is the full name of a C++ static member.
	Static string

	// Locate finds a member whose place is not a fixed offset (a C++ virtual
	// base or static member), given the aggregate's address. NoOff is set too.
	Locate func(object uint64, read func(addr uint64, p []byte) error) (uint64, error)

	// Attr belongs to the interpreter: what a script wrote for the offset.
	Attr any
}

// ErrOtherVariant is the error for a member of a variant that the object does not hold.
var ErrOtherVariant = errors.New("the value holds another variant")

// An Enumerator is a named constant. Bits is in the enum's integer type.
type Enumerator struct {
	Name string
	Bits uint64
}

// Named returns the bare name of a tagged type or typedef.
func Named(kind Kind, name string) *Type { return &Type{Kind: kind, Name: name, Size: Unknown} }

// ArrayOf returns the type of n elements; n may be Unknown.
func ArrayOf(elem *Type, n int64) *Type { return &Type{Kind: Array, Sub: elem, Len: n} }

// PointerTo returns the type of a pointer to t with the given representation.
// Asking again gives the same Type, so that caches can compare by identity.
func PointerTo(t *Type, rep Rep) *Type {
	if t.pointer == nil || t.pointer.Rep != rep {
		t.pointer = &Type{Kind: Ptr, Sub: t, Rep: rep}
	}
	return t.pointer
}

// Define gives an aggregate its members.
func (t *Type) Define(fields []Field) { t.fields, t.defined = fields, true }

// DefineLater arranges for complete to run when the members or the size of an
// aggregate are first needed. It should set Size and call Define, and is tried
// again until it does: a library loaded later may hold the definition.
func (t *Type) DefineLater(complete func(*Type)) { t.complete = complete }

// Defined reports whether an aggregate's members are known.
func (t *Type) Defined() bool {
	if complete := t.complete; complete != nil && !t.defined {
		t.complete = nil // corrupt debug info can make a type contain itself
		complete(t)
		t.complete = complete
	}
	return t.defined
}

// Fields returns an aggregate's members in declaration order.
func (t *Type) Fields() []Field {
	t.Defined()
	return t.fields
}

// Resolve follows typedefs.
func (t *Type) Resolve() *Type {
	for t.Kind == Typedef && t.Sub != nil {
		t = t.Sub
	}
	return t
}

// Strip follows typedefs, and enums to their integer type.
func (t *Type) Strip() *Type {
	for (t.Kind == Typedef || t.Kind == Enum) && t.Sub != nil {
		t = t.Sub
	}
	return t
}

// IsAggregate reports whether t itself is a struct or a union.
func (t *Type) IsAggregate() bool { return t.Kind == Struct || t.Kind == Union }

// IsTagged reports whether t itself is a struct, a union or an enum.
func (t *Type) IsTagged() bool { return t.IsAggregate() || t.Kind == Enum }

// IsScalar reports whether t itself is a base or pointer type that 64 bits can hold.
func (t *Type) IsScalar() bool {
	return (t.Kind == Basic || t.Kind == Ptr) && t.Wide == Narrow && (t.Rep.IsInt() || t.Rep.IsFloat())
}

// IsChar reports whether t strips to char or unsigned char.
func (t *Type) IsChar() bool {
	t = t.Strip()
	return t.Kind == Basic && (t.Base == Char || t.Base == UChar)
}

// IsCharPointer reports whether t strips to a pointer to char or unsigned char.
func (t *Type) IsCharPointer() bool {
	t = t.Strip()
	return t.Kind == Ptr && t.Sub.IsChar()
}

// Sizeof returns the size of t in bytes.
func (t *Type) Sizeof() (int64, error) {
	t = t.Strip()
	what := "undefined type"
	switch t.Kind {
	case Basic, Ptr:
		if t.Wide != Narrow {
			return t.Size, nil
		}
		if n := t.Rep.Size(); n > 0 {
			return int64(n), nil
		}
	case Struct, Union:
		if t.Size == Unknown {
			t.Defined()
		}
		if t.Size != Unknown {
			return t.Size, nil
		}
		what = "aggregate with no size"
		if t.complete != nil {
			what = "undefined type: " + t.String()
		}
	case Array:
		if t.Len != Unknown {
			n, err := t.Sub.Sizeof()
			if n > 0 && t.Len > math.MaxInt64/n {
				return 0, errors.New("attempt to determine size of an array of more than 2^63 bytes")
			}
			return n * t.Len, err
		}
		what = "unspecified array"
	case Const:
		return t.Sub.Sizeof()
	case Undef:
		what = "undefined type: " + t.String()
	case Void, Func:
		what = t.Kind.String() + " type"
	case Bitfield:
		what = "bitfield"
	}
	return 0, errors.New("attempt to determine size of " + what)
}

// Stride returns the distance between the objects that pointer type t steps over.
func (t *Type) Stride() (int64, error) {
	elem := t.Strip().Sub.Strip()
	if elem.Kind == Void {
		return 1, nil
	}
	return elem.Sizeof()
}

// visited is the aggregates that a search has entered. Anonymous members can be circular.
type visited map[*Type]bool

// Field finds a member by name, in anonymous members and base classes too. The
// offset in the result counts from the start of t.
func (t *Type) Field(name string) (Field, bool) {
	if t = t.Resolve(); t.Class != nil {
		return t.member(name)
	}
	return t.field(name, visited{})
}

func (t *Type) field(name string, seen visited) (Field, bool) {
	if !t.IsAggregate() || seen[t] {
		return Field{}, false
	}
	seen[t] = true
	for _, f := range t.Fields() {
		switch {
		case f.Inherited:
		case f.Name == name:
			return f, true
		case f.Name == "":
			if inner, ok := f.Type.Resolve().field(name, seen); ok {
				return inner.within(f), true
			}
		}
	}
	return Field{}, false
}

// within restates f, a member of outer's type, as a member of what holds outer.
func (f Field) within(outer Field) Field {
	if f.Locate != nil || outer.Locate != nil {
		inner := f
		f.Locate = func(object uint64, read func(uint64, []byte) error) (uint64, error) {
			at, err := outer.Address(object, read)
			if err != nil {
				return 0, err
			}
			return inner.Address(at, read)
		}
	}
	f.Off += outer.Off
	f.NoOff = f.NoOff || outer.NoOff
	return f
}

// Address returns where member f is in the aggregate at the given address.
func (f Field) Address(object uint64, read func(addr uint64, p []byte) error) (uint64, error) {
	switch {
	case f.Locate != nil:
		return f.Locate(object, read)
	case f.NoOff:
		return 0, fmt.Errorf("field lacks offset: %s", f.Name)
	}
	return object + uint64(f.Off), nil
}

// FieldNames yields every name that Field would find.
func (t *Type) FieldNames() iter.Seq[string] {
	return func(yield func(string) bool) { t.Resolve().eachName(yield, visited{}) }
}

func (t *Type) eachName(yield func(string) bool, seen visited) bool {
	if seen[t] {
		return true
	}
	seen[t] = true
	for _, f := range t.Fields() {
		if f.Name != "" && !yield(f.Name) {
			return false
		}
		if f.Name == "" && !f.Type.Resolve().eachName(yield, seen) {
			return false
		}
	}
	return true
}

// EnumName returns the first constant of enum type t that has the given value.
func (t *Type) EnumName(bits uint64) (string, bool) {
	for _, c := range t.Resolve().Consts {
		if c.Bits == bits {
			return c.Name, true
		}
	}
	return "", false
}
