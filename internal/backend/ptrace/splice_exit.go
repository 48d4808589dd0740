//go:build linux && amd64

package ptrace

import (
	"errors"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/cqct/cqct/internal/target"
)

// A handler has effects, so a thread that stops in one cannot be taken back; and a signal's handler must not find a pc of ours,
// nor run a probe in the frame that is in use. So the stop is put off. With its signals blocked, the thread runs to the end of
// the handler, where FrameHurry makes it trap, and is stepped through the rest of the splice. There the stop is
// taken up as if it had just come. Meanwhile the thread counts as running, and other threads are heard as usual.

// spliceState is what a thread has to do with splices.
type spliceState struct {
	seated bool
	exit   *spliceExit // it is on its way out of one

	// It can go on only once this splice has been dissolved.
	dissolves *target.Splice
	because   error
}

// A spliceExit is the stop that has been put off.
type spliceExit struct {
	unmask  func()
	stepped bool // the thread was last resumed for one instruction

	signal unix.Signal
	info   unix.Siginfo
	later  []unix.Signal // those that could not be blocked
}

const interruptStatus = unix.PTRACE_EVENT_STOP<<16 | unix.WaitStatus(unix.SIGTRAP)<<8 | 0x7f

// meetSplice deals with a stop in a handler or a splice. It returns the stop that is to be reported, or 0 if the thread has been resumed.
func (t *thread) meetSplice(status unix.WaitStatus, interrupted bool) (unix.WaitStatus, error) {
	p, sig, event := t.process, status.StopSignal(), status>>16
	if event != 0 && event != unix.PTRACE_EVENT_STOP || sig == unix.SIGTRAP|0x80 {
		return status, nil
	}
	if err := t.fetch(); err != nil {
		return 0, err
	}
	h := p.handlerAt(t.pc())
	if s, _ := p.markAt(t.pc()); s == nil && h == nil && t.exit == nil {
		return status, nil
	}
	t.where = atSignal
	if event != 0 {
		t.suspended = t.suspended || sig != unix.SIGTRAP
		if t.trapPending() { // it must be taken now, while its cause is known and the mask is as it left that
			return 0, t.runOn(unix.PTRACE_CONT)
		}
	}
	raised := event == 0 && t.raised(sig)
	awaited := raised && sig == unix.SIGTRAP && t.exit != nil && (t.exit.stepped || h != nil && t.pc() == h.At+uint64(h.Trapped))
	if raised && !awaited {
		if h == nil || !t.serveHandler(h, sig) {
			return t.faultInSplice(status)
		}
		if t.exit == nil {
			if err := t.mendSignal(sig); err != nil || t.state != stopped {
				return 0, err
			}
			if !interrupted {
				return 0, t.resume()
			}
		}
	}
	if err := t.startExit(); err != nil {
		return 0, err
	}
	if event == 0 && !raised {
		t.putOff(sig)
	}
	return t.advanceExit()
}

// serveHandler does what a trap or a fault in a handler asks for, and reports whether it was one that the handler may raise.
func (t *thread) serveHandler(h *target.Handler, sig unix.Signal) bool {
	if sig == unix.SIGTRAP && t.signalCode() == fromKernel {
		t.process.host.Serve(t.tid, t.exit != nil)
		return true
	}
	to, recovers := h.Recoveries[int(t.pc()-h.At)]
	if !recovers || sig != unix.SIGSEGV && sig != unix.SIGBUS {
		return false
	}
	t.setPC(h.At + uint64(to))
	return true
}

// faultInSplice puts a thread back in the program's own code, which gets traps in place of the splice. Only the fault of a copy is the program's.
func (t *thread) faultInSplice(status unix.WaitStatus) (unix.WaitStatus, error) {
	p, sig := t.process, status.StopSignal()
	inHandler := p.handlerAt(t.pc()) != nil
	s, mark := t.abandonSplice()
	t.dissolves, t.because = s, nil
	if mark.Passed {
		t.passed = mark.PC
	}
	switch caught, _, _ := t.disposition(sig); {
	case inHandler:
		p.host.Abandoned()
		t.because = errors.New("its handler has faulted")
	case mark.Own:
		t.because = errors.New("a thread has no frame for it, or uses the gs register itself")
	case caught:
		t.because = errors.New("an instruction that its jump covered has faulted")
	}
	switch {
	case t.exit != nil: // the program's own fault will come again
		return t.endExit(), nil
	case inHandler || mark.Own:
		return interruptStatus, t.mendSignal(sig)
	}
	return status, nil
}

// abandonSplice takes a thread that is in a handler or a splice to the program's own code, wherever that is covered.
func (t *thread) abandonSplice() (*target.Splice, target.Mark) {
	if h := t.process.handlerAt(t.pc()); h != nil {
		t.returnFromHandler(h)
	}
	s, mark := t.process.markAt(t.pc())
	if s != nil {
		t.returnFromSplice(mark)
	}
	return s, mark
}

func (t *thread) startExit() error {
	if t.exit != nil {
		return nil
	}
	// The kernel would take a fault that is blocked for a reason to forget the program's handler.
	unmask, err := t.maskBriefly(func(own uint64) uint64 {
		return (own | ^uint64(faults)) &^ (bit(unix.SIGTRAP) | bit(unix.SIGSEGV) | bit(unix.SIGBUS))
	})
	if err == nil {
		t.exit = &spliceExit{unmask: unmask}
	}
	return err
}

// putOff keeps the signal at hand for when the thread is out.
func (t *thread) putOff(sig unix.Signal) {
	e := t.exit
	if e.signal != 0 || ptraceAt(unix.PTRACE_GETSIGINFO, t.tid, 0, unsafe.Pointer(&e.info)) != nil {
		e.later = append(e.later, sig)
		return
	}
	e.signal, t.noted.kept = sig, sig
	t.noteSignalInfo()
}

// advanceExit gets the thread further on its way out.
func (t *thread) advanceExit() (unix.WaitStatus, error) {
	p := t.process
	if h := p.handlerAt(t.pc()); h != nil {
		if offset := int(t.pc() - h.At); offset < h.Leaving || offset >= h.End {
			t.exit.stepped = false
			t.setHurry(1)
			return 0, t.runOn(unix.PTRACE_CONT)
		}
		t.returnFromHandler(h)
	}
	t.setHurry(0)
	if s, mark := p.markAt(t.pc()); s != nil {
		if mark.Passed || s.Inside(mark.PC) {
			t.exit.stepped = true
			return 0, t.runOn(unix.PTRACE_SINGLESTEP)
		}
		t.returnFromSplice(mark)
	}
	return t.endExit(), nil
}

func (t *thread) setHurry(to byte) {
	if t.segmentBase() != 0 && t.segmentBase() < t.process.sharedSize {
		_ = t.process.writeRaw(t.frame()+target.FrameHurry, []byte{to}) // it may have been killed
	}
}

// runOn resumes a thread that will soon stop again by itself.
func (t *thread) runOn(request int) error {
	err := t.proceed(request, 0)
	t.state, t.interrupted, t.fetched = running, true, false
	return err
}

// endExit returns the stop that was put off.
func (t *thread) endExit() unix.WaitStatus {
	e := t.exit
	t.setHurry(0)
	e.unmask()
	t.exit, t.noted.kept = nil, 0
	for _, sig := range e.later {
		_ = tkill(t.tid, sig) // it may have been killed
	}
	if e.signal == 0 {
		return interruptStatus
	}
	_ = ptraceAt(unix.PTRACE_SETSIGINFO, t.tid, 0, unsafe.Pointer(&e.info)) // the same
	return stopStatus(int(e.signal))
}

// dissolveSpoilt dissolves the splices that have been found in the way of some thread.
func (p *process) dissolveSpoilt() error {
	if p.inherited {
		if err := p.Dissolve(p.splices, errInherited); err != nil {
			return err
		}
	}
	for _, t := range p.all() {
		if s := t.dissolves; s != nil {
			t.dissolves = nil
			if err := p.dissolve(s, 0, t.because); err != nil {
				return err
			}
		}
	}
	return nil
}
