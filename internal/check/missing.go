package check

import (
	"cmp"
	"errors"
	"maps"
	"slices"

	"github.com/cqct/cqct/internal/control"
)

// A Missing is an update that went with the others in the good intervals, and was not made in the bad one.
type Missing struct {
	Function string `json:"function"`
	File     string `json:"file"`
	Line     int    `json:"line"`
	Field    string `json:"field"`

	// Intervals is how many good ones show that.
	Intervals int `json:"intervals"`

	// The call went from one line to another, which no good one did. Those went to the Usual line. All are 0 if that was not seen.
	From  int `json:"from_line,omitempty"`
	To    int `json:"to_line,omitempty"`
	Usual int `json:"usual_line,omitempty"`

	Stack []control.Call `json:"stack,omitempty"` // of the call, as it did so
}

// findMissing looks for a change that nearly always came with one of the bad interval's, and has now been made less often.
func (v *interval) findMissing() (*Missing, error) {
	h := &v.habits
	keys := slices.SortedFunc(maps.Keys(h.changes), compareChanges)
	keys = slices.DeleteFunc(keys, func(k changeKey) bool { return h.changes[k].example == nil })
	if len(keys) == 0 {
		return nil, nil
	}
	bad, runs, err := v.countChanges(keys)
	if err != nil {
		return nil, ignoreExpiry(err)
	}
	var best *Missing
	bestScore, bestInStep := 0, false
	for _, absent := range keys {
		e := h.changes[absent].example
		if !e.fixed && runs[e.instruction] > bad[absent] { // it may have been made where the check did not get to
			continue
		}
		for _, with := range keys {
			support, inStep := h.support(absent, with, bad), h.inStep(absent, with)
			score := support
			if inStep {
				score *= 1000
			}
			if h.changes[with].example.call.Function == e.call.Function {
				score *= 1000
			}
			if bad[absent] == 0 {
				score *= 4
			}
			if score > bestScore {
				best, bestScore = &Missing{Function: e.call.Function, File: e.call.File, Line: e.call.Line, Field: e.field.name, Intervals: support}, score
				v.absent, bestInStep = e, inStep
			}
		}
	}
	if best == nil {
		return nil, nil
	}
	if err := v.findDetour(best); err != nil {
		return nil, err
	}
	if best.From == 0 && (!bestInStep || !v.absent.fixed) { // it may be chance, or have stored what was there already
		return nil, nil
	}
	return best, nil
}

// countChanges watches the bad interval as the good ones were. It returns how often each change was made, and its instruction ran.
func (v *interval) countChanges(keys []changeKey) (changes map[changeKey]int, runs map[uint64]int, err error) {
	if err := v.tape.Restore(v.from.Checkpoint); err != nil {
		return nil, nil, err
	}
	var instructions []uint64
	for _, k := range keys {
		if pc := v.habits.changes[k].example.instruction; pc != 0 && !slices.Contains(instructions, pc) {
			instructions = append(instructions, pc)
		}
	}
	wide := v.widely()
	changes, runs = map[changeKey]int{}, map[uint64]int{}
	err = v.counting(instructions, maxStores, runs, func() error {
		_, err := wide.follow(v.report.Hit, traceTime, func(w *write) verdict {
			if w.library {
				return 0
			}
			for _, part := range wide.fieldsOf(w, wide.spans, nil) {
				changes[changeKey{w.source.key(), part.field.kind()}]++
			}
			return 0
		})
		return err
	})
	return changes, runs, err
}

func compareChanges(a, b changeKey) int {
	return cmp.Or(cmp.Compare(a.file, b.file), cmp.Compare(a.line, b.line), cmp.Compare(a.field, b.field))
}

// support returns in how many good intervals one change was made more often, beside another, than in the bad one. It is 0 unless in nearly all.
func (h *habits) support(absent, with changeKey, bad map[changeKey]int) int {
	const least = 2
	more, all := 0, 0
	for _, good := range h.intervals {
		if good[with] == 0 {
			continue
		}
		all++
		if good[absent]*bad[with] > bad[absent]*good[with] {
			more++
		}
	}
	if more < least || 20*more < 19*all {
		return 0
	}
	return more
}

// inStep reports whether two changes were made in the same ratio in every good interval.
func (h *habits) inStep(a, b changeKey) bool {
	allA, allB := 0, 0
	for _, good := range h.intervals {
		allA, allB = allA+good[a], allB+good[b]
	}
	return !slices.ContainsFunc(h.intervals, func(good map[changeKey]int) bool { return good[a]*allB != good[b]*allA })
}

// A step is a call's going from one line to another.
type step struct{ from, to int }

// findDetour finds the first step in the missing update's function that the bad interval took and the good ones did not.
func (v *interval) findDetour(m *Missing) error {
	const window = 32
	usual, next := map[step]bool{}, map[int]int{}
	if err := v.goTo(max(v.from.Hits-window, v.trail.waypoints[0].Hits)); err != nil {
		return err
	}
	err := v.traceSteps(v.from.Hits, func(s step, _ *control.Frame) {
		usual[s], next[s.from] = true, s.to
	})
	if err != nil {
		return ignoreExpiry(err)
	}
	return ignoreExpiry(v.traceSteps(v.report.Hit, func(s step, f *control.Frame) {
		if !usual[s] && next[s.from] != 0 && m.From == 0 {
			m.From, m.To, m.Usual = s.from, s.to, next[s.from]
			m.Stack, _ = stackOf(f)
		}
	}))
}

// traceSteps replays to a hit, and reports each step in that function.
func (v *interval) traceSteps(hit int, took func(step, *control.Frame)) (err error) {
	type call struct {
		thread int
		cfa    uint64
	}
	last := map[call]int{}
	arrive := func(*control.Frame) error {
		f, err := v.t.Top(nil)
		if err != nil {
			return err
		}
		for f.Outer != nil && f.Name() != v.absent.call.Function {
			f, _ = f.Caller() // that of an inlined call is always there
		}
		cfa, _ := f.CFA() // without one, calls are not told apart
		_, line := f.Line()
		c := call{f.Thread.ID(), cfa}
		if from := last[c]; from != 0 && from != line && !f.AtEntry() {
			took(step{from, line}, f)
		}
		last[c] = line
		return nil
	}
	for _, pc := range v.absent.statements {
		trap, failed := v.t.When(pc, nil, arrive)
		if failed != nil {
			return failed
		}
		defer func() { err = errors.Join(err, trap.Remove()) }()
	}
	expired := false
	defer v.expireAfter(habitTime, &expired)()
	_, err = v.runTo(hit, &expired)
	return err
}
