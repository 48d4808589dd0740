package provider

import (
	"bytes"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"

	"golang.org/x/arch/x86/x86asm"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/arch/x86"
	"github.com/cqct/cqct/internal/code/scan"
	"github.com/cqct/cqct/internal/debuginfo"
	"github.com/cqct/cqct/internal/debuginfo/unwind"
)

// A body is the machine code of a function, at the addresses of its file.
type body struct {
	scan.Code
	module *debuginfo.Module
}

func newBody(m *debuginfo.Module, addr, size uint64) body {
	if size == 0 {
		r, _ := m.Frames().Function(addr)
		size = max(r.High, addr) - addr
	}
	rest := m.File.At(addr)
	first := func(n uint64) body {
		return body{scan.Code{Addr: addr, Bytes: rest[:min(n, uint64(len(rest)))], I386: m.File.Arch == arch.I386}, m}
	}
	if size > 0 {
		return first(size)
	}
	// Nothing says where it ends, as with the C library's start-up code. It does at the first exit that no branch passes.
	b, reach := first(256), addr
	for in := range b.Instructions {
		if in.Flow == x86.Branch && b.Holds(in.Target) {
			reach = max(reach, in.Target)
		} else if in.Addr >= reach && in.Ends {
			return first(in.End() - addr)
		}
	}
	return first(0)
}

func (b body) spans(low, high uint64) bool { return b.Addr == low && b.End() == high }

// An exit is an instruction by which a function is left.
type exit struct {
	addr  uint64
	tail  bool
	guard string
}

// conditions is the tests of the flags that the even branch opcodes make; the odd ones make the opposite.
var conditions = [8]string{"F & 0x800", "F & 1", "F & 0x40", "F & 0x41", "F & 0x80", "F & 4", "(F >> 7 ^ F >> 11) & 1", "F & 0x40 || (F >> 7 ^ F >> 11) & 1"}

// unframed reports whether the return address is on top of the stack at an address.
func (b body) unframed(addr uint64) bool {
	a := b.module.File.Arch
	row, err := b.module.Frames().Row(addr)
	return err != nil || row.CFARule.Kind == unwind.FromRegister && row.CFARule.Register == a.SP && row.CFARule.Offset == int64(a.ABI.Ptr)
}

// exits returns the returns and tail calls of the function, and of the cold parts that it jumps to.
func (b body) exits() (all []exit) {
	for parts := []body{b}; len(parts) > 0; parts = parts[1:] {
		var before, last scan.Instruction
		for in := range parts[0].Instructions {
			jumps := in.Jumps() && !b.Holds(in.Target) && !parts[0].Holds(in.Target)
			switch {
			case in.Returns():
				all = append(all, exit{addr: in.Addr})
			case in.JumpsIndirect() && b.unframed(in.Addr) && !in.Switches(last, before):
				all = append(all, exit{addr: in.Addr, tail: true})
			case !jumps:
			case !b.unframed(in.Addr) || b.isCold(in.Target):
				r, ok := b.module.Frames().Function(in.Target)
				known := slices.ContainsFunc(parts, func(part body) bool { return part.spans(r.Low, r.High) })
				if ok && parts[0].spans(b.Addr, b.End()) && !known {
					parts = append(parts, newBody(b.module, r.Low, r.High-r.Low))
				}
			case in.Flow == x86.Jump:
				all = append(all, exit{addr: in.Addr, tail: true})
			default:
				all = append(all, exit{in.Addr, true, taken(in)})
			}
			before, last = last, in
		}
	}
	return all
}

func (b body) isCold(addr uint64) bool {
	s := b.module.File.Below(addr)
	return s != nil && addr-s.Addr < s.Size && (strings.Contains(s.Name, ".cold") || strings.Contains(s.Name, ".part."))
}

// peculiar matches the functions that look at their return address, or return twice.
var peculiar = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`jmp|context|fork|clone|^_*dl|mcount|^_start|morestack|backtrace|_Unwind|get_pc_thunk|^__cxa|restore`)
})

// catchable reports whether the function's return address may be replaced: nothing can throw
// through it or leave its stack for another, and it cannot be seen to nest deeper than the kernel keeps track of.
// It is open if it calls other modules, which may call it back.
func (b body) catchable(p *debuginfo.Program, name string) (ok, open bool) {
	if isGo(p.Modules()[0]) || isGo(b.module) || peculiar().MatchString(name) || slices.ContainsFunc(p.Modules(), hasCoroutines) {
		return false, false
	}
	throws := slices.ContainsFunc(p.Modules(), func(m *debuginfo.Module) bool { return m.File == nil || m.File.Named("_Unwind_RaiseException") != nil })
	const mostCallees = 200
	seen := map[uint64]bool{b.Addr: true}
	for pending := []body{b}; len(pending) > 0; pending = pending[1:] {
		for in := range pending[0].Instructions {
			leaves := in.Flow == x86.Call || in.Jumps() && !pending[0].Holds(in.Target)
			switch {
			case in.Flow == x86.CallIndirect && in.Disp == 0, leaves && in.Target == b.Addr, len(seen) > mostCallees, b.loadsStackPointer(in):
				return false, false
			case in.Flow == x86.CallIndirect, in.JumpsIndirect() && in.Disp != 0, leaves && b.inPLT(in.Target):
				if open = true; throws {
					return false, false
				}
			case in.JumpsIndirect() && !in.Untracked() && pending[0].unframed(in.Addr):
				return false, false
			case leaves && !seen[in.Target]:
				callee := newBody(b.module, in.Target, 0)
				seen[in.Target] = true
				if len(callee.Bytes) == 0 {
					return false, false
				}
				pending = append(pending, callee)
			}
		}
	}
	// Another module may switch stacks by code of its own. That risk is run only for the value of a tail call, which is not to be had otherwise.
	return !open || slices.ContainsFunc(b.exits(), func(e exit) bool { return e.tail }), open
}

// hasCoroutines reports whether a module uses a known way to switch stacks. The kernel keeps a thread's replaced
// return addresses as one stack, and kills a thread that comes back to them in another order.
func hasCoroutines(m *debuginfo.Module) bool {
	if m.File == nil || m.Matches("libc") || strings.HasPrefix(m.Name(), "ld-") {
		return false
	}
	imported, _ := m.File.Contents(".dynstr") // a static program has none
	return slices.ContainsFunc([]string{"makecontext", "swapcontext", "jump_fcontext", "co_switch", "coro_transfer", "PyInit__greenlet"}, func(name string) bool {
		return bytes.Contains(imported, []byte(name+"\x00")) || m.File.Named(name) != nil
	})
}

// loadsStackPointer reports whether the instruction sets the stack pointer from anything but itself and the frame pointer.
func (b body) loadsStackPointer(in scan.Instruction) bool {
	whole, err := x86asm.Decode(in.Bytes, b.Mode())
	stack := func(a x86asm.Arg) bool { return a == x86asm.RSP || a == x86asm.ESP }
	frame := func(a x86asm.Arg) bool { return stack(a) || a == x86asm.RBP || a == x86asm.EBP }
	switch to, from := whole.Args[0], whole.Args[1]; {
	case err != nil:
		return false
	case whole.Op == x86asm.XCHG:
		return stack(to) || stack(from)
	case whole.Op == x86asm.MOV, whole.Op == x86asm.POP:
		return stack(to) && !frame(from)
	case whole.Op == x86asm.LEA:
		place, _ := from.(x86asm.Mem)
		return stack(to) && !frame(place.Base)
	}
	return false
}

func (b body) inPLT(addr uint64) bool {
	for _, s := range b.module.File.Sections {
		if addr-s.Addr < s.Size && strings.HasPrefix(s.Name, ".plt") {
			return true
		}
	}
	return false
}

// pastStackCheck returns where a function of Go has found room on its stack, or its start if it needs none. Until
// then it may start over, in another thread. The check leaves the arguments and the stack pointer alone.
func (b body) pastStackCheck() uint64 {
	if b.JumpsTo(b.Addr, b.Addr) == nil {
		return b.Addr
	}
	const belowOrEqual, longest = 6, 32
	var last scan.Instruction
	for in := range b.Instructions {
		if in.Addr > b.Addr+longest {
			break
		} else if in.Flow == x86.Branch && in.Cond == belowOrEqual && bytes.HasSuffix(last.Bytes, []byte{0x66, 0x10}) { // cmp 16(%r14), with %rsp or %r12
			return in.End()
		}
		last = in
	}
	return b.Addr
}

// Cheapest returns the address at which the kernel best probes a function's entry. It emulates a push, a nop, a jump
// or a call, and steps over any other instruction at ten times the cost. The address is reached once for each call, with the
// stack pointer as it was; and with the arguments too, if they are wanted.
func (s *Site) Cheapest(arguments bool) uint64 {
	if !s.Movable {
		return s.Addr
	}
	b, n := newBody(s.Module, s.Addr-s.Module.Bias, 0), 0
	for in := range b.Instructions {
		if in.PushesRegister() || in.Jumps() || in.Flow == x86.Call || in.Flow == x86.Nop && (in.Len == 1 || in.Len == 5) {
			if n > 0 && b.JumpsTo(b.Addr+1, in.Addr) != nil {
				break
			}
			return in.Addr + s.Module.Bias
		}
		if n++; n > 6 || in.Flow != x86.Nop && !b.harmless(in, arguments) {
			break
		}
	}
	return s.Addr
}

// harmless reports whether an instruction touches no memory and changes no register that a script could miss.
func (b body) harmless(in scan.Instruction, arguments bool) bool {
	x, err := x86asm.Decode(in.Bytes, b.Mode())
	if err != nil || x.Op != x86asm.LEA && x.MemBytes != 0 {
		return false
	}
	switch x.Op {
	case x86asm.CMP, x86asm.TEST:
		return true
	case x86asm.MOV, x86asm.MOVZX, x86asm.MOVSXD, x86asm.LEA, x86asm.XOR, x86asm.ADD, x86asm.SUB, x86asm.AND, x86asm.OR, x86asm.SHL, x86asm.SHR, x86asm.SAR:
		free := []x86asm.Arg{x86asm.EAX, x86asm.RAX, x86asm.R10L, x86asm.R10, x86asm.R11L, x86asm.R11}
		if arguments && (b.I386 || isGo(b.module)) { // Go passes arguments in those too, and so does a static function of i386
			return false
		}
		if !arguments {
			free = append(free, x86asm.EDI, x86asm.RDI, x86asm.ESI, x86asm.RSI, x86asm.EDX, x86asm.RDX, x86asm.ECX, x86asm.RCX, x86asm.R8L, x86asm.R8, x86asm.R9L, x86asm.R9)
		}
		return slices.Contains(free, x.Args[0])
	}
	return false
}

// Reentries returns the jumps by which a function comes back to the site at its start without being called again.
func (s *Site) Reentries() (sites []*Site) {
	if !s.Movable && !s.PastPrologue {
		return nil
	}
	b, start := newBody(s.Module, s.Entry-s.Module.Bias, 0), s.Addr-s.Module.Bias
	for _, in := range b.JumpsTo(start, start) {
		if in.Addr < start {
			continue
		}
		jump := &Site{Probe: s.Probe, Kind: Code, Module: s.Module, Addr: in.Addr + s.Module.Bias, Args: []string{}}
		if in.Flow == x86.Branch {
			jump.Guard = taken(in)
		}
		sites = append(sites, jump)
	}
	return sites
}

// taken returns the test of whether a branch is about to be taken.
func taken(in scan.Instruction) string {
	return fmt.Sprintf("!(%s) == %d", strings.ReplaceAll(conditions[in.Cond/2], "F", "__reg(49)"), in.Cond&1)
}
