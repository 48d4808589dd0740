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

// A Raised is the Cause of an error that the script raised itself, by error or assert.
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
	ErrOverflow    = errors.New("stack overflow")
	ErrBudget      = errors.New("the step budget is used up")
)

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
	m.raising++
	_, out := m.Call(handler, value.String(err.Error()))
	if m.raising--; m.raising == 0 && len(m.stack) > MaxStack {
		m.stack = m.stack[:MaxStack]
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
	frames []Frame
	cut    int
}

func (t *tracer) add(c *closure, ip *instr) {
	p := c.proto
	if len(p.Code) == 0 {
		return
	}
	if len(t.frames) == 2*traceEnds {
		t.frames = slices.Delete(t.frames, traceEnds, traceEnds+1)
		t.cut++
	}
	t.frames = append(t.frames, Frame{p.Name, p.Code[max(p.pc(ip)-1, 0)].Pos})
}

// Trace returns the script's frames, innermost first, and how many were left out of the middle.
func (m *Interp) Trace() (frames []Frame, cut int) {
	var t tracer
	base, ip := m.base, m.ip
	for l := m.level; l != nil; l, base, ip = l.outer, l.base, l.ip {
		for m.stack[base-1].P != &m.gate.Header {
			t.add((*closure)(unsafe.Pointer(m.stack[base-1].P)), ip)
			word := m.stack[base-1].N
			if word&marked != 0 {
				word = m.marks[word&^marked].word
			}
			base, ip = m.caller(base, word)
		}
	}
	return t.frames, t.cut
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
	return t.frames, true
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
