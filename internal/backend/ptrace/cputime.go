//go:build linux && amd64

package ptrace

import (
	"time"

	"golang.org/x/sys/unix"
)

// CPUTime implements target.Timed.
func (p *process) CPUTime() time.Duration {
	const schedulerClock = 2 // the id is made as clock_getcpuclockid makes it
	var used unix.Timespec
	_ = unix.ClockGettime(int32(^p.pid<<3|schedulerClock), &used) // it stays 0 if the process has gone
	return time.Duration(used.Nano())
}
