package dwarf

import (
	"github.com/cqct/cqct/internal/code/ir"
	"github.com/cqct/cqct/internal/ctype"
)

// This file has the operations on a lowering's stack. Each does to code what its namesake in machine.go does to numbers.

// A term is an operand whose bits are yet to be computed.
type term struct {
	e *ir.Expr
	t *ctype.Type
}

// check keeps the error of a call into the site, and passes on its value.
func (l *lowering) check(e *ir.Expr, err error) *ir.Expr {
	if err != nil {
		l.fail(err)
		return ir.Int(0)
	}
	return e
}

func (l *lowering) push(e *ir.Expr) { l.pushAs(nil, e) }

// pushAs pushes a value with a type, which may be nil.
func (l *lowering) pushAs(t *ctype.Type, e *ir.Expr) {
	if rep := l.rep(t, false); rep.IsInt() {
		e = e.As(rep)
	}
	l.stack = append(l.stack, term{e, t})
}

// pushRaw pushes the value of type t that has the given encoding.
func (l *lowering) pushRaw(t *ctype.Type, raw *ir.Expr) {
	l.stack = append(l.stack, term{raw.As(l.rep(t, false)), t})
}

// peek returns the term n below the top.
func (l *lowering) peek(n int) *term {
	if n >= len(l.stack) {
		l.fail(errExpr)
		return &term{e: ir.Int(0)}
	}
	return &l.stack[len(l.stack)-1-n]
}

func (l *lowering) pop() term {
	v := *l.peek(0)
	l.stack = l.stack[:max(len(l.stack)-1, 0)]
	return v
}

// register returns the lowest word of a register.
func (l *lowering) register(n int) *ir.Expr {
	all, err := l.site.Register(n)
	if err != nil {
		return l.check(nil, err)
	}
	return all[0].Value
}

func (l *lowering) load(size int) *ir.Expr {
	address := l.pop().e
	if size == 0 {
		return ir.Int(0)
	}
	return address.At(int64(min(size, 8)))
}

// step lowers one operation, and reports whether it knew it.
func (l *lowering) step(op byte) bool {
	return l.constant(op) || l.stackOp(op) || l.arithmetic(op) || l.programOp(op) || l.ends(op) || l.unit != nil && l.unitOp(op)
}

func (l *lowering) constant(op byte) bool {
	switch r := &l.r; {
	case op >= opLit0 && op < opReg0:
		l.push(ir.Int(int64(op - opLit0)))
	case op >= opConst1u && op <= opConst8s:
		size := 1 << ((op - opConst1u) / 2)
		l.push(ir.Wrapped(ir.Bits(r.Uint(size)), int64(size), op&1 != 0))
	case op == opConstu:
		l.push(ir.Bits(r.ULEB()))
	case op == opConsts:
		l.push(ir.Int(r.SLEB()))
	default:
		return false
	}
	return true
}

func (l *lowering) stackOp(op byte) bool {
	switch op {
	case opNop, opGNUUninit:
	case opDup:
		l.stack = append(l.stack, *l.peek(0))
	case opOver:
		l.stack = append(l.stack, *l.peek(1))
	case opPick:
		l.stack = append(l.stack, *l.peek(int(l.r.Byte())))
	case opDrop:
		l.pop()
	case opSwap:
		a, b := l.peek(0), l.peek(1)
		*a, *b = *b, *a
	case opRot:
		a, b, c := l.peek(0), l.peek(1), l.peek(2)
		*a, *b, *c = *b, *c, *a
	default:
		return false
	}
	return true
}

func (l *lowering) arithmetic(op byte) bool {
	if c, ok := binaryOps[op]; ok {
		l.binary(op, c)
		return true
	}
	if op != opPlusUconst && op != opNot && op != opNeg && op != opAbs {
		return false
	}
	v := l.pop()
	switch rep := l.rep(v.t, true); {
	case op == opPlusUconst:
		v.e = v.e.Plus(int64(l.r.ULEB()))
	case op == opNot:
		v.e = v.e.By(ctype.Xor, -1)
	case op == opNeg:
		v.e = ir.Negate(v.e, rep)
	case rep.IsFloat():
		v.e = ir.Abs(v.e, rep)
	case rep.Signed():
		v.e = ir.Abs(v.e.As(rep), rep)
	}
	l.pushAs(v.t, v.e)
	return true
}

func (l *lowering) binary(op byte, c ctype.Op) {
	y, x := l.pop(), l.pop()
	rep := l.rep(x.t, op != opMod)
	switch {
	case rep.IsFloat() && c > ctype.Div && !c.Compares():
		l.fail(errExpr)
		l.push(ir.Int(0))
		return
	case c.Shifts():
		rep = ctype.IntRep(rep.Size(), op == opShra, false)
		tooFar := y.e.By(ctype.Gt, 63)
		if op == opShra {
			y.e = ir.If(tooFar, ir.Int(63), y.e)
		} else {
			x.e = ir.If(tooFar, ir.Int(0), x.e)
		}
		x.e = x.e.As(rep)
	case rep.IsInt():
		x.e, y.e = x.e.As(rep), y.e.As(rep)
	}
	plan := ctype.Plan{Op: c, Left: rep, Right: rep, Rep: rep, ScaleLeft: 1, ScaleRight: 1}
	if c.Compares() {
		x.t = nil
	}
	l.pushAs(x.t, ir.Operate(&plan, x.e, y.e))
}

// programOp lowers the operations that look at the running program.
func (l *lowering) programOp(op byte) bool {
	switch r, s := &l.r, l.site; {
	case op >= opBreg0 && op < opRegx:
		l.push(l.register(int(op - opBreg0)).Plus(r.SLEB()))
	case op == opBregx:
		l.push(l.register(int(r.ULEB())).Plus(r.SLEB()))
	case op == opFbreg:
		base := s.Function.Attr(AttrFrameBase).ExprAt(s.PC, s.AtEntry)
		l.push(l.check(l.value(base)).Plus(r.SLEB()))
	case op == opAddr:
		l.push(s.Address(r.Uint(s.Word)))
	case op == opDeref:
		l.push(l.load(s.Word))
	case op == opDerefSize:
		l.push(l.load(int(r.Byte())))
	case op == opCFA:
		l.push(l.check(s.CFA()))
	case op == opTLSAddress, op == opGNUTLSAddress:
		l.push(l.check(l.threadLocal(l.pop().e)))
	default:
		return false
	}
	return true
}

func (l *lowering) threadLocal(operand *ir.Expr) (*ir.Expr, error) {
	if !operand.IsInt() {
		return nil, ErrIntricate
	}
	offset, err := l.unit.threadOffset(uint64(operand.N))
	if err != nil {
		return nil, err
	}
	block, err := l.site.ThreadBlock()
	if err != nil {
		return nil, err
	}
	return block.Plus(int64(offset)), nil
}

// unitOp lowers the operations that refer to the rest of the debug info.
func (l *lowering) unitOp(op byte) bool {
	switch r, u := &l.r, l.unit; op {
	case opAddrx, opGNUAddrIndex:
		l.push(l.site.Address(u.address(r.ULEB())))
	case opConstx, opGNUConstIndex:
		l.push(ir.Bits(u.address(r.ULEB())))
	case opEntryValue, opGNUEntryValue:
		l.entryValue(Expr{r.Bytes(r.ULEB()), u})
	case opGNUParameterRef:
		r.Uint(4)
		l.push(l.check(nil, errWithCaller))
	case opGNUVariableValue:
		r.Uint(u.size(formRefAddr))
		l.push(l.check(nil, ErrIntricate))
	case opConstType, opGNUConstType:
		l.pushRaw(l.baseType(r.ULEB()), ir.Bits(r.Uint(int(r.Byte()))))
	case opRegvalType, opGNURegvalType:
		raw := l.register(int(r.ULEB()))
		l.pushRaw(l.baseType(r.ULEB()), raw)
	case opDerefType, opGNUDerefType:
		raw := l.load(int(r.Byte()))
		l.pushRaw(l.baseType(r.ULEB()), raw)
	case opConvert, opGNUConvert:
		l.convert(r.ULEB())
	case opReinterpret, opGNUReinterpret:
		v := l.pop()
		rep := l.rep(v.t, false)
		l.pushRaw(l.baseType(r.ULEB()), ir.Wrapped(v.e.Encoded(rep), int64(rep.Size()), false))
	default:
		return false
	}
	return true
}

func (l *lowering) baseType(offset uint64) *ctype.Type {
	t, err := l.unit.operandType(offset)
	l.fail(err)
	return t
}

func (l *lowering) convert(to uint64) {
	v := l.pop()
	if bits, signed, odd := l.unit.oddInteger(to); odd {
		l.push(v.e.Field(0, int64(bits), signed))
		return
	}
	t := l.baseType(to)
	l.stack = append(l.stack, term{ir.Convert(v.e, l.rep(v.t, false), l.rep(t, false)), t})
}

// entryValue knows what a register held when the function was entered only at that moment.
func (l *lowering) entryValue(x Expr) {
	n, inRegister := x.Register()
	if !inRegister || !l.site.AtEntry {
		l.push(l.check(nil, errWithCaller))
		return
	}
	var t *ctype.Type
	if op := x.Code[0]; op == opRegvalType || op == opGNURegvalType {
		operands := Reader{Data: x.Code[1:]}
		operands.ULEB()
		t = l.baseType(operands.ULEB())
	}
	l.pushRaw(t, l.register(n))
}
