//go:build linux && amd64

package ptrace

import (
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/cqct/cqct/internal/target"
)

// report takes in what wait4 said of a thread. Unless that is news for the
// user, or the process is halted, the thread goes on at once.
func (t *thread) report(status unix.WaitStatus) error {
	p := t.process
	if !status.Stopped() {
		t.ended(status)
		return nil
	}
	previous, interrupted := t.where, t.interrupted
	t.roused = t.interrupted || t.roused && previous == atEntry
	t.state, t.where = stopped, atEvent
	t.interrupted, t.vforking, t.cached, t.fetched, t.dirty = false, false, false, false, false
	if t.sheltered(status) {
		return t.goOnSheltered(status, interrupted)
	}
	var err error
	if len(p.handlers) > 0 {
		if status, err = t.meetSplice(status, interrupted); status == 0 || err != nil {
			return err
		}
	}
	absorbed := false
	if p.agent != nil {
		if t, absorbed, err = t.meetAgent(status); err != nil {
			return err
		}
	}
	switch sig, event := status.StopSignal(), int(status>>16); {
	case absorbed:
	case event == unix.PTRACE_EVENT_EXIT:
		return t.exiting()
	case event == unix.PTRACE_EVENT_EXEC:
		err = t.execed()
	case event == unix.PTRACE_EVENT_STOP:
		err = t.paused(sig)
	case event != 0:
		err = t.spawned(event)
	case sig == unix.SIGTRAP|0x80:
		err = t.inSyscall(previous)
	default:
		err = t.signalled(sig)
	}
	if t.state == stopped {
		t.note()
	}
	if err == nil && t.state == stopped && p.recorded && !t.mayRun() {
		p.ready(t)
	}
	if err != nil || t.state != stopped || p.halted || len(p.stops) > 0 || !t.mayRun() {
		return err
	}
	if p.awaitsProxy() && t.canCall() {
		return p.haltAndResume()
	}
	if t.passed != 0 || t.needsTending() || t.needsTrap() || t.needsRest() {
		return t.passAlone()
	}
	return t.resume()
}

// exiting lets a thread go. A leader reports nothing more until the others have gone too.
func (t *thread) exiting() error {
	p := t.process
	t.unpin()
	t.where = atExiting
	if p.recorded && t.tid != p.pid && t.calling {
		message, _ := unix.PtraceGetEventMsg(t.tid)                           // with none, it has been killed
		t.exits = t.exits || unix.WaitStatus(message).Signal() == unix.SIGSYS // a seccomp filter may kill one thread alone
	}
	if len(p.threads) > 1 || t.guest || !p.wants(target.Exiting) {
		t.forget()
		if err := ptrace(unix.PTRACE_CONT, t.tid, 0, 0); err != nil {
			return err
		}
		if t.tid == p.pid && t.reportsEnd() {
			awaitZombie(t.tid)
			t.reportEnd()
		}
		return nil
	}
	message, err := unix.PtraceGetEventMsg(t.tid)
	status := unix.WaitStatus(message)
	p.queue(target.Stop{Kind: target.Exiting, Thread: t, Status: max(status.ExitStatus(), 0), Signal: max(int(status.Signal()), 0)})
	return err
}

func (t *thread) ended(status unix.WaitStatus) {
	p := t.process
	t.forget()
	delete(p.tracer.threads, t.tid)
	for _, parent := range p.all() {
		parent.vforking = parent.vforking && parent.vforked != t.tid
	}
	// If the leader was gone before we attached, the last thread stands for it.
	last := !t.guest && p.gone == nil && len(p.threads) == 0 && !p.unreaped()
	if t.tid != p.pid && !last {
		t.announce()
		t.reportEnd()
		return
	}
	p.reportExit(status)
}

func (p *process) reportExit(status unix.WaitStatus) {
	if status.Exited() {
		p.end("has exited")
		p.queue(target.Stop{Kind: target.Exited, Status: status.ExitStatus()})
	} else {
		p.end("has been killed")
		p.queue(target.Stop{Kind: target.Killed, Signal: int(status.Signal())})
	}
}

// unreaped reports whether any of the process's own threads has yet to report its end.
func (p *process) unreaped() bool {
	for _, t := range p.tracer.threads {
		if t.process == p && !t.guest {
			return true
		}
	}
	return false
}

// paused handles a stop that we asked for, or one that stops the whole process.
func (t *thread) paused(sig unix.Signal) error {
	if err := t.fetch(); err != nil {
		return err
	}
	if t.where = atInterrupt; sig != unix.SIGTRAP {
		t.where = atGroupStop
	} else {
		t.noteSleep()
		t.noteCut()
	}
	// It may have trapped just before. That signal must be taken now, while its cause is known.
	if p := t.process; (p.standsIn != 0 || p.breaks[t.trapAddr()] != nil || t.singleStepped || p.debugRegs.inUse() || len(p.guarded) > 0 || p.ours(t.pc())) && t.trapPending() {
		t.state, t.interrupted = running, true
		return ptrace(unix.PTRACE_CONT, t.tid, 0, 0)
	}
	t.noteMask()
	t.leavePad()
	t.leaveAside()
	if p := t.process; t.where == atGroupStop && p.recorded && t == p.holder {
		p.queue(target.Stop{Kind: target.Suspended, Thread: t})
	}
	return nil
}

// fromKernel is the si_code of the signal that a trap instruction raises, or a terminal.
const fromKernel = 0x80

// pendingSignals returns the first few of those that are queued for the thread, or with flag 1 for its process.
func (t *thread) pendingSignals(flags int32) []unix.Siginfo {
	infos := make([]unix.Siginfo, 16)
	args := struct {
		offset       uint64
		flags, count int32
	}{0, flags, int32(len(infos))}
	n, _, errno := unix.RawSyscall6(unix.SYS_PTRACE, unix.PTRACE_PEEKSIGINFO, uintptr(t.tid),
		uintptr(unsafe.Pointer(&args)), uintptr(unsafe.Pointer(&infos[0])), 0, 0)
	if errno != 0 {
		return nil
	}
	return infos[:n]
}

func (t *thread) trapPending() bool {
	return slices.ContainsFunc(t.pendingSignals(0), func(i unix.Siginfo) bool { return faults>>(i.Signo-1)&uint64(1) != 0 && i.Code > 0 })
}

func (t *thread) inSyscall(previous position) error {
	p := t.process
	if err := t.fetch(); err != nil {
		return err
	}
	p.openings++
	compat := t.inCompatCall()
	t.leavePad()
	t.pinForSyscall()
	if p.standsIn != 0 {
		t.skipped(compat)
		return nil
	}
	t.where = atEntry
	finishes := t.rest != nil && previous == atEntry
	if t.aside() != nil {
		if previous == atEntry {
			t.where = atExit
		}
		return nil
	}
	stop := target.Stop{Kind: target.SyscallEntry, Thread: t, ID: t.callNumber(), Repeat: t.sleeping || t.exposed, Compat: compat}
	if !t.mayBeEntering() || previous == atEntry {
		t.where = atExit
		t.restoreArguments()
		if t.transferGoesOn() {
			return nil
		}
		t.noteSleep()
		stop.Kind, stop.Repeat, stop.Compat = target.SyscallExit, t.sleeping, false
	} else {
		t.ignoredSeen = p.ignored
	}
	returned := stop.ID < 0 && previous == atEntry // sigreturn has replaced its own number
	if returned {
		stop.ID = t.call
	}
	t.call = stop.ID
	t.noteSignalCall()
	t.guardSyscall()
	switch {
	case t.redo != nil && t.where == atExit:
	case p.recorded:
		t.recordSyscall(stop)
	case !stop.Repeat && t.heard():
		p.offer(stop)
	}
	t.awaitHandlers(returned)
	if finishes && t.stepping && !p.recorded {
		t.stepped(false)
	}
	return nil
}

// heard reports whether what the thread does is reported. That of a guest is only if children are followed, or for a recording.
func (t *thread) heard() bool { return t.watched() || t.process.follow }

func (t *thread) signalled(sig unix.Signal) error {
	p := t.process
	if err := t.fetch(); err != nil {
		return err
	}
	t.where, t.sleeping = atSignal, false
	b := t.ownTrap(sig)
	if b == nil {
		b = t.detourTrap(sig)
	}
	if b != nil {
		t.trapped(b)
		return t.mendSignal(sig)
	}
	t.leavePad()
	if sig == unix.SIGTRAP && t.debugTrap() || sig == unix.SIGSEGV && t.guardFault() {
		return t.mendSignal(sig)
	}
	if p.standsIn != 0 {
		if t.raised(sig) {
			p.queue(target.Stop{Kind: target.Signal, Thread: t, Signal: int(sig)})
		}
		return nil
	}
	t.leaveAside()
	if !p.recorded {
		p.unpin()
	}
	t.noteMask()
	meantForUs := sig == unix.SIGINT && p.launched && p.tracer.Interactive && t.signalCode() == fromKernel
	caught, fatal, ignored := t.disposition(sig)
	if meantForUs || ignored {
		t.noteIgnored()
	} else {
		t.wait = nil
		t.endTransfer()
	}
	if meantForUs || ignored && (t.rest != nil || sig == unix.SIGTRAP || sig == unix.SIGSYS) {
		return nil
	}
	t.caught = caught
	t.noteSignalInfo()
	if t.signal = sig; p.Diverted(t.passed) {
		if err := t.stepOut(p.breaks[t.passed]); err != nil || t.state != stopped {
			return err
		}
	}
	if err := t.runFirst(); err != nil || t.state != stopped {
		return err
	}
	if t.passed == t.pc() {
		t.owe()
	}
	if t.guest && !p.recorded {
		return nil
	}
	t.endRewind()
	t.calling, t.redirect = false, nil // we may have taken it back to before a call
	p.offer(target.Stop{Kind: target.Signal, Thread: t, Signal: int(sig)})
	if fatal && !t.guest {
		p.queue(target.Stop{Kind: target.Signalled, Thread: t, Signal: int(sig)})
	}
	return nil
}

// noteIgnored keeps from the program that a signal which it ignores has ended its system call.
func (t *thread) noteIgnored() {
	t.process.ignored++
	if t.process.recorded { // the call's end has been seen
		t.sleeping = t.rest != nil
		return
	}
	if errno := -t.result(); errno == int64(unix.EINTR) || errno == restartWithState {
		t.noteSleep()
	}
	t.noteCut()
	t.sleeping = t.sleeping || t.rest != nil
}

// trapped reports the thread's arrival at a breakpoint.
func (t *thread) trapped(b *breakpoint) {
	p := t.process
	if !t.heard() {
		t.passed = b.addr
		return
	}
	t.considerPinning()
	t.announce()
	p.queue(target.Stop{Kind: target.Trap, Thread: t, Addr: b.addr, Repeat: t.repays()})
	if t.arriving {
		t.arriving, t.stepping = false, false
		p.queue(target.Stop{Kind: target.Stepped, Thread: t, Addr: b.addr})
	}
}

// stepped reports that the thread has made its step, and the breakpoint at which it has arrived, if any.
func (t *thread) stepped(intoHandler bool) {
	p, pc := t.process, t.pc()
	t.stepping, t.arriving = false, false
	if p.breaks[pc] != nil {
		p.queue(target.Stop{Kind: target.Trap, Thread: t, Addr: pc})
	}
	p.queue(target.Stop{Kind: target.Stepped, Thread: t, Addr: pc, Handler: intoHandler})
}

// signalCode returns the si_code of the signal at hand.
func (t *thread) signalCode() int32 {
	var info unix.Siginfo
	_ = ptraceAt(unix.PTRACE_GETSIGINFO, t.tid, 0, unsafe.Pointer(&info)) // a thread that has been killed has none
	return info.Code
}
