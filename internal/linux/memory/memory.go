// Package memory tells how much more memory a process can be given before the kernel kills for some.
package memory

import (
	"fmt"
	"io/fs"
	"math"
	"path"
	"slices"
	"strconv"
	"strings"
)

// A hierarchy is where one version of control groups keeps its figures. The counts of file pages are lines of memory.stat.
type hierarchy struct{ root, limit, usage, activeFile, inactiveFile string }

var (
	version1 = hierarchy{"sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_active_file", "total_inactive_file"}
	version2 = hierarchy{"sys/fs/cgroup", "memory.max", "memory.current", "active_file", "inactive_file"}
)

// Available returns the bytes that are left to a process: on the machine, and in each control group that it is in.
// The files are those of the root directory. A figure that cannot be read sets no limit.
func Available(files fs.FS, pid int) int64 {
	least := int64(math.MaxInt64)
	if kb, ok := field(read(files, "proc/meminfo"), "MemAvailable:"); ok {
		least = kb << 10
	}
	for line := range strings.Lines(read(files, fmt.Sprintf("proc/%d/cgroup", pid))) {
		parts := strings.SplitN(strings.TrimSpace(line), ":", 3)
		switch {
		case len(parts) < 3:
		case parts[1] == "":
			least = min(least, version2.available(files, parts[2]))
		case slices.Contains(strings.Split(parts[1], ","), "memory"):
			least = min(least, version1.available(files, parts[2]))
		}
	}
	return least
}

// available returns the least that is left in a group and those above it. Cached files count as free.
func (h hierarchy) available(files fs.FS, group string) int64 {
	above := int64(math.MaxInt64)
	if parent := path.Dir(group); parent != group {
		above = h.available(files, parent)
	}
	file := func(name string) string { return read(files, path.Join(h.root, group, name)) }
	limit, limited := field(file(h.limit), "")
	if !limited {
		return above
	}
	usage, _ := field(file(h.usage), "")
	stat := file("memory.stat")
	active, _ := field(stat, h.activeFile+" ")
	inactive, _ := field(stat, h.inactiveFile+" ")
	return min(above, limit-max(usage-active-inactive, 0))
}

func read(files fs.FS, name string) string {
	text, _ := fs.ReadFile(files, name)
	return string(text)
}

// field returns the number that follows a label at the start of a line.
func field(text, label string) (int64, bool) {
	for line := range strings.Lines(text) {
		if rest, ok := strings.CutPrefix(line, label); ok {
			n, err := strconv.ParseInt(strings.TrimSuffix(strings.TrimSpace(rest), " kB"), 10, 64)
			return n, err == nil
		}
	}
	return 0, false
}
