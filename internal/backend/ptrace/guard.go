//go:build linux && amd64

package ptrace

import (
	"errors"
	"fmt"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/cqct/cqct/internal/target"
)

// A guard is a run of pages whose protection we have lowered, so that an
// access to a watch in them faults. The access is then stepped with the
// protection lifted and the other threads still.
//
// The kernel's own accesses would fail in place of faulting. So the guards are
// also lifted around a system call that may touch them, and while a signal's
// frame is pushed on a stack that has one.
type guard struct {
	addr, size        uint64
	original, lowered uint64
}

// guarding is what a thread has to do with the guards.
type guarding struct {
	debugRegs debugRegs // as last loaded
	fault     uint64    // the guarded address at which it has faulted
	redo      *int      // the system call to make again, with the guards lifted
	exposing  bool      // or the one that it is starting is to be made so
	exposed   bool      // it is making that call
	unguarded bool      // it is being stepped with the guards lifted
}

func (p *process) guards(addr, size uint64) bool {
	return slices.ContainsFunc(p.guarded, func(g guard) bool { return addr-g.addr < g.size || g.addr-addr < size })
}

// hideGuard gives a mapping the protection that the program chose.
func (p *process) hideGuard(m *target.Mapping) {
	for _, g := range p.guarded {
		if m.Start-g.addr < g.size {
			m.Read, m.Write, m.Exec = g.original&unix.PROT_READ != 0, g.original&unix.PROT_WRITE != 0, g.original&unix.PROT_EXEC != 0
		}
	}
}

// assignGuards protects the pages of the watches that have no debug register.
func (p *process) assignGuards() error {
	if p.guarded == nil && !slices.ContainsFunc(p.watches, func(w *watch) bool { return w.paged }) {
		return nil
	}
	t, err := p.helper()
	if err != nil {
		return err
	}
	if err := t.setGuards(false); err != nil {
		return err
	}
	p.guarded = nil
	regions, err := p.regions()
	if err != nil {
		return err
	}
	for _, reads := range []bool{false, true} { // the stricter last
		for _, w := range p.watches {
			low, high := w.addr&^(target.PageSize-1), (w.addr+w.size+target.PageSize-1)&^(target.PageSize-1)
			for _, m := range regions {
				if w.paged && w.reads == reads && m.Start < high && low < m.End {
					p.guarded = append(p.guarded, newGuard(m, max(low, m.Start), min(high, m.End), reads))
				}
			}
		}
	}
	return t.setGuards(true)
}

func protection(m target.Mapping) (bits uint64) {
	for bit, set := range map[uint64]bool{unix.PROT_READ: m.Read, unix.PROT_WRITE: m.Write, unix.PROT_EXEC: m.Exec} {
		if set {
			bits |= bit
		}
	}
	return bits
}

func newGuard(m target.Mapping, low, high uint64, reads bool) guard {
	g := guard{addr: low, size: high - low, original: protection(m)}
	if !reads {
		g.lowered = g.original &^ unix.PROT_WRITE
	}
	return g
}

// setGuards puts the guards on, or lifts them.
func (t *thread) setGuards(on bool) error {
	p := t.process
	if !on {
		return t.liftGuards()
	}
	if slices.ContainsFunc(p.threads, func(o *thread) bool { return o.exposed }) {
		return nil
	}
	for _, g := range p.guarded {
		at := place{addr: g.addr, size: g.size}
		known := p.journal.of(pageGuard)[at] != nil
		p.journal.enter(change{kind: pageGuard, place: at, words: []uint64{g.original}})
		err := t.protect(g.addr, g.size, g.lowered)
		if errors.Is(err, errConfined) && !known {
			p.journal.strike(pageGuard, at)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// liftGuards has this thread undo them, since the others may be asleep.
func (t *thread) liftGuards() error {
	p := t.process
	for _, c := range p.journal.list(pageGuard) {
		if err := t.protect(c.addr, c.size, c.words[0]); err != nil {
			return err
		}
		p.journal.strike(pageGuard, c.place)
	}
	return nil
}

func (t *thread) protect(addr, size, protection uint64) error {
	_, err := t.syscall(unix.SYS_MPROTECT, addr, size, protection)
	if err != nil && !errors.Is(err, unix.ENOMEM) { // it may be unmapped by now
		return fmt.Errorf("cannot change the protection of the watched pages: %w", err)
	}
	return nil
}

// guardFault reports whether a SIGSEGV is a guard's doing.
func (t *thread) guardFault() bool {
	const accessError = 2
	var info struct {
		_, _, code, _ int32
		addr          uint64
		_             [104]byte
	}
	if t.process.guarded == nil || t.unguarded || ptraceAt(unix.PTRACE_GETSIGINFO, t.tid, 0, unsafe.Pointer(&info)) != nil ||
		info.code != accessError || !t.process.guards(info.addr, 1) {
		return false
	}
	t.fault = info.addr
	return true
}

// guardSyscall decides, at either end of a system call, whether it must be made with the guards lifted.
func (t *thread) guardSyscall() {
	p := t.process
	if p.guarded == nil || t.exposed || t.redo != nil {
		return
	}
	if t.where == atExit {
		if t.result() == -int64(unix.EFAULT) { // through a pointer that its arguments do not show
			t.redo = new(t.callNumber())
		}
		return
	}
	if t.locksUsOut() {
		t.exposing = true
		return
	}
	regs, _ := t.Regs() // they have been fetched
	for i, n := range p.arch.SyscallArgs[:5] {
		if size := regs.Values[p.arch.SyscallArgs[i+1]]; p.guards(regs.Values[n], 256) || size < 1<<31 && p.guards(regs.Values[n], size) && regs.Values[n] >= 1<<16 {
			t.exposing = true
			return
		}
	}
}

// needsTending reports whether the thread can go on only after tendGuards.
func (t *thread) needsTending() bool {
	const frameRoom = 1 << 15
	return t.fault != 0 || t.exposing || t.where == atExit && (t.redo != nil || t.exposed && !t.sleeping) ||
		t.signal != 0 && t.process.guards(t.sp()-frameRoom, frameRoom)
}

// tendGuards does what a thread needs of the guards before it goes on. The process is halted.
func (t *thread) tendGuards() error {
	switch {
	case !t.needsTending():
		return nil
	case t.exposing:
		return t.expose()
	case t.redo != nil:
		t.rewindSyscall(*t.redo)
		t.redo, t.exposed = nil, true
		t.where = atInterrupt
		return t.setGuards(false)
	case t.fault == 0 && t.signal == 0:
		t.exposed = false
		t.touched(0, true)
		return t.setGuards(true)
	}
	if err := t.setGuards(false); err != nil {
		return err
	}
	fault, stepping := t.fault, t.stepping
	_, long := t.repeating()
	t.fault, t.stepping, t.unguarded = 0, false, true
	err := t.stepUnguarded()
	if t.stepping, t.unguarded = stepping, false; err != nil || t.state != stopped {
		return err
	}
	if t.touched(fault, long || fault == 0); stepping {
		t.stepped(fault == 0)
	}
	return t.setGuards(true)
}

// expose takes the thread back to before the system call that it is starting, and lifts the guards.
func (t *thread) expose() error {
	p := t.process
	final := t.where == atEntry && t.locksUsOut()
	t.exposing = false
	if err := t.ready(); err != nil {
		return err
	}
	t.exposed = !final
	if err := t.setGuards(false); err != nil || !final {
		return err
	}
	p.guarded, p.watches = nil, slices.DeleteFunc(p.watches, func(w *watch) bool { return w.paged })
	return errors.New("the watches that protect pages have ended: the program is setting a seccomp filter, which only root may suspend to lift their protection")
}

// stepUnguarded runs one instruction, or enters the handler of the signal at hand.
func (t *thread) stepUnguarded() error {
	if b := t.process.breaks[t.pc()]; b != nil && !b.hard && t.signal == 0 {
		t.passed = 0
		return t.stepOver(b)
	}
	var status unix.WaitStatus
	var err error
	if t.signal == 0 {
		status, err = t.stepWhole()
	} else if err = t.proceed(unix.PTRACE_SINGLESTEP, t.signal); err == nil {
		t.signal, t.singleStepped = 0, true
		status, err = t.await()
	}
	if err != nil || status == 0 {
		t.reportWatches()
		return err
	}
	return t.report(status)
}

// touched queues the paged watches, after an access that started at addr, or at 0 for the kernel's. A long one may have gone anywhere.
func (t *thread) touched(addr uint64, long bool) {
	const widestAccess = 64
	for _, w := range t.process.watches {
		if inside := addr-w.addr < w.size; w.paged && (inside || long || w.addr-addr < widestAccess) && t.watched() {
			stop := target.Stop{Kind: target.Watched, Thread: t, ID: w.id, Unsure: !inside}
			if !long {
				stop.Addr = addr
			}
			t.process.queue(stop)
		}
	}
}
