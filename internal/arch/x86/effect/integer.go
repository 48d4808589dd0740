package effect

import (
	"slices"
	"strings"

	"golang.org/x/arch/x86/x86asm"

	"github.com/cqct/cqct/internal/arch/x86"
)

// updates are the instructions that combine their first operand with any others, and set the flags.
var updates = map[x86asm.Op]Op{
	x86asm.ADD: Add, x86asm.SUB: Subtract, x86asm.AND: And, x86asm.OR: Or, x86asm.XOR: Xor, x86asm.NEG: Other,
	x86asm.ADC: Other, x86asm.SBB: Other, x86asm.SHL: Shift, x86asm.SHR: Shift, x86asm.SAR: Shift,
	x86asm.ROL: Other, x86asm.ROR: Other, x86asm.RCL: Other, x86asm.RCR: Other, x86asm.SHLD: Other, x86asm.SHRD: Other,
	x86asm.BTS: Other, x86asm.BTR: Other, x86asm.BTC: Other,
}

// replacements are those that compute their first operand from the others, and set the flags.
var replacements = []x86asm.Op{x86asm.POPCNT, x86asm.LZCNT, x86asm.TZCNT, x86asm.BSF, x86asm.BSR, x86asm.ANDN, x86asm.BEXTR,
	x86asm.BLSI, x86asm.BLSMSK, x86asm.BLSR, x86asm.BZHI}

// integer reads an instruction on the general registers, if it is one.
func (r *reader) integer() bool {
	a := r.args
	if r.is("BT") && a[0].Kind == Memory && a[1].Kind == General { // the bit may lie anywhere
		a[0] = Operand{Size: a[0].Size}
	}
	switch op, updating := updates[r.Op]; {
	case updating:
		r.update(op, a)
	case slices.Contains(replacements, r.Op):
		r.write(a[0], Other, a[1:]...).Clears = a[0].Size == 4
		r.write(flags, Other, a[1:]...)
	case r.is("CMOV"):
		r.Condition = byte(r.x.Opcode>>16) & 15
		r.move(a[0], a[1], Zero).When = IfTrue
		if a[0].Size == 4 {
			r.move(a[0], a[0], Zero).When = IfFalse
		}
	case r.is("SET"):
		r.Condition = byte(r.x.Opcode>>16) & 15
		r.write(a[0], Other, flags)
	default:
		return r.transfer(a) || r.arithmetic(a)
	}
	return true
}

func (r *reader) update(op Op, a []Operand) {
	same := len(a) == 2 && a[0] == a[1]
	absorbs := len(a) == 2 && a[1].Kind == Immediate && (op == And && a[1].Value == 0 || op == Or && a[1].Value == -1)
	from := a
	switch {
	case same && r.Op == x86asm.SBB:
		from = []Operand{flags}
	case same && (op == Xor || op == Subtract), absorbs:
		op, from = Constant, nil
	case r.Op == x86asm.ADC, r.Op == x86asm.SBB, r.Op == x86asm.RCL, r.Op == x86asm.RCR:
		from = append(slices.Clone(a), flags)
	}
	r.write(a[0], op, from...)
	r.write(flags, op, from...)
}

func (r *reader) transfer(a []Operand) bool {
	switch r.Op {
	case x86asm.MOV, x86asm.MOVZX, x86asm.MOVNTI:
		r.move(a[0], a[1], Zero)
	case x86asm.MOVSX, x86asm.MOVSXD:
		r.move(a[0], a[1], Sign)
	case x86asm.CBW, x86asm.CWDE, x86asm.CDQE:
		size := map[x86asm.Op]int{x86asm.CBW: 1, x86asm.CWDE: 2, x86asm.CDQE: 4}[r.Op]
		r.move(general(RAX, 2*size), general(RAX, size), Sign)
	case x86asm.CWD, x86asm.CDQ, x86asm.CQO:
		size := map[x86asm.Op]int{x86asm.CWD: 2, x86asm.CDQ: 4, x86asm.CQO: 8}[r.Op]
		r.shuffle(general(RDX, size), func(int) (int, int) { return Sign, size - 1 }, general(RAX, size))
	case x86asm.BSWAP, x86asm.MOVBE:
		w := r.shuffle(a[0], func(i int) (int, int) { return 0, a[0].Size - 1 - i }, a[len(a)-1])
		if len(a) == 1 && a[0].Size == 2 { // which the manuals leave undefined
			w.Op = Unknown
		}
	case x86asm.XCHG:
		r.move(a[0], a[1], Zero)
		r.move(a[1], a[0], Zero)
	case x86asm.CMPXCHG:
		expected := general(RAX, a[0].Size)
		r.exchange([]Operand{a[0]}, []Operand{expected}, a[1:])
	case x86asm.CMPXCHG8B, x86asm.CMPXCHG16B:
		half := map[x86asm.Op]int{x86asm.CMPXCHG8B: 4, x86asm.CMPXCHG16B: 8}[r.Op]
		if a[0].Kind != Memory {
			return false
		}
		r.resize(half)
		upper := r.Addresses[0]
		upper.Disp += int64(half)
		r.exchange([]Operand{r.args[0], r.at(upper)}, []Operand{general(RAX, half), general(RDX, half)}, []Operand{general(RBX, half), general(RCX, half)})
	default:
		return false
	}
	return true
}

// exchange reads a compare-and-swap of some words.
func (r *reader) exchange(words, expected, wanted []Operand) {
	const equal = 4
	r.Condition, r.Afterwards = equal, true
	for i, word := range words {
		r.move(word, wanted[i], Zero).When = IfTrue
		r.move(expected[i], word, Zero).When = IfFalse
	}
	r.write(flags, Compare, expected[0], words[0])
}

func (r *reader) arithmetic(a []Operand) bool {
	one := Operand{Kind: Immediate, Size: 8, Value: 1}
	switch r.Op {
	case x86asm.CMP, x86asm.TEST, x86asm.BT:
		r.write(flags, Compare, a...)
	case x86asm.LEA:
		r.address(a[0])
	case x86asm.INC:
		r.update(Add, []Operand{a[0], one})
	case x86asm.DEC:
		r.update(Subtract, []Operand{a[0], one})
	case x86asm.NOT, x86asm.CRC32:
		r.write(a[0], Other, a...)
	case x86asm.XADD:
		if a[0] != a[1] {
			r.move(a[1], a[0], Zero)
		}
		r.update(Add, a)
	case x86asm.SHLX, x86asm.SHRX, x86asm.SARX:
		r.write(a[0], Shift, a[1:]...)
	case x86asm.RORX, x86asm.PDEP, x86asm.PEXT:
		r.write(a[0], Other, a[1:]...)
	case x86asm.MULX:
		r.write(a[0], Multiply, general(RDX, a[0].Size), a[2])
		r.write(a[1], Multiply, general(RDX, a[0].Size), a[2])
	case x86asm.MUL, x86asm.IMUL:
		r.multiply(a)
	case x86asm.DIV, x86asm.IDIV:
		r.wide(Divide, a[0])
	default:
		return false
	}
	return true
}

func (r *reader) address(to Operand) {
	var from []Operand
	a := &r.Addresses[0]
	a.Size, a.InFS = 0, false
	for _, n := range []int{a.Base, a.Index} {
		if n != x86.None {
			from = append(from, general(n, min(to.Size, r.x.AddrSize/8)))
		}
	}
	r.write(to, Address, from...)
}

func (r *reader) multiply(a []Operand) {
	if len(a) == 1 {
		r.wide(Multiply, a[0])
		return
	}
	r.write(a[0], Multiply, a[len(a)-2:]...)
	r.write(flags, Multiply, a[len(a)-2:]...)
}

// wide reads a multiplication or a division that has two results.
func (r *reader) wide(op Op, by Operand) {
	from := []Operand{general(RAX, by.Size), by}
	r.write(general(RAX, max(by.Size, 2)), op, from...)
	if by.Size > 1 {
		r.write(general(RDX, by.Size), op, from...)
	}
	r.write(flags, op, from...)
}

// stack reads an instruction that pushes, pops or jumps, if it is one.
func (r *reader) stack() bool {
	size := 8
	if r.x.DataSize == 16 && r.is("PUSH", "POP", "LEAVE") {
		size = 2
	}
	slot := func(base, disp int) Operand {
		return r.at(x86.Access{Base: base, Index: x86.None, Disp: int64(disp), Size: size})
	}
	a := r.args
	switch r.Op {
	case x86asm.PUSH:
		r.resize(size)
		r.move(slot(RSP, -size), a[0], Zero)
	case x86asm.PUSHF, x86asm.PUSHFQ:
		r.write(slot(RSP, -size), Other, flags)
	case x86asm.POP:
		r.resize(size)
		if a[0].Kind == Memory && r.Addresses[0].Base == RSP {
			r.Addresses[0].Disp += int64(size)
		}
		r.move(a[0], slot(RSP, 0), Zero)
	case x86asm.POPFQ:
		r.write(flags, Other, slot(RSP, 0))
	case x86asm.LEAVE:
		r.move(general(RBP, size), slot(RBP, 0), Zero)
	case x86asm.RET:
		r.Jump = slot(RSP, 0)
	case x86asm.CALL, x86asm.JMP:
		r.resize(8)
		if len(a) > 0 {
			r.Jump = a[0]
		}
		if r.Op == x86asm.CALL {
			r.write(slot(RSP, -8), Constant)
		}
	case x86asm.LOOP, x86asm.LOOPE, x86asm.LOOPNE:
		r.write(general(RCX, 8), Subtract, general(RCX, 8), Operand{Kind: Immediate, Size: 8, Value: 1})
	default:
		return r.is("J")
	}
	return true
}

// stringOp reads a string instruction, if it is one.
func (r *reader) stringOp() bool {
	if r.vex || len(r.name) != 5 || !r.is("MOVS", "STOS", "LODS", "SCAS", "CMPS") || r.x.Opcode>>24 == 0x0f {
		return false
	}
	size := 1 << strings.IndexByte("BWDQ", r.name[4])
	r.resize(size)
	if r.is("SCAS", "CMPS") {
		r.write(flags, Compare, r.args...)
	} else {
		r.move(r.args[0], r.args[1], Zero)
	}
	for _, a := range r.Addresses {
		r.write(general(a.Base, 8), Add, general(a.Base, 8), Operand{Kind: Immediate, Size: 8, Value: int64(size)})
	}
	if r.Repeats {
		r.write(general(RCX, 8), Other, general(RCX, 8))
	}
	return true
}

// state reads an instruction that is about the processor's own state, the x87's among it, if it is one.
func (r *reader) state() bool {
	a := r.args
	switch {
	case r.is("XSAVE", "FXSAVE", "XRSTOR", "FXRSTOR"):
		r.saveArea()
	case r.is("PREFETCH", "CLFLUSH", "LDMXCSR", "LFENCE", "SFENCE", "MFENCE", "PAUSE", "EMMS", "CLD", "STD", "UD", "HLT", "INT", "SYS", "WR", "XEND", "XABORT"):
	case r.is("CLC", "STC", "CMC", "SAHF", "XTEST", "FCOMI", "FUCOMI"):
		r.write(flags, Unknown)
	case r.Op == x86asm.LAHF:
		r.write(Operand{Kind: General, N: RAX, Offset: 1, Size: 1}, Other, flags)
	case r.Op == x86asm.XLATB:
		r.write(general(RAX, 1), Unknown)
	case r.Op == x86asm.XGETBV:
		r.write(general(RAX, 4), Unknown)
		r.write(general(RDX, 4), Unknown)
	case r.is("FST", "FIST", "FNST", "FBSTP", "FNSAVE", "STMXCSR", "RD"):
		if size := map[x86asm.Op]int{x86asm.FNSTENV: 28, x86asm.FNSAVE: 108}[r.Op]; size != 0 {
			r.resize(size)
		} else if r.x.MemBytes == 0 {
			r.resize(10)
		}
		if len(a) > 0 {
			r.write(a[0], Unknown)
		}
	default:
		return !r.vex && r.is("F")
	}
	return true
}

// saveArea reads an instruction that saves or restores the vector registers. Only their lower 16 bytes are followed.
func (r *reader) saveArea() {
	const first, end, size = 160, 416, 576
	r.resize(size)
	area := r.args[0]
	var all []Operand
	for n := range 16 {
		all = append(all, Operand{Kind: Vector, N: n, Size: 16})
	}
	if r.is("XSAVE", "FXSAVE") {
		area.Size = end
		r.shuffle(area, func(i int) (int, int) {
			if i < first {
				return Zero, 0
			}
			return (i - first) / 16, i % 16
		}, all...)
		return
	}
	for n, to := range all {
		r.shuffle(to, func(i int) (int, int) { return 0, first + 16*n + i }, area)
	}
}
