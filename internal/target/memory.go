// Package target describes what can be inspected: memory, names, and the small
// optional abilities of a back end. A target only has to read memory.
package target

import (
	"bytes"
	"errors"
	"fmt"
)

// Memory is bytes at addresses.
type Memory interface {
	// Read fills all of p or fails, with a *Fault if the target lacks the memory.
	Read(addr uint64, p []byte) error
}

// A Writer is Memory that can be changed.
type Writer interface {
	Write(addr uint64, p []byte) error
}

// A Mapper is Memory that can list what it has.
type Mapper interface {
	// Mappings returns the readable ranges, ascending and disjoint.
	Mappings() ([]Mapping, error)
}

// A Mapping is a range of a target's addresses and where its bytes come from.
type Mapping struct {
	Start, End        uint64
	Read, Write, Exec bool
	Shared            bool
	Path              string // a file, a name such as "[stack]", or empty
	Offset            uint64 // in the file
	File              FileID
}

// A FileID tells a file, or a piece of shared memory, from all others. It is zero if it is not known.
type FileID struct {
	Device string
	Inode  uint64
}

// Range returns its addresses.
func (m Mapping) Range() Range { return Range{m.Start, m.End - m.Start} }

// A Fault reports an access to memory that the target does not have.
type Fault struct {
	Op     string // "read" or "write"
	Addr   uint64
	Size   int
	Reason string // empty means "not mapped"
}

func (f *Fault) Error() string {
	reason, unit := f.Reason, "bytes"
	if reason == "" {
		reason = "not mapped"
	}
	if f.Size == 1 {
		unit = "byte"
	}
	return fmt.Sprintf("cannot %s %d %s at %#x: %s", f.Op, f.Size, unit, f.Addr, reason)
}

// IsFault reports whether err is, or wraps, a *Fault.
func IsFault(err error) bool {
	_, ok := errors.AsType[*Fault](err)
	return ok
}

// Write stores p in m, or says that m cannot be changed.
func Write(m Memory, addr uint64, p []byte) error {
	if w, ok := m.(Writer); ok {
		return w.Write(addr, p)
	}
	return &Fault{Op: "write", Addr: addr, Size: len(p), Reason: "the target is read-only"}
}

// CString reads up to limit bytes at addr, stopping before a NUL or where
// memory ends. It fails only if it cannot read the first byte.
func CString(m Memory, addr uint64, limit int) ([]byte, error) {
	var s []byte
	var buf [256]byte
	for step := len(buf); len(s) < limit; {
		at := addr + uint64(len(s))
		piece := buf[:min(step-int(at%uint64(step)), limit-len(s))]
		if err := m.Read(at, piece); err != nil {
			if len(piece) > 1 {
				step = 1 // memory need not end on a boundary
				continue
			}
			if len(s) == 0 {
				return nil, err
			}
			break
		}
		if before, _, found := bytes.Cut(piece, []byte{0}); found {
			return append(s, before...), nil
		}
		s = append(s, piece...)
	}
	return s, nil
}

// Bytes is Memory that holds Data at Base.
type Bytes struct {
	Base uint64
	Data []byte
}

// Slice returns the n bytes at addr themselves, not a copy.
func (b *Bytes) Slice(addr, n uint64) ([]byte, bool) {
	off := addr - b.Base
	if size := uint64(len(b.Data)); addr < b.Base || off > size || n > size-off {
		return nil, false
	}
	return b.Data[off : off+n], true
}

func (b *Bytes) Read(addr uint64, p []byte) error {
	data, ok := b.Slice(addr, uint64(len(p)))
	if !ok {
		return &Fault{Op: "read", Addr: addr, Size: len(p)}
	}
	copy(p, data)
	return nil
}
