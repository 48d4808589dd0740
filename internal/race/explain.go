package race

import (
	"fmt"
	"math/bits"
)

// Explain runs the program again, to find which switch of a try that has failed makes the difference, and which accesses it reorders.
func (h *Hunt) Explain(failed *Try) (*Report, error) {
	r := &Report{}
	passing, failing, err := h.narrow(failed)
	if err != nil {
		return nil, err
	}
	if passing == nil {
		r.Note = "it also fails under plain schedules, with no switch provoked, so the cause may not be a race"
		return r, nil
	}
	if len(failed.waiters) > 1 {
		r.Confirmed, r.Race = true, failed.waiters
		return r, nil
	}
	h.Progress("tracing the accesses around the switch")
	var critical decision
	if failing.limit > 0 {
		critical = failed.switches[failing.limit-1]
	}
	good := follow(newTry(*passing), passing.limit, critical, nil)
	bad := follow(newTry(*failing), passing.limit, critical, good.trace)
	goodFailed, err := h.run(good, true)
	if err != nil {
		return nil, err
	}
	badFailed, err := h.run(bad, true)
	if err != nil {
		return nil, err
	}
	if goodFailed || !badFailed {
		r.Note = "the outcome changes from run to run under one schedule, so no switch can be blamed: it also depends on time, on input or on another process"
		return r, nil
	}
	r.Confirmed, r.Race = true, bad.trace.race()
	if r.Race == nil {
		r.Note = "one switch makes the difference, but no two accesses in the program's own code were seen to conflict around it"
	}
	for i := range r.Race { // the threads get the ids that they had in the run that the user has seen
		if a := &r.Race[i]; a.number < len(failed.order) {
			a.Thread = failed.order[a.number].id
		}
	}
	return r, nil
}

// narrow returns two plans, of which the second fails and has one switch more, or else starts its threads in the other order.
// The first is nil if there is none that passes.
func (h *Hunt) narrow(failed *Try) (passing, failing *plan, err error) {
	limited := func(switches int) *plan {
		p := failed.plan
		p.sites, p.limit = h.sites, switches
		return &p
	}
	fails := func(p *plan) (bool, error) { return h.run(newTry(*p), true) }
	low, high := 0, len(failed.switches)
	plainFails := high == 0
	if !plainFails {
		h.Progress("trying without any of the switches")
		if plainFails, err = fails(limited(0)); err != nil {
			return nil, nil, err
		}
	}
	if plainFails {
		other := limited(0)
		other.childFirst = true
		if also, err := fails(other); also || err != nil || len(failed.order) == 1 {
			return nil, nil, err
		}
		return other, limited(0), nil
	}
	for high-low > 1 {
		h.Progress(fmt.Sprintf("looking for the switch that matters; %d runs to go", 2+bits.Len(uint(high-low-1))))
		middle := (low + high) / 2
		bad, err := fails(limited(middle))
		if err != nil {
			return nil, nil, err
		}
		if bad {
			high = middle
		} else {
			low = middle
		}
	}
	return limited(low), limited(high), nil
}
