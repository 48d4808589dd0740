//go:build linux && amd64

package ptrace

import (
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"sort"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cqct/cqct/internal/target"
)

// Reading a hole in shared memory fills it, at the program's expense. So a large mapping is read only where it has data.

// backedSize returns how much of a mapping comes before the end of its file.
func (p *process) backedSize(m target.Mapping, guards []target.Range) uint64 {
	pages, probe := int((m.End-m.Start)/target.PageSize), make([]byte, 1)
	missing := func(page int) bool {
		addr := m.Start + uint64(page)*target.PageSize
		return p.Peek(addr, probe) == 0 && !slices.ContainsFunc(guards, func(g target.Range) bool { return g.Overlaps(addr, 1) })
	}
	if !m.Backed() || !missing(pages-1) {
		return m.End - m.Start
	}
	return uint64(sort.Search(pages, missing)) * target.PageSize
}

// without cuts some ranges, which are in order, out of others.
func without(ranges, holes []target.Range) (rest []target.Range) {
	for _, r := range ranges {
		end := r.Addr + r.Size
		for _, hole := range holes {
			if r.Overlaps(hole.Addr, hole.Size) {
				rest = append(rest, target.Range{Addr: r.Addr, Size: max(hole.Addr, r.Addr) - r.Addr})
				r.Addr = min(hole.Addr+hole.Size, end)
				r.Size = end - r.Addr
			}
		}
		rest = append(rest, r)
	}
	return rest
}

// extents returns the parts of the first size bytes of a mapping that may hold anything but zeros.
func (c *copier) extents(m target.Mapping, size uint64) []target.Range {
	const small = 1 << 20
	whole := target.Range{Addr: m.Start, Size: size}
	if size <= small {
		return []target.Range{whole}
	}
	used, err := c.from.pagesThat(areTouched, whole)
	var data []target.Range
	if err == nil && m.Backed() {
		if data, err = c.from.dataIn(m, size); err != nil {
			data, err = c.resident(m, size)
		}
	}
	if err != nil {
		return []target.Range{whole}
	}
	return union(used, data)
}

// dataIn returns where the file of a mapping has data.
func (p *process) dataIn(m target.Mapping, size uint64) (all []target.Range, err error) {
	f := p.openBacking(m)
	if f == nil {
		return nil, os.ErrNotExist
	}
	defer f.Close() //nolint:errcheck // it was only read
	end := int64(m.Offset + size)
	for at := int64(m.Offset); at < end; {
		data, err := f.Seek(at, unix.SEEK_DATA)
		if err != nil || data >= end {
			return all, nil //nolint:nilerr // there is no more
		}
		if at, err = f.Seek(data, unix.SEEK_HOLE); err != nil {
			return nil, err
		}
		low, high := uint64(data)&^(target.PageSize-1), uint64(min(at, end)+target.PageSize-1)&^(target.PageSize-1)
		all = append(all, target.Range{Addr: m.Start + low - m.Offset, Size: high - low})
	}
	return all, nil
}

// openBacking opens the file behind a mapping, or returns nil. Only root can open one that has no name and no descriptor.
func (p *process) openBacking(m target.Mapping) *os.File {
	names := append([]string{fmt.Sprintf("map_files/%x-%x", m.Start, m.End), "root" + m.Path}, p.descriptors(m.File.Inode)...)
	for _, name := range names {
		var stat unix.Stat_t
		if unix.Stat(procPath(p.member(), name), &stat) != nil || stat.Ino != m.File.Inode || stat.Mode&unix.S_IFMT != unix.S_IFREG {
			continue
		}
		if f, err := os.Open(procPath(p.member(), name)); err == nil {
			return f
		}
	}
	return nil
}

// descriptors returns the names under /proc/PID of those by which the process has a file open.
func (p *process) descriptors(inode uint64) (names []string) {
	entries, _ := os.ReadDir(procPath(p.member(), "fd")) // a process that has been killed has none
	for _, e := range entries {
		var stat unix.Stat_t
		if unix.Stat(procPath(p.member(), "fd/"+e.Name()), &stat) == nil && stat.Ino == inode {
			names = append(names, "fd/"+e.Name())
		}
	}
	return names
}

// writesTo reports whether the process has a file open for writing.
func (p *process) writesTo(inode uint64) bool {
	for _, name := range p.descriptors(inode) {
		if link, err := os.Lstat(procPath(p.member(), name)); err == nil && link.Mode()&0o200 != 0 {
			return true
		}
	}
	return false
}

// resident returns the pages of shared memory that exist, by asking the clone, which still shares it.
// That says nothing of a file on a disk, or of pages in swap.
func (c *copier) resident(m target.Mapping, size uint64) (all []target.Range, err error) {
	under := func(prefix string) bool { return strings.HasPrefix(m.Path, prefix) }
	if !slices.ContainsFunc([]string{"/dev/zero", "/memfd:", "/SYSV", "/dev/shm/", "[anon_shmem:"}, under) || swapInUse() {
		return nil, errors.ErrUnsupported
	}
	t, pages := c.to.threads[0], make([]byte, size/target.PageSize)
	buffer, err := t.syscall(unix.SYS_MMAP, 0, uint64(len(pages)), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS, math.MaxUint64, 0)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, t.unmap(buffer, uint64(len(pages)))) }()
	if _, err := t.syscall(unix.SYS_MINCORE, m.Start, size, buffer); err != nil {
		return nil, err
	}
	if err := c.to.readRaw(buffer, pages); err != nil {
		return nil, err
	}
	for i, bits := range pages {
		if bits&1 != 0 {
			all = addPage(all, m.Start+uint64(i)*target.PageSize)
		}
	}
	return all, nil
}

func swapInUse() bool {
	text, _ := os.ReadFile("/proc/swaps") // a kernel without it has no swap
	for line := range strings.Lines(string(text)) {
		const usedColumn = 3
		fields := strings.Fields(line)
		if len(fields) <= usedColumn {
			continue
		}
		if used, _ := strconv.Atoi(fields[usedColumn]); used > 0 {
			return true
		}
	}
	return false
}
