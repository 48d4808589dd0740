package compile

import (
	"cmp"

	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/debuginfo/dwarf"
	"github.com/cqct/cqct/internal/probe/ir"
)

// dwarfOperators is DWARF's operations on two values, all of which are signed but for one shift.
var dwarfOperators = map[byte]ctype.Op{0x1a: ctype.And, 0x1b: ctype.Div, 0x1c: ctype.Sub, 0x1e: ctype.Mul, 0x21: ctype.Or, 0x22: ctype.Add, 0x24: ctype.Shl,
	0x25: ctype.Shr, 0x26: ctype.Shr, 0x27: ctype.Xor, 0x29: ctype.Eq, 0x2a: ctype.Ge, 0x2b: ctype.Gt, 0x2c: ctype.Le, 0x2d: ctype.Lt, 0x2e: ctype.Ne}

// run evaluates a DWARF expression on expressions instead of numbers.
func (l *locator) run(x dwarf.Expr) (pieces []piece, err error) {
	const (
		addr, deref, const1u, const8s, constu, consts, dup, neg, not, plusUconst, shr             = 0x03, 0x06, 0x08, 0x0f, 0x10, 0x11, 0x12, 0x1f, 0x20, 0x23, 0x25
		lit0, reg0, breg0, regx, fbreg, pieceOp, derefSize, cfa, stackValue, entryValue, gnuEntry = 0x30, 0x50, 0x70, 0x90, 0x91, 0x93, 0x94, 0x9c, 0x9f, 0xa3, 0xf3
		addrx, convert, gnuConvert, gnuAddrIndex                                                  = 0xa1, 0xa8, 0xf7, 0xfb
		implicitValue, implicitPointer, gnuImplicitPointer, parameterRef                          = 0x9e, 0xa0, 0xf2, 0xfa
	)
	if static, ok := x.StaticAddress(); ok {
		return []piece{{e: l.moved(l.at, l.module, static+l.module.Bias), mem: true}}, nil
	}
	r, word, isValue := dwarf.Reader{Data: x.Code}, l.module.File.Arch.ABI.Ptr, false
	var stack []*ir.Expr
	var pointee *ir.Expr
	pop := func() *ir.Expr {
		if len(stack) == 0 {
			err = dwarf.ErrOptimisedOut
			return ir.Int(0)
		}
		e := stack[len(stack)-1]
		stack = stack[:len(stack)-1]
		return e
	}
	offset := func(e *ir.Expr, problem error) *ir.Expr {
		by := r.SLEB()
		if err = cmp.Or(err, problem); problem != nil {
			return nil
		}
		return add(e, by)
	}
	register := func(n uint64) *ir.Expr {
		e, problem := l.register(n)
		err = cmp.Or(err, problem)
		return e
	}
	// A piece that cannot be worked out is read to its end, since the next may be of use.
	for r.More() {
		var e *ir.Expr
		switch op := r.Byte(); {
		case op == addr:
			e = l.moved(l.at, l.module, r.Uint(word)+l.module.Bias)
		case op == deref:
			e = l.op(l.at, ir.Peek, int64(word), pop())
		case op == derefSize:
			e = l.op(l.at, ir.Peek, int64(r.Byte()), pop())
		case op >= const1u && op <= const8s:
			size := 1 << ((op - const1u) / 2)
			e = ir.Wrapped(ir.Int(int64(r.Uint(size))), int64(size), op&1 == 1)
		case op == constu:
			e = ir.Int(int64(r.ULEB()))
		case op == consts:
			e = ir.Int(r.SLEB())
		case op == dup:
			e = pop()
			stack = append(stack, e)
		case op == neg:
			e = ir.Calc(ctype.Sub, false, ir.Int(0), pop())
		case op == not:
			e = ir.Calc(ctype.Xor, false, pop(), ir.Int(-1))
		case op == plusUconst:
			e = add(pop(), int64(r.ULEB()))
		case op >= lit0 && op < reg0:
			e = ir.Int(int64(op - lit0))
		case op >= reg0 && op < breg0:
			e, isValue = register(uint64(op-reg0)), true
		case op == regx:
			e, isValue = register(r.ULEB()), true
		case op == addrx || op == gnuAddrIndex:
			e = l.moved(l.at, l.module, x.IndexedAddress(r.ULEB())+l.module.Bias)
		case op == convert || op == gnuConvert:
			e = pop()
			operand := r.ULEB()
			if bits, signed, odd := x.OddInteger(operand); odd {
				spare := ir.Int(int64(64 - bits))
				e = ir.Calc(ctype.Shr, signed, ir.Calc(ctype.Shl, false, e, spare), spare)
			} else if to := x.BaseType(operand); to != nil && isScalar(to) {
				e = wrap(e, to)
			} else if to != nil {
				err = errUnreadable
			}
		case op >= breg0 && op < regx:
			e = offset(l.register(uint64(op - breg0)))
		case op == fbreg:
			e = offset(l.frameBase())
		case op == cfa:
			var problem error
			e, problem = l.cfa()
			err = cmp.Or(err, problem)
		case op == implicitValue:
			data := r.Bytes(r.ULEB())
			if !r.More() && pieces == nil {
				return constantPieces(data), nil
			}
			e, isValue = ir.Int(int64(ctype.Uint(data[:min(len(data), 8)], false))), true
		case op == implicitPointer || op == gnuImplicitPointer:
			pointee, err = l.pointee(x.Referent(&r)), dwarf.ErrImplicitPointer
		case op == parameterRef:
			r.Uint(4)
			err = errWithCaller
		case op == stackValue:
			e, isValue = pop(), true
		case op == pieceOp:
			e = pop()
			pieces = append(pieces, piece{e, !isValue, int64(r.ULEB()), err, pointee})
			isValue, err, pointee = false, nil, nil
			continue
		case op == entryValue || op == gnuEntry:
			inner := r.Bytes(r.ULEB())
			if len(inner) == 1 && l.site.PC == l.site.Entry {
				e = register(uint64(inner[0] - reg0))
			} else {
				err = errWithCaller
			}
		default:
			operator, ok := dwarfOperators[op]
			if !ok {
				return nil, errUnreadable
			}
			b := pop()
			e = ir.Calc(operator, op != shr, pop(), b)
		}
		stack = append(stack, cmp.Or(e, ir.Int(0)))
	}
	if pieces == nil {
		e := pop()
		return []piece{{e: e, mem: !isValue, err: err, pointee: pointee}}, nil
	}
	return pieces, nil
}
