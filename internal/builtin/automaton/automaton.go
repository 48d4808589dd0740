// Package automaton has the built-ins that make an automaton a target.
//
// The examples here run beside hello.ap and hello.txt, from examples/automata.
package automaton

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/cqct/cqct/internal/automata"
	"github.com/cqct/cqct/internal/automata/debugger"
	"github.com/cqct/cqct/internal/automata/format"
	"github.com/cqct/cqct/internal/lang/interp"
	"github.com/cqct/cqct/internal/lang/value"
	"github.com/cqct/cqct/internal/target"
)

// Library is the built-ins of this package.
var Library = &interp.Library{Topic: "Automata", Extension: true, Builtins: []*interp.Builtin{
	interp.Def("openautomaton(program: text, input: text, args?: text) -> automaton",
		"Opens RAPID, ANML, MNRL or a list of regular expressions, before the first byte of an input file. args names a JSON file of the network's arguments. "+
			"As a domain it has offset, input[], high[] and values[] by element, counters[], and each element and Counter by name.",
		hello+"a.seek(4); a`input[a`offset] == 'o' => 1", open).Effects(),
}, Classes: []*interp.Class{automatonClass, threadClass, frameClass, breakpointClass}}

var (
	automatonClass  = &interp.Class{Name: "automaton"}
	threadClass     = &interp.Class{Name: "rapidthread"}
	frameClass      = &interp.Class{Name: "rapidframe"}
	breakpointClass = &interp.Class{Name: "rapidbreak"}
)

// The classes are filled in here because their methods refer back to them.
func init() {
	automatonClass.Methods, threadClass.Methods, frameClass.Methods, breakpointClass.Methods = methods, threadMethods, frameMethods, breakpointMethods
}

const hello = `a = openautomaton("hello.ap", "hello.txt"); `

// An automaton is the Host of a session's domain.
type automaton struct {
	*vector
	m        *interp.Interp
	domain   *value.Domain
	handlers map[*debugger.Breakpoint]value.Value
	moves    int // frames and threads last only until the next
	alive    []*thread
	stopping bool

	event, report, link, death *value.Table // the descriptors of records
}

func open(c *interp.Call) (value.Value, error) {
	var args []byte
	var err error
	if c.Has(2) {
		if args, err = format.ReadText(c.String(2)); err != nil {
			return value.Nil, err
		}
	}
	m := c.Interp
	p, err := debugger.Load(c.String(0), args, func(text string) { m.Warn(text + "\n") })
	if err != nil {
		return value.Nil, err
	}
	s, err := debugger.Open(p, c.String(1))
	if err != nil {
		return value.Nil, err
	}
	a := &automaton{m: m, handlers: map[*debugger.Breakpoint]value.Value{},
		vector: &vector{Names: c.Root("clp64le").Names, Session: s, placed: map[*automata.Variable]target.Object{}},
		event:  m.NewRecordType("event", "kind", "target", "thread", "status", "signal", "offset"),
		report: m.NewRecordType("report", "offset", "id", "element"),
		link:   m.NewRecordType("link", "offset", "last", "line", "element", "text", "variables"),
		death:  m.NewRecordType("death", "offset", "line", "element", "got", "wanted", "left", "variables")}
	space := value.NewSpace(a.vector, p.File)
	space.Class, space.Host = automatonClass, a
	a.domain = value.NewDomain(value.NewNamespace(a.vector, p.File), space, p.File)
	return a.domain.Value(), nil
}

// drive runs something long in such a way that an interrupt ends it.
func drive[T any](a *automaton, run func(context.Context) (T, error)) (result T, err error) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	a.m.Blocking(cancel, func() { result, err = run(ctx) })
	if errors.Is(err, context.Canceled) {
		err = cmp.Or(a.m.Poll(), err)
	}
	return result, err
}

// move moves the session, and returns the event.
func (a *automaton) move(run func(context.Context) (debugger.Stop, error)) (value.Value, error) {
	a.moves++
	stop, err := drive(a, run)
	return a.eventValue(stop), err
}

func (a *automaton) eventValue(stop debugger.Stop) value.Value {
	kind, thread, status := "stop", value.Nil, value.Nil
	if stop == debugger.AtEnd {
		kind, status = "exit", a.m.Int(0)
	} else if stop == debugger.AtBeginning {
		kind = "start"
	} else if all := a.threads(); len(all) > 0 {
		thread = all[0].value()
	}
	return value.NewRecord(a.event, a.m.Cid(kind), a.domain.Value(), thread, status, value.Nil, a.m.Long(a.Offset())).Value()
}

// advance runs to the next hit in a direction, and calls its handlers.
func (a *automaton) advance(direction int64) (debugger.Stop, error) {
	a.moves++
	stop, err := drive(a, func(ctx context.Context) (debugger.Stop, error) { return a.Continue(ctx, direction) })
	for _, hit := range a.Hits() {
		if err == nil {
			err = a.handle(hit)
		}
	}
	return stop, err
}

// cont runs on, through the hits that have handlers.
func (a *automaton) cont() (value.Value, error) {
	for a.stopping = false; ; {
		if stop, err := a.advance(1); err != nil || a.stopping || stop != debugger.AtBreakpoint {
			return a.eventValue(stop), err
		}
	}
}

// handle calls a breakpoint's handler for each thread that hit it, or once if it is on the input.
func (a *automaton) handle(hit debugger.Hit) error {
	fn, frames := a.handlers[hit.Breakpoint], []value.Value{}
	if fn.IsNil() {
		_, set := a.handlers[hit.Breakpoint]
		a.stopping = a.stopping || set
		return nil
	}
	for _, t := range a.threads() {
		if slices.Contains(hit.Threads, t.Thread) || hit.Threads == nil && len(frames) == 0 {
			frames = append(frames, t.unwind()[0])
		}
	}
	if len(frames) == 0 {
		frames = append(frames, a.frameValue(debugger.Frame{Name: "network", Scope: &automata.Scope{}}, nil))
	}
	for _, f := range frames {
		if _, err := a.m.Call(fn, f); err != nil {
			return err
		}
	}
	return nil
}

func (a *automaton) at(c *interp.Call) (_ value.Value, err error) {
	var b *debugger.Breakpoint
	switch where := c.Args[0]; {
	case where.IsInt():
		b, err = a.Break(fmt.Sprint("@", int64(where.N)))
	case where.Kind() == value.KString:
		b, err = a.Break(c.String(0))
	default:
		err = c.Wrong(0, "string or an offset")
	}
	if err != nil {
		return value.Nil, err
	}
	a.handlers[b] = c.Arg(1)
	return value.NewHandle("breakpoint", breakpointClass, breakpoint{a, b}).Value(), nil
}

func integer(c *interp.Call, i int, otherwise int64) int64 {
	if c.Has(i) {
		return int64(c.Args[i].N)
	}
	return otherwise
}

func stepping(direction int64) func(*interp.Call) (value.Value, error) {
	return interp.OnHost(func(c *interp.Call, a *automaton) (value.Value, error) {
		return a.move(func(ctx context.Context) (debugger.Stop, error) { return a.Step(ctx, direction*integer(c, 0, 1)) })
	})
}

func (a *automaton) id(element int32) value.Value {
	return value.String(a.Program.Net.Elements[element].ID)
}

func (a *automaton) line(n int) value.Value {
	if n == 0 {
		return value.Nil
	}
	return a.m.Int(n)
}

func (a *automaton) why(c *interp.Call) (value.Value, error) {
	which, id := c.Arg(0), ""
	if which.RecordType() != nil {
		fields := maps.Collect(which.Table().All())
		if which = fields[c.Cid("offset")]; fields[c.Cid("id")].Kind() == value.KString {
			id = string(fields[c.Cid("id")].Str().Bytes)
		}
	}
	offset := a.Offset()
	if which.IsInt() {
		offset = int64(which.N)
	} else if c.Has(0) {
		return value.Nil, c.Wrong(0, "report or an offset")
	}
	path, err := drive(a, func(ctx context.Context) (debugger.Path, error) {
		report, err := a.FindReport(ctx, offset, id)
		if err != nil {
			return debugger.Path{}, err
		}
		return a.Why(ctx, report)
	})
	if path.Cut {
		a.m.Warn(fmt.Sprintf("cqct: warning: the path began more than %d bytes before its report, and is cut there\n", debugger.MaxPath))
	}
	return value.Map(path.Links, func(l debugger.Link) value.Value {
		return value.NewRecord(a.link, c.Long(l.From), c.Long(l.To), a.line(l.Line()), a.id(l.Element), value.String(l.Text), value.String(a.Bindings(l.Thread))).Value()
	}), err
}

var methods = []*interp.Builtin{
	interp.Def("automaton.at(where, fn?: closure) -> rapidbreak",
		`Sets a breakpoint at an offset, at "prog.ap:7" with an optional " if CONDITION" in RAPID, at "report", or at an element's id. `+
			"fn(frame) runs for each thread that hits it, and then the automaton goes on; without fn, a hit stops it.",
		hello+`a.at("hello.ap:4 if c == 'l'"); a.cont().offset => 14`, interp.OnHost(func(c *interp.Call, a *automaton) (value.Value, error) { return a.at(c) })),
	interp.Def("automaton.cont() -> event", "Runs to the next stop. The event's kind is 'stop, or 'exit at the end of the input; it also has the offset.",
		hello+"a.cont().kind => exit", interp.OnHost(func(_ *interp.Call, a *automaton) (value.Value, error) { return a.cont() })).Effects(),
	interp.Def("automaton.back() -> event", "Runs backwards to the last hit of any breakpoint, runs its handler and stops there. With none, the event is 'start, at offset -1.",
		hello+"a.cont(); a.at(7); a.back().offset => 7", interp.OnHost(func(_ *interp.Call, a *automaton) (value.Value, error) {
			stop, err := a.advance(-1)
			return a.eventValue(stop), err
		})).Effects(),
	interp.Def("automaton.stop()", "In a handler, makes cont return once the handlers of this offset have.",
		hello+`a.at("report", @lambda(f) { a.stop(); }); a.cont().offset => 22`, interp.OnHost(func(_ *interp.Call, a *automaton) (value.Value, error) {
			a.stopping = true
			return value.Nil, nil
		})),
	interp.Def("automaton.step(n?: int) -> event", "Reads one byte, or n.", hello+"a.step().offset => 0", stepping(1)).Effects(),
	interp.Def("automaton.stepback(n?: int) -> event", "Goes back one byte, or n.", hello+"a.seek(9); a.stepback().offset => 8", stepping(-1)).Effects(),
	interp.Def("automaton.seek(offset: int) -> event", "Stops with the byte at an offset just read. The beginning is -1.", hello+"a.seek(9).kind => stop",
		interp.OnHost(func(c *interp.Call, a *automaton) (value.Value, error) {
			return a.move(func(ctx context.Context) (debugger.Stop, error) {
				return debugger.Stepped, a.Seek(ctx, int64(c.Args[0].N))
			})
		})).Effects(),
	interp.Def("automaton.offset() -> long", "Returns the offset of the last byte read, or -1.", hello+"a.offset() => -1",
		interp.OnHost(func(c *interp.Call, a *automaton) (value.Value, error) { return c.Long(a.Offset()), nil })),
	interp.Def("automaton.threads() -> list", "Returns the threads that have read the last byte or report at it, after any that hit a breakpoint. Without source, each high element is one.",
		hello+"a.seek(12); map(@lambda(t) { t.unwind()[0].line(); }, a.threads()) => [ 2, 4 ]",
		interp.OnHost(func(_ *interp.Call, a *automaton) (value.Value, error) {
			return value.Map(a.threads(), (*thread).value), nil
		})),
	interp.Def("automaton.unwind() -> list", "Returns the frames of the first thread, innermost first, or none if no thread is alive.",
		hello+"a.at(\"hello.ap:8\"); a.cont(); a.unwind()[0]`c == 'w' => 1", interp.OnHost(func(_ *interp.Call, a *automaton) (value.Value, error) {
			if all := a.threads(); len(all) > 0 {
				return value.ListOf(all[0].unwind()...), nil
			}
			return value.ListOf(), nil
		})),
	interp.Def("automaton.elements() -> list", "Returns the ids of the elements, in the order of high[] and values[].", hello+"length(a.elements()) => 12",
		interp.OnHost(func(_ *interp.Call, a *automaton) (value.Value, error) {
			return value.Map(a.Program.Net.Elements, func(e automata.Element) value.Value { return value.String(e.ID) }), nil
		})),
	interp.Def("automaton.reports(from?: int, to?: int) -> list", "Returns the reports of the whole input, or from one offset to another inclusive, each with offset, id and element.",
		hello+`a.reports()[0].id => "hello.ap:10"`, interp.OnHost(func(c *interp.Call, a *automaton) (value.Value, error) {
			all, err := drive(a, func(ctx context.Context) ([]debugger.Report, error) {
				return a.Reports(ctx, integer(c, 0, 0), integer(c, 1, a.Size))
			})
			return value.Map(all, func(r debugger.Report) value.Value {
				return value.NewRecord(a.report, c.Long(r.Offset), value.String(r.ID), a.id(r.Element)).Value()
			}), err
		})),
	interp.Def("automaton.why(report?) -> list", "Returns a path that led to a report, given as such or by its offset, by default the present one. "+
		"Each link has offset, last, line, element, text (the first 24 bytes that it read) and variables.",
		hello+`a.why(a.reports()[0])[1].text => "H"`, interp.OnHost(func(c *interp.Call, a *automaton) (value.Value, error) { return a.why(c) })),
	interp.Def("automaton.whynot(offset?: int) -> list", "Returns the deaths of the threads that got furthest just before an offset, or anywhere if nothing reports. Each comes with offset, line, element, "+
		"got, wanted, left (bytes to go) and variables. Any hints go to stderr.",
		hello+`a.whynot(20)[0].wanted => "'H'"`, interp.OnHost(func(c *interp.Call, a *automaton) (value.Value, error) {
			miss, err := drive(a, func(ctx context.Context) (debugger.Miss, error) { return a.WhyNot(ctx, integer(c, 0, a.Offset())) })
			for _, note := range slices.Concat(miss.Notes, miss.Asides) {
				a.m.Warn("note: " + note.Text + "\n")
			}
			return value.Map(miss.Deaths, func(d debugger.Death) value.Value {
				return value.NewRecord(a.death, c.Long(d.Offset), a.line(d.Line()), a.id(d.Element), value.String([]byte{d.Got}), value.String(d.Wanted.String()),
					c.Int(d.Left), value.String(a.Bindings(d.Thread))).Value()
			}), err
		})),
}

type breakpoint struct {
	*automaton
	*debugger.Breakpoint
}

var breakpointMethods = []*interp.Builtin{
	interp.Def("rapidbreak.remove()", "Removes the breakpoint.", hello+"a.at(3).remove(); a.cont().kind => exit", interp.OnHost(func(_ *interp.Call, b breakpoint) (value.Value, error) {
		if _, set := b.handlers[b.Breakpoint]; !set {
			return value.Nil, nil
		}
		delete(b.handlers, b.Breakpoint)
		return value.Nil, b.Remove(b.ID)
	})),
	interp.Def("rapidbreak.hits() -> long", "Returns at how many stops, in either direction, the breakpoint has held.", hello+`h = a.at("hello.ap:8", list); a.cont(); h.hits() => 5`,
		interp.OnHost(func(c *interp.Call, b breakpoint) (value.Value, error) { return c.Long(int64(b.Breakpoint.Hits)), nil })),
}
