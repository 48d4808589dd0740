//go:build linux && amd64

package ptrace

import (
	"cmp"
	"encoding/binary"
	"errors"
	"os"
	"runtime"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/cqct/cqct/internal/target"
)

// Kinds of page, as PAGEMAP_SCAN knows them: in memory or in swap, and made to fault by MADV_GUARD_INSTALL.
const areTouched, areGuards = 1<<3 | 1<<4, 1 << 8

func (p *process) pagemap() (*os.File, error) { return os.Open(procPath(p.member(), "pagemap")) }

// pagesThat returns the pages of a kind in a range.
func (p *process) pagesThat(kind uint64, in target.Range) ([]target.Range, error) {
	pagemap, err := p.pagemap()
	if err != nil {
		return nil, err
	}
	defer pagemap.Close() //nolint:errcheck // it was only read
	return findPages(pagemap, kind, in)
}

func findPages(pagemap *os.File, kind uint64, in target.Range) (all []target.Range, err error) {
	const batch = 1 << 16
	all, err = scanPages(pagemap, kind, in)
	if !errors.Is(err, unix.ENOTTY) || kind != areTouched {
		return all, err
	}
	// Before Linux 6.7 there is only an entry for each page, however few are used.
	for at, end := in.Addr, in.Addr+in.Size; at < end; at += batch * target.PageSize {
		entries, err := pageEntries(pagemap, at, int(min(batch, (end-at)/target.PageSize)))
		if err != nil {
			return nil, err
		}
		for i, entry := range entries {
			if entry>>62 != 0 {
				all = addPage(all, at+uint64(i)*target.PageSize)
			}
		}
	}
	return all, nil
}

// scanPages is findPages by the ioctl that PAGEMAP_SCAN(2const) describes.
func scanPages(pagemap *os.File, kind uint64, in target.Range) (all []target.Range, err error) {
	const request = 0xc0606610
	regions := make([]struct{ start, end, kinds uint64 }, 128)
	var pinner runtime.Pinner
	pinner.Pin(&regions[0])
	defer pinner.Unpin()
	arg := struct{ size, flags, start, end, walkEnd, vector, length, maxPages, inverted, required, anyOf, returned uint64 }{
		start: in.Addr, end: in.Addr + in.Size, vector: uint64(uintptr(unsafe.Pointer(&regions[0]))), length: uint64(len(regions)), anyOf: kind}
	arg.size = uint64(unsafe.Sizeof(arg))
	for ; arg.start < arg.end; arg.start = arg.walkEnd {
		n, _, errno := unix.Syscall(unix.SYS_IOCTL, pagemap.Fd(), request, uintptr(unsafe.Pointer(&arg)))
		if errno != 0 {
			return nil, errno
		}
		for _, r := range regions[:n] {
			all = append(all, target.Range{Addr: r.start, Size: r.end - r.start})
		}
	}
	return all, nil
}

// pageEntries returns what /proc/PID/pagemap says of some pages.
func pageEntries(pagemap *os.File, addr uint64, pages int) ([]uint64, error) {
	data := make([]byte, 8*pages)
	if _, err := pagemap.ReadAt(data, int64(8*(addr/target.PageSize))); err != nil {
		return nil, err
	}
	entries := make([]uint64, pages)
	for i := range entries {
		entries[i] = binary.LittleEndian.Uint64(data[8*i:])
	}
	return entries, nil
}

// addPage adds one to some ranges, all of which are below it.
func addPage(ranges []target.Range, page uint64) []target.Range {
	if n := len(ranges); n > 0 && ranges[n-1].Addr+ranges[n-1].Size == page {
		ranges[n-1].Size += target.PageSize
		return ranges
	}
	return append(ranges, target.Range{Addr: page, Size: target.PageSize})
}

// union returns the addresses that are in any of two lists of ranges, ascending and apart.
func union(a, b []target.Range) (all []target.Range) {
	sorted := slices.Concat(a, b)
	slices.SortFunc(sorted, func(a, b target.Range) int { return cmp.Compare(a.Addr, b.Addr) })
	for _, r := range sorted {
		if n := len(all); n > 0 && r.Addr <= all[n-1].Addr+all[n-1].Size {
			all[n-1].Size = max(all[n-1].Size, r.Addr+r.Size-all[n-1].Addr)
		} else {
			all = append(all, r)
		}
	}
	return all
}
