package unwind

import (
	"maps"
	"slices"

	"golang.org/x/arch/x86/x86asm"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/arch/x86"
	"github.com/cqct/cqct/internal/debuginfo/objfile"
)

// Some x86-64 code has no call-frame information: all of musl's, for one. Its instructions are followed
// along every branch instead, from the function's start to the pc, and from the pc to a return.

// A value is what a register held where the path began, plus an offset; or the word that was at that address.
type value struct {
	known, loaded bool
	register      int
	offset        int64
}

func initial(register int) value { return value{known: true, register: register} }

func (v value) isAddress() bool { return v.known && !v.loaded }

func (v value) plus(n int64) value {
	if !v.isAddress() {
		return value{}
	}
	v.offset += n
	return v
}

// A path is one way through the code, with what that has done to the registers and the stack.
type path struct {
	pc     uint64
	regs   [16]value // by DWARF's numbers
	stored map[value]value
	atCall value // the stack pointer at the first call
}

func newPath(pc uint64) path {
	p := path{pc: pc, stored: map[value]value{}}
	for n := range p.regs {
		p.regs[n] = initial(n)
	}
	return p
}

func preserved(n int) bool { return arch.AMD64.Preserved>>n&1 != 0 }

// number returns that of the general register of which an operand is all or part, or -1.
func number(arg x86asm.Arg) (n int, whole bool) {
	order := [16]int{0, 2, 1, 3, rsp, rbp, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15}
	switch r, _ := arg.(x86asm.Reg); {
	case r >= x86asm.AX && r <= x86asm.R15:
		return order[(r-x86asm.AX)%16], r >= x86asm.RAX
	case r >= x86asm.AH && r <= x86asm.R15B:
		return order[r-x86asm.AH], false
	case r >= x86asm.AL && r <= x86asm.BL:
		return order[r-x86asm.AL], false
	}
	return -1, false
}

func (p *path) address(arg x86asm.Arg) value {
	m, _ := arg.(x86asm.Mem)
	if n, whole := number(m.Base); whole && m.Index == 0 && m.Segment == 0 {
		return p.regs[n].plus(int64(int32(m.Disp)))
	}
	return value{}
}

func (p *path) load(at value) value {
	if v, ok := p.stored[at]; ok || !at.known {
		return v
	}
	at.loaded = true
	return at
}

func (p *path) store(at, v value) {
	if at.isAddress() && (at.register == rsp || at.register == rbp) {
		p.stored[at] = v
	}
}

func (p *path) get(arg x86asm.Arg) value {
	if n, whole := number(arg); whole {
		return p.regs[n]
	}
	return p.load(p.address(arg))
}

func (p *path) set(arg x86asm.Arg, v value) {
	if n, whole := number(arg); whole {
		p.regs[n] = v
	} else if n >= 0 {
		p.regs[n] = value{}
	} else {
		p.store(p.address(arg), v)
	}
}

func (p *path) pop() value {
	v := p.load(p.regs[rsp].plus(0))
	p.regs[rsp] = p.regs[rsp].plus(8)
	return v
}

// run does what an instruction does to the general registers and the stack.
func (p *path) run(in x86asm.Inst) {
	to, from := in.Args[0], in.Args[1]
	constant, immediate := from.(x86asm.Imm)
	switch op := in.Op; {
	case op == x86asm.PUSH || op == x86asm.PUSHFQ:
		v := p.get(to)
		p.regs[rsp] = p.regs[rsp].plus(-8)
		p.store(p.regs[rsp], v)
	case op == x86asm.POP || op == x86asm.POPFQ:
		p.set(to, p.pop())
	case op == x86asm.LEAVE:
		p.regs[rsp] = p.regs[rbp]
		p.set(x86asm.RBP, p.pop())
	case op == x86asm.MOV:
		p.set(to, p.get(from))
	case op == x86asm.LEA:
		p.set(to, p.address(from))
	case op == x86asm.ADD && immediate:
		p.set(to, p.get(to).plus(int64(constant)))
	case op == x86asm.SUB && immediate:
		p.set(to, p.get(to).plus(-int64(constant)))
	case op == x86asm.CALL:
		if !p.atCall.known {
			p.atCall = p.regs[rsp]
		}
		for n := range p.regs {
			if n != rsp && !preserved(n) {
				p.regs[n] = value{}
			}
		}
	case op == x86asm.XCHG || op == x86asm.XADD:
		p.set(from, value{})
		p.set(to, value{})
	case op != x86asm.CMP && op != x86asm.TEST && op != x86asm.BT && op != x86asm.NOP && op != x86asm.JMP:
		p.set(to, value{})
	}
}

// follow calls visit once for each instruction that can be reached, before that runs, until it returns false.
// A call may not return, so what lies beyond one is left until last.
func follow(f *objfile.File, first path, visit func(p *path, in x86asm.Inst) bool) {
	const most = 1 << 13
	seen := map[uint64]bool{}
	for queue := []path{first}; len(queue) > 0 && len(seen) < most; {
		p := queue[0]
		if queue = queue[1:]; seen[p.pc] {
			continue
		}
		seen[p.pc] = true
		flow, err := x86.Decode(f.At(p.pc), p.pc, 64)
		if err != nil {
			continue
		}
		in, _ := flow.Operands(f.At(p.pc), 64) // what is unknown is of vectors
		if !visit(&p, in) {
			return
		}
		p.run(in)
		switch p.pc += uint64(flow.Len); {
		case flow.Flow == x86.Jump:
			p.pc = flow.Target
		case flow.Flow == x86.Branch:
			taken := p
			taken.pc, taken.stored = flow.Target, maps.Clone(p.stored)
			queue = slices.Insert(queue, 0, taken)
		case flow.Ends || flow.Kernel && in.Op != x86asm.SYSCALL:
			continue
		case in.Op == x86asm.CALL:
			queue = append(queue, p)
			continue
		}
		queue = slices.Insert(queue, 0, p)
	}
}

func rowFrom(register int, offset int64) *Row {
	row := AtCall(arch.AMD64)
	row.CFARule.Register, row.CFARule.Offset = register, offset
	return row
}

// entered returns the row at the end of a path that began at the function's start, or nil.
func (p *path) entered() *Row {
	base := rsp
	if !p.regs[rsp].isAddress() {
		base = rbp
	}
	if !p.regs[base].isAddress() || p.regs[base].register != rsp {
		return nil
	}
	row := rowFrom(base, 8-p.regs[base].offset)
	for n, v := range p.regs {
		if preserved(n) && v != initial(n) {
			row.rules[n] = Rule{}
		}
	}
	for at, v := range p.stored {
		if rule, changed := row.rules[v.register]; changed && v == initial(v.register) && at.register == rsp && (rule.Kind == Undefined || at.offset-8 > rule.Offset) {
			row.rules[v.register] = Rule{Kind: AtOffset, Offset: at.offset - 8}
		}
	}
	return row
}

// left returns the row at the start of a path that is about to return, or nil.
func (p *path) left() *Row {
	sp := p.regs[rsp]
	if _, pushed := p.stored[sp]; pushed || !sp.isAddress() {
		return nil
	}
	// A function aligns the stack before it calls. If that has not been undone, the call did not return, and this is another function.
	if p.atCall.known && p.atCall.register == sp.register && (sp.offset-p.atCall.offset)%16 != 8 {
		return nil
	}
	row := rowFrom(sp.register, sp.offset+8)
	for n, v := range p.regs {
		switch {
		case !preserved(n) || v == initial(n):
		case v.loaded && v.register == sp.register:
			row.rules[n] = Rule{Kind: AtOffset, Offset: v.offset - sp.offset - 8}
		default:
			row.rules[n] = Rule{}
		}
	}
	return row
}

type resumption struct {
	next        uint64
	interrupted bool
}

// Followed returns the rows that may hold for an x86-64 frame whose next instruction is at next, the likeliest first.
// Start is that of its function, or 0 if that is not known. A frame that was not interrupted is in a call.
func (t *Table) Followed(start, next uint64, interrupted bool) []*Row {
	const enough = 4
	key := resumption{next, interrupted}
	rows, ok := t.followed[key]
	if ok {
		return rows
	}
	add := func(row *Row) {
		if row != nil {
			rows = append(rows, row)
		}
	}
	f, onwards := t.sections[0].file, newPath(next)
	if start != 0 {
		follow(f, newPath(start), func(p *path, in x86asm.Inst) bool {
			// A caller is sought at its call. After one that does not return comes other code, perhaps with another frame.
			arrived := interrupted && p.pc == next || !interrupted && p.pc+uint64(in.Len) == next
			if arrived {
				add(p.entered())
			}
			return !arrived
		})
	}
	if !interrupted {
		onwards.atCall = onwards.regs[rsp]
	}
	follow(f, onwards, func(p *path, in x86asm.Inst) bool {
		if in.Op == x86asm.RET {
			add(p.left())
		}
		return len(rows) < enough
	})
	t.followed[key] = rows
	return rows
}
