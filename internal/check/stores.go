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
	maxStores = 4096            // the latest are kept
	maxRounds = 4               // of watching more
	forever   = 1 << 62
)

// A suspect is a write that has been seen.
type suspect struct {
	n      int
	source source
	pieces []piece

	// read says that it changed what the failing check read, first at addr. Only then is the rest set.
	read bool
	addr uint64
	change
	stack    []control.Call
	depth    int // of the user's own frame
	pointees []target.Object
}

// A finding is the outcome of watching an interval and skipping its writes.
type finding struct {
	suspects []*suspect
	dropped  int // before those
	guilty   []culprit
	notes    []string
}

// findStores replays from the last good hit to the first bad one, to find the writes between them and the one to blame.
func (s *search) findStores(good waypoint) error {
	r, v := s.report, &interval{search: s, from: good}
	s.progress("hit %d is the first bad one; looking for the stores", r.Hit)
	f, err := s.revisit(good, good.Hits)
	if err != nil {
		return err
	}
	r.Before, _ = stackOf(f)
	if f, err = s.runTo(r.Hit, nil); err != nil {
		return err
	}
	read, broken, err := s.observe(f, r.Message == string(Endless))
	if err != nil {
		return err
	}
	if broken == "" {
		return errors.New("the replay diverged from the recording: the check passes in it (or else the check keeps state of its own)")
	}
	if v.maps, err = s.t.Mappings(); err != nil {
		return err
	}
	read.noteArrays(f)
	near, final := pointees([]*control.Frame{f}), contents(s.t, read.spans)
	lost := s.t.Read(read.last.low, make([]byte, read.last.high-read.last.low)) != nil
	v.read = read.spans
	found, err := v.blameAll(final)
	if err != nil {
		return err
	}
	r.accuse(found, func(first, last *suspect) Change {
		return read.fieldAt(s.t, first.addr, first.change, append(first.pointees, near...)).describe(change{first.before, last.after})
	})
	if lost && found.guilty == nil {
		if err := v.findUnmapping(read, near); err != nil {
			return err
		}
	}
	if s.Draw {
		if f, err = s.revisit(good, r.Hit); err != nil {
			return err
		}
		s.draw(f, read)
	}
	return v.settle()
}

// blameAll watches what the failing check read, which ends up as final, and skips the writes to it.
//
// A check stops at the first damage that it meets, and an overflow does more. So if
// undoing a write only lets the check get further, what it reads there is watched too.
func (v *interval) blameAll(final [][]byte) (found finding, err error) {
	if err := v.watch(v.read); err != nil {
		return found, err
	}
	found, err = v.blame(traceTime)
	if errors.Is(err, errExpired) {
		v.report.note("too much was written to watch all that the check read, so only the bytes that ended up changed were watched")
		if err = v.watch(changed(v.spans, v.start, final)); err == nil {
			found, err = v.blame(forever)
		}
	}
	watched := v.spans
	for round := 1; err == nil && round < maxRounds; round++ {
		var more []span
		if more, err = v.overlooked(); err != nil || more == nil {
			break
		}
		var wider finding
		if err = v.watch(merge(append(more, v.spans...))); err == nil {
			wider, err = v.blame(traceTime)
		}
		if errors.Is(err, errExpired) {
			found.notes, err = append(found.notes, "the damage goes beyond what the check read, and there was no time to watch it all"), nil
			break
		}
		if wider.guilty != nil {
			found, watched = wider, v.spans
		}
	}
	if err == nil && v.Stay { // the writes are numbered by what is watched
		err = v.watch(watched)
	}
	return found, err
}

// watch chooses the spans for the replays that follow.
func (v *interval) watch(spans []span) error {
	if err := v.tape.Restore(v.from.Checkpoint); err != nil {
		return err
	}
	v.spans, v.start = spans, contents(v.t, spans)
	v.cover()
	return nil
}

// overlooked returns the bytes that end up changed and are not watched,
// of those that the check has read in failed trials, or reads at the good hit.
func (v *interval) overlooked() ([]span, error) {
	further := without(merge(v.further), v.read)
	if v.further = nil; further == nil {
		return nil, nil
	}
	f, err := v.revisit(v.from, v.from.Hits)
	if err != nil {
		return nil, err
	}
	whole, _, err := v.observe(f, false)
	if err != nil {
		return nil, err
	}
	further = without(merge(append(further, whole.spans...)), v.spans)
	start := contents(v.t, further)
	if _, err := v.runTo(v.report.Hit, nil); err != nil {
		return nil, err
	}
	return changed(further, start, contents(v.t, further)), nil
}

// blame lists the writes to what is watched, and tries them.
func (v *interval) blame(limit time.Duration) (found finding, err error) {
	start, kept := time.Now(), 0
	_, err = v.replay(limit, func(w *write) verdict {
		s := v.suspect(w)
		if found.suspects = append(found.suspects, s); s.read {
			kept++
		}
		for ; kept > maxStores; found.suspects = found.suspects[1:] {
			if found.suspects[0].read {
				kept, found.dropped = kept-1, found.dropped+1
			}
		}
		v.progress("hit %d is the first bad one; %d stores so far", v.report.Hit, w.n+1)
		return 0
	})
	if err == nil {
		err = (&trial{v, &found, 4*time.Since(start) + time.Second}).all()
	}
	return found, err
}

func (v *interval) suspect(w *write) *suspect {
	const margin = 32
	s := &suspect{n: w.n, source: w.source, pieces: w.pieces}
	for _, p := range w.pieces {
		if i := firstAbove(v.read, p.addr); !s.read && i < len(v.read) && v.read[i].low < p.addr+uint64(len(p.old)) {
			s.read, s.addr = true, max(p.addr, v.read[i].low)
		}
	}
	if !s.read {
		return s
	}
	after := &target.Bytes{Base: s.addr &^ (margin - 1), Data: make([]byte, margin)}
	for _, wider := range []*target.Bytes{after, {Base: after.Base - margin, Data: make([]byte, 3*margin)}} {
		if v.t.Read(wider.Base, wider.Data) == nil {
			after = wider
		}
	}
	before := &target.Bytes{Base: after.Base, Data: slices.Clone(after.Data)}
	for _, p := range w.pieces {
		if p.addr-before.Base < uint64(len(before.Data)) {
			copy(before.Data[p.addr-before.Base:], p.old)
		} else if before.Base-p.addr < uint64(len(p.old)) {
			copy(before.Data, p.old[before.Base-p.addr:])
		}
	}
	own, depth := ownFrame(w.frame)
	s.change, s.depth, s.pointees = change{before, after}, depth, pointees([]*control.Frame{own})
	s.stack, _ = stackOf(w.frame)
	return s
}

// findUnmapping reports the system call, if there is one, that took away what the check could not read.
func (v *interval) findUnmapping(read *reads, near []target.Object) error {
	if err := v.tape.Restore(v.from.Checkpoint); err != nil {
		return err
	}
	var store *Store
	addr, was := read.last.low, ""
	look := func() (gone bool) {
		page := &target.Bytes{Base: addr &^ (target.PageSize - 1), Data: make([]byte, target.PageSize)}
		if gone = v.t.Read(page.Base, page.Data) != nil; !gone {
			was, _ = read.fieldAt(v.t, addr, change{page, page}, near).values(change{page, page})
		}
		return gone
	}
	look()
	v.tape.AfterCall = func() error {
		if !look() || was == "" {
			return nil
		}
		f, err := v.t.Top(nil)
		if err != nil {
			return err
		}
		_, depth := ownFrame(f)
		stack, _ := stackOf(f)
		c := read.fieldAt(v.t, addr, change{v.t, v.t}, near).describe(change{v.t, v.t})
		c.Old, c.New, was = was, unmapped, ""
		store = new(storeAt(stack, depth, c, true))
		return nil
	}
	defer func() { v.tape.AfterCall = nil }()
	_, err := v.runTo(v.report.Hit, nil)
	if store != nil {
		v.report.Stores = slices.Insert(v.report.Stores, 0, *store)
	}
	return err
}

// settle leaves the replay at the store that is reported first, or else at the bad hit, if it is to stay.
func (v *interval) settle() error {
	if !v.Stay {
		return nil
	}
	n := -1
	if stores := v.report.Stores; len(stores) > 0 && stores[0].New != unmapped {
		n = stores[0].n
	}
	_, err := v.replay(forever, func(w *write) verdict {
		if w.n == n {
			return stay
		}
		return 0
	})
	return err
}
