//go:build linux && amd64

package ptrace

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/cqct/cqct/internal/target"
)

// A breakpoint stays in place while threads pass it, so no hit is lost and a
// hit costs one stop: the instruction under it is emulated, or a copy of it runs in a pad.
type breakpoint struct {
	addr   uint64
	hard   bool // in a debug register, and not in the code
	detour *target.Detour

	planned bool
	inst    instruction
	code    []byte // its bytes
	copy    uint64 // the address of the copy, or 0
	slow    bool   // there is nothing for it but to lift the trap and step

	// What is known since the process's count of openings was last different.
	openings, hits int
	readOnly       bool
}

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
	err := p.dissolveRange(addr, 1)
	if err != nil || p.breaks[addr] != nil {
		return err
	}
	err = p.undivertRange(addr, 0)
	if err == nil {
		err = p.undelegate(addr, 1)
	}
	if err == nil {
		err = p.replaceCode(addr, []byte(trap))
	}
	if err != nil {
		return fmt.Errorf("cannot set a breakpoint: %w", err)
	}
	p.breaks[addr] = &breakpoint{addr: addr}
	return nil
}

func (p *process) Unbreak(addr uint64) error {
	if err := p.unprobe(addr); err != nil {
		return err
	}
	if err := p.Undivert(addr); err != nil {
		return err
	}
	b := p.breaks[addr]
	delete(p.breaks, addr)
	if b != nil && b.hard {
		return p.assignDebugRegs()
	}
	return p.undo(p.journal.code(addr))
}

// current reports whether the plan is for the instruction that is there now. The program may have rewritten its operands.
func (b *breakpoint) current(t *thread) bool {
	if !b.planned || len(b.code) <= len(trap) || b.unwritable(t.process) {
		return b.planned
	}
	var now [2 * 8]byte
	for at := 0; at < len(b.code); at += 8 { // a peek is the cheapest read
		if ptraceAt(unix.PTRACE_PEEKTEXT, t.tid, uintptr(b.addr)+uintptr(at), unsafe.Pointer(&now[at])) != nil {
			return t.process.Read(b.addr, now[:len(b.code)]) == nil && bytes.Equal(now[:len(b.code)], b.code)
		}
	}
	return bytes.Equal(now[len(trap):len(b.code)], b.code[len(trap):])
}

// unwritable reports whether the instruction cannot have changed since the last hit: it is in memory that the program
// could not write to without a system call, and it has made none. That is worth finding out for a busy breakpoint.
func (b *breakpoint) unwritable(p *process) bool {
	const busy = 256
	if b.openings != p.openings || !p.halted {
		b.openings, b.hits, b.readOnly = p.openings, 0, false
	}
	b.hits++
	if b.hits != busy {
		return b.readOnly
	}
	regions, err := p.Regions()
	b.readOnly = err == nil && !slices.ContainsFunc(regions, func(m target.Mapping) bool {
		return m.Range().Overlaps(b.addr, uint64(len(b.code))) && (m.Write || m.Shared || !strings.HasPrefix(m.Path, "/") || strings.HasPrefix(m.Path, "/memfd:"))
	})
	return false
}

// slotNear returns the address of a free slot that b can reach, or 0.
func (p *process) slotNear(b *breakpoint, t *thread) uint64 {
	for _, pad := range p.pads {
		// While the process is halted no thread is inside a pad, so a dead breakpoint's slot is free.
		i := slices.IndexFunc(pad.owners, func(o *breakpoint) bool { return o == nil || o == b || p.halted && p.breaks[o.addr] != o })
		if i >= 0 && p.reaches(pad.addr, b.addr) {
			pad.owners[i] = b
			slot := pad.addr + uint64(i)*slotSize
			p.journal.inform(change{kind: copySlot, place: place{addr: slot}, words: []uint64{b.addr}})
			return slot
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
		if offset := t.pc() - pad.addr; offset < target.PageSize && pad.owners[offset/slotSize] != nil {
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
	if b == nil || b.addr != t.pc() || b.copy == 0 || b.detour != nil || b.inst.Repeats || p.recorded || t.stepping || t.raised(t.signal) || t.atCall() {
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

// pass gets the thread past the breakpoint whose hit it has reported, if it is still there.
func (t *thread) pass() error {
	b := t.process.breaks[t.passed]
	if t.passed = 0; b != nil && b.detour != nil {
		t.rejoin(b.detour)
		return nil
	}
	if b == nil || t.pc() != b.addr {
		return nil
	}
	if b.hard {
		t.passHard()
		return nil
	}
	if !b.current(t) {
		b.plan(t)
	}
	if b.copy != 0 {
		t.setPC(b.copy)
		return nil
	}
	if b.slow || !t.emulate(b) {
		return t.stepOver(b)
	}
	if t.stepping {
		t.stepped(false)
	}
	return nil
}

// passAlone gets the thread past a breakpoint while the process is meant to be running.
func (t *thread) passAlone() error {
	p := t.process
	if b := p.breaks[t.passed]; !t.needsTending() && !t.needsTrap() && !t.needsRest() && !t.stepping && (b == nil || b.detour != nil || b.current(t) && !b.slow && !b.mayFault()) {
		if err := t.pass(); err != nil {
			return err
		}
		return t.resume()
	}
	return p.haltAndResume()
}

// haltAndResume does what can be done only while all threads are still.
func (p *process) haltAndResume() error {
	if err := p.Halt(); err != nil || p.gone != nil {
		return err
	}
	return p.Resume()
}

// stepOver runs the instruction under b in place, with the other threads still.
func (t *thread) stepOver(b *breakpoint) error {
	status, err := t.stepInPlace(b)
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
	logged := t.process.standsIn != 0 && slices.ContainsFunc(t.process.stops, isFault) // the log says what becomes of a copy's fault
	if t.state == stopped && t.fetched && t.pc() == b.addr && !logged {
		t.owe()
	}
	return nil
}

// stepInPlace lifts the trap for one step. It is not put back over code that the program has written meanwhile.
func (t *thread) stepInPlace(b *breakpoint) (unix.WaitStatus, error) {
	p := t.process
	c := p.journal.code(b.addr)
	if c == nil || !p.intact(c) {
		return t.stepWhole()
	}
	if err := p.writeRaw(b.addr, c.before); err != nil {
		return 0, err
	}
	status, err := t.stepWhole()
	if p.gone == nil && p.intact(&change{place: c.place, after: c.before}) {
		err = errors.Join(err, p.writeRaw(b.addr, c.after))
	}
	return status, err
}
