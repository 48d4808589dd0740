//go:build linux && amd64

package ptrace

import (
	"encoding/binary"
	"errors"
	"sync"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/cqct/cqct/internal/target"
)

// shelter is the memory of a copy in which code of ours calls the program's.
type shelter struct {
	memory, code target.Range
	attend       func(target.Task, target.Mishap) error
}

// Shelter implements target.Shelter, as do Supervise and RunAlone.
func (p *process) Shelter(hint, size uint64, guard target.Range) (uint64, error) {
	const all, flags = unix.PROT_READ | unix.PROT_WRITE | unix.PROT_EXEC, unix.MAP_PRIVATE | unix.MAP_ANONYMOUS | unix.MAP_NORESERVE
	if old := p.shelter.memory; old.Size != 0 {
		p.shelter = shelter{}
		if _, err := p.Syscall(unix.SYS_MUNMAP, old.Addr, old.Size); err != nil {
			return 0, err
		}
	}
	addr, err := p.Syscall(unix.SYS_MMAP, hint, size, all, flags, 1<<64-1, 0)
	if err != nil {
		return 0, err
	}
	p.shelter.memory, p.mapped = target.Range{Addr: addr, Size: size}, nil
	if _, err := p.Syscall(unix.SYS_MADVISE, addr, size, unix.MADV_DONTFORK); err != nil {
		return 0, err
	}
	_, _ = p.Syscall(unix.SYS_MADVISE, addr, size, unix.MADV_NOHUGEPAGE) // a kernel with no huge pages refuses
	_, err = p.Syscall(unix.SYS_MPROTECT, addr+guard.Addr, guard.Size, unix.PROT_NONE)
	return addr, err
}

func (p *process) Supervise(code target.Range, attend func(target.Task, target.Mishap) error) {
	p.shelter.code, p.shelter.attend = code, attend
}

// sheltered reports whether a thread that has just stopped is in code that is supervised.
func (t *thread) sheltered(status unix.WaitStatus) bool {
	s := &t.process.shelter
	return s.attend != nil && status>>16 != unix.PTRACE_EVENT_EXIT && t.fetch() == nil && s.code.Overlaps(t.pc(), 1)
}

// goOnSheltered has such a stop attended to. Any stop uses up a request for one, so that stands until the thread is out.
func (t *thread) goOnSheltered(status unix.WaitStatus, interrupted bool) error {
	if interrupted && status>>16 == unix.PTRACE_EVENT_STOP && t.trapPending() {
		return t.goOnToNextStop()
	}
	m := t.mishap(status)
	m.Interrupted = interrupted
	if err := t.process.shelter.attend(t, m); err != nil {
		return err
	}
	err := t.proceed(unix.PTRACE_SYSEMU, 0)
	t.state, t.interrupted, t.fetched = running, interrupted, false
	return err
}

// mishap says why a thread of a copy has stopped. Its registers must have been fetched.
func (t *thread) mishap(status unix.WaitStatus) target.Mishap {
	const addrAt = 16
	switch sig := status.StopSignal(); {
	case status>>16 != 0:
	case sig == unix.SIGTRAP|0x80:
		number := uint64(t.callNumber())
		t.cancelCall()
		return target.Mishap{Kind: target.Called, Number: number}
	case sig == unix.SIGTRAP && t.raised(sig):
		return target.Mishap{Kind: target.Trapped, Signal: int(sig)}
	case t.raised(sig):
		var info unix.Siginfo
		_ = ptraceAt(unix.PTRACE_GETSIGINFO, t.tid, 0, unsafe.Pointer(&info)) // raised has just had it
		return target.Mishap{Kind: target.Faulted, Signal: int(sig), Addr: binary.LittleEndian.Uint64(bytesOf(&info)[addrAt:])}
	}
	return target.Mishap{Kind: target.Paused}
}

func (p *process) RunAlone(slice time.Duration) (target.Mishap, error) {
	t := p.holder
	if p.tracer.woken.Swap(false) {
		return target.Mishap{}, target.ErrWoken
	}
	if err := t.proceed(unix.PTRACE_SYSEMU, 0); err != nil {
		return target.Mishap{}, err
	}
	cancel := pauseAfter(t.tid, slice)
	status, err := waitFor(t.tid, 0)
	cancel()
	t.fetched, t.cached, t.where, p.mapped = false, false, atEvent, nil
	if err != nil {
		return target.Mishap{}, err
	}
	if !status.Stopped() {
		t.ended(status)
		return target.Mishap{}, errors.New("the copy in which the check ran was killed; the machine may be short of memory")
	}
	if status.StopSignal() != unix.SIGTRAP|0x80 && status>>16 == 0 {
		t.where = atSignal
	}
	if err := t.fetch(); err != nil {
		return target.Mishap{}, err
	}
	return t.mishap(status), nil
}

// pauseAfter sends a tracee the one signal that it cannot block. None is sent once cancel has returned.
func pauseAfter(tid int, wait time.Duration) (cancel func()) {
	var mutex sync.Mutex
	cancelled := false
	timer := time.AfterFunc(wait, func() {
		mutex.Lock()
		defer mutex.Unlock()
		if !cancelled {
			_ = tkill(tid, unix.SIGSTOP) // if it has been killed, that is reported
		}
	})
	return func() {
		mutex.Lock()
		defer mutex.Unlock()
		cancelled = true
		timer.Stop()
	}
}

var _ target.Shelter = (*process)(nil)
