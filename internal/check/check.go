// Package check finds the first hit of a breakpoint at which an invariant is broken, and the store that broke it.
package check

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/debuginfo"
	"github.com/cqct/cqct/internal/replay"
	"github.com/cqct/cqct/internal/target"
)

// Options say what to check, where and how often.
type Options struct {
	Where string

	// Either Expression, in plain C, or Invariant is set.
	Expression string
	Invariant  Invariant

	// Every checks at every Nth hit. With 0, an Expression is checked at all, and an Invariant now and then.
	Every int

	// Stay leaves the target at the guilty store, or as near to that as can be had, and goes on recording.
	Stay bool

	// Draw asks for the report's Picture.
	Draw bool

	// Progress, if set, hears what is being done.
	Progress func(string)
}

// A search is one run of a check.
type search struct {
	Options
	t      *control.Target
	clock  *control.Breakpoint
	report *Report
	always bool // the target itself checks every hit

	hit   *control.Frame // at which the run has just stopped
	good  int            // the last hit known to be good
	timer *control.Timer
	idle  bool
	over  bool

	budget

	tape   *replay.Recording
	mark   waypoint // at or before the good hit
	marked time.Time
	ran    time.Duration // from then until the first replay
	filled float64       // the part of the history's room that is taken
	cut    error         // why the recording must end
	cuts   int
	why    error // there is none
	giveUp bool  // and there will be none

	// Without a recording: the memory that the check read at a good hit.
	kept    target.Kept
	keptHit int
}

// A waypoint is a checkpoint at a hit.
type waypoint struct {
	*replay.Checkpoint
	place *debuginfo.Place
}

// Run runs the target until the invariant breaks or the program ends. After
// an interrupt it returns what it has found so far, with target.ErrWoken.
func Run(t *control.Target, opts Options) (_ *Report, err error) {
	s := &search{Options: opts, t: t, report: &Report{Holds: true, Stack: []control.Call{}, Stores: []Store{}}, budget: budget{resumed: time.Now()}}
	holds := ""
	if _, quick := t.Process.(target.Detourer); !quick && s.Every == 0 { // it stops at every hit anyway
		s.Every = 1
	}
	if s.Invariant == nil {
		if s.Invariant, s.always = expression(s.Expression), s.Every <= 1; s.always {
			holds = s.Expression
		}
	}
	s.clock, err = t.Count(s.Where, holds, func(f *control.Frame) error {
		if !s.over {
			s.hit = f
			t.Stop()
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	s.clock.Own, s.report.where = true, s.clock.Where()
	if _, quick := t.Process.(target.Detourer); quick && t.Warn != nil && (s.always || s.Every != 1) {
		defer t.After(slowAfter, s.warnIfSlow).Cancel()
	}
	defer func() { err = cmp.Or(err, s.finish()) }()
	forked := false
	if hook, failed := t.On(control.Forked, func(control.Event) error {
		forked = true
		return nil
	}); failed == nil { // not every kind of target tells
		defer func() { err = cmp.Or(err, hook.Remove()) }()
	}
	if err := s.forwards(); err != nil || !s.report.Holds {
		s.tally()
		return s.report, err
	}
	if forked {
		s.report.note("the program started child processes, which were not checked")
	}
	switch s.tally(); {
	case s.report.Hits == 0 && !s.clock.EverSet():
		return nil, s.clock.Unresolved()
	case s.report.Hits == 0 && forked:
		return nil, fmt.Errorf("%s was never reached; the program %s, but its child processes were not checked", opts.Where, s.report.ending)
	case s.report.Hits == 0:
		return nil, fmt.Errorf("%s was never reached; the program %s", opts.Where, s.report.ending)
	case s.report.Checked == 0:
		return nil, fmt.Errorf("nothing was checked: %s was reached only %d times", s.report.where, s.report.Hits)
	}
	return s.report, nil
}

const slowAfter = 3 * time.Second

// warnIfSlow says why the program is running far below its own speed, if it is.
func (s *search) warnIfSlow() error {
	const many = 5000
	if why := s.clock.Trapping(); why != nil && s.clock.Hits > many && s.report.Holds {
		s.t.Warn(fmt.Sprintf("this is slow, since every hit of %s stops the program: %v", s.report.where, why))
	}
	return nil
}

func (s *search) tally() {
	r := s.report
	if s.tape == nil || !s.tape.InPast() {
		r.Hits = max(r.Hits, s.clock.Hits)
	}
	if s.always {
		r.Checked, s.good = r.Hits, r.Hits
	}
	if r.Holds {
		r.pass(s.good, s.why)
	}
}

func (s *search) finish() error {
	s.timer.Cancel()
	s.over = true
	if s.tape != nil && s.Stay {
		s.tape.Cut, s.tape.Filled = nil, nil
		return s.clock.StopAt(control.Never)
	}
	return errors.Join(s.stopRecording(), s.clock.Remove())
}

// forwards runs the program, checking as it goes.
func (s *search) forwards() error {
	err := s.clock.StopAt(1)
	for err == nil && s.report.Holds && s.report.ending == "" {
		s.hit, s.idle = nil, false
		if _, err = control.Run(s.t); err != nil {
			break
		}
		switch s.report.Hits = s.clock.Hits; {
		case s.hit != nil:
			err = s.visit(s.hit)
		case s.t.Ended() != nil:
			s.report.ended(s.t.Ended())
			fallthrough
		case s.idle || s.cut != nil:
			err = s.checkLast()
		}
		if s.cut != nil && err == nil && s.report.Holds {
			s.why, s.cut = s.cut, nil
			if err = s.stopRecording(); err == nil && s.cuts < 3 { // it may be possible to record again at once
				s.cuts++
				err = s.clock.StopAt(0)
			}
		}
	}
	return err
}

// visit deals with a hit at which the real process has stopped.
func (s *search) visit(f *control.Frame) error {
	n, start := s.clock.Hits, cpuTime()
	s.earn()
	if s.timer.Cancel(); s.always {
		s.good = n - 1
	}
	if s.Every <= 1 || n%s.Every == 0 {
		broken, err := s.try(f, false)
		if err != nil {
			return err
		}
		if broken != "" {
			return s.investigate(f, n, broken)
		}
		if s.good = n; s.tape == nil {
			s.t.Cache.Keep(&s.kept)
			s.keptHit = n
		}
	}
	if s.good == n || n == 1 {
		if err := s.checkpoint(f); err != nil {
			return err
		}
	}
	s.spend(cpuTime() - start + stopCost)
	s.progress("hit %d: the invariant holds", n)
	return s.schedule(n)
}

func (s *search) progress(format string, args ...any) {
	if s.Progress != nil {
		s.Progress(fmt.Sprintf(format, args...))
	}
}

// checkpoint moves the start of the history up to this hit, if it is time to.
func (s *search) checkpoint(f *control.Frame) (err error) {
	switch {
	case s.tape == nil && !s.giveUp:
		if n := len(s.t.Process.Threads()); n > 1 {
			s.why = fmt.Errorf("the program has %d threads", n)
			return nil
		}
		s.tape, s.why = replay.Start(s.t, replay.Options{Clock: s.clock, Filled: s.hurry, Cut: func(why error) error {
			s.cut = cmp.Or(s.cut, fmt.Errorf("the recording ended because %w", why))
			s.t.Stop()
			return nil
		}})
		if s.giveUp = s.why != nil; !s.giveUp {
			s.mark, s.marked = waypoint{s.tape.First(), f.Place}, time.Now()
		}
	case s.tape != nil && (time.Since(s.marked) >= s.tape.Interval() || s.filled > crowded || !s.tape.Has(s.mark.Checkpoint)):
		c, failed := s.tape.Mark()
		if failed != nil {
			s.cut = failed
			break
		}
		s.mark, s.marked, err = waypoint{c, f.Place}, time.Now(), s.tape.Forget(c)
	}
	return err
}

func (s *search) stopRecording() error {
	tape := s.tape
	if s.tape = nil; tape == nil {
		return nil
	}
	return tape.Close()
}
