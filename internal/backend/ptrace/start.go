//go:build linux && amd64

package ptrace

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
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
	first := p.addThread(pid)
	first.noteMask()
	p.toLearn = startUpStops
	p.learnActions()
	// Until it was seized, only this signal tied it to our life. It would outlast a detach.
	if _, err := first.syscall(unix.SYS_PRCTL, unix.PR_SET_PDEATHSIG, 0); err != nil {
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
