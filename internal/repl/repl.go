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

	"github.com/cqct/cqct/internal/lang/format"
	"github.com/cqct/cqct/internal/lang/interp"
	"github.com/cqct/cqct/internal/lang/syntax"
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
	}
	var result error
	for {
		source, err := l.read()
		if errors.Is(err, io.EOF) {
			return result
		} else if err != nil {
			return err
		}
		err = Eval(l.Interp, source)
		_, mistake := errors.AsType[*interp.Error](err)
		exit, exiting := errors.AsType[*interp.Exit](err)
		switch {
		case err == nil, exiting && exit.Reset:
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

// read returns the next lines that are whole statements, or that no more text could mend.
func (l *Loop) read() (*syntax.Source, error) {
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
			return source(), nil
		case err != nil:
			return nil, err
		}
		if l.lines++; text == nil && strings.TrimSpace(line) == "" {
			continue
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
			return source(), nil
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
