// Package cluster puts one question to every rank of a parallel job. An agent on each node
// answers for the ranks there, and sends each distinct answer once.
package cluster

import (
	"cmp"
	"fmt"
	"iter"
	"slices"

	"github.com/cqct/cqct/internal/stacks"
)

// Ranks is a set, as runs from a first to a last.
type Ranks [][2]int

// RanksOf returns the set of some numbers.
func RanksOf(all ...int) (r Ranks) {
	for _, n := range all {
		r = append(r, [2]int{n, n})
	}
	return r.tidy()
}

// tidy sorts and joins the runs.
func (r Ranks) tidy() Ranks {
	slices.SortFunc(r, func(a, b [2]int) int { return cmp.Compare(a[0], b[0]) })
	joined := r[:0]
	for _, run := range r {
		if n := len(joined) - 1; n >= 0 && run[0] <= joined[n][1]+1 {
			joined[n][1] = max(joined[n][1], run[1])
		} else {
			joined = append(joined, run)
		}
	}
	return joined
}

// All yields them in order.
func (r Ranks) All() iter.Seq[int] {
	return func(yield func(int) bool) {
		for _, run := range r {
			for n := run[0]; n <= run[1]; n++ {
				if !yield(n) {
					return
				}
			}
		}
	}
}

// List returns them in order.
func (r Ranks) List() []int { return slices.AppendSeq([]int{}, r.All()) }

// Len returns how many there are.
func (r Ranks) Len() (n int) {
	for _, run := range r {
		n += run[1] - run[0] + 1
	}
	return n
}

// String writes the set as [0-6,8].
func (r Ranks) String() string { return stacks.Ranges(r.List()) }

// An Answer is what some ranks have said.
type Answer struct {
	Ranks Ranks

	// Answers with the same Key, Output and Error are one, and have the Data of any of them unless a Merger combines those.
	Key    string `json:",omitempty"`
	Output string `json:",omitempty"` // what a script printed
	Error  string `json:",omitempty"`
	Data   []byte `json:",omitempty"`

	// Missing says that the ranks could not be asked, or did not answer; Error says why.
	Missing bool `json:",omitempty"`
}

// A Merger combines the Data of two equal answers.
type Merger func(a, b []byte) []byte

// A tally collects answers.
type tally struct {
	merge   Merger
	answers []*Answer
	index   map[[3]string]*Answer
}

func (t *tally) add(a Answer) {
	key := [3]string{a.Key, a.Output, fmt.Sprint(a.Missing, a.Error)}
	if t.index == nil {
		t.index = map[[3]string]*Answer{}
	}
	same := t.index[key]
	if same == nil {
		t.index[key], t.answers = &a, append(t.answers, &a)
		return
	}
	if same.Ranks = append(same.Ranks, a.Ranks...); t.merge != nil && a.Error == "" {
		same.Data = t.merge(same.Data, a.Data)
	}
}

// take returns the answers, the commonest first, and starts afresh.
func (t *tally) take() (all []Answer) {
	for _, a := range t.answers {
		a.Ranks = a.Ranks.tidy()
		all = append(all, *a)
	}
	slices.SortStableFunc(all, func(a, b Answer) int { return cmp.Or(b.Ranks.Len()-a.Ranks.Len(), a.Ranks[0][0]-b.Ranks[0][0]) })
	t.answers, t.index = nil, nil
	return all
}

// OddFirst puts the rarest answers first.
func OddFirst(answers []Answer) []Answer {
	return slices.SortedStableFunc(slices.Values(answers), func(a, b Answer) int { return a.Ranks.Len() - b.Ranks.Len() })
}
