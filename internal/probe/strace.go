package probe

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/linux/syscalls"
)

// A CallLog prints the system calls of a target and its children, as strace -f does. It stops the target at each, so it loses none.
type CallLog struct {
	Out  io.Writer
	JSON bool
	Only map[string]bool // the calls to show, or nil for all

	mu      sync.Mutex
	root    int
	pending map[int]*entered
	open    *entered // the last one entered, if none of it is out yet
	err     error
}

type entered struct {
	*syscalls.Call
	tid   int
	args  []string
	shown bool
}

// patience is how long a call may take before its start is shown.
const patience = 200 * time.Millisecond

// Run runs the target to its end. If it was launched, argv is how.
func (l *CallLog) Run(t *control.Target, argv []string) error {
	l.root, l.pending = t.Process.Pid(), map[int]*entered{}
	if argv != nil && l.shows("execve") {
		for i, arg := range argv {
			argv[i] = strconv.QuoteToASCII(arg)
		}
		l.call(&entered{Call: &syscalls.Call{Signature: syscalls.Signature{Name: "execve"}, Returned: true}, tid: l.root,
			args: []string{strconv.QuoteToASCII(t.Program.Modules()[0].Path), "[" + strings.Join(argv, ", ") + "]", "..."}}, nil)
	}
	err := errors.Join(t.YieldToLeakCheck(func() {}), t.Follow(true))
	for kind, handler := range map[control.EventKind]func(control.Event){control.SyscallEntered: l.enter, control.SyscallReturned: l.leave,
		control.Signalled: l.signal, control.Exited: l.exit} {
		_, hookErr := t.On(kind, func(e control.Event) error {
			l.mu.Lock()
			defer l.mu.Unlock()
			handler(e)
			return l.err
		})
		err = errors.Join(err, hookErr)
	}
	for err == nil && t.Ended() == nil {
		_, err = control.Run(t)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.interrupt()
	return cmp.Or(err, l.err)
}

func (l *CallLog) shows(name string) bool { return l.Only == nil || l.Only[name] }

func (l *CallLog) line(tid int, text string, fields map[string]any) {
	switch {
	case l.err != nil, l.JSON && fields == nil:
	case l.JSON:
		fields["thread"] = tid
		l.err = json.NewEncoder(l.Out).Encode(fields)
	case tid == l.root:
		_, l.err = fmt.Fprintln(l.Out, text)
	default:
		_, l.err = fmt.Fprintf(l.Out, "[pid %5d] %s\n", tid, text)
	}
}

// interrupt shows the start of the call in progress, since something else is about to be shown.
func (l *CallLog) interrupt() {
	if c := l.open; c != nil {
		c.shown, l.open = true, nil
		l.line(c.tid, fmt.Sprintf("%s(%s <unfinished ...>", c.Name, strings.Join(c.args, ", ")), nil)
	}
}

func (l *CallLog) call(c *entered, rest []string) {
	if l.open == c {
		l.open = nil
	}
	l.interrupt()
	all := append(c.args, rest...) //nolint:gocritic // the call is done with
	text := fmt.Sprintf("%s(%s)", c.Name, strings.Join(all, ", "))
	if c.shown {
		text = fmt.Sprintf("<... %s resumed>%s)", c.Name, strings.Join(rest, ", "))
	}
	fields := map[string]any{"syscall": c.Name, "args": append([]string{}, all...), "result": c.Outcome()}
	l.line(c.tid, fmt.Sprintf("%-39s = %s", text, c.Outcome()), fields)
}

func (l *CallLog) enter(e control.Event) {
	c := &entered{Call: syscalls.New(syscallNumber(e), e.Target), tid: e.Thread.ID()}
	if syscallNumber(e) < 0 {
		c.Name = fmt.Sprintf("syscall_%#x", uint(e.Syscall))
	}
	if !l.shows(c.Name) {
		return
	}
	l.interrupt()
	copy(c.Values[:], e.Args)
	if c.args = c.Arguments(0, c.Early()); c.Name == "exit" || c.Name == "exit_group" {
		l.call(c, nil)
		return
	}
	l.pending[c.tid], l.open = c, c
	time.AfterFunc(patience, func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		if l.open == c {
			l.interrupt()
		}
	})
}

func (l *CallLog) leave(e control.Event) {
	if c := l.pending[e.Thread.ID()]; c != nil {
		delete(l.pending, c.tid)
		c.Result, c.Returned = e.Result, true
		l.call(c, c.Arguments(c.Early(), len(c.Values)))
	}
}

func (l *CallLog) signal(e control.Event) {
	if c := l.pending[e.Thread.ID()]; c != nil {
		if result, ok := interruption(e, c.Name); ok {
			l.leave(control.Event{Thread: e.Thread, Result: result})
		}
	}
	l.interrupt()
	name := syscalls.SignalName(e.Signal)
	l.line(e.Thread.ID(), "--- "+name+" ---", map[string]any{"signal": name})
}

func (l *CallLog) exit(e control.Event) {
	l.interrupt()
	if name := syscalls.SignalName(e.Signal); e.Kind == control.Killed {
		l.line(e.Target.Process.Pid(), "+++ killed by "+name+" +++", map[string]any{"killed": name})
	} else {
		l.line(e.Target.Process.Pid(), fmt.Sprintf("+++ exited with %d +++", e.Status), map[string]any{"exited": e.Status})
	}
}
