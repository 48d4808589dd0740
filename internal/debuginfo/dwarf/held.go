package dwarf

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/target"
)

// maxHeld bounds the size of a value that is not in memory.
const maxHeld = 1 << 20

// held is the memory of a value that is scattered over registers, memory and
// the debug info. It is a copy, so it outlives the frame.
type held struct {
	data   []byte
	gaps   []gap
	depth  int     // of implicit pointers that led here
	pieces []Piece // with their sizes filled in
	store  func(p Piece, offset uint64, data []byte) error
}

// A gap is the bits of a held value that cannot be known.
type gap struct {
	from, to uint64
	why      error
}

// ErrImplicitPointer is the error for a pointer that was optimised away while its target was kept.
var ErrImplicitPointer = fmt.Errorf("%w: it points at a value that is not in memory", ErrOptimisedOut)

// Assemble returns the object of type t that the pieces make up. If it is not
// simply in memory, writing it calls store, which may be nil, for each piece.
func Assemble(f Frame, pieces []Piece, t *ctype.Type, store func(p Piece, offset uint64, data []byte) error) target.Object {
	return assemble(f, pieces, t, store, 0)
}

// implicitPointer returns the error of reading p, which has p's target if that can be found.
func implicitPointer(f Frame, p *Piece, depth int) error {
	const maxChain = 4
	pieces, err := f.Locate(p.Target)
	if err != nil || depth == maxChain {
		return ErrOptimisedOut
	}
	t := p.Target.Type()
	if pieces[0].Kind == Constant && len(pieces) == 1 && !p.Target.Inherited(AttrType).Present() { // a string literal
		t = ctype.ArrayOf(&ctype.Type{Kind: ctype.Basic, Base: ctype.Char, Rep: ctype.U8LE}, int64(len(pieces[0].Bytes)))
	}
	o := assemble(f, pieces, t, nil, depth+1)
	o.Addr += p.Addr
	return &target.ImplicitPointer{Err: ErrImplicitPointer, Target: o}
}

func assemble(f Frame, pieces []Piece, t *ctype.Type, store func(Piece, uint64, []byte) error, depth int) target.Object {
	if p := pieces[0]; len(pieces) == 1 && p.Kind == InMemory && p.Bits == 0 {
		return target.Object{Type: t, Addr: p.Addr}
	}
	size, _ := t.Sizeof()
	h := &held{data: make([]byte, min(max(size, 0), maxHeld)), store: store, pieces: pieces, depth: depth}
	at, end := uint64(0), 8*uint64(len(h.data))
	for i := range pieces {
		p := &pieces[i]
		if p.Bits == 0 || p.Bits > end-at {
			p.Bits = end - at
		}
		if err := h.fill(f, p, at); err != nil {
			h.gaps = append(h.gaps, gap{at, at + p.Bits, err})
		}
		at += p.Bits
	}
	if at < end {
		h.gaps = append(h.gaps, gap{at, end, ErrOptimisedOut})
	}
	return target.Object{Type: t, Held: h}
}

// fill copies one piece to the bit position at.
func (h *held) fill(f Frame, p *Piece, at uint64) (err error) {
	src, from, big := p.Bytes, p.Offset, f.Arch().ABI.Big
	switch p.Kind {
	case Missing:
		return cmp.Or(p.Err, ErrOptimisedOut)
	case Pointer:
		return implicitPointer(f, p, h.depth)
	case InMemory:
		src, from = make([]byte, (from%8+p.Bits+7)/8), from%8
		err = f.Read(p.Addr+p.Offset/8, src)
	case InRegister:
		src, err = f.Register(p.Register)
		if len(src) == 10 && (p.Bits == 32 || p.Bits == 64) && err == nil {
			src, err = fromX87(src, int(p.Bits/8))
		} else if len(src) == 10 {
			src = append(slices.Clip(src), make([]byte, 6)...)
		}
	}
	have := 8 * uint64(len(src))
	switch {
	case err != nil:
		return err
	case from > have || p.Bits > have-from:
		return ErrOptimisedOut
	case big && (p.Kind == InRegister || p.Kind == Computed):
		from = have - from - p.Bits
	}
	if (at|from|p.Bits)%8 == 0 {
		copy(h.data[at/8:], src[from/8:(from+p.Bits)/8])
		return nil
	}
	flip := uint64(0)
	if big {
		flip = 7
	}
	for i := range p.Bits {
		h.data[(at+i)/8] |= src[(from+i)/8] >> ((from+i)%8 ^ flip) & 1 << ((at+i)%8 ^ flip)
	}
	return nil
}

// fromX87 converts an x87 register to the float or double that it stands for.
func fromX87(reg []byte, size int) ([]byte, error) {
	to := &ctype.Type{Kind: ctype.Basic, Rep: ctype.F64}
	if size == 4 {
		to.Rep = ctype.F32
	}
	bits, err := (&ctype.Type{Wide: ctype.WideX87}).Narrow(reg, to)
	out := make([]byte, size)
	to.Encode(out, bits)
	return out, err
}

func (h *held) check(addr uint64, n int) error {
	if size := uint64(len(h.data)); addr > size || uint64(n) > size-addr {
		return errors.New("the access lies outside a value that is not in memory")
	}
	for _, g := range h.gaps {
		if g.from < 8*(addr+uint64(n)) && 8*addr < g.to {
			return g.why
		}
	}
	return nil
}

func (h *held) Read(addr uint64, p []byte) error {
	err := h.check(addr, len(p))
	if err == nil {
		copy(p, h.data[addr:])
	}
	return err
}

func (h *held) Write(addr uint64, data []byte) error {
	if err := h.check(addr, len(data)); err != nil {
		return err
	}
	at := uint64(0)
	for _, p := range h.pieces {
		from, to := max(addr, at/8), min(addr+uint64(len(data)), (at+p.Bits+7)/8)
		if from < to {
			if h.store == nil || p.Kind != InMemory && p.Kind != InRegister || (at|p.Bits|p.Offset)%8 != 0 {
				return errors.New("cannot assign to a value that the compiler computes and does not store")
			}
			if err := h.store(p, p.Offset/8+from-at/8, data[from-addr:to-addr]); err != nil {
				return err
			}
		}
		at += p.Bits
	}
	copy(h.data[addr:], data)
	return nil
}

// PiecesOf returns those from which Assemble has made an object that is not simply in memory, or nil.
func PiecesOf(o target.Object) []Piece {
	if h, ok := o.Held.(*held); ok {
		return h.pieces
	}
	return nil
}
