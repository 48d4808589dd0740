package dap

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/google/go-dap"

	"github.com/cqct/cqct/internal/target"
)

// A frame is a call of a process or of an automaton.
type frame interface {
	describe() dap.StackFrame
	scopes() []variable
	// evaluate computes an expression of the debuggee's language. If pure, that may change nothing.
	evaluate(text string, pure bool) (variable, error)
}

// A variable is a value as the editor shows it.
type variable struct {
	dap.Variable
	children container
	object   *target.Object                      // if it is one
	assign   func(text string) (variable, error) // nil if it cannot be set
}

// A container lists the children of a variable. Only an array heeds start and count.
type container func(start, count int) []variable

// An expansion is a container, with the children that the editor has been given.
type expansion struct {
	list container
	seen map[string]variable
}

func (s *session) publish(v variable) dap.Variable {
	if v.children != nil {
		v.VariablesReference = s.handle(&expansion{v.children, map[string]variable{}})
	}
	return v.Variable
}

// source returns a file and a line as the editor knows them.
func (s *session) source(path string, line int) (*dap.Source, int) {
	if path == "" || line == 0 {
		return nil, 0
	}
	source := &dap.Source{Name: filepath.Base(path), Path: s.config.translate(path, true)}
	if _, err := os.Stat(source.Path); err != nil {
		source.PresentationHint = "deemphasize" // so that the editor opens the nearest frame that it can
	} else if whole, err := filepath.Abs(source.Path); err == nil {
		source.Path = whole
	}
	return source, line - 1 + s.firstLine
}

func (s *session) stackTrace(args dap.StackTraceArguments) (any, error) {
	const most = 1 << 20
	if args.StartFrame < 0 || args.Levels < 0 || args.StartFrame > most {
		return nil, errors.New("startFrame or levels is out of range")
	}
	end := most
	if args.Levels > 0 {
		end = args.StartFrame + min(args.Levels, most)
	}
	frames, err := s.debuggee.stack(args.ThreadId, end+1)
	if len(frames) == 0 && err != nil {
		return nil, err
	}
	all := []dap.StackFrame{}
	for _, f := range frames[min(args.StartFrame, len(frames)):min(end, len(frames))] {
		d := f.describe()
		d.Id = s.handle(f)
		all = append(all, d)
	}
	if len(frames) > end {
		return object{"stackFrames": all}, nil
	}
	total := len(frames)
	if err != nil {
		if total++; args.StartFrame < total && total <= end {
			all = append(all, dap.StackFrame{Id: s.handle(nil), Name: "the stack ends early: " + err.Error(), PresentationHint: "label"})
		}
	}
	return dap.StackTraceResponseBody{StackFrames: all, TotalFrames: total}, nil
}

// frame finds a frame by its id, or with 0 the innermost of the thread that stopped that has its source.
func (s *session) frame(id int) (frame, error) {
	if id != 0 {
		return lookUp[frame](s, id, "frame")
	}
	const deepest = 64 // that a library is taken to go
	frames, err := s.debuggee.stack(s.debuggee.here().ThreadId, deepest)
	if len(frames) == 0 {
		return nil, errors.Join(errors.New("there is no frame"), err)
	}
	own := slices.IndexFunc(frames, func(f frame) bool {
		c, ok := f.(call)
		return ok && c.isOwn()
	})
	return frames[max(own, 0)], nil
}

func (s *session) scopes(args dap.ScopesArguments) (any, error) {
	f, err := s.frame(args.FrameId)
	if err != nil {
		return nil, err
	}
	var all []dap.Scope
	for _, v := range f.scopes() {
		all = append(all, dap.Scope{Name: v.Name, PresentationHint: v.Type, VariablesReference: s.publish(v).VariablesReference})
	}
	return dap.ScopesResponseBody{Scopes: all}, nil
}

func (s *session) variables(args dap.VariablesArguments) (any, error) {
	e, err := lookUp[*expansion](s, args.VariablesReference, "variable")
	if err != nil {
		return nil, err
	}
	if args.Start < 0 || args.Count < 0 {
		return nil, errors.New("start and count cannot be negative")
	}
	all := []dap.Variable{}
	for _, v := range e.list(args.Start, args.Count) {
		if indexed := v.Name != "" && v.Name[0] == '['; args.Filter == "" || indexed == (args.Filter == "indexed") {
			e.seen[v.Name], all = v, append(all, s.publish(v))
		}
	}
	return dap.VariablesResponseBody{Variables: all}, nil
}

func (s *session) child(reference int, name string) (variable, error) {
	e, err := lookUp[*expansion](s, reference, "variable")
	if err != nil {
		return variable{}, err
	}
	if v, ok := e.seen[name]; ok {
		return v, nil
	}
	all := e.list(0, 0)
	if i := slices.IndexFunc(all, func(v variable) bool { return v.Name == name }); i >= 0 {
		return all[i], nil
	}
	return variable{}, fmt.Errorf("there is no %s here", name)
}

func (s *session) setVariable(args dap.SetVariableArguments) (any, error) {
	v, err := s.child(args.VariablesReference, args.Name)
	if err != nil {
		return nil, err
	}
	return s.assign(v, args.Name, args.Value)
}

func (s *session) setExpression(args dap.SetExpressionArguments) (any, error) {
	v, err := s.compute(args.FrameId, args.Expression, true)
	if err != nil {
		return nil, err
	}
	return s.assign(v, args.Expression, args.Value)
}

func (s *session) assign(v variable, name, text string) (any, error) {
	if v.assign == nil {
		return nil, fmt.Errorf("%s cannot be set", name)
	}
	v, err := v.assign(text)
	return s.publish(v), err
}

func (s *session) compute(frameID int, text string, pure bool) (variable, error) {
	f, err := s.frame(frameID)
	if err != nil {
		return variable{}, err
	}
	return f.evaluate(text, pure)
}

func (s *session) evaluate(args dap.EvaluateArguments) (any, error) {
	if p, ok := s.debuggee.(*process); ok && args.Context == "repl" {
		return p.console(args)
	}
	v, err := s.compute(args.FrameId, args.Expression, args.Context == "hover" || args.Context == "watch")
	d := s.publish(v)
	return dap.EvaluateResponseBody{Result: d.Value, Type: d.Type, VariablesReference: d.VariablesReference,
		IndexedVariables: d.IndexedVariables, MemoryReference: d.MemoryReference}, err
}
