package debug

import (
	"errors"
	"fmt"

	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/lang/interp"
	"github.com/cqct/cqct/internal/lang/value"
	"github.com/cqct/cqct/internal/replay"
	"github.com/cqct/cqct/internal/suggest"
)

// backwards makes a method that takes a recorded target into its past.
func backwards(move func(*replay.Recording) (control.Event, error), byStub func(*control.Target) (control.Event, error)) func(*interp.Call) (value.Value, error) {
	return moving(func(t *control.Target) (control.Event, error) {
		r := replay.Of(t)
		if r == nil && t.Reversible() {
			return byStub(t)
		}
		if r == nil {
			return control.Event{}, suggest.Text(errors.New("the target is not being recorded"), "call record() first")
		}
		if err := t.CanRun(); err != nil {
			return control.Event{}, err
		}
		return move(r)
	})
}

var replayMethods = []*interp.Builtin{
	interp.Def("target.count(where) -> handle", "Counts the hits of a place without stopping for them, inside the target where it can. The handle's hits() has the count.",
		queue+`h = t.count("enqueue if item->id > 5"); t.cont(); h.hits() => 15`,
		onTarget(func(c *interp.Call, _ *Session, t *control.Target) (value.Value, error) {
			where, err := Where(c, 0)
			if err != nil {
				return value.Nil, err
			}
			b, err := t.Count(where, "", nil)
			return value.NewHandle("breakpoint", handleClass, b).Value(), err
		})),
	interp.Def("target.record(on?: int)", "Starts to record a process, so that back and stepback work. Its threads then run one at a time. With 0, goes to the present and ends the recording.",
		queue+"t.record(); t.cont(); t.back().kind => start",
		onTarget(func(c *interp.Call, _ *Session, t *control.Target) (_ value.Value, err error) {
			switch r, on := replay.Of(t), len(c.Args) == 0 || c.Args[0].N != 0; {
			case on && r == nil && !t.Reversible():
				if busy := replay.BusyThreads(t); busy > 1 && t.Warn != nil {
					t.Warn(fmt.Sprintf("%d threads are busy, and will run one at a time while they are recorded", busy))
				}
				_, err = replay.Start(t, replay.Options{Travel: true})
			case !on && r != nil:
				err = errors.Join(t.CanRun(), r.Close())
			}
			return value.Nil, err
		})),
	interp.Def("target.back() -> event", "Runs backwards to the previous hit of a breakpoint or a watch, runs its handler and stops there. With none, the event is 'start.",
		queue+"t.record(); t.cont(); t.back(); t.at(\"enqueue\"); t.cont(); t.cont(); t.back(); t.unwind()[0]`item->id => 1", backwards((*replay.Recording).Back, (*control.Target).Back)).Effects(),
	interp.Def("target.stepback() -> event", "Runs backwards to the start of the last line that ran, going over calls. It undoes next.",
		inEnqueue+"n = f.line(); t.record(); t.next(); t.next(); t.stepback(); t.stepback(); t.unwind()[0].line() - n => 0", backwards((*replay.Recording).StepBack, (*control.Target).StepBack)).Effects(),
}
