package interp

import (
	"unsafe"

	"github.com/cqct/cqct/internal/lang/compile"
	"github.com/cqct/cqct/internal/lang/syntax"
	"github.com/cqct/cqct/internal/lang/value"
)

// An instr is an instruction as the inner loop wants it: one cache line, with
// room to remember the shapes that it last saw and what it worked out for them.
type instr struct {
	op   opcode
	flag bool  // a jump is taken if its test gives this
	size uint8 // of a load

	// chained says that the left operand is the register that the instruction before writes.
	chained bool

	// Registers, as byte offsets from the frame's base. A jump's distance in
	// bytes is c, and a call's argument count is b.
	a, b, c int32

	ta, tb *value.Header // the shapes expected of the operands
	tr     *value.Header // the shape of the result, a constant, or a top-level variable

	k          uint64 // a constant, an offset, a stride, or a call's return word
	mask, sign uint64 // wrap a result: (v&mask ^ sign) - sign
}

const (
	instrSize = int32(unsafe.Sizeof(instr{}))
	valueSize = int32(unsafe.Sizeof(Value{}))
)

func (i *instr) plus(bytes int32) *instr { return (*instr)(unsafe.Add(unsafe.Pointer(i), bytes)) }

// An opcode is what the inner loop does with an instruction. Most start as
// opSlow, and are specialised when the slow path has seen their operands.
type opcode uint8

const (
	opSlow opcode = iota
	opHalt
	opStep
	opMove
	opConst
	opGetGlobal
	opSetGlobal
	opGetBox
	opSetBox
	opGetFree
	opSetFree
	opJump
	opJumpTrue
	opJumpNil
	opCall
	opCallGlobal
	opTailCall
	opReturn
	opNot

	// Each operation on two registers is followed by its form with a constant.
	opAdd
	opAddK
	opMul
	opMulK
	opAnd
	opAndK
	opOr
	opOrK
	opXor
	opXorK
	opShl
	opShlK
	opShr
	opShrK
	opDiv
	opDivK
	opMod
	opModK
	opLess
	opLessK
	opGreater
	opGreaterK
	opEqual
	opEqualK
	opJumpLess
	opJumpLessK
	opJumpGreater
	opJumpGreaterK
	opJumpEqual
	opJumpEqualK

	opAddFloat
	opSubFloat
	opMulFloat
	opDivFloat
	opOffset // an address plus a constant
	opLoadFlat
	opLoadPaged
	opIndexFlat
	opIndexPaged
	opListGet
	opListSet
	opStringGet
	opTableGet
	opTableSet
	opString // leaves the inner loop for a fresh copy of the string in tr
	opGuard  // is opString before a call of the guard ta, and skips both if the first argument is true
)

// A proto is a function's code, loaded into one interpreter.
type proto struct {
	*compile.Func
	code  []instr
	inner map[*compile.Func]*proto
	casts map[int]castCache // by instruction
}

// A closure is a function with the variables that it has captured.
type closure struct {
	value.Proc
	code   *instr
	params int32 // the argument count that needs no further thought, or -1
	frame  int32 // bytes of registers
	proto  *proto
	free   []*box
}

// A box holds a variable that outlives its frame.
type box struct {
	value.Header
	v Value
}

func (p *proto) close(free []*box) *closure {
	c := &closure{Proc: value.Proc{Name: p.Name, Captures: len(free) > 0}, code: &p.code[0],
		params: int32(p.Params), frame: int32(p.Regs) * valueSize, proto: p, free: free}
	if c.Kind = value.KClosure; p.Variadic {
		c.params = -1
	}
	return c
}

func (p *proto) pc(i *instr) int {
	return int((uintptr(unsafe.Pointer(i)) - uintptr(unsafe.Pointer(unsafe.SliceData(p.code)))) / uintptr(instrSize))
}

// A frame's registers are preceded by a slot that holds its closure in P and
// its return word in N. The word has the distance down to the caller's base in
// its upper half and the offset of the caller's next instruction in its lower,
// both in bytes. The result goes in that slot.
func returnWord(slot, next int) uint64 {
	return uint64(slot+1)*uint64(valueSize)<<32 | uint64(next)*uint64(instrSize)
}

// direct lists the operations that the inner loop can do whatever their operands.
var direct = map[compile.Op]opcode{
	compile.Move: opMove, compile.Nil: opConst, compile.GetGlobal: opGetGlobal, compile.SetGlobal: opSetGlobal,
	compile.GetBox: opGetBox, compile.SetBox: opSetBox, compile.GetFree: opGetFree, compile.SetFree: opSetFree,
	compile.Jump: opJump, compile.JumpTrue: opJumpTrue, compile.JumpNil: opJumpNil, compile.Call: opCall,
	compile.CallGlobal: opCallGlobal, compile.TailCall: opTailCall, compile.Return: opReturn,
}

func (m *Interp) load(f *compile.Func) *proto {
	p := &proto{Func: f, code: make([]instr, len(f.Code)+1)} // one more, so that ip can point past the last
	for pc := range f.Code {
		in, i := &f.Code[pc], &p.code[pc]
		*i = instr{op: direct[in.Op], flag: in.Flag, a: int32(in.A) * valueSize, b: int32(in.B) * valueSize, c: int32(in.C) * valueSize}
		switch in.Op {
		case compile.Const:
			if v := m.FromLiteral(in.Aux); v.Kind() != value.KString {
				i.op, i.tr, i.k = opConst, v.P, v.N
			} else {
				i.op, i.tr = opString, v.P
			}
		case compile.GetGlobal, compile.SetGlobal, compile.Dot, compile.SetDot, compile.Arrow, compile.CallGlobal:
			if name, ok := in.Aux.(string); ok { // a function from Unpack may have been loaded before
				in.Aux = m.Intern(name)
			}
			i.tr = &in.Aux.(*value.Cid).Header
		case compile.GetFree, compile.SetFree:
			i.b = int32(in.B)
		case compile.BinaryK, compile.JumpCmpK:
			in.Aux = m.FromLiteral(in.Aux)
		case compile.Unary:
			if syntax.Kind(in.Sub) == syntax.Unot {
				i.op, i.tr = opNot, m.Int(0).P
			}
		}
		if pc > 0 {
			jumps := in.Op == compile.JumpCmp || in.Op == compile.JumpCmpK
			i.chained = jumps && in.A == f.Code[pc-1].A || (in.Op == compile.Binary || in.Op == compile.BinaryK) && in.B == f.Code[pc-1].A
		}
		switch in.Op {
		case compile.Jump, compile.JumpTrue, compile.JumpNil, compile.JumpCmp, compile.JumpCmpK:
			i.c = int32(in.C-pc) * instrSize
		case compile.Call, compile.CallGlobal, compile.TailCall:
			i.b, i.k = int32(in.B), returnWord(in.A, pc+1)
		}
	}
	return p
}

// pseudoFunction returns the closure of frames that Go code pushes. Such a
// frame is waiting for a call in the given register, and then does op.
func pseudoFunction(slot int, op opcode) *closure {
	p := &proto{Func: &compile.Func{Regs: slot + 1}, code: make([]instr, 3)}
	p.code[0], p.code[1] = instr{op: opCall, a: int32(slot) * valueSize, k: returnWord(slot, 1)}, instr{op: op}
	return p.close(nil)
}
