package cli

import (
	"fmt"
	"os"
	"strings"
)

// faultingFile returns the mapped file whose missing page caused a panic, or "" if it had another cause.
func faultingFile(panicked any) string {
	fault, ok := panicked.(interface{ Addr() uintptr })
	if !ok {
		return ""
	}
	maps, _ := os.ReadFile("/proc/self/maps") // without it, the fault is reported as a bug
	self, _ := os.Executable()
	for line := range strings.Lines(string(maps)) {
		var low, high uintptr
		if _, err := fmt.Sscanf(line, "%x-%x", &low, &high); err != nil || fault.Addr() < low || fault.Addr() >= high {
			continue
		}
		if _, path, ok := strings.Cut(strings.TrimSuffix(line, "\n"), " /"); ok && "/"+path != self {
			return "/" + path
		}
	}
	return ""
}
