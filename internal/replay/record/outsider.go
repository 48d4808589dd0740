package record

import (
	"fmt"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/cqct/cqct/internal/target"
)

// Large shared memory is compared only while an outsider, a process that is not recorded, could store to it. /proc shows who can now.
// That changes only when its file is opened, which inotify reports, or when the process passes a descriptor on.
// inotify also reports a write call, and not a store, so it tells an outsider's short visit from the process's own work.

// outsiders is what is known of those who can write to the large shared memory of a process that is alone.
type outsiders struct {
	objects  map[target.FileID]*sharedObject
	notifier notifier
	stale    bool      // a file has been opened since /proc was read
	searched time.Time // when that was

	compared time.Time     // when the last comparison ended
	excess   time.Duration // how far comparing has gone past its share of the time
}

// A sharedObject is a file or a piece of shared memory.
type sharedObject struct {
	target.Mapping
	stored  bool // the process can store to it
	watch   int  // inotify's, or 0
	unknown bool // an outsider could come unannounced
	exposed bool // there is or may be one, and so it is compared
}

// anonymous reports whether shared memory is of the kind that only a fork can pass on.
func anonymous(m target.Mapping) bool { return m.Path == "" || m.Path == "/dev/zero (deleted)" }

// nameless reports whether it can be reached only by a mapping or a descriptor.
func (o *sharedObject) nameless() bool {
	return o.Path == "" || strings.HasSuffix(o.Path, " (deleted)") && !strings.HasPrefix(o.Path, "/SYSV")
}

// noteObject adds a mapping's object to those that are watched, and reports whether it must be compared.
func (r *Recorder) noteObject(m target.Mapping, before map[target.FileID]*sharedObject) bool {
	s, o := &r.shared.outsiders, before[m.File]
	if o == nil {
		o = s.objects[m.File]
	}
	fresh := o == nil
	if fresh {
		o = &sharedObject{Mapping: m}
	}
	if fresh && !o.nameless() {
		o.watch = s.notifier.add(fmt.Sprintf("/proc/%d/root%s", r.live.Pid(), m.Path), m.File.Inode)
		o.unknown = o.watch == 0
	}
	if fresh || m.Write && !o.stored {
		o.stored = m.Write
		o.exposed = r.isExposed(o)
	}
	s.objects[m.File] = o
	return o.exposed
}

// forget stops watching the objects that are no longer among the process's.
func (s *outsiders) forget(before map[target.FileID]*sharedObject) {
	for id, o := range before {
		if s.objects[id] == nil && o.watch != 0 {
			s.notifier.remove(o.watch)
		}
	}
}

func (s *outsiders) any(holds func(*sharedObject) bool) bool {
	for _, o := range s.objects {
		if holds(o) {
			return true
		}
	}
	return false
}

func (s *outsiders) exposed() bool { return s.any(func(o *sharedObject) bool { return o.exposed }) }

// reachable reports whether one could write during any system call, which must therefore be a stop.
func (s *outsiders) reachable() bool {
	return s.any(func(o *sharedObject) bool { return !anonymous(o.Mapping) })
}

// written reports whether a file that is not compared may have been written to since it was last asked.
func (s *outsiders) written() bool {
	opened, written := s.notifier.drain()
	s.stale = s.stale || opened
	return s.any(func(o *sharedObject) bool {
		return !o.exposed && o.watch != 0 && (slices.Contains(written, o.watch) || slices.Contains(written, anyWatch))
	})
}

// outsidersChanged reports whether, by the end of a call, an outsider has come or gone or may have written unseen.
// A file's new time, given as moved, may be the first sign of one who had it open already.
func (r *Recorder) outsidersChanged(c *call, moved bool) bool {
	const searchEvery = 500 * time.Millisecond // for those who have gone
	s := &r.shared.outsiders
	if len(s.objects) == 0 {
		return false
	}
	changed, forks, sends := s.written(), c.forks(), r.sendsDescriptors(c)
	due := s.stale || moved || s.exposed() && time.Since(s.searched) > searchEvery
	s.stale = false
	for _, o := range s.objects {
		passedOn := (forks || sends) && !anonymous(o.Mapping)
		if !due && !passedOn && !forks {
			continue
		}
		o.unknown = o.unknown || sends && passedOn && (o.stored || o.nameless()) // it may be on its way
		was := o.exposed
		o.exposed = r.isExposed(o)
		changed = changed || o.exposed != was || passedOn && o.watch == 0 && !was // a child may have been and gone
	}
	return changed
}

func (c *call) forks() bool {
	const cloneThread = 0x10000
	return slices.Contains([]string{"fork", "vfork", "clone", "clone3"}, c.name) && c.cloneFlags&cloneThread == 0
}

func (r *Recorder) sendsDescriptors(c *call) bool {
	const controlLength = 40 // in a struct msghdr
	return (c.name == "sendmsg" || c.name == "sendmmsg") && r.word(c.Args[1]+controlLength) != 0
}

// isExposed looks for an outsider who could store to an object.
func (r *Recorder) isExposed(o *sharedObject) bool {
	r.shared.outsiders.searched = time.Now()
	if o.unknown {
		return true
	}
	// Whoever has it open could map it. That shows in the file's time, unless the process's own stores move that too.
	descriptorsCount := !anonymous(o.Mapping) && (o.stored || o.nameless())
	entries, _ := os.ReadDir("/proc") // the process could not be traced without it
	return slices.ContainsFunc(entries, func(entry os.DirEntry) bool {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil || pid == r.live.Pid() {
			return false
		}
		return (o.mappedBy(pid) || descriptorsCount && o.openIn(pid)) && !r.live.RunsInMemory(pid)
	})
}

// mappedBy reports whether a process has it mapped for writing.
func (o *sharedObject) mappedBy(pid int) bool {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/maps", pid)) // it may have gone, or be another user's
	return slices.ContainsFunc(target.ParseMaps(string(text)), func(m target.Mapping) bool { return m.File == o.File && m.Shared && m.Write })
}

// openIn reports whether a process has it open for writing.
func (o *sharedObject) openIn(pid int) bool {
	dir := fmt.Sprintf("/proc/%d/fd/", pid)
	entries, _ := os.ReadDir(dir) // likewise
	return slices.ContainsFunc(entries, func(entry os.DirEntry) bool {
		name, _ := os.Readlink(dir + entry.Name()) // likewise
		if path.Base(name) != path.Base(o.Path) {
			return false
		}
		link, err := entry.Info()
		return err == nil && link.Mode()&0o200 != 0 && inodeOf(dir+entry.Name()) == o.File.Inode
	})
}

// charge counts a comparison that began at some time.
func (s *outsiders) charge(began time.Time) {
	const slowdown = 10
	if !s.exposed() {
		return
	}
	earned := slowdown * min(began.Sub(s.compared), time.Minute)
	s.compared = time.Now()
	s.excess = max(0, s.excess+s.compared.Sub(began)-earned)
}

// tooSlow fails when comparing has all but stopped the program for some seconds.
func (s *outsiders) tooSlow() error {
	const patience = 5 * time.Second
	for _, o := range s.objects {
		if o.exposed && s.excess > patience {
			return fmt.Errorf("a process that is not recorded can write to %s, which is too large to compare at so many system calls", o.Path)
		}
	}
	return nil
}
