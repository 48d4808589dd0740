package replay

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/debuginfo/objfile"
	"github.com/cqct/cqct/internal/replay/log"
	"github.com/cqct/cqct/internal/replay/play"
	"github.com/cqct/cqct/internal/replay/saved"
	"github.com/cqct/cqct/internal/target"
)

// Open returns a process of a saved run as a target that is at its beginning: the first, or the one with an id. The run must have a Restorer.
func Open(run *saved.Run, pid int, opts control.Options) (*control.Target, error) {
	p, err := chooseProcess(run, pid)
	if err != nil {
		return nil, err
	}
	if run.Cut && opts.Warn != nil {
		opts.Warn(fmt.Sprintf("%s was cut short; it has the first %v of the run", run.Path, run.Length))
	}
	first, err := p.Starts[0].Image.Fork()
	if err != nil {
		return nil, err
	}
	opts.Exe = ""
	opts.Generated.PerfMap = cmp.Or(opts.Generated.PerfMap, os.DevNull) // and not the map of an unrelated process that has the same id
	opts.Finder.Carried = func(name string) (all []*objfile.File) {
		for _, open := range run.DebugFiles(name) {
			if f, err := mapDebugFile(open); err == nil { // one that is no ELF file is not the one
				all = append(all, f)
			}
		}
		return all
	}
	t, err := control.New(first, opts)
	if err != nil {
		return nil, err
	}
	return t, replayOn(t, p)
}

func mapDebugFile(open func() (*os.File, string, error)) (*objfile.File, error) {
	f, path, err := open()
	if err != nil {
		return nil, err
	}
	return objfile.Map(f, path)
}

func chooseProcess(run *saved.Run, pid int) (*saved.Process, error) {
	const listed = 20
	var known []string
	for _, p := range run.Processes {
		if pid == 0 || p.Pid == pid {
			return p, nil
		}
		known = append(known, fmt.Sprintf("%d (%s)", p.Pid, p.Name()))
	}
	if len(known) > listed {
		known = append(known[:listed], "...")
	}
	return nil, fmt.Errorf("%s has no process %d; it has %s", run.Path, pid, strings.Join(known, ", "))
}

// replayOn makes a target a saved process. It has been opened on a copy of that, which is closed.
func replayOn(t *control.Target, p *saved.Process) error {
	first := t.Process
	r := &Recording{Options: Options{Travel: true}, t: t, log: p.Log(), outside: outside{t: t}}
	r.own = new(r.Options)
	r.player = play.New(t, r.log, r.playOptions())
	r.rerun = newRerun(r, p)
	r.source = r.rerun
	err := t.SetTape(tape{r})
	if err == nil {
		err = r.rerun.startAt(p.Starts[0].Checkpoint, control.Audience{})
	}
	if err = errors.Join(err, first.Close()); err != nil {
		return errors.Join(err, r.rerun.Close())
	}
	r.passStarts()
	r.markLater()
	return nil
}

// passStarts makes marks of the saved checkpoints that the present has passed. They know nothing of a clock.
func (r *Recording) passStarts() {
	s, h := r.rerun, &r.history
	if s == nil || r.Clock != nil || r.InPast() {
		return
	}
	now := s.front.Outline()
	for ; s.starts < len(s.saved.Starts); s.starts++ {
		c := *s.saved.Starts[s.starts].Checkpoint
		if s.starts > 0 && !precedes(&c.Moment, &now.Moment) {
			return
		}
		if len(h.marks) == 0 || precedes(&h.marks[len(h.marks)-1].Moment, &c.Moment) {
			h.serial++
			h.marks = append(h.marks, &Checkpoint{Checkpoint: &c, serial: h.serial, saved: true})
		}
	}
}

// precedes reports whether one moment is known by its place in the log to come before another.
func precedes(a, b *log.Moment) bool {
	if a.Pos != b.Pos {
		return a.Pos < b.Pos
	}
	return a.Taken < b.Taken || a.Taken == b.Taken && a.At.Kind == log.Immediately && b.At.Kind != log.Immediately
}

// Length returns how long a saved run took to record, and reports whether the target is one.
func (r *Recording) Length() (time.Duration, bool) {
	if r.rerun == nil {
		return 0, false
	}
	return r.rerun.saved.Run.Length, true
}

// Lingering reports whether a saved run has been run on from its last moment, and is still there.
func (r *Recording) Lingering() bool { return r.rerun != nil && r.rerun.stage == over && !r.InPast() }

// Seek takes a saved run to about the moment at which so much time had passed, or to its end. No handler or hook runs on the way.
func (r *Recording) Seek(when time.Duration) (control.Event, error) {
	s := r.rerun
	if s == nil || r.Clock != nil {
		return control.Event{}, errors.New("only a saved run that is not being checked can go to a time")
	}
	if err := errors.Join(r.Present(), r.forgetMarks()); err != nil {
		return control.Event{}, err
	}
	from, goal := s.route(when)
	goal.Found = func() error {
		r.t.Stop()
		return nil
	}
	r.ending, s.births = nil, len(s.saved.Children)
	err := s.startAt(from, control.Audience{Away: true}, goal)
	for err == nil && !goal.Reached && s.stage == midway {
		_, err = control.Run(r.t)
	}
	if !s.front.Playing() {
		return control.Event{}, err
	}
	pos, _ := s.front.Pos()
	s.births = len(slices.DeleteFunc(slices.Clone(s.saved.Children), func(c *saved.Process) bool { return c.Pos > pos }))
	err = errors.Join(err, s.front.Suspend(), s.front.SetAudience(control.Audience{}), r.forgetMarks())
	s.Return()
	r.passStarts()
	r.markLater()
	if err != nil {
		return control.Event{}, err
	}
	return s.eventHere()
}

// route returns the checkpoint from which to go to a time, and the goal.
func (s *rerun) route(when time.Duration) (from *log.Checkpoint, goal *play.Goal) {
	p := s.saved
	for i, start := range p.Starts {
		if i == 0 || start.Time <= when {
			from = start.Checkpoint
		}
	}
	last := p.Ending.Last
	if when >= p.Run.Length {
		if last.Image != nil && last.At.Kind != log.AtState {
			from = last
		}
		return from, &play.Goal{Checkpoint: last}
	}
	if pos := p.PosAt(when); pos > from.Pos && when > 0 {
		return from, &play.Goal{Checkpoint: &log.Checkpoint{Moment: log.Moment{Pos: pos}}}
	}
	return from, &play.Goal{Checkpoint: from, Reached: true}
}

func (s *rerun) eventHere() (control.Event, error) {
	t := s.r.t
	thread, err := t.Thread()
	event := control.Event{Kind: control.Stopped, Target: t, Thread: thread}
	if signal := target.SignalOf(thread); signal != nil && s.stage == atEnd {
		event.Kind, event.Signal = control.Signalled, signal.Number
	}
	return event, err
}
