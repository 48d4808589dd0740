package web

import (
	"context"
	"fmt"
	"slices"

	"github.com/cqct/cqct/internal/automata"
	"github.com/cqct/cqct/internal/automata/debugger"
)

// A view is all that the page shows. Its size does not depend on the input's. debugger.js has the same types.
type view struct {
	// These three are sent when the page has an older edition.
	Program string   `json:"program,omitempty"`
	Input   string   `json:"input,omitempty"`
	Source  []string `json:"source,omitempty"`

	Edition     int                 `json:"edition"`
	Version     int                 `json:"version"`
	Notice      string              `json:"notice,omitempty"`
	Problems    []debugger.Sentence `json:"problems,omitempty"`
	Size        int64               `json:"size"`
	Offset      int64               `json:"offset"`
	Error       string              `json:"error,omitempty"`
	From        int64               `json:"from"`
	Bytes       []byte              `json:"bytes"`
	Marks       map[int64]string    `json:"marks"` // a report's id by its offset
	Unrun       bool                `json:"unrun"` // the marks are not known yet
	Reports     []string            `json:"reports,omitempty"`
	Threads     []thread            `json:"threads,omitempty"`
	Alive       int                 `json:"alive"`
	AliveAt     map[int]int         `json:"aliveAt"` // by line
	Lines       map[int]string      `json:"lines"`   // "read", "passed" or "report"
	Counters    []debugger.Count    `json:"counters,omitempty"`
	Breakpoints []breakpoint        `json:"breakpoints,omitempty"`
	Explanation []debugger.Sentence `json:"explanation,omitempty"`
}

type thread struct {
	Line   int     `json:"line"`
	Action string  `json:"action"`
	Frames []frame `json:"frames"`
}

type frame struct {
	Name      string      `json:"name"`
	Line      int         `json:"line"`
	Variables [][2]string `json:"variables,omitempty"`
}

type breakpoint struct {
	ID      int     `json:"id"`
	Where   string  `json:"where"`
	Line    int     `json:"line"`
	Offsets []int64 `json:"offsets,omitempty"` // those in sight
	Hit     bool    `json:"hit"`
	Idle    string  `json:"idle,omitempty"`
}

const (
	rowBytes   = 16
	maxRows    = 128
	maxThreads = 200
	maxFrames  = 20
	// lookAhead is how far beyond what has been run the page may scroll and still see reports, so that scrolling never waits.
	lookAhead = 1 << 16
)

func (v *view) fill(ctx context.Context, s *debugger.Session, q request, follow bool) (err error) {
	v.Size, v.Offset, v.Marks, v.Lines = s.Size, s.Offset(), map[int64]string{}, map[int]string{}
	rows, top := min(max(q.Rows, 1), maxRows), q.From/rowBytes
	if row := max(v.Offset, 0) / rowBytes; follow && (row < top || row >= top+rows) {
		top = row - rows/2
	}
	v.From = max(0, min(top, (s.Size+rowBytes-1)/rowBytes-rows)) * rowBytes
	end := v.From + rows*rowBytes
	if v.Bytes, err = s.Bytes(v.From, end-v.From); err != nil {
		return err
	}
	for _, b := range s.Breakpoints {
		lo, _ := slices.BinarySearch(b.Offsets, v.From)
		hi, _ := slices.BinarySearch(b.Offsets, end)
		hit := slices.ContainsFunc(s.Hits(), func(h debugger.Hit) bool { return h.Breakpoint == b })
		v.Breakpoints = append(v.Breakpoints, breakpoint{b.ID, b.Where, b.Line, b.Offsets[lo:hi], hit, b.Idle})
	}
	v.lift(s)
	here, err := s.Reports(ctx, v.Offset, v.Offset)
	for _, r := range here[:min(len(here), maxThreads)] {
		v.Reports = append(v.Reports, r.ID)
	}
	if v.Unrun = v.From > s.Explored()+lookAhead; v.Unrun || err != nil {
		return err
	}
	reports, err := s.Reports(ctx, v.From, end-1)
	for _, r := range reports {
		v.Marks[r.Offset] = r.ID
	}
	return err
}

func (v *view) lift(s *debugger.Session) {
	for _, t := range s.Passed() {
		v.Lines[t.Line()] = "passed"
	}
	threads := s.Threads()
	v.Alive, v.Counters = len(threads), s.Counters(maxThreads)
	v.AliveAt = map[int]int{}
	for i, t := range threads {
		v.AliveAt[t.Line()]++
		if t.Role() == automata.Report {
			v.Lines[t.Line()] = "report"
		} else if t.Role().Reads() && v.Lines[t.Line()] != "report" {
			v.Lines[t.Line()] = "read"
		}
		if i >= maxThreads {
			continue
		}
		shown, frames := thread{Line: t.Line(), Action: s.Action(t)}, s.Frames(t)
		for _, f := range frames[:min(len(frames), maxFrames)] {
			var variables [][2]string
			for _, variable := range f.Scope.Variables() {
				variables = append(variables, [2]string{variable.Name, s.Spell(variable.Value)})
			}
			shown.Frames = append(shown.Frames, frame{f.Name, f.Line, variables})
		}
		if len(frames) > maxFrames {
			shown.Frames = append(shown.Frames, frame{Name: fmt.Sprintf("%d more calls", len(frames)-maxFrames)})
		}
		v.Threads = append(v.Threads, shown)
	}
}
