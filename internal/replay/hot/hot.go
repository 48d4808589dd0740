// Package hot finds the syscall instructions that are worth sending to the agent, while recording and in a replay.
package hot

import (
	"os"

	"github.com/cqct/cqct/internal/agent"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/linux/syscalls"
	"github.com/cqct/cqct/internal/target"
)

// Off reports whether the user has asked that there be no agent.
func Off() bool { return os.Getenv("CQCT_RECORD") == "stops" }

// Sites counts the calls that have been stops. The zero Sites has counted none.
type Sites struct {
	stops map[uint64]int // by the address after the instruction
}

// worthwhile is how many stops cost about as much as making an agent.
const worthwhile = 24

// Note counts a call, given the address after its instruction, and reports whether that is now worth delegating.
func (s *Sites) Note(number int, pc uint64) bool {
	if syscalls.PlainCall(number) == nil {
		return false
	}
	if s.stops == nil {
		s.stops = map[uint64]int{}
	}
	s.stops[pc]++
	n := s.stops[pc] / worthwhile
	return s.stops[pc]%worthwhile == 0 && (n&(n-1) == 0 || n%64 == 0) // one that cannot be delegated is tried ever less often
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
