package debug

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/cqct/cqct/internal/backend/ptrace"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/lang/interp"
	"github.com/cqct/cqct/internal/lang/value"
	"github.com/cqct/cqct/internal/probe"
	"github.com/cqct/cqct/internal/probe/syntax"
	"github.com/cqct/cqct/internal/show"
)

// Spawn starts a program, and leaves it before its first instruction.
func (s *Session) Spawn(c ptrace.Command) (*control.Target, error) {
	p, err := s.tracer.Launch(c)
	if err != nil {
		return nil, err
	}
	return control.New(p, s.Options)
}

// tracing is the Host of what t.trace returns.
type tracing struct{ *probe.Tracer }

// Remove ends the trace, and runs its END.
func (t tracing) Remove() error {
	_, err := t.Finish(false)
	return cmp.Or(err, t.Close())
}

func (s *Session) trace(t *control.Target, text string, options []string) (tracing, error) {
	script, err := probe.Parse([]*syntax.Source{{Name: "trace", Text: text, Stap: syntax.IsStap("", text)}}, []string{"trace"}, append([]string{"quiet", "destructive"}, options...))
	if err != nil {
		return tracing{}, err
	}
	warn := func(text string) { _, _ = fmt.Fprintln(s.m.Config.Stderr, "cqct: "+show.Safe(text)) } // there is nowhere else to say so
	tr, err := probe.New(script, probe.Config{Target: t, Embedded: true, Finder: s.Options.Finder, Out: s.m.Config.Stdout, Terminal: show.IsTerminal(s.m.Config.Stdout), Warn: warn})
	if err != nil {
		return tracing{}, err
	}
	if err = tr.Load(); err == nil {
		err = tr.Start()
	}
	if err != nil {
		return tracing{}, cmp.Or(err, tr.Close())
	}
	s.m.Defer(func() {
		if err := (tracing{tr}).Remove(); err != nil {
			warn(err.Error())
		}
	})
	return tracing{tr}, nil
}

const traced = queue + `h = t.trace("pid$target::enqueue:entry { @calls = count(); @odd[item->id % 2] = count(); }"); `

var traceMethods = []*interp.Builtin{
	interp.Def("target.trace(program: text, options...) -> trace",
		`Starts a script of D or SystemTap on the target; each option is a string such as "engine=bpf". Its probes fire as the target runs, and stop() in a clause makes cont return.`,
		queue+"t.trace(\"pid$target::enqueue:entry /item->id == 7/ { stop(); }\"); t.cont(); t.unwind()[0]`item->id => 7",
		onTarget(func(c *interp.Call, s *Session, t *control.Target) (value.Value, error) {
			options, err := value.Texts(c.Args[1:], "the options of trace")
			if err != nil {
				return value.Nil, err
			}
			h, err := s.trace(t, c.String(0), options)
			return value.NewHandle("trace", traceClass, h).Value(), err
		})).Effects(),
}

var traceClass = &interp.Class{Name: "trace", Methods: []*interp.Builtin{
	interp.Def("trace.aggregations() -> table", "Returns the aggregations as they are now, by their names without the @. Each is a table from its key, or a list of its keys, "+
		"to its value; one with no keys is just the value. A histogram's value is a table from labels to counts.",
		traced+`t.cont(); [h.aggregations()["calls"], h.aggregations()["odd"][1]] => [ 20, 10 ]`,
		interp.OnHost(func(c *interp.Call, t tracing) (value.Value, error) {
			all, rows := value.NewTable(), t.Rows()
			for _, name := range slices.Sorted(maps.Keys(rows)) {
				all.Set(value.String(name), aggregation(c, rows[name]))
			}
			return all.Value(), nil
		})),
	interp.Def("trace.remove()", "Takes the probes out, and runs END. The target's exit does so too.", traced+"h.remove(); t.cont(); length(h.aggregations()[\"odd\"]) => 0",
		interp.OnHost(func(_ *interp.Call, t tracing) (value.Value, error) { return value.Nil, t.Remove() })).Effects(),
}}

func aggregation(c *interp.Call, rows []probe.Row) value.Value {
	table := value.NewTable()
	for _, r := range rows {
		v := c.Long(r.Value)
		if r.Buckets != nil {
			buckets := value.NewTable()
			for _, label := range slices.Sorted(maps.Keys(r.Buckets)) {
				buckets.Set(c.Long(label), c.Long(r.Buckets[label]))
			}
			v = buckets.Value()
		}
		keys := value.Map(r.Keys, func(k any) value.Value {
			if n, ok := k.(int64); ok {
				return c.Long(n)
			}
			return value.String(k.(string))
		})
		switch items := keys.List().Items; len(items) {
		case 0:
			return v
		case 1:
			keys = items[0]
		}
		table.Set(keys, v)
	}
	return table.Value()
}
