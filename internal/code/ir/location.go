package ir

import (
	"errors"
	"slices"

	"github.com/cqct/cqct/internal/ctype"
)

// A Location says where the bits of an object are, from the first to the last.
type Location []Piece

// A Piece is some of those bits. It has one of Address, Value and Err.
type Piece struct {
	Bits int64

	Address *Expr // they are in memory,
	Value   *Expr // or among the 64 of this,
	Skip    int64 // after so many others

	Err     error    // why they cannot be known
	Pointee *Pointee // with Err: they are a pointer that has no value, though what it points at is known
}

// A Pointee is a place in an object that is not in memory.
type Pointee struct {
	Object Location
	Offset int64 // in bytes
}

// endless is the size of a piece of memory that goes on for as far as is needed.
const endless = 1 << 62

var errOutside = errors.New("outside a value that is not in memory")

// InMemory returns the location of whatever is at an address.
func InMemory(address *Expr) Location { return Location{{Bits: endless, Address: address}} }

// InValue returns the location of the low bits of a value.
func InValue(value *Expr, bits int64) Location { return Location{{Bits: bits, Value: value}} }

// InBytes returns the location of a constant.
func InBytes(data []byte) (l Location) {
	for word := range slices.Chunk(data, 8) {
		l = append(l, Piece{Bits: 8 * int64(len(word)), Value: Bits(ctype.Uint(word, false))})
	}
	return l
}

// Nowhere returns the location of bits that cannot be known.
func Nowhere(bits int64, why error) Location { return Location{{Bits: bits, Err: why}} }

// Bits returns the size of the location.
func (l Location) Bits() (n int64) {
	for _, p := range l {
		n += p.Bits
	}
	return n
}

// Address returns the address of a location that InMemory has made, and otherwise nil.
func (l Location) Address() *Expr {
	if len(l) != 1 || l[0].Bits != endless {
		return nil
	}
	return l[0].Address
}

// Start returns the address of a piece that starts at a byte of memory, and otherwise nil.
func (p Piece) Start() *Expr {
	if p.Address == nil || p.Skip%8 != 0 {
		return nil
	}
	return p.Address.Plus(p.Skip / 8)
}

// From returns the rest of the location, from an offset in bytes.
func (l Location) From(offset int64) Location {
	if address := l.Address(); address != nil {
		return InMemory(address.Plus(offset))
	}
	if offset < 0 || offset > l.Bits()/8 {
		return nil
	}
	return l.Slice(8*offset, l.Bits()-8*offset)
}

// Deref returns what is pointed at by a pointer of some size that starts the location.
func (l Location) Deref(size int64) (Location, error) {
	pointer := l.Part(0, size)
	if p := pointer.Pointee(); p != nil {
		return p.Object.From(p.Offset), nil
	}
	address, err := pointer.Load()
	if err != nil {
		return nil, err
	}
	return InMemory(Wrapped(address, size, false)), nil
}

// Pointee returns what the object points at, if it is a pointer that has no value, and otherwise nil.
func (l Location) Pointee() *Pointee {
	if len(l) != 1 {
		return nil
	}
	return l[0].Pointee
}

// Err returns why some of the object cannot be known, or nil.
func (l Location) Err() error {
	for _, p := range l {
		if p.Err != nil {
			return p.Err
		}
	}
	return nil
}

// Slice returns the location of so many bits, after skipping some.
func (l Location) Slice(skip, bits int64) (part Location) {
	for _, p := range l {
		if skip >= p.Bits || bits == 0 {
			skip -= p.Bits
			continue
		}
		taken := min(p.Bits-skip, bits)
		if taken != p.Bits {
			p.Pointee = nil
		}
		p.Bits, p.Skip = taken, p.Skip+skip
		part = append(part, p)
		skip, bits = 0, bits-taken
	}
	if bits > 0 {
		part = append(part, Nowhere(bits, errOutside)...)
	}
	return part
}

// Part returns the location of size bytes at an offset.
func (l Location) Part(offset, size int64) Location { return l.Slice(8*offset, 8*size) }

// Load returns a value whose low bits are those of a location of at most 64. Its other bits may be anything.
func (l Location) Load() (*Expr, error) {
	if err := l.Err(); err != nil {
		return nil, err
	}
	if len(l) == 0 {
		return Int(0), nil
	}
	low := l[0].load()
	if len(l) == 1 {
		return low, nil
	}
	high, err := l[1:].Load()
	return Calc(ctype.Or, false, low.Field(0, l[0].Bits, false), high.By(ctype.Shl, l[0].Bits)), err
}

func (p Piece) load() *Expr {
	if p.Value != nil {
		return p.Value.By(ctype.Shr, p.Skip)
	}
	address, skip := p.Address.Plus(p.Skip/8), p.Skip%8
	size := (skip + p.Bits + 7) / 8
	low := address.At(min(size, 8)).By(ctype.Shr, skip)
	if size <= 8 {
		return low
	}
	return Calc(ctype.Or, false, low, address.Plus(8).At(1).By(ctype.Shl, 64-skip))
}
