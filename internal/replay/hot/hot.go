// Package hot finds the syscall instructions that are worth sending to the agent, while recording and in a replay.
package hot

import (
	"os"

	"github.com/cqct/cqct/internal/agent"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/linux/syscalls"
	"github.com/cqct/cqct/internal/replay/log"
	"github.com/cqct/cqct/internal/target"
)

// Off reports whether the user has asked that there be no agent.
func Off() bool { return os.Getenv("CQCT_RECORD") == "stops" }

// Sites counts the calls that have been stops. The zero Sites has counted none.
type Sites struct {
	stops map[uint64]int // by the address after the instruction
	begun bool           // one has been worth delegating
}

// How many stops cost about as much as making an agent, and as sending one more instruction to it.
const forAgent, forSite = 24, 4

// Note counts a call, and reports whether its instruction is now worth delegating.
func (s *Sites) Note(c *log.Call) bool {
	if syscalls.PlainCall(c.Number, c.Args) == nil {
		return false
	}
	if s.stops == nil {
		s.stops = map[uint64]int{}
	}
	s.stops[c.PC]++
	n := s.stops[c.PC]
	if n == forAgent {
		s.begun = true
		return true
	}
	const seldom = 1024
	return s.begun && n >= forSite && (n&(n-1) == 0 || n%seldom == 0) // one that cannot be delegated is tried ever less often
}

// Delegate sends the calls of the instruction that ends at an address to the agent, if that is in a function of a loaded file and has room before it.
func Delegate(t *control.Target, host target.Host, pc uint64) {
	const callSize = 2
	call := pc - callSize
	m := t.Program.ModuleAt(call)
	if m == nil || m.File == nil || m.Path == "[vdso]" {
		return
	}
	function, ok := m.Frames().Function(call - m.Bias)
	if !ok {
		return
	}
	start := function.Low + m.Bias
	code := make([]byte, pc-start)
	if t.Process.Read(start, code) != nil || string(code[call-start:]) != "\x0f\x05" {
		return
	}
	if from, ok := agent.Begin(code[:call-start], start); ok {
		_ = host.Delegate(from, call) // its calls then go on being stops
	}
}
