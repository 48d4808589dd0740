//go:build linux && amd64

package ptrace

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/cqct/cqct/internal/suggest"
	"github.com/cqct/cqct/internal/target"
)

const options = unix.PTRACE_O_TRACESYSGOOD | unix.PTRACE_O_TRACECLONE | unix.PTRACE_O_TRACEFORK | unix.PTRACE_O_TRACEVFORK |
	unix.PTRACE_O_TRACEEXEC | unix.PTRACE_O_TRACEEXIT

// Launch starts a program, and returns it stopped before its first instruction.
func (tr *Tracer) Launch(c Command) (target.Runner, error) {
	tr.start()
	tr.unpinAll() // a child inherits where we may run
	pid, err := spawn(c)
	if err != nil {
		return nil, fmt.Errorf("cannot launch %s: %w", c.Argv[0], err)
	}
	p := tr.newProcess(pid)
	p.launched = true
	err = reseize(pid)
	if err == nil {
		err = p.load()
	}
	if err != nil {
		p.addThread(pid)
		return nil, errors.Join(fmt.Errorf("cannot trace %s: %w", c.Argv[0], err), p.Kill())
	}
	// Until it was seized, only this signal tied it to our life. It would outlast a detach.
	if _, err := p.addThread(pid).syscall(unix.SYS_PRCTL, unix.PR_SET_PDEATHSIG, 0); err != nil {
		return nil, errors.Join(fmt.Errorf("cannot trace %s: %w", c.Argv[0], err), p.Kill())
	}
	return p, nil
}

func findProgram(name string) (string, error) {
	path, err := exec.LookPath(name)
	if e, ok := errors.AsType[*exec.Error](err); ok {
		if err = e.Err; errors.Is(err, fs.ErrNotExist) {
			err = unix.ENOENT
		}
		if _, statErr := os.Stat(name); statErr == nil && !strings.Contains(name, "/") {
			err = suggest.Text(err, "did you mean ./"+name+"?")
		}
		return "", err
	}
	return filepath.Abs(path)
}

func spawn(c Command) (int, error) {
	path, err := findProgram(c.Argv[0])
	if err != nil {
		return 0, err
	}
	attr := &syscall.ProcAttr{Dir: c.Dir, Env: c.Env, Files: []uintptr{0, 1, 2}, Sys: &syscall.SysProcAttr{Ptrace: true, Pdeathsig: unix.SIGKILL}}
	if c.Env == nil {
		attr.Env = os.Environ()
	}
	for i, f := range c.Files {
		if f != nil {
			attr.Files[i] = f.Fd()
		}
	}
	if !c.ASLR { // the personality is this thread's alone, and the child inherits it
		const query, noRandomize = 0xffffffff, 0x40000
		old, _, _ := unix.RawSyscall(unix.SYS_PERSONALITY, query, 0, 0)
		_, _, _ = unix.RawSyscall(unix.SYS_PERSONALITY, old|noRandomize, 0, 0)
		defer func() { _, _, _ = unix.RawSyscall(unix.SYS_PERSONALITY, old, 0, 0) }()
	}
	return syscall.ForkExec(path, c.Argv, attr)
}

// reseize turns a child that asked to be traced into a seized one, which alone
// can be interrupted. The child runs none of its own code meanwhile.
func reseize(pid int) error {
	expect := func(options int) (unix.WaitStatus, error) {
		status, err := waitFor(pid, options)
		if err == nil && !status.Stopped() {
			err = errors.New("it ended at once")
		}
		return status, err
	}
	if _, err := expect(0); err != nil {
		return err
	}
	if err := ptrace(unix.PTRACE_DETACH, pid, 0, uintptr(unix.SIGSTOP)); err != nil {
		return err
	}
	if _, err := expect(unix.WUNTRACED); err != nil {
		return err
	}
	if err := ptrace(unix.PTRACE_SEIZE, pid, 0, options|unix.PTRACE_O_EXITKILL); err != nil {
		return err
	}
	if err := unix.Kill(pid, unix.SIGCONT); err != nil {
		return err
	}
	for {
		status, err := expect(0)
		if err != nil || status.StopSignal() == unix.SIGCONT {
			return err
		}
		if err := ptrace(unix.PTRACE_CONT, pid, 0, 0); err != nil {
			return err
		}
	}
}

// Attach stops a running process and returns it.
func (tr *Tracer) Attach(pid int) (target.Runner, error) {
	tr.start()
	if group, err := strconv.Atoi(status(pid, "Tgid")); err == nil {
		pid = group // a thread's id stands for its process
	}
	p := tr.newProcess(pid)
	err := p.seizeAll()
	if err == nil {
		err = p.load()
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("cannot attach to process %d: %w", pid, err), p.Detach())
	}
	return p, nil
}

// seizeAll seizes and stops threads until it finds no new one. Those that a seized thread starts are traced
// from birth, unless it was inside clone already: such a child is sure to be listed only once its parent has stopped.
// A listing can skip a thread while another ends, so two in a row must bring nothing.
func (p *process) seizeAll() error {
	refusal := error(unix.ESRCH)
	for tried, quiet := map[int]bool{}, 0; quiet < 2; {
		entries, _ := os.ReadDir(procPath(p.pid, "task"))
		// By name, 100 comes before 99; and after ids have wrapped, the main thread's is not the lowest.
		slices.SortFunc(entries, func(a, b os.DirEntry) int { return cmp.Compare(p.seniority(a.Name()), p.seniority(b.Name())) })
		quiet++
		for _, e := range entries {
			tid, _ := strconv.Atoi(e.Name())
			known := p.tracer.threads[tid]
			if known != nil && known.process != p {
				return errors.New("this script is attached to it already")
			}
			if tried[tid] || known != nil {
				continue
			}
			tried[tid], quiet = true, 0
			if err := ptrace(unix.PTRACE_SEIZE, tid, 0, options); err == nil {
				p.addThread(tid).state = running
			} else if tid == p.pid {
				refusal = err
			}
		}
		if err := p.Halt(); err != nil {
			return err
		}
	}
	if len(p.threads) == 0 {
		return explain(p.pid, refusal)
	}
	return nil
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

// seniority orders the names of threads: the main one, and then the rest by number.
func (p *process) seniority(name string) int {
	if tid, _ := strconv.Atoi(name); tid != p.pid {
		return tid
	}
	return 0
}
