//go:build linux && amd64

package ptrace

import (
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/cqct/cqct/internal/target"
)

// Signal implements target.LiveTask, as do the exported methods below.
func (t *thread) Signal() target.SignalFacts {
	const fromTimer = -2
	code, ticks := t.signalCode(), t.signal == unix.SIGALRM || t.signal == unix.SIGVTALRM || t.signal == unix.SIGPROF
	return target.SignalFacts{
		Caught: t.caught && t.signal != 0, Fault: t.signal != 0 && t.raised(t.signal), Timer: code == fromTimer || ticks && code == fromKernel,
		AfterHit: slices.Contains(t.owed, t.signature()),
	}
}

func (t *thread) Pending() bool {
	const shared = 1
	pending := append(t.pendingSignals(0), t.pendingSignals(shared)...)
	if len(pending) == 0 {
		return false
	}
	mask, err := t.mask()
	return err == nil && slices.ContainsFunc(pending, func(i unix.Siginfo) bool { return mask>>(i.Signo-1)&1 == 0 })
}

// Hold relies on the kernel, which queues a signal again if it is blocked by the time that the thread goes on.
func (t *thread) Hold() error {
	t.forgive()
	return t.block(^uint64(faults) | bit(t.signal))
}

// holdUntilCall keeps signals from a thread that we have taken back to before its system call. A timer could otherwise
// ring during each checkpoint that is made there, and the call would never be made.
func (t *thread) holdUntilCall() error {
	if !t.rewound || t.signal != 0 || !t.atCall() || t.process.breaks[t.pc()] != nil {
		return nil
	}
	return t.block(^uint64(faults))
}

func (t *thread) endRewind() {
	if t.rewound {
		t.rewound = false
		_ = t.Unhold() // it may have been killed
	}
}

// block adds to the thread's mask until Unhold.
func (t *thread) block(signals uint64) error {
	mask, err := t.mask()
	if err != nil {
		return err
	}
	if j := &t.process.journal; j.ofThread(heldSignals, t.tid) == nil {
		j.enter(change{kind: heldSignals, place: place{tid: t.tid}, words: []uint64{mask}})
	}
	return t.setMask(mask | signals)
}

func (t *thread) Unhold() error {
	p := t.process
	return p.undo(p.journal.ofThread(heldSignals, t.tid))
}

func (t *thread) mask() (mask uint64, err error) {
	err = ptraceAt(unix.PTRACE_GETSIGMASK, t.tid, 8, unsafe.Pointer(&mask))
	return mask, err
}

func (t *thread) setMask(mask uint64) error {
	return ptraceAt(unix.PTRACE_SETSIGMASK, t.tid, 8, unsafe.Pointer(&mask))
}

func (t *thread) Deliver() (entered bool, err error) {
	if err := t.prepareDelivery(); err != nil {
		return false, ignoreGone(err)
	}
	t.noteHandler()
	sig := t.signal
	t.maskSeen = false
	t.signal, t.passed, t.spoils, t.fetched, t.where = 0, 0, false, false, atSignal
	if err := ptrace(unix.PTRACE_SINGLESTEP, t.tid, 0, uintptr(sig)); err != nil {
		return false, ignoreGone(err)
	}
	status, err := t.await()
	if err != nil {
		return false, ignoreGone(err)
	}
	entered = status.StopSignal() == unix.SIGTRAP && status>>16 == 0
	if entered {
		err = t.fetch()
	} else {
		err = t.report(status)
	}
	if err != nil || !t.canCall() {
		return false, ignoreGone(err)
	}
	if err := t.setGuards(true); err != nil {
		return false, err
	}
	if entered && t.stepping {
		t.stepped(true)
	}
	return entered, nil
}

func (t *thread) prepareDelivery() error {
	if err := t.settle(); err != nil {
		return err
	}
	if t.spoils {
		if err := t.process.undivertRange(t.pc(), 0); err != nil {
			return err
		}
	}
	if err := t.setGuards(false); err != nil {
		return err
	}
	return t.flush()
}
