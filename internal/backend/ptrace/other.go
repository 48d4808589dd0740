//go:build !(linux && amd64)

package ptrace

import (
	"errors"
	"fmt"
	"runtime"

	"github.com/cqct/cqct/internal/target"
)

var errUnavailable = fmt.Errorf("live processes are unavailable on %s/%s: %w", runtime.GOOS, runtime.GOARCH, errors.ErrUnsupported)

// A Tracer would own the traced processes, on a system that had them.
type Tracer struct{ Interactive bool }

// Launch fails.
func (*Tracer) Launch(Command) (target.Runner, error) { return nil, errUnavailable }

// Attach fails.
func (*Tracer) Attach(int) (target.Runner, error) { return nil, errUnavailable }

// Restore fails.
func (*Tracer) Restore(*target.Portrait, target.Identity, func(func(uint64, []byte) error) error) (target.Restored, error) {
	return nil, errUnavailable
}

// Wake does nothing.
func (*Tracer) Wake() {}

// Close does nothing.
func (*Tracer) Close() error { return nil }
