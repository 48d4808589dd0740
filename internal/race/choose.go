package race

import (
	"maps"
	"slices"

	"github.com/cqct/cqct/internal/target"
)

// Of all the accesses whose order a switch has changed, most are honest: counters under a lock, say, whose order is of no matter.
// Those that race are next to the switch, and either have no lock in common or come between two accesses of the delayed thread.
// A switch can also reorder a harmless race, as on a statistic, so an update that is lost from what the invariant reads goes before all others.

// A conflict is an access by another thread that has overtaken one of the delayed thread's.
type conflict struct {
	early       *access // of the delayed thread, before the switch and to the same memory; or nil
	first, late *access
	pending     bool // the late one was made only in the run that passed
	doubt       int  // the least is reported
}

// decisive outweighs every doubt but that of a vague access.
const decisive = 200

// race returns the accesses that raced in the run that failed, in order, or nil if none were seen to.
func (tr *trace) race() []Access {
	if !tr.parted {
		return nil
	}
	var all []*conflict
	for _, thread := range slices.Sorted(maps.Keys(tr.upcoming)) {
		all = append(all, tr.overtakers(thread)...)
	}
	if all == nil {
		return nil
	}
	return slices.MinFunc(all, func(a, b *conflict) int { return a.doubt - b.doubt }).tell()
}

// overtakers returns the conflicts with a thread's first accesses since the runs parted. It may have been delayed by an earlier switch, and only the longer by this one.
func (tr *trace) overtakers(thread int) (all []*conflict) {
	since, upcoming := tr.accesses[tr.at:], tr.upcoming[thread]
	made := slices.DeleteFunc(slices.Clone(since), func(a *access) bool { return a.thread != thread })
	for i, expected := range upcoming {
		late, between := expected, since // if the program has failed first
		if i < len(made) {
			if made[i].pc != expected.pc || made[i].detail == nil { // it has taken another path, because of an access before
				break
			}
			late, between = made[i], since[:slices.Index(since, made[i])]
		}
		for _, first := range between {
			if first.detail != nil && first.conflicts(late) && (thread == tr.delayed || tr.passed.precedes(tr.at, expected, first)) {
				c := tr.weigh(first, late, i)
				c.pending = late == expected
				if !c.pending && tr.isChecked(late) {
					tr.favourIfLost(c)
				}
				all = append(all, c)
			}
		}
	}
	return all
}

// precedes reports whether, from some place in the trace on, one of its accesses comes before the first that is like another.
func (tr *trace) precedes(from int, own, other *access) bool {
	like := func(a *access) bool { return a.thread == other.thread && a.pc == other.pc }
	return slices.IndexFunc(tr.accesses[from:], like) > slices.Index(tr.accesses[from:], own)
}

// weigh is given how many accesses the late one's thread makes before it.
func (tr *trace) weigh(first, late *access, distance int) *conflict {
	const alone, far, guarded, vague = 8, 8, 40, 1000
	c := &conflict{first: first, late: late, doubt: 2 * min(distance, far)}
	before := alone
	for n, early := range slices.Backward(tr.accesses[:tr.at]) {
		if early.thread != late.thread || early.detail == nil || tr.at-n > alone {
			break
		}
		if early.conflicts(first) && !early.vague {
			c.early, before = early, tr.at-n-1
			break
		}
	}
	if late.torn {
		before = 0
	}
	c.doubt += 2 * before
	if late.thread != tr.delayed {
		c.doubt += 2
	}
	if !first.writes {
		c.doubt++
	}
	if first.detail.atomic || c.shareALock() {
		c.doubt += guarded + distance
	}
	if first.vague || late.vague {
		c.doubt += vague
	}
	return c
}

// favourIfLost puts a conflict first if its late access overwrites the first, which that thread has not seen.
func (tr *trace) favourIfLost(c *conflict) {
	if !c.first.writes {
		return
	}
	if !c.late.torn {
		read := tr.staleRead(c)
		if read == nil {
			return
		}
		c.early = read
	}
	c.doubt -= decisive
}

// staleRead returns the read on which a late store rests, if that came before the switch. Other threads may have run since, as far as a lock.
func (tr *trace) staleRead(c *conflict) *access {
	if !c.late.blind {
		return nil
	}
	for n, a := range slices.Backward(tr.accesses[:slices.Index(tr.accesses, c.late)]) {
		if a.thread != c.late.thread || !a.conflicts(c.first) {
			continue
		}
		if n >= tr.at || a.writes || a.vague || a.detail == nil {
			return nil
		}
		return a
	}
	return nil
}

func (tr *trace) isChecked(a *access) bool {
	return slices.ContainsFunc(tr.checked, func(r target.Range) bool { return r.Overlaps(a.Addr, a.Size) })
}

func (c *conflict) shareALock() bool {
	return slices.ContainsFunc(c.first.detail.Locks, func(name string) bool { return slices.Contains(c.late.detail.Locks, name) })
}

func (c *conflict) tell() (all []Access) {
	late := *c.late.detail
	late.Pending = c.pending
	switch {
	case c.late.torn: // one instruction has done both
		all = []Access{late}
		all[0].Access = reads
	case c.early != nil:
		all = []Access{*c.early.detail}
	}
	return append(all, *c.first.detail, late)
}
