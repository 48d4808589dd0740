//go:build linux && amd64

package ptrace

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cqct/cqct/internal/target"
)

// Attach stops a running process and returns it. Wake makes it give up on threads that will not stop.
func (tr *Tracer) Attach(pid int) (target.Runner, error) {
	tr.start()
	tr.guard()
	p, err := tr.attach(pid)
	if err != nil {
		return nil, err
	}
	return p, nil
}

func (tr *Tracer) attach(pid int) (*process, error) {
	if group, err := strconv.Atoi(status(pid, "Tgid")); err == nil {
		pid = group // a thread's id stands for its process
	}
	p := tr.newProcess(pid)
	if tr.threads[pid] == nil { // otherwise it is refused, and the mirror has it already
		p.startMirroring()
	}
	err := p.seizeAll()
	if errors.Is(err, target.ErrWoken) {
		p.abandonRunning()
	}
	if err == nil {
		err = p.load()
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("cannot attach to process %d: %w", pid, err), p.Detach())
	}
	p.stops = slices.DeleteFunc(p.stops, func(s target.Stop) bool { return s.Kind == target.Execed }) // nobody knew the old program
	p.noteIgnoredTrap(statusText(p.member()))
	for _, t := range p.all() {
		t.reclaimRest()
	}
	return p, nil
}

// seizeAll seizes and stops threads until it finds no new one. Those that a seized thread starts are traced
// from birth, unless it was inside clone already: such a child is sure to be listed only once its parent has stopped.
// A listing can skip a thread while another ends, so two in a row must bring nothing.
//
// Until then any thread may exec, which ends the others and gives it the leader's id. It waits for them
// to be gone, and holds a lock meanwhile that the next seize waits for. So they must not stop on their way out,
// another thread of ours has to reap them, and a thread that we had may turn out to be one that we have not.
func (p *process) seizeAll() error {
	const patience = 10 // rounds in which a thread is refused, as it is for a moment while it ends
	refusal, refused := error(unix.ESRCH), map[int]int{}
	for quiet := 0; quiet < 2; {
		quiet++
		for _, tid := range p.listThreads() {
			known := p.tracer.threads[tid]
			if known != nil && known.process != p {
				return errors.New("this script is attached to it already")
			}
			if known != nil || refused[tid] >= patience {
				continue
			}
			quiet = 0
			err := p.seize(tid)
			if err == nil {
				clear(refused)
				continue
			}
			refused[tid]++
			if tid == p.pid || len(p.threads) == 0 && errors.Is(refusal, unix.ESRCH) {
				refusal = err
			}
			time.Sleep(200 * time.Microsecond)
		}
		if err := p.haltSeized(); err != nil {
			return err
		}
		if p.gone != nil {
			return p.gone
		}
		if quiet == 2 && !p.secure() {
			quiet = 0
		}
	}
	if len(p.threads) == 0 {
		return explain(p.pid, refusal)
	}
	slices.SortStableFunc(p.threads, func(a, b *thread) int { return cmp.Compare(p.seniority(a.tid), p.seniority(b.tid)) })
	return nil
}

// listThreads returns the ids that the kernel has now.
func (p *process) listThreads() []int {
	entries, _ := os.ReadDir(procPath(p.pid, "task")) // one that has gone has none
	tids := make([]int, len(entries))
	for i, e := range entries {
		tids[i], _ = strconv.Atoi(e.Name())
	}
	slices.SortFunc(tids, func(a, b int) int { return cmp.Compare(p.seniority(a), p.seniority(b)) })
	return tids
}

// seniority orders threads: the main one, and then the rest by number. After ids have wrapped, the main one's is not the lowest.
func (p *process) seniority(tid int) int {
	if tid == p.pid {
		return 0
	}
	return tid
}

// seize takes one thread. If that has to wait, the threads that have ended meanwhile are reaped.
func (p *process) seize(tid int) error {
	var over atomic.Bool
	reaped := make(chan struct{})
	reaper := time.AfterFunc(2*time.Millisecond, func() {
		defer close(reaped)
		for !over.Load() {
			for _, other := range p.listThreads() {
				if other != p.pid && zombie(other) {
					_, _ = waitFor(other, unix.WNOHANG) // it may not be ours
				}
			}
			time.Sleep(time.Millisecond)
		}
	})
	_, _, errno := unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_SEIZE, uintptr(tid), 0, options&^unix.PTRACE_O_TRACEEXIT, 0, 0)
	over.Store(true)
	if !reaper.Stop() {
		<-reaped
	}
	// One that we seized by its former id, while it was in exec, is ours already.
	if errno != 0 && status(tid, "TracerPid") != strconv.Itoa(p.tracer.tid) {
		return errno
	}
	t := p.addThread(tid)
	t.state = running
	stop, early := p.tracer.early[tid]
	if !early {
		return nil
	}
	delete(p.tracer.early, tid)
	return ignoreGone(t.report(stop))
}

// haltSeized is Halt for threads that can vanish without a word.
func (p *process) haltSeized() error {
	tr, start := p.tracer, time.Now()
	for pause := 10 * time.Microsecond; p.interruptWhere(func(t *thread) bool { return t.state == running }); {
		heard, err := tr.poll()
		switch {
		case err != nil:
			return err
		case heard:
			continue
		case time.Since(start) > 2*time.Second && tr.woken.Swap(false): // a thread that is abandoned may get EINTR, so only one that is stuck is
			return target.ErrWoken
		}
		_ = unix.Nanosleep(&unix.Timespec{Nsec: int64(pause)}, nil) // a signal only makes it early
		pause = min(2*pause, 10*time.Millisecond)
		if pause < time.Millisecond {
			continue
		}
		for _, t := range p.all() {
			if t.state == running && (status(t.tid, "TracerPid") != strconv.Itoa(tr.tid) || t.tid == p.pid && zombie(t.tid)) {
				t.lose()
			}
		}
	}
	return nil
}

// secure gives the stopped threads the rest of their options, and reports whether they are all still there.
func (p *process) secure() bool {
	whole := true
	for _, t := range p.all() {
		if t.state == stopped && t.setOptions(t.options()) != nil {
			t.state, t.interrupted, whole = running, false, false // it is ending, and haltSeized will find out how
		}
	}
	return whole
}

// lose forgets a thread that is no longer ours.
func (t *thread) lose() {
	t.forget()
	delete(t.process.tracer.threads, t.tid)
}

// abandonRunning forgets the threads that will not stop, as in an uninterruptible sleep. The kernel lets them go when our thread ends.
func (p *process) abandonRunning() {
	for _, t := range p.all() {
		if t.state != stopped {
			t.lose()
		}
	}
}

// explain says why the kernel refused to let us trace a process.
func explain(pid int, err error) error {
	if !errors.Is(err, unix.EPERM) {
		return err
	}
	scope, _ := os.ReadFile("/proc/sys/kernel/yama/ptrace_scope")
	owner, _, _ := strings.Cut(status(pid, "Uid"), "\t")
	return fmt.Errorf("%w: %s", err, refusal(facts{self: pid == os.Getpid(), zombie: zombie(pid),
		tracer: status(pid, "TracerPid"), foreign: owner != strconv.Itoa(os.Getuid()) && os.Getuid() != 0, yama: strings.TrimSpace(string(scope))}))
}

type facts struct {
	self, zombie, foreign bool
	tracer, yama          string
}

func refusal(f facts) string {
	switch {
	case f.self:
		return "that is cqct itself"
	case f.zombie:
		return "it has exited, and its parent has not waited for it yet"
	case f.tracer != "0" && f.tracer != "":
		return "process " + f.tracer + " is tracing it already"
	case f.foreign:
		return "it belongs to another user; run cqct as that user or as root (Yama, where it is on, asks for root)"
	case f.yama == "1":
		return "Yama (kernel.yama.ptrace_scope = 1) lets you trace only your own descendants; launch the program with " +
			"-- PROGRAM, run cqct as root, or have the program call prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY)"
	case f.yama == "2":
		return "Yama (kernel.yama.ptrace_scope = 2) lets only root trace processes"
	case f.yama == "3":
		return "Yama (kernel.yama.ptrace_scope = 3) forbids tracing until the machine restarts"
	}
	return "Yama is not the cause; the process may be set-user-ID or not dumpable, or a container may forbid ptrace (add CAP_SYS_PTRACE)"
}
