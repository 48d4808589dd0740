package patch

import (
	"encoding/binary"
	"fmt"

	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/term"
)

// Registers, as instructions number them.
const rax, rcx, rdx, rsp, rsi = 0, 1, 2, 4, 6

// encodings gives those numbers by DWARF's.
var encodings = [16]byte{0, 2, 1, 3, 6, 7, 5, 4, 8, 9, 10, 11, 12, 13, 14, 15}

// saved is the registers that a gate works in, in the order of its frame. The slots come next, and then temporaries.
var saved = []byte{rax, rcx, rdx, rsi}

const (
	flagsSlot, vectorSlot, controlSlot, operandSlot = 4, 5, 6, 7

	redZone = 128

	// FrameSize is how much a gate's frame takes at most.
	FrameSize = 256
)

// An assembler compiles terms to code that leaves their value in rax. It keeps the first error.
type assembler struct {
	code  []byte
	at    uint64
	frame uint64   // 0 for the stack
	temps int      // in use
	lent  [][2]int // as in a target.Detour
	err   error
}

func (a *assembler) emit(code string) { a.code = append(a.code, code...) }

func (a *assembler) emit32(code string, v uint64) {
	a.code = binary.LittleEndian.AppendUint32(append(a.code, code...), uint32(v))
}

func (a *assembler) emit64(code string, v uint64) {
	a.code = binary.LittleEndian.AppendUint64(append(a.code, code...), v)
}

func (a *assembler) fail(format string, args ...any) {
	if a.err == nil {
		a.err = fmt.Errorf(format, args...)
	}
}

// toward emits an instruction that ends in a displacement to addr.
func (a *assembler) toward(code string, addr uint64) {
	distance := int64(addr - a.at - uint64(len(a.code)+len(code)+4))
	if a.emit32(code, uint64(distance)); distance != int64(int32(distance)) {
		a.fail("%w", errFar)
	}
}

// forward emits a jump, and returns the function that aims it at the end of the code so far.
func (a *assembler) forward(code string) (land func()) {
	a.emit32(code, 0)
	end := len(a.code)
	return func() { binary.LittleEndian.PutUint32(a.code[end-4:], uint32(len(a.code)-end)) }
}

const store, load = 0x89, 0x8b

// slot moves a register to or from a word of the frame.
func (a *assembler) slot(opcode, reg byte, i int) { a.onSlot(string([]byte{0x48, opcode}), reg, i) }

// onSlot emits an instruction whose memory operand is a word of the frame.
func (a *assembler) onSlot(opcode string, reg byte, i int) {
	if 8*i >= FrameSize {
		a.fail("the expression is nested too deeply")
	}
	if a.frame != 0 {
		a.toward(opcode+string([]byte{reg<<3 | 5}), a.frame+8*uint64(i))
		return
	}
	a.emit32(opcode+string([]byte{0x80 | reg<<3 | rsp, 0x24}), 8*uint64(i))
}

func (a *assembler) constant(reg byte, n uint64) {
	if int64(n) == int64(int32(n)) {
		a.emit32(string([]byte{0x48, 0xc7, 0xc0 | reg}), n)
		return
	}
	a.emit64(string([]byte{0x48, 0xb8 | reg}), n)
}

// extend gives the opcodes that widen a register or memory operand into rax.
var extend = map[ctype.Rep]string{
	ctype.U8LE: "\x0f\xb6", ctype.U16LE: "\x0f\xb7", ctype.U32LE: "\x8b", ctype.U64LE: "\x48\x8b",
	ctype.S8LE: "\x48\x0f\xbe", ctype.S16LE: "\x48\x0f\xbf", ctype.S32LE: "\x48\x63", ctype.S64LE: "\x48\x8b",
}

const testRAX, ifZero, ifNotZero, always = "\x48\x85\xc0", "\x0f\x84", "\x0f\x85", "\xe9"

func (a *assembler) value(t *term.Term) {
	if len(a.code) > MaxCode {
		a.fail("the expression is too long")
		return
	}
	switch t.Kind {
	case term.Const:
		a.constant(rax, t.N)
	case term.Register:
		a.register(int(t.N))
	case term.Load:
		a.value(t.A)
		a.emit(extend[t.Rep] + "\x00") // (%rax)
	case term.Wrap:
		a.value(t.A)
		a.emit(extend[t.Rep] + "\xc0") // %rax
	case term.Binary:
		a.operands(t.A, t.B)
		a.operate(t.Op, t.Rep.Signed())
	case term.Cond:
		a.value(t.A)
		otherwise := a.forward(testRAX + ifZero)
		a.value(t.B)
		end := a.forward(always)
		otherwise()
		a.value(t.C)
		end()
	case term.Literal:
		a.emit32("\x48\x8d\x05", 5) // lea 5(%rip),%rax
		end := a.forward(always)
		a.emit(t.Text + "\x00")
		end()
	case term.Length:
		a.value(t.A)
		a.emit("\x48\x89\xc1" + // mov %rax,%rcx
			"\x48\xff\xc8" + // dec %rax
			"\x48\xff\xc0" + // 1: inc %rax
			"\x80\x38\x00\x75\xf8" + // cmpb $0,(%rax); jne 1b
			"\x48\x29\xc8") // sub %rcx,%rax
	case term.Compare:
		a.keeping(t.C, rdx, func() { a.operands(t.A, t.B) })
		a.emit("\x48\x89\xc6" + // mov %rax,%rsi
			"\x48\x85\xd2\x74\x13" + // 1: test %rdx,%rdx; jz 2f
			"\x8a\x06\x3a\x01\x75\x0d" + // mov (%rsi),%al; cmp (%rcx),%al; jne 2f
			"\x48\xff\xc6\x48\xff\xc1\x48\xff\xca" + // inc %rsi; inc %rcx; dec %rdx
			"\x84\xc0\x75\xe8" + // test %al,%al; jnz 1b
			"\x0f\x97\xc0\x1c\x00\x48\x0f\xbe\xc0") // 2: seta %al; sbb $0,%al; movsbq %al,%rax
	case term.Float, term.FromInt, term.Single, term.Truncate:
		a.float(t)
	case term.Refuse:
		a.emit("\xcc")
	}
}

// register reads what a register held when the gate was entered.
func (a *assembler) register(n int) {
	const firstVector, threadPointer = 17, 58
	switch {
	case n == threadPointer:
		a.emit32("\x64\x48\x8b\x04\x25", 0) // mov %fs:0,%rax
	case n >= firstVector && n < firstVector+16:
		x := byte(n - firstVector)
		a.code = append(a.code, 0x66, 0x48|x>>3<<2, 0x0f, 0x7e, 0xc0|x&7<<3) // movq %xmmN,%rax
	case n >= len(encodings):
		a.fail("a value is in register %d", n)
	case encodings[n] == rsp && a.frame == 0:
		a.emit32("\x48\x8d\x84\x24", redZone+FrameSize) // lea N(%rsp),%rax
	default:
		r := encodings[n]
		for i, s := range saved {
			if s == r {
				a.slot(load, rax, i)
				return
			}
		}
		a.code = append(a.code, 0x48|r>>3<<2, store, 0xc0|r&7<<3)
	}
}

// keeping computes t, then runs rest, and then puts t's value in a register.
func (a *assembler) keeping(t *term.Term, reg byte, rest func()) {
	if t.Kind == term.Const {
		rest()
		a.constant(reg, t.N)
		return
	}
	a.value(t)
	a.temps++
	a.slot(store, rax, operandSlot+a.temps)
	rest()
	a.slot(load, reg, operandSlot+a.temps)
	a.temps--
}

// operands puts x in rax and y in rcx.
func (a *assembler) operands(x, y *term.Term) { a.keeping(y, rcx, func() { a.value(x) }) }

// operations has the code of rax op= rcx, unsigned and signed. For a comparison it is the condition's setcc opcode.
var operations = map[ctype.Op][2]string{
	ctype.Add: {"\x48\x01\xc8"}, ctype.Sub: {"\x48\x29\xc8"}, ctype.Mul: {"\x48\x0f\xaf\xc1"},
	ctype.And: {"\x48\x21\xc8"}, ctype.Or: {"\x48\x09\xc8"}, ctype.Xor: {"\x48\x31\xc8"},
	ctype.Shl: {"\x48\xd3\xe0"}, ctype.Shr: {"\x48\xd3\xe8", "\x48\xd3\xf8"},
	ctype.Div: {divide, divideSigned}, ctype.Mod: {divide + remainder, divideSigned + remainder},
	ctype.Lt: {"\x92", "\x9c"}, ctype.Le: {"\x96", "\x9e"}, ctype.Gt: {"\x97", "\x9f"}, ctype.Ge: {"\x93", "\x9d"},
	ctype.Eq: {"\x94"}, ctype.Ne: {"\x95"},
}

const (
	nonzero      = "\x48\x85\xc9\x75\x01\xcc" // test %rcx,%rcx; jnz 1f; int3; 1:
	divide       = nonzero + "\x31\xd2\x48\xf7\xf1"
	divideSigned = nonzero + "\x48\x99\x48\xf7\xf9"
	remainder    = "\x48\x89\xd0"
)

func (a *assembler) operate(op ctype.Op, signed bool) {
	code := operations[op][0]
	if signed && operations[op][1] != "" {
		code = operations[op][1]
	}
	if op.Compares() {
		code = "\x48\x39\xc8\x0f" + code + "\xc0\x0f\xb6\xc0" // cmp %rcx,%rax; setcc %al; movzbl %al,%eax
	}
	a.emit(code)
}
