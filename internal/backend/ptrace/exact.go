//go:build linux && amd64

package ptrace

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cqct/cqct/internal/target"
)

// A fork is not an exact copy. It lacks or wipes the memory that the program has advised so, and it goes on
// sharing shared memory, and those pages of private mappings that still come from their files. So the
// clone gets private memory in place of each of those. Where two mappings show the same bytes, or one
// goes past the end of its file, anonymous memory would not behave alike, and it gets a file of its own.

// copying is what a process knows about making copies of itself.
type copying struct {
	isClone    bool
	standsIn   int  // for this process, if it is a copy that replays it
	unconfined bool // it is known to have no seccomp filter of its own

	unadvised bool    // a fork is known to keep all of its memory
	plain     bool    // and to share none that can change
	borrowed  []stamp // the files that it goes on sharing, which are too large to copy
}

// How much data a copy takes from outside the process, in all and from a file that the process only reads.
const maxCopied, maxCopiedFile = 1 << 30, 16 << 20

// A lostMapping is one whose contents a clone does not have for itself.
type lostMapping struct {
	target.Mapping
	why string
}

// A stamp tells whether a file has changed.
type stamp struct {
	path     string
	inode    uint64
	modified unix.Timespec
}

// noteAdvice is called as a recorded thread ends a system call.
func (p *process) noteAdvice(t *thread) {
	const mapType, droppable = 0xf, 0x8
	number, args := t.callNumber(), t.arguments()
	forkAdvice := number == unix.SYS_MADVISE && (args[2] == unix.MADV_DONTFORK || args[2] == unix.MADV_WIPEONFORK)
	if forkAdvice || number == unix.SYS_PROCESS_MADVISE || number == unix.SYS_MMAP && args[3]&mapType == droppable || t.inCompatCall() {
		p.unadvised = false
	}
}

// unforked returns where the mappings start that a fork leaves out or wipes.
func (p *process) unforked() map[uint64]bool {
	if p.unadvised {
		return nil
	}
	starts := map[uint64]bool{}
	for start, flags := range p.vmFlags() {
		if (slices.Contains(flags, "dc") || slices.Contains(flags, "wf")) && !p.ours(start) {
			starts[start] = true
		}
	}
	p.unadvised = len(starts) == 0 && p.recorded
	return starts
}

// vmFlags returns the kernel's two-letter flags of each mapping, by its start.
func (p *process) vmFlags() map[uint64][]string {
	text, _ := os.ReadFile(procPath(p.member(), "smaps")) // a process that has been killed has none
	all := map[uint64][]string{}
	var start uint64
	for line := range strings.Lines(string(text)) {
		if flags, ok := strings.CutPrefix(line, "VmFlags:"); ok {
			all[start] = strings.Fields(flags)
		} else if line[0] < 'A' || line[0] > 'Z' {
			low, _, _ := strings.Cut(line, "-")
			start, _ = strconv.ParseUint(low, 16, 64)
		}
	}
	return all
}

// A copier makes a clone's memory its own.
type copier struct {
	from, to *process
	room     uint64
	lost     []lostMapping
}

// copyMemory makes a new clone an exact copy of another process.
func (p *process) copyMemory(from *process) ([]lostMapping, error) {
	p.unadvised, p.plain, p.borrowed = true, true, from.borrowed
	for _, s := range from.borrowed {
		if now, ok := stampOf(s.path); ok && now.inode == s.inode && now != s {
			_, name, _ := strings.Cut(s.path, "/root")
			return nil, fmt.Errorf("%s, which the program had mapped, has been changed since", name)
		}
	}
	if from.plain {
		return nil, nil
	}
	regions, err := from.Regions()
	if err != nil {
		return nil, err
	}
	c, unforked := &copier{from: from, to: p, room: maxCopied}, from.unforked()
	for _, group := range groupByFile(regions) {
		var err error
		switch first := group[0]; {
		case first.Device() != "":
			c.lose(group, "it is a mapping of "+first.Device())
		case slices.ContainsFunc(group, func(m target.Mapping) bool { return unforked[m.Start] }), c.mayChange(group):
			err = c.copyGroup(group)
		}
		if err != nil {
			return nil, fmt.Errorf("cannot copy the memory at %#x: %w", group[0].Start, err)
		}
	}
	return c.lost, nil
}

// groupByFile puts the mappings of each file together, and each anonymous one alone.
func groupByFile(regions []target.Mapping) (groups [][]target.Mapping) {
	index := map[target.FileID]int{}
	for _, m := range regions {
		if i, ok := index[m.File]; ok && m.Backed() {
			groups[i] = append(groups[i], m)
			continue
		}
		index[m.File] = len(groups)
		groups = append(groups, []target.Mapping{m})
	}
	return groups
}

func (c *copier) lose(group []target.Mapping, why string) {
	for _, m := range group {
		c.lost = append(c.lost, lostMapping{m, why})
	}
}

// mayChange reports whether what a file's mappings hold could change under the clone, and is to be copied for that.
// A large file that the program only reads is not copied: a change to it is found out instead.
func (c *copier) mayChange(group []target.Mapping) bool {
	first := group[0]
	switch {
	case !first.Backed():
		return false
	case slices.ContainsFunc(group, func(m target.Mapping) bool { return m.Shared && m.Write }):
		return true
	case first.Installed() || c.isProgram(group):
		return false
	case !slices.ContainsFunc(group, func(m target.Mapping) bool { return m.End-m.Start > maxCopiedFile }):
		return true
	}
	path := procPath(os.Getpid(), "root"+first.Path)
	if slices.ContainsFunc(c.to.borrowed, func(s stamp) bool { return s.path == path }) {
		return false
	}
	s, ok := stampOf(path)
	if !ok || s.inode != first.File.Inode || c.from.writesTo(s.inode) {
		return true
	}
	c.to.borrowed = append(slices.Clone(c.to.borrowed), s)
	return false
}

// isProgram reports whether a file is an executable or a library, which is replaced and not rewritten.
func (c *copier) isProgram(group []target.Mapping) bool {
	magic := make([]byte, 4)
	runs := slices.ContainsFunc(group, func(m target.Mapping) bool { return m.Exec && !m.Shared })
	return runs && group[0].Offset == 0 && c.from.Peek(group[0].Start, magic) == len(magic) && string(magic) == "\x7fELF"
}

func stampOf(path string) (stamp, bool) {
	var stat unix.Stat_t
	err := unix.Stat(path, &stat)
	return stamp{path, stat.Ino, stat.Mtim}, err == nil
}

// copyGroup replaces the mappings of one file, or one anonymous mapping.
func (c *copier) copyGroup(group []target.Mapping) error {
	extents, total, end, short := make([][]target.Range, len(group)), uint64(0), uint64(0), false
	guards := make([][]target.Range, len(group))
	for i, m := range group {
		guards[i], _ = c.from.pagesThat(areGuards, m.Range()) // a kernel that cannot say has none
		size := c.from.backedSize(m, guards[i])
		if size > 0 {
			end = max(end, m.Offset+size)
		}
		short = short || size < m.End-m.Start
		extents[i] = without(c.extents(m, size), guards[i])
		for _, e := range extents[i] {
			total += e.Size
		}
	}
	if total > c.room {
		c.lose(group, fmt.Sprintf("it is past the %d MB of shared memory and mapped files that are copied", maxCopied>>20))
		return nil
	}
	c.room -= total
	if err := c.remap(group, short || aliased(group), end); err != nil {
		return err
	}
	for _, shared := range []bool{true, false} { // a private mapping goes on following the file where it is the same
		for i, m := range group {
			if m.Shared != shared {
				continue
			}
			if err := c.fill(extents[i]); err != nil {
				return err
			}
		}
	}
	for i, m := range group {
		if err := c.to.protect(m, guards[i]); err != nil {
			return err
		}
	}
	return nil
}

func aliased(group []target.Mapping) bool {
	for i, m := range group {
		if slices.ContainsFunc(group[:i], m.Aliases) {
			return true
		}
	}
	return false
}

// remap puts writable zeros in place of a group: anonymous ones, or those of a new file of some size.
func (c *copier) remap(group []target.Mapping, inFile bool, size uint64) (err error) {
	t, fd := c.to.threads[0], uint64(math.MaxUint64)
	if inFile {
		if fd, err = t.newFile(size); err != nil {
			return err
		}
		defer func() {
			_, closeErr := t.syscall(unix.SYS_CLOSE, fd)
			err = errors.Join(err, closeErr)
		}()
		c.to.plain = false
	}
	for _, m := range group {
		flags, offset := uint64(unix.MAP_PRIVATE|unix.MAP_ANONYMOUS), uint64(0)
		if inFile {
			flags, offset = unix.MAP_PRIVATE, m.Offset
		}
		if inFile && m.Shared {
			flags = unix.MAP_SHARED
		}
		_, err := t.syscall(unix.SYS_MMAP, m.Start, m.End-m.Start, unix.PROT_READ|unix.PROT_WRITE, flags|unix.MAP_FIXED|unix.MAP_NORESERVE, fd, offset)
		if err != nil {
			return err
		}
	}
	return nil
}

// ownFile is what the mappings of a clone call such a file.
const ownFile = "/memfd: (deleted)"

// newFile has the thread open a file of zeros that is only in memory.
func (t *thread) newFile(size uint64) (fd uint64, err error) {
	p := t.process
	name, err := p.reserve(t, p.syscallAt, blockSize(1), false)
	if err != nil {
		return 0, err
	}
	defer p.Release(name, 1, false)
	if fd, err = t.syscall(unix.SYS_MEMFD_CREATE, name, 0); err != nil {
		return 0, err
	}
	return fd, os.Truncate(procPath(p.pid, "fd/"+strconv.FormatUint(fd, 10)), int64(size))
}

// fill copies some ranges, but for the pages that are the same already.
func (c *copier) fill(extents []target.Range) error {
	const batch = 256 * target.PageSize
	var wanted, held []byte
	for _, e := range extents {
		for at := e.Addr; at < e.Addr+e.Size; at += batch {
			size := int(min(batch, e.Addr+e.Size-at))
			wanted, held = slices.Grow(wanted[:0], size)[:size], slices.Grow(held[:0], size)[:size]
			n := c.from.Peek(at, wanted)
			clear(held)
			if !c.to.plain {
				c.to.Peek(at, held)
			}
			if err := c.to.writeDiffering(at, wanted[:n], held[:n]); err != nil {
				return err
			}
		}
	}
	return nil
}

func (p *process) writeDiffering(addr uint64, wanted, held []byte) error {
	same := func(at int) bool {
		end := min(at+target.PageSize, len(wanted))
		return bytes.Equal(wanted[at:end], held[at:end])
	}
	for at := 0; at < len(wanted); at += target.PageSize {
		start := at
		for at < len(wanted) && !same(at) {
			at += target.PageSize
		}
		if at == start {
			continue
		}
		if err := p.writeRaw(addr+uint64(start), wanted[start:min(at, len(wanted))]); err != nil {
			return err
		}
	}
	return nil
}

// protect gives a clone's mapping the protection that the program chose, and its guard pages.
func (p *process) protect(m target.Mapping, guards []target.Range) error {
	const installGuard = 102
	for _, g := range guards {
		if _, err := p.threads[0].syscall(unix.SYS_MADVISE, g.Addr, g.Size, installGuard); err != nil {
			return err
		}
	}
	if m.Read && m.Write && !m.Exec {
		return nil
	}
	_, err := p.threads[0].syscall(unix.SYS_MPROTECT, m.Start, m.End-m.Start, protection(m))
	return err
}
