// Package amd64 assembles x86-64 code. Operands are in Intel's order, destination first:
//
//	a := amd64.New(origin)
//	loop := a.Here()
//	a.Add(amd64.RAX, amd64.At(amd64.RSI, 8))
//	a.Dec(amd64.ECX)
//	a.Jcc(amd64.NotZero, loop)
//	a.Ret()
//	code, err := a.Assemble()
//
// Each method emits exactly one instruction, so none changes a flag or a register unasked.
// But for [Assembler.Align], the size of the code does not depend on its origin.
package amd64

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
)

// ErrFar is the error for an address that a displacement of 32 bits cannot reach.
var ErrFar = errors.New("there is no free memory near enough")

// An Assembler collects instructions. Their errors are kept for [Assembler.Assemble].
type Assembler struct {
	origin uint64
	pieces []piece // the last is still growing
	labels []int   // for each label, the piece that it starts, or unbound
	size   int     // of the pieces as they were emitted
	errs   []error
}

const unbound = -1

// A piece is code up to the next label, or to the end of the next instruction that names a place.
type piece struct {
	code   []byte
	offset int // once laid out
	align  int // what its address must be a multiple of, or 0

	// The field of width bytes at code[field:] is to hold the distance from the piece's end to place+addend.
	place        Place
	addend       int64
	field, width int
	absolute     bool   // it holds the address itself
	long         []byte // the opcode that replaces that of a short jump which does not reach
}

// New returns an assembler for code that will lie at origin.
func New(origin uint64) *Assembler {
	return &Assembler{origin: origin, pieces: make([]piece, 1, 24), labels: []int{unbound}}
}

// Errorf adds an error to those that Assemble will return.
func (a *Assembler) Errorf(format string, args ...any) {
	a.errs = append(a.errs, fmt.Errorf(format, args...))
}

// NewLabel returns a label that may be used at once, and bound later.
func (a *Assembler) NewLabel() Label {
	a.labels = append(a.labels, unbound)
	return Label(len(a.labels) - 1)
}

// Bind makes a label name what is emitted next.
func (a *Assembler) Bind(l Label) {
	if l <= 0 || int(l) >= len(a.labels) || a.labels[l] != unbound {
		a.Errorf("label %d is bound twice, or was not made by this assembler", l)
		return
	}
	a.labels[l] = len(a.pieces)
	a.pieces = append(a.pieces, piece{})
}

// Here returns a new label for what is emitted next.
func (a *Assembler) Here() Label {
	l := a.NewLabel()
	a.Bind(l)
	return l
}

// Len returns how many bytes have been emitted, before jumps are lengthened and padding is added.
func (a *Assembler) Len() int { return a.size }

// Bytes emits raw data.
func (a *Assembler) Bytes(data ...byte) {
	last := &a.pieces[len(a.pieces)-1]
	last.code = append(last.code, data...)
	a.size += len(data)
}

// Long emits 4 bytes of data.
func (a *Assembler) Long(n uint32) { a.Bytes(binary.LittleEndian.AppendUint32(nil, n)...) }

// Quad emits 8 bytes of data.
func (a *Assembler) Quad(n uint64) { a.Bytes(binary.LittleEndian.AppendUint64(nil, n)...) }

// Address emits the 8 bytes of a label's address.
func (a *Assembler) Address(l Label) {
	a.Quad(0)
	a.refer(l, 8, 0).absolute = true
}

// Align pads with nop up to an address that is a multiple of n.
func (a *Assembler) Align(n int) {
	if n <= 0 {
		a.Errorf("cannot align to %d bytes", n)
		return
	}
	a.pieces = append(a.pieces, piece{align: n})
}

// Relocated emits an instruction from elsewhere, whose displacement of 32 bits at inst[field:] is to reach a place.
func (a *Assembler) Relocated(inst []byte, field int, p Place) {
	a.Bytes(inst...)
	a.refer(p, 4, len(inst)-field-4)
}

// refer ends a piece, which has a field of width bytes for a place, and then trailing bytes more.
func (a *Assembler) refer(to Place, width, trailing int) *piece {
	a.pieces = append(a.pieces, piece{})
	p := &a.pieces[len(a.pieces)-2]
	p.place, p.field, p.width = to, len(p.code)-trailing-width, width
	return p
}

// Assemble returns the code, or all that was wrong with it.
func (a *Assembler) Assemble() ([]byte, error) {
	for _, p := range a.pieces {
		if l, ok := p.place.(Label); ok && !a.bound(l) {
			a.Errorf("label %d is used but not bound", l)
		}
	}
	if len(a.errs) > 0 {
		return nil, errors.Join(a.errs...)
	}
	a.layOut()
	for a.lengthen() {
		a.layOut()
	}
	var code []byte
	for i := range a.pieces {
		p := &a.pieces[i]
		if err := a.resolve(p); err != nil {
			return nil, err
		}
		for len(code) < p.offset {
			code = append(code, nop)
		}
		code = append(code, p.code...)
	}
	return code, nil
}

// Offset returns how far into the assembled code a label is. It panics if the label was never bound.
func (a *Assembler) Offset(l Label) int { return a.pieces[a.labels[l]].offset }

// Addr returns the address of a label in the assembled code.
func (a *Assembler) Addr(l Label) uint64 { return a.origin + uint64(a.Offset(l)) }

func (a *Assembler) bound(l Label) bool {
	return l > 0 && int(l) < len(a.labels) && a.labels[l] != unbound
}

func (a *Assembler) layOut() {
	offset := 0
	for i := range a.pieces {
		p := &a.pieces[i]
		if n := uint64(p.align); n != 0 {
			offset += int((n - (a.origin+uint64(offset))%n) % n)
		}
		p.offset = offset
		offset += len(p.code)
	}
}

// lengthen gives the long form to each short jump that does not reach, and reports whether there was any.
// No jump is shortened again, so repeating it comes to an end.
func (a *Assembler) lengthen() (grew bool) {
	for i := range a.pieces {
		p := &a.pieces[i]
		if p.long == nil || fits(a.distance(p), 1) {
			continue
		}
		p.code = slices.Concat(p.code[:p.field-1], p.long, make([]byte, 4))
		p.field, p.width, p.long = len(p.code)-4, 4, nil
		grew = true
	}
	return grew
}

// distance returns what belongs in a piece's field.
func (a *Assembler) distance(p *piece) int64 {
	var to uint64
	switch place := p.place.(type) {
	case Label:
		to = a.Addr(place)
	case Abs:
		to = uint64(place)
	}
	if p.absolute {
		return int64(to)
	}
	return int64(to-a.origin) + p.addend - int64(p.offset+len(p.code))
}

func (a *Assembler) resolve(p *piece) error {
	if p.place == nil {
		return nil
	}
	distance := a.distance(p)
	switch {
	case fits(distance, p.width):
		copy(p.code[p.field:], little(distance, p.width))
		return nil
	case p.width == 1:
		return fmt.Errorf("jrcxz cannot jump %d bytes", distance)
	}
	return ErrFar
}

// fits reports whether n is a signed number of size bytes.
func fits(n int64, size int) bool {
	spare := 64 - 8*size
	return n<<spare>>spare == n
}

func little(n int64, size int) []byte {
	return binary.LittleEndian.AppendUint64(nil, uint64(n))[:size]
}
