//go:build linux && amd64

package ptrace

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/target"
)

// A thread is one traced task.
type thread struct {
	process *process
	tid     int
	state   state

	// About the present stop.
	where    position
	signal   unix.Signal // to deliver on resuming
	caught   bool        // it has a handler
	raw      registers
	regs     arch.Regs
	layout   []slot
	fetched  bool
	dirty    bool
	passed   uint64 // a breakpoint whose hit has been reported
	sleeping bool   // it was waiting in a system call, and will go back to that

	wait *timedWait // the call that it will go back to, if that has a time limit
	rest *transfer  // or if it had moved some bytes

	expired transferState // one that has just run out of time, and is not to go on for the signal that follows

	ignoredSeen int // the process's count of ignored signals, when it last stopped at the start of a call

	suspended bool // job control has stopped it, and we have borrowed it from that stop

	call   int  // the last system call that it has stopped in
	spoils bool // it is taking a signal among displaced instructions

	stepping      bool // it is to report after one instruction
	arriving      bool // or when it next reaches a breakpoint
	singleStepped bool // it was last resumed so
	guarding
	spliceState

	blocked  uint64 // its signal mask, when we last saw that
	maskSeen bool   // and it cannot have changed since

	asksIgnored uint64 // where its sigaction is to say that SIGTRAP was ignored, or 0

	// While it makes a snapshot for us, cloning is set, and clone gets the child's id.
	cloning bool
	clone   int

	interrupted bool // a PTRACE_INTERRUPT is on its way
	roused      bool // one has come with this stop, or with the start of the call that it ends
	guest       bool
	announced   bool // it is a guest whose birth has been reported
	vforking    bool // it cannot be stopped until its child has gone
	vforked     int  // that child

	// cached says that raw and vectors are its registers, though the kernel cannot be asked for them now.
	cached  bool
	vectors vectorState

	repeats

	pin   *pin
	noted stopNote
	task
	visiting
}

type state uint8

const (
	stopped state = iota
	running
	parked // in the kernel, from where it must stop before it runs the program's code
	dead
)

// A position is the kind of stop that a thread is in.
type position uint8

const (
	atSignal position = iota // or at a trap
	atInterrupt
	atEntry // of a system call
	atExit
	atEvent // inside a system call
	atGroupStop
	atExiting
)

func (p *process) addThread(tid int) *thread {
	t := &thread{process: p, tid: tid}
	p.threads, p.tracer.threads[tid] = append(p.threads, t), t
	return t
}

// forget takes the thread off its process's lists.
func (t *thread) forget() {
	same := func(o *thread) bool { return o == t }
	p := t.process
	t.state, p.threads, p.guests = dead, slices.DeleteFunc(p.threads, same), slices.DeleteFunc(p.guests, same)
	p.journal.forgetThread(t.tid)
	t.leaveHost()
}

func (t *thread) ID() int { return cmp.Or(t.standsFor, t.tid) }

// A slot ties a DWARF number to one of the kernel's registers.
type slot struct {
	number int
	at     *uint64
}

func (t *thread) slots() []slot {
	if t.layout == nil {
		for n, at := range t.fields() {
			t.layout = append(t.layout, slot{n, at})
		}
	}
	return t.layout
}

// settle makes sure that the thread's registers can be read.
func (t *thread) settle() error {
	if t.cached && t.state != dead {
		return nil
	}
	return t.interrupt()
}

// interrupt brings a parked thread to a real stop.
func (t *thread) interrupt() error {
	if err := t.process.stopWhere(func(o *thread) bool { return o == t && !t.vforking }); err != nil {
		return err
	}
	if t.state == dead {
		return fmt.Errorf("thread %d has ended", t.tid)
	}
	return t.fetch()
}

func (t *thread) fetch() error {
	if t.fetched {
		return nil
	}
	err := t.raw.load(t.tid)
	t.fetched = err == nil
	if t.fetched {
		t.reclaimArguments()
	}
	return err
}

func (t *thread) flush() error {
	if !t.dirty || t.unmounted() {
		return nil
	}
	t.note()
	t.dirty = false
	return t.raw.store(t.tid)
}

// flushToResume is flush, and leaves the guardian up to date even if there is nothing to write.
func (t *thread) flushToResume() error {
	if !t.dirty {
		t.note()
	}
	return t.flush()
}

func (t *thread) Regs() (*arch.Regs, error) {
	if err := t.settle(); err != nil {
		return nil, err
	}
	mask := uint64(math.MaxUint64) >> (64 - 8*t.process.arch.ABI.Ptr)
	for _, s := range t.slots() {
		t.regs.Set(s.number, *s.at&mask)
	}
	return &t.regs, nil
}

func (t *thread) SetReg(n int, v uint64) error {
	at := t.fields()[n]
	if at == nil {
		return fmt.Errorf("cannot set %s", t.process.arch.Numbered(n).Name)
	}
	if err := t.interrupt(); err != nil {
		return err
	}
	pc := t.pc()
	*at, t.dirty = v, true
	if t.pc() != pc {
		t.cancelCall() // or the kernel would step back to restart it
		t.dropRest()
	}
	t.regs.Set(n, v)
	return t.flush()
}

// resume lets a stopped thread run.
func (t *thread) resume() error {
	if err := t.seat(); err != nil {
		return err
	}
	t.noteHandler()
	if err := t.flushToResume(); err != nil {
		return err
	}
	if err := t.lendRest(); err != nil {
		return err
	}
	if err := t.loadDebugRegs(); err != nil {
		return err
	}
	if err := t.redirectCall(); err != nil {
		return err
	}
	if err := t.holdUntilCall(); err != nil {
		return err
	}
	p := t.process
	if p.agent != nil && t == p.holder {
		if err := t.admit(); err != nil {
			return err
		}
	}
	request, next := unix.PTRACE_CONT, running
	switch {
	case t.where == atGroupStop:
		request, next = unix.PTRACE_LISTEN, parked
	case t.where == atExiting:
		t.forget()
		return ptrace(request, t.tid, 0, 0)
	case p.standsIn != 0 && t.stepping:
		request = unix.PTRACE_SYSEMU_SINGLESTEP
	case p.standsIn != 0:
		request = unix.PTRACE_SYSEMU
	case t.stepping && t.rest == nil && !t.exposed && (!p.recorded || !t.atSyscall()):
		request = unix.PTRACE_SINGLESTEP
	case t.cached, t.where == atEntry && t.sleeping && !p.recorded, t.where == atEntry && p.recorded && t != p.holder:
		request, next = unix.PTRACE_SYSCALL, parked
	case t.sleeping || t.wait != nil || t.rest != nil || len(t.handled) > 0 || p.learning() || p.awaitsProxy() || t.pinned() || len(p.guarded) > 0 || p.wants(target.SyscallEntry) || p.wants(target.SyscallExit):
		request = unix.PTRACE_SYSCALL
	}
	if t.suspended || t.wouldMissRestart() { // it stops again before its first instruction, and the kernel then says whether it is to stay so
		t.suspended, t.interrupted = false, true
		if err := ptrace(unix.PTRACE_INTERRUPT, t.tid, 0, 0); err != nil {
			return err
		}
	}
	if request != unix.PTRACE_SYSCALL {
		p.openings++
	}
	signal := t.signal
	t.process.mapped = nil
	t.maskSeen = t.maskSeen && request == unix.PTRACE_SYSCALL && signal == 0 && p.arch == native
	t.state, t.signal, t.passed, t.singleStepped = next, 0, 0, request == unix.PTRACE_SINGLESTEP || request == unix.PTRACE_SYSEMU_SINGLESTEP
	t.fetched = t.fetched && t.cached
	return ptrace(request, t.tid, 0, uintptr(signal))
}

// proceed writes the registers back, and resumes the thread for a moment.
func (t *thread) proceed(request int, signal unix.Signal) error {
	t.maskSeen = t.maskSeen && signal == 0
	if err := t.flushToResume(); err != nil {
		return err
	}
	return ptrace(request, t.tid, 0, uintptr(signal))
}
