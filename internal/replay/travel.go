package replay

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/cqct/cqct/internal/control"
)

// search is the state of going backwards.
type search struct {
	// trail is the checkpoints before the player, in order: marks, and those that have been made between them.
	trail []*Checkpoint

	failed error // what the handler that Back ran has returned
}

func (r *Recording) dropTrail() (err error) {
	for _, c := range r.trail {
		err = errors.Join(err, c.release())
	}
	r.trail = nil
	return err
}

// release closes a checkpoint that is not a mark.
func (c *Checkpoint) release() error {
	if c.serial != 0 {
		return nil
	}
	return c.Close()
}

// A sight is one of the hits that are being looked for.
type sight struct {
	from *Checkpoint
	n    int // its number since then
	line
}

// A quarry is a kind of hit. With no addresses it is those of the user's breakpoints and watches.
type quarry struct {
	addrs []uint64
	// judge says whether an arrival at one of the addresses counts.
	judge func(*control.Frame) (line, bool)
}

// watch replays from a checkpoint, and calls see at each of the quarry's hits until done is set.
func (r *Recording) watch(from *Checkpoint, q *quarry, done *bool, see control.Teller, goals ...*seek) (err error) {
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
	for _, s := range goals {
		s.found = func() error {
			*done = *done || !s.share
			s.reached = true
			r.t.Stop()
			return nil
		}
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
	err = r.restore(from, audience, goals...)
	for _, s := range goals {
		if err == nil && !s.reached {
			s.reached, err = r.leaving(s)
		}
	}
	for err == nil && !*done && !slices.ContainsFunc(goals, func(s *seek) bool { return s.reached }) {
		_, err = control.Run(r.t)
	}
	return err
}

func (q *quarry) places() []uint64 {
	if q == nil {
		return nil
	}
	return q.addrs
}

// scan lists the hits between two checkpoints and before here. If there are more arrivals
// than a limit other than 0, it gives up, and returns their addresses too.
func (r *Recording) scan(from, to *Checkpoint, here *seek, q *quarry, limit int) (sights []sight, crowd []uint64, err error) {
	done := false
	err = r.watch(from, q, &done, func(f *control.Frame, _ func() error) (err error) {
		if done, err = r.isAt(here); done {
			return err
		}
		l, counts := line{}, true
		if crowd = append(crowd, f.PC()); q.judge != nil {
			l, counts = q.judge(f)
		}
		if done = len(crowd) == limit; counts {
			sights = append(sights, sight{from, len(crowd), l})
		}
		return err
	}, &seek{goal: to, share: to.context.Passed && to != here.goal})
	if len(crowd) != limit {
		crowd = nil
	}
	return sights, crowd, err
}

// hotSpot returns an address that the player, which has given up a scan, keeps coming to and that a gate can count; or 0.
func (r *Recording) hotSpot(crowd []uint64) (best uint64, err error) {
	const steps = 64
	if err := cmp.Or(r.dropSeeks(), r.t.Switch(r.playing, control.Audience{Away: true})); err != nil {
		return 0, err
	}
	seen := map[uint64]int{}
	consider := func(pc uint64) {
		if seen[pc]++; seen[pc] > seen[best] && r.t.CanFilter(pc) {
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
func (r *Recording) split(to *Checkpoint, crowd []uint64) (err error) {
	from, done := r.trail[len(r.trail)-1], false
	hot, err := r.hotSpot(crowd)
	if from.splits++; hot == 0 {
		from.splits = maxSplits
		return err
	}
	counter, err := r.t.Count(fmt.Sprint(hot), "", func(*control.Frame) error {
		done = true
		r.t.Stop()
		return nil
	})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, counter.Remove()) }()
	counter.Own = true
	if err := r.watch(from, nil, &done, nil, &seek{goal: to}); err != nil {
		return err
	}
	if counter.Hits == 0 {
		from.splits = maxSplits
		return nil
	}
	hit := max(counter.Hits-16<<from.splits, (counter.Hits+1)/2)
	done = false
	if err := cmp.Or(counter.StopAt(hit), counter.SetHits(0), r.watch(from, nil, &done, nil)); err != nil {
		return err
	}
	c, err := r.Fork()
	if err == nil {
		r.trail = append(r.trail, c)
	}
	return err
}

// maxSplits bounds how often the interval after one checkpoint is split. Then it is scanned whole, however long that takes.
const maxSplits = 24

// rewind gives choose the quarry's hits before now, the latest first, until it returns the one to go to.
// At the start of the history it is given nil. If it chooses none, that is where the target goes.
func (r *Recording) rewind(q *quarry, choose func(*sight) *sight) (event control.Event, err error) {
	const fewEnough = 500
	here, err := r.setOut()
	if err != nil {
		return event, err
	}
	passed := []*Checkpoint{here}
	defer func() {
		for _, c := range passed {
			err = errors.Join(err, c.release())
		}
		if err != nil {
			err = errors.Join(err, r.Present())
		}
	}()
	var chosen *sight
	for now := (&seek{goal: here}); chosen == nil && len(r.trail) > 0; {
		from, to, limit := r.trail[len(r.trail)-1], passed[len(passed)-1], fewEnough
		if from.splits >= maxSplits {
			limit = 0
		}
		sights, crowd, err := r.scan(from, to, now, q, limit)
		if err == nil && crowd != nil {
			err = r.split(to, crowd)
		} else {
			r.trail, passed = r.trail[:len(r.trail)-1], append(passed, from)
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
	for !slices.Contains(r.trail, chosen.from) {
		r.trail, passed = append(r.trail, passed[len(passed)-1]), passed[:len(passed)-1]
	}
	return r.goTo(chosen, q)
}

// setOut returns a checkpoint of where the target is, and makes the trail if that is the present.
func (r *Recording) setOut() (*Checkpoint, error) {
	if r.InPast() {
		return r.Fork()
	}
	if r.t.Ended() == nil {
		if err := cmp.Or(r.catchUp(), r.trim()); err != nil {
			return nil, err
		}
	} else if r.last == nil {
		return nil, errors.New("cannot go back: the program was killed without warning")
	}
	r.trail = slices.Clone(r.marks)
	for _, c := range r.trail {
		c.splits = 0
	}
	if r.t.Ended() != nil {
		r.last.serial = r.serial + 1
		return r.last, nil
	}
	return r.Fork()
}

// goTo replays to a hit, and hands the player to the user.
func (r *Recording) goTo(s *sight, q *quarry) (control.Event, error) {
	event, count, done := control.Event{Kind: control.Stopped, Target: r.t}, 0, s.n == 0
	if done {
		event.Kind = control.Began
	}
	var failed error
	err := r.watch(s.from, q, &done, func(_ *control.Frame, handle func() error) error {
		if count++; count == s.n {
			done, failed = true, handle()
		}
		return nil
	})
	if err == nil {
		err = r.HandOver()
	}
	if err == nil {
		event.Thread, err = r.t.Thread()
	}
	r.failed = failed
	return event, err
}

// HandOver gives the player to the user, who may run it forwards into the present.
func (r *Recording) HandOver() error {
	if r.trail == nil {
		r.trail = r.marks[:1:1]
	}
	r.audience = control.Audience{}
	if head := r.head; head != nil {
		r.seeks = append(r.seeks, &seek{goal: head, share: true, found: func() error {
			r.arrived = true
			return nil
		}})
		there, err := r.isAt(r.seeks[len(r.seeks)-1])
		if r.arrived = there; err != nil {
			return err
		}
	}
	return cmp.Or(r.t.Switch(r.playing, r.audience), r.arm())
}

// Back runs backwards to the previous hit of a breakpoint or a watch, and runs its handler.
// If there is none, it goes to the start of the history, and the event is Began.
func (r *Recording) Back() (control.Event, error) {
	event, err := r.rewind(&quarry{}, func(s *sight) *sight { return s })
	return event, cmp.Or(err, r.failed)
}
