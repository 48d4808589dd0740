package race

import (
	"slices"
)

// Of all the accesses whose order a switch has changed, most are honest: counters under a lock, say, whose order is of no matter.
// Those that race are next to the switch, and either have no lock in common or come between two accesses of the delayed thread.

// A conflict is an access by another thread that has overtaken one of the delayed thread's.
type conflict struct {
	early       *access // of the delayed thread, before the switch and to the same memory; or nil
	first, late *access
	doubt       int // the least is reported
}

// race returns the accesses that raced in the run that failed, in order, or nil if none were seen to.
func (tr *trace) race() []Access {
	if !tr.parted {
		return nil
	}
	since := tr.accesses[tr.at:]
	made := slices.DeleteFunc(slices.Clone(since), func(a *access) bool { return a.thread != tr.delayed || a.detail == nil })
	var best *conflict
	consider := func(between []*access, late *access, distance int) {
		for _, first := range between {
			if first.detail == nil || !first.conflicts(late) {
				continue
			}
			if c := tr.weigh(first, late, distance); best == nil || c.doubt < best.doubt {
				best = c
			}
		}
	}
	for i, late := range made {
		consider(since[:slices.Index(since, late)], late, i)
	}
	for i, late := range tr.upcoming {
		if i >= len(made) || made[i].pc != late.pc { // the program has failed first, or taken another path
			consider(since, late, i+1)
		}
	}
	if best == nil {
		return nil
	}
	return tr.tell(best)
}

// weigh is given how many accesses the delayed thread makes before the late one.
func (tr *trace) weigh(first, late *access, distance int) *conflict {
	const alone, guarded, vague = 8, 24, 1000
	c := &conflict{first: first, late: late, doubt: 2 * distance}
	before := alone
	for n, early := range slices.Backward(tr.accesses[:tr.at]) {
		if early.thread != tr.delayed || early.detail == nil || tr.at-n > alone {
			break
		}
		if early.conflicts(first) && !early.vague {
			c.early, before = early, tr.at-n-1
			break
		}
	}
	c.doubt += 2 * before
	if !first.writes {
		c.doubt++
	}
	if first.detail.atomic || c.shareALock() {
		c.doubt += guarded
	}
	if first.vague || late.vague {
		c.doubt += vague
	}
	return c
}

func (c *conflict) shareALock() bool {
	if c.late.detail == nil {
		return false
	}
	return slices.ContainsFunc(c.first.detail.Locks, func(name string) bool { return slices.Contains(c.late.detail.Locks, name) })
}

func (tr *trace) tell(c *conflict) (all []Access) {
	late := c.late.detail
	switch {
	case late != nil && late.tears && c.late.pc == tr.tornAt: // one instruction has done both
		all = []Access{*late}
		all[0].Access = reads
	case c.early != nil:
		all = []Access{*c.early.detail}
	}
	if late == nil {
		return append(all, *c.first.detail, pending(c.late, c.first.detail))
	}
	return append(all, *c.first.detail, *late)
}
