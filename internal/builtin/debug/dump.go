package debug

import (
	"cmp"

	"github.com/cqct/cqct/internal/backend/kernel"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/lang/interp"
	"github.com/cqct/cqct/internal/lang/value"
	"github.com/cqct/cqct/internal/open"
	"github.com/cqct/cqct/internal/target"
)

const saved = inEnqueue + `t.savecore("queue.core"); `

var dumping = []*interp.Builtin{
	interp.Def("opencore(path: text, exe?: text) -> target",
		"Opens the core of a process or the dump of a Linux kernel, which may be compressed. Its executable and libraries are found by themselves, "+
			"and checked; exe names the executable, or a kernel's vmlinux.",
		saved+"opencore(\"queue.core\").unwind()[0]`item->id => 1", func(c *interp.Call) (value.Value, error) {
			s := SessionOf(c.Interp)
			opts := s.Options
			opts.Exe = c.String(1)
			t, err := open.Core(c.String(0), opts)
			if err != nil {
				return value.Nil, err
			}
			return s.Value(t), nil
		}).Effects(),
	interp.Def("kernellog(t) -> list", "Returns the log in a kernel's dump, as records of time (in nanoseconds), level and text. linux.cqct has more for kernels.",
		queue+`applyk(kernellog, list, list, [t]) => [ "operand 1 to kernellog must be a kernel's dump" ]`, func(c *interp.Call) (value.Value, error) {
			k := open.KernelOf(cmp.Or(TargetOf(c.Args[0]), &control.Target{}))
			if k == nil {
				return value.Nil, c.Wrong(0, "kernel's dump")
			}
			log, err := k.Log()
			record := c.NewRecordType("message", "time", "level", "text")
			return value.Map(log, func(m kernel.Message) value.Value {
				return value.NewRecord(record, c.ULong(m.Nanoseconds), c.Int(m.Level), value.String(m.Text)).Value()
			}), err
		}),
}

var dumpMethods = []*interp.Builtin{
	interp.Def("target.savecore(path: text)", "Writes a core that gdb and opencore read. As the kernel does, it leaves out code that is as in its file, and memory marked MADV_DONTDUMP.",
		saved+`opencore("queue.core").pid() == t.pid() => 1`,
		onTarget(func(c *interp.Call, _ *Session, t *control.Target) (value.Value, error) {
			return value.Nil, open.SaveCore(t, c.String(0))
		})).Effects(),
	interp.Def("target.signal() -> int", "Returns the number of the signal that the current thread died of or is about to take, or nil.",
		queue+"t.signal() => <nil>", onTarget(func(c *interp.Call, _ *Session, t *control.Target) (value.Value, error) {
			thread, err := t.Thread()
			if info := target.SignalOf(thread); info != nil {
				return c.Int(info.Number), nil
			}
			return value.Nil, err
		})),
}
