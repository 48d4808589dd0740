//go:build linux && amd64

package ptrace

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/cqct/cqct/internal/target"
)

// A Tracer owns the traced processes of one goroutine. The zero Tracer is ready to use.
type Tracer struct {
	// Interactive keeps the terminal's Ctrl-C from the programs that we launch: it is meant for us.
	Interactive bool

	tid       int // of our locked thread, or 0
	processes []*process
	threads   map[int]*thread
	early     map[int]unix.WaitStatus // of children whose birth we have yet to hear of
	snapshots []*frozen
	cpus      unix.CPUSet // where our thread may run
	cpu       int         // the one to which it is pinned, or -1
	pins      int         // how many threads are pinned there too

	guardian   *guardian // from the first attach on, if there can be one
	mirror     *mirror
	lostClones []uint64 // the instructions by which a target was cloning itself for us when it was killed

	scratch [1 << 14]byte // for vector registers

	woken, nudged atomic.Bool
	waiting       atomic.Int64 // tid while it may be in wait4, and otherwise 0
}

// wakeSignal breaks our thread out of wait4. Go handles it, and does nothing.
const wakeSignal = unix.Signal(61)

var prepareSignals = sync.OnceFunc(func() {
	const noChildStop, restart = 1, 0x10000000
	change := func(sig unix.Signal, set, unset uint64) {
		var action struct{ handler, flags, restorer, mask uint64 }
		_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(sig), 0, uintptr(unsafe.Pointer(&action)), 8, 0, 0)
		action.flags = action.flags&^unset | set
		_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(sig), uintptr(unsafe.Pointer(&action)), 0, 8, 0, 0)
	}
	change(wakeSignal, 0, restart)
	change(unix.SIGCHLD, noChildStop, 0) // or each hit would cost a signal too
})

func (tr *Tracer) start() {
	if tr.tid == 0 {
		runtime.LockOSThread()
		prepareSignals()
		tr.tid, tr.cpu, tr.threads, tr.early = unix.Gettid(), -1, map[int]*thread{}, map[int]unix.WaitStatus{}
		_ = unix.SchedGetaffinity(0, &tr.cpus) // if this fails the set is empty, and nothing is pinned
	}
}

// Close lets go of every process.
func (tr *Tracer) Close() (err error) {
	for _, p := range slices.Clone(tr.processes) {
		err = errors.Join(err, p.Close())
	}
	tr.reapSnapshots(true)
	tr.killLostClones()
	err = errors.Join(err, tr.dismissGuardian())
	if tr.tid != 0 {
		tr.unpinAll()
		tr.tid, tr.processes = 0, nil
		runtime.UnlockOSThread()
	}
	return err
}

func ptrace(request, tid int, addr, data uintptr) error {
	if _, _, errno := unix.RawSyscall6(unix.SYS_PTRACE, uintptr(request), uintptr(tid), addr, data, 0, 0); errno != 0 {
		return errno
	}
	return nil
}

func ptraceAt(request, tid int, addr uintptr, data unsafe.Pointer) error {
	if _, _, errno := unix.RawSyscall6(unix.SYS_PTRACE, uintptr(request), uintptr(tid), addr, uintptr(data), 0, 0); errno != 0 {
		return errno
	}
	return nil
}

// tkill sends a signal to a thread that is traced, so that its id cannot be another's.
func tkill(tid int, sig unix.Signal) error {
	if _, _, errno := unix.RawSyscall(unix.SYS_TKILL, uintptr(tid), uintptr(sig), 0); errno != 0 {
		return errno
	}
	return nil
}

// waitFor waits for one child, whether or not it is traced.
func waitFor(tid, options int) (status unix.WaitStatus, err error) {
	for {
		if _, err = unix.Wait4(tid, &status, unix.WALL|options, nil); !errors.Is(err, unix.EINTR) {
			return status, err
		}
	}
}

// tracees are the flags with which wait4 sees this thread's tracees, and no ordinary child.
const tracees = unix.WCLONE | unix.WNOTHREAD

// await waits for this thread alone, which has been resumed for a moment. A kill may have come first,
// and a dead leader says nothing until its other threads are reaped. Those do have news, so a leader
// is waited for only while nobody else has any, and otherwise polled.
func (t *thread) await() (unix.WaitStatus, error) {
	tr := t.process.tracer
	for t.tid == t.process.pid && len(tr.threads) > 1 {
		_ = unix.Waitid(unix.P_ALL, 0, nil, unix.WEXITED|unix.WNOWAIT|tracees, nil) // whatever ends the wait, we look
		if tid, status, err := tr.wait(t.tid, unix.WALL|unix.WNOHANG); tid != 0 {
			return status, err
		}
		if zombie(t.tid) {
			return 0, unix.ESRCH
		}
		_ = unix.Nanosleep(&unix.Timespec{Nsec: 1000}, nil)
	}
	for {
		if _, status, err := tr.wait(t.tid, unix.WALL); !errors.Is(err, unix.EINTR) {
			return status, err
		}
	}
}

// awaitZombie waits for a leader that is exiting ahead of its other threads, of whose end the kernel says nothing.
func awaitZombie(tid int) {
	for statusText(tid) != "" && !zombie(tid) {
		_ = unix.Nanosleep(&unix.Timespec{Nsec: 50000}, nil)
	}
}

// next waits for any traced thread and deals with what it reports.
func (tr *Tracer) next() error {
	if slices.ContainsFunc(tr.processes, (*process).runsAlone) && !awaitNews() {
		return nil
	}
	tid, status, err := tr.wait(-1, tracees)
	switch {
	case errors.Is(err, unix.EINTR):
		return nil
	case err != nil:
		return fmt.Errorf("cannot wait for the target: %w", err)
	}
	return tr.hear(tid, status)
}

// poll is next, if there is a report to be had at once.
func (tr *Tracer) poll() (heard bool, err error) {
	tid, status, _ := tr.wait(-1, tracees|unix.WNOHANG) // there may be no thread left
	if tid <= 0 {
		return false, nil
	}
	return true, tr.hear(tid, status)
}

func (tr *Tracer) hear(tid int, status unix.WaitStatus) error {
	t := tr.threads[tid]
	if t == nil && status>>16 == unix.PTRACE_EVENT_EXEC { // it has taken the id of a leader that we did not have
		former, _ := unix.PtraceGetEventMsg(tid) // if it has been killed, so has its process
		if t = tr.threads[int(former)]; t != nil {
			t.tid = tid
		}
	}
	switch {
	case t == nil && status>>16 == unix.PTRACE_EVENT_EXIT: // killed with its parent, who will never tell us of it
		delete(tr.early, tid)
		return ignoreGone(ptrace(unix.PTRACE_CONT, tid, 0, 0))
	case t == nil:
		if delete(tr.early, tid); status.Stopped() {
			tr.early[tid] = status
		}
		tr.snapshotReported(tid, status)
		return nil
	default:
		defer t.process.tendBaton()
		return ignoreGone(t.report(status))
	}
}

// ignoreGone drops the error of a request to a thread that has just been
// killed. Its end will be reported in turn.
func ignoreGone(err error) error {
	if errors.Is(err, unix.ESRCH) {
		return nil
	}
	return err
}

// Wait implements target.Waiter.
func (tr *Tracer) Wait(processes []target.Runner) (target.Stop, error) {
	tr.waiting.Store(int64(tr.tid))
	defer tr.waiting.Store(0)
	for !tr.woken.Load() {
		if tr.nudged.Load() {
			tr.nudged.Store(false)
			return target.Stop{}, target.ErrNudged
		}
		for _, r := range processes {
			p := r.(*process)
			if len(p.stops) == 0 {
				continue
			}
			if err := p.Halt(); err != nil {
				return target.Stop{}, err
			}
			if stop, ok := p.take(); ok {
				return stop, nil
			}
			if err := p.Resume(); err != nil {
				return target.Stop{}, err
			}
		}
		if err := tr.next(); err != nil {
			return target.Stop{}, err
		}
	}
	tr.woken.Store(false)
	return target.Stop{}, target.ErrWoken
}

// Wake implements target.Waiter.
func (tr *Tracer) Wake() { tr.raise(&tr.woken) }

// Nudge implements target.Nudger.
func (tr *Tracer) Nudge() { tr.raise(&tr.nudged) }

// raise sets a flag, and signals until it is heard, since the first may come just before wait4.
func (tr *Tracer) raise(flag *atomic.Bool) {
	flag.Store(true)
	go func() {
		for tid := tr.waiting.Load(); flag.Load() && tid != 0; tid = tr.waiting.Load() {
			_ = unix.Tgkill(os.Getpid(), int(tid), wakeSignal)
			time.Sleep(time.Millisecond)
		}
	}()
}
