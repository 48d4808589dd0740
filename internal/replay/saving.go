package replay

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/replay/log"
	"github.com/cqct/cqct/internal/replay/saved"
	"github.com/cqct/cqct/internal/target"
)

// Events are written this often, or when they take this many bytes. So little is lost if we are killed.
const flushEvery, flushAt = 250 * time.Millisecond, 1 << 20

// A replay can start from a checkpoint about this often, if the archive can afford those.
const startEvery = time.Second

// saving is the state of writing a process's log to an archive as it grows.
type saving struct {
	*archive
	number  int // of the process, in the file
	written int // events
	size    int // of the log, when they had been
	modules int // of those that the recording has seen

	ticker    *control.Timer
	lastStart time.Time

	// last is how the process will have ended if it does no more.
	last   *saved.Ending
	lastID log.CheckpointID
}

func (r *Recording) startSaving(a *archive, birth saved.Birth) error {
	c, err := r.Fork()
	if err != nil {
		return err
	}
	birth.Pid = r.live.Pid()
	r.saving = &saving{archive: a, number: a.Process(birth), written: c.Pos, lastStart: time.Now()}
	r.saveModules()
	_, err = a.Checkpoint(r.saving.number, saved.ForStart, c.Checkpoint)
	r.saveLater()
	return errors.Join(err, c.Close())
}

func (r *Recording) saveLater() {
	s := r.saving
	s.ticker = r.t.After(flushEvery, func() error {
		r.saveLater()
		if r.InPast() {
			return nil
		}
		r.flush()
		if time.Since(s.lastStart) >= startEvery && s.affords(r.live.Resident()) {
			r.requests.ofSaving = r.saveStart
			r.source.WhenFindable(r.requests.serve)
		}
		return nil
	})
}

// saveStart writes a checkpoint of the present. If it cannot, a replay only has further to go.
func (r *Recording) saveStart() error {
	s := r.saving
	if s == nil {
		return nil
	}
	defer s.charge(time.Now())
	s.lastStart = time.Now()
	c, err := r.Fork()
	if err != nil {
		return nil //nolint:nilerr // see above
	}
	r.flush()
	_, err = s.Checkpoint(s.number, saved.ForStart, c.Checkpoint)
	s.note(err)
	return c.Close()
}

func (r *Recording) saveModules() {
	s := r.saving
	r.noteModules()
	for _, m := range r.modules.seen[s.modules:] {
		s.addModule(s.number, m)
	}
	s.modules = len(r.modules.seen)
}

// flush writes the events that are new, if the run is being saved.
func (r *Recording) flush() {
	s := r.saving
	if s == nil || s.written == r.log.End() {
		return
	}
	if !s.failed() {
		if !r.InPast() {
			r.recorder.NoteReadings()
		}
		r.saveModules()
		s.note(s.Events(s.number, r.log, s.written))
	}
	s.written, s.size = r.log.End(), r.log.Size()
}

// dropBefore drops the events before one, once they have been saved.
func (r *Recording) dropBefore(pos int) error {
	s := r.saving
	if s != nil && s.written < pos {
		r.flush()
	}
	before := r.log.Size()
	err := r.log.Drop(pos)
	if s != nil {
		s.size -= before - r.log.Size()
	}
	return err
}

// passOn saves the log if enough has come, and drops what nobody will need.
func (r *Recording) passOn() error {
	s, unneeded := r.saving, r.log.End()
	if s != nil {
		if r.log.Size()-s.size >= flushAt || !r.keepsPast() && r.log.Kept() > 0 {
			r.flush()
		}
		unneeded = s.written
	}
	if r.keepsPast() {
		return nil
	}
	return r.dropBefore(unneeded)
}

// noteEnding keeps the present, at which the process may end, for the file.
func (r *Recording) noteEnding() {
	s := r.saving
	if s == nil || r.Execing() {
		return
	}
	defer s.charge(time.Now())
	s.endAt(r.presentAsEnding(s.affords(r.live.Resident())))
}

// endAt writes the last moment of an ending at once, since its copy may not outlive the process: that of a name space's first does not.
func (s *saving) endAt(e *saved.Ending) {
	var err error
	s.last = e
	if !s.failed() {
		s.lastID, err = s.Checkpoint(s.number, saved.ForEvent, e.Last)
	}
	s.note(errors.Join(err, e.Last.Close()))
}

// presentAsEnding returns an ending at the present, or as shortly before as a replay can find. It has memory if that is wanted or needed.
func (r *Recording) presentAsEnding(withMemory bool) *saved.Ending {
	c := r.past.head
	if !r.InPast() {
		r.recorder.NoteTail()
		c = r.recorder.Outline()
		if r.alive() {
			c, _ = r.recorder.Moment() // it may have been killed
		}
	}
	last := &log.Checkpoint{Moment: log.Moment{Pos: r.log.End(), Taken: len(r.log.Packed)}}
	if c != nil {
		own := *c
		if c.Image == nil || !withMemory && c.At.Kind != log.AtState || own.Own() != nil {
			own.Image = nil
		}
		if own.Image != nil || own.At.Kind != log.AtState {
			last = &own
		}
	}
	e := &saved.Ending{How: saved.Left, Packed: r.log.Packed, Readings: r.log.Readings, Last: last}
	if status, exiting := r.recorder.ExitStatus(); exiting {
		e.How, e.Status = saved.Exited, status
	}
	if stop := r.ending; stop != nil && stop.Kind == target.Signalled && last.Tasks != nil {
		e.How, e.Signal = saved.Signalled, cmp.Or(target.SignalOf(stop.Thread), &target.Siginfo{Number: stop.Signal})
	}
	return e
}

// stopSaving ends the process's part of the file.
func (r *Recording) stopSaving(why string) {
	s := r.saving
	if s == nil {
		return
	}
	s.ticker.Cancel()
	if !r.InPast() && r.alive() && r.cut == nil {
		_, _ = r.t.Threads() // which stops it, if it has not ended
		s.note(r.recorder.ComeToRest())
	}
	e := r.finalEnding()
	e.Why = why
	r.flush()
	if !s.failed() {
		s.End(s.number, e, s.lastID)
	}
	r.saving = nil
}

func (r *Recording) finalEnding() *saved.Ending {
	s, stop := r.saving, r.ending
	gone := stop != nil && stop.Kind != target.Signalled
	if s.last == nil || s.last.Last.Pos != r.log.End() || stop == nil {
		s.endAt(r.presentAsEnding(s.affords(r.live.Resident())))
	}
	e := s.last
	switch {
	case !gone && r.cut != nil && e.How == saved.Left:
		e.How = saved.Lost
	case !gone:
	case stop.Kind == target.Exited:
		e.How, e.Status = saved.Exited, stop.Status
	case e.How != saved.Signalled || e.Signal.Number != stop.Signal:
		e.How, e.Signal = saved.Killed, &target.Siginfo{Number: stop.Signal}
	}
	return e
}

// Save writes the history, from its first mark to the present, as a saved run.
func (r *Recording) Save(to io.Writer) error {
	if r.rerun != nil {
		return fmt.Errorf("the run is saved already, in %s", r.rerun.saved.Run.Path)
	}
	if r.saving != nil || !r.keepsPast() {
		return errors.New("the run is being saved already, or has no history")
	}
	if r.alive() && !r.InPast() {
		if err := r.catchUp(); err != nil {
			return err
		}
	}
	a, h := newArchive(to, nil), &r.history
	s := &saving{archive: a, number: a.Process(saved.Birth{Pid: r.live.Pid()}), written: r.First().Pos}
	r.saving = s
	r.saveModules()
	for _, c := range h.marks {
		_, err := a.Checkpoint(s.number, saved.ForStart, c.Checkpoint)
		s.note(err)
	}
	if !r.alive() && h.last != nil {
		s.endAt(r.endingAt(h.last.Checkpoint))
	}
	r.stopSaving("the process was saved there")
	return a.close()
}

// endingAt returns that of a process which has ended, given its last checkpoint, which stays open.
func (r *Recording) endingAt(c *log.Checkpoint) *saved.Ending {
	last := *c
	last.Borrowed = true
	if !r.InPast() {
		r.recorder.NoteTail()
	}
	e := &saved.Ending{How: saved.Left, Packed: r.log.Packed, Readings: r.log.Readings, Last: &last}
	if r.fatal != nil {
		e.How, e.Signal = saved.Signalled, r.fatal
	}
	return e
}

// requests are what is to be done at the next moment that a replay can find again.
type requests struct{ ofUser, ofSaving func() error }

func (q *requests) serve() (err error) {
	all := []func() error{q.ofSaving, q.ofUser}
	*q = requests{}
	for _, do := range slices.DeleteFunc(all, func(do func() error) bool { return do == nil }) {
		err = errors.Join(err, do())
	}
	return err
}
