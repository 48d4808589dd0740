package cli

import (
	"os"
	"path/filepath"

	"github.com/cqct/cqct/internal/target"
)

// faultingFile returns the mapped file whose missing page caused a panic, or "" if it had another cause.
func faultingFile(panicked any) string {
	fault, ok := panicked.(interface{ Addr() uintptr })
	if !ok {
		return ""
	}
	maps, _ := os.ReadFile("/proc/self/maps") // without it, the fault is reported as a bug
	self, _ := os.Executable()
	for _, m := range target.ParseMaps(string(maps)) {
		if uint64(fault.Addr())-m.Start < m.End-m.Start && filepath.IsAbs(m.Path) && m.Path != self {
			return m.Path
		}
	}
	return ""
}
