//go:build linux && amd64

package ptrace

import (
	"bytes"
	"cmp"
	"errors"
	"math"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/ctype"
)

// faults is the mask of the signals that an instruction can raise. Blocking
// one of those would make the kernel reset its handler.
const faults = 1<<(unix.SIGTRAP-1) | 1<<(unix.SIGSEGV-1) | 1<<(unix.SIGBUS-1) | 1<<(unix.SIGILL-1) | 1<<(unix.SIGFPE-1) | 1<<(unix.SIGSYS-1)

// step runs one instruction, with other signals held back. If something else
// stops the thread, step returns that status for the caller to report.
func (t *thread) step() (unix.WaitStatus, error) {
	var mask uint64
	if err := cmp.Or(t.flush(), ptraceAt(unix.PTRACE_GETSIGMASK, t.tid, 8, unsafe.Pointer(&mask))); err != nil {
		return 0, err
	}
	blocked := mask | ^uint64(faults)
	if err := ptraceAt(unix.PTRACE_SETSIGMASK, t.tid, 8, unsafe.Pointer(&blocked)); err != nil {
		return 0, err
	}
	defer func() { _ = ptraceAt(unix.PTRACE_SETSIGMASK, t.tid, 8, unsafe.Pointer(&mask)) }() // it may have ended
	for {
		if err := ptrace(unix.PTRACE_SINGLESTEP, t.tid, 0, 0); err != nil {
			return 0, err
		}
		status, err := waitFor(t.tid, 0)
		t.fetched, t.where = false, atSignal
		switch trapped := status.Stopped() && status.StopSignal() == unix.SIGTRAP; {
		case err != nil:
			return 0, err
		case trapped && status>>16 == unix.PTRACE_EVENT_STOP: // an interrupt left over from before
		case trapped && status>>16 == 0:
			return 0, t.fetch()
		default:
			return status, nil
		}
	}
}

// canCall reports whether the thread is at a stop from which it can make a system call for us.
func (t *thread) canCall() bool {
	return t.state == stopped && t.signal == 0 && (t.where == atSignal || t.where == atInterrupt || t.where == atExit)
}

// syscallInstruction finds one in the target's own code, so that nothing need be patched.
func (p *process) syscallInstruction() (uint64, error) {
	wanted := []byte{0x0f, 0x05}
	if p.arch == arch.I386 {
		wanted = []byte{0xcd, 0x80}
	}
	maps, err := p.Mappings()
	for _, m := range slices.Backward(maps) { // the vDSO and the dynamic linker come last
		if code := make([]byte, min(m.End-m.Start, 1<<20)); m.Exec && p.readRaw(m.Start, code) == nil {
			if i := bytes.Index(code, wanted); i >= 0 {
				return m.Start + uint64(i), nil
			}
		}
	}
	return 0, cmp.Or(err, errors.New("the target has no system call instruction"))
}

// syscall has the thread make the system call that has the given numbers on x86-64 and i386.
func (t *thread) syscall(amd64, i386 uint64, args ...uint64) (uint64, error) {
	p := t.process
	if !t.canCall() || status(t.tid, "Seccomp") == "1" {
		return 0, errors.New("the target cannot make a system call here")
	}
	at, err := p.syscallInstruction()
	if err = cmp.Or(err, t.fetch()); err != nil {
		return 0, err
	}
	saved, r := t.raw, &t.raw
	slots := []*uint64{&r.Rdi, &r.Rsi, &r.Rdx, &r.R10, &r.R8, &r.R9}
	if r.Rax, r.Orig_rax = amd64, math.MaxUint64; p.arch == arch.I386 {
		r.Rax, slots = i386, []*uint64{&r.Rbx, &r.Rcx, &r.Rdx, &r.Rsi, &r.Rdi, &r.Rbp}
	}
	for i, arg := range args {
		*slots[i] = arg
	}
	t.setPC(at)
	status, err := t.step()
	result, made := r.Rax, r.Rip == at+2 && status == 0
	t.raw, t.fetched, t.dirty = saved, true, true
	if err = cmp.Or(err, t.flush()); status != 0 && status.StopSignal() != unix.SIGSYS { // a seccomp filter's signal is ours to drop
		err = cmp.Or(t.report(status), err)
	}
	switch errno := -int32(result); {
	case err != nil:
		return 0, err
	case !made:
		return 0, errors.New("the target was kept from making a system call")
	case errno > 0 && errno < 4096 && (p.arch == arch.I386 || int64(result) < 0):
		return 0, unix.Errno(errno)
	}
	return ctype.IntRep(p.arch.ABI.Ptr, false, false).Wrap(result), nil
}

// mapNear maps memory in the target, in the nearest gap below addr if it can.
// The gap above a program is left alone, since its heap grows there.
func (t *thread) mapNear(addr, size uint64, protection int) (uint64, error) {
	const mmap2 = 192
	regions, err := t.process.regions()
	if err != nil {
		return 0, err
	}
	var hint, end uint64
	for _, m := range regions {
		if m.Start <= addr && m.Start-end >= size {
			hint = m.Start - size
		}
		end = m.End
	}
	return t.syscall(unix.SYS_MMAP, mmap2, hint, size, uint64(protection), unix.MAP_PRIVATE|unix.MAP_ANONYMOUS, math.MaxUint64, 0)
}

func (t *thread) unmap(addr, size uint64) error {
	const munmap = 91
	_, err := t.syscall(unix.SYS_MUNMAP, munmap, addr, size)
	return err
}
