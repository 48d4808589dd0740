package replay

import (
	"errors"
	"slices"

	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/replay/log"
	"github.com/cqct/cqct/internal/replay/play"
	"github.com/cqct/cqct/internal/target"
)

// past is the state of being away from the present.
type past struct {
	head    *log.Checkpoint // where the real process waits; nil if it has ended without a trace
	arrived bool            // the replay has got there

	// What the target had then.
	hits, program int
	ended         *control.Event
	thread        target.Thread

	// trail is the checkpoints before the replay, in order: marks, and those that have been made between them.
	trail []*Checkpoint
}

// InPast reports whether the target is a replay. It implements control.Tape.
func (r *Recording) InPast() bool { return r.player.Playing() }

// Alter says that the replay's memory is being changed on purpose, so that it need only roughly follow the log.
func (r *Recording) Alter() { r.player.Altered = true }

// Restore makes the target a replay from a checkpoint, for Own breakpoints and watches alone.
func (r *Recording) Restore(c *Checkpoint) error { return r.restore(c, control.Audience{Away: true}) }

func (r *Recording) restore(c *Checkpoint, audience control.Audience, goals ...*play.Goal) error {
	if c.Image == nil || c.Pos < r.log.First() {
		return ErrForgotten
	}
	if err := r.depart(); err != nil {
		return err
	}
	r.past.arrived = false
	err := r.player.Start(c.Checkpoint, audience, goals...)
	if !r.InPast() {
		r.source.Return()
	} else {
		r.watchCopying(c)
	}
	return err
}

// depart notes where the real process is, before it is left.
func (r *Recording) depart() (err error) {
	p := &r.past
	if r.InPast() {
		return nil
	}
	if err := r.history.stopWaiting(); err != nil {
		return err
	}
	r.passStarts()
	p.head, p.thread, p.ended = nil, nil, r.t.Ended()
	if r.alive() {
		if p.thread, err = r.t.Thread(); err != nil {
			return err
		}
		if err := r.source.CatchUp(); err != nil {
			return err
		}
		if p.head, err = r.source.Moment(); err != nil {
			return err
		}
	} else if last := r.history.last; last != nil {
		p.head = last.Checkpoint
	}
	p.program = r.t.Execs()
	if r.Clock != nil {
		p.hits = r.Clock.Hits
	}
	return errors.Join(r.generated.release(), r.source.Leave())
}

// alive reports whether the real process can still be looked at.
func (r *Recording) alive() bool { return len(r.source.Process().Threads()) > 0 && !r.source.Dying() }

// Present makes the target the real process again.
func (r *Recording) Present() error { return r.rejoin(false) }

// rejoin is Present. If caughtUp is set, the replay has been where the real process is.
func (r *Recording) rejoin(caughtUp bool) error {
	p := &r.past
	if !r.InPast() {
		return nil
	}
	p.arrived = false
	err := errors.Join(r.player.Stop(), r.dropTrail())
	err = errors.Join(err, r.t.Switch(r.source.Process(), p.program, control.Audience{}))
	err = errors.Join(err, play.SetClock(r.Clock, p.hits))
	r.source.Return()
	r.t.RefreshWatches()
	if marks := r.history.marks; len(marks) > 0 {
		r.watchCopying(marks[len(marks)-1])
	}
	if p.thread != nil && !caughtUp {
		r.t.Select(p.thread)
	}
	if caughtUp && r.alive() && p.head.At.Kind == log.AtState {
		err = errors.Join(err, r.markPassed())
	}
	if !caughtUp {
		r.t.SetEnded(p.ended)
	} else if r.ending != nil {
		r.source.Process().Requeue(*r.ending)
	}
	return err
}

// markPassed keeps the real process from reporting a breakpoint at which it waits, since the replay has just done so.
func (r *Recording) markPassed() error {
	tasks := r.source.Process().Tasks()
	i := slices.IndexFunc(tasks, func(t target.Task) bool { return t.ID() == r.past.head.Current })
	if i < 0 {
		return nil
	}
	return tasks[i].SetContext(&target.Context{Passed: true})
}

// HandOver gives the replay to the user, who may run it forwards into the present.
func (r *Recording) HandOver() error {
	p := &r.past
	if p.trail == nil {
		p.trail = r.history.marks[:1:1]
	}
	if err := r.player.DropGoals(); err != nil {
		return err
	}
	if err := r.player.SetAudience(control.Audience{}); err != nil {
		return err
	}
	if p.head == nil {
		return nil
	}
	head := &play.Goal{Checkpoint: p.head, Share: true, Found: func() error {
		p.arrived = true
		return nil
	}}
	there, err := r.player.IsAt(head)
	if err != nil {
		return err
	}
	p.arrived = there
	pos, _ := r.player.Pos()
	for _, mark := range r.history.marks { // those that cost nothing to find are compared on the way
		if mark.Pos > pos && mark.At.Kind == log.Immediately {
			err = errors.Join(err, r.player.AddGoal(&play.Goal{Checkpoint: mark.Checkpoint, Found: func() error { return nil }}))
		}
	}
	return errors.Join(err, r.player.AddGoal(head))
}

// Matches fails unless the replay, which the caller has brought to the moment of a checkpoint, has its registers and memory.
// With nil it is compared with the real process.
func (r *Recording) Matches(c *Checkpoint) error {
	if c == nil {
		return r.player.Compare(r.past.head)
	}
	return r.player.Compare(c.Checkpoint)
}

// Confirm runs the replay on to where the real process is, and fails unless it comes to the same registers and memory.
// It gives up if done is true when something else stops the run.
func (r *Recording) Confirm(done func() bool) error {
	head := r.past.head
	if head == nil || head.At.Kind == log.AtState && (head.Image == nil || !r.canFind(head)) { // it is followed as far as the log goes
		pos, taken := r.logged()
		return r.runToGoal(&log.Checkpoint{Moment: log.Moment{Pos: pos, Taken: taken}}, done)
	}
	return r.runToGoal(head, done)
}

// logged returns how many events there have been up to the present, and how many bytes of records since.
func (r *Recording) logged() (pos, taken int) {
	if r.rerun != nil {
		return r.rerun.front.Pos()
	}
	return r.log.End(), len(r.log.Packed)
}

// RestoreEvent is Restore, from the latest mark that is not past a numbered event.
func (r *Recording) RestoreEvent(pos int) error {
	r.passStarts()
	for _, c := range slices.Backward(r.history.marks) {
		if c.Pos < pos || c.Pos == pos && c.Taken == 0 {
			return r.Restore(c)
		}
	}
	return ErrForgotten
}

// RunToEvent is Confirm, but goes only until so many events have happened. The end of the log stands for the present.
func (r *Recording) RunToEvent(pos int, done func() bool) error {
	if end, _ := r.logged(); pos >= end {
		return r.Confirm(done)
	}
	return r.runToGoal(&log.Checkpoint{Moment: log.Moment{Pos: pos}}, done)
}

func (r *Recording) runToGoal(c *log.Checkpoint, done func() bool) error {
	if pos, taken := r.player.Pos(); c.At.Kind == log.Immediately && c.Image == nil && c.Pos == pos && c.Taken == taken {
		return nil
	}
	goal := &play.Goal{Checkpoint: c, Found: func() error {
		r.t.Stop()
		return nil
	}}
	err := r.player.AddGoal(goal)
	for err == nil && !goal.Reached && !done() {
		_, err = control.Run(r.t)
	}
	return errors.Join(err, r.player.DropGoals())
}

// canFind reports whether a moment that is known by its state can be looked for at the program's own speed.
func (r *Recording) canFind(c *log.Checkpoint) bool {
	return r.t.CanFilter(c.At.PC) || r.Clock != nil && slices.Contains(r.Clock.Addresses(), c.At.PC)
}
