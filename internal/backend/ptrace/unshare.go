//go:build linux && amd64

package ptrace

import (
	"golang.org/x/sys/unix"

	"github.com/cqct/cqct/internal/target"
)

// A process that writes all over a large heap after a fork copies its pages in no order, at some 7 µs each. Its checkpoint can take
// the copies instead, in order, at a third of that. The process then only has each page made writable again, and is never stopped.

// A stretch of pages is copied once this part of it has been written, though not yet most of it.
const stretchPages, denseEnough = 512, 48

// Unshare implements target.Unsharer.
func (p *process) Unshare(writer target.Process, limit int) (copied int, err error) {
	other := writer.(*process)
	regions, err := other.Regions()
	if err != nil {
		return 0, err
	}
	pagemap, err := other.pagemap()
	if err != nil {
		return 0, err
	}
	defer pagemap.Close() //nolint:errcheck // it was only read
	const stretch = stretchPages * target.PageSize
	for _, m := range regions {
		for at := m.Start; m.Write && !m.Shared && at+stretch <= m.End && copied < limit; at += stretch {
			entries, err := pageEntries(pagemap, at, stretchPages)
			if err != nil {
				return copied, err
			}
			if !scattered(entries) {
				continue
			}
			if _, err := p.Syscall(unix.SYS_MADVISE, at, stretch, unix.MADV_POPULATE_WRITE); err != nil {
				return copied, err
			}
			copied += stretchPages
		}
	}
	return copied, nil
}

// scattered reports whether some pages are all in memory, and enough of them have been written since a fork, but not most.
func scattered(entries []uint64) bool {
	const present, exclusive = 63, 56
	written := 0
	for _, entry := range entries {
		if entry>>present == 0 {
			return false
		}
		written += int(entry >> exclusive & 1)
	}
	return written >= len(entries)/denseEnough && written < len(entries)*3/4
}
