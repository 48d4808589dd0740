package check

import (
	"cmp"
	"slices"
)

// A finding is the outcome of watching an interval and skipping its writes.
type finding struct {
	suspects []*suspect
	dropped  int // beside those
	guilty   []culprit
	untried  int // candidates that there was no time to skip
	notes    []string
}

// An accusation is a culprit as it is reported.
type accusation struct {
	culprit
	guilty bool
}

// A standing is the kind of evidence against a store, the strongest first.
type standing uint8

const (
	newAndGuilty standing = iota
	newAndOpening
	// A missing update is taken to be likelier than any of the rest.
	unproven     // its line had never run, or it has made a wild pointer, and it may be part of the faulty update
	guiltyInTime // it may be part of that
	failedToMend
	guiltyOtherwise
	newOtherwise
	inTime
	innocent
)

func (a accusation) standing() standing {
	n := a.novelty()
	timely := a.has(during) || a.has(opening) || a.has(closing)
	switch {
	case a.guilty && n < rare:
		return newAndGuilty
	case n < rare && a.has(opening):
		return newAndOpening
	case timely && (n == newLine || n == newValue && a.head().wild):
		return unproven
	case timely && a.guilty:
		return guiltyInTime
	case a.has(closing):
		return failedToMend
	case a.guilty:
		return guiltyOtherwise
	case n < rare && !a.has(cleared):
		return newOtherwise
	case timely:
		return inTime
	}
	return innocent
}

// spoiltEarly reports whether it did something new to an object that another store then made part of the structure.
func (a accusation) spoiltEarly() bool { return a.guilty && a.head().latent && a.novelty() < rare }

func (c culprit) has(p phase) bool {
	return slices.ContainsFunc(c, func(s *suspect) bool { return s.phase == p })
}

// accusations returns the guilty culprits, and each other suspect by itself.
func (f *finding) accusations() (all []accusation) {
	listed := map[*suspect]bool{}
	for _, c := range f.guilty {
		all = append(all, accusation{c, true})
		first := c.head()
		for _, s := range c {
			listed[s] = true
			if s.read && s != first && s.n == first.n { // the other fields of a vector store
				all = append(all, accusation{culprit{s}, true})
			}
		}
	}
	for _, s := range f.suspects {
		if s.read && !listed[s] {
			all = append(all, accusation{culprit{s}, false})
		}
	}
	return all
}

// rank returns the accusations, the likeliest first, and else the latest.
// If an update is missing, the stores of its function come before all others.
func (f *finding) rank(missing *Missing) []accusation {
	beside := func(a accusation) bool {
		first := a.head()
		return missing != nil && !a.has(cleared) && first.stack[first.depth].Function == missing.Function
	}
	matters := func(a accusation) bool { // some store to its field is guilty
		return slices.ContainsFunc(f.guilty, func(g culprit) bool { return g.head().field.Addr == a.head().field.Addr })
	}
	all := f.accusations()
	slices.SortStableFunc(all, func(a, b accusation) int {
		return cmp.Or(
			prefer(beside(a), beside(b)),
			cmp.Compare(a.standing(), b.standing()),
			prefer(a.spoiltEarly(), b.spoiltEarly()),
			prefer(a.has(opening), b.has(opening)),
			cmp.Compare(min(a.novelty(), rare), min(b.novelty(), rare)),
			prefer(matters(a), matters(b)),
			cmp.Compare(b.last().n, a.last().n),
		)
	})
	return all
}

// prefer orders true before false.
func prefer(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
}

// sure reports whether the first accusation is guilty and no other line could be to blame.
func (f *finding) sure(ranked []accusation) bool {
	if len(ranked) == 0 || !ranked[0].guilty || f.untried > 0 || f.dropped > 0 {
		return false
	}
	head := ranked[0]
	first := head.head()
	mayBeCopy := first.relays || first.origins != nil && first.novelty != newLine && first.depth == 0
	if head.novelty() > newField || first.split || first.merged || first.foreign || first.phase == beyond || mayBeCopy {
		return false
	}
	for _, other := range ranked[1:] {
		s := other.head()
		published := s.latent && s.n < first.n && !first.latent // the first may only have linked in what this one got wrong
		rival := other.guilty || published || other.novelty() <= newCaller && s.phase != cleared
		if rival && !s.source.sameLine(first.source) && !s.carried {
			return false
		}
	}
	return true
}
