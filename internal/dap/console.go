package dap

import (
	"context"
	"errors"
	"unicode/utf16"

	"github.com/google/go-dap"

	"github.com/cqct/cqct/internal/builtin/debug"
	"github.com/cqct/cqct/internal/cexpr"
	"github.com/cqct/cqct/internal/lang/format"
	"github.com/cqct/cqct/internal/lang/interp"
	"github.com/cqct/cqct/internal/lang/syntax"
	"github.com/cqct/cqct/internal/repl"
	"github.com/cqct/cqct/internal/suggest"
)

// choose gives the console the editor's frame.
func (p *process) choose(frameID int) (call, error) {
	f, err := p.s.frame(frameID)
	if err != nil {
		return call{}, err
	}
	p.s.m.Define("frame", debug.SessionOf(p.s.m).FrameValue(f.(call).Frame), true)
	return f.(call), nil
}

// console runs Cinquecento. If that moves the target, the editor is told of the new stop.
func (p *process) console(args dap.EvaluateArguments) (any, error) {
	f, err := p.choose(args.FrameId)
	if err != nil {
		return nil, err
	}
	m, result, paused := p.s.m, "", false
	p.s.inbox.during(true, func(ctx context.Context) {
		var v interp.Value
		m.Printed = false
		if paused = whenDone(ctx, m.Interrupt, func() {
			v, err = m.Run(&syntax.Source{Name: "<console>", Dir: ".", Text: []byte(args.Expression)}, true)
		}); paused {
			_ = m.Poll() // takes an interrupt that came too late
		}
		if err == nil && !v.IsNil() && !m.Printed {
			result, err = format.Show(m, v, format.DefaultFollow)
		}
	})
	err = errors.Join(err, m.Out.Flush())
	if f.Valid() != nil || p.Ended() != nil {
		p.s.then(func() {
			at := p.here()
			if paused {
				at.Reason = "pause"
			}
			p.s.announce(at)
		})
	} else if err != nil {
		if _, notC := cexpr.Compile(args.Expression, f.Frame); notC == nil {
			err = suggest.Text(err, "the console takes Cinquecento, in which the program's x is frame`x")
		}
	}
	return dap.EvaluateResponseBody{Result: result}, err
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
