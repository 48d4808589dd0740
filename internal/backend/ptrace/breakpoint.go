//go:build linux && amd64

package ptrace

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/cqct/cqct/internal/arch/x86"
	"github.com/cqct/cqct/internal/target"
)

// A breakpoint stays in place while threads pass it, so no hit is lost and a
// hit costs one stop: the instruction under it is emulated, or a copy of it runs in a pad.
type breakpoint struct {
	addr     uint64
	original []byte // what the trap or the jump replaces
	hard     bool   // in a debug register, and not in the code
	detour   *target.Detour

	planned bool
	inst    x86.Inst
	copy    uint64 // the address of the copy, or 0
	slow    bool   // there is nothing for it but to lift the trap and step
}

const trap = 0xcc

// A pad is a page of an arena, for copies of instructions.
type pad struct {
	addr   uint64
	owners []*breakpoint // of each slot
}

const slotSize = 32

func (p *process) Break(addr uint64) error {
	if p.breaks[addr] != nil {
		return nil
	}
	original := make([]byte, 1)
	if err := cmp.Or(p.undivertRange(addr, 0), p.readRaw(addr, original), p.writeRaw(addr, []byte{trap})); err != nil {
		return fmt.Errorf("cannot set a breakpoint: %w", err)
	}
	p.breaks[addr] = &breakpoint{addr: addr, original: original}
	return nil
}

func (p *process) Unbreak(addr uint64) error {
	if err := p.Undivert(addr); err != nil {
		return err
	}
	b := p.breaks[addr]
	delete(p.breaks, addr)
	if b != nil && b.hard {
		return p.assignDebugRegs()
	}
	var now [1]byte
	if b == nil || p.readRaw(addr, now[:]) != nil || now[0] != trap {
		return nil //nolint:nilerr // the code has been unloaded or rewritten, and the trap with it
	}
	return p.writeRaw(addr, b.original)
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
	b.planned, b.copy = true, 0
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

// slotNear returns the address of a free slot that b can reach, or 0.
func (p *process) slotNear(b *breakpoint, t *thread) uint64 {
	for _, pad := range p.pads {
		// While the process is halted no thread is inside a pad, so a dead breakpoint's slot is free.
		i := slices.IndexFunc(pad.owners, func(o *breakpoint) bool { return o == nil || o == b || p.halted && p.breaks[o.addr] != o })
		if i >= 0 && p.reaches(pad.addr, b.addr) {
			pad.owners[i] = b
			return pad.addr + uint64(i)*slotSize
		}
	}
	addr, err := p.reserve(t, b.addr, target.PageSize, true)
	if err != nil {
		return 0
	}
	p.pads = append(p.pads, &pad{addr, make([]*breakpoint, target.PageSize/slotSize)})
	return p.slotNear(b, t)
}

// leavePad moves a thread that has stopped inside a pad or a detour to the same point in the program's own code.
func (t *thread) leavePad() {
	t.leaveDetour()
	for _, pad := range t.process.pads {
		if offset := t.raw.Rip - pad.addr; offset < target.PageSize && pad.owners[offset/slotSize] != nil {
			b := pad.owners[offset/slotSize]
			if t.setPC(b.addr + offset%slotSize); offset%slotSize == 0 {
				t.passed = b.addr
			}
		}
	}
}

// runFirst runs the instruction whose hit has been reported before the signal at hand is taken. A handler
// that moves the thread, as Go's preemption does, would bring it back to what looks like a new hit.
func (t *thread) runFirst() error {
	p := t.process
	b := p.breaks[t.passed]
	if b == nil || b.addr != t.raw.Rip || b.copy == 0 || b.detour != nil || b.inst.Repeats || p.recorded || t.stepping || t.raised(t.signal) || t.atCall() {
		return nil
	}
	defer t.keepSignal()()
	t.setPC(b.copy)
	t.passed = 0
	status, err := t.step()
	if err != nil {
		return err
	}
	if status != 0 && (!status.Stopped() || status>>16 != 0) {
		return t.report(status)
	}
	t.reportWatches()
	if err := t.fetch(); err != nil {
		return err
	}
	t.leavePad() // after a fault, which will come again, the hit is still owed
	return nil
}

// atCall reports whether the program's own instruction at the pc is a system call, which could wait for the signal.
func (t *thread) atCall() bool {
	code := make([]byte, 2)
	return t.process.Read(t.raw.Rip, code) != nil || slices.Contains([]string{"\x0f\x05", "\x0f\x34", "\xcd\x80"}, string(code))
}

// signature is what of a thread's registers a return from a signal handler restores.
func (t *thread) signature() unix.PtraceRegs {
	r := t.raw
	r.Orig_rax, r.Eflags = 0, 0
	return r
}

// owe notes that the thread must take a signal before the instruction whose hit was reported.
func (t *thread) owe() {
	t.owed, t.passed = append(t.owed[max(len(t.owed)-15, 0):], t.signature()), 0
}

// forgive undoes owe, for a signal that is not to be taken now after all.
func (t *thread) forgive() {
	if t.repays() {
		t.passed = t.raw.Rip
	}
}

// repays reports whether this hit is one that the thread owes.
func (t *thread) repays() bool {
	i := slices.Index(t.owed, t.signature())
	if i >= 0 {
		t.owed = t.owed[:i]
	}
	return i >= 0
}

// pass gets the thread past the breakpoint whose hit it has reported, if it is still there.
func (t *thread) pass() error {
	b := t.process.breaks[t.passed]
	if t.passed = 0; b != nil && b.detour != nil {
		t.rejoin(b.detour)
		return nil
	}
	if b == nil || t.raw.Rip != b.addr {
		return nil
	}
	if b.hard {
		const resumeFlag = 1 << 16
		t.raw.Eflags, t.dirty = t.raw.Eflags|resumeFlag, true
		return nil
	}
	if !b.planned {
		b.plan(t)
	}
	switch next := b.addr + uint64(b.inst.Len); {
	case b.slow:
		return t.stepOver(b)
	case b.inst.Flow == x86.Plain:
		t.setPC(b.copy)
		return nil
	case b.inst.Flow == x86.Nop, b.inst.Flow == x86.Branch && !b.inst.Taken(t.raw.Eflags):
		t.setPC(next)
	case b.inst.Flow == x86.Call && !t.push(next):
		return t.stepOver(b)
	default:
		t.setPC(b.inst.Target)
	}
	if t.stepping {
		t.stepped(false)
	}
	return nil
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

// passAlone gets the thread past a breakpoint while the process is meant to be running.
func (t *thread) passAlone() error {
	p := t.process
	if b := p.breaks[t.passed]; !t.needsTending() && !t.needsTrap() && !t.stepping && (b == nil || b.detour != nil || b.planned && !b.slow && b.inst.Flow != x86.Call) {
		return cmp.Or(t.pass(), t.resume())
	}
	if err := p.Halt(); err != nil || p.gone != nil {
		return err
	}
	return p.Resume()
}

// stepOver runs the instruction under b in place, with the other threads still.
func (t *thread) stepOver(b *breakpoint) error {
	p := t.process
	if err := p.writeRaw(b.addr, b.original); err != nil {
		return err
	}
	status, err := t.stepWhole()
	if p.gone == nil {
		err = cmp.Or(err, p.writeRaw(b.addr, []byte{trap}))
	}
	if err != nil {
		return err
	}
	if status == 0 {
		if t.reportWatches(); t.stepping {
			t.stepped(false)
		}
		return nil
	}
	if err := t.report(status); err != nil { // something came before the instruction could finish
		return err
	}
	if t.state == stopped && t.fault != 0 {
		t.passed = b.addr
		return t.tendGuards()
	}
	if t.state == stopped && t.fetched && t.raw.Rip == b.addr {
		t.owe()
	}
	return nil
}
