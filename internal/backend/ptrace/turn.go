//go:build linux && amd64

package ptrace

import (
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cqct/cqct/internal/target"
)

// In a recorded process one task, the holder, runs the program's code. The others are
// stopped, or in system calls. One that comes out of its call stays stopped, and what it has
// to report is kept back until its turn, so the holder is not disturbed.

// task is what a thread needs to be a target.LiveTask, or a task of a copy.
type task struct {
	standsFor int // the id of the thread that it replays

	deferred []target.Stop
	calling  bool // the start of a system call has been reported, and not its end
	exits    bool // that call ends the thread
	rewound  bool // we have taken it back to before that call

	redirect *[6]uint64 // the arguments with which to make that call
}

// Tasks implements target.Original.
func (p *process) Tasks() []target.Task {
	var all []target.Task
	for _, t := range p.all() {
		all = append(all, t)
	}
	return all
}

// Turn implements target.Recorder.
func (p *process) Turn(next target.Task) {
	if last := p.holder; last != nil && last.calling && last.state == running {
		last.state = parked
	}
	t, _ := next.(*thread)
	p.holder = t
	if t == nil {
		return
	}
	if len(t.deferred) == 0 || t.deferred[0].Kind != target.SyscallExit {
		p.queue(target.Stop{Kind: target.Scheduled, Thread: t})
	}
	p.stops, t.deferred = append(p.stops, t.deferred...), nil
}

// keepsBack reports whether a stop must wait for the thread's turn.
func (t *thread) keepsBack(s target.Stop) bool {
	p := t.process
	if !p.recorded || t == p.holder {
		return false
	}
	return !slices.Contains([]target.StopKind{target.ThreadStart, target.Forked, target.Exiting, target.Execed}, s.Kind)
}

// staysInKernel reports whether a thread can be resumed without its running any of the program's code.
func (t *thread) staysInKernel() bool {
	return t.where == atExiting || t.where == atGroupStop || t.calling && len(t.deferred) == 0
}

// borrowTurn makes the thread the holder of a recorded process for a moment, and returns the function that ends that.
func (t *thread) borrowTurn() func() {
	p := t.process
	if !p.recorded {
		return func() {}
	}
	holder, ready, own := p.holder, p.ready, t.task
	var woken []target.Task
	p.calledInto = true
	p.holder, t.calling, t.rewound, t.redirect = t, false, false, nil
	p.ready = func(o target.Task) { woken = append(woken, o) }
	return func() {
		if !p.recorded {
			return
		}
		p.holder, p.ready, t.task, p.calledInto = holder, ready, own, false
		for _, o := range woken {
			ready(o)
		}
	}
}

// recordSyscall reports either end of a system call. One that we have taken back is not reported again when it starts.
func (t *thread) recordSyscall(stop target.Stop) {
	p := t.process
	if stop.Kind == target.SyscallEntry {
		t.endRewind()
		if !t.calling {
			t.calling = true
			t.exits = t.isCall(unix.SYS_EXIT, stop.Compat)
			p.queue(stop)
		}
		return
	}
	t.calling, t.redirect = false, nil
	p.noteAdvice(t)
	p.queue(stop)
	if t.stepping && !stop.Repeat {
		t.stepped(false)
	}
}

// reportsEnd reports whether a recording must hear of the thread's end. It need not if the whole process is going.
func (t *thread) reportsEnd() bool { return t.process.recorded && (t.guest || t.calling && t.exits) }

func (t *thread) reportEnd() {
	p := t.process
	if !t.reportsEnd() {
		return
	}
	t.deferred = nil
	p.queue(target.Stop{Kind: target.TaskEnded, Thread: t})
	if t != p.holder {
		p.ready(t)
	}
}

// Park implements target.LiveTask, as do the exported methods below.
func (t *thread) Park() (err error) {
	if t.state != stopped || t.where != atEntry || t.exposing {
		return nil
	}
	t.vectors, err = t.readVectors()
	t.cached = err == nil
	return ignoreGone(err)
}

func (t *thread) Redirect(args [6]uint64) {
	t.redirect = &args
	if t.rest != nil {
		_ = t.redirectRest(args) // the recording has found all of that memory to be there
	}
}

// redirectCall gives the kernel any other arguments, as the call goes ahead. We go on seeing the program's own.
func (t *thread) redirectCall() error {
	if t.where != atEntry {
		return nil
	}
	own := t.arguments()
	args := own
	switch {
	case t.rest != nil && t.rest.next != nil:
		args = *t.rest.next
	case t.redirect != nil:
		args = *t.redirect
	}
	args = t.withTimeLeft(args)
	if args == own {
		return nil
	}
	t.process.journal.enter(change{kind: redirection, place: place{tid: t.tid}, words: slices.Clone(own[:])})
	return t.lendArguments(args)
}

// redirected reports whether the kernel has other arguments than the program's.
func (t *thread) redirected() bool {
	c := t.process.journal.ofThread(redirection, t.tid)
	return c != nil && t.arguments() != [6]uint64(c.words)
}

func (t *thread) restoreArguments() {
	p := t.process
	_ = p.undo(p.journal.ofThread(redirection, t.tid)) // only our copy of the registers is written
}

func (t *thread) Asleep() bool { return strings.HasPrefix(status(t.tid, "State"), "S") }

func (t *thread) InFlight() bool {
	return (t.state == running || t.state == parked) && !t.vforking && t.where != atGroupStop && !inState(t.tid, "SZX")
}

// Await implements target.Recorder.
func (p *process) Await(done func() bool, limit time.Duration) error {
	for deadline := time.Now().Add(limit); !done() && time.Now().Before(deadline); {
		var news unix.Siginfo
		if unix.Waitid(unix.P_ALL, 0, &news, unix.WEXITED|unix.WNOWAIT|unix.WNOHANG|tracees, nil) != nil || news.Signo == 0 {
			_ = unix.Nanosleep(&unix.Timespec{Nsec: 1000}, nil) // a thread that shares our CPU needs it
			continue
		}
		if err := p.tracer.next(); err != nil {
			return err
		}
	}
	return nil
}
