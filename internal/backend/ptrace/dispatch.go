//go:build linux && amd64

package ptrace

import (
	"errors"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Syscall user dispatch turns a thread's system calls into SIGSYS. The kernel forces that signal on it: if it is blocked or ignored,
// the program's action is reset. So it is unblocked for the while. That it was ignored is put back before the program could tell.

// A dispatchConfig is the kernel's struct ptrace_sud_config.
type dispatchConfig struct{ mode, selector, offset, size uint64 }

const setDispatch, getDispatch = 0x4210, 0x4211

func (t *thread) dispatchRequest(request int, c *dispatchConfig) error {
	return ptraceAt(request, t.tid, unsafe.Sizeof(*c), unsafe.Pointer(c))
}

// suspendDispatch turns off any syscall user dispatch of the program's own, until the function that it returns is called.
func (t *thread) suspendDispatch() func() {
	var own dispatchConfig
	if t.process.isClone || t.dispatchRequest(getDispatch, &own) != nil || own.mode == 0 {
		return func() {}
	}
	_ = t.dispatchRequest(setDispatch, &dispatchConfig{}) // if that fails, so does the call
	return func() { _ = t.dispatchRequest(setDispatch, &own) }
}

// startDispatch has all of the thread's system calls raise SIGSYS, but for the agent's.
func (t *thread) startDispatch() error {
	const on = 1
	p, a := t.process, t.process.agent
	mask, err := t.mask()
	if err != nil {
		return err
	}
	if !a.knowsSIGSYS && signalSet(statusText(t.tid), "SigIgn")&bit(unix.SIGSYS) != 0 {
		p.journal.enter(change{kind: ignoredDispatch})
	}
	a.knowsSIGSYS = true
	p.journal.enter(change{kind: dispatch, place: place{tid: t.tid}, words: []uint64{mask}})
	if mask&bit(unix.SIGSYS) != 0 {
		if err := t.setMask(mask &^ bit(unix.SIGSYS)); err != nil {
			return err
		}
	}
	return t.dispatchRequest(setDispatch, &dispatchConfig{on, 0, a.code.Exempt.Addr, a.code.Exempt.Size})
}

// stopDispatch undoes that, given the thread's own mask.
func (t *thread) stopDispatch(mask uint64) error {
	if err := t.dispatchRequest(setDispatch, &dispatchConfig{}); err != nil || mask&bit(unix.SIGSYS) == 0 {
		return err
	}
	return t.setMask(mask)
}

// ExposeSIGSYS implements target.Recorder.
func (p *process) ExposeSIGSYS(changing bool) error {
	if p.agent == nil || !changing && !p.feignsIgnoring(unix.SIGSYS) {
		return nil
	}
	p.agent.knowsSIGSYS = false
	if err := p.recallAll(); err != nil {
		return err
	}
	return p.undoAll(ignoredDispatch)
}

// ignoreDispatchAgain puts back the handler, which is all that the kernel has changed of the action.
func (p *process) ignoreDispatchAgain() error {
	t, _ := p.helper()
	if t == nil { // it is ending
		return nil
	}
	action := &sigaction{}
	err := t.sigaction(unix.SIGSYS, nil, action, quietly)
	if err == nil && p.handler(action) == byDefault {
		action[0] = ignore
		err = t.sigaction(unix.SIGSYS, action, nil, quietly)
	}
	if errors.Is(err, errConfined) {
		return nil
	}
	return err
}
