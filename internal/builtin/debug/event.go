package debug

import (
	"cmp"
	"errors"
	"fmt"
	"maps"

	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/lang/interp"
	"github.com/cqct/cqct/internal/lang/value"
	"github.com/cqct/cqct/internal/suggest"
	"github.com/cqct/cqct/internal/target"
)

// eventKinds names the kinds of event that a script can ask to hear of.
var eventKinds = map[control.EventKind]string{control.Signalled: "signal", control.Exited: "exit", control.SyscallEntered: "syscall",
	control.SyscallReturned: "sysret", control.ThreadStarted: "thread", control.Forked: "fork", control.Execed: "exec", control.Loaded: "load"}

// eventValue returns an event as a record. Those of some kinds have more than the common fields.
func (s *Session) eventValue(e control.Event) (value.Value, error) {
	m, d := s.m, s.Value(e.Target).Domain()
	r := value.NewRecord(s.event, m.Cid(cmp.Or(eventKinds[e.Kind], "stop")), d.Value(), s.threadValue(e.Target, e.Thread))
	set := func(field string, v value.Value) { r.Set(m.Cid(field), v) }
	switch e.Kind {
	case control.Exited:
		set("status", m.Int(e.Status))
	case control.Began:
		set("kind", m.Cid("start"))
	case control.Killed:
		set("kind", m.Cid("killed"))
		fallthrough
	case control.Signalled:
		set("signal", m.Int(e.Signal))
	case control.SyscallReturned:
		set("result", m.Long(e.Result))
		fallthrough
	case control.SyscallEntered:
		set("number", m.Int(e.Syscall))
		set("name", value.StringOrNil(e.Target.Program.Arch.SyscallName(e.Syscall)))
		set("args", value.Map(e.Args, func(v uint64) value.Value { return d.Cvalue(d.Model().Bases[ctype.PtrInt], v) }))
	case control.Forked:
		set("pid", m.Int(e.Pid))
		if set("child", value.Nil); e.Child != nil {
			set("child", s.Value(e.Child))
		}
	case control.Execed, control.Loaded:
		set("path", value.String(e.Path))
	}
	v, err := s.load(e.Target, e.Value)
	if e.Value != nil {
		set("value", v)
	}
	return r.Value(), err
}

// load returns the value of an object of a target, or nil if there is none.
func (s *Session) load(t *control.Target, o *target.Object) (value.Value, error) {
	if o == nil {
		return value.Nil, nil
	}
	return value.Load(s.Value(t).Domain().Lvalue(*o))
}

var hookMethods = []*interp.Builtin{
	interp.Def("target.on(kind: cid, fn: closure) -> handle",
		"Calls fn(event) at each 'syscall or 'sysret (with number, name, args and result), 'signal, 'thread, 'fork (pid, and child if it is followed), "+
			"'exec or 'load (path), or 'exit, where memory can still be read.",
		queue+`n = 0; t.on('syscall, @lambda(e) { n += e.name == "exit_group"; }); t.cont(); n => 1`,
		onTarget(func(c *interp.Call, s *Session, t *control.Target) (value.Value, error) {
			name, fn := c.Args[0].Cid().Name, c.Args[1]
			for kind := range eventKinds {
				if eventKinds[kind] == name {
					h, err := t.On(kind, func(e control.Event) error {
						v, err := s.eventValue(e)
						if err != nil {
							return err
						}
						return s.Call(fn, v)
					})
					return value.NewHandle("hook", handleClass, h).Value(), err
				}
			}
			return value.Nil, suggest.Name(fmt.Errorf("there is no event '%s", name), name, maps.Values(eventKinds))
		})),
	interp.Def("target.follow(on?)", "Makes children targets too, unless on is false. Each gets copies of the breakpoints and hooks, and runs whenever its parent does.",
		queue+"t.follow(); t.cont().status => 0",
		onTarget(func(c *interp.Call, _ *Session, t *control.Target) (value.Value, error) {
			return value.Nil, t.Follow(len(c.Args) == 0 || c.Args[0].True())
		})),
	interp.Def("target.atreturn(function, fn: closure) -> handle",
		"Calls fn(frame, value) each time a function returns, with its caller's frame. A call that longjmp or an exception leaves does not return.",
		queue+`n = 0; t.atreturn("dequeue", @lambda(f, item) { n += item->id; }); t.cont(); n > 0 => 1`,
		onTarget(func(c *interp.Call, s *Session, t *control.Target) (value.Value, error) {
			where, err := Where(c, 0)
			if err != nil {
				return value.Nil, err
			}
			fn := c.Args[1]
			b, err := t.AtReturn(where, func(f *control.Frame, result *target.Object) error {
				v, err := s.load(f.Target, result)
				if err != nil {
					return err
				}
				return s.Call(fn, s.FrameValue(f), v)
			})
			return value.NewHandle("breakpoint", handleClass, b).Value(), err
		})),
	interp.Def("target.watch(p: cvalue, fn?: closure, how?: cid) -> handle",
		"Calls fn(frame, old, new) after each write to *p, of any size, or with 'access after each read too. Without fn, the target stops there. "+
			"The frame's line is that of the access. If p is & of an array, all of that is watched.",
		queue+"most = 0; t.watch(&t`jobs.length, @lambda(f, old, new) { most = max(most, new); }); t.cont(); most => 7", onTarget(watch)),
}

func watch(c *interp.Call, s *Session, t *control.Target) (value.Value, error) {
	p, fn, how := c.Args[0], c.Arg(1), c.Arg(2)
	switch {
	case !p.IsPointer():
		return value.Nil, suggest.Text(c.Wrong(0, "pointer"), "take the address, as in &t`count")
	case c.Has(2) && how != c.Cid("access") && how != c.Cid("write"):
		return value.Nil, errors.New("operand 3 to watch must be 'access or 'write")
	}
	var handler func(*control.Frame, target.Object, target.Object) error
	if !fn.IsNil() {
		handler = func(f *control.Frame, old, now target.Object) error {
			before, err := s.load(t, &old)
			if err != nil {
				return err
			}
			after, _ := s.load(t, &now) // it has the same type
			return s.Call(fn, s.FrameValue(f), before, after)
		}
	}
	if p.Shape().Taken {
		p = p.WholeArray()
	}
	w, err := t.Watch(target.Object{Type: p.Shape().Bare.Sub, Addr: p.N}, how == c.Cid("access"), handler)
	return value.NewHandle("watch", handleClass, w).Value(), err
}
