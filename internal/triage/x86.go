package triage

import (
	"strings"

	"golang.org/x/arch/x86/x86asm"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/arch/x86"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/target"
)

// An effect is what an instruction was about to do. For one that cannot be decoded it is empty.
type effect struct {
	accesses []access
	jump     *uint64 // where it goes, by a pointer or by returning
	divisor  *uint64

	returns, traps, aligned bool
}

// An access is a memory operand.
type access struct {
	addr, base uint64
	register   string // that holds the base, if that is all there is beside a constant
}

func register(f *control.Frame, name string) (uint64, bool) {
	r, _ := f.Program.Arch.Register(name)
	p, err := f.Register(r.Number)
	return ctype.Uint(p[:min(len(p), 8)], f.Program.Arch.ABI.Big), err == nil && r.Name != ""
}

// generalRegister returns the name and the value of the register of which r is all or the low part.
func generalRegister(f *control.Frame, r x86asm.Reg) (name string, v uint64, ok bool) {
	if r < x86asm.AX || r > x86asm.R15 {
		return "", 0, r == 0
	}
	widest, size := x86asm.RAX, 2<<((r-x86asm.AX)/16)
	if f.Program.Arch == arch.I386 {
		widest = x86asm.EAX
	}
	name = strings.ToLower((widest + (r-x86asm.AX)%16).String())
	v, ok = register(f, name)
	return name, ctype.IntRep(size, false, false).Wrap(v), ok
}

func decode(f *control.Frame) (e effect) {
	a, code := f.Program.Arch, x86.Fetch(f, f.PC())
	if a.Link != 0 {
		return decodeRISC(f, code)
	}
	measured, _ := x86.Decode(code, f.PC(), 8*a.ABI.Ptr) // if that fails, so does the next
	in, known := measured.Operands(code, 8*a.ABI.Ptr)
	if !known || a != arch.AMD64 && a != arch.I386 {
		return e
	}
	load := func(addr uint64, size int) *uint64 {
		if p := make([]byte, min(size, 8)); f.Read(addr, p) == nil {
			return new(ctype.Uint(p, false))
		}
		return nil
	}
	var operand *uint64 // the value of the first
	for i, arg := range in.Args {
		if m, ok := arg.(x86asm.Mem); ok {
			if at, ok := effective(f, m, in.Len); ok {
				if e.accesses = append(e.accesses, at); i == 0 {
					operand = load(at.addr, in.MemBytes)
				}
			}
		} else if r, ok := arg.(x86asm.Reg); ok && i == 0 {
			if _, v, ok := generalRegister(f, r); ok {
				operand = &v
			}
		}
	}
	switch sp, _ := register(f, "sp"); in.Op {
	case x86asm.DIV, x86asm.IDIV:
		e.divisor = operand
	case x86asm.CALL, x86asm.JMP:
		e.jump = operand
	case x86asm.RET:
		e.jump, e.returns = load(sp, a.ABI.Ptr), true
		e.accesses = append(e.accesses, access{sp, sp, "the stack pointer"})
	case x86asm.LEAVE:
		name, frame, _ := generalRegister(f, x86asm.RBP)
		e.accesses = append(e.accesses, access{frame, frame, name})
	case x86asm.UD2, x86asm.UD1:
		e.traps = true
	}
	e.aligned = in.MemBytes >= 16
	return e
}

func effective(f *control.Frame, m x86asm.Mem, length int) (a access, ok bool) {
	name, base, known := generalRegister(f, m.Base)
	if m.Base == x86asm.RIP {
		base, known = f.PC()+uint64(length), true
	}
	_, index, indexKnown := generalRegister(f, m.Index)
	if m.Disp>>32 == 0 { // x86asm does not extend the sign of 32 bits
		m.Disp = int64(int32(m.Disp))
	}
	if a.addr = base + index*uint64(m.Scale) + uint64(m.Disp); m.Segment == x86asm.FS || m.Segment == x86asm.GS {
		segment, _ := register(f, strings.ToLower(m.Segment.String())+"_base")
		a.addr += segment
	} else if m.Index == 0 || m.Scale > 1 {
		a.base, a.register = base, name
	}
	a.addr = f.Model().Ptr.Wrap(a.addr)
	return a, known && indexKnown
}

// savedFault returns the fault that interrupted f, or nil if that was some other signal.
// The kernel puts the number of the trap and the address in every signal frame, but may leave them from an earlier one.
func savedFault(trampoline, f *control.Frame) *target.Siginfo {
	const trapAt, addressAt = 40 + 20*8, 40 + 22*8 // in a ucontext_t
	const divide, opcode, protection, page = 0, 6, 13, 14
	sp, _ := register(trampoline, "sp")
	word := f.Model().Bases[ctype.PtrInt]
	trap, err := target.Load(f, word, sp+trapAt)
	addr, _ := target.Load(f, word, sp+addressAt)
	if err != nil || f.Program.Arch != arch.AMD64 {
		return nil
	}
	switch e := decode(f); {
	case trap == divide && e.divisor != nil && *e.divisor == 0:
		return &target.Siginfo{Number: arch.SIGFPE, Detailed: true, Code: 1, Addr: f.PC()}
	case trap == opcode && e.traps:
		return &target.Siginfo{Number: arch.SIGILL, Detailed: true, Code: 2, Addr: f.PC()}
	case trap == protection && (e.accesses != nil || e.jump != nil):
		return &target.Siginfo{Number: arch.SIGSEGV, Detailed: true, Code: fromKernel}
	case trap == page && (addr == f.PC() || e.reaches(addr) != nil || e.accesses == nil && near(f, addr)):
		return &target.Siginfo{Number: arch.SIGSEGV, Detailed: true, Code: 1, Addr: addr}
	}
	return nil
}

// reaches returns the operand that touches an address, or nil.
func (e effect) reaches(addr uint64) *access {
	const widest = 64
	for i, a := range e.accesses {
		if addr-a.addr < widest {
			return &e.accesses[i]
		}
	}
	return nil
}
