package debug

import (
	"cmp"
	"runtime"

	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/lang/interp"
	"github.com/cqct/cqct/internal/lang/value"
)

// moving makes a method that runs the target in some way, and returns the event.
func moving(run func(*control.Target) (control.Event, error)) func(*interp.Call) (value.Value, error) {
	return onTarget(func(_ *interp.Call, s *Session, t *control.Target) (value.Value, error) {
		return s.advance(t, func() (control.Event, error) { return run(t) })
	})
}

// collectEvery is how many snapshots are taken between collections. A dropped
// one holds a process, but so little of our heap that the collector would not come by itself.
const collectEvery = 8

var controlMethods = []*interp.Builtin{
	interp.Def("target.step() -> event", "Runs the thread that last stopped to the start of another line, going into a call whose source is at hand, unless it is of the standard library of C++ or Rust.",
		inEnqueue+"n = f.line(); t.step(); t.unwind()[0].line() - n => 1",
		moving(func(t *control.Target) (control.Event, error) { return t.StepLine(true) })).Effects(),
	interp.Def("target.next() -> event", "Is step, but goes over calls.", inEnqueue+`t.finish(); t.next(); t.unwind()[0].name() => "main"`,
		moving(func(t *control.Target) (control.Event, error) { return t.StepLine(false) })).Effects(),
	interp.Def("target.finish() -> event", "Runs until the innermost function has returned. If it has a value, the event has that as value.",
		queue+`t.at("dequeue"); t.cont(); t.finish().value->id => 1`, moving((*control.Target).Finish)).Effects(),
	interp.Def("target.stepi() -> event", "Runs one instruction.", inEnqueue+"next = t.disasm(f.pc(), 2)[1].addr; t.stepi(); t.unwind()[0].pc() == next => 1",
		moving((*control.Target).StepInstruction)).Effects(),
	interp.Def("target.resume()", "Lets the target run, and returns at once. It waits at its first breakpoint, signal or new thread until wait or cont is called.",
		queue+"t.resume(); t.wait().kind => exit", onTarget(func(_ *interp.Call, _ *Session, t *control.Target) (value.Value, error) { return value.Nil, t.Resume() })).Effects(),
	interp.Def("target.interrupt()", "Pauses a target that was resumed.", `t = launch("./queue", "2000000000"); t.resume(); t.interrupt(); t.wait().kind => stop`,
		onTarget(func(_ *interp.Call, _ *Session, t *control.Target) (value.Value, error) {
			return value.Nil, t.Interrupt()
		})),
	interp.Def("target.wait() -> event", "Runs handlers until the next stop of a target that was resumed.", queue+"t.resume(); t.wait().status => 0",
		moving((*control.Target).Wait)).Effects(),
	interp.Def("target.snap() -> target", "Returns a frozen copy of the target, with every thread's registers. It stays readable after the target has exited, and is released when it is dropped.",
		inEnqueue+"s = t.snap(); t.kill(); s.unwind()[0]`item->id => 1",
		onTarget(func(_ *interp.Call, s *Session, t *control.Target) (value.Value, error) {
			if s.snapshots++; s.snapshots%collectEvery == 0 {
				runtime.GC()
			}
			frozen, err := t.Snapshot()
			if err != nil {
				return value.Nil, err
			}
			return s.Value(frozen), nil
		})),
	interp.Def("target.disasm(addr: int, count?: count) -> list", "Returns instructions from an address on, by default 10, each a table of addr, bytes and text.",
		queue+"strstr(t.disasm(t`enqueue, 1)[0].text, \"push\") != nil || t.disasm(t`enqueue, 1)[0].text == \"endbr64\" => 1",
		onTarget(func(c *interp.Call, _ *Session, t *control.Target) (value.Value, error) {
			all, err := t.Disassemble(c.Args[0].N, int(min(cmp.Or(c.Arg(1).N, 10), 1<<20)))
			return value.Map(all, func(in control.Instruction) value.Value {
				line := value.NewTable()
				line.Set(c.Cid("addr"), c.ULong(in.Addr))
				line.Set(c.Cid("bytes"), value.String(in.Bytes))
				line.Set(c.Cid("text"), value.String(in.Text))
				return line.Value()
			}), err
		})),
}
