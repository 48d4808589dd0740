package probe

import (
	"errors"

	"github.com/cqct/cqct/internal/probe/tracing"
)

// ofLiveProcess is the questions that go to the kernel by a process's id. For a saved run that would be some other process's.
var ofLiveProcess = []tracing.Question{tracing.UID, tracing.GID, tracing.CPU, tracing.ExecName, tracing.Proc, tracing.Signal, tracing.Stop}

func (c *stopped) askSaved(q tracing.Question) (int64, string, error) {
	const longestName = 15
	switch q {
	case tracing.ExecName:
		name := c.target.Name()
		return 0, name[:min(len(name), longestName)], nil
	case tracing.CPU: // its threads took turns, as on one
		return 0, "", nil
	}
	return 0, "", errors.New("that needs a live process, and this is a saved run")
}
