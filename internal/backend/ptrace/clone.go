//go:build linux && amd64

package ptrace

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"strconv"
	"sync"
	"time"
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
	c, err := t.orphan(0)
	var lost []lostMapping
	if err == nil {
		if !p.isClone {
			c.closeFiles()
			c.dieFirst()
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
	p := t.process
	t.cloning, t.clone = true, 0
	ownID, err = t.syscall(unix.SYS_CLONE, flags, 0, 0, 0, 0)
	t.cloning = false
	if err != nil {
		if !p.launched && !errors.Is(err, errConfined) { // a launched program's are tied to our life from birth
			p.tracer.lostClones = append(p.tracer.lostClones, p.syscallAt)
		}
		return nil, 0, err
	}
	if _, err := waitFor(t.clone, 0); err != nil {
		return nil, 0, err
	}
	if c := p.journal.ofThread(pinning, t.tid); c != nil {
		setCPUs(t.clone, c.words)
	}
	tied := ptrace(unix.PTRACE_SETOPTIONS, t.clone, 0, cloneOptions)
	if flags&unix.CLONE_VM != 0 {
		child, err = t.adoptProxy(t.clone)
	} else {
		child, err = t.adopt(t.clone, true)
	}
	child.launched = true
	return child, ownID, cmp.Or(tied, err)
}

// killLostClones ends any that we never heard of, because the target was killed as it made them. They would run as the program.
func (tr *Tracer) killLostClones() {
	if len(tr.lostClones) == 0 {
		return
	}
	for _, pid := range tracedBy(tr.tid) {
		if slices.ContainsFunc(tr.lostClones, func(at uint64) bool { return bornAt(pid, at) }) {
			_ = unix.Kill(pid, unix.SIGKILL) // it is traced, so the id is still its own
			for status, err := waitFor(pid, 0); err == nil && status.Stopped(); status, err = waitFor(pid, 0) {
				_ = ptrace(unix.PTRACE_CONT, pid, 0, 0) // it is on its way out
			}
		}
	}
	tr.lostClones = nil
}

// bornAt reports whether a tracee that has yet to run was made by the system call instruction at an address.
func bornAt(pid int, addr uint64) bool {
	pollUntil(time.Second, func() bool { return stateOf(pid) != "R" })
	_, _, pc := whereabouts(pid)
	return pc == addr+syscallSize
}

// orphan returns a clone that is no child of the target's, so that the target is left no zombie.
func (t *thread) orphan(flags uint64) (*process, error) {
	p := t.process
	if p.isClone || p.launched && !p.foreign && !t.guest {
		clone, _, err := t.fork(flags | unix.CLONE_PARENT)
		return clone, err
	}
	at, err := p.syscallInstruction()
	if err != nil {
		return nil, err
	}
	p.journal.inform(change{kind: ownChild, words: []uint64{at}})
	defer p.journal.strike(ownChild, place{})
	between, id, err := t.fork(flags)
	if between == nil {
		return nil, err
	}
	var clone *process
	if err == nil {
		clone, _, err = between.threads[0].fork(flags)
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

// dieFirst has the kernel kill a clone and its own copies, and not the program, if memory runs out.
func (p *process) dieFirst() {
	_ = os.WriteFile(procPath(p.pid, "oom_score_adj"), []byte("1000"), 0) // it is refused for a program that is not dumpable
}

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
