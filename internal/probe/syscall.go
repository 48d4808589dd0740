package probe

import (
	"slices"
	"syscall"

	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/linux/syscalls"
	"github.com/cqct/cqct/internal/probe/provider"
)

// syscallNumber returns the place of an event's call in syscalls.ByNumber, or -1.
func syscallNumber(e control.Event) int {
	switch {
	case e.Syscall < 0 || e.Syscall >= syscalls.Numbers:
		return -1
	case isNarrow(e.Target):
		return e.Syscall + syscalls.Numbers
	}
	return e.Syscall
}

// restartsUnlessHandled is the calls that themselves give ERESTARTNOHAND. In any other, the back end has put that in place of EINTR.
var restartsUnlessHandled = []string{"select", "_newselect", "pselect6", "ppoll", "pause", "rt_sigsuspend", "sigsuspend", "msgrcv", "msgsnd", "clock_nanosleep"}

// interruption returns the result of a call that a signal has cut short. No event of its own tells of that return.
func interruption(signalled control.Event, name string) (result int64, ok bool) {
	const unlessHandled = -514
	regs, err := signalled.Thread.Regs()
	if err != nil {
		return 0, false
	}
	if result = int64(int32(regs.Values[0])); result == unlessHandled && !slices.Contains(restartsUnlessHandled, name) {
		return -int64(syscall.EINTR), true
	}
	return result, syscalls.Restarts(result)
}

// hookSyscalls adds the hooks by which ptrace serves the probes of system calls.
func (tr *Tracer) hookSyscalls(hooks map[control.EventKind]func(control.Event) error) {
	entries, returns := tr.points(provider.SyscallEntry, provider.SyscallEntry), tr.points(provider.SyscallReturn, provider.SyscallReturn)
	enter, leave := tr.onSyscall(entries), tr.onSyscall(returns)
	if returns == nil {
		if entries != nil {
			hooks[control.SyscallEntered] = enter
		}
		return
	}
	inCall := map[int]control.Event{}
	hooks[control.SyscallEntered] = func(e control.Event) error {
		inCall[e.Thread.ID()] = e
		return enter(e)
	}
	hooks[control.SyscallReturned] = func(e control.Event) error {
		delete(inCall, e.Thread.ID())
		return leave(e)
	}
	hooks[control.Signalled] = func(e control.Event) error {
		call, ok := inCall[e.Thread.ID()]
		if delete(inCall, e.Thread.ID()); !ok || syscallNumber(call) < 0 {
			return nil
		}
		if call.Result, ok = interruption(e, syscalls.ByNumber()[syscallNumber(call)]); !ok {
			return nil
		}
		return leave(call)
	}
}

func (tr *Tracer) onSyscall(points []*provider.Point) func(control.Event) error {
	byName := map[string][]*provider.Point{}
	for _, p := range points {
		byName[p.Event] = append(byName[p.Event], p)
	}
	return func(e control.Event) error {
		if n := syscallNumber(e); n >= 0 {
			for _, p := range byName[syscalls.ByNumber()[n]] {
				if err := tr.run(&stopped{own: own{tr}, target: e.Target, thread: e.Thread, call: &e}, p); err != nil {
					return err
				}
			}
		}
		return nil
	}
}
