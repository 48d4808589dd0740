package command

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"syscall"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/builtin/debug"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/debuginfo"
	"github.com/cqct/cqct/internal/debuginfo/dwarf"
	"github.com/cqct/cqct/internal/target"
)

// A call is which one a frame is in, so that a step can tell whether it has stayed there.
type call struct {
	scope dwarf.Entry
	cfa   uint64
	back  uint64 // where it returns to
}

func callOf(f *control.Frame) *call {
	if f == nil {
		return nil
	}
	cfa, _ := f.CFA() // without one, the function alone tells
	c := &call{scope: f.Scope(), cfa: cfa}
	if caller := realCaller(f); caller != nil {
		c.back = caller.PC()
	}
	return c
}

// holds reports whether a step from the call has ended in it. As in gdb, so has one that went on with a line of the same function's outer call.
func (c *call) holds(f *control.Frame) bool {
	cfa, _ := f.CFA()
	return c.scope == f.Scope() && (cfa == c.cfa || cfa > c.cfa && f.PC() != c.back)
}

// report says why the program has stopped, and where. A step gives the call that it started in.
func (s *Session) report(event control.Event, from *call) {
	switch event.Kind {
	case control.Exited, control.Killed, control.Detached:
		s.reportEnd(event)
		return
	case control.Began:
		s.printf("\nNo more reverse-execution history.\n")
		from = nil
	}
	if event.Target != nil && event.Target != s.t { // a child that is followed
		s.m.Define("target", debug.SessionOf(s.m).Value(event.Target), true)
		s.t, s.selection = event.Target, selection{}
		s.printf("[Switching to process %d]\n", s.t.Process.Pid())
	}
	f, err := s.frame()
	if err != nil {
		return
	}
	who := ""
	number := s.numberOf(f.Thread)
	if len(s.threadNumbers) > 1 {
		who = fmt.Sprintf("Thread %d%s", number, s.quotedName(f.Thread))
	}
	if event.Kind == control.Signalled {
		s.printf("\n%s received signal %s.\n", cmp.Or(who, "Program"), describeSignal(event.Signal))
		from = nil
	}
	if s.mover != 0 && s.numberOf(f.Thread) != s.mover {
		s.printf("[Switching to %s]\n", s.targetID(f.Thread))
		from = nil
	}
	if len(s.hits) > 0 {
		s.reportHits(who, f.PC())
		from = nil
	}
	s.showStop(from)
}

func (s *Session) reportHits(who string, pc uint64) {
	if who != "" {
		who += " hit "
	}
	s.reported = true
	heading, lowest := "", math.MaxInt
	for _, h := range s.hits {
		switch {
		case h.watch == nil && h.number < lowest:
			heading, lowest = fmt.Sprintf("\n%s%s, ", who, h.title(pc)), h.number
		case h.watch != nil && strings.HasPrefix(h.text, "\n"):
			s.printf("%s", h.text)
		case h.watch != nil:
			s.printf("\n%s%s", who, h.text)
		}
		if h.watch != nil && !s.backwards {
			s.settle()
		}
		if h.temporary {
			_ = s.remove(h.breakpoint) // if it stays in the target, the next move says why
		}
	}
	s.printf("%s", heading)
}

// Stopped says that something other than a command has run the target. It tells of the commands' breakpoints that were hit.
func (s *Session) Stopped() {
	if !s.HasTarget() || len(s.hits) == 0 || s.reported {
		return
	}
	if f, err := s.frame(); err == nil {
		s.reportHits("", f.PC())
		s.showStop(nil)
	}
}

// title names a breakpoint at a hit, and which of its places that is if it has several.
func (b *breakpoint) title(pc uint64) string {
	title := fmt.Sprint("Breakpoint ", b.number)
	if b.temporary {
		title = fmt.Sprint("Temporary breakpoint ", b.number)
	}
	if b.planted == nil { // it was temporary, and is hit twice here
		return title
	}
	if places := b.planted.Places(); len(places) > 1 {
		title += fmt.Sprint(".", slices.IndexFunc(places, func(p *debuginfo.Place) bool { return p.PC == pc })+1)
	}
	return title
}

// showStop prints the innermost frame and its line; only the line, if it is still in some call.
func (s *Session) showStop(from *call) {
	f, err := s.frame()
	if err != nil {
		return
	}
	before := ""
	if s.steppingBack && from != nil { // going backwards, any other call is worth naming
		from.back = f.PC()
	}
	switch _, line := f.Line(); {
	case from == nil || !from.holds(f) || line == 0:
		s.printf("%s\n", s.describe(f, 0))
	case midLine(f, 0):
		before = s.address(f.PC()) + "\t"
	}
	s.showSource(f, before)
	s.showDisplays()
}

func (s *Session) reportEnd(event control.Event) {
	process := fmt.Sprintf("Inferior 1 (process %d)", s.t.Process.Pid())
	switch {
	case event.Kind == control.Detached:
		s.printf("[%s detached]\n", process)
	case event.Kind == control.Killed:
		s.printf("\nProgram terminated with signal %s.\nThe program no longer exists.\n", describeSignal(event.Signal))
	case event.Status == 0:
		s.printf("[%s exited normally]\n", process)
	default:
		s.printf("[%s exited with code 0%o]\n", process, event.Status)
	}
	if event.Kind == control.Exited {
		s.variables["$_exitcode"] = target.Holding(s.t.Program.Model().Bases[ctype.Int], uint64(event.Status))
	}
}

func describeSignal(signal int) string {
	text := cmp.Or(map[syscall.Signal]string{syscall.SIGFPE: "arithmetic exception"}[syscall.Signal(signal)], syscall.Signal(signal).String())
	return arch.SignalName(signal) + ", " + strings.ToUpper(text[:1]) + text[1:]
}
