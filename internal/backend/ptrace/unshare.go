//go:build linux && amd64

package ptrace

import (
	"errors"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/cqct/cqct/internal/target"
)

// A stretch of pages is worth copying whole once some of it has been written, though not yet most of it.
// Fewer pages will do if a part of its mapping has got that far, since the rest is then likely to follow.
const stretchPages, denseEnough, denseAmongOthers, part = target.HugePageSize / target.PageSize, 21, 4, 8

// Scattered implements target.Unsharer, as do the exported methods below.
func (p *process) Scattered() (runs []target.Range, err error) {
	const sparse = 64
	regions, err := p.Regions()
	if err != nil {
		return nil, err
	}
	pagemap, err := p.pagemap()
	if err != nil {
		return nil, err
	}
	defer pagemap.Close()                   //nolint:errcheck // it was only read
	widest := sparse * uint64(p.Resident()) // a sanitizer's shadow would take minutes to look through
	for _, m := range regions {
		if !m.Write || m.Shared || m.Backed() || m.End-m.Start > widest {
			continue
		}
		const size = target.HugePageSize
		start := (m.Start + size - 1) &^ (size - 1)
		var written []int
		for at := start; at+size <= m.End; at += size {
			entries, err := pageEntries(pagemap, at, stretchPages)
			if err != nil {
				return nil, err
			}
			written = append(written, countWritten(entries))
		}
		for _, i := range scattered(written) {
			runs = addStretch(runs, start+uint64(i)*size)
		}
	}
	return runs, nil
}

// addStretch adds one to some runs. Those are kept short enough to be copied in a few milliseconds.
func addStretch(runs []target.Range, at uint64) []target.Range {
	const longest = 16 * target.HugePageSize
	if n := len(runs); n > 0 && runs[n-1].Addr+runs[n-1].Size == at && runs[n-1].Size < longest {
		runs[n-1].Size += target.HugePageSize
		return runs
	}
	return append(runs, target.Range{Addr: at, Size: target.HugePageSize})
}

func (p *process) Unshare(r target.Range) error {
	_, err := p.Syscall(unix.SYS_MADVISE, r.Addr, r.Size, unix.MADV_POPULATE_WRITE)
	return err
}

func (p *process) Collapses() bool { return p.launched }

func (p *process) Collapse(r target.Range) (bool, error) {
	i := slices.IndexFunc(p.threads, (*thread).canCall)
	if i < 0 || len(p.stops) > 0 {
		return false, nil
	}
	_, err := p.threads[i].syscall(unix.SYS_MADVISE, r.Addr, r.Size, unix.MADV_COLLAPSE)
	if errors.Is(err, unix.EAGAIN) { // some of the pages were busy
		return true, nil
	}
	return true, err
}

// countWritten returns how many of some pages have been written since a fork, or 0 unless they are all in memory.
func countWritten(entries []uint64) (written int) {
	const present, exclusive = 63, 56
	for _, entry := range entries {
		if entry>>present == 0 {
			return 0
		}
		written += int(entry >> exclusive & 1)
	}
	return written
}

// scattered returns the places of a mapping's stretches that are worth copying, given how many pages of each have been written.
func scattered(written []int) []int {
	having := func(least int) (places []int) {
		for i, n := range written {
			if n >= least && n < stretchPages*3/4 {
				places = append(places, i)
			}
		}
		return places
	}
	if dense := having(denseEnough); len(dense)*part < len(written) {
		return dense
	}
	return having(denseAmongOthers)
}
