package debug

import (
	"cmp"
	"errors"

	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/lang/interp"
	"github.com/cqct/cqct/internal/lang/value"
	"github.com/cqct/cqct/internal/replay"
	"github.com/cqct/cqct/internal/suggest"
	"github.com/cqct/cqct/internal/target"
	"github.com/cqct/cqct/internal/triage"
	"github.com/cqct/cqct/internal/why"
)

var whyOfTarget = interp.Def("target.why() -> table",
	"Explains the fault or the abort at which a recorded target has stopped, as cqct why does. The table has the keys of its JSON, and text, which is the report.",
	queue+`t.record(); t.why().cause => "none"`,
	onTarget(func(c *interp.Call, _ *Session, t *control.Target) (value.Value, error) {
		return explain(c, t, func() (*why.Report, error) {
			failure, err := triage.Examine(t)
			if err != nil {
				return nil, err
			}
			return why.Failure(failure, why.Setting{})
		})
	})).Effects()

var whyOfFrame = interp.Def("frame.why(expr: text) -> table",
	"Explains the value of some plain C in a recorded target, as target.why does a fault. The target's frames must be got again afterwards.",
	queue+`t.record(); t.at("enqueue"); t.cont(); t.cont(); t.unwind()[0].why("q->length").origin.function => "dequeue"`,
	onFrame(func(c *interp.Call, f *control.Frame) (value.Value, error) {
		return explain(c, f.Target, func() (*why.Report, error) { return why.Value(f, string(c.Bytes(len(c.Args)-1)), why.Setting{}) })
	})).Effects()

func explain(c *interp.Call, t *control.Target, ask func() (*why.Report, error)) (_ value.Value, err error) {
	if replay.Of(t) == nil {
		return value.Nil, suggest.Text(why.ErrUnrecorded, "call record() before it runs; at the prompt, type record and then run")
	}
	if err := t.CanRun(); err != nil {
		return value.Nil, err
	}
	var report *why.Report
	if c.Blocking(t.Wake, func() { report, err = ask() }); errors.Is(err, target.ErrWoken) {
		return value.Nil, cmp.Or(c.Poll(), err)
	} else if err != nil {
		return value.Nil, err
	}
	steps := map[*why.Step]value.Value{}
	chain := value.Map(report.Chain, func(s *why.Step) value.Value {
		steps[s] = stepTable(c, s)
		return steps[s]
	})
	origin := value.Nil
	if report.Origin != nil {
		origin = steps[report.Origin]
	}
	return record(c, "cause", value.String(report.Cause), "summary", value.String(report.Summary), "sure", c.Bool(report.Sure), "chain", chain, "origin", origin,
		"doubt", value.StringOrNil(report.Doubt), "reason", value.StringOrNil(report.Reason), "text", value.String(report.String())), nil
}

func stepTable(c *interp.Call, s *why.Step) value.Value {
	stack := value.Map(s.Stack, func(call control.Call) value.Value {
		return record(c, "function", value.String(call.Function), "file", value.StringOrNil(call.File), "line", c.Int(call.Line))
	})
	return record(c, "kind", value.String(s.Kind), "what", value.String(s.What), "value", value.StringOrNil(s.Value), "text", value.String(s.Text),
		"function", value.String(s.Function), "file", value.StringOrNil(s.File), "line", c.Int(s.Line), "thread", c.Int(s.Thread), "stack", stack)
}

// record returns a table of some names and values, in turn.
func record(c *interp.Call, pairs ...any) value.Value {
	t := value.NewTable()
	for i := 0; i < len(pairs); i += 2 {
		t.Set(c.Cid(pairs[i].(string)), pairs[i+1].(value.Value))
	}
	return t.Value()
}
