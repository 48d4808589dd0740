package replay

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/arch/x86"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/linux/syscalls"
	"github.com/cqct/cqct/internal/replay/log"
	"github.com/cqct/cqct/internal/replay/play"
	"github.com/cqct/cqct/internal/replay/record"
	"github.com/cqct/cqct/internal/replay/saved"
	"github.com/cqct/cqct/internal/target"
)

// A rerun is the source of a saved run. One replay, the front, plays the part of the real process: it only goes forwards,
// the hooks hear of what it does, and other replays take its place to visit the past. So an analysis needs to know nothing of files.
type rerun struct {
	r       *Recording
	saved   *saved.Process
	front   *play.Player
	process target.Restored // the front's, or its last

	end   *play.Goal
	stage stage

	starts   int // how many of the file's have been looked at, to become marks
	births   int // how many of its children it has had
	child    *control.Target
	newborn  *saved.Process // that is becoming a target
	program  int
	calls    map[int]int // the number of each thread's system call
	execing  bool
	execed   bool
	cost     time.Duration
	request  func() error
	signalAt map[uint64]bool
}

type stage uint8

const (
	midway stage = iota
	atEnd        // the front is at the last moment
	over         // and has been let go from there
)

func newRerun(r *Recording, p *saved.Process) *rerun {
	s := &rerun{r: r, saved: p, calls: map[int]int{}, signalAt: map[uint64]bool{}}
	opts := r.playOptions()
	opts.Minds = func() bool { return r.Wrote != nil || r.t.HearsSyscalls() }
	opts.Calling, opts.Applied = s.calling, s.applied
	s.front = play.New(r.t, r.log, opts)
	return s
}

// startAt makes the front a new replay from a checkpoint.
func (s *rerun) startAt(c *log.Checkpoint, audience control.Audience, goals ...*play.Goal) error {
	s.end = &play.Goal{Checkpoint: s.saved.Ending.Last, Share: true, Found: s.reachEnd}
	s.stage, s.program, s.execing, s.execed = midway, c.Program, false, false
	err := s.front.Start(c, audience, append(goals, s.end)...)
	s.noteProcess()
	return err
}

func (s *rerun) noteProcess() {
	if s.front.Playing() {
		s.process = s.front.Replica().(target.Restored)
	}
}

func (s *rerun) Process() target.Original {
	s.noteProcess()
	return s.process
}

func (*rerun) Faults() int { return 0 }

func (s *rerun) Resuming() error {
	if s.stage != midway || s.childIsDue() {
		s.process.Requeue(target.Stop{Kind: target.Scheduled})
		return nil
	}
	if do := s.request; do != nil && s.front.Unmoved() {
		s.request = nil
		if err := do(); err != nil {
			return err
		}
	}
	return s.front.Resuming()
}

func (s *rerun) Observe(stop target.Stop) (bool, error) {
	switch {
	case stop.Logged: // it is one that we have made up
		return false, nil
	case stop.Kind == target.Scheduled && s.childIsDue():
		return true, s.bear()
	case stop.Kind == target.Scheduled && s.stage != midway:
		return true, s.finish()
	}
	return s.front.Intercept(stop)
}

// calling is called when the front comes to a system call.
func (s *rerun) calling(stop target.Stop) error {
	s.calls[stop.Thread.ID()] = stop.ID
	if !s.r.t.HearsSyscalls() {
		return nil
	}
	return s.r.t.Announce(stop)
}

// applied is called when the front has been given an event or a record.
func (s *rerun) applied(e *log.Event) error {
	s.noteProcess()
	t, thread := s.r.t, s.thread(e.Task)
	if s.childIsDue() {
		s.process.Requeue(target.Stop{Kind: target.Suspended}) // so that no more is applied first
	}
	switch {
	case t.Execs() != s.program:
		s.program, s.execing, s.execed = t.Execs(), false, true
		return t.Announce(target.Stop{Kind: target.Execed, Thread: thread})
	case thread == nil:
	case e.Kind == log.Enter && strings.HasPrefix(e.Call.Name(), "execve"):
		s.execing = true
		return s.r.markEnd()
	case e.Kind == log.Birth:
		return t.Announce(target.Stop{Kind: target.ThreadStart, Thread: thread})
	case e.Kind == log.Signal:
		s.signalAt[record.InterruptedAt(s.process, e.Context)] = true
		return t.Announce(target.Stop{Kind: target.Signal, Thread: thread, Signal: int(e.Context.Values[log.RDI])})
	case e.Kind == log.Return:
		s.execing = false
		number, known := s.calls[e.Task]
		if known && t.HearsSyscalls() && !syscalls.Restarts(int64(e.Result)) {
			return t.Announce(target.Stop{Kind: target.SyscallExit, Thread: thread, ID: number})
		}
	}
	return nil
}

// thread returns nil for a child that runs in the process's memory, or for one that has gone.
func (s *rerun) thread(id int) target.Thread {
	for _, thread := range s.process.Threads() {
		if thread.ID() == id {
			return thread
		}
	}
	return nil
}

func (s *rerun) childIsDue() bool {
	if s.births == len(s.saved.Children) || !s.front.Playing() {
		return false
	}
	pos, _ := s.front.Pos()
	return s.saved.Children[s.births].Pos <= pos
}

// bear tells of the next child. If that is followed, the process waits until it has been replayed to its end.
func (s *rerun) bear() error {
	t, child := s.r.t, s.saved.Children[s.births]
	s.births++
	stop := target.Stop{Kind: target.Forked, ID: child.Pid}
	if !child.Execed {
		stop.Thread, _ = t.Thread() // it has threads
	}
	if t.Following() && len(child.Starts) > 0 {
		first, err := child.Starts[0].Image.Fork()
		if err != nil {
			return err
		}
		stop.Child, s.newborn = first, child
	}
	return t.Announce(stop)
}

func (s *rerun) waiting() bool { return s.child != nil && s.child.Busy() }

// reachEnd stops the run at the last moment, unless the process is only about to exit.
func (s *rerun) reachEnd() error {
	ending, t := s.saved.Ending, s.r.t
	s.stage = atEnd
	s.noteProcess()
	for _, task := range s.process.Tasks() {
		if err := showCall(task, ending.Last); err != nil {
			return err
		}
	}
	switch ending.How {
	case saved.Exited:
		return s.r.markEnd()
	case saved.Left, saved.Lost:
		if t.Warn != nil {
			t.Warn(fmt.Sprintf("the saved run of %s ends here, because %s", t.Name(), ending.Why))
		}
		t.Stop()
		return s.r.markEnd()
	}
	thread, err := t.Thread()
	if err != nil {
		return err
	}
	s.process.Pose(thread.(target.Task), ending.Signal)
	if ending.How == saved.Signalled {
		s.process.Requeue(target.Stop{Kind: target.Signal, Thread: thread, Signal: ending.Signal.Number, Logged: true})
	}
	s.process.Requeue(target.Stop{Kind: target.Signalled, Thread: thread, Signal: ending.Signal.Number, Logged: true})
	return nil
}

// showCall lets a task that will run no more show which system call it is in, as a deadlock's diagnosis needs.
func showCall(task target.Task, last *log.Checkpoint) error {
	i := slices.IndexFunc(last.Tasks, func(t log.Task) bool { return t.ID == task.ID() && t.Calling })
	if i < 0 {
		return nil
	}
	var c target.Context
	c.Set(arch.OrigAX, last.Tasks[i].Context.Values[arch.OrigAX])
	return task.SetContext(&c)
}

// finish ends the process as it had ended. One whose recording was cut off can still be looked at.
func (s *rerun) finish() error {
	ending, t := s.saved.Ending, s.r.t
	s.stage = over
	if s.r.Linger {
		t.Stop()
		return nil
	}
	if lost := ending.How == saved.Lost; lost || ending.How == saved.Left {
		t.SetEnded(&control.Event{Kind: control.Detached, Target: t, Unsaved: ending.Why, CutShort: lost || s.saved.Run.Cut})
		return nil
	}
	event, stop := &control.Event{Kind: control.Exited, Target: t, Status: ending.Status}, target.Stop{Kind: target.Exited, Status: ending.Status, Logged: true}
	if ending.How != saved.Exited {
		event.Kind, event.Signal = control.Killed, ending.Signal.Number
		stop.Kind, stop.Signal = target.Killed, event.Signal
	}
	thread, _ := t.Thread() // it has threads
	if err := t.Announce(target.Stop{Kind: target.Exiting, Thread: thread, Status: event.Status, Signal: event.Signal}); err != nil {
		return err
	}
	s.r.ending = &stop
	err := s.front.Stop()
	t.Cache.Drop()
	t.SetEnded(event)
	return err
}

func (s *rerun) CatchUp() error {
	s.execed = false
	return nil
}

func (s *rerun) Leave() error {
	if !s.front.Playing() {
		return nil
	}
	return s.front.Suspend()
}

func (s *rerun) Return() {
	if s.front.Playing() && s.stage == midway {
		_ = s.front.AddGoal(s.end) // it sets no trap, since the front is suspended
	}
}

func (s *rerun) Close() error {
	if !s.front.Playing() {
		return nil
	}
	return s.front.Stop()
}

func (s *rerun) Outline() *log.Checkpoint { return s.front.Outline() }

func (s *rerun) Moment() (*log.Checkpoint, error) {
	c, err := s.front.Moment()
	if err == nil && c.At.Kind == log.AtState {
		c.At.Trap = s.Resumes(c.At.PC)
	}
	return c, err
}

func (s *rerun) Checkpoint() (*log.Checkpoint, error) {
	start := time.Now()
	c, err := s.Moment()
	if err != nil {
		return nil, err
	}
	err = c.Own()
	s.cost = time.Since(start)
	return c, err
}

func (s *rerun) Cost() time.Duration { return s.cost }

func (s *rerun) WhenFindable(do func() error) { s.request = do }

func (*rerun) Asleep() bool { return false }

func (s *rerun) Dying() bool { return !s.front.Playing() }

func (s *rerun) Execed() bool { return s.execed }

func (s *rerun) Execing() bool { return s.execing }

func (s *rerun) ExitStatus() (int, bool) {
	return s.saved.Ending.Status, s.stage == atEnd && s.saved.Ending.How == saved.Exited
}

func (*rerun) Killed(error) bool { return false }

func (s *rerun) Bare(pc uint64) bool {
	restored, ok := s.r.t.Process.(target.Restored)
	return ok && slices.ContainsFunc(restored.Overlays(), func(o target.Range) bool { return o.Overlaps(pc, 1) })
}

func (s *rerun) Resumes(pc uint64) bool { return record.MayResumeInside(s.r.t, pc, s.signalAt) }

// explain names what this processor lacks, if that is why a replay has taken a signal that the program did not.
func (s *rerun) explain(stop target.Stop, err error) error {
	const evex = 0x62
	run := s.saved.Run
	_, diverged := errors.AsType[*play.Divergence](err)
	if !diverged || stop.Kind != target.Signal || len(run.Lacks) == 0 {
		return err
	}
	var code [3]byte
	if regs, failed := stop.Thread.Regs(); failed == nil {
		_ = s.r.t.Process.Read(regs.Values[log.RIP], code[:]) // without it, all are named
	}
	if x86.RestoresState(code[:]) && slices.Contains(run.Lacks, "xsavec") { // which is logged, and so has not faulted itself
		return &saved.Unsuited{Path: run.Path, Lacks: []string{"xsavec"}}
	}
	if stop.Signal != arch.SIGILL {
		return err
	}
	likely := slices.DeleteFunc(slices.Clone(run.Lacks), func(name string) bool { return code[0] == evex && !strings.HasPrefix(name, "avx512") })
	if len(likely) == 0 {
		likely = run.Lacks
	}
	return &saved.Unsuited{Path: run.Path, Lacks: likely}
}
