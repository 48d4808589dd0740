package target

import (
	"errors"

	"github.com/cqct/cqct/internal/ctype"
)

// Load reads a value of stripped scalar or bit-field type t, with one access.
func Load(m Memory, t *ctype.Type, addr uint64) (uint64, error) {
	if t.Kind == ctype.Bitfield {
		u, err := readUnit(m, t, addr)
		if err != nil {
			return 0, err
		}
		return u.get(), nil
	}
	p := make([]byte, t.Rep.Size())
	if err := m.Read(addr, p); err != nil {
		return 0, err
	}
	return t.Decode(p), nil
}

// Store writes a value of stripped scalar or bit-field type t, and returns
// what a Load would then give. A bit-field's neighbours are preserved.
func Store(m Memory, t *ctype.Type, addr, bits uint64) (uint64, error) {
	if t.Kind == ctype.Bitfield {
		u, err := readUnit(m, t, addr)
		if err != nil {
			return 0, err
		}
		u.set(bits)
		return u.get(), Write(m, u.addr, u.bytes)
	}
	p := make([]byte, t.Rep.Size())
	t.Encode(p, bits)
	return bits, Write(m, addr, p)
}

// StoredAs returns the stripped scalar type to which a value is converted
// before it is stored in an object of stripped scalar or bit-field type t.
func StoredAs(t *ctype.Type) *ctype.Type {
	switch {
	case t.Kind != ctype.Bitfield:
		return t
	case t.Declared != nil:
		return t.Declared.Strip()
	}
	return t.Sub.Strip()
}

// A unit is the bytes around a bit-field.
type unit struct {
	addr       uint64
	bytes      []byte
	pos, width int
	rep        ctype.Rep
}

var errBitfield = errors.New("invalid bitfield access")

func readUnit(m Memory, t *ctype.Type, addr uint64) (unit, error) {
	u := unit{width: t.Width, rep: StoredAs(t).Rep}
	if t.Width <= 0 || t.Width > 64 || t.Pos < 0 || !u.rep.IsInt() {
		return u, errBitfield
	}
	first, last := t.Pos/8, (t.Pos+t.Width-1)/8
	size := last - first + 1
	if t.Declared == nil {
		// The language promises an aligned unit. A compiler's packed field
		// may straddle any such unit, so those get just the bytes they touch.
		for size = 1; first/size != last/size; size *= 2 {
			if size == 8 {
				return u, errBitfield
			}
		}
		first -= first % size
	}
	u.addr, u.pos, u.bytes = addr+uint64(first), t.Pos-8*first, make([]byte, size)
	return u, m.Read(u.addr, u.bytes)
}

// bit locates bit i of the field, counting from the least significant.
func (u *unit) bit(i int) (at *byte, mask byte) {
	if u.rep.Big() {
		n := u.pos + u.width - 1 - i
		return &u.bytes[n/8], 0x80 >> (n % 8)
	}
	n := u.pos + i
	return &u.bytes[n/8], 1 << (n % 8)
}

func (u *unit) get() (v uint64) {
	for i := range u.width {
		if at, mask := u.bit(i); *at&mask != 0 {
			v |= 1 << i
		}
	}
	if spare := 64 - u.width; u.rep.Signed() {
		v = uint64(int64(v<<spare) >> spare)
	}
	return u.rep.Wrap(v)
}

func (u *unit) set(v uint64) {
	for i := range u.width {
		at, mask := u.bit(i)
		if *at &^= mask; v>>i&1 != 0 {
			*at |= mask
		}
	}
}

// Holding returns an object, in no target's memory, that has a scalar's value.
func Holding(t *ctype.Type, bits uint64) Object {
	data := make([]byte, t.Strip().Rep.Size())
	t.Strip().Encode(data, bits)
	return Object{Type: t, Held: &Bytes{Data: data}}
}
