package record

import (
	"slices"
	"time"

	"github.com/cqct/cqct/internal/replay/log"
)

// A baton is the right to run the program's code. Tasks get it in the order in which they asked, so none starves.
// Processes that share writable memory share one.
type baton struct {
	members []*Recorder
	holder  *task
	queue   []*task

	since time.Time // when the holder first ran, or zero if it has yet to
	last  *Recorder // of the latest holder
	from  int       // where its log ended when its turn began
}

// wanted reports whether any task is waiting.
func (b *baton) wanted() bool { return len(b.queue) > 0 }

// contended reports whether any but one task could come to want it.
func (b *baton) contended() bool { return len(b.members) > 1 || len(b.members[0].tasks) > 1 }

// enqueue has a task wait for the baton.
func (b *baton) enqueue(t *task) {
	if t.waiting || t == b.holder {
		return
	}
	t.waiting = true
	b.queue = append(b.queue, t)
	switch {
	case b.holder == nil:
		b.pass()
	case len(b.queue) == 1 && !b.since.IsZero():
		b.holder.recorder.hurry()
	}
}

// pass takes the baton from any holder, and gives it to the next in the queue.
func (b *baton) pass() {
	if last := b.holder; last != nil {
		last.recorder.live.Turn(nil)
		last.recorder.disarm()
	}
	b.holder, b.since = nil, time.Time{}
	if !b.wanted() {
		return
	}
	b.holder, b.queue = b.queue[0], b.queue[1:]
	b.holder.waiting = false
	r := b.holder.recorder
	if b.last != r {
		b.endTurn()
		b.last, b.from = r, r.log.End()
	}
	r.live.Turn(b.holder.LiveTask)
}

// endTurn tells the other processes that the latest holder's has had a turn.
func (b *baton) endTurn() {
	const remembered = 64
	if b.last == nil {
		return
	}
	b.last.rememberShared()
	for _, other := range b.members {
		if s := &other.shared; other != b.last {
			s.turns = append(s.turns[max(len(s.turns)-remembered, 0):], b.lastTurn())
		}
	}
}

func (b *baton) lastTurn() log.Turn {
	return log.Turn{Pid: b.last.live.Pid(), From: b.from, To: b.last.log.End()}
}

// yield sends the holder to the back of the queue.
func (b *baton) yield() {
	t := b.holder
	b.pass()
	b.enqueue(t)
}

// start notes that the holder's slice has begun, unless it had.
func (b *baton) start() {
	if b.since.IsZero() {
		b.since = time.Now()
	}
}

// forget drops the tasks of one process.
func (b *baton) forget(r *Recorder) {
	b.queue = slices.DeleteFunc(b.queue, func(t *task) bool { return t.recorder == r })
	if r.holder() != nil {
		b.pass()
	}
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
		if err := member.watchShared(); err != nil {
			return err
		}
	}
	for _, t := range waiting {
		t.waiting = false
		own.enqueue(t)
	}
	return nil
}

// TakesTurnsWith reports whether two processes have been joined.
func (r *Recorder) TakesTurnsWith(other *Recorder) bool { return r.baton == other.baton }
