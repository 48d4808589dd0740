package debug

import (
	"errors"
	"fmt"
	"io"

	"github.com/cqct/cqct/internal/backend/gdbremote"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/lang/format"
	"github.com/cqct/cqct/internal/lang/interp"
	"github.com/cqct/cqct/internal/lang/value"
	"github.com/cqct/cqct/internal/open"
	"github.com/cqct/cqct/internal/rsp"
)

func (s *Session) stubOptions(opts gdbremote.Options) gdbremote.Options {
	opts.Exe, opts.Sysroot, opts.Interactive = s.Options.Exe, s.Options.Finder.Sysroot, s.tracer.Interactive
	return opts
}

func (s *Session) adopt(p *gdbremote.Process, err error) (*control.Target, error) {
	if err != nil {
		return nil, err
	}
	s.stubs = append(s.stubs, p)
	return open.Remote(p, s.Options)
}

// Remote connects to a stub, and has it launch or attach if opts say so.
func (s *Session) Remote(addr string, opts gdbremote.Options) (*control.Target, error) {
	return s.adopt(gdbremote.Dial(addr, s.stubOptions(opts)))
}

// Through is Remote for a stream to cqct serve --lines.
func (s *Session) Through(server io.ReadWriteCloser, opts gdbremote.Options) (*control.Target, error) {
	stub, err := rsp.OverLines(server)
	if err != nil {
		return nil, err
	}
	return s.adopt(gdbremote.Open(stub, s.stubOptions(opts)))
}

var remoting = []*interp.Builtin{
	interp.Def("remote(address: text, more?) -> target",
		`Connects to a GDB remote stub at "host:port", at a socket's path, or on the standard streams of "| command", and returns its target stopped. `+
			`The second argument is the executable, or a table that may have "exe", and either "pid" to attach to or "argv" to launch.`,
		`applyk(remote, list, list, ["./absent"]) => [ "cannot connect to ./absent: dial unix ./absent: connect: no such file or directory" ]`, remote).Effects(),
}

func remote(c *interp.Call) (_ value.Value, err error) {
	s := SessionOf(c.Interp)
	var opts gdbremote.Options
	defer func(exe string) { s.Options.Exe = exe }(s.Options.Exe)
	switch more := c.Arg(1); {
	case more.Kind() == value.KString:
		s.Options.Exe = c.String(1)
	case more.Kind() == value.KTable:
		for key, v := range more.Table().All() {
			switch name, _ := format.Name(key); { // any other key is refused below
			case name == "exe" && v.Kind() == value.KString:
				s.Options.Exe = v.Str().String()
			case name == "pid" && v.IsInt():
				opts.Pid = int(v.N)
			case name == "argv" && v.Kind() == value.KList:
				if opts.Argv, err = value.Texts(v.List().Items, "a program and its arguments"); err != nil {
					return value.Nil, err
				}
			default:
				return value.Nil, fmt.Errorf(`remote has no option %s that is %s; it has a string "exe", a number "pid" and a list "argv"`, name, v.Describe())
			}
		}
	case !more.IsNil():
		return value.Nil, c.Wrong(1, "string or table")
	}
	t, err := s.Remote(c.String(0), opts)
	if err != nil {
		return value.Nil, err
	}
	return s.Value(t), nil
}

var remoteMethods = []*interp.Builtin{
	interp.Def("target.monitor(command: text) -> string", "Runs a command of the target's stub, such as one of QEMU's monitor, and returns what it prints.",
		queue+`applyk(@lambda() { t.monitor("help"); }, list, list, []) => [ "the target has no stub" ]`,
		onTarget(func(c *interp.Call, _ *Session, t *control.Target) (value.Value, error) {
			p, ok := t.Process.(*gdbremote.Process)
			if !ok {
				return value.Nil, errors.New("the target has no stub")
			}
			if err := t.CanRun(); err != nil {
				return value.Nil, err
			}
			text, err := p.Monitor(c.String(0))
			return value.String(text), err
		})).Effects(),
	interp.Def("target.isa() -> string", `Returns "x86-64", "i386", "arm", "aarch64", "riscv64" or "mips64".`, queue+`t.isa() => "x86-64"`,
		onTarget(func(_ *interp.Call, _ *Session, t *control.Target) (value.Value, error) {
			return value.String(t.Program.Arch.Name), nil
		})),
}
