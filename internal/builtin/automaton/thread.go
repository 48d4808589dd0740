package automaton

import (
	"fmt"

	"github.com/cqct/cqct/internal/automata"
	"github.com/cqct/cqct/internal/automata/debugger"
	"github.com/cqct/cqct/internal/lang/interp"
	"github.com/cqct/cqct/internal/lang/value"
)

// A thread is one of those alive at a stop.
type thread struct {
	debugger.Thread
	owner         *automaton
	number, epoch int
	handle        value.Value
}

// threads returns those of the present stop, each always as the same object.
func (a *automaton) threads() []*thread {
	if len(a.alive) == 0 || a.alive[0].epoch != a.moves {
		a.alive = nil
		for i, t := range a.Threads() {
			a.alive = append(a.alive, &thread{Thread: t, owner: a, number: i + 1, epoch: a.moves})
		}
	}
	return a.alive
}

func (t *thread) value() value.Value {
	if t.handle.IsNil() {
		t.handle = value.NewHandle("thread", threadClass, t).Value()
	}
	return t.handle
}

// Describe is what show prints.
func (t *thread) Describe() string {
	return fmt.Sprintf("<thread %d at %s>", t.number, t.owner.Place(t.Thread))
}

func (t *thread) unwind() (frames []value.Value) {
	for _, f := range t.owner.Frames(t.Thread) {
		frames = append(frames, t.owner.frameValue(f, t))
	}
	return frames
}

func (a *automaton) frameValue(call debugger.Frame, t *thread) value.Value {
	f := &frame{a, call, t, a.moves}
	d := value.NewDomain(value.NewNamespace(f, call.Name), a.domain.Space, call.Name)
	d.Home, d.Class, d.Host = a.domain, frameClass, f
	return d.Value()
}

// Describe is what show prints.
func (f *frame) Describe() string {
	if f.Line == 0 {
		return automata.Escape(f.Name, 0)
	}
	return f.Name + " at " + f.Program.Place(f.Line)
}

func onThread(run func(c *interp.Call, t *thread) value.Value) func(*interp.Call) (value.Value, error) {
	return interp.OnHost(func(c *interp.Call, t *thread) (value.Value, error) {
		if t.epoch != t.owner.moves {
			return value.Nil, errStale
		}
		return run(c, t), nil
	})
}

func onFrame(run func(c *interp.Call, f *frame) (value.Value, error)) func(*interp.Call) (value.Value, error) {
	return interp.OnHost(func(c *interp.Call, f *frame) (value.Value, error) {
		if f.epoch != f.moves {
			return value.Nil, errStale
		}
		return run(c, f)
	})
}

const atH = hello + "a.seek(12); t = a.threads()[1]; f = t.unwind()[0]; "

var threadMethods = []*interp.Builtin{
	interp.Def("rapidthread.id() -> int", "Returns the thread's number at this stop, from 1.", atH+"t.id() => 2",
		onThread(func(c *interp.Call, t *thread) value.Value { return c.Int(t.number) })),
	interp.Def("rapidthread.unwind() -> list", "Returns the thread's macro calls as frames, innermost first. A frame is a domain of its variables: "+
		"an int or a Counter is a long, a String a char pointer, and ALL_INPUT 256.", atH+"t.unwind()[1].line() => 15",
		onThread(func(_ *interp.Call, t *thread) value.Value { return value.ListOf(t.unwind()...) })),
	interp.Def("rapidthread.element() -> string", "Returns the id of the high element behind the thread.", atH+`t.element() => "s4_1"`,
		onThread(func(_ *interp.Call, t *thread) value.Value { return t.owner.id(t.Element) })),
	interp.Def("rapidthread.role() -> cid", "Returns 'match, 'mismatch, 'armed, 'report, or 'pass at a breakpoint on a line that reads nothing.", atH+"t.role() => match",
		onThread(func(c *interp.Call, t *thread) value.Value { return c.Cid(t.Role().String()) })),
}

func variableNames(parameters bool) func(*interp.Call) (value.Value, error) {
	return onFrame(func(c *interp.Call, f *frame) (value.Value, error) {
		var names []value.Value
		for _, v := range f.Scope.Variables() {
			if v.Parameter == parameters {
				names = append(names, c.Cid(v.Name))
			}
		}
		return value.ListOf(names...), nil
	})
}

// plain returns a RAPID value as one of the language's own.
func (f *frame) plain(v any) value.Value {
	switch v := v.(type) {
	case bool:
		return f.m.Int(int(truth(v)))
	case automata.Char:
		if v == automata.AllInput {
			return f.m.Long(int64(v))
		}
		return f.domain.Cvalue(f.typeOf("char"), uint64(int8(v)))
	case string:
		return value.String(v)
	case []any:
		return value.Map(v, f.plain)
	case *automata.Tally:
		return f.m.Long(f.Count(v))
	}
	return f.m.Long(v.(int64))
}

var frameMethods = []*interp.Builtin{
	interp.Def("rapidframe.name() -> string", "Returns the name of the macro, the rule or the element.", atH+`f.name() => "helloWorld"`,
		onFrame(func(_ *interp.Call, f *frame) (value.Value, error) { return value.String(f.Name), nil })),
	interp.Def("rapidframe.file() -> string", "Returns the program's file.", atH+`f.file() => "hello.ap"`,
		onFrame(func(_ *interp.Call, f *frame) (value.Value, error) { return value.String(f.Program.File), nil })),
	interp.Def("rapidframe.line() -> int", "Returns the source line, or nil.", atH+"f.line() => 4",
		onFrame(func(_ *interp.Call, f *frame) (value.Value, error) { return f.line(f.Line), nil })),
	interp.Def("rapidframe.thread() -> rapidthread", "Returns the frame's thread, or nil if none is alive.", atH+"f.thread() == t => 1",
		onFrame(func(_ *interp.Call, f *frame) (value.Value, error) {
			if f.thread == nil {
				return value.Nil, nil
			}
			return f.thread.value(), nil
		})),
	interp.Def("rapidframe.args() -> list", "Returns the names of the macro's parameters.", atH+"length(f.args()) => 0", variableNames(true)),
	interp.Def("rapidframe.locals() -> list", "Returns the names of its other variables.", atH+"f.locals() => [ c ]", variableNames(false)),
	interp.Def("rapidframe.eval(expr: text)", "Evaluates a RAPID expression. A String comes back as a string, and an array as a list.", atH+`f.eval("c == 'H'") => 1`,
		onFrame(func(c *interp.Call, f *frame) (value.Value, error) {
			v, err := f.Eval(f.Frame, c.String(0))
			if err != nil {
				return value.Nil, err
			}
			return f.plain(v), nil
		})),
}
