package replay

import (
	"time"

	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/target"
)

// A process that writes all over a large heap after a fork copies its pages in no order, at 3 to 7 µs each. Copying them into
// huge pages takes a fifth of that, makes the next fork a hundred times cheaper, and spares the program most misses of the TLB.
// Where that is not allowed, the checkpoint takes the copies instead, in order. The process then only has each page made writable again.

// An unsharing watches a process that shares its memory with a checkpoint, to see whether it spends its time on copying pages.
type unsharing struct {
	r          *Recording
	checkpoint *Checkpoint
	writer     target.Unsharer
	timer      *control.Timer

	faults    int           // at the last look
	looked    time.Time     // when that was
	quiet     time.Duration // for how long there have been few more
	pending   []target.Range
	collapses bool
}

// watchCopying starts one for the target's process.
func (r *Recording) watchCopying(c *Checkpoint) {
	const leastPages = 4096
	r.unsharing.stop()
	_, forked := c.Image.(target.Unsharer)
	writer, counts := r.t.Process.(target.Unsharer)
	if !forked || !counts || c.Borrowed || r.history.pages < leastPages {
		return
	}
	r.unsharing = &unsharing{r: r, checkpoint: c, writer: writer, faults: writer.Faults(), looked: time.Now(), collapses: writer.Collapses()}
	r.unsharing.lookAfter(lookEvery)
}

const lookEvery = 2 * time.Millisecond

func (u *unsharing) lookAfter(wait time.Duration) { u.timer = u.r.t.After(wait, u.look) }

// stop ends it. It may be nil.
func (u *unsharing) stop() {
	if u != nil {
		u.timer.Cancel()
	}
}

// look copies one run of pages, or sees whether any are worth it. If anything fails, the process goes on copying its pages itself.
func (u *unsharing) look() error {
	const busy, longest, scanCost = 100 * time.Microsecond, 250 * time.Millisecond, 50 * time.Nanosecond // for each fault, wait and page
	if u.checkpoint.Image == nil || u.r.t.Process != target.Process(u.writer) {
		return nil
	}
	if len(u.pending) > 0 {
		u.copyNext()
		return nil
	}
	before, took := u.faults, time.Since(u.looked)
	u.faults, u.looked = u.writer.Faults(), time.Now()
	if time.Duration(u.faults-before)*busy < took {
		u.quiet += took
		u.lookAfter(min(lookEvery+u.quiet/4, longest))
		return nil
	}
	u.quiet = 0
	u.pending, _ = u.writer.Scattered() // it may have ended
	if len(u.pending) > 0 {
		u.copyNext()
	} else {
		u.lookAfter(lookEvery + time.Duration(u.r.history.pages)*scanCost)
	}
	return nil
}

func (u *unsharing) copyNext() {
	start := time.Now()
	copied, err := u.copy(u.pending[0])
	if copied && !u.r.InPast() {
		u.r.history.unshared.cost += time.Since(start)
		u.r.history.unshared.pages += int(u.pending[0].Size / target.PageSize)
	}
	switch {
	case err != nil: // as before Linux 5.14
	case copied:
		u.pending = u.pending[1:]
		u.lookAfter(lookEvery / 4) // the program gets on a little
	default:
		u.lookAfter(lookEvery)
	}
}

// copy reports false if the process is not at a stop where it can.
func (u *unsharing) copy(run target.Range) (bool, error) {
	if u.collapses {
		if _, err := u.r.t.Threads(); err != nil { // which stops it
			return false, err
		}
		copied, err := u.writer.Collapse(run)
		if err == nil {
			return copied, nil
		}
		u.collapses = false // the program has forbidden huge pages, there are none to be had, or Linux is older than 6.1
	}
	return true, u.checkpoint.Image.(target.Unsharer).Unshare(run)
}

// copies is some pages that have been copied, and the time that this took.
type copies struct {
	pages int
	cost  time.Duration
}

// again returns what the same would cost another time. Memory that the machine has not used lately can be several times dearer, but the next copy is given that of an old checkpoint.
func (c copies) again() time.Duration { return min(c.cost, time.Duration(c.pages)*faultCost) }

const faultCost = 4 * time.Microsecond

// copies returns about what the real process has copied since the latest mark.
func (r *Recording) copies() copies {
	h := &r.history
	faults := min(r.source.Faults()-h.faults, h.pages)
	return copies{min(faults+h.unshared.pages, h.pages), faultCost*time.Duration(faults) + h.unshared.cost}
}

// RestartCost returns about what a long replay from a checkpoint costs, over the time that the program itself takes.
func (r *Recording) RestartCost() time.Duration {
	return 2*r.source.Cost() + max(r.history.before.cost, r.copies().cost)
}

// Rewritten returns about how many bytes the process writes to between two checkpoints.
func (r *Recording) Rewritten() int {
	return max(r.history.before.pages, r.copies().pages) * target.PageSize
}
