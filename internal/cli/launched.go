package cli

import (
	"context"
	"os"
	"syscall"

	"github.com/cqct/cqct/internal/control"
)

// trace, profile and stat stand in for strace, perf and time: a program that they launch runs to its end, and its status is theirs.

// statusOf returns the error that gives us the status of a program, as a shell would show it.
func statusOf(status int, signal syscall.Signal) error {
	switch {
	case signal > 0:
		return &exit{status: 128 + int(signal)}
	case status > 0:
		return &exit{status: status}
	}
	return nil
}

func statusOfWait(status syscall.WaitStatus) error {
	return statusOf(status.ExitStatus(), status.Signal())
}

// finishTarget lets a target that we launched run to its end untraced, and returns its status. After an interrupt it ends it.
func (a *app) finishTarget(t *control.Target) error {
	if a.target.argv == nil {
		return nil
	}
	if end := t.Ended(); end != nil && end.Kind != control.Detached {
		return statusOf(end.Status, syscall.Signal(end.Signal))
	}
	if t.Ended() == nil && a.signal.Load() != 0 {
		return t.Kill()
	}
	if err := t.Detach(); err != nil {
		return err
	}
	return a.finishProgram(t.Process.Pid())
}

// finishProgram is finishTarget for a child that we do not trace.
func (a *app) finishProgram(pid int) error {
	child, err := os.FindProcess(pid)
	if err != nil {
		return err
	}
	if a.signal.Load() != 0 {
		_ = child.Kill() // it may have ended
	}
	var state *os.ProcessState
	a.untilInterrupted(func(ctx context.Context) {
		defer context.AfterFunc(ctx, func() { _ = child.Kill() })()
		state, err = child.Wait()
	})
	if err != nil || a.signal.Load() != 0 {
		return err
	}
	return statusOfWait(state.Sys().(syscall.WaitStatus))
}

// endDetached ends a program that we launched for a trace, and let go because the kernel did all the work.
func (a *app) endDetached(t *control.Target) {
	if a.target.argv != nil && t.Ended() != nil && t.Ended().Kind == control.Detached {
		_ = syscall.Kill(t.Process.Pid(), syscall.SIGKILL) // it has not been waited for, so the id is still its own
	}
}
