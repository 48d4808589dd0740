package check

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/cqct/cqct/internal/replay"
	"github.com/cqct/cqct/internal/target"
)

// withCause adds the likely cause to the error of a replay that has diverged, if the process has memory that can change behind the recording's back.
func (s *search) withCause(err error) error {
	const named = 3
	_, diverged := errors.AsType[*replay.Divergence](err)
	if !diverged && !errors.Is(err, errExpired) && !errors.Is(err, errPasses) {
		return err
	}
	var names []string
	for _, m := range s.tape.Backed() {
		name := strings.TrimSuffix(m.Path, " (deleted)")
		if name == "" || name == "/dev/zero" {
			name = fmt.Sprintf("the memory at %#x", m.Start)
		}
		if s.othersCanWrite(m) && !slices.Contains(names, name) && len(names) < named {
			names = append(names, name)
		}
	}
	if names == nil {
		return err
	}
	return fmt.Errorf("%w. The likely cause is shared memory: the program maps %s, which a process that is not recorded, or a write to the file, can change unseen",
		err, strings.Join(names, " and "))
}

// othersCanWrite reports whether a mapping is of shared memory, or of a file of data.
func (s *search) othersCanWrite(m target.Mapping) bool {
	isCode := func(o target.Mapping) bool { return o.File == m.File && o.Exec }
	return !m.Installed() && (m.Shared || !slices.ContainsFunc(s.tape.Backed(), isCode))
}
