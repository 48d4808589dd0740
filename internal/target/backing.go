package target

import (
	"slices"
	"strings"
)

// Backed reports whether a mapping's contents come from outside the process: from a file, or from shared memory.
func (m Mapping) Backed() bool { return m.Shared || m.File != FileID{} }

// Installed reports whether it is of a file that belongs to the system, which nobody changes in place.
func (m Mapping) Installed() bool {
	under := func(dir string) bool { return strings.HasPrefix(m.Path, dir) }
	return (!m.Shared || !m.Write) && slices.ContainsFunc([]string{"/usr/", "/lib/", "/lib64/", "/etc/ld.so.cache"}, under)
}

// Device returns the name of what writes to a mapping at times of its own, or "" if it is ordinary memory.
func (m Mapping) Device() string {
	under := func(dir string) bool { return strings.HasPrefix(m.Path, dir) }
	switch {
	case under("anon_inode:"):
		return strings.Trim(strings.TrimPrefix(m.Path, "anon_inode:"), "[]")
	case under("/[aio]"):
		return "asynchronous I/O"
	case under("socket:"):
		return "a socket's ring"
	case under("/sys/"), under("/dev/") && !slices.ContainsFunc([]string{"/dev/zero", "/dev/shm/", "/dev/hugepages/"}, under):
		return m.Path
	}
	return ""
}

// Aliases reports whether a write through one of two mappings can show in the other.
func (m Mapping) Aliases(o Mapping) bool {
	inFile := Range{m.Offset, m.End - m.Start}
	return m.Backed() && m.File == o.File && (m.Shared || o.Shared) && inFile.Overlaps(o.Offset, o.End-o.Start)
}
