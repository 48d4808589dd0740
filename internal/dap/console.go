package dap

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"unicode/utf16"

	"github.com/google/go-dap"

	"github.com/cqct/cqct/internal/builtin/command"
	"github.com/cqct/cqct/internal/cexpr"
	"github.com/cqct/cqct/internal/lang/format"
	"github.com/cqct/cqct/internal/lang/syntax"
	"github.com/cqct/cqct/internal/repl"
	"github.com/cqct/cqct/internal/suggest"
)

// choose gives the console the editor's frame, or with 0 the user's own. Until the editor picks another, up and down count.
func (p *process) choose(frameID int) (call, error) {
	f, err := p.s.frame(frameID)
	if err != nil {
		return call{}, err
	}
	c := f.(call)
	if frameID != p.chosen || p.chosenAt == nil || p.chosenAt.Valid() != nil {
		p.chosen, p.chosenAt = frameID, c.Frame
		command.Of(p.s.m).Select(c.Frame, c.level)
	}
	return c, nil
}

// console runs a command or Cinquecento. If that moves the target, the editor is told of the new stop.
func (p *process) console(args dap.EvaluateArguments) (any, error) {
	f, err := p.choose(args.FrameId)
	if err != nil {
		return nil, err
	}
	m, result, paused := p.s.m, "", false
	p.hits = nil
	p.s.inbox.during(true, func(ctx context.Context) {
		paused = whenDone(ctx, m.Interrupt, func() { result, err = p.enter(args.Expression) })
		if paused {
			_ = m.Poll() // takes an interrupt that came too late
		}
	})
	err = errors.Join(err, m.Out.Flush())
	if f.Valid() == nil && p.Ended() == nil {
		if p.s.refreshes {
			p.s.then(func() { p.s.event("invalidated", dap.InvalidatedEventBody{Areas: []dap.InvalidatedAreas{"variables"}}) })
		}
		return dap.EvaluateResponseBody{Result: result}, err
	}
	p.s.then(func() {
		at := p.here()
		if paused {
			at.Reason = "pause"
		} else if p.hits != nil && !at.over {
			at.hit(p.hits)
		}
		p.s.announce(at)
	})
	return dap.EvaluateResponseBody{Result: result}, err
}

// enter runs what was typed at the console, and returns the answer.
func (p *process) enter(line string) (string, error) {
	m, commands := p.s.m, command.Of(p.s.m)
	if commands.IsCommand(line) {
		return p.command(line)
	}
	source := &syntax.Source{Name: "<console>", Dir: ".", Text: []byte(line)}
	if name := p.assigned(source); name != "" {
		if _, err := cexpr.Compile(line, commands.Scope()); err != nil || commands.IsUsers(name) {
			return "", suggest.Text(fmt.Errorf("%s is a variable of the program's, and this would set one of the console's", name),
				fmt.Sprintf("write set var %s = ..., or frame`%[1]s = ...", name))
		}
		return p.command("output " + line)
	}
	m.Printed = false
	v, err := m.Run(source, true)
	if err != nil || v.IsNil() || m.Printed {
		return "", repl.Advise(commands, line, err)
	}
	return format.Show(m, v, format.DefaultFollow)
}

// command runs one, and returns what it printed. If it fails, that goes to the console as output.
func (p *process) command(line string) (string, error) {
	m := p.s.m
	if err := m.Out.Flush(); err != nil {
		return "", err
	}
	var text strings.Builder
	m.Out.Reset(&text)
	err := command.Of(m).Run(line)
	_ = m.Out.Flush() // it cannot fail
	m.Out.Reset(m.Config.Stdout)
	if err == nil || errors.Is(err, command.ErrPaused) {
		return strings.Trim(text.String(), "\n"), nil
	}
	if text.Len() > 0 {
		p.s.print("console", text.String())
	}
	return "", err
}

// assigned returns a variable of the program's to which, or to a part of which, some Cinquecento assigns as if it were its own; or "".
func (p *process) assigned(source *syntax.Source) string {
	unit, err := p.s.m.Parse(source, syntax.Options{Forgiving: true})
	if err != nil {
		return ""
	}
	commands := command.Of(p.s.m)
	for pending := []*syntax.Node{unit}; len(pending) > 0; pending = pending[1:] {
		n := pending[0]
		if n == nil || n.Is(syntax.Lambda) || n.Is(syntax.Define) { // those have variables of their own
			continue
		}
		pending = append(pending, n.Kid[:]...)
		if !n.Kind.Assigns() {
			continue
		}
		root := n.Kid[0]
		for root.Is(syntax.Dot) || root.Is(syntax.Arrow) || root.Is(syntax.Aref) || root.Is(syntax.Deref) {
			root = root.Kid[0]
		}
		if root.Is(syntax.ID) && commands.IsPrograms(root.Name()) && (root == n.Kid[0] || !commands.IsUsers(root.Name())) {
			return root.Name()
		}
	}
	return ""
}

func (s *session) completions(args dap.CompletionsArguments) (any, error) {
	items := []dap.CompletionItem{}
	if p, ok := s.debuggee.(*process); ok {
		if _, err := p.choose(args.FrameId); err != nil {
			return nil, err
		}
		units := utf16.Encode([]rune(args.Text))
		_, words := repl.Complete(s.m, string(utf16.Decode(units[:min(max(args.Column-s.firstColumn, 0), len(units))])))
		for _, word := range words {
			items = append(items, dap.CompletionItem{Label: word})
		}
	}
	return dap.CompletionsResponseBody{Targets: items}, nil
}

// whenDone runs work, and calls interrupt if ctx ends meanwhile. It reports whether it did.
func whenDone(ctx context.Context, interrupt, work func()) bool {
	called := make(chan none)
	cancel := context.AfterFunc(ctx, func() {
		interrupt()
		close(called)
	})
	if work(); cancel() {
		return false
	}
	<-called
	return true
}
