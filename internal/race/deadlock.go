package race

import (
	"cmp"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/replay/log"
	"github.com/cqct/cqct/internal/target"
	"github.com/cqct/cqct/internal/triage"
)

// ErrDeadlock ends the run of a try whose Deadlock has been set.
var ErrDeadlock = errors.New("the program is in a deadlock")

// A deadlockWatch is what is known of a process's waits.
type deadlockWatch struct {
	waits    string
	since    time.Time // they have been the same
	examined bool
}

// watchForDeadlock looks at a process's waits for as long as it runs. If nothing could end them it is examined at once, and otherwise once they have lasted.
func (t *Try) watchForDeadlock(p *process) {
	const every, lasting = 25 * time.Millisecond, 750 * time.Millisecond
	p.target.After(every, func() error {
		tape := p.target.Tape()
		if tape == nil || t.Deadlock != nil {
			return nil
		}
		t.watchForDeadlock(p)
		if tape.InPast() {
			return nil
		}
		waits, forever := p.target.Process.(target.Sleeper).Waits()
		if waits != p.waits {
			p.deadlockWatch = deadlockWatch{waits: waits, since: time.Now()}
			return nil
		}
		if waits == "" || !forever && (p.examined || time.Since(p.since) < lasting) {
			return nil
		}
		p.examined = true
		c, err := triage.Examine(p.target)
		if err != nil || c.Cause != triage.Deadlock && !forever {
			return nil //nolint:nilerr // it has ended meanwhile
		}
		t.Deadlock = &c.Report
		if c.Cause == triage.Deadlock {
			t.waiters = t.lockWaiters(p.target)
		}
		return ErrDeadlock
	})
}

// lockWaiters returns the calls of the threads that hold a mutex and wait for a lock, in the order in which they were made.
func (t *Try) lockWaiters(in *control.Target) (all []Access) {
	locking := func(c control.Call) bool {
		return strings.Contains(c.Function, "pthread") && strings.Contains(c.Function, "lock")
	}
	for _, th := range slices.SortedFunc(slices.Values(t.order), func(a, b *thread) int { return cmp.Compare(a.turn, b.turn) }) {
		thread := threadOf(in, th.id)
		if thread == nil {
			continue
		}
		regs, err := thread.Regs()
		if err != nil {
			continue
		}
		wait := &access{touch: touch{Range: target.Range{Addr: regs.Values[log.RDI]}, writes: true}, thread: th.number, target: in}
		if a := describe(wait, thread, &instruction{call: waitsCall}); a != nil && len(a.Locks) > 0 && slices.ContainsFunc(a.Stack, locking) {
			all = append(all, *a)
		}
	}
	return all
}
