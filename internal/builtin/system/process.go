package system

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/cqct/cqct/internal/builtin/file"
	"github.com/cqct/cqct/internal/lang/interp"
	"github.com/cqct/cqct/internal/lang/value"
)

// The flags of popen.
const (
	discardErrors = 1 << iota
	inheritErrors
	inheritOutput
	twoWay
	newSession
)

// children remembers the processes that popen started. Each is reaped by a
// goroutine that waits for its id alone, so that no tracee's event is taken.
type children struct {
	mu      sync.Mutex
	status  map[int]int // by id; -1 while it runs
	changed chan struct{}
}

// start starts cmd, and calls ended with its raw status. The interpreter's own
// thread may own tracees and be pinned to a CPU, so another does it.
func start(cmd *exec.Cmd, started func(), ended func(status int)) error {
	result := make(chan error)
	go func() {
		err := cmd.Start()
		if err == nil {
			started()
		}
		if result <- err; err == nil {
			_ = cmd.Wait() // the status says it all
			status, _ := cmd.ProcessState.Sys().(syscall.WaitStatus)
			ended(int(status))
		}
	}()
	err := <-result
	if errors.Is(err, exec.ErrNotFound) {
		return unix.ENOENT
	}
	return err
}

func (ch *children) record(pid, status int) {
	ch.mu.Lock()
	defer ch.mu.Unlock()
	if ch.status == nil {
		ch.status, ch.changed = map[int]int{}, make(chan struct{}, 1)
	}
	ch.status[pid] = status
	select {
	case ch.changed <- struct{}{}:
	default:
	}
}

// collect returns an ended child with the given id, or with any if that is not positive; or 0 if they still run.
func (ch *children) collect(want int) (pid, status int, err error) {
	ch.mu.Lock()
	defer ch.mu.Unlock()
	err = unix.ECHILD
	for pid, status := range ch.status {
		if want > 0 && pid != want {
			continue
		}
		if err = nil; status >= 0 {
			delete(ch.status, pid)
			return pid, status, nil
		}
	}
	return 0, 0, err
}

func waitpid(c *interp.Call) (value.Value, error) {
	ch, want, hang := interp.State[children](c.Interp), int(int32(c.Args[0].N)), c.Args[1].N&unix.WNOHANG == 0
	for {
		pid, status, err := ch.collect(want)
		if err != nil || pid != 0 || !hang {
			return value.ListOf(c.Int(pid), c.Int(status)), file.Explain(c, err)
		}
		if _, err := file.Receive(c.Interp, ch.changed); err != nil {
			return value.Nil, err
		}
	}
}

// plumbing is the channels between us and a child.
type plumbing struct {
	ours, theirs []*os.File
	err          error
}

// connect opens a channel, and returns the child's end.
func (p *plumbing) connect(open func() (*os.File, *os.File, error), childFirst bool) *os.File {
	ours, theirs, err := open()
	if childFirst {
		ours, theirs = theirs, ours
	}
	p.ours, p.theirs, p.err = append(p.ours, ours), append(p.theirs, theirs), cmp.Or(p.err, err)
	return theirs
}

func popen(c *interp.Call) (value.Value, error) {
	args, flags := c.Args, uint64(0)
	if last := len(args) - 1; last > 0 && args[last].IsInt() {
		args, flags = args[:last], args[last].N
	}
	argv, err := value.Texts(args, "the program and its arguments")
	if err != nil {
		return value.Nil, err
	}
	cmd, p := exec.Command(argv[0], argv[1:]...), &plumbing{}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: flags&newSession != 0}
	if errors.Is(cmd.Err, exec.ErrDot) { // PATH asks for it
		cmd.Err = nil
	}
	defer func() {
		for _, f := range slices.Concat(p.ours, p.theirs) {
			_ = f.Close()
		}
	}()
	if flags&twoWay != 0 {
		end := p.connect(socketPair, false)
		cmd.Stdin, cmd.Stdout, p.ours = end, end, append(p.ours, nil)
	} else {
		cmd.Stdin, cmd.Stdout = p.connect(os.Pipe, true), p.connect(os.Pipe, false)
	}
	if flags&inheritOutput != 0 {
		cmd.Stdout = os.Stdout
	}
	switch {
	case flags&discardErrors != 0:
	case flags&inheritErrors != 0:
		cmd.Stderr = os.Stderr
	default:
		cmd.Stderr = p.connect(os.Pipe, false)
	}
	if ch := interp.State[children](c.Interp); p.err == nil {
		p.err = start(cmd, func() { ch.record(cmd.Process.Pid, -1) }, func(status int) { ch.record(cmd.Process.Pid, status) })
	}
	if file.Failed(c.Interp, p.err) {
		return value.Nil, errors.New(file.Reason(p.err))
	}
	files := make([]value.Value, len(p.ours))
	for i, f := range p.ours {
		if f == nil {
			files[i] = files[0]
		} else if files[i], err = file.Adopt(c.Interp, f, argv[0]); err != nil {
			return value.Nil, err
		}
	}
	return value.ListOf(files...), nil
}

// shell is system.
func shell(c *interp.Call) (value.Value, error) {
	cmd, ended := exec.Command("/bin/sh", "-c", c.String(0)), make(chan int, 1)
	cmd.Env, cmd.Stdin, cmd.Stdout, cmd.Stderr = []string{}, os.Stdin, c.Config.Stdout, c.Config.Stderr
	if err := start(cmd, func() {}, func(status int) { ended <- status }); err != nil {
		return value.Nil, file.Explain(c, err)
	}
	status, err := file.Receive(c.Interp, ended)
	if err != nil {
		_ = cmd.Process.Kill() // it may have ended already
	}
	return c.Int(status), err
}

func execve(c *interp.Call) (_ value.Value, err error) {
	var lists [2][]string
	for i, what := range []string{"the arguments of execve", "the entries of the environment"} {
		switch v := c.Args[i+1]; {
		case v.IsNil():
		case v.Kind() != value.KList:
			return value.Nil, c.Wrong(i+1, "list of strings")
		default:
			if lists[i], err = value.Texts(v.List().Items, what); err != nil {
				return value.Nil, err
			}
		}
	}
	path := c.String(0)
	if err := unix.Access(path, unix.X_OK); err != nil {
		return file.Status(c.Interp, err), nil
	}
	if err := c.Close(); err != nil { // no target may be left stopped or patched
		return value.Nil, err
	}
	return file.Status(c.Interp, unix.Exec(path, lists[0], lists[1])), nil
}

func kill(c *interp.Call) (value.Value, error) {
	v := c.Args[1]
	signal := syscall.Signal(v.N)
	if v.Kind() == value.KCid {
		if signal = unix.SignalNum(v.Cid().Name); signal == 0 {
			return value.Nil, fmt.Errorf("kill: unknown signal %s", v.Cid().Name)
		}
	} else if !v.IsInt() {
		return value.Nil, c.Wrong(1, "cvalue or cid")
	}
	return file.Status(c.Interp, unix.Kill(int(int32(c.Args[0].N)), signal)), nil
}

var processes = []*interp.Builtin{
	interp.Def("popen(program: string, more...) -> list",
		"Starts a program from PATH, without a shell, and returns the files of its input, output and errors. A number after the arguments adds flags: "+
			"1 discard errors, 2 inherit standard error, 4 inherit standard output, 8 one two-way channel, 16 new session.",
		`fread(popen("echo", "-n", "hi")[1], 9) => "hi"`, popen).Effects(),
	interp.Def("system(command: text) -> int", "Runs a shell command with an empty environment, and returns its raw wait status.", `system("exit 3") => 768`, shell).Counted().Effects(),
	interp.Def("execve(path: text, argv: list, env) -> int", "Releases all targets and replaces this process, or returns -1. The environment is a list of strings, or nil.",
		`execve("none", ["none"], nil) => -1`, execve).Effects(),
	interp.Def("waitpid(pid: int, options: int) -> list", "Waits for a process that popen started, any if pid is -1, and returns its id and raw status. With option 1 it does not wait, and the id may be 0.",
		`popen("false"); waitpid(-1, 0)[1] => 256`, waitpid).Effects(),
	interp.Def("kill(pid: int, signal) -> int", "Sends a signal, given as a number or a cid such as 'SIGTERM. It returns 0, or -1 and sets errno().", "kill(getpid(), 0) => 0", kill).Counted().Effects(),
}
