// Package console is the automata debugger's front end for a terminal.
package console

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"

	"github.com/peterh/liner"

	"github.com/cqct/cqct/internal/automata"
	"github.com/cqct/cqct/internal/automata/debugger"
	"github.com/cqct/cqct/internal/show"
	"github.com/cqct/cqct/internal/suggest"
)

type console struct {
	*debugger.Session
	out *bufio.Writer
	ctx context.Context
}

// ErrFailed says that a command which was not typed at a terminal failed, and has said why.
var ErrFailed = errors.New("a command failed")

// Run takes commands from stdin until it ends. Ctrl-C ends the one that is running.
func Run(s *debugger.Session) error {
	c := &console{Session: s, out: bufio.NewWriter(os.Stdout)}
	lines := bufio.NewScanner(os.Stdin)
	read := func() (string, error) {
		switch {
		case lines.Scan():
			return strings.TrimPrefix(lines.Text(), "\ufeff"), nil
		case lines.Err() != nil:
			return "", fmt.Errorf("cannot read a command: %w", lines.Err())
		}
		return "", io.EOF
	}
	typed := show.IsTerminal(os.Stdin) && show.IsTerminal(os.Stdout)
	if typed {
		editor := liner.NewLiner()
		defer func() { _ = editor.Close() }()
		editor.SetCompleter(func(line string) []string {
			return slices.DeleteFunc(names(), func(name string) bool { return !strings.HasPrefix(name, line) })
		})
		read = func() (string, error) {
			line, err := editor.Prompt(fmt.Sprintf("(@%d) ", c.Offset()))
			if line != "" {
				editor.AppendHistory(line)
			}
			return line, err
		}
		fmt.Printf("%s on %s, %s. Type help for the commands; an empty line repeats the last.\n", s.Program.File, s.Input, automata.Quantity(s.Size, "byte"))
	}
	var result error
	for last := ""; ; {
		line, err := read()
		if line = strings.TrimSpace(line); errors.Is(err, io.EOF) || slices.Contains([]string{"quit", "q", "exit"}, strings.ToLower(line)) {
			return result
		} else if err != nil {
			return err
		}
		if line == "" && typed {
			line = last
		}
		last, err = line, c.do(line)
		if err := c.out.Flush(); err != nil {
			return err
		}
		if errors.Is(err, context.Canceled) {
			err = fmt.Errorf("interrupted; still at offset %d", c.Offset())
		}
		if err != nil {
			fmt.Fprintln(os.Stderr, strings.TrimSpace("error: "+err.Error()+"\n"+suggest.Hint(err)))
			if !typed {
				result = ErrFailed
			}
		}
	}
}

func names() (all []string) {
	for _, c := range commands() {
		all = append(all, strings.Fields(c.usage)[0])
	}
	return all
}

func (c *console) do(line string) error {
	if line == "" || line[0] == '#' {
		return nil
	}
	name := strings.Fields(line)[0]
	for _, command := range commands() {
		if strings.EqualFold(name, strings.Fields(command.usage)[0]) || strings.EqualFold(name, command.short) {
			ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
			defer stop()
			c.ctx = ctx
			return command.run(c, strings.TrimSpace(line[len(name):]))
		}
	}
	return suggest.Name(fmt.Errorf("there is no command %q; help lists them", name), name, slices.Values(names()))
}

func (c *console) printf(format string, args ...any) { _, _ = fmt.Fprintf(c.out, format, args...) }
