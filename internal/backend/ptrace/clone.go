//go:build linux && amd64

package ptrace

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"os"
	"strconv"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/cqct/cqct/internal/target"
)

const cloneOptions = unix.PTRACE_O_EXITKILL | unix.PTRACE_O_TRACESYSGOOD | unix.PTRACE_O_TRACECLONE | unix.PTRACE_O_TRACEFORK

// duplicate returns a stopped clone with exactly the process's memory, which shares none of it, and has no files.
// It also returns the mappings that could not be copied.
func (p *process) duplicate() (*process, []lostMapping, error) {
	t, err := p.helper()
	if err != nil {
		return nil, nil, err
	}
	if !p.isClone && t.foundsNamespace() {
		return nil, nil, fmt.Errorf("%w: the program's next child is to be the first process of a new name space", target.ErrNoCopy)
	}
	c, err := t.orphan()
	var lost []lostMapping
	if err == nil {
		if !p.isClone {
			c.closeFiles()
		}
		lost, err = c.copyMemory(p)
	}
	if err != nil && c != nil {
		return nil, nil, errors.Join(err, c.Close())
	}
	return c, lost, err
}

// foundsNamespace reports whether a child of the thread would be in another name space of process ids. If a clone were its first, that would end with it.
func (t *thread) foundsNamespace() bool {
	own, err := os.Readlink(procPath(t.tid, "ns/pid"))
	if err != nil {
		return false
	}
	if _, err := os.Lstat(procPath(t.tid, "ns/pid_for_children")); err != nil {
		return false
	}
	children, _ := os.Readlink(procPath(t.tid, "ns/pid_for_children")) // it leads nowhere until there is a first process
	return children != own
}

// fork has the thread clone its process. The child sends no signal when it ends, and wait() does not see it.
func (t *thread) fork(flags uint64) (child *process, ownID uint64, err error) {
	t.cloning, t.clone = true, 0
	if !t.process.launched {
		if err := t.setOptions(t.options()); err != nil {
			t.cloning = false
			return nil, 0, err
		}
		defer func() { _ = t.setOptions(t.options()) }() // it may have ended
	}
	ownID, err = t.syscall(unix.SYS_CLONE, flags, 0, 0, 0, 0)
	t.cloning = false
	if err != nil {
		return nil, 0, err
	}
	if _, err := waitFor(t.clone, 0); err != nil {
		return nil, 0, err
	}
	if c := t.process.journal.ofThread(pinning, t.tid); c != nil {
		setCPUs(t.clone, c.words)
	}
	err = ptrace(unix.PTRACE_SETOPTIONS, t.clone, 0, cloneOptions)
	child, adoptErr := t.adopt(t.clone, true)
	child.launched = true
	return child, ownID, cmp.Or(err, adoptErr)
}

// orphan returns a clone that is no child of the target's, so that the target is left no zombie.
func (t *thread) orphan() (*process, error) {
	if p := t.process; p.isClone || p.launched && !p.foreign && !t.guest {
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
	err = cmp.Or(err, between.bequeath())
	_, waitErr := t.syscall(unix.SYS_WAIT4, id, 0, unix.WALL, 0)
	return clone, cmp.Or(err, waitErr)
}

// bequeath ends a process. If it descends from us, we inherit its children, so that no zombie is left for init to reap.
// We are a subreaper only for that moment, since the program's own orphans must go where they would have gone.
func (p *process) bequeath() error {
	reaping.Lock()
	defer reaping.Unlock()
	var already int32
	_, _, errno := unix.RawSyscall(unix.SYS_PRCTL, unix.PR_GET_CHILD_SUBREAPER, uintptr(unsafe.Pointer(&already)), 0)
	if errno == 0 && already == 0 {
		_ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) // if that is refused, init will do
		defer func() { _ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0) }()
	}
	return p.Close()
}

// reaping guards that attribute, which is the whole process's.
var reaping sync.Mutex

// closeFiles keeps a clone from holding pipes and sockets open.
func (p *process) closeFiles() {
	if _, err := p.threads[0].syscall(unix.SYS_CLOSE_RANGE, 0, math.MaxUint32, 0); err == nil {
		return
	}
	entries, _ := os.ReadDir(procPath(p.pid, "fd")) // before Linux 5.9
	for _, e := range entries {
		fd, _ := strconv.ParseUint(e.Name(), 10, 32)
		_, _ = p.threads[0].syscall(unix.SYS_CLOSE, fd)
	}
}
