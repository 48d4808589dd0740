package replay

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/replay/log"
	"github.com/cqct/cqct/internal/target"
)

// Limits on a recording. Past one, the oldest history is dropped.
const (
	MaxLog  = 1 << 30 // bytes
	maxKept = 256     // checkpoints that the log itself needs

	// Marks are thinned to this many, or to as many as would fit in this much memory if they shared none.
	maxMarks, markRoom = 24, 2 << 30
)

// ErrForgotten is the error for a checkpoint that has been dropped.
var ErrForgotten = fmt.Errorf("that part of the history has been dropped: a recording keeps %d MB of input, %d signals and calls that need a checkpoint of their own, and the checkpoints that fit in memory",
	MaxLog>>20, maxKept)

// A history is the checkpoints from which a replay can start.
type history struct {
	marks  []*Checkpoint
	serial int
	last   *Checkpoint // of just before the process ended
	stale  bool        // the user has changed the process since the latest mark
	ticker *control.Timer
	began  time.Time

	roomTimer *control.Timer
	short     bool // memory is running out

	waiting func() error // cancels a mark that waits for a quiet place

	// At the latest mark: when that was, how many faults the process had had, and how many pages.
	marked        time.Time
	faults, pages int

	unshared copies // in whole runs of pages, since then
	before   copies // all of those between the last two marks
}

// A Checkpoint is a moment of the program's run, with a copy of the process as it was then.
type Checkpoint struct {
	*log.Checkpoint
	Made time.Time // if it is of the real process

	serial int  // its place among the marks, or 0
	saved  bool // its memory is in a file, and costs nothing to keep
	splits int  // how often the interval after it has been split
}

// Close releases the copy. It may be nil, or closed already.
func (c *Checkpoint) Close() error {
	if c == nil {
		return nil
	}
	return c.Checkpoint.Close()
}

// Fork returns a checkpoint of the stopped target as it is now, which the caller must close.
func (r *Recording) Fork() (*Checkpoint, error) {
	if !r.InPast() {
		if err := r.source.CatchUp(); err != nil {
			return nil, err
		}
		c, err := r.source.Checkpoint()
		return &Checkpoint{Checkpoint: c, Made: time.Now()}, err
	}
	c, err := r.player.Moment()
	if err != nil {
		return nil, err
	}
	c.At.Trap = r.source.Resumes(c.At.PC)
	made := &Checkpoint{Checkpoint: c}
	if err := c.Own(); err != nil {
		return made, err
	}
	r.watchCopying(made)
	return made, nil
}

// Mark adds a checkpoint of the present to the history.
func (r *Recording) Mark() (*Checkpoint, error) {
	h := &r.history
	if h.stale {
		if err := r.recorder.Changed(); err != nil {
			return nil, err
		}
	}
	r.passStarts()
	c, err := r.Fork()
	if err != nil {
		return nil, err
	}
	h.serial++
	if h.began.IsZero() {
		h.began = time.Now()
	}
	h.before, h.unshared = r.copies(), copies{}
	h.marked, h.faults, h.pages = time.Now(), r.source.Faults(), int(r.source.Process().Resident()/target.PageSize)
	c.serial, h.marks = h.serial, append(h.marks, c)
	r.watchCopying(c)
	r.watchRoom()
	if h.stale {
		h.stale = false
		err = r.Forget(c)
	}
	return c, errors.Join(err, r.thin())
}

// markProgram goes on recording after an exec.
func (r *Recording) markProgram() error {
	if r.companion {
		return r.Close()
	}
	if !r.keepsPast() {
		return r.source.CatchUp()
	}
	_, err := r.Mark()
	return err
}

// markEnd is called when the program may be about to end.
func (r *Recording) markEnd() error {
	r.noteEnding()
	if r.Ending != nil {
		r.Ending()
	}
	h := &r.history
	if !r.Travel {
		return nil
	}
	if err := h.last.Close(); err != nil {
		return err
	}
	last, err := r.Fork()
	if errors.Is(err, target.ErrNoCopy) {
		last, err = &Checkpoint{Checkpoint: r.source.Outline()}, nil
	}
	h.last = nil
	if err == nil && (last.Image != nil || last.At.Kind != log.AtState) {
		h.last = last
	}
	return r.cutOn(err)
}

// noteKill keeps the moment at which the process was killed without warning, if that was in a system call.
func (r *Recording) noteKill(stop target.Stop) error {
	const sigkill = 9
	h := &r.history
	if stop.Signal != sigkill && h.last != nil {
		return nil
	}
	err := h.last.Close()
	h.last = nil
	if now := r.source.Outline(); now.At.Kind != log.AtState {
		h.last = &Checkpoint{Checkpoint: now}
	}
	return err
}

// First returns the start of the history.
func (r *Recording) First() *Checkpoint { return r.history.marks[0] }

// Has reports whether the history still goes from a checkpoint to the present.
func (r *Recording) Has(c *Checkpoint) bool { return c.Image != nil && !r.history.stale }

// Due reports whether it is time for another mark. Most of the cost of one comes later, as the program copies the
// pages that it writes to. That is kept to a small part of the time too, though early on to a larger one, or a short run would have to be replayed whole.
func (r *Recording) Due() bool {
	const share, earlyShare = 10, 2
	h := &r.history
	since := time.Since(h.marked)
	if since < r.Interval() || r.Every != 0 {
		return since >= r.Interval()
	}
	copied := r.copies()
	return since-copied.cost >= min(share*copied.again(), max(earlyShare*copied.again(), h.marked.Sub(h.began)))
}

// Interval returns how long to run at least between marks, for making them to cost little.
func (r *Recording) Interval() time.Duration {
	if r.Every != 0 {
		return max(r.Every, 4*r.source.Cost())
	}
	return max(50*time.Millisecond, 100*r.source.Cost())
}

// WhenFindable calls do, from inside a run, at the next moment that a replay can find again cheaply. The process is then stopped, or asleep.
func (r *Recording) WhenFindable(do func() error) error {
	if r.source.Asleep() {
		return do()
	}
	r.request(do)
	return nil
}

func (r *Recording) request(do func() error) {
	r.requests.ofUser = do
	r.source.WhenFindable(r.requests.serve)
}

func (r *Recording) markLater() {
	r.history.ticker = r.t.After(r.Interval(), func() error {
		r.markLater()
		if r.InPast() || r.Every == 0 && !r.Due() {
			return nil
		}
		return r.markQuietly(func() error {
			_, err := r.Mark()
			if errors.Is(err, target.ErrNoCopy) {
				return nil
			}
			return err
		})
	})
}

// thin drops the marks whose loss leaves the smallest gap for its age. The first of each program stays.
func (r *Recording) thin() (err error) {
	h := &r.history
	worth := func(i int) float64 {
		gap := float64(h.marks[i+1].serial-h.marks[i-1].serial) / float64(h.serial-h.marks[i+1].serial+1)
		if h.marks[i].Program != h.marks[i-1].Program {
			return gap + float64(h.serial)
		}
		return gap
	}
	held := len(slices.DeleteFunc(slices.Clone(h.marks), func(c *Checkpoint) bool { return c.saved }))
	for ; held > 3 && held > min(maxMarks, markRoom/(h.pages*target.PageSize+1)); held-- {
		least := 0
		for i := 1; i < len(h.marks)-1; i++ {
			if !h.marks[i].saved && (least == 0 || worth(i) < worth(least)) {
				least = i
			}
		}
		err = errors.Join(err, h.marks[least].Close())
		h.marks = slices.Delete(h.marks, least, least+1)
	}
	return err
}

// Drop closes a mark that is not the first.
func (r *Recording) Drop(c *Checkpoint) error {
	h := &r.history
	i := slices.Index(h.marks, c)
	if i <= 0 {
		return nil
	}
	h.marks = slices.Delete(h.marks, i, i+1)
	return c.Close()
}

// Forget drops the history before a mark.
func (r *Recording) Forget(from *Checkpoint) (err error) {
	h := &r.history
	for ; h.marks[0] != from; h.marks = h.marks[1:] {
		err = errors.Join(err, h.marks[0].Close())
	}
	return errors.Join(err, r.dropBefore(from.Pos))
}

func (r *Recording) forgetAll() error { return errors.Join(r.forgetMarks(), r.log.Drop(r.log.End())) }

func (r *Recording) forgetMarks() error {
	h := &r.history
	h.ticker.Cancel()
	h.roomTimer.Cancel()
	r.unsharing.stop()
	err := errors.Join(h.stopWaiting(), h.last.Close())
	for _, c := range h.marks {
		err = errors.Join(err, c.Close())
	}
	h.marks, h.last, h.short = nil, nil, false
	if r.rerun != nil {
		r.rerun.starts = 0
	}
	return err
}

// trim keeps the history within its limits, and starts it afresh after a change.
func (r *Recording) trim() error {
	h := &r.history
	if err := r.passOn(); err != nil || !r.keepsPast() {
		return err
	}
	if err := r.makeRoom(); err != nil {
		return err
	}
	if r.Filled != nil {
		r.Filled(max(float64(r.log.Size())/MaxLog, float64(r.log.Kept())/maxKept))
	}
	for h.stale || r.log.Size() > MaxLog || r.log.Kept() > maxKept {
		if h.stale || len(h.marks) == 1 {
			if _, err := r.Mark(); err != nil {
				return err
			}
		}
		if err := r.Forget(h.marks[min(1, len(h.marks)-1)]); err != nil {
			return err
		}
	}
	return nil
}

// Resident returns how many bytes of memory the process had at the latest mark.
func (r *Recording) Resident() int { return r.history.pages * target.PageSize }
