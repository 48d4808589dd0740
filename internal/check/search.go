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

// A search is a check in one process.
type search struct {
	*checker
	t      *control.Target
	clock  *control.Breakpoint
	always bool // the target itself checks every hit
	report *Report

	hit    *control.Frame // at which the run has just stopped
	due    due
	timer  *control.Timer
	ending *control.Event
	fatal  int    // the signal that is killing the process
	fault  string // what is known of that, if it is a fault
	over   bool

	coverage
	since    int  // the first hit of its present program
	inherits bool // it began as a copy of a process in which the invariant had held

	budget
	history
	sleep sleep

	// Without a recording: the memory that the check read at a good hit.
	kept     target.Kept
	keptRead []span
	keptHit  int
}

// due is what a search has to see to, now that the run has stopped.
type due struct {
	birth, sharing bool
	idle, ending   bool
	leakCheck      bool
	signal         int   // that is about to kill the process
	cut            error // why the recording must end
}

// history is a search's recording.
type history struct {
	tape *replay.Recording

	// The checkpoints that are kept, oldest first: where hits begin that are yet to be checked, and the last two at good hits.
	origin, earlier, mark waypoint

	milestones []waypoint // at later hits, in order, which may not have been checked
	passing    bool       // the next stop is only for one of those

	anchor     waypoint // the last of those, while a replay from the first is searched
	distrusted bool     // a replay from the last has differed from the program

	left     time.Time // when the real process was last left for a replay
	filled   float64   // the part of the history's room that is taken
	failures int       // to record
	why      error     // there is no recording, or it cannot be trusted

	sharing []target.Mapping // as they were when it began to take turns with other processes
}

// A waypoint is a checkpoint at a hit, or with no place at the start of a process.
type waypoint struct {
	*replay.Checkpoint
	place *debuginfo.Place
	made  time.Time
}

// maxFailures is how often to try to record a process.
const maxFailures = 4

var errParallel = errors.New("--parallel leaves the threads side by side, so the run was not recorded")

func newSearch(c *checker, t *control.Target) (s *search, err error) {
	s = &search{checker: c, t: t, since: 1, budget: budget{resumed: time.Now()}}
	holds, plain := c.Native.Plain()
	if s.always = plain && c.Invariant == nil && c.Every <= 1; !s.always {
		holds = ""
	}
	if c.Parallel {
		s.why, s.failures = errParallel, maxFailures
	}
	if s.clock, err = t.CountOwn(c.Where, holds, s.stopAt); err != nil {
		return nil, err
	}
	s.report = &Report{Stack: []control.Call{}, Stores: []Store{}, Pid: t.Process.Pid(), Target: t, where: s.clock.Where()}
	if _, quick := t.Process.(target.Detourer); quick && (s.always || c.Every != 1) {
		t.After(slowAfter, s.warnIfSlow)
	}
	if t == c.root { // its children get copies of the hook
		_, _ = t.On(control.Execed, c.execed) // not every kind of target tells
	}
	s.watchSleep()
	return s, s.clock.StopAt(1)
}

func (s *search) stopAt(f *control.Frame) error {
	if !s.over {
		s.hit = f
		s.t.Stop()
	}
	return nil
}

// execed starts afresh in a process that has become another program. Its hits go on being counted.
func (c *checker) execed(e control.Event) error {
	s := c.searchOf(e.Target)
	if s == nil || s.over {
		return nil
	}
	c.totals.programs++
	s.timer.Cancel()
	s.tally()
	s.since, s.inherits, s.keptHit, s.due.cut = s.clock.Hits+1, false, 0, nil
	if !c.Parallel {
		s.failures = 0
	}
	if err := s.stopRecording(); err != nil {
		return err
	}
	return s.clock.StopAt(0)
}

const slowAfter = 3 * time.Second

// warnIfSlow says why the program is running far below its own speed, if it is.
func (s *search) warnIfSlow() error {
	const many = 5000
	if s.over || s.broken != nil || s.clock.Hits <= many || s.totals.warnedSlow {
		return nil
	}
	if why := s.clock.Trapping(); why != nil {
		s.totals.warnedSlow = true
		s.warn("this is slow, since every hit of %s stops the program: %v", s.report.where, why)
	}
	return nil
}

// tally takes in the hits that the real process has had.
func (s *search) tally() {
	if s.tape != nil && s.tape.InPast() {
		return
	}
	s.hits = s.clock.Hits
	if s.always && s.hit == nil && s.broken != s {
		s.holdsUpTo(s.hits)
	}
}

// end returns how the process has ended or is about to, or nil.
func (s *search) end() *control.Event {
	switch {
	case s.ending != nil:
		return s.ending
	case s.fatal != 0:
		return &control.Event{Kind: control.Killed, Signal: s.fatal}
	case s.tape == nil:
		return nil
	}
	if status, exiting := s.tape.ExitStatus(); exiting {
		return &control.Event{Kind: control.Exited, Status: status}
	}
	return nil
}

// staying returns the search whose process is left in its past, after a break.
func (c *checker) staying() *search {
	return cmp.Or(c.searchOf(c.broken.report.Stayed), c.broken)
}

func (s *search) finish() error {
	if s.over {
		return nil
	}
	s.over = true
	s.timer.Cancel()
	s.sleep.timer.Cancel()
	if s.tape != nil && s.Stay && s.broken != nil && s.staying() == s {
		s.dropMilestones()
		s.tape.Options = replay.Options{Clock: s.clock}
		return s.clock.StopAt(control.Never)
	}
	return errors.Join(s.stopRecording(), s.clock.Remove())
}

// attend sees to whatever has stopped the run, in this process.
func (s *search) attend() error {
	if s.ending != nil {
		return nil
	}
	s.tally()
	hit, due := s.hit, s.due
	s.hit, s.due, s.ending = nil, noneDue, s.t.Ended()
	s.fatal = cmp.Or(due.signal, s.fatal)
	if due.birth && s.tape == nil && s.ending == nil {
		s.startRecording(nil)
	}
	for _, step := range []struct {
		wanted bool
		do     func() error
	}{
		{hit != nil, func() error { return s.visit(hit) }},
		{due.birth || due.sharing, func() error { return s.share(s) }},
		{due.signal != 0, func() error { return s.explainCrash(due.signal) }},
		{due.idle || due.ending || due.leakCheck || due.cut != nil || s.ending != nil, s.checkLast},
		{due.signal != 0, func() error { return s.checkCrash(due.signal) }},
		{due.cut != nil || due.leakCheck || due.ending && s.tape != nil && s.tape.Execing(), s.checkAllNow},
		{due.cut != nil, func() error { return s.abandonRecording(due.cut) }},
		{due.leakCheck, s.letGo},
	} {
		if !step.wanted || s.broken != nil {
			continue
		}
		if err := step.do(); err != nil {
			return err
		}
	}
	if s.due.cut != nil && s.broken == nil && s.ending == nil {
		return s.attend()
	}
	return nil
}

// letGo leaves a process to end untraced.
func (s *search) letGo() error {
	s.timer.Cancel()
	if err := errors.Join(s.stopRecording(), s.t.LetGo()); err != nil {
		return err
	}
	s.ending = s.t.Ended()
	return nil
}

var noneDue due

// visit deals with a hit at which the real process has stopped.
func (s *search) visit(f *control.Frame) error {
	n, start := s.clock.Hits, s.ownTime()
	if s.eager && s.Quick && s.tape != nil { // a stop also takes the next system calls from the agent
		start = s.resumedAt
	}
	s.earn()
	s.timer.Cancel()
	if s.passing && s.tape != nil {
		s.addMilestone(f)
		return s.schedule(n)
	}
	if s.always {
		s.holdsUpTo(n - 1)
	}
	if s.always && s.Native.Calls(f.Place) { // the real process must not make those calls
		s.always = false
		s.clock.SetFilter(nil)
	}
	if err := s.tellReads(f, n); err != nil {
		return err
	}
	if s.Every <= 1 || n%s.Every == 0 {
		broken, err := s.tryLive(f, n)
		if err != nil {
			return err
		}
		if broken != "" {
			return s.investigate(f, n, broken, true)
		}
	}
	if s.good == n || n == s.since {
		if err := s.checkpoint(f); err != nil {
			return err
		}
	}
	s.resumedAt = s.ownTime()
	s.spend(s.resumedAt - start + stopCost)
	s.progress("hit %d: the invariant holds", n)
	return s.schedule(n)
}

// tryLive checks the real process. If that cannot be replayed, what the check reads is kept, for a window.
func (s *search) tryLive(f *control.Frame, n int) (Broken, error) {
	if s.tape != nil || s.failures == 0 {
		return s.tryHit(f, n, false)
	}
	read, broken, err := s.observe(f, false)
	if err != nil {
		return "", err
	}
	s.note(n, broken == "")
	if broken == "" {
		s.t.Cache.Keep(&s.kept)
		s.keptHit, s.keptRead = n, read.spans
	}
	return broken, nil
}

// checkpoint moves the history's last checkpoint up to this hit, if it is time to.
func (s *search) checkpoint(f *control.Frame) error {
	if s.tape == nil {
		s.startRecording(f.Place)
		return s.share(s)
	}
	crowded, whole := s.filled > crowded, s.tape.Has(s.mark.Checkpoint)
	if !crowded && whole && (time.Since(s.mark.made) < s.tape.Interval() || !s.tape.Due()) {
		return nil
	}
	if s.earlier != s.origin && s.earlier != s.mark {
		if err := s.tape.Drop(s.earlier.Checkpoint); err != nil {
			return err
		}
	}
	c, err := s.tape.Mark()
	if errors.Is(err, target.ErrNoCopy) && whole && !crowded {
		s.earlier, s.mark.made = s.mark, time.Now()
		return nil
	}
	if err != nil {
		s.cutBy(err)
		return nil
	}
	s.earlier, s.mark = s.mark, waypoint{c, f.Place, time.Now()}
	s.distrusted = false
	s.dropMilestones()
	if crowded || !s.tape.Has(s.earlier.Checkpoint) {
		s.earlier = s.mark
	}
	last := s.origin
	if crowded || !s.wantsOrigin() {
		s.origin = s.earlier
	}
	if s.filled > keptForCrash || s.tape.Resident() > smallProcess {
		return s.tape.Forget(s.origin.Checkpoint)
	}
	if last == s.origin {
		return nil
	}
	return s.tape.Drop(last.Checkpoint)
}

// A history that takes no more than this part of its room is kept whole, in a small process, so that a crash can be followed back.
const keptForCrash = 1.0 / 64

// wantsOrigin reports whether there are hits before the last two checkpoints that are yet to be checked by replay.
func (s *search) wantsOrigin() bool {
	return s.checksAll() && s.verified < s.earlier.Hits && s.origin.Hits <= s.verified && s.tape.Has(s.origin.Checkpoint)
}

// needsPast reports whether the recording of a process that has ended is of any more use.
func (s *search) needsPast() bool {
	return s.tape != nil && (s.sharing != nil || s.checksAll() && s.verified < s.hits)
}

// startRecording starts at a hit, or with no place wherever the process is. If it cannot, it notes why.
func (s *search) startRecording(place *debuginfo.Place) {
	if s.failures >= maxFailures {
		return
	}
	stopFor := func(flag *bool) func() {
		return func() {
			*flag = true
			s.t.Stop()
		}
	}
	opts := replay.Options{Clock: s.clock, Filled: s.hurry, Ending: stopFor(&s.due.ending), Sharing: stopFor(&s.due.sharing)}
	opts.Cut = func(why error) error {
		s.cutBy(why)
		s.t.Stop()
		return nil
	}
	s.tape, s.why = replay.Start(s.t, opts)
	if s.why != nil {
		s.failures++
		return
	}
	s.mark = waypoint{s.tape.First(), place, time.Now()}
	s.origin, s.earlier, s.filled, s.distrusted = s.mark, s.mark, 0, false
}

func (s *search) cutBy(why error) {
	s.due.cut = cmp.Or(s.due.cut, fmt.Errorf("the recording ended because %w", why))
}

func (s *search) noteSharing() {
	s.sharing, _ = s.t.Mappings() // without them, another process's store is not traced to its line
}

// abandonRecording ends one that cannot go on. It may be possible to start another at the next hit.
func (s *search) abandonRecording(why error) error {
	s.why = why
	s.failures++
	if err := s.stopRecording(); err != nil {
		return err
	}
	s.timer.Cancel()
	return s.clock.StopAt(0)
}

func (s *search) stopRecording() error {
	tape := s.tape
	s.tape, s.sharing, s.passing = nil, nil, false
	s.dropMilestones()
	if tape == nil {
		return nil
	}
	return tape.Close()
}
