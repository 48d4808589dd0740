package control

import (
	"errors"
	"fmt"

	"github.com/cqct/cqct/internal/cexpr"
	"github.com/cqct/cqct/internal/code/ir"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/debuginfo"
)

// lower returns the code that gives an expression's value whenever a thread is at a place.
func (t *Target) lower(e *cexpr.Expr, place *debuginfo.Place) (*ir.Expr, error) {
	return t.LowerCalls(e, place, nil)
}

// LowerCalls is that for an expression which may call functions.
func (t *Target) LowerCalls(e *cexpr.Expr, place *debuginfo.Place, calls cexpr.Caller) (*ir.Expr, error) {
	l := debuginfo.Lowering{Access: gateAccess{t, place.PC}, Place: place, AtEntry: place.AtEntry()}
	return e.LowerCalls(func(name string) (ir.Location, error) {
		v, err := place.Variable(name)
		if err != nil {
			return nil, err
		}
		if v == nil {
			r, named := place.NamedRegister(name)
			if named == nil || r.Number == ir.ThreadPointer { // a gate has only the word that the thread pointer points at
				return nil, fmt.Errorf("%s is not a plain variable", name)
			}
			value, err := l.Register(r.Number)
			return ir.InValue(value, 64), err
		}
		if !v.Fixed && variablyModified(v.Type) {
			return nil, fmt.Errorf("%s has a variable length", name)
		}
		found, err := l.Variable(v)
		if err != nil && v.Missing == nil {
			err = fmt.Errorf("%s is %w", name, err)
		}
		return found, err
	}, calls)
}

func variablyModified(t *ctype.Type) bool {
	t = t.Strip()
	if t.Kind == ctype.Array {
		return t.Len == ctype.Unknown || variablyModified(t.Sub)
	}
	return t.Kind == ctype.Ptr && variablyModified(t.Sub)
}

// gateAccess is the debuginfo.Access of a gate.
type gateAccess struct {
	target *Target
	pc     uint64
}

func (g gateAccess) Register(n int) (*ir.Expr, error) {
	if n == ir.PC {
		return ir.Bits(g.pc), nil
	}
	return ir.Reg(n), nil
}

func (gateAccess) Address(_ *debuginfo.Module, addr uint64) *ir.Expr { return ir.Bits(addr) }

func (g gateAccess) ThreadBlock(m *debuginfo.Module) (*ir.Expr, error) {
	return g.target.LowerThreadBlock(m, ir.Reg(ir.ThreadPointer))
}

// LowerThreadBlock is ThreadBlock for code that will run in any thread of an x86 program, given
// the thread pointer there. The code refuses in a thread for which the block has not been allocated.
func (t *Target) LowerThreadBlock(m *debuginfo.Module, pointer *ir.Expr) (*ir.Expr, error) {
	distance, err := m.BlockDistance()
	if err != nil || m == t.Program.Modules()[0] {
		return pointer.Plus(-int64(distance)), err
	}
	size := int64(t.Program.Arch.ABI.Ptr)
	vector := pointer.Plus(size).At(size)
	offsetField, idField, glibc := t.linkMapFields(m)
	if !glibc {
		id, musl := t.muslSlot(m)
		if !musl {
			return nil, fmt.Errorf("a thread-local of %s, and this C library does not say where those are", m.Name())
		}
		block := vector.Plus(int64(id) * size).At(size)
		return ir.If(block, block, ir.Refuse()), nil
	}

	// A library is given a fixed distance, if at all, when it is relocated or later.
	none := int64(t.Program.Model().Ptr.Wrap(1<<64 - 1))
	isFixed := func(offset *ir.Expr) *ir.Expr { return offset.Plus(-1).By(ctype.Lt, none-2) }
	known, err := t.word(m.LinkMap + offsetField)
	if err == nil && isFixed(ir.Bits(known)).N != 0 {
		return pointer.Plus(-int64(known)), nil
	}
	id, err := t.word(m.LinkMap + idField)
	slot := t.slotAddress(id)
	if err != nil || id == 0 || slot == 0 {
		return nil, errors.New("a thread-local of a library that the linker has yet to give a slot")
	}
	offset := ir.Bits(m.LinkMap + offsetField).At(size)
	block := vector.Plus(2 * int64(id) * size).At(size)
	longEnough := vector.Plus(-2*size).At(size).By(ctype.Ge, int64(id))
	current := ir.Calc(ctype.Ge, false, vector.At(size), ir.Bits(slot).At(size)) // by their generations
	allocated := block.Plus(-1).By(ctype.Lt, none-1)
	dynamic := ir.If(longEnough.And(current).And(allocated), block, ir.Refuse())
	return ir.If(isFixed(offset), ir.Calc(ctype.Sub, false, pointer, offset), dynamic), nil
}
