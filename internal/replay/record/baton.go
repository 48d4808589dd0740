package record

import (
	"slices"
	"time"

	"github.com/cqct/cqct/internal/replay/log"
)

// A baton is the right to run the program's code. Processes that share writable memory share one.
//
// It goes to the waiting task that has run least, so none starves, and one that mostly sleeps need not wait
// out a busy one's slice at each of its system calls. Sleep earns credit for no more than a slice.
type baton struct {
	members []*Recorder
	holder  *task
	queue   []*task

	since   time.Time     // when the holder first ran, or zero if it has yet to
	floor   time.Duration // how long the latest holder had run
	last    *Recorder     // of the latest holder
	expired int           // how many turns have run out
	from    int           // where its log ended when its turn began

	graceEnd time.Time // when that process's agent is to give way to the others, or zero

	// Under a schedule:
	stirred    bool          // a call has been made that may have woken a task
	usedBefore time.Duration // the CPU time of the holder's process when its turn began
	overdue    bool          // it has used a turn's worth since
}

// Two busy tasks take turns of slice at first, and up to four times that once they have had many. No turn is cut shorter than leastTurn, which is also what yielding costs.
const slice, leastTurn = 4 * time.Millisecond, 300 * time.Microsecond

// wanted reports whether any task is waiting.
func (b *baton) wanted() bool { return len(b.queue) > 0 }

// next returns the place in the queue of the task that has run least or ranks highest, and of equals the one that has waited longest.
func (b *baton) next() int {
	best := 0
	for i, t := range b.queue {
		if t.precedes(b.queue[best]) {
			best = i
		}
	}
	return best
}

func (t *task) precedes(other *task) bool {
	if s := t.recorder.Schedule; s != nil {
		return s.Rank(t.ID()) > s.Rank(other.ID())
	}
	return t.ran < other.ran
}

// expiry returns when the holder's turn ends, or zero if it has not begun or nobody waits.
func (b *baton) expiry() time.Time {
	if !b.wanted() || b.since.IsZero() {
		return time.Time{}
	}
	if b.holder.recorder.Schedule != nil {
		return b.scheduledExpiry()
	}
	const perStep = 16
	next, lead := b.queue[b.next()], slice/2
	if next.outrun {
		lead *= time.Duration(min(1+b.expired/perStep, 4))
	}
	return b.since.Add(max(next.ran+lead-b.holder.ran, leastTurn))
}

// used returns how long the holder has run in this turn.
func (b *baton) used() time.Duration {
	if b.since.IsZero() {
		return 0
	}
	return time.Since(b.since)
}

// contended reports whether any but one task could come to want it.
func (b *baton) contended() bool { return len(b.members) > 1 || len(b.members[0].tasks) > 1 }

// enqueue has a task wait for the baton.
func (b *baton) enqueue(t *task) {
	if t.waiting || t == b.holder {
		return
	}
	t.waiting, t.ran = true, max(t.ran, b.floor+b.used()-slice)
	b.queue = append(b.queue, t)
	b.serve()
}

// serve gives the baton to a task that waits, or sets about getting it back.
func (b *baton) serve() {
	switch borrower := b.borrower(); {
	case !b.wanted():
	case borrower != nil:
		borrower.askBack()
	case b.holder == nil:
		b.pass()
	case !b.since.IsZero():
		b.holder.recorder.hurry()
	}
}

// drop takes the baton from any holder.
func (b *baton) drop() {
	if last := b.holder; last != nil {
		last.ran += b.used()
		b.floor = max(b.floor, last.ran-slice)
		last.recorder.live.Turn(nil)
		last.recorder.disarm()
	}
	b.holder, b.since = nil, time.Time{}
}

// pass is drop, and gives it to the next in the queue.
func (b *baton) pass() {
	b.drop()
	if !b.wanted() {
		return
	}
	i := b.next()
	b.holder = b.queue[i]
	b.queue = slices.Delete(b.queue, i, i+1)
	b.holder.outrun = false
	b.holder.waiting, b.floor = false, max(b.floor, b.holder.ran)
	r := b.holder.recorder
	if b.last != r {
		b.endTurn()
		b.last, b.from, b.graceEnd = r, r.log.End(), time.Time{}
	}
	r.live.Turn(b.holder.LiveTask)
}

// seize gives the baton, which nobody holds, to a task that has come by it in the agent.
func (b *baton) seize(t *task) {
	b.holder, b.since = t, time.Now()
	t.ran = max(t.ran, b.floor)
}

// endTurn tells the other processes that the latest holder's has had a turn.
func (b *baton) endTurn() {
	if b.last == nil {
		return
	}
	b.last.rememberShared()
	for _, other := range b.members {
		if s := &other.shared; other != b.last {
			s.noteTurn(b.lastTurn())
		}
	}
}

func (b *baton) lastTurn() log.Turn {
	return log.Turn{Pid: b.last.live.Pid(), From: b.from, To: b.last.log.End()}
}

// yield gives another task a turn, and has the holder wait for its next.
func (b *baton) yield() {
	t := b.holder
	t.ran += max(leastTurn-b.used(), 0)
	b.pass()
	b.enqueue(t)
}

// start notes that the holder's slice has begun, unless it had.
func (b *baton) start() {
	if !b.since.IsZero() {
		return
	}
	b.since = time.Now()
	if r := b.holder.recorder; r.Schedule != nil {
		b.usedBefore, b.overdue = r.cpuTime(), false
	}
}

// forget drops the tasks of one process.
func (b *baton) forget(r *Recorder) {
	b.queue = slices.DeleteFunc(b.queue, func(t *task) bool { return t.recorder == r })
	if r.holder() != nil {
		b.drop()
	}
	b.serve()
}

// leave gives a process a baton of its own, which nobody holds.
func (b *baton) leave(r *Recorder) {
	b.forget(r)
	b.members = slices.DeleteFunc(b.members, func(o *Recorder) bool { return o == r })
	r.baton = &baton{members: []*Recorder{r}}
}

// Join has two stopped processes, and all that take turns with either, take turns from now on.
// The holder of the other's baton must be at a moment that can be found again.
func (r *Recorder) Join(other *Recorder) error {
	own, theirs := r.baton, other.baton
	if own == theirs {
		return nil
	}
	for _, b := range []*baton{own, theirs} {
		if borrower := b.borrower(); borrower != nil {
			_, _ = borrower.t.Threads() // which stops it, if it has not ended
		}
	}
	waiting := theirs.queue
	theirs.queue = nil
	if t := theirs.holder; t != nil {
		if err := t.recorder.pauseAnywhere(t); err != nil {
			return err
		}
		theirs.pass()
		if t.call == nil {
			waiting = slices.Insert(waiting, 0, t)
		}
	}
	for _, member := range theirs.members {
		member.baton = own
	}
	own.members = append(own.members, theirs.members...)
	for _, member := range own.members {
		member.live.Join(r.live)
		if err := member.watchShared(); err != nil {
			return err
		}
	}
	for _, t := range waiting {
		t.waiting, t.ran = false, own.floor
		own.enqueue(t)
	}
	return nil
}

// TakesTurnsWith reports whether two processes have been joined.
func (r *Recorder) TakesTurnsWith(other *Recorder) bool { return r.baton == other.baton }
