//go:build linux && amd64

package ptrace

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/target"
)

// faults is the mask of the signals that an instruction can raise. Blocking
// one of those would make the kernel reset its handler.
const faults = 1<<(unix.SIGTRAP-1) | 1<<(unix.SIGSEGV-1) | 1<<(unix.SIGBUS-1) | 1<<(unix.SIGILL-1) | 1<<(unix.SIGFPE-1) | 1<<(unix.SIGSYS-1)

// step runs one instruction, with other signals held back. If something else
// stops the thread, step returns that status for the caller to report.
func (t *thread) step() (unix.WaitStatus, error) {
	if err := t.clearForStep(); err != nil {
		return 0, err
	}
	return t.runBriefly(unix.PTRACE_SINGLESTEP)
}

// stepWhole is step, but does all the rounds of a repeated string instruction. The other threads must be still.
func (t *thread) stepWhole() (unix.WaitStatus, error) {
	p, next := t.process, make([]byte, len(trap))
	end, repeats := t.repeating()
	if !repeats || p.readRaw(end, next) != nil {
		return t.step()
	}
	planted := change{kind: stepTrap, place: place{addr: end}, before: next, after: []byte(trap)}
	p.journal.enter(planted)
	if p.writeRaw(end, planted.after) != nil {
		p.journal.strike(stepTrap, planted.place)
		return t.step()
	}
	status, err := t.runBriefly(unix.PTRACE_CONT)
	if status == 0 && err == nil && t.trapAddr() == end { // a debug register may have stopped it short
		t.setPC(end)
		t.note()
	}
	return status, errors.Join(err, p.undo(&planted))
}

// maskBriefly changes the thread's mask until the function that it returns is called.
func (t *thread) maskBriefly(changed func(own uint64) uint64) (func(), error) {
	own, err := t.mask()
	if err != nil {
		return nil, err
	}
	j, at := &t.process.journal, place{tid: t.tid}
	j.inform(change{kind: briefMask, place: at, words: []uint64{own}})
	return func() {
		_ = t.setMask(own) // it may have ended
		j.strike(briefMask, at)
	}, t.setMask(changed(own))
}

// runBriefly resumes the thread by a request that soon ends in a SIGTRAP, or at the end of a system call.
func (t *thread) runBriefly(request int) (unix.WaitStatus, error) {
	// The kernel would take a SIGTRAP that is blocked for a reason to forget the program's handler.
	var sent uint64
	if request == unix.PTRACE_SYSCALL {
		sent = t.sentFaults()
	}
	unmask, err := t.maskBriefly(func(own uint64) uint64 { return (own|^uint64(faults))&^bit(unix.SIGTRAP) | sent })
	if err != nil {
		return 0, err
	}
	defer unmask()
	for entered := false; ; {
		if err := t.loadDebugRegs(); err != nil {
			return 0, err
		}
		if err := t.proceed(request, 0); err != nil {
			return 0, err
		}
		status, err := t.await()
		t.fetched, t.where = false, atSignal
		switch trapped := status.Stopped() && status.StopSignal() == unix.SIGTRAP; {
		case err != nil:
			return 0, err
		case status.Stopped() && status>>16 == unix.PTRACE_EVENT_STOP: // an interrupt left over from before, or job control
			t.suspended = t.suspended || !trapped
		case t.noteClone(status):
		case status.StopSignal() == unix.SIGTRAP|0x80 && !entered:
			entered = true
		case trapped && status>>16 == 0, status.StopSignal() == unix.SIGTRAP|0x80:
			err := t.fetch()
			if request == unix.PTRACE_SINGLESTEP {
				t.note()
			}
			return 0, err
		default:
			return status, nil
		}
	}
}

// sentFaults returns the signals of faults that are pending because someone has sent them.
func (t *thread) sentFaults() (set uint64) {
	if t.process.isClone {
		return 0
	}
	for _, info := range slices.Concat(t.pendingSignals(0), t.pendingSignals(1)) {
		if info.Code <= 0 {
			set |= bit(unix.Signal(info.Signo))
		}
	}
	return set & faults
}

// noteClone reports whether a stop is for the clone that the thread is making for us.
func (t *thread) noteClone(status unix.WaitStatus) bool {
	if !t.cloning || !status.Stopped() || status>>16 != unix.PTRACE_EVENT_CLONE && status>>16 != unix.PTRACE_EVENT_FORK {
		return false
	}
	id, _ := unix.PtraceGetEventMsg(t.tid) // as we see it, which a container's own result is not
	t.clone = int(id)
	return true
}

// canCall reports whether the thread is at a stop from which it can make a system call for us.
func (t *thread) canCall() bool {
	return t.state == stopped && !t.unmounted() && (t.where == atSignal || t.where == atInterrupt || t.where == atExit)
}

// syscallInstruction finds one in the target's own code, so that nothing need be patched.
func (p *process) syscallInstruction() (uint64, error) {
	wanted := p.syscallCode()
	if now := make([]byte, syscallSize); p.syscallAt != 0 && p.readRaw(p.syscallAt, now) == nil && bytes.Equal(now, wanted) {
		return p.syscallAt, nil
	}
	maps, err := p.Mappings()
	for _, m := range slices.Backward(maps) { // the vDSO and the dynamic linker come last
		if code := make([]byte, min(m.End-m.Start, 1<<20)); m.Exec && p.readRaw(m.Start, code) == nil {
			if i := bytes.Index(code, wanted); i >= 0 {
				p.syscallAt = m.Start + uint64(i)
				return p.syscallAt, nil
			}
		}
	}
	return 0, cmp.Or(err, errors.New("the target has no system call instruction"))
}

// syscall has the thread make a system call, which is named by our own number for it.
func (t *thread) syscall(number uint64, args ...uint64) (uint64, error) {
	return t.syscallBy(stepped, number, args...)
}

// A callManner is how a thread is taken through a system call of ours.
type callManner bool

const (
	stepped callManner = false
	quietly callManner = true // with no signal
)

// syscallBy is syscall with a choice of manner.
func (t *thread) syscallBy(manner callManner, number uint64, args ...uint64) (uint64, error) {
	p := t.process
	if !t.canCall() {
		return 0, errors.New("the target cannot make a system call here")
	}
	confine, err := t.suspendSeccomp()
	if err != nil {
		return 0, err
	}
	defer confine()
	defer t.suspendDispatch()()
	at, err := p.syscallInstruction()
	if err != nil {
		return 0, err
	}
	if err := t.fetch(); err != nil {
		return 0, err
	}
	if p.mustNotTrap() || t.cloning && p.journal.mirror != nil { // a clone stops half way, and would trap after our death
		manner = quietly
	}
	if t.sentFaults() != 0 { // a step would let them in, or take one for its own trap
		manner = quietly
	}
	defer t.keepSignal()()
	saved, giveBack := t.raw, t.borrow()
	if err := t.loadCall(at, number, args); err != nil {
		giveBack()
		return 0, err
	}
	run := t.step
	if manner == quietly {
		run = t.callQuietly
	}
	status, err := run()
	result, made := t.result(), t.pc() == at+syscallSize && status == 0
	t.raw, t.fetched, t.dirty = saved, true, true
	err = cmp.Or(err, t.flush())
	if err == nil && status == 0 && manner == quietly {
		status, err = t.stopAgain()
	}
	giveBack()
	if status != 0 && status.StopSignal() != unix.SIGSYS { // a seccomp filter's signal is ours to drop
		err = cmp.Or(t.report(status), err)
	}
	switch {
	case err != nil:
		return 0, err
	case !made:
		return 0, errors.New("the target was kept from making a system call")
	case result < 0 && result > -4096:
		return 0, unix.Errno(-result)
	}
	return ctype.IntRep(p.arch.ABI.Ptr, false, false).Wrap(uint64(result)), nil
}

// atCall reports whether the program's own instruction at the pc is a system call, which could wait for a signal.
func (t *thread) atCall() bool {
	var code [syscallSize]byte
	return t.process.Read(t.pc(), code[:]) != nil || isSyscall(code)
}

// mapNear maps memory in the target, deep in the nearest wide gap below addr.
// There it is in the way of neither the heap nor the program's next mappings,
// which get the addresses that they would have had.
func (t *thread) mapNear(addr, size uint64, protection int) (uint64, error) {
	regions, err := t.process.regions()
	if err != nil {
		return 0, err
	}
	var hint, end uint64
	for _, m := range regions {
		if gap := m.Start - end; m.Start <= addr && gap >= 1<<20+2*size {
			hint = (m.Start - min(gap/2, 1<<28)) &^ (target.PageSize - 1)
		} else if top := min(m.Start, addr+3<<28) &^ (target.PageSize - 1); hint == 0 && end > addr && top >= end+1<<24 {
			hint = top - size // a program at a fixed address has little room below, so go far above its heap
		}
		end = m.End
	}
	return t.mapAt(hint, size, protection, 0)
}

// mapAt maps memory, which the caller enters in the journal. If the hint is free that is where it will be, and the guardian is told so first.
func (t *thread) mapAt(hint, size uint64, protection, flags int) (uint64, error) {
	p := t.process
	if p.journal.mirror != nil && hint != 0 {
		regions, err := p.regions()
		if err != nil {
			return 0, err
		}
		if !slices.ContainsFunc(regions, func(m target.Mapping) bool { return m.Range().Overlaps(hint, size) }) {
			expected := place{addr: hint, size: size}
			p.journal.enter(change{kind: arenaMap, place: expected})
			defer p.journal.strike(arenaMap, expected)
		}
	}
	if flags&unix.MAP_SHARED == 0 {
		flags |= unix.MAP_PRIVATE
	}
	return t.syscall(unix.SYS_MMAP, hint, size, uint64(protection), uint64(flags|unix.MAP_ANONYMOUS), math.MaxUint64, 0)
}

// withStack puts data below the thread's stack for a moment, and reads it back afterwards.
func (t *thread) withStack(data []byte, use func(addr uint64) error) error {
	if err := t.fetch(); err != nil {
		return err
	}
	p, saved := t.process, make([]byte, len(data))
	addr := (t.sp() - uint64(p.arch.RedZone+len(data))) &^ 15
	if err := p.readRaw(addr, saved); err != nil {
		return err
	}
	defer func() { _ = p.writeRaw(addr, saved) }() // it may have been killed
	if err := p.writeRaw(addr, data); err != nil {
		return err
	}
	if err := use(addr); err != nil {
		return err
	}
	return p.readRaw(addr, data)
}

func (t *thread) unmap(addr, size uint64) error {
	_, err := t.syscall(unix.SYS_MUNMAP, addr, size)
	return err
}

// keepSignal sets aside the signal that the thread is about to take, and returns the function that puts it back.
func (t *thread) keepSignal() func() {
	var info unix.Siginfo
	signal := t.signal
	if t.signal = 0; signal == 0 || ptraceAt(unix.PTRACE_GETSIGINFO, t.tid, 0, unsafe.Pointer(&info)) != nil {
		return func() {}
	}
	outer := t.noted.kept
	t.noted.kept = signal
	return func() {
		if ptraceAt(unix.PTRACE_SETSIGINFO, t.tid, 0, unsafe.Pointer(&info)) == nil {
			t.signal = signal
		}
		t.noted.kept = outer
		t.note()
	}
}

// ready brings a thread to a stop from which it can run code for us. One at
// the start of a system call is taken back to before it, to make it afresh.
func (t *thread) ready() error {
	if err := t.interrupt(); err != nil || t.canCall() {
		return err
	}
	if t.where == atGroupStop {
		t.where, t.suspended = atInterrupt, true
		return nil
	}
	saved, number, entering := t.raw, t.callNumber(), t.where == atEntry
	if t.where != atEvent && !entering || t.vforking {
		return fmt.Errorf("thread %d is ending or waits for a child of vfork, and cannot run code for us", t.tid)
	}
	if entering {
		confine, err := t.suspendSeccomp() // a filter sees the call that stands for none
		if err != nil {
			return err
		}
		defer confine()
		t.rewindSyscall(number)
		defer t.borrow()()
		t.raw = saved
		t.cancelCall()
	}
	if err := t.proceed(unix.PTRACE_SYSCALL, 0); err != nil {
		return err
	}
	status, err := t.await()
	if err != nil {
		return err
	}
	if status.StopSignal() != unix.SIGTRAP|0x80 {
		return cmp.Or(t.report(status), fmt.Errorf("thread %d was interrupted", t.tid))
	}
	t.where, t.fetched, t.cached = atExit, false, false
	switch {
	case t.process.standsIn != 0:
		t.raw, t.fetched, t.dirty = saved, true, true
	case entering:
		t.raw, t.fetched = saved, true
		t.rewindSyscall(number)
		t.sleeping = true // so that its entry is not reported twice
		t.rewound = t.calling
	case t.calling: // a recording must hear of the call's end
		if err := t.fetch(); err != nil {
			return err
		}
		t.recordSyscall(target.Stop{Kind: target.SyscallExit, Thread: t, ID: t.call})
	}
	return t.fetch()
}

// helper returns a thread that is ready to run code for us.
func (p *process) helper() (t *thread, err error) {
	if p.standsIn != 0 && p.gone == nil {
		return p.holder, p.holder.ready()
	}
	if i := slices.IndexFunc(p.threads, (*thread).canCall); i >= 0 {
		return p.threads[i], nil
	}
	candidates := p.all()
	slices.SortStableFunc(candidates, func(a, b *thread) int { return cmp.Compare(a.state, b.state) }) // one that sleeps is best left so
	for _, t = range candidates {
		if err = t.ready(); err == nil {
			return t, nil
		}
	}
	return nil, cmp.Or(err, p.gone, errors.New("the target has no threads"))
}
