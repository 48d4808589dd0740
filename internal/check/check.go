// Package check finds the first hit of a breakpoint at which an invariant is broken.
package check

import (
	"errors"
	"fmt"
	"strings"

	"github.com/cqct/cqct/internal/cexpr"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/debuginfo"
	"github.com/cqct/cqct/internal/show"
	"github.com/cqct/cqct/internal/target"
)

// An Invariant looks at a frame. If it is broken there, the error is a Broken.
// Any other error means that it could not be checked.
type Invariant func(*control.Frame) error

// Broken is the message of an invariant that does not hold.
type Broken string

func (b Broken) Error() string { return string(b) }

// Expression returns the invariant that a C expression is not 0, and reads nothing unmapped.
func Expression(text string) Invariant {
	compiled := map[*debuginfo.Place]*cexpr.Expr{}
	return func(f *control.Frame) (err error) {
		if compiled[f.Place] == nil {
			if compiled[f.Place], err = cexpr.CompileTest(text, f.Place); err != nil {
				return err
			}
		}
		switch holds, err := compiled[f.Place].Value(f); {
		case target.IsFault(err):
			return Broken(err.Error())
		case err != nil || holds != 0:
			return err
		}
		return Broken(text + " is false")
	}
}

// Options say where and how often to check.
type Options struct {
	Where string
	Every int // check at every Nth hit; 0 leaves it to us
}

// A Report is the outcome of a check.
type Report struct {
	Holds   bool   `json:"holds"`
	Message string `json:"message"`

	// Hit is the number, from 1, of the first hit at which the invariant is
	// broken. Hits is how many were reached, and Checked at how many it was evaluated.
	Hit     int `json:"hit,omitempty"`
	Hits    int `json:"hits"`
	Checked int `json:"checked"`

	Thread int            `json:"thread,omitempty"`
	Stack  []control.Call `json:"stack"`

	// How the program ended, if it did.
	Status *int   `json:"status,omitempty"`
	Signal string `json:"signal,omitempty"`

	where    string
	lastGood int
	ending   string
	cut      string // why Stack ends early
}

// maxFrames is how much of a stack a report has.
const maxFrames = 200

// Run runs the target until the invariant breaks or the program ends. After
// an interrupt it returns what it has found so far, with target.ErrWoken.
func Run(t *control.Target, invariant Invariant, opts Options) (*Report, error) {
	r := &Report{Holds: true, Stack: []control.Call{}}
	b, err := t.At(opts.Where, func(f *control.Frame) error {
		if r.Hits++; r.Hits%max(opts.Every, 1) != 0 {
			return nil
		}
		r.Checked++
		err := invariant(f)
		if broken, ok := errors.AsType[Broken](err); ok {
			r.fail(f, broken)
			t.Stop()
			return nil
		}
		r.lastGood = r.Hits
		return err
	})
	if err != nil {
		return nil, err
	}
	r.where = b.Where()
	for r.Holds && t.Ended() == nil {
		if _, err := control.Run(t); err != nil {
			r.pass()
			return r, err
		}
	}
	if !r.Holds {
		return r, nil
	}
	r.ended(t.Ended())
	switch {
	case r.Hits == 0 && !b.EverSet():
		return nil, b.Unresolved()
	case r.Hits == 0:
		return nil, fmt.Errorf("%s was never reached; the program %s", opts.Where, r.ending)
	case r.Checked == 0:
		return nil, fmt.Errorf("nothing was checked: %s was reached only %d times", r.where, r.Hits)
	}
	r.pass()
	return r, nil
}

func (r *Report) fail(f *control.Frame, broken Broken) {
	r.Holds, r.Message, r.Hit, r.Thread = false, strings.TrimSuffix(string(broken), "\n"), r.Hits, f.Thread.ID()
	frames, err := f.Stack(maxFrames)
	for _, frame := range frames {
		r.Stack = append(r.Stack, frame.Describe())
	}
	if err != nil {
		r.cut = err.Error()
	} else if len(frames) == maxFrames {
		r.cut = "outer frames are left out"
	}
}

func (r *Report) pass() {
	if r.Message = fmt.Sprintf("the invariant holds at all %d hits of %s", r.Hits, r.where); r.Checked < r.Hits {
		r.Message = fmt.Sprintf("the invariant holds at the %d of %d hits of %s that were checked; damage between checks or after the last was not looked for",
			r.Checked, r.Hits, r.where)
	}
}

func (r *Report) ended(e *control.Event) {
	switch r.ending = e.String(); e.Kind {
	case control.Exited:
		r.Status = &e.Status
	case control.Killed:
		r.Signal = control.SignalName(e.Signal)
	}
}

// String returns the report for a person.
func (r *Report) String() string {
	var b strings.Builder
	if r.Holds {
		if fmt.Fprintln(&b, show.Safe(r.Message)); r.ending != "" {
			fmt.Fprintln(&b, "the program", r.ending)
		}
		return b.String()
	}
	fmt.Fprintf(&b, "the invariant is broken at hit %d of %s: %s\n", r.Hit, show.Safe(r.where), show.Safe(r.Message))
	switch {
	case r.Hit == 1:
		b.WriteString("that is the first hit, so it has never held: suspect the invariant itself, or the program's start-up\n")
	case r.lastGood == 0:
		b.WriteString("no earlier hit was checked\n")
	case r.lastGood < r.Hit-1:
		fmt.Fprintf(&b, "it last held at hit %d; the hits in between were not checked\n", r.lastGood)
	}
	for i, call := range r.Stack {
		fmt.Fprintf(&b, "  #%d %s\n", i, call)
		if source := call.Source(); source != "" && i < 3 {
			fmt.Fprintf(&b, "       %s\n", source)
		}
	}
	if r.cut != "" {
		fmt.Fprintf(&b, "  ... %s\n", r.cut)
	}
	return b.String()
}
