// Package repl is the read-eval-print loop, on a terminal or over piped input.
//
// The interpreter and its tracees stay on the caller's goroutine. Only the
// wait for a line is elsewhere, so that a signal can end it.
package repl

import (
	"errors"
	"io"
	"regexp"
	"strings"
	"sync"

	"github.com/cqct/cqct/internal/builtin/command"
	"github.com/cqct/cqct/internal/lang/format"
	"github.com/cqct/cqct/internal/lang/interp"
	"github.com/cqct/cqct/internal/lang/syntax"
	"github.com/cqct/cqct/internal/suggest"
)

// A Loop reads statements from standard input and runs them.
type Loop struct {
	Interp *interp.Interp

	// Report shows an error to the user.
	Report func(error)

	// Ending reports whether the last interrupt should end the loop, and not just a statement.
	Ending func() bool

	in    *input
	lines int // read so far
}

// ErrFailed is the result of piped input in which a statement failed. That has been reported.
var ErrFailed = errors.New("a statement failed")

// Run loops until the input ends or a statement exits. A statement may call it again.
func (l *Loop) Run() error {
	if l.in == nil {
		l.in = openInput(l.Interp, l.Ending, l.Report)
		l.Interp.Defer(l.in.close)
		if err := command.Of(l.Interp).Start(); err != nil {
			l.Report(err)
		}
	}
	var result error
	for {
		run, err := l.read()
		if errors.Is(err, io.EOF) {
			return result
		} else if err != nil {
			return err
		}
		err = run()
		_, mistake := errors.AsType[*interp.Error](err)
		exit, exiting := errors.AsType[*interp.Exit](err)
		switch {
		case err == nil, exiting && exit.Reset:
		case errors.Is(err, command.ErrPaused) && !l.Ending():
		case l.Ending(), interp.Unwinding(err) && !mistake:
			return err
		default:
			if flushErr := l.in.freshLine(errors.Is(err, interp.ErrInterrupted)); flushErr != nil {
				return flushErr
			}
			if l.Report(err); !l.in.terminal {
				result = ErrFailed
			}
		}
	}
}

// Eval runs code that a person typed. It forgives a missing final semicolon,
// and shows the value unless that is nil or the code printed something itself.
func Eval(m *interp.Interp, source *syntax.Source) error {
	outer := m.Printed
	m.Printed = false
	defer func() { m.Printed = m.Printed || outer }()
	v, err := m.Run(source, true)
	if err != nil {
		return err
	}
	return format.ShowResult(m, v)
}

// longStatement is the size past which a statement is not parsed again after every line.
const longStatement = 8 << 10

// statement returns what runs some Cinquecento. If that fails and looks like a command, the error says so.
func (l *Loop) statement(source *syntax.Source) func() error {
	return func() error {
		commands := command.Of(l.Interp)
		commands.Forget()
		err := Eval(l.Interp, source)
		commands.Stopped()
		return Advise(commands, strings.TrimSpace(string(source.Text)), err)
	}
}

// Advise gives the error of a line of Cinquecento a better hint, if the line may have been meant as a command or as plain C.
func Advise(commands *command.Session, line string, err error) error {
	e, ok := errors.AsType[*interp.Error](err)
	if !ok || len(e.Stack) > 1 || strings.Contains(line, "\n") {
		return err
	}
	hint := commands.Hint(line)
	if hint == "" {
		return err
	}
	return &interp.Error{Msg: e.Msg, Stack: e.Stack, Cause: suggest.Text(err, hint)}
}

// read returns what runs the next command; or the next lines that are whole statements, or that no more text could mend.
func (l *Loop) read() (func() error, error) {
	commands := command.Of(l.Interp)
	var text []byte
	var first, parsed, depth int
	source := func() *syntax.Source { return &syntax.Source{Name: "<stdin>", Dir: ".", Text: text, LineShift: first} }
	for {
		prompt := "... "
		if text == nil {
			prompt, first, parsed, depth = "cqct> ", l.lines, 0, 0
		}
		line, err := l.in.line(prompt)
		switch {
		case errors.Is(err, errCancelled):
			text = nil
			continue
		case errors.Is(err, io.EOF) && text != nil:
			return l.statement(source()), nil
		case err != nil:
			return nil, err
		}
		l.lines++
		if l.lines == 1 {
			line = strings.TrimPrefix(line, "\ufeff")
		}
		if text == nil && commands.IsComment(line) {
			continue
		}
		if text == nil && strings.TrimSpace(line) == "" {
			if line = commands.Again(); line == "" {
				continue
			}
		}
		if text == nil && commands.IsCommand(line) {
			return func() error { return commands.Run(line) }, nil
		}
		if l.lines == 1 && strings.HasPrefix(line, "#!/") {
			continue
		}
		text = append(append(text, line...), '\n')
		depth += nesting(line)
		if len(text) > longStatement && len(text) < 2*parsed && depth > 0 {
			continue
		}
		if parsed = len(text); !l.continues(source()) {
			return l.statement(source()), nil
		}
	}
}

// nesting estimates how many more brackets a line opens than it closes.
func nesting(line string) (n int) {
	for _, pair := range []string{"()", "[]", "{}"} {
		n += strings.Count(line, pair[:1]) - strings.Count(line, pair[1:])
	}
	return n
}

// continues reports whether the next line belongs to the same statement.
func (l *Loop) continues(source *syntax.Source) bool {
	unit, err := l.Interp.Parse(source, syntax.Options{Forgiving: true})
	if err != nil {
		e, ok := errors.AsType[*syntax.Error](err)
		return ok && e.Incomplete
	}
	var last *syntax.Node
	for statement := range unit.Items() {
		last = statement
	}
	next := l.in.upcoming()
	if last.Is(syntax.Mcall) {
		return last.Kid[2] == nil && strings.HasPrefix(next, "{")
	}
	return last != nil && startsElse().MatchString(next)
}

var startsElse = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^else\b`)
})
