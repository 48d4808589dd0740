// Package record makes the log of a live process, and decides which of its threads runs.
//
// Only the task that holds the baton runs the program's code, so data races replay with nothing more
// logged. It gives the baton up when it starts a system call that may block. Otherwise it loses it at a point
// that a replay can find again with no instruction counter: see preempt.go. Signals wait for such a point too.
package record

import (
	"encoding/binary"
	"errors"
	"slices"
	"time"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/arch/x86"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/replay/log"
	"github.com/cqct/cqct/internal/target"
)

// Options say what a Recorder has to work with.
type Options struct {
	// Clock is a counting breakpoint, whose hits are cheap to find again. It may be nil.
	Clock *control.Breakpoint
	// Unclocked keeps those hits from being the points of events, so that the log can be replayed without the clock.
	Unclocked bool

	// Schedule, if set, decides which task runs.
	Schedule Schedule

	// Traps reports whether an address has an instruction that reads the processor's clock or state, and a breakpoint.
	Traps func(pc uint64) bool

	// Fail hears of an error that a timer or an alarm has met, and returns the one with which to end the run, if any.
	Fail func(error) error
}

// A Recorder appends what a process does to a log.
type Recorder struct {
	Options
	t     *control.Target
	live  target.Recorder
	log   *log.Log
	baton *baton

	tasks   map[int]*task
	current int // the task of the last event

	away   bool // a replay has taken the process's place
	dying  bool // it is ending, and its tasks with it
	execed bool // it has become a program that is not being recorded yet
	broken bool // the log lacks something that it has done

	cost time.Duration // of the last checkpoint

	clocks     clocks
	maps       mappings
	scratch    scratch
	shared     sharing
	preemption preemption
	delegation delegation
}

// A task is a thread of the process, or a child that runs in its memory.
type task struct {
	target.LiveTask
	recorder    *Recorder
	guest       bool
	waiting     bool          // for the baton
	ran         time.Duration // with it, as far as that counts against it
	outrun      bool          // it is waiting because its turn has run out
	preemptions int           // since it last waited of its own accord

	call        *call // that it is in
	interrupted *call // that restart_syscall would go on with
	entrusted   bool  // the agent has its call, and may have made others for it since

	// These say that it has run no instruction since its last event: it has not been let go, or will first make a call again.
	unmoved, restarting bool

	// Under a schedule: what its next instruction is taken to have read.
	early target.Bytes

	signals
}

// New starts to record a stopped process.
func New(t *control.Target, live target.Recorder, l *log.Log, opts Options) (*Recorder, error) {
	r := &Recorder{Options: opts, t: t, live: live, log: l, baton: &baton{}}
	r.baton.members = []*Recorder{r}
	if err := r.begin(); err != nil {
		return nil, errors.Join(err, r.Close())
	}
	return r, nil
}

// begin starts on a program: the one that the process has now, or a new one after an exec.
func (r *Recorder) begin() error {
	current, err := r.t.Thread()
	if err != nil {
		return err
	}
	if err := r.shared.outsiders.notifier.close(); err != nil {
		return err
	}
	r.tasks, r.current = map[int]*task{}, current.ID()
	r.clocks, r.maps, r.scratch, r.shared, r.delegation = clocks{}, mappings{}, scratch{}, sharing{}, delegation{}
	if err := r.refuseDevices(); err != nil {
		return err
	}
	if err := r.live.Record(r.ready); err != nil {
		return err
	}
	if err := r.overlayVDSO(); err != nil {
		return err
	}
	// A replay puts its gates where this one is. Memory that it mapped itself could be where the program is about to map some.
	if near, err := r.live.Reserve(r.t.Program.Modules()[0].Low, 1, false); err == nil {
		r.live.Release(near, 1, false)
	}
	r.adoptTasks()
	return r.watchShared()
}

// adoptTasks queues the tasks that are new to the recorder, the current one first.
func (r *Recorder) adoptTasks() {
	all := r.live.Tasks()
	if i := slices.IndexFunc(all, func(t target.Task) bool { return t.ID() == r.current }); i > 0 {
		all[0], all[i] = all[i], all[0]
	}
	for _, t := range all {
		if r.tasks[t.ID()] == nil {
			r.baton.enqueue(r.addTask(t))
		}
	}
}

func (r *Recorder) addTask(t target.Task) *task {
	added := &task{LiveTask: t.(target.LiveTask), recorder: r, unmoved: true}
	added.guest = !slices.Contains(r.live.Threads(), target.Thread(t))
	r.tasks[t.ID()] = added
	if r.Schedule != nil {
		parent := 0
		if holder := r.holder(); holder != nil {
			parent = holder.ID()
		}
		r.Schedule.Begin(t.ID(), parent)
	}
	return added
}

// ready hears from the back end that a task could go on.
func (r *Recorder) ready(t target.Task) {
	if known := r.tasks[t.ID()]; known != nil {
		r.baton.enqueue(known)
	}
}

// holder returns the task that has the baton, if it is one of this process's.
func (r *Recorder) holder() *task {
	if t := r.baton.holder; t != nil && t.recorder == r {
		return t
	}
	return nil
}

// Close lets the process's threads run freely again.
func (r *Recorder) Close() error {
	err := r.stopPreempting()
	err = errors.Join(err, r.live.Unrecord(), r.shared.outsiders.notifier.close())
	r.baton.leave(r)
	return err
}

// Leave is called before a replay takes the process's place, and Return after it has given that back.
func (r *Recorder) Leave() error {
	r.away = true
	r.NoteTail()
	return errors.Join(r.liftCounters(), r.liftSwitches())
}

// NoteTail gives the log the records and the readings that no event has yet.
func (r *Recorder) NoteTail() {
	r.log.Packed = slices.Clone(r.live.Packed())
	r.NoteReadings()
}

// NoteReadings gives it only the readings, for which the process may be running.
func (r *Recorder) NoteReadings() {
	if !r.dying && !r.execed {
		r.log.Readings = r.readings()
	}
}

// ComeToRest brings the log up to date, and the stopped process to a moment that is cheap to find again if it can.
func (r *Recorder) ComeToRest() error {
	if err := r.CatchUp(); err != nil {
		return err
	}
	t := r.holder()
	if t == nil || t.still() || t.fault != 0 || r.broken {
		return nil
	}
	if _, err := r.approach(t, false); err != nil {
		return err
	}
	return r.CatchUp()
}

// Return undoes Leave.
func (r *Recorder) Return() {
	r.away = false
	r.replantCounters()
	r.replantSwitches()
}

// Observe logs what a stop means. It reports whether the stop is for nobody else.
func (r *Recorder) Observe(stop target.Stop) (taken bool, err error) {
	taken = stop.Kind >= target.Scheduled
	if stop.Logged || r.broken && stop.Kind != target.Exited && stop.Kind != target.Killed {
		return taken, nil
	}
	switch stop.Kind {
	case target.Exiting:
		r.log.Readings, r.dying = r.readings(), true
	case target.Exited, target.Killed:
		r.dying = true
		r.baton.leave(r)
	case target.Execed:
		r.execed, r.dying = true, false
		r.preemption.forgetProgram()
		r.baton.forget(r)
	case target.ThreadStart:
		err = r.born(stop)
	case target.Forked:
		r.forked()
	}
	t := r.holder()
	if t == nil || stop.Thread != target.Thread(t.LiveTask) {
		return taken, r.noteFailure(err)
	}
	switch stop.Kind {
	case target.Scheduled:
		r.resumed(t)
	case target.SyscallEntry:
		err = r.enter(t, stop)
	case target.SyscallExit:
		err = r.leave(t)
	case target.Signal:
		taken, err = r.signal(t)
	case target.Suspended:
		r.suspended(t)
	case target.TaskEnded:
		err = r.ended(t)
	}
	return taken, r.noteFailure(err)
}

func (r *Recorder) noteFailure(err error) error {
	r.broken = r.broken || err != nil && !r.Killed(err)
	return err
}

// CatchUp logs what has happened to the stopped process and is yet to be reported.
func (r *Recorder) CatchUp() error {
	for i := 0; i < len(r.live.Queued()); i++ {
		stop := r.live.Queued()[i]
		switch stop.Kind {
		case target.Execed:
			return errors.New("the program is in the middle of an exec")
		case target.SyscallEntry, target.SyscallExit, target.Signal, target.Scheduled, target.ThreadStart, target.TaskEnded:
			r.live.Queued()[i].Logged = true
			if _, err := r.Observe(stop); err != nil {
				return err
			}
		}
	}
	if r.execed {
		return r.noteFailure(r.crossExec())
	}
	if !r.broken && r.holder() == nil {
		r.importShared()
	}
	return nil
}

// Execed reports whether the process has become another program, which CatchUp will start on.
func (r *Recorder) Execed() bool { return r.execed }

// crossExec logs an exec as a call whose effects are not known.
func (r *Recorder) crossExec() error {
	r.execed = false
	if err := r.begin(); err != nil {
		return err
	}
	return r.appendBridged(&log.Event{Kind: log.Resume, Task: r.current})
}

// Resuming does what is left to do before the process runs. Nothing must be queued.
func (r *Recorder) Resuming() error {
	if r.baton.holder == nil && r.baton.last == r && r.keepsWaiting() { // its agent may have been left the baton, and not have had it
		r.baton.pass()
	}
	t := r.holder()
	if t == nil || r.dying || r.broken {
		return nil
	}
	return r.noteFailure(r.prepare(t))
}

func (r *Recorder) prepare(t *task) error {
	for _, step := range []func(*task) error{r.deliver, r.delegate, r.serveRequest, r.dispatch, r.preempt, r.deliver, r.tend, r.runTrapped} {
		if err := step(t); err != nil {
			return err
		}
		if r.holder() != t || len(r.live.Queued()) > 0 {
			return nil
		}
	}
	return r.letGo(t)
}

// letGo notes that the holder is about to run.
func (r *Recorder) letGo(t *task) error {
	r.baton.start()
	if t.unmoved && t.call == nil {
		regs, err := t.Regs()
		if err != nil {
			return err
		}
		inCall := int64(regs.Values[arch.OrigAX]) >= 0
		t.left, t.expectsSignal = general(regs), inCall || t.Pending()
	}
	t.unmoved, t.fault, t.point, t.early = false, 0, nil, target.Bytes{}
	return r.plan()
}

func general(regs *arch.Regs) [log.General]uint64 {
	return [log.General]uint64(regs.Values[:log.General])
}

// still reports whether the task has run none of the program's code since its last event.
func (t *task) still() bool { return t.unmoved || t.restarting || t.call != nil }

// append logs an event, at which its task then is.
func (r *Recorder) append(e *log.Event) {
	if packed := r.live.Packed(); len(packed) > 0 {
		e.Packed = r.log.Pack(packed)
		r.live.ClearPacked()
	}
	r.log.Append(e)
	r.preemption.restartCounts()
	if e.Kind == log.Foreign || e.Kind == log.Birth {
		return
	}
	r.current = e.Task
	if t := r.tasks[e.Task]; t != nil {
		t.unmoved = true
	}
}

// appendBridged logs an event with a checkpoint from which a replay goes on.
func (r *Recorder) appendBridged(e *log.Event) error {
	if err := r.lookAfresh(); err != nil { // first, so that what another process writes meanwhile is in the checkpoint or is logged later
		return err
	}
	e.Writes, e.Remap = nil, nil
	r.append(e)
	c, err := r.Checkpoint()
	if err != nil {
		r.log.Retract()
		return err
	}
	e.Bridge = r.log.Keep(c)
	return nil
}

// resumed logs that a task which was not in a system call has the baton again.
func (r *Recorder) resumed(t *task) {
	r.importShared()
	e := &log.Event{Kind: log.Resume, Task: t.ID()}
	r.overwrite(t, e)
	r.append(e)
	if regs, err := t.Regs(); err == nil && t.call == nil {
		r.noteRestart(t, regs)
	}
}

// runTrapped runs and logs the instruction whose breakpoint the holder is about to pass, if it reads the processor's clock or state.
func (r *Recorder) runTrapped(t *task) error {
	if t.call != nil || t.fault != 0 {
		return nil
	}
	regs, err := t.Regs()
	if err != nil || !r.Traps(regs.Values[log.RIP]) {
		return err
	}
	before, err := t.Context()
	if err != nil || !before.Passed {
		return err
	}
	if err := t.Execute(); err != nil {
		return err
	}
	after, err := t.Context()
	if err != nil || after.Values[log.RIP] == before.Values[log.RIP] { // the program has made it fault
		return err
	}
	after.Vectors, t.handled = nil, false
	r.append(&log.Event{Kind: log.Instruction, Task: t.ID(), At: log.Point{Kind: log.AtInstruction, PC: before.Values[log.RIP]}, Context: after, Writes: r.savedState(before)})
	return r.release(t)
}

// savedState returns what an instruction has written, if it has saved the vector registers.
func (r *Recorder) savedState(before *target.Context) []target.Bytes {
	const format = 520
	code, header := make([]byte, x86.MaxLen), make([]byte, 8)
	offset, saves := x86.SavesState(code[:r.live.Peek(before.Values[log.RIP], code)])
	area := before.Values[log.RSP] + offset
	if !saves || r.live.Peek(area+format, header) != len(header) {
		return nil
	}
	data := make([]byte, x86.SavedSize(binary.LittleEndian.Uint64(header)))
	return []target.Bytes{{Base: area, Data: data[:r.live.Peek(area, data)]}}
}
