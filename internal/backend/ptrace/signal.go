//go:build linux && amd64

package ptrace

import (
	"bytes"
	"errors"
	"math"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/target"
)

// A trap, a step and a guard's fault are signals that the kernel forces on a thread. If one is blocked or ignored, the kernel first
// unblocks it and resets the program's handler, and keeps no note of that. So we must know both from before, and put them back.
//
// To see every change would take two stops at each system call. Instead they are noted whenever a thread stops anyway, and
// in the first system calls of a program, where nearly all handlers are set. What has changed unseen is inferred.

// signalState is what is known of the program's handlers for those signals.
type signalState struct {
	actions map[unix.Signal]*sigaction // nil until they have been asked for
	forced  int                        // how many such signals we have taken
	toLearn int                        // how many more stops in system calls are worth it
}

// A sigaction is the kernel's, in the program's layout. It starts with the handler.
type sigaction [32]byte

// The handlers that are none.
const byDefault, ignore = 0, 1

var ignoring = sigaction{ignore}

func (p *process) handler(action *sigaction) uint64 {
	return ctype.Uint(action[:p.arch.ABI.Ptr], false)
}

const startUpStops = 200

func bit(sig unix.Signal) uint64 { return 1 << (sig - 1) }

// learning reports whether threads are to stop in system calls, to see the program set its handlers. One breakpoint is the linker's.
func (p *process) learning() bool {
	return p.toLearn > 0 && (len(p.breaks) > 1 || len(p.splices) > 0 || len(p.watches) > 0)
}

// signalSet returns a field of the process's status, such as SigCgt.
func signalSet(status, key string) uint64 {
	set, _ := strconv.ParseUint(target.StatusField(status, key), 16, 64) // one that has gone has none
	return set
}

// disposition reports whether a signal has a handler, would kill the process, or would have been dropped but for us.
func (t *thread) disposition(sig unix.Signal) (caught, fatal, ignored bool) {
	text := statusText(t.tid)
	caught, fatal = target.Disposition(text, int(sig))
	if fatal && t.process.feignsIgnoring(sig) && !t.raised(sig) {
		return false, false, true
	}
	stops := sig >= unix.SIGSTOP && sig <= unix.SIGTTOU && signalSet(text, "SigIgn")&bit(sig) == 0
	return caught, fatal, !caught && !fatal && !stops && text != ""
}

// feignsIgnoring reports whether the program ignores a signal, though we may have made the kernel forget that.
func (p *process) feignsIgnoring(sig unix.Signal) bool {
	return sig == unix.SIGTRAP && len(p.journal.of(ignoredTrap)) > 0 || sig == unix.SIGSYS && len(p.journal.of(ignoredDispatch)) > 0
}

func (t *thread) noteMask() {
	if c := t.process.journal.ofThread(heldSignals, t.tid); c != nil {
		t.blocked = c.words[0]
	} else if mask, err := t.mask(); err == nil {
		t.blocked = mask
	}
}

// noteSignalCall is called at either end of a system call.
func (t *thread) noteSignalCall() {
	p, args := t.process, t.arguments()
	p.toLearn = max(p.toLearn-1, 0)
	asked := t.asksIgnored
	t.asksIgnored = 0
	switch sig := unix.Signal(args[0]); {
	case t.where == atExit && asked != 0 && t.result() == 0: // a trap of ours may have reset that
		_ = p.writeRaw(asked, ignoring[:p.arch.ABI.Ptr]) // the kernel has just written there
	case t.where == atExit && (t.callNumber() < 0 || t.isCall(unix.SYS_RT_SIGPROCMASK, false)): // sigreturn has no number by now
		t.noteMask()
	case t.where == atEntry && t.isCall(unix.SYS_RT_SIGACTION, false) && (sig == unix.SIGTRAP || sig == unix.SIGSEGV) && !t.guest:
		if p.feignsIgnoring(sig) {
			t.asksIgnored = args[2]
		}
		var action sigaction
		if args[1] != 0 && p.actions != nil && p.readRaw(args[1], action[:]) == nil {
			p.noteAction(sig, &action)
		}
	}
}

func (p *process) noteAction(sig unix.Signal, action *sigaction) {
	handler, at := p.handler(action), place{addr: uint64(sig)}
	delete(p.actions, sig)
	p.journal.strike(knownAction, at)
	if handler != byDefault && handler != ignore {
		p.actions[sig] = action
		p.journal.inform(change{kind: knownAction, place: at, after: action[:]})
	}
	switch {
	case sig != unix.SIGTRAP:
	case handler == ignore:
		p.journal.enter(change{kind: ignoredTrap})
	default:
		p.journal.strike(ignoredTrap, place{})
	}
}

// learnActions asks for the handlers before the process first runs with us.
func (p *process) learnActions() {
	if p.actions == nil && p.standsIn == 0 {
		p.actions = map[unix.Signal]*sigaction{}
		p.askActions(nil)
	}
}

// askActions has a thread, or with nil any, tell us the handlers that it has now. A confined one may not be able to.
func (p *process) askActions(t *thread) {
	text := statusText(p.member())
	p.noteIgnoredTrap(text)
	for _, sig := range []unix.Signal{unix.SIGTRAP, unix.SIGSEGV} {
		if signalSet(text, "SigCgt")&bit(sig) == 0 {
			continue
		}
		if t == nil {
			t, _ = p.helper()
		}
		action := &sigaction{}
		if t != nil && t.sigaction(sig, nil, action, stepped) == nil {
			p.noteAction(sig, action)
		}
	}
}

// noteIgnoredTrap must come before our first trap or step in a process whose status has the given text.
func (p *process) noteIgnoredTrap(status string) {
	if signalSet(status, "SigIgn")&bit(unix.SIGTRAP) != 0 {
		p.journal.enter(change{kind: ignoredTrap})
	}
}

// sigaction has the thread set or get an action.
func (t *thread) sigaction(sig unix.Signal, set, get *sigaction, manner callManner) error {
	const maskSize = 8
	if set != nil {
		get = new(*set)
	}
	return t.withStack(get[:], func(addr uint64) error {
		args := []uint64{uint64(sig), 0, addr, maskSize}
		if set != nil {
			args[1], args[2] = addr, 0
		}
		_, err := t.syscallBy(manner, unix.SYS_RT_SIGACTION, args...)
		return err
	})
}

// mendSignal puts back what the kernel has changed to force a signal of our making on the thread.
func (t *thread) mendSignal(sig unix.Signal) error {
	p := t.process
	if p.standsIn != 0 {
		return nil
	}
	p.forced++
	occasion := p.forced&(p.forced-1) == 0
	if t.maskSeen && t.blocked&bit(sig) == 0 && !occasion { // as for a busy thread, which is pinned
		return nil
	}
	mask, err := t.mask()
	if err != nil {
		return err
	}
	own := mask
	if c := p.journal.ofThread(heldSignals, t.tid); c != nil {
		own = c.words[0] &^ bit(sig)
	}
	// Among the signals of faults the kernel's doing is the only difference, or the thread has blocked all the others.
	seen := t.blocked&faults == own&faults|bit(sig)
	likely := t.blocked != own && own|bit(sig)|^uint64(faults) == math.MaxUint64
	action := p.actions[sig]
	reset := action != nil && (seen || likely || occasion) && signalSet(statusText(t.tid), "SigCgt")&bit(sig) == 0
	if action != nil && !reset && len(p.threads) == 1 { // no other thread can have put the handler back
		seen = false
	}
	t.blocked, t.maskSeen = own, true
	if seen || likely && (reset || action == nil) {
		t.blocked |= bit(sig)
		if err := t.setMask(mask | bit(sig)); err != nil {
			return err
		}
	}
	switch {
	case t.guest:
	case reset && (seen || likely):
		_ = t.sigaction(sig, action, nil, stepped) // a confined thread cannot
	case reset:
		t.mendUnseen(sig, action)
	case occasion && p.actions != nil:
		p.askActions(t)
	}
	return nil
}

// mendUnseen deals with a handler that has gone without our seeing why. The kernel changes nothing else
// of an action, and the program would have. Then the signal was blocked.
func (t *thread) mendUnseen(sig unix.Signal, action *sigaction) {
	p, now := t.process, &sigaction{}
	if t.sigaction(sig, nil, now, stepped) != nil {
		return
	}
	if word := p.arch.ABI.Ptr; !bytes.Equal(now[word:2*word], action[word:2*word]) {
		p.noteAction(sig, now)
		return
	}
	_ = t.sigaction(sig, action, nil, stepped) // it has just made such a call
}

// ignoreTrapAgain is the last call that we have a process make, since the step of any other would undo it.
func (p *process) ignoreTrapAgain() error {
	if signalSet(statusText(p.member()), "SigCgt")&bit(unix.SIGTRAP) != 0 {
		return nil
	}
	for _, t := range slices.Clone(p.threads) {
		if t.ready() == nil {
			if err := t.sigaction(unix.SIGTRAP, &ignoring, nil, quietly); !errors.Is(err, errConfined) {
				return err
			}
		}
	}
	return nil
}
