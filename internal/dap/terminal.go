package dap

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"github.com/google/go-dap"
	"golang.org/x/sys/unix"
)

// The program stays our child, so that it is launched as any other is. The editor runs a second cqct in its terminal,
// which hands that over through a socket, keeps it open, and passes on the signals that the keys raise.

// terminalPatience is how long an editor has to open its terminal.
const terminalPatience = time.Minute

// A terminal is the editor's, as we hold it.
type terminal struct {
	holder *net.UnixConn
	file   *os.File
}

// openTerminal asks the editor for one of a kind: "integrated" or "external".
func (s *session) openTerminal(kind, title string) (*terminal, error) {
	if !s.hasTerminal {
		return nil, errors.New(`the editor has no terminal to give; leave "console" out`)
	}
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "cqct")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(dir) }() // it is empty once the listener is closed
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: filepath.Join(dir, "terminal")})
	if err != nil {
		return nil, err
	}
	defer func() { _ = listener.Close() }()
	cwd, _ := os.Getwd() // any will do
	s.send(object{"type": "request", "command": "runInTerminal", "arguments": dap.RunInTerminalRequestArguments{
		Kind: kind, Title: title, Cwd: cwd, Args: []string{self, "dap", "--terminal", listener.Addr().String()}}})
	holder, err := s.awaitHolder(listener)
	if err != nil {
		return nil, err
	}
	file, err := receiveFile(holder)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("the editor's terminal was not handed over: %w", err), holder.Close())
	}
	return &terminal{holder, file}, nil
}

// awaitHolder waits for the second cqct, until the editor refuses or leaves.
func (s *session) awaitHolder(listener *net.UnixListener) (holder *net.UnixConn, err error) {
	s.inbox.during(true, func(ctx context.Context) {
		ctx, cancel := context.WithTimeout(ctx, terminalPatience)
		defer cancel()
		refusal := make(chan error, 1)
		go func() {
			select {
			case why := <-s.refusals:
				refusal <- fmt.Errorf("the editor did not open a terminal: %s", why)
			case <-ctx.Done():
				refusal <- errors.New("the editor did not open a terminal")
			}
			_ = listener.SetDeadline(time.Now()) // if that fails, it is closed already
		}()
		if holder, err = listener.AcceptUnix(); errors.Is(err, os.ErrDeadlineExceeded) {
			err = <-refusal
		}
	})
	return holder, err
}

func receiveFile(from *net.UnixConn) (*os.File, error) {
	control := make([]byte, unix.CmsgSpace(4))
	_, n, _, _, err := from.ReadMsgUnix(make([]byte, 1), control)
	if err != nil {
		return nil, err
	}
	messages, err := unix.ParseSocketControlMessage(control[:n])
	if err != nil || len(messages) != 1 {
		return nil, cmp.Or(err, io.EOF)
	}
	fds, err := unix.ParseUnixRights(&messages[0])
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fds[0]), "the editor's terminal"), nil
}

// relay sends a process each signal that the holder reports, until that is closed.
func (t *terminal) relay(program *os.Process) {
	for number := make([]byte, 1); ; {
		if _, err := t.holder.Read(number); err != nil {
			return
		}
		_ = program.Signal(syscall.Signal(number[0])) // it may have ended
	}
}

// HoldTerminal is the second cqct. It returns when the session at the socket ends.
func HoldTerminal(socket string) error {
	signals := make(chan os.Signal, 8)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGWINCH)
	signal.Ignore(syscall.SIGTSTP)
	session, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: socket})
	if err != nil {
		return err
	}
	if _, _, err := session.WriteMsgUnix([]byte{0}, unix.UnixRights(0), nil); err != nil {
		return err
	}
	go func() {
		for sig := range signals {
			_, _ = session.Write([]byte{byte(sig.(syscall.Signal))}) // the session may have ended
		}
	}()
	_, _ = io.Copy(io.Discard, session) // nothing comes but its end
	return nil
}
