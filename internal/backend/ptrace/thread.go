//go:build linux && amd64

package ptrace

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"unsafe"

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
	raw      unix.PtraceRegs
	regs     arch.Regs
	layout   []slot
	fetched  bool
	dirty    bool
	passed   uint64 // a breakpoint whose hit has been reported
	sleeping bool   // it was waiting in a system call, and will go back to that

	call   int  // the last system call that it has stopped in
	spoils bool // it is taking a signal among displaced instructions

	stepping      bool // it is to report after one instruction
	arriving      bool // or when it next reaches a breakpoint
	singleStepped bool // it was last resumed so
	guarding

	// While it makes a snapshot for us, cloning is set, and clone gets the child's id.
	cloning bool
	clone   int

	interrupted bool // a PTRACE_INTERRUPT is on its way
	guest       bool
	announced   bool // it is a guest whose birth has been reported
	vforking    bool // it cannot be stopped until its child has gone

	// cached says that raw and vectors are its registers, though the kernel cannot be asked for them now.
	cached  bool
	vectors xsave

	// owed holds the registers of hits that were reported, but whose instruction
	// a signal kept from running. When the thread comes back so, it is no new hit.
	owed []unix.PtraceRegs

	pin *pin
	task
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
}

func (t *thread) ID() int { return cmp.Or(t.standsFor, t.tid) }

// fields returns the kernel's registers by DWARF number.
func (t *thread) fields() map[int]*uint64 {
	r := &t.raw
	if t.process.arch == arch.I386 {
		return map[int]*uint64{0: &r.Rax, 1: &r.Rcx, 2: &r.Rdx, 3: &r.Rbx, 4: &r.Rsp, 5: &r.Rbp, 6: &r.Rsi, 7: &r.Rdi, 8: &r.Rip, 9: &r.Eflags,
			40: &r.Es, 41: &r.Cs, 42: &r.Ss, 43: &r.Ds, 44: &r.Fs, 45: &r.Gs, 58: &r.Fs_base, 59: &r.Gs_base, arch.OrigAX: &r.Orig_rax}
	}
	return map[int]*uint64{0: &r.Rax, 1: &r.Rdx, 2: &r.Rcx, 3: &r.Rbx, 4: &r.Rsi, 5: &r.Rdi, 6: &r.Rbp, 7: &r.Rsp,
		8: &r.R8, 9: &r.R9, 10: &r.R10, 11: &r.R11, 12: &r.R12, 13: &r.R13, 14: &r.R14, 15: &r.R15, 16: &r.Rip, 49: &r.Eflags,
		50: &r.Es, 51: &r.Cs, 52: &r.Ss, 53: &r.Ds, 54: &r.Fs, 55: &r.Gs, 58: &r.Fs_base, 59: &r.Gs_base, arch.OrigAX: &r.Orig_rax}
}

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
	err := ptraceAt(unix.PTRACE_GETREGS, t.tid, 0, unsafe.Pointer(&t.raw))
	t.fetched = err == nil
	return err
}

func (t *thread) flush() error {
	if !t.dirty || t.unmounted() {
		return nil
	}
	t.dirty = false
	return ptraceAt(unix.PTRACE_SETREGS, t.tid, 0, unsafe.Pointer(&t.raw))
}

func (t *thread) setPC(pc uint64) { t.raw.Rip, t.dirty = pc, true }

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
	if at == &t.raw.Rip && v != *at {
		t.raw.Orig_rax = math.MaxUint64 // or the kernel would step back to restart a system call
	}
	*at, t.dirty = v, true
	t.regs.Set(n, v)
	return t.flush()
}

// resume lets a stopped thread run.
func (t *thread) resume() error {
	if err := cmp.Or(t.flush(), t.loadDebugRegs()); err != nil {
		return err
	}
	if err := t.redirectCall(); err != nil {
		return err
	}
	p := t.process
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
	case t.stepping && !t.exposed && (!p.recorded || !t.atSyscall()):
		request = unix.PTRACE_SINGLESTEP
	case t.cached, t.where == atEntry && t.sleeping && !p.recorded, t.where == atEntry && p.recorded && t != p.holder:
		request, next = unix.PTRACE_SYSCALL, parked
	case t.sleeping || t.pinned() || len(p.guarded) > 0 || p.wants(target.SyscallEntry) || p.wants(target.SyscallExit):
		request = unix.PTRACE_SYSCALL
	}
	signal := t.signal
	t.process.mapped = nil
	t.state, t.signal, t.passed, t.singleStepped = next, 0, 0, request == unix.PTRACE_SINGLESTEP || request == unix.PTRACE_SYSEMU_SINGLESTEP
	t.fetched = t.fetched && t.cached
	return ptrace(request, t.tid, 0, uintptr(signal))
}

func (t *thread) detach() error {
	t.process.unpin()
	t.forget()
	delete(t.process.tracer.threads, t.tid)
	return ignoreGone(cmp.Or(t.flush(), t.loadDebugRegs(), ptrace(unix.PTRACE_DETACH, t.tid, 0, uintptr(t.signal))))
}
