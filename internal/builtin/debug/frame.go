package debug

import (
	"errors"
	"fmt"
	"strings"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/cexpr"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/lang/interp"
	"github.com/cqct/cqct/internal/lang/value"
	"github.com/cqct/cqct/internal/show"
	"github.com/cqct/cqct/internal/suggest"
	"github.com/cqct/cqct/internal/target"
)

// frame is the Host of a frame's domain.
type frame struct{ *control.Frame }

// Describe is what show prints.
func (f frame) Describe() string {
	if f.Valid() != nil {
		return "<frame of " + show.Safe(f.Name()) + ", gone>"
	}
	return f.Frame.Describe().String()
}

// FrameValue returns a frame as a local domain.
func (s *Session) FrameValue(f *control.Frame) value.Value {
	d := s.view(f.Target, f, f.Name())
	d.Class, d.Host = frameClass, frame{f}
	return d.Value()
}

func unwind(c *interp.Call, t *control.Target, thread target.Thread) (value.Value, error) {
	s := SessionOf(c.Interp)
	top, err := t.Top(thread)
	switch {
	case err != nil:
		return value.Nil, err
	case c.Has(0) && c.Args[0].N == 0:
		return value.ListOf(), nil
	}
	frames, err := top.Stack(int(c.Arg(0).N))
	if err != nil {
		s.Options.Warn(fmt.Sprintf("the stack ends early, after %d frames: %v", len(frames), err))
	}
	return value.Map(frames, s.FrameValue), nil
}

// onFrame makes a method of frames.
func onFrame(run func(c *interp.Call, f *control.Frame) (value.Value, error)) func(*interp.Call) (value.Value, error) {
	return interp.OnHost(func(c *interp.Call, f frame) (value.Value, error) {
		if err := f.Valid(); err != nil {
			return value.Nil, err
		}
		return run(c, f.Frame)
	})
}

// register returns the register that the first argument names.
func register(c *interp.Call, a *arch.Arch) (arch.Register, error) {
	name := strings.ToLower(strings.TrimLeft(c.String(0), "%$"))
	r, ok := a.Register(name)
	if ok {
		return r, nil
	}
	return r, suggest.Name(fmt.Errorf("%s has no register %s", a.Name, name), name, func(yield func(string) bool) {
		for i := 0; i < len(a.Registers) && yield(a.Registers[i].Name); i++ {
		}
	})
}

// word returns an unsigned integer of the target, as wide as its pointers.
func word(c *interp.Call, v uint64) value.Value {
	d := c.This.Domain()
	return d.Cvalue(d.Model().Bases[ctype.PtrInt], v)
}

func names(symbols func(*control.Frame) []*target.Symbol) func(*interp.Call) (value.Value, error) {
	return onFrame(func(c *interp.Call, f *control.Frame) (value.Value, error) {
		return value.Map(symbols(f), func(s *target.Symbol) value.Value { return c.Cid(s.Name) }), nil
	})
}

// inEnqueue stops the examples' program, with f as its frame.
const inEnqueue = queue + `t.at("enqueue"); t.cont(); f = t.unwind()[0]; `

var frameMethods = []*interp.Builtin{
	interp.Def("frame.name() -> string", "Returns the function's name, or nil if it is unknown.", inEnqueue+`f.name() => "enqueue"`,
		onFrame(func(_ *interp.Call, f *control.Frame) (value.Value, error) { return value.StringOrNil(f.Name()), nil })),
	interp.Def("frame.file() -> string", "Returns the source file as the compiler was given it, or nil.", inEnqueue+`f.file() => "queue.c"`,
		onFrame(func(_ *interp.Call, f *control.Frame) (value.Value, error) { return value.StringOrNil(f.File()), nil })),
	interp.Def("frame.line() -> int", "Returns the source line, or nil.", inEnqueue+"f.line() > 0 => 1", onFrame(func(c *interp.Call, f *control.Frame) (value.Value, error) {
		if _, line := f.Line(); line > 0 {
			return c.Int(line), nil
		}
		return value.Nil, nil
	})),
	interp.Def("frame.pc() -> uintptr", "Returns the address of the next instruction that the frame will run.", inEnqueue+`f.pc() == f.reg("pc") => 1`,
		onFrame(func(c *interp.Call, f *control.Frame) (value.Value, error) { return word(c, f.PC()), nil })),
	interp.Def("frame.reg(name: text)", "Returns a register as this frame has it: an unsigned integer, or the bytes of a wider one.",
		inEnqueue+"f.reg(\"rsi\") == f`item => 1", onFrame(func(c *interp.Call, f *control.Frame) (value.Value, error) {
			r, err := register(c, f.Program.Arch)
			if err != nil {
				return value.Nil, err
			}
			p, err := f.Register(r.Number)
			if r.Size > 8 {
				return value.String(p), err
			}
			d, bits := c.This.Domain(), ctype.Uint(p, f.Program.Arch.ABI.Big)
			if r.Size > d.Model().Ptr.Size() {
				return d.Cvalue(d.Model().Bases[ctype.ULongLong], bits), err
			}
			return word(c, bits), err
		})),
	interp.Def("frame.setreg(name: text, v)", "Changes a register, to an integer or, for a wider one, to a string of its bytes.", inEnqueue+`f.setreg("r11", 7); f.reg("r11") => 7`,
		onFrame(func(c *interp.Call, f *control.Frame) (value.Value, error) {
			r, err := register(c, f.Program.Arch)
			if err != nil {
				return value.Nil, err
			}
			switch v := c.Args[1]; {
			case r.General() && v.IsInt():
				return value.Nil, f.SetRegister(r.Number, v.N)
			case !r.General() && v.Kind() == value.KString && len(c.Bytes(1)) == r.Size:
				return value.Nil, f.SetWideRegister(r, c.Bytes(1))
			case !r.General() && v.IsInt() && r.Size <= 8:
				p := make([]byte, r.Size)
				ctype.PutUint(p, v.N, f.Program.Arch.ABI.Big)
				return value.Nil, f.SetWideRegister(r, p)
			case r.General():
				return value.Nil, errors.New("operand 2 to setreg must be an integer")
			}
			return value.Nil, c.Wrong(1, fmt.Sprintf("string of %d bytes", r.Size))
		})),
	interp.Def("frame.thread() -> thread", "Returns the frame's thread.", inEnqueue+"f.thread() == t.threads()[0] => 1",
		onFrame(func(c *interp.Call, f *control.Frame) (value.Value, error) {
			return SessionOf(c.Interp).threadValue(f.Target, f.Thread), nil
		})),
	interp.Def("frame.args() -> list", "Returns the names of the function's parameters.", inEnqueue+"f.args() => [ q, item ]", names((*control.Frame).Arguments)),
	interp.Def("frame.locals() -> list", "Returns the names of the variables in scope, innermost first.", inEnqueue+"ismember(t.unwind()[1].locals(), 'count) => 1",
		names((*control.Frame).Locals)),
	interp.Def("frame.eval(expr: text)", "Evaluates plain C, in which bare names are the frame's.", inEnqueue+`f.eval("item->id + q->length") => 1`,
		onFrame(func(c *interp.Call, f *control.Frame) (value.Value, error) {
			e, err := cexpr.Compile(c.String(0), f.Place)
			if err != nil {
				return value.Nil, err
			}
			return evaluate(e, f, c.This.Domain())
		})),
}

// evaluate returns the value of plain C in a domain.
func evaluate(e *cexpr.Expr, env cexpr.Env, d *value.Domain) (value.Value, error) {
	switch o, scalar, err := e.Eval(env); {
	case err != nil:
		return value.Nil, err
	case scalar:
		return d.Cvalue(o.Type, o.Addr), nil
	case e.Op == cexpr.String:
		return value.String(e.Name), nil
	default:
		return value.Load(d.Lvalue(o))
	}
}

// thread is the Host of a thread's handle.
type thread struct {
	target.Thread
	owner *control.Target
}

// Describe is what show prints.
func (t thread) Describe() string { return fmt.Sprintf("<thread %d>", t.ID()) }

// threadValue returns the one handle of a thread, or nil.
func (s *Session) threadValue(owner *control.Target, t target.Thread) value.Value {
	threads := bindingOf(owner).threads
	if t != nil && threads[t].IsNil() {
		threads[t] = value.NewHandle("thread", threadClass, thread{t, owner}).Value()
	}
	return threads[t]
}

var threadMethods = []*interp.Builtin{
	interp.Def("thread.id() -> int", "Returns the kernel's id of the thread.", queue+"t.threads()[0].id() == t.pid() => 1",
		interp.OnHost(func(c *interp.Call, t thread) (value.Value, error) { return c.Int(t.ID()), nil })),
	interp.Def("thread.unwind(limit?: count) -> list", "Returns the thread's frames, as target.unwind does.", inEnqueue+"t.threads()[0].unwind()[1]`count => 20",
		interp.OnHost(func(c *interp.Call, t thread) (value.Value, error) {
			return unwind(c, t.owner, t.Thread)
		})),
}
