// Package suggest attaches advice to errors without changing their text,
// which scripts catch and compare.
package suggest

import (
	"errors"
	"iter"
	"strings"
)

type hinted struct {
	error
	hint func() string
}

func (h *hinted) Unwrap() error { return h.error }

// With returns err carrying a hint. The hint is computed only if someone is
// going to read it, so an error that a script catches costs no search.
func With(err error, hint func() string) error { return &hinted{err, hint} }

// Text returns err carrying a fixed hint.
func Text(err error, hint string) error { return With(err, func() string { return hint }) }

// Name returns err carrying the candidate nearest to name as its hint.
func Name(err error, name string, candidates iter.Seq[string]) error {
	return With(err, func() string { return DidYouMean(name, candidates) })
}

// Hint returns the advice that err carries, or "".
func Hint(err error) string {
	if h, ok := errors.AsType[*hinted](err); ok {
		return h.hint()
	}
	return ""
}

// DidYouMean proposes the candidate nearest to name, or returns "" if none is near.
func DidYouMean(name string, candidates iter.Seq[string]) string {
	best, limit := "", min(len(name)-1, max(1, (len(name)+1)/3)) // something of the name must be left
	folded := strings.ToLower(name)
	for c := range candidates {
		if c == name || c == "" || len(c) > len(name)+limit || len(name) > len(c)+limit {
			continue
		}
		if d := distance(folded, strings.ToLower(c)); d < limit || d == limit && (best == "" || closer(name, c, best)) {
			best, limit = c, d
		}
	}
	if best == "" {
		return ""
	}
	return "did you mean " + best + "?"
}

// closer breaks a tie in favour of the candidate of the same length, and then by the alphabet.
func closer(name, a, b string) bool {
	if (len(a) == len(name)) != (len(b) == len(name)) {
		return len(a) == len(name)
	}
	return a < b
}

// distance counts insertions, deletions, replacements and swaps of neighbours.
func distance(a, b string) int {
	n := len(b) + 1
	rows := make([]int, 3*n)
	older, old, row := rows[:n], rows[n:2*n], rows[2*n:]
	for j := range old {
		old[j] = j
	}
	for i := 1; i <= len(a); i++ {
		row[0] = i
		for j := 1; j < n; j++ {
			change := old[j-1]
			if a[i-1] != b[j-1] {
				change++
			}
			row[j] = min(old[j]+1, row[j-1]+1, change)
			if i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1] {
				row[j] = min(row[j], older[j-2]+1)
			}
		}
		older, old, row = old, row, older
	}
	return old[len(b)]
}
