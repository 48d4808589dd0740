package record

import (
	"errors"
	"slices"
	"time"
)

// A task is always preempted at the same few places. If one is inside a lock, others could wait for that
// lock for ever; and a handler may be waiting to find its thread at a place that suits it, as Go's does.

// fairness is the state of varying those places.
type fairness struct {
	shunned    []uint64 // where counters have been removed
	skipsClock bool     // the next preemption is to be elsewhere

	signalVariations int
	vainTurns        int // in a row in which a task only yielded
	turnVariations   int
}

// handOver has a task that keeps being preempted, and has now woken another, let that one have the lock that it may have released.
func (r *Recorder) handOver(t *task, c *call, result uint64) error {
	const hogging, patience = 2, time.Millisecond
	if c.name != "futex" || c.effects.Blocks || int64(result) <= 0 || t.preemptions < hogging || r.Schedule != nil {
		return nil
	}
	t.preemptions, t.yields = 0, true
	waiting := len(r.baton.queue)
	return r.live.Await(func() bool { return len(r.baton.queue) > waiting }, patience)
}

// varyTurns moves the places at which tasks are preempted, if others keep spinning in vain. It does so less and less often.
func (r *Recorder) varyTurns() (err error) {
	const atFirst = 64
	p := &r.preemption
	p.vainTurns++
	if p.vainTurns < atFirst<<min(p.turnVariations, 6) {
		return nil
	}
	p.vainTurns, p.skipsClock = 0, true
	p.turnVariations++
	for _, c := range slices.Clone(p.counters) {
		if !c.spins {
			err = errors.Join(err, p.shun(c))
		}
	}
	return err
}

// varySignals removes a counter at which many signals have been taken.
func (r *Recorder) varySignals(pc uint64) error {
	const atFirst = 4
	p := &r.preemption
	i := slices.IndexFunc(p.counters, func(c *counter) bool { return c.pc == pc })
	if i < 0 {
		return nil
	}
	c := p.counters[i]
	c.signals++
	if c.signals < atFirst+p.signalVariations {
		return nil
	}
	p.signalVariations++
	return p.shun(c)
}

func (p *preemption) shun(c *counter) error {
	p.shunned = append(p.shunned, c.pc)
	p.counters = slices.DeleteFunc(p.counters, func(o *counter) bool { return o == c })
	return c.breakpoint.Remove()
}
