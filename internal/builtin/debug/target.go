package debug

import (
	"errors"
	"fmt"
	"slices"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/debuginfo"
	"github.com/cqct/cqct/internal/lang/interp"
	"github.com/cqct/cqct/internal/lang/value"
	"github.com/cqct/cqct/internal/target"
)

// onTarget makes a method of targets.
func onTarget(run func(c *interp.Call, s *Session, t *control.Target) (value.Value, error)) func(*interp.Call) (value.Value, error) {
	return interp.OnHost(func(c *interp.Call, t *control.Target) (value.Value, error) { return run(c, SessionOf(c.Interp), t) })
}

// advance runs a target in one of its ways, and returns the event.
func (s *Session) advance(t *control.Target, run func() (control.Event, error)) (value.Value, error) {
	var event control.Event
	if err := s.Drive(t, func() (err error) {
		event, err = run()
		return err
	}); err != nil {
		return value.Nil, err
	}
	return s.eventValue(event)
}

func (s *Session) run(targets ...*control.Target) (value.Value, error) {
	return s.advance(targets[0], func() (control.Event, error) { return control.Run(targets...) })
}

var running = []*interp.Builtin{
	interp.Def("run(t, more...) -> event", "Runs several targets at once, with their handlers, until one stops. Returns the event, with all of them stopped. "+
		"Targets that have ended are left out. A handler that reads another of the targets pauses it for as long.",
		queue+`u = launch("./queue", "20"); u.at("main"); t.kill(); run(t, u).target == u => 1`, func(c *interp.Call) (value.Value, error) {
			targets := make([]*control.Target, len(c.Args))
			for i, v := range c.Args {
				if targets[i] = TargetOf(v); targets[i] == nil {
					return value.Nil, c.Wrong(i, "target")
				}
			}
			return SessionOf(c.Interp).run(targets...)
		}).Effects(),
}

// Where returns argument i as a place: a string, or an address.
func Where(c *interp.Call, i int) (string, error) {
	switch v := c.Args[i]; {
	case v.Kind() == value.KString:
		return c.String(i), nil
	case v.IsInt():
		return fmt.Sprintf("%#x", v.N), nil
	}
	return "", c.Wrong(i, "string or an address")
}

func viewMethod(find func(*debuginfo.Program, string) (*debuginfo.View, error)) func(*interp.Call) (value.Value, error) {
	return onTarget(func(c *interp.Call, s *Session, t *control.Target) (value.Value, error) {
		view, err := find(t.Program, c.String(0))
		if err != nil {
			return value.Nil, err
		}
		return s.view(t, view, c.String(0)).Value(), nil
	})
}

var targetMethods = []*interp.Builtin{
	interp.Def("target.at(where, fn?: closure, how?: cid) -> handle",
		`Sets a breakpoint at an address, a "function" or a "file.c:42", with an optional " if CONDITION" in plain C. `+
			"fn(frame) runs at each hit, and then the target goes on; without fn, a hit stops it. With 'hardware it uses one of the four debug registers, and leaves the code alone.",
		queue+"n = 0; t.at(\"enqueue if item->id % 5 == 0\", @lambda(f) { n += f`item->id; }); t.cont(); n => 50",
		onTarget(func(c *interp.Call, s *Session, t *control.Target) (value.Value, error) {
			where, err := Where(c, 0)
			if err != nil {
				return value.Nil, err
			}
			var handler control.Handler
			if fn := c.Arg(1); !fn.IsNil() {
				handler = func(f *control.Frame) error { return s.Call(fn, s.FrameValue(f)) }
			}
			at := t.At
			if c.Has(2) {
				if at = t.AtHardware; c.Args[2] != c.Cid("hardware") {
					return value.Nil, errors.New("operand 3 to at must be 'hardware")
				}
			}
			b, err := at(where, handler)
			return value.NewHandle("breakpoint", handleClass, b).Value(), err
		})),
	interp.Def("target.cont() -> event",
		"Runs the target and its handlers until it stops. The event has kind ('exit, 'killed, 'signal or 'stop), target, thread, status and signal. "+
			"'signal comes only before a signal that would kill the program; others are passed on.",
		queue+"t.cont().kind => exit", onTarget(func(_ *interp.Call, s *Session, t *control.Target) (value.Value, error) { return s.run(t) })).Effects(),
	interp.Def("target.stop()", "In a handler, makes cont return once the handler has.", queue+`t.at("enqueue", @lambda(f) { t.stop(); }); t.cont().kind => stop`,
		onTarget(func(_ *interp.Call, _ *Session, t *control.Target) (value.Value, error) {
			t.Stop()
			return value.Nil, nil
		})),
	interp.Def("target.threads() -> list", "Returns the threads, oldest first.", queue+"t.threads()[0].id() == t.pid() => 1",
		onTarget(func(_ *interp.Call, s *Session, t *control.Target) (value.Value, error) {
			threads, err := t.Threads()
			return value.Map(threads, func(thread target.Thread) value.Value { return s.threadValue(t, thread) }), err
		})),
	interp.Def("target.unwind(limit?: count) -> list", "Returns the frames of the thread that last stopped, innermost first and as far as main or the limit, inlined calls included.",
		queue+`t.at("enqueue"); t.cont(); map(@lambda(f) { f.name(); }, t.unwind()) => [ "enqueue", "main" ]`,
		onTarget(func(c *interp.Call, _ *Session, t *control.Target) (value.Value, error) { return unwind(c, t, nil) })),
	interp.Def("target.registers() -> list", "Returns the names that a frame's reg and setreg take, besides pc and sp: those of the ISA that the stopped thread's processor, stub or core has.",
		queue+`ismember(t.registers(), "r11") => 1`,
		onTarget(func(_ *interp.Call, _ *Session, t *control.Target) (value.Value, error) {
			top, err := t.Top(nil)
			if err != nil {
				return value.Nil, err
			}
			present := slices.DeleteFunc(slices.Clone(t.Program.Arch.Registers), func(r arch.Register) bool {
				_, err := top.Register(r.Number)
				return err != nil
			})
			return value.Map(present, func(r arch.Register) value.Value { return value.String(r.Name) }), nil
		})),
	interp.Def("target.module(name: text) -> domain", "Returns the same memory, with names taken from a library first.",
		queue+"t.module(\"libc\")`puts == t`puts => 1", viewMethod((*debuginfo.Program).ModuleView)),
	interp.Def("target.unit(file: text) -> domain", "Returns the same memory, with names taken from a source file first.",
		queue+"t.unit(\"queue.c\")`jobs.length => 0", viewMethod((*debuginfo.Program).UnitView)),
	interp.Def("target.pid() -> int", "Returns the process id.", queue+"t.pid() > 0 => 1",
		onTarget(func(c *interp.Call, _ *Session, t *control.Target) (value.Value, error) {
			return c.Int(t.Process.Pid()), nil
		})),
	interp.Def("target.detach()", "Removes every breakpoint and lets the process run on.", queue+"t.detach() => <nil>",
		onTarget(func(_ *interp.Call, _ *Session, t *control.Target) (value.Value, error) { return value.Nil, t.Detach() })).Effects(),
	interp.Def("target.kill()", "Ends the process.", queue+"t.kill() => <nil>",
		onTarget(func(_ *interp.Call, _ *Session, t *control.Target) (value.Value, error) { return value.Nil, t.Kill() })),
}

var handleClass = &interp.Class{Name: "handle", Methods: []*interp.Builtin{
	interp.Def("handle.remove()", "Removes what at, atreturn, watch or on set.", queue+`t.at("enqueue").remove(); t.cont().kind => exit`,
		interp.OnHost(func(_ *interp.Call, h interface{ Remove() error }) (value.Value, error) { return value.Nil, h.Remove() })),
	interp.Def("handle.hits() -> long", "Returns how often the breakpoint has been reached with its condition true.",
		queue+`h = t.at("enqueue", list); t.cont(); h.hits() => 20`,
		interp.OnHost(func(c *interp.Call, b *control.Breakpoint) (value.Value, error) { return c.Long(int64(b.Hits)), nil })),
	interp.Def("handle.mode() -> cid", "Returns 'patch if the breakpoint's condition or count is worked out inside the target, and 'trap if each arrival stops it.",
		queue+`t.at("enqueue if item->id < 0").mode() => patch`,
		interp.OnHost(func(c *interp.Call, b *control.Breakpoint) (value.Value, error) {
			if b.Trapping() != nil {
				return c.Cid("trap"), nil
			}
			return c.Cid("patch"), nil
		})),
	interp.Def("handle.why() -> any", "Returns why the breakpoint's mode is 'trap, or nil if it is not.", queue+`t.at("enqueue").why() => "every hit has to stop"`,
		interp.OnHost(func(_ *interp.Call, b *control.Breakpoint) (value.Value, error) {
			if why := b.Trapping(); why != nil {
				return value.String(why.Error()), nil
			}
			return value.Nil, nil
		})),
	interp.Def("handle.addresses() -> list", "Returns where the breakpoint is set now.", queue+`length(t.at("enqueue").addresses()) => 1`,
		interp.OnHost(func(c *interp.Call, b *control.Breakpoint) (value.Value, error) {
			return value.Map(b.Addresses(), c.ULong), nil
		})),
}}
