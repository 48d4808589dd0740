//go:build linux && amd64

package ptrace

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/target"
)

// recording is what a process needs to be a target.Recorder.
type recording struct {
	recorded bool
	standsIn int // for this process, if it is a copy that replays it

	overlays map[uint64][]byte // the code that they replace
	asides   []target.Aside
	rseq     rseq // what we have unregistered
	held     bool
	mask     uint64 // the thread's own, while a signal is held
}

// An rseq is the area in which the kernel tells a thread its CPU, whenever that changes.
type rseq struct {
	addr                  uint64
	size, signature, _, _ uint32
}

// only returns the thread of a process that has just one.
func (p *process) only() (*thread, error) {
	if len(p.threads) != 1 {
		return nil, cmp.Or(p.gone, fmt.Errorf("it has %d threads", len(p.threads)))
	}
	return p.threads[0], p.threads[0].settle()
}

// Record implements target.Recorder, as do the exported methods below.
func (p *process) Record() error {
	const getRseq, unregister = 0x420f, 1
	t, err := p.only()
	if p.arch != arch.AMD64 {
		err = fmt.Errorf("it is an %s program", p.arch.Name)
	}
	if err != nil {
		return err
	}
	var now rseq
	if ptraceAt(getRseq, t.tid, unsafe.Sizeof(now), unsafe.Pointer(&now)) == nil && now.addr != 0 {
		if _, err := p.Syscall(unix.SYS_RSEQ, now.addr, uint64(now.size), unregister, uint64(now.signature)); err != nil {
			return err
		}
		p.rseq = now
	}
	p.recorded = true
	return nil
}

func (p *process) Unrecord() (err error) {
	if !p.recorded || len(p.threads) == 0 { // its last thread may be on the way out
		return nil
	}
	t := p.threads[0]
	if p.held {
		err = t.setMask(p.mask)
	}
	err = errors.Join(err, t.leaveOverlays())
	for addr, code := range p.overlays {
		err = errors.Join(err, p.Write(addr, code))
	}
	if r := p.rseq; r.addr != 0 && t.ready() == nil { // without it the program is merely slower to learn its CPU
		_, _ = t.syscall(unix.SYS_RSEQ, 0, r.addr, uint64(r.size), 0, uint64(r.signature))
	}
	p.recording = recording{}
	t.unpin()
	return ignoreGone(err)
}

// aside returns the one that the thread is in, or nil.
func (t *thread) aside() *target.Aside {
	for i, a := range t.process.asides {
		if t.raw.Rip >= a.Start && t.raw.Rip < a.End {
			return &t.process.asides[i]
		}
	}
	for i, a := range t.process.asides {
		var back [8]byte // the return address at the top of the stack tells whose call it is in
		if t.raw.Rsp >= a.Stack && t.raw.Rsp < a.StackEnd && t.process.readRaw(a.StackEnd-24, back[:]) == nil && binary.LittleEndian.Uint64(back[:])-a.Start < a.End-a.Start {
			return &t.process.asides[i]
		}
	}
	return nil
}

// leaveAside takes the thread back to the start of any that it is in.
func (t *thread) leaveAside() {
	const arithmetic, afterXor = 0x8d5, 0x44
	var frame [56]byte
	a, r := t.aside(), &t.raw
	if a == nil || t.stepping || t.singleStepped || t.process.readRaw(a.Frame, frame[:]) != nil {
		return
	}
	for i, reg := range []*uint64{&r.Rsp, &r.Rbx, &r.Rbp, &r.R12, &r.R13, &r.R14, &r.R15} {
		*reg = binary.LittleEndian.Uint64(frame[8*i:])
	}
	r.Rax, r.Rcx, r.Rdx, r.Rsi, r.Rdi, r.R8, r.R9, r.R10, r.R11 = 0, 0, 0, 0, 0, 0, 0, 0, 0
	r.Eflags, r.Orig_rax = r.Eflags&^arithmetic|afterXor, math.MaxUint64
	t.setPC(a.Start)
}

// leaveOverlays runs the thread out of code that is about to go. An overlay ends in a return, and does not block.
func (t *thread) leaveOverlays() error {
	inside := func() bool {
		if t.settle() != nil {
			return false
		}
		for addr, code := range t.process.overlays {
			if t.raw.Rip-addr-1 < uint64(len(code)-1) {
				return true
			}
		}
		return t.aside() != nil
	}
	if !inside() {
		return nil
	}
	if err := t.ready(); err != nil {
		return err
	}
	defer t.keepSignal()()
	for t.sleeping = false; inside(); {
		if status, err := t.step(); err != nil || status != 0 {
			return cmp.Or(err, t.report(status))
		}
	}
	return nil
}

func (p *process) Overlay(addr uint64, code []byte, asides []target.Aside) error {
	p.asides = append(p.asides, asides...)
	original := make([]byte, len(code))
	if err := p.Read(addr, original); err != nil {
		return err
	}
	if p.overlays == nil {
		p.overlays = map[uint64][]byte{}
	}
	p.overlays[addr] = original
	return p.Write(addr, code)
}

func (p *process) Context() (*target.Context, error) {
	t, err := p.only()
	if err != nil {
		return nil, err
	}
	regs, err := t.Regs()
	if err != nil {
		return nil, err
	}
	vectors, err := t.xsave()
	return &target.Context{Regs: *regs, Vectors: vectors, Passed: t.passed == t.raw.Rip}, err
}

func (p *process) SetContext(c *target.Context) error {
	t, err := p.only()
	if err != nil {
		return err
	}
	for _, s := range t.slots() {
		if v, ok := c.Get(s.number); ok {
			*s.at, t.dirty = v, true
		}
	}
	if t.passed = 0; c.Passed {
		t.passed = t.raw.Rip
	}
	if c.Vectors != nil {
		return t.setXsave(c.Vectors)
	}
	return nil
}

func (p *process) Syscall(number uint64, args ...uint64) (uint64, error) {
	t, err := p.helper()
	if err != nil {
		return 0, err
	}
	return t.syscall(number, 0, args...)
}

func (p *process) Execute() error {
	t, err := p.only()
	if err != nil {
		return err
	}
	t.passed = 0
	if err := p.Undivert(t.raw.Rip); err != nil {
		return err
	}
	return t.stepOver(p.breaks[t.raw.Rip])
}

func (p *process) Queued() []target.Stop { return p.stops }

func (p *process) Requeue(s target.Stop) { p.queue(s) }

func (p *process) Signal() target.SignalFacts {
	const fromTimer = -2
	t := p.threads[0]
	code, ticks := t.signalCode(), t.signal == unix.SIGALRM || t.signal == unix.SIGVTALRM || t.signal == unix.SIGPROF
	return target.SignalFacts{Caught: t.caught, Fault: t.raised(t.signal), Timer: code == fromTimer || ticks && code == fromKernel}
}

func (p *process) Pending() bool {
	const shared = 1
	if len(p.threads) == 0 {
		return false
	}
	t := p.threads[0]
	mask, err := t.mask()
	return err == nil && slices.ContainsFunc(append(t.pendingSignals(0), t.pendingSignals(shared)...), func(i unix.Siginfo) bool { return mask>>(i.Signo-1)&1 == 0 })
}

// Hold relies on the kernel, which queues a signal again if it is blocked by the time that the thread goes on.
func (p *process) Hold() (err error) {
	t := p.threads[0]
	t.forgive()
	if p.mask, err = t.mask(); err != nil {
		return err
	}
	p.held = true
	return t.setMask(p.mask | ^uint64(faults) | 1<<(t.signal-1))
}

func (p *process) Unhold() error {
	t := p.threads[0]
	if t.signal != 0 && t.raised(t.signal) {
		t.forgive()
		t.signal = 0
	}
	if p.held = false; t.passed == t.raw.Rip {
		t.passed = 0
	}
	return t.setMask(p.mask)
}

func (t *thread) mask() (mask uint64, err error) {
	err = ptraceAt(unix.PTRACE_GETSIGMASK, t.tid, 8, unsafe.Pointer(&mask))
	return mask, err
}

func (t *thread) setMask(mask uint64) error {
	return ptraceAt(unix.PTRACE_SETSIGMASK, t.tid, 8, unsafe.Pointer(&mask))
}

func (p *process) Deliver() error {
	t, err := p.only()
	if err == nil && t.spoils {
		err = p.undivertRange(t.raw.Rip, 0)
	}
	if err != nil {
		return err
	}
	if err := cmp.Or(t.setGuards(false), t.flush()); err != nil {
		return err
	}
	sig := t.signal
	t.signal, t.passed, t.spoils, t.fetched, t.where = 0, 0, false, false, atSignal
	if err := ptrace(unix.PTRACE_SINGLESTEP, t.tid, 0, uintptr(sig)); err != nil {
		return err
	}
	status, err := t.await()
	if err != nil {
		return err
	}
	if status.StopSignal() != unix.SIGTRAP || status>>16 != 0 {
		return cmp.Or(t.report(status), fmt.Errorf("the handler of %s could not be entered", unix.SignalName(sig)))
	}
	if err := cmp.Or(t.fetch(), t.setGuards(true)); err != nil {
		return err
	}
	if t.stepping {
		t.stepped(true)
	}
	return nil
}

// atSyscall reports whether the thread's next step would be, or end, a system call.
func (t *thread) atSyscall() bool {
	var code [2]byte
	return t.where == atEntry || t.where == atEvent || t.sleeping || t.fetch() == nil && t.process.readRaw(t.raw.Rip, code[:]) == nil && code == [2]byte{0x0f, 0x05}
}

// revealing is the system calls through which a program could see that it is pinned, or pass that on.
var revealing = []uint64{unix.SYS_SCHED_GETAFFINITY, unix.SYS_SCHED_SETAFFINITY, unix.SYS_CLONE, unix.SYS_CLONE3, unix.SYS_FORK, unix.SYS_VFORK,
	unix.SYS_EXECVE, unix.SYS_EXECVEAT}

// recordedSyscall deals with the pinning at either end of a system call of a process that is recorded or replayed.
func (t *thread) recordedSyscall() {
	if t.process.standsIn == 0 && slices.Contains(revealing, t.raw.Orig_rax) {
		t.unpin()
		return
	}
	t.considerPinning()
}

// skipped reports a system call that a copy has not made. Its stop is as good as the call's end.
func (t *thread) skipped() {
	t.process.queue(target.Stop{Kind: target.SyscallEntry, Thread: t, ID: int(int32(t.raw.Orig_rax))})
	if t.where, t.raw.Orig_rax, t.dirty = atEvent, math.MaxUint64, true; t.stepping {
		t.stepped(false)
	}
}
