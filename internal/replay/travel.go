package replay

import (
	"cmp"
	"errors"
	"slices"

	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/replay/log"
	"github.com/cqct/cqct/internal/replay/play"
)

func (r *Recording) dropTrail() (err error) {
	for _, c := range r.past.trail {
		err = errors.Join(err, c.release())
	}
	r.past.trail = nil
	return err
}

// release closes a checkpoint that is not a mark.
func (c *Checkpoint) release() error {
	if c.serial != 0 {
		return nil
	}
	return c.Close()
}

// passed reports whether any breakpoint at the checkpoint had been reported when it was made.
func (c *Checkpoint) passed() bool { return c.At.Kind == log.AtState && c.Context().Passed }

// A sight is one of the hits that are being looked for.
type sight struct {
	from *Checkpoint
	n    int // its number since then
	pc   uint64
	line

	// It is a hit of one of the search's Breaks; and otherwise would not count.
	breaks, onlyBreaks bool
}

// A search is a kind of hit. With no addresses it is those of the user's breakpoints and watches.
type search struct {
	addrs   []uint64
	program int // that they are in
	// judge says whether an arrival at one of the addresses counts.
	judge func(*control.Frame) (line, bool)
	// breaks count besides. Their addresses are among addrs.
	breaks Breaks

	// countsHere, if set, says whether a hit counts that is at the very moment from which the search has set out.
	countsHere func(handle func() error) bool

	failed error // what the handler of the hit that was gone to has returned
}

// watch replays from a checkpoint, and calls see at each of the search's hits until done is set.
func (r *Recording) watch(from *Checkpoint, q *search, done *bool, see control.Teller, goals ...*play.Goal) (err error) {
	audience := control.Audience{Away: true}
	tell := func(f *control.Frame, handle func() error) (err error) {
		if !*done {
			err = see(f, handle)
		}
		if *done {
			r.t.Stop()
		}
		return err
	}
	if q != nil && q.addrs == nil {
		audience.Tell = tell
	}
	for _, g := range goals {
		g.Found = func() error {
			*done = *done || !g.Share
			r.t.Stop()
			return nil
		}
	}
	if err := r.restore(from, audience, goals...); err != nil {
		return err
	}
	for _, addr := range q.places() {
		b, failed := r.t.When(addr, nil, func(*control.Frame) error {
			f, err := r.t.Top(nil)
			if err != nil {
				return err
			}
			return tell(f, func() error { return nil })
		})
		if failed != nil {
			return failed
		}
		defer func() { err = errors.Join(err, b.Remove()) }()
	}
	return r.runUntil(done, goals...)
}

// runUntil runs the replay until done is set, or it reaches one of some goals.
func (r *Recording) runUntil(done *bool, goals ...*play.Goal) (err error) {
	for err == nil && !*done && !slices.ContainsFunc(goals, func(g *play.Goal) bool { return g.Reached }) {
		_, err = control.Run(r.t)
	}
	return err
}

func (q *search) places() []uint64 {
	if q == nil {
		return nil
	}
	return q.addrs
}

// scan lists the hits between two checkpoints and before here. If there are more arrivals
// than a limit other than 0, it gives up, and returns their addresses too.
func (r *Recording) scan(from, to *Checkpoint, here *play.Goal, q *search, limit int) (sights []sight, crowd []uint64, err error) {
	done := false
	err = r.watch(from, q, &done, func(f *control.Frame, handle func() error) (err error) {
		done, err = r.player.IsAt(here)
		if done && (q.countsHere == nil || !q.countsHere(handle)) {
			return err
		}
		l, counts := line{}, true
		crowd = append(crowd, f.PC())
		if q.judge != nil {
			l, counts = q.judge(f)
		}
		done = done || len(crowd) == limit
		breaks := q.breaks.hit(f)
		if counts || breaks {
			sights = append(sights, sight{from, len(crowd), f.PC(), l, breaks, !counts})
		}
		return err
	}, &play.Goal{Checkpoint: to.Checkpoint, Share: to.passed() && to.Checkpoint != here.Checkpoint})
	if len(crowd) != limit {
		crowd = nil
	}
	return sights, crowd, err
}

// hotSpot returns an address that the player, which has given up a scan, keeps coming to and that a gate can count; or 0.
func (r *Recording) hotSpot(crowd []uint64) (best uint64, err error) {
	const steps = 64
	if err := r.player.DropGoals(); err != nil {
		return 0, err
	}
	if err := r.player.SetAudience(control.Audience{Away: true}); err != nil {
		return 0, err
	}
	seen := map[uint64]int{}
	consider := func(pc uint64) {
		seen[pc]++
		if seen[pc] > seen[best] && r.t.CanFilter(pc) && !r.source.Resumes(pc) {
			best = pc
		}
	}
	for _, pc := range crowd {
		consider(pc)
	}
	for i := 0; i < steps && seen[best] < 2; i++ {
		if _, err := r.t.StepInstruction(); err != nil {
			return best, nil //nolint:nilerr // it may have come to the end of the log
		}
		if f, err := r.t.Top(nil); err == nil {
			consider(f.PC())
		}
	}
	return best, nil
}

// split adds a checkpoint to the trail, shortly before the last time that a hot spot is reached ahead of a later moment.
func (r *Recording) split(to *Checkpoint, crowd []uint64) error {
	from := r.past.trail[len(r.past.trail)-1]
	hot, err := r.hotSpot(crowd)
	if err != nil {
		return err
	}
	from.splits++
	total := 0
	if hot != 0 {
		if total, err = r.countTo(from, hot, control.Never, &play.Goal{Checkpoint: to.Checkpoint}); err != nil {
			return err
		}
	}
	if total == 0 {
		from.splits = maxSplits
		return nil
	}
	if _, err := r.countTo(from, hot, max(total-16<<from.splits, (total+1)/2)); err != nil {
		return err
	}
	c, err := r.Fork()
	if err == nil {
		r.past.trail = append(r.past.trail, c)
	}
	return err
}

// countTo replays from a checkpoint to a numbered arrival at an address, or to a goal, and returns how many arrivals there were.
func (r *Recording) countTo(from *Checkpoint, addr uint64, arrival int, goals ...*play.Goal) (_ int, err error) {
	done := false
	stop := func() error {
		done = true
		r.t.Stop()
		return nil
	}
	for _, g := range goals {
		g.Found = stop
	}
	if err := r.restore(from, control.Audience{Away: true}, goals...); err != nil {
		return 0, err
	}
	counter, err := r.t.CountAt(addr, false)
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, counter.Remove()) }()
	if err := counter.StopAt(arrival); err != nil {
		return 0, err
	}
	for err == nil && !done && counter.Hits < arrival {
		_, err = control.Run(r.t)
	}
	return counter.Hits, err
}

// maxSplits bounds how often the interval after one checkpoint is split. Then it is scanned whole, however long that takes.
const maxSplits = 24

// rewind gives choose the search's hits before now, the latest first, until it returns the one to go to.
// At the start of the history it is given nil. If it chooses none, that is where the target goes.
func (r *Recording) rewind(q *search, choose func(*sight) *sight) (control.Event, error) {
	here, err := r.setOut()
	if err != nil {
		return control.Event{}, err
	}
	event, err := r.rewindFrom(here, q, choose)
	return event, errors.Join(err, here.release())
}

// rewindFrom is rewind from a moment that is after the whole trail.
func (r *Recording) rewindFrom(here *Checkpoint, q *search, choose func(*sight) *sight) (event control.Event, err error) {
	const fewEnough = 500
	passed := []*Checkpoint{here}
	defer func() {
		for _, c := range passed[min(1, len(passed)):] {
			err = errors.Join(err, c.release())
		}
		if err != nil {
			err = errors.Join(err, r.Present())
		}
	}()
	var chosen *sight
	for now := (&play.Goal{Checkpoint: here.Checkpoint}); chosen == nil && r.reachesBack(q); {
		from, to, limit := r.past.trail[len(r.past.trail)-1], passed[len(passed)-1], fewEnough
		if from.splits >= maxSplits {
			limit = 0
		}
		sights, crowd, err := r.scan(from, to, now, q, limit)
		if err == nil && crowd != nil {
			err = r.split(to, crowd)
		} else {
			r.past.trail, passed = r.past.trail[:len(r.past.trail)-1], append(passed, from)
		}
		if err != nil {
			return event, err
		}
		for i := len(sights) - 1; crowd == nil && chosen == nil && i >= 0; i-- {
			chosen = choose(&sights[i])
		}
	}
	if chosen == nil {
		chosen = cmp.Or(choose(nil), &sight{from: passed[len(passed)-1]})
	}
	for !slices.Contains(r.past.trail, chosen.from) {
		r.past.trail, passed = append(r.past.trail, passed[len(passed)-1]), passed[:len(passed)-1]
	}
	return r.goTo(chosen, q)
}

// reachesBack reports whether there is more of the history in which the search could have hits.
func (r *Recording) reachesBack(q *search) bool {
	trail := r.past.trail
	return len(trail) > 0 && (q.addrs == nil || trail[len(trail)-1].Program == q.program)
}

// setOut returns a checkpoint of where the target is, and makes the trail if that is the present.
func (r *Recording) setOut() (*Checkpoint, error) {
	h := &r.history
	if r.InPast() {
		return r.Fork()
	}
	if r.alive() {
		if err := r.catchUp(); err != nil {
			return nil, err
		}
	} else if h.last == nil {
		return nil, errors.New("cannot go back: the program was killed without warning")
	}
	r.passStarts()
	r.past.trail = slices.Clone(h.marks)
	for _, c := range r.past.trail {
		c.splits = 0
	}
	if !r.alive() {
		h.last.serial = h.serial + 1
		return h.last, nil
	}
	now, err := r.source.Moment()
	return &Checkpoint{Checkpoint: now}, err
}

// catchUp brings the history up to the present of a process that has stopped.
func (r *Recording) catchUp() error {
	if _, err := r.t.Threads(); err != nil {
		return err
	}
	if r.source.Execed() {
		if err := r.markProgram(); err != nil {
			return err
		}
	}
	if err := r.trim(); err != nil {
		return err
	}
	return r.source.CatchUp()
}

// goTo replays to a hit, runs its handler, and hands the replay to the user.
func (r *Recording) goTo(s *sight, q *search) (control.Event, error) {
	kind, count, done := control.Stopped, 0, s.n == 0
	if done {
		kind = control.Began
	}
	err := r.watch(s.from, q, &done, func(_ *control.Frame, handle func() error) error {
		count++
		if count == s.n {
			done, q.failed = true, handle()
		}
		return nil
	})
	if err != nil {
		return control.Event{}, err
	}
	return r.handBack(kind)
}

// handBack is HandOver at the end of a move, whose event it returns.
func (r *Recording) handBack(kind control.EventKind) (control.Event, error) {
	if err := r.HandOver(); err != nil {
		return control.Event{}, err
	}
	thread, err := r.t.Thread()
	return control.Event{Kind: kind, Target: r.t, Thread: thread}, err
}

// Back runs backwards to the previous hit of a breakpoint or a watch, and runs its handler.
// If there is none, it goes to the start of the history, and the event is Began.
func (r *Recording) Back() (control.Event, error) { return r.back(&search{}) }

func (r *Recording) back(q *search) (control.Event, error) {
	event, err := r.rewind(q, func(s *sight) *sight { return s })
	return event, cmp.Or(err, q.failed)
}
