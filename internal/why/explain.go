package why

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/replay"
	"github.com/cqct/cqct/internal/triage"
	"github.com/cqct/cqct/internal/why/past"
)

// A Setting says how an explanation is made.
type Setting struct {
	// Stay leaves the process in which the origin lies at that moment. Otherwise the target is put back where it was.
	Stay bool

	// Progress, if set, hears what is being done.
	Progress func(string)

	// Refine, if set, may name the cause more exactly.
	Refine func(*triage.Case) error

	ancestors []ancestor
}

// An ancestor is a recorded process from which the target descends, with the moment and the thread of its fork.
type ancestor struct {
	tape   *replay.Recording
	fork   *replay.Checkpoint
	thread int
}

// ErrUnrecorded is the error for a target that has no past.
var ErrUnrecorded = errors.New("the target is not being recorded")

// Failure explains that of a recorded target, which is stopped at it.
func Failure(c *triage.Case, s Setting) (*Report, error) {
	r := reportOf(c)
	if !r.Found {
		return r, nil
	}
	f := newFailure(c)
	if s.Refine != nil && c.Cause == triage.WildPointer {
		if err := s.Refine(c); err != nil {
			return nil, err
		}
		r = reportOf(c)
	}
	top, err := c.Target.Top(nil)
	if err != nil {
		return nil, err
	}
	handled := func(tour *replay.Tour) *replay.Checkpoint { // what a handler did afterwards is of no interest
		switch {
		case !f.faulted:
			return tour.HandledSignal(f.thread, f.raised)
		case tour.AtFault() && top.Place.PC == f.pc:
			return nil
		}
		return tour.HandledFault(f.thread, f.pc)
	}
	return r, s.inquire(c.Target, r, handled, func(w *inquiry, t *past.Task) *finding {
		f.inquiry = w
		return f.explain(t)
	})
}

func reportOf(c *triage.Case) *Report {
	r := &Report{Cause: c.Cause, Summary: c.Summary, Chain: []*Step{}, Pid: c.Target.Process.Pid(), Found: c.Cause != triage.None && c.Cause != triage.Deadlock}
	if c.Signal != nil {
		r.Signal = *c.Signal
	}
	return r
}

// Value explains that of a C expression in a frame of a recorded target.
func Value(f *control.Frame, text string, s Setting) (*Report, error) {
	q, err := newQuestion(f, text)
	if err != nil {
		return nil, err
	}
	call := f.Describe()
	r := &Report{Cause: triage.None, Chain: []*Step{}, Pid: f.Target.Process.Pid(), Found: true}
	r.Summary = fmt.Sprintf("`%s` is %s, %s", text, q.value, (&Step{Function: call.Function, File: call.File, Line: call.Line, PC: hex(call.PC), call: call}).where())
	err = s.inquire(f.Target, r, nil, func(w *inquiry, t *past.Task) *finding {
		q.inquiry = w
		return q.explain(t)
	})
	return r, err
}

// inquire visits the past of a target up to the present, or to the moment that end returns if it is set and that is not nil.
func (s Setting) inquire(t *control.Target, r *Report, end func(*replay.Tour) *replay.Checkpoint, explain func(*inquiry, *past.Task) *finding) (err error) {
	tape := replay.Of(t)
	if tape == nil {
		return ErrUnrecorded
	}
	mappings, err := t.Mappings()
	if err != nil {
		return err
	}
	lives, err := s.tours(tape, end)
	defer func() {
		for _, life := range lives {
			err = errors.Join(err, life.End())
		}
	}()
	if err != nil {
		return err
	}
	if len(lives[len(lives)-1].Stages) < 2 {
		r.Reason = past.ErrStart.Error()
		return nil
	}
	p := past.New(lives...)
	defer func() { err = errors.Join(err, p.Close()) }()
	if s.Progress != nil {
		p.Progress = func(left float64) { s.Progress(fmt.Sprintf("following the value back: %.0f%% into the run", 100*left)) }
	}
	w := newInquiry(p, mappings)
	var failed error
	err = p.Run(mainStamina, func(task *past.Task) {
		failed = w.describe(task, explain(w, task), r)
		if failed == nil && s.Stay && r.Origin != nil {
			failed, r.Stayed = task.Stay(r.Origin.at.At, r.Origin.Thread), r.Origin.at.At.Target()
		}
	})
	r.summarise()
	return cmp.Or(err, failed)
}

// tours starts one in the target's recording, and in those of its ancestors for as long as they ran the same program.
func (s Setting) tours(tape *replay.Recording, end func(*replay.Tour) *replay.Checkpoint) ([]past.Life, error) {
	tour, err := tape.Tour()
	if err != nil {
		return nil, err
	}
	if end != nil {
		if moment := end(tour); moment != nil {
			tour.EndAt(moment)
		}
	}
	lives := []past.Life{{Tour: tour}}
	for _, a := range s.ancestors {
		if !lives[0].StartsAtBirth() {
			break
		}
		older, err := a.tape.Tour()
		if err != nil {
			break
		}
		older.EndAt(a.fork)
		if len(older.Stages) < 2 {
			return lives, older.End()
		}
		lives[0].Forker = a.thread
		lives = append([]past.Life{{Tour: older}}, lives...)
	}
	return lives, nil //nolint:nilerr // an ancestor whose past cannot be visited is left out
}
