package debugger

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/cqct/cqct/internal/automata"
	"github.com/cqct/cqct/internal/automata/rapid"
)

// A Thread is an instance that has read the last byte, or has been passed since. Without tables it is just an element that is high.
type Thread struct {
	Element  int32
	Instance *automata.Instance
}

// Role returns what the thread has done.
func (t Thread) Role() automata.Role {
	if t.Instance == nil {
		return automata.Match
	}
	return t.Instance.Role
}

// Line returns the thread's line, or 0.
func (t Thread) Line() int {
	if t.Instance == nil {
		return 0
	}
	return t.Instance.Line
}

// Threads returns those that have read the last byte or report at it, by line, after those that hit a breakpoint.
func (s *Session) Threads() []Thread {
	var all []Thread
	for _, h := range s.hits {
		all = append(all, h.Threads...)
	}
	seen := map[Thread]bool{}
	return slices.DeleteFunc(append(all, s.lift(false)...), func(t Thread) bool {
		defer func() { seen[t] = true }()
		return seen[t]
	})
}

// Passed returns the statements that threads have gone through, or arrived at, since the last byte.
func (s *Session) Passed() []Thread {
	return slices.DeleteFunc(s.lift(true), func(t Thread) bool { return t.Role() != automata.Pass })
}

func (s *Session) lift(passes bool) (all []Thread) {
	seen := map[*automata.Instance]bool{}
	for i := range s.state.High.All() {
		if s.Program.Source == nil {
			all = append(all, Thread{Element: i})
		}
		for _, in := range s.serving[i] {
			if !seen[in] && (passes || in.Role != automata.Pass) && (in.Role != automata.Report || s.reports(i)) {
				seen[in], all = true, append(all, Thread{i, in})
			}
		}
	}
	slices.SortStableFunc(all, func(a, b Thread) int { return a.Line() - b.Line() })
	return all
}

// A Frame is one call in a thread's stack.
type Frame struct {
	Name         string // of the macro, the rule or the element
	Line, Column int    // 0 without source
	Scope        *automata.Scope
}

// Frames returns a thread's calls, innermost first.
func (s *Session) Frames(t Thread) (all []Frame) {
	in := t.Instance
	if in == nil {
		return []Frame{{Name: s.net.Elements[t.Element].ID, Scope: &automata.Scope{}}}
	} else if in.Scope == nil {
		return []Frame{{"rule " + strconv.Itoa(in.Line), in.Line, in.Column, &automata.Scope{}}}
	}
	line, column := in.Line, in.Column
	for scope := in.Scope; scope != nil; scope = scope.Caller {
		all, line, column = append(all, Frame{scope.Macro, line, column, scope}), scope.Line, scope.Column
	}
	return all
}

// Spell returns a variable's present value as text.
func (s *Session) Spell(value any) string {
	if t, ok := value.(*automata.Tally); ok {
		value = s.Count(t)
	}
	return automata.Spell(value)
}

// Eval computes a RAPID expression in a frame. A Counter stands for its value.
func (s *Session) Eval(f Frame, text string) (any, error) {
	e, err := rapid.ParseExpr(text)
	if err != nil {
		return nil, err
	}
	return rapid.Eval(e, f.Scope, s.Count)
}

// Action says in a few words what a thread has done.
func (s *Session) Action(t Thread) string {
	e := &s.net.Elements[t.Element]
	switch role := t.Role(); {
	case role == automata.Report:
		return "reports"
	case role == automata.Pass:
		return "passes"
	case role == automata.Armed && e.Set.Len() == 1:
		return "starts a record at " + e.Set.String()
	case role == automata.Armed:
		return "stays armed"
	case role == automata.Mismatch:
		return "takes the mismatch branch on " + e.Set.String()
	case e.Kind == automata.Counter:
		return fmt.Sprintf("counter has reached %d", e.Target)
	case e.Kind != automata.STE:
		return e.Kind.String() + " gate is high"
	}
	return "matches " + e.Set.String()
}

// Place names where a thread is: its line, or its element.
func (s *Session) Place(t Thread) string {
	if t.Instance == nil {
		for _, tally := range s.Program.Tallies {
			if slices.Contains(tally.Hardware, t.Element) {
				return s.Program.Place(tally.Line)
			}
		}
		return automata.Escape(s.net.Elements[t.Element].ID, 0)
	}
	return s.Program.Place(t.Line())
}

// A Count is a counter's value, for a list of them.
type Count struct {
	Name  string `json:"name"`
	Value int64  `json:"value"`
}

// Counters returns the first n of the source, or else of the network.
func (s *Session) Counters(n int) (all []Count) {
	for _, t := range s.Program.Tallies[:min(n, len(s.Program.Tallies))] {
		all = append(all, Count{s.counterName(t), s.Count(t)})
	}
	for _, i := range slices.Sorted(slices.Values(s.Program.Net.Logic)) {
		if e := &s.net.Elements[i]; e.Kind == automata.Counter && s.Program.Source == nil && len(all) < n {
			all = append(all, Count{automata.Escape(e.ID, 0), s.Value(i)})
		}
	}
	return all
}

// threadOf returns the thread that stands for an element.
func (s *Session) threadOf(i int32) Thread {
	k := slices.IndexFunc(s.serving[i], func(in *automata.Instance) bool { return in.Role.Reads() })
	if k < 0 {
		return Thread{Element: i}
	}
	return Thread{i, s.serving[i][k]}
}

// Bindings spells the variables of a thread's innermost frame, but for counters, whose values belong to one offset.
func (s *Session) Bindings(t Thread) string { return bindings(s.Frames(t)[0].Scope) }

func bindings(scope *automata.Scope) (text string) {
	for _, v := range scope.Variables() {
		if _, counter := v.Value.(*automata.Tally); !counter {
			text += ", " + v.Name + " = " + automata.Spell(v.Value)
		}
	}
	return text[min(2, len(text)):]
}

// FindReport returns a report made at an offset: the first, or the one with an id.
func (s *Session) FindReport(ctx context.Context, offset int64, id string) (Report, error) {
	err := s.checkOffset(offset, 0)
	if err != nil {
		return Report{}, err
	}
	all, err := s.Reports(ctx, offset, offset)
	for _, r := range all {
		if id == "" || r.ID == id || strings.HasSuffix(r.ID, ":"+id) || strings.HasSuffix(r.ID, "/"+id) {
			return r, err
		}
	}
	return Report{}, cmp.Or(err, errors.New(strings.TrimSpace("there is no report "+id)+fmt.Sprintf(" at offset %d; whynot says where the nearest threads died", offset)))
}
