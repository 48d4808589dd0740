package check

import (
	"errors"
	"slices"
	"time"

	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/target"
)

// Limits on the search for the guilty store.
const (
	traceTime = 3 * time.Second // for watching all that the check read; after that, only what ends up changed is watched
	maxStores = 4096            // the latest are kept, and the first few of each line
	maxRounds = 4               // of watching more
	forever   = 1 << 62
)

var errPasses = errors.New("the replay diverged from the recording: the check passes in it (or else the check keeps state of its own)")

// findStores replays from the last good hit to the first bad one, to find the writes between them and the one to blame.
func (s *search) findStores(t *trail) error {
	r, v := s.report, &interval{search: s, trail: t, from: t.last(), starts: map[uint64]uint64{}}
	s.progress("hit %d is the first bad one; looking for the stores", r.Hit)
	before, err := v.observeGood()
	if err != nil {
		return err
	}
	f, err := s.runTo(r.Hit, nil)
	if err != nil {
		return err
	}
	read, broken, err := s.observe(f, r.Message == string(Endless))
	if err != nil {
		return err
	}
	if broken == "" {
		return errPasses
	}
	if v.maps, err = s.t.Mappings(); err != nil {
		return err
	}
	read.noteArrays(f)
	lost := s.t.Read(read.last.low, make([]byte, read.last.high-read.last.low)) != nil
	v.failing, v.read, v.goodRead = read.spans, read.spans, before.spans
	v.near, v.names = pointees([]*control.Frame{f}), read.with(before)
	found, err := v.blameAll(contents(s.t, read.spans))
	if err != nil {
		return err
	}
	if err := v.accuse(found); err != nil {
		return err
	}
	if lost && !slices.ContainsFunc(found.guilty, func(c culprit) bool { return c.novelty() < rare && !c.head().freed }) {
		if err := v.findUnmapping(read); err != nil {
			return err
		}
	}
	if err := v.lookAtBadHit(read, found); err != nil {
		return err
	}
	return v.settle()
}

// observeGood goes to the last good hit, and returns what the check reads there. At the start of a process there is none.
func (v *interval) observeGood() (*reads, error) {
	f, err := v.revisit(v.from, v.from.Hits)
	if err != nil || v.from.place == nil {
		return &reads{}, err
	}
	v.report.Before, _ = stackOf(f)
	read, _, err := v.observe(f, false)
	read.noteArrays(f)
	if v.Draw {
		v.t.Cache.Keep(&v.goodPages)
	}
	return read, err
}

// accuse puts the stores in the report, the likeliest first.
func (v *interval) accuse(found finding) (err error) {
	r := v.report
	if err := v.findPhases(&found); err != nil {
		return err
	}
	if err := v.traceForeign(&found); err != nil {
		return err
	}
	ranked := found.rank(nil)
	if len(ranked) > 0 && ranked[0].standing() >= unproven && !ranked[0].head().foreign {
		if r.Missing, err = v.findMissing(); err != nil {
			return err
		}
		ranked = found.rank(r.Missing)
	}
	if len(ranked) > 0 && ranked[0].guilty && ranked[0].novelty() == newLine {
		first := ranked[0].head()
		first.relays = v.relays(first)
	}
	if len(ranked) > 0 {
		first := ranked[0].head()
		first.merged = v.merged(first)
	}
	r.list(ranked)
	r.Sure, r.untried = found.sure(ranked) && !v.narrowed, found.untried
	r.unlisted += found.dropped
	for _, note := range found.notes {
		r.note(note)
	}
	return nil
}

// lookAtBadHit draws the damage, and looks for a thread that was in the middle of an update.
func (v *interval) lookAtBadHit(read *reads, found finding) error {
	r := v.report
	byOthers := slices.ContainsFunc(found.suspects, func(s *suspect) bool { return s.read && !s.foreign && s.thread != r.Thread })
	if !v.Draw && !byOthers {
		return nil
	}
	f, err := v.revisit(v.from, r.Hit)
	if err != nil {
		return err
	}
	if v.Draw {
		v.draw(f, read, &v.goodPages, v.goodRead)
	}
	r.Busy = v.findBusy(f, found.suspects)
	if r.Busy == nil || r.AtCrash {
		return nil
	}
	r.Busy.Heals, err = v.heals()
	if r.Busy.Heals { // the rest of the update was only yet to come
		r.Sure, r.Missing = false, nil
	}
	return err
}

// blameAll watches what the failing check read, which ends up as final, and skips the writes to it.
//
// A check stops at the first damage that it meets, and an overflow does more. So if undoing a write only lets
// the check get further, what it reads there is watched too. So is the memory from which damage may have been moved.
func (v *interval) blameAll(final [][]byte) (found finding, err error) {
	if err := v.watch(v.read); err != nil {
		return found, err
	}
	found, err = v.blame(traceTime)
	if errors.Is(err, errExpired) {
		v.narrowed = true
		v.report.note("too much was written to watch all that the check read, so only the bytes that ended up changed were watched")
		if err = v.watch(changed(v.spans, v.start, final)); err == nil {
			found, err = v.blame(forever)
		}
	}
	watched := v.spans
	for round := 1; err == nil && round < maxRounds && !v.narrowed; round++ {
		var wider *finding
		wider, err = v.blameMore(found)
		if errors.Is(err, errExpired) {
			found.notes, err = append(found.notes, "the damage goes beyond what the check read, and there was no time to watch it all"), nil
			found.untried++
		}
		if wider == nil {
			break
		}
		if wider.guilty != nil {
			found, watched = *wider, v.spans
		}
	}
	if err == nil { // the writes are numbered by what is watched
		err = v.watch(watched)
	}
	return found, err
}

// blameMore is blame with more watched, or returns nil if there is no more to watch.
func (v *interval) blameMore(found finding) (*finding, error) {
	further, err := v.overlooked()
	if err != nil {
		return nil, err
	}
	moved, err := v.elsewhere(found)
	if err != nil || further == nil && moved == nil {
		return nil, err
	}
	v.read = merge(slices.Concat(v.read, moved))
	if err := v.watch(merge(slices.Concat(v.spans, further, moved))); err != nil {
		return nil, err
	}
	wider, err := v.blame(traceTime)
	if err != nil {
		return nil, err
	}
	return &wider, nil
}

// watch chooses the spans for the replays that follow.
func (v *interval) watch(spans []span) error {
	if err := v.tape.Restore(v.from.Checkpoint); err != nil {
		return err
	}
	atStart, err := v.t.Mappings()
	if err != nil {
		return err
	}
	for _, m := range atStart { // what has gone by the bad hit may have been moved
		if !slices.Contains(v.maps, m) {
			v.maps = append(v.maps, m)
		}
	}
	v.spans, v.start = spans, contents(v.t, spans)
	v.cover()
	return nil
}

// overlooked returns the bytes that end up changed and are not watched,
// of those that the check has read in failed trials, or reads at the good hit.
func (v *interval) overlooked() ([]span, error) {
	further := without(merge(v.further), v.read)
	v.further = nil
	if further == nil {
		return nil, nil
	}
	if err := v.tape.Restore(v.from.Checkpoint); err != nil {
		return nil, err
	}
	further = without(merge(append(further, v.goodRead...)), v.spans)
	start := contents(v.t, further)
	if _, err := v.runTo(v.report.Hit, nil); err != nil {
		return nil, err
	}
	return changed(further, start, contents(v.t, further)), nil
}

// blame lists the writes to what is watched, weighs them, and tries them.
func (v *interval) blame(limit time.Duration) (found finding, err error) {
	start, byLine := v.work(), map[lineKey]int{}
	var firsts, latest []*suspect
	v.traced = 0
	_, err = v.replay(limit, func(w *write) verdict {
		byLine[w.source.key()]++
		if byLine[w.source.key()] <= runEnd && len(firsts) < maxStores {
			firsts = append(firsts, v.suspect(w)...)
		} else {
			latest = append(latest, v.suspect(w)...)
		}
		for ; len(latest) > maxStores; latest = latest[1:] {
			if latest[0].read {
				found.dropped++
			}
		}
		v.progress("hit %d is the first bad one; %d stores so far", v.report.Hit, w.n+1)
		return 0
	})
	if err != nil {
		return found, err
	}
	took := v.work() - start
	found.suspects = slices.Concat(firsts, latest)
	slices.SortStableFunc(found.suspects, func(a, b *suspect) int { return a.n - b.n })
	if err := v.weigh(found.suspects, took); err != nil {
		return found, err
	}
	err = (&trial{interval: v, finding: &found, limit: 4*took + time.Second, byLine: byLine}).all()
	excuseCopies(found.guilty)
	return found, err
}

// findUnmapping reports the system call, if there is one, that took away what the check could not read.
func (v *interval) findUnmapping(read *reads) error {
	if err := v.tape.Restore(v.from.Checkpoint); err != nil {
		return err
	}
	var store *Store
	addr, was := read.last.low, ""
	look := func() (gone bool) {
		page := &target.Bytes{Base: addr &^ (target.PageSize - 1), Data: make([]byte, target.PageSize)}
		if v.t.Read(page.Base, page.Data) != nil {
			return true
		}
		was, _ = read.fieldAt(v.t, addr, change{page, page}, v.near).values(change{page, page})
		return false
	}
	look()
	v.tape.Wrote = func() error {
		if !look() || was == "" {
			return nil
		}
		f, err := v.t.Top(nil)
		if err != nil {
			return err
		}
		_, depth := ownFrame(f)
		stack, _ := stackOf(f)
		c := read.fieldAt(v.t, addr, change{v.t, v.t}, v.near).describe(change{v.t, v.t})
		c.Old, c.New, was = was, unmapped, ""
		store = new(storeAt(stack, depth, c, true))
		store.Thread = f.Thread.ID()
		call := &suspect{}
		call.source, _ = sourceOf(f, false)
		_, call.instructions = v.callers(f)
		store.merged = v.merged(call)
		return nil
	}
	defer func() { v.tape.Wrote = nil }()
	_, err := v.runTo(v.report.Hit, nil)
	switch r := v.report; {
	case store == nil:
	case len(r.Stores) > 0 && r.Stores[0].New == freed && r.Stores[0].place() == store.place():
		r.Stores[0] = *store
	default:
		r.Sure, r.Missing = len(r.Stores) == 0 && !store.merged, nil
		r.Stores = slices.Insert(r.Stores, 0, *store)
	}
	return err
}

// settle leaves the replay at the store that is reported first, or else at the bad hit, if it is to stay.
func (v *interval) settle() error {
	if !v.Stay {
		return nil
	}
	if stores := v.report.Stores; len(stores) > 0 && stores[0].away != nil {
		return v.settleAway(stores[0].away)
	}
	n := -1
	if stores := v.report.Stores; len(stores) > 0 && stores[0].New != unmapped {
		n = stores[0].n
	}
	return v.stayAt(n)
}

// stayAt replays to a numbered write, or to the bad hit if there is none such.
func (v *interval) stayAt(n int) error {
	_, err := v.replay(forever, func(w *write) verdict {
		if w.n == n {
			return stay
		}
		return 0
	})
	return err
}
