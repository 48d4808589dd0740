package race

import (
	"errors"
	"time"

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
		return ErrDeadlock
	})
}
