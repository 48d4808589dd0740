package check

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/replay"
	"github.com/cqct/cqct/internal/replay/log"
	"github.com/cqct/cqct/internal/target"
)

// A replay sees all that other processes did to shared memory, while it waited, as one write. To find the line, those turns
// are replayed in the process that had them. Each store there is skipped, and what the memory then ends up as is put in the place of the last such write.

// An excursion is the turns that another process had in the interval, with the shared part of what is watched.
type excursion struct {
	*interval // in that process
	turns     log.Turn
	links     []link
	final     [][]byte // what the spans end up as
	seen      [][]byte // and what they are after that write, when yet other processes may have had turns too
	stores    []*suspect
	mixed     bool // other processes changed the spans between those stores
}

// A link is some shared bytes, and where they are in each of two processes.
type link struct {
	here  span
	there uint64
}

// An awayStore is one of an excursion's writes.
type awayStore struct {
	*excursion
	n int
}

// traceForeign replaces the changes by other processes with their stores. Those that are guilty stay unless some store is.
func (v *interval) traceForeign(found *finding) error {
	lumped := func(s *suspect) bool { return s.foreign && s.away == nil && s.phase != cleared }
	var last *suspect
	var turns []log.Turn
	for _, s := range found.suspects {
		if lumped(s) && (s.read || last != nil) {
			last, turns = s, append(turns, s.turns...)
		}
	}
	if last == nil {
		return nil
	}
	var stores []*suspect
	var guilty []culprit
	excursions, whole := v.excursions(turns)
	if !whole {
		found.notes = append(found.notes, "shared memory may have been changed by a process that was not recorded, whose lines cannot be known")
	}
	for _, e := range excursions {
		convicted, err := v.tryExcursion(e, last, found)
		if fatal(err) {
			return err
		}
		if err != nil {
			whole = false
			found.notes = append(found.notes, fmt.Sprintf("the stores of process %d could not be traced: %v", e.report.Pid, err))
			continue
		}
		stores, guilty = append(stores, e.stores...), append(guilty, convicted...)
	}
	hasLump := func(c culprit) bool { return slices.ContainsFunc(c, lumped) }
	if guilty != nil || whole && stores != nil && !slices.ContainsFunc(found.guilty, hasLump) {
		found.suspects = slices.DeleteFunc(slices.Clone(found.suspects), lumped)
		found.guilty = slices.DeleteFunc(slices.Clone(found.guilty), hasLump)
	}
	slices.Reverse(stores) // of two that are as suspect, the later comes first
	found.suspects, found.guilty = append(found.suspects, stores...), append(found.guilty, guilty...)
	return nil
}

// excursions returns one for each recorded process that had some of the turns, and whether all were recorded.
func (v *interval) excursions(turns []log.Turn) (all []*excursion, whole bool) {
	whole = turns != nil
	watched := without(v.read, without(v.read, v.spans))
	for _, turn := range turns {
		if i := slices.IndexFunc(all, func(e *excursion) bool { return e.turns.Pid == turn.Pid }); i >= 0 {
			all[i].turns.To = max(all[i].turns.To, turn.To)
			continue
		}
		i := slices.IndexFunc(v.searches, func(o *search) bool { return o.report.Pid == turn.Pid && o.tape != nil })
		if i < 0 {
			whole = false
			continue
		}
		other := v.searches[i]
		e := &excursion{turns: turn, links: linksOf(watched, v.sharing, other.sharing)}
		e.interval = &interval{search: other, maps: other.sharing, starts: map[uint64]uint64{}}
		for _, l := range e.links {
			e.spans = append(e.spans, span{l.there, l.there + l.here.high - l.here.low})
		}
		e.cover()
		all = append(all, e)
	}
	return all, whole
}

// linksOf returns the parts of some spans that one process shares with another, in the order in which the other has them.
func linksOf(spans []span, here, there []target.Mapping) (links []link) {
	for _, o := range there {
		for _, m := range here {
			if !m.Shared || !o.Shared || !m.Aliases(o) {
				continue
			}
			from, to := max(m.Offset, o.Offset), min(m.Offset+m.End-m.Start, o.Offset+o.End-o.Start)
			common := span{m.Start + from - m.Offset, m.Start + to - m.Offset}
			for _, s := range spans {
				if part := (span{max(s.low, common.low), min(s.high, common.high)}); part.low < part.high {
					links = append(links, link{part, o.Start + from - o.Offset + part.low - common.low})
				}
			}
		}
	}
	slices.SortFunc(links, func(a, b link) int { return cmp.Compare(a.there, b.there) })
	return links
}

// run replays the turns, and asks judge about the process's own writes. It returns what the spans end up as.
func (e *excursion) run(judge func(*write) verdict) ([][]byte, error) {
	e.leave()
	if err := e.tape.RestoreEvent(e.turns.From); err != nil {
		return nil, err
	}
	if err := e.clock.StopAt(control.Never); err != nil {
		return nil, err
	}
	if err := e.runToEvent(e.turns.From, e.patience(), new(false)); err != nil {
		return nil, err
	}
	e.start = contents(e.t, e.spans)
	stored := false
	own := func(w *write) verdict {
		e.mixed = e.mixed || w.foreign && stored
		if w.foreign || w.isFree() {
			return 0
		}
		stored = true
		return judge(w)
	}
	_, err := e.watching(own, func(stop *bool) (*control.Frame, error) { return nil, e.runToEvent(e.turns.To, traceTime, stop) })
	return contents(e.t, e.spans), err
}

func (s *search) runToEvent(pos int, limit time.Duration, expired *bool) error {
	defer s.expireAfter(limit, expired)()
	defer s.readMeter()
	if err := s.tape.RunToEvent(pos, func() bool { return *expired }); err != nil || !*expired {
		return err
	}
	return errExpired
}

// tryExcursion lists the stores that another process made up to a write, and returns those without which the check passes.
func (v *interval) tryExcursion(e *excursion, w *suspect, found *finding) (guilty []culprit, err error) {
	if e.links == nil {
		return nil, nil
	}
	defer func() { err = errors.Join(err, e.goOn()) }()
	if err := v.stayAt(w.n); err != nil {
		return nil, err
	}
	for _, l := range e.links {
		e.seen = append(e.seen, contents(v.t, []span{l.here})...)
	}
	e.final, err = e.run(func(store *write) verdict {
		e.stores = append(e.stores, v.awaySuspects(e, store, w.n)...)
		return 0
	})
	if err != nil {
		return nil, err
	}
	if err := e.weighStores(v.habits.lines); err != nil {
		return nil, err
	}
	t := &trial{interval: v, finding: &finding{}, limit: v.patience()}
	start, candidates := v.work(), e.candidates()
	for i, c := range candidates {
		if slices.ContainsFunc(guilty, func(g culprit) bool { return g[0].source.sameLine(c[0].source) }) {
			continue
		}
		if spent := v.work() - start; spent > trialTime || spent > rivalTime && guilty != nil && guilty[0].novelty() < rare {
			found.untried += len(candidates) - i
			break
		}
		passes, err := t.skipAway(e, c, w)
		if err != nil {
			return nil, err
		}
		if passes {
			guilty = append(guilty, c)
		}
	}
	return guilty, nil
}

// awaySuspects returns a suspect for each field that a write of another process has changed, at the addresses of this one.
func (v *interval) awaySuspects(e *excursion, w *write, n int) (all []*suspect) {
	whole := suspect{n: n, read: true, direct: true, foreign: true, thread: w.frame.Thread.ID(), away: &awayStore{e, w.n}}
	whole.source, _ = sourceOf(w.frame, false)
	whole.stack, _ = stackOf(w.frame)
	_, whole.depth = ownFrame(w.frame)
	whole.path, whole.instructions = e.callers(w.frame)
	done := uint64(0)
	for _, p := range w.pieces {
		l := e.links[firstAbove(e.spans, p.addr)]
		shift := l.here.low - l.there
		if p.addr+shift < done || len(all) == maxFields {
			continue
		}
		s, c := whole, e.around(w, p.addr)
		s.addr, s.change = p.addr+shift, change{shifted(c.before, shift), shifted(c.after, shift)}
		s.field = v.names.fieldAt(v.t, s.addr, s.change, v.near)
		all, done = append(all, &s), s.field.Addr+s.field.size
	}
	return all
}

func shifted(m target.Memory, by uint64) target.Memory {
	b := m.(*target.Bytes)
	return &target.Bytes{Base: b.Base + by, Data: b.Data}
}

// weighStores gives each store its novelty, by whether its line had run before the turns, or is among some that did no harm.
func (e *excursion) weighStores(harmless map[lineKey]bool) error {
	var instructions []uint64
	counts := map[lineKey]int{}
	for _, s := range e.stores {
		counts[s.source.key()]++
		if len(s.instructions) > 0 && !slices.Contains(instructions, s.instructions[0]) {
			instructions = append(instructions, s.instructions[0])
		}
	}
	from := e.earlier
	if e.tape.Has(e.origin.Checkpoint) {
		from = e.origin
	}
	runs := map[uint64]int{}
	if e.tape.Has(from.Checkpoint) && from.Pos < e.turns.From {
		if err := e.tape.Restore(from.Checkpoint); err != nil {
			return err
		}
		err := e.counting(instructions, 1, runs, func() error { return e.runToEvent(e.turns.From, traceTime, new(false)) })
		if ignoreExpiry(err) != nil {
			return err
		}
	}
	for _, s := range e.stores {
		switch line := s.source.key(); {
		case harmless[line] || len(s.instructions) > 0 && runs[s.instructions[0]] > 0:
			s.novelty = routine
		case counts[line] >= often:
			s.novelty = rare
		default:
			s.novelty = newLine
		}
	}
	return nil
}

// candidates returns what to skip, the most suspect first: the stores at each end of a line's, and then all of them.
func (e *excursion) candidates() (all []culprit) {
	var lines []culprit
	for _, s := range e.stores {
		if i := slices.IndexFunc(lines, func(c culprit) bool { return c[0].source.sameLine(s.source) }); i >= 0 {
			lines[i] = append(lines[i], s)
		} else {
			lines = append(lines, culprit{s})
		}
	}
	slices.Reverse(lines)
	slices.SortStableFunc(lines, func(a, b culprit) int { return cmp.Or(cmp.Compare(a.novelty(), b.novelty()), len(a)-len(b)) })
	for _, line := range lines {
		for i, s := range slices.Backward(line) {
			if i < runEnd || i >= len(line)-runEnd {
				all = append(all, culprit{s})
			}
		}
		if line.writes() > 1 {
			all = append(all, line)
		}
	}
	return all
}

// skipAway reports whether the check passes if another process skips some stores, which it made up to a write.
func (t *trial) skipAway(e *excursion, c culprit, w *suspect) (bool, error) {
	instead, err := e.skipping(c)
	if err != nil {
		return false, err
	}
	stand := *w
	stand.split, stand.pieces = true, e.amendments(instead, c.novelty() < rare)
	if stand.pieces == nil {
		return false, nil
	}
	return t.skip(culprit{&stand}, alone)
}

// skipping returns what the spans end up as without some stores. If no replay can tell, it is worked out.
func (e *excursion) skipping(c culprit) ([][]byte, error) {
	if e.mixed {
		return e.takenBack(c), nil
	}
	instead, err := e.run(func(store *write) verdict {
		switch {
		case len(c) == 1 && store.n == c[0].away.n:
			return undo | enough
		case len(c) > 1 && store.source.sameLine(c[0].source):
			return undo
		}
		return 0
	})
	if _, diverged := errors.AsType[*replay.Divergence](err); diverged || errors.Is(err, errExpired) {
		return e.takenBack(c), nil
	}
	return instead, err
}

// takeBack takes from a field the change from one value to another, and reports whether it could. Where it has
// been changed again since, that is a guess, which is made only if allowed: the later changes were additions.
func takeBack(field, from, to []byte, guess bool) bool {
	switch {
	case bytes.Equal(field, to):
		copy(field, from)
	case guess && len(field) <= 8:
		ctype.PutUint(field, ctype.Uint(field, false)+ctype.Uint(from, false)-ctype.Uint(to, false), false)
	default:
		return bytes.Equal(from, to)
	}
	return true
}

// amendments returns how to undo the write so that it is as if the turns had ended with other contents.
func (e *excursion) amendments(instead [][]byte, guess bool) (pieces []piece) {
	for i, l := range e.links {
		if bytes.Equal(e.seen[i], e.final[i]) {
			differing(e.final[i], instead[i], func(from, to int) {
				pieces = append(pieces, piece{addr: l.here.low + uint64(from), old: instead[i][from:to]})
			})
			continue
		}
		fields := map[span]bool{}
		for _, s := range e.stores {
			if f := (span{s.field.Addr, s.field.Addr + s.field.size}); f.low >= l.here.low && f.high <= l.here.high {
				fields[f] = true
			}
		}
		for f := range fields {
			in := func(all [][]byte) []byte { return all[i][f.low-l.here.low : f.high-l.here.low] }
			value := slices.Clone(in(e.seen))
			if !takeBack(value, in(instead), in(e.final), guess) {
				return nil
			}
			pieces = append(pieces, piece{addr: f.low, old: value})
		}
	}
	return pieces
}

// takenBack returns what the spans end up as, with some stores taken back as far as they can be.
func (e *excursion) takenBack(c culprit) (instead [][]byte) {
	for i, l := range e.links {
		instead = append(instead, slices.Clone(e.final[i]))
		for _, s := range slices.Backward(c) {
			low, high := max(s.field.Addr, l.here.low), min(s.field.Addr+s.field.size, l.here.high)
			if low >= high {
				continue
			}
			at, was, now := instead[i][low-l.here.low:high-l.here.low], make([]byte, high-low), make([]byte, high-low)
			if s.before.Read(low, was) == nil && s.after.Read(low, now) == nil {
				takeBack(at, was, now, s.novelty < rare)
			}
		}
	}
	return instead
}

// settleAway leaves the replay of another process at one of its stores.
func (v *interval) settleAway(store *awayStore) error {
	v.report.Stayed = store.t
	if err := v.tape.Present(); err != nil {
		return err
	}
	_, err := store.run(func(w *write) verdict {
		if w.n == store.n {
			return stay
		}
		return 0
	})
	return err
}
