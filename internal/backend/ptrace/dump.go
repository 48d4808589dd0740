//go:build linux && amd64

package ptrace

import (
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/cqct/cqct/internal/target"
)

// Siginfo implements target.Signaller. The kernel answers in our layout, whatever the program's is.
func (t *thread) Siginfo() *target.Siginfo {
	if g := t.process.guise; g != nil && g.signalled == t {
		return g.signal
	}
	var info [128]byte
	if t.signal == 0 || t.state != stopped || ptraceAt(unix.PTRACE_GETSIGINFO, t.tid, 0, unsafe.Pointer(&info)) != nil {
		return nil
	}
	return target.ParseSiginfo(info[:], native)
}

// Undumpable implements target.Secretive.
func (p *process) Undumpable() (starts []uint64) {
	for start, flags := range p.vmFlags() {
		if slices.Contains(flags, "dd") {
			starts = append(starts, start)
		}
	}
	slices.Sort(starts)
	return starts
}

func (s *snapshot) Undumpable() []uint64 { return s.clone.Undumpable() }
