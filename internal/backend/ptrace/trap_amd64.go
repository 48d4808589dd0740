//go:build linux && amd64

package ptrace

import (
	"encoding/binary"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/cqct/cqct/internal/arch/x86"
	"github.com/cqct/cqct/internal/target"
)

// An instruction is what is known of the one under a breakpoint.
type instruction = x86.Inst

const (
	trap           = "\xcc"
	endlessLoop    = "\xeb\xfe"
	maxInstruction = x86.MaxLen
)

// trapAddr returns where the trap is, if the thread has just run one.
func (t *thread) trapAddr() uint64 { return t.raw.Rip - 1 }

// ownTrap returns the breakpoint whose trap has raised a signal, and takes the thread back to it.
// Only after an instruction of one byte could the thread be just past one for any other reason.
func (t *thread) ownTrap(sig unix.Signal) *breakpoint {
	b := t.process.breaks[t.trapAddr()]
	if sig != unix.SIGTRAP || b == nil || b.hard || (!b.planned || b.inst.Len <= 1) && t.signalCode() != fromKernel {
		return nil
	}
	t.setPC(b.addr)
	return b
}

func (p *process) mode() int { return 8 * p.arch.ABI.Ptr }

// plan decides how threads get past b. It may need stopped thread t to make a system call.
func (b *breakpoint) plan(t *thread) {
	p := t.process
	code := make([]byte, x86.MaxLen)
	if p.Read(b.addr, code) != nil { // the code may end with the page
		code = code[:min(x86.MaxLen, target.PageSize-b.addr%target.PageSize)]
		_ = p.Read(b.addr, code)
	}
	var err error
	b.inst, err = x86.Decode(code, b.addr, p.mode())
	b.planned, b.copy, b.code = true, 0, code[:min(b.inst.Len, len(code))]
	if b.slow = err != nil || b.inst.Flow >= x86.CallIndirect; b.slow || b.inst.Flow != x86.Plain {
		return
	}
	b.slow = true
	at := p.slotNear(b, t)
	moved, reaches := b.inst.Relocate(code, b.addr, at)
	moved, returns := x86.AppendJump(moved, at, b.addr+uint64(b.inst.Len), p.mode())
	if at != 0 && reaches && returns && p.writeRaw(at, moved) == nil {
		b.copy, b.slow = at, false
	}
}

// push pushes a word, unless the program itself could not write there without a fault.
func (t *thread) push(v uint64) bool {
	word := binary.LittleEndian.AppendUint64(nil, v)[:t.process.arch.ABI.Ptr]
	sp := t.raw.Rsp - uint64(len(word))
	n, _ := unix.ProcessVMWritev(t.tid, []unix.Iovec{{Base: &word[0], Len: uint64(len(word))}}, []unix.RemoteIovec{{Base: uintptr(sp), Len: len(word)}}, 0)
	if n == len(word) {
		t.raw.Rsp = sp
	}
	return n == len(word)
}

// showsStepping reports whether the next instruction would show the program that it is being stepped, as pushf does.
func (t *thread) showsStepping() bool {
	const pushFlags, halfWord = 0x9c, 0x66
	var code [2]byte
	return t.process.Read(t.raw.Rip, code[:]) != nil || code[0] == pushFlags || code == [2]byte{halfWord, pushFlags}
}

// repeating reports whether the next instruction is a repeated string instruction, and where it ends.
func (t *thread) repeating() (end uint64, ok bool) {
	var code [4]byte
	if t.process.Read(t.raw.Rip, code[:]) != nil {
		return 0, false
	}
	in, _ := x86.Decode(code[:], t.raw.Rip, t.process.mode())
	return t.raw.Rip + uint64(in.Len), in.Repeats
}

// mayFault reports whether emulating the instruction can fail, so that it must be stepped after all.
func (b *breakpoint) mayFault() bool { return b.inst.Flow == x86.Call }

// emulate does what the jump, call or no-op under a breakpoint would, and reports whether it could.
func (t *thread) emulate(b *breakpoint) bool {
	switch next := b.addr + uint64(b.inst.Len); {
	case b.inst.Flow == x86.Nop, b.inst.Flow == x86.Branch && !b.inst.Taken(t.raw.Eflags):
		t.setPC(next)
	case b.inst.Flow == x86.Call && (t.hasShadowStack() || !t.push(next)):
		return false
	default:
		t.setPC(b.inst.Target)
	}
	return true
}

// hasShadowStack reports whether the processor keeps a second copy of the thread's return addresses, which only a real call adds to.
func (t *thread) hasShadowStack() bool {
	const shadowStackNote = 0x204
	var pointer [8]byte
	return ptraceAt(unix.PTRACE_GETREGSET, t.tid, shadowStackNote, unsafe.Pointer(&unix.Iovec{Base: &pointer[0], Len: 8})) == nil
}
