package profile

import (
	"cmp"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/cqct/cqct/internal/accounting"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/target"
)

// A stopper samples by halting its targets.
type stopper struct {
	*Profile
	wall    bool
	targets []*control.Target
	last    time.Time
	ran     map[int]time.Duration // by each thread, when it was last sampled
}

// ByStopping samples a target and its children by halting them, until it ends or is woken, or the duration has passed.
// That needs no perf events and has no limit on depth. With wall set, threads count even while they are blocked.
func ByStopping(t *control.Target, wall bool, o Options) (*Profile, error) {
	s := &stopper{Profile: New(t.Name(), "cpu"), wall: wall, targets: []*control.Target{t}, last: time.Now(), ran: map[int]time.Duration{}}
	if wall {
		s.Event = "wall"
	}
	adopt := func(e control.Event) error {
		if e.Child != nil {
			s.targets = append(s.targets, e.Child)
		}
		return nil
	}
	for _, kind := range []control.EventKind{control.Forked, control.Parted} {
		if _, err := t.On(kind, adopt); err != nil {
			return nil, errors.New("only a live process of this machine's own instruction set can be sampled")
		}
	}
	if err := t.YieldToLeakCheck(func() {}); err != nil {
		return nil, err
	}
	if err := t.Follow(true); err != nil {
		return nil, err
	}
	for _, tid := range accounting.Tasks(t.Process.Pid()) {
		_, s.ran[tid] = accounting.Running(tid)
	}
	period := time.Second / time.Duration(cmp.Or(o.Hz, 99))
	var timer *control.Timer
	var tick func() error
	arm := func() { timer = t.After(period/2+rand.N(period), tick) } // uneven, so as not to keep step with the program
	tick = func() error { s.sample(); arm(); return nil }
	arm()
	defer func() { timer.Cancel() }()
	return s.Profile, s.run(t, o.Duration)
}

// run runs a target until it ends, is woken, or has had its time.
func (p *Profile) run(t *control.Target, limit time.Duration) error {
	start := time.Now()
	defer func() { p.Duration = time.Since(start) }()
	if limit > 0 {
		defer t.After(limit, func() error { t.Stop(); return nil }).Cancel()
	}
	for {
		switch event, err := control.Run(t); {
		case errors.Is(err, target.ErrWoken):
			return nil
		case err != nil:
			return err
		case event.Kind == control.Killed || event.Kind == control.Exited && event.Status != 0:
			p.note("%s %s", p.Command, event)
			return nil
		case event.Kind != control.Signalled:
			return nil
		}
	}
}

func (s *stopper) sample() {
	now := time.Now()
	elapsed := now.Sub(s.last)
	s.last, s.targets = now, slices.DeleteFunc(s.targets, func(t *control.Target) bool { return t.Ended() != nil })
	for _, t := range s.targets {
		weights := map[int]time.Duration{}
		if !s.wall { // what a thread was doing can be asked only before it is halted
			for _, tid := range accounting.Tasks(t.Process.Pid()) {
				if runnable, ran := accounting.Running(tid); runnable && ran > s.ran[tid] {
					weights[tid], s.ran[tid] = ran-s.ran[tid], ran
				}
			}
			if len(weights) == 0 {
				continue
			}
		}
		threads, _ := t.Threads() // it may be exiting
		for _, thread := range threads {
			if weight := cmp.Or(weights[thread.ID()], elapsed); s.wall || weights[thread.ID()] > 0 {
				s.take(t, thread, weight)
			}
		}
	}
}

func (s *stopper) take(t *control.Target, thread target.Thread, weight time.Duration) {
	frames, err := t.Backtrace(thread)
	if len(frames) == 0 { // it has just exited
		return
	}
	var stack []int
	for _, f := range frames {
		stack = append(stack, s.frame(frameAt(f.Place)))
	}
	if err != nil {
		stack = append(stack, s.frame(Frame{Function: truncated}))
	}
	s.add(stack, 1, int64(weight))
}
