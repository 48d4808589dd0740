package triage

import (
	"slices"
	"strings"

	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/debuginfo"
)

// A panicKind is what a function of a language's runtime says of the panic that it raises.
type panicKind struct{ function, cause, text string }

// panicKinds are known by how the function's own name starts.
var panicKinds = []panicKind{
	{"panic_bounds_check", Abort, "index out of bounds"},
	{"slice_", Abort, "a slice's range is out of bounds"},
	{"unwrap_failed", Abort, "unwrap of None or Err"},
	{"expect_failed", Abort, "expect of None"},
	{"assert_failed", Assertion, "an assertion failed"},
	{"panic_const_div_by_zero", DivideByZero, "division by zero"},
	{"panic_const_rem_by_zero", DivideByZero, "division by zero"},
	{"panic_const_", Abort, "arithmetic overflow"},
	{"panic_null_pointer_dereference", NullDereference, "a null pointer was followed"},
	{"panic_already_", Abort, "a RefCell is already borrowed"},

	{"runtime.panicmemAddr", WildPointer, "a bad pointer was followed"},
	{"runtime.panicmem", NullDereference, "a nil pointer was followed"},
	{"runtime.panicdivide", DivideByZero, "division by zero"},
	{"runtime.panicBounds", Abort, "index out of range"},
	{"runtime.goPanicIndex", Abort, "index out of range"},
	{"runtime.goPanicSlice", Abort, "slice bounds out of range"},
	{"runtime.panicdottype", Abort, "a type assertion failed"},
	{"runtime.mapassign", Abort, "a map could not be assigned to"},
	{"runtime.checkdead", Deadlock, "all goroutines are asleep"},
	{"runtime.newstack", StackOverflow, "a goroutine's stack overflowed"},
}

// goDeaths are the functions by which Go ends a program. Rust has one for every panic, even one that will be caught.
var goDeaths = []string{"runtime.fatalpanic", "runtime.fatalthrow"}

const rustPanic = "rust_panic"

// rustStatus is the exit status of a program of Rust whose main thread has panicked.
const rustStatus = 101

// ownName returns a function's name without Rust's modules and type arguments.
func ownName(f *control.Frame) string {
	name := f.Name()
	if !strings.HasPrefix(name, "<") {
		name, _, _ = strings.Cut(name, "<")
	}
	name = strings.TrimSuffix(name, "::")
	return name[strings.LastIndex(name, ":")+1:]
}

func isGo(m *debuginfo.Module) bool {
	return m != nil && m.File != nil && m.File.Section(".go.buildinfo") != nil
}

func isRust(m *debuginfo.Module) bool {
	return m != nil && m.File != nil && m.File.Named("rust_eh_personality") != nil
}

// inRuntime reports whether a frame is in the standard library of Rust or the runtime of Go, which are linked into their programs.
func inRuntime(f *control.Frame) bool {
	starts := func(text string, prefixes ...string) bool {
		return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(text, prefix) })
	}
	path, line := f.Line()
	switch {
	case isGo(f.Module):
		return starts(f.Name(), "runtime.", "internal/", "sync.")
	case line != 0 && f.Function().IsRust():
		return starts(path, "/rustc/", "/rust/deps/") || strings.Contains(path, "/lib/rustlib/")
	}
	return isRust(f.Module) && starts(strings.TrimPrefix(f.Name(), "<"), "std::", "core::", "alloc::", "__rust", "rust_")
}

// examinePanic diagnoses a stack on which Rust or Go is raising a panic, and reports whether it is one.
func (c *Case) examinePanic(frames []*control.Frame) bool {
	frames = frames[:min(len(frames), innerCalls)]
	raiser := slices.IndexFunc(frames, func(f *control.Frame) bool {
		return ownName(f) == rustPanic || ownName(f) == "panic_with_hook" || ownName(f) == "rust_panic_with_hook" || slices.Contains(goDeaths, f.Name())
	})
	if raiser < 0 {
		return false
	}
	c.focus(frames[raiser:])
	what := "a panic"
	if frames[raiser].Name() == "runtime.fatalthrow" {
		what = "a fatal error of Go's runtime"
	}
	cause := Abort
	for _, f := range c.Frames {
		if f == c.Own && inRuntime(f) {
			continue
		} else if f == c.Own {
			break
		}
		if i := slices.IndexFunc(panicKinds, func(k panicKind) bool { return strings.HasPrefix(ownName(f), k.function) }); i >= 0 {
			cause, what = panicKinds[i].cause, what+" ("+panicKinds[i].text+")"
			break
		}
	}
	if c.Own != nil && inRuntime(c.Own) {
		c.Own = nil
	}
	c.conclude(cause, "%s", what)
	c.Note("panic", true, "the program panicked, and its message went to standard error", "the stack has "+frames[raiser].Name())
	return true
}

// panics are those of Rust that a program has raised in a run.
type panics struct {
	early []*Report // the first few
	main  *Report   // the latest in the main thread

	// The program's main has returned after all; or, with no such return, the runtime's has.
	recovered, escaped bool

	traps   []*control.Breakpoint
	trapped bool // some of those are at these returns
}

// rustMain is the runtime's function that calls the program's main, and is never inlined.
const rustMain = "__rust_begin_short_backtrace"

// trapReturns finds out, from the first panic of the main thread on, how that thread ends. A panic ends the program only if
// it unwinds past rustMain, and the main of C then returns. Any other way to the same status is the program's own.
func (p *panics) trapReturns(f *control.Frame) error {
	p.trapped = true
	t, returns := f.Target, map[*bool]uint64{}
	for ; f != nil; f, _ = f.Caller() { // as far as it can be unwound
		caller, _ := f.Caller() // likewise
		if caller == nil || f.Inlined() || f.Module == nil {
			continue
		}
		switch s := f.Module.SymbolAt(f.PC() - 1); {
		case s == nil:
		case s.Name == "main":
			returns[&p.escaped] = caller.PC()
		case strings.Contains(s.Name, rustMain):
			returns[&p.recovered] = caller.PC()
		}
	}
	for flag, pc := range returns {
		err := p.trap(t, pc, func(*control.Frame) error {
			*flag = true
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (p *panics) trap(t *control.Target, addr uint64, handler control.Handler) error {
	b, err := t.At(*hex(addr), handler)
	if err == nil {
		p.traps = append(p.traps, b)
	}
	return err
}

// catchPanics makes a program of Go stop before it dies, and keeps a report on each panic of Rust, whose stack will be gone by the end.
func catchPanics(t *control.Target, seen *panics) error {
	const kept = 4
	exe := t.Program.Modules()[0]
	handlers := map[uint64]control.Handler{}
	for _, name := range goDeaths {
		if isGo(exe) && exe.File.Named(name) != nil {
			handlers[exe.File.Named(name)[0].Addr] = nil
		}
	}
	note := func(f *control.Frame) error {
		inMain := f.Thread == t.Process.Threads()[0]
		if !inMain && len(seen.early) == kept {
			return nil
		}
		c, err := Examine(t)
		if err != nil {
			return err
		}
		if len(seen.early) < kept {
			seen.early = append(seen.early, &c.Report)
		}
		if inMain {
			seen.main = &c.Report
		}
		if inMain && !seen.trapped {
			return seen.trapReturns(f)
		}
		return nil
	}
	if isRust(exe) {
		for _, s := range exe.File.Symbols() {
			if s.IsFunc() && (s.Name == rustPanic || strings.HasSuffix(s.Name, "10"+rustPanic)) {
				handlers[s.Addr] = note
			}
		}
	}
	for addr, handler := range handlers {
		if err := seen.trap(t, addr+exe.Bias, handler); err != nil {
			return err
		}
	}
	return nil
}

// explain returns the report on the panic that ended a program, or else the given one. It lists the other panics there.
func (p *panics) explain(end control.Event, r *Report) *Report {
	if end.Kind == control.Exited && end.Status == rustStatus && p.escaped && !p.recovered {
		r = p.main
	}
	for _, other := range p.early {
		if other != r {
			r.Findings = append(r.Findings, Finding{"panic", "earlier there was " + other.Summary, "it was caught, or ended only its thread", true})
		}
	}
	return r
}
