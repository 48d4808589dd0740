package qemutest

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/big"
	"slices"
	"strconv"
	"strings"

	"github.com/cqct/cqct/internal/ctype"
)

// A value is an integer or a float of a case's.
type value struct {
	integer *big.Int
	float   float64
	single  bool
}

// parseValue reads one. Buffers has their addresses.
func parseValue(v any, buffers map[string]uint64) (value, error) {
	switch v := v.(type) {
	case nil:
		return value{}, errors.New("null is not a number")
	case float32:
		return value{float: float64(v), single: true}, nil
	case float64:
		return value{float: v}, nil
	}
	text := strings.Join(strings.Fields(fmt.Sprint(v)), "")
	if reference, ok := strings.CutPrefix(text, "&"); ok {
		name, offset, _ := strings.Cut(reference, "+")
		n, err := strconv.ParseUint(cmp.Or(offset, "0"), 0, 32)
		if addr, ok := buffers[name]; ok && err == nil {
			return value{integer: new(big.Int).SetUint64(addr + n)}, nil
		}
		return value{}, fmt.Errorf(`%s is not a buffer of "mem"`, reference)
	}
	text = strings.ToLower(text)
	if digits := strings.TrimPrefix(text, "-"); len(digits) > 1 && digits[0] == '0' && strings.Trim(digits, "0123456789") == "" {
		return value{}, fmt.Errorf("%q starts with 0: write 0x for hexadecimal, or leave the 0 out", text)
	}
	if n, ok := new(big.Int).SetString(text, 0); ok && len(text) < 1000 {
		return value{integer: n}, nil
	}
	for _, single := range []bool{false, true} {
		if f, err := strconv.ParseFloat(text, 64); err == nil {
			if math.IsNaN(f) { // Go's has a payload
				f = math.Float64frombits(0x7ff8 << 48)
			}
			return value{float: f, single: single}, nil
		}
		text = strings.TrimSuffix(text, "f")
	}
	return value{}, fmt.Errorf("%.40q is not a number; hexadecimal needs 0x", fmt.Sprint(v))
}

// base returns the type that the value has in a call of a function whose types are not known.
func (v value) base() ctype.Base {
	switch {
	case v.integer != nil && v.integer.BitLen() > 32:
		return ctype.LongLong
	case v.integer != nil:
		return ctype.Long
	case v.single:
		return ctype.Float
	}
	return ctype.Double
}

// bytes returns the value's bits for a place of some size, the lowest first. A float may take less than all of it.
func (v value) bytes(size int) ([]byte, error) {
	switch {
	case v.integer != nil:
	case size == 10:
		return extended(v.float), nil
	case size == 4 || v.single && size > 4:
		return binary.LittleEndian.AppendUint32(nil, math.Float32bits(float32(v.float))), nil
	case size >= 8:
		return binary.LittleEndian.AppendUint64(nil, math.Float64bits(v.float)), nil
	default:
		return nil, fmt.Errorf("a float does not fit in %d bits", 8*size)
	}
	n := new(big.Int).Set(v.integer)
	if n.Sign() < 0 {
		n.Add(n, new(big.Int).Lsh(big.NewInt(1), uint(8*size)))
	}
	if n.BitLen() > 8*size || v.integer.Sign() < 0 && (n.Sign() < 0 || n.BitLen() < 8*size) {
		return nil, fmt.Errorf("%v does not fit in %d bits", v.integer, 8*size)
	}
	data := n.FillBytes(make([]byte, size))
	slices.Reverse(data)
	return data, nil
}

// extended returns a number as the x87 holds it.
func extended(f float64) []byte {
	fraction, exponent := math.Frexp(math.Abs(f))
	mantissa, top := uint64(math.Ldexp(fraction, 63))<<1, uint16(exponent+16382)
	if f == 0 {
		top = 0
	} else if math.IsInf(f, 0) || math.IsNaN(f) {
		mantissa, top = 1<<63|math.Float64bits(f)<<11, 0x7fff
	}
	return binary.LittleEndian.AppendUint16(binary.LittleEndian.AppendUint64(nil, mantissa), top|uint16(math.Float64bits(f)>>63<<15))
}

// spell writes bits, the lowest first, as a number with all its digits.
func spell(bits []byte) string {
	high := slices.Clone(bits)
	slices.Reverse(high)
	return fmt.Sprintf("0x%x", high)
}
