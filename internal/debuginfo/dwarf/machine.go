package dwarf

import (
	"cmp"
	"errors"
	"fmt"
	"math"

	"github.com/cqct/cqct/internal/ctype"
)

const (
	opAddr, opDeref                                                  = 0x03, 0x06
	opConst1u, opConst8s, opConstu, opConsts                         = 0x08, 0x0f, 0x10, 0x11
	opDup, opDrop, opOver, opPick, opSwap, opRot                     = 0x12, 0x13, 0x14, 0x15, 0x16, 0x17
	opAbs, opAnd, opDiv, opMinus, opMod, opMul, opNeg, opNot, opOr   = 0x19, 0x1a, 0x1b, 0x1c, 0x1d, 0x1e, 0x1f, 0x20, 0x21
	opPlus, opPlusUconst, opShl, opShr, opShra, opXor                = 0x22, 0x23, 0x24, 0x25, 0x26, 0x27
	opBra, opEq, opGe, opGt, opLe, opLt, opNe, opSkip                = 0x28, 0x29, 0x2a, 0x2b, 0x2c, 0x2d, 0x2e, 0x2f
	opLit0, opReg0, opBreg0, opRegx, opFbreg, opBregx                = 0x30, 0x50, 0x70, 0x90, 0x91, 0x92
	opPiece, opDerefSize, opNop, opTLSAddress, opCFA, opBitPiece     = 0x93, 0x94, 0x96, 0x9b, 0x9c, 0x9d
	opImplicitValue, opStackValue, opImplicitPointer                 = 0x9e, 0x9f, 0xa0
	opAddrx, opConstx, opEntryValue, opConstType, opRegvalType       = 0xa1, 0xa2, 0xa3, 0xa4, 0xa5
	opDerefType, opConvert, opReinterpret                            = 0xa6, 0xa8, 0xa9
	opGNUTLSAddress, opGNUUninit, opGNUImplicitPointer               = 0xe0, 0xf0, 0xf2
	opGNUEntryValue, opGNUConstType, opGNURegvalType, opGNUDerefType = 0xf3, 0xf4, 0xf5, 0xf6
	opGNUConvert, opGNUReinterpret, opGNUParameterRef                = 0xf7, 0xf9, 0xfa
	opGNUAddrIndex, opGNUConstIndex, opGNUVariableValue              = 0xfb, 0xfc, 0xfd
)

var binaryOps = map[byte]ctype.Op{
	opAnd: ctype.And, opDiv: ctype.Div, opMinus: ctype.Sub, opMod: ctype.Mod, opMul: ctype.Mul, opOr: ctype.Or,
	opPlus: ctype.Add, opShl: ctype.Shl, opShr: ctype.Shr, opShra: ctype.Shr, opXor: ctype.Xor,
	opEq: ctype.Eq, opGe: ctype.Ge, opGt: ctype.Gt, opLe: ctype.Le, opLt: ctype.Lt, opNe: ctype.Ne,
}

// maxSteps bounds an expression, which can loop.
const maxSteps = 1 << 16

// A machine evaluates one expression. After an error it goes on decoding with
// zeros, since the pieces that follow may be sound.
type machine struct {
	r     Reader
	unit  *Unit
	f     Frame
	size  int // of an address
	stack []operand
	piece Piece // set by the operations that end a location
	err   error
}

// An operand with no type is an address-sized integer of no stated sign.
type operand struct {
	bits uint64
	t    *ctype.Type
}

var errExpr = errors.New("its DWARF expression is malformed")

func newMachine(x Expr, f Frame) machine {
	abi := &f.Arch().ABI
	return machine{r: Reader{Data: x.Code, Big: abi.Big}, unit: x.unit, f: f, size: abi.Ptr}
}

func (m *machine) fail(err error) { m.err = cmp.Or(m.err, err) }

// check keeps the error of a call into the frame, and passes on its value.
func (m *machine) check(v uint64, err error) uint64 {
	m.fail(err)
	return v
}

func (m *machine) push(v uint64) {
	m.stack = append(m.stack, operand{bits: ctype.IntRep(m.size, false, false).Wrap(v)})
}

// peek returns the operand n below the top.
func (m *machine) peek(n int) *operand {
	if n >= len(m.stack) {
		m.fail(errExpr)
		return &operand{}
	}
	return &m.stack[len(m.stack)-1-n]
}

func (m *machine) pop() operand {
	v := *m.peek(0)
	m.stack = m.stack[:max(len(m.stack)-1, 0)]
	return v
}

// register returns the low bytes of a register.
func (m *machine) register(n, size int) uint64 {
	p, err := m.f.Register(n)
	if len(p) == 10 && err == nil {
		p, err = fromX87(p, size)
	}
	if m.fail(err); m.r.Big {
		return ctype.Uint(p[max(len(p)-size, 0):], true)
	}
	return ctype.Uint(p[:min(len(p), size)], false)
}

func (m *machine) load(size int) uint64 {
	addr, p := m.pop().bits, make([]byte, min(size, 8))
	if m.err == nil {
		m.fail(m.f.Read(addr, p))
	}
	return ctype.Uint(p, m.r.Big)
}

func (m *machine) locate() (pieces []Piece, err error) {
	for steps := 0; m.r.More(); steps++ {
		op := m.r.Byte()
		if steps > maxSteps {
			return nil, errExpr
		}
		if op != opPiece && op != opBitPiece {
			if !m.step(op) {
				return nil, fmt.Errorf("its DWARF expression has the unknown operation %#x", op)
			}
			continue
		}
		p := m.result()
		if p.Bits = m.r.ULEB(); op == opPiece {
			p.Bits *= 8
		} else {
			p.Offset = m.r.ULEB()
		}
		if m.stack, m.piece, m.err = m.stack[:0], (Piece{}), nil; p.Bits > 0 {
			pieces = append(pieces, p)
		}
	}
	if m.r.Bad {
		return nil, errExpr
	}
	if pieces != nil {
		return pieces, nil
	}
	p := m.result()
	if p.Kind == Missing {
		return nil, cmp.Or(p.Err, ErrOptimisedOut)
	}
	return []Piece{p}, nil
}

func (m *machine) result() Piece {
	switch {
	case m.err != nil:
		return Piece{Err: m.err}
	case m.piece.Kind == Missing && len(m.stack) > 0:
		return Piece{Kind: InMemory, Addr: m.peek(0).bits}
	}
	return m.piece
}

// step carries out one operation, and reports whether it knew it.
func (m *machine) step(op byte) bool {
	r := &m.r
	switch {
	case op >= opLit0 && op < opReg0:
		m.push(uint64(op - opLit0))
	case op >= opReg0 && op < opBreg0:
		m.piece = Piece{Kind: InRegister, Register: int(op - opReg0)}
	case op >= opBreg0 && op < opRegx:
		m.push(m.register(int(op-opBreg0), m.size) + uint64(r.SLEB()))
	case op >= opConst1u && op <= opConst8s:
		size := 1 << ((op - opConst1u) / 2)
		m.push(ctype.IntRep(size, op&1 != 0, false).Wrap(r.Uint(size)))
	case op == opFbreg:
		m.push(m.check(m.f.FrameBase()) + uint64(r.SLEB()))
	default:
		return m.stackOp(op) || m.arithmetic(op) || m.programOp(op) || m.unit != nil && m.unitOp(op)
	}
	return true
}

func (m *machine) stackOp(op byte) bool {
	switch r := &m.r; op {
	case opNop, opGNUUninit:
	case opConstu:
		m.push(r.ULEB())
	case opConsts:
		m.push(uint64(r.SLEB()))
	case opDup:
		m.stack = append(m.stack, *m.peek(0))
	case opOver:
		m.stack = append(m.stack, *m.peek(1))
	case opPick:
		m.stack = append(m.stack, *m.peek(int(r.Byte())))
	case opDrop:
		m.pop()
	case opSwap:
		a, b := m.peek(0), m.peek(1)
		*a, *b = *b, *a
	case opRot:
		a, b, c := m.peek(0), m.peek(1), m.peek(2)
		*a, *b, *c = *b, *c, *a
	case opSkip, opBra:
		if distance := int(r.Int(2)); op == opSkip || m.pop().bits != 0 && m.err == nil {
			r.Pos += distance
		}
	default:
		return false
	}
	return true
}

func (m *machine) rep(v operand, signed bool) ctype.Rep {
	if v.t != nil {
		return v.t.Rep
	}
	return ctype.IntRep(m.size, signed, false)
}

// pushAs pushes bits with the type that like has, if any.
func (m *machine) pushAs(like *ctype.Type, bits uint64) {
	if like == nil {
		m.push(bits)
		return
	}
	if like.Rep.IsInt() {
		bits = like.Rep.Wrap(bits)
	}
	m.stack = append(m.stack, operand{bits, like})
}

func (m *machine) arithmetic(op byte) bool {
	switch op {
	case opPlusUconst:
		v := m.pop()
		m.pushAs(v.t, v.bits+m.r.ULEB())
	case opNot:
		v := m.pop()
		m.pushAs(v.t, ^v.bits)
	case opNeg, opAbs:
		v := m.pop()
		if rep := m.rep(v, true); op == opNeg || rep.IsFloat() && int64(v.bits) < 0 || rep.Signed() && int64(rep.Wrap(v.bits)) < 0 {
			v.bits = ctype.Negate(v.bits, rep)
		}
		m.pushAs(v.t, v.bits)
	default:
		c, ok := binaryOps[op]
		if ok {
			m.binary(op, c)
		}
		return ok
	}
	return true
}

func (m *machine) binary(op byte, c ctype.Op) {
	y, x := m.pop(), m.pop()
	rep := m.rep(x, op != opMod)
	if c.Shifts() && rep.IsInt() {
		if rep = ctype.IntRep(rep.Size(), op == opShra, false); y.bits > 63 {
			if y.bits = 63; op != opShra {
				x.bits = 0
			}
		}
	}
	plan := ctype.Plan{Op: c, Left: rep, Right: rep, Rep: rep, ScaleLeft: 1, ScaleRight: 1}
	if c.Compares() {
		x.t = nil
	}
	m.pushAs(x.t, m.check(plan.Apply(x.bits, y.bits)))
}

// programOp carries out the operations that look at the running program, or end a location.
func (m *machine) programOp(op byte) bool {
	switch r := &m.r; op {
	case opAddr:
		m.push(r.Uint(m.size) + m.f.Bias())
	case opDeref:
		m.push(m.load(m.size))
	case opDerefSize:
		m.push(m.load(int(r.Byte())))
	case opRegx:
		m.piece = Piece{Kind: InRegister, Register: int(r.ULEB())}
	case opBregx:
		m.push(m.register(int(r.ULEB()), m.size) + uint64(r.SLEB()))
	case opCFA:
		m.push(m.check(m.f.CFA()))
	case opTLSAddress, opGNUTLSAddress:
		m.push(m.check(m.f.ThreadLocal(m.check(m.unit.threadOffset(m.pop().bits)))))
	case opImplicitValue:
		m.piece = Piece{Kind: Constant, Bytes: r.Bytes(r.ULEB())}
	case opStackValue:
		v := m.pop()
		m.piece = Piece{Kind: Computed, Bytes: m.bytes(v)}
	default:
		return false
	}
	return true
}

func (m *machine) bytes(v operand) []byte {
	p := make([]byte, m.rep(v, false).Size())
	if v.t != nil {
		v.t.Encode(p, v.bits)
	} else {
		ctype.PutUint(p, v.bits, m.r.Big)
	}
	return p
}

// baseType reads the type operand of an operation. It returns nil for the generic type.
func (m *machine) baseType() *ctype.Type {
	t, err := m.unit.operandType(m.r.ULEB())
	if err != nil {
		m.fail(fmt.Errorf("it is %w", err))
	}
	return t
}

// pushRaw pushes the value of type t that has the given encoding.
func (m *machine) pushRaw(t *ctype.Type, raw uint64) {
	if t != nil && t.Rep == ctype.F32 {
		raw = math.Float64bits(float64(math.Float32frombits(uint32(raw))))
	}
	m.pushAs(t, raw)
}

// unitOp carries out the operations that refer to the rest of the debug info.
func (m *machine) unitOp(op byte) bool {
	switch r, u := &m.r, m.unit; op {
	case opAddrx, opGNUAddrIndex:
		m.push(u.address(r.ULEB()) + m.f.Bias())
	case opConstx, opGNUConstIndex:
		m.push(u.address(r.ULEB()))
	case opImplicitPointer, opGNUImplicitPointer:
		m.piece = Piece{Kind: Pointer, Target: u.source.at(r.Uint(u.size(formRefAddr))), Addr: uint64(r.SLEB())}
	case opEntryValue, opGNUEntryValue:
		m.entryValue(Expr{r.Bytes(r.ULEB()), u})
	case opGNUParameterRef:
		m.push(m.check(m.f.EntryValue(-1, u.entry(u.start+int(r.Uint(4))))))
	case opGNUVariableValue:
		m.push(m.check(variableValue(m.f, u.source.at(r.Uint(u.size(formRefAddr))))))
	case opConstType, opGNUConstType:
		m.pushRaw(m.baseType(), r.Uint(int(r.Byte())))
	case opRegvalType, opGNURegvalType:
		n, t := int(r.ULEB()), m.baseType()
		m.pushRaw(t, m.register(n, m.rep(operand{t: t}, false).Size()))
	case opDerefType, opGNUDerefType:
		raw := m.load(int(r.Byte()))
		m.pushRaw(m.baseType(), raw)
	case opConvert, opGNUConvert:
		v, after := m.pop(), *r
		if bits, signed, odd := m.unit.oddInteger(after.ULEB()); odd {
			*r = after
			top := v.bits << (64 - bits)
			if signed {
				m.push(uint64(int64(top) >> (64 - bits)))
			} else {
				m.push(top >> (64 - bits))
			}
			break
		}
		t := m.baseType()
		m.pushAs(t, ctype.Convert(v.bits, m.rep(v, false), &ctype.Type{Rep: m.rep(operand{t: t}, false)}))
	case opReinterpret, opGNUReinterpret:
		m.pushRaw(m.baseType(), ctype.Uint(m.bytes(m.pop()), r.Big))
	default:
		return false
	}
	return true
}

func (m *machine) entryValue(x Expr) {
	n, ok := x.Register()
	if !ok {
		m.fail(ErrOptimisedOut)
		m.push(0)
		return
	}
	var t *ctype.Type
	if op := x.Code[0]; op == opRegvalType || op == opGNURegvalType {
		inner := newMachine(x, m.f)
		inner.r.Byte()
		inner.r.ULEB()
		t = inner.baseType()
		m.fail(inner.err)
	}
	m.pushRaw(t, m.check(m.f.EntryValue(n, Entry{})))
}
