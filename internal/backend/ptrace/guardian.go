//go:build linux && amd64

package ptrace

import (
	"errors"
	"os"
	"os/exec"
	"strconv"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// If we die, the kernel lets our tracees go at once: into traps, and with whatever registers we had given them.
// So before we attach to anything we start a guardian, which is this executable again, in a session of its own.
// It traces the one thread of ours that owns the tracees, and the kernel stops that thread on its way out, even after SIGKILL.
// The tracees stay held until the guardian lets it go on, which gives it time to get ready to take them over (rescue.go).
//
// The guardian hears of no hit. It only passes on the signals that our thread gets.

// guardianVariable is set, to the id of the thread, for a process that is to be a guardian.
const guardianVariable = "CQCT_GUARDIAN_OF"

// guardianName does not contain ours, so that ending us by name spares it.
const guardianName = "ptrace-guardian"

// A guardian is our side of that process, and starts another if it is killed.
type guardian struct {
	ward   int // our thread
	mirror *os.File

	mu        sync.Mutex
	cmd       *exec.Cmd
	dismissed bool
	gone      chan struct{}
}

// guard makes sure that there is a guardian, if there can be. There cannot if we are being traced ourselves.
func (tr *Tracer) guard() {
	if tr.guardian != nil {
		return
	}
	m, err := newMirror(tr)
	if err != nil {
		return
	}
	tr.unpinAll() // a child inherits where we may run
	g := &guardian{ward: tr.tid, mirror: m.file, gone: make(chan struct{})}
	if g.start() != nil {
		_ = m.close() // nothing has been written
		return
	}
	tr.guardian, tr.mirror = g, m
	go g.supervise()
}

// dismissGuardian is called when no process is left.
func (tr *Tracer) dismissGuardian() error {
	g, m := tr.guardian, tr.mirror
	if g == nil {
		return nil
	}
	for _, p := range tr.processes {
		p.stopMirroring()
	}
	tr.guardian, tr.mirror = nil, nil
	g.mu.Lock()
	g.dismissed = true
	_ = g.cmd.Process.Kill() // it may have ended
	g.mu.Unlock()
	<-g.gone
	return m.close()
}

var errKilledEarly = errors.New("the guardian was killed as it started")

// start runs the process, and waits until it has our thread.
func (g *guardian) start() error {
	const tries = 3
	err := errKilledEarly
	for i := 0; i < tries && errors.Is(err, errKilledEarly); i++ {
		err = g.tryStart()
	}
	return err
}

func (g *guardian) tryStart() error {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	ours, theirs := os.NewFile(uintptr(pair[0]), "guardian"), os.NewFile(uintptr(pair[1]), "ward")
	defer ours.Close() //nolint:errcheck // nothing is buffered
	cmd := &exec.Cmd{Path: "/proc/self/exe", Args: []string{guardianName}, Dir: "/", ExtraFiles: []*os.File{g.mirror, theirs},
		Env: []string{guardianVariable + "=" + strconv.Itoa(g.ward)}, SysProcAttr: &syscall.SysProcAttr{Setsid: true}}
	err = cmd.Start()
	_ = theirs.Close() // nothing is buffered
	if err != nil {
		return err
	}
	_ = unix.Prctl(unix.PR_SET_PTRACER, uintptr(cmd.Process.Pid), 0, 0, 0)     // only Yama needs it, or knows it
	stuck := time.AfterFunc(10*time.Second, func() { _ = cmd.Process.Kill() }) // in the init of a program that embeds us
	defer stuck.Stop()
	signal := []byte{0}
	_, err = ours.Write(signal)
	if err == nil {
		_, err = ours.Read(signal)
	}
	if err == nil {
		g.cmd = cmd
		return nil
	}
	err = errors.Join(err, cmd.Wait())
	if status, _ := cmd.ProcessState.Sys().(syscall.WaitStatus); status.Signal() == unix.SIGKILL {
		return errKilledEarly
	}
	return err
}

func (g *guardian) supervise() {
	defer close(g.gone)
	for again := true; again; {
		_ = g.cmd.Wait() // it ends only by being killed
		g.mu.Lock()
		again = !g.dismissed && g.start() == nil
		g.mu.Unlock()
	}
}

// A guardian starts here, so that any program that links this package can be one. A goroutine that runs init keeps its thread.
func init() {
	ward, err := strconv.Atoi(os.Getenv(guardianVariable))
	if err != nil {
		return
	}
	if err := beGuardian(ward, os.NewFile(3, "journal"), os.NewFile(4, "ward")); err != nil {
		os.Exit(1)
	}
	os.Exit(0)
}

func beGuardian(ward int, mirror, socket *os.File) error {
	_ = os.WriteFile("/proc/self/comm", []byte(guardianName), 0) // it is only for ps
	signal := []byte{0}
	if _, err := socket.Read(signal); err != nil {
		return err
	}
	if err := ptrace(unix.PTRACE_SEIZE, ward, 0, unix.PTRACE_O_TRACEEXIT); err != nil {
		return err
	}
	_, _ = socket.Write(signal) // if it has died already, it has attached to nothing
	awaitDeath(ward)

	// The ward's parent hears of its end only after ours, and so finds the processes rescued.
	ready, done := make(chan struct{}), make(chan error)
	go func() { done <- rescue(ward, mirror, sync.OnceFunc(func() { close(ready) })) }()
	<-ready
	_ = ptrace(unix.PTRACE_CONT, ward, 0, 0) // it may not have stopped
	select {
	case err := <-done:
		return err
	case <-time.After(10 * time.Second): // a thread is in a sleep that cannot be broken
		_, _ = waitFor(ward, 0)
		return <-done
	}
}

// awaitDeath lets a thread run as if it were not traced, until it is on its way out.
func awaitDeath(tid int) {
	for {
		status, err := waitFor(tid, 0)
		request, signal := unix.PTRACE_CONT, status.StopSignal()
		switch {
		case err != nil || !status.Stopped() || status>>16 == unix.PTRACE_EVENT_EXIT:
			return
		case status>>16 == unix.PTRACE_EVENT_STOP && signal == unix.SIGTRAP:
			signal = 0
		case status>>16 == unix.PTRACE_EVENT_STOP:
			request, signal = unix.PTRACE_LISTEN, 0
		}
		_ = ptrace(request, tid, 0, uintptr(signal)) // if it has been killed, that is what it will report
	}
}
