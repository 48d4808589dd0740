package repl

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/peterh/liner"

	"github.com/cqct/cqct/internal/lang/interp"
	"github.com/cqct/cqct/internal/show"
)

// errCancelled is Ctrl-C at the prompt.
var errCancelled = liner.ErrPromptAborted

// OnTerminal reports whether standard input is a terminal.
func OnTerminal() bool { return show.IsTerminal(os.Stdin) }

// An input is standard input, line by line.
type input struct {
	m        *interp.Interp
	ending   func() bool
	terminal bool
	out      *lineEnds

	plain *bufio.Reader // unless there is an editor

	// The terminal is in the editor's mode only at the prompt: statements and
	// launched programs find it as the shell left it.
	editor         *liner.State
	shell, editing liner.ModeApplier
	history        *history

	reading chan reply  // not nil while a goroutine waits for a line
	calls   chan func() // what that goroutine wants done with the interpreter
}

type reply struct {
	line string
	err  error
}

// lineEnds is a writer that knows whether it is in the middle of a line.
type lineEnds struct {
	io.Writer
	open bool
}

func (w *lineEnds) Write(p []byte) (int, error) {
	if len(p) > 0 {
		w.open = p[len(p)-1] != '\n'
	}
	return w.Writer.Write(p)
}

func openInput(m *interp.Interp, ending func() bool, report func(error)) *input {
	in := &input{m: m, ending: ending, terminal: OnTerminal(), out: &lineEnds{Writer: m.Config.Stdout}, calls: make(chan func())}
	if m.Out.Flush() == nil {
		m.Out.Reset(in.out)
	}
	shell, err := liner.TerminalMode()
	if err != nil || !show.IsTerminal(os.Stdout) {
		in.plain = bufio.NewReaderSize(os.Stdin, 1<<20)
		return in
	}
	in.shell, in.editing, in.editor = shell, shell, liner.NewLiner()
	if mode, err := liner.TerminalMode(); err == nil {
		in.editing = mode
	}
	in.editor.SetCtrlCAborts(true)
	in.editor.SetMultiLineMode(true)
	in.editor.SetTabCompletionStyle(liner.TabPrints)
	in.editor.SetWordCompleter(in.complete)
	in.history = &history{report: report}
	for _, line := range in.history.load() {
		in.editor.AppendHistory(line)
	}
	return in
}

func (in *input) close() {
	if in.editor != nil {
		_ = in.editor.Close() // a terminal that has hung up has no mode to restore
	}
}

// complete runs on the editor's goroutine.
func (in *input) complete(line string, pos int) (head string, words []string, tail string) {
	runes, done := []rune(line), make(chan struct{})
	in.calls <- func() {
		defer close(done)
		head, words = Complete(in.m, string(runes[:pos]))
	}
	<-done
	return head, words, string(runes[pos:])
}

// freshLine flushes the output and, on a terminal, ends an unfinished line or the echo of a Ctrl-C.
func (in *input) freshLine(interrupted bool) error {
	err := in.m.Out.Flush()
	if in.terminal && (in.out.open || interrupted) {
		in.m.Warn("\n")
		in.out.open = false
	}
	return err
}

// line prompts for a line, and returns it without its end.
func (in *input) line(prompt string) (string, error) {
	// The mode comes first, so that keys pressed on seeing a result reach the editor.
	if in.editor != nil && in.reading == nil {
		if err := in.editing.ApplyMode(); err != nil {
			return "", fmt.Errorf("cannot set up the terminal: %w", err)
		}
	}
	if err := in.freshLine(false); err != nil {
		return "", err
	}
	if in.reading == nil {
		reading := make(chan reply, 1)
		in.reading = reading
		go func() { reading <- in.read(prompt) }()
	}
	r, interrupted := in.wait()
	if interrupted || in.ending() {
		if in.ending() {
			return "", interp.ErrInterrupted
		}
		_ = in.m.Poll() // there is no statement for this interrupt to stop
		return "", errCancelled
	}
	if in.reading = nil; in.editor != nil {
		r.err = errors.Join(r.err, in.shell.ApplyMode())
		if strings.TrimSpace(r.line) != "" {
			in.editor.AppendHistory(r.line)
			in.history.add(r.line)
		}
	}
	if in.terminal && errors.Is(r.err, io.EOF) {
		in.m.Warn("\n")
	}
	return r.line, r.err
}

// wait serves the reading goroutine until it has a line or an interrupt comes.
func (in *input) wait() (r reply, interrupted bool) {
	woken := make(chan struct{}, 1)
	in.m.Blocking(func() {
		select {
		case woken <- struct{}{}:
		default:
		}
	}, func() {
		for {
			select {
			case call := <-in.calls:
				call()
			case r = <-in.reading:
				return
			case <-woken:
				interrupted = true
				return
			}
		}
	})
	return r, interrupted
}

func (in *input) read(prompt string) reply {
	if in.editor != nil {
		line, err := in.editor.Prompt(prompt)
		return reply{line, err}
	}
	if in.terminal {
		fmt.Fprint(os.Stderr, prompt)
	}
	line, err := in.plain.ReadString('\n')
	if line != "" {
		err = nil
	}
	return reply{strings.TrimSuffix(strings.TrimSuffix(line, "\n"), "\r"), err}
}

// upcoming returns the start of the next text, if that has already arrived through a pipe.
func (in *input) upcoming() string {
	if in.plain == nil {
		return ""
	}
	text, _ := in.plain.Peek(in.plain.Buffered())
	for text = bytes.TrimLeft(text, " \t\r\n"); bytes.HasPrefix(text, []byte("//")); text = bytes.TrimLeft(text, " \t\r\n") {
		_, text, _ = bytes.Cut(text, []byte("\n"))
	}
	return string(text[:min(len(text), 16)])
}
