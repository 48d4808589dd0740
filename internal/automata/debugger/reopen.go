package debugger

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/cqct/cqct/internal/automata"
)

// Reopen returns a session on a new version of the program, and on the input as it is now. It stands at the same offset, or as near
// as it can, and has the same breakpoints. If it succeeds the old session is closed.
func (s *Session) Reopen(ctx context.Context, p *automata.Program) (*Session, error) {
	next, err := newSession(p, s.Input)
	if err != nil {
		return nil, err
	}
	next.file, next.Size, next.piped = s.file, s.Size, s.piped
	if !s.piped { // a pipe cannot be read again
		next.file, next.Size, err = openInput(s.Input)
		if err != nil {
			return nil, err
		}
	}
	for _, b := range s.Breakpoints {
		next.Breakpoints = append(next.Breakpoints, next.carryOver(b, s.Program.Source))
	}
	next.made = s.made
	err = next.Seek(ctx, min(s.Offset(), next.Size-1))
	unused := s
	if err != nil {
		unused, next = next, nil
	}
	if !s.piped {
		_ = unused.Close() // it was only read
	}
	return next, err
}

func isPipe(path string) bool {
	info, err := os.Stat(path)
	return path == "-" || err == nil && !info.Mode().IsRegular()
}

// carryOver sets a breakpoint of an earlier session again. One that no longer fits is kept, idle, since the next edit may mend it.
func (s *Session) carryOver(old *Breakpoint, source []string) *Breakpoint {
	b := &Breakpoint{ID: old.ID, Where: old.Where, Hits: old.Hits, asked: old.asked}
	if old.asked != nil {
		inside, _ := slices.BinarySearch(old.asked, s.Size)
		b.Offsets = old.asked[:inside]
		if inside == 0 && len(old.asked) > 0 {
			b.Idle = "it is beyond the end of the input"
		}
		return b
	}
	if old.Line > 0 {
		b.Line = followLine(source, s.Program.Source, old.Line)
		b.Where = fmt.Sprint(s.Program.Place(b.Line), strings.TrimPrefix(old.Where, s.Program.Place(old.Line)))
	}
	found, err := locate(s.Program, b.Where)
	if err != nil {
		b.Idle = err.Error()
		return b
	}
	found.ID, found.Hits = b.ID, b.Hits
	return found
}

// followLine returns where a line has gone in an edit, by the longest common subsequence of lines.
// One that was itself changed keeps its distance from the nearest line above that was not.
func followLine(before, after []string, line int) int {
	same := func(i, j int) bool { return strings.TrimSpace(before[i]) == strings.TrimSpace(after[j]) }
	head, n, m := 0, len(before), len(after)
	for head < min(n, m) && same(head, head) {
		head++
	}
	for head < min(n, m) && same(n-1, m-1) {
		n, m = n-1, m-1
	}
	const mostCells = 1 << 24
	switch {
	case line > n:
		return line + m - n
	case line <= head || (n-head)*(m-head) > mostCells:
		return line
	}
	// common[i][j] is the length of the subsequence from lines head+i and head+j on.
	common := make([][]int32, n-head+1)
	common[n-head] = make([]int32, m-head+1)
	for i := n - head - 1; i >= 0; i-- {
		common[i] = make([]int32, m-head+1)
		for j := m - head - 1; j >= 0; j-- {
			if same(head+i, head+j) {
				common[i][j] = common[i+1][j+1] + 1
			} else {
				common[i][j] = max(common[i+1][j], common[i][j+1])
			}
		}
	}
	shift := 0
	for i, j := 0, 0; head+i < line && head+j < m; {
		switch {
		case same(head+i, head+j):
			shift = j - i
			i, j = i+1, j+1
		case common[i+1][j] >= common[i][j+1]:
			i++
		default:
			j++
		}
	}
	return line + shift
}
