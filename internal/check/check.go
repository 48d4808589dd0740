// Package check finds the first hit of a breakpoint at which an invariant is broken, and the store that broke it.
package check

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/native"
	"github.com/cqct/cqct/internal/replay"
	"github.com/cqct/cqct/internal/suggest"
	"github.com/cqct/cqct/internal/target"
	"github.com/cqct/cqct/internal/why"
)

// Options say what to check, where and how often.
type Options struct {
	Where string

	// Native has the invariants in C, if any, and Invariant, unless it is nil, is one more.
	Native    *native.Evaluator
	Invariant Invariant

	// Every checks at every Nth hit. With 0, expressions that call nothing are checked at all, and the others now and then.
	Every int

	// Quick looks only for damage that lasts. Otherwise a run in which none is found is checked
	// again at every hit, if that takes no more than Budget, or with 0 than a default.
	Quick  bool
	Budget time.Duration

	Parallel bool // threads run side by side, and nothing is recorded
	NoFollow bool // children are left alone
	Attached bool // the process was running before, and will go on

	// Stay leaves the target at the guilty store, or as near to that as can be had, and goes on recording.
	Stay bool

	// Provoked says that a crash is worth a report even if it comes before the first hit.
	Provoked bool
	// Brief asks only whether it is broken, and not where that began.
	Brief bool
	// Read, if set, hears what the invariant has read at the first hit of each program.
	Read func(*control.Target, []target.Range)

	// Draw asks for the report's Picture.
	Draw bool

	// Progress, if set, hears what is being done.
	Progress func(string)
}

// A checker is one run of a check, with a search for each process.
type checker struct {
	Options
	root    *control.Target
	started time.Time

	searches []*search // of the processes that are alive, or whose past may still be needed
	broken   *search
	deadlock string
	totals   totals

	explanation *why.Report // of the first crash

	ran      time.Duration // until the program's end
	thorough stopwatch
	replays  meter
}

// maxPending is how many ended processes keep their recordings until the program's end.
const maxPending = 32

// Run runs the target and its descendants until the invariant breaks or they all end. After
// an interrupt it returns what it has found so far, with target.ErrWoken.
func Run(t *control.Target, opts Options) (_ *Report, err error) {
	c := &checker{Options: opts, root: t, started: time.Now()}
	defer func() { err = errors.Join(err, c.finish()) }()
	if err := c.begin(); err != nil {
		return nil, err
	}
	err = c.forwards()
	c.ran = time.Since(c.started)
	for len(c.searches) > 0 && err == nil && c.broken == nil {
		err = c.retire(c.searches[0])
	}
	if c.broken != nil {
		return c.brokenReport(), err
	}
	if err != nil {
		return c.conclude(), err
	}
	if err := c.refuseEmpty(); err != nil {
		return nil, err
	}
	return c.conclude(), nil
}

func (c *checker) begin() error {
	t := c.root
	if _, quick := t.Process.(target.Detourer); !quick && c.Every == 0 { // it stops at every hit anyway
		c.Every = 1
	}
	if err := c.add(t); err != nil {
		return err
	}
	c.totals.first = c.searches[0]
	if _, tells := t.Process.(target.Reporter); tells {
		if err := c.follow(); err != nil {
			return err
		}
		if err := t.BeforeLastLeakCheck(c.yieldSoon); err != nil {
			return err
		}
	}
	if busy := replay.BusyThreads(t); c.Attached && !c.Parallel && busy > 1 {
		c.warn("%d threads are busy, and will now run one at a time so that the run can be replayed; --parallel leaves them side by side", busy)
	}
	if c.Attached {
		return c.warnIfNowhere()
	}
	t.After(slowAfter, c.warnIfNowhere)
	return nil
}

func (c *checker) follow() error {
	if !c.NoFollow {
		c.root.OnChild(c.add)
		if err := c.root.Follow(true); err != nil || !c.Attached {
			return err
		}
		return c.root.FollowExisting(func(err error) { c.warn("a child is not checked: %v", err) })
	}
	_, err := c.root.On(control.Forked, func(control.Event) error {
		c.totals.unfollowed = true
		return nil
	})
	return err
}

// yieldSoon has a process let go, since its sanitizer is about to need ptrace.
func (c *checker) yieldSoon(t *control.Target) {
	if s := c.searchOf(t); s != nil && !s.over {
		s.due.leakCheck = true
		t.Stop()
	}
}

func (c *checker) warn(format string, args ...any) {
	if c.root.Warn != nil {
		c.root.Warn(fmt.Sprintf(format, args...))
	}
}

// warnIfNowhere says that WHERE may be misspelt, unless the program has shown that it runs others.
func (c *checker) warnIfNowhere() error {
	if s := c.totals.first; !s.clock.EverSet() && c.totals.programs == 1 {
		why, hint := s.clock.Unresolved(), ""
		if suggest.Hint(why) != "" {
			hint = " (" + suggest.Hint(why) + ")"
		}
		c.warn("%v yet; waiting for a library or a child that has it%s", why, hint)
	}
	return nil
}

// add starts a search in a process.
func (c *checker) add(t *control.Target) error {
	s, err := newSearch(c, t)
	if err != nil {
		return err
	}
	c.searches = append(c.searches, s)
	c.totals.programs++
	if parent := c.searchOf(t.ForkedFrom()); parent != nil && parent.tape != nil && parent.good > 0 {
		s.inherits, s.due.birth = true, true
		parent.t.Stop()
	}
	return nil
}

func (c *checker) searchOf(t *control.Target) *search {
	if i := slices.IndexFunc(c.searches, func(s *search) bool { return s.t == t }); i >= 0 {
		return c.searches[i]
	}
	return nil
}

func (c *checker) live() (targets []*control.Target) {
	for _, s := range c.searches {
		if s.t.Ended() == nil {
			targets = append(targets, s.t)
		}
	}
	return targets
}

// forwards runs the program, checking as it goes.
func (c *checker) forwards() error {
	for c.broken == nil && c.deadlock == "" && len(c.live()) > 0 {
		event, err := control.Run(c.live()...)
		if err != nil {
			return err
		}
		if s := c.searchOf(event.Target); s != nil && event.Kind == control.Signalled {
			s.due.signal = event.Signal
		}
		for _, s := range slices.Clone(c.searches) {
			if err := s.attend(); err != nil || c.broken != nil {
				return err
			}
		}
		if err := c.retireEnded(); err != nil {
			return err
		}
	}
	return nil
}

// retireEnded lets go of the ended processes whose past is of no more use, and of the oldest if there are too many.
func (c *checker) retireEnded() error {
	ended := slices.DeleteFunc(slices.Clone(c.searches), func(s *search) bool { return s.ending == nil })
	for i, s := range ended {
		if c.broken != nil || s.needsPast() && len(ended)-i <= maxPending {
			continue
		}
		if err := c.retire(s); err != nil {
			return err
		}
	}
	return nil
}

// retire checks what is left to check of a process, and adds it to the totals.
func (c *checker) retire(s *search) error {
	if err := s.checkAll(); err != nil || c.broken != nil {
		return err
	}
	c.searches = slices.DeleteFunc(c.searches, func(o *search) bool { return o == s })
	c.totals.add(s)
	err := s.finish()
	if s.t != c.root && s.t.Ended() != nil {
		err = errors.Join(err, s.t.Process.Close())
	}
	return err
}

// share has every process that shares writable memory with one that is recorded take turns with it.
func (c *checker) share(first *search) error {
	for work := []*search{first}; len(work) > 0; work = work[1:] {
		s := work[0]
		if s.tape == nil || s.t.Ended() != nil || !s.tape.HasShared() {
			continue
		}
		for _, other := range c.searches {
			if other.t.Ended() != nil || !s.tape.Shares(other.t) {
				continue
			}
			if other.tape == nil {
				other.startRecording(nil)
			}
			if other.tape == nil {
				continue
			}
			if err := s.tape.Join(other.tape); err != nil {
				s.cutBy(err)
				other.cutBy(err)
				continue
			}
			s.noteSharing()
			other.noteSharing()
			work = append(work, other)
		}
	}
	return nil
}

func (c *checker) finish() (err error) {
	c.root.OnChild(nil)
	for _, s := range c.searches {
		err = errors.Join(err, s.finish())
	}
	return err
}

// refuseEmpty fails if the invariant was never evaluated.
func (c *checker) refuseEmpty() error {
	t := &c.totals
	ending := "is deadlocked: " + c.deadlock
	if c.deadlock == "" {
		ending = c.root.Ended().String()
	}
	switch {
	case t.hits > 0 && t.checked == 0:
		return fmt.Errorf("nothing was checked: %s was reached only %d times", t.first.clock.Where(), t.hits)
	case t.hits > 0 || c.Provoked && len(t.faults) > 0:
		return nil
	case t.unfollowed:
		return fmt.Errorf("%s was never reached; the program %s, but its child processes were not checked", c.Where, ending)
	case t.found || c.deadlock != "":
		return fmt.Errorf("%s was never reached; the program %s", c.Where, ending)
	case t.programs > 1:
		return fmt.Errorf("%s in the program, or in any that it ran; it %s", t.first.clock.Unresolved().Error(), ending)
	}
	return t.first.clock.Unresolved()
}

func (c *checker) progress(format string, args ...any) {
	if c.Progress != nil {
		c.Progress(fmt.Sprintf(format, args...))
	}
}
