package check

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/replay"
	"github.com/cqct/cqct/internal/target"
)

const (
	trialTime = 10 * time.Second // for each way of skipping
	rivalTime = time.Second      // for all of them, once a store that is new has been found guilty
	runEnd    = 8                // how many stores at each end of a run are skipped alone before the run as a whole is
)

// A culprit is some suspects, in order, that are skipped together.
type culprit []*suspect

func (c culprit) last() *suspect { return c[len(c)-1] }

// read returns those that changed what the failing check read.
func (c culprit) read() culprit {
	return slices.DeleteFunc(slices.Clone(c), func(s *suspect) bool { return !s.read })
}

// head returns the store that stands for it: the first of its most suspect, and if it can, one to what the failing check read.
func (c culprit) head() *suspect {
	var head *suspect
	for _, s := range c {
		if s.read && (head == nil || s.novelty < head.novelty || s.novelty == head.novelty && s.direct && !head.direct) {
			head = s
		}
	}
	return head
}

// novelty returns that of its most suspect store.
func (c culprit) novelty() novelty {
	least := routine
	for _, s := range c {
		if s.read {
			least = min(least, s.novelty)
		}
	}
	return least
}

// writes returns how many instructions or system calls it is.
func (c culprit) writes() int {
	return len(slices.CompactFunc(slices.Clone(c), func(a, b *suspect) bool { return a.n == b.n && a.away == b.away }))
}

// A trial finds which suspects are guilty.
type trial struct {
	*interval
	*finding
	limit     time.Duration   // for a replay
	byLine    map[lineKey]int // how many writes each made
	convicted time.Duration   // the work done when a store that is new was first found guilty, or 0
}

// all skips each store in turn, and together those that one execution of a line
// made, unless one of them will do. If nothing is to blame, it skips all that a line made.
func (t *trial) all() error {
	var ends, middles, runs, lines []culprit
	for _, s := range t.suspects {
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
	for _, run := range runs {
		read := run.read()
		for i, s := range read {
			if i < runEnd || i >= len(read)-runEnd {
				ends = append(ends, culprit{s})
			} else {
				middles = append(middles, culprit{s})
			}
		}
	}
	err := t.each(ends, alone)
	if err == nil {
		err = t.eachAsUsual(ends)
	}
	if err == nil {
		err = t.each(slices.DeleteFunc(runs, t.settled), withRun)
	}
	if err == nil && t.convicted == 0 {
		err = t.each(middles, alone)
	} else {
		t.untried += len(slices.DeleteFunc(middles, t.lineIsGuilty))
	}
	if err == nil && t.convicted == 0 {
		err = t.each(slices.DeleteFunc(lines, t.settled), withLine)
	}
	slices.SortStableFunc(t.guilty, func(a, b culprit) int { return cmp.Compare(b.last().n, a.last().n) })
	return err
}

// settled reports whether there is nothing to learn from skipping a group. One that seems
// to be a single store may be more: memcpy writes some bytes twice, and the second time changes nothing.
func (t *trial) settled(c culprit) bool {
	return len(c.read()) == 0 || len(c) == 1 && t.superseded(c) || slices.ContainsFunc(t.guilty, func(g culprit) bool { return slices.Contains(c, g[0]) })
}

func (t *trial) lineIsGuilty(c culprit) bool {
	return slices.ContainsFunc(t.guilty, func(g culprit) bool { return g[0].source.sameLine(c[0].source) })
}

// superseded reports whether something later, and no less suspect, is guilty.
func (t *trial) superseded(c culprit) bool {
	return slices.ContainsFunc(t.guilty, func(g culprit) bool { return g.last().n > c.last().n && g.novelty() <= c.novelty() })
}

// A company says which later writes are skipped with a first.
type company uint8

const (
	alone company = iota
	withRun
	withLine
)

// each tries candidates: the most suspect first, then those of the lines that stored least, and then the latest.
func (t *trial) each(candidates []culprit, with company) error {
	start := t.work()
	slices.SortStableFunc(candidates, func(a, b culprit) int {
		return cmp.Or(cmp.Compare(b.novelty(), a.novelty()), t.byLine[b[0].source.key()]-t.byLine[a[0].source.key()])
	})
	for i, c := range slices.Backward(candidates) {
		if t.work()-start > trialTime || t.convicted != 0 && t.work()-t.convicted > rivalTime {
			t.untried += i + 1
			t.notes = append(t.notes, fmt.Sprintf("there was no time to skip the %d least suspect of %d candidates", i+1, len(candidates)))
			break
		}
		t.progress("skipping the stores of %s:%d; %d to go", filepath.Base(c[0].source.file), c[0].source.line, i)
		passes, err := t.skip(c, with)
		if err != nil {
			return err
		}
		if passes {
			t.convict(c)
		}
	}
	return nil
}

// eachAsUsual tries the stores that changed a field by an unusual amount, and were not guilty, with the usual amounts.
func (t *trial) eachAsUsual(candidates []culprit) error {
	const enough = 4
	odd := slices.DeleteFunc(slices.Clone(candidates), func(c culprit) bool { return c[0].novelty != newValue || c[0].foreign || t.settled(c) })
	for _, c := range odd[:min(len(odd), enough)] {
		s := c[0]
		for _, amount := range t.habits.usualAmounts(s) {
			usual, ok := s.changedBy(amount, t.spans)
			if !ok {
				break
			}
			passes, err := t.skip(culprit{usual}, alone)
			if err != nil {
				return err
			}
			if passes {
				s.asUsual = true
				t.convict(c)
				break
			}
		}
	}
	return nil
}

func (t *trial) convict(c culprit) {
	t.guilty = append(t.guilty, c)
	if s := c[0]; len(c) == 1 && s.freed { // the block was still in use
		s.novelty = s.ifGuilty
	}
	if c.novelty() < rare && t.convicted == 0 {
		t.convicted = t.work()
	}
}

// skip reports whether the check passes if a candidate's writes are undone.
func (t *trial) skip(c culprit, with company) (bool, error) {
	first := c[0]
	f, err := t.replay(t.limit, func(w *write) verdict {
		switch {
		case w.n < first.n:
			return 0
		case with == alone:
			if first.split {
				w.only = first.pieces
			}
			return undo | enough
		case with == withRun && w.source != first.source:
			return enough
		case w.source.sameLine(first.source):
			return undo
		}
		return 0
	})
	d, diverged := errors.AsType[*replay.Divergence](err)
	if !diverged && !errors.Is(err, errExpired) {
		if err != nil {
			return false, err
		}
		return t.passes(f, c)
	}
	outcome, passes := "did not reach the hit in time", false
	if diverged {
		outcome = strings.TrimSuffix(d.Did, ",")
	}
	if f, err = t.putBack(c); err == nil {
		passes, err = t.passes(f, c)
	}
	t.notes = append(t.notes, fmt.Sprintf("with the store at %s:%d skipped the program %s, so it was undone at the bad hit instead",
		filepath.Base(first.source.file), first.source.line, outcome))
	return passes, err
}

// putBack replays to the bad hit, and there undoes those of a candidate's writes that still stand.
func (t *trial) putBack(c culprit) (*control.Frame, error) {
	f, err := t.revisit(t.from, t.report.Hit)
	for _, s := range slices.Backward(c) {
		for _, p := range s.pieces {
			if now := make([]byte, len(p.now)); err == nil && t.t.Read(p.addr, now) == nil && bytes.Equal(now, p.now) {
				err = t.t.Amend(p.addr, p.old)
			}
		}
	}
	return f, err
}

// passes runs the check. If that fails, and no later store is guilty, what it read may be worth watching.
func (t *trial) passes(f *control.Frame, c culprit) (bool, error) {
	broken, err := t.try(f, true)
	if err != nil && !errors.Is(err, target.ErrWoken) { // the program never was in this state, so the check need not cope with it
		return false, nil
	}
	if err != nil || broken == "" || broken == Endless || t.superseded(c) {
		return broken == "", err
	}
	read, _, err := t.observe(f, true)
	t.further = merge(append(t.further, read.spans...))
	return false, err
}
