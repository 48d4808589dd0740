//go:build linux && amd64

package ptrace

import (
	"cmp"

	"golang.org/x/sys/unix"
)

// A signalFrame is what the kernel pushes for a handler, up to the floating-point state.
type signalFrame struct {
	_    uint64     // the return address
	_    [37]uint64 // the ucontext, with the general registers
	mask uint64
	info signalInfo
}

// enteringHandler reports whether the registers are those with which the kernel starts a signal handler.
func (t *thread) enteringHandler() bool {
	const contextAt, infoAt = 8, 312
	return t.process.arch == native && t.raw.Rdx == t.sp()+contextAt && t.raw.Rsi == t.sp()+infoAt
}

// leaveHandler takes back the delivery of a signal whose handler has yet to start.
func (t *thread) leaveHandler() (owedSignal, error) {
	var frame signalFrame
	p, sig := t.process, unix.Signal(t.raw.Rdi)
	if err := p.readRaw(t.sp(), bytesOf(&frame)); err != nil {
		return owedSignal{}, err
	}
	at, err := p.syscallInstruction()
	if err != nil {
		return owedSignal{}, err
	}
	t.setSP(t.sp() + 8)
	if err := t.loadCall(at, unix.SYS_RT_SIGRETURN, nil); err != nil { // a filter allows that to any program that has a handler
		return owedSignal{}, err
	}
	if status, err := t.runBriefly(unix.PTRACE_SYSCALL); err != nil || status != 0 {
		return owedSignal{}, cmp.Or(err, error(unix.ESRCH))
	}
	return owedSignal{sig, frame.info}, t.setMask(frame.mask)
}
