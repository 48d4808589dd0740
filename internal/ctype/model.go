package ctype

import "cmp"

// A Base names one of C's base types. Scripts see these numbers as Cbase.
type Base uint8

// The base types. PtrInt stands for the integer as wide as a pointer.
const (
	NoBase Base = iota
	Bool
	Char
	Short
	Int
	Long
	LongLong
	UChar
	UShort
	UInt
	ULong
	ULongLong
	Float
	Double
	LongDouble
	FloatComplex
	DoubleComplex
	LongDoubleComplex
	PtrInt
	VoidBase
)

func (b Base) String() string {
	return [...]string{"(undefined base type)", "_Bool", "char", "short", "int", "long", "long long",
		"unsigned char", "unsigned short", "unsigned int", "unsigned long", "unsigned long long",
		"float", "double", "long double", "float _Complex", "double _Complex", "long double _Complex",
		"$nsptr", "void"}[b]
}

// Unsigned returns the unsigned counterpart of a signed integer type, and any other as it is.
func (b Base) Unsigned() Base {
	if b >= Char && b <= LongLong {
		return b + UChar - Char
	}
	return b
}

// rank orders the types that survive promotion.
func (b Base) rank() Base {
	if b >= UChar && b <= ULongLong {
		return b - (UChar - Char)
	}
	return b
}

// A Model is a machine's idea of the base types and of pointers.
type Model struct {
	Bases [PtrInt + 1]*Type // definitions, from Bool to PtrInt
	Void  *Type
	Ptr   Rep

	signedChar *Type // if that is not plain char
}

// An ABI holds the facts from which NewModel builds a Model.
type ABI struct {
	Long, Ptr    int // bytes
	Big          bool
	UnsignedChar bool

	// LongDouble is the size of that type, or 0 to leave it with no representation.
	LongDouble int
	X87        bool // long double has 80 bits, not 128
}

// NewModel builds the base types of an ABI.
func NewModel(abi ABI) *Model {
	m := &Model{Void: &Type{Kind: Void}, Ptr: IntRep(abi.Ptr, false, abi.Big)}
	types := make([]Type, PtrInt)
	for b := Bool; b < PtrInt; b++ {
		types[b] = Type{Kind: Basic, Base: b}
		m.Bases[b] = &types[b]
	}
	types[Bool].Rep = IntRep(1, false, abi.Big)
	for i, size := range []int{1, 2, 4, abi.Long, 8} {
		b := Char + Base(i)
		types[b].Rep = IntRep(size, b != Char || !abi.UnsignedChar, abi.Big)
		types[b.Unsigned()].Rep = IntRep(size, false, abi.Big)
	}
	if abi.UnsignedChar {
		m.signedChar = &Type{Kind: Basic, Base: Char, Name: SignedChar, Rep: IntRep(1, true, abi.Big)}
	}
	types[Float].Rep, types[Float].Big = F32, abi.Big
	types[Double].Rep, types[Double].Big = F64, abi.Big
	if ld := &types[LongDouble]; abi.LongDouble == 8 {
		ld.Rep, ld.Big = F64, abi.Big
	} else if abi.LongDouble > 0 {
		ld.Rep, ld.Wide, ld.Size, ld.Big = F128, WideQuad, int64(abi.LongDouble), abi.Big
		if abi.X87 {
			ld.Wide = WideX87
		}
		if abi.LongDouble == 12 {
			ld.Rep = F96
		}
	}
	switch {
	case abi.Long == abi.Ptr:
		m.Bases[PtrInt] = m.Bases[ULong]
	case abi.Ptr == 4:
		m.Bases[PtrInt] = m.Bases[UInt]
	default:
		m.Bases[PtrInt] = m.Bases[ULongLong]
	}
	return m
}

// Big reports the model's byte order.
func (m *Model) Big() bool { return m.Bases[Int].Rep.Big() }

// PointerTo returns the model's type of a pointer to t.
func (m *Model) PointerTo(t *Type) *Type { return PointerTo(t, m.Ptr) }

// FixedWidthNames lists the typedefs that FixedWidth knows.
func FixedWidthNames() []string {
	return []string{"int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64", "uintptr"}
}

// FixedWidth returns what a root name space's typedef, such as uint32, means
// in this model, or nil for any other name.
func (m *Model) FixedWidth(name string) *Type {
	int32, int64 := Long, LongLong
	if m.Bases[Long].Rep.Size() == 8 {
		int32, int64 = Int, Long
	} else if m.Ptr.Size() == 8 {
		int32 = Int
	}
	var b Base
	switch name {
	case "int8", "uint8":
		b = Char
	case "int16", "uint16":
		b = Short
	case "int32", "uint32":
		b = int32
	case "int64", "uint64":
		b = int64
	case "uintptr":
		b = PtrInt
	default:
		return nil
	}
	t := &Type{Kind: Typedef, Name: name, Sub: m.Bases[b]}
	if name[0] == 'u' {
		t.Sub = m.Bases[b.Unsigned()]
	} else if b == Char {
		t.Sub = m.SignedChar()
	}
	return t
}

// SignedChar is the Name of a char that has a sign even where a plain one has none. It still prints as char.
const SignedChar = "signed char"

// SignedChar returns that type.
func (m *Model) SignedChar() *Type {
	return cmp.Or(m.signedChar, m.Bases[Char])
}

// Rebuild returns the definition of the type spelt like name. The model
// supplies base types and pointers, and look supplies tags and typedefs. The
// result is nil if look returns nil.
func (m *Model) Rebuild(name *Type, look func(name *Type) (*Type, error)) (*Type, error) {
	switch name.Kind {
	case Void:
		return m.Void, nil
	case Basic:
		if name.Base == NoBase || name.Base > PtrInt {
			return name, nil
		} else if name.Name == SignedChar {
			return m.SignedChar(), nil
		}
		return m.Bases[name.Base], nil
	case Struct, Union, Enum, Typedef:
		return look(name)
	case Undef:
		return m.Rebuild(name.Sub, look)
	}
	sub, err := m.Rebuild(name.Sub, look)
	if sub == nil {
		return nil, err
	}
	if name.Kind == Ptr {
		return m.PointerTo(sub), nil
	}
	t := *name
	t.Sub, t.pointer, t.Params = sub, nil, nil
	for _, p := range name.Params {
		if p.Type, err = m.Rebuild(p.Type, look); p.Type == nil {
			return nil, err
		}
		t.Params = append(t.Params, p)
	}
	return &t, nil
}

// Bitfield returns the type of a compiler's bit-field, which starts pos bits into its first byte.
func (m *Model) Bitfield(declared *Type, width, pos int) *Type {
	promoted := declared
	if rep := declared.Strip().Rep; width < 32 || width == 32 && rep.Size() > 4 {
		if promoted = m.Bases[Int]; width == 32 && !rep.Signed() {
			promoted = m.Bases[UInt]
		}
		if enum := declared.Resolve(); enum.Kind == Enum {
			promoted = &Type{Kind: Enum, Name: enum.Name, Sub: promoted, Consts: enum.Consts}
			promoted.Define(nil)
		}
	}
	return &Type{Kind: Bitfield, Sub: promoted, Declared: declared, Width: width, Pos: pos}
}

// ConstantOf returns the type that the constants of an enum have. In C that is int, if all of them fit.
// The result is then an int that keeps the enum's name and constants, so that a value can still be shown by name.
func (m *Model) ConstantOf(t *Type) *Type {
	enum, integer := t.Resolve(), m.Bases[Int]
	if enum.Kind != Enum || enum.Strip().Rep == integer.Rep {
		return t
	}
	for _, c := range enum.Consts {
		if integer.Rep.Wrap(c.Bits) != c.Bits || int64(c.Bits) < 0 && !enum.Strip().Rep.Signed() {
			return t
		}
	}
	asInt := &Type{Kind: Enum, Name: enum.Name, Size: enum.Size, Consts: enum.Consts, Sub: integer}
	asInt.Define(nil)
	return asInt
}
