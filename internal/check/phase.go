package check

import (
	"errors"
	"slices"
	"time"

	"github.com/cqct/cqct/internal/target"
)

// An honest update breaks the invariant with one store and mends it with another, so the invariant is also tried
// after each store of the bad interval. What came before the last moment at which it held did no harm that lasted.
// The faulty update starts there, and is over by the first store whose line mended it in the good intervals.

// A phase says where a store lies in relation to the faulty update.
type phase uint8

const (
	during  phase = iota // or nothing is known
	cleared              // the invariant held afterwards, and read what it had changed
	opening              // it held just before, and never again
	closing              // its line used to make it hold again, and now did not
	beyond               // it came after that one
)

// A state is what the invariant says between two hits. It is unsaid where the variables of WHERE are not to be had.
type state uint8

const (
	unsaid state = iota
	holding
	failing
)

const (
	phaseWindow = 24 // good intervals, at most
	phaseTime   = time.Second
)

// followStates replays to a hit, and reports the invariant's state after each write for as long as there is time.
func (v *interval) followStates(hit int, saw func(*write, state)) error {
	var woken error
	_, err := v.follow(hit, phaseTime, func(w *write) verdict {
		now := unsaid
		broken, err := v.try(v.frameOfWhere(w.frame), true)
		switch {
		case errors.Is(err, target.ErrWoken):
			woken = err
			return stay
		case err == nil && broken == "":
			now = holding
		case err == nil:
			now = failing
		}
		saw(w, now)
		return 0
	})
	return errors.Join(woken, ignoreExpiry(err))
}

// findPhases gives each suspect its phase.
func (v *interval) findPhases(found *finding) error {
	suspects := found.suspects
	if err := v.tape.Restore(v.from.Checkpoint); err != nil {
		return err
	}
	var states []state
	heldRead := v.goodRead
	err := v.widely().followStates(v.report.Hit, func(w *write, now state) { // the failing check may have stopped short of what mends an update
		if w.touches(v.spans) {
			states = append(states, now)
		}
		if now != holding || states == nil {
			return
		}
		states[len(states)-1] = holding
		if read, _, err := v.observe(v.frameOfWhere(w.frame), true); err == nil {
			heldRead = read.spans
		}
	})
	if err != nil {
		return err
	}
	for _, s := range suspects {
		s.latent = s.read && span{s.addr, s.addr + 1}.firstIn(heldRead) == 0
	}
	var menders map[lineKey]bool
	if len(suspects) > 0 && suspects[len(suspects)-1].n < len(states) && !slices.Contains(states, unsaid) && !found.plain() {
		if menders, err = v.findMenders(); err != nil {
			return err
		}
	}
	assignPhases(suspects, states, menders)
	return nil
}

// plain reports whether a single store is guilty, came before any other that changed what the check read, and is new or has no rival.
// It then heads the report whatever used to mend the invariant, and finding that out takes many checks.
func (f *finding) plain() bool {
	read := culprit(f.suspects).read()
	if len(f.guilty) != 1 || f.guilty[0].head() != read[0] {
		return false
	}
	return f.guilty[0].novelty() < rare || len(read) == 1
}

// findMenders returns the lines whose stores made the invariant hold again, nearly each time, in the latest good intervals.
func (v *interval) findMenders() (map[lineKey]bool, error) {
	menders := map[lineKey]bool{}
	first := max(v.from.Hits-phaseWindow, v.trail.waypoints[0].Hits)
	if first >= v.from.Hits {
		return menders, nil
	}
	if err := v.goTo(first); err != nil {
		return nil, err
	}
	stores, mends, last := map[lineKey]int{}, map[lineKey]int{}, holding
	err := v.widely().followStates(v.from.Hits, func(w *write, now state) {
		if last == failing && now != unsaid {
			stores[w.source.key()]++
		}
		if last == failing && now == holding {
			mends[w.source.key()]++
		}
		last = now
	})
	for line, n := range mends {
		menders[line] = n >= 2 && 10*n >= 9*stores[line]
	}
	return menders, err
}

// assignPhases is given the states after the first so many writes. Without menders those are not all known, and suspects can only be cleared.
func assignPhases(suspects []*suspect, states []state, menders map[lineKey]bool) {
	held := len(states) - 1
	for held >= 0 && states[held] != holding {
		held--
	}
	closed := -1
	for _, s := range suspects {
		switch {
		case s.n <= held && s.latent:
		case s.n <= held:
			s.phase = cleared
		case menders == nil:
		case s.n == held+1:
			s.phase = opening
		case closed >= 0 && s.n > closed:
			s.phase = beyond
		case s.read && menders[s.source.key()]:
			s.phase, closed = closing, s.n
		}
	}
}
