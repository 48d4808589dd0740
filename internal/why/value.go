package why

import (
	"errors"
	"fmt"
	"slices"

	"github.com/cqct/cqct/internal/arch/x86"
	"github.com/cqct/cqct/internal/arch/x86/effect"
	"github.com/cqct/cqct/internal/cexpr"
	"github.com/cqct/cqct/internal/code/ir"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/debuginfo/dwarf"
	"github.com/cqct/cqct/internal/show"
	"github.com/cqct/cqct/internal/target"
	"github.com/cqct/cqct/internal/why/past"
)

// A question is an expression whose value is to be explained.
type question struct {
	*inquiry
	text, value string
	thread      int
	places      []*place
	unplaced    error // why some variable of it has no place
	pointer     bool
	real        bool
}

// A place is where one of its variables is: in a register, or in memory.
type place struct {
	effect.Operand
	addr, value uint64
	pc          uint64 // in the function whose register it is
	through     *place // the pointer by which the memory is named, if any
}

func newQuestion(f *control.Frame, text string) (*question, error) {
	e, err := cexpr.Compile(text, f.Place)
	if err != nil {
		return nil, err
	}
	if t := e.Type.Strip(); !t.IsScalar() && t.Kind != ctype.Bitfield || sizeOf(t) > 8 {
		return nil, fmt.Errorf("%s is a %s: name one member or element, of up to 8 bytes", text, e.Type)
	}
	if e.Assigns() {
		return nil, fmt.Errorf("%s changes the program", text)
	}
	o, scalar, err := e.Eval(f)
	if err != nil {
		return nil, err
	}
	bits := o.Addr
	if !scalar {
		if bits, err = target.Load(o.In(f), o.Type.Strip(), o.Addr); err != nil {
			return nil, err
		}
	}
	q := &question{text: text, thread: f.Thread.ID(), pointer: e.Type.Strip().Kind == ctype.Ptr, real: e.Type.Strip().Rep.IsFloat()}
	switch {
	case q.pointer:
		q.value = hex(bits)
	case scalar:
		q.value = e.Type.Strip().ScalarText(bits)
	default:
		q.value = (&show.Printer{Mem: f, OneLine: true}).Object(o)
	}
	q.addPlaces(f, e)
	return q, nil
}

// addPlaces adds those of the objects that an expression, which may be nil, reads for their values.
func (q *question) addPlaces(f *control.Frame, e *cexpr.Expr) {
	switch {
	case e == nil || e.Op == cexpr.Address:
	case !e.IsObject():
		for _, part := range []*cexpr.Expr{e.A, e.B, e.C} {
			q.addPlaces(f, part)
		}
	default:
		p, err := placeOf(f, e)
		if err != nil {
			q.unplaced = err
			return
		}
		q.places = append(q.places, p)
	}
}

func placeOf(f *control.Frame, e *cexpr.Expr) (*place, error) {
	o, err := e.Object(f)
	if err != nil {
		return nil, err
	}
	size := int(sizeOf(o.Type))
	if bits := o.Type.Strip(); bits.Kind == ctype.Bitfield {
		o.Addr, size = o.Addr+uint64(bits.Pos/8), (bits.Pos%8+bits.Width+7)/8
	}
	data := make([]byte, min(size, 8))
	if err := o.In(f).Read(o.Addr, data); err != nil || size == 0 {
		return nil, errors.Join(err, errors.New("it has no value"))
	}
	p := &place{Operand: effect.Operand{Kind: effect.Memory, Size: len(data)}, addr: o.Addr, value: ctype.Uint(data, false), pc: f.Place.PC}
	if o.Held != nil {
		return p, p.locate(dwarf.PiecesOf(o), o.Addr)
	}
	if pointer := pointerOf(e); pointer != nil {
		p.through, _ = placeOf(f, pointer) // without one, the object's lifetime is not checked
	}
	return p, nil
}

// pointerOf returns the object that holds the pointer through which another is named, or nil.
func pointerOf(e *cexpr.Expr) *cexpr.Expr {
	for e.Op == cexpr.Member || e.Op == cexpr.Element {
		e = e.A
	}
	if e.Op != cexpr.Deref {
		return nil
	}
	for e = e.A; e.Op == cexpr.Convert || e.Op == cexpr.Binary; {
		if e.Op == cexpr.Binary && e.A.Type.Strip().Kind != ctype.Ptr {
			e = e.B
		} else {
			e = e.A
		}
	}
	if e.Op != cexpr.Load {
		return nil
	}
	return e.A
}

// locate makes p the piece of a variable that is at an offset.
func (p *place) locate(pieces []dwarf.Piece, offset uint64) error {
	for _, piece := range pieces {
		if offset >= piece.Bits/8 {
			offset -= piece.Bits / 8
			continue
		}
		p.Offset, p.Size = int(offset), min(p.Size, int(piece.Bits/8-offset))
		switch n := slices.Index(x86.Numbers[:], piece.Register); {
		case piece.Kind == dwarf.InMemory:
			p.addr, p.Offset = piece.Addr+offset, 0
			return nil
		case piece.Kind == dwarf.InRegister && n >= 0:
			p.Kind, p.N = effect.General, n
			return nil
		case piece.Kind == dwarf.InRegister && piece.Register >= ir.Vector0 && piece.Register < ir.Vector0+16:
			p.Kind, p.N = effect.Vector, piece.Register-ir.Vector0
			return nil
		}
		break
	}
	return errors.New("the compiler keeps it nowhere, and works it out for the debugger; ask about what it is made from")
}

func (p *place) cursor(at past.Step) *cursor {
	var load *access
	if p.Kind == effect.Memory {
		load = &access{Step: at, via: x86.Access{Base: x86.None, Index: x86.None}, start: p.addr, addr: p.addr, width: p.Size}
		if p.through != nil {
			load.pointer = p.through.cursor(at)
		}
	}
	c := cursorAt(at, p.Operand, load, p.value)
	c.pc = p.pc
	return c
}

// explain returns the history of the expression's value.
func (q *question) explain(t *past.Task) *finding {
	end, err := t.End()
	if err != nil {
		return &finding{reason: err.Error()}
	}
	at := past.Step{At: end, Thread: q.thread}
	found := &finding{reason: "it is a constant"}
	if q.unplaced != nil {
		found.reason = q.unplaced.Error()
	}
	var suspects []suspect
	for _, p := range q.places {
		bad := badness{real: q.real && len(q.places) == 1}
		if q.pointer && len(q.places) == 1 && !q.mapped(p.value) {
			bad.kind = wild
		}
		suspects = append(suspects, suspect{operand{p.cursor(at), p.value, p.Size, 1}, bad})
	}
	if suspects != nil {
		found = choose(q.followEach(t, suspects, 0, func(f *finding) bool { return f.weight == fault }))
	}
	if q.unplaced != nil {
		found.doubtOn("one of its variables could not be followed")
	}
	found.links = append([]*link{{kind: Use, at: at, what: q.text, value: q.value}}, found.links...)
	return found
}
