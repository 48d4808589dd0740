package dap

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/google/go-dap"
)

// A breakpoint is one of any kind, as the editor asked for it.
type breakpoint struct {
	wish
	dap.Breakpoint
	hits   int
	due    func(hits int) bool
	remove func() error
	locate func() // fills in where it is, if that is not yet known
}

type wish struct {
	reason                   string // of its stops
	where                    string // for a data breakpoint, the id
	condition, hitCount, log string
	reads                    bool
}

const lineBreakpoint, dataBreakpoint = "breakpoint", "data breakpoint"

func (w wish) conditional() string {
	if strings.TrimSpace(w.condition) == "" {
		return w.where
	}
	return w.where + " if " + w.condition
}

func parseHitCount(text string) (func(int) bool, error) {
	text = strings.TrimSpace(text)
	operand := strings.TrimLeft(text, "<>=%")
	n, err := strconv.Atoi(strings.TrimSpace(operand))
	due, ok := map[string]func(int) bool{
		"": func(hits int) bool { return hits == n }, "==": func(hits int) bool { return hits == n },
		">": func(hits int) bool { return hits > n }, ">=": func(hits int) bool { return hits >= n },
		"<": func(hits int) bool { return hits < n }, "<=": func(hits int) bool { return hits <= n },
		"%": func(hits int) bool { return n > 0 && hits%n == 0 },
	}[strings.TrimSuffix(text, operand)]
	switch {
	case text == "":
		return func(int) bool { return true }, nil
	case err != nil || !ok:
		return nil, fmt.Errorf("%q is not a hit count such as 5, >= 5 or %% 5", text)
	}
	return due, nil
}

// stops deals with a hit whose condition holds, and reports whether to stop there. Going backwards, nothing is counted or logged.
func (s *session) stops(b *breakpoint, f frame, backwards bool) bool {
	if backwards {
		return b.log == ""
	}
	if b.hits++; !b.due(b.hits) {
		return false
	}
	if b.log == "" {
		return true
	}
	var line strings.Builder
	rest := b.log
	for {
		before, inside, _ := strings.Cut(rest, "{")
		expression, after, closed := strings.Cut(inside, "}")
		if !closed {
			break
		}
		v, err := f.evaluate(expression, true)
		if err != nil {
			v.Value = "<" + err.Error() + ">"
		}
		line.WriteString(before + v.Value)
		rest = after
	}
	s.print("console", line.String()+rest+"\n")
	return false
}

// replace makes a group of breakpoints what the editor wishes. One that has not changed keeps its count of hits.
func (s *session) replace(group string, wishes []wish) (any, error) {
	old := map[wish][]*breakpoint{}
	for _, b := range s.groups[group] {
		old[b.wish] = append(old[b.wish], b)
	}
	all := make([]*breakpoint, len(wishes))
	for i, w := range wishes {
		if same := old[w]; len(same) > 0 && same[0].remove != nil {
			all[i], old[w] = same[0], same[1:]
		}
	}
	var err error
	for _, unwanted := range old {
		for _, b := range unwanted {
			if b.remove != nil && !s.over {
				err = errors.Join(err, b.remove())
			}
		}
	}
	results := make([]dap.Breakpoint, len(wishes))
	for i, w := range wishes {
		if all[i] == nil {
			all[i] = s.place(w)
		}
		results[i] = all[i].Breakpoint
	}
	s.groups[group] = all
	return dap.SetBreakpointsResponseBody{Breakpoints: results}, err
}

func (s *session) place(w wish) *breakpoint {
	s.lastID++
	b := &breakpoint{wish: w, Breakpoint: dap.Breakpoint{Id: s.lastID}}
	var err error
	if b.due, err = parseHitCount(w.hitCount); s.config.NoDebug {
		err = errors.New("the program is running without debugging")
	}
	if err == nil {
		b.remove, err = s.debuggee.set(b)
	}
	if err != nil {
		b.Message = explain(err)
	}
	return b
}

// reviewBreakpoints tells the editor of those that a library has since supplied.
func (s *session) reviewBreakpoints() {
	for _, group := range s.groups {
		for _, b := range group {
			if !b.Verified && b.locate != nil {
				if b.locate(); b.Verified {
					s.event("breakpoint", dap.BreakpointEventBody{Reason: "changed", Breakpoint: b.Breakpoint})
				}
			}
		}
	}
}

func (s *session) setBreakpoints(args dap.SetBreakpointsArguments) (any, error) {
	path := cmp.Or(args.Source.Path, args.Source.Name)
	if path == "" {
		return nil, errors.New("setBreakpoints needs a source")
	}
	var wishes []wish
	for _, b := range args.Breakpoints {
		where := fmt.Sprint(s.config.translate(path, false), ":", b.Line+1-s.firstLine)
		wishes = append(wishes, wish{reason: lineBreakpoint, where: where, condition: b.Condition, hitCount: b.HitCondition, log: b.LogMessage})
	}
	return s.replace("source "+path, wishes)
}

func (s *session) setFunctionBreakpoints(args dap.SetFunctionBreakpointsArguments) (any, error) {
	var wishes []wish
	for _, b := range args.Breakpoints {
		wishes = append(wishes, wish{reason: "function breakpoint", where: b.Name, condition: b.Condition, hitCount: b.HitCondition})
	}
	return s.replace("functions", wishes)
}

func (s *session) setInstructionBreakpoints(args dap.SetInstructionBreakpointsArguments) (any, error) {
	var wishes []wish
	for _, b := range args.Breakpoints {
		addr, err := address(b.InstructionReference, b.Offset)
		if err != nil {
			return nil, err
		}
		wishes = append(wishes, wish{reason: "instruction breakpoint", where: hex(addr), condition: b.Condition, hitCount: b.HitCondition})
	}
	return s.replace("instructions", wishes)
}

func (s *session) setDataBreakpoints(args dap.SetDataBreakpointsArguments) (any, error) {
	var wishes []wish
	for _, b := range args.Breakpoints {
		wishes = append(wishes, wish{reason: dataBreakpoint, where: b.DataId, condition: b.Condition, hitCount: b.HitCondition,
			reads: b.AccessType == "read" || b.AccessType == "readWrite"})
	}
	return s.replace("data", wishes)
}
