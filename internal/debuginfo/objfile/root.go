package objfile

import (
	"fmt"
	"os"
	"strings"
)

// RootOf returns the directory in which a process of this machine has its files, or "" if it sees the same ones as we do.
func RootOf(pid int) string {
	same := func(entry string) bool {
		theirs, err := os.Stat(fmt.Sprintf("/proc/%d/%s", pid, entry))
		ours, _ := os.Stat("/proc/self/" + entry)
		return err != nil || os.SameFile(theirs, ours)
	}
	if same("ns/mnt") && same("root") {
		return ""
	}
	return fmt.Sprintf("/proc/%d/root", pid)
}

// rooted returns the paths as the program of f sees them, if it has a root of its own, and then as they are.
func (f *File) rooted(paths ...string) []string {
	var all []string
	for _, path := range paths {
		if f.Root != "" && strings.HasPrefix(path, "/") && !strings.HasPrefix(path, f.Root) {
			all = append(all, f.Root+path)
		}
	}
	return append(all, paths...)
}
