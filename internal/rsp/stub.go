package rsp

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/cqct/cqct/internal/suggest"
)

// A Stub is a connection, with the process at its other end if we started that.
type Stub struct {
	*Conn
	Process *os.Process
	exited  chan struct{}
	status  syscall.WaitStatus
}

// Dial connects to "host:port", to the path of a socket, or to the standard streams of "| command", which the shell runs.
func Dial(addr string) (*Stub, error) {
	if command, ok := strings.CutPrefix(strings.TrimSpace(addr), "|"); ok {
		cmd := exec.Command("sh", "-c", command)
		cmd.Stderr = os.Stderr
		shield(cmd, command)
		return Spawn(cmd)
	}
	network := "tcp"
	if strings.Contains(addr, "/") || !strings.Contains(addr, ":") {
		network = "unix"
	} else if addr[0] == ':' {
		addr = "localhost" + addr
	}
	conn, err := net.DialTimeout(network, addr, Timeout)
	if err != nil {
		return nil, err
	}
	return &Stub{Conn: &Conn{Stream: conn}}, nil
}

// shield keeps the terminal's Ctrl-C, which is meant for us, from a stub's command. QEMU ends on that even if it was
// started ignoring it, so the command loses the terminal. Only ssh keeps it, to ask for a password; it goes on ignoring.
func shield(cmd *exec.Cmd, command string) {
	if words := strings.Fields(command); len(words) > 0 && filepath.Base(words[0]) == "ssh" {
		cmd.Args[len(cmd.Args)-1] = "trap '' INT; " + command
		return
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
}

// socketPair returns two ends, of which the first has deadlines.
func socketPair() (ours, theirs *os.File, err error) {
	syscall.ForkLock.RLock()
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err == nil {
		syscall.CloseOnExec(fds[0])
		syscall.CloseOnExec(fds[1])
		err = syscall.SetNonblock(fds[0], true)
	}
	if syscall.ForkLock.RUnlock(); err != nil {
		return nil, nil, err
	}
	return os.NewFile(uintptr(fds[0]), "stub"), os.NewFile(uintptr(fds[1]), "stub"), nil
}

// Spawn starts a stub that speaks on its standard streams. It dies if we do.
func Spawn(cmd *exec.Cmd) (*Stub, error) {
	ours, theirs, err := socketPair()
	if err != nil {
		return nil, err
	}
	cmd.Stdin, cmd.Stdout = theirs, theirs
	s := &Stub{Conn: &Conn{Stream: ours}}
	if err := errors.Join(s.start(cmd), theirs.Close()); err != nil {
		return nil, errors.Join(err, ours.Close())
	}
	return s, nil
}

func (s *Stub) start(cmd *exec.Cmd) error {
	cmd.SysProcAttr = cmp.Or(cmd.SysProcAttr, &syscall.SysProcAttr{})
	dieWithParent(cmd.SysProcAttr)
	err := cmd.Start()
	if name := filepath.Base(cmd.Path); errors.Is(err, exec.ErrNotFound) && strings.HasPrefix(name, "qemu-") {
		return suggest.Text(fmt.Errorf("%s is not installed", name), "it is in Debian's package "+qemuPackage(name))
	} else if err != nil {
		return err
	}
	s.Process, s.exited = cmd.Process, make(chan struct{})
	go func() {
		_ = cmd.Wait() // the connection tells of its end
		s.status, _ = cmd.ProcessState.Sys().(syscall.WaitStatus)
		close(s.exited)
	}()
	return nil
}

func qemuPackage(program string) string {
	machine, system := strings.CutPrefix(program, "qemu-system-")
	if !system {
		return "qemu-user"
	}
	return "qemu-system-" + cmp.Or(map[string]string{"x86_64": "x86", "i386": "x86", "arm": "arm", "aarch64": "arm", "mips64": "mips"}[machine], "misc")
}

// UserMode starts a command of qemu-user's, which it makes listen on a private socket.
func UserMode(cmd *exec.Cmd) (_ *Stub, err error) {
	const longest = 80 // a socket's path has 108 bytes
	parent := os.TempDir()
	if len(parent) > longest || !filepath.IsAbs(parent) {
		parent = "/tmp"
	}
	dir, err := os.MkdirTemp(parent, "cqct")
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	s, path := &Stub{}, filepath.Join(dir, "s")
	cmd.Args = append([]string{cmd.Args[0], "-g", path}, cmd.Args[1:]...)
	if err := s.start(cmd); err != nil {
		return nil, err
	}
	for deadline := time.Now().Add(Timeout); time.Now().Before(deadline); {
		if conn, err := net.Dial("unix", path); err == nil {
			s.Conn = &Conn{Stream: conn}
			return s, nil
		}
		select {
		case <-s.exited:
			return nil, fmt.Errorf("%s ended at once: %v", cmd.Args[0], cmd.ProcessState)
		case <-time.After(time.Millisecond):
		}
	}
	return nil, errors.Join(fmt.Errorf("%s did not listen within %v", cmd.Args[0], Timeout), s.Process.Kill())
}

// Ended waits some time for a process of ours to end, and says whether it has, and how.
func (s *Stub) Ended(patience time.Duration) (syscall.WaitStatus, bool) {
	select {
	case <-s.exited:
		return s.status, true
	case <-time.After(patience):
		return 0, false
	}
}

// Hangup closes the connection. A process of ours has some time to end by itself, and is then killed.
func (s *Stub) Hangup(patience time.Duration) error {
	err := s.Close()
	if s.Process == nil {
		return err
	}
	if _, ended := s.Ended(patience); !ended {
		_ = s.Process.Kill() // it may have just ended
		<-s.exited
	}
	return err
}
