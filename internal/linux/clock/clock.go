// Package clock reads the clock by which the kernel stamps perf's samples and eBPF's events.
package clock

import (
	"fmt"
	"os"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// offset is what our time name space adds to the monotonic clock, in nanoseconds.
var offset = sync.OnceValue(func() int64 {
	text, _ := os.ReadFile("/proc/self/timens_offsets") // older kernels have no such name spaces
	for line := range strings.Lines(string(text)) {
		var seconds, nanoseconds int64
		if n, _ := fmt.Sscanf(line, "monotonic %d %d", &seconds, &nanoseconds); n == 2 {
			return seconds*1e9 + nanoseconds
		}
	}
	return 0
})

// Kernel returns the monotonic time in nanoseconds as the kernel has it, whatever time name space we are in.
func Kernel() int64 {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now) // every system has this clock
	return now.Nano() - offset()
}
