package debug

import (
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/lang/interp"
	"github.com/cqct/cqct/internal/lang/value"
	"github.com/cqct/cqct/internal/replay"
	runs "github.com/cqct/cqct/internal/replay/saved"
	"github.com/cqct/cqct/internal/suggest"
)

// Replay opens a saved run at its beginning: its first process, or the one with an id other than 0.
func (s *Session) Replay(path string, pid int) (*control.Target, error) {
	run, err := runs.Open(path)
	if err != nil {
		return nil, err
	}
	run.Restorer = &s.tracer
	s.m.Defer(func() { _ = run.Close() }) // it was only read
	return replay.Open(run, pid, s.Options)
}

// recorded leaves a run of the examples' program in a file.
const recorded = queue + `t.record(); t.cont(); t.saverecording("queue.cqr"); `

var reopening = []*interp.Builtin{
	interp.Def("openreplay(path: text, pid?: int) -> target",
		"Opens a saved run at its beginning. It runs forwards and backwards, and cannot be changed. With pid, it is that process of the run and not the first.",
		recorded+"r = openreplay(\"queue.cqr\"); r.at(\"enqueue\"); r.cont(); r.unwind()[0]`item->id => 1", func(c *interp.Call) (value.Value, error) {
			s := SessionOf(c.Interp)
			t, err := s.Replay(c.String(0), int(int32(c.Arg(1).N)))
			if err != nil {
				return value.Nil, err
			}
			return s.Value(t), nil
		}).Effects(),
}

var savedMethods = []*interp.Builtin{
	interp.Def("target.saverecording(path: text)", "Writes what has been recorded, up to the present, as a saved run that only you can read.",
		recorded+`openreplay("queue.cqr").cont().status => 0`,
		onTarget(func(c *interp.Call, _ *Session, t *control.Target) (value.Value, error) {
			return value.Nil, saveRecording(t, c.String(0))
		})).Effects(),
	interp.Def("target.seek(milliseconds?: int) -> event", "Takes a saved run to about the moment at which so much time had passed, or else to its end. No handler runs on the way.",
		recorded+"r = openreplay(\"queue.cqr\"); r.seek(); r.at(\"enqueue\"); r.back(); r.unwind()[0]`item->id => 20",
		onTarget(func(c *interp.Call, s *Session, t *control.Target) (value.Value, error) {
			when := time.Duration(math.MaxInt64)
			if c.Has(0) {
				when = time.Duration(max(min(int64(c.Args[0].N), math.MaxUint32), 0)) * time.Millisecond
			}
			if !t.Saved() {
				return value.Nil, fmt.Errorf("%s is not a saved run", t.Name())
			}
			if err := t.CanRun(); err != nil {
				return value.Nil, err
			}
			return s.advance(t, func() (control.Event, error) { return replay.Of(t).Seek(when) })
		})).Effects(),
}

func saveRecording(t *control.Target, path string) error {
	r := replay.Of(t)
	if r == nil {
		return suggest.Text(errors.New("the target is not being recorded"), "call record() first")
	}
	if err := t.CanRun(); err != nil {
		return err
	}
	out, err := runs.Create(path)
	if err != nil {
		return err
	}
	err = r.Save(out)
	if err == nil {
		err = out.Keep()
	}
	return errors.Join(err, out.Close())
}
