// Package debug has the built-ins for targets, their frames and their threads.
//
// The examples here run beside ./queue, which is examples/queue.c built with -g.
package debug

import (
	"cmp"
	"errors"
	"slices"
	"weak"

	"github.com/cqct/cqct/internal/backend/gdbremote"
	"github.com/cqct/cqct/internal/backend/ptrace"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/lang/interp"
	"github.com/cqct/cqct/internal/lang/value"
	"github.com/cqct/cqct/internal/show"
	"github.com/cqct/cqct/internal/target"
)

// Library is the built-ins of this package.
var Library = &interp.Library{Topic: "Targets", Extension: true}

// The classes are filled in here because their methods refer back to them.
func init() {
	targetClass.Methods, frameClass.Methods, threadClass.Methods = slices.Concat(targetMethods, controlMethods, hookMethods, replayMethods, remoteMethods, dumpMethods, statMethods, callMethods, traceMethods, savedMethods), frameMethods, threadMethods
	targetClass.Methods, frameClass.Methods = append(targetClass.Methods, whyOfTarget), append(frameClass.Methods, whyOfFrame)
	Library.Builtins = slices.Concat(opening, remoting, dumping, reopening, naming, running)
	Library.Classes = []*interp.Class{targetClass, frameClass, threadClass, handleClass, traceClass}
}

var (
	targetClass = &interp.Class{Name: "target"}
	frameClass  = &interp.Class{Name: "frame"}
	threadClass = &interp.Class{Name: "thread"}
)

// A Session is the targets of one interpreter.
type Session struct {
	// Options apply to the targets opened from now on.
	Options control.Options

	m         *interp.Interp
	tracer    ptrace.Tracer
	stubs     []*gdbremote.Process
	snapshots int          // taken so far
	event     *value.Table // the descriptor of event records

	latest weak.Pointer[control.Target] // the last that the script was given, or given a frame of
	macros map[string]value.Value       // the programs' macros that have been used as functions
}

// SessionOf returns the session of an interpreter, which releases its targets when it is closed.
func SessionOf(m *interp.Interp) *Session {
	s := interp.State[Session](m)
	if s.m == nil {
		s.m = m
		s.macros = map[string]value.Value{}
		m.SetFallback(s.macro)
		s.event = m.NewRecordType("event", "kind", "target", "thread", "status", "signal")
		s.Options.Warn = func(text string) { m.Warn("cqct: warning: " + show.Safe(text) + "\n") }
		s.Options.Finder.Warn = s.Options.Warn
		m.Defer(func() {
			err := s.tracer.Close()
			for _, p := range s.stubs {
				err = errors.Join(err, p.Close())
			}
			if err != nil {
				s.Options.Warn(err.Error())
			}
		})
	}
	return s
}

// Interactive says that Ctrl-C on the terminal is meant for the interpreter, and not for the programs that it launches.
func (s *Session) Interactive() { s.tracer.Interactive = true }

// Launch starts a program, and runs it to its entry point.
func (s *Session) Launch(c ptrace.Command) (*control.Target, error) {
	t, err := s.start(c)
	if err == nil {
		bindingOf(t).command = &c
	}
	return t, err
}

// CommandOf returns what a target was launched by, or nil if we did not launch it.
func CommandOf(t *control.Target) *ptrace.Command { return bindingOf(t).command }

func (s *Session) start(c ptrace.Command) (*control.Target, error) {
	if a := gdbremote.Foreign(c.Argv[0]); a != nil {
		return s.adopt(gdbremote.Launch(a, c, s.stubOptions(gdbremote.Options{})))
	}
	p, err := s.tracer.Launch(c)
	if err != nil {
		return nil, err
	}
	return control.Launched(p, s.Options)
}

// Attach stops a running process.
func (s *Session) Attach(pid int) (*control.Target, error) {
	var p target.Runner
	var err error
	s.m.Blocking(s.tracer.Wake, func() { p, err = s.tracer.Attach(pid) })
	if err != nil {
		return nil, err
	}
	return control.New(p, s.Options)
}

// A binding is the values by which scripts know a target. It hangs on the
// target, and not on the session, so that a snapshot can be dropped.
type binding struct {
	domain  *value.Domain
	threads map[target.Thread]value.Value
	command *ptrace.Command

	terminal interface{ ApplyMode() error } // its mode when the target last stopped
}

func bindingOf(t *control.Target) *binding {
	if t.Binding == nil {
		space := value.NewSpace(t, t.Name())
		space.Cache, space.Class, space.Host = t.Cache, targetClass, t
		t.Binding = &binding{domain: value.NewDomain(value.NewNamespace(t.Program, t.Name()), space, t.Name()), threads: map[target.Thread]value.Value{}}
	}
	return t.Binding.(*binding)
}

// Value returns a target as a domain.
func (s *Session) Value(t *control.Target) value.Value {
	if s.latest.Value() != t {
		s.latest = weak.Make(t)
	}
	return bindingOf(t).domain.Value()
}

// view returns a domain with other names over a target's memory. What is read through it belongs to the target.
func (s *Session) view(t *control.Target, names target.Names, name string) *value.Domain {
	home := s.Value(t).Domain()
	d := value.NewDomain(value.NewNamespace(names, name), home.Space, name)
	d.Home = home
	return d
}

// Drive calls run, which runs t, in such a way that an interrupt ends it.
func (s *Session) Drive(t *control.Target, run func() error) (err error) {
	defer s.lendTerminal(t)()
	for {
		s.m.Blocking(t.Wake, func() { err = run() })
		if !errors.Is(err, target.ErrWoken) {
			return err
		}
		if err := s.m.Poll(); err != nil {
			return err
		}
	}
}

// Call calls a script's handler. What it printed goes out before the target runs on.
func (s *Session) Call(fn value.Value, args ...value.Value) error {
	_, err := s.m.Call(fn, args...)
	return cmp.Or(err, s.m.Out.Flush())
}

// TargetOf returns the target behind a domain or an address space, or nil.
func TargetOf(v value.Value) *control.Target {
	if v.Kind() == value.KDomain {
		v = v.Domain().Space.Value()
	}
	t, _ := v.Host().(*control.Target)
	return t
}
