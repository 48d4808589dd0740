//go:build linux && amd64

package ptrace

import (
	"fmt"
	"os"
	"runtime"
	"slices"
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
	lost    []lostMapping

	// These are the original's, since the clone has anonymous memory in place of some.
	mappings []target.Mapping
	life     *frozen
}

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

// Snapshot implements target.Snapshotter.
func (p *process) Snapshot() (target.Process, error) {
	tr, s := p.tracer, &snapshot{pid: p.Pid()}
	tr.reapSnapshots(false)
	for _, t := range slices.Clone(p.threads) {
		regs, err := t.Regs()
		if err != nil {
			return nil, err
		}
		vectors, err := t.getVectors()
		if err != nil {
			return nil, err
		}
		s.threads = append(s.threads, &frozenThread{t.ID(), *regs, vectors})
	}
	var err error
	if s.mappings, err = p.Mappings(); err != nil {
		return nil, err
	}
	if s.clone, s.lost, err = p.duplicate(); err != nil {
		return nil, fmt.Errorf("cannot take a snapshot: %w", err)
	}
	delete(tr.threads, s.clone.pid)
	tr.processes = slices.DeleteFunc(tr.processes, func(o *process) bool { return o == s.clone })
	s.life = &frozen{clone: s.clone}
	tr.snapshots = append(tr.snapshots, s.life)
	runtime.AddCleanup(s, (*frozen).kill, s.life)
	return s, nil
}

func (s *snapshot) Read(addr uint64, p []byte) error {
	defer runtime.KeepAlive(s)
	for _, m := range s.lost {
		if m.Range().Overlaps(addr, uint64(len(p))) {
			return &target.Fault{Op: "read", Addr: addr, Size: len(p), Reason: "the snapshot has no copy, because " + m.why}
		}
	}
	return s.clone.Read(addr, p)
}

func (s *snapshot) Arch() *arch.Arch                    { return s.clone.arch }
func (s *snapshot) Pid() int                            { return s.pid }
func (s *snapshot) Threads() []target.Thread            { return s.threads }
func (s *snapshot) Auxv() (map[uint64]uint64, error)    { return s.clone.Auxv() }
func (s *snapshot) Mappings() ([]target.Mapping, error) { return slices.Clone(s.mappings), nil }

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
	vectorState
}

func (t *frozenThread) ID() int                   { return t.tid }
func (t *frozenThread) Regs() (*arch.Regs, error) { return &t.regs, nil }
