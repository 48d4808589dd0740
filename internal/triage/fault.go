package triage

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/stacks"
	"github.com/cqct/cqct/internal/target"
)

const (
	// fromKernel is the si_code of a fault that has no address, as when a pointer is not canonical.
	fromKernel = 0x80
	// accessRefused is that of a fault in memory that is mapped.
	accessRefused = 2
	// nullZone is how much Linux keeps unmapped at address 0.
	nullZone = 1 << 16
)

func (c *Case) readable(addr uint64) bool {
	return c.Atlas.Mapping(addr) != nil || c.Target.Read(addr, make([]byte, 1)) == nil
}

func (c *Case) writable(addr uint64) bool {
	m := c.Atlas.Mapping(addr)
	return m != nil && m.Write && !c.inGuard(addr)
}

// inGuard reports whether the kernel called an address's page unmapped. Since glibc 2.42 a stack's guard is such a page inside its mapping.
func (c *Case) inGuard(addr uint64) bool {
	const notMapped = 1
	return c.info != nil && c.info.Detailed && c.info.Number == arch.SIGSEGV && c.info.Code == notMapped && addr/target.PageSize == c.info.Addr/target.PageSize
}

func (c *Case) executable(addr uint64) bool {
	if m := c.Atlas.Mapping(addr); m != nil {
		return m.Exec
	}
	return c.Target.Program.ModuleAt(addr) != nil || c.Target.Program.PlaceAt(addr).Name() != ""
}

func (c *Case) examineFault() {
	f := c.Frames[0]
	e := decode(f)
	c.disassemble(f)
	if c.info.Detailed && c.info.Code != fromKernel {
		c.Address = hex(c.info.Addr)
	}
	switch {
	case c.info.Number == arch.SIGFPE, e.traps && e.divisor != nil:
		c.examineDivision(e)
	case !c.executable(f.PC()) && !c.fetched(e):
		c.examineJump(f.PC(), false)
	case c.info.Number == arch.SIGTRAP && !e.traps:
		c.conclude(IllegalInstruction, "a breakpoint instruction was reached with no debugger to take it")
		c.Note("instruction", true, "the program trapped", "the signal is SIGTRAP, from the processor")
	case (c.info.Number == arch.SIGILL || c.info.Number == arch.SIGTRAP) && e.traps:
		c.conclude(IllegalInstruction, "the program reached a trap instruction")
		c.Note("instruction", true, "the compiler put a trap here, for __builtin_trap, a sanitizer, or code that it found undefined", "the instruction exists to trap")
	case c.info.Number == arch.SIGILL:
		c.conclude(IllegalInstruction, "the processor does not have the instruction")
		c.Note("instruction", false, "the program was built for a newer processor, or has jumped into data", "SIGILL at "+c.Atlas.Describe(f.PC()))
	case e.jump != nil && c.Address == nil && !c.executable(*e.jump):
		c.examineJump(*e.jump, e.returns)
	default:
		c.examineAccess(e)
	}
}

// fetched reports whether the fault shows that the instruction at the pc was run. QEMU does not say which memory can be, nor which address faulted.
func (c *Case) fetched(e effect) bool {
	pc := c.Frames[0].PC()
	m := c.Atlas.Mapping(pc)
	if m != nil && m.Path != "" || !c.readable(pc) || c.info.Detailed {
		return false
	}
	return c.info.Number != arch.SIGSEGV || slices.ContainsFunc(e.accesses, func(a access) bool { return !c.readable(a.addr) })
}

func hex(v uint64) *string { return new(fmt.Sprintf("%#x", v)) }

func (c *Case) examineDivision(e effect) {
	const integerOverflow, floatByZero = 2, 3
	switch {
	case e.divisor != nil && *e.divisor != 0:
		c.conclude(DivideByZero, "an integer division overflowed, which faults as a division by zero does")
		c.Note("division", true, "the quotient does not fit, as for the lowest integer over -1", fmt.Sprintf("the divisor is %#x, not 0", *e.divisor))
	case e.divisor == nil && c.info.Code >= integerOverflow && c.info.Code != floatByZero && c.info.Code != fromKernel:
		c.conclude(DivideByZero, "an arithmetic exception that the program had enabled was raised")
		c.Note("division", false, "it was an overflow or an invalid operation, and not a division by zero", fmt.Sprint("SIGFPE has si_code ", c.info.Code))
	default:
		c.conclude(DivideByZero, "division by zero%s", c.zeroDivisor())
		evidence := "the signal is SIGFPE"
		if e.divisor != nil {
			evidence = "the instruction's divisor is 0"
		}
		c.Note("division", e.divisor != nil || c.info.Detailed, "the divisor is zero", evidence)
	}
}

func spellPointer(v uint64) string {
	if v == 0 {
		return "NULL"
	}
	return *hex(v)
}

// near reports whether an address is where a frame would push or keep its locals.
func near(f *control.Frame, addr uint64) bool {
	sp, _ := register(f, "sp")
	cfa, _ := f.CFA()
	return addr+target.PageSize >= sp && addr < max(cfa, sp+target.PageSize)
}

// overflows reports whether addr is in a frame that has grown past the low end of its stack.
func (c *Case) overflows(addr uint64) bool {
	const gap = 1 << 20 // that Linux keeps below a stack
	f := c.Frames[0]
	sp, _ := register(f, "sp")
	if c.writable(addr) || !near(f, addr) || addr > sp && c.writable(sp) { // the last is past the high end
		return false
	}
	if cfa, err := f.CFA(); err == nil && cfa > addr && c.readable(cfa) {
		return true
	}
	// A function that was called with the stack pointer already outside has nothing that can be read.
	mappings, _ := c.Target.Mappings()
	return slices.ContainsFunc(mappings, func(m target.Mapping) bool {
		inGuard := m.Start <= addr && addr < min(m.End, m.Start+nullZone)
		justBelow := m.Start > addr && (m.Start-addr < gap || m.Path == "[stack]" && m.Start-addr < 1<<30)
		return m.Write && (inGuard || justBelow)
	})
}

// functionName names a frame's function, if need be by where it starts in its file.
func functionName(f *control.Frame) string {
	switch {
	case f.Name() != "":
		return f.Name()
	case f.Module == nil || f.Module.File == nil:
		return fmt.Sprintf("the code at %#x", f.PC())
	}
	addr := f.Place.PC - f.Module.Bias
	if r, ok := f.Module.Frames().Function(addr); ok {
		addr = r.Low
	}
	return fmt.Sprintf("%s+%#x", f.Module.Name(), addr)
}

func (c *Case) examineOverflow(addr uint64) {
	names := make([]string, len(c.Frames))
	for i, f := range c.Frames {
		names[i] = functionName(f)
	}
	sp, _ := register(c.Frames[0], "sp")
	evidence := fmt.Sprintf("the access at %#x is by the stack pointer, %#x, and outside the stack", addr, sp)
	middle := names[len(names)/2:]
	if period, times := stacks.Cycle(middle); times > 8 {
		cycle := slices.Compact(slices.Sorted(slices.Values(middle[:period])))
		c.conclude(StackOverflow, "the stack overflowed after %d calls, by the recursion of %s", len(names), strings.Join(cycle, " and "))
		c.Note("stack", true, "the recursion does not end, or is too deep for the stack", evidence)
		return
	}
	c.conclude(StackOverflow, "the stack overflowed, %s deep", count(len(names), "call"))
	text := "the stack is full"
	for _, f := range c.Frames[:min(len(c.Frames), innerCalls)] {
		low, _ := register(f, "sp")
		if cfa, err := f.CFA(); err == nil && cfa-low > nullZone && cfa > low {
			text = fmt.Sprintf("the frame of %s takes %d bytes", at(f), cfa-low)
			break
		}
	}
	c.Note("stack", true, text, evidence)
}

// faultingAccess returns the operand that faulted. Where the kernel gave no address, that is the one that cannot be read.
func (c *Case) faultingAccess(e effect) (a access, ok bool) {
	if c.Address != nil {
		a = *cmp.Or(e.reaches(c.info.Addr), &access{})
		a.addr = c.info.Addr
		return a, true
	}
	if i := slices.IndexFunc(e.accesses, func(a access) bool { return !c.readable(a.addr) }); i >= 0 {
		return e.accesses[i], true
	}
	if i := slices.IndexFunc(e.accesses, func(a access) bool { return !c.writable(a.addr) }); i >= 0 {
		return e.accesses[i], true
	}
	if len(e.accesses) > 0 {
		return e.accesses[0], true
	}
	return a, false
}

func (c *Case) examineAccess(e effect) {
	a, ok := c.faultingAccess(e)
	if sp, _ := register(c.Frames[0], "sp"); !ok && !c.readable(sp-1) && c.overflows(sp-1) {
		a, ok = access{addr: sp - 1}, true
	}
	if !ok {
		c.conclude(WildPointer, "an instruction faulted at an address that was not recorded")
		c.Note("address", false, "the pointer was far outside the address space, or the instruction is privileged", "the kernel gave no address, and the instruction does not show one")
		return
	}
	if c.Address = hex(a.addr); c.overflows(a.addr) {
		c.examineOverflow(a.addr)
		return
	}
	pointer, subject := a.addr, "a pointer"
	if a.register != "" && (a.addr-a.base < math.MaxInt32 && a.base == 0 || a.addr-a.base+nullZone < 2*nullZone) {
		pointer = a.base
	}
	if s := c.badPointer(a, pointer); s != nil {
		pointer, subject, c.Holder = s.value, s.subject(), s.holder
	}
	c.Pointer = &pointer
	c.classify(a, e, pointer, subject)
	evidence := "the kernel reports that address"
	if !c.info.Detailed || c.info.Code == fromKernel {
		evidence = "that is the instruction's operand; the kernel reports no address"
	}
	if a.register != "" {
		evidence += fmt.Sprintf(", and the instruction's base, %s, is %#x", a.register, a.base)
	}
	c.Note("address", true, fmt.Sprintf("the access was at %#x: %s", a.addr, c.Atlas.Describe(a.addr)), evidence)
}

func (c *Case) classify(a access, e effect, pointer uint64, subject string) {
	m, through := c.Atlas.Mapping(a.addr), ""
	if top := c.Frames[0]; c.Own != nil && top.Module != nil && c.Own.Module != top.Module {
		through = " when " + cmp.Or(top.Name(), top.Module.Name()) + " follows it"
	}
	switch inAllocator := c.calls(allocator...); {
	case inAllocator != nil && isInside(c.Frames, inAllocator, c.Own):
		c.conclude(HeapCorruption, "the allocator faulted, so its heap is damaged or it was given a bad pointer")
		c.Note("heap", true, "the fault is inside the allocator", "the stack has "+inAllocator.Name())
	case e.returns || a.register != "" && c.Own != nil && len(c.Frames) == 1 && c.Atlas.Trouble(c.Frames[0].Thread) != nil && strings.HasSuffix(a.register, "bp"):
		c.conclude(WildPointer, "the frame pointer is %#x, so the stack had been overwritten", pointer)
	case pointer == 0:
		c.conclude(NullDereference, "%s is NULL%s", subject, through)
	case a.addr < nullZone || c.Target.Program.Model().Ptr.Wrap(-a.addr) < target.PageSize && pointer != c.Target.Program.Model().Ptr.Wrap(math.MaxUint64):
		c.conclude(NullDereference, "%s is %#x, a small offset from NULL%s", subject, pointer, through)
	case m != nil && c.info.Number == arch.SIGBUS && m.Path != "":
		c.conclude(WildPointer, "%s points past the end of the mapped file %s, or that cannot be read", subject, m.Path)
	case m != nil && !m.Write && (!c.info.Detailed || c.info.Code != fromKernel):
		c.conclude(WriteToReadOnly, "%s points at read-only memory, which was written", subject)
	case m != nil && e.aligned && a.addr%16 != 0:
		c.conclude(WildPointer, "%s is not aligned as the instruction needs", subject)
	case pointer != a.addr && c.readable(pointer):
		c.conclude(WildPointer, "the access runs outside what %s points at", subject)
	case c.info.Code == accessRefused:
		c.conclude(WildPointer, "%s is %#x, in memory that is protected%s", subject, pointer, through)
	default:
		c.conclude(WildPointer, "%s is %#x, where nothing is mapped%s", subject, pointer, through)
	}
}

// isInside reports whether f is called by outer, or there is no outer.
func isInside(frames []*control.Frame, f, outer *control.Frame) bool {
	return outer == nil || slices.Index(frames, f) <= slices.Index(frames, outer) && (f != outer || f.File() == "")
}

func (c *Case) disassemble(f *control.Frame) {
	if code, err := c.Target.Disassemble(f.PC(), 1); err == nil && (c.executable(f.PC()) || c.fetched(decode(f))) {
		c.Instruction = strings.Replace(fmt.Sprintf("%#x <%s>:  %s", f.PC(), f.Program.Symbolize(f.PC()), code[0].Text), " <>", "", 1)
	}
}
