package check

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/cqct/cqct/internal/control"
)

// coverage is which of a process's hits have been checked.
type coverage struct {
	hits     int   // that the real process has had
	verified int   // the invariant holds at this one and all before it
	sampled  []int // later ones that have been checked, ascending
	good     int   // the one at which it last held, before any that is known to be bad

	estimate time.Duration // for checking the rest, if that was too long
}

// note records the outcome at a hit.
func (c *coverage) note(hit int, holds bool) {
	if holds {
		c.good = hit
	}
	if holds && hit == c.verified+1 {
		c.verified = hit
		return
	}
	if i, found := slices.BinarySearch(c.sampled, hit); !found {
		c.sampled = slices.Insert(c.sampled, i, hit)
	}
}

func (c *coverage) holdsUpTo(hit int) { c.verified, c.good = hit, hit }

// checkedUpTo returns how many hits have been checked, of the first so many.
func (c *coverage) checkedUpTo(hit int) int {
	from, _ := slices.BinarySearch(c.sampled, c.verified+1)
	to, _ := slices.BinarySearch(c.sampled, hit+1)
	return min(c.verified, hit) + max(to-from, 0)
}

// lastChecked reports whether the latest hit has been.
func (c *coverage) lastChecked() bool {
	return c.verified >= c.hits || len(c.sampled) > 0 && c.sampled[len(c.sampled)-1] == c.hits
}

// totals sum up the processes that are done with.
type totals struct {
	first    *search // of the process that was launched or attached to
	programs int     // that have run
	found    bool    // one of them has WHERE

	hits, checked, processes int
	lastUnchecked            bool // in some process
	estimate                 time.Duration
	why                      error // some hits could not be replayed
	faults                   []string

	unfollowed, warnedSlow, cutShort bool
}

func (t *totals) add(s *search) {
	s.tally()
	checked := s.checkedUpTo(s.hits)
	t.hits, t.checked, t.found = t.hits+s.hits, t.checked+checked, t.found || s.clock.EverSet()
	t.lastUnchecked = t.lastUnchecked || !s.lastChecked()
	t.estimate += s.estimate
	t.cutShort = t.cutShort || s.ending != nil && s.ending.CutShort
	if s.hits > 0 {
		t.processes++
	}
	if checked < s.hits {
		t.why = cmp.Or(t.why, s.why)
	}
	if s.fault != "" {
		t.faults = append(t.faults, s.fault)
	}
}

// sum returns the totals of all processes, with those that are still being searched.
func (c *checker) sum() totals {
	t := c.totals
	for _, s := range c.searches {
		t.add(s)
	}
	return t
}

// checksAll reports whether a pass is to mean that the invariant held at every hit.
func (c *checker) checksAll() bool { return !c.Quick && c.Every <= 1 }

// brokenReport completes that of the search which has found a break.
func (c *checker) brokenReport() *Report {
	s, t := c.broken, c.sum()
	r := s.report
	r.Hits, r.Checked, r.inChild = t.hits, t.checked, s.t != c.root
	r.earlier = s.checkedUpTo(r.Hit - 1)
	r.EarlierChecked = new(r.earlier == r.Hit-1)
	r.Why = c.explanation
	r.ended(s.end())
	return r
}

// conclude returns the report of a run in which no break was found.
func (c *checker) conclude() *Report {
	t := c.sum()
	r := &Report{Holds: Held, Hits: t.hits, Checked: t.checked, Stack: []control.Call{}, Stores: []Store{}, Pid: c.root.Process.Pid()}
	r.Why = c.explanation
	r.ended(t.first.end())
	hits := fmt.Sprintf("%d hits of %s", t.hits, t.first.clock.Where())
	if t.processes > 1 {
		hits += fmt.Sprintf(" in %d processes", t.processes)
	}
	switch {
	case t.checked == t.hits:
		r.Message = "the invariant holds at all " + hits
	case !c.checksAll() && !t.lastUnchecked:
		r.Message = fmt.Sprintf("no lasting damage was found: %d of the %s were checked, the last among them; damage that healed between checks was not looked for", t.checked, hits)
	default:
		r.Holds, r.Message = Unknown, fmt.Sprintf("no break was found, but only %d of the %s were checked", t.checked, hits)
		r.Remedy = t.remedy(c.thorough.work)
	}
	if len(c.searches) == 1 && c.searches[0].verified > 1 && r.Holds == Unknown {
		r.Message += fmt.Sprintf(", among them every one up to hit %d", c.searches[0].verified)
	}
	r.faults = t.faults
	trouble := t.faults
	if c.deadlock != "" {
		trouble = append(trouble, c.deadlock)
	}
	if t.checked < t.hits {
		hits = fmt.Sprintf("%d of the %s", t.checked, hits)
	} else {
		hits = "all " + hits
	}
	for i, text := range trouble {
		if i == 0 {
			r.Holds, r.Message = Unknown, fmt.Sprintf("no break was found in checking %s, but %s", hits, text)
			if r.Why != nil && r.Why.Origin != nil {
				continue
			}
			r.Remedy = cmp.Or(r.Remedy, "cqct triage explains a crash or a deadlock; an invariant that covers what it shows can then find the line")
		} else {
			r.note(text)
		}
	}
	if t.cutShort && r.Holds == Held {
		r.Holds, r.Message = Unknown, fmt.Sprintf("no break was found in checking %s, but the saved run was cut short", hits)
		r.Remedy = "the hits that came later are not in the file; record the program again, or check it as it runs"
	}
	if t.unfollowed {
		r.note("the program started child processes, which were not checked")
	}
	return r
}

// remedy says why some hits went unchecked, and what would settle the matter. Another run must spend again what this one has.
func (t *totals) remedy(spent time.Duration) string {
	switch {
	case t.why != nil:
		return fmt.Sprintf("the others could not be replayed: %v. --every 1 checks each hit as the program runs", t.why)
	case t.estimate > 0:
		about := t.estimate.Round(time.Second)
		if about == 0 {
			about = t.estimate.Round(time.Millisecond)
		}
		return fmt.Sprintf("checking the rest would take about %v: --budget %v allows that, and --quick asks only about damage that lasts",
			about, (2*(spent+t.estimate) + time.Second).Round(time.Second))
	}
	return "--every 1 checks each hit as the program runs, and --quick asks only about damage that lasts"
}
