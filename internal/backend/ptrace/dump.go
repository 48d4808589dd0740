//go:build linux && amd64

package ptrace

import (
	"os"
	"strconv"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/arch/x86"
	"github.com/cqct/cqct/internal/target"
)

// Siginfo implements target.Signaller. The kernel answers in our layout, whatever the program's is.
func (t *thread) Siginfo() *target.Siginfo {
	var info [128]byte
	if t.signal == 0 || t.state != stopped || ptraceAt(unix.PTRACE_GETSIGINFO, t.tid, 0, unsafe.Pointer(&info)) != nil {
		return nil
	}
	return target.ParseSiginfo(info[:], arch.AMD64)
}

func (x xsave) Xsave() (x86.Xsave, error) { return x86.Xsave{Data: x, Offset: xsaveOffset}, nil }

func (t *thread) Xsave() (x86.Xsave, error) {
	x, err := t.xsave()
	return x86.Xsave{Data: x, Offset: xsaveOffset}, err
}

// Undumpable implements target.Secretive.
func (p *process) Undumpable() (starts []uint64) {
	text, _ := os.ReadFile(procPath(p.member(), "smaps")) // without it, everything is saved
	var start uint64
	for line := range strings.Lines(string(text)) {
		low, _, _ := strings.Cut(line, "-")
		if addr, err := strconv.ParseUint(low, 16, 64); err == nil {
			start = addr
		} else if strings.HasPrefix(line, "VmFlags:") && strings.Contains(line, " dd") {
			starts = append(starts, start)
		}
	}
	return starts
}

func (s *snapshot) Undumpable() []uint64 { return s.clone.Undumpable() }
