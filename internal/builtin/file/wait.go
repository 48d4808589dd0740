package file

import (
	"context"
	"errors"
	"math"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cqct/cqct/internal/lang/interp"
)

// A bell is a pipe by which an interrupt ends a poll.
type bell struct{ r, w *os.File }

// Wait blocks until one of fds is ready or the timeout, unless it is negative,
// has passed. An interrupt ends it with an error.
func Wait(m *interp.Interp, fds []unix.PollFd, timeout time.Duration) error {
	b := interp.State[bell](m)
	if b.r == nil {
		var err error
		if b.r, b.w, err = os.Pipe(); err != nil {
			return err
		}
		m.Defer(func() { _, _ = b.r.Close(), b.w.Close() })
	}
	all := append(slices.Clip(fds), unix.PollFd{Fd: int32(b.r.Fd()), Events: unix.POLLIN})
	for start := time.Now(); ; {
		milliseconds := -1
		if timeout >= 0 {
			milliseconds = int(min(max(timeout-time.Since(start)+time.Millisecond-1, 0).Milliseconds(), math.MaxInt32))
		}
		var ready int
		var err error
		m.Blocking(func() { _, _ = b.w.Write([]byte{0}) }, func() { ready, err = unix.Poll(all, milliseconds) })
		switch {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return err
		case all[len(fds)].Revents != 0:
			_, _ = b.r.Read(make([]byte, 64))
			if err := m.Poll(); err != nil {
				return err
			}
		case ready > 0 || time.Since(start) >= timeout:
			copy(fds, all)
			return nil
		}
	}
}

// Receive waits for a value from a channel. An interrupt ends it with an error.
func Receive[T any](m *interp.Interp, from <-chan T) (v T, err error) {
	for received := false; !received && err == nil; {
		interrupt, cancel := context.WithCancel(context.Background())
		m.Blocking(cancel, func() {
			select {
			case v = <-from:
				received = true
			case <-interrupt.Done():
			}
		})
		if cancel(); !received {
			err = m.Poll()
		}
	}
	return v, err
}

// Aside runs work on a goroutine of its own, and waits for it. An interrupt abandons it.
func Aside(m *interp.Interp, work func()) error {
	done := make(chan struct{})
	go func() {
		defer close(done)
		work()
	}()
	_, err := Receive(m, done)
	return err
}
