package dap

import (
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/google/go-dap"

	"github.com/cqct/cqct/internal/automata"
	"github.com/cqct/cqct/internal/automata/debugger"
	"github.com/cqct/cqct/internal/show"
)

// An automaton is a debuggee whose steps are bytes of input. Its threads are numbered from 1 afresh at each stop.
type automaton struct {
	*debugger.Session
	s      *session
	owners map[int]*breakpoint
}

func (a *automaton) threads() (all []dap.Thread, _ error) {
	for i, t := range a.Threads() {
		all = append(all, dap.Thread{Id: i + 1, Name: a.Place(t) + " " + a.Bindings(t)})
	}
	if all == nil {
		all = []dap.Thread{{Id: 1, Name: "no thread is active"}}
	}
	return all, nil
}

func (a *automaton) stack(id, _ int) ([]frame, error) {
	switch threads := a.Threads(); {
	case id >= 1 && id <= len(threads):
		return a.frames(threads[id-1]), nil
	case id == 1:
		return []frame{a.network()}, nil
	}
	return nil, fmt.Errorf("there is no thread %d", id)
}

func (a *automaton) network() frame {
	return macroCall{debugger.Frame{Name: "network", Scope: &automata.Scope{}}, a}
}

func (a *automaton) frames(t debugger.Thread) (all []frame) {
	for _, f := range a.Frames(t) {
		all = append(all, macroCall{f, a})
	}
	return all
}

func (a *automaton) here() (at stop) {
	at.Reason, at.ThreadId, at.Description = "step", 1, fmt.Sprint("Paused at offset ", a.Offset())
	return at
}

func (a *automaton) prepare(m motion, id int) (move, error) {
	line := 0
	if threads := a.Threads(); id >= 1 && id <= len(threads) {
		line = threads[id-1].Line()
	}
	return func(ctx context.Context) (at stop, err error) {
		var hits []*breakpoint
		var why debugger.Stop
		switch m {
		case toEntry:
			why = debugger.AtBeginning
		case forwards, backwards:
			why, hits, err = a.run(ctx, m == backwards)
		case stepOut:
			why, err = a.NextReport(ctx, 1)
		case stepBack:
			why, err = a.Step(ctx, -1)
		default:
			why, err = a.Step(ctx, 1)
		}
		switch at = a.here(); {
		case hits != nil:
			at.hit(hits)
		case why == debugger.AtBeginning:
			at.Reason = "entry"
		case why == debugger.AtEnd && m == forwards:
			at.over = true
		default:
			at.ThreadId = a.nearest(line)
		}
		return at, err
	}, nil
}

// nearest returns the thread to show after a step from a line: the one closest to it, and of two the later.
func (a *automaton) nearest(line int) int {
	id, least := 1, math.MaxInt
	for i, t := range a.Threads() {
		if distance := max(t.Line()-line, line-t.Line()); distance <= least {
			id, least = i+1, distance
		}
	}
	return id
}

// run goes on to a breakpoint that wants to stop.
func (a *automaton) run(ctx context.Context, backwards bool) (why debugger.Stop, hits []*breakpoint, err error) {
	direction := int64(1)
	if backwards {
		direction = -1
	}
	for hits == nil {
		if why, err = a.Continue(ctx, direction); err != nil || why != debugger.AtBreakpoint {
			break
		}
		for _, h := range a.Hits() {
			f := a.network()
			if len(h.Threads) > 0 {
				f = a.frames(h.Threads[0])[0]
			}
			if b := a.owners[h.ID]; a.s.stops(b, f, backwards) {
				hits = append(hits, b)
			}
		}
		if hits == nil && ctx.Err() != nil {
			return why, nil, ctx.Err()
		}
	}
	return why, hits, err
}

func (a *automaton) set(b *breakpoint) (func() error, error) {
	if b.reason == dataBreakpoint {
		return nil, errors.New("an automaton has no data to watch")
	}
	placed, err := a.Break(b.conditional())
	if err != nil {
		return nil, err
	}
	a.owners[placed.ID], b.Verified = b, true
	b.Source, b.Line = a.s.source(a.s.config.Automaton, placed.Line)
	return func() error { return a.Remove(placed.ID) }, nil
}

// A macroCall is a call of a macro, a rule or an element.
type macroCall struct {
	debugger.Frame
	a *automaton
}

func (f macroCall) describe() dap.StackFrame {
	d := dap.StackFrame{Name: f.Name}
	if d.Source, d.Line = f.a.s.source(f.a.s.config.Automaton, f.Line); d.Source != nil {
		d.Column = max(f.Column, 1) - 1 + f.a.s.firstColumn
	}
	return d
}

func (f macroCall) scopes() []variable {
	return []variable{
		scope("Locals", "locals", func() (all []variable) {
			for _, v := range f.Scope.Variables() {
				all = append(all, f.variable(v.Name, v.Value))
				all[len(all)-1].Type = v.Type
			}
			return all
		}),
		scope("Input", "", f.a.input),
		scope("Counters", "", func() (all []variable) {
			for _, c := range f.a.Counters(math.MaxInt) {
				all = append(all, leaf(c.Name, fmt.Sprint(c.Value)))
			}
			return all
		}),
	}
}

func (a *automaton) input() []variable {
	const window = 32
	text := func(name string, from, n int64) variable {
		data, err := a.Bytes(from, n)
		if err != nil {
			return unknown(name, err)
		}
		return leaf(name, show.Quote(string(data)))
	}
	next := a.Offset() + 1
	return []variable{leaf("offset", fmt.Sprint(a.Offset())), text("read", max(next-window, 0), min(next, window)), text("ahead", next, window)}
}

func (f macroCall) variable(name string, value any) variable {
	v := leaf(name, f.a.Spell(value))
	if items, ok := value.([]any); ok && len(items) > 0 {
		v.children = func(int, int) (all []variable) {
			for i, item := range items[:min(len(items), maxChildren)] {
				all = append(all, f.variable(fmt.Sprintf("[%d]", i), item))
			}
			return all
		}
	}
	return v
}

func (f macroCall) evaluate(text string, _ bool) (variable, error) {
	value, err := f.a.Eval(f.Frame, text)
	if err != nil {
		return variable{}, err
	}
	return f.variable(text, value), nil
}
