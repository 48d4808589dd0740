package race

import (
	"errors"
	"slices"

	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/target"
)

// A trace lists the accesses at all sites, from the switch before the one that matters. Two runs that differ in that one alone
// have the same list up to some access: there one thread went on in the run that passed, and another came first in the run that failed.
//
// Each site is traced only for its first few arrivals after each change of thread, and again just before the switch.
type trace struct {
	try      *Try
	after    int      // how many switches come before it starts
	critical decision // the next of those
	passed   *trace   // of the run that passed, if this is of the one that fails

	tracers  []*tracer
	last     *thread
	renewals int
	due      bool // the tracers are to be renewed
	near     bool // the critical switch is at its site's next arrival, or has come

	accesses  []*access
	decidedAt int // how many of those there were at the critical switch
	parting

	checked []target.Range // what the invariant read at its latest hit
}

// A tracer traces one site.
type tracer struct {
	*spot
	target *control.Target
	execs  int
	trap   *control.Breakpoint // nil while it has had its share
	left   int
}

// An access is a touch in a trace.
type access struct {
	touch
	pc     uint64
	thread int // its number by birth
	target *control.Target
	torn   bool    // its instruction has read the memory before the thread was switched
	blind  bool    // it writes without reading
	fresh  bool    // it is of the latest arrival
	detail *Access // nil unless it may come to be reported
}

// parting is what the run that fails has done since it left the path of the one that passed.
type parting struct {
	parted  bool
	at      int // the number of the first access that differs
	delayed int // the thread that went on in the other run

	// By thread: its first accesses from there on in the other run, and how many it has made in this one.
	upcoming map[int][]*access
	made     map[int]int
	details  int
}

const (
	tracedATurn, maxRenewals          = 48, 64
	maxEarly, maxUpcoming, maxDetails = 12, 40, 500
)

// follow gives a try a trace from its switch after so many on.
func follow(try *Try, after int, critical decision, passed *trace) *Try {
	try.trace = &trace{try: try, after: after, critical: critical, passed: passed, parting: parting{made: map[int]int{}}}
	return try
}

// The methods that a try calls at a switch point do nothing if the trace is nil.

// before returns the arrival at which a switch point is to ring next, given its next switch and its present arrival.
// That is one arrival early for the critical switch, so that what leads up to it is traced.
func (tr *trace) before(next decision, now int) int {
	if tr == nil || next != tr.critical {
		return next.arrival
	}
	if next.arrival-1 > now {
		return next.arrival - 1
	}
	tr.warn()
	return next.arrival
}

func (tr *trace) warn() {
	if tr != nil {
		tr.near, tr.due, tr.renewals = true, true, 0
	}
}

func (tr *trace) decided() {
	if tr != nil && len(tr.try.switches) == tr.after+1 {
		tr.decidedAt = len(tr.accesses)
		tr.warn()
	}
}

// retract takes back the access that a thread was about to make, since it has been stopped first.
func (tr *trace) retract(th *thread, pc uint64) {
	for tr != nil && len(tr.accesses) > 0 {
		last := tr.accesses[len(tr.accesses)-1]
		if last.pc != pc || last.thread != th.number || !last.fresh {
			return
		}
		tr.accesses = tr.accesses[:len(tr.accesses)-1]
	}
}

func (tr *trace) add(t *control.Target, spots []*spot) {
	for _, s := range spots {
		tr.tracers, tr.due = append(tr.tracers, &tracer{spot: s, target: t, execs: t.Execs()}), true
	}
}

// tend is called when a thread is about to run.
func (tr *trace) tend(t *control.Target, th *thread) (err error) {
	tr.due, tr.last = tr.due || th != tr.last, th
	if !tr.due || len(tr.try.switches) < tr.after && !tr.near || tr.renewals > maxRenewals {
		return nil
	}
	tr.due = false
	tr.renewals++
	for _, s := range tr.tracers {
		if s.target != t || s.execs != t.Execs() {
			continue
		}
		s.left = tracedATurn
		if s.trap == nil {
			var failed error
			s.trap, failed = t.When(s.pc, nil, func(f *control.Frame) error { return tr.arrive(s, f.Thread) })
			err = errors.Join(err, failed)
		}
	}
	return err
}

func (tr *trace) arrive(s *tracer, thread target.Thread) error {
	for _, a := range tr.accesses[max(len(tr.accesses)-2, 0):] {
		a.fresh = false
	}
	if th := tr.try.threads[thread.ID()]; th != nil && !inPast(s.target) {
		for _, touched := range s.touches(s.target, thread) {
			a := &access{touch: touched, pc: s.pc, thread: th.number, target: s.target, fresh: true}
			a.torn = th.tornAt == s.pc
			a.blind = a.writes && s.call == noCall && !s.tears && !s.atomic
			if tr.wantsDetail(a) && tr.details < maxDetails {
				tr.details++
				a.detail = describe(a, thread, s.instruction)
			}
			tr.accesses = append(tr.accesses, a)
		}
		th.tornAt = 0
	}
	s.left--
	if s.left > 0 && !inPast(s.target) {
		return nil
	}
	trap := s.trap
	s.trap = nil
	return trap.Remove()
}

// wantsDetail follows the run, given its next access, and reports whether that could be one of those that race.
func (tr *trace) wantsDetail(a *access) bool {
	if tr.passed == nil { // the other run may fail before it has made these
		if len(tr.try.switches) <= tr.after && !tr.try.childFirst {
			return false
		}
		tr.made[a.thread]++
		return tr.made[a.thread] <= maxUpcoming
	}
	n, other := len(tr.accesses), tr.passed.accesses
	if !tr.parted && len(tr.try.switches) >= tr.try.limit && n < len(other) && other[n].thread != a.thread {
		tr.part(n)
	}
	if !tr.parted {
		return tr.near && n+maxEarly >= tr.passed.decidedAt
	}
	tr.made[a.thread]++
	if tr.made[a.thread] <= maxUpcoming {
		return true
	}
	alike := func(o *access) bool {
		return o.detail != nil && o.pc == a.pc && o.touch == a.touch && o.thread == a.thread
	}
	for thread, upcoming := range tr.upcoming {
		if slices.ContainsFunc(upcoming[min(tr.made[thread], len(upcoming)):], a.conflicts) {
			return !slices.ContainsFunc(tr.accesses[tr.at:], alike)
		}
	}
	return false
}

func (tr *trace) part(n int) {
	other := tr.passed.accesses
	tr.parting = parting{parted: true, at: n, delayed: other[n].thread, upcoming: map[int][]*access{}, made: map[int]int{}}
	for _, a := range other[n:] {
		keptBack := a.thread == tr.delayed || a.thread < len(tr.try.order) && !tr.try.order[a.thread].waits
		if keptBack && a.detail != nil && len(tr.upcoming[a.thread]) < maxUpcoming {
			tr.upcoming[a.thread] = append(tr.upcoming[a.thread], a)
		}
	}
}

// conflicts reports whether the order of two accesses matters.
func (a *access) conflicts(b *access) bool {
	return a.thread != b.thread && a.Overlaps(b.Addr, b.Size) && (a.writes || b.writes)
}
