package debug

import (
	"github.com/peterh/liner"

	"github.com/cqct/cqct/internal/control"
)

// lendTerminal gives the terminal the mode that it had when a target last stopped, and returns the function that takes it back.
// At the prompt it would otherwise be lost, and a raw one would keep Ctrl-C from our own statements.
func (s *Session) lendTerminal(t *control.Target) (takeBack func()) {
	if !s.tracer.Interactive {
		return func() {}
	}
	ours, err := liner.TerminalMode()
	if err != nil {
		return func() {}
	}
	b := bindingOf(t)
	if b.terminal != nil {
		_ = b.terminal.ApplyMode() // a terminal that has hung up has no mode
	}
	return func() {
		if theirs, err := liner.TerminalMode(); err == nil {
			b.terminal = theirs
		}
		_ = ours.ApplyMode()
	}
}
