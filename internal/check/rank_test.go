package check

import (
	"slices"
	"testing"

	"github.com/cqct/cqct/internal/control"
)

// A clue describes a store for a test. Each is on the line that is its place in the interval, from 1.
type clue struct {
	novelty  novelty
	phase    phase
	guilty   bool
	latent   bool
	function string
}

func findingOf(clues []clue) *finding {
	f := &finding{}
	for n, c := range clues {
		s := &suspect{n: n, read: true, novelty: c.novelty, phase: c.phase, latent: c.latent, source: source{line: n + 1}, stack: []control.Call{{Function: c.function}}}
		s.field.Addr = uint64(8 * n)
		f.suspects = append(f.suspects, s)
		if c.guilty {
			f.guilty = append(f.guilty, culprit{s})
		}
	}
	return f
}

func TestRank(t *testing.T) {
	for _, test := range []struct {
		name    string
		clues   []clue
		missing *Missing
		first   int
		sure    bool
	}{
		{"a new line alone is guilty", []clue{{novelty: newLine, guilty: true}, {novelty: routine}}, nil, 1, true},
		{"later honest work is guilty too", []clue{{novelty: newLine, guilty: true}, {novelty: routine, guilty: true}}, nil, 1, false},
		{"with nothing to tell them apart, the latest", []clue{{novelty: routine, guilty: true}, {novelty: routine, guilty: true}}, nil, 2, false},
		{"a helper is never sure", []clue{{novelty: newCaller, guilty: true}}, nil, 1, false},
		{"another new line is a rival", []clue{{novelty: newLine, guilty: true}, {novelty: newLine}}, nil, 1, false},
		{"unless the invariant held after it", []clue{{novelty: newLine, phase: cleared}, {novelty: newLine, guilty: true}}, nil, 2, true},
		{"it may have linked in a bad object", []clue{{novelty: routine, latent: true}, {novelty: newLine, guilty: true}}, nil, 2, false},
		{"what spoilt that comes first", []clue{{novelty: newLine, latent: true, guilty: true}, {novelty: newLine, phase: opening, guilty: true}}, nil, 1, false},
		{"a new line that is not guilty", []clue{{novelty: newLine}, {novelty: routine, guilty: true}}, nil, 1, false},
		{"the store after which it never held", []clue{{novelty: routine, phase: opening, guilty: true}, {novelty: routine, guilty: true}}, nil, 1, false},
		{"a line that failed to mend it", []clue{{novelty: routine, phase: opening}, {novelty: routine, phase: closing}, {novelty: newLine, phase: beyond}}, nil, 2, false},
		{"what came after the faulty update is not sure", []clue{{novelty: routine, phase: closing}, {novelty: newLine, phase: beyond, guilty: true}}, nil, 2, false},
		{"the missing update's function", []clue{{novelty: routine, function: "push"}, {novelty: routine, guilty: true}}, &Missing{Function: "push"}, 1, false},
	} {
		f := findingOf(test.clues)
		ranked := f.rank(test.missing)
		if first, sure := ranked[0].head().source.line, f.sure(ranked); first != test.first || sure != test.sure || len(ranked) != len(test.clues) {
			t.Errorf("%s: line %d leads %d, and sure is %v; want line %d and %v", test.name, first, len(ranked), sure, test.first, test.sure)
		}
		f.untried = 1
		if f.sure(ranked) {
			t.Errorf("%s: sure, though a store was not tried", test.name)
		}
	}
}

func TestAssignPhases(t *testing.T) {
	states, menders := []state{failing, holding, failing, failing, failing, failing}, map[lineKey]bool{{line: 2}: true, {line: 5}: true, {line: 6}: true}
	for _, test := range []struct {
		states  []state
		menders map[lineKey]bool
		want    []phase
	}{
		{states, menders, []phase{cleared, cleared, opening, during, closing, beyond}},
		{states[:3], nil, []phase{cleared, cleared, during, during, during, during}},
		{states[2:4], menders, []phase{opening, closing}},
		{[]state{unsaid, unsaid}, nil, []phase{during, during}},
	} {
		suspects := findingOf(make([]clue, len(test.want))).suspects
		assignPhases(suspects, test.states, test.menders)
		var got []phase
		for _, s := range suspects {
			got = append(got, s.phase)
		}
		if !slices.Equal(got, test.want) {
			t.Errorf("with states %v the phases are %v, want %v", test.states, got, test.want)
		}
	}
}
