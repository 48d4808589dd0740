// Package triage says why a program crashed, or why it hangs. It works on any
// stopped target; what it knows of instruction sets is in x86.go and risc.go.
package triage

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/open"
	"github.com/cqct/cqct/internal/target"
	"github.com/cqct/cqct/internal/whatis"
)

// A Case is a diagnosis in the making, with the facts that further rules may want. It is good until the target runs.
type Case struct {
	Report
	Target *control.Target
	Atlas  *whatis.Atlas

	// Frames is the stack of the thread at fault, from the fault outwards. Own is the first of them in the program's own code.
	Frames []*control.Frame
	Own    *control.Frame

	// Pointer is the value that could not be followed or called, and Holder the address at which the program had it. Either may be nil.
	Pointer, Holder *uint64

	// Subject is the expression whose value was bad, or the assertion's, if that is known.
	Subject string

	info *target.Siginfo
}

// Examine diagnoses a stopped target.
func Examine(t *control.Target) (*Case, error) {
	c := &Case{Report: Report{Cause: None, Findings: []Finding{}}, Target: t, Atlas: whatis.New(t)}
	if k := open.KernelOf(t); k != nil {
		return c.examineKernel(k)
	}
	threads, err := t.Threads()
	if err != nil {
		return nil, err
	}
	first, _ := t.Thread() // there are some
	if c.info = target.SignalOf(first); c.info != nil {
		c.Signal = new(arch.SignalName(c.info.Number))
		c.focus(c.Atlas.Stack(first))
	}
	switch {
	case (c.info == nil || c.info.Number == arch.SIGABRT) && c.examinePanic(c.Atlas.Stack(first)):
	case c.info == nil:
		c.Summary = fmt.Sprintf("%s has not crashed, and no deadlock was found among its %s", t.Name(), count(len(threads), "thread"))
	case c.Frames == nil:
		_, err := first.Regs()
		return nil, fmt.Errorf("%s died of %s: %w", t.Name(), *c.Signal, err)
	default:
		c.examineSignal()
	}
	leading := append(c.examineLocks(threads), first)
	c.shown = max(1, len(leading)-1)
	if c.Cause != Deadlock {
		leading, c.shown = []target.Thread{first}, 1
	}
	seen := map[target.Thread]bool{}
	for _, thread := range append(leading, threads...) {
		if frames := c.Atlas.Stack(thread); !seen[thread] {
			c.Threads, seen[thread] = append(c.Threads, describe(thread.ID(), frames, c.Atlas.Trouble(thread))), true
		}
	}
	c.Traceable = t.Program.Arch == arch.AMD64 && !slices.Contains([]string{None, Deadlock, StackOverflow, IllegalInstruction}, c.Cause)
	return c.located(), nil
}

// Handled diagnoses the fault or the abort in whose handler a thread is, or returns nil if it is in none.
func Handled(t *control.Target, thread target.Thread) *Case {
	c := &Case{Report: Report{Cause: None, Findings: []Finding{}, Signal: new("its exit")}, Target: t, Atlas: whatis.New(t)}
	c.focus(c.Atlas.Stack(thread))
	c.behindHandler()
	handler := slices.IndexFunc(c.Frames, func(f *control.Frame) bool { return f.Interrupted() && f.PC() != c.Frames[0].PC() })
	switch {
	case c.info != nil:
		c.examineFault()
	case handler < 0:
		return nil
	default:
		if c.focus(c.Frames[handler:]); c.calls("abort") == nil {
			return nil
		}
		c.info, c.Signal = &target.Siginfo{Number: arch.SIGABRT}, new(arch.SignalName(arch.SIGABRT))
		c.examineAbort()
	}
	return c.located()
}

// Faulted reports whether the cause is an instruction's fault, which is that of the first of the Frames.
func (c *Case) Faulted() bool { return c.info != nil && c.Frames != nil && c.fromProcessor() }

// FaultAddress returns the one that the kernel has given for the fault, if any.
func (c *Case) FaultAddress() (uint64, bool) {
	return c.info.Addr, c.info.Detailed && c.info.Code != fromKernel
}

func (c *Case) located() *Case {
	if c.Own != nil {
		c.Where = new(c.Own.Describe())
		c.Source = c.Where.Source()
	}
	return c
}

// Ended returns the report on a program that has gone without a chance to look at it.
func Ended(name string, e *Ending) *Report {
	r := &Report{Cause: None, Summary: fmt.Sprintf("%s %s, and did not crash", name, e), Threads: []Thread{}, Findings: []Finding{}}
	if e.Kind == control.Killed {
		r.Signal, r.Summary = new(arch.SignalName(e.Signal)), fmt.Sprintf("%s %s, which leaves nothing to examine", name, e)
	}
	return e.panics.explain(e.Event, r)
}

func (c *Case) focus(frames []*control.Frame) { c.Frames, c.Own = frames, own(frames) }

// own returns the innermost frame that is not a system library's.
func own(frames []*control.Frame) *control.Frame {
	frames = frames[:min(len(frames), innerCalls)]
	for _, needLine := range []bool{true, false} {
		for _, f := range frames {
			_, line := f.Line()
			if f.Generated() && f.Name() != "" || f.Module != nil && !isSystem(f) && !inRuntime(f) && (!needLine || line != 0 && !inHeader(f)) {
				return f
			}
		}
	}
	if i := slices.IndexFunc(frames, func(f *control.Frame) bool { return f.Module != nil }); i >= 0 {
		return frames[i]
	}
	return nil
}

// inHeader reports whether a frame's line is in a header of the system's.
func inHeader(f *control.Frame) bool {
	path, _ := f.Line()
	return strings.Contains(path, "/usr/include/") || strings.Contains(path, "/include/c++/")
}

func isSystem(f *control.Frame) bool {
	return f.Module != f.Program.Modules()[0] && slices.ContainsFunc([]string{"/lib", "/usr/lib", "[", "linux-"},
		func(dir string) bool {
			return strings.HasPrefix(strings.TrimPrefix(f.Module.Path, f.Program.Finder.Sysroot), dir)
		})
}

// Note adds a finding.
func (c *Case) Note(kind string, certain bool, text, evidence string) {
	c.Findings = append(c.Findings, Finding{kind, text, evidence, certain})
}

// conclude names the cause. The sentence is completed with where it happened.
func (c *Case) conclude(cause, format string, args ...any) {
	if c.Cause, c.Summary = cause, fmt.Sprintf(format, args...); c.Own != nil {
		c.Summary += ", in " + at(c.Own)
	}
}

// calls returns the innermost frame near the top of the stack that has one of the names, or nil.
// It ignores the prefixes of glibc's aliases.
func (c *Case) calls(names ...string) *control.Frame {
	for _, f := range c.Frames[:min(len(c.Frames), 24)] {
		if slices.Contains(names, plainName(f)) {
			return f
		}
	}
	return nil
}

func plainName(f *control.Frame) string {
	name, _, _ := strings.Cut(f.Name(), ".") // as in _int_free.part.0
	return strings.TrimPrefix(strings.TrimLeft(strings.TrimPrefix(name, "__GI_"), "_"), "libc_")
}

// fromProcessor reports whether the signal is that of a faulting instruction.
func (c *Case) fromProcessor() bool {
	return slices.Contains([]int{arch.SIGILL, arch.SIGTRAP, arch.SIGBUS, arch.SIGFPE, arch.SIGSEGV}, c.info.Number) &&
		(c.info.Code > 0 && c.info.Detailed || !c.info.Detailed && (c.Target.Program.Arch.Link == 0 || !inSystemCall(c.Frames[0])))
}

// fromOutside reports whether someone else sent the signal.
func (c *Case) fromOutside() bool {
	self := c.Target.Process.Pid()
	return c.info.Detailed && c.info.Code <= 0 && c.info.Sender != self && c.info.Sender != c.Target.OwnID(c.Target.Process.Threads()[0])
}

func (c *Case) examineSignal() {
	if !c.fromProcessor() && !c.fromOutside() {
		c.behindHandler()
		c.afterHandler()
	}
	sender := ""
	switch {
	case c.fromProcessor(), c.info.Number == arch.SIGFPE && c.Target.Program.Arch == arch.ARM && !c.fromOutside(): // where division is a routine, which raises it
		c.examineFault()
	case c.info.Number == arch.SIGABRT && !c.fromOutside():
		c.examineAbort()
	case c.info.Number == arch.SIGSYS && c.info.Code > 0:
		c.conclude(Abort, "a seccomp filter forbade a system call")
	case c.fromOutside():
		sender = fmt.Sprint(" from process ", c.info.Sender)
		fallthrough
	default:
		cause := None
		if c.info.Number == arch.SIGABRT || !c.fromOutside() && (c.info.Detailed && c.info.Code <= 0 && c.info.Sender != 0 || c.calls("raise", "gsignal") != nil) {
			cause = Abort
		}
		c.conclude(cause, "%s%s ended the program, which had not faulted", *c.Signal, sender)
		evidence := "no sender is recorded"
		if c.info.Detailed {
			evidence = fmt.Sprint("its si_code is ", c.info.Code)
		}
		c.Note("signal", c.info.Detailed, *c.Signal+" was sent"+sender+", and not caused by an instruction", evidence)
	}
}

// behindHandler turns to the fault that came first, if the program died in a handler of that.
func (c *Case) behindHandler() {
	for i, f := range c.Frames[:min(len(c.Frames), innerCalls)] {
		if i == 0 || !f.Interrupted() || c.Frames[i-1].Inlined() {
			continue
		}
		if info := savedFault(c.Frames[i-1], f); info != nil {
			name := arch.SignalName(info.Number)
			c.Note("handler", true, fmt.Sprintf("the program died of %s inside its own handler of %s; this report is on that fault", *c.Signal, name),
				fmt.Sprintf("%s was called by a signal frame, which records the fault", cmp.Or(c.Frames[max(i-2, 0)].Name(), "the handler")))
			c.info, c.Signal = info, &name
			c.focus(c.Frames[i:])
			return
		}
	}
}

// afterHandler is for a handler that raised its own signal while that was blocked. It arrives once the handler has returned to the fault.
func (c *Case) afterHandler() {
	f := c.Frames[0]
	if c.fromProcessor() || inSystemCall(f) {
		return
	}
	e := decode(f)
	sp, _ := register(f, "sp")
	bad := !c.executable(f.PC()) || e.jump != nil && !c.executable(*e.jump) || !c.writable(sp-1) || slices.ContainsFunc(e.accesses, func(a access) bool { return !c.writable(a.addr) })
	if n := c.info.Number; (n == arch.SIGSEGV || n == arch.SIGBUS) && bad || n == arch.SIGFPE && e.divisor != nil && *e.divisor == 0 || n == arch.SIGILL && e.traps {
		c.Note("handler", true, fmt.Sprintf("the program raised %s again from its own handler; this report is on the fault", *c.Signal),
			"it sent the signal to itself, which arrived at an instruction that faults")
		c.info = &target.Siginfo{Number: c.info.Number}
	}
}
