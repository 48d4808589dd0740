package record

import (
	"slices"
	"time"

	"github.com/cqct/cqct/internal/linux/syscalls"
)

// Of the processes that take turns, only the one that ran last can have the baton lent to its agent. It may keep that
// for a short while after another has come to want it, but its agent then makes no call that is meant to wait.
// Any other call may block too, unseen. A process that wastes its turn so is refused that favour more and more often.

// grace is how long that is.
const grace = slice / 2

// A favour is the state of letting a process's agent go on while another process waits.
type favour struct {
	refusals int // that are still to come
	penalty  int // how many there were last time
}

// borrower returns the process whose agent has the baton, or nil.
func (b *baton) borrower() *Recorder {
	if b.last != nil && b.last.baton == b && b.last.live.Lent() {
		return b.last
	}
	return nil
}

// keepsWaiting reports whether a task of another process is in the queue.
func (r *Recorder) keepsWaiting() bool {
	return slices.ContainsFunc(r.baton.queue, func(t *task) bool { return t.recorder != r })
}

// mayBorrow reports whether the agent may have the baton, as far as other processes are concerned.
func (r *Recorder) mayBorrow() bool {
	b := r.baton
	return b.last == r && (!r.keepsWaiting() || !b.graceEnd.IsZero() && !passed(b.graceEnd))
}

// goesOnWith reports whether the agent may make the holder's call, and those that follow, while only other processes wait.
func (r *Recorder) goesOnWith(c *syscalls.Plain) bool {
	own := func(t *task) bool { return t.recorder == r }
	return !slices.ContainsFunc(r.baton.queue, own) && !c.Waits && r.grantGrace()
}

// grantGrace starts that, unless it has begun in this turn, and reports whether there is any left.
func (r *Recorder) grantGrace() bool {
	b, f := r.baton, &r.delegation.favour
	if f.refusals > 0 {
		f.refusals--
		return false
	}
	if b.graceEnd.IsZero() {
		b.graceEnd = time.Now().Add(grace)
		f.penalty = max(f.penalty-1, 0)
	}
	r.wakeAt(b.graceEnd)
	return !passed(b.graceEnd)
}

// askBack is called when another process wants the baton that the agent has.
func (r *Recorder) askBack() {
	if !r.grantGrace() || !r.live.Hasten() {
		r.live.Reclaim()
	}
}

// endGrace takes the baton from the agent if its time is up, and otherwise sees that this is called again.
func (r *Recorder) endGrace() {
	const least, most = 32, 8192
	b, f := r.baton, &r.delegation.favour
	switch {
	case r.away || b.last != r || b.holder != nil || !b.wanted():
	case !r.live.Lent():
		b.pass()
	case !passed(b.graceEnd):
		r.wakeAt(b.graceEnd)
	case r.live.Hasten():
		r.live.Reclaim()
	default:
		f.penalty = min(2*f.penalty+least, most)
		f.refusals = f.penalty
		r.live.Reclaim()
	}
}
