package dap

import (
	"encoding/json"
	"errors"
	"fmt"

	"github.com/google/go-dap"
)

// A phase is how far a session must have got for a request.
type phase uint8

const (
	anyTime phase = iota
	greeted
	opened
	stopped
)

// answer decodes a request's arguments and calls its handler, if the time is right.
func answer[A any](s *session, r request, need phase, handler func(A) (any, error)) (any, error) {
	var args A
	switch {
	case need >= greeted && !s.initialized:
		return nil, fmt.Errorf("%s must come after initialize", r.Command)
	case need >= opened && s.debuggee == nil:
		return nil, fmt.Errorf("%s must come after launch or attach", r.Command)
	case need >= stopped && s.over:
		return nil, errors.New("the program has ended")
	case need >= stopped && s.move != nil:
		return nil, errors.New("the program is running")
	case r.Arguments != nil:
		if err := json.Unmarshal(r.Arguments, &args); err != nil {
			return nil, fmt.Errorf("malformed arguments of %s: %w", r.Command, err)
		}
	}
	return handler(args)
}

// native is answer for what only a process has.
func native[A any](s *session, r request, handler func(*process, A) (any, error)) (any, error) {
	return answer(s, r, stopped, func(args A) (any, error) {
		p, ok := s.debuggee.(*process)
		if !ok {
			return nil, fmt.Errorf("an automaton does not support %s", r.Command)
		}
		return handler(p, args)
	})
}

type none struct{}

func (s *session) dispatch(r request) (any, error) {
	switch r.Command {
	case "initialize":
		return answer(s, r, anyTime, s.initialize)
	case "launch", "attach":
		return answer(s, r, greeted, func(c configuration) (any, error) { return nil, s.open(c, r.Command == "attach") })
	case "configurationDone":
		return answer(s, r, opened, s.configurationDone)
	case "disconnect":
		return answer(s, r, anyTime, s.disconnect)
	case "terminate":
		return answer(s, r, opened, s.terminate)
	case "setBreakpoints":
		return answer(s, r, opened, s.setBreakpoints)
	case "setFunctionBreakpoints":
		return answer(s, r, opened, s.setFunctionBreakpoints)
	case "setInstructionBreakpoints":
		return answer(s, r, opened, s.setInstructionBreakpoints)
	case "setDataBreakpoints":
		return answer(s, r, opened, s.setDataBreakpoints)
	case "setExceptionBreakpoints":
		return answer(s, r, greeted, func(none) (any, error) { return nil, nil }) // we offer no filters
	case "dataBreakpointInfo":
		return native(s, r, (*process).dataBreakpointInfo)
	case "pause":
		return answer(s, r, opened, s.pause)
	case "threads":
		return answer(s, r, opened, s.threads)
	case "stackTrace":
		return answer(s, r, stopped, s.stackTrace)
	case "scopes":
		return answer(s, r, stopped, s.scopes)
	case "variables":
		return answer(s, r, stopped, s.variables)
	case "setVariable":
		return answer(s, r, stopped, s.setVariable)
	case "setExpression":
		return answer(s, r, stopped, s.setExpression)
	case "evaluate":
		return answer(s, r, stopped, s.evaluate)
	case "completions":
		return answer(s, r, stopped, s.completions)
	case "readMemory":
		return native(s, r, (*process).readMemory)
	case "writeMemory":
		return native(s, r, (*process).writeMemory)
	case "disassemble":
		return native(s, r, (*process).disassemble)
	}
	m, ok := map[string]motion{"continue": forwards, "reverseContinue": backwards, "next": stepOver, "stepIn": stepIn, "stepOut": stepOut, "stepBack": stepBack}[r.Command]
	if !ok {
		return nil, fmt.Errorf("unknown request %q", r.Command)
	}
	return answer(s, r, stopped, func(args dap.NextArguments) (any, error) {
		switch fine := args.Granularity == "instruction"; {
		case !s.configured:
			return nil, fmt.Errorf("%s must come after configurationDone", r.Command)
		case fine && m == stepBack:
			return nil, errors.New("stepping back goes by lines, not by instructions")
		case fine && m == stepIn:
			m = stepInstruction
		case fine && m == stepOver:
			m = nextInstruction
		}
		return dap.ContinueResponseBody{AllThreadsContinued: true}, s.start(m, args.ThreadId)
	})
}

type greeting struct {
	LinesStartAt1, ColumnsStartAt1                         *bool
	SupportsRunInTerminalRequest, SupportsInvalidatedEvent bool
}

func (s *session) initialize(args greeting) (any, error) {
	if s.initialized {
		return nil, errors.New("the session has been initialized already")
	}
	first := func(one *bool) int {
		if one != nil && !*one {
			return 0
		}
		return 1
	}
	s.initialized, s.firstLine, s.firstColumn = true, first(args.LinesStartAt1), first(args.ColumnsStartAt1)
	s.hasTerminal, s.refreshes = args.SupportsRunInTerminalRequest, args.SupportsInvalidatedEvent
	return dap.Capabilities{
		SupportsConfigurationDoneRequest: true, SupportsTerminateRequest: true, SupportTerminateDebuggee: true,
		SupportsFunctionBreakpoints: true, SupportsConditionalBreakpoints: true, SupportsHitConditionalBreakpoints: true,
		SupportsLogPoints: true, SupportsDataBreakpoints: true, SupportsInstructionBreakpoints: true,
		SupportsEvaluateForHovers: true, SupportsSetVariable: true, SupportsSetExpression: true, SupportsCompletionsRequest: true,
		SupportsReadMemoryRequest: true, SupportsWriteMemoryRequest: true, SupportsDisassembleRequest: true,
		SupportsSteppingGranularity: true, SupportsDelayedStackTraceLoading: true,
	}, nil
}

func (s *session) configurationDone(none) (any, error) {
	if s.configured {
		return nil, errors.New("the configuration is done already")
	}
	switch s.configured = true; {
	case s.config.Core != "" || s.config.StopOnEntry:
		return nil, s.start(toEntry, 0)
	default:
		return nil, s.start(forwards, 0)
	}
}

func (s *session) pause(none) (any, error) {
	if s.move != nil {
		at := s.debuggee.here()
		at.Reason = "pause"
		s.then(func() { s.announce(at) })
	}
	return nil, nil
}

type farewell struct{ TerminateDebuggee *bool }

func (s *session) disconnect(args farewell) (_ any, err error) {
	if p, ok := s.debuggee.(*process); ok && !s.over && s.config.Core == "" && p.Ended() == nil {
		kill := p.launched
		if args.TerminateDebuggee != nil {
			kill = *args.TerminateDebuggee
		}
		if kill {
			err = p.Kill()
		} else {
			err = errors.Join(p.Detach(), p.discardOutput())
		}
	}
	s.done = true
	return nil, err
}

func (s *session) terminate(none) (any, error) {
	if p, ok := s.debuggee.(*process); ok && !s.over && s.config.Core == "" {
		if err := p.Kill(); err != nil {
			return nil, err
		}
	}
	if !s.over {
		s.then(func() { s.announce(stop{over: true}) })
	}
	return nil, nil
}

func (s *session) threads(none) (any, error) {
	if s.over {
		return dap.ThreadsResponseBody{Threads: []dap.Thread{}}, nil
	}
	all, err := s.debuggee.threads()
	return dap.ThreadsResponseBody{Threads: all}, err
}
