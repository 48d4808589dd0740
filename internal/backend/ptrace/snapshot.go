//go:build linux && amd64

package ptrace

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"os"
	"runtime"
	"slices"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/target"
)

// A snapshot is a copy-on-write clone of a process, which never runs, with a copy of every thread's registers.
type snapshot struct {
	clone   *process
	pid     int // of the original
	threads []target.Thread
	shared  []sharedCopy
	life    *frozen
}

// A sharedCopy is a writable shared mapping, which a clone would go on sharing. Data is nil if it was too large to copy.
type sharedCopy struct {
	target.Mapping
	data []byte
}

// maxSharedCopy is how much shared memory a snapshot copies.
const maxSharedCopy = 256 << 20

// frozen is the life of a clone. The collector may end it, from any goroutine.
type frozen struct {
	clone          *process
	mu             sync.Mutex
	killed, reaped bool
}

func (f *frozen) kill() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.killed && !f.reaped {
		_ = unix.Kill(f.clone.pid, unix.SIGKILL) // not reaped, so the id is still its own
	}
	f.killed = true
}

func (tr *Tracer) snapshotReported(tid int, status unix.WaitStatus) {
	for _, f := range tr.snapshots {
		if f.clone.pid == tid && !status.Stopped() {
			f.mu.Lock()
			f.reaped = true
			f.mu.Unlock()
			f.clone.end("was a snapshot, and is gone")
		}
	}
}

// reapSnapshots collects the clones that have been killed, or with all set kills and collects every one.
func (tr *Tracer) reapSnapshots(all bool) {
	for _, f := range tr.snapshots {
		if all {
			f.kill()
		}
		f.mu.Lock()
		dying := f.killed && !f.reaped
		if f.mu.Unlock(); dying {
			status, _ := waitFor(f.clone.pid, 0) // if that fails there is nothing left to wait for
			tr.snapshotReported(f.clone.pid, status)
		}
	}
	tr.snapshots = slices.DeleteFunc(tr.snapshots, func(f *frozen) bool { return !f.clone.usable() })
}

// fork has the thread clone its process. The child sends no signal when it ends, and wait() does not see it.
func (t *thread) fork(flags uint64) (child *process, ownID uint64, err error) {
	const clone = 120
	if !t.process.launched { // should the target be killed meanwhile, a child that we never heard of must not outlive us
		if err := ptrace(unix.PTRACE_SETOPTIONS, t.tid, 0, options|unix.PTRACE_O_EXITKILL); err != nil {
			return nil, 0, err
		}
		defer func() { _ = ptrace(unix.PTRACE_SETOPTIONS, t.tid, 0, options) }() // it may have ended
	}
	t.cloning, t.clone = true, 0
	ownID, err = t.syscall(unix.SYS_CLONE, clone, flags, 0, 0, 0, 0)
	if t.cloning = false; err != nil {
		return nil, 0, err
	}
	if _, err := waitFor(t.clone, 0); err != nil {
		return nil, 0, err
	}
	err = ptrace(unix.PTRACE_SETOPTIONS, t.clone, 0, unix.PTRACE_O_EXITKILL|unix.PTRACE_O_TRACESYSGOOD|unix.PTRACE_O_TRACECLONE|unix.PTRACE_O_TRACEFORK)
	child, adoptErr := t.process.adopt(t.clone)
	child.launched = true
	return child, ownID, cmp.Or(err, adoptErr)
}

// orphan returns a clone that is no child of the target's, so that the target is left no zombie.
func (t *thread) orphan() (*process, error) {
	const wait4 = 114
	if p := t.process; p.launched && !p.foreign {
		clone, _, err := t.fork(unix.CLONE_PARENT)
		return clone, err
	}
	between, id, err := t.fork(0)
	if between == nil {
		return nil, err
	}
	var clone *process
	if err == nil {
		clone, _, err = between.threads[0].fork(0)
	}
	err = cmp.Or(err, between.Close())
	_, waitErr := t.syscall(unix.SYS_WAIT4, wait4, id, 0, unix.WALL, 0)
	return clone, cmp.Or(err, waitErr)
}

// Snapshot implements target.Snapshotter.
func (p *process) Snapshot() (target.Process, error) {
	tr, s := p.tracer, &snapshot{pid: p.Pid()}
	tr.reapSnapshots(false)
	for _, t := range slices.Clone(p.threads) {
		regs, err := t.Regs()
		if err != nil {
			return nil, err
		}
		vectors, err := t.xsave()
		if err != nil {
			return nil, err
		}
		s.threads = append(s.threads, &frozenThread{t.ID(), *regs, vectors})
	}
	t, err := p.helper()
	if err != nil {
		return nil, err
	}
	if s.clone, err = t.orphan(); err != nil {
		if s.clone != nil {
			err = errors.Join(err, s.clone.Close())
		}
		return nil, fmt.Errorf("cannot take a snapshot: %w", err)
	}
	s.clone.closeFiles()
	delete(tr.threads, s.clone.pid)
	tr.processes = slices.DeleteFunc(tr.processes, func(o *process) bool { return o == s.clone })
	s.life = &frozen{clone: s.clone}
	tr.snapshots = append(tr.snapshots, s.life)
	runtime.AddCleanup(s, (*frozen).kill, s.life)
	return s, s.copyShared()
}

// closeFiles keeps a clone from holding pipes and sockets open.
func (p *process) closeFiles() {
	const closeRange, closeOne = 436, 6
	if _, err := p.threads[0].syscall(closeRange, closeRange, 0, math.MaxUint32, 0); err == nil {
		return
	}
	entries, _ := os.ReadDir(procPath(p.pid, "fd")) // before Linux 5.9
	for _, e := range entries {
		fd, _ := strconv.ParseUint(e.Name(), 10, 32)
		_, _ = p.threads[0].syscall(unix.SYS_CLOSE, closeOne, fd)
	}
}

func (s *snapshot) copyShared() error {
	maps, err := s.clone.Mappings()
	room := uint64(maxSharedCopy)
	for _, m := range maps {
		if size := m.End - m.Start; m.Shared && m.Write {
			c := sharedCopy{Mapping: m}
			if size <= room {
				if c.data, room = make([]byte, size), room-size; s.clone.Read(m.Start, c.data) != nil {
					c.data = nil
				}
			}
			s.shared = append(s.shared, c)
		}
	}
	return err
}

func (s *snapshot) Read(addr uint64, p []byte) error {
	defer runtime.KeepAlive(s)
	err := s.clone.Read(addr, p)
	for _, c := range s.shared {
		if from, to := max(addr, c.Start), min(addr+uint64(len(p)), c.End); from < to && c.data == nil {
			return &target.Fault{Op: "read", Addr: addr, Size: len(p), Reason: "it is shared memory that the snapshot could not copy"}
		} else if from < to {
			copy(p[from-addr:], c.data[from-c.Start:to-c.Start])
		}
	}
	return err
}

func (s *snapshot) Arch() *arch.Arch                    { return s.clone.arch }
func (s *snapshot) Pid() int                            { return s.pid }
func (s *snapshot) Threads() []target.Thread            { return s.threads }
func (s *snapshot) Auxv() (map[uint64]uint64, error)    { return s.clone.Auxv() }
func (s *snapshot) Mappings() ([]target.Mapping, error) { return s.clone.Mappings() }

func (s *snapshot) Open(path string, addr uint64) (*os.File, string, error) {
	return s.clone.Open(path, addr)
}

func (s *snapshot) Close() error {
	s.life.kill()
	s.clone.tracer.reapSnapshots(false)
	return nil
}

type frozenThread struct {
	tid  int
	regs arch.Regs
	xsave
}

func (t *frozenThread) ID() int                   { return t.tid }
func (t *frozenThread) Regs() (*arch.Regs, error) { return &t.regs, nil }
