//go:build linux && amd64

package ptrace

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cqct/cqct/internal/target"
)

// Waits implements target.Sleeper.
func (p *process) Waits() (waits string, forever bool) {
	const wait, lockPI, waitBitset, lockPI2, operationMask = 0, 6, 9, 13, 0x7f
	if p.arch != native {
		return "", false
	}
	var text strings.Builder
	forever = len(p.guests) == 0 && !p.losingThread()
	for _, t := range p.threads {
		var number, addr, operation, value, timeout uint64
		call, _ := os.ReadFile(procPath(t.tid, "syscall")) // one that has gone waits for nothing
		_, err := fmt.Sscan(string(call), &number, &addr, &operation, &value, &timeout)
		waiting := slices.Contains([]uint64{wait, lockPI, waitBitset, lockPI2}, operation&operationMask)
		switch {
		case err != nil || t.state == stopped || !inState(t.tid, "S"): // one that has woken still shows its call
			forever = false
		case number == unix.SYS_FUTEX && waiting && timeout == 0:
			fmt.Fprintln(&text, t.tid, addr, value, status(t.tid, "voluntary_ctxt_switches"))
		case number != unix.SYS_PAUSE:
			forever = false
		}
	}
	return text.String(), text.Len() > 0 && forever && !p.canBeWoken()
}

// losingThread reports whether a thread is on its way out. It is no longer listed, but has yet to wake the one that joins it.
func (p *process) losingThread() bool {
	for tid, t := range p.tracer.threads {
		if t.process == p && t.where == atExiting && !inState(tid, "ZX") {
			return true
		}
	}
	return false
}

// canBeWoken reports whether the process has a handler for a signal from outside, or memory that another process may share.
func (p *process) canBeWoken() bool {
	const ofLibc = 3 << 31 // for cancellation and setuid
	caught, _ := strconv.ParseUint(status(p.member(), "SigCgt"), 16, 64)
	regions, _ := p.regions() // one that has gone has none
	return caught&^(faults|ofLibc) != 0 || slices.ContainsFunc(regions, func(m target.Mapping) bool { return m.Shared && !m.Installed() })
}
