//go:build linux && amd64

package ptrace

import (
	"slices"

	"golang.org/x/sys/unix"

	"github.com/cqct/cqct/internal/target"
)

// A signal may keep the instruction whose hit has been reported from running. When the thread comes back to it, that is no new hit.
// With no handler it comes straight back, with the same registers. A handler may change those, or never return, so its sigreturn is waited for.

// repeats is what a thread knows of such hits.
type repeats struct {
	owed []registers // of those that it will come straight back to

	handled  []resumption // of those whose handlers have been entered
	patience int          // for how many more stops at system calls to wait for one of those
}

// A resumption is where a handler will return to.
type resumption struct{ pc, sp uint64 }

// maxRepeats bounds each list.
const maxRepeats = 16

// owe notes that the thread must take a signal before the instruction whose hit was reported.
func (t *thread) owe() {
	t.owed, t.passed = append(t.owed[max(len(t.owed)+1-maxRepeats, 0):], t.signature()), 0
}

// forgive undoes owe, for a signal that is not to be taken now after all.
func (t *thread) forgive() {
	if t.repays() {
		t.passed = t.pc()
	}
}

// repays reports whether this hit is one that the thread owes.
func (t *thread) repays() bool {
	i := slices.Index(t.owed, t.signature())
	if i >= 0 {
		t.owed = t.owed[:i]
	}
	return i >= 0
}

// noteHandler is called as the signal at hand is delivered. A recording notes every instruction that has faulted, since a replay may have a breakpoint there.
func (t *thread) noteHandler() {
	const patience = 2000
	p := t.process
	if t.signal == 0 || !t.caught || !t.fetched {
		return
	}
	here := resumption{t.pc(), t.sp()}
	t.handled = slices.DeleteFunc(t.handled, func(r resumption) bool { return r == here })
	if t.repays() || p.recorded && p.breaks[here.pc] == nil && t.hasAttempted() {
		t.handled, t.patience = append(t.handled[max(len(t.handled)+1-maxRepeats, 0):], here), patience
	}
}

// hasAttempted reports whether the signal at hand is a fault of the instruction at the pc, and not of fetching that.
func (t *thread) hasAttempted() bool {
	info := t.Siginfo()
	if info == nil || !t.raised(t.signal) {
		return false
	}
	switch t.signal {
	case unix.SIGSEGV, unix.SIGBUS:
		return info.Addr != t.pc()
	case unix.SIGILL, unix.SIGFPE:
		return true
	}
	return false
}

// awaitHandlers is called at each stop at a system call, with whether that is the end of a sigreturn.
func (t *thread) awaitHandlers(returned bool) {
	p, i := t.process, slices.Index(t.handled, resumption{t.pc(), t.sp()})
	switch {
	case returned && i >= 0:
		t.handled, t.passed = slices.Delete(t.handled, i, i+1), t.pc()
		if p.breaks[t.pc()] != nil && !t.stepping { // a step may be waiting to get back there
			p.queue(target.Stop{Kind: target.Trap, Thread: t, Addr: t.pc(), Repeat: true})
		}
	case p.recorded: // it stops at every call anyway
	case t.patience > 0:
		t.patience--
	default: // they have jumped out
		t.handled = nil
	}
}
