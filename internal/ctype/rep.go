package ctype

import (
	"encoding/binary"
	"math"
)

// A Rep is how a scalar is stored: width, signedness and byte order. Scripts
// see these numbers as Rkind.
//
// In a variable every scalar takes 64 bits. An integer is extended by its own
// signedness, and a float of either width holds the encoding of a float64.
type Rep uint8

// The representations.
const (
	NoRep Rep = iota
	U8LE
	U16LE
	U32LE
	U64LE
	S8LE
	S16LE
	S32LE
	S64LE
	U8BE
	U16BE
	U32BE
	U64BE
	S8BE
	S16BE
	S32BE
	S64BE
	F32
	F64
	F96
	F128
	X64
	X128
	X192
	NumReps
)

// IntRep returns the representation of an integer of 1, 2, 4 or 8 bytes, else NoRep.
func IntRep(size int, signed, big bool) Rep {
	var r Rep
	switch size {
	case 1, 2:
		r = Rep(size)
	case 4:
		r = U32LE
	case 8:
		r = U64LE
	default:
		return NoRep
	}
	if signed {
		r += S8LE - U8LE
	}
	if big {
		r += U8BE - U8LE
	}
	return r
}

var repSizes = [NumReps]uint8{0, 1, 2, 4, 8, 1, 2, 4, 8, 1, 2, 4, 8, 1, 2, 4, 8, 4, 8, 12, 16, 8, 16, 24}

// Size returns the width in bytes, or 0 for NoRep.
func (r Rep) Size() int { return int(repSizes[r]) }

// IsInt reports whether r is an integer's representation.
func (r Rep) IsInt() bool { return r >= U8LE && r <= S64BE }

// IsFloat reports whether r is float's or double's representation.
func (r Rep) IsFloat() bool { return r == F32 || r == F64 }

// Signed reports whether r is a signed integer's representation.
func (r Rep) Signed() bool { return r.IsInt() && (r-U8LE)&4 != 0 }

// Big reports whether r is a big-endian integer's representation.
func (r Rep) Big() bool { return r >= U8BE && r <= S64BE }

// Mask returns the bits that integer representation r keeps, and its sign bit,
// which is 0 if it is unsigned.
func (r Rep) Mask() (mask, sign uint64) {
	mask = math.MaxUint64 >> (64 - 8*uint(r.Size()))
	if r.Signed() {
		sign = mask ^ mask>>1
	}
	return mask, sign
}

// Wrap cuts v to integer representation r and extends it again.
func (r Rep) Wrap(v uint64) uint64 {
	mask, sign := r.Mask()
	return (v&mask ^ sign) - sign
}

// Uint reads an unsigned integer of up to 8 bytes.
func Uint(p []byte, big bool) uint64 {
	var word [8]byte
	if big {
		copy(word[8-len(p):], p)
		return binary.BigEndian.Uint64(word[:])
	}
	copy(word[:], p)
	return binary.LittleEndian.Uint64(word[:])
}

// PutUint fills p, of up to 8 bytes, with the low bytes of v.
func PutUint(p []byte, v uint64, big bool) {
	var word [8]byte
	if big {
		binary.BigEndian.PutUint64(word[:], v)
		copy(p, word[8-len(p):])
		return
	}
	binary.LittleEndian.PutUint64(word[:], v)
	copy(p, word[:])
}

// BigEndian reports the byte order of stripped base or pointer type t.
func (t *Type) BigEndian() bool { return t.Big || t.Rep.Big() }

// Decode returns the value that the bytes p hold in stripped scalar type t.
func (t *Type) Decode(p []byte) uint64 {
	v := Uint(p, t.BigEndian())
	switch t.Rep {
	case F32:
		return math.Float64bits(float64(math.Float32frombits(uint32(v))))
	case F64:
		return v
	}
	return t.Rep.Wrap(v)
}

// Encode fills p with the bytes of a value of stripped scalar type t.
func (t *Type) Encode(p []byte, bits uint64) {
	if t.Rep == F32 {
		bits = uint64(math.Float32bits(float32(math.Float64frombits(bits))))
	}
	PutUint(p, bits, t.BigEndian())
}
