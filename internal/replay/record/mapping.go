package record

import (
	"fmt"
	"math"
	"slices"
	"sort"
	"strings"
	"syscall"

	"github.com/cqct/cqct/internal/replay/log"
	"github.com/cqct/cqct/internal/target"
)

// A replay has no files, so it maps anonymous memory and is given the contents. That behaves alike as long as
// nothing goes back to the file. A call that does, or whose outcome is in any doubt, is bridged by a checkpoint.

// mappings is what the recorder knows of the process's.
type mappings struct {
	all []target.Mapping // as last read. Some may have been added since, but none taken away

	backed      []target.Mapping
	backedKnown bool

	ownMemory bool // the program has opened some /proc/PID/mem
}

// Flags of mmap, mremap and madvise.
const (
	mapShared, mapPrivate, mapFixed, mapAnonymous     = 1, 2, 0x10, 0x20
	mapGrowsDown, mapNoReserve, mapHuge, mapNoReplace = 0x100, 0x4000, 0x40000, 0x100000

	mayMove, toAddress = 1, 2

	dontNeed, free, remove, cold, dontNeedLocked = 4, 8, 9, 20, 24
	poison, installGuard, removeGuard            = 100, 102, 103
)

// For a larger mapping than these a checkpoint is cheaper than its contents.
const loggedFile, loggedShared = 32 << 20, 1 << 20

func (r *Recorder) readMappings() {
	m := &r.maps
	m.all, _ = r.live.Regions() // a process that has been killed has none
	m.backed = slices.DeleteFunc(slices.Clone(m.all), func(m target.Mapping) bool { return !m.Backed() })
	m.backedKnown = true
}

// backed returns the mappings of files and of shared memory.
func (r *Recorder) backed() []target.Mapping {
	if !r.maps.backedKnown {
		r.readMappings()
	}
	return r.maps.backed
}

func (r *Recorder) touchesBacked(addr, size uint64) bool {
	return slices.ContainsFunc(r.backed(), func(m target.Mapping) bool { return m.Range().Overlaps(addr, max(size, 1)) })
}

// reach returns how much of a range, from its start, the program can read, or write to.
func (r *Recorder) reach(want target.Range, write bool) uint64 {
	measure := func() uint64 {
		at := want.Addr
		i := sort.Search(len(r.maps.all), func(i int) bool { return r.maps.all[i].End > at })
		for _, m := range r.maps.all[i:] {
			if at-want.Addr >= want.Size || m.Start > at || !m.Read || write && !m.Write {
				break
			}
			at = m.End
		}
		return min(at-want.Addr, want.Size)
	}
	if measure() < want.Size {
		r.readMappings()
	}
	return measure()
}

func (r *Recorder) accessible(want target.Range, write bool) bool {
	return r.reach(want, write) == want.Size
}

// writable cuts a large buffer down to what the kernel could have written.
func (r *Recorder) writable(buffer target.Range) target.Range {
	if buffer.Size > target.PageSize {
		buffer.Size = r.reach(buffer, true)
	}
	return buffer
}

func (r *Recorder) refuseDevices() error {
	for _, m := range r.backed() {
		if m.Device() != "" {
			return fmt.Errorf("it has mapped %s, whose memory can change at any time", m.Device())
		}
	}
	return nil
}

// keepFreedPages turns MADV_FREE, after which the kernel may zero pages at any time, into advice with which it never does.
// It is also when the mappings are looked at, before a call changes them.
func (r *Recorder) keepFreedPages(t *task) {
	c := t.call
	if !slices.Contains(exclusive, c.name) {
		return
	}
	r.backed()
	if c.name == "madvise" && !c.Compat && uint32(c.Args[2]) == free && !r.touchesBacked(c.Args[0], c.Args[1]) {
		args := c.Args
		args[2] = cold
		t.Redirect(args)
	}
}

// remap puts in a call's event how a replay is to change its mappings, and reports whether that can be done.
func (r *Recorder) remap(c *call, e *log.Event) (known bool, err error) {
	a, errno := c.Args, syscall.Errno(0)
	if log.Failed(e.Result) {
		errno = syscall.Errno(-e.Result)
	}
	backed := c.name != "brk" && r.touchesBacked(a[0], a[1])
	switch c.name {
	case "mmap":
		return r.remapNew(c, e, backed && a[3]&mapFixed != 0)
	case "madvise":
		switch advice := uint32(a[2]); advice {
		case dontNeed, dontNeedLocked:
			a[2] = dontNeed
		case installGuard, removeGuard:
		default:
			return advice != remove && advice != poison, nil
		}
		known = !backed && (errno == 0 || errno == syscall.ENOMEM) // it has then done what is mapped
	case "mremap":
		if log.Failed(e.Result) {
			return a[3]&toAddress == 0, nil
		}
		a[3] &^= mayMove | toAddress
		if e.Result != a[0] {
			a[3], a[4] = a[3]|mayMove|toAddress, e.Result
		}
		known = !backed && !r.touchesBacked(e.Result, a[2])
	case "brk":
		if e.Result != a[0] {
			return true, nil
		}
		known = true
	default:
		if errno == syscall.EINVAL {
			return true, nil
		}
		known = errno == 0 || errno == syscall.ENOMEM && c.name == "mprotect"
	}
	e.Remap = &log.Remap{Number: uint64(c.Number), Args: a, Result: e.Result}
	if c.name != "madvise" {
		r.maps.all = nil
	}
	if backed {
		r.maps.backedKnown = false
		return known, r.watchShared()
	}
	return known, nil
}

// remapNew is remap for mmap.
func (r *Recorder) remapNew(c *call, e *log.Event, replacesBacked bool) (known bool, err error) {
	a := c.Args
	if log.Failed(e.Result) {
		return a[3]&mapFixed == 0, nil // what was there may have gone
	}
	how := a[3]&(mapFixed|mapGrowsDown) | mapPrivate | mapAnonymous | mapNoReserve
	if how&mapFixed == 0 {
		how |= mapNoReplace
	} else {
		r.maps.all = nil
	}
	e.Remap = &log.Remap{Number: uint64(c.Number), Args: [6]uint64{e.Result, a[1], a[2], how, math.MaxUint64, 0}, Result: e.Result}
	anonymous := a[3]&mapAnonymous != 0
	if anonymous && a[3]&(mapShared|mapHuge) == 0 && !replacesBacked {
		return true, nil
	}
	r.readMappings()
	if err := r.refuseDevices(); err != nil {
		return false, err
	}
	if err := r.watchShared(); err != nil {
		return false, err
	}
	return anonymous || r.keepContents(e, target.Range{Addr: e.Result, Size: (a[1] + target.PageSize - 1) &^ (target.PageSize - 1)}), nil
}

// keepContents logs what a new mapping of a file holds, and reports whether anonymous memory with that can stand in for it.
func (r *Recorder) keepContents(e *log.Event, added target.Range) bool {
	all := r.backed()
	i := slices.IndexFunc(all, func(m target.Mapping) bool { return m.Range().Overlaps(added.Addr, 1) })
	if i < 0 || added.Size > loggedFile || all[i].Shared && added.Size > loggedShared {
		return false
	}
	if slices.ContainsFunc(all, func(o target.Mapping) bool { return o != all[i] && o.Aliases(all[i]) && !o.Installed() }) {
		return false
	}
	r.keep(e, added)
	return len(e.Writes) == 1 && uint64(len(e.Writes[0].Data)) == added.Size // or else it goes past the end of the file
}

// changesMappedFile reports whether a call that has ended may have changed memory by way of a file.
func (r *Recorder) changesMappedFile(t *task, c *call, result uint64) bool {
	fd, opens := c.effects.File, strings.HasPrefix(c.name, "open") || c.name == "creat"
	if opens && !log.Failed(result) {
		fd = -1
		r.maps.ownMemory = r.maps.ownMemory || r.opensMemory(c)
		if c.effects.Truncates {
			fd = int(result)
		}
	}
	if log.Failed(result) || fd < 0 && !c.effects.Truncates {
		return false
	}
	if r.maps.ownMemory && t.Inode(fd) != 0 {
		return true
	}
	if !r.mapsData() {
		return false
	}
	if fd < 0 {
		return true
	}
	return r.mapsInode(t.Inode(fd))
}

func (r *Recorder) mapsInode(inode uint64) bool {
	return inode != 0 && slices.ContainsFunc(r.backed(), func(m target.Mapping) bool { return m.File.Inode == inode })
}

// mapsFile reports whether any of the processes has mapped the file that a task has open under a descriptor, which may be -1.
func (b *baton) mapsFile(t *task, fd int) bool {
	if fd < 0 || !b.mapsData() {
		return false
	}
	inode := t.Inode(fd)
	return slices.ContainsFunc(b.members, func(r *Recorder) bool { return r.mapsInode(inode) })
}

func (b *baton) mapsData() bool { return slices.ContainsFunc(b.members, (*Recorder).mapsData) }

// mapsData reports whether the process has mapped a file that it could be writing to.
func (r *Recorder) mapsData() bool {
	isData := func(m target.Mapping) bool {
		return !m.Installed() && !anonymous(m) && r.t.Program.ModuleAt(m.Start) == nil
	}
	return slices.ContainsFunc(r.backed(), isData)
}

func (r *Recorder) opensMemory(c *call) bool {
	path := c.Args[1]
	if c.name == "open" || c.name == "creat" {
		path = c.Args[0]
	}
	name, _ := target.CString(r.live, path, 64) // a longer name is another file's
	return strings.HasPrefix(string(name), "/proc/") && strings.HasSuffix(string(name), "/mem")
}
