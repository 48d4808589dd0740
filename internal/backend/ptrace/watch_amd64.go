//go:build linux && amd64

package ptrace

import (
	"errors"
	"maps"
	"math/bits"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/cqct/cqct/internal/target"
)

// debugRegs is the four address registers, the control register, and whose each is.
type debugRegs struct {
	addrs   [4]uint64
	control uint64
	watches [4]int // 0 for a breakpoint
}

// debugOffset is where struct user has them.
const debugOffset, debugStatus, debugControl = 848, 6, 7

// add takes as many registers as the aligned parts of a range need, if there are that many.
func (d *debugRegs) add(w *watch, kind, widest uint64) bool {
	trial := *d
	for addr, end := w.addr, w.addr+w.size; addr < end; {
		size := widest
		for addr%size != 0 || size > end-addr {
			size /= 2
		}
		i := bits.OnesCount8(uint8(trial.control))
		if i == len(trial.addrs) {
			return false
		}
		length := map[uint64]uint64{1: 0, 2: 1, 8: 2, 4: 3}[size]
		trial.addrs[i], trial.watches[i], trial.control = addr, w.id, trial.control|1<<(2*i)|(kind|length<<2)<<(16+4*i)
		addr += size
	}
	*d = trial
	return true
}

// assignDebugRegs shares out the registers: to breakpoints, and then to the oldest watches.
func (p *process) assignDebugRegs() error {
	const onExecute, onWrite, onAccess = 0, 1, 3
	var d debugRegs
	for _, addr := range slices.Sorted(maps.Keys(p.breaks)) {
		if p.breaks[addr].hard && !d.add(&watch{addr: addr, size: 1}, onExecute, 1) {
			return errors.New("the processor has only four hardware breakpoints")
		}
	}
	for _, w := range p.watches {
		kind := uint64(onWrite)
		if w.reads {
			kind = onAccess
		}
		w.paged = w.size > 32 || !d.add(w, kind, 8)
	}
	p.debugRegs = d
	return p.assignGuards()
}

func (d *debugRegs) inUse() bool { return d.control != 0 }

// loadDebugRegs brings a stopped thread's registers up to date. A parked one gets them before it runs the program's code again.
func (t *thread) loadDebugRegs() error {
	p := t.process
	d := p.debugRegs
	if !t.watched() || t.state == dead {
		d = debugRegs{}
	}
	if t.debugRegs == d {
		return nil
	}
	if !d.inUse() {
		return p.undo(p.journal.ofThread(debugging, t.tid))
	}
	p.journal.enter(change{kind: debugging, place: place{tid: t.tid}})
	if err := t.clearDebugRegs(); err != nil {
		return err
	}
	for i := range bits.OnesCount8(uint8(d.control)) {
		if err := t.setDebugReg(i, d.addrs[i]); err != nil {
			return err
		}
	}
	t.debugRegs = d
	return t.setDebugReg(debugControl, d.control)
}

func (t *thread) clearDebugRegs() error {
	t.debugRegs = debugRegs{}
	return t.setDebugReg(debugControl, 0)
}

func (t *thread) setDebugReg(i int, v uint64) error {
	return ptrace(unix.PTRACE_POKEUSR, t.tid, uintptr(debugOffset+8*i), uintptr(v))
}

// passHard lets the thread's next instruction run, though a debug register has its address.
func (t *thread) passHard() {
	const resumeFlag = 1 << 16
	t.raw.Eflags, t.dirty = t.raw.Eflags|resumeFlag, true
}

// reportWatches queues the watches that the last instruction set off. It returns whether any debug register fired.
func (t *thread) reportWatches() bool {
	var fired uint64
	if t.debugRegs.control == 0 || ptraceAt(unix.PTRACE_PEEKUSR, t.tid, debugOffset+8*debugStatus, unsafe.Pointer(&fired)) != nil || fired&0xf == 0 {
		return false
	}
	_ = ptrace(unix.PTRACE_POKEUSR, t.tid, debugOffset+8*debugStatus, 0) // it has just been read, so the thread is there
	last := 0
	for i, id := range t.debugRegs.watches[:bits.OnesCount8(uint8(t.debugRegs.control))] {
		switch {
		case fired>>i&1 == 0:
		case id == 0:
			t.process.queue(target.Stop{Kind: target.Trap, Thread: t, Addr: t.debugRegs.addrs[i]})
		case id != last:
			last = id
			t.process.queue(target.Stop{Kind: target.Watched, Thread: t, ID: id})
		}
	}
	return true
}

// debugTrap reports whether a SIGTRAP comes from a debug register or from our single step, and if so queues what it means.
func (t *thread) debugTrap() bool {
	const stepDone, hardware, intoHandler = 2, 4, 5 // si_code; a step over a system call gives 1
	if t.debugRegs.control == 0 && !t.singleStepped {
		return false
	}
	code := t.signalCode()
	if code <= 0 || code > intoHandler {
		return false
	}
	fired := (code == stepDone || code == hardware) && t.reportWatches()
	if t.singleStepped && t.stepping && code != hardware {
		t.stepped(code == intoHandler)
	}
	return fired || t.singleStepped
}
