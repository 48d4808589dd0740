package record

import (
	"os"
	"time"

	"github.com/cqct/cqct/internal/target"
)

// A mapped file that is too large to compare may be written by another process. Its time of change shows that, and a checkpoint then has the new bytes.

// A largeFile is one of those.
type largeFile struct {
	modified time.Time
	stored   bool // the process can change it by a store, which also moves that time
}

func modified(path string) time.Time {
	info, err := os.Stat(path)
	if err != nil {
		return time.Time{}
	}
	return info.ModTime()
}

// noteLarge adds a mapping's file to those that are watched. If it was among them before, its time is kept.
func (s *sharing) noteLarge(m target.Mapping, before map[string]largeFile) {
	file, known := before[m.Path]
	if !known {
		file.modified = modified(m.Path)
	}
	file.stored = s.large[m.Path].stored || m.Shared && m.Write
	if !file.modified.IsZero() {
		s.large[m.Path] = file
	}
}

// largeChanged reports whether one may have been written by another process, by the end of a call. Where the process's own
// stores cannot be told from that, it is asked only when it has waited for a child.
func (s *sharing) largeChanged(c *call) bool {
	for path, file := range s.large {
		if (!file.stored || c.name == "wait4" || c.name == "waitid") && !modified(path).Equal(file.modified) {
			return true
		}
	}
	return false
}
