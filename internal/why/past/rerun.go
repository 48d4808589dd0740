package past

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"slices"
	"syscall"
	"time"

	"github.com/cqct/cqct/internal/arch/x86/effect"
	"github.com/cqct/cqct/internal/bulk"
	"github.com/cqct/cqct/internal/code/steplog"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/replay/log"
	"github.com/cqct/cqct/internal/replay/play"
	"github.com/cqct/cqct/internal/target"
)

// A rerun is a replay of a segment by translated code. Each leaves the same log, so a moment is found again by its place in that.
type rerun struct {
	*steplog.Run
	play.Driver
	segment *segment
	notes   []*Note

	hits, arrivals int                   // of the clock, and of the next event's address
	armed          [steplog.Counters]int // the counters as they were set
	point          *play.Goal            // of the next event, if that is known by its state
	visit          uint64                // an instruction to stop before, or 0
	held, ended    bool
}

// The uses of the counters.
const (
	clockCounter = iota
	eventCounter
	visitCounter
)

// never is a count that is not reached.
const never = math.MaxInt / 2

func cpuTime() time.Duration {
	var used syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &used) // it cannot fail
	return time.Duration(used.Utime.Nano() + used.Stime.Nano())
}

func (p *Past) startRerun(s *segment) (*rerun, error) {
	p.rerun = nil
	d, err := s.tour.Drive(s.from)
	if err != nil {
		return nil, err
	}
	run, err := p.cache.Start(d.Replica().(target.Shelter))
	if err != nil {
		return nil, err
	}
	r := &rerun{Run: run, Driver: d, segment: s, hits: s.from.Hits}
	if e := d.Next(); e != nil {
		r.arrivals = d.Arrivals(e.At.PC)
	}
	if s.to != nil && s.goal == nil {
		s.goal = &play.Goal{Checkpoint: s.to.Checkpoint}
	}
	return r, nil
}

// partWords is the length at which a log is cut, at first. That bounds the cost of a visit.
const partWords = 1 << 20

// logSteps gives a segment its log. A long one is cut into parts as it runs.
func (p *Past) logSteps(s *segment) error {
	r, err := p.startRerun(s)
	if err != nil {
		return err
	}
	if s.logged {
		r.Words = p.buffer(s.length)
		err := r.runTo(s.length)
		if s.words = r.Words; err == nil && r.Length != s.length {
			err = errors.New("a replay has not been the same twice")
		}
		p.use(s)
		return err
	}
	for limit, parts := max(partWords, int(p.forkCost/time.Millisecond)*partWords), 1; ; parts++ {
		r.Words = p.buffer(limit)
		if err := r.runTo(limit); err != nil {
			return err
		}
		var rest *segment
		if !r.ended {
			if rest, err = p.part(r); err != nil {
				return err
			}
		}
		s.logged, s.length, s.words, s.notes = true, r.Length, r.Words, r.notes
		s.lastThread, _ = r.Current()
		p.use(s)
		if r.ended {
			return nil
		}
		s, r.segment, r.notes, r.Length = rest, rest, nil, 0
		if parts%32 == 0 {
			limit = min(2*limit, maxLoaded)
		}
	}
}

// buffer returns one for a log, with pages that have been used before if it can.
func (p *Past) buffer(words int) []uint64 {
	const slack = 1024
	for len(p.spare) > 0 {
		last := p.spare[len(p.spare)-1]
		if p.spare = p.spare[:len(p.spare)-1]; cap(last) >= words {
			return last
		}
	}
	return bulk.Make[uint64](words + slack)[:0]
}

// part ends a rerun's segment where it is, and returns the one in which it is to go on.
func (p *Past) part(r *rerun) (*segment, error) {
	s := r.segment
	if err := r.setClock(r.hits); err != nil {
		return nil, err
	}
	c, err := s.tour.Fork()
	if err != nil {
		return nil, err
	}
	rest := &segment{tour: s.tour, from: c, owns: true, to: s.to, goal: s.goal, took: s.took, whole: true, answers: map[question]bool{}}
	for q, yes := range s.answers {
		if !yes {
			rest.answers[q] = false
		}
	}
	s.to, s.goal = nil, nil
	p.insertAfter(s, rest)
	return rest, nil
}

// runTo runs until the log has a length, or if that is inside a record a little more; or to the end of the segment.
func (r *rerun) runTo(length int) error {
	for r.Limit = length; (r.Length < length || r.held) && !r.ended; {
		stop, err := r.advance()
		if err != nil {
			return err
		}
		if !r.held {
			r.Limit = length
		}
		if stop.Kind == steplog.Full { // the record may yet be cut short
			r.Limit = max(length, r.Length+stop.Needs)
		}
	}
	return nil
}

// advance applies an event, or else runs the program until it stops.
func (r *rerun) advance() (steplog.Stop, error) {
	none, to := steplog.Stop{Kind: steplog.Called}, r.segment.to
	switch {
	case r.held:
	case to != nil && r.Before(to.Checkpoint) && (to.At.Kind == log.Immediately || r.Waiting()):
		r.ended = true
		return none, nil
	case to != nil && r.Past(to.Checkpoint):
		return none, r.Diverged("went past a checkpoint")
	case r.Waiting():
		return none, r.apply(nil)
	}
	stop, err := r.run()
	if err != nil {
		return stop, err
	}
	switch stop.Kind {
	case steplog.Posted:
		err = r.posted(stop.PC)
	case steplog.Called:
		err = r.called(stop.PC)
	case steplog.Faulted, steplog.NoCode, steplog.Refused:
		err = r.interrupted(stop)
	}
	return stop, err
}

// run has the current task go on, and keeps count of its arrivals.
func (r *rerun) run() (steplog.Stop, error) {
	_, task := r.Current()
	if task == nil {
		return steplog.Stop{}, r.Diverged("went on")
	}
	posts, err := r.arm(task)
	if err != nil {
		return steplog.Stop{}, err
	}
	stop, err := r.Go(task)
	if r.held = stop.Kind == steplog.Posted; err == nil && posts {
		err = r.tally()
	}
	if e := r.Next(); e != nil && e.At.Kind == log.AtCount {
		r.Ran(map[uint64]int{e.At.PC: r.arrivals})
	} else {
		r.Ran(nil)
	}
	return stop, err
}

func (r *rerun) tally() error {
	left, err := r.Counted()
	r.hits += r.armed[clockCounter] - left[clockCounter]
	r.arrivals += r.armed[eventCounter] - left[eventCounter]
	r.armed = left
	return err
}

var errConditional = errors.New("the moment at which a signal or another thread came is known only by a breakpoint's condition")

// arm sets the posts for the next event, the end of the segment and a visit, and reports whether there are any.
func (r *rerun) arm(task target.Task) (bool, error) {
	var posts []steplog.Post
	left, clock := [steplog.Counters]int{never, never, 1}, r.segment.tour.Clock
	if clock != nil {
		for _, pc := range clock.Addresses() {
			posts = append(posts, steplog.Post{PC: pc, Counter: clockCounter})
		}
	}
	switch e := r.Next(); {
	case e == nil:
	case e.At.Kind == log.AtHit && clock.Conditional():
		return false, errConditional
	case e.At.Kind == log.AtHit:
		left[clockCounter] = e.At.Count + 1 - r.hits
	case e.At.Kind == log.AtCount:
		posts, left[eventCounter] = append(posts, steplog.Post{PC: e.At.PC, Counter: eventCounter}), e.At.Count+1-r.arrivals
	case e.At.Kind == log.AtState && r.point == nil:
		r.point = &play.Goal{Checkpoint: r.Checkpoint(e.At.State)}
	}
	if err := r.discountPassed(task, posts, &left); err != nil {
		return false, err
	}
	for _, g := range r.goals() {
		posts = append(posts, r.postOf(g))
	}
	if r.visit != 0 {
		posts = append(posts, steplog.Post{PC: r.visit, Counter: visitCounter})
	}
	err := r.SetPosts(posts)
	if r.armed = left; len(posts) > 0 {
		err = errors.Join(err, r.SetCounters(left))
	}
	return len(posts) > 0, err
}

// discountPassed allows for an arrival that has been counted already, since the task is past the breakpoint at its pc.
func (r *rerun) discountPassed(task target.Task, posts []steplog.Post, left *[steplog.Counters]int) error {
	regs, err := task.Regs()
	if err != nil || r.held {
		return err
	}
	for _, p := range posts {
		if p.PC != regs.Values[log.RIP] {
			continue
		}
		c, err := task.Context()
		if err != nil || !c.Passed {
			return err
		}
		if left[p.Counter]++; p.Counter == clockCounter {
			r.hits--
		} else {
			r.arrivals--
		}
	}
	return nil
}

// goals returns the moments, known by their state, that come before the next event or record.
func (r *rerun) goals() (all []*play.Goal) {
	for _, g := range []*play.Goal{r.segment.goal, r.point} {
		if g != nil && g.At.Kind == log.AtState && r.Before(g.Checkpoint) {
			all = append(all, g)
		}
	}
	return all
}

func (r *rerun) postOf(g *play.Goal) steplog.Post {
	if in := r.InstructionAt(g.At.PC); in != nil && in.Inst.Repeats { // the goal may be half way through it
		return steplog.Post{PC: g.At.PC, State: g.Context(), Ignored: 1<<effect.RCX | 1<<effect.RSI | 1<<effect.RDI}
	}
	return steplog.Post{PC: g.At.PC, State: g.Context(), Memory: g.Words()}
}

func (r *rerun) setClock(hits int) error { return play.SetClock(r.segment.tour.Clock, hits) }

// posted finds out what the task has come to.
func (r *rerun) posted(pc uint64) error {
	if r.armed[visitCounter] == 0 {
		r.visit = 0
		return nil
	}
	for _, g := range r.goals() {
		if g.At.PC != pc {
			continue
		}
		there, err := r.isAt(g)
		if err != nil {
			return err
		}
		if there {
			return r.arrive(g == r.segment.goal)
		}
	}
	if r.armed[clockCounter] == 0 || r.armed[eventCounter] == 0 {
		return r.arrive(false)
	}
	return nil
}

// isAt reports whether the task is at a goal, once it has made the rounds of a string instruction that lead there.
func (r *rerun) isAt(g *play.Goal) (bool, error) {
	_, task := r.Current()
	regs, err := task.Regs()
	if err != nil {
		return false, err
	}
	if in := r.InstructionAt(g.At.PC); in != nil && in.Inst.Repeats {
		if rounds := play.RoundsTo(regs.Values[:log.General], g.Context().Values[:log.General]); rounds != 0 {
			if err := r.leave(); err != nil {
				return false, err
			}
			if err := r.Repeat(in, rounds, visitCounter); err != nil {
				return false, err
			}
		}
	}
	if err := r.setClock(g.Hits); err != nil {
		return false, err
	}
	return r.IsAt(g)
}

func (r *rerun) leave() error {
	if !r.held {
		return nil
	}
	r.held = false
	return errors.Join(r.Leave(), r.tally())
}

// arrive ends the segment, or applies the next event. A loop that waits has the same state in each round, so the end may seem to come after that.
func (r *rerun) arrive(atEnd bool) error {
	if err := r.leave(); err != nil {
		return err
	}
	if to := r.segment.to; atEnd || to != nil && r.Before(to.Checkpoint) {
		r.ended = true
		return nil
	}
	return r.apply(nil)
}

func (r *rerun) called(pc uint64) error {
	if to := r.segment.to; to != nil && r.Before(to.Checkpoint) {
		return r.Diverged("went past a checkpoint")
	}
	_, task := r.Current()
	regs, err := task.Regs()
	if err != nil {
		return err
	}
	var opcode [1]byte
	if err := r.Replica().Read(pc, opcode[:]); err != nil {
		return err
	}
	now := log.CallOf(target.Stop{ID: int(int32(regs.Values[log.RAX])), Compat: opcode[0] != 0x0f}, regs)
	return r.apply(now)
}

// interrupted deals with an instruction that could not be run.
func (r *rerun) interrupted(stop steplog.Stop) error {
	to, e := r.segment.to, r.Next()
	switch {
	case to != nil && r.Before(to.Checkpoint) && to.At.Kind == log.AtFault && (to.At.PC == stop.PC || stop.Kind == steplog.NoCode):
		r.Faulted(stop.PC)
		r.ended = true
		return nil
	case e != nil && e.At.PC == stop.PC && (e.At.Kind == log.AtFault || e.At.Kind == log.AtInstruction):
		return r.apply(nil)
	case stop.Kind == steplog.Refused:
		return fmt.Errorf("the instruction at %#x cannot be followed", stop.PC)
	}
	return r.Diverged(fmt.Sprintf("faulted at %#x", stop.PC))
}

// apply has an event applied, and notes what it has changed. It is given the system call that the current task has started, or nil.
func (r *rerun) apply(now *log.Call) error {
	do := r.Apply
	if now != nil {
		do = func() (*log.Event, error) { return r.Call(now) }
	}
	n := &Note{}
	before, task := r.Current()
	n.Before = before
	next, regs := r.Next(), [log.General]uint64{}
	if task != nil && next != nil && next.Kind == log.Instruction {
		if had, err := task.Regs(); err == nil {
			copy(regs[:], had.Values[:])
		}
	}
	replica, unlogged := r.Replica(), r.unloggedWrites(next)
	written, exact := writtenBy(r.Upcoming(now), replica)
	e, err := do()
	if err != nil {
		return err
	}
	if e == next {
		r.arrivals, r.point, n.Written = 0, nil, unlogged
	}
	n.describe(e, regs)
	if exact {
		n.Written = written
	}
	r.Note(noteBit | uint64(len(r.notes)))
	r.notes = append(r.notes, n)
	if r.Replica() != replica {
		r.hits = r.Checkpoint(e.Bridge).Hits
		return r.Move(r.Replica().(target.Shelter))
	}
	if e.Remap != nil && e.Call.Name() != "brk" {
		return r.Changed(target.Range{Addr: e.Remap.Args[0], Size: e.Remap.Args[1]})
	}
	return nil
}

// unloggedWrites returns what an event will change, if that cannot be told from the event alone.
func (r *rerun) unloggedWrites(e *log.Event) (changed []target.Range) {
	const limit = 1 << 16
	switch {
	case e == nil || r.Discard || r.HasRecords():
	case e.Bridge != 0:
		words, _ := r.Checkpoint(e.Bridge).Image.Differences(r.Replica(), nil, limit) // a value that then seems to change by itself is noticed
		for _, addr := range words {
			changed = append(changed, target.Range{Addr: addr, Size: 8})
		}
	case e.Kind == log.Enter || e.Kind == log.Pause: // most of its writes are the program's own
		for _, w := range e.Writes {
			old := make([]byte, len(w.Data))
			if r.Replica().Read(w.Base, old) == nil && !bytes.Equal(old, w.Data) {
				changed = append(changed, target.Range{Addr: w.Base, Size: uint64(len(old))})
			}
		}
	}
	return changed
}

// Visit makes the target what it was at a moment, and returns the innermost frame of a thread. It is good until the task next waits.
func (t *Task) Visit(m Moment, thread int) (*control.Frame, error) {
	if err := t.load(m.segment); err != nil {
		return nil, err
	}
	if m.size == 1 && m.segment.words[m.start]&noteBit != 0 { // there is no stopping between a system call and its event
		m = Moment{segment: m.segment, start: m.start + 1}
	}
	return t.visit(m, thread)
}

func (p *Past) visit(m Moment, thread int) (_ *control.Frame, err error) {
	r := p.rerun
	if r == nil || r.segment != m.segment || r.Length > m.start || r.Length == m.start && r.held {
		if r, err = p.startRerun(m.segment); err != nil {
			return nil, err
		}
	}
	p.rerun, r.Discard = nil, true
	if err := r.runTo(m.start); err != nil {
		return nil, err
	}
	if m.index > 0 {
		r.visit = p.blockOf(m).Instructions[m.index].PC
	}
	for r.Limit = m.start + m.size; r.visit != 0 && r.Length == m.start && !r.ended; {
		stop, err := r.advance()
		if err != nil {
			return nil, err
		}
		r.Limit = max(r.Limit, r.Length+stop.Needs)
	}
	if r.Length != m.start {
		return nil, errors.New("a replay has not been the same twice")
	}
	p.rerun = r
	t := m.Target()
	if err := r.Refresh(); err != nil {
		return nil, err
	}
	threads := t.Process.Threads()
	if i := slices.IndexFunc(threads, func(o target.Thread) bool { return o.ID() == thread }); i >= 0 {
		t.Select(threads[i])
	}
	return t.Top(nil)
}

// Stay leaves the user's target at a moment.
func (t *Task) Stay(m Moment, thread int) error {
	if _, err := t.Visit(m, thread); err != nil {
		return err
	}
	r := t.rerun
	if t.rerun = nil; r.held {
		if err := r.leave(); err != nil {
			return err
		}
	}
	if e := r.Next(); e != nil && e.At.Kind == log.AtCount {
		r.Ran(map[uint64]int{e.At.PC: r.arrivals})
	}
	if err := r.setClock(r.hits); err != nil {
		return err
	}
	tour, next := m.segment.tour, m.segment.index+1
	for next < len(t.segments) && t.segments[next].owns {
		next++
	}
	if next < len(t.segments) && t.segments[next].tour == tour {
		return tour.Stay(t.segments[next].from)
	}
	return tour.Stay(tour.Stages[len(tour.Stages)-1])
}
