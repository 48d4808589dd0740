package dwarf

import (
	"encoding/binary"

	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/debuginfo/objfile"
)

// A Reader decodes the primitive encodings. Past the end of Data it gives
// zeros and sets Bad, so that a caller checks once and not at every field.
type Reader struct {
	Data []byte
	Pos  int
	Big  bool
	Bad  bool
}

// More reports whether there is anything left to read.
func (r *Reader) More() bool { return !r.Bad && r.Pos >= 0 && r.Pos < len(r.Data) }

// Bytes returns the next n bytes themselves.
func (r *Reader) Bytes(n uint64) []byte {
	if r.Pos < 0 || r.Pos > len(r.Data) || n > uint64(len(r.Data)-r.Pos) {
		r.Bad, r.Pos = true, len(r.Data)
		return nil
	}
	r.Pos += int(n)
	return r.Data[r.Pos-int(n) : r.Pos : r.Pos]
}

// Byte reads one byte.
func (r *Reader) Byte() byte {
	if uint(r.Pos) >= uint(len(r.Data)) {
		r.Bad = true
		return 0
	}
	r.Pos++
	return r.Data[r.Pos-1]
}

// Uint reads an unsigned integer of up to 8 bytes.
func (r *Reader) Uint(size int) uint64 {
	p := r.Bytes(uint64(size))
	if len(p) == 4 && !r.Big {
		return uint64(binary.LittleEndian.Uint32(p))
	}
	return ctype.Uint(p[:min(len(p), 8)], r.Big)
}

// Int reads a signed integer of 1, 2, 4 or 8 bytes.
func (r *Reader) Int(size int) int64 {
	return int64(ctype.IntRep(size, true, false).Wrap(r.Uint(size)))
}

// ULEB reads an unsigned LEB128 number.
func (r *Reader) ULEB() (v uint64) {
	for shift := 0; ; shift += 7 {
		b := r.Byte()
		if v |= uint64(b&0x7f) << shift; b < 0x80 {
			return v
		}
	}
}

// SLEB reads a signed LEB128 number.
func (r *Reader) SLEB() (v int64) {
	for shift := 0; ; shift += 7 {
		b := r.Byte()
		if v |= int64(b&0x7f) << shift; b < 0x80 {
			if b&0x40 != 0 {
				v |= -1 << (shift + 7)
			}
			return v
		}
	}
}

// String reads a NUL-terminated string, without copying it.
func (r *Reader) String() string {
	s := objfile.CString(r.Data, uint64(r.Pos))
	r.Bytes(uint64(len(s)) + 1)
	return s
}

// Length reads the length that starts a unit or a table. It returns where that
// ends, and the size of the offsets in it.
func (r *Reader) Length() (end, offsetSize int) {
	n, offsetSize := r.Uint(4), 4
	if n == 0xffffffff {
		n, offsetSize = r.Uint(8), 8
	}
	if r.Bad || n > uint64(len(r.Data)-r.Pos) {
		r.Bad = true
		return len(r.Data), offsetSize
	}
	return r.Pos + int(n), offsetSize
}
