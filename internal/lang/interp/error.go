package interp

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unsafe"

	"github.com/cqct/cqct/internal/lang/compile"
	"github.com/cqct/cqct/internal/lang/syntax"
	"github.com/cqct/cqct/internal/lang/value"
	"github.com/cqct/cqct/internal/show"
	"github.com/cqct/cqct/internal/suggest"
)

// An Error is an error that the script did not catch.
type Error struct {
	Msg   string
	Cause error   // what was raised
	Stack []Frame // innermost first
	Cut   int     // frames left out of the middle of Stack
}

// A Frame is a function of the script and the place that it has reached.
type Frame struct {
	Name string
	Pos  syntax.Pos
}

func (e *Error) Error() string { return e.Msg }
func (e *Error) Unwrap() error { return e.Cause }

// A Raised is the Cause of an error that the script raised itself, by error or assert, or of a built-in's finding that a structure is damaged.
type Raised string

func (r Raised) Error() string { return string(r) }

// An Exit ends the script on its own request.
type Exit struct {
	Status int

	// Reset says that only the computation is abandoned: an interactive loop goes on.
	Reset bool
}

func (e *Exit) Error() string { return fmt.Sprintf("exit status %d", e.Status) }

// The causes of an Error that no script can catch.
var (
	ErrInterrupted = errors.New("interrupted")
	ErrBudget      = errors.New("the step budget is used up")
)

// ErrOverflow is in the error for recursion past a limit.
var ErrOverflow = errors.New("stack overflow")

// Unwinding reports whether err is on its way out of the script: an *Error,
// an *Exit or a jump to a continuation. Any other error has yet to be raised.
func Unwinding(err error) bool {
	for ; err != nil; err = errors.Unwrap(err) {
		switch err.(type) { //nolint:errorlint // this is the loop that errors.As would run three times
		case *Error, *Exit, *escape:
			return true
		}
	}
	return false
}

// DefaultErrorHandler is the first value of errorhandler.
var DefaultErrorHandler = Def("errorhandler(message: string)",
	"A variable. Every error calls its value with the message, at the point of the error. "+
		"A handler must leave by a continuation or by exit. The default ends the script with status 1.",
	`callcc(@lambda(k) { errorhandler = k; 1 / 0; }) => "divide by zero"`,
	func(c *Call) (Value, error) { return value.Nil, c.fatal(Raised(c.String(0))) })

// DefaultInterruptHandler is the first value of interrupthandler.
var DefaultInterruptHandler = Def("interrupthandler()",
	"A variable. Its value is called on Ctrl-C. The default abandons the script; if another returns, the script goes on.",
	`isprocedure(interrupthandler) => 1`,
	func(c *Call) (Value, error) { return value.Nil, c.fatal(ErrInterrupted) })

// fatal returns err as an uncaught error, raised here.
func (m *Interp) fatal(err error) *Error {
	e := &Error{Msg: err.Error(), Cause: err}
	e.Stack, e.Cut = m.Trace()
	if s, ok := errors.AsType[*syntax.Error](err); ok && s.Error() == e.Msg {
		e.Msg, e.Stack = s.Msg, append([]Frame{{Pos: s.Pos}}, e.Stack...)
	}
	return e
}

// raise calls the error handler. The result is Unwinding.
func (m *Interp) raise(err error) error {
	handler := m.errorHandler.Global
	if handler.P == DefaultErrorHandler.Value().P || !handler.IsProc() || m.raising > 64 {
		return m.fatal(err)
	}
	size := len(m.stack)
	m.raising++
	m.raised = err
	_, out := m.Call(handler, value.String(err.Error()))
	if m.raising--; m.raising == 0 && cap(m.stack) == size+reserve {
		m.stack = m.stack[:size] // the reserve is for the next handler too
	}
	if !Unwinding(out) {
		return m.fatal(fmt.Errorf("error handler returned: %w", err))
	}
	return out
}

func (m *Interp) unbound(name string) error {
	return suggest.With(errors.New(compile.UnboundReference+name), func() string {
		for _, g := range m.Globals() {
			if names := m.Intern(g).Global.Names(); names != nil && stable(names) {
				if s, _ := names.LookSym(name); s != nil {
					return fmt.Sprintf("did you mean %s`%s?", g, name)
				}
			}
		}
		return suggest.DidYouMean(name, slices.Values(m.Globals()))
	})
}

// traceEnds is how many frames of a long stack are kept at each end.
const traceEnds = 10

// A tracer collects frames, innermost first.
type tracer struct {
	ends  [2 * traceEnds]waiting // the first frames, and then a ring of the last
	count int
}

// waiting is a function and the instruction at which it will go on.
type waiting struct {
	proto *proto
	ip    *instr
}

func (t *tracer) add(c *closure, ip *instr) {
	if len(c.proto.Code) > 0 {
		*t.at(t.count) = waiting{c.proto, ip}
		t.count++
	}
}

func (t *tracer) at(i int) *waiting {
	if i < traceEnds {
		return &t.ends[i]
	}
	return &t.ends[traceEnds+i%traceEnds]
}

// frames returns those at both ends, and how many lie between.
func (t *tracer) frames() (frames []Frame, cut int) {
	cut = max(t.count-len(t.ends), 0)
	for i := 0; i < t.count; i++ {
		if i == traceEnds {
			i += cut
		}
		p := t.at(i).proto
		frames = append(frames, Frame{p.Name, p.Code[max(p.pc(t.at(i).ip)-1, 0)].Pos})
	}
	return frames, cut
}

// Trace returns the script's frames, innermost first, and how many were left out of the middle.
func (m *Interp) Trace() (frames []Frame, cut int) {
	var t tracer
	base, ip := m.base, m.ip
	for l := m.level; l != nil; l, base, ip = l.outer, l.base, l.ip {
		for c, ip := range m.frames(base, ip) {
			t.add(c, ip)
		}
	}
	return t.frames()
}

// ContinuationTrace is Trace for the frames of k. It fails if k is not a continuation.
func ContinuationTrace(k Value) (frames []Frame, ok bool) {
	if k.Kind() != value.KNative || (*native)(unsafe.Pointer(k.P)).continuation == nil {
		return nil, false
	}
	var t tracer
	for f := (*native)(unsafe.Pointer(k.P)).continuation.top; f != nil; f = f.caller {
		t.add((*closure)(unsafe.Pointer(f.regs[0].P)), f.ip)
	}
	frames, _ = t.frames()
	return frames, true
}

// Report returns the error as a person should see it: its position and
// message, the source line, any advice, and the script's stack.
func (e *Error) Report() string {
	var b strings.Builder
	msg := show.Safe(strings.TrimSuffix(e.Msg, "\n"))
	if len(e.Stack) == 0 {
		fmt.Fprintf(&b, "cqct: %s\n", msg)
	} else {
		// The line to look at is the user's own, not one inside a module.
		at := e.Stack[max(0, slices.IndexFunc(e.Stack, func(f Frame) bool { return !strings.HasPrefix(f.Pos.File(), modulesDir) }))].Pos
		fmt.Fprintf(&b, "%s: %s\n%s", at, msg, excerpt(at))
	}
	hint := suggest.Hint(e.Cause)
	if s, ok := errors.AsType[*syntax.Error](e.Cause); ok && hint == "" {
		hint = s.Hint
	}
	if hint != "" {
		fmt.Fprintf(&b, "hint: %s\n", show.Safe(hint))
	}
	for i, f := range e.Stack {
		if i == traceEnds && e.Cut > 0 {
			fmt.Fprintf(&b, "  ... %d more calls ...\n", e.Cut)
		}
		if f.Name != "" && len(e.Stack) > 1 {
			fmt.Fprintf(&b, "  in %s at %s\n", f.Name, f.Pos)
		}
	}
	return b.String()
}

// excerpt returns the line at p, or the part of a long one around p, and a caret under p.
func excerpt(p syntax.Pos) string {
	line, column := []rune(strings.ReplaceAll(p.LineText(), "\t", " ")), p.Column()-1
	if len(line) == 0 {
		return ""
	}
	from := max(0, column-80)
	for from < min(column, len(line)) && line[from] == ' ' {
		from++
	}
	text := string(line[min(from, len(line)):min(len(line), column+80)])
	return fmt.Sprintf("    %s\n    %*s\n", show.Safe(text), column-from+1, "^")
}
