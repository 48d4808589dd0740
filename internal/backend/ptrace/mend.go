//go:build linux && amd64

package ptrace

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"maps"
	"math"
	"slices"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/cqct/cqct/internal/target"
)

// An owedSignal is one that a thread was about to take.
type owedSignal struct {
	signal unix.Signal
	info   signalInfo
}

// mend puts the threads of a process that has been taken over where the program had them, undoes its journal, and detaches.
// It goes on after a failure, so that as little as possible is left.
func (a *abandoned) mend() (err error) {
	threads := slices.DeleteFunc(a.all(), func(t *thread) bool { return t.state != stopped || t.fetch() != nil })
	for _, t := range threads {
		if a.held[t.tid] == nil {
			a.held[t.tid] = &heldThread{}
		}
		if mark := a.journal.of(programMark)[place{}]; t.hasExeced() && (mark == nil || !bytes.Equal(mark.after, a.randomBytes())) {
			a.forgetProgram(t)
		}
	}
	a.rebuild()
	a.rebuildSplices()
	a.deserted = a.rebuildAgent()
	owed, suspended := map[*thread][]owedSignal{}, false
	for _, t := range threads {
		h := a.held[t.tid]
		signals, failed := a.mendThread(t, h)
		owed[t], suspended, err = signals, suspended || h.suspended, errors.Join(err, failed)
	}
	a.detoured, a.pads, a.splicing = nil, nil, splicing{}
	clear(a.breaks)
	err = errors.Join(err, a.restoreActions(), a.undoAll(debugging, stepTrap, breakCode, spliceJump, pageGuard))
	for _, t := range threads {
		err = errors.Join(err, t.finishFunction(), t.leaveOverlays(), t.redeliver(owed[t]))
	}
	if slices.ContainsFunc(threads, func(t *thread) bool { return a.inArena(t.pc()) }) {
		a.leaveArenas()
	}
	a.reapClones()
	err = errors.Join(err, a.Detach())
	if suspended {
		err = errors.Join(err, unix.Kill(a.pid, unix.SIGSTOP))
	}
	return err
}

// forgetProgram is for a thread that has become another program without the tracer's knowing. Only what is ignored outlasts that.
func (a *abandoned) forgetProgram(t *thread) {
	a.journal.strikeAllBut(ignoredTrap, proxyProcess, heldSignals)
	a.held[t.tid] = &heldThread{sp: t.sp()}
	for sig, own := range a.ignored {
		if a.handler(own) != ignore {
			a.ignored[sig] = &sigaction{}
		}
	}
}

// rebuild makes, from the journal, as much of the tracer's state as it takes to get threads out of our code.
func (a *abandoned) rebuild() {
	a.actions = map[unix.Signal]*sigaction{}
	for _, c := range a.journal.list(knownAction) {
		a.actions[unix.Signal(c.addr)] = (*sigaction)(c.after)
	}
	for _, c := range a.journal.list(copySlot) {
		owners := make([]*breakpoint, target.PageSize/slotSize)
		owners[0] = &breakpoint{addr: c.words[0]}
		a.pads = append(a.pads, &pad{c.addr, owners})
	}
	for _, c := range a.journal.list(detourCode) {
		b := &breakpoint{addr: c.addr}
		if json.Unmarshal(c.after, &b.detour) == nil {
			a.breaks[b.addr], a.detoured = b, slices.Insert(a.detoured, a.detoursBelow(b.detour.At), b)
		}
	}
	for _, c := range a.journal.list(asideCode) {
		var aside target.Aside
		if json.Unmarshal(c.after, &aside) == nil {
			a.asides = append(a.asides, aside)
		}
	}
	regions, _ := a.regions()                    // one that has gone has none
	for _, c := range a.journal.list(arenaMap) { // it may have died before making the call, and we may map there ourselves
		if !slices.ContainsFunc(regions, func(m target.Mapping) bool { return m.Range().Overlaps(c.addr, c.size) }) {
			a.journal.strike(c.kind, c.place)
		}
	}
	for _, c := range a.journal.list(breakCode) { // the tracer may have died between a trap and a jump
		if plain := (&change{kind: breakCode, place: c.place, before: c.before[:len(trap)], after: []byte(trap)}); a.intact(plain) {
			a.journal.enter(*plain)
		}
	}
}

// mendThread gives a thread the program's registers and mask, and returns the signals that it has yet to take.
func (a *abandoned) mendThread(t *thread, h *heldThread) (owed []owedSignal, err error) {
	if t.pin == nil {
		t.pin = &pin{}
	}
	if a.journal.ofThread(dispatch, t.tid) != nil { // its mask is put right once it is out of any handler
		if err := t.stopDispatch(0); err != nil {
			return nil, err
		}
	}
	unblocked := h.forced &^ bit(unix.SIGSYS) // by the kernel, perhaps
	if c := a.journal.ofThread(briefMask, t.tid); c != nil {
		unblocked = 0
		if err := a.undo(c); err != nil {
			return nil, err
		}
	}
	if err := t.dropSignals(h.forced); err != nil {
		return nil, err
	}
	for h.sp != 0 && t.sp() != h.sp && t.enteringHandler() {
		signal, err := t.leaveHandler()
		if err != nil {
			return owed, err
		}
		owed = append(owed, signal)
	}
	if a.arch != native && h.sp != 0 && t.sp() != h.sp { // its handler may return to code of ours
		a.leaveArenas()
		return nil, nil
	}
	if sig := cmp.Or(h.kept, h.signal); sig != 0 {
		owed = append(owed, owedSignal{sig, h.info})
	}
	switch {
	case h.hasRegs:
		t.raw, t.dirty = h.regs, true
	case h.forced&bit(unix.SIGTRAP) != 0 && a.hasTrap(t.trapAddr()):
		t.setPC(t.trapAddr())
	}
	err = t.leaveAgent(a.deserted, !h.hasRegs && h.forced&bit(unix.SIGSYS) != 0)
	t.abandonSplice()
	t.leavePad()
	t.passed = 0
	if h.entering && h.current && !t.redirected() { // the call has gone ahead with the program's own buffers
		t.Repaid()
	}
	err = errors.Join(err, t.mendCall(h.rest), a.undo(a.journal.ofThread(dispatch, t.tid)))
	return owed, errors.Join(err, t.unholdAfter(h), t.blockAgain(h.blocked, unblocked), t.flush())
}

// dropSignals takes away the SIGCONT that we have sent, and any of some faults that are still pending.
func (t *thread) dropSignals(forced uint64) error {
	text := statusText(t.tid)
	for _, sig := range signalsIn(signalSet(text, "SigPnd")&forced | signalSet(text, "ShdPnd")&bit(unix.SIGCONT)) {
		if status, err := t.stopFor(sig); err != nil || status != 0 {
			return cmp.Or(err, error(unix.ESRCH))
		}
	}
	return nil
}

func (a *abandoned) hasTrap(addr uint64) bool {
	c := cmp.Or(a.journal.of(stepTrap)[place{addr: addr}], a.journal.code(addr))
	return c != nil && string(c.after) == trap && a.intact(c)
}

// blockAgain undoes what the kernel has done to the mask to force some signals, by the rules of mendSignal.
func (t *thread) blockAgain(lastSeen, forced uint64) error {
	mask, err := t.mask()
	if err != nil {
		return err
	}
	t.blocked = mask
	if lastSeen&faults == mask&faults|forced || mask&faults|forced == faults {
		t.blocked |= forced
	}
	return t.setMask(t.blocked)
}

// unholdAfter is Unhold for a thread that may have been released into a system call that sets its mask.
func (t *thread) unholdAfter(h *heldThread) error {
	j := &t.process.journal
	switch {
	case j.ofThread(heldSignals, t.tid) == nil || h.hasRegs:
	case h.call == unix.SYS_RT_SIGRETURN:
		j.strike(heldSignals, place{tid: t.tid})
	case h.call == unix.SYS_RT_SIGPROCMASK && t.callNumber() == h.call: // it has told of, and changed, a mask of ours
		t.rewindSyscall(h.call)
	}
	return t.Unhold()
}

// mendCall gives the system call that the thread is leaving the end that it would have had, or has it go on.
func (t *thread) mendCall(rest transferState) error {
	p := t.process
	if rest.total != 0 && (t.pc() == rest.end || t.pc() == rest.end-syscallSize) {
		t.resumeTransfer(rest)
	}
	t.restoreArguments()
	err := t.repayLoans()
	if t.callNumber() >= 0 && t.result() == -int64(unix.EFAULT) && len(p.journal.of(pageGuard)) > 0 {
		t.rewindSyscall(t.callNumber())
	}
	t.noteSleep()
	t.noteCut()
	return err
}

// resumeTransfer gives a thread that is before or after the call for the rest the registers of the short count.
func (t *thread) resumeTransfer(state transferState) {
	r := &transfer{transferState: state}
	switch {
	case t.pc() != r.end:
		t.skipSyscall(r.number, 0)
	case t.arguments() != r.args:
		r.done += uint64(max(t.result(), 0))
	}
	t.setArguments(r.args)
	t.setResult(int64(r.done))
	if r.done < r.total {
		t.rest = r
	}
}

// restoreActions puts back the handlers that the proxy has taken, and those that the kernel has reset for a blocked signal.
func (a *abandoned) restoreActions() (err error) {
	wanted := maps.Clone(a.ignored)
	for sig, known := range a.actions {
		if !slices.ContainsFunc(a.threads, func(t *thread) bool { return t.blocked&bit(sig) != 0 }) {
			continue
		}
		now := a.ignored[sig]
		if now == nil {
			now = &sigaction{}
			err = errors.Join(err, a.act(sig, nil, now))
		}
		if word := a.arch.ABI.Ptr; a.handler(now) == byDefault && bytes.Equal(now[word:2*word], known[word:2*word]) {
			wanted[sig] = known
		}
	}
	for sig, action := range wanted {
		err = errors.Join(err, a.act(sig, action, nil))
	}
	return err
}

func (a *abandoned) act(sig unix.Signal, set, get *sigaction) error {
	t, err := a.helper()
	if err != nil {
		return err
	}
	return t.sigaction(sig, set, get, quietly)
}

// finishFunction lets a function that the user has called return, since it may hold a lock, and takes the thread back to where it was.
func (t *thread) finishFunction() (err error) {
	p := t.process
	c := p.journal.ofThread(functionCall, t.tid)
	if c == nil {
		return nil
	}
	if len(c.words) > 0 && p.Break(c.words[0]) == nil {
		patience := time.AfterFunc(3*time.Second, p.tracer.Wake)
		_ = t.runAlone(c.words[0]) // if it faults or does not end it is abandoned, as it would have been
		patience.Stop()
		p.tracer.woken.Store(false)
		err = p.Unbreak(c.words[0])
	}
	var before stopNote
	copy(bytesOf(&before), c.after)
	t.raw, t.fetched, t.dirty, t.signal, t.passed, t.rest = before.regs, true, true, 0, 0, nil
	return errors.Join(err, t.mendCall(before.rest), t.flush(), t.setVectors(c.before))
}

// redeliver has the thread take its signals when it goes on. Only the first keeps its sender.
func (t *thread) redeliver(owed []owedSignal) error {
	for i, s := range slices.Backward(owed) {
		if err := tkill(t.tid, s.signal); err != nil || i > 0 {
			continue
		}
		if status, err := t.stopFor(s.signal); err != nil || status != 0 {
			return err
		}
		t.signal = s.signal
		var info unix.Siginfo
		copy(bytesOf(&info), bytesOf(&s.info))
		if info.Signo == int32(s.signal) {
			return ptraceAt(unix.PTRACE_SETSIGINFO, t.tid, 0, unsafe.Pointer(&info))
		}
	}
	return nil
}

func (a *abandoned) inArena(addr uint64) bool {
	return slices.ContainsFunc(a.journal.list(arenaMap), func(c *change) bool { return addr-c.addr < c.size })
}

// leaveArenas keeps our memory as it is, for a thread that cannot be taken out of it.
func (a *abandoned) leaveArenas() {
	for _, c := range a.journal.list(overlay) {
		if a.inArena(c.addr) {
			a.journal.strike(c.kind, c.place)
		}
	}
	for _, c := range slices.Concat(a.journal.list(arenaMap), a.journal.list(scratchMap), a.journal.list(agentMap)) {
		a.journal.strike(c.kind, c.place)
	}
}

// reapClones has the process wait for a child that it had made for the tracer, and that is being killed.
func (a *abandoned) reapClones() {
	if len(a.journal.of(ownChild)) == 0 {
		return
	}
	pollUntil(time.Second, func() bool {
		t, err := a.helper()
		if err == nil {
			_, err = t.syscall(unix.SYS_WAIT4, math.MaxUint64, 0, unix.WCLONE|unix.WNOHANG, 0)
		}
		return err != nil
	})
}
