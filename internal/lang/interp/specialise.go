package interp

import (
	"math"

	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/lang/compile"
	"github.com/cqct/cqct/internal/lang/value"
)

// This file rewrites an instruction, after the slow path has run it, into a
// form that the inner loop can repeat for operands of the same shapes. Other
// shapes bring it back here.

// survives reports whether converting from one representation to another by
// way of a third gives what converting directly does.
func survives(from, via, to ctype.Rep) bool {
	return from.IsInt() && via.IsInt() && (via.Size() >= to.Size() || via.Size() > from.Size() && !from.Signed() ||
		via.Size() >= from.Size() && via.Signed() == from.Signed())
}

// onIntegers reports whether o can work on its operands' raw bits.
func onIntegers(o *value.Operation) bool {
	return o.Rep.IsInt() && o.Stride == 0 && o.ScaleLeft == 1 &&
		survives(o.Left.Rep, o.CastLeft.Rep, o.Rep) && survives(o.Right.Rep, o.CastRight.Rep, o.Rep)
}

var integerOps = [...]opcode{
	ctype.Add: opAdd, ctype.Sub: opAdd, ctype.Mul: opMul, ctype.Div: opDiv, ctype.Mod: opMod,
	ctype.And: opAnd, ctype.Or: opOr, ctype.Xor: opXor, ctype.Shl: opShl, ctype.Shr: opShr,
	ctype.Lt: opLess, ctype.Ge: opLess, ctype.Gt: opGreater, ctype.Le: opGreater, ctype.Eq: opEqual, ctype.Ne: opEqual,
}

// binary specialises an operator or a conditional jump whose right operand was y.
func (i *instr) binary(in *compile.Instr, o *value.Operation, y uint64) {
	constant := in.Op == compile.BinaryK || in.Op == compile.JumpCmpK
	i.op, i.ta, i.tb, i.tr = opSlow, &o.Left.Header, &o.Right.Header, &o.Out.Header
	if o.Rep == ctype.F64 && o.Op <= ctype.Div && o.Left.Rep == ctype.F64 && (constant || o.Right.Rep == ctype.F64) {
		if i.op, i.mask, i.sign = opAddFloat+opcode(o.Op), math.MaxUint64, 0; constant {
			i.tb, i.k = nil, ctype.Convert(ctype.Convert(y, o.Right.Rep, o.CastRight), o.CastRight.Rep, o.Out.Bare)
		}
		return
	}
	if !onIntegers(o) {
		return
	}
	i.op = integerOps[o.Op]
	i.mask, i.sign = o.Rep.Mask()
	if !constant {
		y = 1
	}
	switch {
	case o.Op == ctype.Add:
		i.k = y * uint64(o.ScaleRight)
	case o.Op == ctype.Sub:
		i.k = -y * uint64(o.ScaleRight)
	case o.Op.Compares():
		i.k, i.flag = i.key(y), o.Op == ctype.Lt || o.Op == ctype.Gt || o.Op == ctype.Eq
		if in.Op == compile.JumpCmp || in.Op == compile.JumpCmpK {
			i.op, i.flag = i.op+opJumpLess-opLess, i.flag == in.Flag
		}
	default:
		i.k = i.wrap(y)
	}
	if constant {
		i.op++
	}
}

// reach specialises an instruction that has found an lvalue of shape s, and
// is to read it: with flat or paged if that takes an access, else with bare.
func (i *instr) reach(s *value.Shape, flat, paged, bare opcode) {
	out, err := s.Value()
	if i.op = opSlow; err != nil || s.Held != nil || s.Bare.Reference || s.Type.PointsToMember() {
		return
	}
	i.tr = &out.Header
	switch t, space := s.Bare, s.Dom.Space; {
	case t.IsAggregate() || t.Kind == ctype.Array:
		i.op = bare
		i.mask, i.sign = s.Dom.Model().Ptr.Mask()
	case !t.IsScalar() || t.BigEndian() || t.Rep == ctype.F32:
	default:
		i.size = uint8(t.Rep.Size())
		if i.mask, i.sign = t.Rep.Mask(); space.Flat != nil {
			i.op = flat
		} else if space.Cache != nil {
			i.op = paged
		}
	}
}

// member specialises x.f, x->f or *x, which gave the lvalue place.
func (i *instr) member(in *compile.Instr, x, place Value) {
	if place.Kind() != value.KLvalue || in.Flag {
		return
	}
	if in.Op != compile.Dot && x.Layout() != nil { // the place is not in x
		i.op = opSlow
		return
	}
	i.ta, i.k = x.P, 0
	if name, ok := in.Aux.(*value.Cid); ok {
		s := x.Shape()
		if x.IsPointer() {
			s = s.Pointee()
		}
		member, err := s.Member(name)
		if i.op = opSlow; err != nil || member.Field.NoOff {
			return
		}
		i.k = uint64(member.Field.Off)
	}
	i.reach(place.Shape(), opLoadFlat, opLoadPaged, opOffset)
}

// element specialises x[y], read or assigned.
func (m *Interp) element(i *instr, in *compile.Instr, x, y Value) {
	if i.op = opSlow; x.Kind() == value.KTable && !in.Flag {
		if i.op = opTableSet; in.Op == compile.Index {
			i.op = opTableGet
		}
		if i.tb = nil; y.IsInt() { // only such a key has the hash that Probe takes it to have
			i.tb = y.P
		}
		return
	}
	if in.Flag || !y.IsInt() {
		return
	}
	i.ta, i.tb = x.P, y.P
	switch reading := in.Op == compile.Index; x.Kind() {
	case value.KList, value.KVector:
		if i.op, i.ta = opListSet, nil; reading {
			i.op = opListGet
		}
	case value.KString:
		if i.ta = nil; reading {
			i.op, i.tr = opStringGet, m.Byte(0).P
		}
	case value.KCvalue:
		if o, err := m.Operation(ctype.Add, x.Shape(), y.Shape()); err == nil && reading && x.IsPointer() && onIntegers(o) {
			i.k = uint64(o.ScaleRight)
			i.reach(o.Out.Pointee(), opIndexFlat, opIndexPaged, opAdd)
		}
	default:
		i.ta = nil
	}
}

// A castCache is what a cast last made of an operand's shape.
type castCache struct {
	from      *value.Shape
	qualifier *value.Header
	to        *ctype.Type
}

// cast specialises a cast with no operands of its own, which turned x into v.
func (i *instr) cast(x, v Value) {
	if i.op = opSlow; x.IsInt() && v.IsInt() && v.Shape().Bare.Base != ctype.Bool && (!x.Shape().PointsAtClass() || !v.Shape().PointsAtClass()) {
		i.op, i.ta, i.tr, i.k = opOffset, x.P, v.P, 0
		i.mask, i.sign = v.Shape().Rep.Mask()
	}
}
