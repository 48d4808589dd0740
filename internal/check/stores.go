package check

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/replay"
	"github.com/cqct/cqct/internal/target"
)

// Limits on the search for the guilty store.
const (
	traceTime = 3 * time.Second  // for watching all that the check read; after that, only what ends up changed is watched
	trialTime = 10 * time.Second // for each way of skipping
	maxStores = 4096             // the latest are kept
	forever   = 1 << 62
)

// A suspect is a write that has been seen.
type suspect struct {
	n      int
	source source
	addr   uint64
	change
	stack    []control.Call
	depth    int // of the user's own frame
	pointees []target.Object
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
	read, broken, err := s.observe(f)
	if err != nil {
		return err
	}
	if broken == "" {
		return errors.New("the replay diverged from the recording: the check passes in it (or else the check keeps state of its own)")
	}
	maps, err := s.t.Mappings()
	if err != nil {
		return err
	}
	near, final := pointees([]*control.Frame{f}), contents(s.t, read.spans)
	if err := s.tape.Restore(good.Checkpoint); err != nil {
		return err
	}
	v.spans, v.start = read.spans, contents(s.t, read.spans)
	v.cover(maps)
	suspects, took, err := v.trace(traceTime)
	if errors.Is(err, errExpired) {
		r.note("too much was written to watch all that the check read, so only the bytes that ended up changed were watched")
		v.narrow(final)
		v.cover(maps)
		suspects, took, err = v.trace(forever)
	}
	if err != nil {
		return err
	}
	guilty, err := v.try(suspects, 4*took+time.Second)
	if err != nil {
		return err
	}
	r.accuse(suspects, guilty, func(first, last *suspect) Change {
		return read.fieldAt(s.t, first.addr, first.change, append(first.pointees, near...)).describe(change{first.before, last.after})
	})
	if s.Draw {
		if f, err = s.revisit(good, r.Hit); err != nil {
			return err
		}
		s.draw(f, read)
	}
	return v.settle(suspects, guilty)
}

// narrow keeps only the bytes that differ at the end.
func (v *interval) narrow(final [][]byte) {
	var spans []span
	var start [][]byte
	for i, s := range v.spans {
		differing(v.start[i], final[i], func(from, to int) {
			spans, start = append(spans, span{s.low + uint64(from), s.low + uint64(to)}), append(start, v.start[i][from:to])
		})
	}
	v.spans, v.start = spans, start
}

// trace lists the writes.
func (v *interval) trace(limit time.Duration) (suspects []*suspect, took time.Duration, err error) {
	const margin = 32
	start := time.Now()
	_, err = v.replay(limit, func(w *write) verdict {
		s := &suspect{n: w.n, source: w.source, addr: w.pieces[0].addr}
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
			}
		}
		own, depth := blame(w.frame)
		s.change, s.depth, s.pointees = change{before, after}, depth, pointees([]*control.Frame{own})
		s.stack, _ = stackOf(w.frame)
		if suspects = append(suspects, s); len(suspects) > maxStores {
			suspects = suspects[1:]
		}
		v.progress("hit %d is the first bad one; %d stores so far", v.report.Hit, w.n+1)
		return 0
	})
	return suspects, time.Since(start), err
}

// A culprit is some suspects, in order, that were skipped together.
type culprit []*suspect

// try skips each store in turn, the latest first. If no single one is to blame it
// skips those that one execution of a line made, and then all that a line made.
func (v *interval) try(suspects []*suspect, limit time.Duration) (guilty []culprit, err error) {
	var singles, runs, lines []culprit
	for _, s := range suspects {
		singles = append(singles, culprit{s})
		if n := len(runs); n > 0 && runs[n-1][0].source == s.source {
			runs[n-1] = append(runs[n-1], s)
		} else {
			runs = append(runs, culprit{s})
		}
		if i := slices.IndexFunc(lines, func(c culprit) bool { return c[0].source.sameLine(s.source) }); i >= 0 {
			lines[i] = append(lines[i], s)
		} else {
			lines = append(lines, culprit{s})
		}
	}
	ways := []struct {
		all []culprit
		// next judges the writes after the first that is skipped.
		next func(first source, w *write) verdict
	}{
		{singles, nil},
		{runs, func(first source, w *write) verdict {
			return map[bool]verdict{true: undo, false: enough}[w.source == first]
		}},
		{lines, func(first source, w *write) verdict { return map[bool]verdict{true: undo}[w.source.sameLine(first)] }},
	}
	for _, way := range ways {
		start := time.Now()
		for i, c := range slices.Backward(way.all) {
			if time.Since(start) > trialTime {
				v.report.note(fmt.Sprintf("there was no time to skip the %d earliest of %d candidates", i+1, len(way.all)))
				break
			}
			v.progress("skipping the stores of %s:%d; %d to go", c[0].stack[c[0].depth].File, c[0].source.line, i)
			passes, err := v.skip(c[0], limit, way.next)
			if err != nil {
				return nil, err
			}
			if passes {
				guilty = append(guilty, c)
			}
		}
		if guilty != nil {
			break
		}
	}
	return guilty, nil
}

// skip reports whether the check passes if a write, and those that next picks after it, are undone.
func (v *interval) skip(first *suspect, limit time.Duration, next func(source, *write) verdict) (bool, error) {
	f, err := v.replay(limit, func(w *write) verdict {
		switch {
		case w.n < first.n:
			return 0
		case next == nil:
			return undo | enough
		}
		return next(first.source, w)
	})
	if d, ok := errors.AsType[*replay.Divergence](err); ok || errors.Is(err, errExpired) {
		outcome := "did not reach the hit in time"
		if ok {
			outcome = d.Did
		}
		at := first.stack[first.depth]
		v.report.note(fmt.Sprintf("with the store at %s:%d skipped the program %s, so that store could not be judged", at.File, at.Line, outcome))
		return false, nil
	}
	if err != nil {
		return false, err
	}
	v.report.Checked--
	broken, err := v.search.try(f, true)
	return broken == "", err
}

// settle leaves the replay at the store that is reported first, or else at the bad hit, if it is to stay.
func (v *interval) settle(suspects []*suspect, guilty []culprit) error {
	if !v.Stay {
		return nil
	}
	n := -1
	if len(guilty) > 0 {
		n = guilty[0][0].n
	} else if len(suspects) > 0 {
		n = suspects[len(suspects)-1].n
	}
	_, err := v.replay(forever, func(w *write) verdict { return map[bool]verdict{true: stay}[w.n == n] })
	return err
}
