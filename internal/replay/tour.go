package replay

import (
	"errors"
	"slices"
	"time"

	"github.com/cqct/cqct/internal/agent"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/replay/log"
	"github.com/cqct/cqct/internal/replay/play"
)

// A Tour is an analysis's visit to the past, after which the target is put back where it was.
type Tour struct {
	*Recording
	Target *control.Target

	// Stages are checkpoints in order, from the start of the program that the target then ran, or of its history, to where it was.
	Stages []*Checkpoint

	here    *Checkpoint
	trail   []*Checkpoint
	wasPast bool
	stays   bool
}

// Tour starts one.
func (r *Recording) Tour() (*Tour, error) {
	t := &Tour{Recording: r, Target: r.t, wasPast: r.InPast()}
	var err error
	if t.here, err = r.setOut(); err != nil {
		return nil, err
	}
	if t.here.Made.IsZero() && !t.wasPast {
		t.here.Made = time.Now()
	}
	t.trail = slices.Clone(r.past.trail)
	t.Stages = append(slices.Clone(t.trail), t.here)
	t.EndAt(t.here)
	return t, nil
}

// EndAt makes an earlier moment, which may be known only by its place in the log, the last of the stages.
func (t *Tour) EndAt(end *Checkpoint) {
	after := func(c *Checkpoint) bool {
		return end != t.here && (c.Pos > end.Pos || c.Pos == end.Pos && c.Taken > end.Taken || c.Pos == end.Pos && end.At.Kind == log.Immediately)
	}
	t.Stages = slices.DeleteFunc(t.Stages, func(c *Checkpoint) bool { return c == t.here || c.Program != end.Program || after(c) })
	t.Stages = append(t.Stages, end)
}

// Place returns the moment of the real process, which must be in a system call, by its place in the log.
func (r *Recording) Place() *Checkpoint {
	return &Checkpoint{Checkpoint: r.source.Outline(), Made: time.Now()}
}

// HandledFault returns the moment of the latest fault at an address for which a thread's handler was started, or nil.
func (t *Tour) HandledFault(thread int, pc uint64) *Checkpoint {
	for pos := t.here.Pos - 1; pos >= t.log.First(); pos-- {
		if e := t.log.At(pos); e.Kind == log.Signal && e.Task == thread && e.At.Kind == log.AtFault && e.At.PC == pc {
			return t.before(pos)
		}
	}
	return nil
}

// HandledSignal returns the moment at which a thread, coming back from a system call with some stack pointer, last went into a handler; or nil.
func (t *Tour) HandledSignal(thread int, sp uint64) *Checkpoint {
	for pos := t.here.Pos - 1; pos > t.log.First(); pos-- {
		e, last := t.log.At(pos), t.log.At(pos-1)
		if e.Kind == log.Signal && e.Task == thread && e.At.Kind == log.Immediately && last.Call != nil && last.Call.SP == sp {
			return t.before(pos)
		}
	}
	return nil
}

// before returns the moment at which an event has come, by its place in the log.
func (t *Tour) before(pos int) *Checkpoint {
	e := t.log.At(pos)
	m := log.Moment{Pos: pos, Taken: len(e.Packed), At: e.At, Current: e.Task, Program: t.here.Program}
	return &Checkpoint{Checkpoint: &log.Checkpoint{Moment: m}, Made: t.here.Made}
}

// Ran reports whether a thread may have run between two checkpoints.
func (t *Tour) Ran(thread int, from, to *Checkpoint) bool {
	if from.Current == thread {
		return true
	}
	for pos := from.Pos; pos <= to.Pos; pos++ {
		if e := t.log.At(pos); e != nil && pos < to.Pos && e.Task == thread {
			return true
		}
		for packed := t.log.PackedBefore(pos); len(packed) > 0; {
			r, err := agent.Decode(packed)
			if err != nil || r.Thread == thread {
				return true
			}
			packed = packed[r.Size:]
		}
	}
	return false
}

// Aim is Restore, for a replay that calls arrived, and stops, when it comes to a later checkpoint.
func (t *Tour) Aim(from, to *Checkpoint, arrived func()) error {
	return t.restore(from, control.Audience{Away: true}, &play.Goal{Checkpoint: to.Checkpoint, Found: func() error {
		arrived()
		t.t.Stop()
		return nil
	}})
}

// Drive is Restore, for a replay whose code the caller runs.
func (t *Tour) Drive(from *Checkpoint) (play.Driver, error) {
	return t.player.Drive(), t.Restore(from)
}

// Stay hands the replay to the user where it is now, which is before one of the stages.
func (t *Tour) Stay(before *Checkpoint) error {
	t.stays = true
	t.past.trail = slices.DeleteFunc(t.trail, func(c *Checkpoint) bool {
		return slices.Contains(t.Stages[slices.Index(t.Stages, before):], c) || c.Pos > before.Pos
	})
	return t.HandOver()
}

// End puts the target back, unless it is to Stay.
func (t *Tour) End() error {
	switch {
	case t.stays:
		return t.here.release()
	case !t.wasPast:
		return errors.Join(t.Present(), t.dropTrail())
	}
	if err := t.restore(t.here, control.Audience{}); err != nil {
		return err
	}
	return errors.Join(t.HandOver(), t.here.release())
}

// InHandler reports whether some signal's handler has been started, and has not returned.
func (r *Recording) InHandler() bool {
	open := 0
	for pos, end := r.log.First(), r.source.Outline().Pos; pos < end; pos++ {
		if e := r.log.At(pos); e.Kind == log.Signal {
			open++
		} else if e.Kind == log.Return && e.Context != nil && e.Call.Name() == "rt_sigreturn" {
			open--
		}
	}
	return open > 0
}

// AtFault reports whether the tour has set out from an instruction that has just faulted.
func (t *Tour) AtFault() bool { return t.here.At.Kind == log.AtFault }

// StartsAtBirth reports whether the first stage is the moment at which the recording began.
func (t *Tour) StartsAtBirth() bool { return t.Stages[0].serial == 1 }
